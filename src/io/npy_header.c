/* The header is a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), } */
#include "src/io/npy_header.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files are read as little-endian");

enum { MAX_HEADER_BYTES = 65535, WORD_SIZE = 32 };

typedef struct {
    const char *path;
    const char *start; /* the file's first byte */
    const char *next;
} parser;

static lk_status expected(const parser *in, const char *what) {
    return lk_fail(LK_BAD_INPUT, "%s, byte %td: expected %s in the .npy header", in->path,
                   in->next - in->start, what);
}

static void skip_space(parser *in) {
    in->next += strspn(in->next, " \t\r\n");
}

static bool accept(parser *in, const char *token) {
    skip_space(in);
    if (strncmp(in->next, token, strlen(token)) != 0)
        return false;
    in->next += strlen(token);
    return true;
}

static lk_status parse_string(parser *in, char word[WORD_SIZE]) {
    if (!accept(in, "'") && !accept(in, "\""))
        return expected(in, "a quoted word");
    const char *end = strchr(in->next, in->next[-1]);
    if (!end || end - in->next >= WORD_SIZE)
        return expected(in, "a short word and its closing quote");
    snprintf(word, WORD_SIZE, "%.*s", (int)(end - in->next), in->next);
    in->next = end + 1;
    return LK_OK;
}

static lk_status parse_type(parser *in, lk_npy_header *header) {
    static const struct {
        const char *code;
        lk_dtype dtype;
    } types[] = {{"b1", LK_U8},          {"i1", LK_I8},  {"u1", LK_U8},  {"i2", LK_I16},
                 {"u2", LK_U16},         {"i4", LK_I32}, {"u4", LK_U32}, {"i8", LK_I64},
                 {"u8", LK_U64},         {"f2", LK_F16}, {"f4", LK_F32}, {"f8", LK_F64},
                 {"f16", LK_LONG_DOUBLE}};
    if (accept(in, "["))
        return lk_fail(LK_BAD_INPUT, "%s holds records; save one numeric field of them", in->path);
    char word[WORD_SIZE] = "";
    if (parse_string(in, word) != LK_OK)
        return LK_BAD_INPUT;
    header->big_endian = word[0] == '>';
    const char *code = word[0] && strchr("<>|=", word[0]) ? word + 1 : word;
    for (size_t i = 0; i < sizeof types / sizeof types[0]; i++) {
        header->dtype = types[i].dtype;
        if (strcmp(code, types[i].code) == 0)
            return LK_OK;
    }
    return lk_fail(LK_BAD_INPUT, "%s has the type '%s', not integers, booleans or real floats",
                   in->path, word);
}

static lk_status parse_order(parser *in, lk_npy_header *header) {
    header->fortran_order = accept(in, "True");
    return header->fortran_order || accept(in, "False") ? LK_OK : expected(in, "True or False");
}

static lk_status parse_shape(parser *in, lk_npy_header *header) {
    lk_shape *shape = &header->shape;
    if (!accept(in, "("))
        return expected(in, "a shape in parentheses");
    while (!accept(in, ")")) {
        if (shape->ndim == LK_MAX_AXES)
            return lk_fail(LK_BAD_INPUT, "%s has more than %d axes", in->path, LK_MAX_AXES);
        size_t digits = strspn(in->next, "0123456789");
        if (digits == 0 || digits > 18)
            return expected(in, "a size of 1 to 18 digits");
        shape->size[shape->ndim++] = strtoll(in->next, NULL, 10);
        in->next += digits;
        accept(in, "L"); /* as Python 2 wrote them */
        if (!accept(in, ",") && *in->next != ')')
            return expected(in, "',' or ')'");
    }
    return LK_OK;
}

static lk_status parse_dictionary(parser *in, lk_npy_header *header) {
    enum { KEYS = 3 };
    struct {
        const char *name;
        lk_status (*parse)(parser *in, lk_npy_header *header);
        bool seen;
    } keys[KEYS] = {{"descr", parse_type, false},
                    {"fortran_order", parse_order, false},
                    {"shape", parse_shape, false}};
    if (!accept(in, "{"))
        return expected(in, "'{'");
    for (int parsed = 0; parsed < KEYS; parsed++) {
        char name[WORD_SIZE];
        if (parse_string(in, name) != LK_OK)
            return LK_BAD_INPUT;
        int key = 0;
        while (key < KEYS && strcmp(name, keys[key].name) != 0)
            key++;
        if (key == KEYS || keys[key].seen)
            return expected(in, "'descr', 'fortran_order' and 'shape', once each,");
        keys[key].seen = true;
        if (!accept(in, ":"))
            return expected(in, "':'");
        if (keys[key].parse(in, header) != LK_OK)
            return LK_BAD_INPUT;
        if (!accept(in, ",") && parsed < KEYS - 1)
            return expected(in, "',' and another key");
    }
    if (!accept(in, "}"))
        return expected(in, "'}'");
    skip_space(in);
    return in->next - in->start == header->data_offset ? LK_OK : expected(in, "only padding");
}

static lk_status check_length(FILE *file, const char *path, const lk_npy_header *header) {
    int64_t count = lk_shape_count(header->shape), bytes;
    if (count < 0 || __builtin_mul_overflow(count, lk_dtype_size(header->dtype), &bytes))
        return lk_fail(LK_BAD_INPUT, "%s claims the impossible shape %s", path,
                       lk_shape_text(header->shape).text);
    struct stat facts;
    if (fstat(fileno(file), &facts) != 0 || !S_ISREG(facts.st_mode))
        return LK_OK;
    int64_t present = facts.st_size - header->data_offset;
    if (present == bytes)
        return LK_OK;
    return lk_fail(LK_BAD_INPUT,
                   "%s %s: %s %s takes %" PRId64 " bytes, but %" PRId64 " follow the header", path,
                   present < bytes ? "is cut short" : "holds more than one array",
                   lk_dtype_name(header->dtype), lk_shape_text(header->shape).text, bytes, present);
}

static lk_status cut_short(FILE *file, const char *path) {
    return lk_fail(LK_BAD_INPUT, "cannot read %s: %s", path,
                   ferror(file) ? strerror(errno) : "it is cut short, inside its .npy header");
}

lk_status lk_npy_read_header(FILE *file, const char *path, lk_npy_header *header) {
    *header = (lk_npy_header){0};
    unsigned char magic[8] = "";
    size_t got = fread(magic, 1, sizeof magic, file);
    if (memcmp(magic, "PK", 2) == 0)
        return lk_fail(LK_BAD_INPUT, "%s is a zip archive, such as .npz; unzip it first", path);
    if (got < sizeof magic)
        return cut_short(file, path);
    if (memcmp(magic, "\x93NUMPY", 6) != 0)
        return lk_fail(LK_BAD_INPUT, "%s is not a .npy file: it does not begin with \\x93NUMPY",
                       path);
    if (magic[6] < 1 || magic[6] > 3)
        return lk_fail(LK_BAD_INPUT, "%s has .npy version %d; 1 to 3 are known", path, magic[6]);

    uint32_t length = 0;
    size_t width = magic[6] == 1 ? 2 : 4, prefix = sizeof magic + width;
    if (fread(&length, 1, width, file) != width)
        return cut_short(file, path);
    if (length > MAX_HEADER_BYTES)
        return lk_fail(LK_BAD_INPUT, "%s claims a header of %" PRIu32 " bytes; the limit is %d",
                       path, length, MAX_HEADER_BYTES);
    header->data_offset = (int64_t)(prefix + length);

    char *text = calloc(prefix + length + 1, 1);
    if (!text)
        return lk_fail(LK_OUT_OF_MEMORY, "out of host memory for the header of %s", path);
    parser in = {path, text, text + prefix};
    lk_status status = fread(text + prefix, 1, length, file) == length
                           ? parse_dictionary(&in, header)
                           : cut_short(file, path);
    free(text);
    return status == LK_OK ? check_length(file, path, header) : status;
}

void lk_npy_fix_byte_order(const lk_npy_header *header, void *elements, size_t count) {
    size_t size = lk_dtype_size(header->dtype);
    unsigned char *element = elements;
    for (size_t i = 0; header->big_endian && i < count; i++, element += size) {
        for (size_t low = 0, high = size - 1; low < high; low++, high--) {
            unsigned char byte = element[low];
            element[low] = element[high];
            element[high] = byte;
        }
    }
}
