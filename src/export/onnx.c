/* A predictor as an ONNX model, which prepares its inputs and finishes its outputs as
 * predict/predict.c does. */
#include "formats/onnx_writer.h"
#include "lockstep/device.h"
#include "src/core/program.h"
#include "src/export/rules.h"
#include "src/io/plain_file.h"
#include "src/ops/common.h"

#include <dlfcn.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define FORMULA(...) lk_onnx_formula(&e->graph, __VA_ARGS__)

enum { TRIAL_ROWS = 5 };

typedef struct {
    lk_export export;
    lk_predictor *predictor;
    json_t *values[LK_MAX_NAMES], *masks[LK_MAX_NAMES]; /* by field */
    lk_shape given[LK_MAX_NAMES];                       /* likewise: a row as the caller has it */
    lk_shape resized[LK_MAX_NAMES]; /* by output: with other sizes on the free axes */
    json_t *parameters;             /* from a name to its value */
} exporter;

static lk_status check_ops(const lk_predictor *p) {
    json_auto_t *seen = json_object();
    lk_text list = {""};
    for (const lk_model_node *node = p->node; node < p->node + p->count; node++) {
        if (!node->predicts || !node->op || lk_has_onnx_form(node->op->name) ||
            json_object_get(seen, node->op->name))
            continue;
        json_object_set_new(seen, node->op->name, json_true());
        lk_append_name(&list, node->op->name);
    }
    return list.text[0] ? lk_fail(LK_BAD_INPUT, "it uses ops that have no ONNX form: %s", list.text)
                        : LK_OK;
}

/* Records the model, with no node freed, for their shapes and dtypes. */
static lk_status measure_nodes(lk_export *e) {
    lk_predictor lasting = *e->predictor;
    lk_program *program = lk_program_new();
    lasting.node = lk_allocate((size_t)lasting.count, sizeof *lasting.node);
    for (int i = 0; lasting.node && i < lasting.count; i++) {
        lasting.node[i] = e->predictor->node[i];
        lasting.node[i].last_user = INT_MAX;
    }
    lk_program *outer = lk_record_into(program);
    lk_scope scope;
    lk_scope_open(&scope);
    lk_tensor **result = program && lasting.node ? lk_run_on_blanks(&lasting, TRIAL_ROWS) : NULL;
    for (int i = 0; result && i < lasting.count; i++)
        if (result[i])
            e->node[i] = (lk_exported){result[i]->shape, result[i]->dtype, NULL};
    lk_status status = result ? LK_OK : lk_error_status();
    free(result);
    lk_scope_close(&scope, NULL);
    lk_record_into(outer);
    lk_program_free(program);
    free(lasting.node);
    return status;
}

/* Shows which axes of the outputs follow the free ones. */
static lk_status try_other_sizes(exporter *x) {
    lk_predictor *p = x->predictor;
    lk_shape row = p->record.field->shape, larger = row, smaller = row;
    for (int axis = row.ndim - p->info.free_axes; axis < row.ndim; axis++) {
        larger.size[axis] *= 2;
        smaller.size[axis] = lk_divide_up(row.size[axis], 2);
    }
    x->export.fixed = lk_fit_free_axes(p, larger) != LK_OK && lk_fit_free_axes(p, smaller) != LK_OK;
    lk_error_clear();
    for (int i = 0; i < p->info.output_count; i++)
        x->resized[i] = p->outputs[i]->shape;
    return lk_fit_free_axes(p, row);
}

static bool is_free(const lk_predictor *p, int field, int axis) {
    return axis >= p->trained[field].ndim - p->info.free_axes &&
           lk_end_alike(p->trained[field], p->trained[0], p->info.free_axes);
}

/* Sets a variable to a row's values, with size 1 along the last axes where they do not change. */
static void set_row(lk_export *e, const char *variable, lk_tensor *values, lk_shape shape) {
    values = lk_packed(lk_on_device(values, lk_cpu()), LK_F64);
    const double *all = lk_data(values);
    int64_t count = lk_count(values), run = 1;
    int axes = shape.ndim;
    for (; all && axes > 0; run *= shape.size[--axes], shape.size[axes] = 1) {
        int64_t i = 0, longer = run * shape.size[axes - 1];
        while (i < count && all[i] == all[i - i % longer])
            i += run;
        if (i < count)
            break;
    }
    e->fixed |= axes > 0 && shape.ndim - axes < e->predictor->info.free_axes;
    lk_tensor *firsts = lk_packed_as(lk_strided(values, LK_SHAPE(count / run), &run, 0), shape);
    lk_onnx_set(&e->graph, variable,
                json_incref(lk_onnx_initializer(&e->graph, NULL, firsts, e->graph.type)));
}

/* In float32 a large mean is taken in two parts, so that no more is lost than the input has. */
static void set_statistics(lk_export *e, const lk_scaling *scaling, lk_shape shape) {
    lk_tensor *rounded = lk_packed(scaling->mean, e->graph.type);
    set_row(e, "mean", rounded, shape);
    set_row(e, "deviation", scaling->deviation, shape);
    lk_tensor *rest = lk_sub(scaling->mean, rounded);
    double worst = 0;
    lk_read(lk_max(lk_abs(lk_div(rest, scaling->deviation))), LK_F64, &worst);
    FORMULA("rest = none");
    if (worst > 1e-6)
        set_row(e, "rest", rest, shape);
}

static void warn_of_rounding(const lk_export *e, const lk_field_info *field) {
    for (int64_t i = 0; !e->float64 && field->mean && i < lk_shape_count(field->shape); i++) {
        if (fabs(field->mean[i]) <= 1e4 * field->deviation[i] && field->deviation[i] > 1e-30)
            continue;
        lk_warn_once(&(bool){false},
                     "%s has a mean of %g and a deviation of %g, which float32 resolves poorly; "
                     "see --float64",
                     field->name, field->mean[i], field->deviation[i]);
        return;
    }
}

/* Of inputs and outputs. */
static lk_dtype outer_dtype(const lk_export *e, lk_dtype dtype) {
    return lk_exported_dtype(e, lk_dtype_is_float(dtype) ? LK_F64 : dtype);
}

static void prepare_input(exporter *x, int index) {
    lk_export *e = &x->export;
    const lk_field_info *field = &e->predictor->record.field[index];
    const lk_scaling *scaling = &e->predictor->scaling[index];
    bool marks = scaling->fill && lk_count(scaling->fill) < lk_shape_count(field->shape);
    x->given[index] = field->shape;
    x->given[index].size[0] /= marks ? 2 : 1;
    e->graph.type = outer_dtype(e, field->dtype);
    lk_onnx_set(&e->graph, "x", json_string(field->name));
    if (scaling->fill) {
        set_row(e, "fill", scaling->fill, x->given[index]);
        FORMULA("missing = IsNaN(x); x = missing ? fill : x");
    }
    if (marks)
        FORMULA("x = Concat(x, Cast(missing, to=%d), axis=1)", lk_onnx_type(e->graph.type));
    if (scaling->mean) {
        warn_of_rounding(e, field);
        set_statistics(e, scaling, field->shape);
        FORMULA("x = (x - mean - rest) / deviation");
    }
    lk_dtype inner = lk_exported_dtype(e, field->dtype);
    if (inner != e->graph.type)
        FORMULA("x = Cast(x, to=%d)", lk_onnx_type(e->graph.type = inner));
    if (field->masked)
        x->masks[index] = FORMULA("known = %s; x = known ? x : 0; Cast(known, to=1)",
                                  lk_dtype_is_float(inner) ? "x == x" : "x >= 0");
    x->values[index] = FORMULA("x");
}

static bool names_a_port(const lk_predictor *p, const char *name) {
    for (int i = 0; i < p->info.output_count; i++)
        if (strcmp(p->output[i].name, name) == 0)
            return true;
    return lk_recorded_field(&p->record, name) >= 0;
}

static json_t *export_tensor(exporter *x, const lk_model_node *node) {
    lk_export *e = &x->export;
    const char *name = node->tensor->name;
    if (name && json_object_get(x->parameters, name))
        return json_object_get(x->parameters, name);
    json_t *value = lk_onnx_initializer(
        &e->graph, name && !names_a_port(e->predictor, name) ? name : NULL,
        lk_on_device(node->tensor, lk_cpu()), lk_exported_dtype(e, node->tensor->dtype));
    if (name)
        json_object_set(x->parameters, name, value);
    if (!node->stretched_axes)
        return value;
    lk_export_settings(e, node, 0, node->stretched_axes);
    lk_onnx_set(&e->graph, "x", json_incref(value));
    return FORMULA("Expand(x, settings)");
}

static json_t *export_field(exporter *x, const lk_model_node *node) {
    lk_export *e = &x->export;
    if (!node->is_mask || x->masks[node->field])
        return (node->is_mask ? x->masks : x->values)[node->field];
    e->graph.type = LK_F32;
    lk_onnx_set(&e->graph, "x", json_incref(x->values[node->field]));
    return FORMULA("Expand(1, Shape(x))");
}

/* An output may be named after a target that the model also takes. */
static json_t *output_name(const lk_predictor *p, const lk_model_output *output) {
    int field = lk_recorded_field(&p->record, output->name);
    bool taken = field >= 0 && !p->record.field[field].is_target;
    return json_sprintf("%s%s", output->name, taken ? ".predicted" : "");
}

static void finish_output(lk_export *e, const lk_model_output *output) {
    const lk_exported *made = &e->node[output->node];
    lk_shape row = output->info.shape;
    e->graph.type = outer_dtype(e, LK_F32);
    lk_onnx_set(&e->graph, "y", json_incref(made->value));
    if (lk_exported_dtype(e, made->dtype) != e->graph.type)
        FORMULA("y = Cast(y, to=%d)", lk_onnx_type(e->graph.type));
    if (!lk_shape_equal(made->shape, lk_with_rows(TRIAL_ROWS, row))) {
        e->fixed = true;
        lk_onnx_set(&e->graph, "shape", lk_onnx_list(lk_with_rows(-1, row).size, row.ndim + 1));
        FORMULA("y = Reshape(y, shape)");
    }
    if (output->learned) {
        lk_onnx_set(&e->graph, "learned",
                    json_incref(lk_onnx_initializer(
                        &e->graph, NULL, lk_on_device(output->learned, lk_cpu()), e->graph.type)));
        FORMULA("y = learned > 0 ? y : -1e30");
    }
    if (output->info.mean) {
        warn_of_rounding(e, &output->info);
        set_statistics(e, &e->predictor->scaling[output->target], row);
        FORMULA("y = y * deviation + rest + mean");
    }
    json_t *last = json_pack("{s:s, s:[O], s:[o]}", "op_type", "Identity", "input", FORMULA("y"),
                             "output", output_name(e->predictor, output));
    json_array_append(e->graph.nodes, lk_onnx_keep(&e->graph, last));
}

static lk_status build(exporter *x) {
    lk_export *e = &x->export;
    const lk_predictor *p = e->predictor;
    lk_onnx_set(&e->graph, "first", json_string(p->inputs[0]->name));
    for (int i = 0; i < p->record.count; i++)
        if (!p->record.field[i].is_target)
            prepare_input(x, i);
    for (int i = 0; i < p->count && e->graph.status == LK_OK; i++) {
        const lk_model_node *node = &p->node[i];
        if (!node->predicts)
            continue;
        e->node[i].value = node->op       ? lk_export_op(e, i)
                           : node->tensor ? export_tensor(x, node)
                                          : export_field(x, node);
        if (node->op && e->graph.status != LK_OK)
            return lk_fail(e->graph.status, "lk_%s: %s", node->op->name, lk_error());
    }
    for (int i = 0; i < p->info.output_count; i++)
        finish_output(e, &p->output[i]);
    lk_onnx_drop_unused(&e->graph);
    return e->graph.status;
}

static json_t *describe_port(json_t *name, lk_dtype dtype, json_t *sizes) {
    json_array_insert_new(sizes, 0, json_pack("{s:s}", "dim_param", "batch"));
    return json_pack("{s:o, s:{s:{s:i, s:{s:o}}}}", "name", name, "type", "tensor_type",
                     "elem_type", lk_onnx_type(dtype), "shape", "dim", sizes);
}

static json_t *describe_size(int64_t size, const char *port, int axis, bool varies) {
    return varies ? json_pack("{s:o}", "dim_param", json_sprintf("%s_%d", port, axis + 1))
                  : json_pack("{s:I}", "dim_value", (json_int_t)size);
}

static json_t *describe_inputs(const exporter *x) {
    const lk_predictor *p = x->predictor;
    json_t *list = json_array();
    for (int i = 0; i < p->info.input_count; i++) {
        const lk_field_info *field = p->inputs[i];
        int index = (int)(field - p->record.field);
        json_t *sizes = json_array();
        for (int axis = 0; axis < field->shape.ndim; axis++)
            json_array_append_new(sizes,
                                  describe_size(x->given[index].size[axis], field->name, axis,
                                                !x->export.fixed && is_free(p, index, axis)));
        json_array_append_new(list, describe_port(json_string(field->name),
                                                  outer_dtype(&x->export, field->dtype), sizes));
    }
    return list;
}

static json_t *describe_outputs(const exporter *x) {
    const lk_predictor *p = x->predictor;
    json_t *list = json_array();
    for (int i = 0; i < p->info.output_count; i++) {
        lk_shape row = p->outputs[i]->shape;
        json_t *sizes = json_array();
        for (int axis = 0; axis < row.ndim; axis++)
            json_array_append_new(
                sizes,
                describe_size(row.size[axis], p->output[i].name, axis,
                              !x->export.fixed && x->resized[i].size[axis] != row.size[axis]));
        json_array_append_new(list, describe_port(output_name(p, &p->output[i]),
                                                  outer_dtype(&x->export, LK_F32), sizes));
    }
    return list;
}

/* Takes over `value`, a string or NULL. */
static void add_entry(json_t *list, const char *key, json_t *value) {
    json_array_append_new(list, json_pack("{s:s, s:o}", "key", key, "value", value));
}

static json_t *as_text(const json_t *json) {
    char *text = json_dumps(json, JSON_COMPACT);
    json_t *string = json_string(text);
    free(text);
    return string;
}

/* As the graph takes and gives them: without statistics, and the inputs before the targets. */
static json_t *describe_fields(const exporter *x) {
    const lk_predictor *p = x->predictor;
    lk_field_info fields[LK_MAX_NAMES];
    const lk_field_info *list[LK_MAX_NAMES];
    int inputs = p->info.input_count, count = inputs + p->info.target_count;
    for (int i = 0; i < count; i++) {
        const lk_field_info *f = i < inputs ? p->inputs[i] : p->targets[i - inputs];
        fields[i] = (lk_field_info){f->name,
                                    f->source,
                                    i < inputs ? x->given[f - p->record.field] : f->shape,
                                    lk_dtype_is_float(f->dtype) ? outer_dtype(&x->export, f->dtype)
                                                                : f->dtype,
                                    f->is_target,
                                    .classes = f->classes,
                                    .scale = f->scale};
        list[i] = &fields[i];
    }
    return lk_record_fields(&(lk_dataset_info){.field_count = count, .fields = list});
}

static json_t *describe_meaning(const exporter *x) {
    const lk_predictor *p = x->predictor;
    json_t *list = json_array(), *scored = NULL;
    json_auto_t *schema = p->schema ? json_loads(p->schema, 0, NULL) : NULL,
                *fields = describe_fields(x);
    for (int i = 0; i < p->info.output_count; i++) {
        json_auto_t *name = output_name(p, &p->output[i]),
                    *before = p->outputs[i]->classes ? scored : NULL;
        if (p->outputs[i]->classes)
            scored = json_sprintf("%s%s%s", before ? json_string_value(before) : "",
                                  before ? "," : "", json_string_value(name));
    }
    add_entry(list, "class_names", as_text(json_object_get(schema, "classes")));
    add_entry(list, "lockstep.classes", scored);
    add_entry(list, "lockstep.schema", as_text(schema));
    add_entry(list, "lockstep.fields", as_text(fields));
    return list;
}

static json_int_t raw_part(const json_t *initializer, size_t index) {
    return json_integer_value(json_array_get(json_object_get(initializer, "raw_data"), index));
}

/* Each begins on a page, so that runtimes can map it. */
static lk_status write_external_data(json_t *initializers, const char *path) {
    enum { PAGE = 4096, LEAST_BYTES = 1024, EXTERNAL = 1 };
    lk_replacement replacement;
    FILE *stream = lk_output_begin(&replacement, path);
    if (!stream)
        return lk_error_status();
    json_int_t place = 0;
    for (size_t i = 0; i < json_array_size(initializers); i++) {
        json_t *tensor = json_array_get(initializers, i);
        json_int_t bytes = raw_part(tensor, 1);
        if (bytes < LEAST_BYTES)
            continue;
        fseeko(stream, place, SEEK_SET);
        fwrite((void *)(intptr_t)raw_part(tensor, 0), 1, (size_t)bytes, stream);
        json_t *where = json_array();
        add_entry(where, "location", json_string_nocheck(basename(path)));
        add_entry(where, "offset", json_sprintf("%lld", place));
        add_entry(where, "length", json_sprintf("%lld", bytes));
        json_object_del(tensor, "raw_data");
        json_object_set_new(tensor, "external_data", where);
        json_object_set_new(tensor, "data_location", json_integer(EXTERNAL));
        place = lk_round_up(place + bytes, PAGE);
    }
    return lk_output_end(&replacement, stream, LK_OK);
}

static lk_status write_model(const exporter *x, lk_onnx_writer *write, const char *path,
                             bool external) {
    const double most_inline_bytes = 1.9e9; /* protobuf's limit is 2 GiB */
    const lk_onnx_graph *g = &x->export.graph;
    json_auto_t *model =
        json_pack("{s:i, s:s, s:s, s:[{s:s, s:i}], s:o, s:{s:s, s:O, s:O, s:o, s:o}}", "ir_version",
                  LK_ONNX_IR_VERSION, "producer_name", "lockstep", "producer_version", lk_version(),
                  "opset_import", "domain", "", "version", LK_ONNX_OPSET, "metadata_props",
                  describe_meaning(x), "graph", "name", "model", "node", g->nodes, "initializer",
                  g->initializers, "input", describe_inputs(x), "output", describe_outputs(x));
    if (!model)
        return lk_fail(LK_OUT_OF_MEMORY, "out of host memory for the ONNX graph");
    double bytes = 0;
    for (size_t i = 0; i < json_array_size(g->initializers); i++)
        bytes += (double)raw_part(json_array_get(g->initializers, i), 1);
    lk_replacement replacement;
    FILE *stream = lk_output_begin(&replacement, path);
    if (!stream)
        return lk_error_status();
    lk_path data;
    snprintf(data.text, sizeof data.text, "%s.data", path);
    lk_status status = external || bytes > most_inline_bytes
                           ? write_external_data(g->initializers, data.text)
                           : LK_OK;
    const char *fault = status == LK_OK ? write(model, stream) : NULL;
    return lk_output_end(&replacement, stream, fault ? lk_fail(LK_FAILED, "%s", fault) : status);
}

static lk_status export_all(exporter *x, const char *path, unsigned choices) {
    LK_TRY(check_ops(x->predictor));
    void *module = lk_module_open("onnx_writer");
    if (!module)
        return lk_fail(lk_error_status(), "ONNX needs a build with protobuf-c and onnx.proto: %s",
                       lk_error());
    LK_TRY(try_other_sizes(x));
    LK_TRY(measure_nodes(&x->export));
    LK_TRY(build(x));
    if (x->export.fixed && x->predictor->info.free_axes > 0)
        lk_warn_once(
            &(bool){false}, "%s takes only rows of %s, though the model takes other sizes too",
            path,
            lk_shape_text(x->given[x->predictor->inputs[0] - x->predictor->record.field]).text);
    return write_model(x, (lk_onnx_writer *)dlsym(module, "lk_write_onnx"), path,
                       choices & LK_ONNX_EXTERNAL_DATA);
}

lk_status lk_predictor_save_onnx(lk_predictor *predictor, const char *path, unsigned choices) {
    if (!predictor || !path)
        return lk_null_argument();
    if (predictor->onnx)
        return lk_fail(LK_BAD_INPUT, "the model is an ONNX file already");
    json_auto_t *parameters = json_object();
    exporter x = {{.predictor = predictor, .float64 = choices & LK_ONNX_FLOAT64},
                  predictor,
                  .parameters = parameters};
    x.export.node = lk_allocate((size_t)predictor->count, sizeof *x.export.node);
    lk_onnx_graph_init(&x.export.graph);
    lk_program *paused = lk_record_into(NULL);
    lk_scope scope;
    lk_scope_open(&scope);
    lk_status status = x.export.node ? export_all(&x, path, choices) : LK_OUT_OF_MEMORY;
    lk_scope_close(&scope, NULL);
    lk_record_into(paused);
    lk_onnx_graph_free(&x.export.graph);
    free(x.export.node);
    return status == LK_OK ? LK_OK : lk_fail(status, "cannot export to %s: %s", path, lk_error());
}
