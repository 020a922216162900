/* The embedding, layer norm and attention layers. */
#include "lockstep/transformer.h"

#include "lockstep/random.h"
#include "src/nn/model.h"

static lk_tensor *embedding_forward(const lk_layer *layer, lk_tensor *ids, lk_tensor *residual,
                                    lk_activation activation) {
    lk_tensor *rows = lk_embedding(ids, layer->tensor[0]);
    if (layer->tensor[0]->dtype == LK_BF16) /* a frozen table */
        rows = lk_cast(rows, LK_F32);
    return lk_finish_layer(rows, residual, activation);
}

lk_layer *lk_embedding_layer_of(lk_model *model, lk_tensor *table) {
    lk_layer *layer =
        lk_model_add_layer(model, (lk_layer){.forward = embedding_forward, .tensor = {table}}, 1);
    for (size_t i = 0; layer && i < model->count; i++)
        if (model->entry[i].tensor == table)
            model->entry[i].skips_muon = model->entry[i].may_narrow = true;
    return layer;
}

lk_layer *lk_embedding_layer(lk_model *model, const char *name, int64_t entries, int64_t width) {
    lk_tensor *values = lk_normal(LK_SHAPE(entries, width), LK_F32, 0, 1);
    return lk_embedding_layer_of(model, lk_layer_parameter(model, name, "weight", values));
}

static lk_tensor *layer_norm_forward(const lk_layer *layer, lk_tensor *x, lk_tensor *residual,
                                     lk_activation activation) {
    lk_tensor *y = lk_layer_norm(x, layer->tensor[0], layer->tensor[1], 1e-5);
    return lk_finish_layer(y, residual, activation);
}

lk_layer *lk_layer_norm_layer(lk_model *model, const char *name, int64_t width) {
    lk_layer layer = {.forward = layer_norm_forward};
    layer.tensor[0] = lk_layer_parameter(model, name, "weight", lk_ones(LK_SHAPE(width), LK_F32));
    if (layer.tensor[0])
        layer.tensor[1] =
            lk_layer_parameter(model, name, "bias", lk_zeros(LK_SHAPE(width), LK_F32));
    return lk_model_add_layer(model, layer, 2);
}

static lk_tensor *attention_forward(const lk_layer *layer, lk_tensor *x, lk_tensor *residual,
                                    lk_activation activation) {
    const lk_attributes *settings = &layer->settings;
    lk_tensor *mixed = lk_attention(lk_forward(layer->inner[0], x), settings->integer[0],
                                    settings->integer[1], settings->number[0]);
    return lk_forward_fused(layer->inner[1], mixed, residual, activation);
}

static lk_status check_attention(const char *name, int64_t width, int64_t heads, double dropout) {
    if (!name)
        return lk_null_argument();
    if (width < 1 || width > INT32_MAX || heads < 1 || width % heads != 0)
        return lk_fail(LK_BAD_INPUT, "%s: a width of %lld does not split into %lld heads", name,
                       (long long)width, (long long)heads);
    if (!(dropout >= 0 && dropout < 1))
        return lk_fail(LK_BAD_INPUT, "%s: dropout must be in [0, 1), not %g", name, dropout);
    return LK_OK;
}

lk_layer *lk_attention_layer(lk_model *model, const char *name, int64_t width, int64_t heads,
                             bool causal, double dropout) {
    lk_layer layer = {.forward = attention_forward,
                      .settings = {.integer = {heads, causal}, .number = {dropout}}};
    if (check_attention(name, width, heads, dropout) == LK_OK)
        layer.inner[0] =
            lk_linear_layer(model, lk_model_name(model, "%s.c_attn", name), width, 3 * width);
    if (layer.inner[0])
        layer.inner[1] =
            lk_linear_layer(model, lk_model_name(model, "%s.c_proj", name), width, width);
    /* With its last part's weight as its own, it fails if any part did. */
    layer.tensor[0] = layer.inner[1] ? layer.inner[1]->tensor[0] : NULL;
    return lk_model_add_layer(model, layer, 1);
}
