/* Describes a model. The task is recorded at three batch sizes: two show how each op's
 * settings grow with the batch, and the third checks that they do so in a straight line. */
#include "src/predict/model_file.h"

#include "src/core/program.h"
#include "src/core/random.h"
#include "src/graph/walk.h"
#include "src/nn/model.h"
#include "src/ops/custom.h"
#include "src/predict/json.h"
#include "src/predict/record.h"

#include <stdlib.h>
#include <string.h>

static const int64_t trial_rows[] = {2, 3, 7};

typedef struct {
    const lk_model *model;
    const lk_task *task;
    const lk_dataset_info *info;
    bool with_results; /* the terms and metrics, besides the outputs */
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

static lk_status describe_batch(const subject *s, int64_t rows, json_t *trial) {
    json_t *nodes = json_array(), *outputs = json_array();
    json_object_set_new(trial, "outputs", outputs);
    json_object_set_new(trial, "nodes", nodes);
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
        json_object_set_new(trial, "results", describe_results(&s->layout));
    return LK_OK;
}

/* Every target gets a mask, since other data may have gaps. */
static lk_status call_task(subject *s, int64_t rows) {
    for (s->batch.inputs = 0; s->batch.inputs < s->info->field_count; s->batch.inputs++) {
        lk_field_info field = *s->info->fields[s->batch.inputs];
        field.masked |= field.is_target;
        LK_TRY(lk_batch_input_new(&s->input[s->batch.inputs], &field, lk_current_device(), rows));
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

static lk_status record_in_pool(subject *s, int64_t rows, lk_program *program, json_t *trial) {
    lk_program *outer = lk_record_into(program);
    lk_status status = call_task(s, rows);
    lk_record_into(outer);
    /* What comes after the last output matters only to the results. */
    bool to_the_end = s->with_results || s->batch.outputs == 0;
    if (to_the_end ? lk_program_touched_host(program) : s->batch.outputs_touched_host)
        return lk_fail(LK_UNSUPPORTED,
                       "it reads or writes the values of a tensor, or draws random ones");
    LK_TRY(to_the_end ? status : LK_OK);
    return describe_batch(s, rows, trial);
}

static lk_status record(subject *s, int64_t rows, json_t *trial) {
    lk_pool *pool = lk_pool_new();
    lk_program *program = lk_program_new();
    lk_status status = pool && program ? lk_pool_enter(pool) : LK_OUT_OF_MEMORY;
    if (status == LK_OK)
        status = record_in_pool(s, rows, program, trial);
    lk_program_free(program);
    lk_pool_free(pool);
    return status;
}

static void drop_last_zeros(json_t *node, const char *key) {
    json_t *list = json_object_get(node, key);
    size_t size = json_array_size(list);
    while (size > 0 && json_integer_value(json_array_get(list, size - 1)) == 0)
        json_array_remove(list, --size);
    if (size == 0)
        json_object_del(node, key);
}

/* Turns the first trial's node into one for any batch. False if the three do not allow that. */
static bool generalize(json_t *const trial[LK_LENGTH(trial_rows)]) {
    json_t *per_row = json_array(), *integers[LK_LENGTH(trial_rows)];
    for (size_t t = 0; t < LK_LENGTH(trial_rows); t++)
        integers[t] = json_object_get(trial[t], "integers");
    for (size_t i = 0; i < json_array_size(integers[0]); i++) {
        uint64_t slope = (uint64_t)json_integer_value(json_array_get(integers[1], i)) -
                         (uint64_t)json_integer_value(json_array_get(integers[0], i));
        json_array_append_new(per_row, json_integer((json_int_t)slope));
        for (size_t t = 0; t < LK_LENGTH(trial_rows); t++) {
            json_t *value = json_array_get(integers[t], i);
            json_integer_set(value, (json_int_t)((uint64_t)json_integer_value(value) -
                                                 slope * (uint64_t)trial_rows[t]));
        }
    }
    bool alike = json_equal(trial[0], trial[1]) && json_equal(trial[0], trial[2]);
    json_object_set_new(trial[0], "integers_per_row", per_row);
    drop_last_zeros(trial[0], "integers_per_row");
    if (json_object_get(trial[0], "op"))
        drop_last_zeros(trial[0], "integers");
    return alike;
}

static lk_status merge_trials(subject *s, json_t *const trial[LK_LENGTH(trial_rows)]) {
    json_t *nodes[LK_LENGTH(trial_rows)];
    for (size_t t = 0; t < LK_LENGTH(trial_rows); t++) {
        LK_TRY(record(s, trial_rows[t], trial[t]));
        nodes[t] = json_object_get(trial[t], "nodes");
        if (json_array_size(nodes[t]) != json_array_size(nodes[0]))
            return lk_fail(LK_UNSUPPORTED, "it does not always make the same calls");
    }
    for (size_t i = 0; i < json_array_size(nodes[0]); i++) {
        json_t *node[] = {json_array_get(nodes[0], i), json_array_get(nodes[1], i),
                          json_array_get(nodes[2], i)};
        const char *op = json_string_value(json_object_get(node[0], "op"));
        if (!generalize(node))
            return lk_fail(LK_UNSUPPORTED, "%s%s is random, or changes with the batch size",
                           op ? "a setting of lk_" : "a constant", op ? op : "");
    }
    return LK_OK;
}

static json_t *describe_for_any_batch(subject *s, bool with_results) {
    json_t *trial[] = {json_object(), json_object(), json_object()};
    s->with_results = with_results;
    json_t *graph = merge_trials(s, trial) == LK_OK ? json_incref(trial[0]) : NULL;
    for (size_t t = 0; t < LK_LENGTH(trial); t++)
        json_decref(trial[t]);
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
    subject s = {model, task, info, .batch = {.loss_options = loss_options}};
    s.batch.input = s.input;
    s.batch.layout = &s.layout;
    json_auto_t *graph = describe_task(&s);
    if (graph && lk_json_length(graph, "outputs") == 0)
        return LK_FAIL_NULL(LK_UNSUPPORTED, "it has no output; see lk_batch_output");
    return graph ? assemble(model, info, graph) : NULL;
}
