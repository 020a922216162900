/* The kernels of batch_norm.c, for each float type. */

#define ROW(memory, index) ((real *)(memory) + (index)*job->pitch)

/* A line of a view as `real`: in place, or widened into `buffer`. NULL if the view is left out. */
static real *TYPED(read_line)(const lk_view *view, real *buffer, int64_t first, int64_t count) {
    if (!view->buffer || view->dtype == REAL_DTYPE)
        return view->buffer ? (real *)lk_address(view) + first : NULL;
    TYPED(lk_load)(buffer, (uint16_t *)lk_address(view) + first, view->dtype, 1, count);
    return buffer;
}

static real *TYPED(open_line)(const lk_view *view, real *buffer, int64_t first) {
    return view->dtype == REAL_DTYPE ? (real *)lk_address(view) + first : buffer;
}

static void TYPED(close_line)(const lk_view *view, const real *line, int64_t first, int64_t count) {
    if (view->dtype != REAL_DTYPE)
        TYPED(lk_store)((uint16_t *)lk_address(view) + first, line, view->dtype, 1, count);
}

static void TYPED(run_parts)(void *context, int64_t begin, int64_t end) {
    const norm_job *job = context;
    int64_t lines = (job->elements + job->line - 1) / job->line;
    for (int64_t part = begin; part < end; part++) {
        real *buffers = ROW(job->buffers, part * BUFFERS), *sums = ROW(buffers, FIRST_SUM);
        wide *totals = (wide *)job->totals + part * 2 * job->pitch;
        int64_t sum_count = job->sums ? 2 * job->pitch : 0;
        memset(totals, 0, (size_t)sum_count * sizeof *totals);
        int64_t line = lines * part / job->parts, last = lines * (part + 1) / job->parts;
        while (line < last) {
            memset(sums, 0, (size_t)sum_count * sizeof *sums);
            for (int64_t stop = lk_least(line + LINES_PER_SUM, last); line < stop; line++)
                job->function(job, buffers, line * job->line,
                              lk_least(job->line, job->elements - line * job->line));
#pragma omp simd
            for (int64_t i = 0; i < sum_count; i++)
                totals[i] += sums[i];
        }
    }
}

/* Repeats the tables' first values, and runs `function` on every line. */
static void TYPED(run)(norm_job *job, int tables, line_function *function) {
    for (int table = 0; table < tables; table++)
        for (int64_t done = job->channels; done < job->line; done *= 2)
            memcpy(ROW(job->tables, table) + done, ROW(job->tables, table),
                   (size_t)lk_least(done, job->line - done) * sizeof(real));
    job->function = function;
    lk_cpu_parallel(job->parts, job->elements / job->parts, TYPED(run_parts), job);
}

static wide TYPED(total)(const norm_job *job, int which, int64_t channel) {
    wide total = 0;
    for (int64_t part = 0; part < job->parts; part++)
        for (int64_t i = channel; i < job->line; i += job->channels)
            total += ((wide *)job->totals)[(part * 2 + which) * job->pitch + i];
    return total;
}

static void TYPED(moments_line)(const norm_job *job, void *buffers, int64_t first, int64_t count) {
    const real *x = TYPED(read_line)(job->in, ROW(buffers, X), first, count);
    const real *guess = ROW(job->tables, MEAN);
    real *sum = ROW(buffers, FIRST_SUM), *squares = ROW(buffers, SECOND_SUM);
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
        real deviation = x[i] - guess[i];
        sum[i] += deviation;
        squares[i] += deviation * deviation;
    }
}

/* The mean of a few values: deviations from it can be squared and summed without cancellation. */
static void TYPED(guess_means)(const norm_job *job) {
    int64_t values = job->in->shape[0], samples = lk_least(SAMPLES, values);
    real *guess = ROW(job->tables, MEAN);
    memset(guess, 0, (size_t)job->channels * sizeof *guess);
    for (int64_t sample = 0; sample < samples; sample++) {
        int64_t first = (values - 1) * (sample + 1) / samples * job->channels;
        const real *x = TYPED(read_line)(job->in, ROW(job->buffers, X), first, job->channels);
        for (int64_t c = 0; c < job->channels; c++)
            guess[c] += (x[c] - guess[c]) / (real)(sample + 1);
    }
}

/* moments [LK_MOMENTS, channels] */
static void TYPED(measure)(norm_job *job, real *moments) {
    job->sums = true;
    TYPED(guess_means)(job);
    TYPED(run)(job, MEAN + 1, TYPED(moments_line));
    job->sums = false;
    const real *guess = ROW(job->tables, MEAN);
    wide count = (wide)job->in->shape[0];
    for (int64_t c = 0; c < job->channels; c++) {
        wide sum = TYPED(total)(job, 0, c), shift = count > 0 ? sum / count : 0;
        wide squares = TYPED(total)(job, 1, c) - sum * shift;
        moments[LK_MOMENT_COUNT * job->channels + c] = (real)count;
        moments[LK_MOMENT_MEAN * job->channels + c] = (real)(guess[c] + shift);
        moments[LK_MOMENT_SQUARED_DEVIATIONS * job->channels + c] = squares < 0 ? 0 : (real)squares;
    }
}

static lk_fault TYPED(moments)(const lk_call *call) {
    norm_job job;
    if (prepare(&job, call, sizeof(real), sizeof(wide)))
        return LK_NO_SCRATCH;
    real *all = lk_address(&call->arg[0]);
    int64_t part = ((const lk_batch_norm_params *)call->params)->part;
    memset(all, 0, (size_t)lk_view_count(&call->arg[0]) * sizeof *all);
    TYPED(measure)(&job, all + part * LK_MOMENTS * job.channels);
    return NULL;
}

/* The two may begin at the same address. */
static void TYPED(merge)(real *statistics, const real *moments, int64_t parts, int64_t channels) {
    for (int64_t c = 0; c < channels; c++) {
        wide count = 0, mean = 0, squares = 0;
        for (int64_t part = 0; part < parts; part++) {
            const real *own = moments + part * LK_MOMENTS * channels + c;
            wide added = own[LK_MOMENT_COUNT * channels];
            if (added == 0)
                continue;
            wide gap = own[LK_MOMENT_MEAN * channels] - mean, share = added / (count + added);
            squares += own[LK_MOMENT_SQUARED_DEVIATIONS * channels] + gap * gap * count * share;
            mean += gap * share;
            count += added;
        }
        real *result = statistics + c;
        result[LK_BATCH_COUNT * channels] = (real)count;
        result[LK_BATCH_MEAN * channels] = (real)mean;
        result[LK_BATCH_VARIANCE * channels] = (real)(squares / (count > 0 ? count : 1));
        result[LK_BATCH_UNBIASED * channels] = (real)(squares / (count > 1 ? count - 1 : 1));
    }
}

static wide TYPED(inverse_deviation)(const norm_job *job, real variance) {
    return 1 / sqrt((wide)variance + job->epsilon);
}

/* Sets the tables for (x - mean) * scale + bias. */
static void TYPED(set_affine)(const norm_job *job, const real *mean, const real *variance) {
    size_t bytes = (size_t)job->channels * sizeof(real);
    memcpy(ROW(job->tables, MEAN), mean, bytes);
    memcpy(ROW(job->tables, BIAS), lk_address(&job->in[ARG_BIAS]), bytes);
    const real *weight = lk_address(&job->in[ARG_WEIGHT]);
    for (int64_t c = 0; c < job->channels; c++)
        ROW(job->tables, SCALE)[c] = (real)(weight[c] * TYPED(inverse_deviation)(job, variance[c]));
}

static void TYPED(normalize_line)(const norm_job *job, void *buffers, int64_t first,
                                  int64_t count) {
    const real *x = TYPED(read_line)(job->in, ROW(buffers, X), first, count);
    const real *residual = TYPED(read_line)(job->in + ARG_OTHER, ROW(buffers, OTHER), first, count);
    const real *mean = ROW(job->tables, MEAN), *scale = ROW(job->tables, SCALE);
    const real *bias = ROW(job->tables, BIAS), least = job->relu ? 0 : -INFINITY;
    real *y = TYPED(open_line)(job->out, ROW(buffers, OUT), first);
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
        real value = (x[i] - mean[i]) * scale[i] + bias[i];
        if (residual)
            value += residual[i];
        y[i] = value < least ? least : value;
    }
    TYPED(close_line)(job->out, y, first, count);
}

static lk_fault TYPED(evaluate)(const lk_call *call) {
    norm_job job;
    if (prepare(&job, call, sizeof(real), sizeof(wide)))
        return LK_NO_SCRATCH;
    TYPED(set_affine)(&job, lk_address(&job.in[ARG_MEAN]), lk_address(&job.in[ARG_VARIANCE]));
    TYPED(run)(&job, BIAS + 1, TYPED(normalize_line));
    return NULL;
}

static void TYPED(observe)(const lk_view *view, const real *values, int64_t channels, double rows) {
    if (!view->buffer)
        return;
    float *seen = lk_address(view);
    for (int64_t c = 0; c < channels; c++)
        seen[c] += (float)rows * (float)values[c];
    seen[channels] += (float)rows;
}

static lk_fault TYPED(train)(const lk_call *call) {
    norm_job job;
    if (prepare(&job, call, sizeof(real), sizeof(wide)))
        return LK_NO_SCRATCH;
    int64_t channels = job.channels;
    const lk_view *moments = &job.in[ARG_MOMENTS];
    real *statistics = lk_address(&call->arg[OUT_STATISTICS]);
    if (moments->buffer) {
        TYPED(merge)(statistics, lk_address(moments), moments->shape[0], channels);
    } else {
        TYPED(measure)(&job, statistics);
        TYPED(merge)(statistics, statistics, 1, channels);
    }
    const real *mean = statistics + LK_BATCH_MEAN * channels;
    const real *unbiased = statistics + LK_BATCH_UNBIASED * channels;
    double rows = ((const lk_batch_norm_params *)call->params)->rows;
    TYPED(observe)(&call->arg[OUT_SEEN_MEAN], mean, channels, rows);
    TYPED(observe)(&call->arg[OUT_SEEN_VARIANCE], unbiased, channels, rows);
    TYPED(set_affine)(&job, mean, statistics + LK_BATCH_VARIANCE * channels);
    TYPED(run)(&job, BIAS + 1, TYPED(normalize_line));
    return NULL;
}

static void TYPED(sums_line)(const norm_job *job, void *buffers, int64_t first, int64_t count) {
    const real *x = TYPED(read_line)(job->in, ROW(buffers, X), first, count);
    const real *dy = TYPED(read_line)(job->in + ARG_OTHER, ROW(buffers, OTHER), first, count);
    const real *y = TYPED(read_line)(job->in + ARG_Y, ROW(buffers, Y), first, count);
    const real *mean = ROW(job->tables, MEAN), *scale = ROW(job->tables, SCALE);
    const real *bias = ROW(job->tables, BIAS);
    real *sum = ROW(buffers, FIRST_SUM), *products = ROW(buffers, SECOND_SUM);
    bool masks = job->relu && !y;
    if (y) {
        real *passed = TYPED(open_line)(job->out + OUT_PASSED, ROW(buffers, OUT), first);
        const real *more = TYPED(read_line)(job->in + ARG_MORE_DY, passed, first, count);
        if (more) {
#pragma omp simd
            for (int64_t i = 0; i < count; i++)
                passed[i] = dy[i] + more[i];
            dy = passed;
        }
#pragma omp simd
        for (int64_t i = 0; i < count; i++) {
            real g = dy[i];
            passed[i] = y[i] <= 0 ? 0 : g;
        }
        TYPED(close_line)(job->out + OUT_PASSED, passed, first, count);
        dy = passed;
    }
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
        real deviation = x[i] - mean[i], g = dy[i];
        g = masks & (deviation * scale[i] + bias[i] <= 0) ? 0 : g;
        sum[i] += g;
        products[i] += g * deviation;
    }
}

static void TYPED(add_to)(const lk_view *view, const real *terms, int64_t channels) {
    for (int64_t c = 0; view->buffer && c < channels; c++)
        ((real *)lk_address(view))[c] += terms[c];
}

static void TYPED(sum_gradients)(norm_job *job, real *sums, const real *variance) {
    job->sums = true;
    TYPED(run)(job, BIAS + 1, TYPED(sums_line));
    job->sums = false;
    for (int64_t c = 0; c < job->channels; c++) {
        wide products = TYPED(total)(job, 1, c);
        sums[c] = (real)TYPED(total)(job, 0, c);
        sums[job->channels + c] = (real)(products * TYPED(inverse_deviation)(job, variance[c]));
    }
    TYPED(add_to)(job->out + OUT_DBIAS, sums, job->channels);
    TYPED(add_to)(job->out + OUT_DWEIGHT, sums + job->channels, job->channels);
}

static void TYPED(gradient_line)(const norm_job *job, void *buffers, int64_t first, int64_t count) {
    const real *x = TYPED(read_line)(job->in, ROW(buffers, X), first, count);
    const lk_view *passed = job->out + OUT_PASSED;
    const lk_view *upstream = passed->buffer ? passed : job->in + ARG_OTHER;
    const real *dy = TYPED(read_line)(upstream, ROW(buffers, OTHER), first, count);
    const real *mean = ROW(job->tables, MEAN), *scale = ROW(job->tables, SCALE);
    const real *bias = ROW(job->tables, BIAS), *slope = ROW(job->tables, SLOPE);
    const real *offset = ROW(job->tables, OFFSET);
    real *dx = TYPED(open_line)(job->out, ROW(buffers, OUT), first);
    bool masks = job->relu && !passed->buffer;
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
        real deviation = x[i] - mean[i], g = dy[i];
        g = masks & (deviation * scale[i] + bias[i] <= 0) ? 0 : g;
        dx[i] = (g - (deviation * slope[i] + offset[i])) * scale[i];
    }
    TYPED(close_line)(job->out, dx, first, count);
}

static lk_fault TYPED(gradient)(const lk_call *call) {
    norm_job storage, *job = &storage;
    if (prepare(job, call, sizeof(real), sizeof(wide)))
        return LK_NO_SCRATCH;
    const real *statistics = lk_address(&job->in[ARG_STATISTICS]);
    const real *count = statistics + LK_BATCH_COUNT * job->channels;
    const real *variance = statistics + LK_BATCH_VARIANCE * job->channels;
    real *sums = lk_address(&call->arg[OUT_SUMS]);
    TYPED(set_affine)(job, statistics + LK_BATCH_MEAN * job->channels, variance);
    if (!((const lk_batch_norm_params *)call->params)->summed)
        TYPED(sum_gradients)(job, sums, variance);
    if (!call->arg[OUT_DX].buffer)
        return NULL;
    for (int64_t c = 0; c < job->channels; c++) {
        wide slope = sums[job->channels + c] * TYPED(inverse_deviation)(job, variance[c]);
        ROW(job->tables, SLOPE)[c] = (real)(slope / count[c]);
        ROW(job->tables, OFFSET)[c] = sums[c] / count[c];
    }
    TYPED(run)(job, TABLES, TYPED(gradient_line));
    return NULL;
}

#undef ROW
