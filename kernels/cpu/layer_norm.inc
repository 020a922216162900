/* Layer norm for one compute type. Rows of 16-bit floats pass through a row of scratch space. */

#include "kernels/cpu/spans.inc"

static real *TYPED(open_row)(const lk_view *matrix, int64_t row, real *spare, bool read) {
    return TYPED(open_span)(matrix, row * matrix->shape[1], matrix->shape[1], spare, read);
}

static void TYPED(close_row)(const lk_view *matrix, int64_t row, const real *values) {
    TYPED(close_span)(matrix, row * matrix->shape[1], matrix->shape[1], values);
}

static real *TYPED(given_or_full)(const lk_view *given, real *spare, int64_t width, real value) {
    for (int64_t i = 0; !given->buffer && i < width; i++)
        spare[i] = value;
    return given->buffer ? lk_address(given) : spare;
}

static void TYPED(normalize_rows)(void *context, int64_t begin, int64_t end) {
    norm_job *job = context;
    const lk_view *arg = job->call->arg;
    const lk_layer_norm_params *params = job->call->params;
    const real *weight = job->weight, *bias = job->bias;
    int64_t width = job->width;
    real *spare = lk_cpu_scratch(LK_SCRATCH_THREAD, width * sizeof(real));
    if (!spare) {
        job->failed = true;
        return;
    }
    for (int64_t row = begin; row < end; row++) {
        const real *x = TYPED(open_row)(&arg[X], row, spare, true);
        real *y = TYPED(open_row)(&arg[Y], row, spare, false);
        real sum = 0, error = 0, squares = 0;
#pragma omp simd reduction(+ : sum)
        for (int64_t i = 0; i < (params->rms ? 0 : width); i++)
            sum += x[i];
        real mean = sum / width;
#pragma omp simd reduction(+ : error, squares)
        for (int64_t i = 0; i < width; i++) {
            error += x[i] - mean;
            squares += (x[i] - mean) * (x[i] - mean);
        }
        error = params->rms ? 0 : error;
        mean += error / width; /* the first sum's rounding, which matters if the mean is large */
        real variance = fabs(squares - error * error / width) / width;
        real scale = 1 / sqrt(variance + (real)params->epsilon);
#pragma omp simd
        for (int64_t i = 0; i < width; i++)
            y[i] = (x[i] - mean) * scale * weight[i] + bias[i];
        TYPED(close_row)(&arg[Y], row, y);
        real *moments = row_address(&arg[MOMENTS], row);
        moments[0] = mean;
        moments[1] = scale;
    }
}

static bool TYPED(forward)(norm_job *job) {
    real *spare = lk_cpu_scratch(LK_SCRATCH_SHARED, 2 * job->width * sizeof(real));
    if (!spare)
        return false;
    job->weight = TYPED(given_or_full)(&job->call->arg[WEIGHT], spare, job->width, 1);
    job->bias = TYPED(given_or_full)(&job->call->arg[BIAS], spare + job->width, job->width, 0);
    lk_cpu_parallel(job->rows, 2 * job->width, TYPED(normalize_rows), job);
    return !job->failed;
}

/* `sums` is [2, width] and `spare` is [3, width]. */
static void TYPED(backward_row)(const norm_job *job, int64_t row, real *sums, real *spare) {
    const lk_view *arg = job->call->arg;
    const lk_layer_norm_grad_params *params = job->call->params;
    int64_t width = job->width;
    const real *weight = job->weight, *moments = row_address(&arg[GRAD_MOMENTS], row);
    const real *x = TYPED(open_row)(&arg[GRAD_X], row, spare, true);
    const real *dy = TYPED(open_row)(&arg[GRAD_DY], row, spare + width, true);
    real mean = moments[0], scale = moments[1], shift = 0, slope = 0;
#pragma omp simd reduction(+ : shift, slope)
    for (int64_t i = 0; i < width; i++) {
        real product = dy[i] * ((x[i] - mean) * scale);
        shift += dy[i] * weight[i];
        slope += product * weight[i];
        sums[i] += product;
        sums[width + i] += dy[i];
    }
    if (!arg[GRAD_DX].buffer)
        return;
    shift = params->rms ? 0 : shift / width;
    slope *= scale / width;
    bool accumulate = params->accumulate[GRAD_DX];
    real *dx = TYPED(open_row)(&arg[GRAD_DX], row, spare + 2 * width, accumulate);
#pragma omp simd
    for (int64_t i = 0; i < width; i++) {
        real value = (dy[i] * weight[i] - shift - (x[i] - mean) * slope) * scale;
        dx[i] = accumulate ? dx[i] + value : value;
    }
    TYPED(close_row)(&arg[GRAD_DX], row, dx);
}

static void TYPED(backward_parts)(void *context, int64_t begin, int64_t end) {
    norm_job *job = context;
    real *spare = lk_cpu_scratch(LK_SCRATCH_THREAD, 3 * job->width * sizeof(real));
    if (!spare) {
        job->failed = true;
        return;
    }
    for (int64_t part = begin; part < end; part++) {
        real *sums = (real *)job->sums + part * 2 * job->width;
        memset(sums, 0, 2 * job->width * sizeof(real));
        int64_t last = job->rows * (part + 1) / job->parts;
        for (int64_t row = job->rows * part / job->parts; row < last; row++)
            TYPED(backward_row)(job, row, sums, spare);
    }
}

static bool TYPED(backward)(norm_job *job) {
    const lk_layer_norm_grad_params *params = job->call->params;
    int64_t width = job->width, parts = job->parts;
    real *sums = job->sums =
        lk_cpu_scratch(LK_SCRATCH_SHARED, (2 * parts + 1) * width * sizeof(real));
    if (!sums)
        return false;
    job->weight =
        TYPED(given_or_full)(&job->call->arg[GRAD_WEIGHT], sums + 2 * parts * width, width, 1);
    lk_cpu_parallel(parts, 4 * width * LEAST_PART_ROWS, TYPED(backward_parts), job);
    for (int output = GRAD_DWEIGHT; output <= GRAD_DBIAS; output++) {
        real *total = lk_address(&job->call->arg[output]);
        if (total && !params->accumulate[output])
            memset(total, 0, width * sizeof(real));
        for (int64_t part = 0; total && part < parts; part++) {
            const real *terms = sums + (2 * part + output - GRAD_DWEIGHT) * width;
#pragma omp simd
            for (int64_t i = 0; i < width; i++)
                total[i] += terms[i];
        }
    }
    return !job->failed;
}
