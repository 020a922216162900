/* A trainer whose outputs are all the ops that have an ONNX form, a --part at a time. Its input is
 * rows of [4, 6, 10] within (0, 1), whose last two axes are free. */
#include <lockstep/lockstep.h>

#include <math.h>

typedef struct {
    int64_t part;
    lk_layer *linear, *convolution, *transposed, *batch_norm, *group_norm, *spectral[3], *lstm;
    lk_tensor *vector;
} net;

#define OUT(name, tensor) lk_batch_output(batch, #name, tensor)
#define UNARY(op, ...) OUT(op, lk_##op(__VA_ARGS__))

static void element_wise(lk_batch *batch, lk_tensor *x) {
    lk_tensor *z = lk_mul_scalar(lk_sub_scalar(x, 0.5), 1.9), *w = lk_slice(z, 1, 0, 1);
    UNARY(add, z, w), UNARY(sub, z, w), UNARY(mul, z, w), UNARY(pow, x, w), UNARY(neg, z);
    UNARY(div, z, lk_add_scalar(x, 1)), UNARY(maximum, z, w), UNARY(minimum, z, w);
    UNARY(div_scalar, z, -3), UNARY(pow_scalar, x, 1.5), UNARY(clamp, z, -INFINITY, 0.2);
    UNARY(abs, z), UNARY(square, z), UNARY(sqrt, x), UNARY(reciprocal, x), UNARY(exp, z);
    UNARY(log, x), UNARY(sin, z), UNARY(cos, z), UNARY(tan, z), UNARY(sinh, z), UNARY(cosh, z);
    UNARY(tanh, z), UNARY(asin, z), UNARY(acos, z), UNARY(atan, z), UNARY(asinh, z);
    UNARY(acosh, lk_add_scalar(x, 1.1)), UNARY(atanh, z), UNARY(relu, z), UNARY(selu, z);
    UNARY(leaky_relu, z, 0.1), UNARY(elu, z, 0.7), UNARY(gelu, z), UNARY(sigmoid, z);
    UNARY(equal, z, w), UNARY(not_equal, z, w), UNARY(less, z, w), UNARY(less_equal, z, w);
    UNARY(greater, z, w), UNARY(greater_equal, z, w), UNARY(where, lk_relu(w), z, x);
    UNARY(dropout, z, 0.5), UNARY(clone, z), UNARY(detach, z), UNARY(cast, z, LK_F16);
    UNARY(erf, z), UNARY(gelu_erf, z), UNARY(softplus, z), UNARY(floor, z), UNARY(round, z);
    lk_tensor *whole = lk_cast(lk_mul_scalar(lk_sub_scalar(x, 0.5), 512), LK_I32);
    OUT(integers, lk_div_scalar(lk_add(lk_relu(whole), lk_clamp(whole, -9, INFINITY)), 2));
    OUT(wrapped, lk_cast(whole, LK_U8));
    OUT(mixed, lk_mul(whole, z));
}

static void shapes(lk_batch *batch, lk_tensor *x) {
    int64_t rows = lk_size(x, 0);
    lk_tensor *index = lk_argmax(x, 1), *kept = lk_unsqueeze(index, 1), *one = lk_slice(x, 1, 1, 2);
    OUT(all, lk_add(x, lk_add(lk_add(lk_mean(x), lk_max(x)), lk_mul(lk_sum(x), lk_min(x)))));
    UNARY(sum_axis, x, 1), UNARY(mean_axis, x, -1), UNARY(max_axis, x, 2), UNARY(min_axis, x, 1);
    UNARY(argmax, x, 1), UNARY(argmin, x, -1), UNARY(softmax, x, 1), UNARY(log_softmax, x, -1);
    UNARY(flatten, x), UNARY(squeeze, one, 1), UNARY(unsqueeze, x, -1), UNARY(transpose, x, 1, -1);
    UNARY(permute, x, (int[]){0, -1, 1, 2}), UNARY(slice, x, -1, -2, LK_TO_END);
    OUT(reshape, lk_reshape(lk_reshape(x, LK_SHAPE(2 * rows, -1)), lk_shape_of(x)));
    OUT(grown_slice, lk_slice(x, 2, 1, lk_size(x, 2) - 1));
    OUT(grown_constant, lk_add(x, lk_full(lk_shape_of(x), LK_F32, 3)));
    UNARY(broadcast_to, one, lk_shape_of(x));
    UNARY(assign_slice, x, lk_neg(lk_slice(one, 3, 0, 2)), (int64_t[]){0, 2, 0, 1});
    UNARY(concat, (lk_tensor *[]){x, kept, one}, 3, -3);
    OUT(diag, lk_matmul(lk_transpose(x, 1, 3), lk_diag(lk_range(1, 5, 1, LK_F32), 2)));
    UNARY(gather, x, 1, kept), UNARY(take, x, 1, lk_range(3, 0, -2, LK_I32));
    UNARY(scatter_add, x, 1, kept, one), UNARY(one_hot, index, 4, LK_F32);
    lk_tensor *list = lk_mean_axis(x, 3),
              *segments = lk_sub_scalar(lk_argmax(lk_slice(list, 2, 0, 3), 2), 1);
    UNARY(segment_mean, list, segments, 3);
    for (lk_pad_mode mode = 0; mode <= LK_PAD_EDGE; mode++)
        lk_batch_output(batch, (const char *[]){"constant", "periodic", "reflect", "edge"}[mode],
                        lk_pad(x, LK_SHAPE(1, 3), LK_SHAPE(2, 0), mode, -2));
}

static void layers(lk_batch *batch, const net *n, lk_tensor *x) {
    lk_tensor *last = lk_transpose(x, 1, 3), *line = lk_mean_axis(x, 2),
              *pair = lk_slice(x, 1, 0, 2);
    OUT(linear, lk_forward_fused(n->linear, last, last, LK_GELU));
    UNARY(layer_norm, last, LK_NONE, n->vector, 1e-3), UNARY(matmul, last, n->vector);
    UNARY(embedding, lk_argmax(x, 1), lk_unsqueeze(n->vector, 1));
    OUT(convolution, lk_forward(n->convolution, x)), OUT(transposed, lk_forward(n->transposed, x));
    OUT(batch_norm, lk_forward_fused(n->batch_norm, x, lk_neg(x), LK_RELU));
    OUT(group_norm, lk_forward_fused(n->group_norm, x, LK_NONE, LK_GELU));
    OUT(instance_norm, lk_group_norm(line, 4, LK_NONE, n->vector, 1e-3));
    UNARY(max_pool, x, LK_SHAPE(3), LK_SHAPE(2, 1), LK_SHAPE(1));
    UNARY(average_pool, x, LK_SHAPE(3, 2), LK_SHAPE(2), LK_SHAPE(1, 0));
    UNARY(global_average_pool, x), UNARY(upsample_nearest, x, LK_SHAPE(3, 7));
    UNARY(upsample_linear, line, LK_SHAPE(3));
    OUT(nearest, lk_resize(x, LK_SHAPE(14, 7), LK_RESIZE_NEAREST));
    OUT(linearly, lk_resize(x, LK_SHAPE(4, 13), LK_RESIZE_LINEAR));
    OUT(corners, lk_resize(x, LK_SHAPE(9, 1), LK_RESIZE_CORNERS));
    OUT(spectral_1, lk_forward(n->spectral[0], line)),
        OUT(spectral_2, lk_forward(n->spectral[1], x));
    OUT(spectral_3, lk_forward(n->spectral[2], lk_unsqueeze(x, 1)));
    UNARY(grid_position, x, 1), UNARY(crop_as, lk_upsample_nearest(x, LK_SHAPE(2)), pair);
}

static void sequences(lk_batch *batch, const net *n, lk_tensor *x) {
    lk_tensor *q = lk_transpose(x, 1, 2), *k = lk_slice(q, 2, 0, 2), *v = lk_slice(q, 2, 2, 4);
    lk_tensor *steps = lk_mean_axis(q, 3), *number = lk_argmax(lk_mean_axis(steps, 1), 1);
    OUT(attention,
        lk_attention(lk_concat((lk_tensor *[]){steps, lk_sin(steps), lk_neg(steps)}, 3, 2), 2,
                     false, 0));
    lk_attention_options options = LK_ATTENTION_OPTIONS;
    options.lengths = number, options.scale = 3;
    OUT(lengths, lk_attend(q, k, v, &options));
    options.lengths = LK_NONE, options.causal = true;
    options.documents = lk_argmax(lk_slice(steps, 2, 0, 2), 2);
    OUT(documents, lk_attend(q, k, v, &options));
    options.offset = number,
    options.mask = lk_slice(lk_transpose(lk_slice(x, 1, 0, 1), 2, 3), 2, 0, 1);
    OUT(offset, lk_attend(q, k, v, &options));
    OUT(lstm, lk_forward_sequence(n->lstm, steps, number, NULL));

    lk_tensor *at = lk_track(steps), *y = lk_forward_fused(n->linear, lk_sin(at), LK_NONE, LK_GELU);
    lk_tensor *slope = lk_gradient(lk_mul(lk_tanh(y), lk_elu(at, 1)), at);
    OUT(slope, slope), OUT(curvature, lk_gradient(slope, at));
}

static void run(void *context, lk_batch *batch) {
    const net *n = context;
    lk_tensor *x = lk_batch_field(batch, "x");
    lk_batch_loss(batch, "loss", lk_mean(lk_matmul(lk_transpose(x, 1, 3), n->vector)), 1);
    if (n->part == 0)
        element_wise(batch, x);
    else if (n->part == 1)
        shapes(batch, x);
    else if (n->part == 2)
        layers(batch, n, x);
    else if (n->part == 3)
        sequences(batch, n, x);
    else /* no ONNX form */
        x = lk_track(x), OUT(slope, lk_gradient(lk_forward(n->convolution, x), x));
}

int main(int argc, char **argv) {
    net n = {0};
    lk_trainer_options options = LK_TRAINER_OPTIONS;
    options.flags = (lk_flag[]){{"part", LK_FLAG_INTEGER, &n.part, "of the ops", false}, {0}};
    lk_trainer *trainer = lk_trainer_new(argc, argv, &options);
    lk_trainer_data(trainer, 0);
    lk_model *model = lk_trainer_model(trainer);
    lk_convolution_options window = LK_CONVOLUTION_OPTIONS;
    window.stride = LK_SHAPE(2, 1), window.padding = LK_SHAPE(1, 2),
    window.dilation = LK_SHAPE(1, 2);
    window.groups = 2;
    n.vector = lk_model_parameter(model, "vector", lk_normal(LK_SHAPE(4), LK_F32, 0, 1));
    n.linear = lk_linear_layer(model, "linear", 4, 4);
    n.convolution = lk_convolution_layer(model, "convolution", 4, 6, LK_SHAPE(3, 2), &window);
    window.output_padding = LK_SHAPE(1, 0);
    n.transposed =
        lk_transposed_convolution_layer(model, "transposed", 4, 6, LK_SHAPE(3, 2), &window);
    n.batch_norm = lk_batch_norm_layer(model, "batch_norm", 4);
    n.group_norm = lk_group_norm_layer(model, "group_norm", 2, 4);
    n.spectral[0] = lk_spectral_layer(model, "line", 4, 2, LK_SHAPE(8), NULL);
    n.spectral[1] = lk_spectral_layer(model, "plane", 4, 3, LK_SHAPE(4, 3), (double[]){0.25, 0.25});
    n.spectral[2] = lk_spectral_layer(model, "volume", 1, 2, LK_SHAPE(2, 2, 3), NULL);
    n.lstm = lk_recurrent_layer(model, "lstm", LK_LSTM, 4, 3, NULL);
    for (int i = 0; i < lk_model_tensor_count(model); i++) {
        lk_tensor *tensor = lk_model_tensor(model, i);
        if (lk_ndim(tensor) == 1)
            lk_assign(tensor, lk_uniform(lk_shape_of(tensor), LK_F32, 0.5, 1.5));
    }
    lk_task task = LK_TASK;
    task.batch = run, task.context = &n, task.replay = true, task.free_axes = n.part < 3 ? 2 : 0;
    lk_trainer_start(trainer, &task);
    while (lk_trainer_step(trainer)) {
    }
    return lk_trainer_finish(trainer);
}
