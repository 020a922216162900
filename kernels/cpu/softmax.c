/* Softmax and the fused cross-entropy. A work item is one line along the class axis, taken a block
 * at a time, so that 16-bit floats are widened in the cache and never as a whole. */
#include "kernels/cpu/cpu.h"

enum { BLOCK = 2048 };

/* Exponents below which float32 turns subnormal, and slow: at once, or when scaled to a gradient.
 */
enum { NORMAL_FLOOR = -87, GRADIENT_FLOOR = -60 };

typedef struct {
    int64_t first, stride, length;
} line;

/* Of a [outer, n, inner] or [rows, classes] view. */
static line line_at(const lk_view *view, int64_t item) {
    int64_t n = view->shape[1], inner = view->ndim == 3 ? view->shape[2] : 1;
    return (line){item / inner * view->stride[0] + item % inner, inner, n};
}

#define LK_TEMPLATE "kernels/cpu/softmax.inc"
#include "kernels/cpu/each_type.h"

static lk_fault each_line(const lk_call *call, const lk_view *view, lk_cpu_body *body) {
    enum { WORK_PER_ELEMENT = 4 };
    int64_t n = view->shape[1];
    lk_cpu_parallel(lk_view_count(view) / n, n * WORK_PER_ELEMENT, body, (void *)call);
    return NULL;
}

LK_EXPORT lk_fault lk_kernel_softmax(const lk_call *call) {
    return each_line(call, &call->arg[0], LK_FOR_FLOAT(call->arg[0].dtype, softmax_lines));
}

LK_EXPORT lk_fault lk_kernel_softmax_grad(const lk_call *call) {
    return each_line(call, &call->arg[0], LK_FOR_FLOAT(call->arg[0].dtype, softmax_grad_lines));
}

/* Both kernels have the logits and then the labels as their first inputs. */
static lk_fault each_labelled_line(const lk_call *call, lk_cpu_body *body) {
    const lk_view *logits = &call->arg[call->outputs], *labels = logits + 1;
    for (int64_t row = 0; row < logits->shape[0]; row++) {
        int64_t label = lk_index_at(labels, row);
        if ((label < 0 || label >= logits->shape[1]) && label != LK_MASKED_LABEL)
            return lk_faultf("the label %lld in row %lld is out of range for %lld classes",
                             (long long)label, (long long)row, (long long)logits->shape[1]);
    }
    return each_line(call, logits, body);
}

LK_EXPORT lk_fault lk_kernel_cross_entropy(const lk_call *call) {
    return each_labelled_line(call, LK_FOR_FLOAT(call->arg[0].dtype, cross_entropy_rows));
}

LK_EXPORT lk_fault lk_kernel_cross_entropy_grad(const lk_call *call) {
    return each_labelled_line(call, LK_FOR_FLOAT(call->arg[0].dtype, cross_entropy_grad_rows));
}
