/* The float32 matrix product. It is our own so that the bias, the residual and the activation are
 * applied to each tile as it leaves the registers, and so that small products cost no set-up.
 *
 * A block of b is packed to stay in the second-level cache, as panels of TILE_COLUMNS. Strips of
 * TILE_ROWS rows of a then pass over it, read in place if a is row-major. While a tile is being
 * worked out, it prefetches what later ones need. */
#include "kernels/cpu/product.h"

#include "kernels/cpu/vector.h"

enum {
    TILE_ROWS = 6,
    TILE_VECTORS = LK_REGISTERS / 8,
    TILE_COLUMNS = TILE_VECTORS * LK_LANES,
    LINE = 16,                      /* floats in a cache line */
    MOST_DEPTH = 256,               /* of a block */
    BLOCK_FLOATS = 4096 * LK_LANES, /* wider vectors come with larger caches */
    GROUP_ROWS = LINE * TILE_ROWS,  /* of a column-major a, packed together */
};

/* Memory to prefetch: TILE_ROWS lines, `across` apart, then as many again `along` further on. */
typedef struct {
    uintptr_t start; /* no pointer, since it may lie past the matrix */
    int64_t across, along;
} lookahead;

typedef struct {
    int64_t rows, columns, depth;
    const float *a, *b;
    int64_t a_row, a_step;
    const float *bias, *addend; /* or NULL */
    float *c, *slope;
    int64_t c_row;
    lookahead ahead;
} tile;

LK_INLINE void prefetch_result_row(const tile *t, int64_t row, int vectors) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < vectors * LK_LANES; i += LINE) {
        __builtin_prefetch(t->c + row * t->c_row + i, 1);
        if (t->addend)
            __builtin_prefetch(t->addend + row * t->c_row + i);
        if (t->slope)
            __builtin_prefetch(t->slope + row * t->c_row + i, 1);
    }
}

/* `rows` and `vectors` are constants, so that the sums are registers. */
LK_INLINE void multiply_tile(const tile *t, int rows, int vectors) {
    lk_vector sum[TILE_ROWS][TILE_VECTORS];
#pragma GCC unroll 24
    for (int i = 0; i < rows * vectors; i++)
        sum[i / vectors][i % vectors] =
            t->bias ? ((lk_vector *)t->bias)[i % vectors] : (lk_vector){0};
    const float *a = t->a, *b = t->b;
    for (int64_t part = 0; part * LINE < t->depth; part++) {
        if (part < rows)
            prefetch_result_row(t, part, vectors);
#pragma GCC unroll 6
        for (int i = 0; i < TILE_ROWS; i++)
            __builtin_prefetch(
                (void *)(t->ahead.start +
                         (i * t->ahead.across + part * t->ahead.along) * sizeof(float)),
                0, 2);
        const float *end = t->b + lk_least((part + 1) * LINE, t->depth) * TILE_COLUMNS;
        for (; b < end; a += t->a_step, b += TILE_COLUMNS)
#pragma GCC unroll 24
            for (int i = 0; i < rows * vectors; i++)
                sum[i / vectors][i % vectors] +=
                    a[i / vectors * t->a_row] * ((lk_vector *)b)[i % vectors];
    }
    const float *addend = t->addend;
    float *c = t->c;
    int64_t c_row = t->c_row;
#pragma GCC unroll 24
    for (int i = 0; i < rows * vectors; i++) {
        int64_t place = i / vectors * c_row + i % vectors * LK_LANES;
        lk_vector value = sum[i / vectors][i % vectors];
        if (addend)
            value += *(lk_vector *)(addend + place);
        *(lk_vector *)(c + place) = value;
    }
}

LK_INLINE void multiply_rows(const tile *t, int vectors) {
    // clang-format off
    switch (t->rows) {
    case 1: multiply_tile(t, 1, vectors); break;
    case 2: multiply_tile(t, 2, vectors); break;
    case 3: multiply_tile(t, 3, vectors); break;
    case 4: multiply_tile(t, 4, vectors); break;
    case 5: multiply_tile(t, 5, vectors); break;
    default: multiply_tile(t, TILE_ROWS, vectors);
    }
    // clang-format on
}

/* The widths that tiles are built for: one vector, half a panel and a whole one. */
static int64_t built_width(int64_t columns) {
    return columns <= LK_LANES           ? LK_LANES
           : columns <= TILE_COLUMNS / 2 ? TILE_COLUMNS / 2
                                         : TILE_COLUMNS;
}

static __attribute__((noinline)) void multiply_whole_vectors(const tile *t) {
    if (t->columns == TILE_COLUMNS)
        multiply_rows(t, TILE_VECTORS);
    else if (t->columns == LK_LANES)
        multiply_rows(t, 1);
    else
        multiply_rows(t, TILE_VECTORS / 2);
}

/* A tile of another width goes by way of a wider one. */
static void multiply_edge(const tile *t) {
    float c[TILE_ROWS][TILE_COLUMNS], bias[TILE_COLUMNS] = {0};
    tile wider = *t;
    wider.columns = built_width(t->columns);
    wider.c = c[0];
    wider.c_row = TILE_COLUMNS;
    wider.addend = wider.slope = NULL;
    if (t->bias)
        wider.bias = memcpy(bias, t->bias, t->columns * sizeof(float));
    multiply_whole_vectors(&wider);
    for (int64_t row = 0, place = 0; row < t->rows; row++, place += t->c_row)
        for (int64_t i = 0; i < t->columns; i++)
            t->c[place + i] = t->addend ? c[row][i] + t->addend[place + i] : c[row][i];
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
    }
}

static float *at(const lk_matrix *matrix, int64_t row, int64_t column) {
    return (float *)matrix->data + row * matrix->row + column * matrix->column;
}

/* A range of rows, of columns or of the summed index. */
typedef struct {
    int64_t first, count;
} range;

static void pack_transposed_panel(float *panel, const float *from, int64_t stride, int64_t depth,
                                  int64_t columns) {
    for (int64_t j = 0; j < columns; j += LK_LANES) {
        int64_t lanes = lk_least(LK_LANES, columns - j), k = 0;
        for (; lanes == LK_LANES && k + LK_LANES <= depth; k += LK_LANES)
            lk_transpose_square(panel + k * TILE_COLUMNS + j, TILE_COLUMNS, from + j * stride + k,
                                stride);
        for (int64_t i = j; i < j + lanes; i++)
            for (int64_t rest = k; rest < depth; rest++)
                panel[rest * TILE_COLUMNS + i] = from[i * stride + rest];
    }
}

/* packed is [panels, depth, TILE_COLUMNS], with zeros past the last column. */
static void pack_b(float *packed, const lk_matrix *b, range terms, range columns) {
    int64_t depth = terms.count, whole = columns.count / TILE_COLUMNS * TILE_COLUMNS;
    if (whole < columns.count)
        memset(packed + whole * depth, 0, depth * TILE_COLUMNS * sizeof(float));
    for (int64_t j = 0; b->column != 1 && j < columns.count; j += TILE_COLUMNS)
        pack_transposed_panel(packed + j * depth, at(b, terms.first, columns.first + j), b->column,
                              depth, lk_least(TILE_COLUMNS, columns.count - j));
    for (int64_t k = 0; b->column == 1 && k < depth; k++) {
        const float *row = at(b, terms.first + k, columns.first);
        for (int64_t j = 0; j < whole; j += TILE_COLUMNS)
            for (int v = 0; v < TILE_VECTORS; v++)
                ((lk_vector *)(packed + j * depth + k * TILE_COLUMNS))[v] =
                    ((lk_vector *)(row + j))[v];
        if (whole < columns.count)
            memcpy(packed + whole * depth + k * TILE_COLUMNS, row + whole,
                   (columns.count - whole) * sizeof(float));
    }
}

/* packed is [depth, GROUP_ROWS]. */
static void pack_a(float *packed, const lk_matrix *a, range rows, range terms) {
    for (int64_t k = 0; k < terms.count; k++, packed += GROUP_ROWS) {
        const float *from = at(a, rows.first, terms.first + k);
        if (rows.count < GROUP_ROWS)
            memcpy(packed, from, rows.count * sizeof(float));
        else
            for (int v = 0; v < GROUP_ROWS / LK_LANES; v++)
                ((lk_vector *)packed)[v] = ((lk_vector *)from)[v];
    }
}

typedef struct {
    const lk_product *product;
    range terms, columns;
    float *packed_b, *packed_a;
} packed_block;

/* `t` has its part of a; this gives it each panel in turn. */
static void multiply_strip(const packed_block *block, tile *t, int64_t row) {
    const lk_product *p = block->product;
    bool first = block->terms.first == 0, last = block->terms.first + t->depth == p->k;
    for (int64_t j = 0; j < block->columns.count; j += TILE_COLUMNS) {
        int64_t column = block->columns.first + j, place = row * p->c.row + column;
        t->columns = lk_least(TILE_COLUMNS, block->columns.count - j);
        t->b = block->packed_b + j * t->depth;
        t->c = (float *)p->c.data + place;
        t->bias = first && p->bias ? p->bias + column : NULL;
        t->addend = !first ? t->c : p->addend ? (const float *)p->addend + place : NULL;
        t->slope = last && p->slope ? (float *)p->slope + place : NULL;
        if (t->columns == built_width(t->columns))
            multiply_whole_vectors(t);
        else
            multiply_edge(t);
        for (int64_t i = 0; last && p->activation && i < t->rows; i++)
            lk_activate(t->c + i * t->c_row, t->slope ? t->slope + i * t->c_row : NULL, t->columns,
                        p->activation);
    }
}

static void multiply_group(const packed_block *block, range rows) {
    const lk_matrix *a = &block->product->a;
    tile t = {.depth = block->terms.count, .c_row = block->product->c.row};
    bool in_place = a->column == 1;
    if (!in_place)
        pack_a(block->packed_a, a, rows, block->terms);
    for (int64_t i = 0; i < rows.count; i += TILE_ROWS) {
        const float *strip = at(a, rows.first + i, block->terms.first);
        t.rows = lk_least(TILE_ROWS, rows.count - i);
        t.a = in_place ? strip : block->packed_a + i;
        t.a_row = in_place ? a->row : 1;
        t.a_step = in_place ? 1 : GROUP_ROWS;
        /* The next strip, or this strip's share of the next group. */
        int64_t distance = in_place ? TILE_ROWS * a->row
                                    : GROUP_ROWS - i + i / TILE_ROWS * (t.depth / LINE) * a->column;
        t.ahead = (lookahead){(uintptr_t)strip + distance * sizeof(float), in_place ? a->row : LINE,
                              in_place ? LINE : a->column};
        multiply_strip(block, &t, rows.first + i);
    }
}

static int64_t units(int64_t count, int64_t unit) {
    return (count + unit - 1) / unit;
}

/* The size of equal parts of `count`, each a multiple of `unit` and no more than `most`. */
static int64_t even_size(int64_t count, int64_t most, int64_t unit) {
    return count <= most ? most : units(units(count, units(count, most)), unit) * unit;
}

static bool multiply_part(const lk_product *p, range rows, range columns) {
    float *scratch = lk_cpu_scratch(LK_SCRATCH_PRODUCT,
                                    (BLOCK_FLOATS + MOST_DEPTH * GROUP_ROWS) * sizeof(float));
    if (!scratch)
        return false;
    packed_block block = {.product = p, .packed_b = scratch, .packed_a = scratch + BLOCK_FLOATS};
    int64_t depth = lk_least(p->k, even_size(p->k, MOST_DEPTH, LINE));
    int64_t width =
        even_size(columns.count, BLOCK_FLOATS / depth / TILE_COLUMNS * TILE_COLUMNS, TILE_COLUMNS);
    for (int64_t j = 0; j < columns.count; j += width) {
        for (int64_t k = 0; k < p->k; k += depth) {
            block.columns = (range){columns.first + j, lk_least(width, columns.count - j)};
            block.terms = (range){k, lk_least(depth, p->k - k)};
            pack_b(block.packed_b, &p->b, block.terms, block.columns);
            for (int64_t i = 0; i < rows.count; i += GROUP_ROWS)
                multiply_group(&block,
                               (range){rows.first + i, lk_least(GROUP_ROWS, rows.count - i)});
        }
    }
    return true;
}

/* The threads share c as a grid. */
typedef struct {
    const lk_product *product;
    int64_t down, across;
    _Atomic bool failed;
} grid;

static range share(int64_t count, int64_t unit, int64_t part, int64_t parts) {
    int64_t first = units(count, unit) * part / parts * unit;
    return (range){first, lk_least(count, units(count, unit) * (part + 1) / parts * unit) - first};
}

static void multiply_cells(void *context, int64_t begin, int64_t end) {
    grid *g = context;
    for (int64_t cell = begin; cell < end; cell++) {
        range rows = share(g->product->m, LINE / 2, cell / g->across, g->down);
        range columns = share(g->product->n, TILE_COLUMNS, cell % g->across, g->across);
        if (rows.count > 0 && columns.count > 0 && !multiply_part(g->product, rows, columns))
            g->failed = true;
    }
}

/* The grid whose largest cell costs least. Packing a row of b takes about as long as multiplying
 * 8 rows of a by it, and reading a column of a as long as multiplying by 16 columns of b. */
static int64_t best_grid_height(const lk_product *p, int64_t threads) {
    int64_t best = 1, least = INT64_MAX;
    for (int64_t down = threads; down > 0; down--) {
        int64_t rows = units(units(p->m, LINE / 2), down) * (LINE / 2);
        int64_t columns = units(units(p->n, TILE_COLUMNS), threads / down) * TILE_COLUMNS;
        if (threads % down == 0 && (rows + 8) * (columns + 16) < least) {
            least = (rows + 8) * (columns + 16);
            best = down;
        }
    }
    return best;
}

lk_fault lk_product_f32(const lk_product *product) {
    enum { LEAST_SHARED_WORK = 1 << 20 }; /* multiplications */
    double work = (double)product->m * (double)product->n * (double)product->k;
    int64_t threads = work < LEAST_SHARED_WORK ? 1 : lk_cpu_threads();
    grid g = {.product = product, .down = best_grid_height(product, threads)};
    g.across = threads / g.down;
    lk_cpu_parallel(threads, LEAST_SHARED_WORK, multiply_cells, &g);
    return g.failed ? LK_NO_SCRATCH : NULL;
}
