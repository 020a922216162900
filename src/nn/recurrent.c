/* LSTM and GRU, unrolled into other ops. The inputs of all steps take one matrix product. Within,
 * tensors are [time, batch, features], and a state is one step of that. */
#include "lockstep/recurrent.h"

#include "lockstep/random.h"
#include "src/core/launch.h"
#include "src/nn/model.h"
#include "src/ops/linear.h"

#include <math.h>
#include <stdlib.h>

static int64_t gates_of(lk_cell cell) {
    return cell == LK_LSTM ? 4 : 3;
}

static lk_status check_cell(const char *call, lk_cell cell) {
    if ((unsigned)cell > LK_GRU_RESET_FIRST)
        return lk_fail(LK_BAD_INPUT, "%s: %d is no cell", call, (int)cell);
    return LK_OK;
}

/* Parts `first` up to `end` along an axis that has parts of `size`. */
static lk_tensor *parts(lk_tensor *x, int axis, int64_t size, int64_t first, int64_t end) {
    return x == LK_NONE ? x : lk_slice(x, axis, first * size, end * size);
}

static lk_tensor *lstm_gate(lk_tensor *sum, lk_tensor *peepholes, int peephole, lk_tensor *cell) {
    if (peepholes != LK_NONE)
        sum = lk_add(sum, lk_mul(cell, parts(peepholes, 0, 1, peephole, peephole + 1)));
    return lk_sigmoid(sum);
}

/* `input` is this step's product with the input weight, plus that bias. */
static lk_recurrent_state lstm_step(const lk_recurrent_weights *w, lk_tensor *input,
                                    lk_recurrent_state old) {
    int64_t size = lk_size(w->hidden, 1);
    lk_tensor *sums = lk_linear_residual(old.hidden, w->hidden, w->hidden_bias, input, LK_IDENTITY);
    lk_tensor *admit = lstm_gate(parts(sums, 2, size, 0, 1), w->peepholes, 0, old.cell);
    lk_tensor *keep = lstm_gate(parts(sums, 2, size, 1, 2), w->peepholes, 1, old.cell);
    lk_tensor *added = lk_mul(admit, lk_tanh(parts(sums, 2, size, 2, 3)));
    lk_tensor *cell = lk_add(lk_mul(keep, old.cell), added);
    lk_tensor *show = lstm_gate(parts(sums, 2, size, 3, 4), w->peepholes, 2, cell);
    return (lk_recurrent_state){lk_mul(show, lk_tanh(cell)), cell};
}

static lk_recurrent_state gru_step(const lk_recurrent_weights *w, bool reset_first,
                                   lk_tensor *input, lk_recurrent_state old) {
    int64_t size = lk_size(w->hidden, 1);
    lk_tensor *sums = lk_linear(old.hidden, w->hidden, w->hidden_bias, LK_IDENTITY);
    lk_tensor *both = parts(input, 2, size, 0, 2);
    both = lk_sigmoid(lk_add(both, parts(sums, 2, size, 0, 2)));
    lk_tensor *reset = parts(both, 2, size, 0, 1), *update = parts(both, 2, size, 1, 2), *recalled;
    if (reset_first) {
        lk_tensor *weight = parts(w->hidden, 0, size, 2, 3);
        lk_tensor *bias = parts(w->hidden_bias, 0, size, 2, 3);
        recalled = lk_linear(lk_mul(reset, old.hidden), weight, bias, LK_IDENTITY);
    } else {
        recalled = lk_mul(reset, parts(sums, 2, size, 2, 3));
    }
    lk_tensor *fresh = lk_tanh(lk_add(parts(input, 2, size, 2, 3), recalled));
    return (lk_recurrent_state){lk_add(fresh, lk_mul(update, lk_sub(old.hidden, fresh))), old.cell};
}

/* A batch of sequences. `live` is [time, batch, 1], and 0 past a row's length; or LK_NONE. */
typedef struct {
    lk_tensor *x, *live;
} sequences;

static lk_tensor *zero_past_the_end(lk_tensor *live, lk_tensor *x) {
    if (live == LK_NONE || !x)
        return x;
    return lk_where(live, x, lk_full_on(x->device, LK_SCALAR, x->dtype, 0));
}

static lk_status open_sequences(const char *call, lk_tensor *x, lk_tensor *lengths, sequences *s) {
    LK_TRY(lk_check_handle(x));
    if (!lengths)
        return lk_null_argument();
    if (x->shape.ndim != 3 || x->shape.size[1] < 1 || x->shape.size[1] > INT32_MAX)
        return lk_fail(LK_BAD_INPUT, "%s: input %s is not [batch, time, features]", call,
                       lk_shape_text(x->shape).text);
    s->live = LK_NONE;
    if (lengths != LK_NONE) {
        if (lk_dtype_is_float(lengths->dtype) || lk_count(lengths) != x->shape.size[0])
            return lk_fail(LK_BAD_INPUT, "%s: lengths %s %s are not an integer for each row of %s",
                           call, lk_dtype_name(lengths->dtype), lk_shape_text(lengths->shape).text,
                           lk_shape_text(x->shape).text);
        lk_tensor *steps = lk_range(0, (double)x->shape.size[1], 1, LK_I32);
        if (steps && steps->device != x->device)
            steps = lk_to_device(steps, x->device);
        steps = lk_reshape(steps, LK_SHAPE(-1, 1, 1));
        s->live = lk_greater(lk_reshape(lengths, LK_SHAPE(1, x->shape.size[0], 1)), steps);
    }
    s->x = zero_past_the_end(s->live, lk_transpose(x, 0, 1)); /* it may be NaN there */
    return lk_check_handle(s->x);
}

static lk_status check_shape(const char *call, const char *what, const lk_tensor *tensor,
                             lk_shape shape) {
    if (!tensor)
        return lk_null_argument();
    if (tensor != LK_NONE && !lk_shape_equal(tensor->shape, shape))
        return lk_fail(LK_BAD_INPUT, "%s: the %s is %s, not %s", call, what,
                       lk_shape_text(tensor->shape).text, lk_shape_text(shape).text);
    return LK_OK;
}

static lk_status check_state(const char *call, lk_cell cell, lk_recurrent_state state,
                             lk_shape shape) {
    LK_TRY(check_shape(call, "hidden state", state.hidden, shape));
    return cell == LK_LSTM ? check_shape(call, "cell state", state.cell, shape) : LK_OK;
}

/* One direction of one layer. */
static lk_tensor *unroll(lk_cell cell, sequences s, const lk_recurrent_weights *w, bool reverse,
                         lk_recurrent_state *state) {
    lk_tensor *inputs = lk_linear(s.x, w->input, w->input_bias, LK_IDENTITY);
    int time = (int)lk_size(inputs, 0);
    lk_tensor **outputs = inputs ? lk_allocate((size_t)time, sizeof *outputs) : NULL;
    if (!outputs)
        return NULL;
    lk_shape step = LK_SHAPE(1, lk_size(s.x, 1), lk_size(w->hidden, 1));
    lk_tensor *zeros = lk_full_on(s.x->device, step, lk_compute_dtype(s.x->dtype), 0);
    state->hidden = state->hidden == LK_NONE ? zeros : state->hidden;
    state->cell = state->cell == LK_NONE ? zeros : state->cell;
    for (int i = 0; i < time; i++) {
        int t = reverse ? time - 1 - i : i;
        lk_tensor *input = lk_slice(inputs, 0, t, t + 1), *live = parts(s.live, 0, 1, t, t + 1);
        lk_recurrent_state next = cell == LK_LSTM
                                      ? lstm_step(w, input, *state)
                                      : gru_step(w, cell == LK_GRU_RESET_FIRST, input, *state);
        if (live != LK_NONE)
            next.hidden = lk_where(live, next.hidden, state->hidden);
        if (live != LK_NONE && cell == LK_LSTM)
            next.cell = lk_where(live, next.cell, state->cell);
        outputs[t] = next.hidden;
        *state = next;
    }
    lk_tensor *y = lk_concat(outputs, time, 0);
    free(outputs);
    return zero_past_the_end(s.live, y);
}

static lk_status check_weights(lk_cell cell, const lk_tensor *x, const lk_recurrent_weights *w) {
    const char *call = "lk_recur";
    LK_TRY(w ? check_cell(call, cell) : lk_null_argument());
    LK_TRY(lk_check_handle(w->input));
    LK_TRY(lk_check_handle(w->hidden));
    int64_t size = lk_max64(lk_size(w->hidden, -1), 1), width = gates_of(cell) * size;
    LK_TRY(check_shape(call, "hidden weight", w->hidden, LK_SHAPE(width, size)));
    LK_TRY(check_shape(call, "input weight", w->input, LK_SHAPE(width, x->shape.size[2])));
    LK_TRY(check_shape(call, "input bias", w->input_bias, LK_SHAPE(width)));
    LK_TRY(check_shape(call, "hidden bias", w->hidden_bias, LK_SHAPE(width)));
    if (cell != LK_LSTM && w->peepholes && w->peepholes != LK_NONE)
        return lk_fail(LK_BAD_INPUT, "%s: a GRU has no peepholes", call);
    return check_shape(call, "weight of the peepholes", w->peepholes, LK_SHAPE(3, size));
}

static lk_tensor *as_step(lk_tensor *state) {
    return state == LK_NONE ? state : lk_unsqueeze(state, 0);
}

lk_tensor *lk_recur(lk_cell cell, lk_tensor *x, const lk_recurrent_weights *weights,
                    lk_tensor *lengths, bool reverse, lk_recurrent_state *state) {
    sequences s;
    lk_recurrent_state given = state ? *state : LK_ZERO_STATE;
    if (open_sequences("lk_recur", x, lengths, &s) || check_weights(cell, x, weights) ||
        check_state("lk_recur", cell, given, LK_SHAPE(lk_size(x, 0), lk_size(weights->hidden, 1))))
        return NULL;
    lk_recurrent_state now = {as_step(given.hidden),
                              cell == LK_LSTM ? as_step(given.cell) : LK_NONE};
    lk_tensor *y = unroll(cell, s, weights, reverse, &now);
    if (y && state)
        *state = (lk_recurrent_state){lk_squeeze(now.hidden, 0),
                                      cell == LK_LSTM ? lk_squeeze(now.cell, 0) : given.cell};
    return lk_transpose(y, 0, 1);
}

enum { MOST_LAYERS = 64 };

typedef struct {
    lk_layer layer;
    lk_cell cell;
    int layers, directions;
    double dropout;
    lk_recurrent_weights weights[2 * MOST_LAYERS]; /* [layers, directions] */
} recurrent_layer;

static lk_tensor *recurrent_forward(const lk_layer *layer, lk_tensor *x, lk_tensor *residual,
                                    lk_activation activation) {
    return lk_finish_layer(lk_forward_sequence(layer, x, LK_NONE, NULL), residual, activation);
}

/* `hidden` and `cell` get the last state of each direction of each layer. */
static lk_tensor *run_layers(const recurrent_layer *own, sequences s, lk_recurrent_state first,
                             lk_tensor **hidden, lk_tensor **cell) {
    for (int level = 0, i = 0; level < own->layers; level++) {
        if (level > 0 && own->dropout > 0)
            s.x = lk_dropout(s.x, own->dropout);
        lk_tensor *y[2] = {NULL};
        for (int reverse = 0; reverse < own->directions; reverse++, i++) {
            lk_recurrent_state now = {parts(first.hidden, 0, 1, i, i + 1), LK_NONE};
            if (own->cell == LK_LSTM)
                now.cell = parts(first.cell, 0, 1, i, i + 1);
            y[reverse] = unroll(own->cell, s, &own->weights[i], reverse, &now);
            hidden[i] = now.hidden;
            cell[i] = now.cell;
        }
        s.x = own->directions == 1 ? y[0] : lk_concat(y, 2, 2);
    }
    return s.x;
}

lk_tensor *lk_forward_sequence(const lk_layer *layer, lk_tensor *x, lk_tensor *lengths,
                               lk_recurrent_state *state) {
    const char *call = "lk_forward_sequence";
    if (!layer)
        return lk_null_argument(), NULL;
    if (layer->forward != recurrent_forward)
        return LK_FAIL_NULL(LK_BAD_INPUT, "%s: the layer is not from lk_recurrent_layer", call);
    const recurrent_layer *own = (const recurrent_layer *)layer;
    int count = own->layers * own->directions;
    int64_t inputs = lk_size(own->weights->input, 1), size = lk_size(own->weights->hidden, 1);
    sequences s;
    lk_recurrent_state first = state ? *state : LK_ZERO_STATE;
    if (open_sequences(call, x, lengths, &s) ||
        check_shape(call, "input", x, LK_SHAPE(lk_size(x, 0), lk_size(x, 1), inputs)) ||
        check_state(call, own->cell, first, LK_SHAPE(count, lk_size(x, 0), size)))
        return NULL;
    lk_tensor *hidden[2 * MOST_LAYERS], *cell[2 * MOST_LAYERS];
    lk_tensor *y = run_layers(own, s, first, hidden, cell);
    if (y && state)
        *state =
            (lk_recurrent_state){lk_concat(hidden, count, 0),
                                 own->cell == LK_LSTM ? lk_concat(cell, count, 0) : first.cell};
    return lk_transpose(y, 0, 1);
}

static lk_status check_layer(const char *name, lk_cell cell, int64_t inputs, int64_t hidden,
                             const lk_recurrent_options *options) {
    LK_TRY(name ? check_cell("lk_recurrent_layer", cell) : lk_null_argument());
    if (inputs < 1 || hidden < 1 || hidden > INT32_MAX)
        return lk_fail(LK_BAD_INPUT, "%s: cannot have %lld inputs and %lld hidden units", name,
                       (long long)inputs, (long long)hidden);
    if (options->layers < 0 || options->layers > MOST_LAYERS)
        return lk_fail(LK_BAD_INPUT, "%s: can have 1 to %d layers, not %lld", name, MOST_LAYERS,
                       (long long)options->layers);
    if (!(options->dropout >= 0 && options->dropout < 1))
        return lk_fail(LK_BAD_INPUT, "%s: dropout must be in [0, 1), not %g", name,
                       options->dropout);
    return LK_OK;
}

lk_layer *lk_recurrent_layer(lk_model *model, const char *name, lk_cell cell, int64_t inputs,
                             int64_t hidden, const lk_recurrent_options *options) {
    static const char *const names[] = {"weight_ih", "weight_hh", "bias_ih", "bias_hh"};
    lk_recurrent_options chosen = LK_RECURRENT_OPTIONS;
    if (lk_read_options("lk_recurrent_layer", &chosen, sizeof chosen, options) ||
        check_layer(name, cell, inputs, hidden, &chosen))
        return lk_model_add_layer(model, (lk_layer){0}, 1); /* marks the model as broken */
    recurrent_layer own = {.layer = {.forward = recurrent_forward},
                           .cell = cell,
                           .layers = chosen.layers ? (int)chosen.layers : 1,
                           .directions = 1 + chosen.bidirectional,
                           .dropout = chosen.dropout};
    int64_t width = gates_of(cell) * hidden;
    double bound = 1 / sqrt((double)hidden);
    for (int i = 0; i < own.layers * own.directions; i++) {
        int level = i / own.directions;
        lk_shape shapes[] = {LK_SHAPE(width, level ? own.directions * hidden : inputs),
                             LK_SHAPE(width, hidden), LK_SHAPE(width), LK_SHAPE(width)};
        lk_tensor *made[] = {LK_NONE, LK_NONE, LK_NONE, LK_NONE};
        for (int k = 0; k < (chosen.no_bias ? 2 : 4); k++) {
            const char *part = lk_model_name(model, "%s_l%d%s", names[k], level,
                                             i % own.directions ? "_reverse" : "");
            made[k] = lk_layer_parameter(model, part ? name : NULL, part,
                                         lk_uniform(shapes[k], LK_F32, -bound, bound));
            if (!made[k])
                return NULL;
        }
        own.weights[i] = (lk_recurrent_weights){made[0], made[1], made[2], made[3], LK_NONE};
    }
    return lk_model_add_large_layer(model, &own.layer, sizeof own, 0);
}
