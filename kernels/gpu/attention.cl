/* Attention, fused and tiled: scores live only in registers and shared memory.
 *
 * A block owns TILE positions of one head and TILE of their features, and walks over the other
 * positions a tile at a time. It owns queries in the forward pass and for the queries' gradient,
 * and keys for the gradients of keys and values. So every element is summed by one thread, in one
 * order. The threads form a square, and each holds a patch of SPAN by SPAN of every tile. */

enum {
    TILE = REAL_IS(f64) ? LK_ATTENTION_TILE_F64 : LK_ATTENTION_TILE_F32,
    SIDE = 16, /* of the square of threads */
    SPAN = TILE / SIDE,
    PITCH = SIDE + 1, /* spans in a line of shared memory; the spare one spreads the banks */
    DEPTH = 16,       /* features staged at once; the stage holds twice as many lines */
};
enum { QUERY, KEY, VALUE };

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
    int64_t head;           /* numbered across the batch */
    int64_t first, feature; /* where the block's tile begins */
} block_place;

/* Under a causal mask the tiles with the most work come first, so that none is left to the end. */
LK_FUNCTION block_place place_of(lk_attention_args p, bool owns_keys) {
    int64_t heads = p.batch * p.heads, slabs = (p.size + TILE - 1) / TILE;
    int64_t tile = BLOCK_INDEX / heads / slabs, last = (p.time - 1) / TILE;
    block_place place = {BLOCK_INDEX % heads, (owns_keys ? tile : last - tile) * TILE,
                         BLOCK_INDEX / heads % slabs * TILE};
    return place;
}

/* `parts` is 3 for an array shaped as qkv, and 1 for one shaped as out. */
LK_FUNCTION head_rows rows_of(lk_attention_args p, array x, int parts, int part, int64_t head) {
    int64_t width = p.heads * p.size;
    head_rows rows = {x, (head / p.heads * p.time * parts + part) * width + head % p.heads * p.size,
                      parts * width, p.time, p.size};
    return rows;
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

/* The next three are barriers, and leave their shared memory free again. */

/* Each owned row times each other row. */
LK_FUNCTION patch dot_products(LOCAL span *stage, head_rows own, int64_t first, head_rows others,
                               int64_t other) {
    patch sums = zero_patch();
    for (int64_t feature = 0; feature < own.size; feature += DEPTH) {
        stage_transposed(stage, own, first, feature);
        stage_transposed(stage + DEPTH * PITCH, others, other, feature);
        BARRIER();
        sums = add_products(sums, stage, stage + DEPTH * PITCH,
                            other + COLUMN * SPAN < own.count ? LK_LEAST(own.size - feature, DEPTH)
                                                              : 0);
        BARRIER();
    }
    return sums;
}

/* sums [owned, features] + weights [owned, others] times the other rows. */
LK_FUNCTION patch mix(LOCAL span *stage, LOCAL span *lines, patch sums, patch weights,
                      head_rows others, int64_t other, int64_t feature) {
    FOR_PATCH (j, i)
        lines[(COLUMN * SPAN + j) * PITCH + ROW].v[i] = weights.v[i][j];
    int count = LK_LEAST(others.count - other, TILE);
    for (int line = 0; line < count; line += 2 * DEPTH) {
        stage_rows(stage, others, other + line, feature);
        BARRIER();
        sums = add_products(
            sums, lines + line * PITCH, stage,
            feature + COLUMN * SPAN < others.size ? LK_LEAST(count - line, 2 * DEPTH) : 0);
        BARRIER();
    }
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
    FOR_SPAN (i) {
        pack row;
        FOR_LANES (lane)
            row.v[lane] = values.v[i][lane % SPAN];
        store_pack(rows.x, rows.start + (first + i) * rows.stride + feature,
                   first + i < rows.count ? LK_LEAST(rows.size - feature, SPAN) : 0, row);
    }
}

LK_FUNCTION bool is_visible(lk_attention_args p, int64_t query, int64_t key) {
    return key < p.time && (!p.causal || key <= query);
}

/* Bit SPAN * i + j says whether dropout keeps the weight of query + i and key + j. */
LK_FUNCTION uint32_t draw_kept(lk_attention_args p, array more, int64_t head, int64_t query,
                               int64_t key) {
    if (p.threshold == 0 || query >= p.time || key >= p.time)
        return 0xffffu;
    if (given(more)) {
        p.seed += AS(uint64_t, more)[0], p.step += AS(uint64_t, more)[1];
        p.draw += AS(uint64_t, more)[2], p.first_row += AS(uint64_t, more)[3];
    }
    uint32_t kept = 0;
    for (int i = 0; i < SPAN; i++) {
        uint64_t start = p.first_row * p.row_size + (head * p.time + query + i) * p.time + key;
        uint32_t bits = 0; /* of the one or two blocks of four words that the row touches */
        for (int block = 0; 4 * block < (int)(start % 4) + SPAN; block++) {
            philox4x32_ctr_t words = lk_random_block(p.seed, p.step, p.draw, start / 4 + block);
            UNROLL for (int word = 0; word < 4; word++) bits |=
                (uint32_t)(words.v[word] >= p.threshold) << (4 * block + word);
        }
        kept |= (bits >> start % 4 & ((1u << SPAN) - 1)) << SPAN * i;
    }
    return kept;
}

/* The softmax is taken as it goes: what has been summed is rescaled whenever a tile brings a
 * greater score. */
KERNEL(attention_forward, lk_attention_args) {
    ARRAYS(out, log_sum, qkv, more);
    SHARED span stage[2 * DEPTH * PITCH], lines[TILE * PITCH];
    block_place place = place_of(p, false);
    head_rows queries = rows_of(p, qkv, 3, QUERY, place.head),
              keys = rows_of(p, qkv, 3, KEY, place.head);
    head_rows values = rows_of(p, qkv, 3, VALUE, place.head);
    int64_t query = place.first + ROW * SPAN, end = p.causal ? place.first + 1 : p.time;
    patch mixed = zero_patch();
    span greatest, sum;
    FOR_SPAN (i)
        greatest.v[i] = -INFINITY, sum.v[i] = 0;

    for (int64_t other = 0; other < end; other += TILE) {
        int64_t key = other + COLUMN * SPAN;
        patch weights = dot_products(stage, queries, place.first, keys, other);
        span top = greatest;
        FOR_PATCH (i, j) {
            weights.v[i][j] =
                is_visible(p, query + i, key + j) ? weights.v[i][j] * real_of(p.scale) : -INFINITY;
            top.v[i] = fmax(top.v[i], weights.v[i][j]);
        }
        top = across_row(stage, top, true);
        uint32_t kept = draw_kept(p, more, place.head, query, key);
        FOR_SPAN (i) {
            real fade = exp(greatest.v[i] - top.v[i]);
            sum.v[i] *= fade;
            FOR_SPAN (j) {
                real weight = exp(weights.v[i][j] - top.v[i]);
                sum.v[i] += weight;
                weights.v[i][j] = kept >> (SPAN * i + j) & 1 ? weight : 0;
                mixed.v[i][j] *= fade;
            }
        }
        greatest = top;
        mixed = mix(stage, lines, mixed, weights, values, other, place.feature);
    }

    sum = across_row(stage, sum, false);
    FOR_PATCH (i, j)
        mixed.v[i][j] *= real_of(p.kept_scale) / sum.v[i];
    store_patch(rows_of(p, out, 1, 0, place.head), place, mixed);
    FOR_SPAN (i)
        if (COLUMN == 0 && place.feature == 0 && query + i < p.time)
            store(log_sum, place.head * p.time + query + i, greatest.v[i] + log(sum.v[i]));
}

/* means [batch, heads, time]: each query's weighted mean of its weights' gradient, out . dout. */
KERNEL(attention_means, lk_attention_args) {
    ARRAYS(means, out, dout);
    SHARED real shared[LK_BLOCK];
    int64_t item = TEAM_INDEX(p.team), size = item < p.batch * p.heads * p.time ? p.size : 0;
    head_rows outputs = rows_of(p, out, 1, 0, item / p.time),
              gradients = rows_of(p, dout, 1, 0, item / p.time);
    real sum = 0;
    FOR_TEAM_PACKS (i, size, p.team) {
        pack a = fetch(outputs, item % p.time, i), b = fetch(gradients, item % p.time, i);
        FOR_LANES (lane)
            sum += a.v[lane] * b.v[lane];
    }
    sum = team_sum(shared, sum, p.team);
    if (size > 0 && TEAM_MEMBER(p.team) == 0)
        store(means, item, sum);
}

LK_FUNCTION void backward(lk_attention_args p, LOCAL span *stage, LOCAL span *lines, array dqkv,
                          array qkv, array more, array log_sum, array means, array dout,
                          bool owns_keys) {
    block_place place = place_of(p, owns_keys);
    head_rows own = rows_of(p, qkv, 3, owns_keys ? KEY : QUERY, place.head);
    head_rows others = rows_of(p, qkv, 3, owns_keys ? QUERY : KEY, place.head);
    head_rows values = rows_of(p, qkv, 3, VALUE, place.head),
              upstream = rows_of(p, dout, 1, 0, place.head);
    int64_t begin = p.causal && owns_keys ? place.first : 0;
    int64_t end = p.causal && !owns_keys ? place.first + 1 : p.time;
    patch own_grad = zero_patch(), value_grad = zero_patch();

    for (int64_t other = begin; other < end; other += TILE) {
        patch weights = dot_products(stage, own, place.first, others, other);
        patch slopes = dot_products(stage, owns_keys ? values : upstream, place.first,
                                    owns_keys ? upstream : values, other);
        int64_t down = place.first + ROW * SPAN, across = other + COLUMN * SPAN;
        int64_t query = owns_keys ? across : down, key = owns_keys ? down : across;
        uint32_t kept = draw_kept(p, more, place.head, query, key);
        FOR_SPAN (q) {
            int64_t at = place.head * p.time + LK_LEAST(query + q, p.time - 1);
            real offset = load(log_sum, at), mean = load(means, at);
            FOR_SPAN (k) {
                int i = owns_keys ? k : q, j = owns_keys ? q : k;
                bool visible = query + q < p.time && is_visible(p, query + q, key + k);
                real weight = visible ? exp(weights.v[i][j] * real_of(p.scale) - offset) : 0;
                real factor = kept >> (SPAN * q + k) & 1 ? real_of(p.kept_scale) : 0;
                weights.v[i][j] = weight * factor;
                slopes.v[i][j] = weight * (slopes.v[i][j] * factor - mean) * real_of(p.scale);
            }
        }
        own_grad = mix(stage, lines, own_grad, slopes, others, other, place.feature);
        if (owns_keys)
            value_grad = mix(stage, lines, value_grad, weights, upstream, other, place.feature);
    }
    store_patch(rows_of(p, dqkv, 3, owns_keys ? KEY : QUERY, place.head), place, own_grad);
    if (owns_keys)
        store_patch(rows_of(p, dqkv, 3, VALUE, place.head), place, value_grad);
}

KERNEL(attention_query_grad, lk_attention_args) {
    ARRAYS(dqkv, qkv, more, log_sum, means, dout);
    SHARED span stage[2 * DEPTH * PITCH], lines[TILE * PITCH];
    backward(p, stage, lines, dqkv, qkv, more, log_sum, means, dout, false);
}

KERNEL(attention_key_grad, lk_attention_args) {
    ARRAYS(dqkv, qkv, more, log_sum, means, dout);
    SHARED span stage[2 * DEPTH * PITCH], lines[TILE * PITCH];
    backward(p, stage, lines, dqkv, qkv, more, log_sum, means, dout, true);
}
