/* A custom op: Snake, y = x + sin(a x)^2 / a, an activation for periodic signals. This program
 * defines it with two callbacks, then learns `a` from samples, in a static graph.
 *
 *     custom_op [GRAPH.dot]
 *
 * The callbacks here loop over host memory. On a GPU they would queue a kernel on call->stream. */
#include <lockstep/lockstep.h>

#include <math.h>
#include <stdio.h>

static lk_status snake_forward(const lk_custom_call *call) {
    const float *x = lk_data(call->inputs[0]), a = *(float *)lk_data(call->inputs[1]);
    float *y = lk_data(call->output);
    if (a == 0)
        return lk_fail(LK_BAD_INPUT, "the frequency is 0");
    for (int64_t i = 0; i < lk_count(call->output); i++)
        y[i] = x[i] + powf(sinf(a * x[i]), 2) / a;
    return LK_OK;
}

/* An input that needs no gradient has LK_NONE for it. The others start at zero. */
static lk_status snake_backward(const lk_custom_call *call) {
    const float *x = lk_data(call->inputs[0]), a = *(float *)lk_data(call->inputs[1]);
    const float *dy = lk_data(call->output_grad);
    float *dx = call->input_grads[0] == LK_NONE ? NULL : lk_data(call->input_grads[0]);
    float *da = call->input_grads[1] == LK_NONE ? NULL : lk_data(call->input_grads[1]);
    for (int64_t i = 0; i < lk_count(call->output); i++) {
        if (dx)
            dx[i] = dy[i] * (1 + sinf(2 * a * x[i]));
        if (da)
            *da += dy[i] * (x[i] * sinf(2 * a * x[i]) - powf(sinf(a * x[i]), 2) / a) / a;
    }
    return LK_OK;
}

static lk_tensor *snake(lk_tensor *x, lk_tensor *a) {
    static const lk_custom_op op = {.size = sizeof op,
                                    .name = "snake",
                                    .inputs = 2,
                                    .forward = snake_forward,
                                    .backward = snake_backward};
    return lk_custom(&op, NULL, (lk_tensor *[]){x, a}, lk_shape_of(x), LK_F32);
}

static lk_status draw(lk_tensor *loss, const char *path) {
    FILE *file = fopen(path, "w");
    if (!file)
        return lk_fail(LK_BAD_INPUT, "cannot create %s", path);
    lk_status status = lk_print_graphviz(file, loss);
    fclose(file);
    return status;
}

int main(int argc, char **argv) {
    lk_pool *pool = lk_pool_new();
    lk_pool_enter(pool);

    /* Samples of the function with a = 1.5, and a first guess of 1. */
    lk_tensor *x = lk_set_name(lk_range(-1, 1, 1.0 / 32, LK_F32), "x");
    lk_tensor *y = lk_set_name(snake(x, lk_full(LK_SCALAR, LK_F32, 1.5)), "y");
    lk_tensor *a = lk_set_name(lk_set_requires_grad(lk_ones(LK_SCALAR, LK_F32), true), "a");

    /* Recording runs nothing. Each replay calls the callbacks. */
    lk_graph_begin();
    lk_graph *graph = lk_graph_end(lk_mse(snake(x, a), y, LK_NONE), 0);
    lk_tensor *loss = lk_graph_output(graph);

    lk_status status = lk_print_graph(stdout, loss);
    for (int step = 0; step < 300 && status == LK_OK; step++)
        if (lk_zero_grads(loss) || lk_graph_forward(graph) || lk_graph_backward(graph, LK_NONE) ||
            lk_descend(loss, 10))
            status = lk_error_status();
    if (status == LK_OK && argc > 1)
        status = draw(loss, argv[1]);

    if (status == LK_OK)
        printf("a = %.3f\n", lk_item(a));
    else
        fprintf(stderr, "custom_op: %s\n", lk_error());
    lk_graph_free(graph);
    lk_pool_free(pool);
    return status != LK_OK;
}
