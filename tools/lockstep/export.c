/* lockstep export: a checkpoint as ONNX, or its weights as safetensors, HDF5 or a folder. */
#include "tools/lockstep/export.h"
#include "models/language.h"
#include "src/io/checkpoint_file.h"
#include "src/io/run_folder.h"
#include "tools/lockstep/input.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

char *export_setting(const export_request *r, const char *name) {
    size_t length = strlen(name);
    for (const char *line = r->settings; line && *line; line += *line == '\n') {
        const char *end = strchrnul(line, '\n');
        if (strncmp(line, name, length) == 0 && line[length] == '=')
            return command_format("%.*s", (int)(end - line - length - 1), line + length + 1);
        line = end;
    }
    return command_allocate(1, 1);
}

/* Files of bare weights have none. */
static lk_status read_settings(export_request *r) {
    LK_H5_QUIET;
    struct stat facts;
    if (stat(r->input, &facts) != 0 || !S_ISREG(facts.st_mode) || H5Fis_hdf5(r->input) <= 0)
        return LK_OK;
    LK_H5_SCOPED file = lk_h5_open(r->input);
    if (file < 0)
        return LK_BAD_INPUT;
    r->settings = lk_h5_get_text(file, "settings");
    /* lk_model_read verifies any later version. */
    return lk_h5_exists(file, LK_CHECKSUM_DATASET)
               ? LK_OK
               : lk_checkpoint_verify_weights(file, r->input, NULL);
}

/* Names that promise a file of another format. */
static const char *const foreign[] = {".pt",  ".pth",  ".bin",        ".ckpt", ".gguf",
                                      ".npz", ".json", ".safetensor", NULL};

static bool has_ending(const char *path, const char *const *endings) {
    while (*endings && !lk_ends_with(path, *endings))
        endings++;
    return *endings != NULL;
}

static bool has_tokenizer(const char *folder) {
    return *folder && (access(lk_path_in(folder, "tokenizer.json").text, R_OK) == 0 ||
                       access(lk_path_in(folder, "merges.txt").text, R_OK) == 0);
}

static lk_status choose_heads(export_request *r, int64_t configured) {
    char *text = export_setting(r, "heads");
    int64_t trained = configured ? configured : strtoll(text, NULL, 10);
    free(text);
    if (trained > 0 && r->heads > 0 && r->heads != trained)
        return lk_fail(LK_BAD_INPUT, "--heads is %" PRId64 ", but %s was trained with %" PRId64,
                       r->heads, r->input, trained);
    if (trained > 0)
        r->heads = trained;
    if (r->heads == 0)
        return lk_fail(LK_BAD_INPUT, "%s does not record its attention heads; give --heads N",
                       r->input);
    return LK_OK;
}

static const char *const tokenizer_files[] = {
    "tokenizer.json",    "tokenizer_config.json",   "vocab.json",         "merges.txt",
    "added_tokens.json", "special_tokens_map.json", "chat_template.jinja"};

static bool holds(const char *folder, const char *name) {
    return access(lk_path_in(folder, name).text, F_OK) == 0;
}

/* An export replaces or removes the files of the folder's old model, since loaders would mix them
 * with its own: an old chat_template.jinja overrules the new template, for one. */
typedef struct {
    const char *replaced[LK_LENGTH(tokenizer_files) + 1], *removed[LK_LENGTH(tokenizer_files) + 1];
    size_t replaced_count, removed_count;
} old_files;

static old_files find_old_files(const char *output, bool is_export, bool has_own,
                                const char *tokenizer) {
    old_files old = {0};
    if (holds(output, "config.json")) {
        old.replaced[old.replaced_count++] = "config.json";
        /* Beside an export, it is the user's own addition. */
        if (!is_export && holds(output, "generation_config.json"))
            old.removed[old.removed_count++] = "generation_config.json";
    }
    bool brings_tokenizer = has_own || (tokenizer && strcmp(tokenizer, output) != 0);
    for (size_t i = 0; i < LK_LENGTH(tokenizer_files) && brings_tokenizer; i++) {
        const char *name = tokenizer_files[i];
        if (!holds(output, name))
            continue;
        if (has_own ? strncmp(name, "tokenizer", 9) == 0 : holds(tokenizer, name))
            old.replaced[old.replaced_count++] = name;
        else
            old.removed[old.removed_count++] = name;
    }
    return old;
}

/* Without --force, only the files of an earlier export are replaced, and none is removed. */
static lk_status check_folder(const export_request *r, bool is_export, const old_files *old) {
    if (holds(r->output, "adapter_config.json"))
        return lk_fail(LK_BAD_INPUT,
                       "%s holds an adapter, which transformers would add to the model once more; "
                       "give the model a folder of its own",
                       r->output);
    if (holds(r->output, "model.safetensors.index.json"))
        return lk_fail(LK_BAD_INPUT,
                       "%s holds a model in shards, which loaders could take for the new one; "
                       "choose another folder",
                       r->output);
    LK_TRY(holds(r->output, "model.safetensors")
               ? command_check_output(lk_path_in(r->output, "model.safetensors").text,
                                      OUTPUT_SAFETENSORS, r->force)
               : LK_OK);
    bool replaces = !is_export && old->replaced_count > 0;
    if (r->force || !(replaces || old->removed_count > 0))
        return LK_OK;
    return lk_fail(LK_BAD_INPUT,
                   "the output would %s %s, which %s; choose another folder, or give --force",
                   replaces ? "replace" : "remove",
                   lk_path_in(r->output, replaces ? *old->replaced : *old->removed).text,
                   replaces ? "this command did not write" : "is not this model's");
}

/* The files of the tokenizer that a checkpoint holds, or else those of `folder`. */
static lk_status save_folder(export_request *r, const lk_model *model,
                             const lk_language_config *config, const lk_tokenizer *own,
                             const char *folder) {
    lk_path weights = lk_path_in(r->output, "model.safetensors");
    LK_TRY(command_spare_input(weights.text, r->input));
    bool is_export = holds(r->output, "model.safetensors") &&
                     command_check_output(weights.text, OUTPUT_SAFETENSORS, false) == LK_OK;
    lk_error_clear();
    old_files old = find_old_files(r->output, is_export, own, folder);
    LK_TRY(check_folder(r, is_export, &old));
    LK_TRY(config ? lk_language_save(model, config, folder, r->output)
                  : lk_gpt2_save(model, r->heads, folder, r->output));
    if (!own && !folder)
        fprintf(stderr, "lockstep: no tokenizer was copied; --tokenizer FOLDER adds one\n");
    LK_TRY(own ? lk_tokenizer_save(own, r->output) : LK_OK);
    for (size_t i = 0; i < old.removed_count; i++) {
        lk_path path = lk_path_in(r->output, old.removed[i]);
        if (unlink(path.text) != 0)
            return lk_fail(LK_FAILED, "cannot remove %s: %s", path.text, strerror(errno));
        fprintf(stderr, "lockstep: removed %s, which was not this model's\n", path.text);
    }
    return LK_OK;
}

/* Its files are only copied, so it may be of a kind that cannot be read. */
static void warn_if_too_large(const char *folder, int64_t vocab_size) {
    lk_tokenizer *tokenizer = lk_tokenizer_open(folder);
    if (tokenizer && lk_tokenizer_size(tokenizer) > vocab_size)
        fprintf(stderr,
                "lockstep: warning: %s has %" PRId64 " tokens, but the model only %" PRId64 "\n",
                folder, lk_tokenizer_size(tokenizer), vocab_size);
    lk_tokenizer_free(tokenizer);
    lk_error_clear();
}

static lk_status write_folder(export_request *r, const lk_model *model) {
    lk_language_config config = LK_LANGUAGE_CONFIG;
    bool described = lk_language_read(r->input, &config) == LK_OK;
    if (has_ending(r->output, foreign) || !(described || lk_model_find(model, "wte.weight")))
        return lk_fail(LK_BAD_INPUT,
                       "cannot write %s: name a .safetensors, .h5 or .onnx file, or for a language "
                       "model a folder",
                       r->output);
    LK_TRY(choose_heads(r, described ? config.heads : 0));
    lk_tokenizer *own = described && !r->tokenizer ? lk_language_tokenizer(r->input) : NULL;
    LK_TRY(described && !r->tokenizer && !own ? lk_error_status() : LK_OK);
    bool has_own = own && !is_bytes(own);
    char *init = export_setting(r, "init");
    const char *folder = r->tokenizer                      ? r->tokenizer
                         : !has_own && has_tokenizer(init) ? init
                                                           : NULL;
    lk_status status = command_spare_input(r->output, init); /* what the run began from */
    if (status == LK_OK)
        status = save_folder(r, model, described ? &config : NULL, has_own ? own : NULL, folder);
    if (status == LK_OK && described && r->tokenizer)
        warn_if_too_large(r->tokenizer, config.vocab_size);
    lk_tokenizer_free(own);
    free(init);
    return status;
}

static void report(const export_request *r, const lk_model *model) {
    int64_t values = 0;
    for (int i = 0; i < lk_model_tensor_count(model); i++)
        values += lk_count(lk_model_tensor(model, i));
    printf("wrote %s: %d tensors, %" PRId64 " values\n", r->output, lk_model_tensor_count(model),
           values);
    char *standardize = export_setting(r, "standardize");
    if (strcmp(standardize, "on") == 0)
        fprintf(stderr,
                "lockstep: these weights work on standardized values; the scaling stays in %s\n",
                r->input);
    free(standardize);
}

static lk_status write_onnx(const export_request *r) {
    if (r->no_ema || r->adapter || r->heads > 0 || r->tokenizer)
        return lk_fail(LK_BAD_INPUT,
                       "%s will be the model as `lockstep predict` runs it, so --%s does not apply",
                       r->output,
                       r->no_ema      ? "no-ema"
                       : r->adapter   ? "adapter"
                       : r->tokenizer ? "tokenizer"
                                      : "heads");
    LK_TRY(command_spare_input(r->output, r->input));
    LK_TRY(command_check_output(r->output, OUTPUT_ONNX, r->force));
    lk_path data;
    snprintf(data.text, sizeof data.text, "%s.data", r->output);
    LK_TRY(command_spare_input(data.text, r->input));
    if (input_size(r->output) <= 0) /* or it belongs to an earlier export */
        LK_TRY(command_check_output(data.text, OUTPUT_ONNX, r->force));
    lk_predictor *model = lk_predictor_load(r->input);
    if (!model)
        return lk_error_status();
    command_announce_model(r->input);
    lk_status status = lk_predictor_save_onnx(model, r->output,
                                              (r->float64 ? LK_ONNX_FLOAT64 : 0) |
                                                  (r->external_data ? LK_ONNX_EXTERNAL_DATA : 0));
    const lk_predictor_info *info = lk_predictor_describe(model);
    if (status == LK_OK)
        printf("wrote %s\n", r->output);
    for (int i = 0; status == LK_OK && i < info->input_count; i++)
        if (info->inputs[i]->scale != 0)
            fprintf(stderr, "lockstep: as in training, multiply the raw values of %s by %g\n",
                    info->inputs[i]->name, info->inputs[i]->scale);
    lk_predictor_free(model);
    return status;
}

static lk_status export_model(export_request *r) {
    if (lk_ends_with(r->output, ".onnx"))
        return write_onnx(r);
    if (r->float64 || r->external_data)
        return lk_fail(LK_BAD_INPUT,
                       "--float64 and --external-data are for a .onnx file, not for %s", r->output);
    static const char *const files[] = {".safetensors", ".h5", ".hdf5", NULL};
    bool to_file = has_ending(r->output, files);
    if (r->adapter && (to_file || has_ending(r->output, foreign)))
        return lk_fail(LK_BAD_INPUT, "--adapter writes a folder, so %s is the wrong name for it",
                       r->output);
    if ((to_file || r->adapter) && (r->heads > 0 || r->tokenizer))
        return lk_fail(LK_BAD_INPUT, "--heads and --tokenizer are for a model's folder, not for %s",
                       r->output);
    LK_TRY(command_spare_input(r->output, r->input));
    output_kind kind = lk_ends_with(r->output, files[0]) ? OUTPUT_SAFETENSORS : OUTPUT_WEIGHTS;
    LK_TRY(to_file ? command_check_output(r->output, kind, r->force) : LK_OK);
    LK_TRY(read_settings(r));
    lk_model *model = lk_model_read(r->input, (r->no_ema ? 0 : LK_READ_AVERAGE) |
                                                  (r->adapter ? LK_READ_ADAPTERS : 0));
    if (!model)
        return lk_error_status();
    if (r->settings && !r->no_ema)
        command_announce_model(r->input);
    lk_model *part = r->adapter ? export_adapter(r, model) : NULL;
    lk_status status = r->adapter ? (part ? LK_OK : lk_error_status())
                       : to_file  ? lk_model_save(model, r->output)
                                  : write_folder(r, model);
    if (status == LK_OK)
        report(r, part ? part : model);
    lk_model_free(part);
    lk_model_free(model);
    return status;
}

lk_status export_command(int argc, char **argv) {
    export_request r = {0};
    const command_option options[] = {
        {"output", "OUT", "a .onnx, .safetensors or .h5 file; for a language model, also a folder",
         .text = &r.output, .required = true},
        OUTPUT_FORCE_OPTION(r.force),
        {"no-ema", NULL, "the weights themselves, though there is a moving average",
         .on = &r.no_ema},
        {"adapter", NULL, "only the LoRA adapters, as a folder that PEFT loads", .on = &r.adapter},
        {"float64", NULL, "ONNX: inputs, outputs and their scaling in float64", .on = &r.float64},
        {"external-data", NULL, "ONNX: the weights in OUT.data, as is done past 1.9 GB",
         .on = &r.external_data},
        {"tokenizer", "FOLDER", "copy its tokenizer files (the model's own)", .text = &r.tokenizer},
        {"heads", "N", "attention heads, if the file does not record them", .integer = &r.heads,
         .low = 1, .high = 1 << 24},
        {0}};
    const command_syntax syntax = {
        "MODEL.h5 -o OUT [flags]",
        "Writes a model's weights in full precision, under their own names, without the "
        "optimizer's\n"
        "state, with adapters merged in. Given a folder for OUT, writes a language model that\n"
        "transformers loads. Given a .onnx name, writes the whole model with its scaling.",
        options, 1, 1};
    command_operands files;
    LK_TRY(command_parse(&syntax, argc, argv, &files));
    lk_path input = lk_results_path(files.items[0]);
    r.input = input.text;
    if (strcmp(r.input, files.items[0]) != 0)
        fprintf(stderr, "lockstep: using %s\n", r.input);
    lk_status status = export_model(&r);
    free(r.settings);
    return status;
}
