#include "src/nn/adapters.h"

#include "lockstep/device.h"
#include "lockstep/random.h"
#include "src/io/plain_file.h"

#include <fnmatch.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static lk_adapter_name layer_name(const char *weight) {
    lk_adapter_name name;
    size_t length = strlen(weight) - (lk_ends_with(weight, ".weight") ? strlen(".weight") : 0);
    snprintf(name.text, sizeof name.text, "%.*s", (int)length, weight);
    return name;
}

lk_adapter_name lk_adapter_name_for(const char *weight, char matrix) {
    lk_adapter_name name;
    snprintf(name.text, sizeof name.text, "%.1000s.lora_%c.weight", layer_name(weight).text,
             matrix);
    return name;
}

/* As in PEFT, q_proj stands for every layer whose name ends in .q_proj. */
static bool matches(const char *pattern, const char *name) {
    for (const char *tail = name; tail; tail = strchr(tail, '.'), tail += tail != NULL)
        if (fnmatch(pattern, tail, 0) == 0)
            return true;
    return false;
}

static bool is_target(const lk_model_entry *e, const char *pattern) {
    if (!e->linear)
        return false;
    lk_adapter_name layer = layer_name(e->tensor->name);
    return pattern ? matches(pattern, layer.text) : !matches("lm_head", layer.text);
}

static bool is_in_full(const lk_model_entry *e, const char *pattern) {
    char within[sizeof(lk_text) + 2];
    snprintf(within, sizeof within, "%s.*", pattern);
    return matches(pattern, e->tensor->name) || matches(within, e->tensor->name);
}

/* Marks the entries that pass `test` for some pattern of the list. Returns a pattern that none
 * passes in `idle`, and then false. */
static bool mark(const lk_model *model, const char *list,
                 bool (*test)(const lk_model_entry *, const char *), bool *marks, lk_text *idle) {
    for (const char *rest = list; rest;) {
        const char *first = rest + strspn(rest, " "), *end = strchrnul(first, ',');
        snprintf(idle->text, sizeof idle->text, "%.*s", (int)(end - first), first);
        bool any = false;
        for (size_t i = 0; i < model->count; i++)
            if (test(&model->entry[i], idle->text))
                any = marks[i] = true;
        if (!any)
            return false;
        rest = *end ? end + 1 : NULL;
    }
    return true;
}

static lk_status choose(const lk_model *model, const lk_lora_options *o, bool *adapted,
                        bool *in_full) {
    const lk_model_entry *first = model->entry, *end = first + model->count;
    while (first < end && !first->linear)
        first++;
    if (first == end)
        return lk_fail(LK_BAD_INPUT, "--lora-rank: the model has no linear layer");
    lk_text idle;
    if (!mark(model, o->targets, is_target, adapted, &idle))
        return lk_fail(LK_BAD_INPUT,
                       "--lora-targets: no linear layer matches '%s'; the first is named %s",
                       idle.text, layer_name(first->tensor->name).text);
    if (!mark(model, o->full, is_in_full, in_full, &idle))
        return lk_fail(LK_BAD_INPUT, "--lora-full: no tensor of the model matches '%s'", idle.text);
    bool any = false;
    for (size_t i = 0; i < model->count; i++) {
        adapted[i] = !in_full[i] && (o->targets ? adapted[i] : is_target(&model->entry[i], NULL));
        any |= adapted[i];
    }
    return any ? LK_OK
               : lk_fail(LK_BAD_INPUT, "--lora-rank: no linear layer is left to adapt; see "
                                       "--lora-targets and --lora-full");
}

static lk_tensor *add_matrix(lk_model *model, const lk_tensor *weight, char matrix,
                             lk_tensor *initial) {
    lk_tensor *added =
        lk_model_parameter(model, lk_adapter_name_for(weight->name, matrix).text, initial);
    if (added)
        model->entry[model->count - 1].is_adapter = true;
    return added;
}

static lk_status adapt_layer(lk_model *model, lk_layer *layer, const lk_lora_options *o) {
    const lk_tensor *weight = layer->tensor[LK_LINEAR_WEIGHT];
    int64_t outputs = lk_size(weight, 0), inputs = lk_size(weight, 1);
    double bound = 1 / sqrt((double)lk_max64(inputs, 1));
    lk_device *outer = lk_current_device();
    lk_use_device(weight->device);
    lk_tensor *a = add_matrix(model, weight, 'A',
                              lk_uniform(LK_SHAPE(o->rank, inputs), LK_F32, -bound, bound));
    lk_tensor *b =
        a ? add_matrix(model, weight, 'B', lk_zeros(LK_SHAPE(outputs, o->rank), LK_F32)) : NULL;
    lk_use_device(outer);
    if (!b)
        return lk_error_status();
    layer->tensor[LK_LINEAR_A] = a;
    layer->tensor[LK_LINEAR_B] = b;
    layer->settings = (lk_attributes){.number = {o->alpha / (double)o->rank, o->dropout}};
    return LK_OK;
}

lk_status lk_model_adapt(lk_model *model, const lk_lora_options *options) {
    size_t count = model->count;
    bool *adapted = lk_allocate(2 * count, sizeof *adapted);
    if (!adapted)
        return LK_OUT_OF_MEMORY;
    bool *in_full = adapted + count;
    lk_status status = choose(model, options, adapted, in_full);
    for (size_t i = 0; status == LK_OK && i < count; i++) {
        model->entry[i].tensor->requires_grad &= in_full[i];
        if (adapted[i])
            status = adapt_layer(model, model->entry[i].linear, options);
    }
    model->lora_alpha = options->alpha;
    free(adapted);
    return status;
}

lk_status lk_model_narrow_frozen(lk_model *model) {
    for (lk_model_entry *e = model->entry; e < model->entry + model->count; e++)
        if (e->may_narrow && !e->tensor->requires_grad && e->tensor->dtype == LK_F32)
            LK_TRY(lk_model_convert(e->tensor, LK_BF16));
    return LK_OK;
}

bool lk_model_is_narrow(const lk_model *model) {
    for (size_t i = 0; i < model->count; i++)
        if (model->entry[i].tensor->dtype == LK_BF16)
            return true;
    return false;
}

lk_tensor *lk_merge_adapter(lk_tensor *weight, lk_tensor *a, lk_tensor *b, double alpha) {
    lk_precision outer = lk_set_precision(LK_PRECISION_FP32);
    lk_tensor *change = lk_matmul(b, lk_mul_scalar(a, alpha / (double)lk_size(a, 0)));
    lk_set_precision(outer);
    return lk_add(weight, change);
}
