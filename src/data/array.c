#include "src/data/array.h"

#include "src/data/packing.h"

#include "src/data/decode.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LISTED_LINKS = 200, TRANSPOSE_BYTES = 256 << 10 };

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

/* [outer, steps, unit] into steps that lie `step_bytes` apart. */
static void transpose(char *to, size_t step_bytes, const char *from, size_t outer, size_t steps,
                      size_t unit) {
    for (size_t step = 0; step < steps; step++)
        for (size_t i = 0; i < outer; i++) {
            char *target = to + step * step_bytes + i * unit;
            const char *source = from + (i * steps + step) * unit;
            if (unit == 4) /* a constant size is one move */
                memcpy(target, source, 4);
            else if (unit == 8)
                memcpy(target, source, 8);
            else
                memcpy(target, source, unit);
        }
}

static lk_status read_stored(const lk_array *array, const lk_source *source, hid_t dataset,
                             int64_t first, int64_t count, char *steps) {
    hsize_t start[LK_MAX_AXES] = {0}, size[LK_MAX_AXES];
    size_t unit = lk_dtype_size(array->encoding.dtype);
    size_t step_bytes = unit * (size_t)lk_shape_count(lk_array_stored_step(array));
    for (int axis = 0; axis < array->shape.ndim; axis++) {
        size[axis] = (hsize_t)(axis == array->axis ? count : array->shape.size[axis]);
        unit *= axis > array->axis ? size[axis] : 1;
    }
    if (array->axis != LK_NO_AXIS)
        start[array->axis] = (hsize_t)first;
    if (unit == step_bytes)
        return lk_source_read(source, dataset, array->shape.ndim, start, size, steps);

    /* In slices of whole chunks along the first axis, so that the second copy stays small. */
    int64_t leading = array->shape.size[0];
    int64_t share = (int64_t)step_bytes / leading; /* of a step, per leading index */
    int64_t slice = lk_max64(TRANSPOSE_BYTES / (share * count), 1);
    slice = lk_min64(lk_round_up(slice, array->chunk[0]), leading);
    char *box = lk_allocate((size_t)(slice * count), (size_t)share);
    lk_status status = box ? LK_OK : lk_error_status();
    for (int64_t done = 0; status == LK_OK && done < leading; done += slice) {
        start[0] = (hsize_t)done;
        size[0] = (hsize_t)lk_min64(slice, leading - done);
        if ((status = lk_source_read(source, dataset, array->shape.ndim, start, size, box)) ==
            LK_OK)
            transpose(steps + done * share, step_bytes, box, size[0] * (size_t)share / unit,
                      (size_t)count, unit);
    }
    free(box);
    return status;
}

/* The values below the channel axis of a stored step. */
static size_t channel_run(const lk_array *array) {
    lk_shape step = lk_array_stored_step(array);
    size_t run = 1;
    for (int axis = array->channel_axis + 1; axis < step.ndim; axis++)
        run *= (size_t)step.size[axis];
    return run;
}

/* `label` is that of row `row`; a missing one is ignored in training. */
static lk_status recode(const lk_array *array, const char *stored, int64_t row, int32_t *label) {
    const lk_class_code *code = array->code;
    int64_t width = code->one_hot ? code->count : 1, ones = 0;
    size_t size = lk_dtype_size(array->encoding.dtype);
    for (int64_t i = 0; i < width; i++) {
        double value;
        bool present;
        if (lk_decode(&array->encoding, stored + (size_t)i * size, 1, &value, &present) ||
            value == LK_IGNORED_LABEL) {
            *label = (int32_t)LK_IGNORED_LABEL;
            return LK_OK;
        }
        double number = code->one_hot ? value : (value - code->first) / code->step;
        if (number != floor(number) || number < 0 ||
            number >= (code->one_hot ? 2 : (double)code->count))
            return lk_fail(LK_BAD_INPUT,
                           "row %" PRId64 " has the label %.15g, unlike the other rows; see --task",
                           row, value);
        *label = !code->one_hot ? (int32_t)number : value == 1 ? (int32_t)i : *label;
        ones += value == 1;
    }
    if (code->one_hot && ones != 1)
        return lk_fail(
            LK_BAD_INPUT,
            "row %" PRId64
            " is not one-hot, as most are; for a yes or no in each column, give --classes 2",
            row);
    return LK_OK;
}

static lk_status change_step(const lk_array *array, const char *from, int64_t row, char *to) {
    size_t size = lk_dtype_size(array->encoding.dtype);
    size_t count = (size_t)lk_shape_count(lk_array_stored_step(array));
    if (array->code) {
        int32_t label = 0;
        lk_status status = recode(array, from, row, &label);
        memcpy(to, &label, sizeof label);
        return status;
    }
    for (size_t i = 0; array->repeat && i < array->step_bytes / size; i++)
        memcpy(to + i * size, from + i / (size_t)array->repeat % count * size, size);
    if (array->channel_axis) {
        size_t channels = (size_t)array->step.size[0], run = channel_run(array);
        transpose(to, array->step_bytes / channels, from, count / channels / run, channels,
                  run * size);
    }
    return LK_OK;
}

lk_status lk_array_read(const lk_array *array, const lk_source *source, hid_t dataset,
                        int64_t first, int64_t count, char *steps) {
    if (array->packing)
        return lk_packing_read(array, source, dataset, first, count, steps);
    if (!array->code && !array->repeat && !array->channel_axis)
        return read_stored(array, source, dataset, first, count, steps);
    size_t bytes =
        (size_t)lk_shape_count(lk_array_stored_step(array)) * lk_dtype_size(array->encoding.dtype);
    int64_t chunk = array->axis == LK_NO_AXIS ? 1 : array->chunk[array->axis];
    int64_t slice =
        lk_min64(lk_round_up(lk_divide_up(TRANSPOSE_BYTES, (int64_t)bytes), chunk), count);
    char *stored = lk_allocate((size_t)slice, bytes);
    lk_status status = stored ? LK_OK : lk_error_status();
    for (int64_t i = 0; i < count && status == LK_OK; i++) {
        if (i % slice == 0)
            status =
                read_stored(array, source, dataset, first + i, lk_min64(slice, count - i), stored);
        if (status == LK_OK)
            status = change_step(array, stored + (size_t)(i % slice) * bytes, first + i,
                                 steps + (size_t)i * array->step_bytes);
    }
    free(stored);
    return status;
}

lk_shape lk_array_index(const lk_array *array, int64_t step, int64_t element) {
    if (array->repeat)
        element /= array->repeat;
    if (array->channel_axis) {
        int64_t channels = array->step.size[0], plane = lk_shape_count(array->step) / channels;
        int64_t run = (int64_t)channel_run(array), within = element % plane;
        element = (within / run * channels + element / plane) * run + within % run;
    }
    lk_shape index = array->shape;
    for (int axis = index.ndim - 1; axis >= 0; axis--) {
        index.size[axis] = axis == array->axis ? step : element % array->shape.size[axis];
        element /= axis == array->axis ? 1 : array->shape.size[axis];
    }
    return index;
}
