/* Writes a dataset row by row, in bounded memory. The arrays are contiguous, so that training can
 * map them, which is why the row counts must be known first. */
#ifndef LK_TOOLS_DATASET_WRITER_H
#define LK_TOOLS_DATASET_WRITER_H

#include "tools/lockstep/command.h"

#include <jansson.h>

#define DATASET_MAX_ROWS (INT64_C(1) << 40)
#define DATASET_MAX_ROW_VALUES (INT64_C(1) << 26)
/* An attribute of each array: the XXH3 hash of its bytes, in 16 hexadecimal digits. */
#define DATASET_CHECKSUM "xxh3"

typedef struct {
    const char *name; /* NULL for a dataset without targets */
    lk_dtype dtype;
    lk_shape row;
    double scale_factor; /* these three become attributes, unless 0 */
    int64_t classes, vocab_size;
} dataset_array;

enum { DATASET_SPLITS = LK_VALIDATION + 1 };
/* "train", "test" and "validation". */
extern const char *const dataset_split_names[DATASET_SPLITS];

typedef struct {
    const char *path;
    dataset_array x, y;
    size_t name_bytes;            /* of the longest name of a row's file; 0 if rows have none */
    int64_t rows[DATASET_SPLITS]; /* that will be added */
    double held[DATASET_SPLITS];  /* the share of the training rows that goes to that split */
    uint64_t seed;
    const json_t *schema; /* may be NULL */
} dataset_layout;

/* Says, for one training row after the other, where it goes. */
typedef struct {
    uint64_t seed;
    int64_t row, rows, left[DATASET_SPLITS];
} row_chooser;

row_chooser row_chooser_begin(const dataset_layout *layout);
lk_split row_chooser_next(row_chooser *chooser);

typedef struct dataset_writer dataset_writer;

dataset_writer *dataset_writer_open(const dataset_layout *layout);
lk_status dataset_writer_add(dataset_writer *writer, lk_split split, int64_t rows, const void *x,
                             const void *y);
/* The name of the file of the next row. */
void dataset_writer_name(dataset_writer *writer, const char *name);
/* If `status` is LK_OK, puts the file in place and prints what it holds; otherwise removes it. */
lk_status dataset_writer_close(dataset_writer *writer, lk_status status);

#endif
