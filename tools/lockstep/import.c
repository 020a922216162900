/* `lockstep import`: reads the flags, finds out what the inputs are, and calls their importer. */
#include "tools/lockstep/import.h"

#include "src/data/gaps.h"
#include "tools/lockstep/archive.h"
#include "tools/lockstep/array_file.h"
#include "tools/lockstep/image.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

typedef enum { ARRAYS, TABLE, TEXT, IMAGES, UNKNOWN } input_kind;

static const struct {
    const char *name;
    lk_status (*run)(const import_job *job);
} importers[] = {{"arrays", import_arrays},
                 {"table", import_tables},
                 {"text", import_text},
                 {"images", import_images}};

dataset_layout import_layout(const import_job *job) {
    dataset_layout layout = {.path = job->output, .seed = (uint64_t)job->seed};
    memcpy(layout.held, job->held, sizeof layout.held);
    return layout;
}

lk_split import_named_split(const char *path) {
    return path_has_word(path, "test testing t10k")      ? LK_TEST
           : path_has_word(path, "val valid validation") ? LK_VALIDATION
                                                         : LK_TRAIN;
}

bool import_tests_on_validation(const import_job *job, bool has_test_data) {
    return !has_test_data && job->held[LK_TEST] == 0 && job->held[LK_VALIDATION] == 0 &&
           job->inputs_end[LK_TRAIN] == job->inputs.count;
}

lk_split *import_splits(const import_job *job) {
    lk_split *splits = command_allocate(job->inputs.count, sizeof *splits);
    bool named[DATASET_SPLITS] = {0};
    const size_t *end = job->inputs_end;
    for (size_t i = 0; i < end[LK_TRAIN]; i++)
        named[splits[i] = import_named_split(job->inputs.items[i])] = true;
    for (size_t i = 0; i < job->inputs.count; i++) {
        if (i >= end[LK_TRAIN])
            splits[i] = i < end[LK_TEST] ? LK_TEST : LK_VALIDATION;
        else if (!named[LK_TRAIN])
            splits[i] = LK_TRAIN;
        else if (splits[i] == LK_VALIDATION && import_tests_on_validation(job, named[LK_TEST]))
            splits[i] = LK_TEST;
    }
    return splits;
}

int64_t import_total_bytes(const import_job *job) {
    int64_t bytes = 0;
    for (size_t i = 0; i < job->inputs.count; i++)
        bytes += input_size(job->inputs.items[i]);
    return bytes;
}

/* The first flag given that only tables have, or NULL. */
static const char *table_flag(const import_job *job) {
    const table_format *format = &job->format;
    return job->label             ? "label"
           : job->drop            ? "drop"
           : job->categories      ? "categories"
           : job->skip_incomplete ? "skip-incomplete"
           : job->keep_case       ? "keep-case"
           : format->delimiter    ? "delimiter"
           : format->decimal      ? "decimal"
           : format->date_order   ? "date-order"
           : format->sheet        ? "sheet"
           : format->header_line  ? "header-line"
           : format->no_header    ? "no-header"
           : format->ignore_lines ? "ignore-lines"
                                  : NULL;
}

static lk_status check_flags(const import_job *job, input_kind kind) {
    const struct {
        const char *name;
        bool given, applies;
    } flags[] = {
        {table_flag(job), table_flag(job), kind == TABLE},
        {"task", job->task != LK_TARGETS_AUTO, kind == TABLE || kind == ARRAYS},
        {"scale", job->scale != 0, kind == ARRAYS},
        {"x", job->x, kind == ARRAYS},
        {"y", job->y, kind == ARRAYS},
        {"channel-axis", job->channel_axis, kind == ARRAYS},
        {"fill-missing", job->fill_missing, kind == TABLE || kind == ARRAYS},
        {"background", job->background, kind == IMAGES},
        {"text-field", job->text_field, kind == TEXT},
        {"prompt-field", job->prompt_field, kind == TEXT},
        {"chat", job->chat, kind == TEXT},
        {"size", job->image_size, kind == IMAGES},
        {"tokenizer", job->tokenizer, kind == TEXT},
        {"encoding", job->format.encoding,
         kind == TABLE ||
             (kind == TEXT && (job->tokenizer || import_reads_json(job, job->inputs.items[0])))},
    };
    for (size_t i = 0; i < LK_LENGTH(flags); i++)
        if (flags[i].given && !flags[i].applies)
            return lk_fail(LK_BAD_INPUT, "--%s does not apply to %s, which is read as --format %s",
                           flags[i].name, job->inputs.items[0], importers[kind].name);
    return LK_OK;
}

static lk_status file_kind(const import_job *job, const char *path, input_kind *kind) {
    uint8_t start[512];
    size_t length;
    LK_TRY(input_peek(path, start, sizeof start, &length));
    bool utf16 = length >= 2 && start[0] >= 0xFE && start[1] >= 0xFE;
    if (array_file_recognize(start, length) || path_has_extension(path, "npy npz"))
        *kind = ARRAYS;
    else if ((table_recognize(path) && !path_has_extension(path, "txt")) ||
             (archive_recognize(start, length) && table_flag(job)))
        *kind = TABLE;
    else if (!utf16 && !job->format.encoding && memchr(start, 0, length))
        *kind = UNKNOWN;
    else
        *kind = table_flag(job) ? TABLE : TEXT;
    return LK_OK;
}

static lk_status add_file(import_job *job, const char *path, input_kind *kind) {
    path_list_add(&job->inputs, command_format("%s", path));
    LK_TRY(command_spare_input(job->output, path));
    if (*kind != UNKNOWN)
        return LK_OK;
    LK_TRY(file_kind(job, path, kind));
    if (*kind != UNKNOWN)
        return LK_OK;
    if (image_recognize(path))
        return lk_fail(LK_BAD_INPUT,
                       "%s is an image; give the folder that holds a folder of "
                       "images for each class",
                       path);
    return lk_fail(LK_BAD_INPUT,
                   "%s is no table, text, .npy, .npz or IDX file. An HDF5, NetCDF or MATLAB file "
                   "needs no import: a trainer takes --x and --y",
                   path);
}

/* Keeps the entries of one kind: `*kind`, or else the first in input_kind's order that occurs. */
static lk_status add_entries(import_job *job, const path_list *entries, input_kind *kind) {
    size_t before = job->inputs.count;
    for (input_kind wanted = ARRAYS; wanted <= TEXT && job->inputs.count == before; wanted++) {
        for (size_t i = 0; i < entries->count && (*kind == UNKNOWN || *kind == wanted); i++) {
            const char *path = entries->items[i];
            input_kind found = UNKNOWN;
            if (!path_is_folder(path))
                LK_TRY(file_kind(job, path, &found));
            bool named_so = found == ARRAYS || table_recognize(path) ||
                            path_has_extension(path, "jsonl ndjson");
            named_so &= strncmp(path_name(path), "~$", 2) != 0; /* Excel's lock file */
            if (found == wanted && named_so) {
                *kind = wanted;
                LK_TRY(add_file(job, path, kind));
            }
        }
    }
    return LK_OK;
}

static lk_status add_folder(import_job *job, const char *folder, input_kind *kind) {
    size_t before = job->inputs.count;
    path_list entries = {0};
    lk_status status = path_list_add_folder(&entries, folder);
    for (size_t i = 0; i < entries.count && *kind == UNKNOWN && !table_flag(job); i++)
        if (folder_holds_images(entries.items[i], 2))
            *kind = IMAGES;
    if (status == LK_OK)
        status = add_entries(job, &entries, kind);
    path_list_free(&entries);
    job->from_folder = true;
    if (status != LK_OK || job->inputs.count > before)
        return status;
    if (*kind == UNKNOWN && folder_holds_images(folder, 0))
        *kind = IMAGES;
    if (*kind != IMAGES)
        return lk_fail(LK_BAD_INPUT, "%s holds no tables, images, .txt, .npy or IDX files", folder);
    path_list_add(&job->inputs, command_format("%s", folder));
    return LK_OK;
}

static lk_status add_input(import_job *job, const char *path, input_kind forced, input_kind *kind) {
    input_kind found = forced;
    bool is_first = job->inputs.count == 0;
    LK_TRY(path_is_folder(path) ? add_folder(job, path, &found) : add_file(job, path, &found));
    if (!is_first && found != *kind)
        return lk_fail(LK_BAD_INPUT, "%s (%s) and %s (%s) cannot be imported together",
                       job->inputs.items[0], importers[*kind].name, path, importers[found].name);
    *kind = found;
    return LK_OK;
}

static lk_status add_list(import_job *job, const char *list, input_kind forced, input_kind *kind) {
    path_list paths = {0};
    path_list_add_matches(&paths, list);
    lk_status status = LK_OK;
    for (size_t i = 0; i < paths.count && status == LK_OK; i++)
        status = add_input(job, paths.items[i], forced, kind);
    path_list_free(&paths);
    return status;
}

static void warn_of_shared_files(const import_job *job) {
    json_auto_t *trained = json_object();
    lk_split *splits = import_splits(job);
    for (size_t i = 0; i < job->inputs.count; i++) {
        struct stat facts = {0};
        stat(job->inputs.items[i], &facts);
        char key[64];
        snprintf(key, sizeof key, "%jx %jx", (uintmax_t)facts.st_dev, (uintmax_t)facts.st_ino);
        if (splits[i] == LK_TRAIN)
            json_object_set_new(trained, key, json_true());
        else if (i >= job->inputs_end[LK_TRAIN] && json_object_get(trained, key))
            fprintf(stderr,
                    "lockstep: warning: --%s-data names %s, whose rows are trained on too, so its "
                    "results will be too good\n",
                    splits[i] == LK_TEST ? "test" : "validation", job->inputs.items[i]);
    }
    free(splits);
}

static lk_status run(import_job *job, command_operands inputs, const char *const *lists,
                     input_kind forced) {
    input_kind kind = forced;
    for (int i = 0; i < inputs.count; i++)
        LK_TRY(add_input(job, inputs.items[i], forced, &kind));
    for (lk_split split = LK_TRAIN; split <= LK_VALIDATION; split++) {
        LK_TRY(lists[split] ? add_list(job, lists[split], forced, &kind) : LK_OK);
        job->inputs_end[split] = job->inputs.count;
    }
    LK_TRY(check_flags(job, kind));
    LK_TRY(command_check_output(job->output, OUTPUT_DATASET, job->force));
    warn_of_shared_files(job);
    return importers[kind].run(job);
}

static lk_status check_values(import_job *job) {
    if (job->held[LK_TEST] + job->held[LK_VALIDATION] >= 1)
        return lk_fail(LK_BAD_INPUT, "--holdout and --validation leave no rows for training");
    if (job->mark_missing && !job->fill_missing)
        return lk_fail(LK_BAD_INPUT, "--mark-missing needs --fill-missing");
    return job->fill_missing ? lk_parse_fill(job->fill_missing, &job->fill) : LK_OK;
}

static lk_status parse_task(const char *text, lk_targets *task) {
    *task = strcmp(text, "classes") == 0      ? LK_TARGETS_CLASSES
            : strcmp(text, "regression") == 0 ? LK_TARGETS_VALUES
                                              : LK_TARGETS_AUTO;
    if (*task == LK_TARGETS_AUTO && strcmp(text, "auto") != 0)
        return lk_fail(LK_BAD_INPUT, "--task takes auto, classes or regression, not '%s'",
                       command_printable(text).text);
    return LK_OK;
}

static lk_status parse_kind(const char *text, input_kind *kind) {
    for (*kind = ARRAYS; *kind < UNKNOWN; ++*kind)
        if (text && strcmp(text, importers[*kind].name) == 0)
            return LK_OK;
    return text ? lk_fail(LK_BAD_INPUT, "--format takes table, arrays, images or text, not '%s'",
                          command_printable(text).text)
                : LK_OK;
}

static const char about[] =
    "Makes an HDF5 dataset from tables (text or workbooks), .npy, .npz or IDX arrays\n"
    "(X Y [TEST_X TEST_Y]), a folder with a folder of images for each class, text, or JSON lines\n"
    "of texts, prompts or chats. Files may be gzipped. Of several inputs, those with 'test' or\n"
    "'val' in their names are kept apart.";

lk_status import_command(int argc, char **argv) {
    import_job job = {0};
    const char *task = "auto", *format = NULL, *lists[DATASET_SPLITS] = {0};
    const command_option options[] = {
        {"output", "FILE", "the dataset to write", .text = &job.output, .required = true},
        OUTPUT_FORCE_OPTION(job.force),
        {"holdout", "F", "the share of the rows that go to /test (0)", .number = &job.held[LK_TEST],
         .high = 0.999},
        {"validation", "F", "the share that goes to /validation (0)",
         .number = &job.held[LK_VALIDATION], .high = 0.999},
        {"seed", "N", "chooses those rows (0)", .integer = &job.seed},
        {"test-data", "FILES", "inputs for /test, between commas", .text = &lists[LK_TEST]},
        {"validation-data", "FILES", "inputs for /validation", .text = &lists[LK_VALIDATION]},
        {"format", "KIND", "table, arrays, images or text (found out)", .text = &format},
        {"task", "TASK", "whether numeric targets are classes or regression (auto)", .text = &task},
        {"label", "COLUMN,...", "a table's targets", .text = &job.label},
        {"drop", "COLUMN,...", "columns to leave out", .text = &job.drop},
        {"categories", "COL,...", "columns that hold categories, whatever they look like",
         .text = &job.categories},
        {"keep-case", NULL, "categories that differ in letter case stay apart",
         .on = &job.keep_case},
        {"skip-incomplete", NULL, "leave out rows with missing values", .on = &job.skip_incomplete},
        {"fill-missing", "VALUE", "what stands for a missing input: a number, or mean",
         .text = &job.fill_missing},
        {"mark-missing", NULL, "add inputs that are 1 where a value was filled in",
         .on = &job.mark_missing},
        TABLE_FORMAT_OPTIONS(job.format),
        {"scale", "F", "training multiplies an array's inputs by this\n(1/255 for IDX bytes)",
         .number = &job.scale, .low = 1e-30, .high = 1e30},
        {"x", "NAME", "the inputs' name in an .npz (x, images, data...)", .text = &job.x},
        {"y", "NAME", "the targets' name in it (y, labels...)", .text = &job.y},
        {"channel-axis", "N", "an array's axis that moves to the front of a row; -1 is the last",
         .integer = &job.channel_axis, .low = 1 - LK_MAX_AXES, .high = LK_MAX_AXES - 1},
        {"background", "SHADE", "what shows through transparent pixels: white or black (white)",
         .text = &job.background},
        {"size", "N|HxW", "scale and crop images to this size", .text = &job.image_size},
        {"tokenizer", "DIR", "a Hugging Face model's folder (text is taken as bytes)",
         .text = &job.tokenizer},
        {"text-field", "KEY,...", "the keys of JSON records whose text is learnt (found out)",
         .text = &job.text_field},
        {"prompt-field", "KEY,...", "those of the prompt before it", .text = &job.prompt_field},
        {"chat", NULL, "put prompts and answers in the model's chat format", .on = &job.chat},
        {0}};
    const command_syntax syntax = {"INPUT... -o OUT.h5 [FLAGS]", about, options, 1, INT_MAX};
    command_operands inputs;
    input_kind kind;
    LK_TRY(command_parse(&syntax, argc, argv, &inputs));
    LK_TRY(parse_task(task, &job.task));
    LK_TRY(parse_kind(format, &kind));
    LK_TRY(check_values(&job));
    lk_status status = run(&job, inputs, lists, kind);
    path_list_free(&job.inputs);
    return status;
}
