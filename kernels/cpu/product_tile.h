/* The pieces that product.c puts together. They work on words of 32 bits: a float32, or a pair of
 * bfloat16 that are neighbours along the summed index. "Depth" counts words. */
#ifndef LK_CPU_PRODUCT_TILE_H
#define LK_CPU_PRODUCT_TILE_H

#include "kernels/cpu/product.h"
#include "kernels/cpu/vector.h"

enum {
    TILE_ROWS = 6,
    TILE_VECTORS = LK_REGISTERS / 8,
    TILE_COLUMNS = TILE_VECTORS * LK_LANES,
    LINE = 16,                     /* words in a cache line */
    GROUP_ROWS = LINE * TILE_ROWS, /* of a column-major a, packed together */
};

/* What a tile prefetches for later ones: TILE_ROWS lines, `across` bytes apart, and after each LINE
 * words of depth as many again, `along` bytes further on. It may lie past the matrix, and is
 * nothing if it starts at 0. */
typedef struct {
    uintptr_t start;
    int64_t across, along;
} lk_lookahead;

/* A part of a matrix, shared out among the coming tiles for them to prefetch. */
typedef struct {
    lk_lookahead next;
    int64_t step, tiles_left;
} lk_errand;

/* Up to TILE_ROWS rows of a product: a tile, or a strip of them. */
typedef struct {
    int64_t rows, columns, depth;
    bool pairs;
    const float *a, *b;                     /* b is a panel, or lies in place */
    int64_t a_row, a_step, b_step, b_panel; /* in words */
    /* The rest is as in lk_product, for this tile. */
    const float *bias;
    const void *addend, *upcoming;
    void *c, *slope;
    int64_t c_row;
    lk_dtype dtype;
    lk_activation activation;
    lk_lookahead ahead; /* lk_multiply_strip sets it */
} lk_tile;

/* Its tiles run the first errand, and when that is done the second. */
void lk_multiply_strip(const lk_tile *strip, lk_errand errands[2]);

/* product_amx.c: one thread's part of a float32 product. False if there is no scratch space. */
bool lk_product_on_amx(const lk_product *product, lk_span rows, lk_span columns);
/* Runs the product's chain, if it has one, on a finished part of c. */
void lk_product_run_chain(const lk_product *product, lk_span rows, lk_span columns);

/* The size of equal parts of `count`, each a multiple of `unit` and no more than `most`. */
static inline int64_t lk_even_size(int64_t count, int64_t most, int64_t unit) {
    return count <= most ? count : lk_units(lk_units(count, lk_units(count, most)), unit) * unit;
}

/* What a finished tile needs beside c. */
static inline const void *lk_upcoming(const lk_product *p) {
    return p->slope ? p->slope : p->upcoming;
}

static inline void *lk_offset_by(const void *matrix, int64_t bytes) {
    return matrix ? (char *)matrix + bytes : NULL;
}

/* What a word takes up in the matrix. */
static inline int64_t lk_word_bytes(const lk_matrix *b) {
    return b->widened ? 2 : 4;
}

/* The word of b at a depth and a column; for a, pass its transpose. */
static inline char *lk_word_at(const lk_matrix *b, int64_t depth, int64_t column) {
    int64_t size = b->dtype == LK_BF16 ? 2 : 4;
    return (char *)b->data + depth * b->row * lk_word_bytes(b) + column * b->column * size;
}

/* panels is [panels, depth, TILE_COLUMNS], with zeros past the last column. */
void lk_pack_panels(float *panels, const lk_matrix *b, lk_span depth, lk_span columns);
/* group is [strips, depth, TILE_ROWS], from the row-major transpose of a. A line lies between its
 * strips, so that they fall in different sets of the cache. */
static inline int64_t lk_strip_words(int64_t depth) {
    return depth * TILE_ROWS + LINE;
}
void lk_pack_group(float *group, const lk_matrix *transpose, lk_span depth, lk_span rows);

#endif
