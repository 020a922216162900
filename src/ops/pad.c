/* Padding. The margins are copied from the result itself, an axis at a time, so the corners come
 * out right and no kernel of its own is needed. */
#include "lockstep/vision.h"
#include "src/ops/common.h"

/* The integer attributes. The margins are those of the last AXES axes. number: the constant. */
enum { MOST_AXES = 7 };
enum { MODE, AXES, BEFORE, AFTER = BEFORE + MOST_AXES };
enum { MOST_REFLECTED = 1 << 16 }; /* each takes a launch */

typedef struct {
    lk_pad_mode mode;
    lk_shape inner, padded;
    int64_t before[LK_MAX_AXES];
} padding;

static lk_status check_margin(const padding *p, int axis, int64_t margin) {
    static const char *const names[] = {"constant", "periodic", "reflecting", "edge"};
    int64_t size = p->inner.size[axis];
    int64_t most = p->mode == LK_PAD_PERIODIC  ? size
                   : p->mode == LK_PAD_REFLECT ? lk_min64(lk_max64(size - 1, 0), MOST_REFLECTED)
                   : p->mode == LK_PAD_EDGE && size == 0 ? 0
                                                         : INT32_MAX;
    if (margin >= 0 && margin <= most)
        return LK_OK;
    return lk_fail(LK_BAD_INPUT, "lk_pad: axis %d of %s takes %s padding of 0 to %lld, not %lld",
                   axis, lk_shape_text(p->inner).text, names[p->mode], (long long)most,
                   (long long)margin);
}

/* `shape` is the padded one if `folds`. */
static lk_status plan(const lk_node *node, lk_shape shape, bool folds, padding *p) {
    const int64_t *given = node->attributes.integer;
    *p = (padding){(lk_pad_mode)given[MODE], shape, shape, {0}};
    if (given[MODE] < LK_PAD_CONSTANT || given[MODE] > LK_PAD_EDGE)
        return lk_fail(LK_BAD_INPUT, "lk_pad: %lld is no mode", (long long)given[MODE]);
    if (given[AXES] < 0 || given[AXES] > shape.ndim || given[AXES] > MOST_AXES)
        return lk_fail(LK_BAD_INPUT, "lk_pad: cannot pad %lld axes of %s", (long long)given[AXES],
                       lk_shape_text(shape).text);
    for (int i = 0, axis = shape.ndim - (int)given[AXES]; axis < shape.ndim; i++, axis++) {
        LK_TRY(check_margin(p, axis, given[BEFORE + i]));
        LK_TRY(check_margin(p, axis, given[AFTER + i]));
        p->before[axis] = given[BEFORE + i];
        if (folds)
            p->inner.size[axis] -= given[BEFORE + i] + given[AFTER + i];
        else
            p->padded.size[axis] += given[BEFORE + i] + given[AFTER + i];
    }
    return LK_OK;
}

/* A padded tensor without the margins of the axes from `first` on. */
static lk_tensor *trimmed(const padding *p, lk_tensor *y, int first) {
    for (int axis = first; axis < p->inner.ndim; axis++)
        y = lk_slice(y, axis, p->before[axis], p->before[axis] + p->inner.size[axis]);
    return y;
}

/* `count` elements of a margin from `at` on repeat `sources` inner ones from `from` on. Both places
 * count from the first inner element. */
typedef struct {
    int64_t at, count, from, sources;
} stretch;

static stretch stretch_at(const padding *p, int axis, int64_t at) {
    int64_t size = p->inner.size[axis];
    int64_t left = at < 0 ? -at : p->padded.size[axis] - p->before[axis] - at;
    if (p->mode == LK_PAD_PERIODIC)
        return (stretch){at, left, at < 0 ? size + at : 0, left};
    if (p->mode == LK_PAD_REFLECT) /* strides cannot be negative */
        return (stretch){at, 1, at < 0 ? -at : 2 * (size - 1) - at, 1};
    return (stretch){at, left, at < 0 ? 0 : size - 1, 1};
}

/* Fills the margins of one axis, or if `folds` adds them to what they repeat. */
static lk_status visit_margins(const padding *p, lk_tensor *y, int axis, bool folds, double value) {
    int64_t before = p->before[axis], size = p->inner.size[axis];
    y = trimmed(p, y, axis + 1);
    for (int64_t at = -before; before + at < p->padded.size[axis];) {
        if (at == 0 && size > 0) {
            at = size;
            continue;
        }
        stretch s = stretch_at(p, axis, at);
        lk_tensor *margin = lk_slice(y, axis, before + s.at, before + s.at + s.count);
        at += s.count;
        if (p->mode == LK_PAD_CONSTANT) {
            LK_TRY(lk_fill(margin, value));
            continue;
        }
        lk_tensor *source = lk_slice(y, axis, before + s.from, before + s.from + s.sources);
        LK_TRY(folds ? lk_accumulate(source, lk_sum_to_shape(margin, lk_shape_of(source)), 1)
                     : lk_copy(margin, source));
    }
    return LK_OK;
}

static lk_tensor *padded(const lk_node *node, lk_tensor *x, double value) {
    padding p;
    if (plan(node, x->shape, false, &p) != LK_OK)
        return NULL;
    int order[LK_MAX_AXES];
    lk_axis_order(x, order);
    lk_tensor *y = lk_new_ordered(x->device, p.padded, x->dtype, order);
    lk_status status = lk_copy(trimmed(&p, y, 0), x);
    for (int axis = 0; status == LK_OK && axis < p.inner.ndim; axis++)
        status = visit_margins(&p, y, axis, false, value);
    return status == LK_OK ? y : NULL;
}

/* The transpose of padding. */
static lk_tensor *folded(const lk_node *node, lk_tensor *y) {
    padding p;
    if (plan(node, y->shape, true, &p) != LK_OK)
        return NULL;
    if (p.mode == LK_PAD_CONSTANT)
        return trimmed(&p, y, 0);
    y = lk_mapped(LK_FORMULA_copy, y->dtype, y, LK_NONE, 0);
    for (int axis = p.inner.ndim - 1; axis >= 0; axis--)
        if (visit_margins(&p, y, axis, true, 0) != LK_OK)
            return NULL;
    return trimmed(&p, y, 0);
}

static lk_tensor *fold_forward(lk_node *node) {
    return folded(node, node->input[0]);
}

static lk_status fold_backward(lk_node *node, lk_tensor *grad) {
    return lk_add_grad(node->input[0], padded(node, grad, 0));
}

LK_OP(fold_op) = {.name = "pad_grad",
                  .forward = fold_forward,
                  .backward = fold_backward,
                  .inputs = 1,
                  .factors = 1};

static lk_tensor *pad_forward(lk_node *node) {
    return padded(node, node->input[0], node->attributes.number[0]);
}

static lk_status pad_backward(lk_node *node, lk_tensor *grad) {
    return lk_add_grad(node->input[0], folded(node, grad));
}

/* A constant keeps padding itself from being linear. */
static lk_tensor *pad_derivative(const lk_node *node, lk_tensor *result, lk_tensor *grad,
                                 int input) {
    (void)result, (void)input;
    return LK_APPLY(&fold_op, &node->attributes, grad);
}

LK_OP(pad_op) = {.name = "pad",
                 .forward = pad_forward,
                 .backward = pad_backward,
                 .inputs = 1,
                 .derivative = pad_derivative};

lk_tensor *lk_pad(lk_tensor *x, lk_shape before, lk_shape after, lk_pad_mode mode, double value) {
    if (before.ndim != after.ndim)
        return LK_FAIL_NULL(LK_BAD_INPUT, "lk_pad: the margins %s and %s differ in length",
                            lk_shape_text(before).text, lk_shape_text(after).text);
    lk_attributes attributes = {.integer = {mode, before.ndim}, .number = {value}};
    for (int i = 0; i < before.ndim && i < MOST_AXES; i++) {
        attributes.integer[BEFORE + i] = before.size[i];
        attributes.integer[AFTER + i] = after.size[i];
    }
    return LK_APPLY(&pad_op, &attributes, x);
}
