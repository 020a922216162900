/* 3x3 convolutions of stride 1 by Winograd's F(2x2, 3x3), after Lavin and Gray (2016). Each 2x2
 * tile of the result takes 16 products for a pair of channels instead of 36. The transforms only
 * add and halve, so it is as accurate as the direct sum.
 *
 * A thread takes a batch of tiles at a time: it transforms them into 16 "points", multiplies one
 * pair of matrices per point, and transforms back, all within its cache. */
#include "kernels/cpu/convolution.h"
#include "kernels/cpu/order.h"

#include <stdatomic.h>
#include <string.h>

#ifdef __AVX512F__
enum { LANES = 16 };
#else
enum { LANES = 8 };
#endif
enum { POINTS = 16, TAPS = 9, BATCH = 32, FLOATS_PER_LINE = 16 };
enum { MOST_FILTER_BYTES = 128 << 20 }; /* for all threads' transformed filters */

/* LANES neighbouring channels. */
typedef float vector __attribute__((vector_size(LANES * sizeof(float))));
typedef vector unaligned __attribute__((aligned(sizeof(float))));

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16") for
#define ROLLED _Pragma("GCC unroll 1") for

typedef struct {
    float *data;
    int64_t height, width, blocks; /* channels / LANES */
} images;

/* The input's gradient is a convolution too: from dy, with the filters turned and transposed. */
typedef struct {
    const lk_convolution_task *task;
    images from, to;
    int64_t top, left; /* padding */
    int64_t down, across, tiles, parts;
    /* [POINTS, to.blocks, from's channels]; for the weight's gradient, one for each part */
    vector *filters;
    atomic_bool failed;
} job;

typedef struct {
    int64_t image, row, column; /* of its first element */
} tile;

/* Transformed tiles are [POINTS, blocks, BATCH]. The odd pitch spreads points over cache sets. */
static int64_t tile_pitch(const images *side) {
    return side->blocks * BATCH + 1;
}

static int64_t filter_pitch(const job *j) {
    return j->to.blocks * j->from.blocks * LANES + 1;
}

static tile tile_at(const job *j, int64_t index) {
    return (tile){index / j->across / j->down, index / j->across % j->down * 2,
                  index % j->across * 2};
}

INLINE void advance(const job *j, tile *t) {
    if ((t->column += 2) < j->to.width)
        return;
    t->column = 0;
    if ((t->row += 2) < j->to.height)
        return;
    t->row = 0;
    t->image++;
}

/* NULL outside the image. */
INLINE unaligned *pixel(images side, int64_t image, int64_t row, int64_t column) {
    if ((uint64_t)row >= (uint64_t)side.height || (uint64_t)column >= (uint64_t)side.width)
        return NULL;
    return (unaligned *)side.data +
           ((image * side.height + row) * side.width + column) * side.blocks;
}

/* The transforms along one axis, in place on v[0], v[step], ... */
INLINE void input_to_points(vector *v, int step) {
    vector a = v[0], b = v[step], c = v[2 * step], d = v[3 * step];
    v[0] = a - c, v[step] = b + c, v[2 * step] = c - b, v[3 * step] = b - d;
}

INLINE void filter_to_points(vector *v, int step) {
    vector ends = v[0] + v[2 * step], middle = v[step];
    v[3 * step] = v[2 * step];
    v[step] = (ends + middle) * 0.5f, v[2 * step] = (ends - middle) * 0.5f;
}

INLINE void points_to_output(vector *v, int step) {
    v[0] += v[step] + v[2 * step];
    v[step] -= v[2 * step] + v[3 * step];
}

/* The transposes of the last two, for the weight's gradient. */
INLINE void points_to_filter(vector *v, int step) {
    vector sum = (v[step] + v[2 * step]) * 0.5f, difference = (v[step] - v[2 * step]) * 0.5f;
    v[0] += sum, v[step] = difference, v[2 * step] = v[3 * step] + sum;
}

INLINE void output_to_points(vector *v, int step) {
    vector a = v[0], b = v[step];
    v[step] = a + b, v[2 * step] = a - b, v[3 * step] = -b;
}

/* Applies one to the rows and then the columns of the 4x4 array v. */
#define BOTH_AXES(transform, v)                                                                    \
    do {                                                                                           \
        UNROLLED (int line = 0; line < 4; line++)                                                  \
            transform(v + 4 * line, 1);                                                            \
        UNROLLED (int line = 0; line < 4; line++)                                                  \
            transform(v + line, 4);                                                                \
    } while (0)

/* Transforms the 4x4 inputs under `count` tiles, or their 2x2 outputs, and zeroes the rest. */
INLINE void gather(const job *j, bool inputs, tile t, int64_t count, vector *restrict points) {
    images side = inputs ? j->from : j->to;
    int size = inputs ? 4 : 2;
    int64_t top = inputs ? j->top : 0, left = inputs ? j->left : 0, pitch = tile_pitch(&side);
    for (int64_t index = 0; index < BATCH; index++, advance(j, &t)) {
        if (index >= count)
            side.height = 0;
        for (int64_t block = 0; block < side.blocks; block++) {
            vector v[POINTS];
            UNROLLED (int p = 0; p < POINTS; p++) {
                const unaligned *source =
                    pixel(side, t.image, t.row - top + p / 4, t.column - left + p % 4);
                v[p] = p / 4 < size && p % 4 < size && source ? source[block] : (vector){0};
            }
            if (inputs)
                BOTH_AXES(input_to_points, v);
            else
                BOTH_AXES(output_to_points, v);
            UNROLLED (int p = 0; p < POINTS; p++)
                points[p * pitch + block * BATCH + index] = v[p];
        }
    }
}

static void gather_inputs(const job *j, tile first, int64_t count, vector *points) {
    gather(j, true, first, count, points);
}

static void scatter_outputs(const job *j, tile t, int64_t count, const vector *restrict points) {
    const unaligned *bias = j->task->bias ? lk_address(j->task->bias) : NULL;
    images side = j->to;
    int64_t pitch = tile_pitch(&side);
    for (int64_t index = 0; index < count; index++, advance(j, &t)) {
        for (int64_t block = 0; block < side.blocks; block++) {
            vector v[POINTS];
            UNROLLED (int p = 0; p < POINTS; p++)
                v[p] = points[p * pitch + block * BATCH + index];
            if (bias)
                v[5] += bias[block]; /* the one point that reaches all four outputs unchanged */
            BOTH_AXES(points_to_output, v);
            UNROLLED (int p = 0; p < 4; p++) {
                unaligned *target = pixel(side, t.image, t.row + p / 2, t.column + p % 2);
                if (target)
                    target[block] = v[p / 2 * 4 + p % 2];
            }
        }
    }
}

/* The products work on LANES / wide rows of `wide` vectors, held in registers. */
INLINE void add_outer_product(vector sums[LANES], int wide, const float *column, int column_step,
                              const vector *row, int64_t row_step) {
    UNROLLED (int s = 0; s < LANES; s++) {
        int rows = LANES / wide;
        sums[s] += column[s % rows * column_step] * row[s / rows * row_step];
    }
}

/* At one point: out [tiles, outputs] = in [tiles, inputs] times filters [inputs, outputs]. */
INLINE void multiply(const job *j, int wide, const vector *in, const vector *filters, vector *out) {
    int rows = LANES / wide;
    int64_t blocks = j->from.blocks, inputs = blocks * LANES;
    for (int64_t o = 0; o < j->to.blocks; o += wide) {
        for (int first = 0; first < BATCH; first += rows) {
            vector sums[LANES];
            UNROLLED (int s = 0; s < LANES; s++)
                sums[s] = (vector){0};
            for (int64_t block = 0; block < blocks; block++)
                ROLLED (int lane = 0; lane < LANES; lane++)
                    add_outer_product(sums, wide, (const float *)&in[block * BATCH + first] + lane,
                                      LANES, &filters[o * inputs + block * LANES + lane], inputs);
            UNROLLED (int s = 0; s < LANES; s++)
                out[(o + s / rows) * BATCH + first + s % rows] = sums[s];
        }
    }
}

/* At one point: filters [inputs, outputs] += the transpose of in, times out. */
INLINE void correlate(const job *j, int wide, const vector *in, vector *filters,
                      const vector *out) {
    int rows = LANES / wide;
    int64_t inputs = j->from.blocks * LANES;
    for (int64_t o = 0; o < j->to.blocks; o += wide) {
        for (int64_t first = 0; first < inputs; first += rows) {
            const float *column = (const float *)&in[first / LANES * BATCH] + first % LANES;
            vector sums[LANES];
            UNROLLED (int s = 0; s < LANES; s++)
                sums[s] = (vector){0};
            ROLLED (int index = 0; index < BATCH; index++)
                add_outer_product(sums, wide, column + index * LANES, 1, &out[o * BATCH + index],
                                  BATCH);
            UNROLLED (int s = 0; s < LANES; s++)
                filters[(o + s / rows) * inputs + first + s % rows] += sums[s];
        }
    }
}

/* Asks for one point's share of the pixels that a batch of tiles will be the first to touch, so
 * that they arrive during the products. Tiles pass through memory at a nearly even pace. */
INLINE void prefetch(const job *j, const images *side, int64_t first, int point) {
    double pixels_per_tile = (double)(side->height * side->width) / (double)(j->down * j->across);
    int64_t index = first + point * BATCH / POINTS;
    int64_t start = (int64_t)((double)index * pixels_per_tile) + 3 * side->width;
    int64_t end = lk_least(start + 4 * BATCH / POINTS, j->task->rows * side->height * side->width);
    for (int64_t at = start * side->blocks * LANES; at < end * side->blocks * LANES;
         at += FLOATS_PER_LINE)
        __builtin_prefetch(side->data + at);
}

static void run_batch(const job *j, int64_t first, int64_t count, vector *in, vector *filters) {
    bool weight_grad = j->task->pass == LK_CONVOLVE_WEIGHT_GRAD, pairs = j->to.blocks % 2 == 0;
    vector *out = in + POINTS * tile_pitch(&j->from);
    tile start = tile_at(j, first);
    gather_inputs(j, start, count, in);
    if (weight_grad)
        gather(j, false, start, count, out);
    for (int p = 0; p < POINTS; p++) {
        vector *a = in + p * tile_pitch(&j->from), *b = filters + p * filter_pitch(j);
        vector *c = out + p * tile_pitch(&j->to);
        prefetch(j, &j->from, first + BATCH, p);
        prefetch(j, &j->to, weight_grad ? first + BATCH : first, p);
        if (weight_grad)
            pairs ? correlate(j, 2, a, b, c) : correlate(j, 1, a, b, c);
        else
            pairs ? multiply(j, 2, a, b, c) : multiply(j, 1, a, b, c);
    }
    if (!weight_grad)
        scatter_outputs(j, start, count, out);
}

static void run_parts(void *context, int64_t begin, int64_t end) {
    job *j = context;
    size_t vectors = POINTS * (size_t)(tile_pitch(&j->from) + tile_pitch(&j->to));
    vector *points = lk_cpu_scratch(LK_SCRATCH_THREAD, vectors * sizeof(vector));
    if (!points)
        j->failed = true;
    for (int64_t part = begin; points && part < end; part++) {
        vector *filters = j->filters;
        if (j->task->pass == LK_CONVOLVE_WEIGHT_GRAD) {
            filters += part * POINTS * filter_pitch(j);
            memset(filters, 0, POINTS * (size_t)filter_pitch(j) * sizeof *filters);
        }
        int64_t last = j->tiles * (part + 1) / j->parts;
        for (int64_t first = j->tiles * part / j->parts; first < last; first += BATCH)
            run_batch(j, first, lk_least(BATCH, last - first), points, filters);
    }
}

/* The caller's taps for the first lane of filters[index], and the distance to the next lane's. */
static float *taps_of(const job *j, int64_t index, int64_t *lane_step) {
    int64_t inputs = j->from.blocks * LANES, from = index % inputs, to = index / inputs * LANES;
    bool transposed = j->task->pass == LK_CONVOLVE_INPUT_GRAD;
    *lane_step = transposed ? TAPS : inputs * TAPS;
    int64_t filter = transposed ? from * j->task->inputs + to : to * inputs + from;
    return (float *)lk_address(j->task->weight) + filter * TAPS;
}

static void transform_filters(void *context, int64_t begin, int64_t end) {
    const job *j = context;
    bool turned = j->task->pass == LK_CONVOLVE_INPUT_GRAD;
    for (int64_t index = begin, step; index < end; index++) {
        const float *taps = taps_of(j, index, &step);
        vector v[POINTS] = {0};
        for (int tap = 0; tap < TAPS; tap++)
            UNROLLED (int lane = 0; lane < LANES; lane++)
                v[tap / 3 * 4 + tap % 3][lane] =
                    taps[lane * step + (turned ? TAPS - 1 - tap : tap)];
        BOTH_AXES(filter_to_points, v);
        UNROLLED (int p = 0; p < POINTS; p++)
            j->filters[p * filter_pitch(j) + index] = v[p];
    }
}

static void add_filter_gradients(void *context, int64_t begin, int64_t end) {
    const job *j = context;
    for (int64_t index = begin, step; index < end; index++) {
        float *taps = taps_of(j, index, &step);
        vector v[POINTS] = {0};
        for (int64_t part = 0; part < j->parts; part++)
            UNROLLED (int p = 0; p < POINTS; p++)
                v[p] += j->filters[(part * POINTS + p) * filter_pitch(j) + index];
        BOTH_AXES(points_to_filter, v);
        for (int lane = 0; lane < LANES; lane++)
            UNROLLED (int tap = 0; tap < TAPS; tap++)
                taps[lane * step + tap] += v[tap / 3 * 4 + tap % 3][lane];
    }
}

/* Only the weight's gradient is a sum over the parts. */
static int64_t parts_of(const lk_convolution_task *task) {
    enum { MOST_FIXED_PARTS = 32 };
    if (task->pass != LK_CONVOLVE_WEIGHT_GRAD)
        return lk_cpu_threads();
    int64_t batches = task->rows * lk_volume(task->params->window.out) / 4 / BATCH;
    int64_t bytes = task->inputs * task->outputs * POINTS * (int64_t)sizeof(float);
    return lk_cpu_parts(
        lk_least(lk_least(batches / 2, MOST_FILTER_BYTES / bytes), MOST_FIXED_PARTS));
}

bool lk_winograd_suits(const lk_convolution_task *task) {
    const lk_window *w = &task->params->window;
    bool suits = task->x->dtype == LK_F32 && task->params->groups == 1 && w->in[0] == 1 &&
                 w->padding[0] == 0 && task->inputs % LANES == 0 && task->outputs % LANES == 0;
    for (int axis = 1; axis < LK_SPATIAL_AXES; axis++)
        suits &= w->size[axis] == 3 && w->stride[axis] == 1 && w->dilation[axis] == 1 &&
                 w->out[axis] >= 4;
#ifndef __AVX2__
    suits = false; /* the products are shaped for wide registers */
#endif
    if (!suits || task->inputs * task->outputs == 0)
        return false;
    int64_t threads = lk_cpu_order_is_fixed() ? 1 : lk_cpu_threads();
    int64_t copies = task->pass == LK_CONVOLVE_WEIGHT_GRAD ? parts_of(task) : 1;
    return task->rows * lk_volume(w->out) >= 4 * BATCH * threads &&
           task->inputs * task->outputs * copies * POINTS <= MOST_FILTER_BYTES / (int)sizeof(float);
}

lk_fault lk_winograd_convolve(const lk_convolution_task *task) {
    const lk_window *w = &task->params->window;
    images x = {lk_address(task->x), w->in[1], w->in[2], task->inputs / LANES};
    images y = {lk_address(task->y), w->out[1], w->out[2], task->outputs / LANES};
    bool reversed = task->pass == LK_CONVOLVE_INPUT_GRAD;
    bool weight_grad = task->pass == LK_CONVOLVE_WEIGHT_GRAD;
    job j = {.task = task,
             .from = reversed ? y : x,
             .to = reversed ? x : y,
             .top = reversed ? 2 - w->padding[1] : w->padding[1],
             .left = reversed ? 2 - w->padding[2] : w->padding[2],
             .parts = parts_of(task)};
    j.down = (j.to.height + 1) / 2;
    j.across = (j.to.width + 1) / 2;
    j.tiles = task->rows * j.down * j.across;
    int64_t filters = task->inputs * task->outputs / LANES, copies = weight_grad ? j.parts : 1;
    j.filters = lk_cpu_scratch(LK_SCRATCH_SHARED,
                               (size_t)(copies * POINTS * filter_pitch(&j)) * sizeof(vector));
    if (!j.filters)
        return LK_NO_SCRATCH;
    if (!weight_grad)
        lk_cpu_parallel(filters, POINTS * LANES, transform_filters, &j);
    lk_cpu_parallel(j.parts, j.tiles * filters, run_parts, &j);
    if (j.failed)
        return LK_NO_SCRATCH;
    if (weight_grad)
        lk_cpu_parallel(filters, j.parts * POINTS * LANES, add_filter_gradients, &j);
    return NULL;
}
