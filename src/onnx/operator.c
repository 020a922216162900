/* The table of operators, and the helpers of their functions. */
#include "src/onnx/operator.h"

#include "src/core/program.h"
#include "src/ops/count.h"
#include "src/ops/linear.h"

#include <ctype.h>
#include <stdarg.h>

enum { MOST_TABLE_VALUES = 1 << 24 };

static const lk_onnx_operator operators[] = {
#define OPERATOR(op, call, in, out, names) {#op, in, out, names, .function = lk_onnx_##call},
#define UNARY(op, call) {#op, "x", "1", "", lk_onnx_unary, .unary = (call)},
#define BINARY(op, call, out) {#op, "xx", out, "", lk_onnx_binary, .binary = (call)},
#include "src/onnx/operators.def"
};

const lk_onnx_operator *lk_onnx_find_operator(const char *name) {
    for (size_t i = 0; i < LK_LENGTH(operators); i++)
        if (strcmp(operators[i].name, name) == 0)
            return &operators[i];
    return NULL;
}

char lk_onnx_input_kind(const lk_onnx_operator *op, int index) {
    if (strchr(op->inputs, '*'))
        return op->inputs[0];
    return (char)((size_t)index < strlen(op->inputs) ? tolower(op->inputs[index]) : 0);
}

int lk_onnx_find_word(const char *list, const char *word) {
    for (int place = 0; *list; place++) {
        size_t length = strcspn(list, " ");
        if (strncmp(list, word, length) == 0 && !word[length])
            return place;
        list += length + (list[length] == ' ');
    }
    return -1;
}

void *lk_onnx_fail(lk_onnx_call *c, const char *format, ...) {
    if (c->status != LK_OK)
        return NULL;
    c->status = LK_BAD_INPUT;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(c->message, sizeof c->message, format, arguments);
    va_end(arguments);
    return NULL;
}

lk_tensor *lk_onnx_check(lk_onnx_call *c, lk_tensor *tensor) {
    if (!tensor && c->status == LK_OK) {
        lk_status status = lk_null_argument();
        lk_onnx_fail(c, "%s", lk_error());
        c->status = status;
    }
    return tensor;
}

int64_t lk_onnx_integer(lk_onnx_call *c, const char *name, int64_t usual) {
    const lk_onnx_attribute *a = lk_onnx_find_attribute(c->node->source, name);
    if (a && (!a->integers || a->count != 1))
        lk_onnx_fail(c, "the attribute %s must be one integer", name);
    return lk_onnx_setting(c->node, name, usual);
}

double lk_onnx_number(lk_onnx_call *c, const char *name, double usual) {
    const lk_onnx_attribute *a = lk_onnx_find_attribute(c->node->source, name);
    if (a && a->numbers && a->count == 1)
        return a->numbers[0];
    if (a)
        lk_onnx_fail(c, "the attribute %s must be one float", name);
    return usual;
}

int lk_onnx_choice(lk_onnx_call *c, const char *name, const char *words) {
    const lk_onnx_attribute *a = lk_onnx_find_attribute(c->node->source, name);
    int place = !a ? 0 : a->text ? lk_onnx_find_word(words, a->text) : -1;
    if (place >= 0)
        return place;
    lk_onnx_fail(c, "%s is '%.60s', and must be one of: %s", name, a->text ? a->text : "", words);
    return 0;
}

/* The values last as long as the pool. A setting that is not known is read from the device, which
 * makes a trainer run eagerly. */
static const void *setting_values(lk_onnx_call *c, lk_onnx_value *value, lk_dtype dtype,
                                  int64_t *count) {
    lk_tensor *known = lk_onnx_known(c, value);
    if (!known && !(known = lk_to_device(lk_onnx_on_device(c, value), lk_cpu())))
        return lk_onnx_fail(c, "its setting '%.100s' depends on the values of inputs or weights",
                            value->name);
    if (lk_count(known) > MOST_TABLE_VALUES)
        return lk_onnx_fail(c, "its setting '%.100s' has too many values", value->name);
    lk_program *paused = lk_record_into(NULL);
    const void *values = lk_data(lk_onnx_check(c, lk_packed(known, dtype)));
    lk_record_into(paused);
    *count = values ? lk_count(known) : 0;
    return values;
}

lk_onnx_list lk_onnx_integers(lk_onnx_call *c, int index, const char *name) {
    lk_onnx_list list = {0};
    lk_onnx_value *value = index < 0 ? NULL : lk_onnx_input(c->node, index);
    const lk_onnx_attribute *a = name ? lk_onnx_find_attribute(c->node->source, name) : NULL;
    if (value)
        list.at = setting_values(c, value, LK_I64, &list.count);
    else if (a && a->integers)
        list = (lk_onnx_list){.count = (int64_t)a->count, .at = a->integers};
    else if (a)
        lk_onnx_fail(c, "the attribute %s must be integers", name);
    return list;
}

lk_onnx_list lk_onnx_numbers(lk_onnx_call *c, int index) {
    lk_onnx_list list = {0};
    lk_onnx_value *value = lk_onnx_input(c->node, index);
    list.number = value ? setting_values(c, value, LK_F64, &list.count) : NULL;
    return list;
}

static bool is_one(lk_onnx_call *c, int index, lk_onnx_list list) {
    if ((list.at || list.number) && list.count != 1)
        lk_onnx_fail(c, "input %d must be one value, not %lld", index, (long long)list.count);
    return list.count == 1;
}

int64_t lk_onnx_one_integer(lk_onnx_call *c, int index, int64_t usual) {
    lk_onnx_list list = lk_onnx_integers(c, index, NULL);
    return is_one(c, index, list) && list.at ? list.at[0] : usual;
}

double lk_onnx_one_number(lk_onnx_call *c, int index, double usual) {
    lk_onnx_list list = lk_onnx_numbers(c, index);
    return is_one(c, index, list) && list.number ? list.number[0] : usual;
}

lk_shape lk_onnx_as_shape(lk_onnx_call *c, lk_onnx_list list) {
    lk_shape shape = {0};
    for (; shape.ndim < list.count && shape.ndim < LK_MAX_AXES; shape.ndim++)
        shape.size[shape.ndim] = list.at[shape.ndim];
    if (list.count > LK_MAX_AXES)
        lk_onnx_fail(c, "%lld axes are past the limit of %d", (long long)list.count, LK_MAX_AXES);
    return shape;
}

int lk_onnx_axis(lk_onnx_call *c, int64_t axis, int ndim) {
    if (axis >= -ndim && axis < ndim)
        return (int)(axis < 0 ? axis + ndim : axis);
    lk_onnx_fail(c, "there is no axis %lld among %d", (long long)axis, ndim);
    return 0;
}

unsigned lk_onnx_axes(lk_onnx_call *c, lk_onnx_list list, int ndim) {
    unsigned axes = 0;
    for (int64_t i = 0; i < list.count && c->status == LK_OK; i++) {
        unsigned bit = 1U << lk_onnx_axis(c, list.at[i], ndim);
        if (axes & bit)
            lk_onnx_fail(c, "axis %lld is named twice", (long long)list.at[i]);
        axes |= bit;
    }
    return c->status == LK_OK ? axes : 0;
}

bool lk_onnx_is_number(const lk_onnx_call *c, const lk_onnx_value *value, double *number) {
    lk_tensor *known = value ? lk_onnx_known(c, value) : NULL;
    if (lk_count(known) != 1 || !lk_dtype_is_float(known->dtype))
        return false;
    lk_program *paused = lk_record_into(NULL);
    *number = lk_item(known);
    lk_record_into(paused);
    return true;
}

static lk_tensor *take_operand(lk_onnx_call *c, const char *op, lk_shape shape) {
    const lk_onnx_node *next = lk_onnx_next(c, op);
    lk_onnx_value *operand = next ? lk_onnx_other(next, c->result) : NULL;
    if (!operand || operand->type != c->result->type ||
        !lk_shape_equal(lk_onnx_shape_of(c, operand), shape))
        return LK_NONE;
    lk_onnx_absorb(c);
    return lk_onnx_on_device(c, operand);
}

lk_tensor *lk_onnx_take_vector(lk_onnx_call *c, const char *op, int64_t size) {
    return take_operand(c, op, LK_SHAPE(size));
}

lk_tensor *lk_onnx_take_residual(lk_onnx_call *c, lk_shape shape) {
    return take_operand(c, "Add", shape);
}

static lk_activation next_activation(const lk_onnx_call *c) {
    lk_onnx_call gelu = *c;
    if ((gelu.node = lk_onnx_next(c, "Gelu"))) {
        bool is_tanh = lk_onnx_choice(&gelu, "approximate", "none tanh");
        return gelu.status != LK_OK ? LK_IDENTITY : is_tanh ? LK_GELU : LK_GELU_ERF;
    }
    return lk_onnx_next(c, "Relu")        ? LK_RELU
           : lk_onnx_next(c, "tanh GELU") ? LK_GELU
           : lk_onnx_next(c, "GELU")      ? LK_GELU_ERF
                                          : LK_IDENTITY;
}

lk_activation lk_onnx_take_activation(lk_onnx_call *c, lk_activation last) {
    lk_activation activation = next_activation(c);
    if (activation == LK_IDENTITY || activation > last)
        return LK_IDENTITY;
    lk_onnx_absorb(c);
    return activation;
}

lk_tensor *lk_onnx_scalar(lk_onnx_call *c, lk_dtype dtype, double value) {
    return lk_full_on(c->device, LK_SCALAR, dtype, value);
}

lk_tensor *lk_onnx_like(lk_onnx_call *c, const lk_tensor *model, double value) {
    return lk_onnx_scalar(c, lk_dtype_of(model), value);
}

lk_tensor *lk_onnx_count(lk_onnx_call *c, int64_t start, int64_t step, int64_t count) {
    return lk_count_from(lk_onnx_scalar(c, LK_I64, 0), start, step, count);
}

lk_tensor *lk_onnx_table(lk_onnx_call *c, lk_shape shape, double **values) {
    if (lk_shape_count(shape) < 0 || lk_shape_count(shape) > MOST_TABLE_VALUES)
        return lk_onnx_fail(c, "it needs a table of %s, past the limit of %d values",
                            lk_shape_text(shape).text, MOST_TABLE_VALUES);
    lk_program *paused = lk_record_into(NULL);
    lk_tensor *table = lk_onnx_check(c, lk_full_on(lk_cpu(), shape, LK_F64, 0));
    *values = lk_data(table);
    lk_record_into(paused);
    return table;
}

lk_tensor *lk_onnx_upload(lk_onnx_call *c, lk_tensor *host, lk_dtype dtype) {
    if (!host)
        return NULL;
    lk_program *paused = lk_record_into(NULL);
    lk_tensor *copy = lk_new(c->device, host->shape, dtype);
    lk_status status = lk_assign(copy, host);
    lk_record_into(paused);
    if (status != LK_OK)
        return NULL;
    copy->rows.kind = LK_ROWS_NONE;
    return copy;
}

lk_tensor *lk_onnx_trail(lk_tensor *x, int count) {
    for (int i = 0; i < count; i++)
        x = lk_unsqueeze(x, -1);
    return x;
}

lk_tensor *lk_onnx_move_axis(lk_tensor *x, int from, int to) {
    int axes[LK_MAX_AXES];
    for (int i = 0, rest = 0; i < LK_MAX_AXES; i++) {
        rest += rest == from;
        axes[i] = i == to ? from : rest++;
    }
    return from == to ? x : lk_permute(x, axes);
}

int64_t lk_onnx_span(lk_shape shape, int first, int end) {
    int64_t product = 1;
    for (int axis = first; axis < end; axis++)
        product *= shape.size[axis];
    return product;
}
