#include "tests/porting/porting.h"

/* output = (w x)^2, in which the product is used twice. */
typedef struct {
    lk_tensor *x, *w, *product, *output;
    lk_graph *graph;
} example;

static example record(void) {
    example e = {.x = TENSOR(LK_SHAPE(1), LK_F32, 2)};
    e.w = lk_set_name(VARIABLE(LK_SHAPE(1), LK_F32, 3), "weight");
    ASSERT_OK(lk_graph_begin());
    e.product = lk_mul(e.w, e.x);
    e.output = lk_mul(e.product, e.product);
    e.graph = lk_graph_end(e.output, LK_GRAPH_KEEP_ALL);
    ASSERT_OK(lk_graph_forward(e.graph));
    return e;
}

ROW("malloc_t") {
    for (int i = 0; test_device(i); i++) {
        ASSERT_OK(lk_use_device(test_device(i)));
        lk_tensor *x = lk_set_name(lk_empty(LK_SHAPE(2), LK_F32), "a name of over twenty letters");
        ck_assert_ptr_eq(lk_device_of(x), test_device(i));
        ck_assert_str_eq(lk_name_of(x), "a name of over twenty letters");
        lk_free(x);
    }
    ASSERT_OK(lk_use_device(lk_cpu()));
}

ROW("STATIC_TENSOR") {
    example e = record();
    ck_assert(lk_kind_of(e.x) == LK_KIND_CONSTANT && lk_kind_of(e.w) == LK_KIND_VARIABLE);
    ck_assert(lk_kind_of(e.product) == LK_KIND_COMPUTED);
    lk_graph_free(e.graph);
}

ROW("reshape_t") {
    lk_tensor *x = lk_zeros(LK_SHAPE(6), LK_F32), *view = lk_reshape(x, LK_SHAPE(2, -1));
    HAS_SHAPE(view, "[2, 3]");
    ck_assert(lk_data(view) == lk_data(x) && lk_ndim(x) == 1);
    ASSERT_ERROR(!lk_reshape(x, LK_SHAPE(4)), "[6]");
}

ROW("memcpy_t") {
    for (int i = 0; test_device(i); i++) {
        lk_tensor *x = VARIABLE(LK_SHAPE(1), LK_F32, 3), *back = VARIABLE(LK_SHAPE(1), LK_F64, 0);
        ASSERT_OK(lk_backward(lk_square(x)));
        lk_tensor *copy = lk_to_device(x, test_device(i));
        ASSERT_OK(lk_assign(back, copy));
        ASSERT_OK(lk_set_grad(back, lk_grad(copy)));
        HOLDS(back, 3);
        HOLDS(lk_grad(back), 6);
    }
}

ROW("memcpy_tdata") {
    lk_tensor *x = VARIABLE(LK_SHAPE(2), LK_F32, 0, 0);
    ASSERT_OK(lk_write(x, LK_F32, (float[]){1, 2}));
    ASSERT_OK(lk_set_grad(x, lk_from_data(LK_SHAPE(2), LK_F32, (float[]){3, 4})));
    HOLDS(x, 1, 2);
    HOLDS(lk_grad(x), 3, 4);
}

ROW("print_t") {
    lk_tensor *x = lk_set_name(VARIABLE(LK_SHAPE(2), LK_F32, 1, 3), "weight");
    PRINTS(lk_print(stdout, x), 0, "[1, 3]");
    PRINTS(lk_print_summary(stdout, x), 0, "\"weight\" float32 [2] on cpu, variable");
    ck_assert_str_eq(lk_shape_text(lk_shape_of(x)).text, "[2]");
}

ROW("reset_gpu") {
    for (int i = 0; test_device(i); i++) {
        lk_device *device = test_device(i);
        lk_tensor *x = lk_to_device(lk_ones(LK_SCALAR, LK_F32), device);
        ASSERT_ERROR(lk_device_release(device) != LK_OK, lk_device_name(device));
        lk_free(x);
        if (device != lk_cpu())
            ASSERT_OK(lk_device_release(device));
    }
}

static lk_status scale(const lk_custom_call *call) {
    return lk_assign(call->output, lk_mul_scalar(call->inputs[0], *(double *)call->context));
}

static lk_status scale_back(const lk_custom_call *call) {
    return lk_assign(call->input_grads[0],
                     lk_mul_scalar(call->output_grad, *(double *)call->context));
}

ROW("malloc_tp") {
    static const lk_custom_op op = {sizeof op, "scale", 1, scale, scale_back};
    double factor = 5;
    lk_tensor *x = VARIABLE(LK_SHAPE(1), LK_F32, 2);
    ASSERT_OK(lk_graph_begin());
    lk_graph *graph = lk_graph_end(lk_custom(&op, &factor, &x, LK_SHAPE(1), LK_F32), 0);
    ASSERT_OK(lk_graph_forward(graph));
    HOLDS(lk_graph_output(graph), 10);
    ASSERT_OK(lk_graph_backward(graph, LK_NONE));
    HOLDS(lk_grad(x), 5);
    lk_graph_free(graph);
}

ROW("forward_t") {
    example e = record();
    for (int x = 1; x <= 2; x++) {
        ASSERT_OK(lk_write(e.x, LK_I32, &x));
        ASSERT_OK(lk_zero_grads(e.output));
        ASSERT_OK(lk_graph_forward(e.graph));
        ASSERT_OK(lk_graph_backward(e.graph, LK_NONE));
        HOLDS(e.output, 9 * x * x);
        HOLDS(lk_grad(e.product), 6 * x);
        HOLDS(lk_grad(e.w), 6 * x * x);
    }
    lk_graph_free(e.graph);
}

ROW("analyze_t") {
    example e = record();
    PRINTS(lk_print_graph(stdout, e.output), 0, "mul(t2, t2)");
    PRINTS(lk_print_graphviz(stdout, e.output), 0, "t2 -> t3");
    lk_graph_free(e.graph);
}

ROW("all_tensors") {
    example e = record();
    lk_tensor *list[4];
    ck_assert_int_eq(lk_list_tensors(e.output, LK_KIND_VARIABLE | LK_KIND_COMPUTED, list, 4), 3);
    ck_assert(list[0] == e.w && list[1] == e.product && list[2] == e.output);
    lk_graph_free(e.graph);
}

ROW("deepfree_t") {
    int64_t before = lk_device_memory(lk_cpu()).bytes_in_use;
    example e = record();
    lk_graph_free(e.graph);
    HOLDS(e.w, 3);
    lk_free(e.w);
    lk_free(e.x);
    ck_assert_int_eq(lk_device_memory(lk_cpu()).bytes_in_use, before);
}

static lk_status check_turn(lk_tensor *tensor, void *context) {
    return lk_item(tensor) == ++*(int *)context ? LK_OK : lk_fail(LK_FAILED, "out of order");
}

ROW("tensor_sq") {
    lk_tensor *chain = VARIABLE(LK_SHAPE(1), LK_F32, 0);
    for (int i = 0; i < 2000; i++)
        chain = lk_add_scalar(chain, 1);
    int visited = 0;
    ASSERT_OK(lk_visit(chain, LK_KIND_COMPUTED, check_turn, &visited));
    ck_assert_int_eq(visited, 2000);
}

ROW("_shuffle") {
    enum { DRAWS = 3000 };
    int times[3][3][3] = {{{0}}}, order[3];
    for (int draw = 0; draw < DRAWS; draw++) {
        ASSERT_OK(lk_read(lk_permutation(3), LK_I32, order));
        times[order[0]][order[1]][order[2]]++;
    }
    for (int first = 0; first < 3; first++)
        for (int second = 0; second < 3; second++)
            if (first != second) /* within five standard deviations */
                ck_assert_int_lt(abs(times[first][second][3 - first - second] - DRAWS / 6), 102);
    HAS_SHAPE(lk_permutation(0), "[0]");
    ASSERT_ERROR(!lk_permutation(-1), "negative");
}
