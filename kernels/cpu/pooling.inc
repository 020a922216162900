/* The bodies of pooling.c, for each float type. */

static void TYPED(gather_maxima)(void *context, int64_t begin, int64_t end) {
    const pool_job *job = context;
    const lk_view *arg = job->call->arg;
    int64_t channels = arg[0].shape[2];
    for (int64_t at = begin; at < end; at++) {
        lk_box b = box_for(job, at);
        real *y = (real *)lk_address(&arg[0]) + at * channels;
        int32_t *source = arg[1].buffer ? (int32_t *)lk_address(&arg[1]) + at * channels : NULL;
        bool first = true;
        FOR_EACH_PLACE (place, b) {
            const real *x = (real *)lk_address(&arg[2]) + (b.image_start + place) * channels;
#pragma omp simd
            for (int64_t c = 0; c < channels; c++) {
                bool wins = first | ((y[c] == y[c]) & !(x[c] <= y[c]));
                y[c] = wins ? x[c] : y[c];
                if (source)
                    source[c] = wins ? place : source[c];
            }
            first = false;
        }
    }
}

static void TYPED(gather_chosen)(void *context, int64_t begin, int64_t end) {
    const pool_job *job = context;
    const lk_view *arg = job->call->arg;
    int64_t channels = arg[0].shape[2];
    for (int64_t at = begin; at < end; at++) {
        lk_box b = box_for(job, at);
        int32_t own_place = (int32_t)(at % arg[0].shape[1]);
        real *dx = (real *)lk_address(&arg[0]) + at * channels;
        for (int64_t c = 0; c < channels; c++)
            dx[c] = 0;
        FOR_EACH_PLACE (place, b) {
            int64_t start = (b.image_start + place) * channels;
            const real *dy = (real *)lk_address(&arg[1]) + start;
            const int32_t *source = (int32_t *)lk_address(&arg[2]) + start;
#pragma omp simd
            for (int64_t c = 0; c < channels; c++)
                dx[c] += source[c] == own_place ? dy[c] : 0;
        }
    }
}

static void TYPED(gather_sums)(void *context, int64_t begin, int64_t end) {
    enum { BLOCK = 64 };
    const pool_job *job = context;
    const lk_view *arg = job->call->arg;
    double scale = ((const lk_pool_params *)job->call->params)->scale;
    int64_t channels = arg[0].shape[2];
    for (int64_t at = begin; at < end; at++) {
        lk_box b = box_for(job, at);
        for (int64_t first = 0; first < channels; first += BLOCK) {
            int64_t count = lk_least(BLOCK, channels - first);
            wide sum[BLOCK] = {0};
            FOR_EACH_PLACE (place, b) {
                const real *x = (real *)lk_address(&arg[1]) + (b.image_start + place) * channels;
#pragma omp simd
                for (int64_t c = 0; c < count; c++)
                    sum[c] += x[first + c];
            }
            real *y = (real *)lk_address(&arg[0]) + at * channels + first;
            for (int64_t c = 0; c < count; c++)
                y[c] = (real)(sum[c] * scale);
        }
    }
}
