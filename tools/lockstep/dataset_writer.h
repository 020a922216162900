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

typedef struct {
    const char *path;
    dataset_array x, y;
    int64_t rows[2]; /* that will be added, by lk_split */
    double holdout;  /* the share of the training rows that go to /test instead */
    uint64_t seed;
    const json_t *schema; /* may be NULL */
} dataset_layout;

typedef struct dataset_writer dataset_writer;

/* How many of `rows` rows a share above 0 holds out: one at least, and never all. */
int64_t dataset_held_out(int64_t rows, double share);

dataset_writer *dataset_writer_open(const dataset_layout *layout);
lk_status dataset_writer_add(dataset_writer *writer, lk_split split, int64_t rows, const void *x,
                             const void *y);
/* If `status` is LK_OK, puts the file in place and prints what it holds; otherwise removes it. */
lk_status dataset_writer_close(dataset_writer *writer, lk_status status);

#endif
