/* The three convolution kernels: their paths, and the small case that proves one. */
#include "kernels/gpu/convolution.h"

LK_GPU_OPTIONAL const lk_gpu_path lk_gpu_library_convolution;

enum { TRIAL_ROWS = 2, TRIAL_OUTPUTS_PER_AXIS = 4, TRIAL_CHANNELS = 128, ALIGNMENT = 16 };

/* Keeps the remainders that decide which kernels a library can use. */
static int64_t fewer_channels(int64_t count) {
    return count < 2 * (int64_t)TRIAL_CHANNELS ? count : TRIAL_CHANNELS + count % TRIAL_CHANNELS;
}

static void shrink_window(lk_window *window) {
    for (int axis = 0; axis < LK_SPATIAL_AXES; axis++) {
        int32_t spare = window->out[axis] - TRIAL_OUTPUTS_PER_AXIS;
        int32_t most = (window->in[axis] - 2) / window->stride[axis];
        spare = spare < most ? spare : most;
        if (spare > 0) {
            window->out[axis] -= spare;
            window->in[axis] -= spare * window->stride[axis];
        }
    }
}

static lk_view *resize(lk_gpu_trial *trial, const lk_call *call, const lk_view *argument, int64_t a,
                       int64_t b, int64_t c) {
    lk_view *small = &trial->arg[argument - call->arg];
    *small = lk_gpu_reshaped(*argument, 0, a, b, c);
    small->offset %= ALIGNMENT;
    return small;
}

static void shrink(const lk_call *call, lk_gpu_trial *trial) {
    lk_convolution_task task = lk_gpu_convolution_task(call);
    lk_gpu_convolution_params params;
    memset(&params, 0, sizeof params);
    params.pass = task.pass;
    params.given.groups = task.params->groups;
    params.given.tf32 = task.params->tf32;
    lk_window *window = &params.given.window;
    *window = task.params->window;
    shrink_window(window);
    memcpy(trial->params, &params, sizeof params);

    int64_t groups = params.given.groups, taps = task.weight->shape[2];
    int64_t channels = fewer_channels(task.inputs / groups);
    int64_t outputs = groups * fewer_channels(task.outputs / groups);
    resize(trial, call, task.x, TRIAL_ROWS, lk_volume(window->in), groups * channels);
    resize(trial, call, task.y, TRIAL_ROWS, lk_volume(window->out), outputs);
    lk_view *weight = resize(trial, call, task.weight, outputs, channels, taps);
    if (task.pass != LK_CONVOLVE_WEIGHT_GRAD)
        weight->stride[1] = 1, weight->stride[2] = channels;
    if (task.bias)
        trial->arg[task.bias - call->arg] = (lk_view){
            task.bias->buffer, task.bias->offset % ALIGNMENT, task.bias->dtype, 1, {outputs}, {1}};
    trial->tolerance = lk_gpu_tolerance(task.x->dtype, params.given.tf32);
}

static lk_fault convolve(const lk_call *call, lk_convolve pass) {
#define OP(name)                                                                                   \
    {                                                                                              \
        name, 1, shrink, NULL, {                                                                   \
            &lk_gpu_library_convolution, &lk_gpu_convolution_by_patches                            \
        }                                                                                          \
    }
    static const lk_gpu_op ops[] = {OP("convolution"), OP("convolution_input_grad"),
                                    OP("convolution_weight_grad")};
    lk_gpu_convolution_params params = {*(const lk_convolution_params *)call->params, pass};
    lk_call with_pass = *call;
    with_pass.params = &params;
    return lk_gpu_run_best(&ops[pass], &with_pass);
}

LK_EXPORT lk_fault lk_kernel_convolution(const lk_call *call) {
    return convolve(call, LK_CONVOLVE_FORWARD);
}

LK_EXPORT lk_fault lk_kernel_convolution_input_grad(const lk_call *call) {
    return convolve(call, LK_CONVOLVE_INPUT_GRAD);
}

LK_EXPORT lk_fault lk_kernel_convolution_weight_grad(const lk_call *call) {
    return convolve(call, LK_CONVOLVE_WEIGHT_GRAD);
}
