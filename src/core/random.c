#include "src/core/random.h"

#include "kernels/math/philox.h"
#include "src/core/generate.h"
#include "src/core/program.h"

#include <stdlib.h>

static _Thread_local lk_random_key position;
static _Thread_local int64_t batch_rows; /* 0 if not told */
static _Thread_local uint64_t all_draws;

void lk_seed(uint64_t seed) {
    position = (lk_random_key){.seed = seed};
    batch_rows = 0;
}

void lk_random_position(int64_t step, int64_t first_row, int64_t rows) {
    position = (lk_random_key){position.seed, (uint64_t)step, 0, (uint64_t)first_row};
    batch_rows = rows;
}

lk_random_key lk_random_take(uint64_t draws) {
    lk_random_key key = position;
    position.draw += draws;
    all_draws += draws;
    return key;
}

uint64_t lk_random_draws(void) {
    return all_draws;
}

lk_random_state lk_random_save(void) {
    return (lk_random_state){position, batch_rows};
}

void lk_random_restore(lk_random_state state) {
    position = state.position;
    batch_rows = state.rows;
}

int64_t lk_random_rows(void) {
    return batch_rows;
}

int64_t lk_random_guess_row_size(const char *call, lk_shape shape, bool doubtful) {
    static bool warned;
    if (batch_rows <= 0 || shape.ndim == 0 || lk_shape_count(shape) <= 0)
        return 0;
    bool leads = shape.size[0] % batch_rows == 0;
    for (int axis = 0; shape.size[0] != batch_rows && axis < shape.ndim; axis++)
        doubtful |= shape.size[axis] % batch_rows == 0;
    if (doubtful)
        lk_warn_once(
            &warned,
            "%s cannot tell where the %lld rows of this pass lie in shape %s, so its numbers "
            "may depend on the rank count and --micro-batch. Give it a first axis of rows",
            call, (long long)batch_rows, lk_shape_text(shape).text);
    return leads ? lk_shape_count(shape) / batch_rows : 0;
}

lk_tensor *lk_random_begin_draw(const lk_tensor *x, lk_random_key *key, int64_t *row_size) {
    if (!x)
        return lk_null_argument(), NULL;
    /* A graph may be recorded before the first position is given. */
    int64_t rows = batch_rows > 0 ? batch_rows : x->shape.ndim ? x->shape.size[0] : 0;
    *row_size = rows > 0 && lk_count(x) % rows == 0 ? lk_count(x) / rows : 0;
    *key = lk_recording() ? (lk_random_key){0} : lk_random_take(1);
    return lk_recording() ? lk_program_random_key(x->device, &key->draw) : LK_NONE;
}

typedef struct {
    lk_random_key key;
    uint64_t row_size; /* 0 if the tensor has no rows */
    lk_generator *generator;
    double offset, scale;
    double unit; /* uniform: the dtype's precision, so that no value rounds up to `high` */
} distribution;

static double fraction(uint32_t high, uint32_t low) {
    return (double)(((uint64_t)high << 32 | low) >> 11) * 0x1p-53;
}

static philox4x32_ctr_t block_at(const distribution *d, uint64_t block) {
    return lk_random_block(d->key.seed, d->key.step, d->key.draw, block);
}

static void generate_uniform(void *context, int64_t first, int64_t count, double *values) {
    const distribution *d = context;
    philox4x32_ctr_t words = {{0}};
    for (int64_t i = 0; i < count; i++) {
        uint64_t index = d->key.first_row * d->row_size + (uint64_t)(first + i);
        if (i == 0 || index % 2 == 0)
            words = block_at(d, index / 2);
        double u = fraction(words.v[index % 2 * 2], words.v[index % 2 * 2 + 1]);
        values[i] = d->offset + d->scale * (u > 1 - d->unit ? 1 - d->unit : u);
    }
}

/* Box and Muller: one block gives two values. */
static void generate_normal(void *context, int64_t first, int64_t count, double *values) {
    const distribution *d = context;
    double pair[2] = {0};
    for (int64_t i = 0; i < count; i++) {
        uint64_t index = d->key.first_row * d->row_size + (uint64_t)(first + i);
        if (i == 0 || index % 2 == 0) {
            philox4x32_ctr_t words = block_at(d, index / 2);
            double radius = sqrt(-2 * log(1 - fraction(words.v[0], words.v[1])));
            sincos(2 * M_PI * fraction(words.v[2], words.v[3]), &pair[0], &pair[1]);
            pair[0] *= radius;
            pair[1] *= radius;
        }
        values[i] = d->offset + d->scale * pair[index % 2];
    }
}

/* tensors: the values, the replay's key and the distribution. */
static lk_status draw_again(void *unused, int64_t draw, lk_tensor *const *tensors) {
    (void)unused;
    distribution d;
    LK_TRY(lk_read(tensors[2], LK_U8, &d));
    LK_TRY(lk_read(tensors[1], LK_I64, &d.key));
    d.key.draw += (uint64_t)draw;
    return lk_generate_into(tensors[0], d.generator, &d);
}

/* It has values at once too, in case the code keeps it and never draws again. */
static lk_tensor *record_draw(lk_shape shape, lk_dtype dtype, distribution d) {
    uint64_t draw;
    lk_tensor *key = lk_program_random_key(lk_current_device(), &draw);
    d.key = position;
    d.key.draw += draw;
    lk_tensor *values = lk_generate(shape, dtype, d.generator, &d, sizeof d);
    lk_tensor *note = lk_new_from_host(lk_current_device(), LK_SHAPE(sizeof d), LK_U8, &d);
    lk_status status =
        lk_host_call("noise", draw_again, NULL, (int64_t)draw, LK_TENSORS(values, key, note));
    return status == LK_OK ? values : NULL;
}

static lk_tensor *draw(const char *call, lk_shape shape, lk_dtype dtype, lk_generator *generator,
                       distribution d) {
    if (!lk_dtype_is_float(dtype))
        return LK_FAIL_NULL(LK_BAD_INPUT, "%s: %s is not a float dtype", call,
                            lk_dtype_name(dtype));
    if (!isfinite(d.offset) || !isfinite(d.scale) || d.scale < 0)
        return LK_FAIL_NULL(LK_BAD_INPUT, "%s: cannot draw from %g with a spread of %g", call,
                            d.offset, d.scale);
    d.generator = generator;
    d.row_size = (uint64_t)lk_random_guess_row_size(call, shape, false);
    lk_fresh_values *fresh = lk_watched_fresh_values();
    if (fresh) {
        fresh->drew = true;
        return record_draw(shape, dtype, d);
    }
    lk_program_note_host_access();
    d.key = lk_random_take(1);
    return lk_generate(shape, dtype, generator, &d, sizeof d);
}

lk_tensor *lk_uniform(lk_shape shape, lk_dtype dtype, double low, double high) {
    double epsilon = dtype == LK_BF16  ? 0x1p-7
                     : dtype == LK_F16 ? 0x1p-10
                     : dtype == LK_F32 ? 0x1p-23
                                       : 0x1p-52;
    distribution d = {.offset = low, .scale = high - low};
    d.unit = d.scale > 0 ? fmin(1.0, epsilon * fabs(high) / d.scale) : 0;
    return draw("lk_uniform", shape, dtype, generate_uniform, d);
}

lk_tensor *lk_normal(lk_shape shape, lk_dtype dtype, double mean, double deviation) {
    return draw("lk_normal", shape, dtype, generate_normal,
                (distribution){.offset = mean, .scale = deviation});
}

/* How many weights meet at one element along `axis`: 0 gives the fan in, 1 the fan out. */
static double fan(lk_shape shape, int axis) {
    double count = fmax((double)lk_shape_count(shape), 1.0);
    return shape.ndim < 2 ? count : count / fmax((double)shape.size[axis], 1.0);
}

lk_tensor *lk_glorot(lk_shape shape, lk_dtype dtype) {
    double bound = sqrt(6 / (fan(shape, 0) + fan(shape, 1)));
    return lk_uniform(shape, dtype, -bound, bound);
}

lk_tensor *lk_kaiming(lk_shape shape, lk_dtype dtype) {
    return lk_normal(shape, dtype, 0, sqrt(2 / fan(shape, 0)));
}

/* Fisher and Yates: each number takes a random place among those so far. */
lk_tensor *lk_permutation(int64_t count) {
    if (count < 0)
        return LK_FAIL_NULL(LK_BAD_INPUT, "lk_permutation: the count %lld is negative",
                            (long long)count);
    int64_t *order = lk_allocate((size_t)count, sizeof *order);
    if (!order)
        return NULL;
    lk_program_note_host_access();
    distribution d = {.key = lk_random_take(1)};
    for (int64_t i = 0; i < count; i++) {
        philox4x32_ctr_t words = block_at(&d, (uint64_t)i);
        uint64_t place = ((uint64_t)words.v[0] << 32 | words.v[1]) % (uint64_t)(i + 1);
        order[i] = order[place];
        order[place] = i;
    }
    lk_tensor *tensor = lk_from_data(LK_SHAPE(count), LK_I64, order);
    free(order);
    return tensor;
}
