/* Large float32 and float64 matrix products, by CLBlast. */
#include "kernels/opencl/opencl.h"

#include <clblast_c.h>

/* Below this many multiplications in one product, CLBlast's seconds of compiling never pay. */
enum { LEAST_WORK = 1 << 22 };

/* CLBlast's cached programs would keep the context alive. */
static void clear_cache(void *attachment) {
    (void)attachment;
    CLBlastClearCache();
}

static size_t start_of(const lk_view *view, int64_t batch) {
    return view->offset / lk_element_size(view->dtype) + (size_t)(batch * view->stride[0]);
}

/* Its kernels index with 32 bits. */
static bool is_in_reach(const lk_view *view) {
    int64_t last = (int64_t)start_of(view, 0);
    for (int axis = 0; axis < 3; axis++)
        last += (view->shape[axis] - 1) * view->stride[axis];
    return last < INT32_MAX;
}

static CLBlastTranspose order_of(const lk_view *view) {
    return lk_gpu_layout_of(view).transposed ? CLBlastTransposeYes : CLBlastTransposeNo;
}

#define MATRIX(view) (view)->buffer, start_of(view, batch), (size_t)lk_gpu_layout_of(view).leading
#define GEMM(function)                                                                             \
    function(CLBlastLayoutRowMajor, order_of(a), order_of(b), m, n, k, 1, MATRIX(a), MATRIX(b),    \
             params->accumulate, MATRIX(out), &cl->queues[LK_STREAM_COMPUTE], NULL)

lk_fault lk_gpu_library_matmul(const lk_call *call, lk_product *outcome) {
    lk_opencl *cl = call->state;
    const lk_matmul_params *params = call->params;
    const lk_view *out = &call->arg[0], *a = &call->arg[1], *b = &call->arg[2];
    size_t m = out->shape[1], n = out->shape[2], k = a->shape[2];
    *outcome = LK_PRODUCT_DECLINED;
    if ((a->dtype != LK_F32 && a->dtype != LK_F64) || !(cl->gpu.dtypes >> a->dtype & 1) ||
        m * n * k < LEAST_WORK || !is_in_reach(out) || !is_in_reach(a) || !is_in_reach(b))
        return NULL;
    if (!lk_gpu_attachment(&cl->gpu, 1, clear_cache))
        return "out of host memory";
    for (int64_t batch = 0; batch < out->shape[0]; batch++) {
        CLBlastStatusCode status = a->dtype == LK_F32 ? GEMM(CLBlastSgemm) : GEMM(CLBlastDgemm);
        LK_GPU_TRY(lk_opencl_fault(status, "CLBlast's matrix product"));
    }
    *outcome = LK_PRODUCT_BARE;
    return NULL;
}
