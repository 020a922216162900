/* The map kernel for one compute type. */

#if IS_FLOAT
#define FORMULAS "kernels/math/formulas.def"
#else
#define FORMULAS "kernels/math/integer_formulas.def"
#endif

/* False if the formula has no meaning for this type. */
static bool TYPED(apply)(lk_formula formula, real *out, const real *const operand[3], real p,
                         real q, int64_t count) {
    const real *xs = operand[0], *ys = operand[1], *gs = operand[2];
    (void)q;
    switch (formula) {
#define LK_FORMULA(name, value)                                                                    \
    case LK_FORMULA_##name:                                                                        \
        _Pragma("omp simd") for (int64_t i = 0; i < count; i++) {                                  \
            __attribute__((unused)) real x = xs[i], y = ys[i], g = gs[i];                          \
            out[i] = (value);                                                                      \
        }                                                                                          \
        return true;
#include FORMULAS
    default:
        return false;
    }
}

static bool TYPED(knows)(lk_formula formula) {
    return TYPED(apply)(formula, NULL, (const real *[3]){0}, 0, 0, 0);
}

/* Arguments that are already arrays of `real` are used in place; others go through a block. */
static void TYPED(map_blocks)(void *context, int64_t begin, int64_t end) {
    static const real absent[BLOCK];
    const lk_call *call = context;
    const lk_map_params *params = call->params;
    const lk_view *out = &call->arg[0];
    int last = out->ndim - 1;
    real pq[2], blocks[4][BLOCK];
    TYPED(lk_load)(pq, (double[]){params->p, params->q}, LK_F64, 1, 2);

    for (cursor at = cursor_at(call, begin); begin < end; begin++, advance(call, &at)) {
        int64_t count = lk_least(BLOCK, out->shape[last] - at.index[last]);
        const real *operand[4];
        for (int v = 0; v < 4; v++) {
            const lk_view *view = &call->arg[v];
            bool in_place = view->dtype == REAL_DTYPE && view->stride[last] == 1;
            operand[v] = !view->buffer ? absent : in_place ? address_at(view, &at) : blocks[v];
            if (v > 0 && operand[v] == blocks[v])
                TYPED(lk_load)
            (blocks[v], address_at(view, &at), view->dtype, view->stride[last], count);
        }
        TYPED(apply)(params->formula, (real *)operand[0], operand + 1, pq[0], pq[1], count);
        if (operand[0] == blocks[0])
            TYPED(lk_store)(address_at(out, &at), blocks[0], out->dtype, out->stride[last], count);
    }
}

#undef FORMULAS
