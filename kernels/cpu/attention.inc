/* Attention for one compute type. Below, "size" and "time" are the padded ones. */

/* One thread's scratch space. Forward uses the first group alone. */
typedef struct {
    real *keys, *values; /* [time, size] */
    real *queries, *out; /* [PANEL, size]; the queries are scaled */
    real *columns;       /* [size, PANEL]: the queries transposed */
    real *weights;       /* [time, PANEL]: scores, and then attention weights */
    uint8_t *kept;       /* [time, PANEL] */

    real *dkeys, *dvalues, *dqueries, *dout, *dout_columns, *dweights;
    lookahead ahead;
} TYPED(workspace);

static bool TYPED(get_workspace)(attention_job *job, TYPED(workspace) * w) {
    int64_t head = job->padded_time * job->padded_size, panel = PANEL * job->padded_size;
    int64_t strip = job->padded_time * PANEL, half = 2 * head + 3 * panel + strip;
    real *memory = lk_cpu_scratch(LK_SCRATCH_THREAD, 2 * half * sizeof(real) + strip);
    if (!memory) {
        job->failed = true;
        return false;
    }
    w->keys = memory;
    w->values = w->keys + head;
    w->queries = w->values + head;
    w->out = w->queries + panel;
    w->columns = w->out + panel;
    w->weights = w->columns + panel;
    w->dkeys = w->keys + half;
    w->dvalues = w->values + half;
    w->dqueries = w->queries + half;
    w->dout = w->out + half;
    w->dout_columns = w->columns + half;
    w->dweights = w->weights + half;
    w->kept = (uint8_t *)(memory + 2 * half);
    return true;
}

/* c [rows, columns] = or += a [rows, depth] times b [depth, columns]. a's strides are given, and
 * the others are row-major. `rows` is a multiple of TILE_ROWS and `columns` of PANEL. */
static inline __attribute__((always_inline)) void TYPED(product)(lookahead *ahead, real *c,
                                                                 const real *a, int64_t a_row,
                                                                 int64_t a_step, const real *b,
                                                                 int64_t rows, int64_t columns,
                                                                 int64_t depth, bool accumulate) {
    if (sizeof(real) == 4) {
        for (int64_t i = 0; i < rows; i += TILE_ROWS) {
            prefetch_rows(ahead);
            for (int64_t j = 0; j < columns; j += PANEL)
                vector_tile((float *)(c + i * columns + j), columns, (const float *)(a + i * a_row),
                            a_row, a_step, (const float *)(b + j), columns, depth, accumulate);
        }
        return;
    }
    if (!accumulate)
        memset(c, 0, rows * columns * sizeof(real));
    for (int64_t i = 0; i < rows; i++)
        for (int64_t k = 0; k < depth; k++)
            for (int64_t j = 0; j < columns; j++)
                c[i * columns + j] += a[i * a_row + k * a_step] * b[k * columns + j];
}

/* scores [keys, PANEL] = rows [keys, size] times columns [size, PANEL] */
static void TYPED(score)(const attention_job *job, lookahead *ahead, real *scores, const real *rows,
                         const real *columns, int64_t keys) {
    TYPED(product)
    (ahead, scores, rows, job->padded_size, 1, columns, keys, PANEL, job->size, false);
}

/* panel [PANEL, size] += the transpose of weights [keys, PANEL] times rows [keys, size] */
static void TYPED(mix_into_panel)(const attention_job *job, lookahead *ahead, real *panel,
                                  const real *weights, const real *rows, int64_t keys) {
    TYPED(product)(ahead, panel, weights, 1, PANEL, rows, PANEL, job->padded_size, keys, true);
}

/* rows [keys, size] += weights [keys, PANEL] times panel [PANEL, size] */
static void TYPED(mix_into_rows)(const attention_job *job, lookahead *ahead, real *rows,
                                 const real *weights, const real *panel, int64_t keys) {
    TYPED(product)(ahead, rows, weights, PANEL, 1, panel, keys, job->padded_size, PANEL, true);
}

/* Copies `count` positions of a head, from `first` on, into rows [count, size]. */
static void TYPED(gather)(const attention_job *job, real *rows, const lk_view *view, int part,
                          int64_t head, int64_t first, int64_t count) {
    int64_t present = lk_least(count, job->time - first), size = job->size;
    int64_t stride = view->stride[1] * lk_element_size(view->dtype);
    if (present < count || size < job->padded_size)
        memset(rows, 0, count * job->padded_size * sizeof(real));
    const char *from = head_row(job, view, part, head, first);
    for (int64_t i = 0; i < present; i++)
        TYPED(lk_load)(rows + i * job->padded_size, from + i * stride, view->dtype, 1, size);
}

static void TYPED(scatter)(const attention_job *job, const real *rows, const lk_view *view,
                           int part, int64_t head, int64_t first, int64_t count) {
    int64_t stride = view->stride[1] * lk_element_size(view->dtype);
    char *to = head_row(job, view, part, head, first);
    for (int64_t i = 0; i < lk_least(count, job->time - first); i++)
        TYPED(lk_store)(to + i * stride, rows + i * job->padded_size, view->dtype, 1, job->size);
}

static void TYPED(multiply)(real *values, int64_t count, real factor) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        values[i] *= factor;
}

static void TYPED(transpose)(const attention_job *job, real *columns, const real *panel) {
    int64_t size = job->padded_size;
    for (int query = 0; query < PANEL; query++)
        for (int64_t i = 0; i < size; i++)
            columns[i * PANEL + query] = panel[query * size + i];
}

static void TYPED(gather_queries)(const attention_job *job, const TYPED(workspace) * w,
                                  int64_t head, int64_t first) {
    TYPED(gather)(job, w->queries, job->qkv, QUERY, head, first, PANEL);
    TYPED(multiply)(w->queries, PANEL * job->padded_size, 1 / sqrt((real)job->size));
    TYPED(transpose)(job, w->columns, w->queries);
}

/* Hides later keys and padding. Both lie within the last PANEL keys visited, whose scores these
 * are. */
static void TYPED(mask)(const attention_job *job, real *scores, int64_t first) {
    int64_t first_key = visible_keys(job, first) - PANEL;
    for (int key = 0; key < PANEL; key++) {
        int hidden = first_key + key >= job->time ? PANEL : job->params->causal ? key : 0;
#pragma omp simd
        for (int query = 0; query < PANEL; query++)
            scores[key * PANEL + query] = query < hidden ? -INFINITY : scores[key * PANEL + query];
    }
}

static inline real TYPED(exponential)(real x) {
    return sizeof(real) == 4 ? lk_bounded_exp(x) : exp(x);
}

/* Replaces scores by exp(score - greatest), and gives each query's greatest score and its sum. */
static void TYPED(exponentiate)(real *restrict scores, int64_t keys, real *restrict greatest,
                                real *restrict sum) {
    for (int query = 0; query < PANEL; query++) {
        greatest[query] = -INFINITY;
        sum[query] = 0;
    }
    for (const real *row = scores; row < scores + keys * PANEL; row += PANEL) {
#pragma omp simd
        for (int query = 0; query < PANEL; query++)
            greatest[query] = row[query] > greatest[query] ? row[query] : greatest[query];
    }
    for (real *row = scores; row < scores + keys * PANEL; row += PANEL) {
#pragma omp simd
        for (int query = 0; query < PANEL; query++) {
            row[query] = TYPED(exponential)(row[query] - greatest[query]);
            sum[query] += row[query];
        }
    }
}

static void TYPED(drop)(const attention_job *job, real *values, const uint8_t *kept, int64_t keys) {
    real factor = 1 / (1 - job->params->dropout.rate);
#pragma omp simd
    for (int64_t i = 0; i < keys * PANEL; i++)
        values[i] *= kept[i] ? factor : 0;
}

static void TYPED(forward_panel)(const attention_job *job, TYPED(workspace) * w, int64_t head,
                                 int64_t first) {
    int64_t keys = visible_keys(job, first), size = job->padded_size;
    real greatest[PANEL], sum[PANEL];
    TYPED(gather_queries)(job, w, head, first);
    TYPED(score)(job, &w->ahead, w->weights, w->keys, w->columns, keys);
    TYPED(mask)(job, w->weights + (keys - PANEL) * PANEL, first);
    TYPED(exponentiate)(w->weights, keys, greatest, sum);
    if (job->params->dropout.rate > 0) {
        draw_dropout(job, head, first, 0, keys, w->kept);
        TYPED(drop)(job, w->weights, w->kept, keys);
    }
    memset(w->out, 0, PANEL * size * sizeof(real));
    for (int64_t key = 0; key < keys; key += KEY_BLOCK) {
        const real *weights = w->weights + key * PANEL, *values = w->values + key * size;
        TYPED(mix_into_panel)
        (job, &w->ahead, w->out, weights, values, lk_least(KEY_BLOCK, keys - key));
    }
    real *log_sum = (real *)lk_address(job->log_sum) + head * job->time + first;
    for (int query = 0; query < lk_least(PANEL, job->time - first); query++) {
        TYPED(multiply)(w->out + query * size, size, 1 / sum[query]);
        log_sum[query] = greatest[query] + log(sum[query]);
    }
    TYPED(scatter)(job, w->out, job->out, 0, head, first, PANEL);
}

static void TYPED(forward_heads)(void *context, int64_t begin, int64_t end) {
    attention_job *job = context;
    TYPED(workspace) w;
    if (!TYPED(get_workspace)(job, &w))
        return;
    for (int64_t head = begin; head < end; head++) {
        w.ahead = look_at_head(job, head + 1, end);
        TYPED(gather)(job, w.keys, job->qkv, KEY, head, 0, job->padded_time);
        TYPED(gather)(job, w.values, job->qkv, VALUE, head, 0, job->padded_time);
        for (int64_t first = 0; first < job->time; first += PANEL)
            TYPED(forward_panel)(job, &w, head, first);
    }
}

/* Turns scores into weights, and the weights' gradient into the scores'. `mean` is each query's
 * weighted mean of the weights' gradient. */
static void TYPED(softmax_backward)(real *restrict weights, real *restrict dweights, int64_t keys,
                                    const real *restrict log_sum, const real *restrict mean) {
    for (int64_t row = 0; row < keys * PANEL; row += PANEL) {
#pragma omp simd
        for (int query = 0; query < PANEL; query++) {
            real weight = TYPED(exponential)(weights[row + query] - log_sum[query]);
            weights[row + query] = weight;
            dweights[row + query] = weight * (dweights[row + query] - mean[query]);
        }
    }
}

static void TYPED(backward_panel)(const attention_job *job, TYPED(workspace) * w, int64_t head,
                                  int64_t first) {
    int64_t visible = visible_keys(job, first), size = job->padded_size;
    bool dropout = job->params->dropout.rate > 0;
    TYPED(gather_queries)(job, w, head, first);
    TYPED(gather)(job, w->out, job->out, 0, head, first, PANEL);
    TYPED(gather)(job, w->dout, job->dout, 0, head, first, PANEL);
    TYPED(transpose)(job, w->dout_columns, w->dout);
    real log_sum[PANEL] = {0}, mean[PANEL] = {0};
    for (int query = 0; query < lk_least(PANEL, job->time - first); query++) {
        real dot = 0;
#pragma omp simd reduction(+ : dot)
        for (int64_t i = query * size; i < (query + 1) * size; i++)
            dot += w->out[i] * w->dout[i];
        mean[query] = dot;
        log_sum[query] = ((real *)lk_address(job->log_sum))[head * job->time + first + query];
    }

    memset(w->dqueries, 0, PANEL * size * sizeof(real));
    for (int64_t key = 0; key < visible; key += KEY_BLOCK) {
        int64_t keys = lk_least(KEY_BLOCK, visible - key), offset = key * size;
        TYPED(score)(job, &w->ahead, w->weights, w->keys + offset, w->columns, keys);
        if (key + keys == visible)
            TYPED(mask)(job, w->weights + (keys - PANEL) * PANEL, first);
        TYPED(score)(job, &w->ahead, w->dweights, w->values + offset, w->dout_columns, keys);
        if (dropout) {
            draw_dropout(job, head, first, key, keys, w->kept);
            TYPED(drop)(job, w->dweights, w->kept, keys);
        }
        TYPED(softmax_backward)(w->weights, w->dweights, keys, log_sum, mean);
        if (dropout)
            TYPED(drop)(job, w->weights, w->kept, keys);
        TYPED(mix_into_rows)(job, &w->ahead, w->dvalues + offset, w->weights, w->dout, keys);
        TYPED(mix_into_rows)(job, &w->ahead, w->dkeys + offset, w->dweights, w->queries, keys);
        TYPED(mix_into_panel)(job, &w->ahead, w->dqueries, w->dweights, w->keys + offset, keys);
    }
    TYPED(multiply)(w->dqueries, PANEL * size, 1 / sqrt((real)job->size));
    TYPED(scatter)(job, w->dqueries, job->dqkv, QUERY, head, first, PANEL);
}

static void TYPED(backward_heads)(void *context, int64_t begin, int64_t end) {
    attention_job *job = context;
    TYPED(workspace) w;
    if (!TYPED(get_workspace)(job, &w))
        return;
    for (int64_t head = begin; head < end; head++) {
        w.ahead = look_at_head(job, head + 1, end);
        TYPED(gather)(job, w.keys, job->qkv, KEY, head, 0, job->padded_time);
        TYPED(gather)(job, w.values, job->qkv, VALUE, head, 0, job->padded_time);
        memset(w.dkeys, 0, job->padded_time * job->padded_size * sizeof(real));
        memset(w.dvalues, 0, job->padded_time * job->padded_size * sizeof(real));
        for (int64_t first = 0; first < job->time; first += PANEL)
            TYPED(backward_panel)(job, &w, head, first);
        TYPED(scatter)(job, w.dkeys, job->dqkv, KEY, head, 0, job->time);
        TYPED(scatter)(job, w.dvalues, job->dqkv, VALUE, head, 0, job->time);
    }
}
