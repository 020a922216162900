/* Rotary positions, SwiGLU, and a linear layer on one token. */

/* A thread takes one pack of a token's pairs through all heads, which share its sines and cosines.
 */
KERNEL(rotary, lk_rotary_args) {
    ARRAYS(y, x, frequencies, positions);
    int64_t packs = (p.pairs + LK_PACK - 1) / LK_PACK;
    FOR_EACH (item, p.tokens * packs) {
        int64_t token = item / packs, first = item % packs * LK_PACK, left = p.pairs - first;
        int64_t position = token % p.time;
        if (given(positions))
            position = load_index(positions, token / p.time * p.position_stride[0] +
                                                 position * p.position_stride[1]);
        pack cosine = pack_of(0), sine = load_pack(frequencies, first, left);
        NO_UNROLL for (int lane = 0; lane < LK_PACK; lane++) {
            real angle = (real)(p.sign * position) * sine.v[0];
            cosine = shifted_down(cosine), sine = shifted_down(sine);
            cosine.v[LK_PACK - 1] = cos(angle), sine.v[LK_PACK - 1] = sin(angle);
        }
        for (int64_t head = token * p.heads; head < (token + 1) * p.heads; head++) {
            int64_t at = 2 * head * p.pairs + first;
            pack low = load_pack(x, at, left), high = load_pack(x, at + p.pairs, left);
            FOR_LANES (lane) {
                real a = low.v[lane], b = high.v[lane];
                low.v[lane] = a * cosine.v[lane] - b * sine.v[lane];
                high.v[lane] = b * cosine.v[lane] + a * sine.v[lane];
            }
            store_pack(y, at, left, low);
            store_pack(y, at + p.pairs, left, high);
        }
    }
}

KERNEL(swiglu, lk_swiglu_args) {
    ARRAYS(y, gate, up);
    FOR_EACH (item, (p.count + LK_PACK - 1) / LK_PACK) {
        int64_t at = item * LK_PACK, left = p.count - at;
        pack gates = load_pack(gate, at, left), values = load_pack(up, at, left);
        FOR_LANES (lane)
            values.v[lane] *= gates.v[lane] / (1 + exp(-gates.v[lane]));
        store_pack(y, at, left, values);
    }
}

KERNEL(swiglu_grad, lk_swiglu_args) {
    ARRAYS(dgate, dup, dy, gate, up);
    FOR_EACH (item, (p.count + LK_PACK - 1) / LK_PACK) {
        int64_t at = item * LK_PACK, left = p.count - at;
        pack gates = load_pack(gate, at, left), ups = load_pack(up, at, left);
        pack above = load_pack(dy, at, left);
        FOR_LANES (lane) {
            real x = gates.v[lane], open = 1 / (1 + exp(-x)), passed = above.v[lane] * open;
            gates.v[lane] = passed * ups.v[lane] * (1 + x * (1 - open));
            ups.v[lane] = passed * x;
        }
        store_pack(dgate, at, left, gates);
        store_pack(dup, at, left, ups);
    }
}

/* A team for each row of the weight. */
KERNEL(linear_vector, lk_linear_vector_args) {
    ARRAYS(y, x, weight, bias, residual);
    SHARED real shared[LK_BLOCK];
    int64_t row = TEAM_INDEX(p.team), width = row < p.outputs ? p.inputs : 0;
    real sum = 0;
    FOR_TEAM_PACKS (i, width, p.team) {
        pack weights = load_pack(weight, row * p.inputs + i, width - i);
        pack values = load_pack(x, i, width - i);
        FOR_LANES (lane)
            sum += weights.v[lane] * values.v[lane];
    }
    sum = team_sum(shared, sum, p.team);
    if (row < p.outputs && TEAM_MEMBER(p.team) == 0)
        store(y, row,
              sum + (given(bias) ? load(bias, row) : 0) +
                  (given(residual) ? load(residual, row) : 0));
}
