#include "tests/support/attention_cases.h"

#include "src/core/device.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Heads of more than 64 features take the products on any GPU. */
static const attention_case chosen[CHOSEN_CASES] = {
    {2, 1, 1, 2, 2, 3, 3, .causal = true, .layout = PACKED, .dtype = LK_F32},
    {1, 128, 128, 2, 2, 64, 64, .causal = true, .layout = PACKED, .dtype = LK_BF16},
    {2, 70, 70, 2, 2, 16, 16, .causal = true, .layout = PACKED, .dropout = 0.3, .dtype = LK_F16},
    {1, 67, 67, 1, 1, 33, 33, .layout = PACKED, .dropout = 0.5, .dtype = LK_F64},
    {1, 150, 150, 1, 1, 80, 80, .causal = true, .layout = PACKED, .dropout = 0.1, .dtype = LK_F32},
    {1, 20, 20, 1, 1, 200, 200, .causal = true, .layout = PACKED, .dtype = LK_F64},
    {2, 37, 37, 9, 3, 8, 8, .causal = true, .layout = HEADS_FIRST, .dtype = LK_BF16},
    {2, 24, 90, 2, 1, 16, 24, .lengths = true, .scale = 0.1, .dtype = LK_F16},
    {2, 140, 140, 2, 1, 8, 72, .causal = true, .documents = true, .dtype = LK_F32},
    {1, 140, 140, 1, 1, 8, 8, .documents = true, .lengths = true, .dtype = LK_F32, .tf32 = true},
    {3, 1, 100, 4, 2, 72, 72, .causal = true, .offset = true, .dtype = LK_BF16},
    {2, 30, 100, 2, 2, 5, 7, .causal = true, .offset = true, .layout = MISALIGNED, .dtype = LK_F32},
    {2, 33, 70, 2, 2, 16, 16, .mask = SHARED_MASK, .dtype = LK_BF16},
    {2, 70, 33, 2, 1, 66, 4, .causal = true, .mask = LEARNT_MASK, .dropout = 0.2, .dtype = LK_F32},
    {2, 9, 80, 3, 1, 70, 70, .causal = true, .mask = KEY_MASK, .dtype = LK_F16},
    {2, 40, 75, 4, 2, 12, 65, true, true, true, true, LEARNT_MASK, HEADS_FIRST, 0.25, -0.3,
     .dtype = LK_F64},
};

static int64_t draw_below(unsigned short seed[3], int64_t limit) {
    return nrand48(seed) / 16 % limit;
}

attention_case attention_case_number(int number) {
    if (number < CHOSEN_CASES)
        return chosen[number];
    static const lk_dtype dtypes[] = {LK_F32, LK_F32, LK_BF16, LK_F16, LK_F64};
    static const int64_t sizes[] = {2, 7, 8, 16, 24, 65};
    unsigned short seed[3] = {1, (unsigned short)number, (unsigned short)(7919 * number)};
    attention_case c = {0};
    c.batch = 1 + draw_below(seed, 3);
    c.queries = 1 + draw_below(seed, number % 4 ? 16 : 80);
    c.keys = draw_below(seed, 2) ? c.queries : 1 + draw_below(seed, number % 4 ? 16 : 80);
    c.key_heads = 1 + draw_below(seed, 2);
    c.heads = c.key_heads * (1 + draw_below(seed, 3));
    c.size = sizes[draw_below(seed, 6)];
    c.value_size = draw_below(seed, 2) ? c.size : sizes[draw_below(seed, 6)];
    c.causal = draw_below(seed, 2);
    c.lengths = !draw_below(seed, 3);
    c.documents = !draw_below(seed, 3);
    c.offset = !draw_below(seed, 3);
    c.mask = draw_below(seed, 2) ? NO_MASK : (mask_kind)draw_below(seed, MASK_KINDS);
    c.layout = (layout_kind)draw_below(seed, PACKED);
    c.dropout = draw_below(seed, 3) ? 0 : 0.25;
    c.scale = draw_below(seed, 3) ? 0 : 0.2;
    c.dtype = dtypes[draw_below(seed, 5)];
    c.tf32 = c.dtype == LK_F32 && draw_below(seed, 2);
    return c;
}

/* OpenCL takes seconds to compile its float64 kernels, so they are tested only when asked for. */
bool is_tested_case(attention_case c) {
    lk_device *device = lk_current_device();
    bool slow = c.dtype == LK_F64 && strcmp(lk_device_kind(device), "opencl") == 0;
    return lk_device_supports(device, c.dtype) && (!slow || getenv("LOCKSTEP_TEST_FLOAT64"));
}

/* The terms of dq and dk are of about scale * sqrt(value_size), and they may cancel. */
double case_tolerance(attention_case c) {
    bool tf32 = c.tf32 && strcmp(lk_device_kind(lk_current_device()), "cuda") == 0;
    double rounding = c.dtype == LK_F64           ? 1e-12
                      : c.dtype == LK_BF16        ? 6e-2
                      : c.dtype == LK_F16 || tf32 ? 1e-2
                                                  : 2e-5;
    double scale = c.scale != 0 ? fabs(c.scale) : 1 / sqrt((double)c.size);
    return rounding * fmax(1, scale * sqrt((double)c.value_size));
}

static lk_tensor *new_heads(attention_case c, int64_t positions, int64_t heads, int64_t size) {
    lk_tensor *x;
    if (c.layout == HEADS_FIRST)
        x = lk_transpose(lk_normal(LK_SHAPE(c.batch, heads, positions, size), c.dtype, 0, 1), 1, 2);
    else if (c.layout == MISALIGNED)
        x = lk_slice(lk_normal(LK_SHAPE(c.batch, positions, heads, size + 1), c.dtype, 0, 1), 3, 1,
                     size + 1);
    else
        x = lk_normal(LK_SHAPE(c.batch, positions, heads, size), c.dtype, 0, 1);
    return lk_set_requires_grad(lk_detach(x), true);
}

typedef enum { POSITIONS, DOCUMENT_NUMBERS, MASK_VALUES } option_kind;

/* Positions run from 0 to `keys`, document numbers recur, and a quarter of a mask hides its pair.
 */
static lk_tensor *new_option(option_kind kind, lk_shape shape, lk_dtype dtype, int64_t keys) {
    static unsigned short seed[3] = {4, 5, 6};
    int64_t count = lk_shape_count(shape), document = 0;
    double *values = malloc((size_t)count * sizeof *values);
    for (int64_t i = 0; i < count; i++) {
        document += draw_below(seed, keys / 3 + 2) == 0;
        values[i] = kind == POSITIONS          ? (double)draw_below(seed, keys + 1)
                    : kind == DOCUMENT_NUMBERS ? (double)(document % 2)
                    : draw_below(seed, 4)      ? 4 * erand48(seed) - 2
                                               : -INFINITY;
    }
    lk_tensor *option = lk_empty(shape, dtype);
    lk_write(option, LK_F64, values);
    free(values);
    return option;
}

attention_call new_attention_call(attention_case c) {
    attention_call call = {.c = c, .options = LK_ATTENTION_OPTIONS};
    call.q = new_heads(c, c.queries, c.heads, c.size);
    call.k = new_heads(c, c.keys, c.key_heads, c.size);
    call.v = new_heads(c, c.keys, c.key_heads, c.value_size);
    call.dout = lk_detach(new_heads(c, c.queries, c.heads, c.value_size));
    lk_attention_options *options = &call.options;
    options->causal = c.causal, options->scale = c.scale, options->dropout = c.dropout;
    lk_dtype integer = c.keys % 2 ? LK_I64 : LK_I32;
    if (c.lengths)
        options->lengths = new_option(POSITIONS, LK_SHAPE(c.batch), integer, c.keys);
    if (c.offset)
        options->offset = new_option(POSITIONS, LK_SHAPE(c.batch), integer, c.keys);
    if (c.documents)
        options->documents =
            new_option(DOCUMENT_NUMBERS, LK_SHAPE(c.batch, c.keys), integer, c.keys);
    const lk_shape masks[] = {[SHARED_MASK] = LK_SHAPE(c.queries, c.keys),
                              [KEY_MASK] = LK_SHAPE(c.batch, 1, 1, c.keys),
                              [LEARNT_MASK] = LK_SHAPE(c.batch, c.heads, c.queries, c.keys)};
    if (c.mask != NO_MASK)
        options->mask = lk_set_requires_grad(
            new_option(MASK_VALUES, masks[c.mask], c.mask == KEY_MASK ? LK_F32 : c.dtype, c.keys),
            c.mask == LEARNT_MASK);
    return call;
}

static lk_tensor *attend_packed(const attention_call *call) {
    attention_case c = call->c;
    lk_tensor *qkv = lk_concat((lk_tensor *[]){call->q, call->k, call->v}, 3, 2);
    qkv = lk_reshape(qkv, LK_SHAPE(c.batch, c.queries, 3 * c.heads * c.size));
    return lk_reshape(lk_attention(qkv, c.heads, c.causal, c.dropout), lk_shape_of(call->q));
}

lk_status run_attention_call(attention_call *call) {
    bool learnt = call->c.mask == LEARNT_MASK;
    lk_tensor *inputs[] = {call->q, call->k, call->v, call->options.mask};
    lk_tensor **grads[] = {&call->dq, &call->dk, &call->dv, &call->dmask};
    for (int i = 0; i < 3 + learnt; i++)
        lk_zero_grad(inputs[i]);
    lk_precision before = lk_set_precision(call->c.tf32 ? LK_PRECISION_TF32 : LK_PRECISION_FP32);
    lk_random_position(CASE_STEP, CASE_FIRST_ROW, call->c.batch);
    call->out = call->c.layout == PACKED ? attend_packed(call)
                                         : lk_attend(call->q, call->k, call->v, &call->options);
    lk_set_precision(before);
    lk_status status = lk_backward_from(call->out, call->dout, 0);
    static int64_t later_step = CASE_STEP;
    lk_random_position(++later_step, 0, 0);
    call->dmask = LK_NONE;
    for (int i = 0; i < 3 + learnt; i++)
        *grads[i] = lk_to_device(lk_grad(inputs[i]), lk_cpu());
    return status;
}

static const char *const tiers[] = {"cuDNN", "products", "portable"};

const char *tier_taken(void) {
    const lk_paths *paths = lk_current_device()->paths;
    for (size_t tier = 0; paths && tier < sizeof tiers / sizeof *tiers; tier++)
        for (const lk_path_count *count = paths->counts; count->op; count++)
            if (count->calls && strstr(count->op, "attention") && !strcmp(count->path, tiers[tier]))
                return tiers[tier];
    return "cpu";
}

bool next_tier(tier_walk *walk) {
    const char *taken = tier_taken();
    lk_paths *paths = lk_current_device()->paths;
    for (lk_path_count *count = paths ? paths->counts : NULL; count && count->op; count++) {
        if (count->fallback && count->calls) {
            fprintf(stderr, "%s fell back to %s\n", count->op, count->path);
            exit(1);
        }
        count->calls = 0;
    }
    if (walk->started && (!paths || strcmp(taken, "portable") == 0)) {
        unsetenv("LOCKSTEP_SKIP_PATHS");
        return false;
    }
    size_t used = strlen(walk->skipped);
    if (walk->started)
        snprintf(walk->skipped + used, sizeof walk->skipped - used, ",%s", taken);
    setenv("LOCKSTEP_SKIP_PATHS", walk->skipped, 1);
    return walk->started = true;
}
