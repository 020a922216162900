/* `lockstep import`: reads the flags, finds out what the inputs are, and calls their importer. */
#include "tools/lockstep/import.h"

#include "tools/lockstep/array_file.h"
#include "tools/lockstep/image.h"

#include <limits.h>
#include <string.h>

typedef enum { ARRAYS, TABLE, TEXT, IMAGES, UNKNOWN } input_kind;

static const struct {
    const char *name;
    lk_status (*run)(const import_job *job);
} importers[] = {{"arrays", import_arrays},
                 {"table", import_tables},
                 {"text", import_text},
                 {"images", import_images}};

dataset_layout import_layout(const import_job *job) {
    return (dataset_layout){
        .path = job->output, .holdout = job->holdout, .seed = (uint64_t)job->seed};
}

bool import_names_test_data(const char *path) {
    return path_has_word(path, "test testing t10k val valid validation");
}

lk_split import_split(const import_job *job, size_t input) {
    bool test = job->has_training_input && import_names_test_data(job->inputs.items[input]);
    return test ? LK_TEST : LK_TRAIN;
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
        {"size", job->image_size, kind == IMAGES},
        {"tokenizer", job->tokenizer, kind == TEXT},
        {"encoding", job->format.encoding, kind == TABLE || (kind == TEXT && job->tokenizer)},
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
    else if (table_recognize(path) && !path_has_extension(path, "txt"))
        *kind = TABLE;
    else if (!utf16 && !job->format.encoding && memchr(start, 0, length))
        *kind = UNKNOWN;
    else
        *kind = table_flag(job) ? TABLE : TEXT;
    return LK_OK;
}

static lk_status add_file(import_job *job, const char *path, input_kind *kind) {
    path_list_add(&job->inputs, command_format("%s", path));
    job->has_training_input |= !import_names_test_data(path);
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
                   "%s is no table, text, .npy or IDX file. An HDF5 file needs no import: a "
                   "trainer takes --x and --y",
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
            bool named_so = found == ARRAYS || table_recognize(path);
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

static lk_status run(import_job *job, command_operands inputs, input_kind forced) {
    input_kind kind = forced;
    for (int i = 0; i < inputs.count; i++) {
        const char *path = inputs.items[i];
        input_kind found = forced;
        LK_TRY(path_is_folder(path) ? add_folder(job, path, &found) : add_file(job, path, &found));
        if (i > 0 && found != kind)
            return lk_fail(LK_BAD_INPUT, "%s (%s) and %s (%s) cannot be imported together",
                           inputs.items[0], importers[kind].name, path, importers[found].name);
        kind = found;
    }
    LK_TRY(check_flags(job, kind));
    LK_TRY(command_check_output(job->output, OUTPUT_DATASET, job->force));
    return importers[kind].run(job);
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
    "Makes an HDF5 dataset from CSV or TSV tables, .npy or IDX arrays (X Y [TEST_X TEST_Y]), a\n"
    "folder with a folder of images for each class, or text. Files may be gzipped. Of several\n"
    "inputs, those with 'test' or 'val' in their names go to /test.";

lk_status import_command(int argc, char **argv) {
    import_job job = {0};
    const char *task = "auto", *format = NULL;
    const command_option options[] = {
        {"output", "FILE", "the dataset to write", .text = &job.output, .required = true},
        OUTPUT_FORCE_OPTION(job.force),
        {"holdout", "F", "the share of the rows that go to /test (0)", .number = &job.holdout,
         .high = 0.999},
        {"seed", "N", "chooses those rows (0)", .integer = &job.seed},
        {"format", "KIND", "table, arrays, images or text (found out)", .text = &format},
        {"task", "TASK", "whether numeric targets are classes or regression (auto)", .text = &task},
        {"label", "COLUMN,...", "a table's targets", .text = &job.label},
        {"drop", "COLUMN,...", "columns to leave out", .text = &job.drop},
        {"categories", "COL,...", "columns that hold categories, whatever they look like",
         .text = &job.categories},
        {"keep-case", NULL, "categories that differ in letter case stay apart",
         .on = &job.keep_case},
        {"skip-incomplete", NULL, "leave out rows with missing values", .on = &job.skip_incomplete},
        TABLE_FORMAT_OPTIONS(job.format),
        {"scale", "F", "training multiplies an array's inputs by this\n(1/255 for IDX bytes)",
         .number = &job.scale, .low = 1e-30, .high = 1e30},
        {"size", "N|HxW", "scale and crop images to this size", .text = &job.image_size},
        {"tokenizer", "DIR", "GPT-2's vocab.json and merges.txt (text is taken as bytes)",
         .text = &job.tokenizer},
        {0}};
    const command_syntax syntax = {"INPUT... -o OUT.h5 [FLAGS]", about, options, 1, INT_MAX};
    command_operands inputs;
    input_kind kind;
    LK_TRY(command_parse(&syntax, argc, argv, &inputs));
    LK_TRY(parse_task(task, &job.task));
    LK_TRY(parse_kind(format, &kind));
    lk_status status = run(&job, inputs, kind);
    path_list_free(&job.inputs);
    return status;
}
