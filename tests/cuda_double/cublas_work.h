/* What one call of cuBLASLt is asked to do. cublas.c checks it, and cublas_interpreter.c computes
 * it. A stand-in that does not compute replaces the last alone. */
#ifndef LK_TESTS_CUBLAS_WORK_H
#define LK_TESTS_CUBLAS_WORK_H

#include "tests/cuda_double/double.h"

enum { DOUBLE_LEFT, DOUBLE_RIGHT, DOUBLE_SUM, DOUBLE_MATRICES };

typedef struct {
    cudaDataType_t type;
    int64_t rows, columns, leading, batch_stride;
    int32_t batch;
} double_layout;

typedef struct {
    cudaDataType_t scale_type;
    int32_t transposed[DOUBLE_MATRICES];
    uint32_t epilogue;
    void *bias, *auxiliary;
    int64_t auxiliary_leading;
} double_operation;

typedef struct {
    double_operation op;
    double_layout shape[DOUBLE_MATRICES];
    const void *data[DOUBLE_MATRICES];
    void *result;
    double alpha, beta;
} double_product;

void double_blas_launch(const double_product *p, cudaStream_t stream);

static inline bool double_blas_trouble(const char *fault) {
    const char *chosen = getenv("CUDA_DOUBLE_BLAS");
    return chosen && strcmp(chosen, fault) == 0;
}

static inline int64_t double_rows(const double_product *p, int matrix) {
    return p->op.transposed[matrix] ? p->shape[matrix].columns : p->shape[matrix].rows;
}

static inline int64_t double_columns(const double_product *p, int matrix) {
    return p->op.transposed[matrix] ? p->shape[matrix].rows : p->shape[matrix].columns;
}

static inline bool double_has_epilogue(const double_product *p, cublasLtEpilogue_t bits) {
    return (p->op.epilogue & bits) == bits;
}

#endif
