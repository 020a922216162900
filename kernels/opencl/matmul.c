/* Large float32 and float64 matrix products, by CLBlast. */
#include "kernels/gpu/product.h"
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

static bool suits(const lk_call *call) {
    const lk_opencl *cl = call->state;
    const lk_view *out = &call->arg[LK_PRODUCT_OUT], *a = &call->arg[LK_PRODUCT_A];
    return lk_gpu_suits_blas(call) && a->dtype < LK_BF16 && cl->gpu.dtypes >> a->dtype & 1 &&
           out->shape[1] * out->shape[2] * a->shape[2] >= LEAST_WORK && is_in_reach(out) &&
           is_in_reach(a) && is_in_reach(&call->arg[LK_PRODUCT_B]);
}

static lk_fault run(const lk_call *call, lk_fault *refusal) {
    (void)refusal;
    lk_opencl *cl = call->state;
    const lk_product_params *params = call->params;
    const lk_view *out = &call->arg[LK_PRODUCT_OUT], *a = &call->arg[LK_PRODUCT_A], *b = a + 1;
    size_t m = out->shape[1], n = out->shape[2], k = a->shape[2];
    if (!lk_gpu_attachment(&cl->gpu, 1, clear_cache))
        return "out of host memory";
    for (int64_t batch = 0; batch < out->shape[0]; batch++) {
        CLBlastStatusCode status = a->dtype == LK_F32 ? GEMM(CLBlastSgemm) : GEMM(CLBlastDgemm);
        LK_GPU_TRY(lk_opencl_fault(status, "CLBlast's matrix product"));
    }
    return lk_gpu_finish_product(call);
}

const lk_gpu_path lk_gpu_library_product = {"CLBlast", suits, run};
