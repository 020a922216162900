/* How to define an op. Both of its functions run inside a scope: they may call any other op, no
 * history is kept, and their temporaries are freed for them. They launch kernels and never read
 * values, so the same code runs eagerly and records a static graph. */
#ifndef LK_GRAPH_OP_H
#define LK_GRAPH_OP_H

#include "lockstep/autograd.h"
#include "src/core/launch.h"

/* For rows.c. Unless an op says otherwise, its result has its inputs' axes, broadcast. The last
 * four take their axes from the integer attributes. */
typedef enum {
    LK_KEEPS_AXES,
    LK_RESHAPES,
    LK_PERMUTES,
    LK_SWAPS_AXES,
    LK_ADDS_AXIS,
    LK_REMOVES_AXIS
} lk_axis_move;

typedef struct lk_op {
    const char *name; /* the public call without "lk_"; stored in model files */
    /* Checks the inputs and returns the result. The inputs are on one device, and LK_NONE only
     * where `optional_inputs` allows. Attributes may come from a file: check them here. */
    lk_tensor *(*forward)(lk_node *node);
    /* Passes `grad`, which has the result's shape and any strides, to the inputs that require it.
     * Must not change `grad`. The result's values are gone unless forward saved them. NULL for
     * an op with no gradient. */
    lk_status (*backward)(lk_node *node, lk_tensor *grad);
    int inputs;               /* how many; 0 if it varies */
    unsigned optional_inputs; /* bit i: input i may be LK_NONE */
    const void *data;         /* for ops that share their functions */
    lk_axis_move moves_axes;

    /* One of these three lets the op be differentiated any number of times. Without, it can be
     * differentiated once, and an error names it after that. The two functions run outside any
     * scope, and use only public ops, on `node->input` and their arguments. */
    /* Bit i: the result is linear in input i while the others stay fixed, as padding is in its one
     * input and a convolution in each of two. Any other input with a gradient is an optional term
     * that is added, such as a bias. */
    unsigned factors;
    /* The same result from other ops; or LK_NONE, to leave this node to the other two. */
    lk_tensor *(*composed)(const lk_node *node);
    /* What `grad`, the gradient of `result`, gives one input: in its shape or a broadcast one, or
     * LK_NONE for nothing. derive.h has some that serve many ops. */
    lk_tensor *(*derivative)(const lk_node *node, lk_tensor *result, lk_tensor *grad, int input);
} lk_op;

/* LK_OP(identifier) = {...}; defines an op that lk_find_op knows. */
#define LK_OP(identifier)                                                                          \
    static const lk_op identifier;                                                                 \
    __attribute__((used, section("lk_ops"))) static const lk_op *const identifier##_entry =        \
        &identifier;                                                                               \
    static const lk_op identifier
const lk_op *lk_find_op(const char *name);

/* LK_APPLY(&op, &attributes or NULL, inputs...) */
#define LK_APPLY(op, attributes, ...) lk_apply(op, attributes, NULL, LK_TENSORS(__VA_ARGS__))
/* The node takes over `context`, which is NULL or from malloc, even if the call fails. */
lk_tensor *lk_apply(const lk_op *op, const lk_attributes *attributes, void *context, int count,
                    lk_tensor *const *inputs);

/* For adjoint.c: the op's forward in a scope, which leaves what it saves in the node. */
lk_tensor *lk_run_forward(lk_node *node, bool backward_follows);

/* For forward: keeps the values of `tensor` as node->saved[slot], and returns `tensor`. */
lk_tensor *lk_save(lk_node *node, int slot, lk_tensor *tensor);
/* For forward: whether backward may follow, so that saving is worth while. */
bool lk_will_backward(void);

static inline bool lk_wants_grad(const lk_node *node, int input) {
    return node->input[input]->requires_grad;
}

static inline bool lk_is_differentiable(const lk_tensor *tensor) {
    return tensor->requires_grad || tensor->tracked;
}

/* Adds to the gradient of `input`, if it wants one. `grad` has input's shape or one that it was
 * broadcast to, and any float dtype. It may be adopted, so it must not change afterwards. */
lk_status lk_add_grad(lk_tensor *input, lk_tensor *grad);
/* For a kernel that writes the gradient itself: a row-major tensor with input's shape and dtype,
 * to be added to if `*accumulate`, otherwise overwritten. */
lk_tensor *lk_grad_target(lk_tensor *input, bool *accumulate);
/* For backward: whether nothing else will read this input's values, so they can be overwritten. */
bool lk_may_overwrite(const lk_tensor *input);

/* For backward: whether this op completes the gradient of a computed input, which only that
 * input's own backward will read. The kernel that does so may then do that backward's first step
 * too, and leave the result in input->node->prepared. The two ops must agree on what that is. */
bool lk_may_prepare(const lk_tensor *input);

/* Sums over the axes that broadcasting from `shape` added or stretched. */
lk_tensor *lk_sum_to_shape(lk_tensor *x, lk_shape shape);

/* Notes that `loss` is a mean over `count` (one float element) targets, and returns `loss`.
 * One-element results computed from it inherit the count. */
lk_tensor *lk_set_targets(lk_tensor *loss, lk_tensor *count);

/* While it is on, results of one element remember how they were computed even without a gradient,
 * and a result is `from_batch` (lk_storage) if an input is. Returns the old setting. */
bool lk_trace_batch(bool on);

/* What matrix products and convolutions of `x` compute with, under the current precision. */
lk_dtype lk_product_dtype(const lk_tensor *x);

#endif
