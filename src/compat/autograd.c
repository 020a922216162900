/* Runs ops, notes them in GradNodes, and walks those backwards. */
#include "src/compat/layer.h"

enum { MAX_INPUTS = 2 };

static lk_tensor *evaluate(const cten_op *op, lk_tensor *const *in) {
    lk_tensor *result = op->unary         ? op->unary(in[0])
                        : op->with_number ? op->with_number(in[0], op->number)
                        : op->with_axis   ? op->with_axis(in[0], op->axis)
                        : op->binary      ? op->binary(in[0], in[1])
                                          : op->general(op, in);
    return op->to_one ? lk_reshape(result, LK_SHAPE(1)) : result;
}

Tensor cten_input_gradient(const cten_op *op, int count, const Tensor *inputs, int index,
                           Tensor upstream) {
    cten_enter(op->name);
    lk_tensor *wrapped[MAX_INPUTS] = {0};
    for (int i = 0; i < count; i++)
        wrapped[i] = lk_set_requires_grad(cten_wrap(inputs[i]), i == index);
    cten_check(lk_backward_from(evaluate(op, wrapped), cten_wrap(upstream), 0));
    Tensor gradient = cten_unwrap(lk_grad(wrapped[index]));
    cten_leave();
    return gradient;
}

static cten_node *node_of(Tensor tensor) {
    return (cten_node *)tensor.node;
}

static Tensor gradient_for_ones(Tensor self, int i) {
    cten_node *node = node_of(self);
    cten_assert(i >= 0 && i < self.node->n_inputs, "%s has no input %d", node->op.name, i);
    return cten_input_gradient(&node->op, self.node->n_inputs, self.node->inputs, i,
                               Tensor_ones(node->owner.shape, false));
}

Tensor cten_apply(cten_op op, int count, const Tensor *inputs) {
    cten_enter(op.name);
    lk_tensor *wrapped[MAX_INPUTS] = {0};
    bool needs_node = false;
    for (int i = 0; i < count; i++) {
        wrapped[i] = cten_wrap(inputs[i]);
        needs_node |= inputs[i].node && !cten_is_eval();
    }
    Tensor result = cten_unwrap(evaluate(&op, wrapped));
    cten_leave();
    if (needs_node) {
        cten_add_node(&result);
        node_of(result)->op = op;
        *result.node = (GradNode){
            .grad_fn = gradient_for_ones, .n_inputs = count, .name = op.name, .params = {op.axis}};
        memcpy(result.node->inputs, inputs, (size_t)count * sizeof *inputs);
    }
    return result;
}

/* The walks keep their own stack, as a long chain would overflow the call stack. */
typedef struct {
    Tensor *item;
    size_t count, capacity;
} stack;

static void push(stack *s, Tensor tensor) {
    if (s->count == s->capacity) {
        s->capacity = 2 * s->capacity + 16;
        s->item = cten_resize(s->item, s->capacity, sizeof tensor);
    }
    s->item[s->count++] = tensor;
}

int Tensor_backward_apply(Tensor self, void (*f)(Tensor, void *), void *ctx) {
    stack waiting = {0};
    int visits = 0;
    for (push(&waiting, self); waiting.count > 0;) {
        Tensor tensor = waiting.item[--waiting.count];
        if (!tensor.node)
            continue;
        cten_assert(visits < INT_MAX, "Tensor_backward_apply: the graph has too many paths");
        visits++;
        if (f)
            f(tensor, ctx);
        for (int i = tensor.node->n_inputs; i-- > 0;)
            push(&waiting, tensor.node->inputs[i]);
    }
    free(waiting.item);
    return visits;
}

static void count_users(Tensor output, stack *waiting) {
    static uint64_t pass;
    pass++;
    for (push(waiting, output); waiting->count > 0;) {
        cten_node *node = node_of(waiting->item[--waiting->count]);
        if (!node)
            continue;
        if (node->visit != pass) {
            node->visit = pass;
            node->users_left = 0;
            node->flow = (Tensor){0};
            for (int i = 0; i < node->shown.n_inputs; i++)
                push(waiting, node->shown.inputs[i]);
        }
        node->users_left++;
    }
}

/* A new tensor, since the program may still hold the old one. */
static Tensor accumulated(Tensor total, Tensor more) {
    return total.data ? Tensor_add(Tensor_detach(cten_reshaped(total, more.shape)), more) : more;
}

/* For a program's own op, and for a reduction that is seeded element by element. */
static Tensor scaled_derivative(cten_node *node, int i) {
    Tensor product = Tensor_mul(Tensor_detach(node->shown.grad_fn(node->owner, i)), node->flow);
    return reduce_gradient_for_broadcasting(product, node->shown.inputs[i].shape, product.shape);
}

/* Every user of the node has added to its flow. */
static void pass_through(cten_node *node, stack *ready) {
    GradNode *shown = &node->shown;
    bool own_shape = node->flow.data->numel == node->owner.data->numel;
    for (int i = 0; i < shown->n_inputs; i++) {
        cten_node *input = node_of(shown->inputs[i]);
        if (!input)
            continue;
        cten_assert(shown->grad_fn, "Tensor_backward: a node has inputs but no grad_fn");
        Tensor gradient =
            shown->grad_fn == gradient_for_ones && own_shape
                ? cten_input_gradient(&node->op, shown->n_inputs, shown->inputs, i, node->flow)
                : scaled_derivative(node, i);
        input->flow = accumulated(input->flow, cten_reshaped(gradient, input->owner.shape));
        if (--input->users_left == 0)
            push(ready, input->owner);
    }
    if (own_shape)
        shown->grad = accumulated(shown->grad, node->flow);
}

/* A copy of `grad`, in the shape that the node passes on. */
static Tensor seed_for(Tensor self, Tensor grad) {
    cten_node *node = node_of(self);
    if (!grad.data) {
        cten_assert(self.data->numel == 1,
                    "Tensor_backward: a tensor of %d elements needs a gradient to start from",
                    self.data->numel);
        return Tensor_ones(node->owner.shape, false);
    }
    const int *shape = node->owner.shape;
    Tensor *first = &self.node->inputs[0];
    if (node->op.to_one && self.node->n_inputs == 1 && grad.data->numel > 1)
        self = *first, shape = first->shape;
    if (grad.data->numel == self.data->numel)
        grad = cten_reshaped(grad, self.shape);
    cten_enter("Tensor_backward");
    Tensor seed = cten_unwrap(lk_broadcast_to(cten_wrap(grad), cten_shape(self.shape)));
    cten_leave();
    return cten_reshaped(seed, shape);
}

void Tensor_backward(Tensor self, Tensor grad) {
    if (!self.node)
        return;
    stack ready = {0};
    count_users(self, &ready);
    node_of(self)->flow = seed_for(self, grad);
    for (push(&ready, self); ready.count > 0;)
        pass_through(node_of(ready.item[--ready.count]), &ready);
    free(ready.item);
}
