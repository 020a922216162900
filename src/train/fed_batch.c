/* Checks the rows that a program feeds the trainer, and finds their place in the global batch. */
#include "src/train/trainer.h"

#include <stdlib.h>

/* What one rank was given. It has no padding, since it is sent as it is. */
typedef struct {
    int64_t rows; /* -1 if they are unusable */
    struct row_form {
        int64_t dtype, ndim, size[LK_MAX_AXES];
    } x, y;
} offer;

static struct row_form form_of(lk_shape shape, int first_axis, lk_dtype dtype) {
    struct row_form form = {
        lk_dtype_is_float(dtype) ? LK_F32 : LK_I32, shape.ndim - first_axis, {0}};
    memcpy(form.size, shape.size + first_axis, (size_t)form.ndim * sizeof form.size[0]);
    return form;
}

static lk_shape shape_of(struct row_form form) {
    lk_shape shape = {.ndim = (int)form.ndim};
    memcpy(shape.size, form.size, sizeof shape.size);
    return shape;
}

static lk_status make_offer(const lk_trainer *t, lk_tensor *x, lk_tensor *y, offer *mine) {
    *mine = (offer){.rows = -1};
    LK_TRY(lk_check_values(x));
    LK_TRY(lk_check_values(y));
    if (t->settings.exact || t->info.masked)
        return lk_fail(LK_BAD_INPUT, "lk_trainer_feed cannot be used with %s",
                       t->settings.exact ? "--exact" : "a dataset that has masked targets");
    if (x->shape.ndim < 1 || y->shape.ndim < 1 || x->shape.size[0] != y->shape.size[0])
        return lk_fail(LK_BAD_INPUT, "lk_trainer_feed: x is %s and y is %s; their rows must match",
                       lk_shape_text(x->shape).text, lk_shape_text(y->shape).text);
    *mine =
        (offer){x->shape.size[0], form_of(x->shape, 1, x->dtype), form_of(y->shape, 1, y->dtype)};
    return LK_OK;
}

static lk_status check_form(const char *name, int rank, struct row_form given,
                            struct row_form expected) {
    if (memcmp(&given, &expected, sizeof given) == 0)
        return LK_OK;
    return lk_fail(LK_BAD_INPUT, "lk_trainer_feed: a row of %s is %s %s on rank %d, not %s %s",
                   name, lk_dtype_name(given.dtype), lk_shape_text(shape_of(given)).text, rank,
                   lk_dtype_name(expected.dtype), lk_shape_text(shape_of(expected)).text);
}

static lk_status combine(lk_trainer *t, const offer *all, lk_batch *batch) {
    lk_dataset_info *info = &t->info;
    struct row_form x = t->knows_shapes ? form_of(info->x_shape, 0, info->x_dtype) : all[0].x;
    struct row_form y = t->knows_shapes ? form_of(info->y_shape, 0, info->y_dtype) : all[0].y;
    for (int rank = 0; rank < t->ranks; rank++) {
        LK_TRY(check_form("x", rank, all[rank].x, x));
        LK_TRY(check_form("y", rank, all[rank].y, y));
        batch->first += rank < t->rank ? all[rank].rows : 0;
        batch->rows += all[rank].rows;
        batch->most = lk_max64(batch->most, all[rank].rows);
    }
    batch->count = all[t->rank].rows;
    if (!t->knows_shapes)
        *info = (lk_dataset_info){.x_shape = shape_of(x),
                                  .y_shape = shape_of(y),
                                  .x_dtype = x.dtype,
                                  .y_dtype = y.dtype,
                                  .targets =
                                      y.dtype == LK_I32 ? LK_TARGETS_CLASSES : LK_TARGETS_VALUES};
    t->knows_shapes = true;
    return LK_OK;
}

lk_status lk_fed_batch(lk_trainer *t, lk_tensor *x, lk_tensor *y, lk_batch *batch) {
    *batch = (lk_batch){.x = x, .y = y};
    if (!t->offers) {
        t->offers = lk_allocate((size_t)t->ranks, sizeof(offer));
        lk_status agreed = lk_comm_agree(t->comm, t->offers ? LK_OK : LK_OUT_OF_MEMORY);
        if (agreed != LK_OK) /* noting a success would clear the reason for a NULL x or y */
            return lk_trainer_note(t, agreed);
    }
    offer mine, *all = t->offers;
    lk_status status = make_offer(t, x, y, &mine);
    LK_TRY(lk_comm_gather_all(t->comm, "lk_trainer_feed", &mine, sizeof mine, all));
    for (int rank = 0; rank < t->ranks; rank++)
        if (all[rank].rows < 0)
            return lk_comm_agree(t->comm, status);
    return combine(t, all, batch);
}
