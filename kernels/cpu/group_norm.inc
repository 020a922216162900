/* The body of group_norm.c, for each float type. */

/* `count` elements of each argument, with the tables and two of the totals beside them. */
typedef struct {
    const real *x, *dy, *table[TABLES];
    real *out;
    wide *first, *second;
    int64_t count;
    lk_activation activation;
} TYPED(line);

/* The totals are wide enough for the variance to be their difference. */
LK_INLINE void TYPED(sum_moments)(TYPED(line) l) {
#pragma omp simd
    for (int64_t i = 0; i < l.count; i++) {
        l.first[i] += l.x[i];
        l.second[i] += (wide)l.x[i] * l.x[i];
    }
}

LK_INLINE void TYPED(normalize)(TYPED(line) l, lk_activation activation) {
    for (int64_t i = 0; i < l.count; i++) {
        real z = (l.x[i] - l.table[MEAN][i]) * l.table[SCALE][i] + l.table[BIAS][i];
        l.out[i] = activation ? activated((float)z, activation, &(float){0}) : z;
    }
}

/* Leaves the gradient of the activation's input in `out`. */
LK_INLINE void TYPED(sum_gradients)(TYPED(line) l, lk_activation activation) {
#pragma GCC ivdep
    for (int64_t i = 0; i < l.count; i++) {
        real centred = l.x[i] - l.table[MEAN][i];
        float slope = 1;
        if (activation)
            activated((float)(centred * l.table[SCALE][i] + l.table[BIAS][i]), activation, &slope);
        real g = l.out[i] = l.dy[i] * slope;
        l.first[i] += g * centred;
        l.second[i] += g;
    }
}

LK_INLINE void TYPED(finish_gradient)(TYPED(line) l) {
#pragma omp simd
    for (int64_t i = 0; i < l.count; i++)
        l.out[i] = l.out[i] * l.table[SCALE][i] - (l.x[i] - l.table[MEAN][i]) * l.table[SLOPE][i] -
                   l.table[OFFSET][i];
}

/* A loop for each activation, which only float32 has. */
#define WITH_ACTIVATION(function, l)                                                               \
    (REAL_DTYPE != LK_F32 || (l).activation == LK_IDENTITY ? function(l, LK_IDENTITY)              \
     : (l).activation == LK_RELU                           ? function(l, LK_RELU)                  \
                                                           : function(l, LK_GELU))

static void TYPED(pass)(const row_job *r, int64_t begin, int64_t end, bool sums) {
    const norm_job *job = r->job;
    TYPED(line) l = {.activation = job->params->activation};
    for (int table = 0; table < TABLES; table++)
        l.table[table] = (real *)r->tables + table * job->line;
    for (int64_t part = begin; part < end; part++) {
        l.first = (wide *)r->totals + 2 * part * job->line;
        l.second = l.first + job->line;
        if (sums)
            memset(l.first, 0, 2 * (size_t)job->line * sizeof(wide));
        int64_t last = part_start(job, part + 1);
        for (int64_t at = part_start(job, part); at < last; at += job->line) {
            int64_t offset = r->row * job->elements + at;
            l.count = lk_least(job->line, last - at);
            l.x = (real *)lk_address(job->x) + offset;
            l.out = (real *)lk_address(job->out) + offset;
            l.dy = job->dy ? (real *)lk_address(job->dy) + offset : NULL;
            if (l.dy)
                sums ? WITH_ACTIVATION(TYPED(sum_gradients), l) : TYPED(finish_gradient)(l);
            else
                sums ? TYPED(sum_moments)(l) : WITH_ACTIVATION(TYPED(normalize), l);
        }
    }
}

#undef WITH_ACTIVATION

static void TYPED(first_pass)(void *context, int64_t begin, int64_t end) {
    TYPED(pass)(context, begin, end, true);
}

static void TYPED(second_pass)(void *context, int64_t begin, int64_t end) {
    TYPED(pass)(context, begin, end, false);
}

/* One of a channel's two totals, over all parts. */
static wide TYPED(total_of)(const row_job *r, int which, int64_t channel) {
    const norm_job *job = r->job;
    wide total = 0;
    for (int64_t part = 0; part < job->parts; part++)
        for (int64_t i = channel; i < job->line; i += job->channels)
            total += ((wide *)r->totals)[(2 * part + which) * job->line + i];
    return total;
}

static void TYPED(set_table)(const row_job *r, int table, int64_t channel, wide value) {
    for (int64_t i = channel; i < r->job->line; i += r->job->channels)
        ((real *)r->tables)[table * r->job->line + i] = (real)value;
}

static real *TYPED(moments_of)(const row_job *r, int64_t group) {
    return lk_address_at(r->job->moments, 2 * (r->row * r->job->groups + group));
}

static void TYPED(find_moments)(const row_job *r, int64_t group) {
    int64_t width = r->job->channels / r->job->groups, count = r->job->elements / r->job->groups;
    wide sum = 0, squares = 0;
    for (int64_t channel = group * width; channel < (group + 1) * width; channel++) {
        sum += TYPED(total_of)(r, 0, channel);
        squares += TYPED(total_of)(r, 1, channel);
    }
    wide mean = sum / (wide)count, variance = fabs(squares / (wide)count - mean * mean);
    real *moments = TYPED(moments_of)(r, group);
    moments[0] = (real)mean;
    moments[1] = (real)(1 / sqrt(variance + r->job->params->epsilon));
}

static void TYPED(tabulate_moments)(const row_job *r, int64_t group) {
    int64_t width = r->job->channels / r->job->groups;
    const real *weight = lk_address(r->job->weight), *bias = lk_address(r->job->bias);
    const real *moments = TYPED(moments_of)(r, group);
    for (int64_t channel = group * width; channel < (group + 1) * width; channel++) {
        TYPED(set_table)(r, MEAN, channel, moments[0]);
        TYPED(set_table)(r, SCALE, channel, moments[1] * (weight ? weight[channel] : 1));
        TYPED(set_table)(r, BIAS, channel, bias ? bias[channel] : 0);
    }
}

/* Stores the row's `sums`, and works out what the group's moments give to dx. */
static void TYPED(tabulate_slopes)(const row_job *r, int64_t group) {
    const norm_job *job = r->job;
    int64_t width = job->channels / job->groups, count = job->elements / job->groups;
    const real *weight = lk_address(job->weight);
    real *dweight = lk_address_at(job->sums, r->row * job->channels);
    real *dbias = dweight + job->sums->shape[1] * job->channels;
    wide scale = TYPED(moments_of)(r, group)[1], slope = 0, offset = 0;
    for (int64_t channel = group * width; channel < (group + 1) * width; channel++) {
        dweight[channel] = (real)(TYPED(total_of)(r, 0, channel) * scale);
        dbias[channel] = (real)TYPED(total_of)(r, 1, channel);
        slope += dweight[channel] * (weight ? weight[channel] : 1);
        offset += dbias[channel] * (weight ? weight[channel] : 1);
    }
    for (int64_t channel = group * width; channel < (group + 1) * width; channel++) {
        TYPED(set_table)(r, SLOPE, channel, slope * scale * scale / (wide)count);
        TYPED(set_table)(r, OFFSET, channel, offset * scale / (wide)count);
    }
}

static void TYPED(normalize_rows)(void *context, int64_t begin, int64_t end) {
    norm_job *job = context;
    size_t totals = 2 * (size_t)(job->parts * job->line) * sizeof(wide);
    char *memory =
        lk_cpu_scratch(LK_SCRATCH_THREAD, totals + TABLES * (size_t)job->line * sizeof(real));
    if (!memory) {
        job->failed = true;
        return;
    }
    int64_t work = 2 * job->elements / job->parts;
    for (row_job r = {job, begin, memory + totals, memory}; r.row < end; r.row++) {
        for (int64_t group = 0; job->dy && group < job->groups; group++)
            TYPED(tabulate_moments)(&r, group);
        lk_cpu_parallel(job->parts, work, TYPED(first_pass), &r);
        for (int64_t group = 0; group < job->groups; group++) {
            if (job->dy) {
                TYPED(tabulate_slopes)(&r, group);
            } else {
                TYPED(find_moments)(&r, group);
                TYPED(tabulate_moments)(&r, group);
            }
        }
        lk_cpu_parallel(job->parts, work, TYPED(second_pass), &r);
    }
}
