#include "src/data/array.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LISTED_LINKS = 200 };

static int64_t find_file_offset(hid_t dataset, hid_t type, const char *path) {
    char holder[PATH_MAX] = ""; /* another file, if the name is an external link */
    H5Fget_name(dataset, holder, sizeof holder);
    LK_H5_SCOPED in_memory = lk_memory_type(type);
    if (strcmp(holder, path) != 0 || H5Tequal(type, in_memory) <= 0 ||
        H5Dget_storage_size(dataset) == 0)
        return -1;
    haddr_t offset = H5Dget_offset(dataset);
    return offset > INT64_MAX ? -1 : (int64_t)offset;
}

static lk_status survey(lk_array *array, const lk_source *source, hid_t dataset, lk_hole *hole) {
    LK_TRY(lk_encoding_read(&array->encoding, dataset));
    LK_TRY(lk_h5_shape(dataset, &array->shape));
    if (!lk_h5_get_integer(dataset, "classes", &array->classes))
        lk_h5_get_integer(dataset, "vocab_size", &array->classes);
    array->was_imported = H5Aexists(dataset, "xxh3") > 0;
    array->matlab_version = H5Aexists(dataset, "MATLAB_class") <= 0 ? 0 : source->foreign ? 5 : 7;
    if (source->foreign) {
        bool whole = H5Aexists(dataset, LK_WHOLE_ATTRIBUTE) > 0;
        for (int axis = 0; axis < LK_MAX_AXES; axis++)
            array->chunk[axis] = whole ? lk_max64(array->shape.size[axis], 1) : 1;
        array->file_offset = -1;
        return LK_OK;
    }
    LK_TRY(lk_array_check_storage(dataset, array->chunk, hole));
    LK_H5_SCOPED type = H5Dget_type(dataset);
    array->file_offset = find_file_offset(dataset, type, source->path);
    return LK_OK;
}

typedef struct {
    char text[1200];
} stored_name;

static stored_name name_in_file(const lk_source *source, const char *name) {
    stored_name stored;
    const char *slash = strrchr(name, '/');
    int group = slash ? (int)(slash + 1 - name) : 0;
    snprintf(stored.text, sizeof stored.text, "%.*s_nc4_non_coord_%s", group, name, name + group);
    if (!lk_h5_exists(source->file, stored.text))
        snprintf(stored.text, sizeof stored.text, "%s", name);
    return stored;
}

bool lk_array_exists(const lk_source *source, const char *name) {
    return lk_h5_exists(source->file, name_in_file(source, name).text);
}

hid_t lk_array_open(const lk_source *source, const char *name, hid_t access) {
    return H5Dopen2(source->file, name_in_file(source, name).text, access);
}

typedef struct {
    char text[400];
    int links;
} listing;

static herr_t list_dataset(hid_t group, const char *name, const H5L_info_t *link, void *context) {
    listing *list = context;
    size_t used = strlen(list->text);
    if (++list->links > LISTED_LINKS || used + strlen(name) + 8 > sizeof list->text) {
        snprintf(list->text + used, sizeof list->text - used, " ...");
        return 1;
    }
    LK_H5_SCOPED dataset = link->type == H5L_TYPE_HARD ? H5Dopen2(group, name, H5P_DEFAULT) : -1;
    if (dataset >= 0)
        snprintf(list->text + used, sizeof list->text - used, "%s/%s", used ? ", " : "", name);
    return 0;
}

lk_status lk_array_survey(lk_array *array, const lk_source *source, const char *name,
                          lk_hole *hole) {
    const char *path = source->path;
    stored_name stored = name_in_file(source, name);
    if (!lk_h5_exists(source->file, stored.text)) {
        listing list = {0};
        H5Lvisit(source->file, H5_INDEX_NAME, H5_ITER_INC, list_dataset, &list);
        return lk_fail(LK_BAD_INPUT, "%s has no dataset %s; it holds %s", path, name,
                       list.text[0] ? list.text : "none");
    }
    LK_H5_SCOPED object = H5Oopen(source->file, stored.text, H5P_DEFAULT);
    if (object < 0)
        return lk_h5_fail(LK_BAD_INPUT,
                          "%s: %s is damaged, a broken link, or too new for HDF5 %d.%d", path, name,
                          H5_VERS_MAJOR, H5_VERS_MINOR);
    if (H5Iget_type(object) != H5I_DATASET)
        return lk_fail(LK_BAD_INPUT, "%s: %s is a group, not a dataset", path, name);
    if (survey(array, source, object, hole) != LK_OK)
        return lk_fail(lk_error_status(), "%s: %s: %s", path, name, lk_error());
    return LK_OK;
}
