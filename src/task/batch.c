#include "src/task/batch.h"

#include "lockstep/ops.h"
#include "src/core/program.h"
#include "src/graph/mixing.h"
#include "src/graph/recompute.h"
#include "src/task/hash.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { MAX_TALLIED = 1 << 21 };

lk_status lk_batch_input_new(lk_batch_input *input, const lk_field_info *field, lk_device *device,
                             int64_t rows) {
    if (field->shape.ndim == LK_MAX_AXES)
        return lk_fail(LK_BAD_INPUT, "a row of %s has too many axes",
                       lk_shape_text(field->shape).text);
    lk_shape shape = lk_with_rows(rows, field->shape);
    input->classes = field->classes;
    memcpy(input->name, field->name, strlen(field->name) + 1);
    lk_tensor *(*make)(lk_device *, lk_shape, lk_dtype) =
        lk_recording() ? lk_new : lk_new_lasting_zeros;
    input->values = make(device, shape, field->dtype);
    input->mask = field->masked ? make(device, shape, LK_F32) : LK_NONE;
    if (!input->values || !input->mask)
        return lk_error_status();
    input->values->storage->from_batch = true;
    if (field->masked)
        input->mask->storage->from_batch = true;
    return LK_OK;
}

bool lk_batch_note(lk_batch *batch, lk_status status) {
    if (!batch)
        return lk_null_argument(), false;
    if (batch->status == LK_OK && status != LK_OK) {
        batch->status = status;
        snprintf(batch->message, sizeof batch->message, "%s", lk_error());
    }
    return batch->status == LK_OK;
}

const lk_batch_input *lk_batch_find(lk_batch *batch, const char *name) {
    if (!lk_batch_note(batch, name ? LK_OK : lk_null_argument()))
        return NULL;
    for (int i = 0; i < batch->inputs; i++)
        if (strcmp(batch->input[i].name, name) == 0)
            return &batch->input[i];
    lk_text list = {""};
    for (int i = 0; i < batch->inputs; i++)
        lk_append_name(&list, batch->input[i].name);
    lk_batch_note(batch, lk_fail(LK_BAD_INPUT, "the task needs the field '%.100s', and has only %s",
                                 name, list.text));
    return NULL;
}

lk_tensor *lk_batch_field(lk_batch *batch, const char *name) {
    const lk_batch_input *input = lk_batch_find(batch, name);
    return input ? input->values : NULL;
}

lk_tensor *lk_batch_mask(lk_batch *batch, const char *name) {
    const lk_batch_input *input = lk_batch_find(batch, name);
    return input ? input->mask : NULL;
}

lk_tensor *lk_batch_documents(lk_batch *batch) {
    for (int i = 0; batch && i < batch->inputs; i++)
        if (strcmp(batch->input[i].name, LK_DOCUMENTS_FIELD) == 0)
            return batch->input[i].values;
    return LK_NONE;
}

static lk_status check_output(const lk_batch *batch, const char *name, const lk_tensor *output) {
    LK_TRY(lk_check_handle(output));
    LK_TRY(lk_check_name("an output", name));
    for (int i = 0; i < batch->outputs; i++)
        if (strcmp(batch->output[i].name, name) == 0)
            return lk_fail(LK_BAD_INPUT, "the task gives the output %s twice", name);
    if (batch->outputs == LK_MAX_NAMES)
        return lk_fail(LK_BAD_INPUT, "a task may have %d outputs at most", LK_MAX_NAMES);
    return LK_OK;
}

void lk_batch_output(lk_batch *batch, const char *name, lk_tensor *output) {
    if (!lk_batch_note(batch, batch ? check_output(batch, name, output) : LK_OK))
        return;
    struct lk_batch_output *made = &batch->output[batch->outputs++];
    memcpy(made->name, name, strlen(name) + 1);
    made->tensor = output;
    batch->outputs_touched_host = lk_recording() && lk_program_touched_host(lk_recording());
}

static lk_status check_result(const lk_layout *layout, const char *name, lk_result_kind kind,
                              const lk_tensor *tensor) {
    /* The other keys of a line of metrics.jsonl. */
    static const char *const taken[] = {"split",
                                        "step",
                                        "epoch",
                                        "count",
                                        "lr",
                                        "grad_norm",
                                        "seconds",
                                        "samples_per_second",
                                        "skipped",
                                        "tokens_per_second",
                                        "flops_per_second"};
    LK_TRY(lk_check_values(tensor));
    LK_TRY(lk_check_name("a loss term or a metric", name));
    bool clashes = kind != LK_TERM && strcmp(name, "loss") == 0;
    for (size_t i = 0; i < LK_LENGTH(taken); i++)
        clashes |= strcmp(name, taken[i]) == 0;
    for (int i = 0; i < layout->count; i++)
        clashes |= strcmp(name, layout->result[i].name) == 0;
    if (clashes)
        return lk_fail(LK_BAD_INPUT, "the log already has a '%s'; give the %s another name", name,
                       kind == LK_TERM ? "loss term" : "metric");
    if (layout->count == LK_MAX_NAMES)
        return lk_fail(LK_BAD_INPUT, "a task may have %d terms and metrics at most", LK_MAX_NAMES);
    if (kind == LK_TALLY && (lk_count(tensor) < 1 || lk_count(tensor) > MAX_TALLIED))
        return lk_fail(LK_BAD_INPUT, "%s: a tally has 1 to %d sums, not %s", name, MAX_TALLIED,
                       lk_shape_text(tensor->shape).text);
    if (kind != LK_TALLY &&
        (lk_count(tensor) != 1 || (kind == LK_TERM && !lk_dtype_is_float(tensor->dtype))))
        return lk_fail(LK_BAD_INPUT, "%s: a %s is one float, not %s %s", name,
                       kind == LK_TERM ? "loss" : "metric", lk_dtype_name(tensor->dtype),
                       lk_shape_text(tensor->shape).text);
    return LK_OK;
}

static lk_declared_result *declare(lk_batch *batch, const char *name, lk_result_kind kind,
                                   lk_tensor *tensor) {
    if (!lk_batch_note(batch, batch ? check_result(batch->layout, name, kind, tensor) : LK_OK))
        return NULL;
    lk_declared_result *result = &batch->layout->result[batch->layout->count++];
    *result = (lk_declared_result){.kind = kind, .tensor = tensor, .score = -1};
    memcpy(result->name, name, strlen(name) + 1);
    return result;
}

void lk_batch_loss(lk_batch *batch, const char *name, lk_tensor *term, double weight) {
    lk_declared_result *result = declare(batch, name, LK_TERM, term);
    if (!result)
        return;
    if (!isfinite(weight))
        lk_batch_note(batch, lk_fail(LK_BAD_INPUT, "%s has the weight %g", name, weight));
    result->weight = weight;
    batch->layout->terms++;
}

void lk_batch_metric(lk_batch *batch, const char *name, lk_tensor *metric) {
    declare(batch, name, LK_METRIC, metric);
}

lk_declared_result *lk_batch_add_tally(lk_batch *batch, const char *name, lk_tensor *sums,
                                       lk_tally_rule rule) {
    lk_declared_result *result = declare(batch, name, LK_TALLY, sums);
    if (result) {
        result->rule = rule;
        result->length = lk_count(sums);
    }
    return result;
}

void lk_batch_tally(lk_batch *batch, const char *name, lk_tensor *sums,
                    double (*finish)(const double *totals, int64_t count)) {
    lk_batch_add_tally(batch, name, sums, (lk_tally_rule){.finish = finish});
}

lk_status lk_batch_run(lk_batch *batch, const lk_task *task) {
    batch->outputs = batch->layout->count = batch->layout->terms = 0;
    batch->status = LK_OK;
    batch->took_loss_options = false;
    bool was_tracing = lk_trace_batch(true);
    if (task->batch)
        task->batch(task->context, batch);
    else
        lk_run_short_form(task, batch);
    lk_trace_batch(was_tracing);
    batch->layout->mixing_op = lk_take_mixing_op();
    lk_batch_note(batch, lk_end_stray_blocks());
    return batch->status == LK_OK ? LK_OK : lk_fail(batch->status, "%s", batch->message);
}

static lk_status add_to_expression(lk_layout *layout, lk_result_kind kind) {
    for (lk_declared_result *r = layout->result; r < layout->result + layout->count; r++)
        if (r->kind == kind && (r->node = lk_expression_add(&layout->expression, r->tensor)) < 0)
            return lk_error_status();
    return LK_OK;
}

lk_status lk_layout_finish(lk_layout *layout, int64_t rows, bool fixed_shapes, bool opaque) {
    lk_expression *e = &layout->expression;
    lk_expression_begin(e, rows, fixed_shapes, opaque);
    LK_TRY(add_to_expression(layout, LK_TERM));
    layout->loss_nodes = e->count;
    layout->loss_leaves = e->leaves;
    layout->loss_signature = e->signature;
    layout->loss_is_mean = lk_expression_has_one_count(e, e->count, &layout->loss_count);
    LK_TRY(add_to_expression(layout, LK_METRIC));

    layout->width = 2 * (int64_t)e->leaves;
    layout->names = 0;
    for (lk_declared_result *r = layout->result; r < layout->result + layout->count; r++) {
        if (r->kind == LK_TERM && layout->terms > 1 && strcmp(r->name, "loss") == 0)
            return lk_fail(LK_BAD_INPUT, "'loss' is the sum of the terms; give each another name");
        layout->loss_is_mean &= r->kind != LK_TERM || e->node[r->node].degree != LK_NONLINEAR;
        layout->names = lk_hash_text(layout->names + (uint64_t)r->length * 4 + r->kind, r->name);
        r->place = layout->width;
        layout->width += r->length;
    }
    layout->signature = lk_scramble(layout->names + e->signature);
    return LK_OK;
}

bool lk_layout_has_more(const lk_layout *layout) {
    return layout->count > 1 || layout->result->weight != 1;
}

lk_status lk_layout_write(const lk_layout *layout, lk_tensor *sums) {
    if (layout->expression.rows == 0) /* a mean over no rows may well be NaN */
        return lk_fill(sums, 0);
    for (const lk_declared_result *r = layout->result; r < layout->result + layout->count; r++)
        if (r->kind == LK_TALLY)
            LK_TRY(lk_copy(lk_strided(sums, r->tensor->shape, NULL, r->place), r->tensor));
    return lk_expression_write(&layout->expression, sums);
}

lk_tensor *lk_layout_loss(const lk_layout *layout, bool rebuilt) {
    lk_tensor *loss = LK_NONE;
    for (const lk_declared_result *r = layout->result; r < layout->result + layout->count; r++) {
        if (r->kind != LK_TERM)
            continue;
        lk_tensor *term = rebuilt ? layout->expression.node[r->node].value : r->tensor;
        term = r->weight == 1 ? term : lk_mul_scalar(term, r->weight);
        loss = loss == LK_NONE ? term : lk_add(loss, term);
    }
    if (loss == LK_NONE)
        return LK_FAIL_NULL(LK_BAD_INPUT, "the task gives no loss term; see lk_batch_loss");
    return loss;
}
