/* Group norm with the activation that follows it. Backward works that out again from x, so only x
 * and the moments are kept. */
#include "src/ops/group_norm.h"

#include "kernels/calls/group_norm.h"
#include "lockstep/vision.h"
#include "src/ops/common.h"
#include "src/ops/spatial.h"

#include <math.h>

enum { X, WEIGHT, BIAS };
enum { SAVED_X, SAVED_MOMENTS };
enum { GROUPS, ACTIVATION }; /* the integer attributes; number: epsilon */

bool lk_group_norm_fuses(const lk_tensor *x, int64_t activation) {
    return activation == LK_IDENTITY || ((activation == LK_RELU || activation == LK_GELU) &&
                                         lk_compute_dtype(x->dtype) == LK_F32);
}

static lk_status check_group_norm(const lk_node *node) {
    const lk_tensor *x = node->input[X];
    int64_t groups = node->attributes.integer[GROUPS];
    double epsilon = node->attributes.number[0];
    if (!isfinite(epsilon) || epsilon < 0)
        return lk_fail(LK_BAD_INPUT, "lk_group_norm: epsilon cannot be %g", epsilon);
    if (!lk_dtype_is_float(x->dtype) || x->shape.ndim < 2 ||
        lk_shape_count(lk_without_axis(x->shape, 0)) < 1)
        return lk_fail(LK_BAD_INPUT, "lk_group_norm: needs floats [rows, channels, ...], not %s %s",
                       lk_dtype_name(x->dtype), lk_shape_text(x->shape).text);
    if (groups < 1 || x->shape.size[1] % groups != 0)
        return lk_fail(LK_BAD_INPUT, "lk_group_norm: the channels of %s do not make %lld groups",
                       lk_shape_text(x->shape).text, (long long)groups);
    if (!lk_group_norm_fuses(x, node->attributes.integer[ACTIVATION]))
        return lk_fail(LK_BAD_INPUT, "lk_group_norm: cannot apply activation %lld to %s",
                       (long long)node->attributes.integer[ACTIVATION], lk_dtype_name(x->dtype));
    for (int i = WEIGHT; i <= BIAS; i++) {
        const lk_tensor *part = node->input[i];
        if (part != LK_NONE && !lk_shape_equal(part->shape, LK_SHAPE(x->shape.size[1])))
            return lk_fail(LK_BAD_INPUT, "lk_group_norm: %s %s does not fit input %s",
                           i == WEIGHT ? "weight" : "bias", lk_shape_text(part->shape).text,
                           lk_shape_text(x->shape).text);
    }
    return LK_OK;
}

static lk_group_norm_params params_of(const lk_node *node) {
    return (lk_group_norm_params){node->attributes.number[0],
                                  (lk_activation)node->attributes.integer[ACTIVATION]};
}

/* The weight or the bias, for the kernels. */
static lk_tensor *per_channel(const lk_node *node, int input) {
    return lk_packed_or_none(node->input[input], lk_compute_dtype(node->input[X]->dtype));
}

static lk_tensor *group_norm_forward(lk_node *node) {
    if (check_group_norm(node) != LK_OK)
        return NULL;
    lk_group_norm_params params = params_of(node);
    lk_tensor *x = node->input[X], *y = lk_new_channels_last(x->device, x->shape, x->dtype);
    lk_tensor *moments =
        lk_new(x->device, LK_SHAPE(x->shape.size[0], node->attributes.integer[GROUPS], 2),
               lk_compute_dtype(x->dtype));
    lk_status status = LK_LAUNCH(group_norm, &params, 2, y, lk_save(node, SAVED_MOMENTS, moments),
                                 lk_save(node, SAVED_X, lk_channels_last(x, x->dtype)),
                                 per_channel(node, WEIGHT), per_channel(node, BIAS));
    return status == LK_OK ? lk_channels_first(y, x->shape) : NULL;
}

static lk_status group_norm_backward(lk_node *node, lk_tensor *grad) {
    lk_group_norm_params params = params_of(node);
    lk_tensor *x = node->saved[SAVED_X], *moments = node->saved[SAVED_MOMENTS];
    lk_tensor *dx = lk_new(x->device, x->shape, x->dtype);
    lk_tensor *sums =
        lk_new(x->device, LK_SHAPE(2, x->shape.size[0], x->shape.size[2]), moments->dtype);
    LK_TRY(LK_LAUNCH(group_norm_grad, &params, 2, dx, sums, lk_channels_last(grad, x->dtype),
                     moments, x, per_channel(node, WEIGHT), per_channel(node, BIAS)));
    LK_TRY(lk_add_grad(node->input[WEIGHT], lk_slice(sums, 0, 0, 1)));
    LK_TRY(lk_add_grad(node->input[BIAS], lk_slice(sums, 0, 1, 2)));
    return lk_add_grad(node->input[X], lk_channels_first(dx, node->input[X]->shape));
}

static lk_tensor *group_mean(lk_tensor *grouped) {
    return lk_unsqueeze(lk_mean_axis(grouped, 2), 2);
}

static lk_tensor *group_norm_composed(const lk_node *node) {
    lk_group_norm_params params = params_of(node);
    lk_tensor *x = node->input[X];
    lk_shape three = lk_around_axis(x->shape, 1);
    int64_t groups = node->attributes.integer[GROUPS];
    lk_tensor *y =
        lk_reshape(lk_cast(x, lk_compute_dtype(x->dtype)),
                   LK_SHAPE(three.size[0], groups, three.size[1] / groups * three.size[2]));
    y = lk_sub(y, group_mean(y));
    y = lk_div(y, lk_sqrt(lk_add_scalar(group_mean(lk_square(y)), params.epsilon)));
    y = lk_reshape(y, three);
    if (node->input[WEIGHT] != LK_NONE)
        y = lk_mul(y, lk_unsqueeze(node->input[WEIGHT], 1));
    if (node->input[BIAS] != LK_NONE)
        y = lk_add(y, lk_unsqueeze(node->input[BIAS], 1));
    y = params.activation == LK_RELU ? lk_relu(y) : params.activation == LK_GELU ? lk_gelu(y) : y;
    return lk_cast(lk_reshape(y, x->shape), x->dtype);
}

LK_OP(group_norm_op) = {.name = "group_norm",
                        .forward = group_norm_forward,
                        .backward = group_norm_backward,
                        .inputs = 3,
                        .optional_inputs = 1 << WEIGHT | 1 << BIAS,
                        .composed = group_norm_composed};

lk_tensor *lk_group_norm_fused(lk_tensor *x, int64_t groups, lk_tensor *weight, lk_tensor *bias,
                               double epsilon, lk_activation activation) {
    lk_attributes attributes = {.integer = {groups, activation}, .number = {epsilon}};
    return LK_APPLY(&group_norm_op, &attributes, x, weight, bias);
}

lk_tensor *lk_group_norm(lk_tensor *x, int64_t groups, lk_tensor *weight, lk_tensor *bias,
                         double epsilon) {
    return lk_group_norm_fused(x, groups, weight, bias, epsilon, LK_IDENTITY);
}
