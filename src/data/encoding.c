#include "src/data/encoding.h"

#include "src/data/source.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static lk_status find_dtype(hid_t type, lk_dtype *dtype) {
    H5T_class_t kind = H5Tget_class(type);
    if (kind == H5T_FLOAT) {
        *dtype = lk_float_dtype(type);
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

static bool is_netcdf(hid_t dataset) {
    return H5Aexists(dataset, "_Netcdf3") > 0 || H5Aexists(dataset, "_Netcdf4Coordinates") > 0 ||
           H5Aexists(dataset, "_Netcdf4Dimid") > 0 ||
           H5Aexists_by_name(dataset, "/", "_NCProperties", H5P_DEFAULT) > 0;
}

/* NetCDF's, which count whether or not filling was on. Bytes have none, by its User Guide. */
static double default_fill_of(lk_dtype dtype) {
    switch (dtype) {
    case LK_I16:
        return -32767;
    case LK_U16:
        return 65535;
    case LK_I32:
        return -2147483647;
    case LK_U32:
        return 4294967295;
    case LK_I64:
        return -0x1p63;
    case LK_U64:
        return 0x1p64;
    case LK_F32:
    case LK_F64:
        return 0x1.ep122;
    default:
        return NAN;
    }
}

/* A number of an attribute as the dataset's elements would hold it. */
static double as_stored(double value, const lk_encoding *encoding, bool unsign) {
    if (unsign && isless(value, 0))
        return value + ldexp(1, 8 * (int)lk_dtype_size(encoding->dtype));
    bool narrower = encoding->dtype == LK_F32 && isless(fabs(value), 0x1p128 - 0x1p103);
    return narrower ? (float)value : value;
}

/* Takes the `count` numbers of an attribute as limits, from limit[first] on. CF has them in stored
 * units, but floats beside packed integers are in those of the values, as reanalyses write them. */
static void read_limits(hid_t dataset, const char *name, int first, int count,
                        lk_encoding *encoding, bool unsign) {
    if (H5Aexists(dataset, name) <= 0)
        return;
    LK_H5_SCOPED attribute = H5Aopen(dataset, name, H5P_DEFAULT);
    LK_H5_SCOPED space = H5Aget_space(attribute);
    LK_H5_SCOPED type = H5Aget_type(attribute);
    double given[2], limit[2] = {-INFINITY, INFINITY};
    if (H5Sget_simple_extent_npoints(space) != count ||
        H5Aread(attribute, H5T_NATIVE_DOUBLE, given) < 0) {
        encoding->has_unusable_limits = true;
        return;
    }
    bool unpacked =
        encoding->dtype < LK_F32 && H5Tget_class(type) == H5T_FLOAT && encoding->scale != 0;
    for (int i = 0; i < count; i++) {
        int side = (first + i) ^ (unpacked && encoding->scale < 0);
        limit[side] = unpacked ? round((given[i] - encoding->offset) / encoding->scale)
                               : as_stored(given[i], encoding, unsign);
    }
    if (!isless(limit[0], limit[1])) {
        encoding->has_unusable_limits = true;
        return;
    }
    encoding->valid_min = fmax(encoding->valid_min, limit[0]);
    encoding->valid_max = fmin(encoding->valid_max, limit[1]);
    encoding->has_limits = true;
}

lk_status lk_encoding_read(lk_encoding *encoding, hid_t dataset) {
    *encoding = (lk_encoding){
        .scale = 1, .default_fill = NAN, .valid_min = -INFINITY, .valid_max = INFINITY};
    char *contents = lk_h5_get_text(dataset, LK_CONTENTS_ATTRIBUTE);
    if (contents)
        lk_fail(LK_BAD_INPUT, "it holds %s, not plain numbers", contents);
    bool plain = !contents;
    free(contents);
    LK_H5_SCOPED type = H5Dget_type(dataset);
    LK_TRY(plain ? find_dtype(type, &encoding->dtype) : LK_BAD_INPUT);
    if (has_text(dataset, "MATLAB_class", "char"))
        return lk_fail(LK_BAD_INPUT, "it holds MATLAB strings, not plain numbers");
    LK_TRY(read_packing(dataset, "scale_factor", &encoding->scale));
    LK_TRY(read_packing(dataset, "add_offset", &encoding->offset));
    LK_TRY(read_fills(dataset, "_FillValue", encoding));
    if (encoding->fills == 0)
        read_own_fill(dataset, encoding);
    if (encoding->fills == 0 && is_netcdf(dataset)) {
        encoding->default_fill = default_fill_of(encoding->dtype);
        encoding->doubtful_byte = encoding->dtype == LK_I8   ? (uint8_t)-127
                                  : encoding->dtype == LK_U8 ? 255
                                                             : 0;
    }
    encoding->has_limits = !isnan(encoding->default_fill);
    LK_TRY(read_fills(dataset, "missing_value", encoding));

    bool is_signed = encoding->dtype < LK_F32 && encoding->dtype % 2 == 0;
    bool unsign = is_signed && has_text(dataset, "_Unsigned", "true");
    encoding->dtype += unsign;
    encoding->default_fill = as_stored(encoding->default_fill, encoding, unsign);
    for (double *fill = encoding->fill; fill < encoding->fill + encoding->fills; fill++)
        *fill = as_stored(*fill, encoding, unsign);
    read_limits(dataset, "valid_range", 0, 2, encoding, unsign);
    read_limits(dataset, "valid_min", 0, 1, encoding, unsign);
    read_limits(dataset, "valid_max", 1, 1, encoding, unsign);
    return LK_OK;
}
