/* cTensor's optimizers and clipping. They are made of ops rather than of an lk_optimizer, which
 * moves its weights, fixes its momentum and skips a step that is not finite. */
#include "src/compat/layer.h"

#include <math.h>

typedef struct {
    Tensor first, second; /* running means of the gradient and of its square */
} moments;

typedef struct {
    lk_optimizer_kind kind;
    int count;
    Tensor *params;
    float lr, beta1, beta2, epsilon, weight_decay; /* beta1 is also SGD's momentum */
    int64_t steps;
    moments *state;
} optimizer;

static bool has_grad(Tensor param) {
    return param.node && param.node->grad.data;
}

static void *new_optimizer(const char *call, optimizer o) {
    cten_assert(o.count >= 0 && (o.params || o.count == 0), "%s: there are no %d parameters at %p",
                call, o.count, (void *)o.params);
    cten_assert(o.kind == LK_SGD || (o.lr >= 0 && o.epsilon >= 0 && o.weight_decay >= 0),
                "%s: lr %g, epsilon %g and weight decay %g must not be negative", call, o.lr,
                o.epsilon, o.weight_decay);
    cten_assert(o.beta1 >= 0 && o.beta1 < 1 && o.beta2 >= 0 && o.beta2 < 1,
                "%s: each beta must be in [0, 1)", call);
    o.state = cten_allocate((size_t)o.count * sizeof *o.state);
    for (int i = 0; i < o.count; i++) {
        if (o.kind == LK_SGD || o.kind == LK_ADAM)
            o.state[i].first = Tensor_zeros(o.params[i].shape, false);
        if (o.kind != LK_SGD)
            o.state[i].second = Tensor_zeros(o.params[i].shape, false);
    }
    return memcpy(cten_allocate(sizeof o), &o, sizeof o);
}

/* The old gradient may lie in a pool that has been freed, so it is not touched. */
static void zero_gradients(optimizer *o) {
    for (Tensor *param = o->params; param != o->params + o->count; param++)
        if (param->node)
            param->node->grad = Tensor_zeros(param->shape, false);
}

/* target = keep * target + take * x, which is returned. */
static lk_tensor *blend(Tensor target, double keep, double take, lk_tensor *x) {
    lk_tensor *values = cten_wrap(target);
    cten_check(lk_assign(values, lk_add(lk_mul_scalar(values, keep), lk_mul_scalar(x, take))));
    return values;
}

static lk_tensor *direction(const optimizer *o, moments state, lk_tensor *g) {
    if (o->kind == LK_SGD)
        return o->beta1 > 0 ? blend(state.first, o->beta1, 1, g) : g;
    lk_tensor *squares = o->kind == LK_ADAGRAD
                             ? blend(state.second, 1, 1, lk_square(g))
                             : blend(state.second, o->beta2, 1 - o->beta2, lk_square(g));
    if (o->kind == LK_ADAM) {
        g = lk_div_scalar(blend(state.first, o->beta1, 1 - o->beta1, g),
                          1 - pow(o->beta1, (double)o->steps));
        squares = lk_div_scalar(squares, 1 - pow(o->beta2, (double)o->steps));
    }
    return lk_div(g, lk_add_scalar(lk_sqrt(squares), o->epsilon));
}

static void step(const char *call, optimizer *o) {
    o->steps++;
    for (int i = 0; i < o->count; i++) {
        Tensor param = o->params[i];
        if (!has_grad(param))
            continue;
        cten_enter(call);
        lk_tensor *g = cten_wrap(cten_reshaped(param.node->grad, param.shape));
        if (o->weight_decay != 0)
            g = lk_add(g, lk_mul_scalar(cten_wrap(param), o->weight_decay));
        blend(param, 1, -o->lr, direction(o, o->state[i], g));
        cten_leave();
    }
}

/* The four public types are never defined: each stands for `optimizer`. */
#define METHODS(type)                                                                              \
    void type##_zerograd(type *self) {                                                             \
        zero_gradients((optimizer *)self);                                                         \
    }                                                                                              \
    void type##_step(type *self) {                                                                 \
        step(__func__, (optimizer *)self);                                                         \
    }

METHODS(optim_sgd)
METHODS(optim_adagrad)
METHODS(optim_rmsprop)
METHODS(optim_adam)

optim_sgd *optim_sgd_new(int n_params, Tensor *params, float weight_decay) {
    return new_optimizer(
        __func__, (optimizer){LK_SGD, n_params, params, 0.001f, .weight_decay = weight_decay});
}

void optim_sgd_config(optim_sgd *self, float lr, float momentum) {
    cten_assert(momentum >= 0, "optim_sgd_config: the momentum %g is negative", momentum);
    optimizer *o = (optimizer *)self;
    o->lr = lr;
    o->beta1 = momentum;
}

optim_adagrad *optim_adagrad_new(int n_params, Tensor *params, float lr, float epsilon,
                                 float weight_decay) {
    return new_optimizer(__func__, (optimizer){LK_ADAGRAD, n_params, params, lr, .epsilon = epsilon,
                                               .weight_decay = weight_decay});
}

optim_rmsprop *optim_rmsprop_new(int n_params, Tensor *params, float lr, float beta, float epsilon,
                                 float weight_decay) {
    return new_optimizer(__func__, (optimizer){LK_RMSPROP, n_params, params, lr, .beta2 = beta,
                                               epsilon, weight_decay});
}

optim_adam *optim_adam_new(int n_params, Tensor *params, float lr, float beta1, float beta2,
                           float epsilon, float weight_decay) {
    return new_optimizer(__func__, (optimizer){LK_ADAM, n_params, params, lr, .beta1 = beta1, beta2,
                                               epsilon, weight_decay});
}

/* gradient = clamp(scale * gradient, low, high) */
static void limit(const char *call, Tensor *params, int count, double scale, double low,
                  double high) {
    cten_assert(low <= high, "%s: the least value %g is above the greatest, %g", call, low, high);
    for (int i = 0; i < count; i++) {
        if (!has_grad(params[i]))
            continue;
        cten_enter(call);
        lk_tensor *g = cten_wrap(params[i].node->grad);
        cten_check(lk_assign(g, lk_clamp(lk_mul_scalar(g, scale), low, high)));
        cten_leave();
    }
}

void cten_clip_grad_norm(Tensor *params, int n_params, float max_norm) {
    double squares = 0;
    cten_enter(__func__);
    for (int i = 0; i < n_params; i++)
        if (has_grad(params[i]))
            squares += lk_item(lk_sum(lk_square(lk_cast(cten_wrap(params[i].node->grad), LK_F64))));
    cten_leave();
    if (max_norm > 0 && sqrt(squares) > max_norm)
        limit(__func__, params, n_params, max_norm / sqrt(squares), -INFINITY, INFINITY);
}

void cten_clip_grad_value(Tensor *params, int n_params, float max_value) {
    limit(__func__, params, n_params, 1, -max_value, max_value);
}

void cten_clip_grad_value_range(Tensor *params, int n_params, float min_value, float max_value) {
    limit(__func__, params, n_params, 1, min_value, max_value);
}

void cten_clip_grad_positive(Tensor *params, int n_params, float max_value) {
    limit(__func__, params, n_params, 1, -INFINITY, max_value);
}

void cten_clip_grad_negative(Tensor *params, int n_params, float min_value) {
    limit(__func__, params, n_params, 1, min_value, INFINITY);
}
