/* Layer norm and RMS norm. Backward is one pass that adds to the gradients already there, so
 * joining the gradient of a residual connection costs nothing more. On a GPU it also narrows the
 * sum for the linear layer below. */
#include "kernels/calls/transformer.h"
#include "lockstep/ops.h"
#include "lockstep/transformer.h"
#include "src/graph/op.h"
#include "src/ops/linear.h"

#include <math.h>
#include <string.h>

enum { X, WEIGHT, BIAS };
enum { SAVED_X, SAVED_WEIGHT, SAVED_MOMENTS };

static bool is_rms(const lk_node *node) {
    return strcmp(node->op->name, "rms_norm") == 0;
}

static lk_status check_layer_norm(const lk_node *node) {
    const lk_tensor *x = node->input[X];
    const char *name = node->op->name;
    double epsilon = node->attributes.number[0];
    if (!isfinite(epsilon) || epsilon < 0)
        return lk_fail(LK_BAD_INPUT, "lk_%s: epsilon cannot be %g", name, epsilon);
    if (!lk_dtype_is_float(x->dtype) || x->shape.ndim < 1 || lk_size(x, -1) < 1)
        return lk_fail(LK_BAD_INPUT, "lk_%s: needs rows of floats, not %s %s", name,
                       lk_dtype_name(x->dtype), lk_shape_text(x->shape).text);
    for (int i = WEIGHT; i <= BIAS; i++) {
        const lk_tensor *part = node->input[i];
        if (part != LK_NONE && !lk_shape_equal(part->shape, LK_SHAPE(lk_size(x, -1))))
            return lk_fail(LK_BAD_INPUT, "lk_%s: %s %s does not fit input %s", name,
                           i == WEIGHT ? "weight" : "bias", lk_shape_text(part->shape).text,
                           lk_shape_text(x->shape).text);
    }
    return LK_OK;
}

static lk_tensor *shaped_or_none(lk_tensor *tensor, lk_shape shape) {
    return tensor == LK_NONE ? tensor : lk_packed_as(tensor, shape);
}

/* number: epsilon. */
static lk_tensor *layer_norm_forward(lk_node *node) {
    if (check_layer_norm(node) != LK_OK)
        return NULL;
    lk_tensor *x = node->input[X];
    lk_dtype compute = lk_compute_dtype(x->dtype);
    int64_t width = lk_size(x, -1), rows = lk_count(x) / width;
    lk_shape matrix = LK_SHAPE(rows, width);

    lk_tensor *weight = lk_packed_or_none(node->input[WEIGHT], compute);
    if (weight != LK_NONE)
        weight = lk_save(node, SAVED_WEIGHT, weight);
    lk_tensor *y = lk_new(x->device, x->shape, lk_product_dtype(x));
    lk_tensor *moments =
        lk_save(node, SAVED_MOMENTS, lk_new(x->device, LK_SHAPE(rows, 2), compute));
    lk_layer_norm_params params = {node->attributes.number[0], is_rms(node)};
    lk_status status = LK_LAUNCH(layer_norm, &params, 2, lk_packed_as(y, matrix), moments,
                                 lk_save(node, SAVED_X, lk_packed_as(x, matrix)), weight,
                                 lk_packed_or_none(node->input[BIAS], compute));
    return status == LK_OK ? y : NULL;
}

static lk_status layer_norm_backward(lk_node *node, lk_tensor *grad) {
    lk_tensor *x = node->saved[SAVED_X], *moments = node->saved[SAVED_MOMENTS];
    lk_tensor *weight = node->saved[SAVED_WEIGHT] ? node->saved[SAVED_WEIGHT] : LK_NONE;
    lk_layer_norm_grad_params params = {.rms = is_rms(node)};
    lk_tensor *target[3] = {LK_NONE, LK_NONE, LK_NONE};
    /* A gradient goes by way of a temporary if its dtype is not the kernel's, or if one tensor is
     * two of the inputs. */
    bool direct[3];
    for (int i = X; i <= BIAS; i++) {
        lk_tensor *input = node->input[i];
        direct[i] = i == X || (input->dtype == moments->dtype && input != node->input[X] &&
                               node->input[WEIGHT] != node->input[BIAS]);
        if (lk_wants_grad(node, i))
            target[i] = direct[i] ? lk_grad_target(input, &params.accumulate[i])
                                  : lk_new(input->device, input->shape, moments->dtype);
    }
    lk_tensor *narrow = lk_narrow_grad_target(node->input[X]);
    LK_TRY(LK_LAUNCH(layer_norm_grad, &params, 4, shaped_or_none(target[X], x->shape),
                     target[WEIGHT], target[BIAS], shaped_or_none(narrow, x->shape),
                     lk_packed_as(grad, x->shape), x, moments, weight));
    for (int i = WEIGHT; i <= BIAS; i++)
        if (!direct[i])
            LK_TRY(lk_add_grad(node->input[i], target[i]));
    return LK_OK;
}

static lk_tensor *row_means(lk_tensor *x) {
    return lk_unsqueeze(lk_mean_axis(x, -1), -1);
}

static lk_tensor *layer_norm_composed(const lk_node *node) {
    lk_tensor *y = lk_cast(node->input[X], lk_compute_dtype(node->input[X]->dtype));
    y = lk_sub(y, row_means(y));
    y = lk_div(y, lk_sqrt(lk_add_scalar(row_means(lk_square(y)), node->attributes.number[0])));
    y = node->input[WEIGHT] == LK_NONE ? y : lk_mul(y, node->input[WEIGHT]);
    return node->input[BIAS] == LK_NONE ? y : lk_add(y, node->input[BIAS]);
}

LK_OP(layer_norm_op) = {.name = "layer_norm",
                        .forward = layer_norm_forward,
                        .backward = layer_norm_backward,
                        .inputs = 3,
                        .optional_inputs = 1 << WEIGHT | 1 << BIAS,
                        .composed = layer_norm_composed};

lk_tensor *lk_layer_norm(lk_tensor *x, lk_tensor *weight, lk_tensor *bias, double epsilon) {
    return LK_APPLY(&layer_norm_op, &(lk_attributes){.number = {epsilon}}, x, weight, bias);
}

static lk_tensor *rms_norm_composed(const lk_node *node) {
    lk_tensor *x = node->input[X], *mean = lk_unsqueeze(lk_mean_axis(lk_square(x), -1), -1);
    lk_tensor *y = lk_div(x, lk_sqrt(lk_add_scalar(mean, node->attributes.number[0])));
    y = node->input[WEIGHT] == LK_NONE ? y : lk_mul(y, node->input[WEIGHT]);
    return node->input[BIAS] == LK_NONE ? y : lk_add(y, node->input[BIAS]);
}

LK_OP(rms_norm_op) = {.name = "rms_norm",
                      .forward = layer_norm_forward,
                      .backward = layer_norm_backward,
                      .inputs = 3,
                      .optional_inputs = 1 << WEIGHT | 1 << BIAS,
                      .composed = rms_norm_composed};

lk_tensor *lk_rms_norm(lk_tensor *x, lk_tensor *weight, double epsilon) {
    return LK_APPLY(&rms_norm_op, &(lk_attributes){.number = {epsilon}}, x, weight, LK_NONE);
}
