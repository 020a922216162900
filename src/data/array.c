#include "src/data/array.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LISTED_LINKS = 200, TRANSPOSE_BYTES = 256 << 10 };

static lk_dtype float_dtype(hid_t type) {
    size_t sign, exponent, exponent_bits, mantissa, mantissa_bits;
    H5Tget_fields(type, &sign, &exponent, &exponent_bits, &mantissa, &mantissa_bits);
    if (H5Tget_size(type) == 2 && sign == 15 && mantissa_bits == 10 && H5Tget_ebias(type) == 15)
        return LK_F16;
    return H5Tget_size(type) <= 4 ? LK_F32 : LK_F64;
}

static lk_status find_dtype(hid_t type, lk_dtype *dtype) {
    H5T_class_t kind = H5Tget_class(type);
    if (kind == H5T_FLOAT) {
        *dtype = float_dtype(type);
        return LK_OK;
    }
    if (kind != H5T_INTEGER && kind != H5T_ENUM && kind != H5T_BITFIELD)
        return lk_fail(LK_BAD_INPUT, "it holds %s, not plain numbers",
                       kind == H5T_STRING      ? "strings"
                       : kind == H5T_COMPOUND  ? "compound values"
                       : kind == H5T_REFERENCE ? "references"
                       : kind == H5T_VLEN      ? "lists of varying length"
                       : kind == H5T_ARRAY     ? "values of an array type"
                                               : "opaque values");
    size_t size = H5Tget_size(type);
    if (size > 8)
        return lk_fail(LK_BAD_INPUT, "it holds integers of more than 64 bits");
    bool is_unsigned = kind == H5T_BITFIELD || H5Tget_sign(type) == H5T_SGN_NONE;
    *dtype = (size == 1 ? LK_I8 : size == 2 ? LK_I16 : size <= 4 ? LK_I32 : LK_I64) + is_unsigned;
    return LK_OK;
}

/* The caller closes it. Float16 is left as it is, since HDF5 converts it bit by bit. */
static hid_t memory_type(hid_t stored) {
    if (H5Tget_class(stored) != H5T_FLOAT)
        return H5Tget_native_type(stored, H5T_DIR_ASCEND);
    if (float_dtype(stored) != LK_F16)
        return H5Tcopy(lk_h5_type(float_dtype(stored)));
    hid_t half = H5Tcopy(stored);
    H5Tset_order(half, H5Tget_order(H5T_NATIVE_FLOAT));
    return half;
}

static bool has_text(hid_t dataset, const char *attribute, const char *expected) {
    char *text = lk_h5_get_text(dataset, attribute);
    bool same = text && strcasecmp(text, expected) == 0;
    free(text);
    return same;
}

static lk_status read_packing(hid_t dataset, const char *name, double *value) {
    if (H5Aexists(dataset, name) > 0 &&
        !(lk_h5_get_number(dataset, name, value) && isfinite(*value)))
        return lk_fail(LK_BAD_INPUT, "its attribute %s is not one finite number", name);
    return LK_OK;
}

static lk_status read_fills(hid_t dataset, const char *name, lk_encoding *encoding) {
    if (H5Aexists(dataset, name) <= 0)
        return LK_OK;
    LK_H5_SCOPED attribute = H5Aopen(dataset, name, H5P_DEFAULT);
    LK_H5_SCOPED space = H5Aget_space(attribute);
    hssize_t count = H5Sget_simple_extent_npoints(space);
    if (count < 0 || count > LK_MAX_FILLS - encoding->fills ||
        H5Aread(attribute, H5T_NATIVE_DOUBLE, encoding->fill + encoding->fills) < 0)
        return lk_fail(LK_BAD_INPUT, "its attribute %s is not a number, nor up to %d of them", name,
                       LK_MAX_FILLS - 1);
    encoding->fills += (int)count;
    return LK_OK;
}

/* NetCDF keeps its default fill value here alone. One from 0 to 255 is more likely a background. */
static void read_own_fill(hid_t dataset, lk_encoding *encoding) {
    LK_H5_SCOPED creation = H5Dget_create_plist(dataset);
    H5D_fill_value_t state;
    double fill;
    if (lk_dtype_size(encoding->dtype) > 1 && H5Pfill_value_defined(creation, &state) >= 0 &&
        state == H5D_FILL_VALUE_USER_DEFINED &&
        H5Pget_fill_value(creation, H5T_NATIVE_DOUBLE, &fill) >= 0 &&
        (isnan(fill) || fill < 0 || fill > 255))
        encoding->fill[encoding->fills++] = fill;
}

static lk_status read_encoding(hid_t dataset, hid_t type, lk_encoding *encoding) {
    *encoding = (lk_encoding){.scale = 1};
    LK_TRY(find_dtype(type, &encoding->dtype));
    if (has_text(dataset, "MATLAB_class", "char"))
        return lk_fail(LK_BAD_INPUT, "it holds MATLAB strings, not plain numbers");
    LK_TRY(read_packing(dataset, "scale_factor", &encoding->scale));
    LK_TRY(read_packing(dataset, "add_offset", &encoding->offset));
    LK_TRY(read_fills(dataset, "_FillValue", encoding));
    if (encoding->fills == 0)
        read_own_fill(dataset, encoding);
    LK_TRY(read_fills(dataset, "missing_value", encoding));

    bool is_signed = encoding->dtype < LK_F32 && encoding->dtype % 2 == 0;
    bool unsign = is_signed && has_text(dataset, "_Unsigned", "true");
    encoding->dtype += unsign;
    for (double *fill = encoding->fill; fill < encoding->fill + encoding->fills; fill++) {
        if (unsign && isless(*fill, 0))
            *fill += ldexp(1, 8 * (int)lk_dtype_size(encoding->dtype));
        if (encoding->dtype == LK_F32 && isless(fabs(*fill), 0x1p128 - 0x1p103))
            *fill = (float)*fill; /* the attribute may be a float64 */
    }
    return LK_OK;
}

static int64_t find_file_offset(hid_t dataset, hid_t type, const char *path) {
    char holder[PATH_MAX] = ""; /* another file, if the name is an external link */
    H5Fget_name(dataset, holder, sizeof holder);
    LK_H5_SCOPED in_memory = memory_type(type);
    if (strcmp(holder, path) != 0 || H5Tequal(type, in_memory) <= 0 ||
        H5Dget_storage_size(dataset) == 0)
        return -1;
    haddr_t offset = H5Dget_offset(dataset);
    return offset > INT64_MAX ? -1 : (int64_t)offset;
}

static lk_status survey(lk_array *array, hid_t dataset, const char *path) {
    LK_H5_SCOPED type = H5Dget_type(dataset);
    LK_TRY(read_encoding(dataset, type, &array->encoding));
    LK_TRY(lk_h5_shape(dataset, &array->shape));
    if (array->shape.ndim == 0)
        return lk_fail(LK_BAD_INPUT, "it is one number, with no axis of rows");
    LK_TRY(lk_array_check_storage(dataset, array->chunk));
    if (!lk_h5_get_integer(dataset, "classes", &array->classes))
        lk_h5_get_integer(dataset, "vocab_size", &array->classes);
    array->file_offset = find_file_offset(dataset, type, path);
    return LK_OK;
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

lk_status lk_array_survey(lk_array *array, hid_t file, const char *path, const char *name) {
    if (!lk_h5_exists(file, name)) {
        listing list = {0};
        H5Lvisit(file, H5_INDEX_NAME, H5_ITER_INC, list_dataset, &list);
        return lk_fail(LK_BAD_INPUT, "%s has no dataset %s; it holds %s", path, name,
                       list.text[0] ? list.text : "none");
    }
    LK_H5_SCOPED object = H5Oopen(file, name, H5P_DEFAULT);
    if (object < 0)
        return lk_h5_fail(LK_BAD_INPUT,
                          "%s: %s is damaged, a broken link, or too new for HDF5 %d.%d", path, name,
                          H5_VERS_MAJOR, H5_VERS_MINOR);
    if (H5Iget_type(object) != H5I_DATASET)
        return lk_fail(LK_BAD_INPUT, "%s: %s is a group, not a dataset", path, name);
    if (survey(array, object, path) != LK_OK)
        return lk_fail(lk_error_status(), "%s: %s: %s", path, name, lk_error());
    return LK_OK;
}

static lk_status read_box(hid_t dataset, int ndim, const hsize_t *start, const hsize_t *size,
                          void *data) {
    LK_H5_SCOPED stored = H5Dget_type(dataset);
    LK_H5_SCOPED type = memory_type(stored);
    LK_H5_SCOPED in_memory = H5Screate_simple(ndim, size, NULL);
    LK_H5_SCOPED in_file = H5Dget_space(dataset);
    if (H5Sselect_hyperslab(in_file, H5S_SELECT_SET, start, NULL, size, NULL) < 0 ||
        H5Dread(dataset, type, in_memory, in_file, H5P_DEFAULT, data) < 0)
        return lk_h5_fail(LK_BAD_INPUT, "it is damaged or cannot be read");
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

lk_status lk_array_read(const lk_array *array, hid_t dataset, int64_t first, int64_t count,
                        char *steps) {
    hsize_t start[LK_MAX_AXES] = {0}, size[LK_MAX_AXES];
    size_t unit = lk_dtype_size(array->encoding.dtype);
    for (int axis = 0; axis < array->shape.ndim; axis++) {
        size[axis] = (hsize_t)(axis == array->axis ? count : array->shape.size[axis]);
        unit *= axis > array->axis ? size[axis] : 1;
    }
    start[array->axis] = (hsize_t)first;
    if (unit == array->step_bytes)
        return read_box(dataset, array->shape.ndim, start, size, steps);

    /* In slices of whole chunks along the first axis, so that the second copy stays small. */
    int64_t leading = array->shape.size[0];
    int64_t share = (int64_t)array->step_bytes / leading; /* of a step, per leading index */
    int64_t slice = lk_max64(TRANSPOSE_BYTES / (share * count), 1);
    slice = lk_min64(lk_round_up(slice, array->chunk[0]), leading);
    char *box = lk_allocate((size_t)(slice * count), (size_t)share);
    lk_status status = box ? LK_OK : lk_error_status();
    for (int64_t done = 0; status == LK_OK && done < leading; done += slice) {
        start[0] = (hsize_t)done;
        size[0] = (hsize_t)lk_min64(slice, leading - done);
        if ((status = read_box(dataset, array->shape.ndim, start, size, box)) == LK_OK)
            transpose(steps + done * share, array->step_bytes, box, size[0] * (size_t)share / unit,
                      (size_t)count, unit);
    }
    free(box);
    return status;
}
