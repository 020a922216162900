/* Layer norm, with a team of threads for each row. A row's later passes come from the cache. */

LK_FUNCTION pack load_or_fill(array x, int64_t i, int64_t left, real fill) {
    return given(x) ? load_pack(x, i, left) : pack_of(fill);
}

KERNEL(layer_norm, lk_layer_norm_args) {
    ARRAYS(y, moments, x, weight, bias);
    SHARED real shared[LK_BLOCK];
    int64_t row = TEAM_INDEX(p.team), start = row * p.width, width = row < p.rows ? p.width : 0;
    real sum = 0, squares = 0;
    FOR_TEAM_PACKS (i, width, p.team) {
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

KERNEL(layer_norm_input_grad, lk_layer_norm_args) {
    ARRAYS(dx, dy, x, moments, weight);
    SHARED real shared[LK_BLOCK];
    int64_t row = TEAM_INDEX(p.team), start = row * p.width, width = row < p.rows ? p.width : 0;
    real mean = width ? load(moments, 2 * row) : 0, scale = width ? load(moments, 2 * row + 1) : 0;
    real shift = 0, slope = 0;
    FOR_TEAM_PACKS (i, width, p.team) {
        pack values = load_pack(x, start + i, width - i),
             above = load_pack(dy, start + i, width - i);
        pack factors = load_or_fill(weight, i, width - i, 1);
        FOR_LANES (lane) {
            shift += above.v[lane] * factors.v[lane];
            slope += above.v[lane] * factors.v[lane] * (values.v[lane] - mean) * scale;
        }
    }
    shift = team_sum(shared, shift, p.team) / (real)p.width;
    slope = team_sum(shared, slope, p.team) * scale / (real)p.width;
    FOR_TEAM_PACKS (i, width, p.team) {
        pack values = load_pack(x, start + i, width - i),
             above = load_pack(dy, start + i, width - i);
        pack factors = load_or_fill(weight, i, width - i, 1);
        pack total = load_pack(dx, start + i, p.accumulate ? width - i : 0);
        FOR_LANES (lane)
            total.v[lane] +=
                (above.v[lane] * factors.v[lane] - shift - (values.v[lane] - mean) * slope) * scale;
        store_pack(dx, start + i, width - i, total);
    }
}

/* sums [2, parts, width]: each part's share of the weight's gradient, then of the bias's. */
KERNEL(layer_norm_parts, lk_layer_norm_args) {
    ARRAYS(sums, dy, x, moments);
    int64_t packs = (p.width + LK_PACK - 1) / LK_PACK;
    FOR_EACH (item, p.parts * packs) {
        int64_t part = item / packs, i = item % packs * LK_PACK, left = p.width - i;
        pack of_weight = pack_of(0), of_bias = pack_of(0);
        for (int64_t row = part; row < p.rows; row += p.parts) {
            pack values = load_pack(x, row * p.width + i, left),
                 above = load_pack(dy, row * p.width + i, left);
            real mean = load(moments, 2 * row), scale = load(moments, 2 * row + 1);
            FOR_LANES (lane) {
                of_weight.v[lane] += above.v[lane] * (values.v[lane] - mean) * scale;
                of_bias.v[lane] += above.v[lane];
            }
        }
        store_pack(sums, part * p.width + i, left, of_weight);
        store_pack(sums, (p.parts + part) * p.width + i, left, of_bias);
    }
}
