/* Copies parts of a product's operands into the order in which tiles read them. */
#include "kernels/cpu/product_tile.h"

/* One row of words from a row-major matrix: a row of float32, or two of bfloat16 interleaved. */
LK_INLINE void pack_row(float *restrict to, const lk_matrix *matrix, const void *restrict from,
                        int64_t count) {
    if (matrix->widened) {
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            to[i] = lk_from_bf16(((const uint16_t *)from)[i]);
    } else if (matrix->dtype == LK_BF16) {
        const uint16_t *low = from, *high = low + matrix->row;
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            to[i] = lk_bits_float((uint32_t)high[i] << 16 | low[i]);
    } else {
        int64_t i = 0;
        LK_UNROLLED /* or GCC would call memmove for each line */
        for (; i + LK_LANES <= count; i += LK_LANES)
            *(lk_vector *)(to + i) = *(const lk_vector *)((const float *)from + i);
        memcpy(to + i, (const float *)from + i, (count - i) * sizeof(float));
    }
}

/* `stride` is the distance between columns, in words. */
static void pack_transposed(float *panel, const float *from, int64_t stride, int64_t depth,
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

/* A column-major panel is widened a piece at a time, which stays in the first-level cache. */
static void pack_widened(float *panel, const lk_matrix *b, const uint16_t *from, int64_t depth,
                         int64_t columns) {
    enum { PIECE = 64 };
    _Alignas(64) float piece[TILE_COLUMNS][PIECE];
    for (int64_t k = 0; k < depth; k += PIECE) {
        int64_t count = lk_least(PIECE, depth - k);
        for (int64_t j = 0; j < columns; j++)
            pack_row(piece[j], b, from + j * b->column + k, count);
        pack_transposed(panel + k * TILE_COLUMNS, piece[0], PIECE, count, columns);
    }
}

void lk_pack_panels(float *panels, const lk_matrix *matrix, lk_span depth, lk_span columns) {
    const lk_matrix b = *matrix;
    int64_t whole = columns.count / TILE_COLUMNS * TILE_COLUMNS;
    if (whole < columns.count)
        memset(panels + whole * depth.count, 0, depth.count * TILE_COLUMNS * sizeof(float));
    for (int64_t j = 0; b.column != 1 && j < columns.count; j += TILE_COLUMNS) {
        const void *from = lk_word_at(&b, depth.first, columns.first + j);
        int64_t count = lk_least(TILE_COLUMNS, columns.count - j);
        if (b.widened)
            pack_widened(panels + j * depth.count, &b, from, depth.count, count);
        else
            pack_transposed(panels + j * depth.count, from,
                            b.dtype == LK_BF16 ? b.column / 2 : b.column, depth.count, count);
    }
    for (int64_t k = 0; b.column == 1 && k < depth.count; k++) {
        float *row = panels + k * TILE_COLUMNS;
        for (int64_t j = 0; j < whole; j += TILE_COLUMNS)
            pack_row(row + j * depth.count, &b, lk_word_at(&b, depth.first + k, columns.first + j),
                     TILE_COLUMNS);
        if (whole < columns.count)
            pack_row(row + whole * depth.count, &b,
                     lk_word_at(&b, depth.first + k, columns.first + whole), columns.count - whole);
    }
}

void lk_pack_group(float *group, const lk_matrix *transpose, lk_span depth, lk_span rows) {
    const lk_matrix a = *transpose;
    int64_t pitch = lk_strip_words(depth.count), whole = rows.count / TILE_ROWS;
    int64_t strip_bytes = TILE_ROWS * (int64_t)lk_element_size(a.dtype);
    for (int64_t k = 0; k < depth.count; k++) {
        const char *from = lk_word_at(&a, depth.first + k, rows.first);
        float *to = group + k * TILE_ROWS;
        for (int64_t strip = 0; strip < whole; strip++, from += strip_bytes, to += pitch)
            pack_row(to, &a, from, TILE_ROWS);
        if (whole * TILE_ROWS < rows.count)
            pack_row(to, &a, from, rows.count % TILE_ROWS);
    }
}
