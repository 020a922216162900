/* One tile of a matrix product, summed in registers. */
#include "kernels/cpu/product_tile.h"

typedef lk_vector tile_sums[TILE_ROWS][TILE_VECTORS];

/* The bfloat16 instructions are written as assembly so that the rest of the file need not be built
 * for them. lk_product_bf16 sees to it that only a CPU that has them gets here. */
LK_INLINE void add_product(lk_vector *sum, float a, lk_vector b, bool pairs) {
#ifdef LK_BF16_TILES
    if (pairs) {
        lk_words pair = (lk_words){0} + lk_float_bits(a);
        __asm__("vdpbf16ps %2, %1, %0" : "+v"(*sum) : "v"(pair), "v"(b));
        return;
    }
#endif
    (void)pairs;
    lk_add_product(sum, a, b);
}

static void narrow_row(void *to, const float *from, lk_dtype dtype, int64_t count) {
#ifdef LK_BF16_TILES
    if (dtype == LK_BF16 && count == TILE_COLUMNS) {
        const lk_vector *wide = (const lk_vector *)from;
        for (int i = 0; i < TILE_VECTORS; i += 2, to = (float *)to + LK_LANES) {
            lk_vector packed;
            __asm__("vcvtne2ps2bf16 %1, %2, %0" : "=v"(packed) : "v"(wide[i]), "v"(wide[i + 1]));
            memcpy(to, &packed, sizeof packed);
        }
        return;
    }
#endif
    if (dtype == LK_F32)
        memcpy(to, from, count * sizeof(float));
    else
        lk_store_f32(to, from, dtype, 1, count);
}

LK_INLINE void prefetch_lines(uintptr_t start, int64_t distance, int count) {
    LK_UNROLLED
    for (int i = 0; i < count; i++)
        __builtin_prefetch((void *)(start + i * distance));
}

/* Called before each LINE words of depth, so that the requests are spread out. */
LK_INLINE void prefetch(const lk_tile *t, int64_t turn) {
    enum { LINES = (TILE_COLUMNS + LINE - 1) / LINE };
    if (turn < t->rows) {
        int64_t offset = turn * t->c_row * (t->dtype == LK_F32 ? 4 : 2);
        const void *second = t->upcoming ? t->upcoming : t->addend != t->c ? t->addend : NULL;
        prefetch_lines((uintptr_t)t->c + offset, LINE * 4, LINES);
        if (second)
            prefetch_lines((uintptr_t)second + offset, LINE * 4, LINES);
    }
    if (t->ahead.start)
        prefetch_lines(t->ahead.start + turn * t->ahead.along, t->ahead.across, TILE_ROWS);
}

/* Where a tile's sums go. */
typedef struct {
    float *c;
    const float *bias, *addend;
    int64_t row;
} destination;

LK_INLINE void add_word(tile_sums sum, const float *a, int64_t a_row, const float *b, bool pairs,
                        int rows, int vectors) {
    lk_vector terms[TILE_VECTORS];
    LK_UNROLLED
    for (int v = 0; v < vectors; v++)
        terms[v] = ((const lk_vector *)b)[v];
    LK_UNROLLED
    for (int i = 0; i < rows * vectors; i++)
        add_product(&sum[i / vectors][i % vectors], a[i / vectors * a_row], terms[i % vectors],
                    pairs);
}

/* The last four are constants, so that the sums are registers. `stride` is t->a_step, of a tile
 * with a packed b, or 0 for any tile. Known strides let the loop be unrolled; beside AVX2's 12
 * sums, its own counting would crowd out the multiplications. */
LK_INLINE void sum_tile(const lk_tile *t, const destination *to, bool pairs, int rows, int vectors,
                        int stride) {
    const int words = stride ? 4 : 1;
    tile_sums sum;
    LK_UNROLLED
    for (int i = 0; i < rows * vectors; i++) {
        sum[i / vectors][i % vectors] = (lk_vector){0};
        if (to->bias)
            sum[i / vectors][i % vectors] = ((const lk_vector *)to->bias)[i % vectors];
    }
    const float *a = t->a, *b = t->b;
    int64_t a_row = stride > 1 ? 1 : t->a_row, a_step = stride ? stride : t->a_step;
    int64_t b_step = stride ? TILE_COLUMNS : t->b_step, unrolled = t->depth / words * words;
    const float *last = b + unrolled * b_step;
    for (int64_t turn = 0; b < last; turn++) {
        prefetch(t, turn);
        const float *end = b + LINE * b_step;
        if ((turn + 1 >= rows && !t->ahead.start) || end > last)
            end = last;
        do {
            LK_UNROLLED
            for (int word = 0; word < words; word++, a += a_step, b += b_step)
                add_word(sum, a, a_row, b, pairs, rows, vectors);
        } while (b < end);
    }
    for (int64_t word = unrolled; word < t->depth; word++, a += a_step, b += b_step)
        add_word(sum, a, a_row, b, pairs, rows, vectors);
    destination d = *to;
    LK_UNROLLED
    for (int i = 0; i < rows * vectors; i++) {
        int64_t place = i / vectors * d.row + i % vectors * LK_LANES;
        if (d.addend)
            sum[i / vectors][i % vectors] += *(const lk_vector *)(d.addend + place);
        *(lk_vector *)(d.c + place) = sum[i / vectors][i % vectors];
    }
}

LK_INLINE void sum_rows(const lk_tile *t, const destination *to, bool pairs, int vectors) {
    // clang-format off
    switch (t->rows) {
    case 1: sum_tile(t, to, pairs, 1, vectors, 0); break;
    case 2: sum_tile(t, to, pairs, 2, vectors, 0); break;
    case 3: sum_tile(t, to, pairs, 3, vectors, 0); break;
    case 4: sum_tile(t, to, pairs, 4, vectors, 0); break;
    case 5: sum_tile(t, to, pairs, 5, vectors, 0); break;
    default: sum_tile(t, to, pairs, TILE_ROWS, vectors, 0);
    }
    // clang-format on
}

/* Tiles are built for a whole panel, and in float32 also for half of one and for one vector. */
static int64_t built_width(const lk_tile *t) {
    if (t->pairs || t->columns > TILE_COLUMNS / 2)
        return TILE_COLUMNS;
    return t->columns > LK_LANES ? TILE_COLUMNS / 2 : LK_LANES;
}

static __attribute__((noinline)) void sum_built_width(const lk_tile *t, const destination *to) {
    if (LK_LANES == 16 && t->pairs)
        sum_rows(t, to, true, TILE_VECTORS);
    else if (built_width(t) == TILE_COLUMNS)
        sum_rows(t, to, false, TILE_VECTORS);
    else if (built_width(t) == LK_LANES)
        sum_rows(t, to, false, 1);
    else
        sum_rows(t, to, false, TILE_VECTORS / 2);
}

void lk_activate(float *restrict values, float *restrict slope, int64_t count,
                 lk_activation activation) {
    if (activation == LK_RELU) {
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            values[i] = values[i] < 0 ? 0 : values[i];
    } else if (activation == LK_GELU && slope) {
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            values[i] = lk_gelu_and_slope(values[i], &slope[i]);
    } else if (activation == LK_GELU) {
        for (int64_t i = 0; i < count; i++)
            values[i] = lk_gelu_and_slope(values[i], &(float){0});
    } else if (activation == LK_GELU_ERF && slope) {
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            values[i] = lk_gelu_erf_and_slope(values[i], &slope[i]);
    } else if (activation == LK_GELU_ERF) {
        for (int64_t i = 0; i < count; i++)
            values[i] = lk_gelu_erf_and_slope(values[i], &(float){0});
    }
}

/* A tile of another width or dtype goes by way of the stack. */
static void multiply_indirectly(const lk_tile *t) {
    _Alignas(64) float c[TILE_ROWS][TILE_COLUMNS], slope[TILE_ROWS][TILE_COLUMNS],
        bias[TILE_COLUMNS];
    destination to = {c[0], t->bias, t->addend ? c[0] : NULL, TILE_COLUMNS};
    int64_t row_bytes = t->c_row * (int64_t)lk_element_size(t->dtype);
    if (t->bias && t->columns < TILE_COLUMNS)
        to.bias = memcpy(memset(bias, 0, sizeof bias), t->bias, t->columns * sizeof(float));
    for (int64_t row = 0; t->addend && row < t->rows; row++)
        lk_load_f32(memset(c[row], 0, sizeof c[row]), (const char *)t->addend + row * row_bytes,
                    t->dtype, 1, t->columns);
    sum_built_width(t, &to);
    for (int64_t row = 0; t->activation && row < t->rows; row++)
        lk_activate(c[row], slope[row], built_width(t), t->activation);
    for (int64_t row = 0; row < t->rows; row++) {
        narrow_row((char *)t->c + row * row_bytes, c[row], t->dtype, t->columns);
        if (t->slope)
            narrow_row((char *)t->slope + row * row_bytes, slope[row], t->dtype, t->columns);
    }
}

LK_INLINE void take_errand(lk_tile *t, lk_errand errands[2]) {
    lk_errand *e = &errands[errands[0].tiles_left <= 0];
    t->ahead = e->tiles_left > 0 ? e->next : (lk_lookahead){0};
    e->next.start += e->step;
    e->tiles_left--;
}

LK_INLINE void next_tile(lk_tile *t, int64_t element_bytes) {
    t->b += t->b_panel;
    t->c = (char *)t->c + TILE_COLUMNS * element_bytes;
    t->bias = lk_offset_by(t->bias, TILE_COLUMNS * sizeof(float));
    t->addend = lk_offset_by(t->addend, TILE_COLUMNS * element_bytes);
    t->slope = lk_offset_by(t->slope, TILE_COLUMNS * element_bytes);
    t->upcoming = lk_offset_by(t->upcoming, TILE_COLUMNS * element_bytes);
}

/* Nearly all of a large product's tiles pass through this loop, which makes no call. */
LK_INLINE void sum_whole_tiles(lk_tile *tile, int64_t count, lk_errand errands[2], int stride) {
    lk_tile t = *tile;
    t.rows = TILE_ROWS, t.dtype = LK_F32;
    for (; count > 0; count--, next_tile(&t, sizeof(float))) {
        take_errand(&t, errands);
        sum_tile(&t, &(destination){t.c, t.bias, t.addend, t.c_row}, false, TILE_ROWS, TILE_VECTORS,
                 stride);
    }
    *tile = t;
}

void lk_multiply_strip(const lk_tile *strip, lk_errand errands[2]) {
    lk_tile t = *strip;
    bool direct = t.dtype == LK_F32;
    int64_t done = 0; /* columns */
    if (direct && !t.pairs && t.rows == TILE_ROWS && t.b_step == TILE_COLUMNS &&
        (t.a_step == 1 || t.a_step == TILE_ROWS)) {
        done = t.columns / TILE_COLUMNS * TILE_COLUMNS;
        if (t.a_step == 1)
            sum_whole_tiles(&t, done / TILE_COLUMNS, errands, 1);
        else
            sum_whole_tiles(&t, done / TILE_COLUMNS, errands, TILE_ROWS);
    }
    int64_t unactivated = done;
    for (; done < strip->columns; done += TILE_COLUMNS, next_tile(&t, direct ? 4 : 2)) {
        t.columns = lk_least(TILE_COLUMNS, strip->columns - done);
        take_errand(&t, errands);
        if (direct && t.columns == built_width(&t)) {
            sum_built_width(&t, &(destination){t.c, t.bias, t.addend, t.c_row});
            unactivated += t.columns;
        } else {
            multiply_indirectly(&t);
        }
    }
    for (int64_t row = 0; direct && t.activation && row < t.rows; row++)
        lk_activate((float *)strip->c + row * t.c_row,
                    lk_offset_by(strip->slope, row * t.c_row * 4), unactivated, t.activation);
}
