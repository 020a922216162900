/* The matrix product for a result of few columns, and for float64. It reads its operands where they
 * lie and masks the last vector of a row, since with rows so short, product.c's packing and its
 * edge tiles cost more than the multiplications. It adds in the same order as that does. */
#include "kernels/cpu/product_tile.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

/* A mask selects a vector's first words. The memory of the others is not touched, and reads as 0.
 */
#if defined(__AVX512F__)
typedef __mmask16 lk_mask;
#define lk_mask_of(words) ((lk_mask)((1U << (words)) - 1))
#define lk_load_masked(from, mask) ((lk_vector)_mm512_maskz_loadu_ps(mask, from))
#define lk_store_masked(to, values, mask) _mm512_mask_storeu_ps(to, mask, values)
#elif defined(__AVX2__)
typedef __m256i lk_mask;
#define lk_mask_of(words) ((lk_mask)((lk_words){0, 1, 2, 3, 4, 5, 6, 7} < (uint32_t)(words)))
#define lk_load_masked(from, mask) ((lk_vector)_mm256_maskload_ps((const float *)(from), mask))
#define lk_store_masked(to, values, mask) _mm256_maskstore_ps((float *)(to), mask, values)
#else
typedef size_t lk_mask;
#define lk_mask_of(words) ((lk_mask)(words))
#define lk_load_masked(from, mask) (*(lk_vector *)memcpy(&(lk_vector){0}, from, 4 * (mask)))
#define lk_store_masked(to, values, mask) memcpy(to, (lk_words[]){(lk_words)(values)}, 4 * (mask))
#endif

enum { MOST_ROWS = 8, MOST_VECTORS = 3 };

/* A few columns of a product, over one block of its depth. Strides are in elements. */
typedef struct {
    const void *a, *b, *bias, *addend;
    void *c;
    int64_t a_row, a_step, b_row, c_row, depth;
    int last_words; /* of a row's last vector */
    bool relu;
} band;

#define real float
#define TYPED(name) name##_f32
#include "kernels/cpu/product_direct.inc"
#undef real
#undef TYPED

#define real double
#define TYPED(name) name##_f64
#include "kernels/cpu/product_direct.inc"
#undef real
#undef TYPED

bool lk_product_is_narrow(const lk_product *p) {
    enum { MOST_COLUMNS = 32, MOST_STRIDED_ROWS = 64 };
    return p->a.dtype == LK_F32 && !p->b.widened && p->c.dtype == LK_F32 &&
           p->activation < LK_GELU && p->n <= MOST_COLUMNS &&
           (p->a.column == 1 || p->m <= MOST_STRIDED_ROWS);
}

void lk_product_directly(const lk_product *p, lk_span rows, lk_span columns, int64_t depth) {
    (p->a.dtype == LK_F64 ? multiply_f64 : multiply_f32)(p, rows, columns, depth);
}
