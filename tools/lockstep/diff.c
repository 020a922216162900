/* lockstep diff: compares the tensors under /model and /optimizer of two HDF5 files. */
#include "src/io/h5.h"
#include "src/io/run_folder.h"
#include "tools/lockstep/command.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK = 4096, MAX_ELEMENT_BYTES = 16, MAX_COMPRESSION = 1024 };

typedef struct {
    const char *path[2];
    hid_t file[2];
    double tolerance; /* negative: the bits must match */
    const char *group;
    int side; /* the file being walked */
    lk_status status;
    int64_t tensors, differing;
    double largest;
} comparison;

typedef struct {
    lk_shape shape;
    hid_t type; /* as it lies in `values` */
    char *values;
} array;

typedef struct {
    int64_t count;     /* of elements past the tolerance */
    int64_t worst;     /* the element that differs most; -1 if all bits match */
    double largest;    /* infinite where just one value is NaN */
    double value[2];   /* at `worst` */
    double squares[2]; /* of the first array, and of the differences */
} distance;

static lk_status read_array(const comparison *c, int side, const char *name, array *out) {
    const char *path = c->path[side];
    lk_text shown = command_printable(name);
    LK_H5_SCOPED dataset = H5Dopen2(c->file[side], name, H5P_DEFAULT);
    if (dataset < 0)
        return lk_h5_fail(LK_BAD_INPUT, "%s: cannot read %s", path, shown.text);
    if (lk_h5_shape(dataset, &out->shape) != LK_OK)
        return lk_fail(LK_BAD_INPUT, "%s: %s: %s", path, shown.text, lk_error());
    LK_H5_SCOPED stored = H5Dget_type(dataset);
    out->type = H5Tcopy(stored);
    H5T_class_t kind = H5Tget_class(out->type);
    size_t count = (size_t)lk_shape_count(out->shape), size = H5Tget_size(out->type);
    if ((kind != H5T_FLOAT && kind != H5T_INTEGER) || size > MAX_ELEMENT_BYTES)
        return lk_fail(LK_BAD_INPUT, "%s: %s does not hold numbers", path, shown.text);
    hsize_t file_bytes = 0;
    H5Fget_filesize(c->file[side], &file_bytes);
    if (count / MAX_COMPRESSION > file_bytes / size)
        return lk_fail(LK_BAD_INPUT, "%s is too small to hold %s of shape %s", path, shown.text,
                       lk_shape_text(out->shape).text);
    if (H5Tget_order(out->type) == H5T_ORDER_BE)
        H5Tset_order(out->type, H5T_ORDER_LE);
    out->values = command_allocate(count, size);
    if (H5Dread(dataset, out->type, H5S_ALL, H5S_ALL, H5P_DEFAULT, out->values) < 0)
        return lk_h5_fail(LK_BAD_INPUT, "%s: cannot read %s", path, shown.text);
    return LK_OK;
}

static void note_difference(distance *d, int64_t element, double a, double b, double tolerance) {
    double apart = isnan(a) != isnan(b) ? INFINITY : isnan(a) || a == b ? 0 : fabs(a - b);
    d->count += apart > tolerance;
    d->squares[1] += apart * apart;
    if (d->worst >= 0 && apart <= d->largest)
        return;
    d->worst = element;
    d->largest = apart;
    d->value[0] = a;
    d->value[1] = b;
}

/* The arrays have one shape and one type. */
static distance measure(const array pair[2], double tolerance) {
    static double numbers[2][BLOCK * MAX_ELEMENT_BYTES / sizeof(double)];
    distance d = {.worst = -1};
    int64_t total = lk_shape_count(pair[0].shape), size = (int64_t)H5Tget_size(pair[0].type);
    if (memcmp(pair[0].values, pair[1].values, (size_t)(total * size)) == 0)
        return d;
    for (int64_t first = 0; first < total; first += BLOCK) {
        int64_t count = lk_min64(BLOCK, total - first);
        const char *bits[2] = {pair[0].values + first * size, pair[1].values + first * size};
        for (int side = 0; side < 2; side++) {
            memcpy(numbers[side], bits[side], (size_t)(count * size));
            H5Tconvert(pair[side].type, H5T_NATIVE_DOUBLE, (size_t)count, numbers[side], NULL,
                       H5P_DEFAULT);
        }
        for (int64_t i = 0; i < count; i++) {
            d.squares[0] += numbers[0][i] * numbers[0][i];
            if (memcmp(bits[0] + i * size, bits[1] + i * size, (size_t)size) != 0)
                note_difference(&d, first + i, numbers[0][i], numbers[1][i], tolerance);
        }
    }
    return d;
}

static lk_text index_text(lk_shape shape, int64_t element) {
    lk_shape index = shape;
    for (int axis = shape.ndim - 1; axis >= 0; axis--) {
        index.size[axis] = element % shape.size[axis];
        element /= shape.size[axis];
    }
    return lk_shape_text(index);
}

static lk_text describe(const array *tensor) {
    const char *kind = H5Tget_class(tensor->type) == H5T_FLOAT     ? "float"
                       : H5Tget_sign(tensor->type) == H5T_SGN_NONE ? "uint"
                                                                   : "int";
    lk_text out;
    snprintf(out.text, sizeof out.text, "%s%zu %.160s", kind, 8 * H5Tget_size(tensor->type),
             lk_shape_text(tensor->shape).text);
    return out;
}

static void compare_arrays(comparison *c, const char *name, const array pair[2]) {
    if (!lk_shape_equal(pair[0].shape, pair[1].shape) ||
        H5Tequal(pair[0].type, pair[1].type) <= 0) {
        c->differing++;
        printf("%s: %s against %s\n", name, describe(&pair[0]).text, describe(&pair[1]).text);
        return;
    }
    distance d = measure(pair, c->tolerance);
    c->largest = fmax(c->largest, d.largest);
    if (d.count == 0)
        return;
    c->differing++;
    printf("%s: %" PRId64 " of %" PRId64 " differ, most by %.3g at %s (%.9g against %.9g)", name,
           d.count, lk_shape_count(pair[0].shape), d.largest,
           index_text(pair[0].shape, d.worst).text, d.value[0], d.value[1]);
    double relative = sqrt(d.squares[1] / d.squares[0]);
    if (isfinite(relative))
        printf("; relative norm %.3g", relative);
    putchar('\n');
}

static bool is_group(hid_t file, const char *name) {
    LK_H5_SCOPED group = H5Gopen2(file, name, H5P_DEFAULT);
    return group >= 0;
}

/* `name` is in the file being walked. Tensors that both have are compared in the first walk. */
static lk_status compare_tensor(comparison *c, const char *name) {
    hid_t other = c->file[1 - c->side];
    if (!lk_h5_exists(other, name) || is_group(other, name)) {
        c->tensors++;
        c->differing++;
        printf("%s: only in %s\n", command_printable(name).text, c->path[c->side]);
        return LK_OK;
    }
    if (c->side == 1)
        return LK_OK;
    c->tensors++;
    array pair[2] = {{.type = H5I_INVALID_HID}, {.type = H5I_INVALID_HID}};
    lk_status status = read_array(c, 0, name, &pair[0]);
    if (status == LK_OK)
        status = read_array(c, 1, name, &pair[1]);
    if (status == LK_OK)
        compare_arrays(c, command_printable(name).text, pair);
    for (int side = 0; side < 2; side++) {
        lk_h5_close(&pair[side].type);
        free(pair[side].values);
    }
    return status;
}

static herr_t visit_link(hid_t group, const char *link, const H5L_info_t *info, void *context) {
    (void)info;
    comparison *c = context;
    char *name = command_format("%s/%s", c->group, link);
    if (!is_group(group, link))
        c->status = compare_tensor(c, name);
    free(name);
    return c->status == LK_OK ? 0 : -1;
}

static lk_status compare_group(comparison *c, const char *group) {
    c->group = group;
    for (c->side = 0; c->side < 2; c->side++) {
        hid_t file = c->file[c->side];
        htri_t exists = H5Lexists(file, group, H5P_DEFAULT);
        if (exists < 0 || (exists && H5Lvisit_by_name(file, group, H5_INDEX_NAME, H5_ITER_INC,
                                                      visit_link, c, H5P_DEFAULT) < 0))
            return c->status != LK_OK
                       ? c->status
                       : lk_h5_fail(LK_BAD_INPUT, "%s: cannot read %s", c->path[c->side], group);
    }
    return LK_OK;
}

static lk_status summarise(const comparison *c) {
    int64_t step[2];
    if (c->tensors == 0)
        return lk_fail(LK_BAD_INPUT, "%s and %s hold no tensors", c->path[0], c->path[1]);
    if (lk_h5_get_integer(c->file[0], "step", &step[0]) &&
        lk_h5_get_integer(c->file[1], "step", &step[1]) && step[0] != step[1])
        printf("the files are from steps %" PRId64 " and %" PRId64 "\n", step[0], step[1]);
    if (c->differing > 0)
        printf("%" PRId64 " of %" PRId64 " tensors differ", c->differing, c->tensors);
    else if (c->tolerance >= 0)
        printf("all %" PRId64 " tensors agree within %g", c->tensors, c->tolerance);
    else
        printf("all %" PRId64 " tensors are identical", c->tensors);
    if (c->largest > 0)
        printf("; the largest difference is %.3g", c->largest);
    putchar('\n');
    lk_error_clear(); /* a difference is a result, and needs no message */
    return c->differing > 0 ? LK_FAILED : LK_OK;
}

static hid_t open_checkpoint(const char *path) {
    hid_t file = lk_h5_open(path);
    if (file < 0 || is_group(file, "model"))
        return file;
    lk_h5_close(&file);
    lk_fail(LK_BAD_INPUT, "%s is no checkpoint: it has no group /model", path);
    return H5I_INVALID_HID;
}

lk_status diff_command(int argc, char **argv) {
    comparison c = {.tolerance = -1};
    bool model_only = false;
    const command_option options[] = {
        {"tolerance", "T", "let values differ by up to T (otherwise all bits must match)",
         .number = &c.tolerance, .low = 0, .high = 1e300},
        {"model-only", NULL, "leave out the optimizer's state", .on = &model_only},
        {0}};
    const command_syntax syntax = {
        "A.h5 B.h5 [flags]",
        "Compares the model and optimizer tensors of two checkpoints, and says which differ and\n"
        "by how much. The exit status is 0 if none does, 1 if some do, and 2 if a file is bad.",
        options, 2, 2};
    command_operands files;
    LK_TRY(command_parse(&syntax, argc, argv, &files));

    LK_H5_QUIET;
    const lk_path paths[] = {lk_run_model(files.items[0]), lk_run_model(files.items[1])};
    LK_H5_SCOPED first = open_checkpoint(paths[0].text);
    LK_H5_SCOPED second = first < 0 ? H5I_INVALID_HID : open_checkpoint(paths[1].text);
    if (second < 0)
        return LK_BAD_INPUT;
    for (int side = 0; side < 2; side++) {
        c.path[side] = paths[side].text;
        c.file[side] = side == 0 ? first : second;
    }
    LK_TRY(compare_group(&c, "/model"));
    if (!model_only)
        LK_TRY(compare_group(&c, "/optimizer"));
    return summarise(&c);
}
