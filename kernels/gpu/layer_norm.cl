/* Layer norm and RMS norm, with a team of threads for each row. A row's later passes come from the
 * cache. */

LK_FUNCTION pack load_or_fill(array x, int64_t i, int64_t left, real fill) {
    return given(x) ? load_pack(x, i, left) : pack_of(fill);
}

KERNEL(layer_norm, lk_layer_norm_args) {
    ARRAYS(y, moments, x, weight, bias);
    SHARED real shared[LK_BLOCK];
    int64_t row = TEAM_INDEX(p.team), start = row * p.width, width = row < p.rows ? p.width : 0;
    real sum = 0, squares = 0;
    FOR_TEAM_PACKS (i, p.rms ? 0 : width, p.team) {
        pack values = load_pack(x, start + i, width - i);
        FOR_LANES (lane)
            sum += values.v[lane];
    }
    real mean = team_sum(shared, sum, p.team) / (real)p.width;
    FOR_TEAM_PACKS (i, width, p.team) {
        pack values = load_pack(x, start + i, width - i);
        FOR_LANES (lane)
            squares += i + lane < width ? (values.v[lane] - mean) * (values.v[lane] - mean) : 0;
    }
    real scale = 1 / sqrt(team_sum(shared, squares, p.team) / (real)p.width + real_of(p.epsilon));
    FOR_TEAM_PACKS (i, width, p.team) {
        pack values = load_pack(x, start + i, width - i);
        pack factors = load_or_fill(weight, i, width - i, 1),
             offsets = load_or_fill(bias, i, width - i, 0);
        FOR_LANES (lane)
            values.v[lane] = (values.v[lane] - mean) * scale * factors.v[lane] + offsets.v[lane];
        store_pack(y, start + i, width - i, values);
    }
    if (width > 0 && TEAM_MEMBER(p.team) == 0) {
        store(moments, 2 * row, mean);
        store(moments, 2 * row + 1, scale);
    }
}

/* A thread keeps the parameters' sums for this many of its packs in registers. That is all of them
 * unless a row is so wide that the block is one team. */
enum { HELD = 3 };

typedef struct {
    int64_t start, width; /* 0 wide past the last row */
    real mean, scale;
} line;

typedef struct {
    pack of_weight, of_bias;
} column_sums;

/* Adds one pack to its columns' sums, and to the two sums over its row that dx needs. */
LK_FUNCTION column_sums add_pack(column_sums sums, array dy, array x, array weight, line l,
                                 int64_t i, real *shift, real *slope) {
    if (i >= l.width)
        return sums;
    pack values = load_pack(x, l.start + i, l.width - i),
         above = load_pack(dy, l.start + i, l.width - i);
    pack factors = load_or_fill(weight, i, l.width - i, 1);
    FOR_LANES (lane) {
        real term = above.v[lane] * (values.v[lane] - l.mean) * l.scale;
        sums.of_weight.v[lane] += term;
        sums.of_bias.v[lane] += above.v[lane];
        *shift += above.v[lane] * factors.v[lane];
        *slope += term * factors.v[lane];
    }
    return sums;
}

/* Stores the sum over the block's teams of their `values`, which start at column `first`. */
LK_FUNCTION void store_block_sum(LOCAL real *shared, array sums, int64_t at, int64_t first,
                                 pack values, lk_layer_norm_args p) {
    FOR_LANES (lane)
        shared[THREAD * LK_PACK + lane] = values.v[lane];
    BARRIER();
    int span = p.team * LK_PACK;
    for (int column = THREAD; column < span && first + column < p.width; column += LK_BLOCK) {
        real sum = 0;
        for (int i = column; i < LK_BLOCK * LK_PACK; i += span)
            sum += shared[i];
        if (given(sums))
            AS(real, sums)[at + first + column] = sum;
    }
    BARRIER();
}

/* sums [2, parts, width]: each block's share of the weight's gradient, then of the bias's. */
KERNEL(layer_norm_grad, lk_layer_norm_args) {
    ARRAYS(dx, narrow, sums, dy, x, moments, weight);
    SHARED real shared[LK_BLOCK * LK_PACK];
    int teams = LK_BLOCK / p.team, span = p.team * LK_PACK, own = TEAM_MEMBER(p.team) * LK_PACK;
    int64_t for_weight = BLOCK_INDEX * p.width, for_bias = for_weight + p.parts * p.width;
    column_sums held[HELD];
    UNROLL for (int h = 0; h < HELD; h++) held[h].of_weight = held[h].of_bias = pack_of(0);

    int64_t first = BLOCK_INDEX * teams;
    do {
        int64_t row = first + THREAD / p.team;
        bool exists = row < p.rows;
        line l = {row * p.width, exists ? p.width : 0, exists ? load(moments, 2 * row) : 0,
                  exists ? load(moments, 2 * row + 1) : 0};
        real shift = 0, slope = 0;
        UNROLL for (int h = 0; h < HELD; h++) {
            held[h] = add_pack(held[h], dy, x, weight, l, own + h * span, &shift, &slope);
        }
        for (int64_t i = own + HELD * span; i < l.width; i += span) {
            int64_t left = given(sums) ? l.width - i : 0, stored = first >= p.parts ? left : 0;
            column_sums more = {load_pack(sums, for_weight + i, stored),
                                load_pack(sums, for_bias + i, stored)};
            more = add_pack(more, dy, x, weight, l, i, &shift, &slope);
            store_pack(sums, for_weight + i, left, more.of_weight);
            store_pack(sums, for_bias + i, left, more.of_bias);
        }
        shift = team_sum(shared, p.rms ? 0 : shift, p.team) / (real)p.width;
        slope = team_sum(shared, slope, p.team) * l.scale / (real)p.width;
        FOR_TEAM_PACKS (i, given(dx) ? l.width : 0, p.team) {
            int64_t at = l.start + i, left = l.width - i;
            pack values = load_pack(x, at, left), above = load_pack(dy, at, left);
            pack factors = load_or_fill(weight, i, left, 1);
            pack total = load_pack(dx, at, p.accumulate[0] ? left : 0);
            FOR_LANES (lane)
                total.v[lane] +=
                    (above.v[lane] * factors.v[lane] - shift - (values.v[lane] - l.mean) * slope) *
                    l.scale;
            store_pack(dx, at, left, total);
            store_pack(narrow, at, given(narrow) ? left : 0, total);
        }
    } while ((first += p.parts * teams) < p.rows);
    UNROLL for (int h = 0; h < HELD; h++) {
        store_block_sum(shared, sums, for_weight, h * span, held[h].of_weight, p);
        store_block_sum(shared, sums, for_bias, h * span, held[h].of_bias, p);
    }
}

/* A team adds up the parts of one pack of one of the two gradients. */
KERNEL(layer_norm_sums, lk_layer_norm_args) {
    ARRAYS(dweight, dbias, sums);
    SHARED real shared[LK_BLOCK];
    int64_t packs = (p.width + LK_PACK - 1) / LK_PACK, item = TEAM_INDEX(p.team);
    int64_t which = item / packs, i = item % packs * LK_PACK;
    array total = which == 0 ? dweight : dbias;
    int64_t left = which < 2 && given(total) ? p.width - i : 0;
    pack sum = pack_of(0);
    for (int64_t part = TEAM_MEMBER(p.team); part < p.parts; part += p.team) {
        pack values = load_pack(sums, (which * p.parts + part) * p.width + i, left);
        FOR_LANES (lane)
            sum.v[lane] += values.v[lane];
    }
    NO_UNROLL for (int lane = 0; lane < LK_PACK; lane++) {
        real value = team_sum(shared, sum.v[0], p.team);
        sum = shifted_down(sum);
        if (lane < left && TEAM_MEMBER(p.team) == 0)
            store(total, i + lane, value + (p.accumulate[1 + which] ? load(total, i + lane) : 0));
    }
}
