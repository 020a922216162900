/* What a dataset's rows are standardized with. */
#include "src/data/dataset.h"

#include <math.h>
#include <stdlib.h>

static int64_t place_elements(lk_catalog *catalog) {
    int64_t size = 0;
    for (lk_named_field *named = catalog->named; named < catalog->named + catalog->names; named++) {
        named->statistics_place = size;
        size += named->info.dtype == LK_I32 ? 0 : lk_shape_count(named->info.shape);
    }
    return size;
}

int64_t lk_statistics_place(lk_catalog *catalog) {
    if (!catalog->by_channel)
        return place_elements(catalog);
    int64_t size = 0;
    for (int i = 0; i < catalog->columns; i++)
        catalog->column[i].statistics_place = -1;
    for (const lk_field *field = catalog->field; field < catalog->field + catalog->fields;
         field++) {
        lk_column *column = &catalog->column[field->column];
        const lk_column *first = &catalog->column[column->variable];
        if (field->is_index || column->statistics_place >= 0)
            continue;
        bool shares = first->statistics_place >= 0 && first->components == column->components;
        column->statistics_place = shares ? first->statistics_place : size;
        size += shares ? 0 : column->components;
    }
    return size;
}

/* Gives each element of a row the moments of its channel. */
static lk_status spread_moments(lk_catalog *catalog, const lk_moments *channels,
                                lk_moments *elements) {
    LK_TRY(lk_moments_new(elements, place_elements(catalog)));
    for (const lk_field *field = catalog->field; field < catalog->field + catalog->fields;
         field++) {
        const lk_column *column = &catalog->column[field->column];
        int64_t run = field->values / field->length / column->components;
        int64_t place = catalog->named[field->named].statistics_place + field->place;
        for (int64_t i = 0; !field->is_index && i < field->values; i++) {
            int64_t from = column->statistics_place + i / run % column->components;
            elements->count[place + i] = channels->count[from];
            elements->origin[place + i] = channels->origin[from];
            elements->squares[place + i] = channels->squares[from];
        }
    }
    return LK_OK;
}

/* Of an input that differs from place to place, but not from row to row. */
static void warn_of_erasing(lk_catalog *catalog, const lk_field *field) {
    const lk_field_info *info = &catalog->named[field->named].info;
    bool erased = info->mean != NULL, varies = false;
    for (int64_t i = field->place; erased && i < field->place + field->values; i++) {
        erased = isinf(info->deviation[i]);
        varies |= info->mean[i] != info->mean[field->place];
    }
    if (erased && varies && !catalog->by_channel)
        lk_warnings_add(&catalog->warnings,
                        "%s is the same in every row, so --standardize makes it 0 everywhere; "
                        "--standardize-channels keeps it",
                        catalog->column[field->column].name);
}

static lk_status publish_elements(lk_dataset *dataset, const lk_moments *total) {
    const lk_catalog *catalog = &dataset->catalog;
    double *mean = lk_allocate(2 * (size_t)total->size, sizeof *mean);
    if (!mean)
        return lk_error_status();
    lk_moments_result(total, mean, mean + total->size);
    lk_status status = lk_filling_finish(&dataset->catalog, mean, total->count);
    bool standardizes = dataset->options.standardize || dataset->options.standardize_channels;
    for (int i = 0; status == LK_OK && standardizes && i < catalog->names; i++) {
        const lk_named_field *named = &catalog->named[i];
        double *own = mean + named->statistics_place;
        for (int64_t mark = 0; named->marks_gaps && mark < named->values; mark++)
            own[total->size + named->values + mark] = 1;
        if (named->info.dtype != LK_I32)
            status = lk_dataset_set_statistics(dataset, i, own, own + total->size);
    }
    for (int i = 0; status == LK_OK && i < catalog->fields; i++)
        warn_of_erasing(&dataset->catalog, &catalog->field[i]);
    free(mean);
    return status;
}

lk_status lk_statistics_publish(lk_dataset *dataset, const lk_moments *total) {
    if (!dataset->catalog.by_channel || total->size == 0)
        return publish_elements(dataset, total);
    lk_moments elements = {0};
    lk_status status = spread_moments(&dataset->catalog, total, &elements);
    if (status == LK_OK)
        status = publish_elements(dataset, &elements);
    lk_moments_free(&elements);
    return status;
}

/* A constant input is divided by infinity, so that a model never sees it vary: its weights have not
 * been trained. A constant target, and every deviation of lk_dataset_info, has 1 instead. */
lk_status lk_dataset_set_statistics(lk_dataset *dataset, int index, const double *mean,
                                    const double *deviation) {
    lk_catalog *catalog = &dataset->catalog;
    if (index >= catalog->names) /* it is unrolled, and shares those of another */
        return LK_OK;
    lk_named_field *named = &catalog->named[index];
    int64_t count = lk_shape_count(named->info.shape);
    if (mean && !named->statistics &&
        !(named->statistics = lk_allocate(3 * (size_t)count, sizeof(double))))
        return lk_error_status();
    double *own = named->statistics;
    for (int64_t i = 0; mean && i < count; i++) {
        own[i] = mean[i];
        own[2 * count + i] = isinf(deviation[i]) ? 1 : deviation[i];
        own[count + i] = named->info.is_target ? own[2 * count + i] : deviation[i];
    }
    named->info.mean = mean ? own : NULL;
    named->info.deviation = mean ? own + count : NULL;
    lk_fields_publish(catalog, &dataset->info);
    if (dataset->info.x_deviation)
        dataset->info.x_deviation += lk_shape_count(dataset->info.x_shape);
    return LK_OK;
}
