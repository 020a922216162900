#include "src/io/gpt2.h"

#include "lockstep/weights.h"
#include "src/core/tensor.h"
#include "src/io/plain_file.h"
#include "src/io/safetensors.h"

#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_SIZE = 1 << 24, END_OF_TEXT = 50256 };

bool lk_gpt2_is_transposed(const char *name, lk_shape shape) {
    return shape.ndim == 2 && fnmatch("h.*.c_*.weight", name, 0) == 0;
}

lk_tensor *lk_gpt2_transpose(const lk_tensor *matrix) {
    if (!matrix)
        return NULL;
    return lk_strided(matrix, LK_SHAPE(matrix->shape.size[1], matrix->shape.size[0]),
                      (int64_t[]){matrix->stride[1], matrix->stride[0]}, 0);
}

static bool is_gpt2_config(const json_t *config) {
    const char *type = json_string_value(json_object_get(config, "model_type"));
    return type && strcmp(type, "gpt2") == 0;
}

static lk_status parse_sizes(const char *path, const json_t *config, lk_gpt2_sizes *sizes) {
    /* transformers leaves out what has its default, and takes a second spelling. */
    const struct {
        const char *key, *alias;
        int64_t fallback, *value;
    } fields[] = {{"vocab_size", "vocab_size", 50257, &sizes->vocab_size},
                  {"n_positions", "max_position_embeddings", 1024, &sizes->context},
                  {"n_layer", "num_hidden_layers", 12, &sizes->layers},
                  {"n_embd", "hidden_size", 768, &sizes->width},
                  {"n_head", "num_attention_heads", 12, &sizes->heads}};
    for (size_t i = 0; i < LK_LENGTH(fields); i++) {
        const char *key =
            json_object_get(config, fields[i].alias) ? fields[i].alias : fields[i].key;
        const json_t *given = json_object_get(config, key);
        *fields[i].value = given ? json_integer_value(given) : fields[i].fallback;
        if (*fields[i].value < 1 || *fields[i].value > MAX_SIZE)
            return lk_fail(LK_BAD_INPUT, "%s: %s must be an integer from 1 to %d", path, key,
                           MAX_SIZE);
    }
    if (sizes->width % sizes->heads != 0)
        return lk_fail(LK_BAD_INPUT, "%s: %" PRId64 " heads do not divide the width %" PRId64, path,
                       sizes->heads, sizes->width);
    return LK_OK;
}

/* The settings that change the maths, each with the values that give ours. The first of them is
 * transformers' default. */
static json_t *implemented_settings(int64_t width) {
    return json_pack("{s:[sss], s:[f], s:[nI], s:[b], s:[b], s:[b], s:[b], s:[{}]}",
                     "activation_function", "gelu_new", "gelu_pytorch_tanh", "gelu_fast", //
                     "layer_norm_epsilon", 1e-5,                                          //
                     "n_inner", 4 * (json_int_t)width,                                    //
                     "scale_attn_weights", true,                                          //
                     "scale_attn_by_inverse_layer_idx", false,                            //
                     "add_cross_attention", false,                                        //
                     "tie_word_embeddings", true,                                         //
                     "pruned_heads");
}

static lk_status check_setting(const char *path, const char *key, const json_t *given,
                               const json_t *allowed) {
    for (size_t i = 0; i < json_array_size(allowed); i++)
        if (!given || json_equal(given, json_array_get(allowed, i)))
            return LK_OK;
    char found[128] = "", known[128] = "";
    size_t flags = JSON_ENCODE_ANY | JSON_REAL_PRECISION(15);
    json_dumpb(given, found, sizeof found - 1, flags);
    json_dumpb(allowed, known, sizeof known - 1, flags);
    return lk_fail(LK_BAD_INPUT, "%s: %s is %s, but our GPT-2 implements only %s", path, key, found,
                   known);
}

static lk_status parse_config(const char *path, const json_t *config, lk_gpt2_sizes *sizes) {
    if (!is_gpt2_config(config))
        return lk_fail(LK_BAD_INPUT, "%s: model_type is not \"gpt2\"", path);
    LK_TRY(parse_sizes(path, config, sizes));
    json_auto_t *settings = implemented_settings(sizes->width);
    const char *key;
    json_t *allowed;
    json_object_foreach(settings, key, allowed) {
        LK_TRY(check_setting(path, key, json_object_get(config, key), allowed));
    }
    return LK_OK;
}

lk_status lk_gpt2_read_sizes(const char *folder, lk_gpt2_sizes *sizes) {
    if (!folder || !sizes)
        return lk_null_argument();
    lk_path path = lk_path_in(folder, "config.json");
    json_auto_t *config = lk_input_json(path.text);
    return config ? parse_config(path.text, config, sizes) : lk_error_status();
}

lk_status lk_gpt2_recognise(const char *folder, bool *is_gpt2) {
    *is_gpt2 = false;
    lk_path path = lk_path_in(folder, "config.json");
    if (access(path.text, F_OK) != 0)
        return LK_OK;
    json_auto_t *config = lk_input_json(path.text);
    if (!config)
        return lk_error_status();
    *is_gpt2 = is_gpt2_config(config);
    return *is_gpt2 ? parse_config(path.text, config, &(lk_gpt2_sizes){0}) : LK_OK;
}

/* PREFIX.weight must have `shape`, and PREFIX.bias an element for each of its rows. */
static lk_status check_layer(const lk_model *model, const char *prefix, lk_shape shape) {
    const char *parts[] = {"weight", "bias"};
    lk_shape shapes[] = {shape, LK_SHAPE(shape.size[0])};
    for (int i = 0; i < 2; i++) {
        char name[96];
        snprintf(name, sizeof name, "%s.%s", prefix, parts[i]);
        lk_tensor *tensor = lk_model_find(model, name);
        if (!tensor)
            return lk_error_status();
        if (!lk_shape_equal(tensor->shape, shapes[i]))
            return lk_fail(LK_BAD_INPUT, "%s has shape %s, not %s", name,
                           lk_shape_text(tensor->shape).text, lk_shape_text(shapes[i]).text);
    }
    return LK_OK;
}

/* Fails unless the model has exactly GPT-2's tensors. */
static lk_status measure(const lk_model *model, lk_gpt2_sizes *sizes) {
    enum { OUTER_TENSORS = 4, BLOCK_TENSORS = 12 };
    lk_tensor *tokens = lk_model_find(model, "wte.weight");
    lk_tensor *positions = tokens ? lk_model_find(model, "wpe.weight") : NULL;
    if (!positions)
        return lk_error_status();
    int64_t width = tokens->shape.size[1];
    if (lk_ndim(tokens) != 2 || lk_ndim(positions) != 2 || positions->shape.size[1] != width)
        return lk_fail(LK_BAD_INPUT, "wte.weight and wpe.weight are not matrices of one width");
    sizes->vocab_size = tokens->shape.size[0];
    sizes->context = positions->shape.size[0];
    sizes->width = width;
    int in_blocks = lk_model_tensor_count(model) - OUTER_TENSORS;
    sizes->layers = in_blocks / BLOCK_TENSORS;
    const struct {
        const char *name;
        lk_shape shape;
    } block[] = {{"ln_1", LK_SHAPE(width)},
                 {"attn.c_attn", LK_SHAPE(3 * width, width)},
                 {"attn.c_proj", LK_SHAPE(width, width)},
                 {"ln_2", LK_SHAPE(width)},
                 {"mlp.c_fc", LK_SHAPE(4 * width, width)},
                 {"mlp.c_proj", LK_SHAPE(width, 4 * width)}};
    LK_TRY(check_layer(model, "ln_f", LK_SHAPE(width)));
    for (int64_t layer = 0; layer < sizes->layers; layer++) {
        for (size_t i = 0; i < LK_LENGTH(block); i++) {
            char prefix[64];
            snprintf(prefix, sizeof prefix, "h.%" PRId64 ".%s", layer, block[i].name);
            LK_TRY(check_layer(model, prefix, block[i].shape));
        }
    }
    if (in_blocks % BLOCK_TENSORS != 0)
        return lk_fail(LK_BAD_INPUT, "%d of its tensors make no whole block",
                       in_blocks % BLOCK_TENSORS);
    return LK_OK;
}

static lk_status write_weights(const lk_model *model, const char *path) {
    int count = lk_model_tensor_count(model);
    lk_tensor **views = lk_allocate((size_t)count, sizeof *views);
    lk_status status = views ? LK_OK : LK_OUT_OF_MEMORY;
    lk_scope scope;
    lk_scope_open(&scope);
    for (int i = 0; i < count && status == LK_OK; i++) {
        lk_tensor *tensor = lk_model_tensor(model, i);
        char name[128];
        snprintf(name, sizeof name, LK_GPT2_PREFIX "%s", tensor->name);
        bool transposed = lk_gpt2_is_transposed(tensor->name, tensor->shape);
        views[i] = lk_set_name(transposed ? lk_gpt2_transpose(tensor) : lk_alias(tensor), name);
        status = views[i] ? LK_OK : lk_error_status();
    }
    if (status == LK_OK)
        status = lk_safetensors_write(path, views, count);
    lk_scope_close(&scope, NULL);
    free(views);
    return status;
}

static lk_status write_config(const lk_gpt2_sizes *sizes, const char *path) {
    json_auto_t *end_of_text =
        sizes->vocab_size > END_OF_TEXT ? json_integer(END_OF_TEXT) : json_null();
    json_auto_t *config = json_pack(
        "{s:s, s:[s], s:I, s:I, s:I, s:I, s:I, s:s, s:f, s:b, s:O, s:O}", "model_type", "gpt2", //
        "architectures", "GPT2LMHeadModel",                                                     //
        "vocab_size", (json_int_t)sizes->vocab_size,                                            //
        "n_positions", (json_int_t)sizes->context,                                              //
        "n_layer", (json_int_t)sizes->layers,                                                   //
        "n_embd", (json_int_t)sizes->width,                                                     //
        "n_head", (json_int_t)sizes->heads,                                                     //
        "activation_function", "gelu_new",                                                      //
        "layer_norm_epsilon", 1e-5,                                                             //
        "tie_word_embeddings", true,                                                            //
        "bos_token_id", end_of_text,                                                            //
        "eos_token_id", end_of_text);
    if (!config)
        return lk_fail(LK_OUT_OF_MEMORY, "out of host memory for %s", path);
    lk_replacement replacement;
    FILE *stream = lk_output_begin(&replacement, path);
    if (!stream)
        return lk_error_status();
    json_dumpf(config, stream, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
    fputc('\n', stream);
    return lk_output_end(&replacement, stream, LK_OK);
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
    static const char *const names[] = {"vocab.json",        "merges.txt",
                                        "tokenizer.json",    "tokenizer_config.json",
                                        "added_tokens.json", "special_tokens_map.json"};
    for (size_t i = 0; i < LK_LENGTH(names); i++)
        if (folder_has(from, names[i]))
            LK_TRY(copy_file(lk_path_in(from, names[i]).text, lk_path_in(to, names[i]).text));
    return LK_OK;
}

lk_status lk_gpt2_save(const lk_model *model, int64_t heads, const char *tokenizer_folder,
                       const char *folder) {
    if (!model || !folder)
        return lk_null_argument();
    lk_gpt2_sizes sizes = {.heads = heads};
    if (measure(model, &sizes) != LK_OK)
        return lk_fail(LK_BAD_INPUT, "cannot write %s as GPT-2: %s", folder, lk_error());
    if (heads < 1 || sizes.width % heads != 0)
        return lk_fail(LK_BAD_INPUT,
                       "cannot write %s: %" PRId64 " heads do not divide the width %" PRId64,
                       folder, heads, sizes.width);
    if (tokenizer_folder && !folder_has(tokenizer_folder, "tokenizer.json") &&
        !(folder_has(tokenizer_folder, "vocab.json") && folder_has(tokenizer_folder, "merges.txt")))
        return lk_fail(LK_BAD_INPUT, "%s has neither tokenizer.json nor vocab.json and merges.txt",
                       tokenizer_folder);
    if (mkdir(folder, 0777) != 0 && errno != EEXIST)
        return lk_fail(LK_BAD_INPUT, "cannot make the folder %s: %s", folder, strerror(errno));
    LK_TRY(write_weights(model, lk_path_in(folder, "model.safetensors").text));
    if (tokenizer_folder)
        LK_TRY(copy_tokenizer(tokenizer_folder, folder));
    return write_config(&sizes, lk_path_in(folder, "config.json").text);
}
