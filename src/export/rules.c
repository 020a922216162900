#include "src/export/rules.h"

#include "lockstep/vision.h"
#include "src/ops/common.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* The node being exported. */
typedef struct {
    lk_export *export;
    lk_onnx_graph *g;
    const lk_model_node *node;
    const lk_exported *result;
    lk_shape x;             /* of the first input */
    const int64_t *integer; /* for the settings that cannot grow */
} site;

#define FORMULA(...) lk_onnx_formula(s->g, __VA_ARGS__)

static const lk_exported *input(const site *s, int index) {
    return s->node->input[index] < 0 ? NULL : &s->export->node[s->node->input[index]];
}

static void set_settings(const site *s, const char *variable, int first, int count) {
    lk_onnx_set(s->g, variable, json_incref(lk_export_settings(s->export, s->node, first, count)));
}

static void set_list(const site *s, const char *variable, const int64_t *values, int count) {
    lk_onnx_set(s->g, variable, lk_onnx_list(values, count));
}

static bool any(const int64_t *values, int count) {
    for (int i = 0; i < count; i++)
        if (values[i] != 0)
            return true;
    return false;
}

static int64_t from_front(int64_t axis, int ndim) {
    return axis < 0 ? axis + ndim : axis;
}

/* `order` is for the axes from `first` on, each moved forward by `by` places. */
static void set_rotation(const site *s, const char *variable, int first, int by) {
    int64_t order[LK_MAX_AXES], count = s->x.ndim - first;
    for (int i = 0; i < s->x.ndim; i++)
        order[i] = i < first ? i : first + (i - first + by + count) % count;
    set_list(s, variable, order, s->x.ndim);
}

/* Of the variable `out`. */
static json_t *activated(const site *s, int64_t activation) {
    return FORMULA("%s", activation == LK_RELU   ? "Relu(out)"
                         : activation == LK_GELU ? "Gelu(out, approximate='tanh')"
                                                 : "out");
}

static json_t *cast(const site *s) {
    lk_dtype from = input(s, 0)->dtype, to = s->result->dtype;
    lk_dtype held = lk_exported_dtype(s->export, to);
    if (from != to && lk_dtype_size(to) < lk_dtype_size(held)) /* it rounds or wraps */
        return FORMULA("Cast(Cast(x, to=%d), to=result)", lk_onnx_type(to));
    return FORMULA("%s", lk_exported_dtype(s->export, from) == held ? "x" : "Cast(x, to=result)");
}

static json_t *reshape(const site *s) {
    set_settings(s, "shape", 1, (int)s->integer[0]);
    return FORMULA("%s(x, shape)", strcmp(s->node->op->name, "reshape") ? "Expand" : "Reshape");
}

static json_t *sum_to(const site *s) {
    int64_t axes[LK_MAX_AXES];
    int count = 0, added = s->x.ndim - s->result->shape.ndim;
    for (int i = 0; i < s->x.ndim; i++)
        if (i < added || s->result->shape.size[i - added] != s->x.size[i])
            axes[count++] = i;
    set_list(s, "axes", axes, count);
    set_settings(s, "shape", 1, (int)s->integer[0]);
    return FORMULA("Reshape(ReduceSum(x, axes, noop_with_empty_axes=1), shape)");
}

static json_t *permute(const site *s) {
    bool swaps = strcmp(s->node->op->name, "transpose") == 0;
    int64_t order[LK_MAX_AXES], a = from_front(s->integer[0], s->x.ndim),
                                b = from_front(s->integer[1], s->x.ndim);
    for (int i = 0; i < s->x.ndim; i++)
        order[i] = !swaps ? from_front(s->integer[i], s->x.ndim) : i == a ? b : i == b ? a : i;
    set_list(s, "order", order, s->x.ndim);
    return FORMULA("%s", s->x.ndim < 2 ? "x" : "Transpose(x, perm=order)");
}

static json_t *slice(const site *s) {
    set_settings(s, "start", 1, 1);
    set_settings(s, "stop", 2, 1);
    return FORMULA("Slice(x, start, stop, [i0])");
}

static json_t *assign_slice(const site *s) {
    set_settings(s, "start", 0, s->x.ndim);
    return FORMULA("margins = Concat(start, Shape(x) - Shape(y) - start, axis=0);"
                   "Pad(Expand(1, Shape(y)), margins) > 0 ? Pad(y, margins) : x");
}

static json_t *converted(const site *s, int index) {
    const lk_exported *given = input(s, index);
    if (!given || lk_exported_dtype(s->export, given->dtype) == s->g->type)
        return given ? given->value : json_null();
    return lk_onnx_node(s->g, "Cast", json_pack("[O]", given->value),
                        json_pack("{s:i}", "to", lk_onnx_type(s->g->type)));
}

static json_t *concat(const site *s) {
    json_t *parts = json_array();
    for (int i = 0; i < s->node->input_count; i++)
        json_array_append(parts, converted(s, i));
    return lk_onnx_node(s->g, "Concat", parts,
                        json_pack("{s:I}", "axis", (json_int_t)s->integer[0]));
}

static json_t *scatter_add(const site *s) {
    int axis = (int)from_front(s->integer[0], s->x.ndim);
    set_settings(s, "size", 1, 1);
    return FORMULA("zeros = Expand(0, Concat(Shape(x, end=%d), size, Shape(x, start=%d), axis=0));"
                   "ScatterElements(zeros, index, x, axis=i0, reduction='add')",
                   axis, axis + 1);
}

static json_t *count_from(const site *s) {
    set_settings(s, "start", 0, 1);
    set_settings(s, "step", 1, 1);
    set_settings(s, "count", 2, 1);
    return FORMULA("Range(#0, Squeeze(count), #1) * step + start");
}

static json_t *diag(const site *s) {
    FORMULA("places = Range(#0, Squeeze(Shape(x)), #1); column = places; out = x");
    for (int64_t axis = 1; axis < s->integer[0]; axis++)
        FORMULA("column = Unsqueeze(column, [-1]); out = column == places ? out : 0");
    return FORMULA("out");
}

static json_t *pad(const site *s) {
    enum { MODE, AXES, BEFORE, AFTER = BEFORE + 7 };
    static const char *const modes[] = {[LK_PAD_CONSTANT] = "constant",
                                        [LK_PAD_PERIODIC] = "wrap",
                                        [LK_PAD_REFLECT] = "reflect",
                                        [LK_PAD_EDGE] = "edge"};
    int axes = (int)s->integer[AXES];
    set_list(s, "others", (int64_t[LK_MAX_AXES]){0}, s->x.ndim - axes);
    set_settings(s, "before", BEFORE, axes);
    set_settings(s, "after", AFTER, axes);
    return FORMULA("Pad(x, Concat(others, before, others, after, axis=0), p, mode='%s')",
                   modes[s->integer[MODE]]);
}

static json_t *linear(const site *s) {
    FORMULA("out = %s + residual", s->x.ndim == 2
                                       ? "Gemm(x, weight, bias, transB=1)"
                                       : "MatMul(x, Transpose(weight, perm=[1, 0])) + bias");
    return activated(s, s->integer[0]);
}

static json_t *batch_norm(const site *s) {
    FORMULA("out = BatchNormalization(x, weight, bias, mean, variance, epsilon=p) + residual");
    return activated(s, s->integer[0] ? LK_RELU : LK_IDENTITY);
}

static json_t *layer_norm(const site *s) {
    return FORMULA("LayerNormalization(x, %s, bias, epsilon=p)",
                   input(s, 1) ? "weight" : "Expand(1, Shape(x, start=-1))");
}

static json_t *group_norm(const site *s) {
    set_list(s, "by_channel", (int64_t[LK_MAX_AXES]){-1, 1, 1, 1, 1, 1, 1, 1}, s->x.ndim - 1);
    FORMULA(
        "out = InstanceNormalization(Reshape(x, [0, i0, -1]), Expand(1, [i0]), Expand(0, [i0]), "
        "epsilon=p);"
        "out = Reshape(out, Shape(x)) * Reshape(weight, by_channel) + Reshape(bias, by_channel)");
    return activated(s, s->integer[1]);
}

/* A setting with a number for each spatial axis; `twice` for both ends of each. */
static void set_spatial(const site *s, const char *variable, int first, bool twice) {
    json_t *list = lk_onnx_list(s->integer + first, s->x.ndim - 2);
    json_auto_t *again = json_copy(list);
    if (twice)
        json_array_extend(list, again);
    lk_onnx_set(s->g, variable, list);
}

static json_t *convolution(const site *s) {
    bool transposed = s->node->op->name[0] == 't';
    set_spatial(s, "stride", 0, false);
    set_spatial(s, "padding", 3, true);
    set_spatial(s, "dilation", 6, false);
    set_spatial(s, "extra", 10, false);
    set_list(s, "kernel", input(s, 1)->shape.size + 2, s->x.ndim - 2);
    return FORMULA("%s(x, weight, bias, kernel_shape=kernel, strides=stride, pads=padding, "
                   "dilations=dilation, group=%lld%s)",
                   transposed ? "ConvTranspose" : "Conv", (long long)s->integer[9],
                   transposed ? ", output_padding=extra" : "");
}

static json_t *pool(const site *s) {
    set_spatial(s, "window", 0, false);
    set_spatial(s, "stride", 3, false);
    set_spatial(s, "padding", 6, true);
    if (s->node->op->name[0] == 'm')
        return FORMULA("MaxPool(x, kernel_shape=window, strides=stride, pads=padding)");
    /* ONNX Runtime 1.24 can miscount padding at the far end, and does not fuse a Pad with axes. */
    set_list(s, "axes", (int64_t[]){2, 3, 4}, s->x.ndim - 2);
    return FORMULA("AveragePool(%s, kernel_shape=window, strides=stride)",
                   any(s->integer + 6, s->x.ndim - 2) ? "Pad(x, padding, none, axes)" : "x");
}

static json_t *resize(const site *s) {
    bool upsamples = s->node->op->name[0] == 'u';
    int64_t mode = s->integer[3];
    set_settings(s, "sizes", 0, s->x.ndim - 2);
    if (upsamples)
        FORMULA("sizes = sizes * Shape(x, start=2)");
    if (upsamples || mode != LK_RESIZE_NEAREST)
        return FORMULA("Resize(x, none, none, Concat(Shape(x, end=2), sizes, axis=0), %s)",
                       mode == LK_RESIZE_NEAREST
                           ? "coordinate_transformation_mode='asymmetric', nearest_mode='floor'"
                       : mode == LK_RESIZE_LINEAR
                           ? "mode='linear'"
                           : "mode='linear', coordinate_transformation_mode='align_corners'");
    /* Resize finds its places in floats, and would now and then round down to the wrong one. */
    for (int axis = 2; axis < s->x.ndim; axis++)
        FORMULA("size = Gather(sizes, #%d); x = Gather(x, Range(#0, size, #1) * Gather(Shape(x), "
                "#%d) / size, axis=%d)",
                axis - 2, axis, axis);
    return FORMULA("x");
}

static json_t *grid_position(const site *s) {
    int64_t line[LK_MAX_AXES] = {1, 1, 1, 1, 1}, axis = 2 + s->integer[0];
    line[axis] = -1;
    set_list(s, "line", line, s->x.ndim);
    return FORMULA(
        "size = Gather(Shape(x), #%lld);"
        "places = Cast(Range(#0, size, #1), to=result) / Cast(size, to=result);"
        "Expand(Reshape(places, line), Concat(Shape(x, end=1), [1], Shape(x, start=2), axis=0))",
        (long long)axis);
}

static json_t *crop_as(const site *s) {
    set_list(s, "origin", (int64_t[LK_MAX_AXES]){0}, s->x.ndim - 2);
    set_list(s, "axes", (int64_t[]){2, 3, 4}, s->x.ndim - 2);
    return FORMULA("Slice(x, origin, Shape(like, start=2), axes)");
}

/* Sets `c` and `s` to the cosines and sines [places, modes] of a grid axis; see ops/spectral.c. */
static void set_waves(const site *s, int axis, bool inverse) {
    bool last = axis == s->x.ndim - 3;
    long long modes = input(s, 1)->shape.size[axis];
    lk_dtype type = s->g->type;
    s->g->type = LK_F64;
    lk_onnx_set(s->g, "share", json_real(s->node->settings.number[axis]));
    FORMULA("places = Gather(Shape(x), #%d); period = places + Cast(Cast(places, to=11) * share + "
            "0.5, to=7)",
            2 + axis);
    s->g->type = type;
    FORMULA("k = Range(#0, #%lld, #1); k = k < #%lld ? k : k - #%lld;"
            "turns = Mod(Unsqueeze(Range(#0, places, #1), [1]) * k, period);"
            "angle = Cast(turns, to=result) * (6.283185307179586 / Cast(period, to=result));"
            "factor = Cast(k * #2 >= -period && k * #2 < period + #%d, to=result)",
            modes, last ? modes : modes / 2, modes, last);
    if (inverse)
        FORMULA("factor = factor * (%s) / Cast(period, to=result)",
                last ? "k > #0 && k * #2 < period ? 2 : 1" : "none");
    FORMULA("c = Cos(angle) * factor; s = Sin(angle) * factor");
    if (inverse)
        FORMULA("c = Transpose(c); s = Transpose(s)");
}

/* Each grid axis in turn comes last, where a matrix product transforms it. */
static json_t *spectral_convolution(const site *s) {
    int axes = s->x.ndim - 2;
    set_rotation(s, "earlier", 2, -1);
    set_rotation(s, "later", 2, 1);
    set_rotation(s, "modes_first", 0, 2);
    set_rotation(s, "modes_last", 0, -2);
    for (int axis = axes - 1; axis >= 0; axis--) {
        set_waves(s, axis, false);
        FORMULA("%s; re = Transpose(a, perm=earlier); im = Transpose(b, perm=earlier)",
                axis == axes - 1
                    ? "a = MatMul(x, c); b = MatMul(x, -s)"
                    : "a = MatMul(re, c) + MatMul(im, s); b = MatMul(im, c) - MatMul(re, s)");
    }
    FORMULA("a = Transpose(re, perm=modes_first); b = Transpose(im, perm=modes_first);"
            "c = Gather(weight, #0, axis=-3); s = Gather(weight, #1, axis=-3);"
            "re = Transpose(MatMul(a, c) - MatMul(b, s), perm=modes_last);"
            "im = Transpose(MatMul(a, s) + MatMul(b, c), perm=modes_last)");
    for (int axis = 0; axis < axes; axis++) {
        set_waves(s, axis, true);
        FORMULA("a = Transpose(re, perm=later); b = Transpose(im, perm=later); re = MatMul(a, c) - "
                "MatMul(b, s)");
        if (axis < axes - 1)
            FORMULA("im = MatMul(a, s) + MatMul(b, c)");
    }
    return FORMULA("re");
}

static json_t *rotary(const site *s) {
    return FORMULA(
        "angle = Unsqueeze(Cast(%s, to=result), [-2, -1]) * frequencies;"
        "half = Shape(frequencies); a = Slice(x, [0], half, [3]); b = Slice(x, half, half * #2, "
        "[3]);"
        "Concat(a * Cos(angle) - b * Sin(angle), b * Cos(angle) + a * Sin(angle), axis=3)",
        input(s, 2) ? "positions" : "Range(#0, Gather(Shape(x), #1), #1)");
}

/* From the variables q, k and v, and the options; see kernels/calls/attention.h. */
static json_t *attend_heads(const site *s, int64_t head_size, bool has_options) {
    bool causal = s->integer[1], documents = has_options && input(s, 4);
    double scale = s->node->settings.number[1];
    lk_onnx_set(s->g, "scale", json_real(scale != 0 ? scale : 1 / sqrt((double)head_size)));
    FORMULA("scores = MatMul(Transpose(q, perm=[0, 2, 1, 3]), Transpose(k, perm=[0, 2, 3, 1])) * "
            "scale + mask;"
            "hidden = -1 / 0");
    if (causal || documents || (has_options && input(s, 3)))
        FORMULA("keys = Gather(Shape(k), #1); key = Range(#0, keys, #1)");
    if (causal || documents)
        FORMULA("query = Reshape(Range(#0, Gather(Shape(q), #1), #1), [1, 1, -1, 1]) + "
                "Reshape(offset, [-1, 1, 1, 1])");
    if (causal)
        FORMULA("scores = key <= query ? scores : hidden");
    if (has_options && input(s, 3))
        FORMULA("scores = key < Reshape(lengths, [-1, 1, 1, 1]) ? scores : hidden");
    if (documents) /* a run of equal numbers is known by how many changes come before it */
        FORMULA("numbers = Expand(documents, Shape(k, end=2));"
                "changes = numbers != Gather(numbers, Max(key - #1, #0), axis=1);"
                "runs = Unsqueeze(CumSum(Cast(changes, to=7), #1), [1, 2]);"
                "within = Clip(query, #0, keys - #1);"
                "own = GatherElements(Transpose(runs, perm=[0, 1, 3, 2]), Expand(within, "
                "Concat(Shape(k, end=1), [1, 1, 1], axis=0)), axis=2);"
                "scores = own == runs && within == query ? scores : hidden");
    FORMULA("weights = Softmax(scores, axis=-1)");
    if (has_options && (input(s, 3) || documents || input(s, 5) || input(s, 6)))
        FORMULA("weights = ReduceMax(scores, [-1]) < -3e38 ? 0 : weights");
    return FORMULA(
        "out = Transpose(MatMul(weights, Transpose(v, perm=[0, 2, 1, 3])), perm=[0, 2, 1, 3])");
}

static json_t *attend(const site *s) {
    long long heads = s->x.size[2], sharers = heads / input(s, 1)->shape.size[2];
    if (sharers > 1)
        FORMULA("shared = Range(#0, #%lld, #1) / #%lld; k = Gather(k, shared, axis=2); v = "
                "Gather(v, shared, axis=2)",
                heads, sharers);
    return attend_heads(s, s->x.size[3], true);
}

static json_t *attention(const site *s) {
    FORMULA("x = Reshape(x, [0, 0, 3, i0, -1]); mask = none; offset = none;"
            "q = Gather(x, #0, axis=2); k = Gather(x, #1, axis=2); v = Gather(x, #2, axis=2)");
    attend_heads(s, s->x.size[2] / 3 / s->integer[0], false);
    return FORMULA("Reshape(out, [0, 0, -1])");
}

typedef struct {
    const char *op;
    /* The variables for its inputs. These get one type, but for those after a #. Also set are i0,
     * the first integer setting; p and q, the first numbers; and `result`, the result's type. */
    const char *inputs;
    const char *formula;
    json_t *(*function)(const site *s); /* if there is no formula */
    unsigned grows;                     /* bit i: integer setting i may grow with the input */
} rule;
#define FROM(setting) (~0U << (setting))

// clang-format off
static const rule rules[] = {
    {"clone", "x", .formula = "x"},
    {"detach", "x", .formula = "x"},
    {"dropout", "x", .formula = "x"},
    {"track", "x", .formula = "x"},
    {"gradient", "x #of", .formula = "x"},
    {"cast", "#x", .function = cast},

    {"clamp", "x", .formula = "Clip(x, p, q)"},
    {"maximum", "x y", .formula = "Max(x, y)"},
    {"minimum", "x y", .formula = "Min(x, y)"},
    {"abs", "x", .formula = "Abs(x)"},
    {"relu", "x", .formula = "Relu(x)"},
    {"leaky_relu", "x", .formula = "LeakyRelu(x, alpha=p)"},
    {"elu", "x", .formula = "Elu(x, alpha=p)"},
    {"selu", "x", .formula = "Selu(x)"},
    {"gelu", "x", .formula = "Gelu(x, approximate='tanh')"},
    {"gelu_erf", "x", .formula = "Gelu(x)"},
    {"softplus", "x", .formula = "Softplus(x)"},
    {"erf", "x", .formula = "Erf(x)"},
    {"floor", "x", .formula = "Floor(x)"},
    {"round", "x", .formula = "Round(x)"},
    {"sigmoid", "x", .formula = "Sigmoid(x)"},
    {"swiglu", "x y", .formula = "x * Sigmoid(x) * y"},
    {"equal", "x y", .formula = "Cast(x == y, to=result)"},
    {"not_equal", "x y", .formula = "Cast(x != y, to=result)"},
    {"less", "x y", .formula = "Cast(x < y, to=result)"},
    {"less_equal", "x y", .formula = "Cast(x <= y, to=result)"},
    {"greater", "x y", .formula = "Cast(x > y, to=result)"},
    {"greater_equal", "x y", .formula = "Cast(x >= y, to=result)"},
    {"where", "#c x y", .formula = "Cast(c, to=9) ? x : y"},

    {"sum", "x", .formula = "ReduceSum(x, keepdims=0)"},
    {"mean", "x", .formula = "ReduceMean(x, keepdims=0)"},
    {"max", "x", .formula = "ReduceMax(x, keepdims=0)"},
    {"min", "x", .formula = "ReduceMin(x, keepdims=0)"},
    {"sum_axis", "x", .formula = "ReduceSum(x, [i0], keepdims=0)"},
    {"mean_axis", "x", .formula = "ReduceMean(x, [i0], keepdims=0)"},
    {"max_axis", "x", .formula = "ReduceMax(x, [i0], keepdims=0)"},
    {"min_axis", "x", .formula = "ReduceMin(x, [i0], keepdims=0)"},
    {"argmax", "x", .formula = "ArgMax(x, axis=i0, keepdims=0)"},
    {"argmin", "x", .formula = "ArgMin(x, axis=i0, keepdims=0)"},
    {"sum_to", "x", .function = sum_to, FROM(1)},
    {"softmax", "x", .formula = "Softmax(x, axis=i0)"},
    {"log_softmax", "x", .formula = "LogSoftmax(x, axis=i0)"},

    {"reshape", "x", .function = reshape, FROM(1)},
    {"broadcast_to", "x", .function = reshape, FROM(1)},
    {"flatten", "x", .formula = "Flatten(x)"},
    {"squeeze", "x", .formula = "Squeeze(x, [i0])"},
    {"unsqueeze", "x", .formula = "Unsqueeze(x, [i0])"},
    {"permute", "x", .function = permute},
    {"transpose", "x", .function = permute},
    {"slice", "x", .function = slice, FROM(1)},
    {"count_from", "x", .function = count_from, FROM(0)},
    {"assign_slice", "x y", .function = assign_slice, FROM(0)},
    {"concat", "", .function = concat},
    {"diag", "x", .function = diag},
    {"pad", "x", .function = pad, FROM(2)},
    {"gather", "x #index", .formula = "GatherElements(x, index, axis=i0)"},
    {"take", "x #index", .formula = "Gather(x, index, axis=i0)"},
    {"scatter_add", "x #index", .function = scatter_add, FROM(1)},
    {"embedding", "#index x", .formula = "Gather(x, index)"},
    {"one_hot", "#x", .formula = "Cast(Unsqueeze(x, [-1]) == Range(#0, i0, #1), to=result)"},

    {"matmul", "x y", .formula = "MatMul(x, y)"},
    {"linear", "x weight bias residual", .function = linear},
    {"batch_norm", "x weight bias mean variance residual", .function = batch_norm},
    {"layer_norm", "x weight bias", .function = layer_norm},
    {"group_norm", "x weight bias", .function = group_norm},
    {"rms_norm", "x weight", .formula = "x / Sqrt(ReduceMean(x * x, [-1]) + p) * weight"},
    {"rotary", "x frequencies #positions", .function = rotary},
    {"attend", "q k v #lengths #documents #offset mask", .function = attend},
    {"attention", "x", .function = attention},

    {"convolution", "x weight bias", .function = convolution},
    {"transposed_convolution", "x weight bias", .function = convolution},
    {"max_pool", "x", .function = pool},
    {"average_pool", "x", .function = pool},
    {"global_average_pool", "x", .formula = "Flatten(GlobalAveragePool(x))"},
    {"resize", "x", .function = resize, ~FROM(3)},
    {"upsample_nearest", "x", .function = resize},
    {"upsample_linear", "x", .function = resize},
    {"spectral_convolution", "x weight", .function = spectral_convolution},
    {"grid_position", "x", .function = grid_position},
    {"crop_as", "x #like", .function = crop_as},

    /* What lk_gradient needs of an MLP, beside the slopes of element-wise ops. */
    {"sum_adjoint_0", "#x g", .formula = "Expand(g, Shape(x))"},
    {"sum_axis_adjoint_0", "#x g", .formula = "Expand(Unsqueeze(g, [i0]), Shape(x))"},
    {"reshape_adjoint_0", "#x g", .formula = "Reshape(g, Shape(x))", .grows = FROM(0)},
    {"flatten_adjoint_0", "#x g", .formula = "Reshape(g, Shape(x))"},
};

/* Every other element-wise op is exported from the text that defines it for the kernels. */
static const rule formulas[] = {
#define TEXT(...) #__VA_ARGS__
#define LK_FORMULA(name, value)
#define LK_BINARY(name, value, gradient_x, gradient_y) {#name, "x y", .formula = TEXT(value)},
#define LK_UNARY(name, reads, value, gradient)                                                     \
    {#name, "x", .formula = TEXT(value)}, {#name "_slope", "x g", .formula = "y = x;" TEXT(gradient)},
#include "kernels/math/formulas.def"
};
// clang-format on

static const rule *rule_in(const rule *table, size_t count, const char *op) {
    for (const rule *r = table; r < table + count; r++)
        if (strcmp(r->op, op) == 0)
            return r;
    return NULL;
}

/* Runtimes seldom have Relu for integers. */
static const rule *rule_for(const char *op, bool on_floats) {
    const rule *r =
        on_floats || strcmp(op, "relu") != 0 ? rule_in(rules, LK_LENGTH(rules), op) : NULL;
    return r ? r : rule_in(formulas, LK_LENGTH(formulas), op);
}

bool lk_has_onnx_form(const char *op) {
    return rule_for(op, true);
}

lk_dtype lk_exported_dtype(const lk_export *export, lk_dtype dtype) {
    if (!lk_dtype_is_float(dtype))
        return LK_I64;
    return export->float64 && lk_dtype_size(dtype) > sizeof(float) ? LK_F64 : LK_F32;
}

json_t *lk_export_settings(lk_export *export, const lk_model_node *node, int first, int count) {
    lk_onnx_graph *g = &export->graph;
    lk_onnx_set(g, "settings", lk_onnx_list(node->settings.integer + first, count));
    lk_shape trained = export->predictor->trained[0];
    int free_axes = export->predictor->info.free_axes;
    for (int axis = -1; axis < free_axes; axis++) { /* the rows come first */
        const int64_t *slopes = (axis < 0 ? node->per_row : node->per_size[axis]) + first;
        if (!any(slopes, count))
            continue;
        lk_onnx_set(g, "slopes", lk_onnx_list(slopes, count));
        int place = axis < 0 ? 0 : 1 + trained.ndim - free_axes + axis;
        lk_onnx_formula(g, "settings = settings + slopes * (Gather(Shape(first), #%d) - #%lld)",
                        place, axis < 0 ? 0 : (long long)trained.size[place - 1]);
    }
    return lk_onnx_formula(g, "settings");
}

/* The first call promotes the graph's type, and the second sets the variables. */
static void name_inputs(const site *s, const char *names, bool only_chooses_type) {
    for (int i = 0; *names && i < s->node->input_count; i++) {
        bool as_it_is = *names == '#';
        char name[32];
        int length = 0;
        sscanf(names + as_it_is, "%31s %n", name, &length);
        names += as_it_is + length;
        const lk_exported *given = input(s, i);
        if (!only_chooses_type)
            lk_onnx_set(s->g, name,
                        json_incref(given && as_it_is ? given->value : converted(s, i)));
        else if (given && !as_it_is)
            s->g->type = lk_promote(s->g->type, lk_exported_dtype(s->export, given->dtype));
    }
}

/* JSON has no infinity. */
static void set_number(const site *s, const char *variable, double value) {
    if (isfinite(value) || (isinf(value) && !lk_dtype_is_float(s->g->type)))
        lk_onnx_set(s->g, variable, json_real(isfinite(value) ? value : copysign(0x1p62, value)));
    else
        lk_onnx_set(s->g, variable,
                    json_incref(FORMULA("%s / 0", isnan(value) ? "0"
                                                  : value < 0  ? "-1"
                                                               : "1")));
}

json_t *lk_export_op(lk_export *export, int index) {
    const lk_model_node *node = &export->predictor->node[index];
    const site *s = &(site){export,
                            &export->graph,
                            node,
                            &export->node[index],
                            export->node[node->input[0]].shape,
                            node->settings.integer};
    const rule *r = rule_for(node->op->name, lk_dtype_is_float(s->result->dtype));
    for (size_t i = 0; i < LK_LENGTH(node->per_row); i++) {
        if (r->grows >> i & 1)
            continue;
        if (node->per_row[i] != 0) {
            s->g->status = lk_fail(LK_BAD_INPUT, "a setting changes with the batch size");
            return NULL;
        }
        for (int axis = 0; axis < export->predictor->info.free_axes; axis++)
            export->fixed |= node->per_size[axis][i] != 0;
    }
    s->g->type = lk_exported_dtype(export, s->result->dtype);
    lk_onnx_set(s->g, "result", json_integer(lk_onnx_type(s->g->type)));
    lk_onnx_set(s->g, "i0", json_integer(s->integer[0]));
    name_inputs(s, r->inputs, true);
    set_number(s, "p", node->settings.number[0]);
    set_number(s, "q", node->settings.number[1]);
    name_inputs(s, r->inputs, false);
    return lk_onnx_tensor(s->g, r->formula ? FORMULA("%s", r->formula) : r->function(s));
}
