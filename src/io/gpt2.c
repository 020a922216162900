#include "src/io/gpt2.h"

#include "src/core/tensor.h"
#include "src/io/language_config.h"
#include "src/io/plain_file.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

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

lk_status lk_gpt2_read_sizes(const char *folder, lk_gpt2_sizes *sizes) {
    if (!folder || !sizes)
        return lk_null_argument();
    lk_path path = lk_path_in(folder, "config.json");
    json_auto_t *config = lk_input_json(path.text);
    if (!config)
        return lk_error_status();
    if (!is_gpt2_config(config))
        return lk_fail(LK_BAD_INPUT, "%s: model_type is not \"gpt2\"", path.text);
    lk_language_config c;
    LK_TRY(lk_language_from_json(path.text, config, &c));
    *sizes = (lk_gpt2_sizes){c.vocab_size, c.context, c.layers, c.width, c.heads};
    return LK_OK;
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
    return *is_gpt2 ? lk_language_from_json(path.text, config, &(lk_language_config){0}) : LK_OK;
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

lk_status lk_gpt2_measure(const lk_model *model, lk_gpt2_sizes *sizes) {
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

lk_status lk_gpt2_save(const lk_model *model, int64_t heads, const char *tokenizer_folder,
                       const char *folder) {
    if (!model || !folder)
        return lk_null_argument();
    lk_gpt2_sizes sizes = {.heads = heads};
    if (lk_gpt2_measure(model, &sizes) != LK_OK)
        return lk_fail(LK_BAD_INPUT, "cannot write %s as GPT-2: %s", folder, lk_error());
    if (heads < 1 || sizes.width % heads != 0)
        return lk_fail(LK_BAD_INPUT,
                       "cannot write %s: %" PRId64 " heads do not divide the width %" PRId64,
                       folder, heads, sizes.width);
    lk_language_config config =
        lk_gpt2_config(sizes.vocab_size, sizes.context, sizes.layers, sizes.width, heads);
    return lk_language_save(model, &config, tokenizer_folder, folder);
}
