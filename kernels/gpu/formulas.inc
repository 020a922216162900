/* Element-wise formulas. The formula and the dtypes are chosen at run time: all threads branch
 * alike, and one kernel compiles in a fraction of the time that one for each would take. */

/* Only float32 is worth a copy of every formula for each lane. */
#if REAL_IS(f32)
#define FOR_MAP_LANES(lane) FOR_LANES (lane)
#else
#define FOR_MAP_LANES(lane) NO_UNROLL for (int lane = 0; lane < LK_PACK; lane++)
#endif

LK_FUNCTION pack apply(int formula, pack xs, pack ys, pack gs, real p, real q) {
    pack results = xs;
    switch (formula) {
#define LK_FORMULA(name, value)                                                                    \
    case LK_FORMULA_##name:                                                                        \
        FOR_MAP_LANES (lane) {                                                                     \
            real x = xs.v[lane], y = ys.v[lane], g = gs.v[lane];                                   \
            results.v[lane] = (value);                                                             \
        }                                                                                          \
        break;
#if REAL_IS_FLOAT
#include "kernels/math/formulas.def"
#else
#include "kernels/math/integer_formulas.def"
#endif
    }
    return results;
}

#undef FOR_MAP_LANES
