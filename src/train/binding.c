/* Weights that come from a file keep the meaning that their fields had in training. */
#include "src/data/dataset.h"
#include "src/io/weight_file.h"
#include "src/predict/model_file.h"
#include "src/predict/record.h"
#include "src/train/trainer.h"

#include <stdlib.h>
#include <string.h>

/* NULL, without an error, if the file has none that can be read. Its schema keeps "fill" only if
 * that comes from the same --fill-missing as this run's. */
static json_t *description_in(const char *path, const lk_settings *settings) {
    LK_H5_QUIET;
    lk_weight_file file;
    json_t *description = NULL;
    if (lk_weight_file_open(&file, path) == LK_OK && file.group >= 0) {
        LK_H5_SCOPED root = H5Iget_file_id(file.group);
        description = lk_parse_description(root, path);
        char *flags = lk_h5_get_text(root, "settings");
        if (!flags || !lk_setting_unchanged(settings, flags, "fill-missing"))
            json_object_del(json_object_get(description, "schema"), "fill");
        free(flags);
    }
    lk_weight_file_close(&file);
    lk_error_clear();
    return description;
}

bool lk_init_has_other_classes(const lk_trainer *t) {
    json_auto_t *description = description_in(t->settings.init, &t->settings);
    json_auto_t *schema = t->info.schema ? json_loads(t->info.schema, 0, NULL) : NULL;
    const json_t *theirs = json_object_get(json_object_get(description, "schema"), "classes");
    const json_t *ours = json_object_get(schema, "classes");
    return theirs && ours && !json_equal(theirs, ours);
}

static void add_columns(json_t *names, const json_t *columns) {
    for (size_t i = 0; i < json_array_size(columns); i++) {
        const json_t *column = json_array_get(columns, i);
        const json_t *categories = json_object_get(column, "categories");
        const char *name = json_string_value(json_object_get(column, "name"));
        for (size_t k = 0; name && k < json_array_size(categories); k++) {
            const char *category = json_string_value(json_array_get(categories, k));
            json_array_append_new(names, json_sprintf("%s=%s", name, category ? category : ""));
        }
        if (name && !categories)
            json_array_append_new(names, json_string(name));
    }
}

/* What the parts of a field are called, in order: its datasets, its columns or its classes. */
static json_t *names_in(const lk_field_info *field, const json_t *schema) {
    json_t *names = json_array(), *classes = json_object_get(schema, "classes");
    if (field->is_target && classes)
        json_array_extend(names, classes);
    else if (strcmp(field->name, field->is_target ? "y" : "x") == 0 &&
             !(field->source && strchr(field->source, '@')))
        add_columns(names, json_object_get(schema, field->is_target ? "targets" : "inputs"));
    for (const char *rest = json_array_size(names) ? NULL : field->source; rest;) {
        const char *name = rest + strspn(rest, " /"), *end = strchrnul(name, ',');
        json_array_append_new(names, json_stringn(name, (size_t)(end - name)));
        rest = *end ? end + 1 : NULL;
    }
    return names;
}

/* Where the weights had each name: in which field, and at which place. */
static json_t *places_of(const lk_field_record *record, const json_t *schema, bool targets) {
    json_t *places = json_object();
    for (const lk_field_info *field = record->field; field < record->field + record->count;
         field++) {
        json_auto_t *names = field->is_target == targets ? names_in(field, schema) : NULL;
        for (size_t i = json_array_size(names); i-- > 0;)
            json_object_set_new(places, json_string_value(json_array_get(names, i)),
                                json_pack("[s, I]", field->name, (json_int_t)i));
    }
    return places;
}

/* Fails if one of the names had another place. Counts those that the weights know. */
static lk_status check_places(const lk_field_info *field, const json_t *names, const json_t *places,
                              size_t *known) {
    json_auto_t *seen = json_object();
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        const json_t *place = json_object_get(places, name);
        if (!place || json_object_get(seen, name))
            continue;
        json_object_set_new(seen, name, json_true());
        ++*known;
        const char *its_field = json_string_value(json_array_get(place, 0));
        size_t its_place = (size_t)json_integer_value(json_array_get(place, 1));
        if (strcmp(its_field, field->name) != 0)
            return lk_fail(LK_BAD_INPUT, "'%.100s' was the field %s and is now %s", name, its_field,
                           field->name);
        if (its_place != i)
            return lk_fail(LK_BAD_INPUT, "'%.100s' was number %zu in %s and is now number %zu",
                           name, its_place + 1, field->name, i + 1);
    }
    return LK_OK;
}

/* Sets `*foreign` if both sides name the inputs, and have no name in common. */
static lk_status compare_names(const lk_dataset_info *info, const lk_field_record *record,
                               const json_t *trained_schema, bool new_targets, bool *foreign) {
    json_auto_t *schema = info->schema ? json_loads(info->schema, 0, NULL) : NULL;
    json_auto_t *inputs = places_of(record, trained_schema, false);
    json_auto_t *targets = new_targets ? NULL : places_of(record, trained_schema, true);
    size_t named = 0, known[2] = {0};
    for (int i = 0; i < info->field_count; i++) {
        const lk_field_info *field = info->fields[i];
        json_auto_t *names = field->ahead ? NULL : names_in(field, schema);
        named += field->is_target ? 0 : json_array_size(names);
        LK_TRY(check_places(field, names, field->is_target ? targets : inputs,
                            &known[field->is_target]));
    }
    *foreign = named > 0 && json_object_size(inputs) > 0 && known[0] == 0;
    return LK_OK;
}

static lk_status check_fields(lk_trainer *t, const char *path, const lk_field_record *record,
                              const json_t *schema) {
    bool foreign = false;
    if (compare_names(&t->info, record, schema, t->transfer.has_new_head, &foreign) != LK_OK) {
        if (!t->settings.allow_changes)
            return lk_fail(
                LK_BAD_INPUT,
                "the weights in %s do not fit the data: %s. Give the columns, categories "
                "and classes in their old order, or add --allow-changes",
                path, lk_error());
        lk_warn("the weights in %s do not fit the data: %s", path, lk_error());
    }
    if (foreign)
        lk_warn("%s was trained on inputs with other names; they are matched by their order", path);
    double scale = record->field->scale;
    if (scale != 0 && t->info.fields[0]->scale == 0)
        lk_warn("%s was trained on values that were imported with --scale %g, and these are not",
                path, scale);
    return LK_OK;
}

/* By field: the means that filled its gaps in training, or else those that standardized it. */
static json_t *means_in(const json_t *description) {
    const json_t *schema = json_object_get(description, "schema");
    const json_t *fields = json_object_get(description, "fields");
    json_t *means = json_object(), *fills = json_object_get(schema, "fill");
    for (size_t i = 0; i < json_array_size(fields); i++) {
        const json_t *field = json_array_get(fields, i);
        const char *name = json_string_value(json_object_get(field, "name"));
        json_t *fill = json_is_object(fills) ? json_object_get(fills, name) : fills;
        json_t *mean = json_copy(fill ? fill : json_object_get(field, "mean"));
        size_t size = json_array_size(mean);
        while (!fill && json_object_get(schema, "marked") && json_array_size(mean) > size / 2)
            json_array_remove(mean, json_array_size(mean) - 1);
        json_object_set_new(means, name, mean);
    }
    return means;
}

/* As much of a description as an exported ONNX file has. Its graph holds the statistics. */
static json_t *notes_of(const lk_model *model) {
    json_t *schema = model->onnx.schema ? json_loads(model->onnx.schema, 0, NULL) : NULL;
    json_object_del(schema, "fill");
    return json_pack("{s:o*, s:o*}", "fields", json_loads(model->onnx.fields, 0, NULL), "schema",
                     schema);
}

/* On rank 0. The file's record of its fields and their means as text, if it has one. */
static lk_status find_record(lk_trainer *t, const char *checkpoint, char **text) {
    const char *path = checkpoint, *init = t->settings.init;
    json_auto_t *description = path ? description_in(path, &t->settings) : NULL;
    if (!description && init)
        description = description_in(path = init, &t->settings);
    if (!description && !init && t->model->onnx.fields) {
        description = notes_of(t->model);
        path = t->model->onnx.path;
    }
    json_t *fields = json_object_get(description, "fields");
    lk_field_record record = {0};
    lk_status status = fields ? lk_read_field_record(&record, fields) : LK_OK;
    if (status != LK_OK)
        status = lk_fail(status, "%s: the model's description: %s", path, lk_error());
    else if (fields)
        status = check_fields(t, path, &record, json_object_get(description, "schema"));
    if (status == LK_OK && !checkpoint &&
        (t->settings.data.standardize || t->settings.data.standardize_channels)) {
        bool kept = false;
        for (int i = 0; i < record.count; i++)
            kept |= record.field[i].mean != NULL;
        if (kept)
            lk_console_line(&t->reporter.console, "Standardizing with the statistics in %s", path);
        else if (!fields)
            lk_warn("%s holds no statistics, so --standardize takes this data's", path);
    }
    lk_field_record_free(&record);
    json_t *means = fields && t->settings.data.fill_missing ? means_in(description) : NULL;
    json_auto_t *shared =
        fields ? json_pack("{s:O, s:o*}", "fields", fields, "means", means) : NULL;
    *text = json_dumps(shared, JSON_COMPACT);
    return status;
}

static lk_status prepare_dataset(lk_trainer *t, const char *text, bool resumes) {
    json_auto_t *shared = json_loads(text, 0, NULL);
    lk_field_record record = {0};
    lk_status status = lk_read_field_record(&record, json_object_get(shared, "fields"));
    if (status == LK_OK)
        status = lk_prepare_as_recorded(t->dataset, &record, true);
    lk_field_record_free(&record);
    lk_catalog *catalog = &t->dataset->catalog;
    bool adopted = false;
    if (status == LK_OK)
        status = lk_filling_adopt(catalog, json_object_get(shared, "means"), &adopted);
    t->info.schema = t->dataset->info.schema = catalog->schema;
    if (adopted && !resumes)
        lk_console_line(&t->reporter.console, "Filling gaps with the means in %s",
                        t->settings.init);
    return status;
}

lk_status lk_bind_to_weights(lk_trainer *t, bool resumes) {
    const char *what = "sharing the model's statistics";
    if (!t->dataset || (!resumes && !t->settings.init && !t->model->onnx.fields))
        return LK_OK;
    char *text = NULL;
    lk_status status = LK_OK;
    if (t->rank == 0)
        status = find_record(
            t, resumes ? lk_folder_checkpoint(&t->saver.folder, t->state.step).text : NULL, &text);
    size_t length = text ? strlen(text) : 0;
    if ((status = lk_trainer_agree(t, status)) == LK_OK)
        status = lk_comm_broadcast(t->comm, what, &length, sizeof length, 0);
    if (status == LK_OK && length > 0) {
        text = text ? text : lk_allocate(length + 1, 1);
        if ((status = lk_trainer_agree(t, text ? LK_OK : LK_OUT_OF_MEMORY)) == LK_OK)
            status = lk_comm_broadcast(t->comm, what, text, length, 0);
        if (status == LK_OK)
            status = lk_trainer_agree(t, prepare_dataset(t, text, resumes));
    }
    free(text);
    return status;
}
