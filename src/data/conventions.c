#include "src/data/conventions.h"

#include <stdio.h>
#include <string.h>

enum { MOST_DIMENSIONS = 3 };

/* Returns how many the attribute has, or 0. */
static int read_flags(hid_t object, const char *name, int8_t flags[MOST_DIMENSIONS]) {
    if (H5Aexists(object, name) <= 0)
        return 0;
    LK_H5_SCOPED attribute = H5Aopen(object, name, H5P_DEFAULT);
    LK_H5_SCOPED space = H5Aget_space(attribute);
    hssize_t count = H5Sget_simple_extent_npoints(space);
    return count <= MOST_DIMENSIONS && H5Aread(attribute, H5T_NATIVE_INT8, flags) >= 0 ? (int)count
                                                                                       : 0;
}

/* The Well's name for an axis of its grid. */
static lk_text spatial_dimension(hid_t file, int index) {
    lk_text name;
    snprintf(name.text, sizeof name, "/dimensions/%c", 'x' + index);
    if (!lk_h5_exists(file, "/dimensions"))
        return name;
    LK_H5_SCOPED attribute =
        H5Aopen_by_name(file, "/dimensions", "spatial_dims", H5P_DEFAULT, H5P_DEFAULT);
    LK_H5_SCOPED space = H5Aget_space(attribute);
    LK_H5_SCOPED type = H5Aget_type(attribute);
    hssize_t count = H5Sget_simple_extent_npoints(space);
    size_t size = H5Tget_size(type);
    union {
        char *variable[MOST_DIMENSIONS], fixed[MOST_DIMENSIONS * 64];
    } texts;
    if (index >= count || count > MOST_DIMENSIONS || H5Tget_class(type) != H5T_STRING ||
        size > sizeof texts / MOST_DIMENSIONS || H5Aread(attribute, type, &texts) < 0)
        return name;
    bool variable = H5Tis_variable_str(type) > 0;
    const char *text = variable ? texts.variable[index] : texts.fixed + (size_t)index * size;
    snprintf(name.text, sizeof name, "/dimensions/%.*s", variable ? 64 : (int)size,
             text ? text : "");
    for (int i = 0; variable && i < count; i++)
        H5free_memory(texts.variable[i]);
    return name;
}

bool lk_well_roles(const lk_axes *axes, char roles[LK_MAX_AXES + 1]) {
    LK_H5_SCOPED dataset = lk_array_open(axes->source, axes->dataset.text, H5P_DEFAULT);
    int8_t by_sample[MOST_DIMENSIONS], by_time[MOST_DIMENSIONS] = {0}, by_axis[MOST_DIMENSIONS];
    if (!read_flags(dataset, "sample_varying", by_sample))
        return false;
    read_flags(dataset, "time_varying", by_time);
    int count = 0, ndim = axes->shape.ndim;
    if (*by_sample)
        roles[count++] = 's';
    if (*by_time || strcmp(axes->dataset.text, "/dimensions/time") == 0)
        roles[count++] = 't';
    /* An axis along which nothing varies has the length 1, or is left out. */
    int64_t stated = read_flags(dataset, "dim_varying", by_axis), dimensions = stated;
    if (strstr(axes->dataset.text, "_fields/"))
        lk_h5_get_integer(axes->source->file, "n_spatial_dims", &dimensions);
    for (int i = 0; i < MOST_DIMENSIONS && count < ndim; i++)
        if (i < dimensions
                ? i >= stated || by_axis[i] || axes->shape.size[count] == 1
                : !strcmp(axes->dataset.text, spatial_dimension(axes->source->file, i).text))
            roles[count++] = (char)('x' + i);
    while (count < ndim)
        roles[count++] = 'c';
    roles[count] = '\0';
    return true;
}

static bool fits(const lk_source *source, const char *name, int64_t size) {
    if (!name[0] || !lk_h5_exists(source->file, name))
        return false;
    LK_H5_SCOPED dataset = H5Dopen2(source->file, name, H5P_DEFAULT);
    LK_H5_SCOPED space = H5Dget_space(dataset);
    hsize_t sizes[H5S_MAX_RANK];
    int ndim = H5Sget_simple_extent_dims(space, sizes, NULL);
    bool by_trajectory = ndim == 2 && strcmp(name, "/dimensions/time") == 0;
    int64_t extra = ndim == 1 || by_trajectory ? (int64_t)sizes[ndim - 1] - size : -1;
    return extra == 0 || (extra == 1 && strcmp(name, "/t-coordinate") == 0);
}

lk_text lk_coordinate_of(const lk_axes *axes, int axis, char role) {
    if (axes->axis[axis].name.text[0])
        return axes->axis[axis].name;
    const char *dataset = axes->dataset.text, *slash = strrchr(dataset, '/');
    int group = slash ? (int)(slash - dataset) : 0;
    lk_text names[5] = {role == 't' ? (lk_text){"/dimensions/time"}
                                    : spatial_dimension(axes->source->file, role - 'x')};
    snprintf(names[1].text, sizeof *names, "/%c-coordinate", role);
    snprintf(names[2].text, sizeof *names, "%.*s/grid/%c", group, dataset, role);
    /* Plain x and y are passed over: arrays come as [x, y] and as [y, x]. */
    if (role == 't') {
        snprintf(names[3].text, sizeof *names, "%.*s/time", group, dataset);
        snprintf(names[4].text, sizeof *names, "%.*s/t", group, dataset);
    }
    for (size_t i = 0; i < LK_LENGTH(names); i++)
        if (fits(axes->source, names[i].text, axes->shape.size[axis]))
            return names[i];
    return (lk_text){""};
}
