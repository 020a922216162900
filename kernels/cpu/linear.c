/* The fused linear layer. */
#include "kernels/calls/linear.h"

#include "kernels/calls/chain.h"
#include "kernels/cpu/product.h"

enum { Y, SLOPE, X, WEIGHT, BIAS, RESIDUAL };
enum { DELTA, DBIAS, DY, SAVED };

static lk_product product_of(const lk_call *call) {
    const lk_view *arg = call->arg;
    int64_t n = arg[Y].shape[1], k = arg[X].shape[1];
    return (lk_product){
        .m = arg[Y].shape[0],
        .n = n,
        .k = k,
        .a = {lk_address(&arg[X]), k, 1, arg[X].dtype, false},
        .b = {lk_address(&arg[WEIGHT]), 1, k, arg[WEIGHT].dtype, arg[WEIGHT].dtype != arg[X].dtype},
        .c = {lk_address(&arg[Y]), n, 1, arg[Y].dtype, false},
        .bias = lk_address(&arg[BIAS]),
        .addend = lk_address(&arg[RESIDUAL]),
        .activation = ((const lk_linear_params *)call->params)->activation,
        .slope = lk_address(&arg[SLOPE])};
}

static lk_fault linear_f32(const lk_call *call) {
    lk_product product = product_of(call);
    return lk_product_in_tiles(&product);
}

LK_EXPORT lk_fault lk_kernel_linear_chain(const lk_call *call) {
    lk_call partner = lk_chain_partner(call);
    return lk_product_and_chain(product_of(&partner), call);
}

LK_EXPORT lk_fault lk_kernel_linear(const lk_call *call) {
    lk_product product = product_of(call);
    lk_fault fault;
    if (product.a.dtype == LK_BF16 && lk_product_bf16(&product, &fault))
        return fault;
    return product.b.widened ? linear_f32(call) : lk_cpu_widened(call, linear_f32);
}

/* The rows are cut into parts by their number alone. Each part sums its share of the bias's
 * gradient, and the parts are then added in order, whatever the thread count. */
enum { LEAST_PART_ROWS = 64, MOST_PARTS = 128, CHUNK = 1024 };

typedef struct {
    const lk_call *call;
    int64_t rows, width, parts;
    float *sums; /* [parts, width] */
} delta_job;

/* `count` elements from `place` on as float32: where they lie, or in `spare`. */
static float *open_chunk(const lk_view *view, int64_t place, int64_t count, float *spare,
                         bool read) {
    if (view->dtype == LK_F32)
        return (float *)lk_address(view) + place;
    if (read)
        lk_load_f32(spare, (uint16_t *)lk_address(view) + place, view->dtype, 1, count);
    return spare;
}

static void delta_chunk(const lk_call *call, int64_t place, int64_t count, float *sums) {
    const lk_view *arg = call->arg;
    lk_activation activation = ((const lk_linear_params *)call->params)->activation;
    float spare[2][CHUNK];
    float *dy = open_chunk(&arg[DY], place, count, spare[0], true), *delta = dy;
    if (activation != LK_IDENTITY) {
        const float *saved = open_chunk(&arg[SAVED], place, count, spare[1], true);
        delta = open_chunk(&arg[DELTA], place, count, spare[0], false);
#pragma omp simd
        for (int64_t i = 0; i < count; i++) {
            float gradient = dy[i], factor = saved[i];
            delta[i] = activation >= LK_GELU ? gradient * factor : factor > 0 ? gradient : 0;
        }
    }
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        sums[i] += delta[i];
    if (arg[DELTA].buffer && arg[DELTA].dtype != LK_F32)
        lk_store_f32((uint16_t *)lk_address(&arg[DELTA]) + place, delta, arg[DELTA].dtype, 1,
                     count);
}

static void delta_parts(void *context, int64_t begin, int64_t end) {
    const delta_job *job = context;
    for (int64_t part = begin, width = job->width; part < end; part++) {
        float *sums = memset(job->sums + part * width, 0, width * sizeof(float));
        int64_t last = job->rows * (part + 1) / job->parts;
        for (int64_t row = job->rows * part / job->parts; row < last; row++)
            for (int64_t i = 0; i < width; i += CHUNK)
                delta_chunk(job->call, row * width + i, lk_least(CHUNK, width - i), sums + i);
    }
}

LK_EXPORT lk_fault lk_kernel_linear_delta(const lk_call *call) {
    delta_job job = {.call = call, .rows = call->arg[DY].shape[0], .width = call->arg[DY].shape[1]};
    job.parts = lk_least((job.rows + LEAST_PART_ROWS - 1) / LEAST_PART_ROWS, MOST_PARTS);
    job.sums = lk_cpu_scratch(LK_SCRATCH_SHARED, job.parts * job.width * sizeof(float));
    if (!job.sums)
        return LK_NO_SCRATCH;
    lk_cpu_parallel(job.parts, LEAST_PART_ROWS * job.width, delta_parts, &job);
    float *dbias = lk_address(&call->arg[DBIAS]);
    if (dbias && !((const lk_linear_params *)call->params)->accumulate)
        memset(dbias, 0, job.width * sizeof(float));
    for (int64_t part = 0; dbias && part < job.parts; part++)
        for (int64_t i = 0; i < job.width; i++)
            dbias[i] += job.sums[part * job.width + i];
    return NULL;
}
