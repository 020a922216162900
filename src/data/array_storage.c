/* HDF5 reads zeros where a dataset's storage is missing, and finds a filter missing only when it
 * reads. Both are looked for here, when the data is opened. */
#include "src/data/array.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum { MAX_VIRTUAL_DEPTH = 4, SPARE_DESCRIPTORS = 64 };

static lk_status check_storage(hid_t dataset, int64_t *chunk, int depth);

static lk_status check_filters(hid_t creation, int64_t *chunk) {
    int filters = H5Pget_nfilters(creation);
    for (int i = 0; i < filters; i++) {
        char name[64] = "";
        H5Z_filter_t id = H5Pget_filter2(creation, i, NULL, NULL, NULL, sizeof name, name, NULL);
        if (H5Zfilter_avail(id) <= 0)
            return lk_fail(LK_BAD_INPUT,
                           "it needs the HDF5 filter %d (%s), which is not installed; set "
                           "HDF5_PLUGIN_PATH to its folder, or write the data with gzip",
                           id, name[0] ? name : "unnamed");
    }
    hsize_t sizes[LK_MAX_AXES];
    int ndim = filters > 0 ? H5Pget_chunk(creation, LK_MAX_AXES, sizes) : 0;
    for (int axis = 0; axis < ndim && axis < LK_MAX_AXES; axis++)
        chunk[axis] = lk_max64(chunk[axis], (int64_t)sizes[axis]);
    return LK_OK;
}

/* Looks where HDF5 does: at an absolute name, under HDF5_VDS_PREFIX, beside the virtual file, and
 * in the current folder. */
static hid_t open_source_file(hid_t dataset, const char *name) {
    char folder[PATH_MAX] = "", path[2 * PATH_MAX];
    H5Fget_name(dataset, folder, sizeof folder);
    if (strcmp(name, ".") == 0)
        return lk_h5_open(folder);
    if (name[0] == '/' && access(name, F_OK) == 0)
        return lk_h5_open(name);
    char *slash = strrchr(folder, '/');
    if (slash)
        *slash = '\0';
    const char *folders[] = {getenv("HDF5_VDS_PREFIX"), slash ? folder : NULL, "."};
    for (size_t i = 0; i < LK_LENGTH(folders); i++) {
        if (!folders[i])
            continue;
        snprintf(path, sizeof path, "%s/%s", folders[i], name[0] == '/' ? basename(name) : name);
        if (access(path, F_OK) == 0)
            return lk_h5_open(path);
    }
    lk_fail(LK_BAD_INPUT, "the file is missing");
    return H5I_INVALID_HID;
}

static lk_status check_source(hid_t dataset, const char *path, const char *name, hssize_t needed,
                              int64_t *chunk, int depth) {
    LK_H5_SCOPED file = open_source_file(dataset, path);
    if (file < 0)
        return LK_BAD_INPUT;
    LK_H5_SCOPED source = H5Dopen2(file, name, H5P_DEFAULT);
    if (source < 0)
        return lk_fail(LK_BAD_INPUT, "the dataset is missing");
    LK_H5_SCOPED space = H5Dget_space(source);
    if (H5Sget_simple_extent_npoints(space) < needed)
        return lk_fail(LK_BAD_INPUT, "it is smaller than its place in the virtual dataset");
    return check_storage(source, chunk, depth + 1);
}

static lk_status check_sources(hid_t dataset, hid_t creation, int64_t *chunk, int depth) {
    if (depth == MAX_VIRTUAL_DEPTH)
        return lk_fail(LK_BAD_INPUT, "virtual datasets nest more than %d deep", MAX_VIRTUAL_DEPTH);
    size_t count = 0, files = 0;
    struct rlimit descriptors;
    H5Pget_virtual_count(creation, &count);
    getrlimit(RLIMIT_NOFILE, &descriptors);
    char path[PATH_MAX] = "", previous[PATH_MAX] = "", name[PATH_MAX] = "";
    for (size_t i = 0; i < count; i++) {
        H5Pget_virtual_filename(creation, i, path, sizeof path - 1);
        H5Pget_virtual_dsetname(creation, i, name, sizeof name - 1);
        files += strcmp(path, previous) != 0;
        memcpy(previous, path, sizeof path);
        /* HDF5 keeps every source open, and takes one that it cannot open for missing. */
        if (files + SPARE_DESCRIPTORS > descriptors.rlim_cur)
            return lk_fail(LK_BAD_INPUT, "it is virtual, with more source files than may be open "
                                         "at once; raise ulimit -n, or name those files instead");
        if (strstr(path, "%b") || strstr(name, "%b")) /* its length follows the sources found */
            continue;
        LK_H5_SCOPED place = H5Pget_virtual_vspace(creation, i);
        if (check_source(dataset, path, name, H5Sget_select_npoints(place), chunk, depth) != LK_OK)
            return lk_fail(LK_BAD_INPUT, "its virtual source %s in %s: %s", name, path, lk_error());
    }
    return LK_OK;
}

static lk_status check_storage(hid_t dataset, int64_t *chunk, int depth) {
    LK_H5_SCOPED creation = H5Dget_create_plist(dataset);
    if (H5Pget_layout(creation) == H5D_VIRTUAL)
        return check_sources(dataset, creation, chunk, depth);
    LK_H5_SCOPED space = H5Dget_space(dataset);
    if (H5Sget_simple_extent_npoints(space) > 0 && H5Pget_external_count(creation) == 0 &&
        H5Dget_storage_size(dataset) == 0)
        return lk_fail(LK_BAD_INPUT, "it was created but never written");
    return check_filters(creation, chunk);
}

lk_status lk_array_check_storage(hid_t dataset, int64_t chunk[LK_MAX_AXES]) {
    for (int axis = 0; axis < LK_MAX_AXES; axis++)
        chunk[axis] = 1;
    return check_storage(dataset, chunk, 0);
}
