/* Convolution in one to three dimensions, and its transpose. The two share three kernels, with x
 * and y changing places. */
#include "lockstep/vision.h"
#include "src/ops/common.h"
#include "src/ops/spatial.h"

enum { X, WEIGHT, BIAS };
enum { SAVED_X, SAVED_WEIGHT };
/* Where the integer attributes begin; all but GROUPS have one for each spatial axis. */
enum { STRIDE = 0, PADDING = 3, DILATION = 6, GROUPS = 9, OUTPUT_PADDING = 10 };

static const lk_op transposed_op;

static bool is_transposed(const lk_node *node) {
    return node->op == &transposed_op;
}

static int64_t outputs_of(const lk_node *node) {
    const int64_t *weight = node->input[WEIGHT]->shape.size;
    return is_transposed(node) ? weight[1] * node->attributes.integer[GROUPS] : weight[0];
}

static lk_status check_operands(const char *call, const lk_node *node) {
    const lk_tensor *x = node->input[X], *weight = node->input[WEIGHT], *bias = node->input[BIAS];
    int64_t groups = node->attributes.integer[GROUPS];
    LK_TRY(lk_check_spatial(call, x));
    if (!lk_dtype_is_float(weight->dtype) || (bias != LK_NONE && !lk_dtype_is_float(bias->dtype)))
        return lk_fail(LK_BAD_INPUT, "%s: the weight and the bias must be floats", call);
    if (groups < 1 || groups > INT32_MAX || x->shape.size[1] % groups != 0)
        return lk_fail(LK_BAD_INPUT, "%s: the channels of input %s do not make %lld groups", call,
                       lk_shape_text(x->shape).text, (long long)groups);
    bool fits = is_transposed(node) ? weight->shape.size[0] == x->shape.size[1]
                                    : weight->shape.size[1] == x->shape.size[1] / groups;
    if (weight->shape.ndim != x->shape.ndim || !fits)
        return lk_fail(LK_BAD_INPUT, "%s: input %s does not fit weight %s ([%s / %lld, kernel...])",
                       call, lk_shape_text(x->shape).text, lk_shape_text(weight->shape).text,
                       is_transposed(node) ? "channels, outputs" : "outputs, channels",
                       (long long)groups);
    if (outputs_of(node) < 1 || outputs_of(node) % groups != 0)
        return lk_fail(LK_BAD_INPUT, "%s: the outputs of weight %s do not make %lld groups", call,
                       lk_shape_text(weight->shape).text, (long long)groups);
    if (bias != LK_NONE && !lk_shape_equal(bias->shape, LK_SHAPE(outputs_of(node))))
        return lk_fail(LK_BAD_INPUT, "%s: bias %s does not fit weight %s", call,
                       lk_shape_text(bias->shape).text, lk_shape_text(weight->shape).text);
    return LK_OK;
}

static lk_status plan(const lk_node *node, lk_convolution_params *params, lk_shape *output) {
    lk_text call = lk_call_name(node);
    LK_TRY(check_operands(call.text, node));
    const int64_t *given = node->attributes.integer, *weight = node->input[WEIGHT]->shape.size;
    lk_window_settings settings = {weight + 2, given + STRIDE, given + PADDING, given + DILATION};
    lk_shape input = node->input[X]->shape;
    *params = (lk_convolution_params){.groups = (int32_t)given[GROUPS],
                                      .tf32 = lk_current_precision() == LK_PRECISION_TF32};
    LK_TRY(is_transposed(node)
               ? lk_plan_transposed_window(call.text, input, settings, given + OUTPUT_PADDING,
                                           &params->window, output)
               : lk_plan_window(call.text, input, settings, &params->window, output));
    output->size[1] = outputs_of(node);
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

/* The convolution of `x`, or its transpose, as a tensor of `shape`. */
static lk_tensor *convolve(const lk_convolution_params *params, bool transposed, lk_tensor *x,
                           lk_tensor *filters, lk_tensor *bias, lk_shape shape) {
    lk_tensor *y = x ? lk_new_channels_last(x->device, shape, x->dtype) : NULL;
    lk_status status = transposed ? LK_LAUNCH(convolution_input_grad, params, 1, y, x, filters)
                                  : LK_LAUNCH(convolution, params, 1, y, x, filters, bias);
    if (status == LK_OK && transposed && bias != LK_NONE)
        status = lk_accumulate(y, bias, 1);
    return status == LK_OK ? lk_channels_first(y, shape) : NULL;
}

static lk_tensor *convolution_forward(lk_node *node) {
    lk_convolution_params params;
    lk_shape shape;
    if (plan(node, &params, &shape) != LK_OK)
        return NULL;
    lk_dtype dtype = lk_product_dtype(node->input[X]);
    lk_tensor *x = lk_save(node, SAVED_X, lk_channels_last(node->input[X], dtype));
    lk_tensor *filters =
        lk_save(node, SAVED_WEIGHT, prepare_filters(node->input[WEIGHT], dtype, &params.window));
    lk_tensor *bias = lk_packed_or_none(node->input[BIAS], dtype);
    return convolve(&params, is_transposed(node), x, filters, bias, shape);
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
    lk_convolution_params params;
    lk_shape output;
    LK_TRY(plan(node, &params, &output));
    bool transposed = is_transposed(node);
    lk_tensor *x = node->saved[SAVED_X], *dy = lk_channels_last(grad, x->dtype);
    LK_TRY(lk_check_values(dy));
    if (lk_wants_grad(node, BIAS))
        LK_TRY(add_bias_grad(node->input[BIAS], dy));
    if (lk_wants_grad(node, WEIGHT))
        LK_TRY(add_weight_grad(node->input[WEIGHT], &params, transposed ? x : dy,
                               transposed ? dy : x));
    if (!lk_wants_grad(node, X))
        return LK_OK;
    return lk_add_grad(node->input[X], convolve(&params, !transposed, dy, node->saved[SAVED_WEIGHT],
                                                LK_NONE, node->input[X]->shape));
}

#define CONVOLUTION_OP(identifier, call)                                                           \
    LK_OP(identifier) = {.name = (call),                                                           \
                         .forward = convolution_forward,                                           \
                         .backward = convolution_backward,                                         \
                         .inputs = 3,                                                              \
                         .optional_inputs = 1 << BIAS,                                             \
                         .factors = 1 << X | 1 << WEIGHT}
CONVOLUTION_OP(convolution_op, "convolution");
CONVOLUTION_OP(transposed_op, "transposed_convolution");

static lk_tensor *apply(const char *call, const lk_op *op, lk_tensor *x, lk_tensor *weight,
                        lk_tensor *bias, const lk_convolution_options *options) {
    lk_convolution_options chosen = LK_CONVOLUTION_OPTIONS;
    lk_attributes attributes = {0};
    int64_t *integer = attributes.integer;
    if (lk_read_options(call, &chosen, sizeof chosen, options) ||
        lk_spread_setting(call, "stride", chosen.stride, x, LK_EVERY_AXIS(1), integer + STRIDE) ||
        lk_spread_setting(call, "padding", chosen.padding, x, LK_EVERY_AXIS(0),
                          integer + PADDING) ||
        lk_spread_setting(call, "dilation", chosen.dilation, x, LK_EVERY_AXIS(1),
                          integer + DILATION) ||
        lk_spread_setting(call, "output padding", chosen.output_padding, x, LK_EVERY_AXIS(0),
                          integer + OUTPUT_PADDING))
        return NULL;
    if (op == &transposed_op ? chosen.pad_mode != LK_PAD_CONSTANT : chosen.output_padding.ndim > 0)
        return LK_FAIL_NULL(LK_BAD_INPUT, "%s: takes no %s", call,
                            op == &transposed_op ? "pad_mode" : "output_padding");
    integer[GROUPS] = chosen.groups ? chosen.groups : 1;
    if (chosen.pad_mode != LK_PAD_CONSTANT) {
        lk_shape margins = {.ndim = x->shape.ndim - 2};
        for (int axis = 0; axis < margins.ndim; axis++) {
            margins.size[axis] = integer[PADDING + axis];
            integer[PADDING + axis] = 0;
        }
        x = lk_pad(x, margins, margins, chosen.pad_mode, 0);
    }
    return LK_APPLY(op, &attributes, x, weight, bias);
}

lk_tensor *lk_convolution(lk_tensor *x, lk_tensor *weight, lk_tensor *bias,
                          const lk_convolution_options *options) {
    return apply("lk_convolution", &convolution_op, x, weight, bias, options);
}

lk_tensor *lk_transposed_convolution(lk_tensor *x, lk_tensor *weight, lk_tensor *bias,
                                     const lk_convolution_options *options) {
    return apply("lk_transposed_convolution", &transposed_op, x, weight, bias, options);
}
