/* Operations on tensors. None changes its inputs, and all pass gradients to float inputs, unless
 * their result is an integer. A view shares memory with its input. */
#ifndef LOCKSTEP_OPS_H
#define LOCKSTEP_OPS_H

#include "lockstep/base.h"

LK_BEGIN_API

/* The dtype of an op on two: a float beats an integer, and otherwise it is the smallest that holds
 * both. uint64 and a signed integer give float64. */
lk_dtype lk_promote(lk_dtype a, lk_dtype b);
/* Floats round to nearest, and integers wrap. A float becomes an integer by dropping its fraction;
 * it saturates, and NaN gives 0. A view if `x` has that dtype already. */
lk_tensor *lk_cast(lk_tensor *x, lk_dtype dtype);
/* A row-major copy. */
lk_tensor *lk_clone(lk_tensor *x);

/* Element by element, broadcasting as NumPy does. Integers wrap; their division drops the
 * fraction, and by zero gives zero. */
lk_tensor *lk_add(lk_tensor *a, lk_tensor *b);
lk_tensor *lk_sub(lk_tensor *a, lk_tensor *b);
lk_tensor *lk_mul(lk_tensor *a, lk_tensor *b);
lk_tensor *lk_div(lk_tensor *a, lk_tensor *b);
lk_tensor *lk_maximum(lk_tensor *a, lk_tensor *b);
lk_tensor *lk_minimum(lk_tensor *a, lk_tensor *b);

/* These keep the dtype, so an integer tensor needs whole numbers. */
lk_tensor *lk_add_scalar(lk_tensor *x, double scalar);
lk_tensor *lk_sub_scalar(lk_tensor *x, double scalar);
lk_tensor *lk_mul_scalar(lk_tensor *x, double scalar);
lk_tensor *lk_div_scalar(lk_tensor *x, double scalar);
/* Either bound may be infinite. */
lk_tensor *lk_clamp(lk_tensor *x, double low, double high);
lk_tensor *lk_neg(lk_tensor *x);
lk_tensor *lk_abs(lk_tensor *x);
lk_tensor *lk_square(lk_tensor *x);
lk_tensor *lk_relu(lk_tensor *x);

/* From here to the softmax, integers give float32. */
lk_tensor *lk_pow(lk_tensor *base, lk_tensor *exponent);
lk_tensor *lk_pow_scalar(lk_tensor *base, double exponent);
lk_tensor *lk_sqrt(lk_tensor *x);
lk_tensor *lk_reciprocal(lk_tensor *x);
lk_tensor *lk_exp(lk_tensor *x);
lk_tensor *lk_log(lk_tensor *x);
lk_tensor *lk_sin(lk_tensor *x);
lk_tensor *lk_cos(lk_tensor *x);
lk_tensor *lk_tan(lk_tensor *x);
lk_tensor *lk_sinh(lk_tensor *x);
lk_tensor *lk_cosh(lk_tensor *x);
lk_tensor *lk_tanh(lk_tensor *x);
lk_tensor *lk_asin(lk_tensor *x);
lk_tensor *lk_acos(lk_tensor *x);
lk_tensor *lk_atan(lk_tensor *x);
lk_tensor *lk_asinh(lk_tensor *x);
lk_tensor *lk_acosh(lk_tensor *x);
lk_tensor *lk_atanh(lk_tensor *x);
lk_tensor *lk_erf(lk_tensor *x);
lk_tensor *lk_floor(lk_tensor *x);
/* A half goes to the even number. */
lk_tensor *lk_round(lk_tensor *x);

lk_tensor *lk_leaky_relu(lk_tensor *x, double slope);
lk_tensor *lk_elu(lk_tensor *x, double alpha);
lk_tensor *lk_selu(lk_tensor *x);
/* The tanh form, as in GPT-2. */
lk_tensor *lk_gelu(lk_tensor *x);
/* The exact form, as in BERT and by default in PyTorch. */
lk_tensor *lk_gelu_erf(lk_tensor *x);
lk_tensor *lk_softplus(lk_tensor *x);
lk_tensor *lk_sigmoid(lk_tensor *x);
lk_tensor *lk_softmax(lk_tensor *x, int axis);
lk_tensor *lk_log_softmax(lk_tensor *x, int axis);

/* Zeroes a share `rate`, in [0, 1), of a float tensor and scales the rest up. The mask depends on
 * each row's place in the global batch (see random.h). In evaluation mode, a view. */
lk_tensor *lk_dropout(lk_tensor *x, double rate);

/* 1 or 0, as uint8. They broadcast. */
lk_tensor *lk_equal(lk_tensor *a, lk_tensor *b);
lk_tensor *lk_not_equal(lk_tensor *a, lk_tensor *b);
lk_tensor *lk_less(lk_tensor *a, lk_tensor *b);
lk_tensor *lk_less_equal(lk_tensor *a, lk_tensor *b);
lk_tensor *lk_greater(lk_tensor *a, lk_tensor *b);
lk_tensor *lk_greater_equal(lk_tensor *a, lk_tensor *b);
/* `a` where the condition is not zero, otherwise `b`. All three broadcast. */
lk_tensor *lk_where(lk_tensor *condition, lk_tensor *a, lk_tensor *b);

/* Over all elements, giving LK_SCALAR. Integers sum to int64 (uint64 to itself) and average to
 * float32. A NaN is both the greatest and the least element. Ties share the gradient. */
lk_tensor *lk_sum(lk_tensor *x);
lk_tensor *lk_mean(lk_tensor *x);
lk_tensor *lk_max(lk_tensor *x);
lk_tensor *lk_min(lk_tensor *x);
/* Along one axis, which is dropped. The first of a tie wins. */
lk_tensor *lk_sum_axis(lk_tensor *x, int axis);
lk_tensor *lk_mean_axis(lk_tensor *x, int axis);
lk_tensor *lk_max_axis(lk_tensor *x, int axis);
lk_tensor *lk_min_axis(lk_tensor *x, int axis);
/* Where lk_max_axis and lk_min_axis find their values, as int64. */
lk_tensor *lk_argmax(lk_tensor *x, int axis);
lk_tensor *lk_argmin(lk_tensor *x, int axis);

/* One size may be -1. A view if `x` is contiguous. */
lk_tensor *lk_reshape(lk_tensor *x, lk_shape shape);
/* [rows, ...] to [rows, everything else]. */
lk_tensor *lk_flatten(lk_tensor *x);

/* Views. */
lk_tensor *lk_squeeze(lk_tensor *x, int axis);
/* `axis` is the new axis's place in the result. */
lk_tensor *lk_unsqueeze(lk_tensor *x, int axis);
lk_tensor *lk_transpose(lk_tensor *x, int axis, int other_axis);
/* Axis i of the result is axis axes[i] of `x`. */
lk_tensor *lk_permute(lk_tensor *x, const int *axes);
lk_tensor *lk_broadcast_to(lk_tensor *x, lk_shape shape);
/* [start, stop) along one axis. Negative places count from the end. */
lk_tensor *lk_slice(lk_tensor *x, int axis, int64_t start, int64_t stop);
#define LK_TO_END INT64_MAX

/* A copy of `x` with `values`, which has as many axes, written from index `start` on. */
lk_tensor *lk_assign_slice(lk_tensor *x, lk_tensor *values, const int64_t *start);
lk_tensor *lk_concat(lk_tensor *const *tensors, int count, int axis);
/* n values on the diagonal of zeros that have `ndim` axes of size n. */
lk_tensor *lk_diag(lk_tensor *values, int ndim);

/* Indices are integers from 0. One out of range is an error; a GPU reports it when next waited for.
 * `index` has the shape of `x` except along `axis`: with axis 1, y[i, j] = x[i, index[i, j]]. */
lk_tensor *lk_gather(lk_tensor *x, int axis, lk_tensor *index);
/* Whole slices: the axes of `index` take the place of `axis`. With axis 0, y[i] = x[index[i]]. */
lk_tensor *lk_take(lk_tensor *x, int axis, lk_tensor *index);
/* The transpose of lk_gather: a copy of the floats `x` with y[i, index[i, j]] += values[i, j], in
 * order of j on every device. `values` has the shape of `index`. */
lk_tensor *lk_scatter_add(lk_tensor *x, int axis, lk_tensor *index, lk_tensor *values);
/* `segments` [..., m] sorts `values` [..., m, rest...] into [..., count, rest...], in the same
 * order. A negative number leaves its value out, and an empty segment gives 0. */
lk_tensor *lk_segment_sum(lk_tensor *values, lk_tensor *segments, int64_t count);
lk_tensor *lk_segment_mean(lk_tensor *values, lk_tensor *segments, int64_t count);
/* [...] to [..., classes]. */
lk_tensor *lk_one_hot(lk_tensor *labels, int64_t classes, lk_dtype dtype);

/* [..., m, k] times [..., k, n], with the leading axes broadcast. As in NumPy, a vector is a row on
 * the left and a column on the right, and that axis is dropped from the result. */
lk_tensor *lk_matmul(lk_tensor *a, lk_tensor *b);

typedef enum { LK_IDENTITY, LK_RELU, LK_GELU } lk_activation;

/* activation(x [..., inputs] times the transpose of weight [outputs, inputs] + bias [outputs]).
 * `bias` may be LK_NONE. */
lk_tensor *lk_linear(lk_tensor *x, lk_tensor *weight, lk_tensor *bias, lk_activation activation);

LK_END_API
#endif
