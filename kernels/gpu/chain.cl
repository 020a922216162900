/* A thread takes one pack of one row through all the steps of a chain. Registers and arrays are
 * picked by comparing with each constant index, since a variable one would put them in memory.
 * Before a sum, a thread takes the very packs that it will add up, and so finds them in its cache.
 */
#include "kernels/gpu/formulas.inc"
#include "kernels/gpu/sums.inc"

LK_FUNCTION real scalar_of(uint64_t bits) {
#if REAL_IS(f32)
    return lk_bits_float((uint32_t)bits);
#else
    return LK_BITS_DOUBLE(bits);
#endif
}

/* What storing and loading would leave. */
LK_FUNCTION pack rounded(pack values, int dtype) {
#if REAL_IS(f32)
    if (dtype == LK_GPU_BF16)
        FOR_LANES (lane)
            values.v[lane] = lk_from_bf16(lk_to_bf16(values.v[lane]));
    if (dtype == LK_GPU_F16)
        FOR_LANES (lane)
            values.v[lane] = lk_from_f16(lk_to_f16(values.v[lane]));
#endif
    return values;
}

LK_FUNCTION array array_at(const array *arrays, int place) {
    array chosen = arrays[0];
    UNROLL for (int i = 1; i < LK_CHAIN_ARRAYS; i++) if (i == place) chosen = arrays[i];
    return chosen;
}

#define FOR_REGISTER(r, place)                                                                     \
    UNROLL for (int r = 0; r < LK_CHAIN_REGISTERS; r++) if (LK_FIRST_REGISTER + r == (place))
#define OFFSET_IN(place)                                                                           \
    (index[0] * p.stride[place][0] + index[1] * p.stride[place][1] +                               \
     index[2] * p.stride[place][2] + index[3] * p.stride[place][3])

KERNEL(chain, lk_chain_args) {
    ARRAYS(a0, a1, a2, a3, a4, a5, a6, a7, a8, a9, a10, a11);
    const array arrays[LK_CHAIN_ARRAYS] = {a0, a1, a2, a3, a4, a5, a6, a7, a8, a9, a10, a11};
    SHARED pack shared[LK_BLOCK];
    /* An item is a pack's number, or before a sum its first element's. */
    int unit = p.sum.team ? 1 : LK_PACK;
    int64_t row_items = p.sum.team ? p.size[0] : (p.size[0] + LK_PACK - 1) / LK_PACK;
    walk w = {BLOCK_INDEX * LK_BLOCK + THREAD, row_items * p.size[1] * p.size[2] * p.size[3],
              BLOCK_COUNT * LK_BLOCK, LK_PACK, -1};
    if (p.sum.team)
        w = p.sum.inner == 1 ? walk_along_row(p.sum) : walk_down_columns(p.sum);
    for (int64_t item = w.first; item < w.end; item += w.step) {
        int64_t index[LK_CHAIN_AXES], rest = item;
        UNROLL for (int axis = 0; axis < LK_CHAIN_AXES; axis++) {
            int64_t size = axis == 0 ? row_items : p.size[axis];
            int64_t above = axis + 1 < p.axes ? rest / size : 0;
            index[axis] = (rest - above * size) * (axis == 0 ? unit : 1);
            rest = above;
        }
        int64_t left = LK_LEAST(p.size[0] - index[0], LK_LEAST(w.width, (w.end - item) * unit));
        pack registers[LK_CHAIN_REGISTERS];
        UNROLL for (int r = 0; r < LK_CHAIN_REGISTERS; r++) registers[r] = pack_of(0);
        NO_UNROLL for (int step = 0; step < p.steps; step++) {
            pack x = pack_of(0), y = x, g = x;
            NO_UNROLL for (int v = 1; v < 4; v++) { /* one copy of the loads serves all three */
                int from = p.step[step].place[v];
                x = y, y = g, g = pack_of(0);
                FOR_REGISTER (r, from)
                    g = registers[r];
                if (from != LK_NOWHERE && from < LK_FIRST_REGISTER)
                    g = load_any_pack(array_at(arrays, from), OFFSET_IN(from), p.stride[from][0],
                                      left);
            }
            pack results = apply(p.step[step].formula, x, y, g, scalar_of(p.scalar[step][0]),
                                 scalar_of(p.scalar[step][1]));
            int to = p.step[step].place[0];
            if (to < LK_FIRST_REGISTER) {
                store_any_pack(array_at(arrays, to), OFFSET_IN(to), p.stride[to][0], left, results);
                continue;
            }
            results = rounded(results, p.step[step].dtype);
            FOR_REGISTER (r, to)
                registers[r] = results;
        }
    }
    array sums = array_at(arrays, p.sums), summed = array_at(arrays, p.sums + 1);
    if (p.sum.team && p.sum.inner == 1)
        sum_along_row(p.sum, w, sums, summed, (LOCAL real *)shared);
    else if (p.sum.team)
        sum_down_columns(p.sum, w, sums, summed, shared);
}

#undef FOR_REGISTER
#undef OFFSET_IN
