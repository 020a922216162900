/* The map and chain kernels for one compute type. */

#if IS_FLOAT
#define FORMULAS "kernels/math/formulas.def"
#else
#define FORMULAS "kernels/math/integer_formulas.def"
#endif

/* False if the formula has no meaning for this type. */
static __attribute__((noinline)) bool TYPED(apply)(lk_formula formula, real *out,
                                                   const real *const operand[3], real p, real q,
                                                   int64_t count) {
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

/* A loop's last few elements would take the scalar exp, whose bits are not the vector one's. So
 * they are padded to a whole vector, and a result does not depend on where its element lies. */
static void TYPED(apply_evenly)(const lk_chain_step *step, real *out, const real *const operand[3],
                                int64_t count) {
    enum { LANES = IS_FLOAT && sizeof(real) <= 8 ? VECTOR_BYTES / sizeof(real) : 1 };
#if IS_FLOAT
    real pq[2] = {(real)step->p, (real)step->q};
#else
    real pq[2];
    TYPED(lk_load)(pq, (double[]){step->p, step->q}, LK_F64, 1, 2);
#endif
    int64_t whole = count / LANES * LANES;
    TYPED(apply)(step->formula, out, operand, pq[0], pq[1], whole);
    if (whole == count)
        return;
    real padded[4][LANES];
    for (int v = 0; v < 3; v++)
        for (int i = 0; i < LANES; i++)
            padded[v][i] = operand[v][lk_least(whole + i, count - 1)];
    const real *rest[3] = {padded[0], padded[1], padded[2]};
    TYPED(apply)(step->formula, padded[3], rest, pq[0], pq[1], LANES);
    memcpy(out + whole, padded[3], (size_t)(count - whole) * sizeof(real));
}

static bool TYPED(is_block)(const lines *l, lk_dtype dtype) {
    return dtype == REAL_DTYPE && l->count == 1 && l->stride == 1;
}

/* The tile's values, row by row: where they lie, or in `block`. */
static const real *TYPED(read_tile)(const lk_view *view, const tile *t, real *block) {
    lines l = lines_of(view, t);
    if (TYPED(is_block)(&l, view->dtype))
        return (const real *)l.start;
    real column[BLOCK];
    for (int64_t line = 0; line < l.count; line++, l.start += l.bytes_apart) {
        real *to = l.are_columns ? column : block + line * l.length;
        TYPED(lk_load)(to, l.start, view->dtype, l.stride, l.length);
        for (int64_t i = 0; l.are_columns && i < l.length; i++)
            block[i * l.count + line] = column[i];
    }
    return block;
}

static void TYPED(write_tile)(lines l, lk_dtype dtype, const real *block) {
    real column[BLOCK];
    for (int64_t line = 0; line < l.count; line++, l.start += l.bytes_apart) {
        for (int64_t i = 0; l.are_columns && i < l.length; i++)
            column[i] = block[i * l.count + line];
        const real *from = l.are_columns ? column : block + line * l.length;
        TYPED(lk_store)(l.start, from, dtype, l.stride, l.length);
    }
}

static void TYPED(run_step)(const lk_view *arg, const lk_chain_step *step, const tile *t,
                            real registers[][BLOCK]) {
    static const real absent[BLOCK];
    _Alignas(64) real blocks[3][BLOCK];
    const real *operand[3];
    for (int v = 0; v < 3; v++) {
        int from = (int)step->place[v + 1];
        operand[v] = from == LK_NOWHERE          ? absent
                     : from >= LK_FIRST_REGISTER ? registers[from - LK_FIRST_REGISTER]
                                                 : TYPED(read_tile)(&arg[from], t, blocks[v]);
    }
    int64_t count = t->rows * t->columns;
    int to = (int)step->place[0];
    if (to >= LK_FIRST_REGISTER) {
        real *out = registers[to - LK_FIRST_REGISTER];
        TYPED(apply_evenly)(step, out, operand, count);
        if (step->dtype != REAL_DTYPE) {
            TYPED(lk_store)(blocks[0], out, step->dtype, 1, count);
            TYPED(lk_load)(out, blocks[0], step->dtype, 1, count);
        }
        return;
    }
    lines l = lines_of(&arg[to], t);
    bool in_place = TYPED(is_block)(&l, arg[to].dtype);
    TYPED(apply_evenly)(step, in_place ? (real *)l.start : blocks[0], operand, count);
    if (!in_place)
        TYPED(write_tile)(l, arg[to].dtype, blocks[0]);
}

static void TYPED(run_chain)(const lk_call *call, int64_t first, int64_t end) {
    const lk_chain_params *params = call->params;
    _Alignas(64) real registers[LK_CHAIN_REGISTERS][BLOCK];
    while (first < end) {
        tile t = tile_at(call->arg, first, end - first);
        for (int i = 0; i < params->steps; i++)
            TYPED(run_step)(call->arg, &params->step[i], &t, registers);
        first += t.rows * t.columns;
    }
}

#undef FORMULAS
