#include "src/io/tensor_file.h"

#include "lockstep/device.h"
#include "src/core/c_locale.h"
#include "src/core/tensor.h"

#include <float.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static int open_axis(lk_shape shape) {
    for (int axis = 0; axis < shape.ndim && axis < LK_MAX_AXES; axis++)
        if (shape.size[axis] == -1)
            return axis;
    return -1;
}

/* The product of the sizes but for the first -1; negative if there is no such shape. */
static int64_t known_count(lk_shape shape) {
    int axis = open_axis(shape);
    if (axis >= 0)
        shape.size[axis] = 1;
    return lk_shape_count(shape);
}

lk_status lk_reader_check_request(const char *call, lk_shape shape, lk_dtype dtype) {
    if (lk_dtype_size(dtype) == 0)
        return lk_fail(LK_BAD_INPUT, "%s: %d is no dtype", call, (int)dtype);
    int64_t count = known_count(shape);
    if (count < 0 || (count == 0 && open_axis(shape) >= 0))
        return lk_fail(LK_BAD_INPUT, "%s: no file can have the shape %s", call,
                       lk_shape_text(shape).text);
    return LK_OK;
}

lk_status lk_reader_begin_text(lk_tensor_reader *reader) {
    char mark[3] = "";
    size_t got = fread(mark, 1, sizeof mark, reader->stream);
    if (memcmp(mark, "\xff\xfe", 2) == 0 || memcmp(mark, "\xfe\xff", 2) == 0)
        return lk_fail(LK_BAD_INPUT, "%s is in UTF-16; save it as UTF-8", reader->path);
    if (got < sizeof mark || memcmp(mark, "\xef\xbb\xbf", sizeof mark) != 0)
        rewind(reader->stream);
    return LK_OK;
}

lk_status lk_reader_append(lk_tensor_reader *reader, const void *element) {
    if ((int64_t)reader->count == lk_shape_count(reader->shape))
        return lk_fail(LK_BAD_INPUT, "there are more values than the %zu of shape %s",
                       reader->count, lk_shape_text(reader->shape).text);
    size_t size = lk_dtype_size(reader->dtype);
    LK_TRY(lk_reserve(&reader->values, &reader->capacity, reader->count + 1, size));
    memcpy(reader->values + reader->count++ * size, element, size);
    return LK_OK;
}

lk_status lk_reader_settle_shape(lk_tensor_reader *reader) {
    int axis = open_axis(reader->shape);
    int64_t count = (int64_t)reader->count, known = known_count(reader->shape);
    if (axis >= 0 && count == 0)
        return lk_fail(LK_BAD_INPUT, "%s holds no values", reader->path);
    if (axis >= 0 ? count % known != 0 : count != known)
        return lk_fail(LK_BAD_INPUT,
                       "%s ends at byte %" PRId64 " after %" PRId64 " %s values, but shape %s "
                       "needs %s%" PRId64,
                       reader->path, reader->length, count, lk_dtype_name(reader->dtype),
                       lk_shape_text(reader->shape).text, axis >= 0 ? "a multiple of " : "", known);
    if (axis >= 0)
        reader->shape.size[axis] = count / known;
    return LK_OK;
}

/* Zeroes the bytes of long doubles that hold no part of their value. */
static void clear_padding(lk_dtype dtype, char *values, size_t count) {
    enum { USED = LDBL_MANT_DIG == 64 ? 10 : sizeof(long double) };
    for (size_t i = 0; dtype == LK_LONG_DOUBLE && i < count; i++)
        memset(values + i * sizeof(long double) + USED, 0, sizeof(long double) - USED);
}

/* On the CPU, the tensor takes over the reader's memory. */
static lk_tensor *make_tensor(lk_tensor_reader *reader) {
    int64_t strides[LK_MAX_AXES], stride = 1;
    for (int axis = 0; axis < reader->shape.ndim; axis++) {
        strides[axis] = stride;
        stride *= reader->shape.size[axis];
    }
    clear_padding(reader->dtype, reader->values, reader->count);
    lk_tensor *host = lk_wrap(lk_cpu(), reader->shape, reader->column_major ? strides : NULL,
                              reader->dtype, reader->values, free, reader->values);
    if (!host)
        return NULL;
    reader->values = NULL;
    if (lk_current_device() == lk_cpu() && !reader->column_major)
        return host;
    lk_tensor *copy = lk_to_device(host, lk_current_device());
    lk_free(host);
    return copy;
}

lk_tensor *lk_reader_run(lk_tensor_reader reader, lk_status (*parse)(lk_tensor_reader *reader)) {
    if (!reader.path)
        return lk_null_argument(), NULL;
    if (!(reader.stream = lk_input_open(reader.path, &reader.length)))
        return NULL;
    LK_C_LOCALE;
    lk_status status = parse(&reader);
    if (ferror(reader.stream))
        status = lk_fail(LK_FAILED, "cannot read %s to its end", reader.path);
    fclose(reader.stream);
    if (status == LK_OK)
        status = lk_reader_settle_shape(&reader);
    lk_tensor *tensor = status == LK_OK ? make_tensor(&reader) : NULL;
    free(reader.values);
    return tensor;
}

static lk_status write_file(const lk_tensor *tensor, const char *values, const char *path,
                            lk_tensor_writer *write) {
    lk_replacement replacement;
    FILE *stream = lk_output_begin(&replacement, path);
    if (!stream)
        return lk_error_status();
    LK_C_LOCALE;
    write(stream, tensor->shape, tensor->dtype, values);
    return lk_output_end(&replacement, stream, LK_OK);
}

lk_status lk_writer_run(lk_tensor *tensor, const char *path, lk_tensor_writer *write) {
    if (!path)
        return lk_null_argument();
    LK_TRY(lk_check_values(tensor));
    size_t count = (size_t)lk_count(tensor);
    char *values = lk_allocate(count, lk_dtype_size(tensor->dtype));
    lk_status status = values ? lk_read(tensor, tensor->dtype, values) : LK_OUT_OF_MEMORY;
    if (status == LK_OK) {
        clear_padding(tensor->dtype, values, count);
        status = write_file(tensor, values, path, write);
    }
    free(values);
    return status;
}
