/* Shapes, new tensors and their elements. */
#include "src/compat/layer.h"

#include <math.h>
#include <stdio.h>

lk_shape cten_shape(const int *shape) {
    lk_shape out = LK_SCALAR;
    for (; out.ndim < CTEN_AXES && shape[out.ndim] != 0; out.ndim++)
        out.size[out.ndim] = shape[out.ndim];
    return out;
}

int TensorShape_numel(TensorShape shape) {
    int64_t count = lk_shape_count(cten_shape(shape));
    if (count < 0 || count > INT_MAX)
        cten_assert(false, "the shape %s has a negative size, or more than %d elements",
                    lk_shape_text(cten_shape(shape)).text, INT_MAX);
    return (int)count;
}

int TensorShape_dim(TensorShape shape) {
    return cten_shape(shape).ndim;
}

int TensorShape_asdim(TensorShape shape, int dim) {
    int axes = TensorShape_dim(shape);
    cten_assert(dim >= -axes && dim < axes, "dim %d is out of range for %d axes", dim, axes);
    return dim < 0 ? dim + axes : dim;
}

int TensorShape_tostring(TensorShape shape, char *buf, int size) {
    return snprintf(buf, size > 0 ? (size_t)size : 0, "(%d, %d, %d, %d)", shape[0], shape[1],
                    shape[2], shape[3]);
}

Tensor cten_reshaped(Tensor tensor, const int *shape) {
    Tensor out = {.data = tensor.data, .node = tensor.node};
    memcpy(out.shape, shape, (size_t)cten_shape(shape).ndim * sizeof *shape);
    return out;
}

void cten_add_node(Tensor *tensor) {
    cten_node *node = cten_allocate(sizeof *node);
    tensor->node = &node->shown;
    node->owner = *tensor;
}

Tensor Tensor_zeros(TensorShape shape, bool requires_grad) {
    int count = TensorShape_numel(shape);
    FloatBuffer *data = cten_allocate(sizeof *data + (size_t)count * sizeof(float));
    data->numel = count;
    Tensor tensor = cten_reshaped((Tensor){.data = data}, shape);
    if (requires_grad)
        cten_add_node(&tensor);
    return tensor;
}

Tensor Tensor_ones(TensorShape shape, bool requires_grad) {
    Tensor tensor = Tensor_zeros(shape, requires_grad);
    for (int i = 0; i < tensor.data->numel; i++)
        tensor.data->flex[i] = 1;
    return tensor;
}

/* From rand(), since programs seed it with srand. */
static Tensor uniform(TensorShape shape, bool requires_grad, double bound) {
    Tensor tensor = Tensor_zeros(shape, requires_grad);
    for (int i = 0; i < tensor.data->numel; i++)
        tensor.data->flex[i] = (float)(bound * (2.0 * rand() / RAND_MAX - 1));
    return tensor;
}

Tensor Tensor_new(TensorShape shape, bool requires_grad) {
    return uniform(shape, requires_grad, 1);
}

Tensor Glorot_init(TensorShape shape, bool requires_grad) {
    return uniform(shape, requires_grad, sqrt(6 / fmax((double)shape[0] + shape[1], 1)));
}

Tensor Tensor_detach(Tensor self) {
    self.node = NULL;
    return self;
}

Tensor Tensor_unsqueeze(Tensor self, int dim) {
    int axes = TensorShape_dim(self.shape);
    cten_assert(dim >= 0 && dim <= axes && axes < CTEN_AXES,
                "Tensor_unsqueeze: cannot add axis %d to a tensor of %d axes", dim, axes);
    TensorShape shape = {0};
    for (int axis = 0; axis <= axes; axis++)
        shape[axis] = axis == dim ? 1 : self.shape[axis - (axis > dim)];
    return cten_reshaped(self, shape);
}

static float *element(const char *call, Tensor self, const int index[CTEN_AXES]) {
    cten_assert(self.data, "%s: the tensor has no data", call);
    int offset = 0, axes = TensorShape_dim(self.shape);
    for (int axis = 0; axis < CTEN_AXES; axis++) {
        int size = axis < axes ? self.shape[axis] : 1;
        cten_assert(index[axis] >= 0 && index[axis] < size,
                    "%s: index %d is outside axis %d, of size %d", call, index[axis], axis, size);
        offset = offset * size + index[axis];
    }
    return &self.data->flex[offset];
}

float Tensor_get(Tensor self, int i, int j, int k, int l) {
    return *element(__func__, self, (int[]){i, j, k, l});
}

void Tensor_set(Tensor self, int i, int j, int k, int l, float value) {
    *element(__func__, self, (int[]){i, j, k, l}) = value;
}

static void print_tensor(Tensor self) {
    if (!self.data) {
        fputs("Tensor()", stdout);
        return;
    }
    fputs("Tensor([", stdout);
    for (int i = 0; i < self.data->numel; i++)
        printf("%s%.4f", i ? ", " : "", self.data->flex[i]);
    fputs("], shape=(", stdout);
    for (int axis = 0; axis < TensorShape_dim(self.shape); axis++)
        printf("%s%d", axis ? ", " : "", self.shape[axis]);
    putchar(')');
    if (self.node) {
        printf(", grad_fn=<%s>, grad=", self.node->name ? self.node->name : "none");
        print_tensor(Tensor_detach(self.node->grad));
    }
    putchar(')');
}

void Tensor_print(Tensor self) {
    print_tensor(self);
    putchar('\n');
}
