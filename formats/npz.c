/* NumPy's .npz, a zip archive of .npy files; and one of those alone. */
#include "formats/format.h"

#include <stdlib.h>
#include <string.h>
#include <zip.h>

typedef struct {
    zip_t *zip; /* or: */
    char *bare_path;
    lk_status (*read_header)(FILE *file, const char *path, lk_npy_header *header);
} npz;

static ssize_t read_member(void *member, char *bytes, size_t count) {
    return zip_fread(member, bytes, count);
}

static int close_member(void *member) {
    return zip_fclose(member);
}

/* A stream at the first element; NULL unless the member is an array of numbers. */
static FILE *open_array(const npz *file, const char *name, lk_npy_header *header) {
    zip_file_t *member = file->zip ? zip_fopen(file->zip, name, 0) : NULL;
    cookie_io_functions_t calls = {.read = read_member, .close = close_member};
    FILE *stream = member      ? fopencookie(member, "r", calls)
                   : file->zip ? NULL
                               : fopen(file->bare_path, "rbe");
    if (stream && file->read_header(stream, name, header) == LK_OK)
        return stream;
    if (stream)
        fclose(stream);
    else if (member)
        zip_fclose(member);
    return NULL;
}

/* Returns whether it holds numbers. */
static bool announce(const npz *file, lk_format_host *host, const char *member, const char *name) {
    lk_npy_header header = {0};
    FILE *stream = open_array(file, member, &header);
    lk_format_variable variable = {name, .dtype = header.dtype, .shape = header.shape,
                                   .only_whole = true};
    if (!stream || header.dtype == LK_LONG_DOUBLE)
        variable.contents = "strings, objects, records, complex values or long doubles";
    if (stream)
        fclose(stream);
    host->variable(host, &variable);
    return !variable.contents;
}

static bool is_bare(const char *path) {
    FILE *stream = fopen(path, "rbe");
    bool bare = stream && fgetc(stream) == 0x93;
    if (stream)
        fclose(stream);
    return bare;
}

static lk_fault open_file(const char *path, lk_format_host *host, void **opened) {
    npz *file = *opened = calloc(1, sizeof *file);
    if (!file)
        return "out of host memory";
    file->read_header = host->read_npy_header;
    if (is_bare(path))
        return (file->bare_path = strdup(path)) &&
                       announce(file, host, path, lk_npy_array_name(path).text)
                   ? NULL
                   : "it is truncated or damaged, or holds no plain numbers";
    if (!(file->zip = zip_open(path, ZIP_RDONLY, NULL)))
        return "it is truncated or damaged";
    for (zip_int64_t i = 0; i < zip_get_num_entries(file->zip, 0); i++) {
        const char *member = zip_get_name(file->zip, (zip_uint64_t)i, 0);
        int length = member ? (int)strlen(member) - 4 : 0;
        if (length < 1 || strcmp(member + length, ".npy") != 0)
            continue;
        char name[1024];
        snprintf(name, sizeof name, "%.*s", length, member);
        announce(file, host, member, name);
    }
    return NULL;
}

static size_t element_bytes(lk_dtype dtype) {
    return dtype <= LK_U8                       ? 1
           : dtype <= LK_U16 || dtype == LK_F16 ? 2
           : dtype <= LK_U32 || dtype == LK_F32 ? 4
                                                : 8;
}

/* Where element `index` of the file lies in C's order. */
static size_t place_of(const lk_npy_header *header, size_t index) {
    size_t place = header->fortran_order ? 0 : index;
    for (int axis = 0; header->fortran_order && axis < header->shape.ndim; axis++) {
        size_t size = (size_t)header->shape.size[axis];
        place = place * size + index % size;
        index /= size;
    }
    return place;
}

static bool read_elements(FILE *stream, const lk_npy_header *header, size_t count, char *values) {
    size_t size = element_bytes(header->dtype);
    if (!header->fortran_order && !header->big_endian)
        return fread(values, size, count, stream) == count;
    for (size_t i = 0; i < count; i++) {
        char element[8], *to = values + place_of(header, i) * size;
        if (fread_unlocked(element, size, 1, stream) != 1)
            return false;
        for (size_t byte = 0; byte < size; byte++)
            to[byte] = element[header->big_endian ? size - 1 - byte : byte];
    }
    return true;
}

static lk_fault read_whole(void *file, const char *name, const size_t *start, const size_t *size,
                           void *values) {
    (void)start;
    char member[1100];
    snprintf(member, sizeof member, "%s.npy", name);
    lk_npy_header header;
    FILE *stream = open_array(file, member, &header);
    size_t count = 1;
    for (int axis = 0; stream && axis < header.shape.ndim; axis++)
        count *= size[axis];
    /* Reading on to the end checks the archive's checksum. */
    bool whole = stream && read_elements(stream, &header, count, values) && fgetc(stream) == EOF &&
                 !ferror(stream);
    if (stream)
        fclose(stream);
    return whole ? NULL : "it is truncated or damaged";
}

static void close_file(void *opened) {
    npz *file = opened;
    if (file && file->zip)
        zip_discard(file->zip);
    free(file ? file->bare_path : NULL);
    free(file);
}

LK_EXPORT const lk_format lk_format_table = {open_file, read_whole, close_file};
