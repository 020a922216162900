#include "tools/lockstep/array_file.h"

#include "kernels/math/convert.h"
#include "src/io/npy_header.h"
#include "tools/lockstep/dataset_writer.h"

#include <endian.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool idx_dtype(uint8_t code, lk_dtype *dtype) {
    static const uint8_t codes[] = {0x08, 0x09, 0x0B, 0x0C, 0x0D, 0x0E};
    static const lk_dtype dtypes[] = {LK_U8, LK_I8, LK_I16, LK_I32, LK_F32, LK_F64};
    const uint8_t *found = memchr(codes, code, sizeof codes);
    if (found)
        *dtype = dtypes[found - codes];
    return found != NULL;
}

static bool is_idx(const uint8_t *start) {
    return start[0] == 0 && start[1] == 0 && idx_dtype(start[2], &(lk_dtype){0});
}

bool array_file_recognize(const uint8_t *start, size_t length) {
    return length >= 4 && (is_idx(start) || memcmp(start, "\x93NUM", 4) == 0);
}

static lk_status read_header_bytes(array_file *file, void *bytes, size_t count) {
    size_t length;
    LK_TRY(input_read(&file->input, bytes, count, &length));
    file->header_bytes += length;
    if (length < count)
        return lk_fail(LK_BAD_INPUT, "%s is truncated inside its header", file->input.path);
    return LK_OK;
}

static lk_status read_idx_header(array_file *file, const uint8_t *start, lk_shape *shape) {
    file->is_idx = true;
    file->swapped = BYTE_ORDER != BIG_ENDIAN;
    idx_dtype(start[2], &file->dtype);
    shape->ndim = start[3];
    if (shape->ndim > LK_MAX_AXES)
        return lk_fail(LK_BAD_INPUT, "%s has %d axes, and the limit is %d", file->input.path,
                       shape->ndim, LK_MAX_AXES);
    for (int axis = 0; axis < shape->ndim; axis++) {
        uint32_t size;
        LK_TRY(read_header_bytes(file, &size, sizeof size));
        shape->size[axis] = be32toh(size);
    }
    return LK_OK;
}

static lk_status read_npy_header(array_file *file, lk_shape *shape) {
    enum { MOST_BYTES = 1 << 17 };
    const char *path = file->input.path;
    char *start = command_allocate(MOST_BYTES, 1);
    size_t length;
    lk_npy_header header = {0};
    lk_status status = input_peek(path, start, MOST_BYTES, &length);
    if (status == LK_OK) {
        FILE *stream = fmemopen(start, length, "r"); /* since the file may be gzipped */
        status = stream ? lk_npy_read_header(stream, path, &header)
                        : lk_fail(LK_OUT_OF_MEMORY, "out of memory");
        if (stream)
            fclose(stream);
    }
    if (status == LK_OK)
        status = read_header_bytes(file, start, (size_t)header.data_offset - file->header_bytes);
    free(start);
    *shape = header.shape;
    file->dtype = header.dtype;
    file->swapped = header.big_endian != (BYTE_ORDER == BIG_ENDIAN);
    file->column_major = header.fortran_order && shape->ndim > 1;
    return status;
}

static lk_status read_header(array_file *file) {
    const char *path = file->input.path;
    uint8_t start[4];
    lk_shape shape = {0};
    LK_TRY(read_header_bytes(file, start, sizeof start));
    LK_TRY(is_idx(start) ? read_idx_header(file, start, &shape) : read_npy_header(file, &shape));
    if (shape.ndim == 0 || lk_shape_count(shape) == 0)
        return lk_fail(LK_BAD_INPUT, "%s has no rows of values: its shape is %s", path,
                       lk_shape_text(shape).text);

    file->rows = shape.size[0];
    file->row.ndim = shape.ndim - 1;
    memcpy(file->row.size, shape.size + 1, (size_t)file->row.ndim * sizeof(int64_t));
    int64_t values = lk_shape_count(file->row);
    if (file->rows > DATASET_MAX_ROWS || values < 0 || values > DATASET_MAX_ROW_VALUES)
        return lk_fail(LK_BAD_INPUT,
                       "%s has the shape %s, and the limit is %" PRId64 " rows of %" PRId64
                       " values",
                       path, lk_shape_text(shape).text, DATASET_MAX_ROWS, DATASET_MAX_ROW_VALUES);
    file->row_values = (size_t)values;
    file->row_bytes = file->row_values * lk_dtype_size(file->dtype);

    int64_t whole_rows =
        (input_size(path) - (int64_t)file->header_bytes) / (int64_t)file->row_bytes;
    if (gzdirect(file->input.stream) && whole_rows < file->rows)
        return lk_fail(LK_BAD_INPUT, "%s is truncated: it holds %" PRId64 " of %" PRId64 " rows",
                       path, whole_rows, file->rows);
    if (file->column_major && !gzdirect(file->input.stream))
        return lk_fail(LK_BAD_INPUT, "%s is in Fortran order and gzipped; gunzip it first", path);
    return LK_OK;
}

lk_status array_file_open(array_file *file, const char *path) {
    *file = (array_file){0};
    LK_TRY(input_open(&file->input, path));
    lk_status status = read_header(file);
    if (status != LK_OK)
        array_file_close(file);
    return status;
}

static lk_status read_row_major(array_file *file, int64_t rows, void *values) {
    size_t length, wanted = (size_t)rows * file->row_bytes;
    LK_TRY(input_read(&file->input, values, wanted, &length));
    if (length < wanted)
        return lk_fail(LK_BAD_INPUT, "%s is truncated: it holds %" PRId64 " of %" PRId64 " rows",
                       file->input.path, file->next_row + (int64_t)(length / file->row_bytes),
                       file->rows);
    if (file->next_row + rows < file->rows)
        return LK_OK;
    /* Reading on to the end also checks gzip's checksum. */
    LK_TRY(input_read(&file->input, &(char){0}, 1, &length));
    if (length > 0)
        return lk_fail(LK_BAD_INPUT, "%s goes on after the %" PRId64 " rows that its header states",
                       file->input.path, file->rows);
    return LK_OK;
}

/* Where the element that is `index` in Fortran's order lies in C's. */
static size_t row_major_index(lk_shape shape, size_t index) {
    size_t result = 0;
    for (int axis = 0; axis < shape.ndim; axis++) {
        result = result * (size_t)shape.size[axis] + index % (size_t)shape.size[axis];
        index /= (size_t)shape.size[axis];
    }
    return result;
}

static lk_status read_column_major(array_file *file, int64_t rows, char *values) {
    size_t size = lk_dtype_size(file->dtype), length = (size_t)rows * size;
    char *column = command_allocate(length, 1);
    lk_status status = LK_OK;
    for (size_t i = 0; i < file->row_values && status == LK_OK; i++) {
        size_t first = i * (size_t)file->rows + (size_t)file->next_row;
        off_t offset = (off_t)(file->header_bytes + first * size);
        if (pread(file->input.descriptor, column, length, offset) != (ssize_t)length)
            status = lk_fail(LK_BAD_INPUT, "cannot read %s to its end", file->input.path);
        char *target = values + row_major_index(file->row, i) * size;
        for (size_t row = 0; row < (size_t)rows; row++)
            memcpy(target + row * file->row_bytes, column + row * size, size);
    }
    free(column);
    return status;
}

static void swap_bytes(char *values, size_t count, size_t size) {
    for (char *value = values; size > 1 && value < values + count * size; value += size)
        for (size_t i = 0; i < size / 2; i++) {
            char byte = value[i];
            value[i] = value[size - 1 - i];
            value[size - 1 - i] = byte;
        }
}

lk_status array_file_read(array_file *file, int64_t rows, void *values) {
    LK_TRY(file->column_major ? read_column_major(file, rows, values)
                              : read_row_major(file, rows, values));
    size_t count = (size_t)rows * file->row_values;
    if (file->swapped)
        swap_bytes(values, count, lk_dtype_size(file->dtype));
    size_t floats = lk_dtype_is_float(file->dtype) ? count : 0;
    for (size_t i = 0; i < floats; i++) {
        double value = array_file_value(file, values, i);
        if (isinf(value) || (isnan(value) && !file->may_have_gaps))
            return lk_fail(LK_BAD_INPUT, "%s: row %zu, element %zu is %g (counting from 0)%s",
                           file->input.path, (size_t)file->next_row + i / file->row_values,
                           i % file->row_values, value,
                           isnan(value) ? "; --fill-missing fills gaps in the inputs" : "");
    }
    file->next_row += rows;
    return LK_OK;
}

double array_file_value(const array_file *file, const void *values, size_t index) {
    switch (file->dtype) {
    case LK_I8:
        return ((const int8_t *)values)[index];
    case LK_U8:
        return ((const uint8_t *)values)[index];
    case LK_I16:
        return ((const int16_t *)values)[index];
    case LK_U16:
        return ((const uint16_t *)values)[index];
    case LK_I32:
        return ((const int32_t *)values)[index];
    case LK_U32:
        return ((const uint32_t *)values)[index];
    case LK_I64:
        return (double)((const int64_t *)values)[index];
    case LK_U64:
        return (double)((const uint64_t *)values)[index];
    case LK_F16:
        return lk_from_f16(((const uint16_t *)values)[index]);
    case LK_F32:
        return ((const float *)values)[index];
    case LK_F64:
        return ((const double *)values)[index];
    default:
        return (double)((const long double *)values)[index];
    }
}

int64_t array_file_block_rows(const array_file *file) {
    size_t bytes = file->column_major ? 16 << 20 : 1 << 20;
    return lk_max64((int64_t)(bytes / file->row_bytes), 1);
}

void array_file_close(array_file *file) {
    input_close(&file->input);
}
