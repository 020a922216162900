/* Moves a model to rows with other sizes along its free axes. */
#include "src/core/program.h"
#include "src/predict/predictor.h"

#include <stdio.h>

/* `row` ends with the new sizes. */
static lk_status take_sizes(lk_predictor *p, lk_shape row) {
    int axes = p->info.free_axes;
    for (int back = 1; back <= axes; back++)
        p->gained[axes - back] =
            row.size[row.ndim - back] - p->trained->size[p->trained->ndim - back];
    for (int i = 0; i < p->record.count; i++) {
        lk_shape shape = p->trained[i];
        if (!lk_end_alike(shape, p->trained[0], axes))
            continue;
        for (int axis = 0; axis < axes; axis++)
            shape.size[shape.ndim - axes + axis] += p->gained[axis];
        LK_TRY(lk_resize_field(&p->record.field[i], shape));
    }
    LK_TRY(lk_rehearse(p));
    return p->onnx ? LK_OK : lk_read_schema(p); /* a graph prepares its inputs itself */
}

/* The values of a row for each place of the free axes. */
static int64_t channels_of(lk_shape row, int axes) {
    row.ndim -= axes;
    return lk_shape_count(row);
}

lk_status lk_fit_free_axes(lk_predictor *p, lk_shape row) {
    lk_shape old = p->record.field->shape;
    int axes = p->info.free_axes;
    if (row.ndim < axes || lk_end_alike(row, old, axes))
        return LK_OK;
    int64_t channels = channels_of(row, axes), wanted = channels_of(old, axes);
    if (channels != wanted && !(p->scaling->fill && 2 * channels == wanted)) /* without marks */
        return LK_OK;
    lk_program *paused = lk_record_into(NULL);
    lk_scope scope;
    lk_scope_open(&scope);
    lk_status status = take_sizes(p, row);
    if (status != LK_OK) {
        char cause[512];
        snprintf(cause, sizeof cause, "%s", lk_error());
        take_sizes(p, old);
        lk_fail(status, "the model cannot take rows of %s: %s", lk_shape_text(row).text, cause);
    }
    lk_scope_close(&scope, NULL);
    lk_record_into(paused);
    return status;
}
