/* Matrix products by cuBLASLt. Its epilogues need column-major output, so it computes the
 * transpose, out^T = b^T a^T, which has the same bytes. */
#include "kernels/cuda/matmul.h"

#include <stdlib.h>

enum { WORKSPACE_BYTES = 32 << 20, BUCKETS = 256, MOST_PLANS = 4096 };
enum { FIRST, SECOND, RESULT, MATRICES }; /* b^T, a^T and out^T */

/* Everything that the choice of an algorithm depends on. All int64, so there is no padding. */
typedef struct {
    struct {
        int64_t type, transposed, rows, columns, leading, batch_stride, alignment;
    } matrix[MATRICES];
    int64_t batch, compute, epilogue;
} problem;

typedef struct plan {
    struct plan *next;
    problem key;
    cublasStatus_t verdict; /* other than success, if the library declines the problem */
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t layout[MATRICES];
    cublasLtMatmulAlgo_t algorithm;
} plan;

typedef struct {
    cublasLtHandle_t handle;
    plan *buckets[BUCKETS];
    int plan_count;
} library;

static lk_fault blas_fault(cublasStatus_t status, const char *call) {
    return status == CUBLAS_STATUS_SUCCESS
               ? NULL
               : lk_faultf("%s: %s", call, cublasLtGetStatusString(status));
}
#define BLAS_TRY(function, ...) LK_GPU_TRY(blas_fault(function(__VA_ARGS__), #function))
#define SET(kind, object, attribute, type, value)                                                  \
    BLAS_TRY(cublasLt##kind##SetAttribute, object, attribute, &(type){value}, sizeof(type))

static void free_plan(plan *p) {
    if (p->operation)
        cublasLtMatmulDescDestroy(p->operation);
    for (int i = 0; i < MATRICES; i++)
        if (p->layout[i])
            cublasLtMatrixLayoutDestroy(p->layout[i]);
    free(p);
}

static void forget_plans(library *blas) {
    for (int bucket = 0; bucket < BUCKETS; bucket++)
        for (plan *p; (p = blas->buckets[bucket]); free_plan(p))
            blas->buckets[bucket] = p->next;
    blas->plan_count = 0;
}

static void close_library(void *attachment) {
    library *blas = attachment;
    forget_plans(blas);
    if (blas->handle)
        cublasLtDestroy(blas->handle);
}

static cudaDataType_t type_of(lk_dtype dtype) {
    return dtype == LK_F32    ? CUDA_R_32F
           : dtype == LK_F64  ? CUDA_R_64F
           : dtype == LK_BF16 ? CUDA_R_16BF
                              : CUDA_R_16F;
}

/* Of every row or column of every matrix. No kernel gains from more than 16 bytes, and stopping
 * there keeps the algorithm, and so the bits, from depending on where the allocator put things. */
static int64_t alignment_of(const lk_view *view, int64_t leading, int64_t batch_stride) {
    uintptr_t bits = (uintptr_t)lk_cuda_address(view) | 16 |
                     (uintptr_t)(leading | batch_stride) * lk_element_size(view->dtype);
    return (int64_t)(bits & -bits);
}

static problem problem_of(const lk_call *call, cublasLtEpilogue_t epilogue) {
    static const int argument[MATRICES] = {LK_PRODUCT_B, LK_PRODUCT_A, LK_PRODUCT_OUT};
    const lk_product_params *params = call->params;
    lk_dtype dtype = call->arg[LK_PRODUCT_A].dtype;
    problem key = {.batch = call->arg[LK_PRODUCT_OUT].shape[0], .epilogue = epilogue};
    key.compute = dtype == LK_F64                   ? CUBLAS_COMPUTE_64F
                  : dtype == LK_F32 && params->tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                    : CUBLAS_COMPUTE_32F;
    for (int i = 0; i < MATRICES; i++) {
        const lk_view *view = &call->arg[argument[i]];
        lk_gpu_layout layout = lk_gpu_layout_of(view);
        key.matrix[i].type = type_of(view->dtype);
        key.matrix[i].transposed = layout.transposed;
        key.matrix[i].rows = view->shape[layout.transposed ? 1 : 2]; /* as stored */
        key.matrix[i].columns = view->shape[layout.transposed ? 2 : 1];
        key.matrix[i].leading = layout.leading;
        key.matrix[i].batch_stride = key.batch > 1 ? view->stride[0] : 0;
        key.matrix[i].alignment = alignment_of(view, layout.leading, key.matrix[i].batch_stride);
    }
    return key;
}

static lk_fault describe(plan *p) {
    const problem *key = &p->key;
    BLAS_TRY(cublasLtMatmulDescCreate, &p->operation, (cublasComputeType_t)key->compute,
             key->compute == CUBLAS_COMPUTE_64F ? CUDA_R_64F : CUDA_R_32F);
    SET(MatmulDesc, p->operation, CUBLASLT_MATMUL_DESC_TRANSA, int32_t,
        key->matrix[FIRST].transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    SET(MatmulDesc, p->operation, CUBLASLT_MATMUL_DESC_TRANSB, int32_t,
        key->matrix[SECOND].transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    SET(MatmulDesc, p->operation, CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t, key->epilogue);
    if (key->epilogue & CUBLASLT_EPILOGUE_GELU_AUX & CUBLASLT_EPILOGUE_DGELU) /* their common bit */
        SET(MatmulDesc, p->operation, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, int64_t,
            key->matrix[RESULT].leading);
    for (int i = 0; i < MATRICES; i++) {
        BLAS_TRY(cublasLtMatrixLayoutCreate, &p->layout[i], (cudaDataType_t)key->matrix[i].type,
                 key->matrix[i].rows, key->matrix[i].columns, key->matrix[i].leading);
        if (key->batch == 1)
            continue;
        SET(MatrixLayout, p->layout[i], CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, int32_t, key->batch);
        SET(MatrixLayout, p->layout[i], CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t,
            key->matrix[i].batch_stride);
    }
    return NULL;
}

static bool declines(cublasStatus_t status) {
    return status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE;
}

static lk_fault ask_for_algorithm(library *blas, plan *p, cublasLtMatmulPreference_t wishes) {
    const problem *key = &p->key;
    SET(MatmulPreference, wishes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t,
        WORKSPACE_BYTES);
    /* Other schemes add the parts of a split k in the output's type. */
    SET(MatmulPreference, wishes, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t,
        CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    SET(MatmulPreference, wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, uint32_t,
        key->matrix[FIRST].alignment);
    SET(MatmulPreference, wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, uint32_t,
        key->matrix[SECOND].alignment);
    SET(MatmulPreference, wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, uint32_t,
        key->matrix[RESULT].alignment);
    SET(MatmulPreference, wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, uint32_t,
        key->matrix[RESULT].alignment);
    cublasLtMatmulHeuristicResult_t best = {0};
    int found = 0;
    cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        blas->handle, p->operation, p->layout[FIRST], p->layout[SECOND], p->layout[RESULT],
        p->layout[RESULT], wishes, 1, &best, &found);
    p->algorithm = best.algo;
    p->verdict = status ? status : found > 0 ? best.state : CUBLAS_STATUS_NOT_SUPPORTED;
    return declines(status) ? NULL : blas_fault(status, "cublasLtMatmulAlgoGetHeuristic");
}

static lk_fault point_at(plan *p, const lk_cuda_extras *more) {
    SET(MatmulDesc, p->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, const void *, more->vector);
    SET(MatmulDesc, p->operation, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, const void *,
        more->auxiliary);
    return NULL;
}

static lk_fault make_plan(library *blas, plan *p, const lk_cuda_extras *more) {
    LK_GPU_TRY(describe(p));
    LK_GPU_TRY(point_at(p, more));
    cublasLtMatmulPreference_t wishes;
    BLAS_TRY(cublasLtMatmulPreferenceCreate, &wishes);
    lk_fault fault = ask_for_algorithm(blas, p, wishes);
    cublasLtMatmulPreferenceDestroy(wishes);
    return fault;
}

static lk_fault find_plan(library *blas, const problem *key, const lk_cuda_extras *more,
                          plan **found) {
    uint64_t hash = (uint64_t)key->batch;
    for (int i = 0; i < MATRICES; i++)
        hash = (hash * 1009 + key->matrix[i].rows) * 1013 + key->matrix[i].columns;
    plan **bucket = &blas->buckets[hash % (BUCKETS - 5)];
    for (*found = *bucket; *found; *found = (*found)->next)
        if (memcmp(&(*found)->key, key, sizeof *key) == 0)
            return NULL;
    if (blas->plan_count == MOST_PLANS)
        forget_plans(blas);
    plan *p = calloc(1, sizeof *p);
    if (!p)
        return "out of host memory";
    p->key = *key;
    lk_fault fault = make_plan(blas, p, more);
    if (fault) {
        free_plan(p);
        return fault;
    }
    p->next = *bucket;
    *found = *bucket = p;
    blas->plan_count++;
    return NULL;
}

static lk_fault launch(library *blas, plan *p, const lk_call *call, const lk_cuda_extras *more) {
    lk_cuda *cuda = call->state;
    LK_GPU_TRY(point_at(p, more));
    lk_view workspace;
    LK_GPU_TRY(
        lk_gpu_scratch(&cuda->gpu, LK_GPU_SCRATCH_LIBRARY, LK_U8, WORKSPACE_BYTES, &workspace));
    static const float singles[] = {0, 1};
    static const double doubles[] = {0, 1};
    bool wide = p->key.compute == CUBLAS_COMPUTE_64F;
    int beta = more->addend || ((const lk_product_params *)call->params)->accumulate;
    void *out = lk_cuda_address(&call->arg[LK_PRODUCT_OUT]);
    cublasStatus_t status = cublasLtMatmul(
        blas->handle, p->operation, wide ? (const void *)&doubles[1] : &singles[1],
        lk_cuda_address(&call->arg[LK_PRODUCT_B]), p->layout[FIRST],
        lk_cuda_address(&call->arg[LK_PRODUCT_A]), p->layout[SECOND],
        wide ? (const void *)&doubles[beta] : &singles[beta], more->addend ? more->addend : out,
        p->layout[RESULT], out, p->layout[RESULT], &p->algorithm, workspace.buffer, WORKSPACE_BYTES,
        cuda->streams[LK_STREAM_COMPUTE]);
    if (declines(status))
        p->verdict = status;
    return p->verdict ? NULL : blas_fault(status, "cublasLtMatmul");
}

lk_fault lk_cuda_multiply(const lk_call *call, cublasLtEpilogue_t epilogue,
                          const lk_cuda_extras *more, lk_fault *refusal) {
    library *blas = lk_gpu_attachment(call->state, sizeof *blas, close_library);
    if (!blas)
        return "out of host memory";
    if (!blas->handle)
        BLAS_TRY(cublasLtCreate, &blas->handle);
    problem key = problem_of(call, epilogue);
    plan *p;
    LK_GPU_TRY(find_plan(blas, &key, more, &p));
    if (!p->verdict)
        LK_GPU_TRY(launch(blas, p, call, more));
    const lk_view *a = &call->arg[LK_PRODUCT_A];
    if (p->verdict)
        *refusal = lk_faultf("%s, for %lld x %lld times %lld x %lld with epilogue %d",
                             cublasLtGetStatusString(p->verdict), (long long)a->shape[1],
                             (long long)a->shape[2], (long long)a->shape[2],
                             (long long)key.matrix[RESULT].rows, (int)epilogue);
    return NULL;
}

static bool suits(const lk_call *call) {
    problem key = problem_of(call, CUBLASLT_EPILOGUE_DEFAULT);
    bool fits = lk_gpu_suits_blas(call) && key.batch <= INT32_MAX;
    for (int i = 0; i < MATRICES; i++)
        fits = fits && key.matrix[i].columns <= INT32_MAX && key.matrix[i].leading <= INT32_MAX;
    return fits;
}

static lk_fault run(const lk_call *call, lk_fault *refusal) {
    LK_GPU_TRY(lk_cuda_multiply(call, CUBLASLT_EPILOGUE_DEFAULT, &(lk_cuda_extras){0}, refusal));
    return *refusal ? NULL : lk_gpu_finish_product(call);
}

const lk_gpu_path lk_gpu_library_product = {"cuBLASLt", suits, run};
