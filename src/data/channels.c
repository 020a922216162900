#include "src/data/channels.h"

#include "src/data/conventions.h"
#include "src/data/layout.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_CHANNELS = 1 << 20 };

/* Of entry `index` of the array's view. `role` is 0 for components. */
static void read_axis(lk_axis_record *record, const lk_array *array, const lk_axes *axes, int index,
                      char role) {
    int axis = array->view_source[index];
    lk_text name = role ? lk_coordinate_of(axes, axis, role) : axes->axis[axis].name;
    free(record->values);
    *record = lk_axis_record_of(axes->source, name.text, role ? (char[]){role, '\0'} : "component");
    record->values = lk_coordinates_read(axes->source, name.text, axes->shape.size[axis], NULL);
    for (int64_t i = 0; record->values && i < array->view.size[index]; i++)
        record->values[i] = record->values[i * (array->skipped[axis] + 1)];
}

/* Those of its step's axes that lie before the grid. */
static int64_t count_components(const lk_catalog *catalog, const lk_column *column,
                                const lk_array *array) {
    lk_shape step = array->step;
    int64_t count = 1;
    for (int axis = 0; catalog->has_roles && column->roles[axis]; axis++)
        count *= column->roles[axis] == 'c' ? array->shape.size[axis] : 1;
    if (catalog->has_roles)
        return count;
    if (catalog->grid.ndim > 0 && lk_shape_ends_with(step, catalog->grid))
        return lk_shape_count(step) / lk_shape_count(catalog->grid);
    return array->has_channel_axis ? step.size[0] : 1;
}

void lk_channels_survey(lk_catalog *catalog, const lk_axes *axes) {
    int grid_axes = catalog->grid.ndim <= 3 ? catalog->grid.ndim : 0;
    const char *roles = catalog->has_roles ? catalog->grid_roles : "xyz";
    for (int turn = -1; turn < catalog->columns; turn++) {
        int i = turn < 0 ? catalog->leader : turn;
        lk_column *column = &catalog->column[i];
        const lk_array *array = &catalog->part->array[i];
        column->units = axes[i].units;
        column->dataset = axes[i].dataset;
        column->file = array->file;
        column->components = count_components(catalog, column, array);
        if (column->components > 1 && array->view.size[0] == column->components &&
            array->view_source[0] != LK_NO_AXIS)
            read_axis(&column->component_axis, array, &axes[i], 0, 0);
        for (int k = 0; k < grid_axes && lk_shape_ends_with(array->view, catalog->grid); k++) {
            int index = array->view.ndim - grid_axes + k;
            if (!catalog->grid_axis[k].name.text[0] && array->view_source[index] != LK_NO_AXIS)
                read_axis(&catalog->grid_axis[k], array, &axes[i], index, roles[k]);
        }
    }
}

static const char *or_null(const lk_text *text) {
    return text->text[0] ? text->text : NULL;
}

static lk_axis_info describe_axis(const lk_axis_record *record, const char *otherwise,
                                  int64_t size) {
    return (lk_axis_info){record->name.text[0] ? record->name.text : otherwise,
                          or_null(&record->units), or_null(&record->calendar), size,
                          record->values};
}

static lk_status list_channels(lk_catalog *catalog, lk_named_field *named) {
    const lk_field *first = catalog->field, *end;
    while (&catalog->named[first->named] != named)
        first++;
    int64_t count = 0;
    for (end = first; end < catalog->field + catalog->fields && end->named == first->named; end++)
        count += end->length * catalog->column[end->column].components;
    if (first->is_index || count > MAX_CHANNELS)
        return LK_OK;
    lk_channel *channel = lk_allocate((size_t)count * 2, sizeof *channel);
    if (!(named->info.channels = channel))
        return lk_error_status();
    named->info.channel_count = named->marks_gaps ? 2 * count : count;
    for (int marks = 0; marks <= named->marks_gaps; marks++)
        for (const lk_field *field = first; field < end; field++) {
            const lk_column *column = &catalog->column[field->column];
            int64_t components = column->components;
            int64_t values = field->values / field->length / components;
            /* Marks may have doubled an axis of the grid, or components have its sizes by chance.
             */
            if (values != lk_shape_count(catalog->grid) ||
                !lk_shape_ends_with(named->info.shape, catalog->grid))
                named->info.grid_axes = 0;
            for (int64_t i = 0; i < field->length * components; i++)
                *channel++ =
                    (lk_channel){.variable = column->name,
                                 .units = or_null(&column->units),
                                 .file = column->file->path,
                                 .dataset = column->dataset.text,
                                 .step = field->start + i / components,
                                 .component = i % components,
                                 .components = components,
                                 .component_axis = components > 1 ? &column->component_info : NULL,
                                 .place = marks * named->values + field->place + i * values,
                                 .values = values,
                                 .is_static = column->is_static,
                                 .is_mark = marks};
        }
    return LK_OK;
}

lk_status lk_channels_describe(lk_catalog *catalog, lk_dataset_info *info) {
    static const char *const names[] = {"x", "y", "z"};
    for (lk_column *column = catalog->column; column < catalog->column + catalog->columns; column++)
        column->component_info =
            describe_axis(&column->component_axis, "component", column->components);
    for (int i = 0; i < catalog->names; i++)
        LK_TRY(list_channels(catalog, &catalog->named[i]));
    info->grid_axes = catalog->grid.ndim <= 3 ? catalog->grid.ndim : 0;
    for (int k = 0; k < info->grid_axes; k++)
        info->grid[k] = describe_axis(&catalog->grid_axis[k], names[k], catalog->grid.size[k]);
    info->time = describe_axis(&catalog->time, "time", 0);
    info->advance = catalog->advance;
    return LK_OK;
}
