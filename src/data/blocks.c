#include "src/data/blocks.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    RESIDENT_BLOCK_BYTES = 1 << 20,
    LEAST_BLOCK_BYTES = 64 << 10,
    WANTED_SLOTS = 1024,
    LEAST_SLOTS = 4,
    SLOTS_TO_MIX_WELL = 8,
    MAX_BLOCKS = 1 << 22,
    MAX_MAPPINGS = 4096,
};

/* The steps of all the entries that `rows` rows of a block lie in. */
static int64_t steps_of(const lk_catalog *catalog, const lk_part *part, int column, int64_t rows) {
    if (rows <= part->entry_rows)
        return lk_column_steps(catalog, column, rows);
    return lk_column_steps(catalog, column, part->entry_rows) *
           (part->array[column].has_entries ? rows / part->entry_rows : 1);
}

/* Within the block's first entry. */
static int64_t first_step(const lk_catalog *catalog, const lk_block *block, int column) {
    const lk_column *span = &catalog->column[column];
    return span->is_static ? 0 : block->first_step + span->start;
}

static lk_array_span span_of(const lk_catalog *catalog, const lk_block *block, int column) {
    const lk_part *part = block->part;
    bool by_entry = part->array[column].has_entries;
    return (lk_array_span){
        first_step(catalog, block, column),
        lk_column_steps(catalog, column, lk_min64(block->rows, part->entry_rows)),
        by_entry ? block->first_entry : 0,
        by_entry ? lk_divide_up(block->rows, part->entry_rows) : 1};
}

/* What `rows` rows take, apart from mapped arrays. */
static int64_t bytes_of(const lk_catalog *catalog, const lk_part *part, int64_t rows) {
    int64_t bytes = 0;
    for (int column = 0; column < catalog->columns && rows > 0; column++)
        if (!part->array[column].mapped)
            bytes +=
                steps_of(catalog, part, column, rows) * (int64_t)part->array[column].step_bytes;
    return bytes;
}

static int64_t chunk_steps(const lk_array *array) {
    if (array->axis == LK_NO_AXIS)
        return 1;
    return lk_min64(lk_divide_up(array->chunk[array->axis], lk_array_stride(array)),
                    lk_array_steps(array));
}

/* The column whose chunks hold the most trajectories, and their number. */
static int64_t chunk_entries(const lk_catalog *catalog, const lk_part *part, int *column) {
    int64_t most = 1;
    for (int i = 0; i < catalog->columns; i++) {
        const lk_array *array = &part->array[i];
        if (array->has_entries && array->axis != LK_NO_AXIS &&
            array->step.ndim >= catalog->grid.ndim && array->chunk[array->entry_axis] > most) {
            most = array->chunk[array->entry_axis];
            *column = i;
        }
    }
    return lk_min64(most, part->entries);
}

/* What a block of `rows` rows reads beyond its own share: overlaps, and the rest of cut chunks. */
static int64_t waste_of(const lk_catalog *catalog, const lk_part *part, int64_t rows) {
    int64_t bytes = 0;
    for (int column = 0; rows < part->entry_rows && column < catalog->columns; column++) {
        const lk_array *array = &part->array[column];
        int64_t own = rows * catalog->stride, extra = lk_column_steps(catalog, column, rows) - own;
        if (array->axis == LK_NO_AXIS)
            bytes += (int64_t)array->step_bytes;
        else if (extra || own % chunk_steps(array) || catalog->column[column].start)
            bytes += (extra + chunk_steps(array) - 1) * (int64_t)array->step_bytes;
    }
    return bytes;
}

static int column_with_largest_chunks(const lk_catalog *catalog, const lk_part *part) {
    int largest = 0;
    for (int column = 1; column < catalog->columns; column++) {
        const lk_array *array = &part->array[column], *best = &part->array[largest];
        if ((chunk_steps(array) - 1) * array->step_bytes >
            (chunk_steps(best) - 1) * best->step_bytes)
            largest = column;
    }
    return largest;
}

/* The entries of a block; 0 if it is better to cut each into several. */
static int64_t choose_block_entries(const lk_catalog *catalog, const lk_part *part, int64_t wanted,
                                    int64_t limit) {
    int column;
    int64_t one = bytes_of(catalog, part, part->entry_rows);
    int64_t chunk = chunk_entries(catalog, part, &column);
    if (part->entries == 1 || one > limit || (one > wanted && chunk == 1))
        return 0;
    int64_t further = bytes_of(catalog, part, 2 * part->entry_rows) - one, shared = one - further;
    further = lk_max64(further, 1);
    int64_t most = lk_min64((limit - shared) / further, part->entries);
    int64_t entries = lk_round_up(lk_max64(lk_max64(wanted, 4 * shared) / further, 1), chunk);
    return lk_min64(entries, chunk <= most && most < part->entries ? most / chunk * chunk : most);
}

/* About `wanted` bytes and at most `limit`, in whole chunks where they fit. */
static int64_t choose_block_rows(const lk_catalog *catalog, const lk_part *part, int64_t wanted,
                                 int64_t limit) {
    int64_t entries = choose_block_entries(catalog, part, wanted, limit);
    if (entries > 0 || part->entry_rows == 1)
        return lk_max64(entries, 1) * part->entry_rows;
    int64_t row_bytes = bytes_of(catalog, part, 2) - bytes_of(catalog, part, 1);
    int64_t most = lk_min64((limit - bytes_of(catalog, part, 1)) / row_bytes + 1, part->entry_rows);
    int64_t chunk = chunk_steps(&part->array[column_with_largest_chunks(catalog, part)]);
    int64_t unit = lk_divide_up(chunk, catalog->stride);
    int64_t rows = lk_max64(wanted / row_bytes, 1);
    rows = rows < unit ? rows : rows / unit * unit;
    while (rows < most && 4 * waste_of(catalog, part, rows) > rows * row_bytes)
        rows = rows < unit ? lk_min64(2 * rows, unit) : 2 * rows;
    if (rows <= most || most == part->entry_rows)
        return lk_min64(rows, most);
    return unit <= most ? most / unit * unit : most;
}

static void warn_of_chunks(const lk_blocks *blocks, lk_catalog *catalog, const lk_part *part) {
    int column = column_with_largest_chunks(catalog, part);
    const lk_array *array = &part->array[column];
    int64_t bytes = bytes_of(catalog, part, part->block_rows);
    bool repeated = waste_of(catalog, part, part->block_rows) > bytes;
    bool few = bytes * SLOTS_TO_MIX_WELL > (int64_t)blocks->bytes;
    int64_t entries = chunk_entries(catalog, part, &column);
    array = &part->array[column];
    repeated |= entries > 1 && 2 * part->block_rows < entries * part->entry_rows;
    if (entries * chunk_steps(array) == 1 || !(repeated || few))
        return;
    char chunk[LK_MAX_AXES * 21];
    int64_t steps = lk_max64(LEAST_BLOCK_BYTES / (int64_t)array->step_bytes, 1);
    for (int axis = 0, used = 0; axis < array->shape.ndim; axis++)
        used +=
            sprintf(chunk + used, "%s%" PRId64, axis ? "x" : "",
                    axis == array->axis ? lk_min64(steps, lk_array_steps(array))
                    : array->has_entries && axis == array->entry_axis ? 1
                                                                      : array->shape.size[axis]);
    lk_warnings_add(
        &catalog->warnings,
        "%.900s has compressed chunks of %" PRId64 " rows, too large for the memory budget, "
        "so %s. Raise --memory-budget, or rechunk: h5repack -l %.200s:CHUNK=%s IN OUT",
        array->file->path, entries * chunk_steps(array),
        repeated ? "each is inflated several times an epoch" : "few are shuffled together",
        lk_name_in_part(catalog, part, column).text, chunk);
}

static size_t page_offset(const lk_array *array) {
    return (size_t)(array->file_offset % sysconf(_SC_PAGESIZE));
}

static size_t array_bytes(const lk_array *array) {
    return (size_t)lk_shape_count(array->shape) * lk_dtype_size(array->encoding.dtype);
}

/* An array that cannot be mapped is read through HDF5 instead. */
static void map_arrays(lk_blocks *blocks, lk_part *part) {
    const lk_catalog *catalog = blocks->catalog;
    int file = open(part->file->path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return;
    for (lk_array *array = part->array; array < part->array + catalog->columns; array++) {
        if (array->file_offset < 0 || array->axis == LK_NO_AXIS || array->file != part->file ||
            !lk_array_lies_as_read(array) ||
            (int64_t)array_bytes(array) > part->file->facts.st_size - array->file_offset)
            continue;
        array->mapped = lk_file_maps_add(&blocks->maps, part->file, file, array->file_offset,
                                         array_bytes(array));
    }
    close(file);
}

/* The rows after which blocks are cut anew. */
static int64_t period_of(const lk_part *part) {
    return part->block_rows < part->entry_rows ? part->entry_rows : part->rows;
}

static lk_status size_blocks(lk_blocks *blocks, lk_catalog *catalog, int64_t wanted,
                             int64_t limit) {
    for (lk_part *part = catalog->part; part < catalog->part + catalog->parts; part++) {
        if (part->rows == 0) /* its steps end the rows of a part before it */
            continue;
        int64_t row_bytes = bytes_of(catalog, part, 1);
        if (row_bytes > limit)
            return lk_fail(LK_BAD_INPUT,
                           "%s: a row takes %" PRId64
                           " bytes; --memory-budget must be 6 times that",
                           part->file->path, row_bytes);
        part->block_rows = choose_block_rows(catalog, part, wanted, limit);
        part->first_block = blocks->count;
        blocks->count +=
            part->rows / period_of(part) * lk_divide_up(period_of(part), part->block_rows);
        blocks->slot_bytes = (size_t)lk_max64((int64_t)blocks->slot_bytes,
                                              bytes_of(catalog, part, part->block_rows));
    }
    if (blocks->count > MAX_BLOCKS)
        return lk_fail(LK_BAD_INPUT, "%s is too large for the memory budget; raise --memory-budget",
                       catalog->part->file->path);
    return LK_OK;
}

lk_status lk_blocks_plan(lk_blocks *blocks, lk_catalog *catalog, int64_t budget) {
    blocks->catalog = catalog;
    int64_t room = budget - budget / 4; /* the rest is for HDF5's buffers */
    double total = 0;
    for (const lk_part *part = catalog->part; part < catalog->part + catalog->parts; part++)
        total += (double)bytes_of(catalog, part, part->rows);
    bool streamed = total > (double)room;
    int64_t wanted = lk_max64(room / WANTED_SLOTS, lk_min64(LEAST_BLOCK_BYTES, room / 64));
    LK_TRY(streamed ? size_blocks(blocks, catalog, wanted, room / LEAST_SLOTS)
                    : size_blocks(blocks, catalog, RESIDENT_BLOCK_BYTES, room));
    if (!(blocks->block = lk_allocate((size_t)blocks->count, sizeof(lk_block))))
        return lk_error_status();
    if (streamed) {
        blocks->slots = room / (int64_t)blocks->slot_bytes;
        blocks->bytes = (size_t)blocks->slots * blocks->slot_bytes;
    }
    lk_block *block = blocks->block;
    for (lk_part *part = catalog->part; part < catalog->part + catalog->parts; part++) {
        if (streamed && part->rows > 0)
            warn_of_chunks(blocks, catalog, part);
        else if (part->rows > 0 && !part->is_continued &&
                 catalog->parts * catalog->columns <= MAX_MAPPINGS)
            map_arrays(blocks, part);
        for (int64_t first = 0; first < part->rows; first += block++->rows) {
            int64_t rows = lk_min64(part->block_rows, period_of(part) - first % period_of(part));
            *block = (lk_block){part,
                                first,
                                rows,
                                first / part->entry_rows,
                                part->first_step + first % part->entry_rows * catalog->stride,
                                blocks->bytes};
            blocks->bytes += streamed ? 0 : (size_t)bytes_of(catalog, part, rows);
        }
    }
    return LK_OK;
}

void lk_blocks_free(lk_blocks *blocks) {
    lk_file_maps_free(&blocks->maps);
    free(blocks->block);
}

const lk_block *lk_block_holding(const lk_blocks *blocks, int64_t row) {
    const lk_part *part = lk_part_holding(blocks->catalog, row);
    int64_t period = period_of(part), first = part->first_block;
    if ((row -= part->first_row) >= period) {
        first += row / period * lk_divide_up(period, part->block_rows);
        row %= period;
    }
    return &blocks->block[first + row / part->block_rows];
}

void lk_block_columns(const lk_blocks *blocks, const lk_block *block, const char *memory,
                      const char **steps) {
    const lk_catalog *catalog = blocks->catalog;
    for (int column = 0; column < catalog->columns; column++) {
        const lk_array *array = &block->part->array[column];
        if (array->mapped) {
            int64_t before = array->has_entries ? block->first_entry * lk_array_steps(array) : 0;
            steps[column] =
                array->mapped + (before + first_step(catalog, block, column)) * array->step_bytes;
        } else {
            steps[column] = memory;
            memory += steps_of(catalog, block->part, column, block->rows) * array->step_bytes;
        }
    }
}

void lk_block_unmap_pages(const lk_blocks *blocks, const lk_block *block) {
    for (int column = 0; column < blocks->catalog->columns; column++) {
        const lk_array *array = &block->part->array[column];
        if (!array->mapped)
            continue;
        /* From the start, since the kernel maps pages around the one that is touched. */
        lk_array_span span = span_of(blocks->catalog, block, column);
        int64_t end =
            (span.first_entry + span.entries - 1) * lk_array_steps(array) + span.first + span.count;
        madvise((char *)array->mapped - page_offset(array),
                page_offset(array) + (size_t)end * array->step_bytes, MADV_DONTNEED);
    }
}

void lk_block_reader_close(lk_block_reader *reader, const lk_blocks *blocks) {
    if (!reader->column)
        return;
    for (int column = blocks->catalog->columns - 1; column >= 0; column--) {
        if (reader->column[column].source)
            lk_h5_close(&reader->column[column].dataset);
        lk_source_close(&reader->column[column].own);
    }
    free(reader->column);
    *reader = (lk_block_reader){0};
}

static bool has_same_files(const lk_catalog *catalog, const lk_part *a, const lk_part *b) {
    for (int column = 0; column < catalog->columns; column++)
        if (a->array[column].file != b->array[column].file)
            return false;
    return true;
}

static lk_status open_part(lk_block_reader *reader, const lk_blocks *blocks, const lk_part *part) {
    const lk_catalog *catalog = blocks->catalog;
    bool is_open = reader->part && has_same_files(catalog, reader->part, part);
    if (!is_open) {
        lk_block_reader_close(reader, blocks);
        if (!(reader->column = lk_allocate((size_t)catalog->columns, sizeof *reader->column)))
            return lk_error_status();
    }
    LK_H5_SCOPED access = H5Pcreate(H5P_DATASET_ACCESS);
    H5Pset_chunk_cache(access, 1, 0, 1); /* blocks are the cache */
    for (int column = 0; column < catalog->columns; column++) {
        int first = 0;
        while (part->array[first].file != part->array[column].file)
            first++;
        lk_source *source = &reader->column[first].own;
        if (is_open)
            lk_h5_close(&reader->column[column].dataset);
        else if (first == column)
            LK_TRY(lk_source_open(source, part->array[column].file->path));
        reader->column[column].source = source;
        reader->column[column].dataset =
            lk_array_open(source, lk_name_in_part(catalog, part, column).text, access);
    }
    reader->part = part;
    return LK_OK;
}

/* The block's steps that lie in `part`, whose first is step `before` of the block's own part. */
static lk_status load_from(lk_block_reader *reader, const lk_blocks *blocks, const lk_block *block,
                           const lk_part *part, int64_t before, char *memory) {
    const lk_catalog *catalog = blocks->catalog;
    for (const lk_array *array = part->array; array < part->array + catalog->columns; array++)
        if (array == part->array || array->file != array[-1].file)
            LK_TRY(lk_data_file_check(array->file));
    LK_TRY(reader->part == part ? LK_OK : open_part(reader, blocks, part));
    for (int column = 0; column < catalog->columns; column++) {
        const lk_array *array = &part->array[column];
        const struct lk_column_reader *open = &reader->column[column];
        if (block->part->array[column].mapped)
            continue;
        lk_array_span all = span_of(catalog, block, column), own = all;
        own.first = lk_max64(all.first - before, 0);
        own.count = lk_min64(all.first + all.count - before, lk_array_steps(array)) - own.first;
        if (own.count > 0 && (array->axis != LK_NO_AXIS || part == block->part) &&
            lk_array_read(array, open->source, open->dataset, own,
                          memory + (before + own.first - all.first) * array->step_bytes) != LK_OK)
            return lk_fail(
                lk_error_status(), "%s: %s, rows %" PRId64 " to %" PRId64 ": %s", array->file->path,
                lk_name_in_part(catalog, part, column).text,
                array->has_entries ? own.first_entry : own.first,
                (array->has_entries ? own.first_entry + own.entries : own.first + own.count) - 1,
                lk_error());
        memory += all.entries * all.count * block->part->array[column].step_bytes;
    }
    return LK_OK;
}

lk_status lk_block_load(lk_block_reader *reader, const lk_blocks *blocks, const lk_block *block,
                        char *memory) {
    const lk_catalog *catalog = blocks->catalog;
    if (bytes_of(catalog, block->part, block->rows) == 0)
        return LK_OK;
    LK_H5_QUIET;
    int64_t end = block->first_step + (block->rows - 1) * catalog->stride + catalog->reach;
    int64_t before = 0;
    for (const lk_part *part = block->part;; part++) {
        LK_TRY(load_from(reader, blocks, block, part, before, memory));
        before += lk_array_steps(&part->array[catalog->leader]);
        if (!part->is_continued || before >= end)
            return LK_OK;
    }
}
