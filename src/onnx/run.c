/* Runs a graph's nodes. A node whose inputs are all known is computed on the host at once, and
 * reaches the device only if something there needs it. */
#include "lockstep/device.h"
#include "src/core/program.h"
#include "src/onnx/operator.h"

#include <stdlib.h>

/* Past these numbers of values, work on constants is left to the device. */
enum { MOST_IN_RESULT = 1 << 22, MOST_IN_GROWING_RESULT = 1 << 12, MOST_IN_PASS = 1 << 26 };
enum { LEAST_INPUTS = 8 };

typedef struct {
    lk_tensor *tensor, *known;
    bool from_shape; /* its values follow from the shape of an input */
    /* Its own shape does. It is then computed on the device too, where a model file can say how it
     * grows with the batch; as a constant it would fit one batch size only. */
    bool grows;
} slot;

typedef struct lk_onnx_run {
    lk_onnx *graph;
    slot *slot;     /* by value */
    bool *absorbed; /* by node */
    int64_t folded;
    bool on_host;
    const lk_shape *empty_shapes; /* by value, on a rank without rows */
} run;

static slot *slot_of(const run *r, const lk_onnx_value *value) {
    return &r->slot[value - r->graph->value];
}

static lk_tensor *known_in(const run *r, const lk_onnx_value *value) {
    return value->known ? value->known : slot_of(r, value)->known;
}

/* In either place; NULL if it has yet to be computed. */
static const lk_tensor *any_form(const run *r, const lk_onnx_value *value) {
    const lk_tensor *tensor = value->tensor ? value->tensor : slot_of(r, value)->tensor;
    return tensor ? tensor : known_in(r, value);
}

lk_tensor *lk_onnx_known(const lk_onnx_call *c, const lk_onnx_value *value) {
    return known_in(c->run, value);
}

lk_shape lk_onnx_shape_of(const lk_onnx_call *c, const lk_onnx_value *value) {
    return lk_shape_of(any_form(c->run, value));
}

const lk_shape *lk_onnx_empty_shape(const lk_onnx_call *c) {
    const lk_shape *shapes = c->run->empty_shapes;
    return shapes ? &shapes[c->node->output[0] - c->graph->value] : NULL;
}

/* The file's float32 stands for the model's own dtype, and may be narrower under mixed precision.
 */
static lk_tensor *with_type(const lk_onnx *graph, lk_tensor *tensor, int type) {
    int dtype = type == LK_ONNX_FLOAT ? (int)graph->model->dtype : lk_onnx_dtype(type);
    if (!tensor || dtype < 0 || (int)tensor->dtype == dtype ||
        (dtype == LK_F32 && tensor->dtype == LK_BF16 &&
         lk_current_precision() == LK_PRECISION_BF16))
        return tensor;
    return lk_cast(tensor, (lk_dtype)dtype);
}

lk_tensor *lk_onnx_on_device(lk_onnx_call *c, lk_onnx_value *value) {
    if (!value)
        return LK_NONE;
    if (c->run->on_host)
        return known_in(c->run, value);
    slot *s = slot_of(c->run, value);
    if (value->known && !value->tensor)
        value->tensor =
            lk_pool_adopt(&c->graph->pool, lk_onnx_upload(c, value->known, value->known->dtype));
    if (!s->tensor)
        s->tensor = s->known ? lk_onnx_upload(c, s->known, s->known->dtype)
                             : with_type(c->graph, value->tensor, value->type);
    return lk_onnx_check(c, s->tensor);
}

const lk_onnx_node *lk_onnx_next(const lk_onnx_call *c, const char *op) {
    const lk_onnx_node *next = c->result ? c->result->follower : NULL;
    if (!next || c->run->on_host || c->node->within || c->run->absorbed[next - c->graph->node])
        return NULL;
    if (next->fusion)
        return strcmp(lk_onnx_fusion_name(next->fusion), op) == 0 ? next : NULL;
    if (!lk_onnx_is(next, op))
        return NULL;
    return next->inputs == 1 || any_form(c->run, lk_onnx_other(next, c->result)) ? next : NULL;
}

void lk_onnx_absorb(lk_onnx_call *c) {
    const lk_onnx_node *next = c->result->follower;
    c->run->absorbed[next - c->graph->node] = true;
    c->result = next->output[0];
}

static lk_tensor *finish_output(lk_onnx_call *c, const lk_onnx_value *value, lk_tensor *y) {
    if (lk_onnx_check(c, y) && !lk_onnx_shape_fits(y->shape))
        return lk_onnx_fail(c, "it gives %s, past the limits of 2^31 along an axis and 2^40 in all",
                            lk_shape_text(y->shape).text);
    return lk_onnx_check(c, with_type(c->graph, y, value->type));
}

/* Leaves the outputs in `y`, and the value that the first stands for in `*result`. A fusion that
 * declines gives LK_NONE. */
static lk_status call(run *r, const lk_onnx_node *node, lk_onnx_function *function, lk_tensor **y,
                      lk_onnx_value **result) {
    lk_onnx_call c = {r->graph, r,
                      node,     r->on_host ? lk_cpu() : r->graph->device,
                      .y = y,   .result = node->output[0]};
    int places = (int)lk_max64(node->inputs, LEAST_INPUTS);
    if (!(c.x = lk_allocate((size_t)places, sizeof(lk_tensor *))))
        return lk_error_status();
    for (int i = 0; i < places; i++) {
        bool is_tensor = function == node->op->function && i < node->inputs &&
                         !strchr("hu", lk_onnx_input_kind(node->op, i));
        c.x[i] = lk_onnx_on_device(&c, is_tensor ? node->input[i] : NULL);
    }
    y[0] = c.status == LK_OK ? function(&c) : NULL;
    free(c.x);
    for (int i = 0; y[0] != LK_NONE && i < node->outputs; i++)
        y[i] =
            lk_onnx_wants(&c, i) ? finish_output(&c, i ? node->output[i] : c.result, y[i]) : NULL;
    *result = c.result;
    if (c.status == LK_OK)
        return LK_OK;
    lk_fail(c.status, "%s", c.message);
    return lk_onnx_blame(r->graph, node);
}

/* Records the node into nothing, which gives the sizes of its results without their memory. */
static lk_status count_results(run *r, const lk_onnx_node *node, lk_tensor **y, int64_t *count) {
    lk_program *program = lk_program_new();
    if (!program)
        return lk_error_status();
    lk_record_into(program);
    lk_scope scope;
    lk_scope_open(&scope);
    lk_status status = call(r, node, node->op->function, y, &(lk_onnx_value *){NULL});
    for (int i = 0; status == LK_OK && i < node->outputs; i++)
        *count += lk_count(y[i]);
    memset(y, 0, (size_t)node->outputs * sizeof(lk_tensor *));
    lk_scope_close(&scope, NULL);
    lk_record_into(NULL);
    lk_program_free(program);
    return status;
}

static lk_status compute_on_host(run *r, const lk_onnx_node *node, lk_tensor **y) {
    lk_pool results = {0};
    lk_scope scope;
    lk_scope_open(&scope);
    lk_status status = call(r, node, node->op->function, y, &(lk_onnx_value *){NULL});
    for (int i = 0; status == LK_OK && i < node->outputs; i++) {
        if (!y[i])
            continue;
        y[i] = lk_pool_adopt(&results, lk_alias(lk_packed(y[i], y[i]->dtype)));
        status = lk_data(y[i]) ? LK_OK : lk_error_status(); /* which no block then drops */
    }
    lk_scope_close(&scope, NULL);
    for (int i = 0; status == LK_OK && i < node->outputs; i++)
        if (y[i] && !(slot_of(r, node->output[i])->known = lk_alias(y[i])))
            status = lk_error_status();
    lk_pool_clear(&results);
    return status;
}

static lk_status fold(run *r, const lk_onnx_node *node, lk_tensor **y, int64_t most, bool *folded) {
    lk_program *outer = lk_record_into(NULL);
    r->on_host = true;
    int64_t count = 0;
    lk_status status = count_results(r, node, y, &count);
    *folded = status == LK_OK && count <= most && r->folded + count <= MOST_IN_PASS;
    if (*folded) {
        r->folded += count;
        status = compute_on_host(r, node, y);
    }
    r->on_host = false;
    lk_record_into(outer);
    return status;
}

static lk_status compute_on_device(run *r, const lk_onnx_node *node, lk_onnx_function *function,
                                   lk_tensor **y) {
    lk_onnx_value *result;
    LK_TRY(call(r, node, function, y, &result));
    for (int i = 0; y[0] != LK_NONE && i < node->outputs; i++)
        if (y[i])
            slot_of(r, i ? node->output[i] : result)->tensor = y[i];
    return LK_OK;
}

static bool has_known_inputs(const run *r, const lk_onnx_node *node) {
    for (int i = 0; i < node->inputs; i++) {
        const lk_onnx_value *input = node->input[i];
        bool only_shape = lk_onnx_input_kind(node->op, i) == 'u';
        if (input && !(only_shape ? any_form(r, input) : known_in(r, input)))
            return false;
    }
    return !lk_onnx_is(node, "Dropout") && !lk_onnx_is(node, "BatchNormalization");
}

static bool note_growth(run *r, const lk_onnx_node *node) {
    bool from_shape = false, grows = false;
    for (int i = 0; i < node->inputs; i++) {
        if (!node->input[i])
            continue;
        const slot *s = slot_of(r, node->input[i]);
        char kind = lk_onnx_input_kind(node->op, i);
        from_shape |= kind == 'u' ? s->grows || !known_in(r, node->input[i]) : s->from_shape;
        grows |= kind != 'u' && s->grows;
        grows |= kind == 'h' && s->from_shape &&
                 lk_onnx_find_word("ConstantOfShape Expand Range Tile", node->op->name) >= 0;
    }
    for (int i = 0; i < node->outputs; i++)
        if (node->output[i])
            *slot_of(r, node->output[i]) = (slot){.from_shape = from_shape, .grows = grows};
    return grows;
}

static lk_status run_plainly(run *r, const lk_onnx_node *node) {
    lk_tensor **y = lk_allocate((size_t)node->outputs, sizeof(lk_tensor *));
    lk_status status = y ? LK_OK : lk_error_status();
    bool grows = note_growth(r, node), folded = false;
    if (status == LK_OK && has_known_inputs(r, node))
        status = fold(r, node, y, grows ? MOST_IN_GROWING_RESULT : MOST_IN_RESULT, &folded);
    if (status == LK_OK && (grows || !folded))
        status = compute_on_device(r, node, node->op->function, y);
    free(y);
    return status;
}

static lk_status run_node(run *r, const lk_onnx_node *node) {
    if (!node->fusion)
        return run_plainly(r, node);
    lk_tensor *y = NULL;
    LK_TRY(compute_on_device(r, node, lk_onnx_run_fusion, &y));
    for (int i = 0; y == LK_NONE && i < node->fusion->count; i++)
        LK_TRY(run_plainly(r, node->fusion->member[i]));
    return LK_OK;
}

static lk_status begin(run *r, lk_onnx *graph) {
    *r = (run){.graph = graph,
               .slot = lk_allocate(graph->values, sizeof *r->slot),
               .absorbed = lk_allocate(graph->nodes, sizeof *r->absorbed)};
    return r->slot && r->absorbed ? LK_OK : lk_error_status();
}

static void end(run *r) {
    free(r->slot);
    free(r->absorbed);
}

static lk_status fold_for_good(run *r, lk_onnx_node *node) {
    lk_tensor **y = lk_allocate((size_t)node->outputs, sizeof(lk_tensor *));
    bool folded = false;
    int64_t most = lk_onnx_is(node, "Constant") ? MOST_IN_PASS : MOST_IN_RESULT;
    lk_status status = y ? fold(r, node, y, most, &folded) : lk_error_status();
    free(y);
    for (int i = 0; status == LK_OK && folded && i < node->outputs; i++) {
        lk_onnx_value *value = node->output[i];
        if (!value || value->users == 0)
            continue;
        value->known = lk_pool_adopt(&r->graph->pool, slot_of(r, value)->known);
        value->from_values = false;
    }
    node->live = !folded;
    return status;
}

lk_status lk_onnx_fold_constants(lk_onnx *graph) {
    run r;
    lk_status status = begin(&r, graph);
    LK_ONNX_EACH_NODE (node, graph) {
        if (status == LK_OK && has_known_inputs(&r, node))
            status = fold_for_good(&r, node);
        graph->has_fixed_shapes |=
            node->live && (lk_onnx_is(node, "Reshape") || lk_onnx_is(node, "Expand"));
    }
    end(&r);
    return status;
}

bool lk_onnx_fit_shape(lk_shape given, lk_shape declared, lk_shape *shape) {
    *shape = given;
    if (declared.ndim < 0 || (declared.ndim == 0 && given.ndim == 0))
        return true;
    if (declared.ndim == 0 || given.ndim == 0)
        return false;
    *shape = declared;
    shape->size[0] = given.size[0];
    for (int axis = 1; axis < declared.ndim; axis++) {
        int from = axis + given.ndim - declared.ndim;
        if (declared.size[axis] < 0)
            shape->size[axis] = from > 0 ? given.size[from] : 1;
    }
    return lk_onnx_shape_fits(*shape) &&
           lk_row_fits(lk_without_axis(given, 0), lk_without_axis(*shape, 0));
}

static lk_status bind_input(run *r, const struct lk_onnx_end *input, lk_tensor *x) {
    LK_TRY(lk_check_handle(x));
    lk_shape declared = input->port.shape, shape;
    if (x->device != r->graph->device)
        return lk_fail(LK_BAD_INPUT, "it is on %s, and its input %s on %s", r->graph->device->name,
                       input->name, x->device->name);
    if (!lk_onnx_fit_shape(x->shape, declared, &shape))
        return lk_fail(LK_BAD_INPUT, "its input %s is %s, but is given %s", input->name,
                       lk_onnx_shape_text(input->declared).text, lk_shape_text(x->shape).text);
    if (declared.ndim > 0 && declared.size[0] >= 0 && declared.size[0] != shape.size[0] &&
        r->graph->has_fixed_shapes)
        return lk_fail(LK_BAD_INPUT,
                       "its input %s is %s, with a fixed number of rows; export it with a symbolic "
                       "batch axis (dynamic_shapes or dynamic_axes)",
                       input->name, lk_onnx_shape_text(input->declared).text);
    x = lk_shape_equal(shape, x->shape) ? x : lk_reshape(x, shape);
    if (input->value->type == LK_ONNX_BOOL)
        x = lk_not_equal(x, lk_full_on(r->graph->device, LK_SCALAR, LK_U8, 0));
    return lk_check_values(slot_of(r, input->value)->tensor =
                               with_type(r->graph, x, input->value->type));
}

/* What a block leaves for later ones: the value that its last node, and any absorbed, gave. */
static lk_tensor *block_result(const run *r, const lk_onnx_node *node) {
    return node->output[0] ? slot_of(r, node->output[0])->tensor : NULL;
}

static lk_status run_graph(run *r, lk_tensor *const *inputs) {
    lk_onnx *graph = r->graph;
    for (int i = 0; i < graph->info.input_count; i++)
        LK_TRY(bind_input(r, &graph->input[i], inputs[i]));
    lk_status status = LK_OK;
    lk_block_begin();
    LK_ONNX_EACH_NODE (node, graph) {
        if (status == LK_OK && !node->within && !r->absorbed[node - graph->node])
            status = run_node(r, node);
        lk_tensor *result = status == LK_OK && node->ends_block ? block_result(r, node) : NULL;
        if (result) {
            status = lk_block_end(result) ? LK_OK : lk_error_status();
            lk_block_begin();
        }
    }
    lk_onnx_call c = {graph, r, .device = graph->device};
    lk_tensor *first = status == LK_OK ? lk_onnx_on_device(&c, graph->output[0].value) : NULL;
    return lk_block_end(first) ? LK_OK : status != LK_OK ? status : lk_error_status();
}

/* Gives the shape of every value. */
static lk_status rehearse(lk_onnx *graph, const lk_shape *inputs, lk_shape *shapes) {
    lk_program *program = lk_program_new();
    if (!program)
        return lk_error_status();
    lk_program *outer = lk_record_into(program);
    lk_scope scope;
    lk_scope_open(&scope);
    lk_eval_begin();
    lk_tensor *x[LK_MAX_NAMES];
    for (int i = 0; i < graph->info.input_count; i++)
        x[i] = lk_new(graph->device, inputs[i], graph->input[i].port.dtype);
    run r;
    lk_status status = begin(&r, graph);
    if (status == LK_OK)
        status = run_graph(&r, x);
    for (size_t i = 0; status == LK_OK && i < graph->values; i++)
        shapes[i] = lk_shape_of(any_form(&r, &graph->value[i]));
    end(&r);
    lk_eval_end();
    lk_scope_close(&scope, NULL);
    lk_record_into(outer);
    lk_program_free(program);
    return status;
}

static bool lacks_rows(const lk_onnx *graph, lk_tensor *const *inputs) {
    for (int i = 0; i < graph->info.input_count; i++)
        if (lk_ndim(inputs[i]) == 0 || lk_size(inputs[i], 0) != 0)
            return false;
    return graph->trains && graph->info.input_count > 0;
}

/* Sizes that differ between two rows and three are 0 for none. `shapes` has room for both. */
static lk_status find_empty_shapes(lk_onnx *graph, lk_tensor *const *inputs, lk_shape *shapes) {
    for (int more = 0; more < 2; more++) {
        lk_shape given[LK_MAX_NAMES];
        for (int i = 0; i < graph->info.input_count; i++)
            given[i] = lk_with_rows(2 + more, lk_without_axis(inputs[i]->shape, 0));
        LK_TRY(rehearse(graph, given, shapes + (more ? graph->values : 0)));
    }
    for (size_t i = 0; i < graph->values; i++)
        for (int axis = 0; axis < shapes[i].ndim; axis++)
            shapes[i].size[axis] *= shapes[i].size[axis] == shapes[graph->values + i].size[axis];
    return LK_OK;
}

lk_status lk_onnx_forward(lk_onnx *graph, lk_tensor *const *inputs, lk_tensor **outputs) {
    if (!graph || !inputs || !outputs)
        return lk_null_argument();
    run r;
    lk_status status = begin(&r, graph);
    lk_shape *shapes = NULL;
    if (status == LK_OK && lacks_rows(graph, inputs)) {
        r.empty_shapes = shapes = lk_allocate(2 * graph->values, sizeof *shapes);
        status = shapes ? find_empty_shapes(graph, inputs, shapes) : lk_error_status();
    }
    if (status == LK_OK)
        status = run_graph(&r, inputs);
    lk_onnx_call c = {graph, &r, .device = graph->device};
    for (int i = 0; status == LK_OK && i < graph->info.output_count; i++)
        if (!(outputs[i] = lk_onnx_on_device(&c, graph->output[i].value)))
            status = lk_error_status();
    const lk_tensor *first =
        r.slot && graph->info.input_count ? slot_of(&r, graph->input->value)->tensor : NULL;
    bool other_rows = status != LK_OK && first && graph->inputs[0]->shape.ndim > 0 &&
                      graph->inputs[0]->shape.size[0] >= 0 &&
                      graph->inputs[0]->shape.size[0] != first->shape.size[0];
    end(&r);
    free(shapes);
    if (status == LK_OK)
        return LK_OK;
    memset(outputs, 0, (size_t)graph->info.output_count * sizeof(lk_tensor *));
    return lk_fail(status, "%s: %s%s", graph->path, lk_error(),
                   other_rows ? "; its batch axis is not symbolic, which may be the cause" : "");
}
