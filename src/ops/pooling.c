/* Pooling, and nearest upsampling, which is the transpose of a sum over windows. */
#include "lockstep/vision.h"
#include "src/ops/common.h"
#include "src/ops/spatial.h"

/* Where the integer attributes begin, with one for each spatial axis. */
enum { WINDOW = 0, STRIDE = 3, PADDING = 6 };
enum { SAVED_SOURCE };

static lk_status plan_pool(const char *call, const lk_node *node, lk_pool_params *params,
                           lk_shape *output) {
    const int64_t *given = node->attributes.integer;
    lk_window_settings settings = {given + WINDOW, given + STRIDE, given + PADDING,
                                   LK_EVERY_AXIS(1)};
    const lk_window *window = &params->window;
    LK_TRY(lk_check_spatial(call, node->input[0]));
    LK_TRY(lk_plan_window(call, node->input[0]->shape, settings, &params->window, output));
    for (int axis = 0; axis < LK_SPATIAL_AXES; axis++)
        if (window->padding[axis] > window->size[axis] / 2)
            return lk_fail(LK_BAD_INPUT, "%s: a padding of %d is more than half the window of %d",
                           call, window->padding[axis], window->size[axis]);
    params->scale = 1 / (double)lk_volume(window->size);
    return LK_OK;
}

static lk_tensor *apply_pool(const char *call, const lk_op *op, lk_tensor *x, lk_shape window,
                             lk_shape stride, lk_shape padding) {
    lk_attributes attributes = {0};
    int64_t *integer = attributes.integer;
    if (lk_spread_setting(call, "window", window, x, NULL, integer + WINDOW) ||
        lk_spread_setting(call, "stride", stride, x, integer + WINDOW, integer + STRIDE) ||
        lk_spread_setting(call, "padding", padding, x, LK_EVERY_AXIS(0), integer + PADDING))
        return NULL;
    return LK_APPLY(op, &attributes, x);
}

/* Runs a kernel that takes one batch of images and gives another, of `shape`. */
static lk_tensor *resample(const char *kernel, const lk_pool_params *params, lk_tensor *x,
                           lk_shape shape) {
    lk_tensor *y = lk_new_channels_last(x->device, shape, x->dtype);
    if (lk_launch(kernel, params, sizeof *params, 1, LK_TENSORS(y, lk_channels_last(x, x->dtype))))
        return NULL;
    return lk_channels_first(y, shape);
}

/* The maxima, or with `only_sources` the place that each came from. */
static lk_tensor *find_maxima(lk_node *node, bool only_sources) {
    lk_pool_params params;
    lk_shape shape;
    if (plan_pool("lk_max_pool", node, &params, &shape) != LK_OK)
        return NULL;
    lk_tensor *x = node->input[0], *source = LK_NONE;
    lk_tensor *y = lk_new_channels_last(x->device, shape, x->dtype);
    if (only_sources || lk_will_backward())
        source = lk_save(node, SAVED_SOURCE, lk_new_channels_last(x->device, shape, LK_I32));
    if (LK_LAUNCH(max_pool, &params, 2, y, source, lk_channels_last(x, x->dtype)) != LK_OK)
        return NULL;
    return lk_channels_first(only_sources ? source : y, shape);
}

static lk_tensor *max_pool_forward(lk_node *node) {
    return find_maxima(node, false);
}

static lk_tensor *sources_forward(lk_node *node) {
    return find_maxima(node, true);
}

LK_OP(sources_op) = {.name = "max_pool_sources", .forward = sources_forward, .inputs = 1};

static lk_tensor *by_channel(lk_tensor *x) {
    return x ? lk_reshape(x, lk_around_axis(x->shape, 1)) : NULL;
}

static lk_tensor *max_pool_composed(const lk_node *node) {
    lk_tensor *x = node->input[0], *sources = LK_APPLY(&sources_op, &node->attributes, x);
    return lk_reshape(lk_gather(by_channel(x), 2, by_channel(sources)), lk_shape_of(sources));
}

static lk_status max_pool_backward(lk_node *node, lk_tensor *grad) {
    lk_pool_params params;
    lk_shape output;
    LK_TRY(plan_pool("lk_max_pool", node, &params, &output));
    lk_tensor *x = node->input[0], *dx = lk_new_channels_last(x->device, x->shape, x->dtype);
    LK_TRY(LK_LAUNCH(max_pool_grad, &params, 1, dx, lk_channels_last(grad, x->dtype),
                     node->saved[SAVED_SOURCE]));
    return lk_add_grad(x, lk_channels_first(dx, x->shape));
}

LK_OP(max_pool_op) = {.name = "max_pool",
                      .forward = max_pool_forward,
                      .backward = max_pool_backward,
                      .inputs = 1,
                      .composed = max_pool_composed};

lk_tensor *lk_max_pool(lk_tensor *x, lk_shape window, lk_shape stride, lk_shape padding) {
    return apply_pool("lk_max_pool", &max_pool_op, x, window, stride, padding);
}

static lk_tensor *average_pool_forward(lk_node *node) {
    lk_pool_params params;
    lk_shape shape;
    if (plan_pool("lk_average_pool", node, &params, &shape) != LK_OK)
        return NULL;
    return resample("sum_pool", &params, node->input[0], shape);
}

static lk_status average_pool_backward(lk_node *node, lk_tensor *grad) {
    lk_pool_params params;
    lk_shape output;
    LK_TRY(plan_pool("lk_average_pool", node, &params, &output));
    lk_tensor *x = node->input[0];
    return lk_add_grad(x, resample("sum_pool_grad", &params, grad, x->shape));
}

LK_OP(average_pool_op) = {.name = "average_pool",
                          .forward = average_pool_forward,
                          .backward = average_pool_backward,
                          .inputs = 1,
                          .factors = 1};

lk_tensor *lk_average_pool(lk_tensor *x, lk_shape window, lk_shape stride, lk_shape padding) {
    return apply_pool("lk_average_pool", &average_pool_op, x, window, stride, padding);
}

static lk_tensor *global_average_pool_forward(lk_node *node) {
    lk_tensor *x = node->input[0];
    if (lk_check_spatial("lk_global_average_pool", x) != LK_OK ||
        !(x = lk_channels_last(x, x->dtype)))
        return NULL;
    lk_reduce_params mean = {.kind = LK_REDUCE_SUM, .scale = 1 / (double)lk_size(x, 1)};
    lk_tensor *y = lk_new(x->device, LK_SHAPE(lk_size(x, 0), lk_size(x, 2)), x->dtype);
    return LK_LAUNCH(reduce, &mean, 1, y, x) == LK_OK ? y : NULL;
}

static lk_status global_average_pool_backward(lk_node *node, lk_tensor *grad) {
    lk_tensor *x = node->input[0], *dx = lk_new_channels_last(x->device, x->shape, x->dtype);
    LK_TRY(lk_check_values(dx));
    lk_map_params share = {LK_FORMULA_affine, lk_compute_dtype(x->dtype),
                           1 / (double)lk_size(dx, 1), 0};
    int64_t strides[LK_MAX_AXES] = {grad->stride[0], 0, grad->stride[1]}; /* alike at all places */
    LK_TRY(lk_map(share, dx, lk_strided(grad, dx->shape, strides, 0), LK_NONE, LK_NONE));
    return lk_add_grad(x, lk_channels_first(dx, x->shape));
}

LK_OP(global_average_pool_op) = {.name = "global_average_pool",
                                 .forward = global_average_pool_forward,
                                 .backward = global_average_pool_backward,
                                 .inputs = 1,
                                 .factors = 1};

lk_tensor *lk_global_average_pool(lk_tensor *x) {
    return LK_APPLY(&global_average_pool_op, NULL, x);
}

#define UPSAMPLE "lk_upsample_nearest"

/* integer: the factors. The window is the one that pools the result back to the input's shape. */
static lk_status plan_upsample(const lk_node *node, lk_pool_params *params, lk_shape *output) {
    const int64_t *factor = node->attributes.integer;
    lk_shape input = node->input[0]->shape;
    LK_TRY(lk_check_spatial(UPSAMPLE, node->input[0]));
    *output = input;
    for (int axis = 2; axis < input.ndim; axis++) {
        if (factor[axis - 2] < 1 || factor[axis - 2] > INT32_MAX / input.size[axis])
            return lk_fail(LK_BAD_INPUT, UPSAMPLE ": cannot enlarge axis %d of %s by %lld", axis,
                           lk_shape_text(input).text, (long long)factor[axis - 2]);
        output->size[axis] *= factor[axis - 2];
    }
    lk_window_settings settings = {factor, factor, LK_EVERY_AXIS(0), LK_EVERY_AXIS(1)};
    params->scale = 1;
    return lk_plan_window(UPSAMPLE, *output, settings, &params->window, &input);
}

static lk_tensor *upsample_forward(lk_node *node) {
    lk_pool_params params;
    lk_shape shape;
    if (plan_upsample(node, &params, &shape) != LK_OK)
        return NULL;
    return resample("sum_pool_grad", &params, node->input[0], shape);
}

static lk_status upsample_backward(lk_node *node, lk_tensor *grad) {
    lk_pool_params params;
    lk_shape output;
    LK_TRY(plan_upsample(node, &params, &output));
    lk_tensor *x = node->input[0];
    return lk_add_grad(x, resample("sum_pool", &params, grad, x->shape));
}

LK_OP(upsample_op) = {.name = "upsample_nearest",
                      .forward = upsample_forward,
                      .backward = upsample_backward,
                      .inputs = 1,
                      .factors = 1};

lk_tensor *lk_upsample_nearest(lk_tensor *x, lk_shape factor) {
    lk_attributes attributes = {0};
    if (lk_spread_setting(UPSAMPLE, "factor", factor, x, NULL, attributes.integer) != LK_OK)
        return NULL;
    return LK_APPLY(&upsample_op, &attributes, x);
}
