/* Predictions as NetCDF-4, which is HDF5 with a dimension scale for every axis: a variable for each
 * that is predicted, with the names, units, coordinates and times of the data. */
#include "src/data/source.h"
#include "tools/lockstep/input.h"
#include "tools/lockstep/output.h"
#include "tools/lockstep/rollout.h"

#include <hdf5_hl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { TIMES_AT_ONCE = 1 << 16 };

/* Dimensions, in order. Their handles are those of the scales. */
typedef struct {
    int count;
    hid_t scale[LK_MAX_AXES];
    lk_shape shape;
} dimensions;

typedef struct {
    predict_output base;
    const predict_job *job;
    const predict_input *input;
    const lk_dataset_info *data;
    const lk_field_info *y;
    int64_t calls, advance;
    int64_t origin, shift;      /* a model's step plus `shift` is the data's */
    int64_t *steps, step_count; /* those that one call predicts, rising */
    bool has_leads;
    lk_replacement replacement;
    hid_t file, *variable; /* by channel */
    hid_t *open;           /* every dataset */
    size_t open_count;
    dimensions leading, grid;
    char *coordinates; /* CF's list of those that are no dimension */
    lk_status status;
} netcdf_output;

static void note(netcdf_output *out, bool failed) {
    if (failed && out->status == LK_OK)
        out->status = lk_h5_fail(LK_FAILED, "cannot write %s", out->job->output);
}

static void set_text(netcdf_output *out, hid_t object, const char *name, const char *text) {
    if (text && *text && H5Aexists(object, name) == 0)
        note(out, lk_h5_set_text(object, name, text) != LK_OK);
}

/* The last part of `wanted`, as a name that NetCDF allows and the file does not have yet. */
static lk_text new_name(const netcdf_output *out, const char *wanted) {
    lk_text name;
    wanted = path_name(wanted);
    int length = snprintf(name.text, 160, "%s", *wanted ? wanted : "_");
    length = (int)lk_min64(length, 159);
    for (char *c = name.text; *c; c++)
        if ((unsigned char)*c <= ' ' || *c == 127 ||
            (c == name.text && strchr("!\"#$%&'()*+,-.:;<=>?@[\\]^`{|}~", *c)))
            *c = '_';
    for (int i = 2; H5Lexists(out->file, name.text, H5P_DEFAULT) > 0; i++)
        snprintf(name.text + length, sizeof name.text - (size_t)length, "_%d", i);
    return name;
}

/* Values that are never written are missing. */
static hid_t new_variable(netcdf_output *out, const char *name, hid_t type,
                          const dimensions *along) {
    hsize_t sizes[LK_MAX_AXES];
    for (int axis = 0; axis < along->shape.ndim; axis++)
        sizes[axis] = (hsize_t)along->shape.size[axis];
    LK_H5_SCOPED space = H5Screate_simple(along->shape.ndim, sizes, NULL);
    LK_H5_SCOPED creation = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_obj_track_times(creation, false);
    bool may_have_gaps = along->count > 0 && H5Tget_class(type) == H5T_FLOAT;
    if (may_have_gaps)
        H5Pset_fill_value(creation, H5T_NATIVE_DOUBLE, &(double){NAN});
    hid_t dataset = H5Dcreate2(out->file, name, type, space, H5P_DEFAULT, creation, H5P_DEFAULT);
    note(out, dataset < 0);
    out->open = command_resize(out->open, out->open_count + 1, sizeof *out->open);
    out->open[out->open_count++] = dataset;
    for (int axis = 0; axis < along->count; axis++)
        note(out, H5DSattach_scale(dataset, along->scale[axis], (unsigned)axis) < 0);
    if (may_have_gaps)
        note(out, (H5Tget_size(type) == sizeof(float)
                       ? H5LTset_attribute_float(out->file, name, "_FillValue", &(float){NAN}, 1)
                       : H5LTset_attribute_double(out->file, name, "_FillValue", &(double){NAN},
                                                  1)) < 0);
    return dataset;
}

static void append(dimensions *list, hid_t scale, int64_t size) {
    list->scale[list->count++] = scale;
    list->shape.size[list->shape.ndim++] = size;
}

static hid_t new_dimension(netcdf_output *out, const char *wanted, int64_t size, hid_t type,
                           bool has_values) {
    lk_text name = new_name(out, wanted);
    hid_t scale = new_variable(out, name.text, type, &(dimensions){.shape = LK_SHAPE(size)});
    if (!has_values) /* the words by which netCDF-C knows such a one */
        snprintf(name.text, sizeof name.text,
                 "This is a netCDF dimension but not a netCDF variable.%10lld", (long long)size);
    note(out, H5DSset_scale(scale, name.text) < 0);
    return scale;
}

static hid_t new_coordinate(netcdf_output *out, const char *wanted, hid_t type,
                            const dimensions *along) {
    lk_text name = new_name(out, wanted);
    char *list = command_format("%s%s%s", out->coordinates ? out->coordinates : "",
                                out->coordinates ? " " : "", name.text);
    free(out->coordinates);
    out->coordinates = list;
    return new_variable(out, name.text, type, along);
}

/* What a dataset of the input says of itself, as far as that holds for a prediction. */
static void copy_attributes(netcdf_output *out, hid_t to, const lk_source *source,
                            const char *name) {
    static const char *const keys[] = {"units", "standard_name", "long_name", "axis", "positive"};
    LK_H5_SCOPED from = H5Dopen2(source->file, name, H5P_DEFAULT);
    for (size_t i = 0; from >= 0 && i < LK_LENGTH(keys); i++) {
        char *text = lk_h5_get_text(from, keys[i]);
        set_text(out, to, keys[i], text);
        free(text);
    }
}

/* Several variables may have one axis, such as levels. */
static hid_t dimension_for(netcdf_output *out, const lk_axis_info *axis, const lk_source *source) {
    for (size_t i = 0; i < out->open_count; i++) {
        lk_text name = {""};
        lk_shape shape;
        H5Iget_name(out->open[i], name.text, sizeof name.text);
        if (!strcmp(name.text + 1, axis->name) && H5DSis_scale(out->open[i]) > 0 &&
            lk_h5_shape(out->open[i], &shape) == LK_OK && shape.size[0] == axis->size)
            return out->open[i];
    }
    hid_t scale = new_dimension(out, axis->name, axis->size, H5T_NATIVE_DOUBLE, axis->values);
    if (!axis->values)
        return scale;
    note(out, predict_write_rows(scale, H5T_NATIVE_DOUBLE, 0, axis->size, axis->values) != LK_OK);
    set_text(out, scale, "units", axis->units);
    copy_attributes(out, scale, source, axis->name);
    return scale;
}

/* The step of the data, from a window's first, of each lead. */
static int64_t step_of(const netcdf_output *out, int64_t lead) {
    return out->steps[lead % out->step_count] + lead / out->step_count * out->advance + out->shift;
}

/* The time by which a window goes: of its last input, or without leads of what it predicts. */
static int64_t naming_step(const netcdf_output *out) {
    return out->has_leads ? out->origin + out->shift : step_of(out, 0);
}

static int64_t step_reach(const netcdf_output *out) {
    return lk_max64(step_of(out, out->calls * out->step_count - 1), naming_step(out)) + 1;
}

/* Whether time alone tells the windows apart. */
static bool times_rise(netcdf_output *out, bool *has_times, bool *has_trajectories) {
    double *times = command_allocate((size_t)step_reach(out), sizeof *times), last = -INFINITY;
    bool rise = true;
    for (int64_t row = 0; out->status == LK_OK && row < out->input->rows; row++) {
        lk_time_window window = {0};
        out->status = lk_dataset_window(out->input->dataset, LK_TRAIN, row, &window,
                                        naming_step(out) + 1, times);
        rise &= times[naming_step(out)] > last;
        last = times[naming_step(out)];
        *has_times &= window.has_times;
        *has_trajectories |= window.trajectory > 0;
    }
    free(times);
    return rise;
}

/* Each may be negative, for none: [windows], [windows] and [windows, leads]. */
static void write_times(netcdf_output *out, hid_t trajectory, hid_t naming, hid_t valid) {
    int64_t leads = out->calls * out->step_count;
    double *times = command_allocate((size_t)step_reach(out), sizeof *times);
    int64_t most = lk_divide_up(TIMES_AT_ONCE, leads);
    double *block = command_allocate((size_t)(most * (leads + 2)), sizeof *block);
    double *lists[] = {block, block + most, block + 2 * most};
    hid_t datasets[] = {trajectory, naming, valid};
    for (int64_t first = 0; out->status == LK_OK && first < out->input->rows; first += most) {
        int64_t rows = lk_min64(most, out->input->rows - first);
        for (int64_t row = 0; out->status == LK_OK && row < rows; row++) {
            lk_time_window window = {0};
            out->status = lk_dataset_window(out->input->dataset, LK_TRAIN, first + row, &window,
                                            step_reach(out), times);
            lists[0][row] = (double)window.trajectory;
            lists[1][row] = times[naming_step(out)];
            for (int64_t lead = 0; lead < leads; lead++)
                lists[2][row * leads + lead] = times[step_of(out, lead)];
        }
        for (size_t i = 0; i < LK_LENGTH(datasets); i++)
            note(out, datasets[i] >= 0 && predict_write_rows(datasets[i], H5T_NATIVE_DOUBLE, first,
                                                             rows, lists[i]));
    }
    free(times);
    free(block);
}

static void add_leads(netcdf_output *out) {
    int64_t leads = out->calls * out->step_count;
    int64_t *values = command_allocate((size_t)leads, sizeof *values);
    for (int64_t lead = 0; lead < leads; lead++)
        values[lead] = step_of(out, lead) - naming_step(out);
    hid_t scale = new_dimension(out, "lead", leads, H5T_NATIVE_INT64, true);
    note(out, predict_write_rows(scale, H5T_NATIVE_INT64, 0, leads, values) != LK_OK);
    set_text(out, scale, "long_name", "steps after the last input");
    append(&out->leading, scale, leads);
    free(values);
}

static void add_windows(netcdf_output *out) {
    bool has_times = true, has_trajectories = false;
    bool rise = times_rise(out, &has_times, &has_trajectories);
    const lk_axis_info *time = &out->data->time;
    const char *valid_name = has_times ? time->name : "step";
    const char *name = !out->has_leads ? valid_name : has_times ? "init_time" : "init_step";
    hid_t type = has_times ? H5T_NATIVE_DOUBLE : H5T_NATIVE_INT64, trajectory = -1, valid = -1;
    hid_t naming = new_dimension(out, rise ? name : "window", out->input->rows, type, rise);
    append(&out->leading, naming, out->input->rows);
    if (!rise)
        naming = new_coordinate(out, name, type, &out->leading);
    if (!rise && has_trajectories)
        trajectory = new_coordinate(out, "trajectory", H5T_NATIVE_INT64, &out->leading);
    if (out->has_leads) {
        add_leads(out);
        valid = new_coordinate(out, valid_name, type, &out->leading);
    }
    for (int i = 0; has_times && i <= out->has_leads; i++) {
        set_text(out, i ? valid : naming, "units", time->units);
        set_text(out, i ? valid : naming, "calendar", time->calendar);
    }
    write_times(out, trajectory, naming, valid);
}

/* A map of a curved grid's latitudes or longitudes, which lies on the grid's last two axes. */
static void copy_map(netcdf_output *out, const lk_source *source, const char *name) {
    LK_H5_SCOPED from = H5Dopen2(source->file, name, H5P_DEFAULT);
    lk_shape shape;
    if (from < 0 || lk_h5_shape(from, &shape) != LK_OK || shape.ndim != 2)
        return;
    dimensions along = {0};
    for (int axis = out->grid.count - 2; axis < out->grid.count; axis++)
        append(&along, out->grid.scale[axis], out->grid.shape.size[axis]);
    int64_t *size = along.shape.size;
    int64_t stride = lk_max64(
        lk_max64(lk_divide_up(shape.size[0], size[0]), lk_divide_up(shape.size[1], size[1])), 1);
    if (lk_divide_up(shape.size[0], stride) != size[0] ||
        lk_divide_up(shape.size[1], stride) != size[1])
        return;
    LK_H5_SCOPED stored = H5Dget_type(from);
    LK_H5_SCOPED type = lk_memory_type(stored);
    size_t count = (size_t)lk_shape_count(shape);
    double *values =
        command_allocate(count, (size_t)lk_max64(sizeof(double), (int64_t)H5Tget_size(type)));
    hsize_t sizes[] = {(hsize_t)shape.size[0], (hsize_t)shape.size[1]};
    if (lk_source_read(source, from, 2, (hsize_t[]){0, 0}, sizes, values) == LK_OK &&
        H5Tconvert(type, H5T_NATIVE_DOUBLE, count, values, NULL, H5P_DEFAULT) >= 0) {
        double scale = 1, offset = 0, fill = NAN;
        lk_h5_get_number(from, "scale_factor", &scale);
        lk_h5_get_number(from, "add_offset", &offset);
        lk_h5_get_number(from, "_FillValue", &fill);
        for (int64_t i = 0; i < size[0] * size[1]; i++) {
            double value = values[(i / size[1] * shape.size[1] + i % size[1]) * stride];
            values[i] = value == fill ? NAN : value * scale + offset;
        }
        hid_t to = new_coordinate(out, name, H5T_NATIVE_DOUBLE, &along);
        note(out, predict_write_rows(to, H5T_NATIVE_DOUBLE, 0, size[0], values) != LK_OK);
        copy_attributes(out, to, source, name);
    }
    free(values);
}

static void add_grid(netcdf_output *out) {
    const lk_channel *first = out->data->fields[0]->channels;
    LK_SCOPED_SOURCE source = {0};
    if (!first || out->data->grid_axes != out->y->grid_axes)
        return;
    const int64_t *sizes = out->y->shape.size + out->y->shape.ndim - out->y->grid_axes;
    for (int axis = 0; axis < out->y->grid_axes; axis++)
        if (sizes[axis] != out->data->grid[axis].size)
            return;
    if (out->status != LK_OK || (out->status = lk_source_open(&source, first->file)) != LK_OK)
        return;
    for (int axis = 0; axis < out->y->grid_axes; axis++)
        append(&out->grid, dimension_for(out, &out->data->grid[axis], &source), sizes[axis]);
    LK_H5_SCOPED dataset = H5Dopen2(source.file, first->dataset, H5P_DEFAULT);
    char *maps = out->grid.count >= 2 ? lk_h5_get_text(dataset, "coordinates") : NULL;
    for (char *rest = maps; rest;)
        copy_map(out, &source, strsep(&rest, " "));
    free(maps);
}

static hid_t add_variable(netcdf_output *out, const lk_channel *channel) {
    const lk_channel *input = rollout_source(out->job, out->input, channel);
    LK_SCOPED_SOURCE source = {0};
    const lk_channel *any = input ? input : out->data->fields[0]->channels;
    if (any && out->status == LK_OK)
        out->status = lk_source_open(&source, any->file);
    lk_text name = new_name(out, channel->variable);
    char *plain = command_format("%s_component", name.text),
         *flat = command_format("%s_value", name.text);
    dimensions along = out->leading;
    const lk_axis_info *components = input ? input->component_axis : NULL;
    if (channel->components > 1) {
        if (!components || components->size != channel->components)
            components = &(lk_axis_info){plain, .size = channel->components};
        append(&along, dimension_for(out, components, &source), channel->components);
    }
    for (int axis = 0; axis < out->grid.count; axis++)
        append(&along, out->grid.scale[axis], out->grid.shape.size[axis]);
    if (out->grid.count == 0 && channel->values > 1)
        append(&along, dimension_for(out, &(lk_axis_info){flat, .size = channel->values}, &source),
               channel->values);
    free(plain);
    free(flat);
    /* Float32 could not hold a small spread around a large mean. */
    hid_t variable = new_variable(out, new_name(out, channel->variable).text,
                                  out->y->mean ? H5T_NATIVE_DOUBLE : H5T_NATIVE_FLOAT, &along);
    set_text(out, variable, "units", channel->units);
    set_text(out, variable, "coordinates", out->coordinates);
    copy_attributes(out, variable, &source, input ? input->dataset : channel->variable);
    return variable;
}

static void add_variables(netcdf_output *out) {
    const lk_channel *all = out->y->channels;
    for (int64_t c = 0; out->status == LK_OK && c < out->y->channel_count; c++) {
        int64_t like = 0;
        while (like < c &&
               (strcmp(all[like].variable, all[c].variable) != 0 ||
                all[like].components != all[c].components || all[like].values != all[c].values))
            like++;
        out->variable[c] = like < c ? out->variable[like] : add_variable(out, &all[c]);
    }
}

static int by_value(const void *a, const void *b) {
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

static void list_steps(netcdf_output *out) {
    int64_t count = out->y->channel_count, *steps = command_allocate((size_t)count, sizeof *steps);
    for (int64_t c = 0; c < count; c++)
        steps[c] = out->y->channels[c].step;
    qsort(steps, (size_t)count, sizeof *steps, by_value);
    for (int64_t i = 0; i < count; i++)
        if (i == 0 || steps[i] != steps[out->step_count - 1])
            steps[out->step_count++] = steps[i];
    out->steps = steps;
}

static lk_status write_netcdf(predict_output *base, const double *const *y, predict_span span) {
    LK_H5_QUIET;
    netcdf_output *out = (netcdf_output *)base;
    hsize_t all[] = {(hsize_t)span.rows, (hsize_t)lk_shape_count(out->y->shape)};
    LK_H5_SCOPED in_memory = H5Screate_simple(2, all, NULL);
    for (int64_t c = 0; out->status == LK_OK && c < out->y->channel_count; c++) {
        const lk_channel *channel = &out->y->channels[c];
        const int64_t *step =
            bsearch(&channel->step, out->steps, (size_t)out->step_count, sizeof *step, by_value);
        LK_H5_SCOPED in_file = H5Dget_space(out->variable[c]);
        hsize_t start[LK_MAX_AXES] = {(hsize_t)span.first}, sizes[LK_MAX_AXES];
        H5Sget_simple_extent_dims(in_file, sizes, NULL);
        sizes[0] = all[0];
        int axis = 1;
        int64_t lead = span.call * out->step_count + (step - out->steps);
        if (out->has_leads) {
            start[axis] = (hsize_t)lead;
            sizes[axis++] = 1;
        }
        if (channel->components > 1) {
            start[axis] = (hsize_t)channel->component;
            sizes[axis] = 1;
        }
        H5Sselect_hyperslab(in_file, H5S_SELECT_SET, start, NULL, sizes, NULL);
        H5Sselect_hyperslab(in_memory, H5S_SELECT_SET, (hsize_t[]){0, (hsize_t)channel->place},
                            NULL, (hsize_t[]){all[0], (hsize_t)channel->values}, NULL);
        note(out, H5Dwrite(out->variable[c], H5T_NATIVE_DOUBLE, in_memory, in_file, H5P_DEFAULT,
                           y[0]) < 0);
    }
    return out->status;
}

static lk_status close_netcdf(predict_output *base, lk_status status) {
    LK_H5_QUIET;
    netcdf_output *out = (netcdf_output *)base;
    out->status = status;
    for (size_t i = 0; i < out->open_count; i++)
        note(out, out->open[i] >= 0 && H5Dclose(out->open[i]) < 0);
    status = lk_replacement_end(&out->replacement,
                                lk_h5_finish(&out->replacement, out->file, out->status));
    command_remove_on_exit(NULL);
    free(out->open);
    free(out->variable);
    free(out->steps);
    free(out->coordinates);
    free(out);
    return status;
}

predict_output *predict_netcdf_open(const rollout *run) {
    LK_H5_QUIET;
    netcdf_output *out = command_allocate(1, sizeof *out);
    *out = (netcdf_output){{write_netcdf, close_netcdf},
                           run->job,
                           run->input,
                           lk_dataset_describe(run->input->dataset),
                           run->y,
                           run->calls,
                           run->advance,
                           .origin = run->origin};
    if ((out->file = lk_h5_create(&out->replacement, run->job->output)) < 0) {
        free(out);
        return NULL;
    }
    command_remove_on_exit(out->replacement.temporary);
    const lk_channel *trained = run->job->info->inputs[0]->channels,
                     *given = out->data->fields[0]->channels;
    out->shift = trained && given ? lk_max64(given->step - trained->step, 0) : 0;
    out->variable = command_allocate((size_t)run->y->channel_count, sizeof *out->variable);
    list_steps(out);
    out->has_leads = run->job->rollout > 0 || out->step_count > 1;
    set_text(out, out->file, "source", OUTPUT_NETCDF_SOURCE);
    add_grid(out);
    add_windows(out);
    add_variables(out);
    if (out->status == LK_OK) {
        lk_error_clear(); /* of attributes and maps that the data lacks */
        return &out->base;
    }
    close_netcdf(&out->base, out->status);
    return NULL;
}
