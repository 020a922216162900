/* lk_gradient: a backward pass made of ordinary ops, which remember their inputs as any do. */
#include "src/graph/derive.h"

#include "lockstep/ops.h"
#include "src/core/writes.h"
#include "src/graph/recompute.h"
#include "src/graph/walk.h"
#include "src/ops/common.h"

#include <stdlib.h>

lk_tensor *lk_number_like(const lk_tensor *model, double value) {
    return model ? lk_full_on(model->device, LK_SCALAR, model->dtype, value) : NULL;
}

lk_tensor *lk_filled_like(const lk_tensor *model, double value) {
    return lk_broadcast_to(lk_number_like(model, value), lk_shape_of(model));
}

static lk_tensor *track_forward(lk_node *node) {
    lk_tensor *x = node->input[0];
    if (!lk_dtype_is_float(x->dtype))
        return LK_FAIL_NULL(LK_BAD_INPUT, "lk_track: %s has no gradient", lk_dtype_name(x->dtype));
    return x;
}

static lk_tensor *to_first(const lk_node *node, lk_tensor *result, lk_tensor *grad, int input) {
    (void)node, (void)result;
    return input == 0 ? grad : LK_NONE;
}

LK_OP(track_op) = {.name = "track",
                   .forward = track_forward,
                   .backward = lk_backward_by_derivative,
                   .inputs = 1,
                   .derivative = to_first};

/* A gradient, and what it is one of. The second makes it depend on all that the output does, so
 * that a derivative which vanishes can be told from a variable that was never used. */
LK_OP(gradient_op) = {.name = "gradient",
                      .forward = track_forward,
                      .backward = lk_backward_by_derivative,
                      .inputs = 2,
                      .derivative = to_first};

lk_tensor *lk_track(lk_tensor *x) {
    lk_tensor *tracked = LK_APPLY(&track_op, NULL, x);
    if (tracked)
        tracked->tracked = true;
    return tracked;
}

/* integer: the number of axes, then their sizes. */
static lk_tensor *sum_to_forward(lk_node *node) {
    lk_shape shape = lk_shape_attribute(node), whole;
    lk_tensor *x = node->input[0];
    if (lk_shape_count(shape) < 0 || lk_broadcast_shapes("lk_sum_to", shape, x->shape, &whole) ||
        !lk_shape_equal(whole, x->shape))
        return LK_FAIL_NULL(LK_BAD_INPUT, "lk_sum_to: shape %s does not broadcast to %s",
                            lk_shape_text(shape).text, lk_shape_text(x->shape).text);
    return lk_sum_to_shape(x, shape);
}

static lk_tensor *spread(const lk_node *node, lk_tensor *result, lk_tensor *grad, int input) {
    (void)result;
    return lk_broadcast_to(grad, node->input[input]->shape);
}

LK_OP(sum_to_op) = {.name = "sum_to",
                    .forward = sum_to_forward,
                    .backward = lk_backward_by_derivative,
                    .inputs = 1,
                    .derivative = spread};

/* One call of lk_gradients. Each walked tensor's `users_left` is its place in the walk. */
typedef struct {
    lk_walk walk;
    lk_tensor **grad; /* by place. LK_NONE: nothing yet. NULL: no variable lies behind it */
} pass;

static lk_tensor **slot_of(const pass *p, const lk_tensor *tensor) {
    size_t place = (size_t)tensor->users_left;
    bool walked = place < p->walk.count && p->walk.tensor[place] == tensor;
    return walked ? &p->grad[place] : NULL;
}

static bool is_wanted(const pass *p, const lk_tensor *tensor) {
    return slot_of(p, tensor) && *slot_of(p, tensor);
}

static lk_status add(const pass *p, const lk_tensor *tensor, lk_tensor *grad) {
    if (grad == LK_NONE)
        return LK_OK;
    lk_attributes shape = lk_shape_attributes(tensor->shape);
    if (grad && !lk_shape_equal(grad->shape, tensor->shape))
        grad = LK_APPLY(&sum_to_op, &shape, grad);
    if (grad && grad->dtype != tensor->dtype)
        grad = lk_cast(grad, tensor->dtype);
    lk_tensor **total = slot_of(p, tensor);
    *total = *total == LK_NONE ? grad : lk_add(*total, grad);
    return lk_check_handle(*total);
}

static lk_status differentiate(lk_tensor *output, lk_tensor *upstream, int count,
                               lk_tensor *const *variables, lk_tensor **gradients, uint64_t since);

/* The inputs get new handles, which end the inner walk and part those that are one tensor. */
static lk_status through_composition(const pass *p, const lk_node *node, lk_tensor *grad,
                                     bool *is_composed) {
    lk_tensor *inputs[LK_MOST_DERIVED_INPUTS], *wanted[LK_MOST_DERIVED_INPUTS],
        *gradients[LK_MOST_DERIVED_INPUTS];
    lk_node copy = *node;
    copy.input = inputs;
    int count = 0;
    for (int i = 0; i < node->input_count; i++) {
        lk_tensor *input = node->input[i];
        if (!(inputs[i] = lk_is_differentiable(input) ? lk_track(input) : input))
            return lk_error_status();
        if (is_wanted(p, input))
            wanted[count++] = inputs[i];
    }
    uint64_t since = lk_next_moment();
    lk_tensor *same = node->op->composed(&copy);
    if (!(*is_composed = same != LK_NONE))
        return LK_OK;
    LK_TRY(lk_check_handle(same));
    LK_TRY(differentiate(same, grad, count, wanted, gradients, since));
    for (int i = 0, k = 0; i < node->input_count; i++)
        if (is_wanted(p, node->input[i]) && gradients[k++])
            LK_TRY(add(p, node->input[i], gradients[k - 1]));
    return LK_OK;
}

static lk_status through_node(const pass *p, lk_tensor *result, lk_tensor *grad) {
    const lk_node *node = result->node;
    bool is_composed = false;
    LK_TRY(node->op->composed ? through_composition(p, node, grad, &is_composed) : LK_OK);
    for (int i = 0; !is_composed && i < node->input_count; i++)
        if (is_wanted(p, node->input[i]))
            LK_TRY(add(
                p, node->input[i],
                (node->op->derivative ? node->op->derivative : lk_adjoint)(node, result, grad, i)));
    return LK_OK;
}

static bool has_wanted_input(const pass *p, const lk_node *node) {
    for (int i = 0; node && i < node->input_count; i++)
        if (is_wanted(p, node->input[i]))
            return true;
    return false;
}

static lk_status run(const pass *p, lk_tensor *output, lk_tensor *upstream, int count,
                     lk_tensor *const *variables) {
    for (size_t i = 0; i < p->walk.count; i++)
        p->walk.tensor[i]->users_left = (int)i;
    for (int i = 0; i < count; i++)
        if (slot_of(p, variables[i]))
            *slot_of(p, variables[i]) = LK_NONE;
    for (size_t i = 0; i < p->walk.count; i++)
        if (has_wanted_input(p, p->walk.tensor[i]->node))
            p->grad[i] = LK_NONE;
    if (!is_wanted(p, output))
        return LK_OK;
    LK_TRY(add(p, output, upstream == LK_NONE ? lk_filled_like(output, 1) : upstream));
    for (size_t i = p->walk.count; i-- > 0;) {
        lk_tensor *tensor = p->walk.tensor[i];
        if (p->grad[i] == LK_NONE || !has_wanted_input(p, tensor->node))
            continue;
        LK_TRY(lk_check_unreleased("lk_gradient", tensor->node));
        lk_mark_overwritten(tensor->node, true);
        lk_status status = through_node(p, tensor, p->grad[i]);
        lk_mark_overwritten(tensor->node, false);
        LK_TRY(status);
    }
    return LK_OK;
}

/* A gradient is LK_NONE if it vanishes, and NULL if the output does not use the variable. */
static lk_status differentiate(lk_tensor *output, lk_tensor *upstream, int count,
                               lk_tensor *const *variables, lk_tensor **gradients, uint64_t since) {
    pass p = {0};
    lk_status status = lk_walk_since(&p.walk, output, since);
    if (status == LK_OK)
        status = (p.grad = lk_allocate(p.walk.count, sizeof *p.grad))
                     ? run(&p, output, upstream, count, variables)
                     : LK_OUT_OF_MEMORY;
    for (int i = 0; i < count; i++)
        gradients[i] =
            status == LK_OK && slot_of(&p, variables[i]) ? *slot_of(&p, variables[i]) : NULL;
    free(p.grad);
    lk_walk_free(&p.walk);
    return status;
}

static lk_status check(lk_tensor *output, lk_tensor *upstream, int count,
                       lk_tensor *const *variables) {
    LK_TRY(lk_check_handle(output));
    if (!upstream || !variables || count < 1)
        return lk_null_argument();
    if (upstream != LK_NONE && !lk_shape_equal(upstream->shape, output->shape))
        return lk_fail(LK_BAD_INPUT,
                       "lk_gradient: the upstream gradient is %s but the output is %s",
                       lk_shape_text(upstream->shape).text, lk_shape_text(output->shape).text);
    for (int i = 0; i < count; i++) {
        LK_TRY(lk_check_handle(variables[i]));
        if (!variables[i]->tracked && (!variables[i]->requires_grad || !lk_keeps_history()))
            return lk_fail(LK_BAD_INPUT,
                           "lk_gradient: nothing remembers how it used the tensor of shape %s; "
                           "compute the output from lk_track of it",
                           lk_shape_text(variables[i]->shape).text);
    }
    return LK_OK;
}

lk_status lk_gradients(lk_tensor *output, lk_tensor *upstream, int count,
                       lk_tensor *const *variables, lk_tensor **gradients) {
    LK_TRY(gradients ? check(output, upstream, count, variables) : lk_null_argument());
    lk_pool steps = {0};
    LK_TRY(lk_pool_enter(&steps));
    uint64_t oldest = UINT64_MAX;
    for (int i = 0; i < count; i++) {
        uint64_t made = variables[i]->node ? variables[i]->node->order : 0;
        oldest = made < oldest ? made : oldest;
    }
    lk_status status = differentiate(output, upstream, count, variables, gradients, oldest);
    for (int i = 0; status == LK_OK && i < count; i++) {
        if (!gradients[i])
            status =
                lk_fail(LK_BAD_INPUT,
                        "lk_gradient: the output was not computed from variable %d, of shape %s; "
                        "or only through lk_detach, lk_no_grad_begin or an op such as lk_argmax",
                        i, lk_shape_text(variables[i]->shape).text);
        else if (gradients[i] == LK_NONE)
            gradients[i] = lk_filled_like(variables[i], 0);
    }
    lk_pool_leave();
    for (int i = 0; i < count; i++) {
        gradients[i] = status == LK_OK ? LK_APPLY(&gradient_op, NULL, gradients[i], output) : NULL;
        status = gradients[i] ? status : lk_error_status();
    }
    lk_pool_clear(&steps);
    return status;
}

lk_tensor *lk_gradient(lk_tensor *output, lk_tensor *variable) {
    lk_tensor *gradient = NULL;
    lk_gradients(output, LK_NONE, 1, &variable, &gradient);
    return gradient;
}
