/* Opens HDF5 files so that they give a saved model's fields, bound by the names it was trained on.
 */
#include "src/io/h5.h"
#include "src/io/npy_header.h"
#include "src/io/plain_file.h"
#include "tools/lockstep/input.h"
#include "tools/lockstep/predict.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>

/* Rows are read once and in order, so the cache grows only if eight float64 rows would not fit. */
enum { MEMORY_BUDGET = 1 << 30 };

bool predict_is_joined(const lk_predictor_info *info) {
    return info->input_count == 1 && !strcmp(info->inputs[0]->name, "x") &&
           !info->inputs[0]->masked &&
           (info->target_count == 0 ||
            (info->target_count == 1 && !strcmp(info->target_fields[0]->name, "y")));
}

static bool is_language_model(const lk_predictor_info *info) {
    return predict_is_joined(info) && !lk_dtype_is_float(info->x_dtype) &&
           info->x_shape.ndim == 1 && info->outputs[0]->classes && info->y_shape.ndim == 2 &&
           info->y_shape.size[0] == info->x_shape.size[0];
}

static path_list split_list(const char *text) {
    path_list list = {0};
    for (const char *rest = text; rest;) {
        const char *item = rest + strspn(rest, " "), *end = strchrnul(item, ',');
        rest = *end ? end + 1 : NULL;
        while (end > item && end[-1] == ' ')
            end--;
        path_list_add(&list, command_format("%.*s", (int)(end - item), item));
    }
    return list;
}

static void append(char **list, char *item) {
    char *longer = command_format("%s%s%s", *list ? *list : "", *list ? "," : "", item);
    free(*list);
    free(item);
    *list = longer;
}

typedef enum { AS_WRITTEN, WITHOUT_GROUP, WITHOUT_WINDOW } likeness;

static bool alike(const char *a, const char *b, likeness how) {
    a = how == AS_WRITTEN ? a + (*a == '/') : path_name(a);
    b = how == AS_WRITTEN ? b + (*b == '/') : path_name(b);
    size_t length = how == WITHOUT_WINDOW ? strcspn(a, "@") : strlen(a);
    return length == (how == WITHOUT_WINDOW ? strcspn(b, "@") : strlen(b)) && !memcmp(a, b, length);
}

/* Puts `given` in the order of `trained` if it has the same names. */
static bool reorder(path_list *given, const path_list *trained, likeness how) {
    char **items = command_allocate(given->count, sizeof *items);
    size_t found = 0;
    for (size_t i = 0; i < given->count; i++)
        for (size_t k = 0; k < trained->count; k++)
            if (!items[k] && alike(given->items[i], trained->items[k], how)) {
                items[k] = given->items[i];
                found++;
                break;
            }
    if (found == given->count)
        memcpy(given->items, items, found * sizeof *items);
    free(items);
    return found == given->count;
}

/* Other names keep their order: u1,u2 for u0,u1 may well be the next step of a series. */
static bool bind_by_name(path_list *given, const path_list *trained, const char *flag) {
    if (given->count != trained->count)
        return false;
    for (likeness how = AS_WRITTEN; how <= WITHOUT_WINDOW; how++)
        if (reorder(given, trained, how))
            return true;
    for (size_t i = 0; i < given->count && command_is_first_rank(); i++)
        for (size_t k = 0; k < trained->count; k++)
            if (k != i && alike(given->items[i], trained->items[k], WITHOUT_GROUP)) {
                fprintf(
                    stderr,
                    "lockstep: warning: %s takes the place of %s, since %s is read in the order "
                    "given\n",
                    given->items[i], trained->items[i], flag);
                return false;
            }
    return false;
}

static char *joined_source(const char *given, const char *trained, const char *flag) {
    path_list own = split_list(given), theirs = split_list(trained);
    bind_by_name(&own, &theirs, flag);
    char *text = NULL;
    for (size_t i = 0; i < own.count; i++)
        append(&text, command_format("%s", own.items[i]));
    path_list_free(&own);
    path_list_free(&theirs);
    return text;
}

static const char *source_of(const lk_field_info *field) {
    return field->source ? field->source : field->name;
}

/* With `group` before each of the datasets that a + joins. */
static char *within_group(const char *group, const char *source) {
    const char *plus = strchr(source, '+');
    if (!plus || !plus[1] || plus[1] == '@')
        return command_format("%s%s", group, source);
    char *rest = within_group(group, plus + 1);
    char *text = command_format("%s%.*s+%s", group, (int)(plus - source), source, rest);
    free(rest);
    return text;
}

/* NAME=DATASET for each field, as far as `given` leaves that open. */
static char *named_sources(const lk_field_info *const *fields, int count, const char *given,
                           const char *group, const char *flag) {
    path_list own = split_list(given), trained = {0};
    for (int i = 0; i < count; i++)
        path_list_add(&trained, command_format("%s", source_of(fields[i])));
    bool loose = given && !strchr(given, '='),
         by_name = loose && bind_by_name(&own, &trained, flag);
    char *text = given && !by_name ? command_format("%s", given) : NULL;
    for (int i = 0; i < count && (by_name || !loose); i++) {
        size_t length = strlen(fields[i]->name), k = 0;
        while (k < own.count &&
               (strncmp(own.items[k], fields[i]->name, length) != 0 || own.items[k][length] != '='))
            k++;
        char *source =
            within_group(by_name ? "" : group, by_name ? own.items[i] : trained.items[i]);
        if (k == own.count)
            append(&text, command_format("%s=%s", fields[i]->name, source));
        free(source);
    }
    path_list_free(&own);
    path_list_free(&trained);
    return text;
}

static char *declarations(const lk_field_info *const *fields, int count) {
    char *text = NULL;
    for (int i = 0; i < count; i++)
        append(&text, command_format("%s%s%s", fields[i]->name,
                                     lk_dtype_is_float(fields[i]->dtype) ? "" : ":index",
                                     fields[i]->masked && !fields[i]->is_target ? ":masked" : ""));
    return text;
}

/* One of the files, to see how they are laid out. */
static hid_t open_sample(const char *data) {
    path_list items = split_list(data), entries = {0};
    glob_t found = {0};
    const char *path = data;
    if (input_size(data) == 0 && glob(items.items[0], 0, NULL, &found) == 0)
        path = found.gl_pathv[0];
    if (path_is_folder(path) && path_list_add_folder(&entries, path) == LK_OK)
        for (size_t i = entries.count; i-- > 0;)
            if (path_has_extension(entries.items[i], DATA_EXTENSIONS))
                path = entries.items[i];
    hid_t file = lk_h5_open(path);
    lk_error_clear();
    globfree(&found);
    path_list_free(&items);
    path_list_free(&entries);
    return file;
}

/* The split whose group holds the dataset `source`; NULL if none does. */
static const char *split_holding(const predict_job *job, hid_t file, const char *source) {
    static const char *const splits[] = {"test", "validation", "train"};
    for (size_t i = 0; !job->split && file >= 0 && i < LK_LENGTH(splits); i++) {
        char *path = command_format("/%s/%.*s", splits[i], (int)strcspn(source, "@+"), source);
        bool exists = lk_h5_exists(file, path);
        free(path);
        if (exists)
            return splits[i];
    }
    return job->split;
}

static bool holds_only_text(hid_t file) {
    const predict_job any = {0};
    return split_holding(&any, file, "tokens") && !split_holding(&any, file, "x");
}

/* What fills its gaps makes no difference. A class is a plain name. */
static bool same_column(const json_t *a, const json_t *b) {
    const json_t *categories = json_object_get(a, "categories"),
                 *others = json_object_get(b, "categories");
    return json_equal(a, b) ||
           (json_equal(json_object_get(a, "name"), json_object_get(b, "name")) &&
            (categories == others || json_equal(categories, others)));
}

/* Imported on its own, a table numbers its categories and its classes in its own way. */
static lk_status compare_columns(const predict_job *job, hid_t file) {
    char *text = lk_h5_get_text(file, "schema");
    json_auto_t *schema = text ? json_loads(text, 0, NULL) : NULL;
    free(text);
    static const char *const keys[] = {"inputs", "targets", "classes"};
    for (size_t i = 0; i < (job->with_targets ? LK_LENGTH(keys) : 1); i++) {
        const json_t *theirs = json_object_get(schema, keys[i]);
        const json_t *ours = json_object_get(job->schema, keys[i]);
        size_t compared = json_array_size(theirs), k = 0; /* the last classes may be absent */
        while (k < compared && same_column(json_array_get(theirs, k), json_array_get(ours, k)))
            k++;
        if (theirs && ours && (k < compared || (i < 2 && k < json_array_size(ours))))
            return lk_fail(LK_BAD_INPUT,
                           "%s has other %s than the model was trained on, or has them in another "
                           "order; give --data the table itself",
                           job->data, i < 2 ? "columns or categories" : "classes");
    }
    return LK_OK;
}

/* A model file of format 1 knows its targets' datasets only as columns. */
static char *trained_targets(const predict_job *job) {
    const char *source = job->info->target_fields[0]->source;
    const json_t *columns = json_object_get(job->schema, "targets");
    char *text = source ? command_format("%s", source) : NULL;
    for (size_t i = 0; !source && job->info->inputs[0]->source && i < json_array_size(columns);
         i++) {
        const char *name = json_string_value(json_object_get(json_array_get(columns, i), "name"));
        append(&text, command_format("%s", name ? name : ""));
    }
    return text;
}

/* A split of the standard layout, or else the datasets that the model was trained on. Returns
 * whether it is the second. */
static bool choose_joined(const predict_job *job, hid_t file, lk_dataset_options *options,
                          const char **split) {
    const char *name = options->context ? "tokens" : "x", *trained = job->info->inputs[0]->source;
    *split = job->x ? NULL : split_holding(job, file, name);
    if (trained && *split && !job->split && strcmp(*split, "test") != 0)
        *split = NULL;
    if (!*split && !job->x && !trained)
        *split = "test";
    options->x = *split ? command_format("/%s/%s", *split, name)
                        : joined_source(job->x ? job->x : trained, trained, "--x");
    if (job->with_targets && !options->context) {
        char *targets = trained_targets(job);
        options->y = *split && !job->y ? command_format("/%s/y", *split)
                                       : joined_source(job->y ? job->y : targets, targets, "--y");
        free(targets);
        const lk_field_info *y = job->info->target_fields[0];
        options->targets = lk_dtype_is_float(y->dtype) ? LK_TARGETS_VALUES : LK_TARGETS_CLASSES;
        options->classes = y->classes;
    }
    return !*split && trained;
}

static void choose_named(const predict_job *job, hid_t file, lk_dataset_options *options,
                         const char **split) {
    const lk_predictor_info *model = job->info;
    *split = split_holding(job, file, source_of(model->inputs[0]));
    char *group = command_format(*split ? "/%s/" : "%s", *split ? *split : "");
    options->input_fields = declarations(model->inputs, model->input_count);
    options->x = named_sources(model->inputs, model->input_count, job->x, group, "--x");
    if (job->with_targets) {
        options->target_fields = declarations(model->target_fields, model->target_count);
        options->y = named_sources(model->target_fields, model->target_count, job->y, group, "--y");
    }
    free(group);
}

/* A text that is shorter than the trained rows is one row, and a matrix has rows of its own. */
static void take_rows_of_tokens(const predict_job *job, hid_t file, lk_dataset_options *options) {
    LK_H5_SCOPED tokens = file < 0 ? file : H5Dopen2(file, options->x, H5P_DEFAULT);
    lk_shape shape;
    if (tokens < 0 || lk_h5_shape(tokens, &shape) != LK_OK)
        return;
    if (shape.ndim == 1 && shape.size[0] > job->with_targets) {
        options->context = lk_min64(options->context, shape.size[0] - job->with_targets);
    } else if (shape.ndim == 2 && !job->with_targets) {
        char *source = (char *)options->x;
        options->x = command_format("x=%s", source);
        options->input_fields = command_format("x:index");
        options->context = options->classes = 0;
        free(source);
    }
}

/* The one place where a model's record becomes options for reading. It allocates their texts.
 * `apart` is a split that is no group of the files, or NULL. */
static lk_status model_dataset_options(const predict_job *job, const char *apart,
                                       lk_dataset_options *options, const char **split) {
    LK_H5_QUIET;
    const lk_predictor_info *model = job->info;
    options->path = job->data;
    options->targets = job->with_targets ? LK_TARGETS_AUTO : LK_TARGETS_NONE;
    options->no_shuffle = true;
    json_auto_t *schema = json_copy(job->schema);
    if (job->keeps_gaps) {
        json_object_del(schema, "fill");
        json_object_del(schema, "marked");
    }
    if (apart)
        json_object_set_new(schema, "split", json_string(apart));
    options->schema = schema ? json_dumps(schema, JSON_COMPACT) : NULL;
    options->keep_missing = job->skip_incomplete || job->keeps_gaps;
    options->input_scale = job->scale;
    options->memory_budget = lk_max64(MEMORY_BUDGET, 8 * predict_row_values(model) * 8);
    for (int i = 0; i < model->input_count; i++)
        options->double_inputs |= model->inputs[i]->mean || model->inputs[i]->dtype != LK_F32;
    for (int i = 0; i < model->output_count; i++)
        options->double_inputs |= model->outputs[i]->mean != NULL;
    options->double_inputs &= !job->with_targets;
    options->double_values = job->with_targets && model->outputs[0]->dtype == LK_F64;
    options->double_inputs |= job->reading.double_inputs;
    if (is_language_model(model)) {
        options->context = options->context ? options->context : model->x_shape.size[0];
        /* A published model may score more tokens than its tokenizer and its targets have. */
        int64_t known = job->with_targets ? model->inputs[0]->classes : 0;
        options->classes = known ? known : model->outputs[0]->classes;
    } else if (options->context) {
        return lk_fail(LK_BAD_INPUT, "--context is for a language model");
    }
    LK_H5_SCOPED file = open_sample(job->data);
    if (!options->context && !job->x && predict_is_joined(model) && !model->inputs[0]->source &&
        holds_only_text(file))
        return lk_fail(LK_BAD_INPUT, "%s holds text, and %s is not known to be a language model%s",
                       job->data, job->model,
                       lk_ends_with(job->model, ".onnx")
                           ? "; give --x a matrix of tokens, or make a run of it with train_onnx "
                             "--context N --steps 0"
                           : "");
    bool as_trained = true;
    if (predict_is_joined(model))
        as_trained = choose_joined(job, file, options, split);
    else
        choose_named(job, file, options, split);
    if (options->context && !job->reading.context && model->free_axes && input_size(job->data) > 0)
        take_rows_of_tokens(job, file, options);
    options->channel_axis = (int)job->channel_axis;
    if ((options->has_time_axis = job->time_axis != PREDICT_AS_TRAINED))
        options->time_axis = (int)job->time_axis;
    if (job->sample_axis != PREDICT_AS_TRAINED)
        options->sample_axis = (int)job->sample_axis;
    else if (as_trained)
        options->sample_axis = (int)json_integer_value(json_object_get(job->schema, "sample_axis"));
    if (job->with_targets && !options->y && !options->context && model->target_count > 0)
        return lk_fail(LK_BAD_INPUT, "--y must name the datasets of the targets");
    return file < 0 ? LK_OK : compare_columns(job, file);
}

/* One .npy file holds the rows of inputs, whatever it is called, unless it has the name of the
 * series that the model takes windows of. */
static bool is_bare_input(const predict_job *job, const char *name) {
    const char *trained = job->info->inputs[0]->source;
    return !job->x && !job->split && job->info->input_count == 1 &&
           lk_ends_with(job->data, ".npy") && input_size(job->data) > 0 &&
           !(trained && strchr(trained, '@') && alike(name, trained, WITHOUT_WINDOW));
}

/* Whether --split means a folder, or the rows that the model's run held out. */
static bool is_split_apart(const predict_job *job) {
    if (!job->split ||
        !(json_object_get(job->schema, "holdout") || json_object_get(job->schema, "axes")))
        return false;
    LK_H5_QUIET;
    LK_H5_SCOPED file = open_sample(job->data);
    return file < 0 || !lk_h5_exists(file, job->split);
}

lk_dataset *predict_dataset_open(const predict_job *job, const char **split) {
    lk_text array = lk_npy_array_name(job->data);
    predict_job named = *job;
    named.x = is_bare_input(job, array.text) ? array.text : job->x;
    const char *apart = is_split_apart(job) ? job->split : NULL;
    named.split = apart ? NULL : job->split;
    lk_dataset_options options = job->reading;
    lk_status status =
        lk_comm_agree(job->comm, model_dataset_options(&named, apart, &options, split));
    *split = apart ? apart : *split;
    lk_dataset *dataset = status == LK_OK ? lk_dataset_open(job->comm, &options) : NULL;
    free((char *)options.schema);
    free((char *)options.x);
    free((char *)options.y);
    free((char *)options.input_fields);
    free((char *)options.target_fields);
    if (dataset && lk_dataset_describe(dataset)->fields[0]->scale == 0)
        predict_warn_of_scale(job);
    const char *warning = dataset && command_is_first_rank() && !job->is_warned
                              ? lk_dataset_describe(dataset)->warning
                              : NULL;
    for (const char *line = warning, *end; line; line = *end ? end + 1 : NULL) {
        end = strchrnul(line, '\n');
        fprintf(stderr, "lockstep: warning: %.*s\n", (int)(end - line), line);
    }
    return dataset;
}

path_list predict_dataset_names(const predict_job *job, const char *split, int64_t rows) {
    LK_H5_QUIET;
    path_list names = {0};
    LK_H5_SCOPED file = split ? lk_h5_open(job->data) : H5I_INVALID_HID;
    lk_error_clear();
    LK_H5_SCOPED dataset =
        file < 0 ? file : H5Dopen2(file, lk_path_in(split, "file").text, H5P_DEFAULT);
    LK_H5_SCOPED space = H5Dget_space(dataset);
    LK_H5_SCOPED type = H5Dget_type(dataset);
    if (H5Sget_simple_extent_npoints(space) != rows || H5Tget_class(type) != H5T_STRING ||
        H5Tis_variable_str(type) || H5Tget_size(type) > PATH_MAX)
        return names;
    size_t size = H5Tget_size(type);
    char *all = command_allocate((size_t)rows, size);
    bool read = H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, all) >= 0;
    for (size_t row = 0; read && row < (size_t)rows; row++)
        path_list_add(&names, command_format("%.*s", (int)size, all + row * size));
    free(all);
    return names;
}
