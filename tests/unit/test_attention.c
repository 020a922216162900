/* Attention, on every device and tier, against plain loops in double. */
#include "kernels/math/philox.h"
#include "src/core/launch.h"
#include "tests/support/attention_cases.h"
#include "tests/support/unit.h"

#include <stdio.h>

#define EACH_DEVICE(index)                                                                         \
    for (int index = 0; test_device(index) && lk_use_device(test_device(index)) == LK_OK; (index)++)
#define EACH_TIER(skip) for (tier_walk walk = {.skipped = skip}; next_tier(&walk);)
#define ASSERT_ALL(tensor, expected, tolerance)                                                    \
    assert_values(__FILE__, __LINE__, tensor, tolerance, lk_count(tensor), expected)

enum { MOST_KEYS = 300, MOST_NAMES = 200, RANDOM_CASES_ON_CPU = 200, RANDOM_CASES_ON_GPU = 20 };

/* Row-major, and freed with the test's pool. NULL for LK_NONE. */
static double *values_of(lk_tensor *tensor) {
    if (tensor == LK_NONE)
        return NULL;
    lk_device *device = lk_current_device();
    lk_use_device(lk_cpu());
    double *values = lk_data(lk_empty(lk_shape_of(tensor), LK_F64));
    lk_use_device(device);
    ASSERT_OK(lk_read(tensor, LK_F64, values));
    return values;
}

static double *zeros_like(lk_tensor *tensor) {
    return memset(values_of(tensor), 0, (size_t)lk_count(tensor) * sizeof(double));
}

typedef struct {
    attention_case c;
    const double *q, *k, *v, *dout, *lengths, *documents, *offset, *mask;
    double *out, *dq, *dk, *dv, *dmask;
} definition;

/* What is added to a pair's score: -infinity if it is hidden. */
static double added_to(const definition *d, int64_t sample, int64_t head, int64_t query,
                       int64_t key) {
    attention_case c = d->c;
    int64_t position = query + (c.offset ? (int64_t)d->offset[sample] : 0);
    if ((c.causal && key > position) || (c.lengths && (double)key >= d->lengths[sample]) ||
        (c.documents && position >= c.keys))
        return -INFINITY;
    for (int64_t at = key; c.documents && at != position; at += at < position ? 1 : -1)
        if (d->documents[sample * c.keys + at] != d->documents[sample * c.keys + position])
            return -INFINITY;
    const int64_t rows[] = {[SHARED_MASK] = query,
                            [KEY_MASK] = sample,
                            [LEARNT_MASK] = (sample * c.heads + head) * c.queries + query};
    return c.mask == NO_MASK ? 0 : d->mask[rows[c.mask] * c.keys + key];
}

static double dot(const double *a, const double *b, int64_t size) {
    double sum = 0;
    for (int64_t i = 0; i < size; i++)
        sum += a[i] * b[i];
    return sum;
}

static void add_multiple(double *sum, double factor, const double *x, int64_t size) {
    for (int64_t i = 0; i < size; i++)
        sum[i] += factor * x[i];
}

/* One query's part of the result and of the gradients. */
static void define_query(const definition *d, int64_t sample, int64_t head, int64_t query) {
    attention_case c = d->c;
    int64_t row = (sample * c.queries + query) * c.heads + head, size = c.size, wide = c.value_size;
    int64_t first = sample * c.keys * c.key_heads + head / (c.heads / c.key_heads);
    int64_t scores = ((sample * c.heads + head) * c.queries + query) * c.keys;
    double scale = c.scale != 0 ? c.scale : 1 / sqrt((double)size), sum = 0, mean = 0;
    double p[MOST_KEYS], dp[MOST_KEYS], kept[MOST_KEYS];
    for (int64_t j = 0, key = first; j < c.keys; j++, key += c.key_heads) {
        uint64_t place = CASE_FIRST_ROW * c.heads * c.queries * c.keys + scores + j;
        kept[j] = (lk_random_word(0, CASE_STEP, 0, place) >= c.dropout * 0x1p32) / (1 - c.dropout);
        p[j] = exp(scale * dot(d->q + row * size, d->k + key * size, size) +
                   added_to(d, sample, head, query, j));
        dp[j] = dot(d->dout + row * wide, d->v + key * wide, wide) * kept[j];
        sum += p[j], mean += p[j] * dp[j];
    }
    for (int64_t j = 0, key = first; j < c.keys && sum > 0; j++, key += c.key_heads) {
        double weight = p[j] / sum, slope = weight * (dp[j] - mean / sum);
        add_multiple(d->out + row * wide, weight * kept[j], d->v + key * wide, wide);
        add_multiple(d->dq + row * size, slope * scale, d->k + key * size, size);
        add_multiple(d->dk + key * size, slope * scale, d->q + row * size, size);
        add_multiple(d->dv + key * wide, weight * kept[j], d->dout + row * wide, wide);
        if (c.mask == LEARNT_MASK)
            d->dmask[scores + j] = slope;
    }
}

static definition define(const attention_call *call) {
    attention_case c = call->c;
    definition d = {.c = c, values_of(call->q), values_of(call->k), values_of(call->v)};
    d.dout = values_of(call->dout), d.mask = values_of(call->options.mask);
    d.lengths = values_of(call->options.lengths), d.offset = values_of(call->options.offset);
    d.documents = values_of(call->options.documents);
    d.out = zeros_like(call->dout), d.dq = zeros_like(call->q);
    d.dk = zeros_like(call->k), d.dv = zeros_like(call->v);
    d.dmask = c.mask == LEARNT_MASK ? zeros_like(call->options.mask) : NULL;
    for (int64_t i = 0; i < c.batch * c.heads * c.queries; i++)
        define_query(&d, i / c.queries / c.heads, i / c.queries % c.heads, i % c.queries);
    return d;
}

static void check_call(attention_call *call, const definition *d) {
    double tolerance = case_tolerance(call->c);
    ASSERT_OK(run_attention_call(call));
    ASSERT_ALL(call->out, d->out, tolerance);
    ASSERT_ALL(call->dq, d->dq, tolerance);
    ASSERT_ALL(call->dk, d->dk, tolerance);
    ASSERT_ALL(call->dv, d->dv, tolerance);
    if (d->dmask) /* its terms are not scaled, so they grow with the values' size */
        ASSERT_ALL(call->dmask, d->dmask, tolerance * fmax(1, sqrt((double)d->c.value_size) / 4));
}

static void check_case(attention_case c) {
    if (!is_tested_case(c))
        return;
    attention_call call = new_attention_call(c);
    definition d = define(&call);
    EACH_TIER("")
    check_call(&call, &d);
}

/* LOCKSTEP_TEST_CASES sets how many are random. */
START_TEST(every_tier_matches_the_definition) {
    const char *wanted = getenv("LOCKSTEP_TEST_CASES");
    EACH_DEVICE(device) {
        int usual = test_device(device) == lk_cpu() ? RANDOM_CASES_ON_CPU : RANDOM_CASES_ON_GPU;
        int count = CHOSEN_CASES + (wanted ? atoi(wanted) : usual);
        for (int number = 0; number < count; number++) {
            lk_pool *pool = lk_pool_new();
            lk_pool_enter(pool);
            check_case(attention_case_number(number));
            lk_pool_free(pool);
        }
    }
}

/* With 1 MiB, the first has several slabs of several key heads. The second has one in each, and its
 * queries go in smaller blocks than they would. */
START_TEST(slabs_change_nothing) {
    setenv("LOCKSTEP_ATTENTION_MIB", "1", 1);
    EACH_DEVICE(device) {
        check_case((attention_case){5, 40, 60, 6, 3, 72, 8, .causal = true, .lengths = true,
                                    .offset = true, .mask = LEARNT_MASK, .dropout = 0.2,
                                    .dtype = LK_F32});
        check_case((attention_case){2, 130, 290, 2, 1, 8, 72, .dtype = LK_BF16});
    }
    setenv("LOCKSTEP_ATTENTION_MIB", "1G", 1);
    lk_tensor *x = lk_zeros(LK_SHAPE(1, 1, 1, 1), LK_F32);
    ASSERT_ERROR(!lk_attend(x, x, x, NULL), "LOCKSTEP_ATTENTION_MIB must be from 1 to 1048576");
}

/* With 1 MiB, cuDNN takes the first in two slabs of samples, and each sample of the second in two
 * of key heads. The first also has every length from 0 up. */
START_TEST(fused_slabs_change_nothing) {
    setenv("LOCKSTEP_ATTENTION_MIB", "1", 1);
    EACH_DEVICE(device) {
        attention_call call = new_attention_call(
            (attention_case){9, 5, 8, 4, 4, 8, 16, .lengths = true, .dtype = LK_BF16});
        ASSERT_OK(lk_write(call.options.lengths, LK_I32, (int32_t[]){8, 0, 1, 2, 3, 4, 5, 6, 7}));
        definition d = define(&call);
        check_call(&call, &d);
        check_case((attention_case){2, 5, 5, 26, 13, 8, 8, true, true, .dtype = LK_F16});
    }
}

/* cuDNN passes over the misaligned case, and its plans for the other end with the device. */
START_TEST(a_released_device_attends_again) {
    for (int round = 0; round < 2; round++)
        EACH_DEVICE(device) {
            lk_pool *pool = lk_pool_new();
            lk_pool_enter(pool);
            check_case((attention_case){2, 3, 4, 2, 2, 8, 8, .dtype = LK_BF16});
            check_case(
                (attention_case){2, 3, 4, 2, 2, 8, 8, .layout = MISALIGNED, .dtype = LK_BF16});
            lk_pool_free(pool);
            if (test_device(device) != lk_cpu())
                ASSERT_OK(lk_device_release(test_device(device)));
        }
}

static void fill_position(lk_tensor *x, int64_t position, double value) {
    lk_tensor *rows = lk_slice(lk_detach(x), 1, position, position + 1);
    ASSERT_OK(lk_assign(rows, lk_full(lk_shape_of(rows), lk_dtype_of(x), value)));
}

/* The results at positions from `begin` up to `end`, for a batch of one. */
static void check_positions(lk_tensor *x, const double *expected, int64_t begin, int64_t end,
                            double tolerance) {
    ASSERT_ALL(lk_slice(lk_detach(x), 1, begin, end),
               expected + begin * lk_size(x, 2) * lk_size(x, 3), tolerance);
}

enum { LONG = 70, POISONED = 66 };

static void set_each(lk_tensor *option, double before, double from_poisoned) {
    double values[LONG];
    for (int i = 0; i < LONG; i++)
        values[i] = i < POISONED ? before : from_poisoned;
    ASSERT_OK(lk_write(option, LK_F64, values));
}

/* Each case hides the key POISONED from the queries before it, and the last three from all. */
static void check_poison(attention_case c, bool in_key, double poison) {
    attention_call call = new_attention_call(c);
    if (c.documents)
        set_each(call.options.documents, 0, 1);
    if (c.lengths)
        set_each(call.options.lengths, POISONED, 0);
    if (c.mask)
        set_each(call.options.mask, 0.5, -INFINITY);
    definition clean = define(&call);
    fill_position(in_key ? call.k : call.v, POISONED, poison);
    double tolerance = case_tolerance(c);
    EACH_TIER("cuDNN") {
        if (c.lengths || c.mask) {
            check_call(&call, &clean);
            continue;
        }
        ASSERT_OK(run_attention_call(&call));
        check_positions(call.out, clean.out, 0, POISONED, tolerance);
        check_positions(call.dq, clean.dq, 0, POISONED, tolerance);
        if (c.documents) {
            check_positions(call.dk, clean.dk, 0, POISONED, tolerance);
            check_positions(call.dv, clean.dv, 0, POISONED, tolerance);
        }
        if (isnan(poison))
            ck_assert(isnan(lk_get(call.out, (int64_t[]){0, POISONED, 0, 0})) &&
                      isnan(lk_get(call.dq, (int64_t[]){0, POISONED, 0, 0})));
    }
}

START_TEST(hidden_keys_and_values_have_no_effect) {
    EACH_DEVICE(device) {
        for (int i = 0; i < 16; i++) {
            int how = i / 4;
            attention_case c = {1,
                                LONG,
                                LONG,
                                2,
                                1,
                                8,
                                72,
                                .causal = how == 0,
                                .documents = how == 1,
                                .lengths = how == 2,
                                .mask = how == 3 ? KEY_MASK : NO_MASK,
                                .dtype = (i + how) % 2 ? LK_BF16 : LK_F32};
            check_poison(c, i % 2, i % 4 < 2 ? NAN : how % 2 ? INFINITY : 3e38);
        }
    }
}

/* Nor does what one document's queries hold, or are passed, reach the gradients of another. */
START_TEST(hidden_queries_have_no_effect) {
    EACH_DEVICE(device) {
        for (int upstream = 0; upstream < 2; upstream++) {
            attention_call call = new_attention_call(
                (attention_case){1, LONG, LONG, 2, 1, 8, 72, .documents = true, .dtype = LK_F32});
            set_each(call.options.documents, 0, 1);
            definition clean = define(&call);
            fill_position(upstream ? call.dout : call.q, POISONED, NAN);
            EACH_TIER("") {
                ASSERT_OK(run_attention_call(&call));
                check_positions(call.dk, clean.dk, 0, POISONED, case_tolerance(call.c));
                check_positions(call.dv, clean.dv, 0, POISONED, case_tolerance(call.c));
                ck_assert(isnan(lk_get(call.dv, (int64_t[]){0, POISONED, 0, 0})));
            }
        }
    }
}

START_TEST(huge_scores_survive_and_the_future_is_ignored) {
    EACH_DEVICE(device) {
        /* Each position is (query, key, value). The third query picks the second key alone. */
        lk_tensor *qkv =
            TENSOR(LK_SHAPE(1, 4, 3), LK_F32, 100, -100, 1, 0, 100, 3, 100, 99, 1e30, 1, 1, NAN);
        ASSERT_VALUES(lk_attention(qkv, 1, true, 0), 1e-6, 1, 2, 3, NAN);
    }
}

/* One recorded step serves every position, and the cache's unwritten part is never read. */
START_TEST(a_replayed_step_with_a_cache_gives_the_whole_pass) {
    EACH_DEVICE(device) {
        attention_call whole =
            new_attention_call((attention_case){1, 6, 6, 4, 2, 8, 72, true, .dtype = LK_F32});
        definition d = define(&whole);
        lk_tensor *sources[] = {lk_detach(whole.q), lk_detach(whole.k), lk_detach(whole.v)};
        lk_tensor *query = lk_zeros(LK_SHAPE(1, 1, 4, 8), LK_F32);
        lk_tensor *keys = lk_full(LK_SHAPE(1, 10, 2, 8), LK_F32, NAN);
        lk_tensor *values = lk_full(LK_SHAPE(1, 10, 2, 72), LK_F32, NAN);
        whole.options.offset = lk_zeros(LK_SCALAR, LK_I32);
        ASSERT_OK(lk_graph_begin());
        lk_graph *step = lk_graph_end(lk_attend(query, keys, values, &whole.options), 0);
        for (int32_t at = 0; at < 6; at++) {
            lk_tensor *targets[] = {query, lk_slice(keys, 1, at, at + 1),
                                    lk_slice(values, 1, at, at + 1)};
            for (int i = 0; i < 3; i++)
                ASSERT_OK(lk_assign(targets[i], lk_slice(sources[i], 1, at, at + 1)));
            ASSERT_OK(lk_write(whole.options.offset, LK_I32, &at));
            ASSERT_OK(lk_graph_forward(step));
            ASSERT_ALL(lk_graph_output(step), d.out + (int64_t)at * 4 * 72, 2e-5);
        }
        lk_graph_free(step);
    }
}

START_TEST(dropout_follows_the_global_row) {
    EACH_DEVICE(device) {
        attention_call call = new_attention_call(
            (attention_case){3, 5, 7, 2, 1, 4, 72, .dropout = 0.5, .dtype = LK_F32});
        ASSERT_OK(run_attention_call(&call));
        lk_random_position(CASE_STEP, CASE_FIRST_ROW + 1, 2);
        lk_tensor *part = lk_attend(lk_slice(call.q, 0, 1, 3), lk_slice(call.k, 0, 1, 3),
                                    lk_slice(call.v, 0, 1, 3), &call.options);
        lk_random_position(0, 0, 0);
        ASSERT_CLOSE(part, lk_slice(call.out, 0, 1, 3), 1e-6);
    }
}

/* Fewer key heads than threads, so that threads share one. */
START_TEST(the_number_of_threads_changes_no_bit) {
    attention_call call =
        new_attention_call((attention_case){1, 200, 200, 4, 1, 32, 32, true, .dtype = LK_F32});
    ASSERT_OK(lk_set_threads(1));
    ASSERT_OK(run_attention_call(&call));
    attention_call alone = call;
    ASSERT_OK(lk_set_threads(3));
    ASSERT_OK(run_attention_call(&call));
    ASSERT_CLOSE(call.out, alone.out, 0);
    ASSERT_CLOSE(call.dk, alone.dk, 0);
}

static lk_tensor *attend_to(lk_tensor *const *inputs, void *context) {
    lk_attention_options *options = context;
    options->mask = inputs[3];
    return lk_attend(inputs[0], inputs[1], inputs[2], options);
}

static lk_tensor *packed_attention_of(lk_tensor *const *inputs, void *context) {
    (void)context;
    return lk_attention(inputs[0], 2, true, 0.4);
}

static lk_tensor *shared_keys_and_values(lk_tensor *const *inputs, void *context) {
    (void)context;
    lk_tensor *memory = lk_broadcast_to(inputs[1], LK_SHAPE(2, 5, 1, 3));
    return lk_attend(lk_transpose(inputs[0], 1, 3), memory, memory, NULL);
}

START_TEST(gradients_match_finite_differences) {
    attention_call call = new_attention_call(
        (attention_case){2, 3, 5, 4, 2, 3, 2, true, .dropout = 0.3, .dtype = LK_F64});
    call.options.offset = TENSOR(LK_SHAPE(2), LK_U8, 2, 1);
    call.options.lengths = TENSOR(LK_SCALAR, LK_I16, 4);
    ASSERT_GRADIENTS(attend_to, &call.options, call.q, call.k, call.v,
                     random_variable(LK_SHAPE(4, 1, 5)));
    ASSERT_GRADIENTS(packed_attention_of, NULL, random_variable(LK_SHAPE(2, 5, 12)));
    ASSERT_GRADIENTS(shared_keys_and_values, NULL, random_variable(LK_SHAPE(2, 3, 2, 4)),
                     random_variable(LK_SHAPE(5, 1, 3)));
}

START_TEST(mixed_precision_narrows_the_operands) {
    EACH_DEVICE(device) {
        attention_call call = new_attention_call(
            (attention_case){2, 5, 7, 2, 1, 8, 8, .mask = LEARNT_MASK, .dtype = LK_F32});
        definition d = define(&call);
        lk_set_precision(LK_PRECISION_BF16);
        lk_tensor *out = lk_attend(call.q, call.k, lk_cast(call.v, LK_BF16), &call.options);
        lk_set_precision(LK_PRECISION_FP32);
        ASSERT_OK(lk_backward_from(out, lk_cast(call.dout, LK_BF16), 0));
        ck_assert(lk_dtype_of(out) == LK_BF16 && lk_dtype_of(lk_grad(call.q)) == LK_F32);
        ASSERT_ALL(out, d.out, 5e-2);
        ASSERT_ALL(lk_grad(call.q), d.dq, 5e-2);
        ASSERT_ALL(lk_grad(call.options.mask), d.dmask, 5e-2);
    }
}

START_TEST(no_keys_give_zeros_and_no_queries_nothing) {
    EACH_DEVICE(device) {
        lk_tensor *some = VARIABLE(LK_SHAPE(1, 1, 1, 2), LK_F32, 1, 2);
        lk_tensor *none = lk_zeros(LK_SHAPE(1, 0, 1, 2), LK_F32);
        ASSERT_VALUES(lk_attend(some, none, none, NULL), 0, 0, 0);
        ASSERT_OK(lk_backward_from(lk_attend(some, none, none, NULL), LK_NONE, 0));
        ASSERT_OK(lk_backward_from(lk_attend(none, some, some, NULL), LK_NONE, 0));
        ASSERT_VALUES(lk_grad(some), 0, 0, 0);
    }
}

START_TEST(positions_out_of_range_are_named) {
    EACH_DEVICE(device) {
        lk_tensor *x = lk_zeros(LK_SHAPE(1, 3, 1, 2), LK_F32);
        lk_attention_options options = LK_ATTENTION_OPTIONS;
        float out[6];
        options.lengths = TENSOR(LK_SHAPE(1), LK_I32, 4);
        ASSERT_ERROR(lk_read(lk_attend(x, x, x, &options), LK_F32, out) != LK_OK,
                     "the length or offset 4 is out of range for 3 keys");
        options.lengths = LK_NONE, options.offset = TENSOR(LK_SHAPE(1), LK_I64, -1);
        ASSERT_ERROR(lk_read(lk_attend(x, x, x, &options), LK_F32, out) != LK_OK,
                     "the length or offset -1 is out of range for 3 keys");
    }
}

#define ASSERT_REFUSED(field, value, text)                                                         \
    do {                                                                                           \
        lk_attention_options options = LK_ATTENTION_OPTIONS;                                       \
        options.field = value;                                                                     \
        ASSERT_ERROR(!lk_attend(q, k, k, &options), text);                                         \
    } while (0)

START_TEST(bad_arguments_are_named) {
    lk_tensor *x = lk_zeros(LK_SHAPE(1, 2, 12), LK_F32);
    ASSERT_ERROR(!lk_attention(x, 3, true, 0), "a width of 4 does not split into 3 heads");
    ASSERT_ERROR(!lk_attention(x, 2, true, 1), "dropout must be in [0, 1), not 1");
    ASSERT_ERROR(!lk_attention(lk_zeros(LK_SHAPE(2, 12), LK_F32), 2, true, 0), "[2, 12]");

    lk_tensor *q = lk_zeros(LK_SHAPE(2, 3, 4, 8), LK_F32),
              *k = lk_zeros(LK_SHAPE(2, 5, 2, 8), LK_F32);
    ASSERT_ERROR(!lk_attend(k, q, q, NULL), "2 heads cannot share 4 key heads evenly");
    ASSERT_ERROR(!lk_attend(q, k, q, NULL), "not [2, 3, 4, 8], [2, 5, 2, 8] and [2, 3, 4, 8]");
    ASSERT_ERROR(!lk_attend(x, x, x, NULL), "needs q [batch, queries, heads, size]");
    ASSERT_ERROR(!lk_attend(q, k, lk_cast(k, LK_F64), NULL), "not float32, float32 and float64");
    ASSERT_ERROR(!lk_attend(q, k, k, &(lk_attention_options){.causal = true}), "lk_attend");
    ASSERT_REFUSED(scale, NAN, "the scale cannot be nan");
    ASSERT_REFUSED(dropout, -0.5, "dropout must be in [0, 1), not -0.5");
    ASSERT_REFUSED(lengths, lk_ones(LK_SHAPE(2), LK_F32), "lengths must be integers, not float32");
    ASSERT_REFUSED(documents, lk_ones(LK_SHAPE(2, 3), LK_I32),
                   "documents must broadcast to [2, 5], which [2, 3] does not");
    ASSERT_REFUSED(mask, lk_ones(LK_SHAPE(3, 5), LK_U8), "must be floats to add to the scores");
    lk_tensor *endless = lk_broadcast_to(lk_slice(k, 1, 0, 1), LK_SHAPE(2, (1 << 30) + 1, 2, 8));
    ASSERT_ERROR(!lk_attend(q, endless, endless, NULL), "past the limit of 1073741824");
}

static void note_launch(void *names, const char *name, const lk_call *call, double start,
                        double end) {
    (void)call, (void)start, (void)end;
    size_t used = strlen(names);
    snprintf((char *)names + used, MOST_NAMES - used, "%s;", name);
}

/* Adds the kernels that run on top of lk_neg of a new variable, and in the whole backward pass. */
static void note_launches(void *names, bool attends) {
    lk_tensor *qkv = lk_neg(lk_set_requires_grad(lk_zeros(LK_SHAPE(2, 4, 48), LK_BF16), true));
    lk_tensor *dout = lk_zeros(LK_SHAPE(2, 4, attends ? 16 : 48), LK_BF16);
    *lk_hooks() = (lk_launch_hooks){.timed = note_launch, .timed_context = names};
    ASSERT_OK(lk_backward_from(attends ? lk_attention(qkv, 2, true, 0) : qkv, dout, 0));
    *lk_hooks() = (lk_launch_hooks){0};
}

/* The three parts of qkv and of its gradient are views, so nothing is copied. */
START_TEST(packed_attention_is_one_kernel_each_way) {
    EACH_DEVICE(device) {
        char found[MOST_NAMES] = "", expected[MOST_NAMES] = "attention;attention_grad;";
        note_launches(found, true);
        note_launches(expected, false);
        ck_assert_str_eq(found, expected);
    }
}

/* Small enough for a simulator that looks for races. */
START_TEST(tiny_attention) {
    EACH_DEVICE(device) {
        check_case((attention_case){1, 3, 6, 1, 1, 3, 5, true, true, true, true, LEARNT_MASK,
                                    .dropout = 0.25, .dtype = LK_F32});
    }
}

/* These two take the simulator about a minute each; this one for the sake of its proof. */
START_TEST(smallish_attention_by_products) {
    EACH_DEVICE(device) {
        check_case((attention_case){1, 3, 6, 1, 1, 3, 65, true, true, true, true, LEARNT_MASK,
                                    .dropout = 0.25, .dtype = LK_F32});
    }
}

START_TEST(smallish_attention_of_several_tiles) {
    EACH_DEVICE(device) {
        check_case((attention_case){1, 65, 65, 1, 1, 2, 2, .causal = true, .dtype = LK_BF16});
    }
}

TEST_MAIN(every_tier_matches_the_definition, slabs_change_nothing, fused_slabs_change_nothing,
          a_released_device_attends_again, hidden_keys_and_values_have_no_effect,
          hidden_queries_have_no_effect, huge_scores_survive_and_the_future_is_ignored,
          a_replayed_step_with_a_cache_gives_the_whole_pass, dropout_follows_the_global_row,
          the_number_of_threads_changes_no_bit, gradients_match_finite_differences,
          mixed_precision_narrows_the_operands, no_keys_give_zeros_and_no_queries_nothing,
          positions_out_of_range_are_named, bad_arguments_are_named,
          packed_attention_is_one_kernel_each_way, tiny_attention, smallish_attention_by_products,
          smallish_attention_of_several_tiles)
