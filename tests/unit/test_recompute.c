/* Blocks give the bits of a pass that keeps everything, in less memory. */
#include "src/core/storage.h"
#include "src/graph/recompute.h"
#include "tests/support/unit.h"

enum { ROWS = 4, TIME = 16, WIDTH = 16, CLASSES = 4099, MOST_WEIGHTS = 4 };

typedef struct {
    lk_tensor *x, *weight[MOST_WEIGHTS], *labels, *mask;
    unsigned seed;
    int calls;
} net;

typedef lk_tensor *loss_function(net *n);

static lk_tensor *variable(lk_shape shape) {
    return lk_set_requires_grad(lk_normal(shape, LK_F32, 0, 0.2), true);
}

/* The loss, then every gradient, as one vector. */
static lk_tensor *differentiate(loss_function *function, net *n, bool recorded) {
    lk_tensor *pieces[2 + MOST_WEIGHTS], *variables[1 + MOST_WEIGHTS] = {n->x};
    int count = 1;
    for (; count <= MOST_WEIGHTS && n->weight[count - 1]; count++)
        variables[count] = n->weight[count - 1];
    for (int i = 0; i < count; i++)
        ASSERT_OK(lk_zero_grad(variables[i]));
    lk_random_position(1, 0, ROWS);
    ASSERT_OK(recorded ? lk_graph_begin() : LK_OK);
    lk_tensor *loss = function(n);
    lk_graph *graph = recorded ? lk_graph_end(loss, 0) : NULL;
    ASSERT_OK(recorded ? lk_graph_forward(graph) : LK_OK);
    ASSERT_OK(recorded ? lk_graph_backward(graph, LK_NONE)
                       : lk_backward_from(loss, LK_NONE, LK_BACKWARD_RELEASE));
    lk_no_grad_begin();
    pieces[count] = lk_reshape(loss, LK_SHAPE(1));
    for (int i = 0; i < count; i++)
        pieces[i] = lk_reshape(lk_grad(variables[i]), LK_SHAPE(-1));
    lk_tensor *all = lk_concat(pieces, count + 1, 0);
    lk_no_grad_end();
    lk_graph_free(graph);
    lk_random_position(0, 0, 0);
    return all;
}

static void assert_same_bits(loss_function *function, net *n) {
    for (int recorded = 0; recorded < 2; recorded++) {
        lk_use_activation_policy(LK_KEEP_IN_CHUNKS);
        lk_tensor *kept = differentiate(function, n, recorded);
        lk_set_recompute(true);
        ASSERT_CLOSE(differentiate(function, n, recorded), kept, 0);
    }
    lk_set_recompute(false);
}

/* The most that a pass allocates at once. The peak never falls, so measure the smaller first. */
static int64_t peak_of(loss_function *function, net *n, bool recorded) {
    int64_t before = lk_device_memory(lk_cpu()).bytes_in_use;
    differentiate(function, n, recorded);
    return lk_device_memory(lk_cpu()).peak_bytes - before;
}

static lk_tensor *linear(lk_tensor *x, lk_tensor *weight, lk_activation activation) {
    return lk_linear(x, weight, LK_NONE, activation);
}

static lk_tensor *transformer(net *n) {
    lk_tensor *x = n->x;
    for (int layer = 0; layer < 12; layer++) {
        lk_block_begin();
        lk_tensor *qkv =
            linear(lk_layer_norm(x, LK_NONE, LK_NONE, 1e-5), n->weight[0], LK_IDENTITY);
        x = lk_add(x, linear(lk_attention(qkv, 2, true, 0.2), n->weight[1], LK_IDENTITY));
        lk_tensor *hidden = linear(lk_layer_norm(x, LK_NONE, LK_NONE, 1e-5), n->weight[2], LK_GELU);
        x = lk_block_end(lk_add(x, lk_dropout(linear(hidden, n->weight[3], LK_IDENTITY), 0.2)));
    }
    return lk_mean(lk_square(x));
}

static net transformer_net(void) {
    return (net){.x = variable(LK_SHAPE(ROWS, TIME, WIDTH)),
                 .weight = {variable(LK_SHAPE(3 * WIDTH, WIDTH)), variable(LK_SHAPE(WIDTH, WIDTH)),
                            variable(LK_SHAPE(4 * WIDTH, WIDTH)),
                            variable(LK_SHAPE(WIDTH, 4 * WIDTH))}};
}

START_TEST(a_transformer_has_the_same_bits) {
    for (int i = 0; test_device(i); i++) {
        lk_use_device(test_device(i));
        net n = transformer_net();
        assert_same_bits(transformer, &n);
    }
    lk_use_device(lk_cpu());
    lk_set_precision(LK_PRECISION_BF16);
    net n = transformer_net();
    assert_same_bits(transformer, &n);
}
END_TEST

static void assert_saves(loss_function *function, net *n, bool recorded, int64_t factor) {
    SKIP_UNLESS(!recorded || lk_storage_caching(), "a memory checker gives graphs no arena");
    lk_set_recompute(true);
    int64_t small = peak_of(function, n, recorded);
    lk_set_recompute(false);
    ck_assert_int_ge(peak_of(function, n, recorded), factor * small);
}

START_TEST(twelve_layers_take_a_quarter_of_the_memory) {
    net n = transformer_net();
    assert_saves(transformer, &n, false, 4);
}
END_TEST

static lk_status triple(const lk_custom_call *call) {
    ++*(int *)call->context;
    return lk_assign(call->output, lk_mul_scalar(call->inputs[0], 3));
}

static lk_status triple_gradient(const lk_custom_call *call) {
    return lk_assign(call->input_grads[0], lk_mul_scalar(call->output_grad, 3));
}

/* Seeded ops on any earlier tensors, inside blocks or not, whose bounds fall anywhere. */
static lk_tensor *tangle(net *n) {
    static const lk_custom_op custom = {sizeof custom, "triple", 1, triple, triple_gradient};
    enum { STEPS = 24 };
    lk_tensor *made[STEPS + 1] = {n->x};
    unsigned seed = n->seed;
    int depth = 0;
    for (int i = 0; i < STEPS; i++) {
        if (rand_r(&seed) % 3 == 0)
            lk_block_begin(), depth++;
        lk_tensor *a = made[i], *b = made[rand_r(&seed) % (i + 1)];
        int choice = rand_r(&seed) % 8;
        made[i + 1] = choice == 0   ? lk_add(a, b)
                      : choice == 1 ? lk_mul(a, lk_sigmoid(b))
                      : choice == 2 ? lk_dropout(a, 0.3)
                      : choice == 3 ? linear(a, n->weight[1], LK_GELU)
                      : choice == 4 ? lk_transpose(a, 1, 2)
                      : choice == 5 ? lk_custom(&custom, &n->calls, &a, lk_shape_of(a), LK_F32)
                      : choice == 6 ? lk_sub(a, lk_mean(b))
                                    : lk_softmax(a, -1);
        for (; depth > 0 && (i == STEPS - 1 || rand_r(&seed) % 3 == 0); depth--)
            made[i + 1] = lk_block_end(made[i + 1]);
    }
    return lk_sum(lk_mul(made[STEPS], n->x));
}

START_TEST(any_marking_has_the_same_bits_and_repeats_no_callback) {
    net n = transformer_net();
    for (n.seed = 0; n.seed < 40; n.seed++) {
        n.calls = 0;
        differentiate(tangle, &n, false);
        int once = n.calls;
        assert_same_bits(tangle, &n);
        ck_assert_int_eq(n.calls, 5 * once);
    }
}
END_TEST

static lk_tensor *next_token(net *n) {
    return lk_cross_entropy(lk_linear(n->x, n->weight[0], n->weight[1], LK_IDENTITY), n->labels,
                            n->mask);
}

/* The logits have a second use, which needs all of them. */
static lk_tensor *with_penalty(net *n) {
    lk_tensor *logits = lk_linear(n->x, n->weight[0], n->weight[1], LK_IDENTITY);
    lk_tensor *loss = lk_cross_entropy(logits, n->labels, LK_NONE);
    return lk_add(loss, lk_mean(lk_square(logits)));
}

static net vocabulary_net(int64_t time) {
    lk_tensor *labels = lk_cast(lk_uniform(LK_SHAPE(ROWS, time), LK_F32, 0, CLASSES - 1), LK_I32);
    ASSERT_OK(lk_assign(lk_slice(labels, 1, 2, 3), lk_full(LK_SCALAR, LK_I32, LK_IGNORE)));
    return (net){.x = variable(LK_SHAPE(ROWS, time, WIDTH)),
                 .weight = {variable(LK_SHAPE(CLASSES, WIDTH)), variable(LK_SHAPE(CLASSES))},
                 .labels = labels,
                 .mask = TENSOR(LK_SHAPE(ROWS, 1), LK_F32, 1, 0, 2.5, 1)};
}

START_TEST(logits_in_chunks_give_the_same_loss) {
    for (int i = 0; test_device(i); i++) {
        lk_use_device(test_device(i));
        net n = vocabulary_net(3);
        loss_function *functions[] = {next_token, with_penalty};
        for (int f = 0; f < 2; f++) {
            lk_tensor *whole = differentiate(functions[f], &n, false);
            assert_same_bits(functions[f], &n);
            lk_set_recompute(true);
            ASSERT_CLOSE(differentiate(functions[f], &n, true), whole, 1e-5);
            lk_set_recompute(false);
        }
    }
}
END_TEST

START_TEST(a_graph_never_holds_all_logits) {
    net n = vocabulary_net(64);
    assert_saves(next_token, &n, true, 4);
}
END_TEST

START_TEST(mistakes_are_named) {
    ASSERT_ERROR(!lk_block_end(lk_ones(LK_SCALAR, LK_F32)), "no block has begun");
    lk_set_recompute(true);
    net n = transformer_net();
    lk_tensor *shift = lk_ones(LK_SHAPE(WIDTH), LK_F32);
    lk_block_begin();
    lk_tensor *loss = lk_sum(lk_block_end(lk_square(lk_add(n.x, shift))));
    ASSERT_OK(lk_assign(shift, lk_zeros(LK_SCALAR, LK_F32)));
    ASSERT_ERROR(lk_backward(loss) != LK_OK, "cannot be computed again: lk_assign");
    lk_block_begin();
    ASSERT_ERROR(lk_end_stray_blocks() != LK_OK, "without its lk_block_end");
}
END_TEST

TEST_MAIN(a_transformer_has_the_same_bits, twelve_layers_take_a_quarter_of_the_memory,
          any_marking_has_the_same_bits_and_repeats_no_callback,
          logits_in_chunks_give_the_same_loss, a_graph_never_holds_all_logits, mistakes_are_named)
