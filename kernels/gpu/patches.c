/* Convolution as matrix products on unfolded patches, a few rows at a time. */
#include "kernels/gpu/patches.h"
#include "kernels/gpu/convolution.h"

enum { MOST_PATCH_ELEMENTS = 1 << 24 }; /* unless one row has more */

/* Row-major [lines, groups * width] from element `first` on, seen as [groups, lines, width]. */
static lk_view by_groups(lk_view view, int64_t first, int64_t groups, int64_t lines,
                         int64_t width) {
    view = lk_gpu_reshaped(view, first, groups, lines, width);
    view.stride[0] = width;
    view.stride[1] = groups * width;
    return view;
}

static lk_fault convolve_rows(lk_gpu *gpu, const lk_convolution_task *task, lk_view scratch,
                              int64_t first, int64_t rows) {
    const lk_window *window = &task->params->window;
    lk_patches_args args = {rows,
                            task->inputs,
                            task->weight->shape[1],
                            task->weight->stride[1],
                            task->weight->stride[2],
                            (int32_t)lk_volume(window->in),
                            (int32_t)lk_volume(window->out),
                            (int32_t)lk_volume(window->size),
                            *window};
    int64_t groups = task->params->groups, lines = rows * args.out_places;
    int64_t depth = task->inputs / groups * args.taps, outputs = task->outputs / groups;
    lk_view x = lk_gpu_reshaped(*task->x, first * args.in_places * task->inputs, rows,
                                args.in_places, task->inputs);
    lk_view y =
        by_groups(*task->y, first * args.out_places * task->outputs, groups, lines, outputs);
    lk_view patches = by_groups(scratch, 0, groups, lines, depth);
    lk_view weight = lk_gpu_reshaped(*task->weight, 0, groups, outputs, depth);
    lk_matmul_params product = {.accumulate = task->pass == LK_CONVOLVE_WEIGHT_GRAD,
                                .tf32 = task->params->tf32};

    if (task->pass == LK_CONVOLVE_INPUT_GRAD) {
        LK_GPU_TRY(LK_GPU_CALL(gpu, matmul, &product, patches, y, weight, LK_NO_VIEW));
        return LK_GPU_LAUNCH(gpu, "patches/fold", x.dtype, lk_gpu_blocks(lk_view_count(&x)), &args,
                             x, patches);
    }
    LK_GPU_TRY(LK_GPU_LAUNCH(gpu, "patches/unfold", x.dtype, lk_gpu_blocks(lines * task->inputs),
                             &args, patches, x));
    if (task->pass == LK_CONVOLVE_FORWARD)
        return LK_GPU_CALL(gpu, matmul, &product, y, patches, lk_gpu_transposed(weight),
                           LK_NO_VIEW);
    return LK_GPU_CALL(gpu, matmul, &product, weight, lk_gpu_transposed(y), patches, LK_NO_VIEW);
}

static lk_fault convolve(lk_gpu *gpu, const lk_convolution_task *task) {
    int64_t per_row = task->y->shape[1] * task->inputs * task->weight->shape[2];
    int64_t step = lk_gpu_ceil(task->rows, lk_gpu_ceil(task->rows * per_row, MOST_PATCH_ELEMENTS));
    lk_dtype dtype = task->x->dtype;
    if (task->pass == LK_CONVOLVE_INPUT_GRAD) /* not rounded until they have been summed */
        dtype = lk_gpu_compute_dtype(dtype);
    lk_view scratch;
    LK_GPU_TRY(lk_gpu_scratch(gpu, LK_GPU_SCRATCH_A, dtype, step * per_row, &scratch));
    for (int64_t first = 0; first < task->rows; first += step)
        LK_GPU_TRY(convolve_rows(gpu, task, scratch, first,
                                 step < task->rows - first ? step : task->rows - first));
    return lk_gpu_add_convolution_bias(gpu, task);
}

static lk_fault run(const lk_call *call, lk_fault *refusal) {
    (void)refusal;
    lk_convolution_task task = lk_gpu_convolution_task(call);
    return convolve(call->state, &task);
}

const lk_gpu_path lk_gpu_convolution_by_patches = {"patches", NULL, run};
