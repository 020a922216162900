/* Static graphs, looking into graphs, printing, and custom ops. */
#include "src/core/error.h"
#include "tests/support/unit.h"

#include <malloc.h>
#include <stdio.h>

#define ASSERT_PRINTS(function, tensor, expected)                                                  \
    do {                                                                                           \
        char *text = printed(function, tensor);                                                    \
        ck_assert_str_eq(text, expected);                                                          \
        free(text);                                                                                \
    } while (0)

static char *printed(lk_status (*function)(FILE *, lk_tensor *), lk_tensor *tensor) {
    char *text;
    size_t length;
    FILE *file = open_memstream(&text, &length);
    ASSERT_OK(function(file, tensor));
    fclose(file);
    return text;
}

/* output = x y. Forward runs other ops; backward uses the memory itself where it can. */
static lk_status product_forward(const lk_custom_call *call) {
    if (call->stream != lk_device_stream(lk_device_of(call->output)))
        return lk_fail(LK_FAILED, "another stream");
    if (call->context && ++*(int *)call->context > 2)
        return lk_fail(LK_UNSUPPORTED, "called too often");
    return lk_assign(call->output, lk_mul(call->inputs[0], call->inputs[1]));
}

static lk_status product_backward(const lk_custom_call *call) {
    for (int i = 0; i < 2; i++) {
        lk_tensor *target = call->input_grads[i], *other = call->inputs[!i];
        if (target == LK_NONE)
            continue;
        if (lk_device_of(target) != lk_cpu() || lk_dtype_of(target) != LK_F64) {
            LK_TRY(lk_assign(target, lk_mul(call->output_grad, other)));
            continue;
        }
        double *sum = lk_data(target), *grad = lk_data(call->output_grad), *factor = lk_data(other);
        for (int64_t k = 0; k < lk_count(target); k++)
            sum[k] += grad[k] * factor[k];
    }
    return LK_OK;
}

static const lk_custom_op product_op = {sizeof product_op, "product", 2, product_forward,
                                        product_backward};

static lk_tensor *product(lk_tensor *x, lk_tensor *y, int *calls) {
    return lk_custom(&product_op, calls, (lk_tensor *[]){x, y}, lk_shape_of(x), lk_dtype_of(x));
}

static lk_tensor *random_op(unsigned choice, lk_tensor *a, lk_tensor *b) {
    lk_tensor *halves[] = {lk_slice(a, 1, 1, 3), lk_slice(b, 1, 0, 1)};
    // clang-format off
    switch (choice % 12) {
    case 0: return lk_add(a, b);
    case 1: return lk_sub(a, lk_mean_axis(b, 0));
    case 2: return lk_mul(lk_tanh(a), b);
    case 3: return lk_transpose(a, 0, 1);
    case 4: return lk_matmul(lk_softmax(a, -1), b);
    case 5: return lk_concat(halves, 2, 1);
    case 6: return lk_broadcast_to(lk_sum_axis(lk_sin(a), 1), LK_SHAPE(3, 3));
    case 7: return lk_dropout(a, 0.25);
    case 8: return product(a, lk_sigmoid(b), NULL);
    case 9: return lk_assign_slice(a, halves[1], (int64_t[]){0, 1});
    case 10: return lk_take(a, 0, TENSOR(LK_SHAPE(3), LK_I32, 2, 0, 2));
    default: return lk_add(b, lk_cross_entropy(a, TENSOR(LK_SHAPE(3), LK_I32, 1, 1, 0), LK_NONE));
    }
    // clang-format on
}

/* Views, copies and in-place sums of gradients meet at shared nodes, all of shape [3, 3]. */
static lk_tensor *random_dag(lk_tensor *const *in, void *seed) {
    enum { NODES = 16 };
    unsigned state = *(unsigned *)seed;
    lk_tensor *node[NODES] = {in[0], in[1]};
    for (int i = 2; i < NODES; i++) {
        lk_tensor *a = node[i - 1 - rand_r(&state) % 2], *b = node[rand_r(&state) % i];
        node[i] = random_op((unsigned)rand_r(&state), a, b);
    }
    return lk_add(node[NODES - 1], node[NODES - 2]);
}

START_TEST(random_dags_of_views_agree_with_differences_and_with_replay) {
    for (unsigned seed = 0; seed < 150; seed++)
        ASSERT_GRADIENTS(random_dag, &seed, random_variable(LK_SHAPE(3, 3)),
                         random_variable(LK_SHAPE(3, 3)));
}
END_TEST

START_TEST(a_replay_sees_new_inputs) {
    for (int d = 0; test_device(d); d++) {
        lk_use_device(test_device(d));
        lk_tensor *x = lk_zeros(LK_SHAPE(2), LK_F32), *w = VARIABLE(LK_SHAPE(2), LK_F32, 1, 2);
        ASSERT_OK(lk_graph_begin());
        lk_tensor *scaled = lk_mul(w, x), *kept = lk_keep(product(scaled, lk_detach(scaled), NULL));
        ASSERT_ERROR(isnan(lk_item(lk_sum(scaled))), "being recorded");
        lk_graph *graph = lk_graph_end(lk_sum(kept), 0);
        ASSERT_ERROR(lk_graph_backward(graph, LK_NONE) != LK_OK, "lk_graph_forward first");
        for (int n = 1; n < 4; n++) {
            ASSERT_OK(lk_write(x, LK_I32, (int32_t[]){n, -1}));
            ASSERT_OK(lk_zero_grads(lk_graph_output(graph)));
            ASSERT_OK(lk_graph_forward(graph));
            ASSERT_OK(lk_graph_backward(graph, TENSOR(LK_SCALAR, LK_F32, 10)));
            ASSERT_VALUES(lk_graph_output(graph), 0, n * n + 4);
            ASSERT_VALUES(kept, 0, n * n, 4);
            ASSERT_VALUES(lk_grad(kept), 0, 10, 10);
            ASSERT_VALUES(lk_grad(w), 0, 10 * n * n, 20);
        }
        ck_assert_int_eq(lk_list_tensors(lk_graph_output(graph), LK_KIND_CONSTANT, NULL, 0), 1);
        lk_graph_free(graph);
    }
}
END_TEST

START_TEST(a_graph_that_keeps_all_shows_every_value_and_is_freed_whole) {
    lk_tensor *x = VARIABLE(LK_SHAPE(2), LK_F32, 1, 2);
    lk_grad(x);
    int64_t before = lk_device_memory(lk_cpu()).bytes_in_use;
    lk_graph_begin();
    lk_tensor *square = lk_square(x);
    lk_graph *graph =
        lk_graph_end(lk_mse(square, lk_zeros(LK_SHAPE(2), LK_F32), LK_NONE), LK_GRAPH_KEEP_ALL);
    ASSERT_OK(lk_graph_forward(graph));
    ASSERT_OK(lk_graph_backward(graph, LK_NONE));
    ASSERT_OK(lk_graph_backward(graph, LK_NONE));
    ASSERT_VALUES(square, 0, 1, 4);
    ASSERT_VALUES(lk_grad(square), 0, 2, 8);
    ASSERT_VALUES(lk_grad(x), 0, 4, 32);
    ASSERT_OK(lk_zero_grads(lk_graph_output(graph)));
    ASSERT_VALUES(lk_grad(square), 0, 0, 0);
    lk_graph_free(graph);
    ck_assert_int_eq(lk_device_memory(lk_cpu()).bytes_in_use, before);

    lk_graph_begin();
    ASSERT_ERROR(!lk_graph_end(lk_matmul(x, lk_ones(LK_SHAPE(3), LK_F32)), 0), "lk_matmul");
    ASSERT_VALUES(lk_neg(x), 0, -1, -2);
}
END_TEST

START_TEST(a_graph_backward_twice_keeps_what_each_op_needs) {
    for (unsigned seed = 0; seed < 40; seed++) {
        lk_tensor *in[] = {random_variable(LK_SHAPE(3, 3)), random_variable(LK_SHAPE(3, 3))};
        lk_graph_begin();
        lk_graph *graph = lk_graph_end(random_dag(in, &seed), LK_GRAPH_KEEP_ALL);
        ASSERT_OK(lk_graph_forward(graph));
        ASSERT_OK(lk_graph_backward(graph, LK_NONE));
        lk_tensor *once = lk_clone(lk_grad(in[0]));
        ASSERT_OK(lk_graph_backward(graph, LK_NONE));
        ASSERT_CLOSE(lk_grad(in[0]), lk_add(once, once), 1e-12);
        lk_graph_free(graph);
    }
}
END_TEST

static size_t heap_in_use(void) {
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

/* Fits y = 3 x, half of the time eagerly. */
START_TEST(a_hundred_thousand_steps_leave_memory_flat) {
    lk_tensor *x = TENSOR(LK_SHAPE(2, 1), LK_F64, 1, 2), *y = lk_mul_scalar(x, 3);
    lk_tensor *w = VARIABLE(LK_SHAPE(1, 1), LK_F64, 0);
    lk_graph_begin();
    lk_graph *graph = lk_graph_end(lk_mse(lk_matmul(x, w), y, LK_NONE), 0);
    lk_pool *pool = lk_pool_new();
    lk_pool_enter(pool);
    lk_memory_use settled = {0};
    size_t heap = 0;
    bool failed = false;
    for (int step = 0; step < 100000; step++) {
        lk_tensor *loss = step % 2 ? lk_mse(lk_matmul(x, w), y, LK_NONE) : lk_graph_output(graph);
        failed |= step % 2 ? lk_backward(loss) != LK_OK
                           : lk_graph_forward(graph) || lk_graph_backward(graph, LK_NONE);
        failed |= lk_descend(loss, 1e-4) || lk_zero_grad(w);
        lk_pool_clear(pool);
        if (step == 99) {
            settled = lk_device_memory(lk_cpu());
            heap = heap_in_use();
        }
    }
    ck_assert_uint_le(heap_in_use(), heap + 4096);
    ck_assert_msg(!failed, "%s", lk_error());
    ck_assert_int_eq(lk_device_memory(lk_cpu()).peak_bytes, settled.peak_bytes);
    ASSERT_VALUES(w, 1e-10, 3);
    lk_pool_free(pool);
    lk_graph_free(graph);
}
END_TEST

static lk_status stop_at_second(lk_tensor *tensor, void *seen) {
    return ++*(int *)seen == 2 ? lk_fail(LK_FAILED, "stopped at %s", lk_op_name(tensor)) : LK_OK;
}

START_TEST(tensors_are_listed_once_by_kind) {
    lk_tensor *w = VARIABLE(LK_SCALAR, LK_F32, 3), *c = TENSOR(LK_SCALAR, LK_F32, 2);
    lk_tensor *shared = lk_mul(w, c), *output = lk_neg(lk_add(shared, shared)), *list[2];
    ck_assert_int_eq(lk_list_tensors(output, LK_KIND_ANY, NULL, 0), 5);
    ck_assert_int_eq(lk_list_tensors(output, LK_KIND_COMPUTED, list, 2), 3);
    ck_assert(list[0] == shared && list[1] == lk_input(output, 0));
    ck_assert(lk_list_tensors(output, LK_KIND_CONSTANT, list, 2) == 1 && list[0] == c);
    ck_assert(lk_kind_of(w) == LK_KIND_VARIABLE && lk_input_count(shared) == 2);
    ASSERT_ERROR(!lk_input(output, 1), "no input 1");
    int seen = 0;
    ASSERT_ERROR(lk_visit(output, LK_KIND_COMPUTED, stop_at_second, &seen), "stopped at add");
    ck_assert_int_eq(seen, 2);

    lk_gradient_pair pair;
    ASSERT_OK(lk_backward(output));
    ck_assert(lk_list_gradients(output, &pair, 1) == 1 && pair.parameter == w);
    ASSERT_VALUES(pair.gradient, 0, -4);
    ASSERT_OK(lk_descend(output, 0.5));
    ASSERT_VALUES(w, 0, 5);
    ASSERT_VALUES(c, 0, 2);
    ASSERT_ERROR(lk_list_tensors(lk_softmax(w, 0), LK_KIND_ANY, NULL, 0) == -1, "no axis");
}
END_TEST

START_TEST(values_and_summaries_are_printed) {
    lk_tensor *x = TENSOR(LK_SHAPE(2, 1, 2), LK_F32, 0.5, -NAN, -2, 1e10);
    ASSERT_PRINTS(lk_print, lk_transpose(lk_squeeze(x, 1), 0, 1),
                  "float32 [2, 2] on cpu, constant\n[[0.5, -2],\n [nan, 1e+10]]\n");
    ASSERT_PRINTS(lk_print, lk_set_name(lk_set_requires_grad(x, true), "x"),
                  "\"x\" float32 [2, 1, 2] on cpu, variable\n[[[0.5, nan]],\n\n [[-2, 1e+10]]]\n");
    ASSERT_PRINTS(lk_print, lk_from_data(LK_SCALAR, LK_U64, &(uint64_t){UINT64_MAX}),
                  "uint64 [] on cpu, constant\n18446744073709551615\n");
    lk_tensor *many = lk_range(0, 2001, 1, LK_I16), *none = lk_zeros(LK_SHAPE(1LL << 40, 0), LK_I8);
    ASSERT_PRINTS(lk_print, many,
                  "int16 [2001] on cpu, constant\n[0, 1, 2, ..., 1998, 1999, 2000]\n");
    ASSERT_PRINTS(lk_print, none, "int8 [1099511627776, 0] on cpu, constant\n[]\n");
    ASSERT_PRINTS(lk_print_summary, many,
                  "int16 [2001] on cpu, constant, min 0, mean 1000, max 2000\n");
    ASSERT_PRINTS(lk_print_summary, lk_clamp(x, -2, 3),
                  "float32 [2, 1, 2] on cpu, from clamp, min -2, mean 0.5, max 3, 1 not finite\n");
    FILE *full = fopen("/dev/full", "w");
    ASSERT_ERROR(lk_print(full, x) == LK_FAILED, "No space left");
    fclose(full);
}
END_TEST

START_TEST(graphs_are_printed_with_names_as_text) {
    lk_tensor *x = lk_set_name(VARIABLE(LK_SHAPE(1), LK_F32, 1), "a\"]; \\N&lt;\n\033é");
    lk_tensor *loss = lk_mean_loss(product(x, x, NULL), LK_NONE);
    ASSERT_PRINTS(lk_print_graph, loss,
                  "t0 = variable: \"a\\\"]; \\\\N&lt;\\x0a\\x1bé\" float32 [1] on cpu\n"
                  "t1 = product(t0, t0): float32 [1] on cpu\n"
                  "t2 = mean_loss(t1, none): float32 [] on cpu\n");
    ASSERT_PRINTS(lk_print_graphviz, lk_input(loss, 0),
                  "digraph {\n"
                  "    t0 [shape=box, label=\"a\\\"]; \\\\N&amp;lt;\\\\x0a\\\\x1bé\\nvariable\\n"
                  "float32 [1] on cpu\"];\n"
                  "    t1 [shape=ellipse, label=\"product\\nfloat32 [1] on cpu\"];\n"
                  "    t0 -> t1;\n    t0 -> t1;\n}\n");
}
END_TEST

START_TEST(custom_ops_run_on_each_replay_and_can_fail) {
    int calls = 0;
    lk_tensor *x = VARIABLE(LK_SCALAR, LK_F32, 3);
    lk_graph_begin();
    lk_graph *graph = lk_graph_end(product(x, x, &calls), 0);
    ck_assert_int_eq(calls, 0);
    ck_assert(!lk_graph_forward(graph) && !lk_graph_forward(graph));
    ASSERT_ERROR(lk_graph_forward(graph) == LK_UNSUPPORTED, "custom op product: called too often");
    ASSERT_ERROR(!product(x, x, &calls), "called too often");
    lk_graph_free(graph);

    lk_custom_op op = product_op;
    op.backward = NULL;
    lk_tensor *y = lk_custom(&op, NULL, (lk_tensor *[]){x, x}, LK_SCALAR, LK_I32);
    ASSERT_VALUES(y, 0, 9);
    ASSERT_ERROR(!lk_custom(&op, NULL, (lk_tensor *[]){x, x}, LK_SHAPE(-1), LK_F32), "[-1]");
    op.inputs = 0;
    ASSERT_ERROR(!lk_custom(&op, NULL, &x, LK_SCALAR, LK_F32), "0 inputs");
    op.size = 0;
    ASSERT_ERROR(!lk_custom(&op, NULL, &x, LK_SCALAR, LK_F32), "sizeof");
}
END_TEST

TEST_MAIN(random_dags_of_views_agree_with_differences_and_with_replay, a_replay_sees_new_inputs,
          a_graph_that_keeps_all_shows_every_value_and_is_freed_whole,
          a_graph_backward_twice_keeps_what_each_op_needs,
          a_hundred_thousand_steps_leave_memory_flat, tensors_are_listed_once_by_kind,
          values_and_summaries_are_printed, graphs_are_printed_with_names_as_text,
          custom_ops_run_on_each_replay_and_can_fail)
