/* Whether targets are classes or values, where neither the user nor the file says. */
#include "src/data/catalog.h"
#include "src/data/decode.h"

#include <stdlib.h>
#include <string.h>

/* More targets than the first are sampled in runs, spread over each part. */
enum { SAMPLED_VALUES = 1 << 15, LEAST_PER_PART = 1 << 10, RUNS = 16 };
enum { MAX_WIDTH = 1 << 16, MOST_ROWS = 1 << 24 };

static lk_field *last_field(const lk_catalog *catalog) {
    return &catalog->field[catalog->fields - 1];
}

static bool is_unpacked(const lk_encoding *encoding) {
    return encoding->scale == 1 && encoding->offset == 0;
}

/* One dataset, which is no input, with a number or a list of them for each row. */
static bool is_open(const lk_catalog *catalog, const lk_dataset_options *options,
                    const lk_array *array) {
    const lk_field *y = last_field(catalog);
    for (const lk_field *field = catalog->field; field < y; field++)
        if (field->is_target || field->column == y->column)
            return false;
    return y->is_target && !y->has_step_axis && !options->input_fields &&
           options->targets != LK_TARGETS_VALUES && array->classes == 0 && !array->has_entries &&
           !(array->was_imported && options->targets == LK_TARGETS_AUTO) &&
           is_unpacked(&array->encoding) && array->step.ndim <= 1 &&
           lk_shape_count(array->step) <= MAX_WIDTH;
}

static void add_rows(lk_label_survey *labels, const lk_array *array, const char *stored,
                     int64_t rows, double *values, bool *present) {
    int64_t width = lk_shape_count(array->step);
    bool masked = lk_decode(&array->encoding, stored, rows * width, values, present);
    bool finite = lk_fit_float(values, rows * width);
    for (int64_t row = 0; row < rows && !labels->has_fractions;
         row++, values += width, present += width)
        if (!(masked && memchr(present, false, (size_t)width)) &&
            (finite || lk_fit_float(values, width)) && values[0] != LK_IGNORED_LABEL)
            lk_labels_add(labels, values, 1, width);
}

/* `runs` runs of `rows` rows, of which the first begins the array and the last ends it. */
static lk_status add_runs(lk_label_survey *labels, const lk_array *array, const lk_source *source,
                          hid_t dataset, int64_t runs, int64_t rows) {
    int64_t count = rows * lk_shape_count(array->step), spare = lk_array_steps(array) - rows;
    char *stored = lk_allocate((size_t)rows, array->step_bytes);
    double *values = lk_allocate((size_t)count, sizeof(double) + sizeof(bool));
    lk_status status = stored && values ? LK_OK : lk_error_status();
    for (int64_t run = 0; run < runs && status == LK_OK && !labels->has_fractions; run++) {
        lk_array_span span = {spare * run / lk_max64(runs - 1, 1), rows, 0, 1};
        /* The scan reads the same, and then names the place of any damage. */
        if (lk_array_read(array, source, dataset, span, stored) == LK_OK)
            add_rows(labels, array, stored, rows, values, (bool *)(values + count));
        else
            lk_error_clear();
    }
    free(stored);
    free(values);
    return status;
}

lk_status lk_targets_sample(lk_catalog *catalog, const lk_dataset_options *options,
                            const lk_part *part, const lk_source *source, size_t parts) {
    int column = last_field(catalog)->column;
    const lk_array *array = &part->array[column];
    if (catalog->labels.has_fractions || lk_array_steps(array) == 0 ||
        !is_open(catalog, options, array))
        return LK_OK;
    int64_t width = lk_shape_count(array->step), steps = lk_array_steps(array);
    int64_t wanted = lk_divide_up(lk_max64(SAMPLED_VALUES / (int64_t)parts, LEAST_PER_PART), width);
    LK_H5_SCOPED dataset =
        lk_array_open(source, lk_name_in_part(catalog, part, column).text, H5P_DEFAULT);
    lk_label_survey *labels = &catalog->labels;
    if (wanted >= steps || steps < RUNS)
        return add_runs(labels, array, source, dataset, 1, steps);
    LK_TRY(add_runs(labels, array, source, dataset, RUNS, lk_divide_up(wanted, RUNS)));
    /* A sample of sorted labels has few of the classes, and so looks like counts. */
    lk_label_kind kind = lk_labels_judge(labels);
    if ((kind != LK_LABELS_COUNTS && kind != LK_LABELS_UNCLEAR) || labels->rows > MOST_ROWS)
        return LK_OK;
    int64_t rows = lk_min64(steps, SAMPLED_VALUES);
    return add_runs(labels, array, source, dataset, lk_divide_up(lk_min64(steps, MOST_ROWS), rows),
                    rows);
}

/* Where the values leave it open, integers are classes and floats are not. */
static bool guess_classes(lk_catalog *catalog, bool integers) {
    const lk_label_survey *labels = &catalog->labels;
    lk_label_kind kind = lk_labels_judge(labels);
    bool classes = lk_labels_are_coded(labels) || (integers && kind != LK_LABELS_COUNTS);
    bool doubtful = integers ? kind == LK_LABELS_COUNTS || kind == LK_LABELS_UNCLEAR ||
                                   (kind == LK_LABELS_VALUES && labels->rows > 0)
                             : kind >= LK_LABELS_CLASSES && labels->highest > labels->lowest;
    if (doubtful)
        lk_warnings_add(&catalog->warnings,
                        "the targets in %s are %s, and are taken for %s; --task classes or "
                        "--task regression settles it",
                        catalog->part->array[last_field(catalog)->column].file->path,
                        lk_labels_text(labels).text, classes ? "classes" : "values to regress");
    return classes;
}

lk_status lk_targets_choose(lk_catalog *catalog, const lk_dataset_options *options) {
    lk_field *y = last_field(catalog);
    for (lk_field *field = catalog->field; field <= y; field++) {
        const lk_encoding *stored = &catalog->part->array[field->column].encoding;
        field->is_index |= field->is_auto && stored->dtype < LK_F32 && is_unpacked(stored);
    }
    if (options->input_fields || !y->is_target || y->is_index)
        return LK_OK;
    const lk_encoding *stored = &catalog->part->array[y->column].encoding;
    bool single = !y[-1].is_target;
    y->is_index =
        options->targets != LK_TARGETS_AUTO
            ? options->targets == LK_TARGETS_CLASSES
            : options->classes ||
                  (single && guess_classes(catalog, stored->dtype < LK_F32 && is_unpacked(stored)));
    const json_t *names = json_object_get(catalog->own_schema, "classes");
    if (!y->is_index && catalog->part->array[y->column].classes && names &&
        !lk_classes_are_numbers(names))
        lk_warnings_add(&catalog->warnings,
                        "import has numbered the classes of %s from 0, and those numbers are now "
                        "regressed; for the labels' own values, import with --task regression",
                        options->path);
    if (y->is_index && !single)
        return lk_fail(LK_BAD_INPUT, "class labels must be one dataset, but y names several");
    lk_class_code code = catalog->code = lk_labels_as_classes(&catalog->labels);
    if (!y->is_index || !(code.one_hot || code.first != 0) ||
        (options->classes && options->classes != code.count))
        return LK_OK;
    for (lk_part *part = catalog->part; part < catalog->part + catalog->parts; part++) {
        lk_array *array = &part->array[y->column];
        array->code = &catalog->code;
        array->classes = code.count;
        lk_array_set_step(array, LK_SCALAR);
    }
    return LK_OK;
}
