/* cuBLASLt's column-major products and their epilogues, in double precision. */
#include "kernels/element.h"
#include "tests/cuda_double/cublas_work.h"

#include <math.h>

static lk_dtype dtype_of(cudaDataType_t type) {
    return type == CUDA_R_32F    ? LK_F32
           : type == CUDA_R_64F  ? LK_F64
           : type == CUDA_R_16BF ? LK_BF16
                                 : LK_F16;
}

static int64_t index_of(const double_product *p, int matrix, int64_t batch, int64_t row,
                        int64_t column) {
    const double_layout *shape = &p->shape[matrix];
    return batch * shape->batch_stride + (p->op.transposed[matrix] ? row * shape->leading + column
                                                                   : column * shape->leading + row);
}

/* GELU's tanh form, and its derivative. */
static double gelu(double x, double *slope) {
    double c = sqrt(2 / M_PI), t = tanh(c * (x + 0.044715 * x * x * x));
    *slope = (1 + t) / 2 + x * (1 - t * t) / 2 * c * (1 + 3 * 0.044715 * x * x);
    return x * (1 + t) / 2;
}

static void finish_element(const double_product *p, int64_t batch, int64_t row, int64_t column,
                           double sum) {
    lk_dtype type = dtype_of(p->shape[DOUBLE_SUM].type);
    int64_t at = index_of(p, DOUBLE_SUM, batch, row, column);
    int64_t beside = column * p->op.auxiliary_leading + row;
    double slope;
    sum =
        p->alpha * sum + (p->beta != 0 ? p->beta * lk_load_real(p->data[DOUBLE_SUM], type, at) : 0);
    if (double_has_epilogue(p, CUBLASLT_EPILOGUE_BIAS))
        sum += lk_load_real(p->op.bias, type, row);
    if (double_has_epilogue(p, CUBLASLT_EPILOGUE_GELU_AUX))
        lk_store_real(p->op.auxiliary, type, beside, sum);
    if (double_has_epilogue(p, CUBLASLT_EPILOGUE_GELU))
        sum = gelu(sum, &slope);
    if (p->op.epilogue == CUBLASLT_EPILOGUE_DGELU) {
        gelu(lk_load_real(p->op.auxiliary, type, beside), &slope);
        sum *= double_blas_trouble("wrong_gelu") ? 1 : slope;
    }
    lk_store_real(p->result, type, at, sum);
}

static bool run_product(void *arguments) {
    const double_product *p = arguments;
    int64_t rows = double_rows(p, DOUBLE_SUM),
            depth = double_rows(p, DOUBLE_RIGHT) - double_blas_trouble("wrong");
    double *a = double_allocate((size_t)(rows * (depth + 1)) * sizeof *a), *sums = a + rows * depth;
    for (int64_t batch = 0; batch < p->shape[DOUBLE_SUM].batch; batch++) {
        for (int64_t i = 0; i < rows * depth; i++)
            a[i] = lk_load_real(p->data[DOUBLE_LEFT], dtype_of(p->shape[DOUBLE_LEFT].type),
                                index_of(p, DOUBLE_LEFT, batch, i % rows, i / rows));
        for (int64_t column = 0; column < double_columns(p, DOUBLE_SUM); column++) {
            double b_sum = 0;
            memset(sums, 0, (size_t)rows * sizeof *sums);
            for (int64_t k = 0; k < depth; k++) {
                double b =
                    lk_load_real(p->data[DOUBLE_RIGHT], dtype_of(p->shape[DOUBLE_RIGHT].type),
                                 index_of(p, DOUBLE_RIGHT, batch, k, column));
                b_sum += b;
                for (int64_t row = 0; row < rows; row++)
                    sums[row] += a[k * rows + row] * b;
            }
            for (int64_t row = 0; row < rows; row++)
                finish_element(p, batch, row, column, sums[row]);
            if (p->op.epilogue == CUBLASLT_EPILOGUE_BGRADB)
                lk_store_real(p->op.bias, dtype_of(p->shape[DOUBLE_SUM].type), column, b_sum);
        }
    }
    free(a);
    return true;
}

void double_blas_launch(const double_product *p, cudaStream_t stream) {
    double_enqueue(stream, run_product, p, sizeof *p);
}
