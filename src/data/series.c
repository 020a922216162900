#include "src/data/series.h"

#include "src/data/conventions.h"
#include "src/data/dataset.h"
#include "src/data/decode.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SAMPLED_SPACINGS = 63, PROBED_ROWS = 16, PROBED_VALUES = 1 << 21 };

static int64_t stored_steps(const lk_catalog *catalog, const lk_part *part) {
    return lk_array_stored_steps(&part->array[catalog->leader]);
}

static bool is_time(const lk_source *source, const char *coordinate) {
    const char *name = basename(coordinate);
    return !strcmp(name, "t") || !strcmp(name, "t-coordinate") || strcasestr(name, "time") ||
           !strcasecmp(name, "date") ||
           strstr(lk_attribute_text(source, coordinate, "units").text, " since ");
}

void lk_series_read_times(lk_catalog *catalog, lk_part *part, const lk_axes *axes) {
    lk_text name = lk_coordinate_of(axes, part->array[catalog->leader].axis, 't');
    lk_axis_record own = lk_axis_record_of(axes->source, name.text, "time");
    int64_t steps = stored_steps(catalog, part), rows = 1;
    if (part == catalog->part)
        catalog->time = own;
    part->times = lk_coordinates_read(axes->source, name.text, steps, &rows);
    part->has_times_by_entry = rows > 1 && rows == part->entries;
    part->measures_time = part->times && is_time(axes->source, name.text);
    lk_time_scale from = lk_time_scale_of(own.units.text, own.calendar.text);
    lk_time_scale to = lk_time_scale_of(catalog->time.units.text, catalog->time.calendar.text);
    if (!part->times || !from.unit || !to.unit ||
        (from.unit == to.unit && from.origin == to.origin))
        return;
    for (int64_t i = 0; i < rows * steps; i++)
        part->times[i] = (part->times[i] * from.unit + (from.origin - to.origin)) / to.unit;
}

lk_status lk_series_check_axis(const lk_catalog *catalog, const lk_part *part,
                               const lk_axes *axes) {
    const json_t *trained = json_object_get(catalog->model_schema, "time");
    bool is_first = part == catalog->part;
    const char *name = NULL;
    if (is_first ? catalog->inherits_roles : catalog->part->measures_time)
        name = is_first ? json_string_value(json_object_get(trained, "name"))
                        : catalog->time.name.text;
    int along = part->array[catalog->leader].axis;
    for (int axis = 0; name && axis < axes->shape.ndim; axis++)
        if (axis != along && strcmp(basename(axes->axis[axis].name.text), name) == 0)
            return lk_fail(LK_BAD_INPUT,
                           "%s: %s has %s as its axis %d, but in %s it is axis %d; %s", axes->path,
                           axes->dataset.text, name, axis,
                           is_first ? "training" : catalog->part->file->path, along,
                           is_first ? "give --time-axis and --sample-axis, or transpose it"
                                    : "transpose one of them");
    return LK_OK;
}

static double mean_square_distance(const double *a, const double *b, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += (a[i] - b[i]) * (a[i] - b[i]);
    return sum / (double)count;
}

/* Whether neighbouring rows are about as unlike as distant ones, while each row changes smoothly
 * along the first axis of its grid. */
static bool rows_are_unrelated(const lk_catalog *catalog, const lk_array *array,
                               const lk_axes *axes) {
    int64_t values = lk_shape_count(array->step), half = lk_array_steps(array) / 2;
    int64_t rows = lk_min64(lk_min64(PROBED_ROWS, half), PROBED_VALUES / values);
    if (catalog->grid.ndim < 2 || catalog->grid.size[0] < 3 || rows < 2)
        return false;
    int64_t count = rows * values;
    double *near = calloc((size_t)count, 3 * sizeof *near + sizeof(bool));
    if (!near)
        return false;
    double *far = near + count, *stored = far + count;
    LK_H5_SCOPED dataset = lk_array_open(axes->source, axes->dataset.text, H5P_DEFAULT);
    bool read = true;
    for (int i = 0; i < 2 && read; i++) {
        read = lk_array_read(array, axes->source, dataset, (lk_array_span){i * half, rows, 0, 1},
                             (char *)stored) == LK_OK;
        lk_decode(&array->encoding, (char *)stored, count, i ? far : near,
                  (bool *)(stored + count));
    }
    lk_error_clear(); /* the scan names any damage */
    bool unrelated = read && lk_fit_float(near, 2 * count);
    if (unrelated) {
        int64_t grid = lk_shape_count(catalog->grid), run = grid / catalog->grid.size[0];
        double between = mean_square_distance(near, near + values, count - values), within = 0;
        for (int64_t first = 0; first + grid <= count; first += grid)
            within += mean_square_distance(near + first, near + first + run, grid - run) *
                      (double)grid / (double)count;
        unrelated = between > 0.4 * mean_square_distance(near, far, count) && 4 * within < between;
    }
    free(near);
    return unrelated;
}

void lk_series_doubt(lk_catalog *catalog, const lk_part *part, const lk_axes *axes) {
    const lk_array *array = &part->array[catalog->leader];
    int suspect = LK_NO_AXIS, next = array->axis == 0 ? 1 : array->axis - 1;
    if (array->shape.ndim < 2 || strchr(catalog->column[catalog->leader].roles, 's') ||
        is_time(axes->source, axes->axis[array->axis].name.text))
        return;
    for (int axis = array->shape.ndim - 1; axis >= 0; axis--)
        if (axis != array->axis && (axis == next || !part->measures_time) &&
            (!part->measures_time || array->shape.ndim > 2) &&
            is_time(axes->source, lk_coordinate_of(axes, axis, 't').text))
            suspect = axis;
    if (suspect < 0 && !part->measures_time && rows_are_unrelated(catalog, array, axes))
        suspect = next;
    if (suspect >= 0)
        lk_warnings_add(&catalog->warnings,
                        "%s: %s, of shape %s, looks like %" PRId64 " trajectories, and the windows "
                        "run across them. Give --time-axis %d; or --time-axis %d if they are steps",
                        axes->path, axes->dataset.text, lk_shape_text(array->shape).text,
                        lk_array_stored_steps(array), suspect, array->axis);
}

/* Of a stored step, which may lie in a later part, or past the end. */
static double time_at(const lk_catalog *catalog, const lk_part *part, int64_t entry,
                      int64_t index) {
    while (index >= stored_steps(catalog, part) && part->is_continued)
        index -= stored_steps(catalog, part++);
    int64_t steps = stored_steps(catalog, part), known = lk_min64(index, steps - 1);
    if (!part->times)
        return NAN;
    double time = part->times[(part->has_times_by_entry ? entry * steps : 0) + known];
    return index == known ? time : time + part->spacing * (double)(index - known);
}

/* Months differ by a tenth, and a step that is left out doubles the distance. */
static bool is_jump(const lk_part *part, double from, double to) {
    return part->measures_time &&
           isgreater(fabs(to - from - part->spacing), fabs(part->spacing) / 2);
}

static int by_value(const void *a, const void *b) {
    return isgreater(*(const double *)a, *(const double *)b) -
           isless(*(const double *)a, *(const double *)b);
}

/* The median of the first distances, in the parts up to `end`; NAN if there are none. */
static double usual_spacing(const lk_catalog *catalog, const lk_part *part, const lk_part *end) {
    double spacings[SAMPLED_SPACINGS], last = NAN;
    size_t count = 0;
    for (; part < end && part->times; part++)
        for (int64_t i = 0; i < stored_steps(catalog, part) && count < SAMPLED_SPACINGS; i++) {
            spacings[count] = part->times[i] - last;
            count += !isnan(spacings[count]);
            last = part->times[i];
        }
    qsort(spacings, count, sizeof *spacings, by_value);
    return count ? spacings[(count - 1) / 2] : NAN;
}

static void find_jumps(lk_catalog *catalog, const lk_part *part) {
    for (int64_t i = 1; part->measures_time && i < stored_steps(catalog, part); i++)
        if (is_jump(part, part->times[i - 1], part->times[i])) {
            catalog->has_jumps = true;
            if (catalog->reach > 1 && !catalog->skips_gaps)
                lk_warnings_add(&catalog->warnings,
                                "%s: %s goes from %.10g to %.10g at index %" PRId64 ", but mostly "
                                "by %.10g; --skip-gaps leaves out the windows across such jumps",
                                part->file->path, catalog->time.name.text, part->times[i - 1],
                                part->times[i], i, part->spacing);
            return;
        }
}

static bool continues(lk_catalog *catalog, const lk_part *part, const lk_part *next) {
    double end = time_at(catalog, part, 0, stored_steps(catalog, part) - 1);
    double start = time_at(catalog, next, 0, 0);
    if (!is_jump(part, end, start))
        return true;
    lk_warnings_add(
        &catalog->warnings,
        "%s ends at the time %.10g, and %s begins at %.10g, which is not the next step; "
        "no window runs across such a break",
        part->file->path, end, next->file->path, start);
    return false;
}

/* Strides keep their pace from one part to the next. */
static void count_rows(const lk_catalog *catalog, lk_part *first, lk_part *end) {
    int64_t stored = 0, left = 0, kept = 0;
    for (lk_part *part = first; part < end; stored += stored_steps(catalog, part++)) {
        for (lk_array *array = part->array; array < part->array + catalog->columns; array++)
            array->first_kept = (int32_t)(lk_round_up(stored, lk_array_stride(array)) - stored);
        left += lk_array_steps(&part->array[catalog->leader]);
    }
    for (lk_part *part = first; part < end; part++) {
        int64_t own = lk_array_steps(&part->array[catalog->leader]);
        int64_t last = lk_min64(own - 1, left - kept - catalog->reach);
        part->first_step = lk_round_up(kept, catalog->stride) - kept;
        part->entry_rows =
            last < part->first_step ? 0 : (last - part->first_step) / catalog->stride + 1;
        part->rows = part->entries * part->entry_rows;
        kept += own;
    }
}

static bool decodes_alike(const lk_encoding *a, const lk_encoding *b) {
    return !memcmp(a, b, LK_ENCODING_HASHED_BYTES) && a->has_limits == b->has_limits &&
           (!a->has_limits || (a->valid_min == b->valid_min && a->valid_max == b->valid_max &&
                               !islessgreater(a->default_fill, b->default_fill)));
}

/* A block has one encoding for each column, whichever files its steps come from. */
static void unpack_where_needed(const lk_catalog *catalog, lk_part *first, lk_part *end) {
    for (int column = 0; column < catalog->columns; column++) {
        bool alike = true, wide = false;
        for (const lk_part *part = first; part < end; part++) {
            const lk_encoding *encoding = &part->array[column].encoding;
            alike &= decodes_alike(encoding, &first->array[column].encoding);
            wide |= lk_dtype_size(encoding->dtype) > 2 && encoding->dtype != LK_F32;
        }
        for (lk_part *part = first; !alike && part < end; part++) {
            part->array[column].unpacked = lk_unpacked_encoding(wide);
            lk_array_set_step(&part->array[column], part->array[column].step);
        }
    }
}

void lk_series_link(lk_catalog *catalog, bool join) {
    lk_part *end = catalog->part + catalog->parts, *first = catalog->part;
    double common = join ? usual_spacing(catalog, first, end) : NAN;
    int64_t trajectories[LK_SPLITS] = {0};
    for (lk_part *part = first; part < end; part++) {
        part->spacing = join ? common : usual_spacing(catalog, part, part + 1);
        find_jumps(catalog, part);
        part->trajectory = trajectories[part->split];
        part->is_continued = join && part + 1 < end && part[1].split == part->split &&
                             continues(catalog, part, part + 1);
        if (part->is_continued)
            continue;
        count_rows(catalog, first, part + 1);
        unpack_where_needed(catalog, first, part + 1);
        trajectories[part->split] += part->entries;
        first = part + 1;
    }
}

/* From one kept step to the next, in the first part's units; NAN if that is not known. */
static double kept_spacing(const lk_catalog *catalog, const lk_part *part) {
    int64_t stride = lk_array_stride(&part->array[catalog->leader]);
    return part->measures_time ? part->spacing * (double)stride : NAN;
}

lk_status lk_series_note_time(lk_catalog *catalog) {
    if (!catalog->part->measures_time || !catalog->has_windows)
        return LK_OK;
    double unit = lk_time_scale_of(catalog->time.units.text, catalog->time.calendar.text).unit;
    const char *key = unit ? "seconds" : "step";
    unit = unit ? unit : 1;
    const json_t *trained = json_object_get(json_object_get(catalog->model_schema, "time"), key);
    double first = kept_spacing(catalog, catalog->part);
    double usual = trained ? json_number_value(trained) / unit : first;
    for (const lk_part *part = catalog->part; part < catalog->part + catalog->parts; part++) {
        double own = kept_spacing(catalog, part);
        if (!isgreater(fabs(own - usual), 0.15 * fabs(usual))) /* months differ by a tenth */
            continue;
        lk_warnings_add(&catalog->warnings,
                        "%s: a step of %s is %g, but %g in %s; windows count steps, not time",
                        part->file->path, catalog->time.name.text, own, usual,
                        trained ? "training" : catalog->part->file->path);
        break;
    }
    json_t *record = json_object();
    json_object_set_new(record, "name", json_string(catalog->time.name.text));
    json_object_set_new(record, key, json_real(first * unit)); /* unless it is NAN */
    return lk_catalog_record(catalog, "time", record);
}

void lk_series_recount(lk_catalog *catalog) {
    for (lk_part *first = catalog->part, *part = first; part < catalog->part + catalog->parts;
         part++)
        if (!part->is_continued) {
            count_rows(catalog, first, part + 1);
            first = part + 1;
        }
}

lk_series_place lk_row_start(const lk_catalog *catalog, int64_t row) {
    const lk_part *part = lk_part_holding(catalog, row);
    row -= part->first_row;
    return (lk_series_place){part, row / part->entry_rows,
                             part->first_step + row % part->entry_rows * catalog->stride};
}

lk_series_place lk_series_later(const lk_catalog *catalog, lk_series_place place, int64_t steps) {
    place.step += steps;
    while (place.part->is_continued &&
           place.step >= lk_array_steps(&place.part->array[catalog->leader]))
        place.step -= lk_array_steps(&place.part++->array[catalog->leader]);
    return place;
}

static int64_t stored_index(const lk_catalog *catalog, lk_series_place place) {
    const lk_array *array = &place.part->array[catalog->leader];
    return array->first_kept + place.step * lk_array_stride(array);
}

bool lk_series_jumps_after(const lk_catalog *catalog, lk_series_place place) {
    int64_t first = stored_index(catalog, place);
    for (int64_t i = first; i < first + lk_array_stride(&place.part->array[catalog->leader]); i++)
        if (is_jump(place.part, time_at(catalog, place.part, place.entry, i),
                    time_at(catalog, place.part, place.entry, i + 1)))
            return true;
    return false;
}

lk_status lk_dataset_window(const lk_dataset *dataset, lk_split split, int64_t index,
                            lk_time_window *window, int64_t steps, double *times) {
    if (!dataset || !window || (steps > 0 && !times))
        return lk_null_argument();
    if (index < 0 || index >= lk_split_rows(&dataset->info, split))
        return lk_fail(LK_BAD_INPUT, "lk_dataset_window: the split has no row %" PRId64, index);
    const lk_catalog *catalog = &dataset->catalog;
    lk_series_place place = lk_row_start(catalog, lk_split_row(&catalog->holdout, split, index));
    const lk_part *part = place.part;
    *window = (lk_time_window){part->file->path, part->match, part->trajectory + place.entry,
                               stored_index(catalog, place), part->times != NULL};
    for (int64_t i = 0; i < steps; i++) {
        int64_t stored = window->step + i * lk_array_stride(&part->array[catalog->leader]);
        times[i] = part->times ? time_at(catalog, part, place.entry, stored) : (double)stored;
    }
    return LK_OK;
}
