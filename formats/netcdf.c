/* NetCDF-3: the classic, 64-bit offset and 64-bit data formats. */
#include "formats/format.h"

#include <netcdf.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { MOST_NUMBERS = 16, MOST_TEXT = 1024 };

typedef struct {
    int id;
    lk_format_host *host;
    /* The library reads zeros past the end of a truncated file, so its length is worked out. */
    double least_bytes;
    int word, offset; /* bytes of a count, and of a place, in the header */
} netcdf;

static lk_dtype dtype_of(nc_type type) {
    static const lk_dtype dtypes[] = {
        [NC_BYTE] = LK_I8,   [NC_CHAR] = LK_U8,    [NC_SHORT] = LK_I16, [NC_INT] = LK_I32,
        [NC_FLOAT] = LK_F32, [NC_DOUBLE] = LK_F64, [NC_UBYTE] = LK_U8,  [NC_USHORT] = LK_U16,
        [NC_UINT] = LK_U32,  [NC_INT64] = LK_I64,  [NC_UINT64] = LK_U64};
    return type >= 0 && type <= NC_UINT64 ? dtypes[type] : LK_U8;
}

static double bytes_of(const netcdf *file, nc_type type, double count) {
    size_t size = 1;
    nc_inq_type(file->id, type, NULL, &size);
    return count * (double)size;
}

/* The header holds a count, and then the bytes, padded to a multiple of four. */
static void count_in_header(netcdf *file, size_t bytes) {
    file->least_bytes += file->word + (double)((bytes + 3) & ~(size_t)3);
}

static void list_attributes(netcdf *file, int variable) {
    int count = 0;
    nc_inq_varnatts(file->id, variable, &count);
    file->least_bytes += 4 + file->word;
    for (int i = 0; i < count; i++) {
        char name[NC_MAX_NAME + 1] = "", text[MOST_TEXT + 1] = "";
        double numbers[MOST_NUMBERS];
        nc_type type = NC_CHAR;
        size_t length = 0;
        nc_inq_attname(file->id, variable, i, name);
        nc_inq_att(file->id, variable, name, &type, &length);
        count_in_header(file, strlen(name) + 4);
        count_in_header(file, (size_t)bytes_of(file, type, (double)length));
        if (variable == NC_GLOBAL)
            continue;
        if (type == NC_CHAR && length <= MOST_TEXT &&
            !nc_get_att_text(file->id, variable, name, text))
            file->host->text(file->host, name, text);
        if (type != NC_CHAR && length <= MOST_NUMBERS &&
            !nc_get_att_double(file->id, variable, name, numbers))
            file->host->numbers(file->host, name, dtype_of(type), (int)length, numbers);
    }
}

static void list_variable(netcdf *file, int index) {
    char name[NC_MAX_NAME + 1] = "", axes[LK_MAX_AXES][NC_MAX_NAME + 1] = {""};
    int ndim = 0, dimensions[LK_MAX_AXES] = {0};
    nc_type type = NC_CHAR;
    nc_inq_var(file->id, index, name, &type, &ndim, NULL, NULL);
    lk_format_variable variable = {name, .dtype = dtype_of(type)};
    variable.contents = type == NC_CHAR ? "strings" : ndim > LK_MAX_AXES ? "too many axes" : NULL;
    if (ndim <= LK_MAX_AXES && nc_inq_vardimid(file->id, index, dimensions) == NC_NOERR)
        variable.shape.ndim = ndim;
    double count = 1;
    for (int axis = 0; axis < variable.shape.ndim; axis++) {
        size_t length = 0;
        nc_inq_dim(file->id, dimensions[axis], axes[axis], &length);
        variable.shape.size[axis] = (int64_t)length;
        variable.axis_names[axis] = axes[axis];
        count *= (double)length;
    }
    count_in_header(file, strlen(name));
    file->least_bytes += file->word * (2 + ndim) + 4 + file->offset + bytes_of(file, type, count);
    file->host->variable(file->host, &variable);
    file->host->text(file->host, "_Netcdf3", "true");
    list_attributes(file, index);
}

static lk_fault open_file(const char *path, lk_format_host *host, void **opened) {
    /* An absolute path, which the library cannot take for a URL. */
    char *absolute = realpath(path, NULL);
    netcdf *file = calloc(1, sizeof *file);
    struct stat facts = {0};
    int code = !file                                 ? NC_ENOMEM
               : !absolute || stat(absolute, &facts) ? NC_EIO
                                                     : nc_open(absolute, NC_NOWRITE, &file->id);
    free(absolute);
    if (code != NC_NOERR) {
        free(file);
        return lk_faultf("it is damaged (%s)", nc_strerror(code));
    }
    *opened = file;
    int format = 0, dimensions = 0, variables = 0;
    nc_inq_format(file->id, &format);
    nc_inq(file->id, &dimensions, &variables, NULL, NULL);
    file->host = host;
    file->word = format == NC_FORMAT_64BIT_DATA ? 8 : 4;
    file->offset = format == NC_FORMAT_CLASSIC ? 4 : 8;
    file->least_bytes = 12 + 3 * file->word;
    for (int i = 0; i < dimensions; i++) {
        char name[NC_MAX_NAME + 1] = "";
        nc_inq_dimname(file->id, i, name);
        count_in_header(file, strlen(name) + (size_t)file->word);
    }
    list_attributes(file, NC_GLOBAL);
    for (int i = 0; i < variables; i++)
        list_variable(file, i);
    if ((double)facts.st_size < file->least_bytes)
        return lk_faultf("it is truncated: it has %lld of %.0f bytes", (long long)facts.st_size,
                         file->least_bytes);
    return NULL;
}

static lk_fault read_box(void *opened, const char *name, const size_t *start, const size_t *size,
                         void *values) {
    const netcdf *file = opened;
    int variable, code = nc_inq_varid(file->id, name, &variable);
    code = code ? code : nc_get_vara(file->id, variable, start, size, values);
    return code ? nc_strerror(code) : NULL;
}

static void close_file(void *file) {
    if (file)
        nc_close(((netcdf *)file)->id);
    free(file);
}

LK_EXPORT const lk_format lk_format_table = {open_file, read_box, close_file};
