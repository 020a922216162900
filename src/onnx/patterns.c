/* The exported forms of attention, GELU and the norms. fuse.c finds them by their operators alone;
 * attributes and shapes are checked here, in each pass. */
#include "src/onnx/patterns.h"

#include "lockstep/transformer.h"
#include "lockstep/vision.h"
#include "src/core/program.h"

static lk_onnx_value *named(const lk_onnx_call *c, char letter) {
    return c->node->fusion->named[letter - 'a'];
}

static lk_tensor *tensor(lk_onnx_call *c, char letter) {
    return lk_onnx_on_device(c, named(c, letter));
}

static lk_shape shape_of(const lk_onnx_call *c, char letter) {
    return lk_onnx_shape_of(c, named(c, letter));
}

/* For reading the settings of the member that gives a value. A failure there is passed over here,
 * and met again when the members run one by one. */
static lk_onnx_call member(const lk_onnx_call *c, char letter) {
    lk_onnx_call inner = *c;
    inner.node = named(c, letter)->producer;
    return inner;
}

static lk_tensor *exact_gelu(lk_onnx_call *c) {
    return lk_gelu_erf(tensor(c, 'x'));
}

static lk_tensor *tanh_gelu(lk_onnx_call *c) {
    return lk_gelu(tensor(c, 'x'));
}

static bool averages_last_axis(const lk_onnx_call *c, char letter, int ndim) {
    lk_onnx_call mean = member(c, letter);
    unsigned axes = lk_onnx_axes(&mean, lk_onnx_integers(&mean, 1, "axes"), ndim);
    return ndim > 0 && axes == 1U << (ndim - 1) && lk_onnx_integer(&mean, "keepdims", 1);
}

/* Layer norm if the mean `m` is taken off first, and otherwise RMS norm. */
static lk_tensor *row_norm(lk_onnx_call *c) {
    lk_shape shape = shape_of(c, 'x');
    double epsilon;
    if (!averages_last_axis(c, 'v', shape.ndim) ||
        (named(c, 'm') && !averages_last_axis(c, 'm', shape.ndim)) ||
        !lk_onnx_is_number(c, named(c, 'e'), &epsilon) || shape_of(c, 'e').ndim > shape.ndim)
        return LK_NONE;
    int64_t width = shape.size[shape.ndim - 1];
    lk_tensor *weight = lk_onnx_take_vector(c, "Mul", width);
    if (!named(c, 'm'))
        return lk_rms_norm(tensor(c, 'x'), weight, epsilon);
    return lk_layer_norm(tensor(c, 'x'), weight, lk_onnx_take_vector(c, "Add", width), epsilon);
}

static bool is_filled_with(const lk_onnx_call *c, char letter, double value) {
    lk_tensor *known = lk_onnx_known(c, named(c, letter));
    lk_program *paused = lk_record_into(NULL);
    bool filled =
        lk_count(known) > 0 && lk_item(lk_min(known)) == value && lk_item(lk_max(known)) == value;
    lk_record_into(paused);
    return filled;
}

/* [channels, 1, ...] */
static bool is_by_channel(lk_shape shape, lk_shape x) {
    return shape.ndim == x.ndim - 1 && shape.size[0] == x.size[1] &&
           lk_shape_count(shape) == x.size[1];
}

static lk_tensor *group_norm(lk_onnx_call *c) {
    lk_shape shape = shape_of(c, 'x');
    lk_onnx_call split = member(c, 'g'), norm = member(c, 'n'), join = member(c, 'j');
    lk_shape groups = lk_onnx_reshaped(&split, shape);
    double epsilon = lk_onnx_number(&norm, "epsilon", 1e-5);
    if (shape.ndim < 2 || groups.ndim != 3 || groups.size[0] != shape.size[0] ||
        groups.size[1] < 1 || shape.size[1] % groups.size[1] != 0 ||
        !lk_shape_equal(lk_onnx_reshaped(&join, groups), shape) || !is_filled_with(c, 'o', 1) ||
        !is_filled_with(c, 'z', 0) || !is_by_channel(shape_of(c, 'w'), shape) ||
        !is_by_channel(shape_of(c, 'b'), shape) || split.status || norm.status || join.status)
        return LK_NONE;
    lk_shape channels = LK_SHAPE(shape.size[1]);
    return lk_group_norm(tensor(c, 'x'), groups.size[1], lk_reshape(tensor(c, 'w'), channels),
                         lk_reshape(tensor(c, 'b'), channels), epsilon);
}

/* The newer exporter transposes attention's keys by way of three axes, which would copy them. */
static lk_tensor *swap_last_axes(lk_onnx_call *c) {
    lk_shape shape = shape_of(c, 'x'), swapped = shape;
    if (shape.ndim < 2)
        return LK_NONE;
    int64_t rows = shape.size[shape.ndim - 2], columns = shape.size[shape.ndim - 1];
    int64_t count = lk_onnx_span(shape, 0, shape.ndim - 2);
    swapped.size[shape.ndim - 2] = columns;
    swapped.size[shape.ndim - 1] = rows;
    lk_onnx_call merge = member(c, 'm'), transpose = member(c, 't'), split = member(c, 's');
    lk_onnx_list order = lk_onnx_integers(&transpose, -1, "perm");
    bool swaps = order.count == 3 && !memcmp(order.at, (int64_t[]){0, 2, 1}, sizeof(int64_t[3])) &&
                 lk_shape_equal(lk_onnx_reshaped(&merge, shape), LK_SHAPE(count, rows, columns)) &&
                 lk_shape_equal(lk_onnx_reshaped(&split, LK_SHAPE(count, columns, rows)), swapped);
    return swaps && !merge.status && !split.status ? lk_transpose(tensor(c, 'x'), -2, -1) : LK_NONE;
}

/* 0 unless every factor is one number. */
static double scale_of_scores(const lk_onnx_call *c, int ndim) {
    double scale = 1, number;
    for (const char *letter = "abce"; *letter; letter++) {
        if (!named(c, *letter))
            continue;
        if (!lk_onnx_is_number(c, named(c, *letter), &number) || shape_of(c, *letter).ndim > ndim)
            return 0;
        scale *= *letter == 'c' ? 1 / number : number;
    }
    return isfinite(scale) ? scale : 0;
}

static bool broadcasts_to(lk_shape shape, lk_shape target) {
    bool fits = shape.ndim <= target.ndim;
    for (int i = 1; fits && i <= shape.ndim; i++)
        fits = shape.size[shape.ndim - i] == 1 ||
               shape.size[shape.ndim - i] == target.size[target.ndim - i];
    return fits;
}

/* With three axes, every head is a row of the batch. */
static lk_tensor *with_heads(lk_tensor *x, int ndim) {
    return ndim == 3 && x != LK_NONE && lk_ndim(x) == 3 ? lk_unsqueeze(x, 1) : x;
}

/* The [batch, time, 3 * width] that all three are views of, as lk_attention takes it; or NULL.
 * Their gradients then need no gathering. */
static lk_tensor *side_by_side(lk_onnx_call *c, lk_tensor *const qkv[3]) {
    lk_onnx_value *source = named(c, 'q');
    while (source->producer && source->producer->live && !source->producer->fusion &&
           lk_onnx_find_word("Gather Reshape Slice Split Squeeze Transpose",
                             source->producer->op->name) >= 0)
        source = source->producer->input[0];
    lk_tensor *packed = lk_onnx_on_device(c, source);
    if (!packed || !qkv[0] || !qkv[1] || !qkv[2] || lk_count(packed) == 0)
        return NULL;
    const int64_t *size = qkv[0]->shape.size, width = lk_onnx_span(qkv[0]->shape, 2, 4);
    bool fits = lk_is_contiguous(packed) &&
                lk_shape_equal(packed->shape, LK_SHAPE(size[0], size[1], 3 * width));
    for (int i = 0; fits && i < 3; i++) {
        const int64_t strides[] = {size[1] * 3 * width, 3 * width, size[3], 1};
        fits = qkv[i]->storage == packed->storage && qkv[i]->offset == packed->offset + i * width &&
               lk_shape_equal(qkv[i]->shape, qkv[0]->shape);
        for (int axis = 0; axis < 4; axis++)
            fits &= size[axis] == 1 || qkv[i]->stride[axis] == strides[axis];
    }
    return fits ? packed : NULL;
}

/* q [batch, heads, queries, size], k [batch, heads, size, keys] and v [batch, heads, keys, size].
 * The mask is `m`, which is added, or `h`, which says where the scores give way to `f`. */
static lk_tensor *attention(lk_onnx_call *c) {
    lk_shape q = shape_of(c, 'q'), k = shape_of(c, 'k'), v = shape_of(c, 'v'), scores = q;
    int ndim = q.ndim;
    if ((ndim != 3 && ndim != 4) || k.ndim != ndim || v.ndim != ndim)
        return LK_NONE;
    scores.size[ndim - 1] = k.size[ndim - 1];
    lk_onnx_call softmax = member(c, 'p');
    int64_t axis = lk_onnx_integer(&softmax, "axis", c->graph->file->opset < 13 ? 1 : -1);
    lk_attention_options options = LK_ATTENTION_OPTIONS;
    options.scale = scale_of_scores(c, ndim);
    double filler = -INFINITY;
    bool fits = options.scale != 0 && (axis == -1 || axis == ndim - 1) &&
                q.size[ndim - 1] == k.size[ndim - 2] && k.size[ndim - 1] == v.size[ndim - 2] &&
                (!named(c, 'm') || broadcasts_to(shape_of(c, 'm'), scores)) &&
                (!named(c, 'h') || (broadcasts_to(shape_of(c, 'h'), scores) &&
                                    lk_onnx_is_number(c, named(c, 'f'), &filler))) &&
                filler == -INFINITY;
    for (int i = 0; i < ndim - 2; i++)
        fits &= q.size[i] == k.size[i] && q.size[i] == v.size[i];
    if (!fits)
        return LK_NONE;
    if (lk_onnx_is(named(c, 'd')->producer, "Dropout")) {
        lk_onnx_call dropout = member(c, 'd');
        options.dropout = lk_onnx_dropout_rate(&dropout);
        if (dropout.status != LK_OK)
            return LK_NONE;
    }
    options.mask =
        with_heads(named(c, 'h') ? lk_where(tensor(c, 'h'), lk_onnx_scalar(c, LK_F32, filler),
                                            lk_onnx_scalar(c, LK_F32, 0))
                                 : tensor(c, 'm'),
                   ndim);
    lk_tensor *qkv[] = {lk_transpose(with_heads(tensor(c, 'q'), ndim), 1, 2),
                        lk_permute(with_heads(tensor(c, 'k'), ndim), (int[]){0, 3, 1, 2}),
                        lk_transpose(with_heads(tensor(c, 'v'), ndim), 1, 2)};
    bool plain =
        options.mask == LK_NONE && fabs(options.scale * sqrt((double)q.size[ndim - 1]) - 1) < 1e-6;
    lk_tensor *packed = plain ? side_by_side(c, qkv) : NULL;
    lk_tensor *y =
        packed ? lk_reshape(lk_attention(packed, lk_size(qkv[0], 2), false, options.dropout),
                            qkv[0]->shape)
               : lk_attend(qkv[0], qkv[1], qkv[2], &options);
    return ndim == 3 ? lk_squeeze(y, 2) : lk_transpose(y, 1, 2);
}

#define SCORES "Mul?(Div?(MatMul(Mul?(q,A),Mul?(k,B)),C),E)"
#define WEIGHTS "p=Softmax(Add?(" SCORES ",m))"
#define ERF "Add(Erf(Div(x,1.4142135)),1)"
#define TANH(cube) "Add(Tanh(Mul(Add(x,Mul(" cube ",0.044715)),0.7978846)),1)"
#define ROOT(of) "Sqrt(Add(v=ReduceMean(Pow(" of ",2)),E))"

/* The first that fits is taken. */
const lk_onnx_pattern lk_onnx_patterns[] = {
    {"attention", "MatMul(d=Dropout?(" WEIGHTS "),v)", attention},
    {"attention", "MatMul(d=Dropout?(Where(IsNaN(" WEIGHTS "),0,p)),v)", attention},
    {"attention", "MatMul(d=Dropout?(p=Softmax(Where(h,F," SCORES "))),v)", attention},
    {"GELU", "Mul(Mul(x," ERF "),0.5)", exact_gelu},
    {"GELU", "Mul(Mul(x,0.5)," ERF ")", exact_gelu},
    {"GELU", "Mul(x,Mul(" ERF ",0.5))", exact_gelu},
    {"tanh GELU", "Mul(Mul(x," TANH("Mul(x,Mul(x,x))") "),0.5)", tanh_gelu},
    {"tanh GELU", "Mul(Mul(x,0.5)," TANH("Pow(x,3)") ")", tanh_gelu},
    {"tanh GELU", "Mul(x,Mul(" TANH("Pow(x,3)") ",0.5))", tanh_gelu},
    {"layer norm", "Div(d=Sub(x,m=ReduceMean(x))," ROOT("d") ")", row_norm},
    {"RMS norm", "Mul(x,Reciprocal(" ROOT("x") "))", row_norm},
    {"RMS norm", "Mul(x,Div(1," ROOT("x") "))", row_norm},
    {"RMS norm", "Div(x," ROOT("x") ")", row_norm},
    {"group norm", "Add(Mul(j=Reshape(n=InstanceNormalization(g=Reshape(x,S),O,Z),T),w),b)",
     group_norm},
    {"transpose", "s=Reshape(t=Transpose(m=Reshape(x,A)),B)", swap_last_axes},
    {0},
};
