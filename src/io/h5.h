/* The HDF5 calls that every reader and writer needs, with our errors. */
#ifndef LK_IO_H5_H
#define LK_IO_H5_H

#include "src/io/replace.h"

#include <hdf5.h>

/* At the top of a function that calls HDF5: silences its error printing until the function
 * returns, and then puts the host program's setting back. */
#define LK_H5_QUIET                                                                                \
    __attribute__((cleanup(lk_h5_restore), unused)) lk_h5_printer lk_h5_saved = lk_h5_silence()
typedef struct {
    H5E_auto2_t function;
    void *data;
} lk_h5_printer;
lk_h5_printer lk_h5_silence(void);
void lk_h5_restore(const lk_h5_printer *printer);

/* Declares a handle of any kind that is closed when it goes out of scope. Not for a dataset or
 * file being written: there the close can fail, and must be checked. */
#define LK_H5_SCOPED __attribute__((cleanup(lk_h5_close))) hid_t
void lk_h5_close(const hid_t *handle);

/* lk_fail, followed by the root cause of the HDF5 call that has just failed. */
lk_status lk_h5_fail(lk_status status, const char *format, ...) LK_PRINTF(2);

/* For reading, without locks. Negative on failure, with an LK_BAD_INPUT error naming the cause. */
hid_t lk_h5_open(const char *path);
/* Begins a replacement of `path`, in the format whose metadata is checksummed. */
hid_t lk_h5_create(lk_replacement *replacement, const char *path);
/* Closes that file, if it was opened. The caller then calls lk_replacement_end. */
lk_status lk_h5_finish(const lk_replacement *replacement, hid_t file, lk_status status);

/* For a new file that is mostly metadata, which HDF5 writes in many small pieces and cannot recover
 * from failing to write. It goes to a draft in memory (a descriptor, or -1), which the second call
 * copies to the disk after lk_h5_finish. */
int lk_h5_begin_draft(const lk_replacement *replacement, hid_t file);
lk_status lk_h5_end_draft(const lk_replacement *replacement, int draft, lk_status status);

/* Whether every link of the path exists. */
bool lk_h5_exists(hid_t location, const char *path);
/* The native type; negative for the 16-bit floats. */
hid_t lk_h5_type(lk_dtype dtype);
/* A copy, which the caller closes. Float16 is laid out as h5py does it. */
hid_t lk_h5_new_type(lk_dtype dtype);
/* Likewise, for UTF-8 text that is padded with zeros. */
hid_t lk_h5_new_text_type(size_t bytes);

/* Makes the groups on the way. Data with elements is chunked by rows, with Fletcher-32 sums. */
lk_status lk_h5_write_array(hid_t location, const char *path, lk_shape shape, lk_dtype dtype,
                            const void *data);
/* Makes room for an array in one stretch of the file, and writes none of it. Returns the dataset,
 * or fails and returns a negative number. */
hid_t lk_h5_create_unfilled(hid_t file, const char *path, lk_shape shape, hid_t type);
/* Likewise, and gives its first byte. Once the file is closed, any process can fill it in without
 * HDF5. */
lk_status lk_h5_reserve_array(hid_t file, const char *path, lk_shape shape, lk_dtype dtype,
                              int64_t *place);
/* An array is read in bounded memory as blocks, each a box of consecutive elements. The first call
 * gives the length of the block at element `first`, which is 0 or the end of another block. */
enum { LK_H5_BLOCK = 1 << 20 };
int64_t lk_h5_block_length(lk_shape shape, int64_t first);
herr_t lk_h5_read_block(hid_t dataset, lk_shape shape, int64_t first, hid_t type, void *data);
/* Fails unless the dataset has at most LK_MAX_AXES axes. */
lk_status lk_h5_shape(hid_t dataset, lk_shape *shape);

/* Attributes of one value. */
lk_status lk_h5_set_integer(hid_t object, const char *name, int64_t value);
lk_status lk_h5_set_number(hid_t object, const char *name, double value);
lk_status lk_h5_set_text(hid_t object, const char *name, const char *value);
/* False, leaving `value` alone, if it is absent or is not one number. */
bool lk_h5_get_integer(hid_t object, const char *name, int64_t *value);
bool lk_h5_get_number(hid_t object, const char *name, double *value);
/* From malloc; NULL if it is absent or is not one string, of fixed or variable length. */
char *lk_h5_get_text(hid_t object, const char *name);

#endif
