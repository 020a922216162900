/* The float32 product on Intel's AMX, which multiplies bfloat16 sixteen times as fast as AVX-512
 * does float32. A float32 is exactly the sum of three bfloat16 "pieces", each at most 2^-7 of the
 * one before. Of the nine products of two numbers' pieces, the three smallest are below float32's
 * rounding. The other six are summed in float32. AMX takes what is under 2^-126 for zero.
 *
 * A block of b is split into panels that stay in the second-level cache. Each strip of a is then
 * split in its turn, and passes over them. */
#include "kernels/cpu/product_tile.h"

#ifndef LK_AMX_TILES
bool lk_cpu_uses_amx(void) {
    return false;
}

bool lk_product_on_amx(const lk_product *product, lk_span rows, lk_span columns) {
    return (void)product, (void)rows, (void)columns, false;
}
#else

#include <immintrin.h>
#include <oneapi/dnnl/dnnl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    PIECES = 3,
    SIDE = 2 * LK_LANES, /* of a tile of c, which is four registers; and the depth of a step */
    MOST_STEPS = 16,     /* in a block's depth */
    BLOCK_STEPS = 128,   /* in all of its panels: 768 KiB */
};

typedef lk_vector square[LK_LANES]; /* what a register holds */

/* SIDE rows of a or columns of b, over SIDE of the depth. A word pairs depths i and i + LK_LANES.
 * In a's squares a vector is a row; in b's it is a pair of depths. */
typedef square step[PIECES][2];

static bool uses_amx;

static void ask_for_amx(void) {
    enum { ARCH_REQ_XCOMP_PERM = 0x1023, XFEATURE_XTILEDATA = 18 };
    dnnl_cpu_isa_t amx = dnnl_cpu_isa_avx512_core_amx;
    uses_amx = !getenv("LOCKSTEP_CPU") && (dnnl_get_effective_cpu_isa() & amx) == amx &&
               syscall(SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) == 0;
}

bool lk_cpu_uses_amx(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, ask_for_amx);
    return uses_amx;
}

static __mmask16 first_lanes(int64_t count) {
    return count <= 0 ? 0 : (1U << lk_least(count, LK_LANES)) - 1;
}

/* The pieces are the words' upper halves. The first is cut off, so that it cannot overflow, and the
 * second rounded, so that the products left out cancel on average. An infinity becomes (1, 0,
 * infinity) with its sign: a third piece meets only first ones, which are 0 only for 0. */
LK_INLINE void split(lk_words piece[PIECES], lk_vector x) {
    lk_words bits = (lk_words)x;
    __mmask16 finite =
        _mm512_cmpneq_epi32_mask((__m512i)(bits << 1), _mm512_set1_epi32(0xff << 24));
    piece[0] =
        bits & (lk_words)_mm512_mask_set1_epi32(_mm512_set1_epi32(0xbf800000), finite, ~0xffff);
    lk_vector rest = _mm512_maskz_sub_ps(finite, x, (lk_vector)piece[0]);
    piece[1] = ((lk_words)rest + 0x8000) & 0xffff0000;
    piece[2] = (lk_words)_mm512_mask_sub_ps(x, finite, rest, (lk_vector)piece[1]);
}

/* The square of m from a depth and a column, with zeros past `depths` and `columns`. Its vectors
 * run along the depth or across it. Returns where it lies, in m or in `spare`, with `*pitch` words
 * between its vectors. */
LK_INLINE const float *read_square(const lk_matrix *m, int64_t depth, int64_t column,
                                   int64_t depths, int64_t columns, bool along, square spare,
                                   int64_t *pitch) {
    bool lies_along = m->column != 1;
    const float *from = (const float *)lk_word_at(m, depth, column);
    *pitch = lies_along ? m->column : m->row;
    if (depths < LK_LANES || columns < LK_LANES || m->widened) {
        int64_t vectors = lies_along ? columns : depths;
        for (int64_t i = 0; i < LK_LANES; i++) {
            __mmask16 lanes = first_lanes(i >= vectors ? 0 : lies_along ? depths : columns);
            const void *at = (const char *)from + i * *pitch * lk_word_bytes(m);
            if (m->widened)
                spare[i] = (lk_vector)_mm512_slli_epi32(
                    _mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(lanes, at)), 16);
            else
                spare[i] = _mm512_maskz_loadu_ps(lanes, at);
        }
        from = (const float *)spare, *pitch = LK_LANES;
    }
    if (lies_along == along)
        return from;
    lk_transpose_square((float *)spare, LK_LANES, from, *pitch);
    *pitch = LK_LANES;
    return (const float *)spare;
}

/* Splits a part of b, or of the transpose of a, into [panels, steps]. */
static void split_panels(step *panels, const lk_matrix *m, lk_span depth, lk_span columns,
                         bool is_a) {
    int64_t steps = lk_units(depth.count, SIDE), halves = 2 * lk_units(columns.count, SIDE);
    bool by_columns = m->column != 1; /* in the order of m's memory */
    for (int64_t outer = 0; outer < (by_columns ? halves : steps); outer++)
        for (int64_t inner = 0; inner < (by_columns ? steps : halves); inner++) {
            int64_t half = by_columns ? outer : inner, k = by_columns ? inner : outer;
            _Alignas(64) square spare[2];
            const float *from[2];
            int64_t pitch[2];
            for (int64_t i = 0, done = k * SIDE; i < 2; i++, done += LK_LANES)
                from[i] = read_square(m, depth.first + done, columns.first + half * LK_LANES,
                                      depth.count - done, columns.count - half * LK_LANES, is_a,
                                      spare[i], &pitch[i]);
            step *to = &panels[half / 2 * steps + k];
            for (int64_t i = 0; i < LK_LANES; i++) {
                lk_words low[PIECES], high[PIECES];
                split(low, *(const lk_vector *)(from[0] + i * pitch[0]));
                split(high, *(const lk_vector *)(from[1] + i * pitch[1]));
                LK_UNROLLED
                for (int p = 0; p < PIECES; p++)
                    (*to)[p][half % 2][i] = (lk_vector)(low[p] >> 16 | (high[p] & 0xffff0000));
            }
        }
}

/* Runs of memory that the coming steps prefetch, `pace` lines each. */
typedef struct {
    const char *run;
    int64_t runs, run_bytes, stride, done, pace;
} wanted;

static wanted part_of(const lk_matrix *m, lk_span depth, lk_span columns, int64_t steps) {
    bool by_rows = m->column == 1;
    int64_t size = lk_word_bytes(m), runs = by_rows ? depth.count : columns.count;
    int64_t run_bytes = (by_rows ? columns.count : depth.count) * size;
    return (wanted){lk_word_at(m, depth.first, columns.first),
                    run_bytes > 0 ? runs : 0,
                    run_bytes,
                    (by_rows ? m->row : m->column) * size,
                    0,
                    lk_units(runs * lk_units(run_bytes, 64), steps)};
}

LK_INLINE void prefetch(wanted *w) {
    for (int64_t i = 0; i < w->pace && w->runs > 0; i++) {
        __builtin_prefetch(w->run + w->done, 0, 2);
        if ((w->done += 64) >= w->run_bytes)
            w->done = 0, w->run += w->stride, w->runs--;
    }
}

/* Assembly, since compilers before GCC 11 have no names for these. Registers 0 to 3 hold the sums,
 * 4 and 5 the two halves of a, and 6 and 7 those of b. */
#define LOAD(instruction, tile, from)                                                              \
    __asm__ volatile(instruction " (%0,%1,1), %%tmm" #tile ::"r"(from), "r"(64L) : "memory")
#define STORE(tile, to)                                                                            \
    __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1,1)" ::"r"(to), "r"(64L) : "memory")
#define MULTIPLY(sum, a, b) __asm__ volatile("tdpbf16ps %%tmm" #b ", %%tmm" #a ", %%tmm" #sum ::)

LK_INLINE void with_new_a(const square a[2], bool tall) {
    LOAD("tileloadd", 4, a[0]);
    MULTIPLY(0, 4, 6);
    MULTIPLY(1, 4, 7);
    if (tall) {
        LOAD("tileloadd", 5, a[1]);
        MULTIPLY(2, 5, 6);
        MULTIPLY(3, 5, 7);
    }
}

LK_INLINE void with_new_b(const square b[2], bool tall) {
    LOAD("tileloaddt1", 6, b[0]);
    MULTIPLY(0, 4, 6);
    if (tall)
        MULTIPLY(2, 5, 6);
    LOAD("tileloaddt1", 7, b[1]);
    MULTIPLY(1, 4, 7);
    if (tall)
        MULTIPLY(3, 5, 7);
}

enum { NEXT_A, NEXT_B, THIS_C, THIS_OTHER, WANTS };

/* `tall`: a's second half has rows. The order changes one operand at a time. */
static void sum_tile(square sums[4], const step *a, const step *b, int64_t steps, bool tall,
                     wanted wants[WANTS]) {
    __asm__ volatile("tilezero %%tmm0; tilezero %%tmm1; tilezero %%tmm2; tilezero %%tmm3" ::);
    for (int64_t k = 0; k < steps; k++) {
        LOAD("tileloaddt1", 6, b[k][0][0]);
        LOAD("tileloaddt1", 7, b[k][0][1]);
        with_new_a(a[k][2], tall);
        prefetch(&wants[NEXT_A]);
        with_new_a(a[k][1], tall);
        prefetch(&wants[THIS_C]);
        with_new_a(a[k][0], tall);
        prefetch(&wants[NEXT_B]);
        with_new_b(b[k][2], tall);
        prefetch(&wants[THIS_OTHER]);
        with_new_b(b[k][1], tall);
        with_new_a(a[k][1], tall);
    }
    STORE(0, sums[0]);
    STORE(1, sums[1]);
    STORE(2, sums[2]);
    STORE(3, sums[3]);
}

/* A strip of c over one block of the depth. */
static void multiply_strip(const lk_product *p, const step *a, const step *b, lk_span depth,
                           lk_span rows, lk_span columns, wanted wants[WANTS]) {
    int64_t steps = lk_units(depth.count, SIDE);
    bool first = depth.first == 0, last = depth.first + depth.count == p->k;
    for (int64_t done = 0; done < columns.count; done += SIDE, b += steps) {
        int64_t column = columns.first + done, width = lk_least(SIDE, columns.count - done);
        int64_t place = rows.first * p->c.row + column;
        float *c = (float *)p->c.data + place;
        const float *addend = first ? lk_offset_by(p->addend, 4 * place) : c;
        const void *other = last ? lk_offset_by(lk_upcoming(p), 4 * place) : NULL;
        if (!other && addend != c)
            other = addend;
        wants[THIS_OTHER] = wants[THIS_C] = part_of(&p->c, rows, (lk_span){column, width}, steps);
        wants[THIS_OTHER].run = other, wants[THIS_OTHER].runs *= other != NULL;
        _Alignas(64) square sums[4];
        sum_tile(sums, a, b, steps, rows.count > LK_LANES, wants);
        for (int64_t half = 0, j = 0; j < width; half++, j += LK_LANES) {
            __mmask16 lanes = first_lanes(width - j);
            lk_vector bias = {0};
            if (first && p->bias)
                bias = _mm512_maskz_loadu_ps(lanes, (const float *)p->bias + column + j);
            for (int64_t i = 0, at = j; i < rows.count; i++, at += p->c.row) {
                lk_vector sum = sums[i / LK_LANES * 2 + half][i % LK_LANES] + bias;
                if (addend)
                    sum += _mm512_maskz_loadu_ps(lanes, addend + at);
                _mm512_mask_storeu_ps(c + at, lanes, sum);
            }
        }
    }
    for (int64_t row = rows.first; last && p->activation && row < rows.first + rows.count; row++) {
        int64_t place = row * p->c.row + columns.first;
        lk_activate((float *)p->c.data + place, lk_offset_by(p->slope, 4 * place), columns.count,
                    p->activation);
    }
    if (last)
        lk_product_run_chain(p, rows, columns);
}

static lk_span part_from(lk_span whole, int64_t done, int64_t most) {
    return (lk_span){whole.first + done, lk_least(most, whole.count - done)};
}

bool lk_product_on_amx(const lk_product *p, lk_span rows, lk_span columns) {
    enum { EARLY_STRIPS = 8 }; /* that fetch the next block; any sooner, it would not stay */
    static const struct {
        uint8_t palette, unused[15];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } shapes = {1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
    step *panels = lk_cpu_scratch(LK_SCRATCH_PRODUCT, (BLOCK_STEPS + MOST_STEPS) * sizeof(step));
    if (!panels)
        return false;
    step *strip = panels + BLOCK_STEPS;
    lk_matrix a = {p->a.data, p->a.column, p->a.row, LK_F32, false};
    int64_t depth = lk_even_size(p->k, MOST_STEPS * SIDE, SIDE), deep = lk_units(p->k, depth);
    int64_t width = lk_even_size(columns.count, BLOCK_STEPS / lk_units(depth, SIDE) * SIDE, SIDE);
    int64_t strips = lk_units(rows.count, SIDE), early = lk_least(strips, EARLY_STRIPS);
    __asm__ volatile("ldtilecfg %0" ::"m"(shapes));
    for (int64_t i = 0; i < deep * lk_units(columns.count, width); i++) {
        lk_span k = part_from((lk_span){0, p->k}, i % deep * depth, depth);
        lk_span next_k = part_from((lk_span){0, p->k}, (i + 1) % deep * depth, depth);
        lk_span j = part_from(columns, i / deep * width, width);
        lk_span next_j = part_from(columns, (i + 1) / deep * width, width);
        int64_t steps = lk_units(k.count, SIDE) * lk_units(j.count, SIDE);
        wanted wants[WANTS] = {0};
        split_panels(panels, &p->b, k, j, false);
        for (int64_t s = 0; s < strips; s++) {
            lk_span own = part_from(rows, s * SIDE, SIDE);
            wants[NEXT_A] = part_of(&a, s + 1 < strips ? k : next_k,
                                    part_from(rows, (s + 1) % strips * SIDE, SIDE), steps);
            if (s == strips - early)
                wants[NEXT_B] = part_of(&p->b, next_k, next_j, early * steps);
            split_panels(strip, &a, k, own, true);
            multiply_strip(p, strip, panels, k, own, j, wants);
        }
    }
    __asm__ volatile("tilerelease" ::);
    return true;
}
#endif
