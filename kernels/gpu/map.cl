/* One element-wise formula, for any dtypes. */
#include "kernels/gpu/formulas.inc"

KERNEL(map, lk_map_args) {
    ARRAYS(out, x, y, g);
    FOR_EACH (item, p.items) {
        int64_t rest = p.axes > 0 ? item / p.row_packs : 0;
        int64_t column = (item - rest * p.row_packs) * LK_PACK, left = p.row_length - column;
        int64_t at[LK_MAP_ARRAYS];
        UNROLL for (int v = 0; v < LK_MAP_ARRAYS; v++) at[v] = column * p.step[v];
        NO_UNROLL for (int axis = 0; axis < p.axes; axis++) {
            int64_t above = axis + 1 < p.axes ? rest / p.axis[axis].size : 0;
            int64_t index = rest - above * p.axis[axis].size;
            UNROLL for (int v = 0; v < LK_MAP_ARRAYS; v++) at[v] += index * p.axis[axis].stride[v];
            rest = above;
        }
        pack results = apply(p.formula, load_any_pack(x, at[1], p.step[1], left),
                             load_any_pack(y, at[2], p.step[2], left),
                             load_any_pack(g, at[3], p.step[3], left), real_of(p.p), real_of(p.q));
        store_any_pack(out, at[0], p.step[0], left, results);
    }
}

#if REAL_IS(f32)
KERNEL(store_bytes, lk_store_args) {
    ARRAYS(out);
    if (THREAD < p.count)
        AS(uint8_t, out)[THREAD] = p.byte[THREAD];
}
#endif
