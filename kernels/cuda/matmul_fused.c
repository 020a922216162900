/* Products whose bias, residual, GELU or their gradients are cuBLASLt's epilogue. Its ReLU is not
 * promised to keep a NaN, which the finite check must see, so that is never fused. */
#include "kernels/cuda/matmul.h"

static const cublasLtEpilogue_t NOT_FUSED = 0;

static bool has(const lk_call *call, int argument) {
    return call->arg[argument].buffer;
}

static cublasLtEpilogue_t epilogue_of(const lk_call *call) {
    const lk_product_params *params = call->params;
    bool bias = has(call, LK_PRODUCT_BIAS), before = has(call, LK_PRODUCT_BEFORE);
    bool gate = has(call, LK_PRODUCT_GATE), row_sums = has(call, LK_PRODUCT_ROW_SUMS);
    if (gate || row_sums) {
        bool alone = !bias && !before && !params->activation && !(gate && row_sums);
        return !alone ? NOT_FUSED : gate ? CUBLASLT_EPILOGUE_DGELU : CUBLASLT_EPILOGUE_BGRADB;
    }
    if (params->activation == LK_GELU && before)
        return bias ? CUBLASLT_EPILOGUE_GELU_AUX_BIAS : CUBLASLT_EPILOGUE_GELU_AUX;
    if (params->activation == LK_GELU)
        return bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
    if (params->activation || before)
        return NOT_FUSED;
    return bias                           ? CUBLASLT_EPILOGUE_BIAS
           : has(call, LK_PRODUCT_ADDEND) ? CUBLASLT_EPILOGUE_DEFAULT
                                          : NOT_FUSED;
}

static bool has_whole_units(const lk_view *matrix) {
    lk_gpu_layout layout = lk_gpu_layout_of(matrix);
    return (layout.leading | matrix->shape[layout.transposed ? 1 : 2]) % 8 == 0;
}

static bool suits(const lk_call *call) {
    const lk_product_params *params = call->params;
    const lk_view *arg = call->arg, *out = &arg[LK_PRODUCT_OUT], *a = &arg[LK_PRODUCT_A];
    cublasLtEpilogue_t epilogue = epilogue_of(call);
    if (epilogue == NOT_FUSED || a->dtype == LK_F64 || !lk_gpu_library_product.suits(call) ||
        lk_cuda_wants_padding(call))
        return false;
    for (int i = 0; i < LK_PRODUCT_ARGS; i++)
        if ((uintptr_t)lk_cuda_address(&arg[i]) % 16 != 0)
            return false;
    if (epilogue == CUBLASLT_EPILOGUE_BIAS || epilogue == CUBLASLT_EPILOGUE_DEFAULT)
        return true;
    if (out->shape[0] > 1 || !has_whole_units(out) || !has_whole_units(a) ||
        !has_whole_units(&arg[LK_PRODUCT_B]))
        return false;
    if (epilogue == CUBLASLT_EPILOGUE_BGRADB)
        return arg[LK_PRODUCT_ROW_SUMS].dtype == out->dtype;
    /* The library's tanh is an approximation, too rough for full float32. */
    return a->dtype != LK_F32 || params->tf32;
}

static lk_fault run(const lk_call *call, lk_fault *refusal) {
    const lk_view *arg = call->arg, *total = &arg[LK_PRODUCT_ROW_SUMS];
    lk_view vector = total->buffer ? *total : arg[LK_PRODUCT_BIAS];
    /* The library can only overwrite the sums. */
    bool adds = total->buffer && ((const lk_product_params *)call->params)->add_to_row_sums;
    if (adds)
        LK_GPU_TRY(lk_gpu_scratch(call->state, LK_GPU_SCRATCH_GENERAL, total->dtype,
                                  total->shape[0], &vector));
    lk_cuda_extras more = {
        lk_cuda_address(&vector),
        lk_cuda_address(&arg[has(call, LK_PRODUCT_GATE) ? LK_PRODUCT_GATE : LK_PRODUCT_BEFORE]),
        lk_cuda_address(&arg[LK_PRODUCT_ADDEND])};
    LK_GPU_TRY(lk_cuda_multiply(call, epilogue_of(call), &more, refusal));
    if (*refusal || !adds)
        return NULL;
    lk_map_params add = {.formula = LK_FORMULA_add, .compute = total->dtype};
    return LK_GPU_CALL(call->state, map, &add, *total, *total, vector, LK_NO_VIEW);
}

const lk_gpu_path lk_gpu_fused_product = {"cuBLASLt fused", suits, run};
