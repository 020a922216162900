/* cTensor's ops and losses, each as one of ours. */
#include "src/compat/layer.h"

#include <stdio.h>

#define APPLY(...) cten_apply((cten_op){__func__, __VA_ARGS__}, 1, &self)

#define UNARY(name, ours)                                                                          \
    Tensor name(Tensor self) {                                                                     \
        return APPLY(.unary = ours);                                                               \
    }
#define WITH_NUMBER(name, ours)                                                                    \
    Tensor name(Tensor self, float other) {                                                        \
        return APPLY(.with_number = ours, .number = other);                                        \
    }
#define BINARY(name, ours)                                                                         \
    Tensor name(Tensor self, Tensor other) {                                                       \
        return cten_apply((cten_op){__func__, .binary = ours}, 2, (Tensor[]){self, other});        \
    }
#define OVER_ALL(name, ours)                                                                       \
    Tensor name(Tensor self) {                                                                     \
        return APPLY(.unary = ours, .to_one = true);                                               \
    }

BINARY(Tensor_add, lk_add)
BINARY(Tensor_sub, lk_sub)
BINARY(Tensor_mul, lk_mul)
BINARY(Tensor_div, lk_div)
BINARY(Tensor_pow, lk_pow)
BINARY(Tensor_matmul, lk_matmul)
WITH_NUMBER(Tensor_addf, lk_add_scalar)
WITH_NUMBER(Tensor_subf, lk_sub_scalar)
WITH_NUMBER(Tensor_mulf, lk_mul_scalar)
WITH_NUMBER(Tensor_divf, lk_div_scalar)
WITH_NUMBER(Tensor_powf, lk_pow_scalar)
UNARY(Tensor_neg, lk_neg)
UNARY(Tensor_abs, lk_abs)
UNARY(Tensor_square, lk_square)
UNARY(Tensor_reciprocal, lk_reciprocal)
UNARY(nn_log, lk_log)
UNARY(nn_exp, lk_exp)
UNARY(nn_sin, lk_sin)
UNARY(nn_cos, lk_cos)
UNARY(nn_tan, lk_tan)
UNARY(nn_relu, lk_relu)
UNARY(nn_sigmoid, lk_sigmoid)
UNARY(nn_tanh, lk_tanh)
UNARY(nn_selu, lk_selu)
OVER_ALL(Tensor_sum_all, lk_sum)
OVER_ALL(Tensor_mean_all, lk_mean)
OVER_ALL(Tensor_max_all, lk_max)
OVER_ALL(Tensor_min_all, lk_min)

Tensor nn_elu(Tensor self, float alpha) {
    return APPLY(.with_number = lk_elu, .number = alpha);
}

Tensor nn_softmax(Tensor self, int dim) {
    return APPLY(.with_axis = lk_softmax, .axis = dim);
}

Tensor nn_linear(Tensor input, Tensor weight, Tensor bias) {
    return Tensor_add(Tensor_matmul(input, weight), bias);
}

static lk_tensor *swap_first_axes(lk_tensor *x) {
    return lk_transpose(x, 0, 1);
}

Tensor Tensor_transpose(Tensor self) {
    return TensorShape_dim(self.shape) < 2 ? self : APPLY(.unary = swap_first_axes);
}

static lk_tensor *stretch(const cten_op *op, lk_tensor *const *inputs) {
    return lk_broadcast_to(inputs[0], cten_shape(op->shape));
}

static cten_op stretching(const char *call, const int *shape) {
    cten_op op = {call, .general = stretch};
    memcpy(op.shape, shape, sizeof op.shape);
    return op;
}

bool cten_elemwise_broadcast(Tensor *a, Tensor *b) {
    int first = TensorShape_dim(a->shape), second = TensorShape_dim(b->shape);
    int axes = first > second ? first : second;
    TensorShape shape = {0};
    for (int back = 1; back <= axes; back++) {
        int one = back <= first ? a->shape[first - back] : 1;
        int other = back <= second ? b->shape[second - back] : 1;
        if (one != other && one != 1 && other != 1)
            return false;
        shape[axes - back] = one == 1 ? other : one;
    }
    Tensor *both[] = {a, b};
    for (int i = 0; i < 2; i++)
        if (!lk_shape_equal(cten_shape(both[i]->shape), cten_shape(shape)))
            *both[i] = cten_apply(stretching(__func__, shape), 1, both[i]);
    return true;
}

Tensor reduce_gradient_for_broadcasting(Tensor grad, TensorShape original_shape,
                                        TensorShape broadcasted_shape) {
    cten_op op = stretching(__func__, broadcasted_shape);
    Tensor original = Tensor_zeros(original_shape, false);
    return cten_input_gradient(&op, 1, &original, 0, cten_reshaped(grad, broadcasted_shape));
}

/* Unlike every other fault, cTensor reports this one on standard output and exits with 255. */
static int summed_axis(Tensor self, int dim) {
    int axes = TensorShape_dim(self.shape);
    if (dim < -axes || dim >= axes) {
        printf("dim %d is out of range for %d axes\n", dim, axes);
        exit(255);
    }
    return TensorShape_asdim(self.shape, dim);
}

Tensor Tensor_sum_dim(Tensor self, int dim) {
    return APPLY(.with_axis = lk_sum_axis, .axis = summed_axis(self, dim));
}

Tensor Tensor_mean_dim(Tensor self, int dim) {
    return APPLY(.with_axis = lk_mean_axis, .axis = summed_axis(self, dim));
}

Tensor Tensor_reduce_dim(Tensor self, int dim, const char *operation) {
    bool is_sum = strcmp(operation, "sum") == 0;
    cten_assert(is_sum || strcmp(operation, "mean") == 0,
                "Tensor_reduce_dim: the operation is '%s', not 'sum' or 'mean'", operation);
    return is_sum ? Tensor_sum_dim(self, dim) : Tensor_mean_dim(self, dim);
}

TensorMaxMinResult Tensor_max_dim(Tensor self, int dim) {
    Tensor values = APPLY(.with_axis = lk_max_axis, .axis = dim);
    self = Tensor_detach(self);
    return (TensorMaxMinResult){values, APPLY(.with_axis = lk_argmax, .axis = dim)};
}

TensorMaxMinResult Tensor_min_dim(Tensor self, int dim) {
    Tensor values = APPLY(.with_axis = lk_min_axis, .axis = dim);
    self = Tensor_detach(self);
    return (TensorMaxMinResult){values, APPLY(.with_axis = lk_argmin, .axis = dim)};
}

void Tensor_argmax(Tensor self, int *out) {
    cten_enter(__func__);
    cten_check(lk_read(lk_argmax(cten_wrap(self), -1), LK_I32, out));
    cten_leave();
}

/* A loss's inputs. */
enum { TRUTH, PREDICTION };

static const double log_margin = 1e-8;

static Tensor apply_loss(cten_op op, Tensor y_true, Tensor y_pred) {
    op.to_one = true;
    if (y_true.data && y_pred.data && y_true.data->numel == y_pred.data->numel &&
        (TensorShape_dim(y_true.shape) < 2 || TensorShape_dim(y_pred.shape) < 2))
        y_true = cten_reshaped(y_true, y_pred.shape); /* a vector may stand for a row or a column */
    return cten_apply(op, 2, (Tensor[]){Tensor_detach(y_true), y_pred});
}

static lk_tensor *of_probabilities(lk_tensor *truth, lk_tensor *probabilities) {
    return lk_probability_cross_entropy(probabilities, lk_relu(truth), log_margin, LK_NONE);
}

/* The value is capped by the margin. The gradient is not, so a badly wrong row still learns. */
static lk_tensor *of_logits(lk_tensor *truth, lk_tensor *logits) {
    return lk_requires_grad(logits) ? lk_soft_cross_entropy(logits, lk_relu(truth), LK_NONE)
                                    : of_probabilities(truth, lk_softmax(logits, -1));
}

static lk_tensor *squared_error(lk_tensor *truth, lk_tensor *prediction) {
    return lk_mse(prediction, truth, LK_NONE);
}

static lk_tensor *absolute_error(lk_tensor *truth, lk_tensor *prediction) {
    return lk_mae(prediction, truth, LK_NONE);
}

static lk_tensor *huber(const cten_op *op, lk_tensor *const *inputs) {
    return lk_huber(inputs[PREDICTION], inputs[TRUTH], op->number, LK_NONE);
}

Tensor nn_crossentropy(Tensor y_true, Tensor y_pred) {
    return apply_loss((cten_op){__func__, .binary = of_probabilities}, y_true, y_pred);
}

Tensor nn_softmax_crossentropy(Tensor y_true, Tensor logits) {
    return apply_loss((cten_op){__func__, .binary = of_logits}, y_true, logits);
}

Tensor nn_mse_loss(Tensor y_true, Tensor y_pred) {
    return apply_loss((cten_op){__func__, .binary = squared_error}, y_true, y_pred);
}

Tensor nn_mae_loss(Tensor y_true, Tensor y_pred) {
    return apply_loss((cten_op){__func__, .binary = absolute_error}, y_true, y_pred);
}

Tensor nn_huber_loss(Tensor y_true, Tensor y_pred, float delta) {
    return apply_loss((cten_op){__func__, .general = huber, .number = delta}, y_true, y_pred);
}
