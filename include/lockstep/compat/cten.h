/* cTensor's interface, on Lockstep. Put this folder on the include path and link -llockstep_cten.
 * docs/porting.md lists the results that differ. As in cTensor, tensors are float32 on the CPU,
 * one thread makes all calls, and a bad call prints a message and aborts. */
#ifndef LOCKSTEP_COMPAT_CTEN_H
#define LOCKSTEP_COMPAT_CTEN_H

/* Programs rely on getting these from here. */
#include <assert.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(default)
#ifdef __cplusplus
extern "C" {
#endif

/* Ends at its first 0. */
typedef int TensorShape[4];
typedef struct GradNode GradNode;

typedef struct FloatBuffer {
    int numel;
    float flex[]; /* row-major */
} FloatBuffer;

/* (Tensor){0} stands for no tensor. */
typedef struct Tensor {
    TensorShape shape;
    FloatBuffer *data;
    GradNode *node; /* NULL unless it has a gradient */
} Tensor;

struct GradNode {
    Tensor grad; /* its data is NULL until backward or zerograd sets it */
    /* Input i's gradient if that of `self` is all ones. A program that sets this and the inputs on
     * a new tensor has made an element-wise op of its own. */
    Tensor (*grad_fn)(Tensor self, int i);
    Tensor inputs[4];
    int n_inputs;
    const char *name;
    int params[4];
};

typedef struct {
    Tensor values, indices;
} TensorMaxMinResult;

void cten_initilize(void);
/* Frees every pool. */
void cten_finalize(void);

/* Tensors, gradients and optimizers go to the pool that was begun last. */
typedef int64_t PoolId;
void cten_begin_malloc(PoolId id);
void cten_end_malloc(void);
/* Empties the pool, but does not end it. */
void cten_free(PoolId id);

void cten_begin_eval(void);
bool cten_is_eval(void);
void cten_end_eval(void);

void cten_assert(bool cond, const char *fmt, ...);
void cten_assert_shape(const char *title, TensorShape a, TensorShape b);
void cten_assert_dim(const char *title, int a, int b);
/* Always false. */
bool va_arg_is_present(va_list args);

int TensorShape_numel(TensorShape shape);
int TensorShape_dim(TensorShape shape);
int TensorShape_asdim(TensorShape shape, int dim);
int TensorShape_tostring(TensorShape shape, char *buf, int size);

/* Uniform in [-1, 1]. This and Glorot_init draw from rand(). */
Tensor Tensor_new(TensorShape shape, bool requires_grad);
Tensor Tensor_zeros(TensorShape shape, bool requires_grad);
Tensor Tensor_ones(TensorShape shape, bool requires_grad);
Tensor Glorot_init(TensorShape shape, bool requires_grad);
/* These two share the data. */
Tensor Tensor_detach(Tensor self);
Tensor Tensor_unsqueeze(Tensor self, int dim);
/* Indices past the tensor's axes are 0. */
float Tensor_get(Tensor self, int i, int j, int k, int l);
void Tensor_set(Tensor self, int i, int j, int k, int l, float value);
void Tensor_print(Tensor self);

Tensor Tensor_add(Tensor self, Tensor other);
Tensor Tensor_sub(Tensor self, Tensor other);
Tensor Tensor_mul(Tensor self, Tensor other);
Tensor Tensor_div(Tensor self, Tensor other);
Tensor Tensor_pow(Tensor self, Tensor other);
Tensor Tensor_addf(Tensor self, float other);
Tensor Tensor_subf(Tensor self, float other);
Tensor Tensor_mulf(Tensor self, float other);
Tensor Tensor_divf(Tensor self, float other);
Tensor Tensor_powf(Tensor self, float other);
Tensor Tensor_matmul(Tensor self, Tensor other);
/* Swaps the first two axes, if there are two. */
Tensor Tensor_transpose(Tensor self);
Tensor Tensor_neg(Tensor self);
Tensor Tensor_abs(Tensor self);
Tensor Tensor_square(Tensor self);
Tensor Tensor_reciprocal(Tensor self);

/* Gives both the shape they broadcast to. If there is none, returns false and changes neither. */
bool cten_elemwise_broadcast(Tensor *a, Tensor *b);
Tensor reduce_gradient_for_broadcasting(Tensor grad, TensorShape original_shape,
                                        TensorShape broadcasted_shape);

/* Tensor_sum(t) has the shape {1}; Tensor_sum(t, dim) drops that axis. */
#define Tensor_sum(...) CTEN_THIRD(__VA_ARGS__, Tensor_sum_dim, Tensor_sum_all, 0)(__VA_ARGS__)
#define Tensor_mean(...) CTEN_THIRD(__VA_ARGS__, Tensor_mean_dim, Tensor_mean_all, 0)(__VA_ARGS__)
#define Tensor_max(...) CTEN_THIRD(__VA_ARGS__, Tensor_max_dim, Tensor_max_all, 0)(__VA_ARGS__)
#define Tensor_min(...) CTEN_THIRD(__VA_ARGS__, Tensor_min_dim, Tensor_min_all, 0)(__VA_ARGS__)
#define CTEN_THIRD(first, second, third, ...) third

Tensor Tensor_sum_all(Tensor self);
Tensor Tensor_mean_all(Tensor self);
Tensor Tensor_max_all(Tensor self);
Tensor Tensor_min_all(Tensor self);
Tensor Tensor_sum_dim(Tensor self, int dim);
Tensor Tensor_mean_dim(Tensor self, int dim);
TensorMaxMinResult Tensor_max_dim(Tensor self, int dim);
TensorMaxMinResult Tensor_min_dim(Tensor self, int dim);
/* `operation` is "sum" or "mean". */
Tensor Tensor_reduce_dim(Tensor self, int dim, const char *operation);
/* Along the last axis. */
void Tensor_argmax(Tensor self, int *out);

/* `weight` is [inputs, outputs]. */
Tensor nn_linear(Tensor input, Tensor weight, Tensor bias);
Tensor nn_log(Tensor self);
Tensor nn_exp(Tensor self);
Tensor nn_sin(Tensor self);
Tensor nn_cos(Tensor self);
Tensor nn_tan(Tensor self);
Tensor nn_relu(Tensor self);
Tensor nn_sigmoid(Tensor self);
Tensor nn_tanh(Tensor self);
Tensor nn_elu(Tensor self, float alpha);
Tensor nn_selu(Tensor self);
Tensor nn_softmax(Tensor self, int dim);

/* Means of shape {1}. No gradient goes to y_true. */
Tensor nn_crossentropy(Tensor y_true, Tensor y_pred);
Tensor nn_softmax_crossentropy(Tensor y_true, Tensor logits);
Tensor nn_mse_loss(Tensor y_true, Tensor y_pred);
Tensor nn_mae_loss(Tensor y_true, Tensor y_pred);
Tensor nn_huber_loss(Tensor y_true, Tensor y_pred, float delta);

/* Adds to the gradient of every tensor behind `self`. For one element, `grad` may be none. */
void Tensor_backward(Tensor self, Tensor grad);
/* Calls `f`, unless NULL, on each tensor with a node, once per path to it. Returns how often. */
int Tensor_backward_apply(Tensor self, void (*f)(Tensor, void *), void *ctx);

/* An optimizer keeps the pointer `params`. Weight decay is added to the gradient. */
typedef struct optim_sgd optim_sgd;
optim_sgd *optim_sgd_new(int n_params, Tensor *params, float weight_decay);
/* Until it is called, lr is 0.001 and momentum 0. */
void optim_sgd_config(optim_sgd *self, float lr, float momentum);
void optim_sgd_zerograd(optim_sgd *self);
void optim_sgd_step(optim_sgd *self);

typedef struct optim_adagrad optim_adagrad;
optim_adagrad *optim_adagrad_new(int n_params, Tensor *params, float lr, float epsilon,
                                 float weight_decay);
void optim_adagrad_zerograd(optim_adagrad *self);
void optim_adagrad_step(optim_adagrad *self);

typedef struct optim_rmsprop optim_rmsprop;
optim_rmsprop *optim_rmsprop_new(int n_params, Tensor *params, float lr, float beta, float epsilon,
                                 float weight_decay);
void optim_rmsprop_zerograd(optim_rmsprop *self);
void optim_rmsprop_step(optim_rmsprop *self);

typedef struct optim_adam optim_adam;
optim_adam *optim_adam_new(int n_params, Tensor *params, float lr, float beta1, float beta2,
                           float epsilon, float weight_decay);
void optim_adam_zerograd(optim_adam *self);
void optim_adam_step(optim_adam *self);

void cten_clip_grad_norm(Tensor *params, int n_params, float max_norm);
void cten_clip_grad_value(Tensor *params, int n_params, float max_value);
void cten_clip_grad_value_range(Tensor *params, int n_params, float min_value, float max_value);
void cten_clip_grad_positive(Tensor *params, int n_params, float max_value);
void cten_clip_grad_negative(Tensor *params, int n_params, float min_value);

/* Fisher's 150 flowers (1936), sorted by species. Returns their number. */
int load_iris_dataset(const float (**X)[4], const int **y);
/* By the mean and the population deviation of the first n_train_samples rows. */
void Tensor_normalize_dataset(const float (*X)[4], float (*X_norm)[4], int n_samples,
                              int n_train_samples, int n_features);
/* Seeds rand() from the clock. */
void Tensor_shuffle_dataset(const float (*X)[4], const int *y, float (*X_shuffled)[4],
                            int *y_shuffled, int n_samples, int n_features);

#ifdef __cplusplus
}
#endif
#pragma GCC visibility pop
#endif
