/* A block is a run of a part's rows, with all its columns as they are stored: the unit in which
 * data is read, inflated, cached and, if it is streamed, shuffled. */
#ifndef LK_DATA_BLOCKS_H
#define LK_DATA_BLOCKS_H

#include "src/data/catalog.h"
#include "src/data/file_maps.h"

typedef struct {
    const lk_part *part;
    int64_t first, rows;             /* within the part */
    int64_t first_entry, first_step; /* where its first row begins */
    size_t offset;                   /* in the node's memory, unless the data is streamed */
} lk_block;

typedef struct {
    const lk_catalog *catalog;
    lk_block *block; /* in the order of their rows */
    int64_t count;
    size_t bytes;      /* of the node's memory */
    int64_t slots;     /* blocks that it holds at once when streaming; otherwise 0 */
    size_t slot_bytes; /* the largest block */
    lk_file_maps maps;
} lk_blocks;

/* Cuts the parts into blocks and, if all fit the budget, maps the arrays that allow it. The result
 * depends on the files and the budget alone. */
lk_status lk_blocks_plan(lk_blocks *blocks, lk_catalog *catalog, int64_t budget);
void lk_blocks_free(lk_blocks *blocks);

const lk_block *lk_block_holding(const lk_blocks *blocks, int64_t row);
/* Sets steps[column] to that column's step for the block's first row, at the column's `start`.
 * `memory` is where the block was loaded. */
void lk_block_columns(const lk_blocks *blocks, const lk_block *block, const char *memory,
                      const char **steps);
/* Lets go of the block's mapped pages. */
void lk_block_unmap_pages(const lk_blocks *blocks, const lk_block *block);

/* The steps that `rows` rows of one entry take of a column. */
static inline int64_t lk_column_steps(const lk_catalog *catalog, int column, int64_t rows) {
    const lk_column *span = &catalog->column[column];
    return span->is_static
               ? 1
               : (rows - 1) * catalog->stride + span->end - span->start + catalog->ahead;
}

/* Where a field of the block's row `index` starts. */
static inline const char *lk_block_field(const lk_catalog *catalog, const lk_block *block,
                                         const char *const *steps, const lk_field *field,
                                         int64_t index) {
    const lk_column *column = &catalog->column[field->column];
    const lk_array *array = &block->part->array[field->column];
    int64_t rows = block->part->entry_rows, step = 0;
    if (index >= rows) {
        if (array->has_entries)
            step = index / rows *
                   (array->mapped ? lk_array_steps(array)
                                  : lk_column_steps(catalog, field->column, rows));
        index %= rows;
    }
    step += column->is_static ? 0 : index * catalog->stride + field->start - column->start;
    return steps[field->column] + (size_t)step * array->step_bytes;
}

/* Keeps the last part's files open. Each thread needs its own; zero it first. */
typedef struct {
    const lk_part *part;
    struct lk_column_reader {
        lk_source own; /* closed if an earlier column has the same file */
        const lk_source *source;
        hid_t dataset;
    } * column;
} lk_block_reader;

/* Reads the columns that are not mapped. */
lk_status lk_block_load(lk_block_reader *reader, const lk_blocks *blocks, const lk_block *block,
                        char *memory);
void lk_block_reader_close(lk_block_reader *reader, const lk_blocks *blocks);

#endif
