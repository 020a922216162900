#include "kernels/gpu/matmul.h"
#include "kernels/gpu/module.h"

lk_gpu_layout lk_gpu_layout_of(const lk_view *matrices) {
    int64_t rows = matrices->shape[1], columns = matrices->shape[2];
    const int64_t *stride = matrices->stride;
    if ((columns == 1 || stride[2] == 1) && (rows == 1 || stride[1] >= columns))
        return (lk_gpu_layout){false, rows == 1 ? columns : stride[1]};
    return (lk_gpu_layout){true, columns == 1 ? rows : stride[2]};
}

/* False for a broadcast row or column, which BLAS cannot describe. */
static bool suits_blas(const lk_view *matrices) {
    lk_gpu_layout layout = lk_gpu_layout_of(matrices);
    int64_t rows = matrices->shape[1];
    return !layout.transposed ||
           ((rows == 1 || matrices->stride[1] == 1) && layout.leading >= rows);
}

lk_fault lk_kernel_matmul(const lk_call *call) {
    const lk_matmul_params *params = call->params;
    lk_view out = call->arg[0], a = call->arg[1], b = call->arg[2], bias = call->arg[3];
    lk_matmul_args args = {out.shape[0],
                           out.shape[1],
                           out.shape[2],
                           a.shape[2],
                           .accumulate = params->accumulate,
                           .relu = params->relu};
    memcpy(args.out_stride, out.stride, sizeof args.out_stride);
    memcpy(args.a_stride, a.stride, sizeof args.a_stride);
    memcpy(args.b_stride, b.stride, sizeof args.b_stride);

    lk_product done = LK_PRODUCT_DECLINED;
    if (args.k > 0 && suits_blas(&a) && suits_blas(&b))
        LK_GPU_TRY(lk_gpu_library_matmul(call, &done));
    if (done == LK_PRODUCT_DECLINED) {
        int64_t tiles = lk_gpu_ceil(args.m, LK_MATMUL_TILE) * lk_gpu_ceil(args.n, LK_MATMUL_TILE);
        return LK_GPU_LAUNCH(call->state, "matmul/matmul", a.dtype, args.batch * tiles, &args, out,
                             a, b, bias);
    }
    if (done == LK_PRODUCT_WITH_BIAS)
        bias = LK_NO_VIEW;
    if (!bias.buffer && !params->relu)
        return NULL;
    int64_t packs = args.batch * args.m * lk_gpu_ceil(args.n, LK_PACK);
    return LK_GPU_LAUNCH(call->state, "matmul/matmul_epilogue", out.dtype, lk_gpu_blocks(packs),
                         &args, out, bias);
}
