#include "src/io/h5.h"

#include "src/io/plain_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

enum { CAUSE_SIZE = 400, CHUNK_BYTES = 4 << 20 };

lk_h5_printer lk_h5_silence(void) {
    lk_h5_printer printer = {0};
    H5Eget_auto2(H5E_DEFAULT, &printer.function, &printer.data);
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    return printer;
}

void lk_h5_restore(const lk_h5_printer *printer) {
    H5Eset_auto2(H5E_DEFAULT, printer->function, printer->data);
}

void lk_h5_close(const hid_t *handle) {
    if (*handle >= 0)
        H5Idec_ref(*handle);
}

static herr_t note_root_cause(unsigned depth, const H5E_error2_t *error, void *cause) {
    if (depth > 0 || !error->desc)
        return 0;
    /* A failed system call comes as a long line with its message in quotes. */
    const char *quoted = strstr(error->desc, "error message = '");
    const char *text = quoted ? strchr(quoted, '\'') + 1 : error->desc;
    snprintf(cause, CAUSE_SIZE, ": %.*s", (int)strcspn(text, quoted ? "'" : "\n"), text);
    return 0;
}

lk_status lk_h5_fail(lk_status status, const char *format, ...) {
    char cause[CAUSE_SIZE] = "", what[1500];
    H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, note_root_cause, cause);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    return lk_fail(status, "%s%s", what, cause);
}

/* A lock would let a viewer block a save, and many cluster file systems have none. */
static hid_t access_without_locks(void) {
    hid_t access = H5Pcreate(H5P_FILE_ACCESS);
#if H5_VERSION_GE(1, 12, 1) || (H5_VERSION_GE(1, 10, 7) && H5_VERS_MINOR == 10)
    H5Pset_file_locking(access, false, true);
#else /* these have no other way */
    setenv("HDF5_USE_FILE_LOCKING", "FALSE", 0);
#endif
    return access;
}

hid_t lk_h5_open(const char *path) {
    struct stat facts;
    if (stat(path, &facts) == 0 && S_ISFIFO(facts.st_mode)) /* opening it would wait for ever */
        return lk_fail(LK_BAD_INPUT, "cannot read %s: it is a pipe", path), H5I_INVALID_HID;
    char magic[4] = "";
    FILE *plain = fopen(path, "rbe");
    size_t length = plain ? fread(magic, 1, sizeof magic, plain) : 0;
    int error = !plain || ferror(plain) ? errno : 0;
    if (plain)
        fclose(plain);
    if (error || length == 0)
        return lk_fail(LK_BAD_INPUT, "cannot read %s: %s", path,
                       error ? strerror(error) : "the file is empty"),
               H5I_INVALID_HID;
    if (memcmp(magic, "CDF", 3) == 0)
        return lk_fail(LK_BAD_INPUT,
                       "%s is NetCDF-3, which only --data takes; nccopy -k nc4 converts it", path),
               H5I_INVALID_HID;
    LK_H5_SCOPED access = access_without_locks();
    hid_t file = H5Fopen(path, H5F_ACC_RDONLY, access);
    if (file < 0 && lk_ends_with(path, ".onnx"))
        lk_fail(LK_BAD_INPUT,
                "%s is an ONNX model, which only train_onnx --model and lockstep inspect, predict "
                "and evaluate take",
                path);
    else if (file < 0)
        lk_h5_fail(LK_BAD_INPUT, "cannot read %s as an HDF5 file", path);
    return file;
}

hid_t lk_h5_create(lk_replacement *replacement, const char *path) {
    if (lk_replacement_begin(replacement, path) != LK_OK)
        return H5I_INVALID_HID;
    LK_H5_SCOPED access = access_without_locks();
    H5Pset_fapl_sec2(access); /* `abandon` needs its descriptor */
    H5Pset_libver_bounds(access, H5F_LIBVER_V110, H5F_LIBVER_V110);
    hid_t file = H5Fcreate(replacement->temporary, H5F_ACC_TRUNC, H5P_DEFAULT, access);
    if (file < 0)
        lk_replacement_end(replacement, lk_h5_fail(LK_FAILED, "cannot write %s", path));
    return file;
}

/* Sends HDF5's further reads and writes of the object's file to `other`. */
static bool divert(hid_t object, int other) {
    LK_H5_SCOPED file = H5Iget_file_id(object);
    void *descriptor;
    return H5Fget_vfd_handle(file, H5P_DEFAULT, &descriptor) >= 0 &&
           dup3(other, *(int *)descriptor, O_CLOEXEC) >= 0;
}

/* A close that fails leaves a freed handle in HDF5, and the program then crashes at exit. So the
 * rest of a file that cannot be written goes to memory instead. */
static void abandon(hid_t object) {
    int sink = memfd_create("abandoned", MFD_CLOEXEC);
    if (sink < 0)
        return;
    divert(object, sink);
    close(sink);
}

/* Leaves out the holes. */
static bool copy_contents(int from, int to) {
    off_t place = 0;
    for (off_t end = 0; (place = lseek(from, end, SEEK_DATA)) >= 0;) {
        if ((end = lseek(from, place, SEEK_HOLE)) < 0 || lseek(to, place, SEEK_SET) < 0)
            return false;
        while (place < end)
            if (sendfile(to, from, &place, (size_t)(end - place)) <= 0)
                return false;
    }
    return errno == ENXIO && ftruncate(to, lseek(from, 0, SEEK_END)) == 0;
}

int lk_h5_begin_draft(const lk_replacement *replacement, hid_t file) {
    int draft = memfd_create("draft", MFD_CLOEXEC);
    int real = open(replacement->temporary, O_RDONLY | O_CLOEXEC);
    bool begun = draft >= 0 && real >= 0 && copy_contents(real, draft) && divert(file, draft);
    if (!begun)
        lk_fail(LK_FAILED, "cannot prepare the file: %s", strerror(errno));
    if (real >= 0)
        close(real);
    if (!begun && draft >= 0)
        close(draft);
    return begun ? draft : -1;
}

lk_status lk_h5_end_draft(const lk_replacement *replacement, int draft, lk_status status) {
    int real = status == LK_OK ? open(replacement->temporary, O_WRONLY | O_CLOEXEC) : -1;
    if (status == LK_OK && (real < 0 || !copy_contents(draft, real)))
        status = lk_fail(LK_FAILED, "cannot write %s: %s", replacement->path, strerror(errno));
    if (real >= 0 && close(real) != 0 && status == LK_OK)
        status = lk_fail(LK_FAILED, "cannot write %s: %s", replacement->path, strerror(errno));
    if (draft >= 0)
        close(draft);
    return status;
}

lk_status lk_h5_finish(const lk_replacement *replacement, hid_t file, lk_status status) {
    if (status != LK_OK && file >= 0 && status != LK_BAD_INPUT)
        status = lk_fail(status, "%s: %s", replacement->path, lk_error());
    if (file >= 0 && status == LK_OK && H5Fflush(file, H5F_SCOPE_LOCAL) < 0)
        status = lk_h5_fail(LK_FAILED, "cannot write %s", replacement->path);
    if (file >= 0 && status != LK_OK)
        abandon(file);
    if (file >= 0 && H5Fclose(file) < 0 && status == LK_OK)
        status = lk_h5_fail(LK_FAILED, "cannot write %s", replacement->path);
    return status;
}

bool lk_h5_exists(hid_t location, const char *path) {
    /* A missing group on the way is an error rather than a "no", with the same meaning here. */
    return H5Lexists(location, path, H5P_DEFAULT) > 0;
}

hid_t lk_h5_type(lk_dtype dtype) {
    const hid_t types[] = {H5T_NATIVE_INT8,   H5T_NATIVE_UINT8,  H5T_NATIVE_INT16,
                           H5T_NATIVE_UINT16, H5T_NATIVE_INT32,  H5T_NATIVE_UINT32,
                           H5T_NATIVE_INT64,  H5T_NATIVE_UINT64, H5T_NATIVE_FLOAT,
                           H5T_NATIVE_DOUBLE, H5T_NATIVE_LDOUBLE};
    return (unsigned)dtype <= LK_LONG_DOUBLE ? types[dtype] : H5I_INVALID_HID;
}

hid_t lk_h5_new_type(lk_dtype dtype) {
    if (dtype != LK_F16)
        return H5Tcopy(lk_h5_type(dtype));
    hid_t half = H5Tcopy(H5T_NATIVE_FLOAT);
    H5Tset_fields(half, 15, 10, 5, 0, 10);
    H5Tset_size(half, 2);
    H5Tset_ebias(half, 15);
    return half;
}

hid_t lk_h5_new_text_type(size_t bytes) {
    hid_t text = H5Tcopy(H5T_C_S1);
    H5Tset_size(text, bytes);
    H5Tset_strpad(text, H5T_STR_NULLPAD);
    H5Tset_cset(text, H5T_CSET_UTF8);
    return text;
}

lk_status lk_h5_write_array(hid_t location, const char *path, lk_shape shape, lk_dtype dtype,
                            const void *data) {
    hsize_t sizes[LK_MAX_AXES], chunk[LK_MAX_AXES], room = CHUNK_BYTES / lk_dtype_size(dtype);
    for (int axis = shape.ndim - 1; axis >= 0; axis--) {
        sizes[axis] = (hsize_t)shape.size[axis];
        hsize_t pieces = (sizes[axis] + room - 1) / room; /* equal ones, so little is padding */
        chunk[axis] = pieces ? (sizes[axis] + pieces - 1) / pieces : 1;
        room = room / chunk[axis];
    }
    LK_H5_SCOPED space = H5Screate_simple(shape.ndim, sizes, NULL);
    LK_H5_SCOPED links = H5Pcreate(H5P_LINK_CREATE);
    LK_H5_SCOPED creation = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_create_intermediate_group(links, 1);
    H5Pset_obj_track_times(creation, false);
    if (shape.ndim > 0 && lk_shape_count(shape) > 0) {
        H5Pset_chunk(creation, shape.ndim, chunk);
        H5Pset_fletcher32(creation);
    }
    /* Nothing may be left for the close to write (see `abandon`), and a flush would take time in
     * proportion to the whole file. So chunks pass no cache, and a scalar lies in its header. */
    LK_H5_SCOPED access = H5Pcreate(H5P_DATASET_ACCESS);
    H5Pset_chunk_cache(access, 0, 0, 1);
    if (shape.ndim == 0)
        H5Pset_layout(creation, H5D_COMPACT);
    hid_t type = lk_h5_type(dtype);
    hid_t dataset = H5Dcreate2(location, path, type, space, links, creation, access);
    lk_status status = LK_OK;
    if (dataset < 0 || H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, data) < 0) {
        status = lk_h5_fail(LK_FAILED, "cannot write %s", path);
        abandon(location);
    }
    if (dataset >= 0 && H5Dclose(dataset) < 0 && status == LK_OK)
        status = lk_h5_fail(LK_FAILED, "cannot write %s", path);
    return status;
}

hid_t lk_h5_create_unfilled(hid_t file, const char *path, lk_shape shape, hid_t type) {
    hsize_t sizes[LK_MAX_AXES];
    for (int axis = 0; axis < shape.ndim; axis++)
        sizes[axis] = (hsize_t)shape.size[axis];
    LK_H5_SCOPED space = H5Screate_simple(shape.ndim, sizes, NULL);
    LK_H5_SCOPED links = H5Pcreate(H5P_LINK_CREATE);
    LK_H5_SCOPED creation = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_create_intermediate_group(links, 1);
    H5Pset_obj_track_times(creation, false);
    H5Pset_alloc_time(creation, H5D_ALLOC_TIME_EARLY);
    H5Pset_fill_time(creation, H5D_FILL_TIME_NEVER);
    hid_t dataset = H5Dcreate2(file, path, type, space, links, creation, H5P_DEFAULT);
    if (dataset < 0)
        lk_h5_fail(LK_FAILED, "cannot write %s", path);
    return dataset;
}

lk_status lk_h5_reserve_array(hid_t file, const char *path, lk_shape shape, lk_dtype dtype,
                              int64_t *place) {
    LK_H5_SCOPED dataset = lk_h5_create_unfilled(file, path, shape, lk_h5_type(dtype));
    if (dataset < 0)
        return lk_error_status();
    *place = (int64_t)H5Dget_offset(dataset);
    return LK_OK;
}

static int64_t find_block(lk_shape shape, int64_t first, hsize_t *start, hsize_t *sizes) {
    int64_t length = 1;
    bool whole = true; /* the block spans all later axes */
    for (int axis = shape.ndim - 1; axis >= 0; axis--) {
        int64_t size = shape.size[axis], index = first % size, room = LK_H5_BLOCK / length;
        int64_t taken = !whole ? 1 : room < size - index ? room : size - index;
        start[axis] = (hsize_t)index;
        sizes[axis] = (hsize_t)taken;
        whole &= taken == size;
        length *= taken;
        first /= size;
    }
    return length;
}

int64_t lk_h5_block_length(lk_shape shape, int64_t first) {
    hsize_t start[LK_MAX_AXES], sizes[LK_MAX_AXES];
    return find_block(shape, first, start, sizes);
}

herr_t lk_h5_read_block(hid_t dataset, lk_shape shape, int64_t first, hid_t type, void *data) {
    hsize_t start[LK_MAX_AXES], sizes[LK_MAX_AXES];
    if (find_block(shape, first, start, sizes) == lk_shape_count(shape))
        return H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, data);
    hid_t stored = H5Dget_space(dataset), memory = H5Screate_simple(shape.ndim, sizes, NULL);
    H5Sselect_hyperslab(stored, H5S_SELECT_SET, start, NULL, sizes, NULL);
    herr_t result = H5Dread(dataset, type, memory, stored, H5P_DEFAULT, data);
    hid_t errors = H5Eget_current_stack(); /* closing would clear them */
    lk_h5_close(&stored);
    lk_h5_close(&memory);
    H5Eset_current_stack(errors);
    return result;
}

lk_status lk_h5_shape(hid_t dataset, lk_shape *shape) {
    LK_H5_SCOPED space = H5Dget_space(dataset);
    hsize_t sizes[H5S_MAX_RANK];
    *shape = (lk_shape){.ndim = H5Sget_simple_extent_dims(space, sizes, NULL)};
    if (shape->ndim < 0)
        return lk_h5_fail(LK_BAD_INPUT, "its shape cannot be read");
    if (shape->ndim > LK_MAX_AXES)
        return lk_fail(LK_BAD_INPUT, "it has %d axes, and the limit is %d", shape->ndim,
                       LK_MAX_AXES);
    for (int axis = 0; axis < shape->ndim; axis++)
        shape->size[axis] = (int64_t)sizes[axis];
    if (H5Sget_simple_extent_type(space) == H5S_NULL)
        *shape = LK_SHAPE(0);
    return lk_shape_count(*shape) < 0 ? lk_fail(LK_BAD_INPUT, "its shape is impossibly large")
                                      : LK_OK;
}

static lk_status set_attribute(hid_t object, const char *name, hid_t type, const void *value) {
    LK_H5_SCOPED space = H5Screate(H5S_SCALAR);
    LK_H5_SCOPED attribute = H5Acreate2(object, name, type, space, H5P_DEFAULT, H5P_DEFAULT);
    if (attribute < 0 || H5Awrite(attribute, type, value) < 0)
        return lk_h5_fail(LK_FAILED, "cannot write the attribute %s", name);
    return LK_OK;
}

lk_status lk_h5_set_integer(hid_t object, const char *name, int64_t value) {
    return set_attribute(object, name, H5T_NATIVE_INT64, &value);
}

lk_status lk_h5_set_number(hid_t object, const char *name, double value) {
    return set_attribute(object, name, H5T_NATIVE_DOUBLE, &value);
}

/* Of fixed length: variable-length strings lie in a heap that HDF5 does not checksum. */
lk_status lk_h5_set_text(hid_t object, const char *name, const char *value) {
    LK_H5_SCOPED type = H5Tcopy(H5T_C_S1);
    H5Tset_size(type, strlen(value) + 1);
    H5Tset_cset(type, H5T_CSET_UTF8);
    return set_attribute(object, name, type, value);
}

static hid_t open_single(hid_t object, const char *name) {
    if (H5Aexists(object, name) <= 0)
        return H5I_INVALID_HID;
    hid_t attribute = H5Aopen(object, name, H5P_DEFAULT);
    LK_H5_SCOPED space = H5Aget_space(attribute);
    if (H5Sget_simple_extent_npoints(space) == 1)
        return attribute;
    lk_h5_close(&attribute);
    return H5I_INVALID_HID;
}

bool lk_h5_get_integer(hid_t object, const char *name, int64_t *value) {
    LK_H5_SCOPED attribute = open_single(object, name);
    return attribute >= 0 && H5Aread(attribute, H5T_NATIVE_INT64, value) >= 0;
}

bool lk_h5_get_number(hid_t object, const char *name, double *value) {
    LK_H5_SCOPED attribute = open_single(object, name);
    return attribute >= 0 && H5Aread(attribute, H5T_NATIVE_DOUBLE, value) >= 0;
}

char *lk_h5_get_text(hid_t object, const char *name) {
    LK_H5_SCOPED attribute = open_single(object, name);
    LK_H5_SCOPED type = attribute < 0 ? H5I_INVALID_HID : H5Aget_type(attribute);
    if (type < 0 || H5Tget_class(type) != H5T_STRING)
        return NULL;
    char *text = NULL;
    if (H5Tis_variable_str(type) > 0) {
        if (H5Aread(attribute, type, &text) < 0)
            return NULL;
        char *copy = strdup(text ? text : "");
        H5free_memory(text);
        return copy;
    }
    text = calloc(H5Tget_size(type) + 1, 1);
    if (text && H5Aread(attribute, type, text) < 0) {
        free(text);
        return NULL;
    }
    return text;
}
