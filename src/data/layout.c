#include "src/data/layout.h"

#include "src/data/roles.h"

#include <inttypes.h>
#include <string.h>

lk_shape lk_common_ending(lk_shape a, lk_shape b) {
    int count = 0;
    while (count < a.ndim && count < b.ndim &&
           a.size[a.ndim - 1 - count] == b.size[b.ndim - 1 - count])
        count++;
    lk_shape ending = {count, {0}};
    memcpy(ending.size, a.size + a.ndim - count, (size_t)count * sizeof *a.size);
    return ending;
}

bool lk_shape_ends_with(lk_shape shape, lk_shape ending) {
    return lk_common_ending(shape, ending).ndim == ending.ndim;
}

static int axis_of(lk_shape shape, int counted) {
    return shape.ndim == 1 ? 0 : counted < 0 ? counted + shape.ndim : counted;
}

/* -1 if it has no such axis. */
static int64_t size_along(lk_shape shape, int counted) {
    int axis = axis_of(shape, counted);
    return axis >= 0 && axis < shape.ndim ? shape.size[axis] : -1;
}

/* Labels come as N, 1 x N or N x 1, whichever way the inputs lie. */
static bool is_vector_of(lk_shape shape, int64_t steps) {
    for (int axis = 0; axis < shape.ndim; axis++)
        if (shape.size[axis] == steps)
            return lk_shape_count(shape) == steps;
    return false;
}

static bool has_steps(lk_shape shape, int counted, int64_t steps) {
    return size_along(shape, counted) == steps || is_vector_of(shape, steps);
}

static bool rows_lie_along(const lk_catalog *catalog, const lk_part *part, int counted) {
    int64_t steps = 0;
    for (const lk_array *array = part->array; array < part->array + catalog->columns; array++) {
        if (lk_shape_count(array->shape) == 1)
            continue;
        steps = steps ? steps : size_along(array->shape, counted);
        if (steps < 2 || !has_steps(array->shape, counted, steps))
            return false;
    }
    return steps > 0;
}

/* MATLAB's rows are the last axis here. A v7.3 file keeps the first axis if that fits. */
static void choose_matlab_axis(lk_catalog *catalog, const lk_part *part) {
    int version = part->array->matlab_version;
    if (version && catalog->sample_axis == 0 && !json_object_get(catalog->model_schema, "matlab") &&
        rows_lie_along(catalog, part, -1) && (version == 5 || !rows_lie_along(catalog, part, 0)))
        catalog->sample_axis = -1;
}

/* Without leading axes of length 1, such as the single time of a field that never changes. */
static lk_shape static_step(lk_shape shape) {
    while (shape.ndim > 0 && shape.size[0] == 1)
        memmove(shape.size, shape.size + 1, (size_t)--shape.ndim * sizeof *shape.size);
    return shape;
}

/* Whether `own` lacks the rows of `series`, and otherwise has only axes of it. */
static bool is_static_beside(const lk_axes *own, const lk_axes *series, int counted) {
    int64_t steps = size_along(series->shape, counted);
    int row_axis = axis_of(series->shape, counted);
    if (steps < 1 || (steps == 1 && own->shape.ndim >= series->shape.ndim))
        return false;
    bool by_name = own->named && series->named;
    for (int axis = 0; by_name && axis < own->shape.ndim; axis++) {
        int shared = lk_axes_find(series, &own->axis[axis]);
        if (shared == row_axis && (own->shape.size[axis] > 1 || steps == 1))
            return false;
        by_name = shared >= 0 || own->shape.size[axis] == 1;
    }
    lk_shape step = static_step(own->shape);
    return by_name ||
           (!has_steps(own->shape, counted, steps) &&
            lk_common_ending(step, lk_step_of(series->shape, row_axis)).ndim == step.ndim);
}

static void find_static_columns(lk_catalog *catalog, const lk_axes *axes) {
    for (int column = 0; column < catalog->columns; column++) {
        lk_column *own = &catalog->column[column];
        for (int other = 0; other < catalog->columns && own->end == 1 && !own->is_static; other++) {
            /* A target is no measure for the only input, which more likely lies the wrong way. */
            bool is_measure = false;
            for (const lk_field *f = catalog->field; f < catalog->field + catalog->fields; f++)
                is_measure |= f->column == other && !f->is_target;
            own->is_static = is_measure && other != column && !own->is_target &&
                             is_static_beside(&axes[column], &axes[other], catalog->sample_axis);
        }
    }
    while (catalog->column[catalog->leader].is_static && catalog->leader + 1 < catalog->columns)
        catalog->leader++;
}

/* `steps` is what the leading array has, or -1 for that array itself. */
static lk_status choose_axis(lk_array *array, int wanted, int64_t steps) {
    if (array->shape.ndim == 0)
        return lk_fail(LK_BAD_INPUT, "is one number, with no axis of rows");
    array->axis = axis_of(array->shape, wanted);
    for (int axis = 0; axis < array->shape.ndim && is_vector_of(array->shape, steps); axis++)
        if (array->shape.size[axis] == steps)
            array->axis = axis;
    if (array->axis < 0 || array->axis >= array->shape.ndim)
        return lk_fail(LK_BAD_INPUT, "has no sample axis %d", wanted);
    return LK_OK;
}

static lk_status size_step(const lk_catalog *catalog, lk_part *part, int column) {
    lk_array *array = &part->array[column];
    bool is_static = catalog->column[column].is_static;
    array->axis = LK_NO_AXIS;
    int64_t steps = column == catalog->leader ? -1 : lk_array_steps(&part->array[catalog->leader]);
    LK_TRY(is_static ? LK_OK : choose_axis(array, catalog->sample_axis, steps));
    lk_shape step = is_static ? static_step(array->shape) : lk_step_of(array->shape, array->axis);
    int64_t values = lk_shape_count(step);
    if (values < 1 || values > LK_MAX_ROW_VALUES)
        return lk_fail(LK_BAD_INPUT, "does not have 1 to %d values in a row", LK_MAX_ROW_VALUES);
    if (lk_array_steps(array) > LK_MAX_ROWS || lk_shape_count(array->shape) > LK_MAX_ROWS * 64)
        return lk_fail(LK_BAD_INPUT, "is past the limit of 2^40 rows or 2^46 values");
    for (int i = 0; i < step.ndim; i++)
        lk_array_add_to_view(array,
                             is_static ? array->shape.ndim - step.ndim + i : i + (i >= array->axis),
                             step.size[i]);
    lk_array_set_step(array, step);
    return LK_OK;
}

static lk_status check_rows(const lk_catalog *catalog, lk_part *part, int column) {
    const lk_array *array = &part->array[column], *leader = &part->array[catalog->leader];
    lk_array_name name = lk_name_in_part(catalog, part, column);
    if (size_step(catalog, part, column) != LK_OK)
        return lk_fail(LK_BAD_INPUT, "%s: %s, of shape %s, %s", array->file->path, name.text,
                       lk_shape_text(array->shape).text, lk_error());
    if (array->axis == LK_NO_AXIS || lk_array_steps(array) == lk_array_steps(leader))
        return LK_OK;
    bool apart = array->file != leader->file;
    return lk_fail(LK_BAD_INPUT,
                   "%s: %s has %" PRId64 " rows but %s%s%s has %" PRId64 " (shapes %s and %s; "
                   "--sample-axis says which axis holds the rows)",
                   leader->file->path, lk_name_in_part(catalog, part, catalog->leader).text,
                   lk_array_steps(leader), name.text, apart ? " in " : "",
                   apart ? array->file->path : "", lk_array_steps(array),
                   lk_shape_text(leader->shape).text, lk_shape_text(array->shape).text);
}

/* Arrays with fewer axes than the largest, such as a surface beside levels, have no channels. */
static lk_status move_channels(const lk_catalog *catalog, lk_part *part) {
    const lk_array *largest = &part->array[catalog->leader];
    for (const lk_array *array = part->array; array < part->array + catalog->columns; array++)
        largest =
            array->axis != LK_NO_AXIS && array->shape.ndim > largest->shape.ndim ? array : largest;
    int axis = axis_of(largest->shape, catalog->channel_axis);
    if (axis < 0 || axis >= largest->shape.ndim || axis == largest->axis)
        return lk_fail(LK_BAD_INPUT, "%s: --channel-axis %d is no axis of a row of %s",
                       largest->file->path, catalog->channel_axis,
                       lk_shape_text(largest->shape).text);
    axis -= axis > largest->axis;
    int ndim = largest->step.ndim;
    for (lk_array *array = part->array; array < part->array + catalog->columns; array++) {
        if (array->step.ndim != ndim)
            continue;
        lk_array stored = *array;
        array->has_channel_axis = true;
        array->view.ndim = 0;
        for (int i = 0; i < ndim; i++) {
            int from = i == 0 ? axis : i - (i <= axis);
            lk_array_add_to_view(array, stored.view_source[from], stored.view.size[from]);
        }
        lk_array_set_step(array, array->view);
    }
    return LK_OK;
}

/* The axes that the inputs share, but for those that may be spread over them. `*series` is the
 * column with the most axes. */
static lk_shape find_grid(const lk_catalog *catalog, const lk_part *part, int *series) {
    lk_shape grid = {0};
    *series = -1;
    for (const lk_field *field = catalog->field; field < catalog->field + catalog->fields;
         field++) {
        const lk_array *array = &part->array[field->column];
        if (field->is_target || field->is_spread ||
            (array->axis == LK_NO_AXIS && array->step.ndim < 2))
            continue;
        grid = *series < 0 ? array->step : lk_common_ending(grid, array->step);
        if (*series < 0 || array->shape.ndim > part->array[*series].shape.ndim)
            *series = field->column;
    }
    if (catalog->channel_axis && grid.ndim > 0 && grid.ndim == part->array[*series].step.ndim)
        memmove(grid.size, grid.size + 1, (size_t)--grid.ndim * sizeof *grid.size);
    return grid;
}

/* The axis of the grid that a column's step lies along; any, for a single number. Or negative. */
static int place_on_grid(const lk_catalog *catalog, const lk_part *part, const lk_axes *axes,
                         int column, int series, lk_shape grid) {
    const lk_array *array = &part->array[column];
    if (grid.ndim == 0 || lk_shape_count(array->step) == 1)
        return grid.ndim - 1;
    if (array->step.ndim > 1 || catalog->channel_axis || part->array[series].axis != 0)
        return -1;
    int named = lk_axes_find(&axes[series], &axes[column].axis[array->shape.ndim - 1]);
    int along = grid.ndim - 1 - (named < 0 ? 0 : axes[series].shape.ndim - 1 - named);
    return along >= 0 && grid.size[along] == array->step.size[0] ? along : -1;
}

/* Beside fields on a grid, a static number or one of the grid's coordinates becomes a channel. One
 * that changes with the rows does so only as NAME@grid, since models exist that take it flat. */
static lk_status spread_over_grid(const lk_catalog *catalog, lk_part *part, const lk_axes *axes) {
    int series;
    lk_shape grid = find_grid(catalog, part, &series);
    for (int column = 0; column < catalog->columns; column++) {
        lk_array *array = &part->array[column];
        bool asked = catalog->column[column].is_spread;
        if (!asked && (array->axis != LK_NO_AXIS || grid.ndim < 2))
            continue;
        int along = place_on_grid(catalog, part, axes, column, series, grid);
        if (along < 0 && asked)
            return lk_fail(LK_BAD_INPUT,
                           "%s: %s@grid has rows of %s, but needs one number or one axis of a grid "
                           "that all other inputs share",
                           array->file->path, catalog->column[column].name,
                           lk_shape_text(array->step).text);
        if (along < 0)
            continue;
        int own = lk_shape_count(array->step) > 1 ? array->view_source[0] : LK_NO_AXIS;
        array->view.ndim = 0;
        for (int axis = 0; axis < grid.ndim; axis++)
            lk_array_add_to_view(array, axis == along ? own : LK_NO_AXIS, grid.size[axis]);
        lk_array_set_step(array, grid);
    }
    return LK_OK;
}

static void warn_of_flattening(lk_catalog *catalog) {
    const char *single = NULL, *gridded = NULL;
    for (const lk_field *field = catalog->field;
         field < catalog->field + catalog->fields && !field->is_target; field++) {
        const lk_array *array = &catalog->part->array[field->column];
        if (lk_shape_count(array->step) == 1 && array->axis != LK_NO_AXIS)
            single = catalog->column[field->column].name;
        else if (array->step.ndim >= 2)
            gridded = catalog->column[field->column].name;
    }
    if (single && gridded && !catalog->model_schema)
        lk_warnings_add(
            &catalog->warnings,
            "%.200s is one number a row, so the grid of %.200s is flattened; to make it "
            "a channel, add @grid to it in --x",
            single, gridded);
}

static lk_status compare_with_first(const lk_catalog *catalog, const lk_part *part, int column) {
    const lk_array *array = &part->array[column], *first = &catalog->part->array[column];
    bool single = lk_shape_count(array->step) == 1 && lk_shape_count(first->step) == 1;
    if (single || lk_shape_equal(array->step, first->step))
        return LK_OK;
    return lk_fail(LK_BAD_INPUT, "%s: a row of %s is %s, but a row of %s in %s is %s",
                   array->file->path, lk_name_in_part(catalog, part, column).text,
                   lk_shape_text(array->step).text,
                   lk_name_in_part(catalog, catalog->part, column).text, first->file->path,
                   lk_shape_text(first->step).text);
}

static lk_status lay_out_rows(lk_catalog *catalog, const lk_dataset_options *options, lk_part *part,
                              const lk_axes *axes) {
    if (part == catalog->part)
        find_static_columns(catalog, axes);
    for (int column = 0; column < catalog->columns; column++)
        LK_TRY(check_rows(catalog, part, column));
    LK_TRY(catalog->channel_axis ? move_channels(catalog, part) : LK_OK);
    LK_TRY(options->input_fields ? LK_OK : spread_over_grid(catalog, part, axes));
    int series;
    if (part == catalog->part)
        catalog->grid = find_grid(catalog, part, &series);
    return LK_OK;
}

lk_status lk_layout_part(lk_catalog *catalog, const lk_dataset_options *options, lk_part *part,
                         const lk_axes *axes) {
    if (part == catalog->part && !options->has_time_axis)
        choose_matlab_axis(catalog, part);
    LK_TRY(part == catalog->part ? lk_roles_choose(catalog, options, axes) : LK_OK);
    LK_TRY(catalog->has_roles ? lk_roles_apply(catalog, options, part)
                              : lay_out_rows(catalog, options, part, axes));
    if (!options->input_fields && part == catalog->part)
        warn_of_flattening(catalog);
    for (int column = 0; column < catalog->columns; column++) {
        lk_array *array = &part->array[column];
        if (array->axis != LK_NO_AXIS && options->time_stride > 1)
            array->skipped[array->axis] = (int32_t)options->time_stride - 1;
        LK_TRY(compare_with_first(catalog, part, column));
    }
    return LK_OK;
}
