/* A predictor for an ONNX file. It runs the graph itself, in place of a description's nodes. */
#include "src/core/program.h"
#include "src/onnx/graph.h"
#include "src/ops/common.h"
#include "src/predict/predictor.h"

#include <stdlib.h>

static lk_field_info *add_field(lk_predictor *p, const char *name, lk_dtype dtype) {
    if (p->record.count == LK_MAX_NAMES || lk_recorded_field(&p->record, name) >= 0)
        return LK_FAIL_NULL(LK_BAD_INPUT, "its input %s is one too many, or is named twice", name);
    lk_field_info *field = &p->record.field[p->record.count++];
    *field = (lk_field_info){.name = strdup(name), .dtype = dtype};
    return field->name ? field : LK_FAIL_NULL(LK_OUT_OF_MEMORY, "out of host memory");
}

/* A lone input is x, which a dataset gives as floats unless it is text. */
static lk_status add_input(lk_predictor *p, const struct lk_onnx_end *input, bool *is_open) {
    bool lone = p->onnx->info.input_count == 1;
    bool is_index = !lk_dtype_is_float(input->port.dtype) && !lone;
    if (input->port.shape.ndim == 0)
        return lk_fail(LK_BAD_INPUT, "its input %s has no axis for the rows", input->name);
    lk_field_info *field = add_field(p, lone ? "x" : input->name, is_index ? LK_I32 : p->dtype);
    if (!field)
        return lk_error_status();
    *is_open |= input->port.shape.ndim < 0;
    for (int axis = 1; axis < input->port.shape.ndim; axis++) {
        *is_open |= input->port.shape.size[axis] < 0;
        field->shape.size[field->shape.ndim++] = llabs(input->port.shape.size[axis]);
    }
    if (!lk_onnx_shape_fits(field->shape) || lk_shape_count(field->shape) == 0)
        return lk_fail(LK_BAD_INPUT, "its input %s is empty, or too large", input->name);
    p->inputs[p->info.input_count++] = field;
    return LK_OK;
}

/* `lockstep export` notes the fields, with the graph's inputs first and in its order. */
static lk_status read_noted_fields(lk_predictor *p) {
    const lk_onnx *graph = p->onnx;
    json_auto_t *list = json_loads(graph->file->fields, 0, NULL);
    LK_TRY(lk_read_field_record(&p->record, list));
    for (int i = 0; i < lk_max64(p->record.count, graph->info.input_count); i++) {
        const lk_field_info *field = &p->record.field[i];
        bool is_input = i < graph->info.input_count;
        if (i == p->record.count || field->is_target == is_input || field->mean ||
            (is_input && strcmp(field->name, graph->input[i].name) != 0))
            return lk_fail(LK_BAD_INPUT, "they are not the graph's inputs");
        p->trained[i] = field->shape;
        if (is_input)
            p->inputs[p->info.input_count++] = field;
        else
            p->targets[p->info.target_count++] = field;
    }
    lk_shape first = p->info.input_count ? graph->inputs[0]->shape : LK_SCALAR;
    int most = (int)lk_min64(lk_min64(first.ndim - 1, p->trained->ndim), LK_MAX_FREE_AXES);
    while (p->info.free_axes < most && first.size[first.ndim - 1 - p->info.free_axes] < 0)
        p->info.free_axes++;
    return LK_OK;
}

static void add_output(lk_predictor *p, int index) {
    const lk_onnx *graph = p->onnx;
    const char *name = graph->output[index].name;
    lk_model_output *output = &p->output[p->info.output_count];
    bool plain = graph->info.input_count == 1 && graph->info.output_count == 1 && !p->is_noted;
    *output =
        (lk_model_output){.info = {output->name, .dtype = p->dtype}, .node = index, .target = -1};
    snprintf(output->name, sizeof output->name, "%s", plain ? "y" : name);
    p->outputs[p->info.output_count++] = &output->info;
    int field = lk_recorded_field(&p->record, output->name);
    output->target = field >= 0 && p->record.field[field].is_target ? field : -1;
}

static lk_status describe(lk_predictor *p) {
    const lk_onnx *graph = p->onnx;
    p->info.inputs = p->inputs;
    p->info.target_fields = p->targets;
    p->info.outputs = p->outputs;
    p->dtype = graph->outputs[0]->dtype == LK_F64 ? LK_F64 : LK_F32;
    if (graph->file->fields && !(p->is_noted = read_noted_fields(p) == LK_OK))
        return lk_fail(
            lk_error_status(),
            "the metadata lockstep.fields: %s; delete it from a graph that has been edited",
            lk_error());
    for (int i = 0; !p->is_noted && i < graph->info.input_count; i++)
        LK_TRY(add_input(p, &graph->input[i], &p->awaits_shapes));
    for (int i = 0; i < graph->info.output_count; i++)
        if (graph->outputs[i]->shape.ndim != 0) /* unlike a loss */
            add_output(p, i);
    if (p->info.input_count == 0 || p->info.output_count == 0)
        return lk_fail(LK_BAD_INPUT, "it needs an input and an output that have rows");
    json_auto_t *schema = graph->file->schema ? json_loads(graph->file->schema, 0, NULL) : NULL;
    p->info.schema = p->schema = json_is_object(schema) ? json_dumps(schema, JSON_COMPACT) : NULL;
    p->results = json_string("an ONNX file does not say what its outputs are compared with");
    p->info.x_shape = p->inputs[0]->shape;
    p->info.x_dtype = p->inputs[0]->dtype;
    return LK_OK;
}

lk_status lk_load_onnx_predictor(lk_predictor *p, const char *path) {
    if (!(p->onnx = lk_onnx_load(path, NULL)))
        return lk_error_status();
    if (describe(p) != LK_OK)
        return lk_fail(lk_error_status(), "%s: %s", path, lk_error());
    if (p->awaits_shapes || lk_rehearse(p) == LK_OK)
        return LK_OK;
    return strstr(lk_error(), path) ? lk_error_status()
                                    : lk_fail(lk_error_status(), "%s: %s", path, lk_error());
}

lk_status lk_fit_onnx_inputs(lk_predictor *p, const lk_fed_field *given) {
    for (int i = 0; !p->is_noted && i < p->info.input_count; i++)
        for (const lk_fed_field *field = given; field->name; field++) {
            lk_shape *row = &p->record.field[i].shape, shape;
            if (strcmp(field->name, p->inputs[i]->name) != 0 || lk_ndim(field->values) == 0 ||
                !lk_onnx_fit_shape(field->values->shape, p->onnx->inputs[i]->shape, &shape))
                continue;
            p->awaits_shapes |= !lk_shape_equal(*row, lk_without_axis(shape, 0));
            *row = lk_without_axis(shape, 0);
        }
    LK_TRY(p->awaits_shapes ? lk_rehearse(p) : LK_OK);
    p->awaits_shapes = false;
    return LK_OK;
}

/* By way of a program, so that the values share their memory. */
static lk_status run_planned(lk_onnx *graph, lk_tensor *const *inputs, lk_tensor **outputs) {
    lk_program *program = lk_program_new();
    if (!program)
        return lk_error_status();
    lk_record_into(program);
    lk_status status = lk_onnx_forward(graph, inputs, outputs);
    for (int i = 0; status == LK_OK && i < graph->info.output_count; i++)
        status = lk_keep(outputs[i]) ? LK_OK : lk_error_status();
    lk_record_into(NULL);
    lk_arena arena = {0};
    if (status == LK_OK && (status = lk_program_plan(program, &arena)) == LK_OK)
        status = lk_program_run(program, 0, lk_program_length(program));
    lk_program_free(program);
    lk_arena_free(&arena);
    return status;
}

static lk_status run(lk_onnx *graph, lk_tensor *const *inputs, lk_tensor **outputs) {
    return (lk_recording() ? lk_onnx_forward : run_planned)(graph, inputs, outputs);
}

/* For a graph that was exported for exactly one row. */
static lk_status run_by_rows(lk_onnx *graph, const lk_model_inputs *inputs, lk_tensor **outputs) {
    for (int64_t row = 0; row < inputs->rows; row++) {
        lk_tensor *x[LK_MAX_NAMES], *y[LK_MAX_NAMES];
        for (int i = 0; i < graph->info.input_count; i++)
            x[i] = lk_slice(inputs->values[i], 0, row, row + 1);
        LK_TRY(run(graph, x, y));
        for (int i = 0; i < graph->info.output_count; i++) {
            lk_shape all = y[i]->shape;
            int64_t length = all.ndim > 0 ? all.size[0] : 0;
            all.size[0] = length * inputs->rows;
            outputs[i] = row == 0 ? lk_new(graph->device, all, y[i]->dtype) : outputs[i];
            if (length > 0)
                LK_TRY(lk_copy(lk_slice(outputs[i], 0, row * length, (row + 1) * length), y[i]));
        }
    }
    return LK_OK;
}

lk_tensor **lk_run_onnx(const lk_predictor *p, const lk_model_inputs *inputs) {
    lk_tensor **outputs = lk_allocate(LK_MAX_NAMES, sizeof(lk_tensor *));
    if (!outputs)
        return NULL;
    lk_eval_begin();
    lk_shape declared = p->onnx->inputs[0]->shape;
    lk_status status = declared.ndim > 0 && declared.size[0] == 1 && p->onnx->has_fixed_shapes
                           ? run_by_rows(p->onnx, inputs, outputs)
                           : run(p->onnx, inputs->values, outputs);
    lk_eval_end();
    if (status == LK_OK)
        return outputs;
    free(outputs);
    return NULL;
}
