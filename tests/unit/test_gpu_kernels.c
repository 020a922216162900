/* The paths of the GPU kernels that the op table's shapes do not reach. The CPU, which that table
 * checks against definitions, is the reference. Values are small integers, so sums are exact. */
#include "src/core/launch.h"
#include "tests/support/unit.h"

#define EACH_GPU(gpu)                                                                              \
    for (int d = 0; test_gpu(d); d++)                                                              \
        for (lk_device *gpu = test_gpu(d); gpu; gpu = NULL)

/* Uniform in [low, high). */
static lk_tensor *integers(lk_shape shape, lk_dtype dtype, int low, int high) {
    lk_tensor *values = lk_empty(shape, LK_F64);
    double *data = lk_data(values);
    for (int64_t i = 0, count = lk_count(values); i < count; i++)
        data[i] = (double)(low + lrand48() % (high - low));
    return lk_cast(values, dtype);
}

static lk_tensor *reduced(lk_device *device, lk_reduction kind, lk_tensor *x, lk_tensor *earlier) {
    lk_reduce_params params = {kind, .accumulate = true, .scale = 0.5};
    lk_tensor *out = lk_to_device(earlier, device);
    ASSERT_OK(LK_LAUNCH(reduce, &params, 1, out, lk_to_device(x, device)));
    return out;
}

/* Ties are everywhere, and the first must win whichever pass or thread meets it. */
static void check_reductions(lk_shape shape, lk_dtype dtype, bool with_nan) {
    lk_tensor *x = integers(shape, dtype, -100, 100);
    for (int i = 1; with_nan && i < 3; i++)
        ASSERT_OK(lk_set(x, (int64_t[]){0, shape.size[1] * i / 3, 0}, NAN));
    for (lk_reduction kind = LK_REDUCE_SUM; kind <= LK_REDUCE_ARGMIN; kind++) {
        bool wide = kind >= LK_REDUCE_ARGMAX || !lk_dtype_is_float(dtype);
        lk_tensor *earlier =
            integers(LK_SHAPE(shape.size[0], shape.size[2]), wide ? LK_I64 : LK_F32, -9, 9);
        EACH_GPU (gpu)
            ASSERT_CLOSE(reduced(gpu, kind, x, earlier), reduced(lk_cpu(), kind, x, earlier), 0);
    }
}

START_TEST(tiny_reductions_in_two_passes) {
    NEEDS_GPU();
    check_reductions(LK_SHAPE(1, 1100, 1), LK_F32, true);
    check_reductions(LK_SHAPE(1, 70, 5), LK_BF16, false);
}
END_TEST

START_TEST(reductions_in_many_passes) {
    NEEDS_GPU();
    check_reductions(LK_SHAPE(2, 70001, 1), LK_F32, true);
    check_reductions(LK_SHAPE(2, 9001, 3), LK_I8, false);
    check_reductions(LK_SHAPE(1, 777, 260), LK_BF16, true);
    check_reductions(LK_SHAPE(300, 5, 2), LK_F32, false);
}
END_TEST

/* Adding 0.1 two million times in a row would be 4% off. */
START_TEST(long_sums_are_accurate) {
    NEEDS_GPU();
    enum { COUNT = 1 << 21 };
    EACH_GPU (gpu) {
        lk_tensor *tenths = lk_full_on(gpu, LK_SHAPE(COUNT / 2, 2), LK_F32, 0.1);
        ASSERT_VALUES(lk_sum(tenths), 2e-6, 0.1 * COUNT);
        ASSERT_VALUES(lk_sum_axis(tenths, 0), 2e-6, 0.05 * COUNT, 0.05 * COUNT);
    }
}
END_TEST

static lk_tensor *scattered(lk_device *device, lk_tensor *earlier, lk_tensor *values,
                            lk_tensor *index) {
    lk_tensor *out = lk_to_device(earlier, device);
    ASSERT_OK(LK_LAUNCH(scatter_add, LK_NO_PARAMS, 1, out, lk_to_device(values, device),
                        lk_broadcast_view(lk_to_device(index, device), values->shape)));
    return out;
}

/* Here the values are not integers: only adding them in the CPU's order gives its bits. */
static void check_scatter(lk_shape shape, int n, bool index_per_row, lk_dtype dtype) {
    int64_t outer = shape.size[0], m = shape.size[1], inner = shape.size[2];
    lk_tensor *index = integers(LK_SHAPE(outer, m, index_per_row ? 1 : inner), LK_I32, 0, n);
    lk_tensor *values = lk_normal(shape, dtype, 0, 1);
    lk_tensor *earlier = lk_normal(LK_SHAPE(outer, n, inner), LK_F32, 0, 1);
    EACH_GPU (gpu)
        ASSERT_CLOSE(scattered(gpu, earlier, values, index),
                     scattered(lk_cpu(), earlier, values, index), 0);
}

START_TEST(tiny_scatter_of_long_columns) {
    NEEDS_GPU();
    check_scatter(LK_SHAPE(1, 40, 9), 3, true, LK_F32);
    check_scatter(LK_SHAPE(1, 33, 2), 2, false, LK_BF16);
}
END_TEST

START_TEST(scatter_adds_in_order) {
    NEEDS_GPU();
    check_scatter(LK_SHAPE(1, 8300, 6), 37, true, LK_BF16);
    check_scatter(LK_SHAPE(2, 50, 1030), 5, true, LK_F32);
    check_scatter(LK_SHAPE(3, 100, 2), 3, false, LK_F32);
}
END_TEST

static lk_tensor *product(lk_device *device, lk_tensor *const *in, lk_matmul_params params,
                          int transposed) {
    lk_tensor *out = lk_to_device(in[0], device), *operand[2];
    if (!params.accumulate)
        ASSERT_OK(lk_fill(out, NAN));
    for (int i = 0; i < 2; i++) {
        lk_tensor *x = in[1 + i];
        operand[i] = transposed >> i & 1
                         ? lk_transpose(lk_to_device(lk_transpose(x, 1, 2), device), 1, 2)
                         : lk_to_device(x, device);
    }
    lk_shape shared = LK_SHAPE(lk_size(out, 0), lk_size(in[2], 1), lk_size(in[2], 2));
    ASSERT_OK(LK_LAUNCH(matmul, &params, 1, out, operand[0], lk_broadcast_view(operand[1], shared),
                        lk_to_device(in[3], device)));
    return out;
}

/* Two matrices times one, with each operand in both orders. */
static void check_products(int64_t m, int64_t n, int64_t k, lk_dtype dtype, int orders) {
    lk_tensor *in[] = {
        integers(LK_SHAPE(2, m, n), LK_F32, -9, 9), integers(LK_SHAPE(2, m, k), dtype, -4, 5),
        integers(LK_SHAPE(1, k, n), dtype, -4, 5), integers(LK_SHAPE(n), LK_F32, -9, 9)};
    for (int transposed = 0; transposed < orders; transposed++) {
        lk_matmul_params params = {.accumulate = transposed % 3 == 0, .relu = transposed < 2};
        EACH_GPU (gpu)
            ASSERT_CLOSE(product(gpu, in, params, transposed),
                         product(lk_cpu(), in, params, transposed), 0);
    }
}

START_TEST(tiny_product_of_several_tiles) {
    NEEDS_GPU();
    check_products(3, 33, 34, LK_BF16, 1);
}
END_TEST

START_TEST(products_in_every_order) {
    NEEDS_GPU();
    check_products(65, 35, 70, LK_BF16, 4);
    check_products(1, 40, 33, LK_F32, 4);
    check_products(33, 1, 1, LK_F32, 4);
    check_products(161, 163, 165, LK_F32, 4); /* large enough for CLBlast */
}
END_TEST

/* CUDA pads these for the tensor cores. The longest take two slabs. */
START_TEST(large_products_with_odd_rows) {
    NEEDS_CUDA();
    static const struct {
        int64_t m, n, k;
        lk_dtype dtype, result;
        int transposed;
    } cases[] = {{128, 2049, 128, LK_BF16, LK_BF16, 2}, {2051, 128, 128, LK_BF16, LK_F32, 1},
                 {130, 128, 131, LK_BF16, LK_BF16, 0},  {129, 131, 133, LK_F32, LK_F32, 3},
                 {133, 132, 129, LK_F16, LK_F32, 0},    {129, 130, 132, LK_F32, LK_F32, 2}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        int64_t m = cases[i].m, n = cases[i].n, k = cases[i].k;
        lk_tensor *in[] = {integers(LK_SHAPE(1, m, n), cases[i].result, -9, 9),
                           integers(LK_SHAPE(1, m, k), cases[i].dtype, -1, 2),
                           integers(LK_SHAPE(1, k, n), cases[i].dtype, -1, 2),
                           integers(LK_SHAPE(n), cases[i].result, -9, 9)};
        lk_matmul_params params = {.accumulate = i % 2, .relu = i == 3, .tf32 = true};
        ASSERT_CLOSE(product(test_device_of("cuda"), in, params, cases[i].transposed),
                     product(lk_cpu(), in, params, cases[i].transposed), 0);
    }
}
END_TEST

/* The module keeps the plans of 4096 shapes, and then starts afresh. */
START_TEST(more_shapes_than_cublas_keeps_plans_for) {
    NEEDS_CUDA();
    lk_tensor *ones = lk_full_on(test_device_of("cuda"), LK_SHAPE(4200), LK_F32, 1), *dot = NULL;
    for (int64_t k = 1; k <= 4200; k++)
        dot = lk_matmul(lk_strided(ones, LK_SHAPE(1, k), NULL, 0),
                        lk_strided(ones, LK_SHAPE(k, 1), NULL, 0));
    ASSERT_VALUES(dot, 0, 4200);
}
END_TEST

/* Sizes around a pack, a segment's padding and a block; the last parameter gets no gradient. */
static lk_model *stepped(lk_device *device, lk_optimizer_options options, int steps, int longest) {
    const int64_t sizes[] = {1, 64, longest, 7};
    ASSERT_OK(lk_use_device(device));
    lk_seed(1);
    lk_model *model = lk_model_new();
    for (int i = 0; i < 4; i++)
        lk_model_parameter(model, lk_model_name(model, "p%d", i),
                           lk_normal(LK_SHAPE(1, sizes[i]), LK_F32, 0, 1));
    lk_optimizer *optimizer = lk_optimizer_new(model, &options);
    for (int step = 0; step < steps; step++) {
        for (int i = 0; i < 3; i++) { /* the second step is skipped */
            lk_tensor *parameter = lk_model_tensor(model, i);
            double gradient = step == 1 && i == 2 ? INFINITY : i - 0.7 * step;
            ASSERT_OK(lk_backward_from(parameter, lk_full(parameter->shape, LK_F32, gradient), 0));
        }
        ASSERT_OK(lk_optimizer_step(optimizer, 0.1));
        const lk_step_result *result = lk_optimizer_result(optimizer);
        ck_assert_msg(result, "%s", lk_error());
        ck_assert(result->skipped == (step == 1));
        if (step == 0)
            ck_assert_double_eq_tol(result->grad_norm, sqrt(64 + 4 * longest), 1e-4);
    }
    lk_optimizer_free(optimizer);
    return model;
}

static void check_optimizer(lk_optimizer_kind kind, int steps, int longest) {
    lk_optimizer_options options = LK_OPTIMIZER_OPTIONS(kind);
    options.momentum = kind == LK_RMSPROP ? 0.5 : 0;
    options.weight_decay = 0.1;
    options.clip_norm = 100;
    options.clip_max = 1;
    EACH_GPU (gpu) {
        lk_model *expected = stepped(lk_cpu(), options, steps, longest),
                 *model = stepped(gpu, options, steps, longest);
        for (int i = 0; i < lk_model_tensor_count(model); i++)
            ASSERT_CLOSE(lk_model_tensor(model, i), lk_model_tensor(expected, i), 1e-4);
        lk_model_free(model);
        lk_model_free(expected);
    }
}

START_TEST(tiny_optimizer_step) {
    NEEDS_GPU();
    check_optimizer(LK_ADAMW, 1, 67);
}
END_TEST

START_TEST(every_optimizer_follows_the_cpu) {
    NEEDS_GPU();
    for (lk_optimizer_kind kind = LK_SGD; kind <= LK_ADAMW; kind++)
        check_optimizer(kind, 4, 4099);
}
END_TEST

/* Many threads find a bad index at once. One is reported, once, and the device goes on. */
START_TEST(tiny_bad_indices_are_reported_at_the_next_wait) {
    NEEDS_GPU();
    EACH_GPU (gpu) {
        ASSERT_OK(lk_use_device(gpu));
        lk_tensor *x = lk_ones(LK_SHAPE(3, 5), LK_F32), *bad = TENSOR(LK_SHAPE(3), LK_I64, 0, 5, 5);
        ASSERT_ERROR(!lk_take(x, 0, bad) || lk_device_wait(gpu) != LK_OK,
                     "index 5 is out of range for size 3");
        ASSERT_ERROR(isnan(lk_item(lk_cross_entropy(x, bad, LK_NONE))),
                     "label 5 is out of range for 5");
        ASSERT_VALUES(lk_sum(x), 0, 15);
    }
}
END_TEST

#define ASSERT_NO_FAULT(function, ...)                                                             \
    do {                                                                                           \
        lk_fault fault = gpu->backend->function(gpu->state, __VA_ARGS__);                          \
        ck_assert_msg(!fault, "%s: %s", #function, fault);                                         \
    } while (0)

/* In on the copy stream, doubled on the compute stream, and out on the third. */
START_TEST(events_order_the_streams) {
    NEEDS_GPU();
    enum { COUNT = 1 << 16, BYTES = COUNT * sizeof(float) };
    EACH_GPU (gpu) {
        void *pinned, *event;
        bool done = false;
        ASSERT_NO_FAULT(allocate_pinned, 2 * BYTES, &pinned);
        ASSERT_NO_FAULT(event_new, &event);
        ASSERT_NO_FAULT(event_query, event, &done);
        ck_assert(done);
        float *in = pinned, *out = in + COUNT;
        for (int i = 0; i < COUNT; i++)
            in[i] = (float)i;
        lk_tensor *x = lk_new(gpu, LK_SHAPE(COUNT), LK_F32);
        lk_view view = lk_view_of(x);

        ASSERT_NO_FAULT(copy, LK_STREAM_COPY, LK_TO_DEVICE, view.buffer, view.offset, in, BYTES);
        ASSERT_NO_FAULT(event_record, event, LK_STREAM_COPY);
        ASSERT_NO_FAULT(event_await, event, LK_STREAM_COMPUTE);
        ASSERT_OK(lk_accumulate(x, x, 1));
        ASSERT_NO_FAULT(event_record, event, LK_STREAM_COMPUTE);
        ASSERT_NO_FAULT(event_await, event, LK_STREAM_COMM);
        ASSERT_NO_FAULT(copy, LK_STREAM_COMM, LK_TO_HOST, view.buffer, view.offset, out, BYTES);
        ASSERT_NO_FAULT(event_record, event, LK_STREAM_COMM);
        for (done = false; !done;)
            if (gpu->backend->event_query(gpu->state, event, &done))
                ck_abort_msg("the event failed");

        int wrong = 0;
        for (int i = 0; i < COUNT; i++)
            wrong += out[i] != (float)(2 * i);
        ck_assert_int_eq(wrong, 0);
        gpu->backend->event_free(gpu->state, event);
        gpu->backend->release_pinned(gpu->state, pinned);
    }
}
END_TEST

START_TEST(listing_and_running_out_of_memory) {
    NEEDS_GPU();
    EACH_GPU (gpu) {
        const char *kind = lk_device_kind(gpu);
        ck_assert(*lk_device_description(gpu) && *gpu->facts.identity && lk_device_stream(gpu));
        ASSERT_ERROR(!lk_device_open(kind, lk_device_count(kind)), "can be seen");
        ASSERT_ERROR(!lk_new(gpu, LK_SHAPE(1LL << 44), LK_F32) &&
                         lk_error_status() == LK_OUT_OF_MEMORY,
                     "--micro-batch");
        ASSERT_VALUES(lk_full_on(gpu, LK_SHAPE(2), LK_F32, 3), 0, 3, 3);
    }
}
END_TEST

START_TEST(a_tensor_moves_between_two_gpus) {
    setenv("POCL_DEVICES", "pthread pthread", 1);
    NEEDS_GPU();
    int pairs = 0;
    EACH_GPU (gpu) {
        const char *kind = lk_device_kind(gpu);
        if (lk_device_count(kind) < 2)
            continue;
        lk_device *other = lk_device_open(kind, 1);
        ck_assert_str_ne(gpu->facts.identity, other->facts.identity);
        lk_tensor *here = lk_to_device(TENSOR(LK_SHAPE(3), LK_F32, 1, 2, 3), gpu);
        lk_tensor *there = lk_to_device(lk_neg(here), other);
        ASSERT_VALUES(lk_square(there), 0, 1, 4, 9);
        ASSERT_ERROR(!lk_add(here, there) && strstr(lk_error(), gpu->name), other->name);
        pairs++;
    }
    SKIP_UNLESS(pairs > 0, "there is only one GPU");
}
END_TEST

/* It takes minutes on PoCL. */
START_TEST(places_past_two_to_the_31) {
    NEEDS_GPU();
    const int64_t count = (1LL << 31) + 6;
    SKIP_UNLESS(getenv("LOCKSTEP_TEST_HUGE"), "LOCKSTEP_TEST_HUGE is not set");
    EACH_GPU (gpu) {
        lk_tensor *x = lk_full_on(gpu, LK_SHAPE(count), LK_U8, 1);
        ASSERT_OK(lk_set(x, (int64_t[]){count - 1}, 7));
        ASSERT_VALUES(lk_sum(x), 0, (double)count + 6);
        ASSERT_VALUES(lk_argmax(x, 0), 0, (double)count - 1);
        lk_tensor *last = lk_to_device(TENSOR(LK_SHAPE(1), LK_I64, (double)count - 1), gpu);
        ASSERT_VALUES(lk_take(x, 0, last), 0, 7);
    }
}
END_TEST

TEST_MAIN(tiny_reductions_in_two_passes, reductions_in_many_passes, long_sums_are_accurate,
          tiny_scatter_of_long_columns, scatter_adds_in_order, tiny_product_of_several_tiles,
          products_in_every_order, large_products_with_odd_rows,
          more_shapes_than_cublas_keeps_plans_for, tiny_optimizer_step,
          every_optimizer_follows_the_cpu, tiny_bad_indices_are_reported_at_the_next_wait,
          events_order_the_streams, listing_and_running_out_of_memory,
          a_tensor_moves_between_two_gpus, places_past_two_to_the_31)
