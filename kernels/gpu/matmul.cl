/* The portable matrix product, for integers, odd layouts, on OpenCL small or 16-bit matrices, and
 * to prove the libraries. A block makes one tile of the output, and a thread 2 x 2 of it. */

enum { TILE = LK_MATMUL_TILE, HALF = TILE / 2, PITCH = TILE + 1 };

#if REAL_IS_FLOAT
typedef real partial;
#else
typedef uint64_t partial; /* wraps */
#endif

/* tile[depth][line] = x[start + line * line_stride + depth * depth_stride], or 0 outside it.
 * Neighbouring threads follow whichever axis is contiguous. */
LK_FUNCTION void fetch_tile(LOCAL real *tile, array x, int64_t start, int64_t line_stride,
                            int64_t depth_stride, int64_t lines, int depths) {
    for (int i = THREAD; i < TILE * TILE; i += LK_BLOCK) {
        int line = depth_stride == 1 ? i / TILE : i % TILE;
        int depth = depth_stride == 1 ? i % TILE : i / TILE;
        if (depth < depths)
            tile[depth * PITCH + line] =
                line < lines ? load(x, start + line * line_stride + depth * depth_stride) : 0;
    }
}

#if REAL_IS_FLOAT
/* `formula` is a constant, so only its own case is compiled. */
LK_FUNCTION real formula_of(int formula, real x, real g) {
    real y = 0, p = 0, q = 0;
    switch (formula) {
#define LK_FORMULA(name, value)                                                                    \
    case LK_FORMULA_##name:                                                                        \
        return (value);
#include "kernels/math/formulas.def"
    }
    return x;
}
#endif

LK_FUNCTION real activated(lk_matmul_args p, real sum, bool gated, real gate) {
#if REAL_IS_FLOAT
    if (gated)
        return formula_of(LK_FORMULA_gelu_dx, gate, sum);
    if (p.gelu)
        return formula_of(LK_FORMULA_gelu, sum, 0);
#endif
    return p.relu && sum < 0 ? 0 : sum;
}

KERNEL(matmul, lk_matmul_args) {
    ARRAYS(out, before, bias, addend, gate, a, b);
    SHARED real a_tile[TILE * PITCH], b_tile[TILE * PITCH];
    int64_t across = (p.n + TILE - 1) / TILE, down = (p.m + TILE - 1) / TILE;
    int64_t left = BLOCK_INDEX % across * TILE, top = BLOCK_INDEX / across % down * TILE;
    int64_t batch = BLOCK_INDEX / across / down;
    int row = THREAD / HALF, column = THREAD % HALF;

    partial sums[4] = {0, 0, 0, 0};
    for (int64_t done = 0; done < p.k; done += TILE) {
        int depths = (int)LK_LEAST(p.k - done, TILE);
        fetch_tile(a_tile, a, batch * p.a_stride[0] + top * p.a_stride[1] + done * p.a_stride[2],
                   p.a_stride[1], p.a_stride[2], p.m - top, depths);
        fetch_tile(b_tile, b, batch * p.b_stride[0] + done * p.b_stride[1] + left * p.b_stride[2],
                   p.b_stride[2], p.b_stride[1], p.n - left, depths);
        BARRIER();
        for (int at = 0; at < depths * PITCH; at += PITCH) {
            partial a0 = a_tile[at + row], a1 = a_tile[at + row + HALF];
            partial b0 = b_tile[at + column], b1 = b_tile[at + column + HALF];
            sums[0] += a0 * b0, sums[1] += a0 * b1;
            sums[2] += a1 * b0, sums[3] += a1 * b1;
        }
        BARRIER();
    }

    UNROLL for (int corner = 0; corner < 4; corner++) {
        int64_t i = top + row + corner / 2 * HALF, j = left + column + corner % 2 * HALF;
        if (i >= p.m || j >= p.n)
            continue;
        int64_t at = batch * p.out_stride[0] + i * p.out_stride[1] + j;
        real sum = (real)(sums[corner] + (given(bias) ? load(bias, j) : 0) +
                          (given(addend) ? load(addend, at) : 0));
        if (given(before))
            store(before, at, sum);
        store(out, at, activated(p, sum, given(gate), given(gate) ? load(gate, at) : 0));
    }
}

#if REAL_IS_FLOAT
/* The rest of the work, when `out` holds a library's bare product. */
KERNEL(matmul_epilogue, lk_matmul_args) {
    ARRAYS(out, before, bias, addend, gate);
    int64_t packs = (p.n + LK_PACK - 1) / LK_PACK;
    FOR_EACH (item, p.batch * p.m * packs) {
        int64_t row = item / packs, j = item % packs * LK_PACK, left = p.n - j;
        int64_t at = row / p.m * p.out_stride[0] + row % p.m * p.out_stride[1] + j;
        pack sums = load_pack(out, at, left), biases = load_pack(bias, j, given(bias) ? left : 0);
        pack addends = load_pack(addend, at, given(addend) ? left : 0);
        pack gates = load_pack(gate, at, given(gate) ? left : 0);
        FOR_LANES (lane)
            sums.v[lane] += biases.v[lane] + addends.v[lane];
        if (given(before))
            store_pack(before, at, left, sums);
        FOR_LANES (lane)
            sums.v[lane] = activated(p, sums.v[lane], given(gate), gates.v[lane]);
        store_pack(out, at, left, sums);
    }
}
#endif

#if REAL_IS(f32)
/* Copies a matrix into a smaller one, or into a larger one with zeros round it. */
KERNEL(repack, lk_repack_args) {
    ARRAYS(to, from);
    int64_t line = TEAM_INDEX(p.team), length = line < p.to.lines ? p.to.length : 0;
    int64_t held = line < p.from.lines ? p.from.length : 0;
    FOR_TEAM_PACKS (i, length, p.team)
        store_pack(to, line * p.to.leading + i, length - i,
                   load_pack(from, line * p.from.leading + i, held - i));
}
#endif
