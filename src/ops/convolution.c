/* Convolution in one to three dimensions. */
#include "lockstep/vision.h"
#include "src/ops/spatial.h"

#define CALL "lk_convolution"

enum { X, WEIGHT, BIAS };
enum { SAVED_X, SAVED_WEIGHT };
/* Where the integer attributes begin; the first three have one for each spatial axis. */
enum { STRIDE = 0, PADDING = 3, DILATION = 6, GROUPS = 9 };

static lk_status check_operands(const lk_node *node) {
    const lk_tensor *x = node->input[X], *weight = node->input[WEIGHT], *bias = node->input[BIAS];
    int64_t groups = node->attributes.integer[GROUPS];
    LK_TRY(lk_check_spatial(CALL, x));
    if (!lk_dtype_is_float(weight->dtype) || (bias != LK_NONE && !lk_dtype_is_float(bias->dtype)))
        return lk_fail(LK_BAD_INPUT, CALL ": the weight and the bias must be floats");
    if (groups < 1 || groups > INT32_MAX || x->shape.size[1] % groups != 0)
        return lk_fail(LK_BAD_INPUT, CALL ": the channels of input %s do not make %lld groups",
                       lk_shape_text(x->shape).text, (long long)groups);
    if (weight->shape.ndim != x->shape.ndim || weight->shape.size[1] != x->shape.size[1] / groups)
        return lk_fail(LK_BAD_INPUT,
                       CALL ": input %s does not fit weight %s ([outputs, channels / %lld, "
                            "kernel...])",
                       lk_shape_text(x->shape).text, lk_shape_text(weight->shape).text,
                       (long long)groups);
    if (weight->shape.size[0] < 1 || weight->shape.size[0] % groups != 0)
        return lk_fail(LK_BAD_INPUT, CALL ": the outputs of weight %s do not make %lld groups",
                       lk_shape_text(weight->shape).text, (long long)groups);
    if (bias != LK_NONE && !lk_shape_equal(bias->shape, LK_SHAPE(weight->shape.size[0])))
        return lk_fail(LK_BAD_INPUT, CALL ": bias %s does not fit weight %s",
                       lk_shape_text(bias->shape).text, lk_shape_text(weight->shape).text);
    return LK_OK;
}

static lk_status plan(const lk_node *node, lk_convolution_params *params, lk_shape *output) {
    const int64_t *given = node->attributes.integer, *weight = node->input[WEIGHT]->shape.size;
    lk_window_settings settings = {weight + 2, given + STRIDE, given + PADDING, given + DILATION};
    LK_TRY(lk_plan_window(CALL, node->input[X]->shape, settings, &params->window, output));
    output->size[1] = weight[0];
    params->groups = (int32_t)given[GROUPS];
    params->tf32 = lk_current_precision() == LK_PRECISION_TF32;
    return LK_OK;
}

/* The kernels' [outputs, inputs / groups, taps]. */
static lk_tensor *as_filters(lk_tensor *weight, const lk_window *window) {
    lk_shape shape = lk_shape_of(weight);
    return lk_packed_as(weight, LK_SHAPE(shape.size[0], shape.size[1], lk_volume(window->size)));
}

/* In `dtype`, and on a GPU with the channels last. One copy serves forward and backward. */
static lk_tensor *prepare_filters(lk_tensor *weight, lk_dtype dtype, const lk_window *window) {
    if (weight->device->backend->host_memory)
        return as_filters(lk_packed(weight, dtype), window);
    int64_t channels = weight->shape.size[1], taps = lk_volume(window->size);
    return lk_strided(lk_channels_last(weight, dtype),
                      LK_SHAPE(weight->shape.size[0], channels, taps),
                      (int64_t[]){taps * channels, 1, channels}, 0);
}

static lk_tensor *convolution_forward(lk_node *node) {
    lk_convolution_params params = {0};
    lk_shape shape;
    if (check_operands(node) != LK_OK || plan(node, &params, &shape) != LK_OK)
        return NULL;
    lk_dtype dtype = lk_product_dtype(node->input[X]);
    lk_tensor *x = lk_save(node, SAVED_X, lk_channels_last(node->input[X], dtype));
    lk_tensor *weight = prepare_filters(node->input[WEIGHT], dtype, &params.window);
    lk_tensor *bias = node->input[BIAS] == LK_NONE ? LK_NONE : lk_packed(node->input[BIAS], dtype);
    lk_tensor *y = lk_new_channels_last(node->input[X]->device, shape, dtype);
    if (LK_LAUNCH(convolution, &params, 1, y, x, lk_save(node, SAVED_WEIGHT, weight), bias))
        return NULL;
    return lk_channels_first(y, shape);
}

static lk_status add_bias_grad(lk_tensor *bias, lk_tensor *dy) {
    const int64_t *size = dy->shape.size;
    lk_reduce_params sum = {.kind = LK_REDUCE_SUM, .scale = 1};
    lk_tensor *target = lk_packed_as(lk_grad_target(bias, &sum.accumulate), LK_SHAPE(1, size[2]));
    return LK_LAUNCH(reduce, &sum, 1, target,
                     lk_packed_as(dy, LK_SHAPE(1, size[0] * size[1], size[2])));
}

static lk_status add_weight_grad(lk_tensor *weight, const lk_convolution_params *params,
                                 lk_tensor *dy, lk_tensor *x) {
    lk_dtype dtype = lk_compute_dtype(dy->dtype);
    bool in_place = weight->dtype == dtype, accumulate = false;
    lk_tensor *target =
        in_place ? lk_grad_target(weight, &accumulate) : lk_new(dy->device, weight->shape, dtype);
    if (!accumulate)
        LK_TRY(lk_fill(target, 0));
    if (lk_count(dy) > 0)
        LK_TRY(LK_LAUNCH(convolution_weight_grad, params, 1, as_filters(target, &params->window),
                         dy, x));
    return in_place ? lk_check_values(target) : lk_add_grad(weight, target);
}

static lk_status convolution_backward(lk_node *node, lk_tensor *grad) {
    lk_convolution_params params = {0};
    lk_shape output;
    LK_TRY(plan(node, &params, &output));
    lk_tensor *x = node->saved[SAVED_X], *dy = lk_channels_last(grad, x->dtype);
    LK_TRY(lk_check_values(dy));
    if (lk_wants_grad(node, BIAS))
        LK_TRY(add_bias_grad(node->input[BIAS], dy));
    if (lk_wants_grad(node, WEIGHT))
        LK_TRY(add_weight_grad(node->input[WEIGHT], &params, dy, x));
    if (!lk_wants_grad(node, X))
        return LK_OK;
    lk_tensor *dx = lk_new(x->device, x->shape, x->dtype);
    LK_TRY(LK_LAUNCH(convolution_input_grad, &params, 1, dx, dy, node->saved[SAVED_WEIGHT]));
    return lk_add_grad(node->input[X], lk_channels_first(dx, node->input[X]->shape));
}

LK_OP(convolution_op) = {.name = "convolution",
                         .forward = convolution_forward,
                         .backward = convolution_backward,
                         .inputs = 3,
                         .optional_inputs = 1 << BIAS};

lk_tensor *lk_convolution(lk_tensor *x, lk_tensor *weight, lk_tensor *bias,
                          const lk_convolution_options *options) {
    lk_convolution_options chosen = LK_CONVOLUTION_OPTIONS;
    lk_attributes attributes = {0};
    int64_t *integer = attributes.integer;
    if (lk_read_options(CALL, &chosen, sizeof chosen, options) ||
        lk_spread_setting(CALL, "stride", chosen.stride, x, LK_EVERY_AXIS(1), integer + STRIDE) ||
        lk_spread_setting(CALL, "padding", chosen.padding, x, LK_EVERY_AXIS(0),
                          integer + PADDING) ||
        lk_spread_setting(CALL, "dilation", chosen.dilation, x, LK_EVERY_AXIS(1),
                          integer + DILATION))
        return NULL;
    integer[GROUPS] = chosen.groups ? chosen.groups : 1;
    return LK_APPLY(&convolution_op, &attributes, x, weight, bias);
}
