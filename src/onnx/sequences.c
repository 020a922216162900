/* LSTM, GRU, and the operators that opset 23 has for attention. */
#include "lockstep/recurrent.h"
#include "lockstep/transformer.h"
#include "lockstep/vision.h"
#include "src/onnx/operator.h"

static lk_tensor *entry(lk_tensor *x, int64_t index) {
    return x == LK_NONE ? x : lk_squeeze(lk_slice(x, 0, index, index + 1), 0);
}

/* From ONNX's order of gates to PyTorch's. `order` has a digit for each block of `size` rows. */
static lk_tensor *in_order(lk_tensor *x, int64_t size, const char *order) {
    lk_tensor *gates[4];
    int count = 0;
    for (; x != LK_NONE && order[count]; count++)
        gates[count] = lk_slice(x, 0, (order[count] - '0') * size, (order[count] - '0' + 1) * size);
    return x == LK_NONE ? x : lk_concat(gates, count, 0);
}

static bool has_usual_gates(lk_onnx_call *c, bool is_lstm) {
    const lk_onnx_attribute *given = lk_onnx_find_attribute(c->node->source, "activations");
    const char *usual =
        is_lstm ? "Sigmoid Tanh Tanh Sigmoid Tanh Tanh" : "Sigmoid Tanh Sigmoid Tanh";
    if (lk_onnx_integer(c, "input_forget", 0) ||
        (given && (!given->text || strncmp(given->text, usual, strlen(given->text)) != 0)))
        lk_onnx_fail(c, "only the default activations are supported, and no input_forget");
    return c->status == LK_OK;
}

/* [batch, time, ...] or [batch, directions, ...], from either layout and back. */
static lk_tensor *rows_first(lk_tensor *x, bool already) {
    return already || x == LK_NONE ? x : lk_transpose(x, 0, 1);
}

static lk_tensor *first_state(lk_tensor *given, bool batch_first, int direction) {
    return entry(rows_first(given, !batch_first), direction);
}

lk_tensor *lk_onnx_recurrent(lk_onnx_call *c) {
    enum { X, W, R, B, LENGTHS, HIDDEN, CELL, PEEPHOLES };
    enum { FORWARD, REVERSE, BOTH };
    bool is_lstm = lk_onnx_is(c->node, "LSTM"), batch_first = lk_onnx_integer(c, "layout", 0);
    int direction = lk_onnx_choice(c, "direction", "forward reverse bidirectional");
    int count = direction == BOTH ? 2 : 1;
    lk_cell cell = is_lstm                                        ? LK_LSTM
                   : lk_onnx_integer(c, "linear_before_reset", 0) ? LK_GRU
                                                                  : LK_GRU_RESET_FIRST;
    if (c->x[R]->shape.ndim != 3 || !has_usual_gates(c, is_lstm))
        return lk_onnx_fail(c, "its recurrent weights need three axes");
    int64_t size = c->x[R]->shape.size[2];
    lk_tensor *results[3][2];
    for (int d = 0; d < count; d++) {
        const char *order = is_lstm ? "0231" : "102";
        lk_tensor *bias = entry(c->x[B], d), *peepholes = entry(c->x[PEEPHOLES], d);
        lk_recurrent_weights weights = {
            in_order(entry(c->x[W], d), size, order), in_order(entry(c->x[R], d), size, order),
            in_order(bias, size, order), in_order(bias, size, is_lstm ? "4675" : "435"),
            peepholes == LK_NONE ? peepholes
                                 : lk_reshape(in_order(peepholes, size, "021"), LK_SHAPE(3, size))};
        lk_recurrent_state state = {first_state(c->x[HIDDEN], batch_first, d),
                                    first_state(c->x[CELL], batch_first, d)};
        lk_tensor *y = lk_recur(cell, rows_first(c->x[X], batch_first), &weights, c->x[LENGTHS],
                                d == 1 || direction == REVERSE, &state);
        if (!y)
            return NULL;
        results[0][d] = lk_unsqueeze(y, 2);
        results[1][d] = lk_unsqueeze(state.hidden, 1);
        results[2][d] = is_lstm ? lk_unsqueeze(state.cell, 1) : NULL;
    }
    for (int i = 0; i < c->node->outputs; i++) {
        if (!lk_onnx_wants(c, i))
            continue;
        lk_tensor *y = count == 1 ? results[i][0] : lk_concat(results[i], 2, i == 0 ? 2 : 1);
        c->y[i] = batch_first ? y : lk_onnx_move_axis(y, 0, i == 0 ? 2 : 1);
    }
    return c->y[0];
}

/* [batch, time, heads, size], from [batch, heads, time, size] or [batch, time, heads * size]. */
static lk_tensor *by_time(lk_onnx_call *c, lk_tensor *x, const char *heads_attribute) {
    int64_t heads = lk_onnx_integer(c, heads_attribute, 0), *size = x->shape.size;
    if (x->shape.ndim == 4)
        return lk_transpose(x, 1, 2);
    if (x->shape.ndim != 3 || heads < 1 || size[2] % heads != 0)
        return lk_onnx_fail(c, "%s does not split into heads", lk_shape_text(x->shape).text);
    return lk_reshape(x, LK_SHAPE(size[0], size[1], heads, size[2] / heads));
}

/* Undoes by_time, for a result that is laid out as the first input. */
static lk_tensor *as_given(const lk_onnx_call *c, lk_tensor *y) {
    if (!y || c->x[0]->shape.ndim == 4)
        return lk_transpose(y, 1, 2);
    const int64_t *size = y->shape.size;
    return lk_reshape(y, LK_SHAPE(size[0], size[1], lk_onnx_span(y->shape, 2, 4)));
}

static lk_tensor *hiding(lk_onnx_call *c, lk_tensor *seen, lk_tensor *scores) {
    return lk_where(seen, scores, lk_onnx_like(c, scores, -INFINITY));
}

/* [batch, heads, time, size], with a copy of each key head for every head that it serves. */
static lk_tensor *for_all_heads(lk_tensor *x, int64_t heads) {
    const int64_t *s = x->shape.size;
    lk_tensor *single = lk_unsqueeze(lk_transpose(x, 1, 2), 2);
    lk_shape copies = LK_SHAPE(s[0], s[2], heads / lk_max64(s[2], 1), s[1], s[3]);
    return lk_reshape(lk_broadcast_to(single, copies), LK_SHAPE(s[0], heads, s[1], s[3]));
}

/* For what the kernel cannot do: capping the scores, and giving them out. */
static lk_tensor *attend_in_steps(lk_onnx_call *c, lk_tensor *const qkv[3],
                                  const lk_attention_options *options, int64_t past) {
    const int64_t *size = qkv[0]->shape.size;
    double cap = lk_onnx_number(c, "softcap", 0);
    double scale = options->scale != 0 ? options->scale : 1 / sqrt((double)size[3]);
    lk_tensor *stage[4], *keys = lk_onnx_count(c, 0, 1, qkv[1]->shape.size[1]);
    lk_tensor *s = stage[0] = lk_mul_scalar(
        lk_matmul(lk_transpose(qkv[0], 1, 2), lk_transpose(for_all_heads(qkv[1], size[2]), 2, 3)),
        scale);
    s = options->mask == LK_NONE ? s : lk_add(s, options->mask);
    if (options->causal)
        s = hiding(c, lk_less_equal(keys, lk_unsqueeze(lk_onnx_count(c, past, 1, size[1]), 1)), s);
    if (options->lengths != LK_NONE)
        s = hiding(c, lk_less(keys, lk_onnx_trail(options->lengths, 3)), s);
    stage[1] = s;
    stage[2] = cap > 0 ? lk_mul_scalar(lk_tanh(lk_div_scalar(s, cap)), cap) : s;
    stage[3] = lk_softmax(stage[2], -1);
    if (lk_onnx_wants(c, 3))
        c->y[3] = stage[lk_onnx_axis(c, lk_onnx_integer(c, "qk_matmul_output_mode", 0), 4)];
    return lk_transpose(lk_matmul(stage[3], for_all_heads(qkv[2], size[2])), 1, 2);
}

/* To add to the scores. One that is too short hides the keys after it. */
static lk_tensor *additive_mask(lk_onnx_call *c, lk_tensor *mask, int64_t keys) {
    if (mask == LK_NONE || mask->shape.ndim == 0)
        return mask;
    int64_t before[LK_MAX_AXES] = {0}, after[LK_MAX_AXES] = {0}, given = lk_size(mask, -1);
    after[mask->shape.ndim - 1] = given > 1 ? lk_max64(keys - given, 0) : 0;
    if (!lk_dtype_is_float(mask->dtype))
        mask = hiding(c, mask, lk_onnx_like(c, c->x[0], 0));
    return lk_onnx_padded(mask, before, after, LK_PAD_CONSTANT, -INFINITY);
}

lk_tensor *lk_onnx_attention(lk_onnx_call *c) {
    enum { MASK = 3, PAST_KEYS, PAST_VALUES, LENGTHS };
    lk_tensor *qkv[3];
    for (int i = 0; i < 3; i++) {
        qkv[i] = by_time(c, c->x[i], i == 0 ? "q_num_heads" : "kv_num_heads");
        if (i > 0 && c->x[MASK + i] != LK_NONE)
            qkv[i] = lk_concat((lk_tensor *[]){lk_transpose(c->x[MASK + i], 1, 2), qkv[i]}, 2, 1);
        if (!qkv[i])
            return NULL;
        if (i > 0 && lk_onnx_wants(c, i))
            c->y[i] = lk_transpose(qkv[i], 1, 2);
    }
    int64_t past = c->x[PAST_KEYS] == LK_NONE ? 0 : lk_size(c->x[PAST_KEYS], 2);
    lk_attention_options options = LK_ATTENTION_OPTIONS;
    options.causal = lk_onnx_integer(c, "is_causal", 0);
    options.scale = lk_onnx_number(c, "scale", 0);
    options.mask = additive_mask(c, c->x[MASK], qkv[1]->shape.size[1]);
    options.lengths = c->x[LENGTHS];
    options.offset = past > 0 ? lk_onnx_count(c, past, 1, 1) : LK_NONE;
    bool in_steps = lk_onnx_wants(c, 3) || lk_onnx_number(c, "softcap", 0) > 0;
    return as_given(c, in_steps ? attend_in_steps(c, qkv, &options, past)
                                : lk_attend(qkv[0], qkv[1], qkv[2], &options));
}

/* The angles come as tables of cosines and sines, so lk_rotary does not apply. */
lk_tensor *lk_onnx_rotary(lk_onnx_call *c) {
    lk_tensor *x = by_time(c, c->x[0], "num_heads"), *wave[2];
    if (!x)
        return NULL;
    const int64_t *size = x->shape.size;
    int64_t turned = lk_onnx_integer(c, "rotary_embedding_dim", 0);
    turned = turned ? turned : size[3];
    if (turned < 0)
        return lk_onnx_fail(c, "rotary_embedding_dim cannot be negative");
    for (int i = 0; i < 2; i++)
        wave[i] = lk_unsqueeze(
            lk_unsqueeze(c->x[3] == LK_NONE ? c->x[1 + i] : lk_take(c->x[1 + i], 0, c->x[3]), 2),
            3);
    /* The two of a pair lie along axis 3 of [batch, time, heads, 2, pairs]. */
    bool interleaved = lk_onnx_integer(c, "interleaved", 0);
    lk_shape split = LK_SHAPE(size[0], size[1], size[2], 2, 2);
    split.size[interleaved ? 3 : 4] = turned / 2;
    lk_tensor *pairs = lk_reshape(lk_slice(x, 3, 0, turned), split);
    pairs = interleaved ? lk_transpose(pairs, 3, 4) : pairs;
    lk_tensor *quarter_turned[] = {lk_neg(lk_slice(pairs, 3, 1, 2)), lk_slice(pairs, 3, 0, 1)};
    pairs = lk_add(lk_mul(pairs, wave[0]), lk_mul(lk_concat(quarter_turned, 2, 3), wave[1]));
    lk_tensor *parts[] = {lk_reshape(interleaved ? lk_transpose(pairs, 3, 4) : pairs,
                                     LK_SHAPE(size[0], size[1], size[2], turned)),
                          lk_slice(x, 3, turned, LK_TO_END)};
    return as_given(c, turned == size[3] ? parts[0] : lk_concat(parts, 2, 3));
}
