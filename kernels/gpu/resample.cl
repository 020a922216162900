/* Resizing. A thread gathers one pack of the result. */

/* Adds part / unit of the pack at `at`. */
LK_FUNCTION pack add_share(pack sums, array x, int64_t at, int64_t left, int64_t part,
                           int64_t unit) {
    pack values = load_pack(x, at, part ? left : 0);
    FOR_LANES (lane)
        sums.v[lane] += (real)part / (real)unit * values.v[lane];
    return sums;
}

KERNEL(resample, lk_resample_args) {
    ARRAYS(y, x);
    int64_t packs = (p.inner + LK_PACK - 1) / LK_PACK, unit = p.axis.unit;
    FOR_EACH (item, p.lines * packs) {
        int64_t line = item / packs, column = item % packs * LK_PACK, left = p.inner - column;
        lk_blend b = lk_blend_of(p.axis, line % p.axis.outputs);
        int64_t at = (line / p.axis.outputs * p.axis.inputs + b.first) * p.inner + column;
        pack sums = add_share(pack_of(0), x, at, left, unit - b.part, unit);
        sums = add_share(sums, x, at + p.inner, left, b.part, unit);
        store_pack(y, line * p.inner + column, left, sums);
    }
}

KERNEL(resample_grad, lk_resample_args) {
    ARRAYS(dx, dy);
    int64_t packs = (p.inner + LK_PACK - 1) / LK_PACK, unit = p.axis.unit;
    FOR_EACH (item, p.lines * packs) {
        int64_t line = item / packs, column = item % packs * LK_PACK, left = p.inner - column;
        int64_t input = line % p.axis.inputs, start = line / p.axis.inputs * p.axis.outputs;
        /* No earlier output lies past the previous input. */
        int64_t before = (input - 1) * unit - p.axis.offset;
        int64_t output = input > 1 && before > 0 && p.axis.step > 0 ? before / p.axis.step : 0;
        pack sums = pack_of(0);
        for (; output < p.axis.outputs; output++) {
            lk_blend b = lk_blend_of(p.axis, output);
            if (b.first > input)
                break;
            int64_t part = b.first == input ? unit - b.part : b.first == input - 1 ? b.part : 0;
            sums = add_share(sums, dy, (start + output) * p.inner + column, left, part, unit);
        }
        store_pack(dx, line * p.inner + column, left, sums);
    }
}
