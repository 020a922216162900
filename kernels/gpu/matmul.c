/* Matrix products: their paths, the portable one, and the small case that proves the others. */
#include "kernels/gpu/matmul.h"
#include "kernels/gpu/product.h"

enum { OUT, BEFORE, ROW_SUMS, A, B, BIAS, ADDEND, GATE, ARGS };
_Static_assert((int)A == LK_PRODUCT_A && (int)ARGS == LK_PRODUCT_ARGS, "short names for these");

lk_gpu_layout lk_gpu_layout_of(const lk_view *matrices) {
    int64_t rows = matrices->shape[1], columns = matrices->shape[2];
    const int64_t *stride = matrices->stride;
    if ((columns == 1 || stride[2] == 1) && (rows == 1 || stride[1] >= columns))
        return (lk_gpu_layout){false, rows == 1 ? columns : stride[1]};
    return (lk_gpu_layout){true, columns == 1 ? rows : stride[2]};
}

/* False for a broadcast row or column. */
static bool has_blas_layout(const lk_view *matrices) {
    lk_gpu_layout layout = lk_gpu_layout_of(matrices);
    int64_t rows = matrices->shape[1];
    return !layout.transposed ||
           ((rows == 1 || matrices->stride[1] == 1) && layout.leading >= rows);
}

bool lk_gpu_suits_blas(const lk_call *call) {
    const lk_view *a = &call->arg[A];
    return a->dtype >= LK_F32 && a->dtype != LK_LONG_DOUBLE && a->shape[2] > 0 &&
           has_blas_layout(a) && has_blas_layout(&call->arg[B]);
}

static lk_matmul_args args_for(const lk_call *call) {
    const lk_product_params *params = call->params;
    const lk_view *out = &call->arg[OUT], *a = &call->arg[A];
    lk_matmul_args args = {out->shape[0],
                           out->shape[1],
                           out->shape[2],
                           a->shape[2],
                           .relu = params->activation == LK_RELU,
                           .gelu = params->activation == LK_GELU};
    memcpy(args.out_stride, out->stride, sizeof args.out_stride);
    memcpy(args.a_stride, a->stride, sizeof args.a_stride);
    memcpy(args.b_stride, call->arg[B].stride, sizeof args.b_stride);
    return args;
}

static lk_fault sum_rows(const lk_call *call) {
    const lk_product_params *params = call->params;
    lk_view sums = call->arg[ROW_SUMS], a = call->arg[A];
    if (!sums.buffer)
        return NULL;
    sums = (lk_view){sums.buffer, sums.offset, sums.dtype, 2, {1, a.shape[1]}, {a.shape[1], 1}};
    lk_reduce_params sum = {LK_REDUCE_SUM, params->add_to_row_sums, 1};
    return LK_GPU_CALL(call->state, reduce, &sum, sums,
                       lk_gpu_reshaped(a, 0, 1, a.shape[2], a.shape[1]));
}

lk_fault lk_gpu_finish_product(const lk_call *call) {
    const lk_view *arg = call->arg;
    lk_matmul_args args = args_for(call);
    if (args.relu || args.gelu || arg[BEFORE].buffer || arg[BIAS].buffer || arg[ADDEND].buffer ||
        arg[GATE].buffer)
        LK_GPU_TRY(LK_GPU_LAUNCH(call->state, "matmul/matmul_epilogue", arg[OUT].dtype,
                                 lk_gpu_blocks(args.batch * args.m * lk_gpu_ceil(args.n, LK_PACK)),
                                 &args, arg[OUT], arg[BEFORE], arg[BIAS], arg[ADDEND], arg[GATE]));
    return sum_rows(call);
}

static lk_fault run_portable(const lk_call *call, lk_fault *refusal) {
    (void)refusal;
    const lk_view *arg = call->arg;
    bool accumulate = ((const lk_product_params *)call->params)->accumulate;
    lk_matmul_args args = args_for(call);
    int64_t tiles = lk_gpu_ceil(args.m, LK_MATMUL_TILE) * lk_gpu_ceil(args.n, LK_MATMUL_TILE);
    LK_GPU_TRY(LK_GPU_LAUNCH(call->state, "matmul/matmul", arg[A].dtype, args.batch * tiles, &args,
                             arg[OUT], arg[BEFORE], arg[BIAS], arg[accumulate ? OUT : ADDEND],
                             arg[GATE], arg[A], arg[B]));
    return sum_rows(call);
}

/* Libraries choose their kernels by alignment, so the small case keeps what each length leaves
 * over from this many elements. */
enum { UNIT = 8 };

static void shrink_matrix(const lk_view *large, int64_t batch, int64_t rows, int64_t columns,
                          lk_view *small) {
    if (!large->buffer)
        return;
    lk_gpu_layout layout = lk_gpu_layout_of(large);
    int along = layout.transposed ? 1 : 2, across = 3 - along;
    small->buffer = large->buffer, small->offset = large->offset % 16, small->dtype = large->dtype;
    small->ndim = 3, small->shape[0] = batch, small->shape[1] = rows, small->shape[2] = columns;
    small->stride[along] = 1;
    small->stride[across] = small->shape[along] + (layout.leading - large->shape[along]) % UNIT;
    if (batch > 1 && large->stride[0] != 0)
        small->stride[0] = lk_gpu_ceil(small->stride[across] * small->shape[across], UNIT) * UNIT +
                           large->stride[0] % UNIT;
}

static void shrink_vector(const lk_view *large, int64_t length, lk_view *small) {
    if (!large->buffer)
        return;
    small->buffer = large->buffer, small->offset = large->offset % 16, small->dtype = large->dtype;
    small->ndim = 1, small->shape[0] = length, small->stride[0] = 1;
}

static void shrink(const lk_call *call, lk_gpu_trial *trial) {
    const lk_product_params *params = call->params;
    const lk_view *arg = call->arg;
    bool a_transposed = lk_gpu_layout_of(&arg[A]).transposed;
    bool k_is_contiguous = !a_transposed || lk_gpu_layout_of(&arg[B]).transposed;
    int64_t batch = arg[OUT].shape[0] > 1 ? 2 : 1;
    int64_t m = 2 * UNIT + (a_transposed ? arg[A].shape[1] % UNIT : 0);
    int64_t n = 3 * UNIT + arg[OUT].shape[2] % UNIT;
    int64_t k = 4 * UNIT + (k_is_contiguous ? arg[A].shape[2] % UNIT : 0);
    static const int like_out[] = {OUT, BEFORE, ADDEND, GATE};
    for (int i = 0; i < 4; i++)
        shrink_matrix(&arg[like_out[i]], batch, m, n, &trial->arg[like_out[i]]);
    shrink_matrix(&arg[A], batch, m, k, &trial->arg[A]);
    shrink_matrix(&arg[B], batch, k, n, &trial->arg[B]);
    shrink_vector(&arg[ROW_SUMS], m, &trial->arg[ROW_SUMS]);
    shrink_vector(&arg[BIAS], n, &trial->arg[BIAS]);
    lk_product_params small;
    memset(&small, 0, sizeof small);
    small.activation = params->activation, small.accumulate = params->accumulate;
    small.add_to_row_sums = params->add_to_row_sums, small.tf32 = params->tf32;
    memcpy(trial->params, &small, sizeof small);
    trial->tolerance = lk_gpu_tolerance(arg[A].dtype, params->tf32);
}

static const lk_gpu_path portable = {.name = "portable", .run = run_portable};
static const lk_gpu_op product = {
    .name = "matrix products",
    .outputs = 3,
    .shrink = shrink,
    .path = {&lk_gpu_fused_product, &lk_gpu_padded_product, &lk_gpu_library_product, &portable}};

LK_EXPORT lk_fault lk_kernel_product(const lk_call *call) {
    /* With no columns there may still be rows to sum. */
    return lk_view_count(&call->arg[OUT]) > 0 ? lk_gpu_run_best(&product, call) : sum_rows(call);
}

lk_fault lk_kernel_matmul(const lk_call *call) {
    const lk_matmul_params *given = call->params;
    lk_product_params params = {given->relu ? LK_RELU : LK_IDENTITY, given->accumulate,
                                .tf32 = given->tf32};
    lk_view arg[ARGS] = {
        [OUT] = call->arg[0], [A] = call->arg[1], [B] = call->arg[2], [BIAS] = call->arg[3]};
    return lk_kernel_product(&(lk_call){call->state, &params, arg, product.outputs, ARGS});
}
