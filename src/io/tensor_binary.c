/* Tensors as their bits: raw binary, .npy, and hex. */
#include "src/core/error.h"
#include "src/io/npy_header.h"
#include "src/io/tensor_file.h"

#include "lockstep/tensor.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

/* The elements run from byte `start`, where the stream is, to the end of the file. */
static lk_status read_elements(lk_tensor_reader *reader, int64_t start) {
    size_t size = lk_dtype_size(reader->dtype), bytes = (size_t)(reader->length - start);
    if (bytes % size != 0)
        return lk_fail(LK_BAD_INPUT, "%s ends at byte %" PRId64 ", inside a %s value of %zu bytes",
                       reader->path, reader->length, lk_dtype_name(reader->dtype), size);
    reader->count = bytes / size;
    LK_TRY(lk_reader_settle_shape(reader));
    if (!(reader->values = lk_allocate(reader->count, size)))
        return LK_OUT_OF_MEMORY;
    return lk_input_read(reader->stream, reader->path, reader->values, bytes);
}

static lk_status parse_binary(lk_tensor_reader *reader) {
    return read_elements(reader, 0);
}

lk_tensor *lk_load_binary(const char *path, lk_shape shape, lk_dtype dtype) {
    if (lk_reader_check_request("lk_load_binary", shape, dtype) != LK_OK)
        return NULL;
    return lk_reader_run((lk_tensor_reader){path, .shape = shape, .dtype = dtype}, parse_binary);
}

static void write_binary(FILE *stream, lk_shape shape, lk_dtype dtype, const char *values) {
    fwrite(values, lk_dtype_size(dtype), (size_t)lk_shape_count(shape), stream);
}

lk_status lk_save_binary(lk_tensor *tensor, const char *path) {
    return lk_writer_run(tensor, path, write_binary);
}

static lk_status parse_npy(lk_tensor_reader *reader) {
    lk_npy_header header;
    LK_TRY(lk_npy_read_header(reader->stream, reader->path, &header));
    reader->shape = header.shape;
    reader->dtype = header.dtype;
    reader->column_major = header.fortran_order;
    LK_TRY(read_elements(reader, header.data_offset));
    lk_npy_fix_byte_order(&header, reader->values, reader->count);
    return LK_OK;
}

lk_tensor *lk_load_npy(const char *path) {
    return lk_reader_run((lk_tensor_reader){.path = path}, parse_npy);
}

static void write_npy(FILE *stream, lk_shape shape, lk_dtype dtype, const char *values) {
    enum { PREFIX_BYTES = 10, ALIGNMENT = 64 };
    static const char kinds[] = "iuiuiuiufff?f"; /* by dtype */
    size_t size = lk_dtype_size(dtype);
    lk_text sizes = lk_shape_text(shape);
    char text[sizeof sizes + 64];
    int used = snprintf(text, sizeof text,
                        "{'descr': '%c%c%zu', 'fortran_order': False, 'shape': (%.*s%s), }",
                        size == 1 ? '|' : '<', kinds[dtype], size, (int)strlen(sizes.text) - 2,
                        sizes.text + 1, shape.ndim == 1 ? "," : "");
    uint16_t length = (uint16_t)(lk_round_up(PREFIX_BYTES + used + 1, ALIGNMENT) - PREFIX_BYTES);
    fwrite("\x93NUMPY\1\0", 1, PREFIX_BYTES - sizeof length, stream);
    fwrite(&length, sizeof length, 1, stream);
    fprintf(stream, "%-*s\n", length - 1, text);
    write_binary(stream, shape, dtype, values);
}

lk_status lk_save_npy(lk_tensor *tensor, const char *path) {
    if (tensor && lk_dtype_of(tensor) == LK_BF16)
        return lk_fail(LK_BAD_INPUT, "lk_save_npy: NumPy has no bfloat16; cast to float32 first");
    return lk_writer_run(tensor, path, write_npy);
}

static const char hex_digits[] = "0123456789abcdef";

/* Reads the word that begins with `c`, and leaves the space after it unread. */
static lk_status parse_hex_word(lk_tensor_reader *reader, int c) {
    unsigned char element[sizeof(long double)] = {0};
    int needed = 2 * (int)lk_dtype_size(reader->dtype), left = needed;
    for (; c != EOF && !isspace(c) && left >= 0; c = getc_unlocked(reader->stream)) {
        if (!isxdigit(c))
            return isprint(c) ? lk_fail(LK_BAD_INPUT, "'%c' is not a hex digit", c)
                              : lk_fail(LK_BAD_INPUT, "the byte %#04x is not a hex digit", c);
        if (--left >= 0)
            element[left / 2] |= (strchr(hex_digits, tolower(c)) - hex_digits) << (left % 2 * 4);
    }
    ungetc(c, reader->stream);
    if (left != 0)
        return lk_fail(LK_BAD_INPUT, "a %s value has %d hex digits, and this one has %s",
                       lk_dtype_name(reader->dtype), needed, left > 0 ? "fewer" : "more");
    return lk_reader_append(reader, element);
}

static lk_status parse_hex(lk_tensor_reader *reader) {
    LK_TRY(lk_reader_begin_text(reader));
    int64_t line = 1;
    for (int c, previous = 0; (c = getc_unlocked(reader->stream)) != EOF; previous = c) {
        line += c == '\r' || (c == '\n' && previous != '\r');
        if (!isspace(c) && parse_hex_word(reader, c) != LK_OK)
            return lk_fail(lk_error_status(), "%s, line %" PRId64 ": %s", reader->path, line,
                           lk_error());
    }
    return LK_OK;
}

lk_tensor *lk_load_hex(const char *path, lk_shape shape, lk_dtype dtype) {
    if (lk_reader_check_request("lk_load_hex", shape, dtype) != LK_OK)
        return NULL;
    return lk_reader_run((lk_tensor_reader){path, .shape = shape, .dtype = dtype}, parse_hex);
}

static void write_hex(FILE *stream, lk_shape shape, lk_dtype dtype, const char *values) {
    size_t size = lk_dtype_size(dtype);
    for (int64_t left = lk_shape_count(shape); left > 0; left--, values += size) {
        for (size_t byte = size; byte-- > 0;) {
            putc_unlocked(hex_digits[(unsigned char)values[byte] >> 4], stream);
            putc_unlocked(hex_digits[values[byte] & 15], stream);
        }
        putc_unlocked('\n', stream);
    }
}

lk_status lk_save_hex(lk_tensor *tensor, const char *path) {
    return lk_writer_run(tensor, path, write_hex);
}
