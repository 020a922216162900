#include "src/data/array_storage.h"

#include "src/data/lzf_filter.h"

#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum { MAX_VIRTUAL_DEPTH = 4, SPARE_DESCRIPTORS = 64, MOST_PROBES = 1 << 14 };

static lk_status check_storage(hid_t dataset, int64_t *chunk, lk_hole *hole, int depth);

static lk_status check_filters(hid_t creation, int64_t *chunk) {
    int filters = H5Pget_nfilters(creation);
    for (int i = 0; i < filters; i++) {
        char name[64] = "";
        H5Z_filter_t id = H5Pget_filter2(creation, i, NULL, NULL, NULL, sizeof name, name, NULL);
        if (!lk_filter_available(id))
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

typedef struct {
    int ndim, axis;
    hsize_t size[H5S_MAX_RANK];
} extent;

static extent extent_of(hid_t dataset, const lk_hole *hole) {
    LK_H5_SCOPED space = H5Dget_space(dataset);
    extent whole = {0};
    whole.ndim = H5Sget_simple_extent_dims(space, whole.size, NULL);
    int axis = !hole ? 0 : hole->axis < 0 ? hole->axis + whole.ndim : hole->axis;
    whole.axis = axis >= 0 && axis < whole.ndim ? axis : 0;
    return whole;
}

static void note_hole(lk_hole *hole, hid_t creation, hsize_t first, hsize_t end, bool whole_rows,
                      const char *cause) {
    H5D_fill_value_t state = H5D_FILL_VALUE_UNDEFINED;
    H5D_fill_time_t time = H5D_FILL_TIME_NEVER;
    H5Pfill_value_defined(creation, &state);
    H5Pget_fill_time(creation, &time);
    hole->whole_rows = whole_rows;
    hole->has_fill = state == H5D_FILL_VALUE_USER_DEFINED;
    hole->garbage = state == H5D_FILL_VALUE_UNDEFINED || time == H5D_FILL_TIME_NEVER;
    H5Pget_fill_value(creation, H5T_NATIVE_DOUBLE, &hole->value);
    snprintf(hole->text, sizeof hole->text, "%srows %llu to %llu %s", whole_rows ? "" : "parts of ",
             (unsigned long long)first, (unsigned long long)end - 1, cause);
}

/* Counts the chunks that begin at `row`, and those of them that were written. */
static void probe_rows(hid_t dataset, const extent *whole, const hsize_t *chunk, hsize_t row,
                       int64_t *chunks, int64_t *written) {
    hsize_t at[H5S_MAX_RANK] = {0};
    at[whole->axis] = row;
    *chunks = *written = 0;
    for (int axis = 0; axis >= 0 && *chunks - *written < MOST_PROBES; ++*chunks) {
        hsize_t bytes = 0;
        *written += H5Dget_chunk_storage_size(dataset, at, &bytes) >= 0 && bytes > 0;
        for (axis = whole->ndim - 1; axis >= 0; axis--) {
            if (axis != whole->axis && (at[axis] += chunk[axis]) < whole->size[axis])
                break;
            at[axis] = axis == whole->axis ? row : 0;
        }
    }
}

static void find_unwritten_chunks(hid_t dataset, hid_t creation, lk_hole *hole) {
    extent whole = extent_of(dataset, hole);
    hsize_t chunk[H5S_MAX_RANK], stored = 0;
    double needed = 1;
    H5Pget_chunk(creation, H5S_MAX_RANK, chunk);
    for (int axis = 0; axis < whole.ndim; axis++)
        needed *= (double)lk_divide_up((int64_t)whole.size[axis], (int64_t)chunk[axis]);
    LK_H5_SCOPED space = H5Dget_space(dataset);
    if (H5Dget_num_chunks(dataset, space, &stored) < 0 || (double)stored >= needed)
        return;
    hsize_t rows = whole.size[whole.axis], step = chunk[whole.axis], first = rows, end = rows;
    bool whole_rows = false;
    for (hsize_t row = 0, missed = 0; row < rows && end == rows; row += step) {
        int64_t chunks, written;
        probe_rows(dataset, &whole, chunk, row, &chunks, &written);
        /* A writer that was killed leaves part of a row, and then whole rows. */
        if (written == 0 ? !whole_rows : written < chunks && first == rows)
            first = row;
        missed += (hsize_t)(chunks - written);
        if ((whole_rows ? written > 0 : first < rows && written == chunks))
            end = row;
        whole_rows |= written == 0;
        if (missed >= MOST_PROBES && end == rows)
            end = (hsize_t)lk_min64((int64_t)(row + step), (int64_t)rows);
    }
    if (first < rows)
        note_hole(hole, creation, first, end, whole_rows, "were never written");
}

/* In a source's name, %% stands for %. False if it has %b: the dataset's length then follows the
 * sources that are found. */
static bool unescape(char *name) {
    char *to = name;
    for (const char *from = name; *from; *to++ = *from++)
        if (*from == '%' && *++from != '%')
            return false;
    *to = '\0';
    return true;
}

static bool found_in(const char *folder, int length, const char *name, char *path) {
    return length > 0 && snprintf(path, PATH_MAX, "%.*s/%s", length, folder, name) < PATH_MAX &&
           access(path, F_OK) == 0;
}

/* Looks where HDF5 does: at an absolute name; in each folder of HDF5_VDS_PREFIX, and in all of it
 * with ${ORIGIN} replaced; beside the virtual file; in the current folder; and beside the file
 * that a symbolic link leads to. */
static hid_t open_source_file(hid_t dataset, const char *name) {
    char own[PATH_MAX] = "", real[PATH_MAX] = "", path[PATH_MAX], expanded[2 * PATH_MAX] = "";
    H5Fget_name(dataset, own, sizeof own);
    if (strcmp(name, ".") == 0 || (name[0] == '/' && access(name, F_OK) == 0))
        return lk_h5_open(name[0] == '/' ? name : own);
    name = name[0] == '/' ? strrchr(name, '/') + 1 : name;
    const char *real_folder = realpath(own, real) ? dirname(real) : "", *folder = dirname(own);
    const char *prefix = getenv("HDF5_VDS_PREFIX");
    for (const char *item = prefix; item && *item; item += strspn(item, ":")) {
        int length = (int)strcspn(item, ":");
        if (found_in(item, length, name, path))
            return lk_h5_open(path);
        item += length;
    }
    if (prefix && strncmp(prefix, "${ORIGIN}", 9) == 0)
        snprintf(expanded, sizeof expanded, "%s/%s", folder, prefix + 9);
    const char *folders[] = {expanded, folder, ".", real_folder};
    for (size_t i = 0; i < LK_LENGTH(folders); i++)
        if (found_in(folders[i], (int)strlen(folders[i]), name, path))
            return lk_h5_open(path);
    lk_fail(LK_BAD_INPUT, "the file is missing");
    return H5I_INVALID_HID;
}

static lk_status check_taken(hid_t source, hid_t taken) {
    extent whole = extent_of(source, NULL);
    hsize_t first[H5S_MAX_RANK], last[H5S_MAX_RANK];
    if (H5Sget_select_type(taken) != H5S_SEL_HYPERSLABS || H5Sget_select_npoints(taken) <= 0 ||
        H5Sget_simple_extent_ndims(taken) != whole.ndim ||
        H5Sget_select_bounds(taken, first, last) < 0)
        return LK_OK;
    for (int axis = 0; axis < whole.ndim; axis++)
        if (last[axis] >= whole.size[axis])
            return lk_fail(LK_BAD_INPUT, "%s %llu to %llu are taken from it, but it has only %llu",
                           axis ? "places" : "rows", (unsigned long long)first[axis],
                           (unsigned long long)last[axis], (unsigned long long)whole.size[axis]);
    return LK_OK;
}

static lk_status check_source(hid_t dataset, const char *path, const char *name, hid_t taken,
                              hssize_t needed, int64_t *chunk, lk_hole *hole, int depth) {
    LK_H5_SCOPED file = open_source_file(dataset, path);
    if (file < 0)
        return LK_BAD_INPUT;
    LK_H5_SCOPED source = H5Dopen2(file, name, H5P_DEFAULT);
    if (source < 0)
        return lk_fail(LK_BAD_INPUT, "the dataset is missing");
    LK_TRY(check_taken(source, taken));
    LK_H5_SCOPED space = H5Dget_space(source);
    hssize_t held = H5Sget_simple_extent_npoints(space);
    if (held < needed)
        return lk_fail(LK_BAD_INPUT, "it is smaller than its place in the virtual dataset");
    bool had_hole = !hole || hole->text[0];
    LK_TRY(check_storage(source, chunk, hole, depth + 1));
    if (had_hole || !hole->text[0])
        return LK_OK;
    size_t used = strlen(hole->text);
    snprintf(hole->text + used, sizeof hole->text - used, " in its source %.200s of %.300s", name,
             path);
    hole->whole_rows &= held == needed; /* or else they may not be taken */
    return LK_OK;
}

typedef struct {
    hsize_t first, end;
} row_span;

static int by_first(const void *a, const void *b) {
    const row_span *left = a, *right = b;
    return (left->first > right->first) - (left->first < right->first);
}

static lk_status find_unmapped(hid_t dataset, hid_t creation, size_t count, lk_hole *hole) {
    extent whole = extent_of(dataset, hole);
    row_span *spans = calloc(count + 1, sizeof *spans);
    if (!spans)
        return lk_fail(LK_OUT_OF_MEMORY, "out of host memory");
    for (size_t i = 0; i < count; i++) {
        LK_H5_SCOPED place = H5Pget_virtual_vspace(creation, i);
        hsize_t first[H5S_MAX_RANK], last[H5S_MAX_RANK];
        if (H5Sget_select_bounds(place, first, last) >= 0)
            spans[i] = (row_span){first[whole.axis], last[whole.axis] + 1};
    }
    spans[count] = (row_span){whole.size[whole.axis], whole.size[whole.axis]};
    qsort(spans, count, sizeof *spans, by_first);
    note_hole(hole, creation, 0, whole.size[whole.axis], false, "have no virtual source");
    hsize_t reached = 0;
    for (size_t i = 0; i <= count && !hole->whole_rows; i++) {
        if (spans[i].first > reached)
            note_hole(hole, creation, reached, spans[i].first, true, "have no virtual source");
        reached = spans[i].end > reached ? spans[i].end : reached;
    }
    free(spans);
    return LK_OK;
}

static lk_status check_sources(hid_t dataset, hid_t creation, int64_t *chunk, lk_hole *hole,
                               int depth) {
    if (depth == MAX_VIRTUAL_DEPTH)
        return lk_fail(LK_BAD_INPUT, "virtual datasets nest more than %d deep", MAX_VIRTUAL_DEPTH);
    size_t count = 0, files = 0;
    struct rlimit descriptors;
    H5Pget_virtual_count(creation, &count);
    getrlimit(RLIMIT_NOFILE, &descriptors);
    char path[PATH_MAX] = "", previous[PATH_MAX] = "", name[PATH_MAX] = "";
    LK_H5_SCOPED space = H5Dget_space(dataset);
    hssize_t unmapped = H5Sget_simple_extent_npoints(space);
    for (size_t i = 0; i < count; i++) {
        H5Pget_virtual_filename(creation, i, path, sizeof path - 1);
        H5Pget_virtual_dsetname(creation, i, name, sizeof name - 1);
        files += strcmp(path, previous) != 0;
        memcpy(previous, path, sizeof path);
        /* HDF5 keeps every source open, and takes one that it cannot open for missing. */
        if (files + SPARE_DESCRIPTORS > descriptors.rlim_cur)
            return lk_fail(LK_BAD_INPUT, "it is virtual, with more source files than may be open "
                                         "at once; raise ulimit -n, or name those files instead");
        LK_H5_SCOPED place = H5Pget_virtual_vspace(creation, i);
        LK_H5_SCOPED taken = H5Pget_virtual_srcspace(creation, i);
        hssize_t needed = H5Sget_select_npoints(place); /* negative if it is unlimited */
        unmapped = needed < 0 ? 0 : unmapped - needed;
        if (unescape(path) && unescape(name) &&
            check_source(dataset, path, name, taken, needed, chunk, hole, depth) != LK_OK)
            return lk_fail(LK_BAD_INPUT, "its virtual source %s in %s: %s", name, path, lk_error());
    }
    return unmapped > 0 && hole ? find_unmapped(dataset, creation, count, hole) : LK_OK;
}

static lk_status check_storage(hid_t dataset, int64_t *chunk, lk_hole *hole, int depth) {
    LK_H5_SCOPED creation = H5Dget_create_plist(dataset);
    if (H5Pget_layout(creation) == H5D_VIRTUAL)
        return check_sources(dataset, creation, chunk, hole, depth);
    LK_H5_SCOPED space = H5Dget_space(dataset);
    if (H5Sget_simple_extent_npoints(space) > 0 && H5Pget_external_count(creation) == 0 &&
        H5Dget_storage_size(dataset) == 0)
        return lk_fail(LK_BAD_INPUT, "it was created but never written");
    if (hole && !hole->text[0] && H5Pget_layout(creation) == H5D_CHUNKED)
        find_unwritten_chunks(dataset, creation, hole);
    return check_filters(creation, chunk);
}

lk_status lk_array_check_storage(hid_t dataset, int64_t chunk[LK_MAX_AXES], lk_hole *hole) {
    for (int axis = 0; axis < LK_MAX_AXES; axis++)
        chunk[axis] = 1;
    return check_storage(dataset, chunk, hole, 0);
}
