/* What the readers and writers of single tensors share. */
#ifndef LK_IO_TENSOR_FILE_H
#define LK_IO_TENSOR_FILE_H

#include "lockstep/tensor_io.h"
#include "src/io/plain_file.h"

/* A file being read. Memory grows with what the file holds, never with what it claims. */
typedef struct {
    const char *path;
    FILE *stream;
    int64_t length; /* of the file, in bytes */
    lk_shape shape; /* may have a size of -1 */
    lk_dtype dtype;
    bool column_major;
    char *values;
    size_t count, capacity; /* elements */
} lk_tensor_reader;

/* Fails unless `shape`, with at most one -1, and `dtype` are possible. */
lk_status lk_reader_check_request(const char *call, lk_shape shape, lk_dtype dtype);
/* Opens the file, lets `parse` fill in the values, and makes a tensor of them. */
lk_tensor *lk_reader_run(lk_tensor_reader reader, lk_status (*parse)(lk_tensor_reader *reader));
/* Moves past a byte-order mark. */
lk_status lk_reader_begin_text(lk_tensor_reader *reader);
/* Adds an element. The error, if the shape has no room for it, leaves the place to the caller. */
lk_status lk_reader_append(lk_tensor_reader *reader, const void *element);
/* Resolves the -1, and fails unless the elements fill the shape. */
lk_status lk_reader_settle_shape(lk_tensor_reader *reader);

/* `values` is row-major host memory. */
typedef void lk_tensor_writer(FILE *stream, lk_shape shape, lk_dtype dtype, const char *values);
lk_status lk_writer_run(lk_tensor *tensor, const char *path, lk_tensor_writer *write);

#endif
