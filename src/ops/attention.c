/* Multi-head attention. Only the result and one number per query are kept for backward, which
 * works the attention weights out again, so memory grows with the length and not its square.
 *
 * The ops "attend" and "attention" differ only in where q, k, v and their gradients lie: in three
 * tensors, or side by side in one. */
#include "kernels/calls/attention.h"
#include "lockstep/transformer.h"
#include "src/core/random.h"
#include "src/ops/common.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The inputs of "attend", in the kernels' order. */
enum { Q, K, V, LENGTHS, DOCUMENTS, OFFSET, MASK, INPUTS };
/* The attributes of both. HEADS is for "attention" alone. From NOTES on they are no input. */
enum { HEADS, CAUSAL, NOTES };
enum { DROPOUT, SCALE };
enum { SAVED_QKV, SAVED_KEY, SAVED_OUT, SAVED_LOG_SUM };

/* With the default, cuDNN takes the backward pass of GPT-2 124M at 64 x 1024 in three slabs. */
enum { DEFAULT_SLAB_MIB = 640, MOST_SLAB_MIB = 1 << 20 };

/* What forward leaves in the attributes, so that backward computes the same weights. Model files
 * hold it, so it has no padding. */
typedef struct {
    lk_dropout_params dropout;
    int64_t tf32;
} notes;
_Static_assert(NOTES * sizeof(int64_t) + sizeof(notes) <= sizeof((lk_attributes){0}.integer),
               "too large");

/* The inputs as the kernels take them. */
typedef struct {
    lk_tensor *of[INPUTS];
} operands;

static lk_shape scores_shape(const lk_tensor *q, const lk_tensor *k) {
    return LK_SHAPE(lk_size(q, 0), lk_size(q, 2), lk_size(q, 1), lk_size(k, 1));
}

static lk_status read_slab_bytes(int64_t *bytes) {
    const char *text = getenv("LOCKSTEP_ATTENTION_MIB");
    char *end = "";
    long long mib = text && *text ? strtoll(text, &end, 10) : DEFAULT_SLAB_MIB;
    if (*end || mib < 1 || mib > MOST_SLAB_MIB)
        return lk_fail(LK_BAD_INPUT, "LOCKSTEP_ATTENTION_MIB must be from 1 to %d, not '%.40s'",
                       MOST_SLAB_MIB, text);
    *bytes = mib << 20;
    return LK_OK;
}

static lk_status read_params(const lk_node *node, const lk_tensor *q, lk_attention_params *params) {
    notes noted;
    memcpy(&noted, &node->attributes.integer[NOTES], sizeof noted);
    double scale = node->attributes.number[SCALE];
    *params = (lk_attention_params){.scale = scale != 0 ? scale : 1 / sqrt((double)lk_size(q, 3)),
                                    .dropout = noted.dropout,
                                    .causal = node->attributes.integer[CAUSAL],
                                    .tf32 = noted.tf32};
    return read_slab_bytes(&params->slab_bytes);
}

static lk_status check_settings(const lk_node *node, lk_shape scores) {
    double dropout = node->attributes.number[DROPOUT], scale = node->attributes.number[SCALE];
    if (!(dropout >= 0 && dropout < 1))
        return lk_fail(LK_BAD_INPUT, "lk_%s: dropout must be in [0, 1), not %g", node->op->name,
                       dropout);
    if (!isfinite(scale))
        return lk_fail(LK_BAD_INPUT, "lk_%s: the scale cannot be %g", node->op->name, scale);
    if (lk_max64(scores.size[2], scores.size[3]) > LK_ATTENTION_MOST_POSITIONS)
        return lk_fail(LK_BAD_INPUT, "lk_%s: %lld positions are past the limit of %d",
                       node->op->name, (long long)lk_max64(scores.size[2], scores.size[3]),
                       LK_ATTENTION_MOST_POSITIONS);
    return LK_OK;
}

/* Returns the kernels' `key`. */
static lk_tensor *take_notes(lk_node *node, const lk_tensor *q, lk_shape scores) {
    notes noted = {.dropout.rate = lk_is_eval() ? 0 : node->attributes.number[DROPOUT],
                   .tf32 = lk_current_precision() == LK_PRECISION_TF32};
    lk_tensor *key = LK_NONE;
    if (noted.dropout.rate > 0)
        key = lk_random_begin_draw(lk_strided(q, scores, (int64_t[]){0, 0, 0, 0}, 0),
                                   &noted.dropout.key, &noted.dropout.row_size);
    memcpy(&node->attributes.integer[NOTES], &noted, sizeof noted);
    return key == LK_NONE ? key : lk_save(node, SAVED_KEY, key);
}

static lk_tensor *run_forward(lk_node *node, operands x) {
    lk_tensor *q = x.of[Q];
    lk_shape scores = scores_shape(q, x.of[K]), result = q->shape;
    result.size[3] = lk_size(x.of[V], 3);
    if (check_settings(node, scores) != LK_OK)
        return NULL;
    lk_tensor *key = take_notes(node, q, scores);
    lk_tensor *out = lk_save(node, SAVED_OUT, lk_new(q->device, result, q->dtype));
    lk_attention_params params;
    if (!key || !out || read_params(node, q, &params) != LK_OK)
        return NULL;
    if (lk_shape_count(scores) == 0)
        return lk_fill(out, 0) == LK_OK ? out : NULL;
    lk_tensor *log_sum = lk_new(q->device, lk_without_axis(scores, 3), lk_compute_dtype(q->dtype));
    lk_status status = LK_LAUNCH(attention, &params, LK_ATTENTION_OUTPUTS, out,
                                 lk_save(node, SAVED_LOG_SUM, log_sum), q, x.of[K], x.of[V],
                                 x.of[LENGTHS], x.of[DOCUMENTS], x.of[OFFSET], x.of[MASK], key);
    return status == LK_OK ? out : NULL;
}

/* The tensor itself if it has `dtype` and its last axis is contiguous, otherwise a copy. */
static lk_tensor *with_whole_rows(lk_tensor *tensor, lk_dtype dtype) {
    if (tensor->dtype == dtype && tensor->stride[tensor->shape.ndim - 1] == 1)
        return tensor;
    return lk_packed_as(lk_packed(tensor, dtype), tensor->shape);
}

/* Fills the gradients of q, k and v, and adds to the mask's unless that is LK_NONE. */
static lk_status run_backward(const lk_node *node, operands x, operands grads, lk_tensor *dout) {
    if (lk_shape_count(scores_shape(x.of[Q], x.of[K])) == 0) {
        for (int i = Q; i <= V; i++)
            LK_TRY(lk_fill(grads.of[i], 0));
        return LK_OK;
    }
    lk_attention_params params;
    LK_TRY(read_params(node, x.of[Q], &params));
    lk_tensor *key = node->saved[SAVED_KEY] ? node->saved[SAVED_KEY] : LK_NONE;
    LK_TRY(lk_check_values(dout));
    return LK_LAUNCH(attention_grad, &params, LK_ATTENTION_GRAD_OUTPUTS, grads.of[Q], grads.of[K],
                     grads.of[V], grads.of[MASK], x.of[Q], x.of[K], x.of[V], x.of[LENGTHS],
                     x.of[DOCUMENTS], x.of[OFFSET], x.of[MASK], key, node->saved[SAVED_OUT],
                     node->saved[SAVED_LOG_SUM], with_whole_rows(dout, x.of[Q]->dtype));
}

static lk_status check_heads(const lk_tensor *q, const lk_tensor *k, const lk_tensor *v) {
    lk_dtype dtype = lk_product_dtype(q);
    if (!lk_dtype_is_float(dtype) || lk_product_dtype(k) != dtype || lk_product_dtype(v) != dtype)
        return lk_fail(LK_BAD_INPUT,
                       "lk_attend: q, k and v need one float dtype, not %s, %s and %s",
                       lk_dtype_name(q->dtype), lk_dtype_name(k->dtype), lk_dtype_name(v->dtype));
    bool fit = q->shape.ndim == 4 && k->shape.ndim == 4 && v->shape.ndim == 4 &&
               lk_shape_equal(lk_without_axis(k->shape, 3), lk_without_axis(v->shape, 3)) &&
               lk_size(q, 0) == lk_size(k, 0) && lk_size(q, 3) == lk_size(k, 3) &&
               lk_size(q, 3) > 0 && lk_size(v, 3) > 0;
    if (!fit)
        return lk_fail(LK_BAD_INPUT,
                       "lk_attend: needs q [batch, queries, heads, size], k [batch, keys, "
                       "key_heads, size] and v [batch, keys, key_heads, value_size], not %s, %s "
                       "and %s",
                       lk_shape_text(q->shape).text, lk_shape_text(k->shape).text,
                       lk_shape_text(v->shape).text);
    if (lk_size(q, 2) == 0 || lk_size(k, 2) == 0 || lk_size(q, 2) % lk_size(k, 2) != 0)
        return lk_fail(LK_BAD_INPUT, "lk_attend: %lld heads cannot share %lld key heads evenly",
                       (long long)lk_size(q, 2), (long long)lk_size(k, 2));
    return LK_OK;
}

/* An optional input, broadcast to `shape` and in one of the two dtypes that the kernels take. */
static lk_status read_option(lk_tensor *given, const char *name, lk_shape shape, lk_dtype narrow,
                             lk_dtype wide, lk_tensor **operand) {
    *operand = given;
    if (given == LK_NONE)
        return LK_OK;
    if (lk_dtype_is_float(given->dtype) != lk_dtype_is_float(wide))
        return lk_fail(LK_BAD_INPUT, "lk_attend: the %s must be %s, not %s", name,
                       lk_dtype_is_float(wide) ? "floats to add to the scores" : "integers",
                       lk_dtype_name(given->dtype));
    if (lk_broadcast_strides(given, shape, (int64_t[LK_MAX_AXES]){0}) != LK_OK)
        return lk_fail(LK_BAD_INPUT, "lk_attend: the %s must broadcast to %s, which %s does not",
                       name, lk_shape_text(shape).text, lk_shape_text(given->shape).text);
    if (given->dtype != narrow && given->dtype != wide)
        given = lk_packed(given, wide);
    *operand = lk_broadcast_view(given, shape);
    return lk_check_values(*operand);
}

static lk_status read_inputs(const lk_node *node, lk_dtype dtype, operands *x) {
    lk_tensor *const *input = node->input;
    for (int i = Q; i <= V; i++)
        LK_TRY(lk_check_values(x->of[i] = with_whole_rows(input[i], dtype)));
    lk_shape scores = scores_shape(input[Q], input[K]), rows = LK_SHAPE(scores.size[0]);
    LK_TRY(read_option(input[LENGTHS], "lengths", rows, LK_I32, LK_I64, &x->of[LENGTHS]));
    LK_TRY(read_option(input[DOCUMENTS], "documents", LK_SHAPE(scores.size[0], scores.size[3]),
                       LK_I32, LK_I64, &x->of[DOCUMENTS]));
    LK_TRY(read_option(input[OFFSET], "offset", rows, LK_I32, LK_I64, &x->of[OFFSET]));
    return read_option(input[MASK], "mask", scores, dtype, lk_compute_dtype(dtype), &x->of[MASK]);
}

static lk_tensor *attend_forward(lk_node *node) {
    operands x;
    if (check_heads(node->input[Q], node->input[K], node->input[V]) != LK_OK ||
        read_inputs(node, lk_product_dtype(node->input[Q]), &x) != LK_OK)
        return NULL;
    return run_forward(node, x);
}

static lk_status attend_backward(lk_node *node, lk_tensor *grad) {
    lk_dtype dtype = node->saved[SAVED_OUT]->dtype;
    operands x, grads = {.of[MASK] = LK_NONE};
    LK_TRY(read_inputs(node, dtype, &x));
    for (int i = Q; i <= V; i++)
        grads.of[i] = lk_new(grad->device, x.of[i]->shape, dtype);
    if (lk_wants_grad(node, MASK))
        grads.of[MASK] = lk_full_on(grad->device, x.of[MASK]->shape, lk_compute_dtype(dtype), 0);
    LK_TRY(run_backward(node, x, grads, grad));
    for (int i = Q; i <= V; i++)
        LK_TRY(lk_add_grad(node->input[i], grads.of[i]));
    return lk_add_grad(node->input[MASK], grads.of[MASK]);
}

LK_OP(attend_op) = {.name = "attend",
                    .forward = attend_forward,
                    .backward = attend_backward,
                    .inputs = INPUTS,
                    .optional_inputs = 1 << LENGTHS | 1 << DOCUMENTS | 1 << OFFSET | 1 << MASK};

lk_tensor *lk_attend(lk_tensor *q, lk_tensor *k, lk_tensor *v,
                     const lk_attention_options *options) {
    lk_attention_options chosen = LK_ATTENTION_OPTIONS;
    if (lk_read_options("lk_attend", &chosen, sizeof chosen, options) != LK_OK)
        return NULL;
    lk_attributes attributes = {.integer = {[CAUSAL] = chosen.causal},
                                .number = {[DROPOUT] = chosen.dropout, [SCALE] = chosen.scale}};
    return LK_APPLY(&attend_op, &attributes, q, k, v, chosen.lengths, chosen.documents,
                    chosen.offset, chosen.mask);
}

static lk_status check_packed(const lk_tensor *qkv, int64_t heads) {
    if (!lk_dtype_is_float(qkv->dtype) || qkv->shape.ndim != 3 || lk_size(qkv, 2) == 0 ||
        lk_size(qkv, 2) % 3 != 0)
        return lk_fail(LK_BAD_INPUT,
                       "lk_attention: needs floats of shape [batch, time, 3 * width], not %s %s",
                       lk_dtype_name(qkv->dtype), lk_shape_text(qkv->shape).text);
    if (heads < 1 || lk_size(qkv, 2) / 3 % heads != 0)
        return lk_fail(LK_BAD_INPUT, "lk_attention: a width of %lld does not split into %lld heads",
                       (long long)(lk_size(qkv, 2) / 3), (long long)heads);
    return LK_OK;
}

/* Views of the three parts of [batch, time, 3 * width]. */
static lk_status split(const lk_node *node, const lk_tensor *qkv, operands *x) {
    LK_TRY(lk_check_values(qkv));
    int64_t heads = node->attributes.integer[HEADS], size = lk_size(qkv, 2) / 3 / heads;
    lk_shape shape = LK_SHAPE(lk_size(qkv, 0), lk_size(qkv, 1), heads, size);
    const int64_t strides[] = {qkv->stride[0], qkv->stride[1], size, 1};
    for (int i = 0; i < INPUTS; i++)
        if (!(x->of[i] = i <= V ? lk_strided(qkv, shape, strides, i * heads * size) : LK_NONE))
            return lk_error_status();
    return LK_OK;
}

static lk_tensor *attention_forward(lk_node *node) {
    lk_tensor *qkv = node->input[0];
    if (check_packed(qkv, node->attributes.integer[HEADS]) != LK_OK)
        return NULL;
    operands x;
    qkv = lk_save(node, SAVED_QKV, with_whole_rows(qkv, lk_product_dtype(qkv)));
    if (split(node, qkv, &x) != LK_OK)
        return NULL;
    return lk_packed_as(run_forward(node, x),
                        LK_SHAPE(lk_size(qkv, 0), lk_size(qkv, 1), lk_size(qkv, 2) / 3));
}

static lk_status attention_backward(lk_node *node, lk_tensor *grad) {
    lk_tensor *qkv = node->saved[SAVED_QKV], *dqkv = lk_new(qkv->device, qkv->shape, qkv->dtype);
    operands x, grads;
    LK_TRY(split(node, qkv, &x));
    LK_TRY(split(node, dqkv, &grads));
    LK_TRY(run_backward(node, x, grads, lk_packed_as(grad, x.of[Q]->shape)));
    return lk_add_grad(node->input[0], dqkv);
}

LK_OP(attention_op) = {
    .name = "attention", .forward = attention_forward, .backward = attention_backward, .inputs = 1};

lk_tensor *lk_attention(lk_tensor *qkv, int64_t heads, bool causal, double dropout) {
    lk_attributes attributes = {.integer = {[HEADS] = heads, [CAUSAL] = causal},
                                .number = {[DROPOUT] = dropout}};
    return LK_APPLY(&attention_op, &attributes, qkv);
}
