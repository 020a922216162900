/* Attention, fused and tiled: scores live only in registers and shared memory.
 *
 * A block owns TILE positions of one head and TILE of their features, and walks over the other
 * positions a tile at a time. It owns queries in the forward pass and for the queries' gradient,
 * and keys for the gradients of keys and values. So every element is summed by one thread, in one
 * order. The threads form a square, and each holds a patch of SPAN by SPAN of every tile.
 *
 * Each loop around a barrier runs at least once, since PoCL compiles what follows such a loop again
 * for the case that it does not. A turn too many meets only hidden pairs. */
#include "kernels/gpu/attention.inc"

enum {
    TILE = REAL_IS(f64) ? LK_ATTENTION_TILE_F64 : LK_ATTENTION_TILE_F32,
    SIDE = 16, /* of the square of threads */
    SPAN = TILE / SIDE,
    PITCH = SIDE + 1, /* spans in a line of shared memory; the spare one spreads the banks */
    DEPTH = 16,       /* features staged at once; the stage holds twice as many lines */
};

#define ROW (THREAD / SIDE)
#define COLUMN (THREAD % SIDE)
#define FOR_SPAN(i) UNROLL for (int i = 0; i < SPAN; i++)
#define FOR_PATCH(i, j)                                                                            \
    FOR_SPAN (i)                                                                                   \
        FOR_SPAN (j)

typedef struct __attribute__((aligned(16))) {
    real v[SPAN];
} span;

typedef struct {
    real v[SPAN][SPAN]; /* [owned position, other position or feature] */
} patch;

/* The rows of one head, from some position on. */
typedef struct {
    array x;
    int64_t start, stride, count, size;
} head_rows;

typedef struct {
    int64_t sample, head;   /* a key head, if the block owns keys */
    int64_t first, feature; /* where the block's tile begins */
} block_place;

/* Under a causal mask the tiles with the most work come first, so that none is left to the end. */
LK_FUNCTION block_place place_of(lk_attention_args p, bool owns_keys, int64_t features) {
    int64_t own_heads = owns_keys ? p.key_heads : p.heads, heads = p.batch * own_heads;
    int64_t slabs = (features + TILE - 1) / TILE, head = BLOCK_INDEX % heads;
    int64_t tile = BLOCK_INDEX / heads / slabs, last = (p.queries - 1) / TILE;
    block_place place = {head / own_heads, head % own_heads,
                         (owns_keys ? tile : last - tile) * TILE,
                         BLOCK_INDEX / heads % slabs * TILE};
    return place;
}

LK_FUNCTION head_rows rows_of(array x, lk_attention_strides strides, int64_t sample, int64_t head,
                              int64_t count, int64_t size) {
    head_rows rows = {x, row_start(strides, sample, 0, head), strides.position, count, size};
    return rows;
}

/* What any query of the tile from `first` on sees. */
LK_FUNCTION key_span seen_by_tile(lk_attention_args p, array spans, int64_t sample, int64_t first) {
    key_span seen = span_of(p, spans, sample, LK_LEAST(first + TILE, p.queries) - 1);
    seen.begin = span_of(p, spans, sample, first).begin;
    return seen;
}

/* Zeros outside the head. */
LK_FUNCTION pack fetch(head_rows rows, int64_t position, int64_t feature) {
    return load_pack(rows.x, rows.start + position * rows.stride + feature,
                     position < rows.count ? rows.size - feature : 0);
}

/* lines [DEPTH features, TILE positions] */
LK_FUNCTION void stage_transposed(LOCAL span *lines, head_rows rows, int64_t first,
                                  int64_t feature) {
    int position = THREAD / (DEPTH / LK_PACK), line = THREAD % (DEPTH / LK_PACK) * LK_PACK;
    if (position >= TILE)
        return;
    pack values = fetch(rows, first + position, feature + line);
    FOR_LANES (lane)
        lines[(line + lane) * PITCH + position / SPAN].v[position % SPAN] = values.v[lane];
}

/* lines [2 * DEPTH positions, TILE features] */
LK_FUNCTION void stage_rows(LOCAL span *lines, head_rows rows, int64_t first, int64_t feature) {
    for (int at = THREAD * LK_PACK; at < 2 * DEPTH * TILE; at += LK_BLOCK * LK_PACK) {
        pack values = fetch(rows, first + at / TILE, feature + at % TILE);
        FOR_LANES (lane)
            lines[at / TILE * PITCH + at % TILE / SPAN + lane / SPAN].v[lane % SPAN] =
                values.v[lane];
    }
}

LK_FUNCTION patch zero_patch(void) {
    patch zeros;
    FOR_PATCH (i, j)
        zeros.v[i][j] = 0;
    return zeros;
}

/* Takes `lines` up to a multiple of LK_PACK: those past the head are zeros. */
LK_FUNCTION patch add_products(patch sums, LOCAL span *down, LOCAL span *across, int lines) {
    for (int first = 0; first < lines; first += LK_PACK) {
        FOR_LANES (line) {
            span a = down[(first + line) * PITCH + ROW],
                 b = across[(first + line) * PITCH + COLUMN];
            FOR_PATCH (i, j)
                sums.v[i][j] += a.v[i] * b.v[j];
        }
    }
    return sums;
}

/* The weight of a hidden pair. Its sign tells it from a weight that underflowed or was dropped. */
#define HIDDEN ((real)-0.0f)

/* The same, but HIDDEN in `down` cancels whatever it meets, even a NaN or an infinity. */
LK_FUNCTION patch add_weighted(patch sums, LOCAL span *down, LOCAL span *across, int lines) {
    patch quick = add_products(sums, down, across, lines);
    real total = 0;
    FOR_PATCH (i, j)
        total += quick.v[i][j];
    if (total == total)
        return quick;
    NO_UNROLL for (int line = 0; line < lines; line++) {
        span a = down[line * PITCH + ROW], b = across[line * PITCH + COLUMN];
        FOR_PATCH (i, j)
            sums.v[i][j] += a.v[i] * (a.v[i] == 0 && signbit(a.v[i]) ? 0 : b.v[j]);
    }
    return sums;
}

/* The next three are barriers, and leave their shared memory free again. */

/* Each owned row times each other row. */
LK_FUNCTION patch dot_products(LOCAL span *stage, head_rows own, int64_t first, head_rows others,
                               int64_t other) {
    patch sums = zero_patch();
    int64_t feature = 0;
    do {
        stage_transposed(stage, own, first, feature);
        stage_transposed(stage + DEPTH * PITCH, others, other, feature);
        BARRIER();
        sums = add_products(
            sums, stage, stage + DEPTH * PITCH,
            other + COLUMN * SPAN < others.count ? LK_LEAST(own.size - feature, DEPTH) : 0);
        BARRIER();
    } while ((feature += DEPTH) < own.size);
    return sums;
}

/* sums [owned, features] + weights [owned, others] times the other rows. */
LK_FUNCTION patch mix(LOCAL span *stage, LOCAL span *lines, patch sums, patch weights,
                      head_rows others, int64_t other, int64_t feature) {
    FOR_PATCH (j, i)
        lines[(COLUMN * SPAN + j) * PITCH + ROW].v[i] = weights.v[i][j];
    int count = LK_LEAST(others.count - other, TILE), line = 0;
    do {
        stage_rows(stage, others, other + line, feature);
        BARRIER();
        sums = add_weighted(
            sums, lines + line * PITCH, stage,
            feature + COLUMN * SPAN < others.size ? LK_LEAST(count - line, 2 * DEPTH) : 0);
        BARRIER();
    } while ((line += 2 * DEPTH) < count);
    return sums;
}

/* The greatest, or the sum, over a row of threads. */
LK_FUNCTION span across_row(LOCAL span *stage, span mine, bool greatest) {
    stage[ROW * PITCH + COLUMN] = mine;
    BARRIER();
    span all = stage[ROW * PITCH];
    for (int column = 1; column < SIDE; column++) {
        span next = stage[ROW * PITCH + column];
        FOR_SPAN (i)
            all.v[i] = greatest ? fmax(all.v[i], next.v[i]) : all.v[i] + next.v[i];
    }
    BARRIER();
    return all;
}

LK_FUNCTION void store_patch(head_rows rows, block_place place, patch values) {
    int64_t first = place.first + ROW * SPAN, feature = place.feature + COLUMN * SPAN;
    FOR_PATCH (i, j)
        if (first + i < rows.count && feature + j < rows.size)
            store(rows.x, rows.start + (first + i) * rows.stride + feature + j, values.v[i][j]);
}

/* The softmax is taken as it goes: what has been summed is rescaled whenever a tile brings a
 * greater score. */
KERNEL(attention_forward, lk_attention_args) {
    ARRAYS(out, log_sum, q, k, v, spans, mask, more);
    SHARED span stage[2 * DEPTH * PITCH], lines[TILE * PITCH];
    block_place place = place_of(p, false, p.value_size);
    int64_t sample = place.sample, head = place.head, query = place.first + ROW * SPAN;
    head_rows queries = rows_of(q, p.q, sample, head, p.queries, p.size);
    head_rows keys = rows_of(k, p.k, sample, head / p.group, p.keys, p.size);
    head_rows values = rows_of(v, p.v, sample, head / p.group, p.keys, p.value_size);
    key_span seen = seen_by_tile(p, spans, sample, place.first);
    patch mixed = zero_patch();
    span greatest, sum;
    FOR_SPAN (i)
        greatest.v[i] = -INFINITY, sum.v[i] = 0;

    int64_t other = seen.begin / TILE * TILE;
    do {
        int64_t key = other + COLUMN * SPAN;
        patch weights = dot_products(stage, queries, place.first, keys, other);
        span top = greatest;
        uint32_t kept[SPAN];
        FOR_SPAN (i) {
            query_row row = query_row_of(p, spans, sample, head, query + i);
            kept[i] = draw_kept(p, more, row, key, SPAN);
            FOR_SPAN (j) {
                weights.v[i][j] = score_of(p, mask, row, key + j, weights.v[i][j]);
                top.v[i] = fmax(top.v[i], weights.v[i][j]);
            }
        }
        top = across_row(stage, top, true);
        FOR_SPAN (i) {
            real base = finite_base(top.v[i]), fade = exp(greatest.v[i] - base);
            sum.v[i] *= fade;
            FOR_SPAN (j) {
                real weight = exp(weights.v[i][j] - base);
                sum.v[i] += weight;
                weight = kept[i] >> j & 1 ? weight : 0;
                weights.v[i][j] = weights.v[i][j] == -INFINITY ? HIDDEN : weight;
                mixed.v[i][j] *= fade;
            }
        }
        greatest = top;
        mixed = mix(stage, lines, mixed, weights, values, other, place.feature);
    } while ((other += TILE) < seen.end);

    sum = across_row(stage, sum, false);
    FOR_PATCH (i, j)
        mixed.v[i][j] *= sum.v[i] == 0 ? 0 : real_of(p.kept_scale) / sum.v[i];
    store_patch(rows_of(out, p.out, sample, head, p.queries, p.value_size), place, mixed);
    FOR_SPAN (i)
        if (COLUMN == 0 && place.feature == 0 && query + i < p.queries)
            store(log_sum, (sample * p.heads + head) * p.queries + query + i,
                  greatest.v[i] + log(sum.v[i]));
}

/* means [batch, heads, queries]: each query's weighted mean of its weights' gradient, out . dout.
 */
KERNEL(attention_means, lk_attention_args) {
    ARRAYS(means, out, dout);
    SHARED real shared[LK_BLOCK];
    int64_t item = TEAM_INDEX(p.team), query = item % p.queries;
    int64_t head = item / p.queries % p.heads, sample = item / p.queries / p.heads;
    int64_t size = sample < p.batch ? p.value_size : 0;
    real sum = 0;
    FOR_TEAM_PACKS (i, size, p.team) {
        pack a = load_pack(out, row_start(p.out, sample, query, head) + i, size - i);
        pack b = load_pack(dout, row_start(p.dout, sample, query, head) + i, size - i);
        FOR_LANES (lane)
            sum += a.v[lane] * b.v[lane];
    }
    sum = team_sum(shared, sum, p.team);
    if (size > 0 && TEAM_MEMBER(p.team) == 0)
        store(means, item, sum);
}

typedef struct {
    array spans, mask, more, log_sum, means;
} softmax_arrays;

/* Both are [query, key], or [key, query] if the block owns keys. */
typedef struct {
    patch weights; /* after dropout */
    patch slopes;  /* the scores' gradient */
} softmax_grads;

/* From the patches of q . k and dout . v that begin at `query` and `key`. */
LK_FUNCTION softmax_grads softmax_backward(lk_attention_args p, softmax_arrays x, patch dots,
                                           patch dweights, int64_t sample, int64_t head,
                                           int64_t query, int64_t key, bool owns_keys) {
    softmax_grads grads;
    FOR_SPAN (q) {
        query_row row = query_row_of(p, x.spans, sample, head, query + q);
        uint32_t kept = draw_kept(p, x.more, row, key, SPAN);
        real log_sum = load(x.log_sum, row.index), mean = load(x.means, row.index);
        FOR_SPAN (k) {
            int i = owns_keys ? k : q, j = owns_keys ? q : k;
            real score = score_of(p, x.mask, row, key + k, dots.v[i][j]);
            real weight = exp(score - log_sum), factor = kept >> k & 1 ? real_of(p.kept_scale) : 0;
            bool hidden = score == -INFINITY;
            grads.weights.v[i][j] = hidden ? HIDDEN : weight * factor;
            grads.slopes.v[i][j] = hidden ? HIDDEN : weight * (dweights.v[i][j] * factor - mean);
        }
    }
    return grads;
}

LK_FUNCTION patch scaled(patch values, lk_gpu_number factor) {
    FOR_PATCH (i, j)
        values.v[i][j] *= real_of(factor);
    return values;
}

KERNEL(attention_query_grad, lk_attention_args) {
    ARRAYS(dq, dmask, q, k, v, spans, mask, more, log_sum, means, dout);
    SHARED span stage[2 * DEPTH * PITCH], lines[TILE * PITCH];
    softmax_arrays x = {spans, mask, more, log_sum, means};
    block_place place = place_of(p, false, p.size);
    int64_t sample = place.sample, head = place.head, query = place.first + ROW * SPAN;
    head_rows queries = rows_of(q, p.q, sample, head, p.queries, p.size);
    head_rows upstream = rows_of(dout, p.dout, sample, head, p.queries, p.value_size);
    head_rows keys = rows_of(k, p.k, sample, head / p.group, p.keys, p.size);
    head_rows values = rows_of(v, p.v, sample, head / p.group, p.keys, p.value_size);
    key_span seen = seen_by_tile(p, spans, sample, place.first);
    patch sums = zero_patch();

    int64_t other = seen.begin / TILE * TILE;
    do {
        int64_t key = other + COLUMN * SPAN;
        patch dots = dot_products(stage, queries, place.first, keys, other);
        patch dweights = dot_products(stage, upstream, place.first, values, other);
        softmax_grads grads =
            softmax_backward(p, x, dots, dweights, sample, head, query, key, false);
        if (given(dmask) && place.feature == 0) {
            int64_t at = ((sample * p.heads + head) * p.queries + query) * p.keys + key;
            FOR_PATCH (i, j)
                if (query + i < p.queries && key + j < p.keys)
                    AS(real, dmask)[at + i * p.keys + j] += grads.slopes.v[i][j];
        }
        sums = mix(stage, lines, sums, grads.slopes, keys, other, place.feature);
    } while ((other += TILE) < seen.end);
    store_patch(rows_of(dq, p.dq, sample, head, p.queries, p.size), place, scaled(sums, p.scale));
}

KERNEL(attention_key_grad, lk_attention_args) {
    ARRAYS(dk, dv, q, k, v, spans, mask, more, log_sum, means, dout);
    SHARED span stage[2 * DEPTH * PITCH], lines[TILE * PITCH];
    softmax_arrays x = {spans, mask, more, log_sum, means};
    block_place place = place_of(p, true, p.size > p.value_size ? p.size : p.value_size);
    int64_t sample = place.sample, key = place.first + ROW * SPAN;
    head_rows keys = rows_of(k, p.k, sample, place.head, p.keys, p.size);
    head_rows values = rows_of(v, p.v, sample, place.head, p.keys, p.value_size);
    /* The tiles of queries that see any of the block's keys. */
    int begin = 0, end = (int)((p.queries + TILE - 1) / TILE), group = (int)p.group;
    while (begin < end && seen_by_tile(p, spans, sample, begin * TILE).end <= place.first)
        begin++;
    while (begin < end &&
           seen_by_tile(p, spans, sample, (end - 1) * TILE).begin >= place.first + TILE)
        end--;
    patch key_sums = zero_patch(), value_sums = zero_patch();

    int turn = begin * group;
    do {
        int64_t head = place.head * group + turn % group, other = turn / group * TILE;
        head_rows queries = rows_of(q, p.q, sample, head, p.queries, p.size);
        head_rows upstream = rows_of(dout, p.dout, sample, head, p.queries, p.value_size);
        patch dots = dot_products(stage, keys, place.first, queries, other);
        patch dweights = dot_products(stage, values, place.first, upstream, other);
        softmax_grads grads =
            softmax_backward(p, x, dots, dweights, sample, head, other + COLUMN * SPAN, key, true);
        key_sums = mix(stage, lines, key_sums, grads.slopes, queries, other, place.feature);
        value_sums = mix(stage, lines, value_sums, grads.weights, upstream, other, place.feature);
    } while (++turn < end * group);
    store_patch(rows_of(dk, p.dk, sample, place.head, p.keys, p.size), place,
                scaled(key_sums, p.scale));
    store_patch(rows_of(dv, p.dv, sample, place.head, p.keys, p.value_size), place, value_sums);
}
