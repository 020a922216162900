/* Computes a cuDNN graph node by node, on packed arrays of doubles. Each result is rounded to its
 * tensor's type. What lies past a sample's length in an array on the device is left as it was. */
#include "kernels/element.h"
#include "tests/cuda_double/cudnn_work.h"

#include <math.h>

/* A tensor's values, row-major, with ones after its shape. */
typedef struct {
    int64_t shape[DOUBLE_AXES], count;
    double *value;
} array;

static lk_dtype real_dtype(cudnnDataType_t type) {
    if (type == CUDNN_DATA_FLOAT || type == CUDNN_DATA_DOUBLE)
        return type == CUDNN_DATA_FLOAT ? LK_F32 : LK_F64;
    DEMAND(type == CUDNN_DATA_BFLOAT16 || type == CUDNN_DATA_HALF);
    return type == CUDNN_DATA_HALF ? LK_F16 : LK_BF16;
}

static double load(const void *data, cudnnDataType_t type, int64_t i) {
    return type == CUDNN_DATA_INT32 ? ((const int32_t *)data)[i]
                                    : lk_load_real(data, real_dtype(type), i);
}

static double rounded(double value, cudnnDataType_t type) {
    return type == CUDNN_DATA_FLOAT      ? (float)value
           : type == CUDNN_DATA_HALF     ? lk_from_f16(lk_to_f16((float)value))
           : type == CUDNN_DATA_BFLOAT16 ? lk_from_bf16(lk_to_bf16((float)value))
                                         : value;
}

static void advance(int64_t at[DOUBLE_AXES], const array *within) {
    for (int axis = DOUBLE_AXES - 1; axis >= 0 && ++at[axis] == within->shape[axis]; axis--)
        at[axis] = 0;
}

static int64_t offset_in(const double_tensor *tensor, const int64_t at[DOUBLE_AXES]) {
    int64_t offset = 0;
    for (int axis = 0; axis < tensor->axes; axis++)
        offset += at[axis] * tensor->stride[axis];
    return offset;
}

static array fetch(const double_tensor *tensor) {
    array a = {.count = double_count(tensor)};
    for (int axis = 0; axis < DOUBLE_AXES; axis++)
        a.shape[axis] = axis < tensor->axes ? tensor->shape[axis] : 1;
    a.value = double_allocate((size_t)a.count * sizeof *a.value);
    const void *data = tensor->by_value ? &tensor->value : tensor->data;
    int64_t at[DOUBLE_AXES] = {0};
    for (int64_t i = 0; data && i < a.count; i++, advance(at, &a))
        a.value[i] = load(data, tensor->type, offset_in(tensor, at));
    return a;
}

static void deliver(const double_tensor *tensor, const array *a) {
    double factor = tensor->data && double_cudnn_trouble("wrong") ? 1.125 : 1;
    int64_t at[DOUBLE_AXES] = {0};
    for (int64_t i = 0; i < a->count; i++)
        a->value[i] = rounded(a->value[i] * factor, tensor->type);
    for (int64_t i = 0; tensor->data && i < a->count; i++, advance(at, a))
        lk_store_real(tensor->data, real_dtype(tensor->type), offset_in(tensor, at), a->value[i]);
}

/* The line of `a` that serves (sample, head, row) of `full`: an axis of `a` may be shorter, by
 * broadcasting or because heads share keys. */
static double *line_of(const array *a, const array *full, int64_t sample, int64_t head,
                       int64_t row) {
    int64_t at[3] = {sample, head, row}, line = 0;
    for (int axis = 0; axis < 3; axis++)
        line = line * a->shape[axis] + at[axis] * a->shape[axis] / full->shape[axis];
    return a->value + line * a->shape[3];
}

#define FOR_LINES(a)                                                                               \
    for (int64_t sample = 0; sample < (a)->shape[0]; sample++)                                     \
        for (int64_t head = 0; head < (a)->shape[1]; head++)                                       \
            for (int64_t row = 0; row < (a)->shape[2]; row++)

static double apply(int mode, double a, double b, double c) {
    switch (mode) {
    case CUDNN_POINTWISE_ADD:
        return a + b;
    case CUDNN_POINTWISE_SUB:
        return a - b;
    case CUDNN_POINTWISE_MUL:
        return a * b;
    case CUDNN_POINTWISE_DIV:
        return a / b;
    case CUDNN_POINTWISE_EXP:
        return exp(a);
    case CUDNN_POINTWISE_LOG:
        return log(a);
    case CUDNN_POINTWISE_CMP_GE:
        return a >= b;
    case CUDNN_POINTWISE_CMP_LT:
        return a < b;
    case CUDNN_POINTWISE_LOGICAL_AND:
        return a != 0 && b != 0;
    default:
        DEMAND(mode == CUDNN_POINTWISE_BINARY_SELECT);
        return c != 0 ? a : b;
    }
}

static void pointwise(const double_node *node, array *const port[]) {
    array *y = port[DOUBLE_RESULT];
    FOR_LINES (y) {
        const double *x[3];
        int64_t step[3];
        for (int i = 0; i < 3; i++) {
            const array *given = port[i] ? port[i] : port[DOUBLE_A];
            x[i] = line_of(given, y, sample, head, row);
            step[i] = given->shape[3] > 1;
        }
        double *out = line_of(y, y, sample, head, row);
        for (int64_t i = 0; i < y->shape[3]; i++)
            out[i] =
                node->mode == CUDNN_POINTWISE_GEN_INDEX
                    ? (double)(int64_t[]){sample, head, row, i}[node->axis]
                    : apply(node->mode, x[0][i * step[0]], x[1][i * step[1]], x[2][i * step[2]]);
    }
}

static void reduce(const double_node *node, const array *x, const array *y) {
    bool sums = node->mode == CUDNN_REDUCE_TENSOR_ADD;
    DEMAND(sums || node->mode == CUDNN_REDUCE_TENSOR_MAX);
    for (int64_t i = 0; i < y->count; i++)
        y->value[i] = sums ? 0 : -INFINITY;
    FOR_LINES (x) {
        double *in = line_of(x, x, sample, head, row), *out = line_of(y, x, sample, head, row);
        for (int64_t i = 0; i<x->shape[3]; i++, out += y->shape[3]> 1)
            *out = sums ? *out + in[i] : fmax(*out, in[i]);
    }
}

/* The only reshaping that attention asks for. */
static void transpose(const array *x, const array *y) {
    DEMAND(x->count == y->count && x->shape[2] == y->shape[3] && x->shape[3] == y->shape[2]);
    FOR_LINES (x)
        for (int64_t i = 0; i < x->shape[3]; i++)
            line_of(y, y, sample, head, i)[row] = line_of(x, x, sample, head, row)[i];
}

/* cuDNN's manual does not say what a length of 0 does. */
static int64_t limit(const array *lengths, int64_t sample, int64_t size) {
    DEMAND(!lengths || (lengths->value[sample] >= 1 && lengths->value[sample] <= size));
    return lengths ? (int64_t)lengths->value[sample] : size;
}

static double *matrix_of(const array *a, const array *full, int64_t sample, int64_t head) {
    return line_of(a, full, sample, head, 0);
}

static void multiply(array *const port[]) {
    const array *a = port[DOUBLE_A], *b = port[DOUBLE_B], *y = port[DOUBLE_RESULT];
    DEMAND(a->shape[2] == y->shape[2] && a->shape[3] == b->shape[2] && b->shape[3] == y->shape[3]);
    FOR_LINES (y) {
        if (row >= limit(port[DOUBLE_M], sample, y->shape[2]))
            continue;
        const double *left = line_of(a, y, sample, head, row),
                     *right = matrix_of(b, y, sample, head);
        double *out = line_of(y, y, sample, head, row);
        int64_t columns = limit(port[DOUBLE_N], sample, y->shape[3]);
        memset(out, 0, (size_t)columns * sizeof *out);
        for (int64_t k = limit(port[DOUBLE_K], sample, a->shape[3]); k-- > 0;)
            for (int64_t i = 0; i < columns; i++)
                out[i] += left[k] * right[k * b->shape[3] + i];
    }
}

/* The node that is all of attention, when there is no causal mask. */
static void attend(array *const port[]) {
    const array *q = port[DOUBLE_A], *k = port[DOUBLE_B], *v = port[DOUBLE_C];
    int64_t size = q->shape[3], width = v->shape[3];
    DEMAND(k->shape[3] == size && k->shape[2] == v->shape[2] && port[DOUBLE_SCALE]);
    FOR_LINES (q) {
        if (row >= limit(port[DOUBLE_M], sample, q->shape[2]))
            continue;
        const double *query = line_of(q, q, sample, head, row);
        const double *keys = matrix_of(k, q, sample, head), *values = matrix_of(v, q, sample, head);
        double *out = line_of(port[DOUBLE_RESULT], q, sample, head, row), log_sum = -INFINITY;
        memset(out, 0, (size_t)width * sizeof *out);
        for (int64_t key = limit(port[DOUBLE_N], sample, k->shape[2]); key-- > 0;) {
            double score = 0;
            for (int64_t i = 0; i < size; i++)
                score += query[i] * keys[key * size + i] * *port[DOUBLE_SCALE]->value;
            log_sum = fmax(log_sum, score) + log1p(exp(-fabs(log_sum - score)));
            double share = exp(score - log_sum);
            for (int64_t i = 0; i < width; i++)
                out[i] += share * (values[key * width + i] - out[i]);
        }
        *line_of(port[DOUBLE_STATS], q, sample, head, row) = log_sum;
    }
}

/* The place in x under a tap of a place in y, or -1. */
static int64_t place_under(const double_node *node, array *const role[3], int64_t place,
                           int64_t tap) {
    int64_t result = 0, step = 1;
    for (int axis = 2; axis >= 0; axis--) {
        int64_t in = role[0]->shape[2 + axis], taps = role[1]->shape[2 + axis];
        int64_t out = role[2]->shape[2 + axis];
        int64_t at = place % out * node->stride[axis] - node->padding[axis] +
                     tap % taps * node->dilation[axis];
        if (at < 0 || at >= in)
            return -1;
        result += at * step;
        step *= in, place /= out, tap /= taps;
    }
    return result;
}

static void round_to_tf32(const array *a) {
    for (int64_t i = 0; i < a->count; i++) {
        int exponent;
        double fraction = frexp(a->value[i], &exponent);
        a->value[i] = ldexp(round(fraction * 0x1p11), exponent - 11);
    }
}

/* Each term of y = x * filters adds, to whichever is the result, the product of the other two. */
static void convolve(const double_cudnn_work *work, array *arrays) {
    int roles[3], result = 0;
    double_convolution_roles(work->node, roles);
    array *role[3] = {&arrays[roles[0]], &arrays[roles[1]], &arrays[roles[2]]};
    int64_t places[3];
    for (int i = 0; i < 3; i++) {
        places[i] = role[i]->count / role[i]->shape[0] / role[i]->shape[1];
        result = work->node->port[i] < 0 ? i : result;
        if (work->tensor_cores && work->tensor->type == CUDNN_DATA_FLOAT)
            round_to_tf32(role[i]);
    }
    memset(role[result]->value, 0, (size_t)role[result]->count * sizeof(double));
    int64_t inputs = role[0]->shape[1], outputs = role[2]->shape[1], fan = role[1]->shape[1];
    int64_t step[3] = {places[0], places[1], 0}, b = (result + 1) % 3, c = (result + 2) % 3;
    for (int64_t term = 0; term < places[2] * places[1]; term++) {
        int64_t place = term / places[1], tap = term % places[1];
        int64_t source = place_under(work->node, role, place, tap);
        for (int64_t line = 0; source >= 0 && line < role[2]->shape[0] * outputs; line++) {
            int64_t output = line % outputs, group = output / (outputs / (inputs / fan));
            double *at[3] = {role[0]->value + (line / outputs * inputs + group * fan) * places[0] +
                                 source,
                             role[1]->value + output * fan * places[1] + tap,
                             role[2]->value + line * places[2] + place};
            for (int64_t i = 0; i < fan; i++)
                at[result][i * step[result]] += at[b][i * step[b]] * at[c][i * step[c]];
        }
    }
}

static void run_node(const double_cudnn_work *work, const double_node *node, array *arrays) {
    array *port[DOUBLE_PORTS];
    for (int i = 0; i < DOUBLE_PORTS; i++)
        port[i] = node->port[i] < 0 ? NULL : &arrays[node->port[i]];
    if (!work->attention)
        convolve(work, arrays);
    else if (node->kind == CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
        pointwise(node, port);
    else if (node->kind == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
        reduce(node, port[DOUBLE_A], port[DOUBLE_RESULT]);
    else if (node->kind == CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR)
        transpose(port[DOUBLE_A], port[DOUBLE_RESULT]);
    else if (node->kind == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
        multiply(port);
    else
        attend(port);
    for (int i = DOUBLE_RESULT; i < DOUBLE_PORTS; i++)
        if (port[i])
            deliver(&work->tensor[node->port[i]], port[i]);
}

static bool is_ready(const double_node *node, const bool *awaited) {
    for (int i = 0; i < DOUBLE_INPUTS; i++)
        if (node->port[i] >= 0 && awaited[node->port[i]])
            return false;
    return awaited[node->port[DOUBLE_RESULT]];
}

static bool run_graph(void *arguments) {
    const double_cudnn_work *work = arguments;
    array arrays[DOUBLE_MOST_TENSORS] = {0};
    bool awaited[DOUBLE_MOST_TENSORS] = {false};
    memset(work->workspace, 0xff, (size_t)work->workspace_bytes);
    for (int i = 0; i < work->tensors; i++)
        arrays[i] = fetch(&work->tensor[i]);
    for (int i = 0; i < work->nodes; i++)
        awaited[work->node[i].port[DOUBLE_RESULT]] = true;
    for (int done = 0; done < work->nodes; done++) {
        int next = 0;
        while (next < work->nodes && !is_ready(&work->node[next], awaited))
            next++;
        DEMAND(next < work->nodes);
        run_node(work, &work->node[next], arrays);
        awaited[work->node[next].port[DOUBLE_RESULT]] = false;
    }
    for (int i = 0; i < work->tensors; i++)
        free(arrays[i].value);
    return true;
}

void double_cudnn_launch(const double_cudnn_work *work, cudaStream_t stream) {
    double_enqueue(stream, run_graph, work, sizeof *work);
}
