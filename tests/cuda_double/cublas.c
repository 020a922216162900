/* cuBLASLt: column-major products by three loops. */
#include "kernels/math/convert.h"
#include "tests/cuda_double/double.h"

enum { A, B, C, MATRICES };

typedef struct {
    cudaDataType_t type;
    int64_t rows, columns, leading, batch_stride;
    int32_t batch;
} layout;

typedef struct {
    cudaDataType_t scale_type;
    int32_t transposed[MATRICES];
    uint32_t epilogue;
    const void *bias;
} operation;

/* What the caller promised, which the algorithm then relies on. */
typedef struct {
    uint32_t alignment[MATRICES + 1], reduction;
    uint64_t workspace_bytes;
} promises;

typedef struct {
    operation op;
    layout shape[MATRICES];
    const void *data[MATRICES];
    double alpha, beta;
} product;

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
    return status == CUBLAS_STATUS_INVALID_VALUE ? "an attribute that the double lacks" : "failed";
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
    *made =
        copy_of(&(layout){type, (int64_t)rows, (int64_t)columns, leading, 0, 1}, sizeof(layout));
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t object,
                                                cublasLtMatrixLayoutAttribute_t name,
                                                const void *value, size_t bytes) {
    SET_IF(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, ((layout *)object)->batch)
    SET_IF(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, ((layout *)object)->batch_stride)
    return CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t object) {
    return destroy(object);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *made, cublasComputeType_t compute,
                                        cudaDataType_t scale_type) {
    DEMAND(scale_type == (compute == CUBLAS_COMPUTE_64F ? CUDA_R_64F : CUDA_R_32F));
    operation op = {.scale_type = scale_type, .epilogue = CUBLASLT_EPILOGUE_DEFAULT};
    *made = copy_of(&op, sizeof op);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t object,
                                              cublasLtMatmulDescAttributes_t name,
                                              const void *value, size_t bytes) {
    operation *op = (operation *)object;
    SET_IF(CUBLASLT_MATMUL_DESC_TRANSA, op->transposed[A])
    SET_IF(CUBLASLT_MATMUL_DESC_TRANSB, op->transposed[B])
    SET_IF(CUBLASLT_MATMUL_DESC_EPILOGUE, op->epilogue)
    SET_IF(CUBLASLT_MATMUL_DESC_BIAS_POINTER, op->bias)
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
    SET_IF(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, wishes->alignment[A])
    SET_IF(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, wishes->alignment[B])
    SET_IF(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, wishes->alignment[C])
    SET_IF(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, wishes->alignment[MATRICES])
    return CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t object) {
    return destroy(object);
}

/* Declines some fused problems, as the library may, so that the way round them runs too. */
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t op,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t wishes, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[],
                                              int *found) {
    DEMAND(handle && c == d && wanted > 0 && ((layout *)a)->type == ((layout *)b)->type);
    *found =
        ((operation *)op)->epilogue == CUBLASLT_EPILOGUE_DEFAULT || ((layout *)c)->rows % 2 == 0;
    results[0] = (cublasLtMatmulHeuristicResult_t){.state = CUBLAS_STATUS_SUCCESS};
    memcpy(&results[0].algo, wishes, sizeof(promises));
    return *found ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

static double load(const void *data, cudaDataType_t type, int64_t i) {
    if (type == CUDA_R_32F)
        return ((const float *)data)[i];
    if (type == CUDA_R_64F)
        return ((const double *)data)[i];
    uint16_t bits = ((const uint16_t *)data)[i];
    return type == CUDA_R_16BF ? lk_from_bf16(bits) : lk_from_f16(bits);
}

static void store(void *data, cudaDataType_t type, int64_t i, double value) {
    if (type == CUDA_R_32F)
        ((float *)data)[i] = (float)value;
    else if (type == CUDA_R_64F)
        ((double *)data)[i] = value;
    else
        ((uint16_t *)data)[i] =
            type == CUDA_R_16BF ? lk_to_bf16((float)value) : lk_to_f16((float)value);
}

static int64_t index_of(const product *p, int matrix, int64_t batch, int64_t row, int64_t column) {
    const layout *shape = &p->shape[matrix];
    return batch * shape->batch_stride + (p->op.transposed[matrix] ? row * shape->leading + column
                                                                   : column * shape->leading + row);
}

static int64_t rows_of(const product *p, int matrix) {
    return p->op.transposed[matrix] ? p->shape[matrix].columns : p->shape[matrix].rows;
}

static int64_t columns_of(const product *p, int matrix) {
    return p->op.transposed[matrix] ? p->shape[matrix].rows : p->shape[matrix].columns;
}

static void compute_element(const product *p, int64_t batch, int64_t row, int64_t column) {
    double sum = 0;
    for (int64_t k = 0; k < rows_of(p, B); k++)
        sum += load(p->data[A], p->shape[A].type, index_of(p, A, batch, row, k)) *
               load(p->data[B], p->shape[B].type, index_of(p, B, batch, k, column));
    cudaDataType_t type = p->shape[C].type;
    int64_t at = index_of(p, C, batch, row, column);
    sum = p->alpha * sum + (p->beta != 0 ? p->beta * load(p->data[C], type, at) : 0);
    if (p->op.epilogue == CUBLASLT_EPILOGUE_BIAS)
        sum += load(p->op.bias, type, row);
    store((void *)p->data[C], type, at, sum);
}

static bool run_product(void *arguments) {
    const product *p = arguments;
    for (int64_t batch = 0; batch < p->shape[C].batch; batch++)
        for (int64_t column = 0; column < columns_of(p, C); column++)
            for (int64_t row = 0; row < rows_of(p, C); row++)
                compute_element(p, batch, row, column);
    return true;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t op, const void *alpha,
                              const void *a, cublasLtMatrixLayout_t a_shape, const void *b,
                              cublasLtMatrixLayout_t b_shape, const void *beta, const void *c,
                              cublasLtMatrixLayout_t c_shape, void *d,
                              cublasLtMatrixLayout_t d_shape, const cublasLtMatmulAlgo_t *algorithm,
                              void *workspace, size_t workspace_bytes, cudaStream_t stream) {
    DEMAND(handle && algorithm && c == d && c_shape == d_shape);
    product p = {.op = *(operation *)op,
                 .shape = {*(layout *)a_shape, *(layout *)b_shape, *(layout *)c_shape},
                 .data = {a, b, c}};
    p.alpha = load(alpha, p.op.scale_type, 0);
    p.beta = load(beta, p.op.scale_type, 0);
    promises promised;
    memcpy(&promised, algorithm, sizeof promised);
    DEMAND(workspace_bytes >= promised.workspace_bytes && (uintptr_t)workspace % 256 == 0 &&
           double_on_device(workspace, workspace_bytes));
    DEMAND(p.op.epilogue == CUBLASLT_EPILOGUE_DEFAULT ||
           (p.op.epilogue == CUBLASLT_EPILOGUE_BIAS && double_on_device(p.op.bias, 1)));
    DEMAND(rows_of(&p, A) == rows_of(&p, C) && columns_of(&p, A) == rows_of(&p, B) &&
           columns_of(&p, B) == columns_of(&p, C));
    for (int i = 0; i < MATRICES; i++)
        DEMAND((uintptr_t)p.data[i] % promised.alignment[i] == 0 &&
               double_on_device(p.data[i], 1) && p.shape[i].batch == p.shape[C].batch);
    /* The library would take these, but has only its slowest kernels for them. */
    bool large = rows_of(&p, C) >= 128 && columns_of(&p, C) >= 128 && rows_of(&p, B) >= 128;
    for (int i = 0; large && p.shape[A].type == CUDA_R_16BF && i < MATRICES; i++)
        DEMAND(p.shape[i].batch > 1 || (promised.alignment[i] >= 16 && p.shape[i].rows % 4 == 0));
    double_enqueue(stream, run_product, &p, sizeof p);
    return CUBLAS_STATUS_SUCCESS;
}
