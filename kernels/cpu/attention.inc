/* Attention for one compute type. Below, sizes and numbers of keys are the padded ones. */

/* One thread's scratch space. Forward uses the first group alone. */
typedef struct {
    real *keys, *values; /* [keys, size] and [keys, value size] */
    real *queries, *out; /* [PANEL, size] and [PANEL, value size]; the queries are scaled */
    real *columns;       /* [size, PANEL]: the queries transposed */
    real *weights;       /* [keys, PANEL]: scores, and then attention weights */
    uint8_t *kept;       /* [keys, PANEL] */

    real *dkeys, *dvalues, *dqueries, *dout, *dout_columns, *dweights;
    lookahead ahead;
    /* Some operand is huge or not finite, so a hidden pair's weight of 0 would not cancel it.
     * Such a weight is then -0, which tells it from one that underflowed or was dropped. */
    bool careful;
} TYPED(workspace);

static bool TYPED(get_workspace)(attention_job *job, TYPED(workspace) * w) {
    int64_t keys = round_up(job->keys, PANEL), strip = keys * PANEL;
    int64_t panel =
        PANEL * round_up(job->size > job->value_size ? job->size : job->value_size, PANEL);
    int64_t half = keys * (job->padded_size + job->padded_value_size) + 3 * panel + strip;
    real *memory = lk_cpu_scratch(LK_SCRATCH_THREAD, 2 * half * sizeof(real) + strip);
    if (!memory) {
        job->failed = true;
        return false;
    }
    *w = (TYPED(workspace)){.keys = memory};
    w->values = w->keys + keys * job->padded_size;
    w->queries = w->values + keys * job->padded_value_size;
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
 * the others are row-major. `rows` is a multiple of TILE_ROWS and `columns` of PANEL. If `careful`,
 * a -0 in `a` cancels whatever it meets. */
static inline __attribute__((always_inline)) void TYPED(product)(
    lookahead *ahead, real *c, const real *a, int64_t a_row, int64_t a_step, const real *b,
    int64_t rows, int64_t columns, int64_t depth, bool accumulate, bool careful) {
    if (sizeof(real) == 4 && !careful) {
        for (int64_t i = 0; i < rows; i += TILE_ROWS) {
            prefetch_rows(ahead);
            float *to = (float *)(c + i * columns);
            const float *from = (const float *)(a + i * a_row);
            int64_t j = 0;
            for (; j + MOST_VECTORS * LK_LANES <= columns; j += MOST_VECTORS * LK_LANES)
                vector_tile(MOST_VECTORS, to + j, columns, from, a_row, a_step,
                            (const float *)(b + j), columns, depth, accumulate);
            if (MOST_VECTORS * LK_LANES > PANEL && j < columns)
                vector_tile(PANEL / LK_LANES, to + j, columns, from, a_row, a_step,
                            (const float *)(b + j), columns, depth, accumulate);
        }
        return;
    }
    if (!accumulate)
        memset(c, 0, rows * columns * sizeof(real));
    for (int64_t i = 0; i < rows; i++) {
        for (int64_t k = 0; k < depth; k++) {
            real factor = a[i * a_row + k * a_step];
            if (careful && factor == 0 && signbit(factor))
                continue;
#pragma omp simd
            for (int64_t j = 0; j < columns; j++)
                c[i * columns + j] += factor * b[k * columns + j];
        }
    }
}

/* scores [keys, PANEL] = rows [keys, size] times columns [size, PANEL]. This `size` is unpadded. */
static void TYPED(score)(TYPED(workspace) * w, real *scores, const real *rows, const real *columns,
                         int64_t keys, int64_t size) {
    TYPED(product)
    (&w->ahead, scores, rows, round_up(size, PANEL), 1, columns, keys, PANEL, size, false, false);
}

/* panel [lanes, size] += the transpose of weights [keys, PANEL] times rows [keys, size] */
static void TYPED(mix_into_panel)(TYPED(workspace) * w, real *panel, int lanes, const real *weights,
                                  const real *rows, int64_t keys, int64_t size) {
    TYPED(product)
    (&w->ahead, panel, weights, 1, PANEL, rows, round_up(lanes, TILE_ROWS), size, keys, true,
     w->careful);
}

/* rows [keys, size] += weights [keys, PANEL] times panel [PANEL, size] */
static void TYPED(mix_into_rows)(TYPED(workspace) * w, real *rows, const real *weights,
                                 const real *panel, int64_t keys, int64_t size) {
    TYPED(product)(&w->ahead, rows, weights, PANEL, 1, panel, keys, size, PANEL, true, w->careful);
}

/* Whether no dot product of these values with others that pass can overflow or be NaN. `count` is
 * a multiple of TILE_ROWS * PANEL. */
static bool TYPED(is_tame)(const real *values, int64_t count) {
    enum { WIDTH = 2 * PANEL };
    real squares[WIDTH] = {0}, total = 0;
    for (int64_t first = 0; first < count; first += WIDTH) {
        LK_UNROLLED
        for (int part = 0; part < WIDTH; part += LK_LANES) {
#pragma omp simd
            for (int i = part; i < part + LK_LANES; i++)
                squares[i] += values[first + i] * values[first + i];
        }
    }
#pragma omp simd reduction(+ : total)
    for (int i = 0; i < WIDTH; i++)
        total += squares[i];
    return total < 1e30;
}

/* A row is so short that a call to convert it would cost as much as the copy. */
LK_INLINE bool TYPED(copied)(void *to, const void *from, lk_dtype dtype, int64_t size) {
    if (dtype != LK_F32 || dtype != REAL_DTYPE || size % PANEL != 0)
        return false;
    for (int64_t i = 0; i < size / LK_LANES; i += 2) {
        lk_vector first = ((const lk_vector *)from)[i], second = ((const lk_vector *)from)[i + 1];
        ((lk_vector *)to)[i] = first, ((lk_vector *)to)[i + 1] = second;
    }
    return true;
}

LK_INLINE void TYPED(load_row)(real *to, const void *from, lk_dtype dtype, int64_t size) {
    if (!TYPED(copied)(to, from, dtype, size))
        TYPED(lk_load)(to, from, dtype, 1, size);
}

LK_INLINE void TYPED(store_row)(void *to, const real *from, lk_dtype dtype, int64_t size) {
    if (!TYPED(copied)(to, from, dtype, size))
        TYPED(lk_store)(to, from, dtype, 1, size);
}

/* Copies what the unit sees of k or v to the same positions in rows [keys, size], with zeros up to
 * whole tiles. Returns whether it is tame. */
static bool TYPED(gather_keys)(real *rows, const lk_view *view, const attention_unit *unit) {
    key_span seen = unit->seen, tiles = whole_tiles(seen);
    int64_t size = view->shape[3], padded = round_up(size, PANEL);
    int64_t count = (tiles.end - tiles.begin) * padded;
    if (count == 0)
        return true;
    if (count > (seen.end - seen.begin) * size)
        memset(rows + tiles.begin * padded, 0, count * sizeof(real));
    const char *from = row_at(view, unit->sample, 0, unit->key_head);
    int64_t stride = view->stride[1] * (int64_t)lk_element_size(view->dtype);
    for (int64_t key = seen.begin; key < seen.end; key++)
        TYPED(load_row)(rows + key * padded, from + key * stride, view->dtype, size);
    return TYPED(is_tame)(rows + tiles.begin * padded, count);
}

static void TYPED(scatter_keys)(const real *rows, const lk_view *view, const attention_unit *unit) {
    int64_t size = view->shape[3], padded = round_up(size, PANEL);
    char *to = row_at(view, unit->sample, 0, unit->key_head);
    int64_t stride = view->stride[1] * (int64_t)lk_element_size(view->dtype);
    for (int64_t key = 0; key < view->shape[1]; key++)
        TYPED(store_row)(to + key * stride, rows + key * padded, view->dtype, size);
}

/* Copies the panel's part of an array shaped as q or out into rows [PANEL, size]. */
static void TYPED(gather_panel)(real *rows, const lk_view *view, const query_panel *panel) {
    int64_t size = view->shape[3], padded = round_up(size, PANEL);
    if (panel->lanes < PANEL || size < padded)
        memset(rows, 0, PANEL * padded * sizeof(real));
    for (int lane = 0; lane < panel->lanes; lane++) {
        const char *from = row_at(view, panel->sample, panel->query[lane], panel->head[lane]);
        TYPED(load_row)(rows + lane * padded, from, view->dtype, size);
    }
}

static void TYPED(scatter_panel)(const real *rows, const lk_view *view, const query_panel *panel) {
    int64_t size = view->shape[3], padded = round_up(size, PANEL);
    for (int lane = 0; lane < panel->lanes; lane++) {
        char *to = row_at(view, panel->sample, panel->query[lane], panel->head[lane]);
        TYPED(store_row)(to, rows + lane * padded, view->dtype, size);
    }
}

static void TYPED(multiply)(real *values, int64_t count, real factor) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        values[i] *= factor;
}

/* From rows [PANEL, size] to columns [size, PANEL]. */
static void TYPED(transpose)(real *columns, const real *rows, int64_t size) {
    if (sizeof(real) == 4) {
        for (int lane = 0; lane < PANEL; lane += LK_LANES)
            for (int64_t i = 0; i < size; i += LK_LANES)
                lk_transpose_square((float *)(columns + i * PANEL + lane), PANEL,
                                    (const float *)(rows + lane * size + i), size);
        return;
    }
    for (int lane = 0; lane < PANEL; lane++)
        for (int64_t i = 0; i < size; i++)
            columns[i * PANEL + lane] = rows[lane * size + i];
}

static void TYPED(gather_queries)(const attention_job *job, const TYPED(workspace) * w,
                                  const query_panel *panel) {
    TYPED(gather_panel)(w->queries, &job->views.q, panel);
    TYPED(multiply)(w->queries, PANEL * job->padded_size, (real)job->params->scale);
    TYPED(transpose)(w->columns, w->queries, job->padded_size);
}

/* For at most KEY_BLOCK keys. */
static void TYPED(add_mask)(const attention_job *job, const query_panel *panel, real *scores,
                            int64_t first_key, int64_t keys) {
    const lk_view *mask = &job->views.mask;
    real rows[PANEL * KEY_BLOCK] = {0}, columns[KEY_BLOCK * PANEL];
    keys = lk_least(keys, job->keys - first_key);
    for (int lane = 0; lane < panel->lanes; lane++) {
        const void *from = lk_address_at(
            mask, panel->sample * mask->stride[0] + panel->head[lane] * mask->stride[1] +
                      panel->query[lane] * mask->stride[2] + first_key * mask->stride[3]);
        TYPED(lk_load)(rows + lane * KEY_BLOCK, from, mask->dtype, mask->stride[3], keys);
    }
    TYPED(transpose)(columns, rows, KEY_BLOCK);
#pragma omp simd
    for (int64_t i = 0; i < keys * PANEL; i++) {
        real sum = scores[i] + columns[i];
        scores[i] = columns[i] == -INFINITY ? -INFINITY : sum;
    }
}

/* The panel's scores for at most KEY_BLOCK keys, with -infinity for each hidden pair. */
static void TYPED(masked_scores)(const attention_job *job, TYPED(workspace) * w,
                                 const query_panel *panel, real *restrict scores, int32_t first_key,
                                 int32_t keys) {
    TYPED(score)(w, scores, w->keys + first_key * job->padded_size, w->columns, keys, job->size);
    if (job->views.mask.buffer)
        TYPED(add_mask)(job, panel, scores, first_key, keys);
    for (int32_t key = first_key; key < first_key + keys; key++) {
        if (key >= panel->common.begin && key < panel->common.end) {
            key = panel->common.end - 1;
            continue;
        }
        real *row = scores + (int64_t)(key - first_key) * PANEL;
#pragma omp simd
        for (int lane = 0; lane < PANEL; lane++)
            row[lane] =
                (key < panel->begin[lane]) | (key >= panel->end[lane]) ? -INFINITY : row[lane];
    }
}

static inline real TYPED(exponential)(real x) {
    return sizeof(real) == 4 ? lk_bounded_exp(x) : exp(x);
}

/* Replaces scores by exp(score - greatest), and gives each lane's greatest score and its sum. Both
 * are 0 for a lane that sees nothing. */
static inline __attribute__((always_inline)) void TYPED(exponentiate)(real *restrict scores,
                                                                      int64_t keys,
                                                                      real *restrict greatest,
                                                                      real *restrict sum,
                                                                      bool careful) {
    for (int lane = 0; lane < PANEL; lane++) {
        greatest[lane] = -INFINITY;
        sum[lane] = 0;
    }
    for (const real *row = scores; row < scores + keys * PANEL; row += PANEL) {
#pragma omp simd
        for (int lane = 0; lane < PANEL; lane++)
            greatest[lane] = row[lane] > greatest[lane] ? row[lane] : greatest[lane];
    }
#pragma omp simd
    for (int lane = 0; lane < PANEL; lane++)
        greatest[lane] = greatest[lane] == -INFINITY ? 0 : greatest[lane];
    for (real *row = scores; row < scores + keys * PANEL; row += PANEL) {
#pragma omp simd
        for (int lane = 0; lane < PANEL; lane++) {
            real weight = TYPED(exponential)(row[lane] - greatest[lane]);
            row[lane] = careful && row[lane] == -INFINITY ? (real)-0.0 : weight;
            sum[lane] += row[lane];
        }
    }
}

static void TYPED(drop)(const attention_job *job, real *values, const uint8_t *kept, int64_t keys) {
    real factor = 1 / (1 - job->params->dropout.rate);
#pragma omp simd
    for (int64_t i = 0; i < keys * PANEL; i++)
        values[i] *= kept[i] ? factor : 0;
}

static void TYPED(forward_panel)(const attention_job *job, TYPED(workspace) * w,
                                 const query_panel *panel) {
    int32_t begin = panel->visited.begin, keys = panel->visited.end - begin;
    int64_t size = job->padded_value_size;
    real greatest[PANEL], sum[PANEL];
    TYPED(gather_queries)(job, w, panel);
    for (int32_t key = 0; key < keys; key += KEY_BLOCK) {
        real *scores = w->weights + (int64_t)key * PANEL;
        TYPED(masked_scores)(job, w, panel, scores, begin + key, lk_least(KEY_BLOCK, keys - key));
    }
    if (w->careful)
        TYPED(exponentiate)(w->weights, keys, greatest, sum, true);
    else
        TYPED(exponentiate)(w->weights, keys, greatest, sum, false);
    if (job->params->dropout.rate > 0) {
        draw_dropout(job, panel, begin, keys, w->kept);
        TYPED(drop)(job, w->weights, w->kept, keys);
    }
    memset(w->out, 0, PANEL * size * sizeof(real));
    for (int64_t key = 0; key < keys; key += KEY_BLOCK) {
        const real *weights = w->weights + key * PANEL, *values = w->values + (begin + key) * size;
        int64_t count = lk_least(KEY_BLOCK, keys - key);
        TYPED(mix_into_panel)(w, w->out, panel->lanes, weights, values, count, size);
    }
    real *log_sum = lk_address(&job->views.log_sum);
    for (int lane = 0; lane < panel->lanes; lane++) {
        bool blind = sum[lane] == 0;
        TYPED(multiply)(w->out + lane * size, size, blind ? 0 : 1 / sum[lane]);
        log_sum[lane_index(job, panel, lane)] = blind ? -INFINITY : greatest[lane] + log(sum[lane]);
    }
    TYPED(scatter_panel)(w->out, &job->views.out, panel);
}

/* A part takes every `parts`-th panel of its unit, so that a causal mask leaves them all alike. */
static void TYPED(forward_parts)(void *context, int64_t begin, int64_t end) {
    attention_job *job = context;
    TYPED(workspace) w;
    if (!TYPED(get_workspace)(job, &w))
        return;
    for (int64_t part = begin; part < end; part++) {
        attention_unit unit = unit_at(job, part / job->parts);
        if (part + 1 < end)
            look_at_unit(job, (part + 1) / job->parts, &w.ahead);
        TYPED(gather_keys)(w.keys, &job->views.k, &unit);
        w.careful = !TYPED(gather_keys)(w.values, &job->views.v, &unit);
        for (int64_t first = part % job->parts * PANEL; first < job->queries * job->group;
             first += job->parts * PANEL) {
            query_panel panel;
            describe_panel(job, &unit, first, &panel);
            TYPED(forward_panel)(job, &w, &panel);
        }
    }
}

/* Turns scores into weights, and the weights' gradient into the scores'. `mean` is each lane's
 * weighted mean of the weights' gradient. */
static inline __attribute__((always_inline)) void TYPED(softmax_backward)(
    real *restrict weights, real *restrict dweights, int64_t keys, const real *restrict log_sum,
    const real *restrict mean, bool careful) {
    for (int64_t row = 0; row < keys * PANEL; row += PANEL) {
#pragma omp simd
        for (int lane = 0; lane < PANEL; lane++) {
            bool hidden = careful && weights[row + lane] == -INFINITY;
            real weight = TYPED(exponential)(weights[row + lane] - log_sum[lane]);
            real slope = weight * (dweights[row + lane] - mean[lane]);
            weights[row + lane] = hidden ? (real)-0.0 : weight;
            dweights[row + lane] = hidden ? (real)-0.0 : slope;
        }
    }
}

static void TYPED(add_to_mask_grad)(const attention_job *job, const query_panel *panel,
                                    const real *dscores, int64_t first_key, int64_t keys) {
    real *dmask = lk_address(&job->views.dmask);
    for (int lane = 0; lane < panel->lanes; lane++) {
        real *row = dmask + lane_index(job, panel, lane) * job->keys + first_key;
        for (int64_t key = 0; key < lk_least(keys, job->keys - first_key); key++)
            row[key] += dscores[key * PANEL + lane];
    }
}

/* Gathers the panel's side of the backward pass, and returns whether it is tame. */
static bool TYPED(prepare_backward)(const attention_job *job, TYPED(workspace) * w,
                                    const query_panel *panel, real *log_sum, real *mean) {
    int64_t size = job->padded_value_size;
    const real *log_sums = lk_address(&job->views.log_sum);
    TYPED(gather_queries)(job, w, panel);
    TYPED(gather_panel)(w->out, &job->views.out, panel);
    TYPED(gather_panel)(w->dout, &job->views.dout, panel);
    TYPED(transpose)(w->dout_columns, w->dout, size);
    real total = 0;
    for (int lane = 0; lane < panel->lanes; lane++) {
        real dot = 0, stored = log_sums[lane_index(job, panel, lane)];
#pragma omp simd reduction(+ : dot)
        for (int64_t i = lane * size; i < (lane + 1) * size; i++)
            dot += w->out[i] * w->dout[i];
        total += mean[lane] = dot;
        log_sum[lane] = stored == -INFINITY ? 0 : stored;
    }
    return isfinite(total) && TYPED(is_tame)(w->queries, PANEL * job->padded_size) &&
           TYPED(is_tame)(w->dout, PANEL * size);
}

static void TYPED(backward_panel)(const attention_job *job, TYPED(workspace) * w,
                                  const query_panel *panel, bool tame_keys) {
    int64_t size = job->padded_size, value_size = job->padded_value_size;
    bool dropout = job->params->dropout.rate > 0;
    real log_sum[PANEL] = {0}, mean[PANEL] = {0};
    w->careful = !TYPED(prepare_backward)(job, w, panel, log_sum, mean) || !tame_keys;

    memset(w->dqueries, 0, PANEL * size * sizeof(real));
    for (int32_t key = panel->visited.begin; key < panel->visited.end; key += KEY_BLOCK) {
        int64_t keys = lk_least(KEY_BLOCK, panel->visited.end - key);
        int64_t at = key * size, value_at = key * value_size;
        TYPED(masked_scores)(job, w, panel, w->weights, key, keys);
        TYPED(score)(w, w->dweights, w->values + value_at, w->dout_columns, keys, job->value_size);
        if (dropout) {
            draw_dropout(job, panel, key, keys, w->kept);
            TYPED(drop)(job, w->dweights, w->kept, keys);
        }
        if (w->careful)
            TYPED(softmax_backward)(w->weights, w->dweights, keys, log_sum, mean, true);
        else
            TYPED(softmax_backward)(w->weights, w->dweights, keys, log_sum, mean, false);
        if (dropout)
            TYPED(drop)(job, w->weights, w->kept, keys);
        if (job->views.dmask.buffer)
            TYPED(add_to_mask_grad)(job, panel, w->dweights, key, keys);
        TYPED(mix_into_rows)(w, w->dvalues + value_at, w->weights, w->dout, keys, value_size);
        TYPED(mix_into_rows)(w, w->dkeys + at, w->dweights, w->queries, keys, size);
        TYPED(mix_into_panel)(w, w->dqueries, panel->lanes, w->dweights, w->keys + at, keys, size);
    }
    TYPED(multiply)(w->dqueries, PANEL * size, (real)job->params->scale);
    TYPED(scatter_panel)(w->dqueries, &job->views.dq, panel);
}

static void TYPED(backward_units)(void *context, int64_t begin, int64_t end) {
    attention_job *job = context;
    TYPED(workspace) w;
    if (!TYPED(get_workspace)(job, &w))
        return;
    int64_t keys = round_up(job->keys, TILE_ROWS);
    for (int64_t index = begin; index < end; index++) {
        attention_unit unit = unit_at(job, index);
        if (index + 1 < end)
            look_at_unit(job, index + 1, &w.ahead);
        bool tame = TYPED(gather_keys)(w.keys, &job->views.k, &unit);
        tame &= TYPED(gather_keys)(w.values, &job->views.v, &unit);
        memset(w.dkeys, 0, keys * job->padded_size * sizeof(real));
        memset(w.dvalues, 0, keys * job->padded_value_size * sizeof(real));
        for (int64_t first = 0; first < job->queries * job->group; first += PANEL) {
            query_panel panel;
            describe_panel(job, &unit, first, &panel);
            TYPED(backward_panel)(job, &w, &panel, tame);
        }
        TYPED(scatter_keys)(w.dkeys, &job->views.dk, &unit);
        TYPED(scatter_keys)(w.dvalues, &job->views.dv, &unit);
    }
}
