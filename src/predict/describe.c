/* Describes a model. The task is recorded in several trials. The first is the base; each of the
 * next moves the batch size, or one free axis, to show how the ops' settings follow it; and the
 * last moves all, to check that they do so in a straight line.
 *
 * docs/predict.md has an example of the JSON. The keys of a field:
 *   dtype, shape, classes  of a row; how many labels or ids there are
 *   target, masked         it is needed only to evaluate, unless an output depends on it; it may
 *                          have gaps
 *   source, scale          its datasets, as --x or --y named them; import's scale_factor
 *   grid_axes, channels    as in lk_field_info: each channel's variable, units, step, component of
 *                          components, place and values in a row, and if it is static or a mark
 *   mean, deviation        of a row, without the last axes along which neither changes. A constant
 *                          input has the deviation "inf"
 * The keys of a node:
 *   field, mask            a field's rows, after standardizing; its mask, or ones
 *   parameter              the name of a dataset in /model
 *   constant, values       a dtype, and all elements or one for all; "integers" is the shape
 *   op, inputs             a built-in op without lk_, and earlier nodes; null leaves one out
 *   integers, numbers      the op's settings, without trailing zeros; "inf", "-inf" and "nan" are
 *                          strings
 *   integers_per_row       added to "integers" once for each row of the batch
 *   integers_per_size      such a list for each of the description's "free_axes", added for each
 *                          place beyond the trained size
 * A result with a "weight" is a loss term, one with a "score" is that lk_score of its "nodes", and
 * one with "tally" a list of sums. If they could not be described, "results" is the reason. */
#include "src/predict/model_file.h"

#include "src/core/program.h"
#include "src/core/random.h"
#include "src/graph/walk.h"
#include "src/nn/model.h"
#include "src/ops/custom.h"
#include "src/predict/json.h"
#include "src/predict/record.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BASE_ROWS = 2, LAST_ROWS = 7, MOST_TRIALS = LK_MAX_FREE_AXES + 3 };

typedef struct {
    int64_t moved[1 + LK_MAX_FREE_AXES]; /* from the base: the rows, then the free axes */
    json_t *graph;
} trial;

typedef struct {
    const lk_model *model;
    const lk_task *task;
    const lk_dataset_info *info;
    bool with_results; /* the terms and metrics, besides the outputs */
    int free_axes;
    lk_batch batch;
    lk_batch_input input[LK_MAX_NAMES];
    lk_layout layout;
} subject;

static json_t *no_memory(void) {
    return LK_FAIL_NULL(LK_OUT_OF_MEMORY, "out of host memory");
}

/* Whether the two are the same elements, as after lk_detach. */
static bool same_view(const lk_tensor *a, const lk_tensor *b) {
    return a->storage == b->storage && a->offset == b->offset && a->dtype == b->dtype &&
           lk_shape_equal(a->shape, b->shape) &&
           memcmp(a->stride, b->stride, (size_t)a->shape.ndim * sizeof a->stride[0]) == 0;
}

/* One value stands for all if they are equal, so such a constant may grow with the batch. */
static json_t *describe_constant(lk_tensor *tensor) {
    int64_t count = lk_count(tensor);
    if (count > LK_MAX_CONSTANT_VALUES)
        return LK_FAIL_NULL(LK_UNSUPPORTED, "it uses a constant of %s; add that to the model",
                            lk_shape_text(tensor->shape).text);
    bool real = lk_dtype_is_float(tensor->dtype);
    int64_t *words = lk_allocate((size_t)count, sizeof *words);
    json_t *node = NULL;
    if (words && lk_read(tensor, real ? LK_F64 : LK_I64, words) == LK_OK) {
        if (count > 1 && memcmp(words, words + 1, (size_t)(count - 1) * sizeof *words) == 0)
            count = 1;
        node = json_pack("{s:s, s:o, s:o}", "constant", lk_dtype_name(tensor->dtype), "integers",
                         lk_json_integers(tensor->shape.size, tensor->shape.ndim), "values",
                         real ? lk_json_numbers((void *)words, count)
                              : lk_json_integers(words, count));
        node = node ? node : no_memory();
    }
    free(words);
    return node;
}

static json_t *describe_leaf(const subject *s, lk_tensor *leaf) {
    for (const lk_batch_input *field = s->input; field < s->input + s->batch.inputs; field++) {
        bool is_mask = field->mask != LK_NONE && same_view(leaf, field->mask);
        if (is_mask || same_view(leaf, field->values))
            return json_pack("{s:s}", is_mask ? "mask" : "field", field->name);
    }
    bool computed = !leaf->storage || leaf->storage->kind == LK_STORAGE_PLANNED;
    bool is_own = s->model && leaf->pool == &s->model->pool; /* and then needs no search */
    for (int i = 0; i < lk_model_tensor_count(s->model); i++) {
        const lk_tensor *tensor = is_own ? leaf : lk_model_tensor(s->model, i);
        if (same_view(leaf, tensor)) {
            json_t *node = json_pack("{s:s}", "parameter", tensor->name);
            return node ? node : LK_FAIL_NULL(LK_UNSUPPORTED, "a parameter's name is not UTF-8");
        }
        computed |= leaf->storage == tensor->storage;
    }
    if (computed || leaf->requires_grad)
        return LK_FAIL_NULL(LK_UNSUPPORTED,
                            "it uses a tensor of %s that is computed or learnt outside it",
                            lk_shape_text(leaf->shape).text);
    return describe_constant(leaf);
}

/* Each input's `users_left` is its index among the nodes. */
static json_t *describe_op(const lk_node *node) {
    if (node->context || lk_find_op(node->op->name) != node->op)
        return LK_FAIL_NULL(LK_UNSUPPORTED, "it uses the custom op %s", lk_node_name(node));
    json_t *inputs = json_array();
    for (int i = 0; i < node->input_count; i++)
        json_array_append_new(inputs, node->input[i] == LK_NONE
                                          ? json_null()
                                          : json_integer(node->input[i]->users_left));
    const lk_attributes *settings = &node->attributes;
    int64_t numbers = LK_LENGTH(settings->number);
    while (numbers > 0 && settings->number[numbers - 1] == 0)
        numbers--;
    json_t *made =
        json_pack("{s:s, s:o, s:o, s:o*}", "op", node->op->name, "inputs", inputs, "integers",
                  lk_json_integers(settings->integer, LK_LENGTH(settings->integer)), "numbers",
                  numbers ? lk_json_numbers(settings->number, numbers) : NULL);
    return made ? made : no_memory();
}

/* The tensors of a term or a metric. A tally with a function of the program's own has none. */
static int tensors_of(const lk_declared_result *r, lk_tensor **tensors) {
    if (r->score < 0) {
        tensors[0] = r->tensor;
        return !r->rule.finish;
    }
    memcpy(tensors, r->scored, sizeof r->scored);
    return r->scored[2] == LK_NONE ? 2 : 3;
}

/* Leaves each tensor's index in its `users_left`. */
static lk_status describe_nodes(const subject *s, json_t *nodes) {
    lk_tensor *ends[4 * LK_MAX_NAMES];
    lk_node last = {.order = UINT64_MAX, .input = ends}; /* stands for all that is wanted */
    for (int i = 0; i < s->batch.outputs; i++)
        ends[last.input_count++] = s->batch.output[i].tensor;
    for (int i = 0; s->with_results && i < s->layout.count; i++)
        last.input_count += tensors_of(&s->layout.result[i], ends + last.input_count);
    lk_walk walk = {0};
    lk_tensor root = {.node = &last};
    lk_status status = lk_walk_graph(&walk, &root, false);
    if (status == LK_OK && walk.count > LK_MAX_DESCRIBED_NODES + 1)
        status = lk_fail(LK_UNSUPPORTED, "it has more than %d ops", LK_MAX_DESCRIBED_NODES);
    for (size_t i = 0; status == LK_OK && i + 1 < walk.count; i++) {
        lk_tensor *tensor = walk.tensor[i];
        tensor->users_left = (int)i;
        json_t *node = tensor->node ? describe_op(tensor->node) : describe_leaf(s, tensor);
        if (json_array_append_new(nodes, node) != 0)
            status = lk_null_argument();
    }
    lk_walk_free(&walk);
    return status;
}

static json_t *describe_results(const lk_layout *layout) {
    json_t *list = json_array();
    for (const lk_declared_result *r = layout->result; r < layout->result + layout->count; r++) {
        lk_tensor *tensors[3];
        int64_t nodes[3], count = tensors_of(r, tensors);
        for (int i = 0; i < count; i++)
            nodes[i] = tensors[i]->users_left;
        if (count > 0)
            json_array_append_new(
                list, json_pack("{s:s, s:o, s:o*, s:o*, s:o*}", "name", r->name, "nodes",
                                lk_json_integers(nodes, count), "weight",
                                r->kind == LK_TERM ? json_real(r->weight) : NULL, "score",
                                r->score >= 0 ? json_integer(r->score) : NULL, "tally",
                                r->kind == LK_TALLY && r->score < 0 ? json_true() : NULL));
    }
    return list;
}

static lk_status describe_batch(const subject *s, int64_t rows, json_t *graph) {
    json_t *nodes = json_array(), *outputs = json_array();
    json_object_set_new(graph, "outputs", outputs);
    json_object_set_new(graph, "nodes", nodes);
    LK_TRY(describe_nodes(s, nodes));
    for (int i = 0; i < s->batch.outputs; i++) {
        const lk_tensor *output = s->batch.output[i].tensor;
        if (output->shape.ndim == 0 || output->shape.size[0] % rows != 0)
            return lk_fail(LK_UNSUPPORTED,
                           "for %lld rows it gives %s, which does not start with them",
                           (long long)rows, lk_shape_text(output->shape).text);
        json_array_append_new(outputs, json_pack("{s:s, s:i}", "name", s->batch.output[i].name,
                                                 "node", output->users_left));
    }
    if (s->with_results)
        json_object_set_new(graph, "results", describe_results(&s->layout));
    return LK_OK;
}

/* Every target gets a mask, since other data may have gaps. Later steps are for training alone. */
static lk_status call_task(subject *s, const trial *t) {
    int64_t rows = BASE_ROWS + t->moved[0];
    s->batch.inputs = 0;
    for (int i = 0; i < s->info->field_count; i++) {
        lk_field_info field = *s->info->fields[i];
        if (field.ahead)
            continue;
        field.masked |= field.is_target;
        bool is_free = lk_end_alike(field.shape, s->info->fields[0]->shape, s->free_axes);
        for (int axis = 0; is_free && axis < s->free_axes; axis++)
            field.shape.size[field.shape.ndim - s->free_axes + axis] += t->moved[1 + axis];
        LK_TRY(lk_batch_input_new(&s->input[s->batch.inputs++], &field, lk_current_device(), rows));
    }
    s->batch.only_outputs = !s->with_results;
    lk_precision precision = lk_set_precision(LK_PRECISION_FP32);
    lk_random_state random = lk_random_save();
    lk_random_position(0, 0, rows);
    lk_eval_begin();
    lk_status status = lk_batch_run(&s->batch, s->task);
    lk_eval_end();
    lk_random_restore(random);
    lk_set_precision(precision);
    return status;
}

static lk_status record_in_pool(subject *s, lk_program *program, const trial *t) {
    lk_program *outer = lk_record_into(program);
    lk_status status = call_task(s, t);
    lk_record_into(outer);
    /* What comes after the last output matters only to the results. */
    bool to_the_end = s->with_results || s->batch.outputs == 0;
    if (to_the_end ? lk_program_touched_host(program) : s->batch.outputs_touched_host)
        return lk_fail(LK_UNSUPPORTED,
                       "it reads or writes the values of a tensor, or draws random ones");
    LK_TRY(to_the_end ? status : LK_OK);
    return describe_batch(s, BASE_ROWS + t->moved[0], t->graph);
}

static lk_status record(subject *s, const trial *t) {
    lk_pool *pool = lk_pool_new();
    lk_program *program = lk_program_new();
    lk_status status = pool && program ? lk_pool_enter(pool) : LK_OUT_OF_MEMORY;
    if (status == LK_OK)
        status = record_in_pool(s, program, t);
    lk_program_free(program);
    lk_pool_free(pool);
    return status;
}

/* Returns whether anything is left. */
static bool drop_last_zeros(json_t *list) {
    size_t size = json_array_size(list);
    while (size > 0 && json_integer_value(json_array_get(list, size - 1)) == 0)
        json_array_remove(list, --size);
    return size > 0;
}

/* The slope of each integer along variable `v`, which it takes out of all trials' nodes. */
static json_t *take_slopes(json_t *const *node, const trial *t, int trials, int v) {
    json_t *slopes = json_array();
    for (size_t i = 0; i < lk_json_length(node[0], "integers"); i++) {
        json_t *value[MOST_TRIALS] = {0};
        for (int k = 0; k < trials; k++)
            value[k] = json_array_get(json_object_get(node[k], "integers"), i);
        uint64_t slope =
            ((uint64_t)json_integer_value(value[1 + v]) - (uint64_t)json_integer_value(value[0])) *
            (uint64_t)t[1 + v].moved[v]; /* which is 1 or -1 */
        json_array_append_new(slopes, json_integer((json_int_t)slope));
        for (int k = 0; k < trials; k++) {
            uint64_t distance = (uint64_t)(t[k].moved[v] + (v == 0 ? BASE_ROWS : 0));
            json_integer_set(
                value[k], (json_int_t)((uint64_t)json_integer_value(value[k]) - slope * distance));
        }
    }
    return slopes;
}

/* Turns the first trial's node into one for any sizes. False if the others do not allow that. */
static bool generalize(json_t *const *node, const trial *t, int trials) {
    json_auto_t *per_row = take_slopes(node, t, trials, 0), *per_size = json_array();
    bool alike = true, follows_sizes = false;
    for (int v = 1; v < trials - 2; v++) {
        json_t *slopes = take_slopes(node, t, trials, v);
        follows_sizes |= drop_last_zeros(slopes);
        json_array_append_new(per_size, slopes);
    }
    for (int k = 1; k < trials; k++)
        alike &= json_equal(node[0], node[k]);
    if (drop_last_zeros(per_row))
        json_object_set(node[0], "integers_per_row", per_row);
    if (follows_sizes)
        json_object_set(node[0], "integers_per_size", per_size);
    if (json_object_get(node[0], "op") && !drop_last_zeros(json_object_get(node[0], "integers")))
        json_object_del(node[0], "integers");
    return alike;
}

static lk_status merge_trials(subject *s, const trial *t, int trials) {
    json_t *nodes[MOST_TRIALS] = {0}, *node[MOST_TRIALS] = {0};
    for (int k = 0; k < trials; k++) {
        LK_TRY(record(s, &t[k]));
        nodes[k] = json_object_get(t[k].graph, "nodes");
        if (json_array_size(nodes[k]) != json_array_size(nodes[0]))
            return lk_fail(LK_UNSUPPORTED, "it does not always make the same calls");
    }
    for (size_t i = 0; i < json_array_size(nodes[0]); i++) {
        for (int k = 0; k < trials; k++)
            node[k] = json_array_get(nodes[k], i);
        const char *op = json_string_value(json_object_get(node[0], "op"));
        if (!generalize(node, t, trials))
            return lk_fail(LK_UNSUPPORTED, "%s%s is random, or changes with the %s",
                           op ? "a setting of lk_" : "a constant", op ? op : "",
                           s->free_axes ? "sizes" : "batch size");
    }
    return LK_OK;
}

/* Axes shrink if they can, since a model may have a largest size. */
static json_t *describe_for_any_size(subject *s) {
    int trials = s->free_axes + 3;
    trial t[MOST_TRIALS] = {[1] = {{1}}}, *last = &t[trials - 1];
    last->moved[0] = LAST_ROWS - BASE_ROWS;
    lk_shape row = s->info->fields[0]->shape;
    for (int v = 1; v <= s->free_axes; v++) {
        int64_t size = row.size[row.ndim - 1 - s->free_axes + v];
        t[1 + v].moved[v] = size < 4 ? 1 : -1;
        last->moved[v] = size < 4 ? 3 : -size / 2;
    }
    for (int k = 0; k < trials; k++)
        t[k].graph = json_object();
    json_t *graph = merge_trials(s, t, trials) == LK_OK ? json_incref(t[0].graph) : NULL;
    for (int k = 0; k < trials; k++)
        json_decref(t[k].graph);
    if (graph && s->free_axes)
        json_object_set_new(graph, "free_axes", json_integer(s->free_axes));
    return graph;
}

static lk_status check_free_axes(const subject *s) {
    int64_t axes = s->task->free_axes;
    lk_shape row = s->info->fields[0]->shape;
    if (axes < 0 || axes > lk_min64(row.ndim, LK_MAX_FREE_AXES))
        return lk_fail(LK_BAD_INPUT, "rows of %s cannot have %lld free axes",
                       lk_shape_text(row).text, (long long)axes);
    for (int i = 0; i < s->info->field_count; i++) {
        const lk_field_info *field = s->info->fields[i];
        if (lk_end_alike(field->shape, row, (int)axes) && lk_uniform_axes(field) < axes)
            return lk_fail(LK_UNSUPPORTED, "each element of %s is standardized on its own",
                           field->name);
    }
    return LK_OK;
}

static json_t *describe_for_any_batch(subject *s, bool with_results) {
    s->with_results = with_results;
    lk_text reason = {""};
    if (s->task->free_axes) {
        s->free_axes = (int)s->task->free_axes;
        json_t *graph = check_free_axes(s) == LK_OK ? describe_for_any_size(s) : NULL;
        if (graph)
            return graph;
        snprintf(reason.text, sizeof reason.text, "%s", lk_error());
        lk_error_clear();
    }
    s->free_axes = 0;
    json_t *graph = describe_for_any_size(s);
    if (graph && reason.text[0])
        lk_warn_once(&(bool){false},
                     "the model file will take only rows of the sizes that it was trained on: %s",
                     reason.text);
    return graph;
}

/* A model whose loss cannot be described still predicts. An eager `loss` is left alone: it may be
 * collective, or count its calls, and only rank 0 is here. */
static json_t *describe_task(subject *s) {
    if (s->task->loss && !s->task->replay) {
        lk_fail(LK_UNSUPPORTED, "it was not replayed");
    } else {
        json_t *whole = describe_for_any_batch(s, true);
        if (whole)
            return whole;
    }
    json_auto_t *reason = json_string(lk_error());
    json_t *graph = describe_for_any_batch(s, false);
    json_object_set(graph, "results", reason);
    return graph;
}

static char *assemble(const lk_model *model, const lk_dataset_info *info, json_t *graph) {
    json_auto_t *whole = json_pack("{s:i, s:o, s:o*}", "format", LK_DESCRIPTION_FORMAT, "fields",
                                   lk_record_fields(info), "schema",
                                   info->schema ? json_loads(info->schema, 0, NULL) : NULL);
    if (model && model->language)
        json_object_set_new(whole, "language", json_loads(model->language, 0, NULL));
    char *text = json_object_update(whole, graph) == 0 ? json_dumps(whole, JSON_COMPACT) : NULL;
    if (!text)
        return no_memory(), NULL;
    if (strlen(text) <= LK_MAX_DESCRIPTION_BYTES)
        return text;
    free(text);
    return LK_FAIL_NULL(LK_UNSUPPORTED, "its description is past the limit of %d MiB",
                        LK_MAX_DESCRIPTION_BYTES >> 20);
}

char *lk_describe_model(const lk_model *model, const lk_task *task, lk_loss_options loss_options,
                        const lk_dataset_info *info) {
    /* A model file takes one text in a row. */
    lk_dataset_info unpacked = *info;
    const lk_field_info *x_and_y[] = {info->fields[0], info->fields[info->field_count - 1]};
    if (info->packed) {
        lk_set_fields(&unpacked, x_and_y, LK_LENGTH(x_and_y));
        info = &unpacked;
    }
    subject s = {model, task, info, .batch = {.loss_options = loss_options}};
    s.batch.input = s.input;
    s.batch.layout = &s.layout;
    json_auto_t *graph = describe_task(&s);
    if (graph && lk_json_length(graph, "outputs") == 0)
        return LK_FAIL_NULL(LK_UNSUPPORTED, "it has no output; see lk_batch_output");
    return graph ? assemble(model, info, graph) : NULL;
}
