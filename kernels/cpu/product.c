/* The float32 and bfloat16 matrix product. It is our own so that the bias, the residual and the
 * activation are applied to each tile as it leaves the registers, and so that small products cost
 * no set-up.
 *
 * A block of b is packed to stay in the second-level cache, as panels of TILE_COLUMNS. Strips of
 * TILE_ROWS rows of a then pass over it, read in place if a is row-major. While a tile is being
 * worked out, it prefetches what later ones need. */
#include "kernels/cpu/chain.h"
#include "kernels/cpu/product_tile.h"

enum {
    BLOCK_WORDS = LK_LANES < 8 ? 16384 : 65536, /* half of a Zen 2's second-level cache */
    FEW = 64,            /* rows or columns, for which the other operand is not packed */
    CHAINED_ROWS = 256,  /* of a direct product, before its chain runs on them */
    LEAST_AMX_SIDE = 64, /* or splitting the operands costs more than AMX saves */
    MOST_DEPTH = BLOCK_WORDS / TILE_COLUMNS,
};

enum { FOR_A, FOR_B };

typedef struct {
    lk_span depth, columns;
} block;

/* One thread's share of a product. */
typedef struct {
    const lk_product *product;
    lk_matrix a; /* transposed, so that it is indexed as b is */
    lk_span rows;
    int64_t depth; /* of the whole product */
    bool packs_a, packs_b;
    block now, next;
    float *panels, *group;
    lk_errand errands[2];
} worker;

/* `tile_depth` is that of the tiles that will run the errand. */
static lk_errand errand_for(const lk_matrix *matrix, block part, int64_t tile_depth) {
    int64_t size = (int64_t)lk_element_size(matrix->dtype), turns = lk_units(tile_depth, LINE);
    bool by_rows = matrix->column == 1;
    int64_t depth_bytes = part.depth.count * lk_word_bytes(matrix);
    int64_t runs = by_rows ? depth_bytes / size : part.columns.count;
    int64_t run_bytes = by_rows ? part.columns.count * size : depth_bytes;
    int64_t stride = (by_rows ? matrix->row : matrix->column) * size;
    if (part.depth.count <= 0 || part.columns.count <= 0)
        return (lk_errand){0};
    uintptr_t start = (uintptr_t)lk_word_at(matrix, part.depth.first, part.columns.first);
    if (run_bytes <= TILE_ROWS * LINE * 4)
        return (lk_errand){
            {start, run_bytes / TILE_ROWS, stride}, turns * stride, lk_units(runs, turns)};
    return (lk_errand){
        {start, stride, run_bytes / turns}, TILE_ROWS * stride, lk_units(runs, TILE_ROWS)};
}

/* The group of a from `row` on; past the last row, the first group for the next block. */
static block group_at(const worker *w, int64_t row) {
    int64_t end = w->rows.first + w->rows.count, first = row < end ? row : w->rows.first;
    return (block){row < end ? w->now.depth : w->next.depth,
                   {first, lk_least(GROUP_ROWS, end - first)}};
}

void lk_product_run_chain(const lk_product *p, lk_span rows, lk_span columns) {
    int64_t at_once = columns.count == p->n ? rows.count : 1;
    for (int64_t row = rows.first; p->chain && row < rows.first + rows.count; row += at_once)
        lk_chain_run(p->chain, row * p->n + columns.first, at_once * columns.count);
}

/* `t` has its part of a; this gives it the rest. */
static void multiply_strip(worker *w, lk_tile *t, int64_t row) {
    const lk_product *p = w->product;
    bool first = w->now.depth.first == 0, last = w->now.depth.first + t->depth == w->depth;
    int64_t column = w->now.columns.first;
    int64_t bytes = (row * p->c.row + column) * (int64_t)lk_element_size(t->dtype);
    t->activation = last ? p->activation : LK_IDENTITY;
    t->c = lk_offset_by(p->c.data, bytes);
    t->bias = first && p->bias ? (const float *)p->bias + column : NULL;
    t->addend = first ? lk_offset_by(p->addend, bytes) : t->c;
    t->slope = last ? lk_offset_by(p->slope, bytes) : NULL;
    t->upcoming = last ? lk_offset_by(lk_upcoming(p), bytes) : NULL;
    lk_multiply_strip(t, w->errands);
    if (last)
        lk_product_run_chain(p, (lk_span){row, t->rows}, w->now.columns);
}

static void multiply_group(worker *w, lk_span rows) {
    const lk_product *p = w->product;
    bool pairs = p->a.dtype == LK_BF16, by_rows = p->a.column == 1;
    lk_tile t = {
        .depth = w->now.depth.count, .pairs = pairs, .c_row = p->c.row, .dtype = p->c.dtype};
    t.a_row = !by_rows ? 1 : pairs ? p->a.row / 2 : p->a.row;
    t.a_step = w->packs_a ? TILE_ROWS : p->a.column;
    t.columns = w->now.columns.count;
    t.b = w->packs_b ? w->panels
                     : (const float *)lk_word_at(&p->b, w->now.depth.first, w->now.columns.first);
    t.b_step = w->packs_b ? TILE_COLUMNS : p->b.row;
    t.b_panel = TILE_COLUMNS * (w->packs_b ? t.depth : 1);
    if (w->packs_a)
        lk_pack_group(w->group, &w->a, w->now.depth, rows);
    if (!by_rows)
        w->errands[FOR_A] = errand_for(&w->a, group_at(w, rows.first + rows.count), t.depth);
    for (int64_t i = 0, row = rows.first; i < rows.count; i += TILE_ROWS, row += TILE_ROWS) {
        t.rows = lk_least(TILE_ROWS, rows.count - i);
        t.a = w->packs_a ? w->group + i / TILE_ROWS * lk_strip_words(t.depth)
                         : (const float *)lk_word_at(&w->a, w->now.depth.first, row);
        if (by_rows) /* the next strip */
            w->errands[FOR_A] = (lk_errand){
                {(uintptr_t)t.a + TILE_ROWS * t.a_row * 4, t.a_row * 4, LINE * 4}, 0, 1};
        multiply_strip(w, &t, row);
    }
}

static void multiply_block(worker *w) {
    const lk_matrix *b = &w->product->b;
    if (w->packs_b)
        lk_pack_panels(w->panels, b, w->now.depth, w->now.columns);
    w->errands[FOR_B] = (lk_errand){0};
    for (int64_t done = 0, left = w->rows.count; left > 0; done += GROUP_ROWS, left -= GROUP_ROWS) {
        if (left <= 2 * GROUP_ROWS &&
            (done == 0 || left > GROUP_ROWS)) /* any sooner, it would not stay */
            w->errands[FOR_B] = errand_for(b, w->next, w->now.depth.count);
        multiply_group(w, (lk_span){w->rows.first + done, lk_least(GROUP_ROWS, left)});
    }
}

static bool multiply_part(const lk_product *p, lk_span rows, lk_span columns) {
    if (p->a.dtype == LK_F64 || lk_product_is_narrow(p)) {
        int64_t most = p->chain ? CHAINED_ROWS : rows.count;
        for (int64_t done = 0; done < rows.count; done += most) {
            lk_span band = {rows.first + done, lk_least(most, rows.count - done)};
            lk_product_directly(p, band, columns, lk_even_size(p->k, LK_PRODUCT_DEPTH, LINE));
            lk_product_run_chain(p, band, columns);
        }
        return true;
    }
    if (p->a.dtype == LK_F32 && p->c.dtype == LK_F32 &&
        lk_least(p->m, lk_least(p->n, p->k)) >= LEAST_AMX_SIDE && lk_cpu_uses_amx())
        return lk_product_on_amx(p, rows, columns);
    worker w = {p,
                {p->a.data, p->a.column, p->a.row, p->a.dtype, false},
                rows,
                .depth = p->a.dtype == LK_BF16 ? p->k / 2 : p->k};
    bool plain = p->a.dtype == LK_F32 && p->b.dtype == LK_F32;
    w.packs_a = p->a.column != 1 && !(plain && columns.count <= FEW);
    /* Every strip reads an unpacked b again, which costs more if it does not stay in cache. */
    int64_t few_rows = w.depth * columns.count > BLOCK_WORDS ? FEW / 2 : FEW;
    w.packs_b = !(plain && p->b.column == 1 && rows.count <= few_rows && p->b.row > 0 &&
                  columns.count % (TILE_COLUMNS / 2) == 0); /* or tiles would read past its rows */
    /* A result of 16 bits cannot hold partial sums. */
    int64_t depth = p->c.dtype == LK_F32 ? lk_even_size(w.depth, LK_PRODUCT_DEPTH, LINE) : w.depth;
    int64_t width = lk_even_size(columns.count, MOST_DEPTH / depth * TILE_COLUMNS, TILE_COLUMNS);
    w.panels = lk_cpu_scratch(LK_SCRATCH_PRODUCT,
                              (BLOCK_WORDS + LINE * lk_strip_words(MOST_DEPTH)) * sizeof(float));
    if (!w.panels)
        return false;
    w.group = w.panels + BLOCK_WORDS;
    int64_t deep = lk_units(w.depth, depth), blocks = deep * lk_units(columns.count, width);
    for (int64_t i = 0; i <= blocks; i++) {
        int64_t k = i % deep * depth, j = i / deep * width;
        w.now = w.next;
        w.next = (block){{k, i < blocks ? lk_least(depth, w.depth - k) : 0},
                         {columns.first + j, lk_least(width, columns.count - j)}};
        if (i > 0)
            multiply_block(&w);
    }
    return true;
}

static bool holds_whole_pairs(const lk_matrix *b) {
    return b->column == 1 || (b->column % 2 == 0 && (uintptr_t)b->data % 4 == 0);
}

bool lk_tiles_take_bf16(const lk_product *p) {
#ifndef LK_BF16_TILES
    return false;
#endif
    bool a_fits = p->a.column != 1 || (p->a.row % 2 == 0 && (uintptr_t)p->a.data % 4 == 0);
    return p->k % 2 == 0 && p->k > 0 && a_fits && holds_whole_pairs(&p->b) &&
           (p->c.dtype == LK_F32 || p->k / 2 <= MOST_DEPTH);
}

/* The threads share c as a grid. */
typedef struct {
    const lk_product *product;
    int64_t down, across;
    _Atomic bool failed;
} grid;

static void multiply_cells(void *context, int64_t begin, int64_t end) {
    grid *g = context;
    for (int64_t cell = begin; cell < end; cell++) {
        int64_t i = cell / g->across, j = cell % g->across;
        lk_span rows = lk_shares_of((lk_span){0, g->product->m}, LINE / 2, i, i + 1, g->down);
        lk_span columns =
            lk_shares_of((lk_span){0, g->product->n}, TILE_COLUMNS, j, j + 1, g->across);
        if (rows.count > 0 && columns.count > 0 && !multiply_part(g->product, rows, columns))
            g->failed = true;
    }
}

/* The grid whose largest cell costs least. Packing a row of b takes about as long as multiplying
 * 8 rows of a by it, and reading a column of a as long as multiplying by 16 columns of b. */
static int64_t best_grid_height(const lk_product *p, int64_t threads) {
    int64_t best = 1, least = INT64_MAX;
    for (int64_t down = threads; down > 0; down--) {
        int64_t rows = lk_units(lk_units(p->m, LINE / 2), down) * (LINE / 2);
        int64_t columns = lk_units(lk_units(p->n, TILE_COLUMNS), threads / down) * TILE_COLUMNS;
        if (threads % down == 0 && (rows + 8) * (columns + 16) < least) {
            least = (rows + 8) * (columns + 16);
            best = down;
        }
    }
    return best;
}

lk_fault lk_product_in_tiles(const lk_product *product) {
    /* Multiplications. Below it, moving operands between cores costs more than they save. */
    enum { LEAST_SHARED_WORK = 1 << 21 };
    enum { CHAIN_WORK = 64 }; /* for each element */
    double work = (double)product->m * (double)product->n *
                  (double)(product->k + (product->chain ? CHAIN_WORK : 0));
    int64_t threads = work < LEAST_SHARED_WORK ? 1 : lk_cpu_threads();
    grid g = {.product = product, .down = best_grid_height(product, threads)};
    g.across = threads / g.down;
    lk_cpu_parallel(threads, LEAST_SHARED_WORK, multiply_cells, &g);
    return g.failed ? LK_NO_SCRATCH : NULL;
}

lk_fault lk_product_and_chain(lk_product product, const lk_call *chain) {
    const lk_chain_params *params = chain->params;
    int partner = chain->outputs - params->partner_outputs;
    for (int i = 0; !product.upcoming && i < chain->count; i++) {
        const lk_view *array = &chain->arg[i];
        if ((i < partner || i >= partner + params->partner_count) &&
            lk_address(array) != product.c.data && array->dtype == product.c.dtype &&
            memcmp(array->stride, chain->arg[0].stride, array->ndim * sizeof *array->stride) == 0)
            product.upcoming = lk_address(array);
    }
    product.chain = chain;
    return lk_product_in_tiles(&product);
}
