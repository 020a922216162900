/* A model that is described, saved and loaded gives what its own forward pass gives. */
#include "src/core/program.h"
#include "src/graph/op.h"
#include "src/io/checkpoint_file.h"
#include "src/predict/model_file.h"
#include "tests/support/unit.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

typedef struct {
    lk_model *model;
    lk_layer *layer[6];
} network;

typedef lk_tensor *forward_pass(void *context, lk_tensor *x);

static void save(const lk_model *model, const char *description) {
    LK_H5_QUIET;
    lk_checkpoint_writer writer;
    lk_checkpoint_begin(&writer, "model.h5");
    for (int i = 0; i < lk_model_tensor_count(model); i++) {
        lk_tensor *tensor = lk_model_tensor(model, i);
        char name[100];
        snprintf(name, sizeof name, "model/%s", lk_name_of(tensor));
        lk_checkpoint_array(&writer, name, lk_shape_of(tensor), LK_F32,
                            lk_data(lk_to_device(tensor, lk_cpu())));
    }
    if (description)
        lk_checkpoint_array(&writer, LK_DESCRIPTION_DATASET, LK_SHAPE((int64_t)strlen(description)),
                            LK_U8, description);
    ASSERT_OK(lk_checkpoint_close(&writer));
    int file = open(writer.replacement.temporary, O_WRONLY | O_CLOEXEC);
    ck_assert(pwrite(file, &writer.array_sum, sizeof writer.array_sum, writer.checksum_place) > 0);
    close(file);
    ASSERT_OK(lk_replacement_end(&writer.replacement, LK_OK));
}

static int free_axes; /* of the tasks that are described */

static char *describe(const lk_model *model, forward_pass *forward, void *context,
                      const lk_dataset_info *given) {
    lk_field_info x = {"x", .shape = given->x_shape, .dtype = given->x_dtype, .mean = given->x_mean,
                       .deviation = given->x_deviation};
    lk_field_info y = {"y",
                       .shape = given->y_shape,
                       .dtype = given->targets == LK_TARGETS_CLASSES ? LK_I32 : LK_F32,
                       .is_target = true,
                       .mean = given->y_mean,
                       .deviation = given->y_deviation};
    lk_dataset_info info = {
        .schema = given->schema, .field_count = 2, .fields = (const lk_field_info *[]){&x, &y}};
    lk_task task = {sizeof task, .forward = forward, .context = context, .free_axes = free_axes};
    return lk_describe_model(model, &task, (lk_loss_options){0}, &info);
}

static lk_predictor *reloaded(network *net, forward_pass *forward, const lk_dataset_info *info) {
    char *description = describe(net->model, forward, net, info);
    ck_assert_msg(description, "%s", lk_error());
    save(net->model, description);
    free(description);
    lk_predictor *predictor = lk_predictor_load("model.h5");
    ck_assert_msg(predictor, "%s", lk_error());
    return predictor;
}

static lk_shape batch_of(int64_t rows, lk_shape row) {
    lk_shape shape = {row.ndim + 1, {rows}};
    memcpy(shape.size + 1, row.size, (size_t)row.ndim * sizeof(int64_t));
    return shape;
}

/* The file is written from the CPU, and run on every device. */
static void check_round_trip(network *net, forward_pass *forward, lk_dataset_info info,
                             lk_shape y_shape) {
    for (int i = 0; i < lk_model_tensor_count(net->model); i++) {
        lk_tensor *tensor = lk_model_tensor(net->model, i);
        ASSERT_OK(lk_assign(tensor, lk_uniform(lk_shape_of(tensor), LK_F32, 0.1, 0.5)));
    }
    lk_predictor_free(reloaded(net, forward, &info));
    for (int d = 0; test_device(d); d++) {
        lk_use_device(test_device(d));
        lk_predictor *predictor = lk_predictor_load("model.h5");
        lk_use_device(lk_cpu());
        for (int64_t rows = 1; rows < 20; rows += 4) {
            lk_tensor *x =
                lk_cast(lk_uniform(batch_of(rows, info.x_shape), LK_F32, 0, 9), info.x_dtype);
            lk_eval_begin();
            lk_tensor *expected = lk_reshape(forward(net, x), batch_of(rows, y_shape));
            lk_eval_end();
            ASSERT_CLOSE(lk_predict(predictor, x), expected, d == 0 ? 0 : 1e-4);
        }
        lk_tensor *none = lk_predict(predictor, lk_empty(batch_of(0, info.x_shape), info.x_dtype));
        ck_assert(lk_shape_equal(lk_shape_of(none), batch_of(0, y_shape)));
        lk_predictor_free(predictor);
    }
    lk_model_free(net->model);
}

static lk_tensor *see(void *context, lk_tensor *x) {
    const network *net = context;
    x = lk_forward_fused(net->layer[1], lk_forward(net->layer[0], x), LK_NONE, LK_RELU);
    lk_tensor *small = lk_max_pool(x, LK_SHAPE(2, 2), LK_SHAPE(2, 2), LK_SHAPE(0, 0));
    x = lk_add(x, lk_upsample_nearest(small, LK_SHAPE(2, 2)));
    x = lk_average_pool(x, LK_SHAPE(3, 3), LK_SHAPE(1, 1), LK_SHAPE(1, 1));
    return lk_forward(net->layer[2], lk_dropout(lk_flatten(lk_global_average_pool(x)), 0.5));
}

START_TEST(convolutional_model) {
    network net = {.model = lk_model_new()};
    net.layer[0] = lk_convolution_layer(net.model, "conv", 2, 4, LK_SHAPE(3, 3), NULL);
    net.layer[1] = lk_batch_norm_layer(net.model, "norm", 4);
    net.layer[2] = lk_linear_layer(net.model, "head", 4, 3);
    lk_dataset_info info = {
        .x_shape = LK_SHAPE(2, 8, 6), .x_dtype = LK_F32, .targets = LK_TARGETS_CLASSES};
    check_round_trip(&net, see, info, LK_SHAPE(3));
}
END_TEST

static lk_tensor *forecast(void *context, lk_tensor *x) {
    const network *net = context;
    lk_tensor *lengths = lk_cast(lk_max_axis(lk_flatten(lk_slice(x, 2, 0, 1)), 1), LK_I32);
    x = lk_pad(x, LK_SHAPE(1), LK_SHAPE(2), LK_PAD_REFLECT, 0);
    x = lk_forward_fused(net->layer[1], lk_forward(net->layer[0], x), LK_NONE, LK_GELU);
    x = lk_resize(lk_upsample_linear(x, LK_SHAPE(2)), LK_SHAPE(7), LK_RESIZE_CORNERS);
    x = lk_forward_sequence(net->layer[2], lk_transpose(x, 1, 2), lengths, NULL);
    lk_tensor *segments = lk_from_data(LK_SHAPE(7), LK_I32, (int32_t[]){0, 1, 1, -1, 0, 1, 0});
    return lk_segment_mean(x, lk_broadcast_to(segments, LK_SHAPE(lk_size(x, 0), 7)), 2);
}

START_TEST(grids_sequences_and_segments) {
    network net = {.model = lk_model_new()};
    lk_recurrent_options options = {sizeof options, .bidirectional = true};
    net.layer[0] = lk_transposed_convolution_layer(net.model, "up", 2, 4, LK_SHAPE(2), NULL);
    net.layer[1] = lk_group_norm_layer(net.model, "norm", 2, 4);
    net.layer[2] = lk_recurrent_layer(net.model, "memory", LK_LSTM, 4, 3, &options);
    lk_dataset_info info = {
        .x_shape = LK_SHAPE(2, 5), .x_dtype = LK_F32, .y_shape = LK_SHAPE(2, 6)};
    check_round_trip(&net, forecast, info, info.y_shape);
}
END_TEST

/* The gradient of a potential, and that of the gradient's square. */
static lk_tensor *pull(void *context, lk_tensor *x) {
    const network *net = context;
    x = lk_track(x);
    lk_tensor *h = lk_dropout(lk_tanh(lk_forward(net->layer[0], x)), 0.5);
    lk_tensor *force = lk_gradient(lk_sum(lk_forward(net->layer[1], lk_flatten(h))), x);
    return lk_add(force, lk_gradient(lk_square(lk_slice(force, 2, 1, 3)), x));
}

START_TEST(outputs_that_are_derivatives) {
    network net = {.model = lk_model_new()};
    net.layer[0] = lk_convolution_layer(net.model, "local", 1, 2, LK_SHAPE(2), NULL);
    net.layer[1] = lk_linear_layer(net.model, "energy", 6, 1);
    lk_dataset_info info = {
        .x_shape = LK_SHAPE(1, 4), .x_dtype = LK_F32, .y_shape = LK_SHAPE(1, 4)};
    check_round_trip(&net, pull, info, info.y_shape);
}
END_TEST

static lk_tensor *speak(void *context, lk_tensor *tokens) {
    const network *net = context;
    lk_tensor *positions = lk_forward(net->layer[1], lk_range(0, 5, 1, LK_I32));
    lk_tensor *x = lk_add(lk_forward(net->layer[0], tokens), positions);
    x = lk_forward_fused(net->layer[3], lk_forward(net->layer[2], x), x, LK_IDENTITY);
    x = lk_reshape(x, LK_SHAPE(lk_size(x, 0) * 5, 8));
    return lk_linear(x, lk_model_find(net->model, "words.weight"), LK_NONE, LK_IDENTITY);
}

START_TEST(language_model_with_tied_weights) {
    network net = {.model = lk_model_new()};
    net.layer[0] = lk_embedding_layer(net.model, "words", 10, 8);
    net.layer[1] = lk_embedding_layer(net.model, "places", 5, 8);
    net.layer[2] = lk_layer_norm_layer(net.model, "norm", 8);
    net.layer[3] = lk_attention_layer(net.model, "attention", 8, 2, true, 0.1);
    lk_dataset_info info = {.x_shape = LK_SHAPE(5),
                            .y_shape = LK_SHAPE(5),
                            .x_dtype = LK_I32,
                            .targets = LK_TARGETS_CLASSES};
    check_round_trip(&net, speak, info, LK_SHAPE(5, 10));
}
END_TEST

/* Two heads on one key head, with every option. Token 0 is padding, and tokens name documents. */
static lk_tensor *consult(void *context, lk_tensor *tokens) {
    const network *net = context;
    lk_tensor *x =
        lk_reshape(lk_forward(net->layer[0], tokens), LK_SHAPE(lk_size(tokens, 0), 5, 4, 2));
    lk_attention_options options = LK_ATTENTION_OPTIONS;
    options.causal = true, options.scale = 20, options.dropout = 0.1;
    options.lengths =
        lk_sum_axis(lk_cast(lk_greater(tokens, lk_zeros(LK_SCALAR, LK_I32)), LK_I32), 1);
    options.documents = lk_greater(tokens, lk_full(LK_SCALAR, LK_I32, 6));
    options.offset = lk_full(LK_SCALAR, LK_I32, 2);
    options.mask = lk_model_find(net->model, "bias");
    return lk_attend(lk_slice(lk_slice(x, 2, 0, 2), 1, 2, 5), lk_slice(x, 2, 2, 3),
                     lk_slice(x, 2, 3, 4), &options);
}

START_TEST(general_attention) {
    network net = {.model = lk_model_new()};
    net.layer[0] = lk_embedding_layer(net.model, "words", 10, 8);
    lk_model_parameter(net.model, "bias", lk_zeros(LK_SHAPE(2, 3, 5), LK_F32));
    lk_dataset_info info = {
        .x_shape = LK_SHAPE(5), .x_dtype = LK_I32, .targets = LK_TARGETS_VALUES};
    check_round_trip(&net, consult, info, LK_SHAPE(3, 2, 2));
}
END_TEST

/* A state that grows with the batch, a mask with an infinity, and a weight used twice over. */
static lk_tensor *recur(void *context, lk_tensor *x) {
    const network *net = context;
    lk_tensor *state = lk_full(LK_SHAPE(lk_size(x, 0), 3), LK_F32, 0.25);
    for (int step = 0; step < 4; step++) {
        lk_tensor *both[] = {lk_squeeze(lk_slice(x, 1, step, step + 1), 1), state};
        state = lk_tanh(lk_forward(net->layer[0], lk_concat(both, 2, 1)));
    }
    state = lk_mul(lk_mul(state, state), lk_detach(lk_model_find(net->model, "cell.bias")));
    lk_tensor *mask = lk_from_data(LK_SHAPE(3), LK_F32, (float[]){0, -INFINITY, 0.5F});
    return lk_softmax(lk_add(lk_clamp(state, -INFINITY, 0.3), mask), -1);
}

static network recurrent_network(void) {
    network net = {.model = lk_model_new()};
    net.layer[0] = lk_linear_layer(net.model, "cell", 5, 3);
    return net;
}

static const lk_dataset_info sequences = {
    .x_shape = {2, {4, 2}}, .y_shape = {1, {3}}, .x_dtype = LK_F32, .targets = LK_TARGETS_VALUES};

START_TEST(constants_and_batch_sized_tensors) {
    network net = recurrent_network();
    check_round_trip(&net, recur, sequences, LK_SHAPE(3));
}
END_TEST

static lk_tensor *twice(void *context, lk_tensor *x) {
    return lk_mul(x, lk_model_tensor(((network *)context)->model, 0));
}

START_TEST(gaps_are_filled_and_absent_classes_lose) {
    network net = {.model = lk_model_new()};
    lk_model_parameter(net.model, "two", lk_full(LK_SHAPE(1), LK_F32, 2));
    lk_dataset_info info = {.x_shape = LK_SHAPE(4),
                            .x_dtype = LK_F32,
                            .targets = LK_TARGETS_CLASSES,
                            .schema = "{\"fill\":[5,7],\"marked\":true,\"absent_classes\":[2]}"};
    lk_predictor_free(reloaded(&net, twice, &info));
    for (int d = 0; test_device(d); d++) {
        lk_use_device(test_device(d));
        lk_predictor *predictor = lk_predictor_load("model.h5");
        lk_use_device(lk_cpu());
        ASSERT_VALUES(lk_predict(predictor, TENSOR(LK_SHAPE(2, 2), LK_F32, 1, NAN, NAN, 3)), 0, 2,
                      14, -1e30F, 2, 10, 6, -1e30F, 0);
        lk_predictor_free(predictor);
    }
    lk_model_free(net.model);
}
END_TEST

START_TEST(original_units) {
    network net = {.model = lk_model_new()};
    lk_model_parameter(net.model, "two", lk_full(LK_SHAPE(1), LK_F32, 2));
    lk_dataset_info info = {.x_shape = LK_SHAPE(2),
                            .y_shape = LK_SHAPE(2),
                            .x_dtype = LK_F32,
                            .x_mean = (double[]){1e8, 0},
                            .x_deviation = (double[]){1, 4},
                            .y_mean = (double[]){-1e9, 1},
                            .y_deviation = (double[]){0.5, 10},
                            .schema = "{\"x\":\"u\"}"};
    lk_predictor *predictor = reloaded(&net, twice, &info);
    ASSERT_VALUES(lk_predict(predictor, TENSOR(LK_SHAPE(1, 2), LK_F64, 1e8 + 0.25, 2)), 0,
                  -1e9 + 0.25, 11);
    ASSERT_VALUES(lk_predict(predictor, TENSOR(LK_SHAPE(1, 2), LK_I32, 1e8, -4)), 0, -1e9, -19);
    ck_assert_str_eq(lk_predictor_describe(predictor)->schema, info.schema);
    ASSERT_ERROR(!lk_predict(predictor, lk_zeros(LK_SHAPE(2, 3), LK_F32)), "rows of [2]");

    int64_t in_use = 0;
    lk_tensor *x = lk_zeros(LK_SHAPE(3, 2), LK_F64);
    for (int call = 0; call < 5; call++) {
        in_use = lk_device_memory(lk_cpu()).bytes_in_use;
        lk_free(lk_predict(predictor, x));
    }
    ck_assert_int_eq(lk_device_memory(lk_cpu()).bytes_in_use, in_use);
    lk_predictor_free(predictor);
    lk_model_free(net.model);
}
END_TEST

static lk_tensor *pass_on(lk_node *node) {
    return node->input[0];
}

static lk_tensor *misbehave(void *context, lk_tensor *x) {
    static const lk_op own = {.name = "own", .forward = pass_on, .inputs = 1};
    int64_t rows = lk_size(x, 0);
    switch (*(int *)context) {
    case 0:
        return lk_item(lk_sum(x)) > 0 ? x : lk_neg(x);
    case 1:
        return LK_APPLY(&own, NULL, x);
    case 2:
        return lk_div_scalar(x, (double)rows);
    case 3:
        return lk_add(x, lk_uniform(LK_SHAPE(2), LK_F32, 0, 1));
    case 4:
        return lk_add(x, lk_set_requires_grad(lk_ones(LK_SHAPE(2), LK_F32), true));
    case 5:
        return rows > 4 ? lk_neg(x) : x;
    default:
        return lk_sum(x);
    }
}

START_TEST(what_cannot_be_described_says_why) {
    const char *reasons[] = {"values of a tensor", "custom op own", "lk_div_scalar",      "random",
                             "learnt outside",     "same calls",    "does not start with"};
    lk_model *model = lk_model_new();
    for (int kind = 0; kind < (int)LK_LENGTH(reasons); kind++)
        ASSERT_ERROR(!describe(model, misbehave, &kind, &sequences), reasons[kind]);
    ck_assert(!lk_is_eval() && !lk_recording());
    save(model, NULL);
    ASSERT_ERROR(!lk_predictor_load("model.h5"), "no description");
    lk_model_free(model);
}
END_TEST

START_TEST(lying_descriptions_are_refused) {
    static const char *const cases[][2] = {
        {"", "1 to"},
        {"{", "no JSON"},
        {"7", "'op' is missing"},
        {"{'op':'relu','inputs':[0]}", "not an earlier node"},
        {"{'input':true},{'op':'relu','inputs':[-1]}", "not an earlier node"},
        {"{'input':true},{'op':'relu','inputs':[null]}", "node 1"},
        {"{'input':true},{'op':'relu','inputs':[0,0]}", "2 inputs"},
        {"{'input':true},{'op':'system','inputs':[0]}", "no op 'system'"},
        {"{'parameter':'../description'}", "no /model/../description"},
        {"{'parameter':'cell.weight'}", "for 2 rows it gives [3, 5]"},
        {"{'constant':'float32','integers':[3],'values':[1,2]}", "'values'"},
        {"{'constant':'float32','integers':[-3],'values':[1]}", "no shape"},
        {"{'constant':'int8','integers':[1,1e3],'values':[1]}", "'integers'"},
        {"{'constant':'int8','integers':[0,999999999999],'integers_per_row':[1],'values':[1]}",
         "999999999999"},
        {"{'input':true},{'op':'reshape','inputs':[0],'integers':[1,9223372036854775807],"
         "'integers_per_row':[0,1]}",
         "overflows"},
    };
    network net = recurrent_network();
    for (size_t i = 0; i < LK_LENGTH(cases); i++) {
        char text[500];
        snprintf(text, sizeof text,
                 "{'format':1,'x_dtype':'float32','targets':'values','x':{'shape':[2]},"
                 "'y':{'shape':[2]},'nodes':[%s]}",
                 cases[i][0]);
        for (char *quote; (quote = strchr(text, '\''));)
            *quote = '"';
        save(net.model, text);
        ASSERT_ERROR(!lk_predictor_load("model.h5"), cases[i][1]);
    }
    save(net.model, "{\"format\":3}");
    ASSERT_ERROR(!lk_predictor_load("model.h5"), "format 3");
    lk_model_free(net.model);
}
END_TEST

static lk_tensor *with_the_ends_swapped(void *context, lk_tensor *x) {
    (void)context;
    int64_t n = lk_size(x, -1);
    return lk_concat((lk_tensor *[]){lk_slice(x, 2, n - 1, n), lk_slice(x, 2, 0, n - 1)}, 2, 2);
}

START_TEST(rows_of_other_sizes) {
    network net = {.model = lk_model_new()};
    lk_linear_layer(net.model, "unused", 1, 1);
    double mean[12], deviation[12], ones[12];
    for (int i = 0; i < 12; i++)
        mean[i] = i < 6 ? 10 : 20, deviation[i] = i < 6 ? 2 : 4, ones[i] = 1;
    lk_dataset_info info = {.x_shape = LK_SHAPE(2, 6),
                            .y_shape = LK_SHAPE(2, 6),
                            .x_dtype = LK_F32,
                            .x_mean = mean,
                            .x_deviation = deviation,
                            .y_mean = mean,
                            .y_deviation = ones,
                            .schema = "{\"fill\": [12, 16]}"};
    free_axes = 1;
    lk_predictor *predictor = reloaded(&net, with_the_ends_swapped, &info);
    lk_tensor *x = TENSOR(LK_SHAPE(1, 2, 3), LK_F32, 14, NAN, 18, 24, 28, NAN);
    ASSERT_VALUES(lk_predict(predictor, x), 0, 14, 12, 11, 19, 21, 22);
    ck_assert(lk_shape_equal(lk_predictor_describe(predictor)->y_shape, LK_SHAPE(2, 3)));
    ASSERT_ERROR(!lk_predict(predictor, lk_zeros(LK_SHAPE(1, 3, 9), LK_F32)), "takes rows of");
    ASSERT_ERROR(!lk_predict(predictor, lk_zeros(LK_SHAPE(1, 2, 0), LK_F32)), "cannot take");
    ck_assert(lk_size(lk_predict(predictor, lk_zeros(LK_SHAPE(3, 2, 50), LK_F32)), 2) == 50);
    lk_predictor_free(predictor);

    mean[0] = 11; /* statistics of single elements tie the model to its grid */
    predictor = reloaded(&net, with_the_ends_swapped, &info);
    ASSERT_ERROR(!lk_predict(predictor, x), "takes rows of");
    lk_predictor_free(predictor);
    lk_model_free(net.model);
    free_axes = 0;
}
END_TEST

static int64_t awkward_integer(void) {
    static const int64_t rare[] = {
        -1,        -2,       8, 9, 13, 1 << 20, INT32_MAX, INT64_C(1) << 32, INT64_C(1) << 62,
        INT64_MAX, INT64_MIN};
    return rand() % 12 ? rand() % 4 : rare[rand() % (int)LK_LENGTH(rare)];
}

static lk_tensor *awkward_tensor(void) {
    static const lk_shape shapes[] = {
        {0, {0}},       {1, {0}},          {1, {2}},
        {2, {2, 2}},    {2, {2, 0}},       {3, {2, 2, 6}},
        {3, {2, 2, 2}}, {4, {2, 2, 2, 2}}, {8, {1, 1, 1, 1, 1, 1, 1, 2}}};
    static const lk_dtype dtypes[] = {LK_F32, LK_F32, LK_F32, LK_F32, LK_I32, LK_U8, LK_BF16};
    lk_tensor *one = lk_full(LK_SCALAR, dtypes[rand() % (int)LK_LENGTH(dtypes)], rand() % 3);
    return rand() % 8 ? lk_broadcast_to(one, shapes[rand() % (int)LK_LENGTH(shapes)]) : LK_NONE;
}

/* A description may give any op, or its adjoint, any inputs and settings. Each must then work or
 * say why not. */
START_TEST(no_op_trusts_its_settings) {
    extern const lk_op *const __start_lk_ops[], *const __stop_lk_ops[];
    lk_pool *pool = lk_pool_new();
    lk_pool_enter(pool);
    lk_eval_begin();
    int trials = getenv("LOCKSTEP_TEST_TRIALS") ? atoi(getenv("LOCKSTEP_TEST_TRIALS")) : 300;
    for (const lk_op *const *op = __start_lk_ops; op != __stop_lk_ops; op++)
        for (int trial = 0; trial < trials; trial++) {
            lk_attributes settings = {.number = {rand() % 2 ? 0.5 * (rand() % 3) : NAN}};
            for (int i = rand() % 17; i-- > 0;)
                settings.integer[i] = awkward_integer();
            lk_tensor *inputs[16];
            int count = (*op)->inputs ? (*op)->inputs : 1 + rand() % 3;
            for (int i = 0; i < count; i++)
                inputs[i] = awkward_tensor();
            lk_error_clear();
            lk_program *program = lk_program_new();
            lk_record_into(program);
            lk_tensor *result = lk_apply(*op, &settings, NULL, count, inputs);
            lk_record_into(NULL);
            if (result && lk_count(result) < 10000)
                result = lk_apply(*op, &settings, NULL, count, inputs);
            if (result && lk_count(result) < 10000 && (*op)->backward) {
                char name[100];
                snprintf(name, sizeof name, "%s_adjoint_%d", (*op)->name, rand() % (count + 1));
                inputs[count] = rand() % 4 ? result : awkward_tensor();
                result = lk_apply(lk_find_op(name), &settings, NULL, count + 1, inputs);
            }
            if (!result && !*lk_error())
                ck_abort_msg("%s failed without a message", (*op)->name);
            lk_program_free(program);
            lk_pool_clear(pool);
        }
    lk_eval_end();
    lk_pool_free(pool);
}
END_TEST

TEST_MAIN(outputs_that_are_derivatives, gaps_are_filled_and_absent_classes_lose,
          convolutional_model, grids_sequences_and_segments, language_model_with_tied_weights,
          general_attention, constants_and_batch_sized_tensors, original_units, rows_of_other_sizes,
          what_cannot_be_described_says_why, lying_descriptions_are_refused,
          no_op_trusts_its_settings)
