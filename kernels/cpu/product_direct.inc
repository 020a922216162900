/* The direct product for one type. */

typedef real TYPED(vector) __attribute__((vector_size(sizeof(lk_vector))));
enum { TYPED(LANES) = sizeof(lk_vector) / sizeof(real) };

/* Vector `v` of a row of `vectors`. */
LK_INLINE TYPED(vector) TYPED(load)(const real *row, int v, int vectors, lk_mask last) {
    const real *from = row + v * TYPED(LANES);
    return (TYPED(vector))(v + 1 < vectors ? *(const lk_vector *)from : lk_load_masked(from, last));
}

/* The last two are constants, so that the sums are registers. */
LK_INLINE void TYPED(sum_strip)(const band *s, int64_t row, lk_mask last, int rows, int vectors) {
    TYPED(vector) sum[MOST_ROWS][MOST_VECTORS], terms[MOST_VECTORS];
    LK_UNROLLED
    for (int v = 0; v < vectors; v++) {
        terms[v] = s->bias ? TYPED(load)(s->bias, v, vectors, last) : (TYPED(vector)){0};
        LK_UNROLLED
        for (int i = 0; i < rows; i++)
            sum[i][v] = terms[v];
    }
    const real *a = (const real *)s->a + row * s->a_row, *b = s->b;
    for (int64_t k = s->depth; k > 0; k--, a += s->a_step, b += s->b_row) {
        LK_UNROLLED
        for (int v = 0; v < vectors; v++)
            terms[v] = TYPED(load)(b, v, vectors, last);
        LK_UNROLLED
        for (int i = 0; i < rows * vectors; i++)
            sum[i / vectors][i % vectors] += a[i / vectors * s->a_row] * terms[i % vectors];
    }
    LK_UNROLLED
    for (int i = 0; i < rows * vectors; i++) {
        int64_t place = (row + i / vectors) * s->c_row;
        int v = i % vectors;
        TYPED(vector) value = sum[i / vectors][v];
        if (s->addend)
            value += TYPED(load)((const real *)s->addend + place, v, vectors, last);
        lk_words words = (lk_words)value;
        if (s->relu)
            words &= ~(lk_words)(value < 0);
        real *to = (real *)s->c + place + v * TYPED(LANES);
        /* AVX2's masked store is slow on AMD. */
        if (v + 1 < vectors || (LK_LANES == 8 && s->last_words == LK_LANES))
            *(lk_vector *)to = (lk_vector)words;
        else
            lk_store_masked(to, (lk_vector)words, last);
    }
}

LK_INLINE void TYPED(sum_band)(band s, lk_span rows, int vectors) {
    const int strip = (int)lk_least(LK_REGISTERS * 3 / 4 / vectors, MOST_ROWS);
    lk_mask last = lk_mask_of(s.last_words);
    int64_t row = rows.first, end = row + rows.count;
    for (; row + strip <= end; row += strip)
        TYPED(sum_strip)(&s, row, last, strip, vectors);
    for (const int few = strip == MOST_ROWS ? 4 : 2; row + few <= end; row += few)
        TYPED(sum_strip)(&s, row, last, few, vectors);
    for (; row < end; row++)
        TYPED(sum_strip)(&s, row, last, 1, vectors);
}

static void TYPED(multiply)(const lk_product *p, lk_span rows, lk_span columns, int64_t depth) {
    enum { WIDTH = MOST_VECTORS * TYPED(LANES) };
    _Alignas(64) real panel[LK_PRODUCT_DEPTH * WIDTH];
    for (int64_t k = 0; k < p->k; k += depth)
        for (int64_t j = columns.first, end = j + columns.count, width; j < end; j += width) {
            width = lk_even_size(end - j, WIDTH, TYPED(LANES)); /* one vector alone would be slow */
            int vectors = (int)lk_units(width, TYPED(LANES));
            const real *b = (const real *)p->b.data + k * p->b.row + j * p->b.column;
            const real *addend = k > 0 ? p->c.data : p->addend;
            band s = {.a = (const real *)p->a.data + k * p->a.column,
                      .b = p->b.column == 1 ? b : panel,
                      .bias = k == 0 && p->bias ? (const real *)p->bias + j : NULL,
                      .addend = addend ? addend + j : NULL,
                      .c = (real *)p->c.data + j,
                      .a_row = p->a.row,
                      .a_step = p->a.column,
                      .b_row = p->b.column == 1 ? p->b.row : WIDTH,
                      .c_row = p->c.row,
                      .depth = lk_least(depth, p->k - k),
                      .last_words =
                          (int)(width - (vectors - 1) * TYPED(LANES)) * (int)sizeof(real) / 4,
                      .relu = p->activation == LK_RELU && k + depth >= p->k};
            for (int column = 0; p->b.column != 1 && column < width; column++)
                for (int64_t i = 0; i < s.depth; i++)
                    panel[i * WIDTH + column] = b[column * p->b.column + i * p->b.row];
            if (vectors == 1)
                TYPED(sum_band)(s, rows, 1);
            else if (vectors == 2)
                TYPED(sum_band)(s, rows, 2);
            else
                TYPED(sum_band)(s, rows, 3);
        }
}
