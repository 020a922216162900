/* Element-wise formulas. The formula and the dtypes are chosen at run time: all threads branch
 * alike, and one kernel compiles in a fraction of the time that one for each would take. */

/* A map and a chain must give a formula the same bits, so a compiler may not choose for each where
 * to multiply and add at once. nvcc is told by -fmad=false. */
#ifdef __OPENCL_VERSION__
#pragma OPENCL FP_CONTRACT OFF
#endif

/* Only float32 is worth a copy of every formula for each lane. */
#if REAL_IS(f32)
#define LANES_AT_ONCE LK_PACK
#else
#define LANES_AT_ONCE 1
#endif

LK_FUNCTION pack apply_to_first(int formula, pack xs, pack ys, pack gs, real p, real q) {
    pack results = xs;
    switch (formula) {
#define LK_FORMULA(name, value)                                                                    \
    case LK_FORMULA_##name:                                                                        \
        UNROLL for (int lane = 0; lane < LANES_AT_ONCE; lane++) {                                  \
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

LK_FUNCTION pack apply(int formula, pack xs, pack ys, pack gs, real p, real q) {
#if REAL_IS(f32)
    return apply_to_first(formula, xs, ys, gs, p, q);
#else
    /* The lanes move down, and the results follow x's: a variable index would put all in memory. */
    NO_UNROLL for (int lane = 0; lane < LK_PACK; lane++) {
        real result = apply_to_first(formula, xs, ys, gs, p, q).v[0];
        xs = shifted_down(xs), ys = shifted_down(ys), gs = shifted_down(gs);
        xs.v[LK_PACK - 1] = result;
    }
    return xs;
#endif
}

#undef LANES_AT_ONCE
