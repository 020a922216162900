#include "src/nn/model.h"

#include "lockstep/autograd.h"
#include "src/core/host.h"

#include <fnmatch.h>
#include <search.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

lk_model *lk_model_new(void) {
    lk_model *model = lk_allocate(1, sizeof *model);
    if (model)
        model->dtype = lk_current_precision() == LK_PRECISION_FP64 ? LK_F64 : LK_F32;
    return model;
}

void lk_model_free(lk_model *model) {
    if (!model)
        return;
    lk_pool_clear(&model->pool);
    for (size_t i = 0; i < model->owned_count; i++)
        free(model->owned[i]);
    tdestroy(model->names, free);
    free(model->owned);
    free(model->entry);
    free(model);
}

static void *break_model(lk_model *model) {
    lk_null_argument();
    if (model)
        model->broken = true;
    return NULL;
}

static void *own(lk_model *model, void *memory) {
    if (!model || !memory ||
        lk_reserve(&model->owned, &model->owned_capacity, model->owned_count + 1, sizeof memory)) {
        free(memory);
        return break_model(model);
    }
    return model->owned[model->owned_count++] = memory;
}

const char *lk_model_name(lk_model *model, const char *format, ...) {
    char *name;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&name, format, arguments) < 0)
        name = LK_FAIL_NULL(LK_OUT_OF_MEMORY, "lk_model_name: out of host memory");
    va_end(arguments);
    return own(model, name);
}

typedef struct {
    const char *text; /* lies behind this */
    lk_tensor *tensor;
} named_tensor;

static int by_name(const void *a, const void *b) {
    return strcmp(((const named_tensor *)a)->text, ((const named_tensor *)b)->text);
}

static lk_tensor *find(const lk_model *model, const char *name) {
    named_tensor **found = tfind(&(named_tensor){.text = name}, &model->names, by_name);
    return found ? (*found)->tensor : NULL;
}

static lk_status note_name(lk_model *model, lk_tensor *tensor) {
    size_t length = strlen(tensor->name) + 1;
    named_tensor *named = lk_allocate(1, sizeof *named + length);
    if (named)
        *named = (named_tensor){memcpy(named + 1, tensor->name, length), tensor};
    if (named && tsearch(named, &model->names, by_name))
        return LK_OK;
    free(named);
    return lk_fail(LK_OUT_OF_MEMORY, "out of host memory for the name %s", tensor->name);
}

/* A device's own advice, after the semicolon, is for a step that does not fit. */
lk_status lk_model_too_large(const lk_model *model) {
    return lk_fail(LK_BAD_INPUT, "%.*s; %s", (int)strcspn(lk_error(), ";"), lk_error(),
                   model->sharers > 0
                       ? "--shard-model needs more devices or nodes to divide it between"
                       : "a trainer's --shard-model divides a model between devices or nodes");
}

static lk_status check_fits(lk_model *model, const char *name, const lk_tensor *tensor) {
    if (!tensor && lk_error_status() == LK_OUT_OF_MEMORY) {
        model->too_large = true;
        lk_fail(LK_BAD_INPUT, "the model is too large for %s: %s", name, lk_error());
        return lk_model_too_large(model);
    }
    if (!tensor || tensor == LK_NONE)
        return LK_OK;
    model->bytes += (double)lk_count(tensor) *
                    (double)lk_element_size(model->will_narrow ? LK_BF16 : model->dtype);
    if (!tensor->device->backend->host_memory ||
        model->bytes <= lk_host_memory(1) * (model->sharers > 1 ? model->sharers : 1))
        return LK_OK;
    model->too_large = true;
    lk_fail(LK_BAD_INPUT,
            "the model is too large: its weights alone need at least %s of memory, and a "
            "process here can have %s",
            lk_amount_text(model->bytes, "B").text, lk_amount_text(lk_host_memory(1), "B").text);
    return lk_model_too_large(model);
}

static lk_status check_addition(lk_model *model, const char *name, const lk_tensor *tensor) {
    if (!model || !name)
        return lk_null_argument();
    LK_TRY(check_fits(model, name, tensor));
    LK_TRY(lk_check_handle(tensor));
    if (model->in_optimizer)
        return lk_fail(LK_BAD_INPUT, "cannot add %s: the model already has an optimizer", name);
    if (!*name || strchr(name, '/') || strcmp(name, ".") == 0)
        return lk_fail(LK_BAD_INPUT, "'%s' cannot name a model's tensor; separate parts by dots",
                       name);
    if (find(model, name))
        return lk_fail(LK_BAD_INPUT, "the model already has a tensor named %s", name);
    if (tensor->pool == &model->pool)
        return lk_fail(LK_BAD_INPUT, "cannot add %s: the tensor is already in the model as %s",
                       name, tensor->name);
    if (tensor->dtype != LK_F32 && tensor->dtype != model->dtype)
        return lk_fail(
            LK_BAD_INPUT,
            "%s is %s; a model's tensors are float32, or float64 under LK_PRECISION_FP64", name,
            lk_dtype_name(tensor->dtype));
    return LK_OK;
}

static lk_tensor *add(lk_model *model, const char *name, lk_model_entry entry) {
    if (check_addition(model, name, entry.tensor) ||
        (entry.tensor->dtype != model->dtype && lk_model_convert(entry.tensor, model->dtype)) ||
        lk_reserve(&model->entry, &model->capacity, model->count + 1, sizeof entry) ||
        !lk_set_name(lk_set_requires_grad(entry.tensor, !entry.is_statistic), name) ||
        note_name(model, entry.tensor))
        return break_model(model);
    model->entry[model->count++] = entry;
    entry.tensor->rows.kind = LK_ROWS_NONE;
    return lk_pool_adopt(&model->pool, entry.tensor);
}

lk_tensor *lk_model_parameter(lk_model *model, const char *name, lk_tensor *initial) {
    lk_model_entry entry = {initial, .lr_factor = 1, .decay_factor = lk_ndim(initial) > 1};
    return add(model, name, entry);
}

lk_tensor *lk_model_statistic(lk_model *model, const char *name, lk_tensor *initial,
                              double momentum) {
    if (!(momentum >= 0 && momentum <= 1))
        initial = LK_FAIL_NULL(LK_BAD_INPUT, "lk_model_statistic: momentum %g is outside [0, 1]",
                               momentum);
    return add(model, name, (lk_model_entry){initial, .is_statistic = true, .momentum = momentum});
}

int lk_model_tensor_count(const lk_model *model) {
    return model && !model->too_large ? (int)model->count : 0;
}

lk_tensor *lk_model_tensor(const lk_model *model, int index) {
    if (!model)
        return lk_null_argument(), NULL;
    if (index < 0 || (size_t)index >= model->count)
        return LK_FAIL_NULL(LK_BAD_INPUT,
                            "lk_model_tensor: index %d, but the model has %zu tensors", index,
                            model->count);
    return model->entry[index].tensor;
}

lk_tensor *lk_model_find(const lk_model *model, const char *name) {
    if (!model || !name)
        return lk_null_argument(), NULL;
    lk_tensor *tensor = find(model, name);
    for (size_t i = 0; !tensor && i < model->count; i++) /* it may have been renamed since */
        tensor = strcmp(model->entry[i].tensor->name, name) ? NULL : model->entry[i].tensor;
    return tensor ? tensor : LK_FAIL_NULL(LK_BAD_INPUT, "the model has no tensor named %s", name);
}

typedef void entry_change(lk_model_entry *entry, const double *values);

static lk_status change_matching(lk_model *model, const char *pattern, entry_change *change,
                                 const double *values) {
    if (!model || !pattern)
        return lk_null_argument();
    if (model->in_optimizer)
        return lk_fail(LK_BAD_INPUT, "cannot change '%s': the model already has an optimizer",
                       pattern);
    bool matched = false;
    for (size_t i = 0; i < model->count; i++) {
        if (fnmatch(pattern, model->entry[i].tensor->name, 0) != 0)
            continue;
        matched = true;
        change(&model->entry[i], values);
    }
    if (matched)
        return LK_OK;
    return lk_fail(LK_BAD_INPUT, "no tensor of the model matches '%s'%s%s", pattern,
                   model->count ? "; the first is named " : "",
                   model->count ? model->entry[0].tensor->name : "");
}

static void freeze(lk_model_entry *entry, const double *unused) {
    (void)unused;
    entry->tensor->requires_grad = false;
    entry->momentum = 0;
}

static void skip_muon(lk_model_entry *entry, const double *unused) {
    (void)unused;
    entry->skips_muon = true;
}

static void set_factors(lk_model_entry *entry, const double *factors) {
    entry->lr_factor = factors[0];
    entry->decay_factor = factors[1];
}

static void scale_rate(lk_model_entry *entry, const double *factor) {
    entry->lr_factor *= *factor;
}

lk_status lk_model_freeze(lk_model *model, const char *pattern) {
    return change_matching(model, pattern, freeze, NULL);
}

lk_status lk_model_skip_muon(lk_model *model, const char *pattern) {
    return change_matching(model, pattern, skip_muon, NULL);
}

lk_status lk_model_group(lk_model *model, const char *pattern, double lr_factor,
                         double decay_factor) {
    if (!(lr_factor >= 0 && decay_factor >= 0))
        return lk_fail(LK_BAD_INPUT, "lk_model_group: the factors %g and %g must not be negative",
                       lr_factor, decay_factor);
    return change_matching(model, pattern, set_factors, (double[]){lr_factor, decay_factor});
}

lk_status lk_model_scale_rate(lk_model *model, const char *pattern, double factor) {
    return change_matching(model, pattern, scale_rate, &factor);
}

lk_status lk_move_handle(lk_tensor *tensor, lk_tensor *values) {
    LK_TRY(lk_check_handle(values));
    lk_storage *old = tensor->storage;
    tensor->storage = values->storage;
    values->storage = old;
    tensor->dtype = values->dtype;
    tensor->offset = values->offset;
    memcpy(tensor->stride, values->stride, sizeof tensor->stride);
    lk_free(values);
    lk_storage_trim(tensor->device); /* or the cache would keep a second copy of the model */
    return LK_OK;
}

/* One that has no values yet keeps its recipe, and so is never in memory as float32. */
lk_status lk_model_convert(lk_tensor *tensor, lk_dtype dtype) {
    bool deferred = tensor->storage->deferred;
    lk_tensor *converted =
        deferred ? lk_new_planned(tensor->device, tensor->shape, dtype) : lk_packed(tensor, dtype);
    if (converted && deferred) {
        converted->storage->deferred = tensor->storage->deferred;
        tensor->storage->deferred = NULL;
    }
    return lk_move_handle(tensor, converted);
}

lk_layer *lk_model_add_large_layer(lk_model *model, const lk_layer *layer, size_t bytes,
                                   int tensors) {
    for (int i = 0; i < tensors; i++)
        if (!layer->tensor[i])
            return break_model(model);
    lk_layer *copy = own(model, lk_allocate(1, bytes));
    return copy ? memcpy(copy, layer, bytes) : NULL;
}

lk_layer *lk_model_add_layer(lk_model *model, lk_layer layer, int tensors) {
    return lk_model_add_large_layer(model, &layer, sizeof layer, tensors);
}

lk_tensor *lk_layer_parameter(lk_model *model, const char *layer, const char *part,
                              lk_tensor *initial) {
    return lk_model_parameter(model, layer ? lk_model_name(model, "%s.%s", layer, part) : NULL,
                              initial);
}
