/* The matrix product for what the vendor's library declines: integers, odd layouts, and on OpenCL
 * small or 16-bit matrices. A block makes one tile of the output, and a thread 2 x 2 of it. */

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

KERNEL(matmul, lk_matmul_args) {
    ARRAYS(out, a, b, bias);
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
        real value = (real)(sums[corner] + (given(bias) ? load(bias, j) : 0) +
                            (p.accumulate ? load(out, at) : 0));
        store(out, at, p.relu && value < 0 ? 0 : value);
    }
}

#if REAL_IS_FLOAT
/* The bias and ReLU, after a library's product. */
KERNEL(matmul_epilogue, lk_matmul_args) {
    ARRAYS(out, bias);
    int64_t packs = (p.n + LK_PACK - 1) / LK_PACK;
    FOR_EACH (item, p.batch * p.m * packs) {
        int64_t row = item / packs, j = item % packs * LK_PACK;
        int64_t at = row / p.m * p.out_stride[0] + row % p.m * p.out_stride[1] + j;
        pack values = load_pack(out, at, p.n - j), added = pack_of(0);
        if (given(bias))
            added = load_pack(bias, j, p.n - j);
        FOR_LANES (lane) {
            real value = values.v[lane] + added.v[lane];
            values.v[lane] = p.relu && value < 0 ? 0 : value;
        }
        store_pack(out, at, p.n - j, values);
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
