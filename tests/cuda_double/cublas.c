/* cuBLASLt: its descriptors, and the rules that a product must keep. */
#include "tests/cuda_double/cublas_work.h"

/* What the caller promised, which the algorithm then relies on. */
typedef struct {
    uint32_t alignment[DOUBLE_MATRICES + 1], reduction;
    uint64_t workspace_bytes;
} promises;

static void *copy_of(const void *object, size_t bytes) {
    return memcpy(double_allocate(bytes), object, bytes);
}

static cublasStatus_t destroy(void *object) {
    free(object);
    return CUBLAS_STATUS_SUCCESS;
}

#define SET_IF(attribute, field)                                                                   \
    if (name == (attribute)) {                                                                     \
        DEMAND(bytes == sizeof(field));                                                            \
        memcpy(&(field), value, bytes);                                                            \
        return CUBLAS_STATUS_SUCCESS;                                                              \
    }

const char *cublasLtGetStatusString(cublasStatus_t status) {
    return status == CUBLAS_STATUS_INVALID_VALUE ? "an invalid value" : "not supported";
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) {
    DEMAND(!double_capturing());
    *handle = double_allocate(1);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
    return destroy(handle);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *made, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading) {
    DEMAND(rows > 0 && columns > 0 && leading >= (int64_t)rows);
    *made = copy_of(&(double_layout){type, (int64_t)rows, (int64_t)columns, leading, 0, 1},
                    sizeof(double_layout));
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t object,
                                                cublasLtMatrixLayoutAttribute_t name,
                                                const void *value, size_t bytes) {
    SET_IF(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, ((double_layout *)object)->batch)
    SET_IF(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, ((double_layout *)object)->batch_stride)
    return CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t object) {
    return destroy(object);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *made, cublasComputeType_t compute,
                                        cudaDataType_t scale_type) {
    DEMAND(scale_type == (compute == CUBLAS_COMPUTE_64F ? CUDA_R_64F : CUDA_R_32F));
    double_operation op = {.scale_type = scale_type, .epilogue = CUBLASLT_EPILOGUE_DEFAULT};
    *made = copy_of(&op, sizeof op);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t object,
                                              cublasLtMatmulDescAttributes_t name,
                                              const void *value, size_t bytes) {
    double_operation *op = (double_operation *)object;
    SET_IF(CUBLASLT_MATMUL_DESC_TRANSA, op->transposed[DOUBLE_LEFT])
    SET_IF(CUBLASLT_MATMUL_DESC_TRANSB, op->transposed[DOUBLE_RIGHT])
    SET_IF(CUBLASLT_MATMUL_DESC_EPILOGUE, op->epilogue)
    SET_IF(CUBLASLT_MATMUL_DESC_BIAS_POINTER, op->bias)
    SET_IF(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, op->auxiliary)
    SET_IF(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, op->auxiliary_leading)
    return CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t object) {
    return destroy(object);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *made) {
    *made = copy_of(&(promises){.alignment = {256, 256, 256, 256}}, sizeof(promises));
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t object,
                                                    cublasLtMatmulPreferenceAttributes_t name,
                                                    const void *value, size_t bytes) {
    promises *wishes = (promises *)object;
    SET_IF(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, wishes->workspace_bytes)
    SET_IF(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, wishes->reduction)
    SET_IF(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, wishes->alignment[DOUBLE_LEFT])
    SET_IF(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, wishes->alignment[DOUBLE_RIGHT])
    SET_IF(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, wishes->alignment[DOUBLE_SUM])
    SET_IF(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, wishes->alignment[DOUBLE_MATRICES])
    return CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t object) {
    return destroy(object);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t op,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t wishes, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[],
                                              int *found) {
    DEMAND(handle && c == d && wanted > 0 &&
           ((double_layout *)a)->type == ((double_layout *)b)->type);
    if (double_failure(__func__))
        return double_failure(__func__);
    if (double_blas_trouble("invalid"))
        return CUBLAS_STATUS_INVALID_VALUE;
    *found = !double_blas_trouble("unfused") ||
             ((double_operation *)op)->epilogue == CUBLASLT_EPILOGUE_DEFAULT;
    results[0] = (cublasLtMatmulHeuristicResult_t){.state = CUBLAS_STATUS_SUCCESS};
    memcpy(&results[0].algo, wishes, sizeof(promises));
    return CUBLAS_STATUS_SUCCESS;
}

static bool is_aligned_on_device(const void *address) {
    return (uintptr_t)address % 16 == 0 && double_on_device(address, 1);
}

static void check_epilogue(const double_product *p) {
    const double_operation *op = &p->op;
    uint32_t unbiased = op->epilogue & ~(uint32_t)CUBLASLT_EPILOGUE_BIAS;
    bool sums = op->epilogue == CUBLASLT_EPILOGUE_BGRADB;
    bool auxiliary =
        unbiased == CUBLASLT_EPILOGUE_GELU_AUX || op->epilogue == CUBLASLT_EPILOGUE_DGELU;
    DEMAND(op->epilogue == CUBLASLT_EPILOGUE_DEFAULT || op->epilogue == CUBLASLT_EPILOGUE_BIAS ||
           unbiased == CUBLASLT_EPILOGUE_GELU || auxiliary || sums);
    DEMAND(!(sums || double_has_epilogue(p, CUBLASLT_EPILOGUE_BIAS)) ||
           is_aligned_on_device(op->bias));
    DEMAND(!sums || (op->transposed[DOUBLE_RIGHT] && p->shape[DOUBLE_SUM].batch == 1));
    DEMAND(!auxiliary ||
           (is_aligned_on_device(op->auxiliary) && op->auxiliary_leading % 8 == 0 &&
            op->auxiliary_leading >= p->shape[DOUBLE_SUM].rows && p->shape[DOUBLE_SUM].batch == 1));
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t op, const void *alpha,
                              const void *a, cublasLtMatrixLayout_t a_shape, const void *b,
                              cublasLtMatrixLayout_t b_shape, const void *beta, const void *c,
                              cublasLtMatrixLayout_t c_shape, void *d,
                              cublasLtMatrixLayout_t d_shape, const cublasLtMatmulAlgo_t *algorithm,
                              void *workspace, size_t workspace_bytes, cudaStream_t stream) {
    DEMAND(handle && algorithm && c_shape == d_shape);
    double_product p = {
        .op = *(double_operation *)op,
        .shape = {*(double_layout *)a_shape, *(double_layout *)b_shape, *(double_layout *)c_shape},
        .data = {a, b, c},
        .result = d};
    bool wide = p.op.scale_type == CUDA_R_64F;
    p.alpha = wide ? *(const double *)alpha : *(const float *)alpha;
    p.beta = wide ? *(const double *)beta : *(const float *)beta;
    promises promised;
    memcpy(&promised, algorithm, sizeof promised);
    DEMAND(workspace_bytes >= promised.workspace_bytes && (uintptr_t)workspace % 256 == 0 &&
           double_on_device(workspace, workspace_bytes));
    check_epilogue(&p);
    DEMAND((uintptr_t)d % promised.alignment[DOUBLE_MATRICES] == 0 && double_on_device(d, 1));
    DEMAND(double_rows(&p, DOUBLE_LEFT) == double_rows(&p, DOUBLE_SUM) &&
           double_columns(&p, DOUBLE_LEFT) == double_rows(&p, DOUBLE_RIGHT) &&
           double_columns(&p, DOUBLE_RIGHT) == double_columns(&p, DOUBLE_SUM));
    for (int i = 0; i < DOUBLE_MATRICES; i++)
        DEMAND((uintptr_t)p.data[i] % promised.alignment[i] == 0 &&
               double_on_device(p.data[i], 1) && p.shape[i].batch == p.shape[DOUBLE_SUM].batch);
    /* The library would take these, but has only its slowest kernels for them. */
    bool large = double_rows(&p, DOUBLE_SUM) >= 128 && double_columns(&p, DOUBLE_SUM) >= 128 &&
                 double_rows(&p, DOUBLE_RIGHT) >= 128;
    for (int i = 0; large && p.shape[DOUBLE_LEFT].type == CUDA_R_16BF && i < DOUBLE_MATRICES; i++)
        DEMAND(p.shape[i].batch > 1 || (promised.alignment[i] >= 16 && p.shape[i].rows % 4 == 0));
    if (double_blas_trouble("late") && double_rows(&p, DOUBLE_SUM) > 40)
        return CUBLAS_STATUS_NOT_SUPPORTED;
    double_blas_launch(&p, stream);
    return CUBLAS_STATUS_SUCCESS;
}
