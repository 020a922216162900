/* Which initializers are trained. ONNX does not say, so this goes by how each is used, by its name,
 * and by what PyTorch notes in the file. docs/onnx.md has the rules. */
#include "src/core/generate.h"
#include "src/core/host.h"
#include "src/io/plain_file.h"
#include "src/onnx/graph.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>

/* A larger float constant is saved with the weights, rather than in the model's description. */
enum { MOST_CONSTANT_VALUES = 1 << 16 };

static const char FOLDED[] =
    "the exporter has folded or merged weights, so some have lost their names or will not train as "
    "they would in PyTorch; export with optimize=False, or with do_constant_folding=False";

lk_tensor *lk_onnx_read_array(const lk_onnx *graph, const lk_onnx_array *array) {
    lk_tensor *host = lk_new(lk_cpu(), array->shape, (lk_dtype)lk_onnx_dtype(array->type));
    void *values = lk_data(host);
    lk_fault fault = values ? graph->format->read(array, values) : NULL;
    return fault ? LK_FAIL_NULL(LK_BAD_INPUT, "%s", fault) : values ? host : NULL;
}

/* Last node first, so that a use reaches the initializers behind it. */
static void note_uses(lk_onnx *graph) {
    for (lk_onnx_node *node = graph->node + graph->nodes; node-- > graph->node;) {
        bool makes_setting = false;
        for (int i = 0; i < node->outputs; i++)
            makes_setting |= node->output[i] && node->output[i]->is_setting;
        for (int i = 0; node->live && i < node->inputs; i++) {
            lk_onnx_value *input = node->input[i];
            char kind = lk_onnx_input_kind(node->op, i);
            if (!input || kind == 'u')
                continue;
            input->is_setting |= kind == 'h' || makes_setting;
            input->is_weight |=
                kind == 'w' || (lk_onnx_is(node, "Transpose") && node->output[0]->is_weight);
            if (kind != 's')
                continue;
            const lk_onnx_attribute *kept = lk_onnx_find_attribute(node->source, "momentum");
            input->role = LK_ONNX_STATISTIC;
            /* The file has the float32 nearest to a round number. */
            input->momentum = kept && kept->numbers && kept->count == 1
                                  ? round(1e6 * (1 - (double)kept->numbers[0])) / 1e6
                                  : 0.1;
        }
    }
}

/* From each name in lines such as "p_a_weight: PARAMETER target='a.weight'" to whether it is one of
 * a parameter. */
static json_t *read_signature(const char *text) {
    static const char mark[] = " target='", parameter[] = ": PARAMETER";
    json_t *kinds = json_object();
    for (const char *at = text; at && (at = strstr(at, mark));) {
        size_t length = strlen(parameter);
        bool trained = (size_t)(at - text) >= length && !strncmp(at - length, parameter, length);
        at += strlen(mark);
        char name[512];
        snprintf(name, sizeof name, "%.*s", (int)strcspn(at, "'"), at);
        json_object_set_new_nocheck(kinds, name, json_boolean(trained));
    }
    return kinds;
}

static bool names_a_parameter(const json_t *kinds, const char *quoted_names) {
    for (const char *at = quoted_names; (at = strchr(at, '\''));) {
        char name[512];
        size_t length = strcspn(++at, "'");
        snprintf(name, sizeof name, "%.*s", (int)length, at);
        if (json_is_true(json_object_get(kinds, name)))
            return true;
        at += length + (at[length] != 0);
    }
    return false;
}

/* Such as onnx::MatMul_12, /fc/Constant_output_0, val_7 or 153. */
static bool is_made_up(const char *name) {
    const char *number = strncmp(name, "val_", 4) == 0 ? name + 4 : name;
    return strstr(name, "::") || *name == '/' || !number[strspn(number, "0123456789")];
}

static bool is_trained(lk_onnx *graph, const json_t *kinds, const lk_onnx_value *value) {
    const json_t *kind = json_object_get(kinds, value->name);
    if (kind || (!graph->file->signature && !is_made_up(value->name)))
        return !json_is_false(kind);
    const char *sources = value->array->folded_from;
    bool trained = sources ? names_a_parameter(kinds, sources) : value->is_weight;
    bool may_be_weight = !sources && lk_shape_count(value->array->shape) > 1;
    if ((trained || may_be_weight) && strcmp(graph->file->producer, "lockstep") != 0)
        graph->info.warning = FOLDED;
    return trained;
}

typedef struct {
    const lk_onnx *graph;
    const lk_onnx_array *array;
} array_in_file;

static lk_status load_array(lk_tensor *tensor, const void *context) {
    const array_in_file *source = context;
    lk_tensor *host = lk_onnx_read_array(source->graph, source->array);
    lk_status status = lk_assign(tensor, host);
    lk_free(host);
    return status;
}

typedef struct {
    bool finite, uniform;
} survey;

static survey look_at(lk_tensor *host) {
    lk_tensor *single = lk_packed(host, LK_F32);
    const float *values = lk_data(single);
    survey seen = {true, true};
    for (int64_t i = 0, count = lk_count(single); values && i < count; i++) {
        seen.finite &= isfinite(values[i]) != 0;
        seen.uniform &= values[i] == values[0];
    }
    return seen;
}

/* `host` is NULL if the values are to be read when they are needed, by the ranks that hold them. */
static lk_status add_to_model(lk_onnx *graph, lk_onnx_value *value, lk_tensor *host) {
    lk_shape shape = value->array->shape;
    lk_tensor *tensor = host;
    if (!host || host->dtype != graph->model->dtype || host->device != graph->device) {
        tensor = (host ? lk_new : lk_new_planned)(graph->device, shape, graph->model->dtype);
        array_in_file source = {graph, value->array};
        LK_TRY(!tensor ? lk_error_status()
               : host  ? lk_assign(tensor, host)
                       : lk_load_lazily(tensor, load_array, &source, sizeof source));
    }
    char *name = (char *)lk_model_name(graph->model, "%s", value->name + strspn(value->name, "/"));
    for (char *slash = name; slash && (slash = strchr(slash, '/'));)
        *slash = '.';
    lk_model *model = graph->model;
    value->tensor = value->role == LK_ONNX_PARAMETER && graph->trains
                        ? lk_model_parameter(model, name, tensor)
                        : lk_model_statistic(model, name, tensor, value->momentum);
    if (!value->tensor)
        return lk_error_status();
    model->entry[model->count - 1].skips_muon = !value->is_weight;
    value->from_values = true;
    return LK_OK;
}

static lk_status make_weight(lk_onnx *graph, lk_onnx_value *value, bool *deferred) {
    lk_shape shape = value->array->shape;
    if (value->role == LK_ONNX_PARAMETER && graph->trains && lk_would_defer(shape)) {
        *deferred = true;
        return add_to_model(graph, value, NULL);
    }
    lk_tensor *host = lk_onnx_read_array(graph, value->array);
    if (!host)
        return lk_error_status();
    bool is_float = lk_dtype_is_float(host->dtype);
    survey seen = is_float ? look_at(host) : (survey){0};
    if (value->role != LK_ONNX_CONSTANT && !seen.finite) {
        if (value->is_weight || value->role == LK_ONNX_STATISTIC)
            return lk_fail(LK_BAD_INPUT, "the weights '%.200s' are not finite", value->name);
        value->role = LK_ONNX_CONSTANT; /* such as a mask of attention */
    }
    if (value->role == LK_ONNX_PARAMETER && seen.uniform && value->users > 1 &&
        graph->file->signature && shape.ndim == 1 && value->is_weight)
        graph->info.warning = FOLDED;
    if (value->role == LK_ONNX_CONSTANT && graph->trains)
        value->hash = lk_onnx_hash_constant(host);
    bool is_large = seen.finite && lk_count(host) > MOST_CONSTANT_VALUES && !value->is_setting;
    bool keeps_digits = !graph->trains && host->dtype == LK_F64;
    if ((value->role != LK_ONNX_CONSTANT || is_large) && !keeps_digits)
        return add_to_model(graph, value, host);
    value->known = lk_pool_adopt(&graph->pool, host);
    return LK_OK;
}

static const char EVAL_MODE[] =
    "the model was exported in eval mode, which leaves out any dropout; call model.train() first";
static const char IDLE_DROPOUT[] =
    "the exporter has left out a Dropout; unless its rate is 0, call model.train() first";

/* The newer exporter's optimizer folds a batch norm, or drops a bias of zeros, and keeps the other
 * names. Weights that are tied or unused are absent too, but not in these ways. */
static bool has_lost_weights(const lk_onnx_file *file, json_t *kinds) {
    json_auto_t *present = json_object();
    for (size_t i = 0; i < file->arrays; i++)
        json_object_set_new_nocheck(present, file->array[i].name, json_true());
    const char *name;
    json_t *kind;
    json_object_foreach(kinds, name, kind) {
        char weight[520];
        snprintf(weight, sizeof weight, "%.*sweight", (int)strlen(name) - 4, name);
        if (!json_object_get(present, name) &&
            (lk_ends_with(name, "running_mean") ||
             (lk_ends_with(name, "bias") && json_object_get(present, weight))))
            return true;
    }
    return false;
}

/* NULL if nothing shows it. */
static const char *sign_of_eval_mode(const lk_onnx *graph) {
    bool has_norm = false, norm_trains = false;
    for (size_t i = 0; i < graph->file->nodes; i++)
        if (graph->file->node[i].was_dropout)
            return IDLE_DROPOUT;
    LK_ONNX_EACH_NODE (node, graph) {
        has_norm |= lk_onnx_is(node, "BatchNormalization");
        norm_trains |= lk_onnx_setting(node, "training_mode", 0) ||
                       (lk_onnx_is(node, "BatchNormalization") && node->outputs > 1);
    }
    return has_norm && !norm_trains && !graph->file->signature ? EVAL_MODE : NULL;
}

/* Without PyTorch's list, a buffer looks like any parameter that belongs to no layer. */
static const char *possible_buffers(lk_onnx *graph) {
    lk_text names = {""};
    for (const lk_onnx_value *v = graph->value; v < graph->value + graph->values; v++)
        if (v->role == LK_ONNX_PARAMETER && !v->is_weight && !strstr(v->name, "weight") &&
            !strstr(v->name, "bias"))
            lk_append_name(&names, v->name);
    snprintf(graph->doubt, sizeof graph->doubt,
             "this exporter does not mark buffers; if any of these are, give them to --freeze: %s",
             names.text);
    return names.text[0] && !graph->file->signature ? graph->doubt : NULL;
}

/* The gravest way in which a file from PyTorch may not train as its model would. */
static const char *choose_warning(lk_onnx *graph, json_t *kinds) {
    if (graph->info.warning || strcmp(graph->file->producer, "pytorch") != 0)
        return graph->info.warning;
    const char *warning = has_lost_weights(graph->file, kinds) ? FOLDED : sign_of_eval_mode(graph);
    return warning ? warning : possible_buffers(graph);
}

lk_status lk_onnx_make_weights(lk_onnx *graph) {
    note_uses(graph);
    json_auto_t *kinds = read_signature(graph->file->signature);
    double bytes = 0, most = lk_host_memory(1) * (double)lk_max64(graph->model->sharers, 1);
    for (lk_onnx_value *v = graph->value; v < graph->value + graph->values; v++) {
        if (!v->array || v->users == 0)
            continue;
        lk_dtype dtype = (lk_dtype)lk_onnx_dtype(v->type);
        int64_t count = lk_shape_count(v->array->shape);
        bytes += (double)count * (double)lk_dtype_size(dtype);
        if (!lk_dtype_is_float(dtype) || v->is_setting || count == 0)
            v->role = LK_ONNX_CONSTANT;
        else if (v->role != LK_ONNX_STATISTIC)
            v->role = is_trained(graph, kinds, v) ? LK_ONNX_PARAMETER : LK_ONNX_CONSTANT;
    }
    if (bytes > most) {
        lk_fail(LK_BAD_INPUT, "its weights need %s of memory, and a process here can have %s",
                lk_amount_text(bytes, "B").text, lk_amount_text(lk_host_memory(1), "B").text);
        return lk_model_too_large(graph->model);
    }
    bool deferred = false;
    for (lk_onnx_value *v = graph->value; v < graph->value + graph->values; v++) {
        lk_scope scope;
        lk_scope_open(&scope);
        lk_status status = v->array && v->role ? make_weight(graph, v, &deferred) : LK_OK;
        lk_scope_close(&scope, NULL);
        LK_TRY(status);
    }
    graph->info.warning = choose_warning(graph, kinds);
    for (size_t i = 0; !deferred && i < graph->file->arrays; i++)
        graph->format->forget(&graph->file->array[i]);
    return LK_OK;
}
