/* 3x3 convolutions of stride 1 by Winograd's F(2x2, 3x3), after Lavin and Gray (2016). Each 2x2
 * tile of the result takes 16 products for a pair of channels instead of 36. The transforms only
 * add and halve, so it is as accurate as the direct sum.
 *
 * A thread takes a batch of tiles at a time: it transforms them into 16 "points", multiplies one
 * pair of matrices per point, and transforms back, all within its cache. */
#include "kernels/cpu/convolution.h"
#include "kernels/cpu/order.h"
#include "kernels/cpu/vector.h"

#include <stdatomic.h>
#include <string.h>

enum { LANES = LK_LANES, SUMS = LK_REGISTERS * 3 / 4 };
enum { STEPS = LANES == 8 ? 8 : 2 }; /* of a product, unrolled: AVX2 has no time for counting */
enum { POINTS = 16, TAPS = 9, BATCH = 24, LINE_BYTES = 64 };
enum { MOST_FILTER_BYTES = 128 << 20 }; /* for all threads' transformed filters */

typedef lk_vector vector; /* a "block" of LANES neighbouring channels */

/* One block of a batch of transformed tiles. With every distance a
 * constant, the loops spend no instructions on addresses. The spare point lets a product overwrite
 * the input of the one before it, which is still in the first-level cache. */
typedef vector transformed[1 + POINTS][BATCH];

#define INLINE LK_INLINE
#define UNROLLED                                                                                   \
    LK_UNROLLED for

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

/* The odd pitch spreads points over cache sets. */
static int64_t filter_pitch(const job *j) {
    return j->to.blocks * j->from.blocks * LANES + 1;
}

static tile tile_at(const job *j, int64_t index) {
    return (tile){index / j->across / j->down, index / j->across % j->down * 2,
                  index % j->across * 2};
}

/* How many of `most` tiles from `t` on lie side by side. */
INLINE int64_t run_length(const job *j, tile t, int64_t most) {
    return lk_least(most, j->across - t.column / 2);
}

INLINE tile next_row(const job *j, tile t) {
    return t.row + 2 < j->to.height ? (tile){t.image, t.row + 2, 0} : (tile){t.image + 1, 0, 0};
}

/* NULL outside the image. */
INLINE vector *row_of(images side, int64_t image, int64_t row) {
    if ((uint64_t)row >= (uint64_t)side.height)
        return NULL;
    return (vector *)side.data + (image * side.height + row) * side.width * side.blocks;
}

INLINE vector read_pixel(images side, const vector *row, int64_t column, int64_t block) {
    bool inside = (uint64_t)column < (uint64_t)side.width && row;
    return inside ? row[column * side.blocks + block] : (vector){0};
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

INLINE void read_column(vector v[4], images side, const vector *const rows[4], int64_t column,
                        int64_t block) {
    UNROLLED (int r = 0; r < 4; r++)
        v[r] = read_pixel(side, rows[r], column, block);
    input_to_points(v, 1);
}

/* Transforms the 4x4 inputs under a run of tiles, into points 1 to POINTS from `first` on. A tile
 * shares two columns with the one before it, so these stay in registers, already transformed. */
INLINE void gather_inputs(const job *j, tile t, int64_t first, int64_t count, transformed *points) {
    images side = j->from;
    const vector *rows[4];
    UNROLLED (int r = 0; r < 4; r++)
        rows[r] = row_of(side, t.image, t.row - j->top + r);
    for (int64_t block = 0; block < side.blocks; block++) {
        int64_t column = t.column - j->left;
        vector a[4], b[4], next[4];
        read_column(a, side, rows, column++, block);
        read_column(b, side, rows, column++, block);
        for (int64_t index = first; index < first + count; index++) {
            vector(*to)[BATCH] = points[block] + 1;
            read_column(next, side, rows, column++, block);
            UNROLLED (int r = 0; r < 4; r++) { /* input_to_points, a column at a time */
                to[4 * r][index] = a[r] - next[r];
                to[4 * r + 1][index] = b[r] + next[r];
                to[4 * r + 2][index] = next[r] - b[r];
                a[r] = next[r];
            }
            read_column(next, side, rows, column++, block);
            UNROLLED (int r = 0; r < 4; r++) {
                to[4 * r + 3][index] = b[r] - next[r];
                b[r] = next[r];
            }
        }
    }
}

/* Likewise their 2x2 outputs, into points 0 to POINTS - 1. */
INLINE void gather_outputs(const job *j, tile t, int64_t first, int64_t count,
                           transformed *points) {
    images side = j->to;
    const vector *rows[] = {row_of(side, t.image, t.row), row_of(side, t.image, t.row + 1)};
    for (int64_t block = 0; block < side.blocks; block++) {
        for (int64_t i = 0; i < count; i++) {
            vector v[POINTS];
            UNROLLED (int c = 0; c < 2; c++) {
                v[c] = read_pixel(side, rows[0], t.column + 2 * i + c, block);
                v[4 + c] = read_pixel(side, rows[1], t.column + 2 * i + c, block);
                output_to_points(v + c, 4);
            }
            UNROLLED (int r = 0; r < 4; r++) {
                output_to_points(v + 4 * r, 1);
                UNROLLED (int p = 4 * r; p < 4 * r + 4; p++)
                    points[block][p][first + i] = v[p];
            }
        }
    }
}

INLINE void scatter_outputs(const job *j, tile t, int64_t first, int64_t count, transformed *points,
                            const vector *bias) {
    images side = j->to;
    vector *rows[] = {row_of(side, t.image, t.row), row_of(side, t.image, t.row + 1)};
    for (int64_t i = 0; i < count; i++) {
        int64_t column = t.column + 2 * i;
        for (int64_t block = 0; block < side.blocks; block++) {
            vector v[POINTS];
            UNROLLED (int r = 0; r < 4; r++) {
                UNROLLED (int p = 4 * r; p < 4 * r + 4; p++)
                    v[p] = points[block][p][first + i];
                if (r == 1 && bias)
                    v[5] += bias[block]; /* the one point that reaches all outputs unchanged */
                points_to_output(v + 4 * r, 1);
            }
            points_to_output(v, 4);
            points_to_output(v + 1, 4);
            UNROLLED (int p = 0; p < 4; p++)
                if (rows[p / 2] && column + p % 2 < side.width)
                    rows[p / 2][(column + p % 2) * side.blocks + block] = v[p / 2 * 4 + p % 2];
        }
    }
}

typedef enum { GATHER_INPUTS, GATHER_OUTPUTS, SCATTER_OUTPUTS } transform;

static __attribute__((noinline)) void transform_batch(const job *j, transform kind, tile t,
                                                      int64_t count, transformed *points) {
    const vector *bias = j->task->bias ? lk_address(j->task->bias) : NULL;
    for (int64_t done = 0, run; done < count; done += run, t = next_row(j, t)) {
        run = run_length(j, t, count - done);
        if (kind == GATHER_INPUTS)
            gather_inputs(j, t, done, run, points);
        else if (kind == GATHER_OUTPUTS)
            gather_outputs(j, t, done, run, points);
        else
            scatter_outputs(j, t, done, run, points, bias);
    }
}

/* The products work on `rows` rows of up to three vectors, held in registers. */
INLINE void add_outer_product(vector sums[SUMS], int rows, int wide, const float *column,
                              int column_step, const vector *row, int64_t row_step) {
    vector terms[3];
    UNROLLED (int v = 0; v < wide; v++)
        terms[v] = row[v * row_step];
    UNROLLED (int s = 0; s < rows * wide; s++)
        lk_add_product(&sums[s], column[s / wide * column_step], terms[s % wide]);
}

/* Point p [tiles, outputs] = point p + 1 [tiles, inputs] times filters [inputs, outputs]. */
INLINE void multiply(const job *j, int wide, transformed *points, int p, const vector *filters) {
    const int rows = SUMS / wide;
    int64_t blocks = j->from.blocks, inputs = blocks * LANES, outputs = j->to.blocks;
    for (int64_t o = 0; o < outputs; o += wide) {
        for (int first = 0; first < BATCH; first += rows) {
            vector sums[SUMS];
            UNROLLED (int s = 0; s < SUMS; s++)
                sums[s] = (vector){0};
            for (int64_t block = 0; block < blocks; block++) {
                const float *column = (const float *)&points[block][p + 1][first];
                const vector *row = &filters[o * inputs + block * LANES];
                for (int lane = 0; lane < LANES; lane += STEPS)
                    UNROLLED (int i = 0; i < STEPS; i++)
                        add_outer_product(sums, rows, wide, column + lane + i, LANES,
                                          row + lane + i, inputs);
            }
            UNROLLED (int s = 0; s < SUMS; s++)
                points[o + s % wide][p][first + s / wide] = sums[s];
        }
    }
}

/* For `wide` blocks of outputs: filters [inputs, outputs] += the transpose of in's point p + 1,
 * times out's point p. */
INLINE void correlate_blocks(int wide, int64_t inputs, transformed *in, transformed *out, int p,
                             vector *filters) {
    const int rows = wide == 1 ? LANES : LANES / 2;
    for (int64_t first = 0; first < inputs; first += rows) {
        const float *column = (const float *)in[first / LANES][p + 1] + first % LANES;
        vector sums[SUMS];
        UNROLLED (int s = 0; s < rows * wide; s++)
            sums[s] = (vector){0};
        for (const vector *row = (*out)[p]; row < (*out)[p] + BATCH; row += STEPS)
            UNROLLED (int i = 0; i < STEPS; i++, column += LANES)
                add_outer_product(sums, rows, wide, column, 1, row + i, sizeof *out / sizeof *row);
        UNROLLED (int s = 0; s < rows * wide; s++)
            filters[s % wide * inputs + first + s / wide] += sums[s];
    }
}

/* AVX2 needs three blocks for enough sums, but two and two are faster than three and one. */
INLINE void correlate(const job *j, transformed *in, transformed *out, int p, vector *filters) {
    int64_t inputs = j->from.blocks * LANES;
    for (int64_t left = j->to.blocks, wide; left > 0; left -= wide) {
        wide = left == 4 ? 2 : lk_least(left, LANES == 8 ? 3 : 2);
        if (wide == 3)
            correlate_blocks(3, inputs, in, out, p, filters);
        else if (wide == 2)
            correlate_blocks(2, inputs, in, out, p, filters);
        else
            correlate_blocks(1, inputs, in, out, p, filters);
        out += wide, filters += wide * inputs;
    }
}

/* About where the pixels start that the tiles from `first` on will be the first to touch. Tiles
 * pass through memory at a nearly even pace. */
static uintptr_t new_pixels(const job *j, const images *side, int64_t first) {
    double pixels_per_tile = (double)(side->height * side->width) / (double)(j->down * j->across);
    int64_t pixel = (int64_t)((double)first * pixels_per_tile) + 2 * side->width;
    return (uintptr_t)side->data + (size_t)(pixel * side->blocks) * sizeof(vector);
}

/* Asks for one point's share of them, so that they arrive during the products. */
INLINE uintptr_t prefetch(const images *side, uintptr_t at) {
    uintptr_t end = at + 4 * BATCH / POINTS * (size_t)side->blocks * sizeof(vector);
    for (; at < end; at += LINE_BYTES)
        __builtin_prefetch((const void *)at, 0, 2);
    return end;
}

static void run_batch(const job *j, int64_t first, int64_t count, transformed *points,
                      vector *filters) {
    bool weight_grad = j->task->pass == LK_CONVOLVE_WEIGHT_GRAD, pairs = j->to.blocks % 2 == 0;
    transformed *out = points + j->from.blocks;
    tile start = tile_at(j, first);
    if (count < BATCH)
        memset(points, 0, (size_t)(j->from.blocks + j->to.blocks) * sizeof *points);
    transform_batch(j, GATHER_INPUTS, start, count, points);
    if (weight_grad)
        transform_batch(j, GATHER_OUTPUTS, start, count, out);
    uintptr_t from = new_pixels(j, &j->from, first + BATCH);
    uintptr_t to = new_pixels(j, &j->to, first + BATCH);
    for (int p = 0; p < POINTS; p++, filters += filter_pitch(j)) {
        from = prefetch(&j->from, from);
        to = prefetch(&j->to, to);
        if (weight_grad)
            correlate(j, points, out, p, filters);
        else if (pairs)
            multiply(j, 2, points, p, filters);
        else
            multiply(j, 1, points, p, filters);
    }
    if (!weight_grad)
        transform_batch(j, SCATTER_OUTPUTS, start, count, points);
}

static void run_parts(void *context, int64_t begin, int64_t end) {
    job *j = context;
    transformed *points =
        lk_cpu_scratch(LK_SCRATCH_THREAD, (size_t)(j->from.blocks + j->to.blocks) * sizeof *points);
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
