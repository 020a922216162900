/* Multi-head attention. Only the result and one number per query are kept for backward, which
 * works the attention weights out again, so memory grows with the length and not its square. */
#include "kernels/calls/transformer.h"
#include "lockstep/transformer.h"
#include "src/core/random.h"
#include "src/graph/op.h"

#include <string.h>

enum { HEADS, CAUSAL, NOTES };
enum { SAVED_QKV, SAVED_KEY, SAVED_OUT, SAVED_LOG_SUM };

_Static_assert(NOTES * sizeof(int64_t) + sizeof(lk_attention_params) <=
                   sizeof((lk_attributes){0}.integer),
               "too large");

static lk_status check_attention(const lk_node *node) {
    const lk_tensor *qkv = node->input[0];
    int64_t heads = node->attributes.integer[HEADS];
    double dropout = node->attributes.number[0];
    if (!lk_dtype_is_float(qkv->dtype) || qkv->shape.ndim != 3 || lk_size(qkv, 2) == 0 ||
        lk_size(qkv, 2) % 3 != 0)
        return lk_fail(LK_BAD_INPUT,
                       "lk_attention: needs floats of shape [batch, time, 3 * width], not %s %s",
                       lk_dtype_name(qkv->dtype), lk_shape_text(qkv->shape).text);
    if (heads < 1 || lk_size(qkv, 2) / 3 % heads != 0)
        return lk_fail(LK_BAD_INPUT, "lk_attention: a width of %lld does not split into %lld heads",
                       (long long)(lk_size(qkv, 2) / 3), (long long)heads);
    if (!(dropout >= 0 && dropout < 1))
        return lk_fail(LK_BAD_INPUT, "lk_attention: dropout must be in [0, 1), not %g", dropout);
    return LK_OK;
}

/* integer: heads, causal. The later ones are no input: forward notes the kernel's parameters there,
 * so that backward drops the same weights. number: dropout. */
static lk_tensor *attention_forward(lk_node *node) {
    if (check_attention(node) != LK_OK)
        return NULL;
    lk_attention_params params;
    memset(&params, 0, sizeof params); /* the padding too, since model files hold it */
    lk_tensor *qkv = node->input[0], *key = LK_NONE;
    int64_t batch = lk_size(qkv, 0), time = lk_size(qkv, 1), width = lk_size(qkv, 2) / 3;
    int64_t heads = node->attributes.integer[HEADS], size = width / heads;
    lk_dtype dtype = lk_product_dtype(qkv);

    params.causal = node->attributes.integer[CAUSAL];
    params.tf32 = lk_current_precision() == LK_PRECISION_TF32;
    params.dropout.rate = lk_is_eval() ? 0 : node->attributes.number[0];
    if (params.dropout.rate > 0) {
        lk_tensor *like_weights =
            lk_strided(qkv, LK_SHAPE(batch, heads, time, time), (int64_t[]){0, 0, 0, 0}, 0);
        key = lk_random_begin_draw(like_weights, &params.dropout.key, &params.dropout.row_size);
        if (key != LK_NONE)
            key = lk_save(node, SAVED_KEY, key);
    }
    memcpy(&node->attributes.integer[NOTES], &params, sizeof params);
    lk_tensor *out = lk_new(qkv->device, LK_SHAPE(batch, time, heads, size), dtype);
    lk_tensor *log_sum = lk_new(qkv->device, LK_SHAPE(batch, heads, time), lk_compute_dtype(dtype));
    qkv = lk_packed_as(lk_packed(qkv, dtype), LK_SHAPE(batch, time, 3, heads, size));
    if (LK_LAUNCH(attention, &params, 2, lk_save(node, SAVED_OUT, out),
                  lk_save(node, SAVED_LOG_SUM, log_sum), lk_save(node, SAVED_QKV, qkv),
                  key) != LK_OK)
        return NULL;
    return lk_packed_as(out, LK_SHAPE(batch, time, width));
}

static lk_status attention_backward(lk_node *node, lk_tensor *grad) {
    lk_attention_params params;
    memcpy(&params, &node->attributes.integer[NOTES], sizeof params);
    lk_tensor *qkv = node->saved[SAVED_QKV], *out = node->saved[SAVED_OUT];
    lk_tensor *key = node->saved[SAVED_KEY] ? node->saved[SAVED_KEY] : LK_NONE;
    lk_tensor *dqkv = lk_new(qkv->device, qkv->shape, qkv->dtype);
    LK_TRY(LK_LAUNCH(attention_grad, &params, 1, dqkv, qkv, key, out, node->saved[SAVED_LOG_SUM],
                     lk_packed_as(grad, out->shape)));
    return lk_add_grad(node->input[0], lk_packed_as(dqkv, node->input[0]->shape));
}

LK_OP(attention_op) = {
    .name = "attention", .forward = attention_forward, .backward = attention_backward, .inputs = 1};

lk_tensor *lk_attention(lk_tensor *qkv, int64_t heads, bool causal, double dropout) {
    lk_attributes attributes = {.integer = {[HEADS] = heads, [CAUSAL] = causal},
                                .number = {dropout}};
    return LK_APPLY(&attention_op, &attributes, qkv);
}
