/* Writes a language model as a Hugging Face folder. */
#include "src/core/tensor.h"
#include "src/io/gpt2.h"
#include "src/io/language_config.h"
#include "src/io/plain_file.h"
#include "src/io/safetensors.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static lk_status write_weights(const lk_model *model, bool is_gpt2, const char *path) {
    int count = lk_model_tensor_count(model);
    lk_tensor **views = lk_allocate((size_t)count, sizeof *views);
    lk_status status = views ? LK_OK : LK_OUT_OF_MEMORY;
    lk_scope scope;
    lk_scope_open(&scope);
    for (int i = 0; i < count && status == LK_OK; i++) {
        lk_tensor *tensor = lk_model_tensor(model, i);
        lk_path name;
        snprintf(name.text, sizeof name.text, "%s%s", is_gpt2 ? LK_GPT2_PREFIX : "", tensor->name);
        bool transposed = is_gpt2 && lk_gpt2_is_transposed(tensor->name, tensor->shape);
        views[i] =
            lk_set_name(transposed ? lk_gpt2_transpose(tensor) : lk_alias(tensor), name.text);
        status = views[i] ? LK_OK : lk_error_status();
    }
    if (status == LK_OK)
        status = lk_safetensors_write(path, views, count);
    lk_scope_close(&scope, NULL);
    free(views);
    return status;
}

static bool folder_has(const char *folder, const char *name) {
    return access(lk_path_in(folder, name).text, F_OK) == 0;
}

static lk_status copy_file(const char *from, const char *to) {
    int64_t left;
    FILE *source = lk_input_open(from, &left);
    lk_replacement replacement;
    FILE *target = source ? lk_output_begin(&replacement, to) : NULL;
    lk_status status = target ? LK_OK : lk_error_status();
    char block[BUFSIZ];
    for (; status == LK_OK && left > 0; left -= BUFSIZ) {
        size_t bytes = (size_t)lk_min64(left, BUFSIZ);
        status = lk_input_read(source, from, block, bytes);
        fwrite(block, 1, bytes, target);
    }
    if (source)
        fclose(source);
    return target ? lk_output_end(&replacement, target, status) : status;
}

static lk_status copy_tokenizer(const char *from, const char *to) {
    static const char *const names[] = {"vocab.json",         "merges.txt",
                                        "tokenizer.json",     "tokenizer_config.json",
                                        "added_tokens.json",  "special_tokens_map.json",
                                        "chat_template.jinja"};
    for (size_t i = 0; i < LK_LENGTH(names); i++)
        if (folder_has(from, names[i]))
            LK_TRY(copy_file(lk_path_in(from, names[i]).text, lk_path_in(to, names[i]).text));
    return LK_OK;
}

static lk_status check_names(const lk_model *model, const lk_language_config *config) {
    if (config->family == LK_GPT2)
        return lk_gpt2_measure(model, &(lk_gpt2_sizes){0});
    bool has_ends = lk_model_find(model, "model.embed_tokens.weight") &&
                    lk_model_find(model, config->tied ? "model.norm.weight" : "lm_head.weight");
    return has_ends ? LK_OK : lk_error_status();
}

lk_status lk_language_save(const lk_model *model, const lk_language_config *config,
                           const char *tokenizer_folder, const char *folder) {
    json_auto_t *json = model && folder ? lk_language_to_json(config) : NULL;
    if (!json)
        return lk_null_argument();
    if (check_names(model, config) != LK_OK)
        return lk_fail(LK_BAD_INPUT, "cannot write %s as %s: %s", folder,
                       config->family == LK_GPT2 ? "GPT-2" : "a Llama", lk_error());
    if (tokenizer_folder && !folder_has(tokenizer_folder, "tokenizer.json") &&
        !(folder_has(tokenizer_folder, "vocab.json") && folder_has(tokenizer_folder, "merges.txt")))
        return lk_fail(LK_BAD_INPUT, "%s has neither tokenizer.json nor vocab.json and merges.txt",
                       tokenizer_folder);
    if (mkdir(folder, 0777) != 0 && errno != EEXIST)
        return lk_fail(LK_BAD_INPUT, "cannot make the folder %s: %s", folder, strerror(errno));
    LK_TRY(write_weights(model, config->family == LK_GPT2,
                         lk_path_in(folder, "model.safetensors").text));
    if (tokenizer_folder)
        LK_TRY(copy_tokenizer(tokenizer_folder, folder));
    return lk_output_json(lk_path_in(folder, "config.json").text, json,
                          JSON_INDENT(2) | JSON_REAL_PRECISION(15));
}
