/* LSTM and GRU, with PyTorch's weights and formulas. Sequences are [batch, time, features]. */
#ifndef LOCKSTEP_RECURRENT_H
#define LOCKSTEP_RECURRENT_H

#include "lockstep/nn.h"

LK_BEGIN_API

typedef enum {
    LK_LSTM,            /* four gates: input, forget, cell, output */
    LK_GRU,             /* three: reset, update, new */
    LK_GRU_RESET_FIRST, /* as first published: resets the state before its product, not after */
} lk_cell;

/* What a sequence starts from, with LK_NONE for zeros. It is replaced by the state after each row's
 * last step. A GRU leaves `cell` alone. */
typedef struct {
    lk_tensor *hidden, *cell;
} lk_recurrent_state;

#define LK_ZERO_STATE ((lk_recurrent_state){LK_NONE, LK_NONE})

/* Zero is the default of every field. */
typedef struct {
    size_t size;
    int64_t layers; /* 1 */
    double dropout; /* between the layers */
    bool bidirectional, no_bias;
} lk_recurrent_options;

#define LK_RECURRENT_OPTIONS ((lk_recurrent_options){.size = sizeof(lk_recurrent_options)})

/* NAME.weight_ih_l0, NAME.weight_hh_l0, NAME.bias_ih_l0, NAME.bias_hh_l0, and so on for further
 * layers and with _reverse, all uniform within 1 / sqrt(hidden). lk_forward gives the last layer's
 * [batch, time, directions * hidden]. `options` may be NULL. */
lk_layer *lk_recurrent_layer(lk_model *model, const char *name, lk_cell cell, int64_t inputs,
                             int64_t hidden, const lk_recurrent_options *options);
/* lk_forward for such a layer. `lengths` is integers [batch] or LK_NONE: a row's later steps are
 * not read, and give zeros. `state` may be NULL; its tensors are [layers * directions, batch,
 * hidden]. */
lk_tensor *lk_forward_sequence(const lk_layer *layer, lk_tensor *x, lk_tensor *lengths,
                               lk_recurrent_state *state);

/* The last three may be LK_NONE. */
typedef struct {
    lk_tensor *input, *hidden;           /* [gates * hidden, inputs] and [gates * hidden, hidden] */
    lk_tensor *input_bias, *hidden_bias; /* [gates * hidden] */
    lk_tensor *peepholes; /* [3, hidden]: what an LSTM's three sigmoid gates see of its cell */
} lk_recurrent_weights;

/* One direction of one layer, giving [batch, time, hidden]. The state is [batch, hidden]. */
lk_tensor *lk_recur(lk_cell cell, lk_tensor *x, const lk_recurrent_weights *weights,
                    lk_tensor *lengths, bool reverse, lk_recurrent_state *state);

LK_END_API
#endif
