/* An IDX or .npy file, read from its first row to its last. */
#ifndef LK_TOOLS_ARRAY_FILE_H
#define LK_TOOLS_ARRAY_FILE_H

#include "tools/lockstep/input.h"

typedef struct {
    input_file input;
    bool is_idx;
    bool swapped;       /* in the other byte order */
    bool column_major;  /* Fortran's order */
    bool may_have_gaps; /* set by the caller */
    size_t header_bytes;
    lk_dtype dtype;
    int64_t rows, next_row;
    lk_shape row;
    size_t row_values, row_bytes;
} array_file;

/* Whether a file that begins with these bytes is one. */
bool array_file_recognize(const uint8_t *start, size_t length);

lk_status array_file_open(array_file *file, const char *path);
/* The next rows, in C's order and this machine's byte order. Refuses infinity, and NaN
 * unless `may_have_gaps`. */
lk_status array_file_read(array_file *file, int64_t rows, void *values);
/* Element `index` of what array_file_read gave. */
double array_file_value(const array_file *file, const void *values, size_t index);
/* The rows that are best read at once. */
int64_t array_file_block_rows(const array_file *file);
void array_file_close(array_file *file);

#endif
