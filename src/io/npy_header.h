/* The header of NumPy's .npy files, versions 1 to 3. Uses only the public API, so the `lockstep`
 * command compiles it too. */
#ifndef LK_IO_NPY_HEADER_H
#define LK_IO_NPY_HEADER_H

#include "lockstep/base.h"

#include <stdio.h>
#include <string.h>

typedef struct {
    lk_shape shape;
    lk_dtype dtype; /* booleans are LK_U8 */
    bool big_endian;
    bool fortran_order;  /* the first axis varies fastest */
    int64_t data_offset; /* bytes from the start of the file */
} lk_npy_header;

/* Reads from the start of `file` up to its first element. A regular file must then hold exactly
 * the elements that the header claims. Errors name `path`. */
lk_status lk_npy_read_header(FILE *file, const char *path, lk_npy_header *header);

/* Puts `count` elements, as read from the file, in this machine's byte order. */
void lk_npy_fix_byte_order(const lk_npy_header *header, void *elements, size_t count);

/* What --x calls the array of a bare file: its name up to the first character that --x would take
 * apart, or the ending. */
static inline lk_text lk_npy_array_name(const char *path) {
    const char *slash = strrchr(path, '/'), *start = slash ? slash + 1 : path;
    int length = (int)strcspn(start, ".,@=: ");
    lk_text name = {"x"};
    if (length > 0)
        snprintf(name.text, sizeof name.text, "%.*s", length, start);
    return name;
}

#endif
