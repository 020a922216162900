/* From the file's names to a graph of values and nodes, in which every value has a type. */
#include "lockstep/device.h"
#include "src/core/program.h"
#include "src/onnx/graph.h"

#include <ctype.h>
#include <dlfcn.h>
#include <jansson.h>
#include <stdlib.h>

enum { NEWEST_OPSET = 25, MOST_LISTED = 700 };

typedef struct {
    lk_onnx *graph;
    json_t *index; /* from a name to its value's place */
    lk_onnx_value **next_link;
} builder;

lk_status lk_onnx_blame(const lk_onnx *graph, const lk_onnx_node *node) {
    const char *name = node->source->name;
    return lk_fail(lk_null_argument(), "node %td (%s%s%.100s): %s",
                   node->source - graph->file->node, node->source->op, *name ? " " : "", name,
                   lk_error());
}

static lk_status check_operators(const lk_onnx_file *file) {
    char list[MOST_LISTED + 64] = "";
    json_auto_t *listed = json_object();
    size_t left_out = 0;
    for (const lk_onnx_file_node *n = file->node; n < file->node + file->nodes; n++) {
        if (lk_onnx_find_operator(n->op) || json_object_get(listed, n->op))
            continue;
        json_object_set_new_nocheck(listed, n->op, json_true());
        size_t used = strlen(list);
        if (used < MOST_LISTED)
            snprintf(list + used, sizeof list - used, "%s%.60s", used ? ", " : "", n->op);
        left_out += used >= MOST_LISTED;
    }
    if (left_out > 0)
        return lk_fail(LK_BAD_INPUT, "these operators are not supported: %s, and %zu more", list,
                       left_out);
    if (json_object_size(listed) > 0)
        return lk_fail(LK_BAD_INPUT, "these operators are not supported: %s", list);
    if (file->opset < 1 || file->opset > NEWEST_OPSET)
        return lk_fail(LK_BAD_INPUT, "it has opset %lld; export it with one from 13 to %d",
                       (long long)file->opset, NEWEST_OPSET);
    return LK_OK;
}

static lk_onnx_value *find(const builder *b, const char *name) {
    const json_t *place = json_object_get(b->index, name);
    return place ? &b->graph->value[json_integer_value(place)] : NULL;
}

static lk_status give_name(builder *b, const char *name, const lk_onnx_value *value) {
    if (find(b, name))
        return lk_fail(LK_BAD_INPUT, "two values have the name '%.100s'", name);
    if (json_object_set_new_nocheck(b->index, name, json_integer(value - b->graph->value)) != 0)
        return lk_fail(LK_OUT_OF_MEMORY, "out of host memory");
    return LK_OK;
}

static lk_onnx_value *add_value(builder *b, lk_onnx_value value) {
    if (value.type != LK_ONNX_SEQUENCE && lk_onnx_dtype(value.type) < 0)
        return LK_FAIL_NULL(LK_BAD_INPUT,
                            "'%.100s' has ONNX's type %d; only tensors of bools, integers of 8 to "
                            "64 bits and floats of 16 to 64 are supported",
                            value.name, value.type);
    lk_onnx_value *added = &b->graph->value[b->graph->values++];
    *added = value;
    return give_name(b, value.name, added) == LK_OK ? added : NULL;
}

/* Element types come from the file, and must not pass for LK_ONNX_SEQUENCE. */
static int element_type(int64_t type) {
    return type < 0 || type > INT32_MAX ? 0 : (int)type;
}

static int attribute_type(const lk_onnx_node *node) {
    if (lk_onnx_is(node, "Cast"))
        return element_type(lk_onnx_setting(node, "to", 0));
    const lk_onnx_attribute *a = node->source->attribute;
    if (node->source->attributes == 0 || a->numbers)
        return LK_ONNX_FLOAT;
    return a->array ? element_type(a->array->type) : a->integers ? LK_ONNX_INT64 : 0;
}

static int output_type(const lk_onnx_node *node, int index) {
    char rule = node->op->outputs[strchr(node->op->outputs, '*') ? 0 : index];
    if (lk_onnx_is(node, "SequenceAt"))
        return node->input[0]->producer->input[0]->type;
    return rule == 'b'   ? LK_ONNX_BOOL
           : rule == 'i' ? LK_ONNX_INT64
           : rule == 'q' ? LK_ONNX_SEQUENCE
           : rule == 't' ? attribute_type(node)
                         : node->input[rule - '1']->type;
}

static lk_status check_form(const lk_onnx_node *node) {
    const lk_onnx_operator *op = node->op;
    const lk_onnx_file_node *source = node->source;
    bool repeats = strchr(op->inputs, '*');
    if ((!repeats && source->inputs > strlen(op->inputs)) || source->outputs == 0 ||
        (!strchr(op->outputs, '*') && source->outputs > strlen(op->outputs)))
        return lk_fail(LK_BAD_INPUT, "it cannot have %zu inputs and %zu outputs", source->inputs,
                       source->outputs);
    for (size_t i = 0; repeats ? i == 0 || i < source->inputs : op->inputs[i] != 0; i++)
        if ((repeats || islower(op->inputs[i])) && (i >= source->inputs || !*source->input[i]))
            return lk_fail(LK_BAD_INPUT, "input %zu is missing", i);
    for (const lk_onnx_attribute *a = source->attribute; a < source->attribute + source->attributes;
         a++) {
        if (lk_onnx_find_word(op->attributes, a->name) < 0)
            return lk_fail(LK_BAD_INPUT, "the attribute '%.100s' is not supported", a->name);
        if (lk_onnx_find_attribute(source, a->name) != a)
            return lk_fail(LK_BAD_INPUT, "it has the attribute %s twice", a->name);
    }
    return LK_OK;
}

static lk_status link_inputs(builder *b, lk_onnx_node *node) {
    node->input = b->next_link;
    b->next_link += node->inputs;
    for (int i = 0; i < node->inputs; i++) {
        const char *name = node->source->input[i];
        if (!*name)
            continue;
        if (!(node->input[i] = find(b, name)))
            return lk_fail(LK_BAD_INPUT, "nothing before it gives its input '%.100s'", name);
        if ((node->input[i]->type == LK_ONNX_SEQUENCE) !=
            (i == 0 && lk_onnx_is(node, "SequenceAt")))
            return lk_fail(LK_BAD_INPUT,
                           "a sequence can only go from SplitToSequence to SequenceAt");
    }
    return LK_OK;
}

/* PyTorch's older exporter stores equal weights once, and gives the others their names back with an
 * Identity. They are separate parameters. */
static bool is_merged_weight(const lk_onnx *graph, const lk_onnx_node *node) {
    const char *name = node->source->output[0];
    return !graph->file->signature && lk_onnx_is(node, "Identity") &&
           strcmp(graph->file->producer, "pytorch") == 0 && node->input[0]->array && *name != '/' &&
           name[strspn(name, "0123456789")];
}

static lk_status add_node(builder *b, lk_onnx_node *node) {
    LK_TRY(check_form(node));
    LK_TRY(link_inputs(b, node));
    char **names = node->source->output;
    if (is_merged_weight(b->graph, node)) {
        lk_onnx_value copy = {names[0], node->input[0]->type, .array = node->input[0]->array};
        return add_value(b, copy) ? LK_OK : lk_error_status();
    }
    if (lk_onnx_find_word("Identity Cast CastLike", node->op->name) >= 0 &&
        !node->source->was_detach) {
        if (output_type(node, 0) == node->input[0]->type)
            return give_name(b, names[0], node->input[0]);
    }
    node->output = b->next_link;
    b->next_link += node->outputs;
    for (int i = 0; i < node->outputs; i++) {
        lk_onnx_value value = {names[i], output_type(node, i), .producer = node};
        if (*names[i] && !(node->output[i] = add_value(b, value)))
            return lk_error_status();
    }
    if (lk_onnx_is(node, "CastLike")) /* it has given its type */
        node->inputs = 1;
    b->graph->nodes++;
    return LK_OK;
}

static lk_status add_end(struct lk_onnx_end *ends, const lk_onnx_port **ports, int *count,
                         const lk_onnx_file_port *declared, lk_onnx_value *value) {
    if (*count == LK_MAX_NAMES)
        return lk_fail(LK_BAD_INPUT, "it has more inputs or outputs than the limit of %d",
                       LK_MAX_NAMES);
    if (!value || value->type == LK_ONNX_SEQUENCE)
        return lk_fail(LK_BAD_INPUT, "no tensor is its output '%.100s'", declared->name);
    struct lk_onnx_end *end = &ends[*count];
    *end = (struct lk_onnx_end){.port = {end->name, (lk_dtype)lk_onnx_dtype(value->type),
                                         declared->shape, 0,
                                         value->producer ? value->producer->op->name : ""},
                                .declared = declared,
                                .value = value};
    snprintf(end->name, sizeof end->name, "%s", *declared->name ? declared->name : "_");
    for (char *c = end->name; *c; c++)
        if (!isascii(*c) || !(isalnum(*c) || strchr("_.-", *c)))
            *c = '_';
    ports[(*count)++] = &end->port;
    return LK_OK;
}

static lk_status add_leaves(builder *b) {
    lk_onnx *graph = b->graph;
    const lk_onnx_file *file = graph->file;
    for (const lk_onnx_array *a = file->array; a < file->array + file->arrays; a++)
        if (!add_value(b, (lk_onnx_value){a->name, element_type(a->type), .array = a}))
            return lk_error_status();
    for (const lk_onnx_file_port *p = file->input; p < file->input + file->inputs; p++) {
        const lk_onnx_value *earlier = find(b, p->name);
        if (earlier && earlier->array) /* older files list their initializers here too */
            continue;
        lk_onnx_value *value =
            add_value(b, (lk_onnx_value){p->name, element_type(p->type), .from_values = true});
        LK_TRY(value ? add_end(graph->input, graph->inputs, &graph->info.input_count, p, value)
                     : lk_error_status());
        value->needs = UINT64_C(1) << (graph->info.input_count - 1);
    }
    return LK_OK;
}

static lk_status build(lk_onnx *graph) {
    const lk_onnx_file *file = graph->file;
    size_t values = file->arrays + file->inputs, links = 0;
    for (const lk_onnx_file_node *n = file->node; n < file->node + file->nodes; n++) {
        values += n->outputs;
        links += n->inputs + n->outputs;
    }
    json_auto_t *index = json_object();
    if (!(graph->value = lk_allocate(values, sizeof *graph->value)) ||
        !(graph->node = lk_allocate(file->nodes, sizeof *graph->node)) ||
        !(graph->links = lk_allocate(links, sizeof(lk_onnx_value *))))
        return lk_error_status();
    builder b = {graph, index, graph->links};
    LK_TRY(add_leaves(&b));
    for (const lk_onnx_file_node *n = file->node; n < file->node + file->nodes; n++) {
        lk_onnx_node *node = &graph->node[graph->nodes];
        *node = (lk_onnx_node){lk_onnx_find_operator(n->op), n, .inputs = (int)n->inputs,
                               .outputs = (int)n->outputs};
        if (add_node(&b, node) != LK_OK)
            return lk_onnx_blame(graph, node);
    }
    for (const lk_onnx_file_port *p = file->output; p < file->output + file->outputs; p++)
        LK_TRY(add_end(graph->output, graph->outputs, &graph->info.output_count, p,
                       find(&b, p->name)));
    graph->info.inputs = graph->inputs;
    graph->info.outputs = graph->outputs;
    return file->outputs > 0 ? LK_OK : lk_fail(LK_BAD_INPUT, "it has no output");
}

static void count_users(lk_onnx *graph) {
    for (int i = 0; i < graph->info.output_count; i++)
        graph->output[i].value->users++;
    for (lk_onnx_node *node = graph->node + graph->nodes; node-- > graph->node;) {
        for (int i = 0; i < node->outputs; i++)
            node->live |= node->output[i] && node->output[i]->users > 0;
        for (int i = 0; node->live && i < node->inputs; i++)
            if (node->input[i])
                node->input[i]->users++;
    }
}

/* After the weights have their roles. */
static void trace_origins(lk_onnx *graph) {
    LK_ONNX_EACH_NODE (node, graph) {
        uint64_t needs = 0;
        bool from_values = false;
        for (int i = 0; i < node->inputs; i++) {
            const lk_onnx_value *input = node->input[i];
            needs |= input ? input->needs : 0;
            from_values |= input && input->from_values && lk_onnx_input_kind(node->op, i) != 'u';
        }
        for (int i = 0; i < node->outputs; i++)
            if (node->output[i]) {
                node->output[i]->needs = needs;
                node->output[i]->from_values = from_values;
            }
        graph->has_training_norms |=
            lk_onnx_is(node, "BatchNormalization") && lk_onnx_setting(node, "training_mode", 0);
    }
    for (int i = 0; i < graph->info.output_count; i++)
        graph->output[i].port.needs = graph->output[i].value->needs;
}

/* What a trainer must know of the file, since the weights do not tell it. */
static lk_status note_origin(lk_onnx *graph) {
    lk_model *model = graph->model;
    model->onnx.identity += lk_onnx_hash_graph(graph);
    model->onnx.path = lk_model_name(model, "%s", graph->path);
    const char *fields = graph->file->fields, *schema = graph->file->schema;
    model->onnx.fields = fields ? lk_model_name(model, "%s", fields) : NULL;
    model->onnx.schema = schema ? lk_model_name(model, "%s", schema) : NULL;
    return model->onnx.path ? LK_OK : lk_error_status();
}

static lk_status load(lk_onnx *graph) {
    void *module = lk_module_open("onnx");
    if (!module || !(graph->format = dlsym(module, "lk_onnx_format_table")))
        return lk_fail(LK_UNSUPPORTED, "ONNX files need a build with protobuf-c; %s", lk_error());
    lk_fault fault = graph->format->open(graph->path, &graph->file);
    if (fault)
        return lk_fail(LK_BAD_INPUT, "%s", fault);
    LK_TRY(check_operators(graph->file));
    LK_TRY(build(graph));
    count_users(graph);
    LK_TRY(lk_onnx_make_weights(graph));
    trace_origins(graph);
    LK_TRY(graph->trains ? note_origin(graph) : LK_OK);
    LK_TRY(lk_onnx_fold_constants(graph));
    return lk_onnx_fuse(graph);
}

lk_onnx *lk_onnx_load(const char *path, lk_model *model) {
    lk_device *device = path ? lk_current_device() : (lk_null_argument(), NULL);
    lk_onnx *graph = device ? lk_allocate(1, sizeof *graph) : NULL;
    if (!graph)
        return NULL;
    graph->device = device;
    graph->trains = model;
    graph->model = model ? model : lk_model_new();
    graph->dropout = -1;
    lk_pool *scratch = lk_pool_new();
    lk_program *paused = lk_record_into(NULL);
    lk_status status = (graph->path = strdup(path)) && graph->model && scratch
                           ? lk_pool_enter(scratch)
                           : lk_fail(LK_OUT_OF_MEMORY, "out of host memory");
    if (status == LK_OK)
        status = load(graph);
    lk_record_into(paused);
    lk_pool_free(scratch);
    if (status == LK_OK)
        return graph;
    if (model)
        model->broken = true;
    lk_onnx_free(graph);
    return LK_FAIL_NULL(status, "%s: %s", path, lk_error());
}

void lk_onnx_free(lk_onnx *graph) {
    if (!graph)
        return;
    lk_pool_clear(&graph->pool);
    if (!graph->trains)
        lk_model_free(graph->model);
    if (graph->format)
        graph->format->close(graph->file);
    for (size_t i = 0; i < graph->nodes; i++)
        free(graph->node[i].fusion);
    free(graph->value);
    free(graph->node);
    free(graph->links);
    free(graph->path);
    free(graph);
}

const lk_onnx_info *lk_onnx_describe(const lk_onnx *graph) {
    return graph ? &graph->info : (lk_null_argument(), NULL);
}

lk_status lk_onnx_set_dropout(lk_onnx *graph, double rate) {
    if (!graph)
        return lk_null_argument();
    if (!(rate >= 0 && rate < 1))
        return lk_fail(LK_BAD_INPUT, "a rate of dropout is in [0, 1), not %g", rate);
    graph->dropout = rate;
    LK_ONNX_EACH_NODE (node, graph) {
        if (lk_onnx_is(node, "Dropout"))
            return LK_OK;
    }
    return rate == 0 ? LK_OK
                     : lk_fail(LK_BAD_INPUT,
                               "%s has no Dropout to give a rate to; export it in training mode",
                               graph->path);
}
