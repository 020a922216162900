/* Matrix products. One with a matrix of weights is a linear layer, which takes in the bias, the
 * residual sum and the activation that follow it. */
#include "src/onnx/operator.h"
#include "src/ops/linear.h"

#include <ctype.h>

/* `weight` is [outputs, inputs]. */
static lk_tensor *linear(lk_onnx_call *c, lk_tensor *x, lk_tensor *weight, lk_tensor *bias) {
    lk_shape shape = lk_shape_of(x);
    if (!weight || shape.ndim == 0)
        return NULL;
    shape.size[shape.ndim - 1] = weight->shape.size[0];
    if (bias == LK_NONE)
        bias = lk_onnx_take_vector(c, "Add", weight->shape.size[0]);
    lk_tensor *residual = lk_onnx_take_residual(c, shape);
    /* A model file is recorded in evaluation, and must run on any device. */
    bool takes_erf = c->device->backend->host_memory && !lk_is_eval();
    lk_activation activation = lk_onnx_take_activation(c, takes_erf ? LK_GELU_ERF : LK_GELU);
    const lk_layer *layer = c->node->layer;
    if (layer) { /* which may have an adapter */
        lk_layer whole = *layer;
        whole.tensor[LK_LINEAR_BIAS] = bias;
        return whole.forward(&whole, x, residual, activation);
    }
    return lk_linear_residual(x, weight, bias, residual, activation);
}

static bool is_linear(const lk_onnx_call *c) {
    const lk_tensor *x = c->x[0], *weight = c->x[1];
    return x->shape.ndim > 0 && weight->shape.ndim == 2 && lk_count(weight) > 0 &&
           lk_dtype_is_float(x->dtype) && lk_dtype_is_float(weight->dtype);
}

/* Exporters transpose a layer's weight on its way to the product, which this undoes. */
static lk_tensor *transposed_weight(lk_onnx_call *c) {
    const lk_onnx_node *maker = c->node->input[1]->producer;
    lk_onnx_value *stored = lk_onnx_transposed_parameter(maker);
    return stored ? lk_onnx_on_device(c, stored) : lk_transpose(c->x[1], 0, 1);
}

lk_tensor *lk_onnx_matmul(lk_onnx_call *c) {
    if (!is_linear(c) || lk_size(c->x[0], -1) != lk_size(c->x[1], 0))
        return lk_matmul(c->x[0], c->x[1]);
    return linear(c, c->x[0], transposed_weight(c), LK_NONE);
}

lk_tensor *lk_onnx_gemm(lk_onnx_call *c) {
    if (c->x[0]->shape.ndim != 2 || c->x[1]->shape.ndim != 2)
        return lk_onnx_fail(c, "%s and %s are not both matrices",
                            lk_shape_text(c->x[0]->shape).text, lk_shape_text(c->x[1]->shape).text);
    double alpha = lk_onnx_number(c, "alpha", 1), beta = lk_onnx_number(c, "beta", 1);
    lk_tensor *x = lk_onnx_integer(c, "transA", 0) ? lk_transpose(c->x[0], 0, 1) : c->x[0];
    lk_tensor *weight = lk_onnx_integer(c, "transB", 0) ? c->x[1] : transposed_weight(c);
    lk_tensor *bias = c->x[2];
    if (is_linear(c) && alpha == 1 &&
        (bias == LK_NONE ||
         (beta == 1 && lk_shape_equal(bias->shape, LK_SHAPE(lk_size(weight, 0))))))
        return linear(c, x, weight, bias);
    lk_tensor *y = lk_mul_scalar(lk_matmul(x, lk_transpose(weight, 0, 1)), alpha);
    return bias == LK_NONE ? y : lk_add(y, lk_mul_scalar(bias, beta));
}

/* A tensor of an Einsum, with a letter for each axis. The axes of "..." get digits, counted down
 * to the last. */
typedef struct {
    lk_tensor *tensor;
    char label[LK_MAX_AXES + 1];
} term;

enum { MOST_TERMS = 16 };

/* Takes the labels of a tensor of `ndim` axes off the equation. */
static bool read_labels(const char **text, int ndim, char *label) {
    size_t length = strcspn(*text, ",-");
    int letters = 0, count = 0;
    for (size_t i = 0; i < length; i++)
        letters += isalpha((unsigned char)(*text)[i]) != 0;
    for (const char *end = *text + length; *text < end && letters <= ndim; ++*text) {
        if (strncmp(*text, "...", 3) == 0) {
            for (int left = ndim - letters; left > 0 && count < ndim; left--)
                label[count++] = (char)('0' + left);
            *text += 2;
        } else if (isalpha((unsigned char)**text) && count < ndim) {
            label[count++] = **text;
        } else if (**text != ' ') {
            return false;
        }
    }
    label[count] = 0;
    return count == ndim && letters <= ndim;
}

/* The list has room, and zeros behind its end. */
static void append(char *labels, char label) {
    labels[strlen(labels)] = label;
}

static int place_of(const term *t, char label) {
    const char *found = strchr(t->label, label);
    return found ? (int)(found - t->label) : -1;
}

/* Takes the diagonal where a label repeats, and sums over those that are not in `needed`. */
static term simplified(lk_onnx_call *c, term t, const char *needed) {
    for (int axis = (int)strlen(t.label) - 1; t.tensor && axis >= 0; axis--) {
        int first = place_of(&t, t.label[axis]), last = t.tensor->shape.ndim - 1;
        if (first == axis && strchr(needed, t.label[axis]))
            continue;
        if (first < axis) {
            lk_tensor *places = lk_onnx_count(c, 0, 1, t.tensor->shape.size[axis]);
            lk_tensor *same =
                lk_equal(lk_onnx_trail(places, last - first), lk_onnx_trail(places, last - axis));
            t.tensor = lk_where(same, t.tensor, lk_onnx_like(c, t.tensor, 0));
        }
        t.tensor = lk_sum_axis(t.tensor, axis);
        memmove(t.label + axis, t.label + axis + 1, strlen(t.label + axis));
    }
    return t;
}

/* `labels` are the term's own, in another order. */
static lk_tensor *ordered(const term *t, const char *labels) {
    int axes[LK_MAX_AXES] = {0};
    for (int i = 0; labels[i]; i++)
        axes[i] = place_of(t, labels[i]);
    return lk_permute(t->tensor, axes);
}

/* As [the axes of `batch`..., all of `rows`, all of `columns`]. */
static lk_tensor *as_matrices(const term *t, const char *batch, const char *rows,
                              const char *columns) {
    char labels[4 * LK_MAX_AXES];
    snprintf(labels, sizeof labels, "%s%s%s", batch, rows, columns);
    lk_tensor *x = ordered(t, labels);
    lk_shape all = lk_shape_of(x), shape = all;
    int first = (int)strlen(batch), middle = first + (int)strlen(rows);
    shape.ndim = first + 2;
    shape.size[first] = lk_onnx_span(all, first, middle);
    shape.size[first + 1] = lk_onnx_span(all, middle, all.ndim);
    return lk_reshape(x, shape);
}

/* Every label of either is in the other, or in `needed`. */
static term contracted(lk_onnx_call *c, term a, term b, const char *needed) {
    enum { BATCH, LEFT, RIGHT, SUMMED, GROUPS };
    char group[GROUPS][LK_MAX_AXES + 1] = {""};
    for (const char *l = a.label; *l; l++)
        append(group[place_of(&b, *l) < 0 ? LEFT : strchr(needed, *l) ? BATCH : SUMMED], *l);
    for (const char *l = b.label; *l; l++)
        if (place_of(&a, *l) < 0)
            append(group[RIGHT], *l);
    term result = {0};
    int batch = (int)strlen(group[BATCH]);
    if (batch + 2 > LK_MAX_AXES || snprintf(result.label, sizeof result.label, "%s%s%s",
                                            group[BATCH], group[LEFT], group[RIGHT]) > LK_MAX_AXES)
        return (term){.tensor = lk_onnx_fail(c, "it needs more than %d axes", LK_MAX_AXES)};
    lk_tensor *y = lk_matmul(as_matrices(&a, group[BATCH], group[LEFT], group[SUMMED]),
                             as_matrices(&b, group[BATCH], group[SUMMED], group[RIGHT]));
    lk_shape shape = lk_shape_of(y);
    for (shape.ndim = batch; y && result.label[shape.ndim]; shape.ndim++) {
        const term *owner = place_of(&a, result.label[shape.ndim]) < 0 ? &b : &a;
        shape.size[shape.ndim] = lk_size(owner->tensor, place_of(owner, result.label[shape.ndim]));
    }
    result.tensor = lk_reshape(y, shape);
    return result;
}

/* Without an arrow, the result has the axes of "..." and then the letters that occur once. */
static bool read_result(const char *text, const char *all, char *label) {
    int dots = 0, count = 0;
    for (const char *l = all; *l; l++)
        dots = isdigit(*l) && *l - '0' > dots ? *l - '0' : dots;
    char implied[64] = "...";
    for (char l = 'A'; !*text && l <= 'z'; l++)
        if (strchr(all, l) && strchr(all, l) == strrchr(all, l))
            append(implied, l);
    if (*text && strncmp(text, "->", 2) != 0)
        return false;
    text = *text ? text + 2 : implied;
    for (const char *l = text; *l; l++)
        count += isalpha((unsigned char)*l) != 0;
    count += strstr(text, "...") ? dots : 0;
    bool valid = count <= LK_MAX_AXES && read_labels(&text, count, label) && !*text;
    for (const char *l = label; valid && *l; l++)
        valid = strchr(all, *l) && !strchr(l + 1, *l);
    return valid;
}

lk_tensor *lk_onnx_einsum(lk_onnx_call *c) {
    const lk_onnx_attribute *equation = lk_onnx_find_attribute(c->node->source, "equation");
    const char *text = equation && equation->text ? equation->text : "?";
    int count = c->node->inputs;
    term terms[MOST_TERMS];
    /* The labels of the terms, and behind them those of the result. */
    char all[(MOST_TERMS + 1) * LK_MAX_AXES + 1] = "", result[LK_MAX_AXES + 1];
    char *end = all;
    bool valid = count <= MOST_TERMS;
    const char *rest = text;
    for (int i = 0; valid && i < count; i++) {
        terms[i].tensor = c->x[i];
        valid =
            (i == 0 || *rest++ == ',') && read_labels(&rest, c->x[i]->shape.ndim, terms[i].label);
        end = valid ? stpcpy(end, terms[i].label) : end;
    }
    if (!valid || !read_result(rest, all, result))
        return lk_onnx_fail(c, "the equation '%.100s' does not fit its %d inputs", text, count);
    stpcpy(end, result);
    const char *later = all + strlen(terms[0].label);
    term sum = simplified(c, terms[0], later);
    for (int i = 1; sum.tensor && i < count; i++) {
        later += strlen(terms[i].label);
        char needed[sizeof all + LK_MAX_AXES];
        snprintf(needed, sizeof needed, "%s%s", sum.label, later);
        term next = simplified(c, terms[i], needed);
        sum = next.tensor ? contracted(c, sum, next, later) : next;
    }
    return sum.tensor ? ordered(&sum, result) : NULL;
}
