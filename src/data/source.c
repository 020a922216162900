#include "src/data/source.h"

#include "formats/format.h"
#include "src/core/device.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define MAX_WHOLE_BYTES (INT64_C(4) << 30)

typedef struct whole_variable {
    struct whole_variable *next;
    char *name, *values;
} whole_variable;

typedef struct lk_foreign_file {
    lk_format_host host;
    const lk_format *format;
    void *handle;
    hid_t file, last; /* in memory, and its newest dataset */
    whole_variable *read;
} lk_foreign_file;

/* The formats' libraries are not thread-safe. */
static pthread_mutex_t formats_lock = PTHREAD_MUTEX_INITIALIZER;

lk_dtype lk_float_dtype(hid_t type) {
    size_t sign, exponent, exponent_bits, mantissa, mantissa_bits;
    H5Tget_fields(type, &sign, &exponent, &exponent_bits, &mantissa, &mantissa_bits);
    if (H5Tget_size(type) == 2 && sign == 15 && mantissa_bits == 10 && H5Tget_ebias(type) == 15)
        return LK_F16;
    return H5Tget_size(type) <= 4 ? LK_F32 : LK_F64;
}

/* Float16 is left as it is, since HDF5 converts it bit by bit. */
hid_t lk_memory_type(hid_t stored) {
    if (H5Tget_class(stored) != H5T_FLOAT)
        return H5Tget_native_type(stored, H5T_DIR_ASCEND);
    if (lk_float_dtype(stored) != LK_F16)
        return H5Tcopy(lk_h5_type(lk_float_dtype(stored)));
    hid_t half = H5Tcopy(stored);
    H5Tset_order(half, H5Tget_order(H5T_NATIVE_FLOAT));
    return half;
}

static void add_text(lk_format_host *host, const char *name, const char *value) {
    lk_h5_set_text(((lk_foreign_file *)host)->last, name, value);
}

static void add_numbers(lk_format_host *host, const char *name, lk_dtype dtype, int count,
                        const double *values) {
    LK_H5_SCOPED space = H5Screate_simple(1, &(hsize_t){(hsize_t)count}, NULL);
    LK_H5_SCOPED attribute = H5Acreate2(((lk_foreign_file *)host)->last, name, lk_h5_type(dtype),
                                        space, H5P_DEFAULT, H5P_DEFAULT);
    H5Awrite(attribute, H5T_NATIVE_DOUBLE, values);
}

static void add_variable(lk_format_host *host, const lk_format_variable *variable) {
    lk_foreign_file *foreign = (lk_foreign_file *)host;
    int ndim = variable->contents ? 0 : variable->shape.ndim;
    hsize_t sizes[LK_MAX_AXES];
    for (int axis = 0; axis < ndim; axis++)
        sizes[axis] = (hsize_t)variable->shape.size[axis];
    LK_H5_SCOPED space = H5Screate_simple(ndim, sizes, NULL);
    LK_H5_SCOPED type = lk_h5_new_type(variable->contents ? LK_U8 : variable->dtype);
    LK_H5_SCOPED links = H5Pcreate(H5P_LINK_CREATE);
    H5Pset_create_intermediate_group(links, 1);
    lk_h5_close(&foreign->last);
    foreign->last =
        H5Dcreate2(foreign->file, variable->name, type, space, links, H5P_DEFAULT, H5P_DEFAULT);
    if (variable->contents)
        add_text(host, LK_CONTENTS_ATTRIBUTE, variable->contents);
    if (variable->only_whole)
        add_text(host, LK_WHOLE_ATTRIBUTE, "true");
    for (int axis = 0; axis < ndim && variable->axis_names[axis]; axis++) {
        char name[32];
        snprintf(name, sizeof name, LK_AXIS_ATTRIBUTE "%d", axis);
        add_text(host, name, variable->axis_names[axis]);
    }
}

typedef struct {
    const char *module, *name, *library, *conversion;
} format_kind;

/* NULL for all else. A MATLAB file of v7.3 is HDF5, and has the version 0x0200. */
static const format_kind *kind_of(const char *path) {
    static const format_kind netcdf = {"netcdf", "NetCDF-3", "netCDF-C", "nccopy -k nc4 IN OUT"},
                             matlab = {"matlab", "a MATLAB file before v7.3", "matio",
                                       "save -v7.3"},
                             npz = {"npz", "an .npz archive", "libzip",
                                    "unzip, and lockstep import"},
                             npy = {"npz", "an .npy file", "libzip", "lockstep import"};
    char start[128] = "";
    FILE *file = fopen(path, "rbe");
    if (!file)
        return NULL;
    size_t length = fread(start, 1, sizeof start, file);
    fclose(file);
    if (length == sizeof start &&
        (!memcmp(start + 124, "\0\1IM", 4) || !memcmp(start + 124, "\1\0MI", 4)))
        return &matlab;
    if (!memcmp(start, "\x93NUMPY", 6))
        return &npy;
    return !memcmp(start, "CDF", 3) ? &netcdf : !memcmp(start, "PK\3\4", 4) ? &npz : NULL;
}

static lk_status open_foreign(lk_source *source, const format_kind *kind) {
    void *module = lk_module_open(kind->module);
    const lk_format *format = module ? dlsym(module, "lk_format_table") : NULL;
    if (!format)
        return lk_fail(LK_BAD_INPUT,
                       "%s is %s; install %s and build again, or convert it with: %s (%s)",
                       source->path, kind->name, kind->library, kind->conversion, lk_error());
    lk_foreign_file *foreign = source->foreign = lk_allocate(1, sizeof *foreign);
    if (!foreign)
        return lk_error_status();
    char name[64];
    snprintf(name, sizeof name, "/dev/null/lockstep-%p", (void *)foreign);
    LK_H5_SCOPED access = H5Pcreate(H5P_FILE_ACCESS);
    H5Pset_fapl_core(access, 1 << 16, false);
    source->file = H5Fcreate(name, H5F_ACC_TRUNC, H5P_DEFAULT, access);
    *foreign = (lk_foreign_file){{add_variable, add_numbers, add_text, lk_npy_read_header},
                                 format,
                                 .file = source->file,
                                 .last = H5I_INVALID_HID};
    pthread_mutex_lock(&formats_lock);
    lk_fault fault = format->open(source->path, &foreign->host, &foreign->handle);
    pthread_mutex_unlock(&formats_lock);
    lk_h5_close(&foreign->last);
    if (fault)
        return lk_fail(LK_BAD_INPUT, "cannot read %s as %s: %s", source->path, kind->name, fault);
    lk_error_clear(); /* of variables that are no numbers, and may never be asked for */
    return LK_OK;
}

lk_status lk_source_open(lk_source *source, const char *path) {
    *source = (lk_source){path, H5I_INVALID_HID, NULL};
    const format_kind *kind = kind_of(path);
    lk_status status = kind                                    ? open_foreign(source, kind)
                       : (source->file = lk_h5_open(path)) < 0 ? LK_BAD_INPUT
                                                               : LK_OK;
    if (status != LK_OK && !kind && H5Fis_hdf5(path) == 0)
        lk_fail(status, "%s; tables, text, IDX and gzipped files need lockstep import first",
                lk_error());
    if (status != LK_OK)
        lk_source_close(source);
    return status;
}

void lk_source_close(lk_source *source) {
    lk_foreign_file *foreign = source->foreign;
    if (foreign) {
        pthread_mutex_lock(&formats_lock);
        foreign->format->close(foreign->handle);
        pthread_mutex_unlock(&formats_lock);
        for (whole_variable *variable = foreign->read, *next; variable; variable = next) {
            next = variable->next;
            free(variable->name);
            free(variable->values);
            free(variable);
        }
        free(foreign);
    }
    if (source->path)
        lk_h5_close(&source->file);
    *source = (lk_source){0};
}

static lk_status read_foreign(lk_foreign_file *foreign, const char *name, int ndim,
                              const hsize_t *start, const hsize_t *size, void *values) {
    size_t first[LK_MAX_AXES] = {0}, count[LK_MAX_AXES] = {0};
    for (int axis = 0; axis < ndim; axis++) {
        first[axis] = start ? start[axis] : 0;
        count[axis] = size[axis];
    }
    pthread_mutex_lock(&formats_lock);
    lk_fault fault = foreign->format->read(foreign->handle, name, first, count, values);
    pthread_mutex_unlock(&formats_lock);
    return fault ? lk_fail(LK_BAD_INPUT, "%s", fault) : LK_OK;
}

/* It stays until the file is closed. NULL on failure. */
static const char *read_whole(lk_foreign_file *foreign, const char *name, hid_t space,
                              size_t element) {
    for (const whole_variable *variable = foreign->read; variable; variable = variable->next)
        if (variable->name && strcmp(variable->name, name) == 0)
            return variable->values;
    hsize_t sizes[LK_MAX_AXES];
    int ndim = H5Sget_simple_extent_dims(space, sizes, NULL);
    int64_t count = H5Sget_simple_extent_npoints(space);
    if (count > MAX_WHOLE_BYTES / (int64_t)element)
        return LK_FAIL_NULL(LK_BAD_INPUT,
                            "it must be read at once, and is past the limit of 4 GiB "
                            "for that; lockstep import converts NumPy's files of any size");
    whole_variable *variable = lk_allocate(1, sizeof *variable);
    if (!variable)
        return NULL;
    variable->next = foreign->read;
    foreign->read = variable;
    if (!(variable->values = lk_allocate((size_t)count, element)) ||
        read_foreign(foreign, name, ndim, NULL, sizes, variable->values) != LK_OK)
        return NULL;
    variable->name = strdup(name);
    return variable->values;
}

lk_status lk_source_read(const lk_source *source, hid_t dataset, int ndim, const hsize_t *start,
                         const hsize_t *size, void *values) {
    LK_H5_SCOPED stored = H5Dget_type(dataset);
    LK_H5_SCOPED type = lk_memory_type(stored);
    LK_H5_SCOPED in_memory = H5Screate_simple(ndim, size, NULL);
    LK_H5_SCOPED in_file = H5Dget_space(dataset);
    bool failed =
        ndim > 0 && H5Sselect_hyperslab(in_file, H5S_SELECT_SET, start, NULL, size, NULL) < 0;
    if (!failed && source->foreign) {
        char path[1100] = "";
        H5Iget_name(dataset, path, sizeof path);
        if (H5Aexists(dataset, LK_WHOLE_ATTRIBUTE) <= 0)
            return read_foreign(source->foreign, path + 1, ndim, start, size, values);
        const char *whole = read_whole(source->foreign, path + 1, in_file, H5Tget_size(type));
        if (!whole)
            return lk_error_status();
        size_t bytes = (size_t)H5Sget_select_npoints(in_file) * H5Tget_size(type);
        failed = H5Dgather(in_file, whole, type, bytes, values, NULL, NULL) < 0;
    } else if (!failed) {
        failed = H5Dread(dataset, type, in_memory, in_file, H5P_DEFAULT, values) < 0;
    }
    return failed ? lk_h5_fail(LK_BAD_INPUT, "it is damaged or cannot be read") : LK_OK;
}
