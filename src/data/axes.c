#include "src/data/axes.h"

#include "src/data/decode.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MAX_COORDINATES = 1 << 24 };

static lk_text text_attribute(hid_t dataset, const char *name) {
    lk_text text = {""};
    char *value = lk_h5_get_text(dataset, name);
    if (value)
        snprintf(text.text, sizeof text.text, "%s", value);
    free(value);
    return text;
}

static lk_text name_of(hid_t dataset, const hobj_ref_t *scale, const lk_text *guess) {
    hobj_ref_t guessed;
    if (guess->text[0] && H5Rcreate(&guessed, dataset, guess->text, H5R_OBJECT, -1) >= 0 &&
        memcmp(&guessed, scale, sizeof guessed) == 0)
        return *guess;
    lk_text name = {""};
    H5Rget_name(dataset, H5R_OBJECT, scale, name.text, sizeof name);
    return name;
}

static void read_scales(lk_axes *axes, hid_t dataset, const lk_axes *like) {
    LK_H5_SCOPED attribute = H5Aopen(dataset, "DIMENSION_LIST", H5P_DEFAULT);
    LK_H5_SCOPED space = H5Aget_space(attribute);
    LK_H5_SCOPED type = H5Tvlen_create(H5T_STD_REF_OBJ);
    hvl_t scales[LK_MAX_AXES] = {{0}};
    if (H5Sget_simple_extent_npoints(space) != axes->shape.ndim ||
        H5Aread(attribute, type, scales) < 0)
        return;
    for (int axis = 0; axis < axes->shape.ndim; axis++) {
        if (scales[axis].len > 0)
            axes->axis[axis].name = name_of(dataset, scales[axis].p, &like->axis[axis].name);
        H5free_memory(scales[axis].p);
    }
}

void lk_axes_read(lk_axes *axes, const lk_source *source, const char *name, lk_shape shape,
                  const lk_axes *like) {
    LK_H5_SCOPED dataset = lk_array_open(source, name, H5P_DEFAULT);
    *axes =
        (lk_axes){source->path, source, .units = text_attribute(dataset, "units"), .shape = shape};
    snprintf(axes->dataset.text, sizeof axes->dataset, "%.190s", name);
    if (H5Aexists(dataset, "DIMENSION_LIST") > 0)
        read_scales(axes, dataset, like);
    else if (shape.ndim == 1 && !strcmp(text_attribute(dataset, "CLASS").text, "DIMENSION_SCALE"))
        axes->axis->name = axes->dataset;
    axes->named = shape.ndim > 0;
    for (int axis = 0; axis < shape.ndim; axis++) {
        char key[32];
        snprintf(key, sizeof key, LK_AXIS_ATTRIBUTE "%d", axis);
        if (source->foreign)
            axes->axis[axis].name = text_attribute(dataset, key);
        axes->named &= axes->axis[axis].name.text[0] != '\0';
    }
}

lk_text lk_attribute_text(const lk_source *source, const char *dataset, const char *name) {
    LK_H5_SCOPED object = dataset[0] && lk_h5_exists(source->file, dataset)
                              ? H5Dopen2(source->file, dataset, H5P_DEFAULT)
                              : H5I_INVALID_HID;
    return object < 0 ? (lk_text){""} : text_attribute(object, name);
}

lk_axis_record lk_axis_record_of(const lk_source *source, const char *coordinate,
                                 const char *otherwise) {
    lk_axis_record record = {.units = lk_attribute_text(source, coordinate, "units"),
                             .calendar = lk_attribute_text(source, coordinate, "calendar")};
    bool has_name = coordinate[0] && !strstr(coordinate, "-coordinate");
    snprintf(record.name.text, sizeof record.name, "%s",
             has_name ? basename(coordinate) : otherwise);
    return record;
}

lk_time_scale lk_time_scale_of(const char *units, const char *calendar) {
    const char *since = strstr(units, " since ");
    struct tm origin = {0};
    const char *rest = since ? strptime(since + strlen(" since "), "%Y-%m-%d", &origin) : NULL;
    double unit = !strncmp(units, "day", 3)    ? 86400
                  : !strncmp(units, "hour", 4) ? 3600
                  : !strncmp(units, "min", 3)  ? 60
                  : !strncmp(units, "sec", 3)  ? 1
                                               : 0;
    if (!rest || unit == 0)
        return (lk_time_scale){0};
    if (*rest && !strptime(rest + 1, "%H:%M:%S", &origin))
        strptime(rest + 1, "%H:%M", &origin);
    /* Where all years are alike, the day is found within 1970, which was no leap year. */
    double days = 0;
    if (!strcmp(calendar, "360_day")) {
        days = 360.0 * (origin.tm_year - 70) + 30.0 * origin.tm_mon;
        origin.tm_mon = 0;
        origin.tm_year = 70;
    } else if (!strcmp(calendar, "noleap") || !strcmp(calendar, "365_day")) {
        days = 365.0 * (origin.tm_year - 70);
        origin.tm_year = 70;
    }
    return (lk_time_scale){unit, days * 86400 + (double)timegm(&origin)};
}

double *lk_coordinates_read(const lk_source *source, const char *name, int64_t count,
                            int64_t *rows) {
    lk_array array = {.axis = LK_NO_AXIS};
    if (!name[0] || count < 1 || !lk_h5_exists(source->file, name))
        return NULL;
    LK_H5_SCOPED dataset = H5Dopen2(source->file, name, H5P_DEFAULT);
    bool usable = (source->foreign || H5Dget_storage_size(dataset) > 0) &&
                  lk_encoding_read(&array.encoding, dataset) == LK_OK &&
                  lk_h5_shape(dataset, &array.shape) == LK_OK &&
                  (array.shape.ndim == 1 || (rows && array.shape.ndim == 2)) &&
                  array.shape.size[array.shape.ndim - 1] >= count &&
                  lk_shape_count(array.shape) <= MAX_COORDINATES;
    for (int axis = 0; usable && axis < array.shape.ndim; axis++)
        lk_array_add_to_view(&array, axis,
                             axis + 1 < array.shape.ndim ? array.shape.size[0] : count);
    int64_t all = lk_shape_count(array.view);
    double *values = usable ? calloc((size_t)all + 1, sizeof *values) : NULL;
    char *stored = values ? calloc((size_t)all + 1, sizeof(double) + sizeof(bool)) : NULL;
    if (stored && lk_array_read(&array, source, dataset, (lk_array_span){0}, stored) == LK_OK) {
        lk_decode(&array.encoding, stored, all, values,
                  (bool *)(stored + all * (int64_t)sizeof(double)));
    } else {
        lk_error_clear();
        free(values);
        values = NULL;
    }
    free(stored);
    if (rows)
        *rows = all / count;
    return values;
}

static double *read_coordinates(const lk_source *source, const char *name, int64_t count) {
    double *values = lk_coordinates_read(source, name, count, NULL);
    lk_time_scale scale = lk_time_scale_of(lk_attribute_text(source, name, "units").text,
                                           lk_attribute_text(source, name, "calendar").text);
    for (int64_t i = 0; values && scale.unit != 0 && i < count; i++)
        values[i] = values[i] * scale.unit + scale.origin;
    return values;
}

void lk_axes_read_values(lk_axes *axes, const lk_source *source, int skipped, const lk_axes *read) {
    for (int i = 0; i < axes->shape.ndim; i++)
        if (i != skipped && axes->axis[i].name.text[0] &&
            (read == axes || read->path != axes->path || lk_axes_find(read, &axes->axis[i]) < 0))
            axes->axis[i].values =
                read_coordinates(source, axes->axis[i].name.text, axes->shape.size[i]);
}

/* Of the last two axes, at the start of any others. A missing one is NAN. */
static bool read_corners(const lk_source *source, const char *name, double corner[4]) {
    if (!lk_h5_exists(source->file, name))
        return false;
    LK_H5_SCOPED dataset = H5Dopen2(source->file, name, H5P_DEFAULT);
    lk_encoding encoding;
    lk_shape shape;
    if (lk_encoding_read(&encoding, dataset) != LK_OK || lk_h5_shape(dataset, &shape) != LK_OK ||
        shape.ndim < 2 || lk_shape_count(shape) == 0)
        return false;
    for (int i = 0; i < 4; i++) {
        hsize_t start[LK_MAX_AXES] = {0}, size[LK_MAX_AXES];
        for (int axis = 0; axis < shape.ndim; axis++)
            size[axis] = 1;
        start[shape.ndim - 2] = i / 2 ? (hsize_t)shape.size[shape.ndim - 2] - 1 : 0;
        start[shape.ndim - 1] = i % 2 ? (hsize_t)shape.size[shape.ndim - 1] - 1 : 0;
        double stored;
        bool present;
        if (lk_source_read(source, dataset, shape.ndim, start, size, &stored) != LK_OK)
            return false;
        if (lk_decode(&encoding, (const char *)&stored, 1, &corner[i], &present))
            corner[i] = NAN;
    }
    return true;
}

void lk_axes_read_maps(lk_axes *axes, const lk_source *source) {
    LK_H5_SCOPED dataset = lk_array_open(source, axes->dataset.text, H5P_DEFAULT);
    lk_text names = text_attribute(dataset, "coordinates");
    char *rest = NULL;
    for (char *name = strtok_r(names.text, " ", &rest); name && axes->maps < LK_MAX_COORDINATE_MAPS;
         name = strtok_r(NULL, " ", &rest)) {
        struct lk_coordinate_map *map = &axes->map[axes->maps];
        snprintf(map->name.text, sizeof map->name, "%s", name);
        if (read_corners(source, name, map->corner))
            axes->maps++;
        else
            lk_error_clear();
    }
}

void lk_axes_free(lk_axes *axes) {
    for (int axis = 0; axis < axes->shape.ndim; axis++)
        free(axes->axis[axis].values);
    axes->shape.ndim = 0;
}

static const char *short_name(const struct lk_axis *axis) {
    const char *slash = strrchr(axis->name.text, '/');
    return slash ? slash + 1 : axis->name.text;
}

int lk_axes_find(const lk_axes *axes, const struct lk_axis *like) {
    for (int axis = 0; axis < axes->shape.ndim && like->name.text[0]; axis++)
        if (strcmp(short_name(&axes->axis[axis]), short_name(like)) == 0)
            return axis;
    return -1;
}

/* The first place where they differ by more than rounding, or `count`. */
static int64_t first_difference(const double *a, const double *b, int64_t count, bool reversed) {
    double tolerance = count > 1 ? 0.01 * fabs(a[1] - a[0]) : 1e-7 * fabs(a[0]);
    int64_t i = 0;
    while (i < count && !isgreater(fabs(a[i] - b[reversed ? count - 1 - i : i]), tolerance))
        i++;
    return i;
}

static lk_status compare_axis(const lk_axes *first, int a, const lk_axes *other, int b,
                              lk_warnings *warnings) {
    const double *ours = first->axis[a].values, *theirs = other->axis[b].values;
    int64_t count = first->shape.size[a];
    if (!ours || !theirs || count != other->shape.size[b] || count == 0)
        return LK_OK;
    int64_t place = first_difference(ours, theirs, count, false);
    if (place == count)
        return LK_OK;
    if (first_difference(ours, theirs, count, true) == count)
        return lk_fail(LK_BAD_INPUT,
                       "%s differs between the files: it runs from %g to %g in %s, but from %g to "
                       "%g in %s; reverse it in one of them",
                       short_name(&other->axis[b]), ours[0], ours[count - 1], first->path,
                       theirs[0], theirs[count - 1], other->path);
    lk_warnings_add(warnings,
                    "%s differs between %s and %s, from index %" PRId64 " on, but their values "
                    "are matched by index",
                    short_name(&other->axis[b]), first->path, other->path, place);
    return LK_OK;
}

static void compare_maps(const lk_axes *first, const lk_axes *other, lk_warnings *warnings) {
    for (const struct lk_coordinate_map *a = first->map; a < first->map + first->maps; a++)
        for (const struct lk_coordinate_map *b = other->map; b < other->map + other->maps; b++)
            for (int i = 0; i < 4 && strcmp(a->name.text, b->name.text) == 0; i++)
                if (isgreater(fabs(a->corner[i] - b->corner[i]),
                              1e-6 * fmax(fabs(a->corner[i]), 1)))
                    lk_warnings_add(warnings,
                                    "a corner of %s is %g in %s, but %g in %s; their values are "
                                    "matched by index",
                                    a->name.text, a->corner[i], first->path, b->corner[i],
                                    other->path);
}

lk_status lk_axes_compare(const lk_axes *first, const lk_axes *other, bool same_variable,
                          lk_warnings *warnings) {
    if (same_variable && first->units.text[0] && other->units.text[0] &&
        !strstr(first->units.text, " since ") && strcmp(first->units.text, other->units.text) != 0)
        lk_warnings_add(warnings, "%s is in %s in %s, but in %s in %s, and is not converted",
                        first->dataset.text, first->units.text, first->path, other->units.text,
                        other->path);
    compare_maps(first, other, warnings);
    for (int b = 0, last = -1; b < other->shape.ndim; b++) {
        int a = lk_axes_find(first, &other->axis[b]);
        if (a >= 0 && a < last)
            lk_warnings_add(warnings,
                            "%s in %s and %s in %s have their axes %s and %s in different orders",
                            first->dataset.text, first->path, other->dataset.text, other->path,
                            short_name(&first->axis[a]), short_name(&first->axis[last]));
        last = a >= 0 ? a : last;
        /* "latitude" may be called "lat" in another file. */
        int beside = b + first->shape.ndim - other->shape.ndim;
        if (a < 0 && beside >= 0 && first->path != other->path &&
            lk_axes_find(other, &first->axis[beside]) < 0)
            a = beside;
        LK_TRY(a >= 0 ? compare_axis(first, a, other, b, warnings) : LK_OK);
    }
    return LK_OK;
}

json_t *lk_axes_summarize(const lk_axes *axes, int skipped) {
    json_auto_t *summary = json_object();
    json_auto_t *list = json_array();
    if (axes->units.text[0] && !strstr(axes->units.text, " since "))
        json_object_set_new(summary, "units", json_string(axes->units.text));
    for (int i = 0; i < axes->shape.ndim; i++) {
        const double *values = axes->axis[i].values;
        int64_t count = axes->shape.size[i];
        json_auto_t *ends =
            values && count > 0 ? json_pack("[f, f]", values[0], values[count - 1]) : NULL;
        if (i != skipped && axes->axis[i].name.text[0])
            json_array_append_new(list,
                                  json_pack("{s:s, s:O*, s:I}", "name", short_name(&axes->axis[i]),
                                            "ends", ends, "size", (json_int_t)count));
    }
    if (json_array_size(list) > 0)
        json_object_set(summary, "axes", list);
    return json_object_size(summary) > 0 ? json_incref(summary) : NULL;
}

static lk_status compare_ends(const lk_axes *axes, int axis, const json_t *trained,
                              lk_warnings *warnings) {
    const json_t *ends = json_object_get(trained, "ends");
    const double *values = axes->axis[axis].values;
    int64_t count = axes->shape.size[axis];
    if (!values || count == 0 || json_array_size(ends) != 2)
        return LK_OK;
    double first = json_number_value(json_array_get(ends, 0));
    double last = json_number_value(json_array_get(ends, 1));
    double tolerance = count > 1 ? 0.01 * fabs(last - first) / (double)(count - 1) : 0;
    /* At another resolution, the same domain may end up to one coarse spacing away. */
    int64_t coarser = lk_min64(count, json_integer_value(json_object_get(trained, "size")));
    if (coarser > 2 && count != json_integer_value(json_object_get(trained, "size")))
        tolerance = fabs(last - first) / (double)(coarser - 1);
    tolerance = fmax(tolerance, 1e-7 * fabs(first));
    if (!isgreater(fmax(fabs(values[0] - first), fabs(values[count - 1] - last)), tolerance))
        return LK_OK;
    char text[1000];
    snprintf(text, sizeof text, "%s runs from %g to %g in %.500s, but from %g to %g in training",
             short_name(&axes->axis[axis]), values[0], values[count - 1], axes->path, first, last);
    if (fabs(values[0] - last) <= tolerance && fabs(values[count - 1] - first) <= tolerance)
        return lk_fail(LK_BAD_INPUT, "%s; reverse it", text);
    lk_warnings_add(warnings, "%s; values are matched by index", text);
    return LK_OK;
}

lk_status lk_axes_compare_with_training(const lk_axes *axes, int skipped, const json_t *summary,
                                        lk_warnings *warnings) {
    const char *units = json_string_value(json_object_get(summary, "units"));
    if (units && axes->units.text[0] && strcmp(units, axes->units.text) != 0)
        lk_warnings_add(warnings,
                        "%s is in %s in %s, but was in %s in training; it is not converted",
                        axes->dataset.text, axes->units.text, axes->path, units);
    const json_t *list = json_object_get(summary, "axes");
    int trained = (int)json_array_size(list);
    bool has_rows = skipped != LK_NO_AXIS;
    for (int i = 0, last = -1; i < trained; i++) {
        const json_t *about = json_array_get(list, (size_t)i);
        const char *name = json_string_value(json_object_get(about, "name"));
        struct lk_axis like = {0};
        snprintf(like.name.text, sizeof like.name, "%s", name ? name : "");
        int axis = lk_axes_find(axes, &like);
        if (axis >= 0 && axis < last)
            lk_warnings_add(warnings, "%s in %s has its axes in another order than in training",
                            axes->dataset.text, axes->path);
        last = axis >= 0 ? axis : last;
        /* "latitude" may be called "lat" here. */
        if (axis < 0 && trained + has_rows == axes->shape.ndim)
            axis = i + (has_rows && i >= skipped);
        LK_TRY(axis >= 0 ? compare_ends(axes, axis, about, warnings) : LK_OK);
    }
    return LK_OK;
}
