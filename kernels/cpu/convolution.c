/* Convolution: picks the fastest way that can do a call, down to plain loops. */
#include "kernels/cpu/convolution.h"

#include <string.h>

#define LK_TEMPLATE "kernels/cpu/convolution.inc"
#include "kernels/cpu/each_type.h"

/* Threads share the rows, or for the weight's gradient the output channels. */
static void convolve_plainly(lk_convolution_task *task) {
    int64_t parts = task->pass == LK_CONVOLVE_WEIGHT_GRAD ? task->outputs : task->rows;
    int64_t work = lk_view_count(task->y) / parts * task->weight->shape[1] * task->weight->shape[2];
    lk_cpu_parallel(parts, work, LK_FOR_FLOAT(task->x->dtype, convolve_part), task);
}

/* `again` is the kernel itself, for 16-bit floats that have to be widened first. */
static lk_fault convolve(const lk_call *call, lk_convolve pass, lk_kernel *again) {
    lk_convolution_task task = lk_convolution_task_of(call, pass);
    lk_dtype dtype = task.x->dtype;
    if (lk_winograd_suits(&task))
        return lk_winograd_convolve(&task);
    if (dtype == LK_F32 || dtype == LK_BF16) {
        bool done = false;
        lk_fault fault = lk_onednn_convolve(&task, &done);
        if (fault || done)
            return fault;
    }
    if (dtype == LK_BF16 || dtype == LK_F16)
        return lk_cpu_widened(call, again);
    convolve_plainly(&task);
    return NULL;
}

LK_EXPORT lk_fault lk_kernel_convolution(const lk_call *call) {
    return convolve(call, LK_CONVOLVE_FORWARD, lk_kernel_convolution);
}

LK_EXPORT lk_fault lk_kernel_convolution_input_grad(const lk_call *call) {
    return convolve(call, LK_CONVOLVE_INPUT_GRAD, lk_kernel_convolution_input_grad);
}

LK_EXPORT lk_fault lk_kernel_convolution_weight_grad(const lk_call *call) {
    return convolve(call, LK_CONVOLVE_WEIGHT_GRAD, lk_kernel_convolution_weight_grad);
}
