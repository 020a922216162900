/* Convolution by cuDNN, with images and filters channels-last, as its tensor-core kernels want. */
#include "kernels/cuda/cudnn_library.h"
#include "kernels/gpu/convolution.h"

/* `view`'s memory as a packed [count, channels, sizes...] whose channels are last. */
static lk_view channels_last(lk_view view, int64_t count, int64_t channels, const int32_t *sizes,
                             int axes) {
    view = (lk_view){view.buffer, view.offset, view.dtype, 2 + axes, {count, channels}, {0, 1}};
    view.stride[0] = channels;
    for (int axis = axes - 1; axis >= 0; axis--) {
        view.shape[2 + axis] = sizes[axis];
        view.stride[2 + axis] = view.stride[0];
        view.stride[0] *= sizes[axis];
    }
    return view;
}

static void describe(const lk_convolution_task *task, lk_view filters, lk_cudnn_job *job) {
    const lk_window *w = &task->params->window;
    int first = w->in[0] == 1 && w->padding[0] == 0, axes = LK_SPATIAL_AXES - first;
    lk_cudnn_bind(job, LK_CUDNN_X,
                  channels_last(*task->x, task->rows, task->inputs, w->in + first, axes));
    lk_cudnn_bind(job, LK_CUDNN_Y,
                  channels_last(*task->y, task->rows, task->outputs, w->out + first, axes));
    lk_cudnn_bind(
        job, LK_CUDNN_FILTERS,
        channels_last(filters, task->outputs, task->weight->shape[1], w->size + first, axes));
    for (int axis = 0; axis < axes; axis++) {
        job->problem.stride[axis] = w->stride[first + axis];
        job->problem.padding[axis] = w->padding[first + axis];
        job->problem.dilation[axis] = w->dilation[first + axis];
    }
    job->problem.tf32 = task->params->tf32;
    job->problem.result = task->pass == LK_CONVOLVE_FORWARD      ? LK_CUDNN_Y
                          : task->pass == LK_CONVOLVE_INPUT_GRAD ? LK_CUDNN_X
                                                                 : LK_CUDNN_FILTERS;
}

/* cuDNN sums a weight gradient in float32, but has no engine that stores it wider than the images.
 * It goes by way of scratch memory, and one map widens it, reorders it and adds it. */
static lk_fault convolve(const lk_call *call, lk_fault *refusal) {
    lk_convolution_task task = lk_gpu_convolution_task(call);
    lk_view weight = *task.weight, filters = weight;
    if (task.pass == LK_CONVOLVE_WEIGHT_GRAD)
        LK_GPU_TRY(lk_gpu_scratch(call->state, LK_GPU_SCRATCH_A, task.x->dtype,
                                  lk_view_count(&weight), &filters));
    lk_cudnn_job job = {0};
    describe(&task, filters, &job);
    LK_GPU_TRY(lk_cudnn_run(call->state, &lk_cudnn_convolution_planner, &job, refusal));
    if (*refusal)
        return NULL;
    if (task.pass != LK_CONVOLVE_WEIGHT_GRAD)
        return lk_gpu_add_convolution_bias(call->state, &task);

    filters = lk_gpu_reshaped(filters, 0, weight.shape[0], weight.shape[2], weight.shape[1]);
    lk_map_params add = {.formula = LK_FORMULA_add, .compute = weight.dtype};
    return LK_GPU_CALL(call->state, map, &add, weight, weight, lk_gpu_transposed(filters),
                       LK_NO_VIEW);
}

const lk_gpu_path lk_gpu_library_convolution = {"cuDNN", NULL, convolve};
