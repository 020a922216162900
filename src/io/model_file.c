/* Describes a model. The forward pass is recorded at three batch sizes: two show how each op's
 * settings grow with the batch, and the third checks that they do so in a straight line. */
#include "src/io/model_file.h"

#include "src/core/program.h"
#include "src/graph/walk.h"
#include "src/ops/custom.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const int64_t trial_rows[] = {2, 3, 7};

typedef struct {
    const lk_model *model;
    lk_tensor *(*forward)(void *context, lk_tensor *x);
    void *context;
    const lk_dataset_info *info;
    lk_tensor *x;
} subject;

static json_t *no_memory(void) {
    return LK_FAIL_NULL(LK_OUT_OF_MEMORY, "out of host memory");
}

static json_t *integer_list(const int64_t *values, int64_t count) {
    json_t *list = json_array();
    for (int64_t i = 0; i < count; i++)
        json_array_append_new(list, json_integer(values[i]));
    return list;
}

static json_t *number_list(const double *values, int64_t count) {
    json_t *list = values ? json_array() : NULL;
    for (int64_t i = 0; list && i < count; i++)
        json_array_append_new(list, isfinite(values[i]) ? json_real(values[i])
                                    : isnan(values[i])  ? json_string("nan")
                                    : values[i] > 0     ? json_string("inf")
                                                        : json_string("-inf"));
    return list;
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
                         integer_list(tensor->shape.size, tensor->shape.ndim), "values",
                         real ? number_list((void *)words, count) : integer_list(words, count));
        node = node ? node : no_memory();
    }
    free(words);
    return node;
}

static json_t *describe_leaf(const subject *s, lk_tensor *leaf) {
    if (same_view(leaf, s->x))
        return json_pack("{s:b}", "input", true);
    bool computed = !leaf->storage || leaf->storage->kind == LK_STORAGE_PLANNED;
    for (int i = 0; i < lk_model_tensor_count(s->model); i++) {
        const lk_tensor *tensor = lk_model_tensor(s->model, i);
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
                  integer_list(settings->integer, LK_LENGTH(settings->integer)), "numbers",
                  numbers ? number_list(settings->number, numbers) : NULL);
    return made ? made : no_memory();
}

static lk_status describe_nodes(const subject *s, lk_tensor *output, json_t *nodes) {
    lk_walk walk = {0};
    lk_status status = lk_walk_graph(&walk, output, false);
    if (status == LK_OK && walk.count > LK_MAX_DESCRIBED_NODES)
        status = lk_fail(LK_UNSUPPORTED, "it has more than %d ops", LK_MAX_DESCRIBED_NODES);
    for (size_t i = 0; status == LK_OK && i < walk.count; i++) {
        lk_tensor *tensor = walk.tensor[i];
        tensor->users_left = (int)i;
        json_t *node = tensor->node ? describe_op(tensor->node) : describe_leaf(s, tensor);
        if (json_array_append_new(nodes, node) != 0)
            status = lk_null_argument();
    }
    lk_walk_free(&walk);
    return status;
}

static lk_status record_in_pool(subject *s, int64_t rows, lk_program *program, json_t *nodes) {
    lk_shape row = s->info->x_shape, shape = {row.ndim + 1, {rows}};
    if (row.ndim < 0 || row.ndim >= LK_MAX_AXES)
        return lk_fail(LK_BAD_INPUT, "a row of x has %d axes", row.ndim);
    memcpy(shape.size + 1, row.size, (size_t)row.ndim * sizeof row.size[0]);
    lk_program *outer = lk_record_into(program);
    lk_precision precision = lk_set_precision(LK_PRECISION_FP32);
    lk_eval_begin();
    s->x = lk_retain(lk_new(lk_current_device(), shape, s->info->x_dtype));
    lk_tensor *output = s->x ? s->forward(s->context, s->x) : NULL;
    lk_eval_end();
    lk_set_precision(precision);
    lk_record_into(outer);
    if (lk_program_touched_host(program))
        return lk_fail(
            LK_UNSUPPORTED,
            "its forward pass reads or writes the values of a tensor, or draws random ones");
    if (!output || output == LK_NONE)
        return lk_null_argument();
    if (output->shape.ndim == 0 || output->shape.size[0] % rows != 0)
        return lk_fail(LK_UNSUPPORTED, "for %lld rows it gives %s, which does not start with them",
                       (long long)rows, lk_shape_text(output->shape).text);
    return describe_nodes(s, output, nodes);
}

static lk_status record(subject *s, int64_t rows, json_t *nodes) {
    lk_pool *pool = lk_pool_new();
    lk_program *program = lk_program_new();
    lk_status status = pool && program ? lk_pool_enter(pool) : LK_OUT_OF_MEMORY;
    s->x = NULL;
    if (status == LK_OK)
        status = record_in_pool(s, rows, program, nodes);
    lk_program_free(program);
    lk_release(s->x);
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

static lk_status describe_for_any_batch(subject *s, json_t *const trial[LK_LENGTH(trial_rows)]) {
    for (size_t t = 0; t < LK_LENGTH(trial_rows); t++) {
        LK_TRY(record(s, trial_rows[t], trial[t]));
        if (json_array_size(trial[t]) != json_array_size(trial[0]))
            return lk_fail(LK_UNSUPPORTED, "its forward pass does not always make the same calls");
    }
    for (size_t i = 0; i < json_array_size(trial[0]); i++) {
        json_t *node[] = {json_array_get(trial[0], i), json_array_get(trial[1], i),
                          json_array_get(trial[2], i)};
        const char *op = json_string_value(json_object_get(node[0], "op"));
        if (!generalize(node))
            return lk_fail(LK_UNSUPPORTED, "%s%s is random, or changes with the batch size",
                           op ? "a setting of lk_" : "a constant", op ? op : "");
    }
    return LK_OK;
}

static json_t *describe_side(lk_shape shape, const double *mean, const double *deviation) {
    int64_t count = lk_shape_count(shape);
    return json_pack("{s:o, s:o*, s:o*}", "shape", integer_list(shape.size, shape.ndim), "mean",
                     number_list(mean, count), "deviation", number_list(deviation, count));
}

static char *assemble(const lk_dataset_info *info, json_t *nodes) {
    json_t *whole =
        json_pack("{s:i, s:s, s:s, s:o, s:o, s:o*, s:O}", "format", LK_DESCRIPTION_FORMAT,
                  "x_dtype", lk_dtype_name(info->x_dtype), "targets",
                  info->targets == LK_TARGETS_CLASSES ? "classes" : "values", "x",
                  describe_side(info->x_shape, info->x_mean, info->x_deviation), "y",
                  describe_side(info->y_shape, info->y_mean, info->y_deviation), "schema",
                  info->schema ? json_loads(info->schema, 0, NULL) : NULL, "nodes", nodes);
    char *text = json_dumps(whole, JSON_COMPACT);
    json_decref(whole);
    if (!text)
        return no_memory(), NULL;
    if (strlen(text) <= LK_MAX_DESCRIPTION_BYTES)
        return text;
    free(text);
    return LK_FAIL_NULL(LK_UNSUPPORTED, "its description is past the limit of %d MiB",
                        LK_MAX_DESCRIPTION_BYTES >> 20);
}

char *lk_describe_model(const lk_model *model, lk_tensor *(*forward)(void *context, lk_tensor *x),
                        void *context, const lk_dataset_info *info) {
    if (!model || !forward || !info)
        return lk_null_argument(), NULL;
    subject s = {model, forward, context, info, NULL};
    json_t *trial[] = {json_array(), json_array(), json_array()};
    char *text = describe_for_any_batch(&s, trial) == LK_OK ? assemble(info, trial[0]) : NULL;
    for (size_t t = 0; t < LK_LENGTH(trial); t++)
        json_decref(trial[t]);
    return text;
}
