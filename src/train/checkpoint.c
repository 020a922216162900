#include "src/train/checkpoint.h"

#include "src/io/checkpoint_file.h"
#include "src/optim/optimizer.h"
#include "src/predict/model_file.h"

#include <stdlib.h>

typedef struct {
    const char *name;
    size_t offset;
    bool is_integer;
    bool is_optional; /* the first release did not write it */
} state_field;

// clang-format off
#define NAMED(name, field, optional) {name, offsetof(lk_run_state, field), _Generic((lk_run_state){0}.field, int64_t: true, double: false), optional}
#define FIELD(field) NAMED(#field, field, false)
#define LATER(field) NAMED(#field, field, true)
static const state_field fields[] = {
    FIELD(step), FIELD(total_steps), FIELD(epoch), FIELD(row), FIELD(data_identity), FIELD(data_rows),
    FIELD(evaluated_step), FIELD(best_step), FIELD(evaluations_since_best), FIELD(skipped_in_a_row),
    FIELD(best_loss), FIELD(test_loss), FIELD(test_accuracy),
    LATER(validated_step), LATER(validation_loss), LATER(best_score), LATER(batch_norm_ranks),
    NAMED("plateau_cuts", plateau.cuts, true), NAMED("plateau_best", plateau.best, true),
    NAMED("plateau_waited", plateau.waited, true),
};
// clang-format on

static const char *const moment_groups[] = {"optimizer/first_moment", "optimizer/second_moment"};
static const char steps_group[] = "optimizer/steps", average_group[] = "ema";

static void *field_of(const lk_run_state *state, state_field field) {
    return (char *)state + field.offset;
}

typedef struct {
    char text[1024];
} member_name;

static member_name member(const char *group, const lk_tensor *tensor) {
    member_name name;
    snprintf(name.text, sizeof name.text, "%s/%s", group, tensor->name);
    return name;
}

static lk_tensor *moment_of(const lk_optimizer *optimizer, int64_t segment, int which) {
    if (optimizer->segment[segment].is_statistic ||
        (which == 1 && optimizer->segment[segment].is_matrix))
        return LK_NONE;
    return which == 0 ? optimizer->first : optimizer->second;
}

/* Host memory for one tensor at a time, and for every segment's count of updates. */
typedef struct {
    lk_optimizer *optimizer;
    lk_comm *comm;
    bool has_file;
    float *values;
    int64_t *steps;
} transfer;

static lk_status begin_transfer(transfer *t, lk_optimizer *optimizer) {
    int64_t largest = 0;
    for (size_t i = 0; i < optimizer->model->count; i++)
        largest = lk_max64(largest, lk_count(optimizer->model->entry[i].tensor));
    lk_comm *comm = optimizer->options.comm;
    *t = (transfer){optimizer, comm, lk_comm_rank(comm) == 0,
                    lk_allocate((size_t)largest, sizeof(float)),
                    lk_allocate((size_t)optimizer->segment_count, sizeof(int64_t))};
    return lk_comm_agree(comm, t->values && t->steps ? LK_OK : LK_OUT_OF_MEMORY);
}

static lk_status end_transfer(const transfer *t, lk_status status) {
    free(t->values);
    free(t->steps);
    return status;
}

/* `status` is that of fetching the values. */
static void write_values(const transfer *t, lk_checkpoint_writer *writer, const char *group,
                         const lk_tensor *tensor, lk_status status) {
    lk_comm_heartbeat(t->comm);
    if (writer->status == LK_OK)
        writer->status = status;
    if (!t->has_file || writer->status != LK_OK)
        return;
    int not_finite = 0;
    for (int64_t i = 0, count = lk_count(tensor); i < count; i++)
        not_finite |= !isfinite(t->values[i]);
    member_name name = member(group, tensor);
    if (not_finite)
        writer->status =
            lk_fail(LK_FAILED, "%s has overflowed, so it is not saved; lower --lr", name.text);
    lk_checkpoint_array(writer, name.text, tensor->shape, LK_F32, t->values);
}

static void write_model(const transfer *t, lk_checkpoint_writer *writer) {
    const lk_model *model = t->optimizer->model;
    for (size_t i = 0; writer->status == LK_OK && i < model->count; i++) {
        lk_tensor *tensor = model->entry[i].tensor;
        write_values(t, writer, "model", tensor, lk_read(tensor, LK_F32, t->values));
    }
}

/* Goes on after a failure, because the other ranks do. */
static void write_optimizer(const transfer *t, lk_checkpoint_writer *writer) {
    lk_optimizer *optimizer = t->optimizer;
    if (writer->status == LK_OK)
        writer->status = lk_read(optimizer->steps, LK_I64, t->steps);
    for (int64_t i = 0; i < optimizer->segment_count; i++) {
        const lk_tensor *tensor = optimizer->tensor[i];
        for (int which = 0; which < 2; which++) {
            lk_tensor *moment = moment_of(optimizer, i, which);
            if (moment != LK_NONE)
                write_values(t, writer, moment_groups[which], tensor,
                             lk_optimizer_read_state(optimizer, moment, i, t->values));
        }
        if (t->has_file && !optimizer->segment[i].is_statistic)
            lk_checkpoint_array(writer, member(steps_group, tensor).text, LK_SCALAR, LK_I64,
                                &t->steps[i]);
    }
}

/* A frozen weight is its own average, so the group is a whole model. */
static void write_average(const transfer *t, lk_checkpoint_writer *writer) {
    lk_optimizer *optimizer = t->optimizer;
    int64_t segment = 0;
    for (size_t i = 0; optimizer->average != LK_NONE && i < optimizer->model->count; i++) {
        lk_tensor *tensor = optimizer->model->entry[i].tensor;
        lk_status status = LK_OK;
        if (segment < optimizer->segment_count && optimizer->tensor[segment] == tensor)
            status = lk_optimizer_read_state(optimizer, optimizer->average, segment++, t->values);
        else if (t->has_file)
            status = lk_read(tensor, LK_F32, t->values);
        write_values(t, writer, average_group, tensor, status);
    }
}

lk_status lk_checkpoint_save(const char *path, const lk_run_state *state, const char *settings,
                             const char *description, lk_optimizer *optimizer) {
    LK_H5_QUIET;
    transfer t;
    lk_status status = begin_transfer(&t, optimizer);
    if (status != LK_OK)
        return end_transfer(&t, status);
    lk_checkpoint_writer writer = {.status = LK_OK};
    if (t.has_file) {
        lk_checkpoint_begin(&writer, path);
        writer.waiting = t.comm;
        for (const state_field *f = fields; f < fields + LK_LENGTH(fields); f++)
            if (f->is_integer)
                lk_checkpoint_integer(&writer, f->name, *(int64_t *)field_of(state, *f));
            else
                lk_checkpoint_number(&writer, f->name, *(double *)field_of(state, *f));
        lk_checkpoint_text(&writer, "settings", settings);
        if (description)
            lk_checkpoint_array(&writer, LK_DESCRIPTION_DATASET,
                                LK_SHAPE((int64_t)strlen(description)), LK_U8, description);
        write_model(&t, &writer);
    }
    write_optimizer(&t, &writer);
    write_average(&t, &writer);
    return end_transfer(&t, t.has_file ? lk_checkpoint_end(&writer) : writer.status);
}

lk_status lk_checkpoint_read_state(const char *path, lk_run_state *state, char **settings) {
    LK_H5_QUIET;
    LK_H5_SCOPED file = lk_h5_open(path);
    if (file < 0)
        return LK_BAD_INPUT;
    const char *missing = (*settings = lk_h5_get_text(file, "settings")) ? NULL : "settings";
    *state = LK_NEW_RUN;
    for (const state_field *f = fields; f < fields + LK_LENGTH(fields); f++) {
        bool found = f->is_integer ? lk_h5_get_integer(file, f->name, field_of(state, *f))
                                   : lk_h5_get_number(file, f->name, field_of(state, *f));
        missing = found || f->is_optional ? missing : f->name;
    }
    if (H5Aexists(file, "best_score") <= 0)
        state->best_score = state->best_loss;
    if (missing)
        return lk_fail(LK_BAD_INPUT, "%s is not a trainer's checkpoint: it lacks %s", path,
                       missing);
    return LK_OK;
}

/* Zeros if the file has no such dataset. */
static lk_status read_array(hid_t file, const char *name, lk_shape shape, lk_dtype dtype,
                            void *data) {
    if (!lk_h5_exists(file, name)) {
        memset(data, 0, (size_t)lk_shape_count(shape) * lk_dtype_size(dtype));
        return LK_OK;
    }
    LK_H5_SCOPED dataset = H5Dopen2(file, name, H5P_DEFAULT);
    lk_shape stored;
    if (dataset < 0 || lk_h5_shape(dataset, &stored) != LK_OK || !lk_shape_equal(stored, shape) ||
        H5Dread(dataset, lk_h5_type(dtype), H5S_ALL, H5S_ALL, H5P_DEFAULT, data) < 0)
        return lk_fail(LK_BAD_INPUT, "the checkpoint's /%s cannot be read as %s", name,
                       lk_shape_text(shape).text);
    return LK_OK;
}

/* Collective: rank 0 reads, and all get the values. */
static lk_status share_array(const transfer *t, hid_t file, const char *name, lk_shape shape) {
    lk_comm_heartbeat(t->comm);
    LK_TRY(lk_comm_agree(t->comm,
                         t->has_file ? read_array(file, name, shape, LK_F32, t->values) : LK_OK));
    return lk_comm_broadcast(t->comm, "reading the checkpoint", t->values,
                             (size_t)lk_shape_count(shape) * sizeof(float), 0);
}

static lk_status read_optimizer(const transfer *t, const char *path) {
    lk_optimizer *optimizer = t->optimizer;
    LK_H5_SCOPED file = t->has_file ? lk_h5_open(path) : H5I_INVALID_HID;
    lk_status status = t->has_file && file < 0 ? LK_BAD_INPUT : LK_OK;
    for (int64_t i = 0; t->has_file && status == LK_OK && i < optimizer->segment_count; i++)
        status = read_array(file, member(steps_group, optimizer->tensor[i]).text, LK_SCALAR, LK_I64,
                            &t->steps[i]);
    LK_TRY(lk_comm_agree(t->comm, status));
    LK_TRY(lk_comm_broadcast(t->comm, "reading the checkpoint", t->steps,
                             (size_t)optimizer->segment_count * sizeof *t->steps, 0));
    status = lk_write(optimizer->steps, LK_I64, t->steps);
    for (int64_t i = 0; i < optimizer->segment_count; i++) {
        const lk_tensor *tensor = optimizer->tensor[i];
        for (int which = 0; which < 2; which++) {
            lk_tensor *moment = moment_of(optimizer, i, which);
            if (moment == LK_NONE)
                continue;
            LK_TRY(share_array(t, file, member(moment_groups[which], tensor).text, tensor->shape));
            if (status == LK_OK)
                status = lk_optimizer_write_state(optimizer, moment, i, t->values);
        }
    }
    return lk_comm_agree(t->comm, status);
}

static lk_status read_average(const transfer *t, const char *path) {
    lk_optimizer *optimizer = t->optimizer;
    LK_H5_SCOPED file = t->has_file ? lk_h5_open(path) : H5I_INVALID_HID;
    LK_TRY(lk_comm_agree(t->comm, t->has_file && file < 0 ? LK_BAD_INPUT : LK_OK));
    lk_status status = LK_OK;
    for (int64_t i = 0; i < optimizer->segment_count; i++) {
        const lk_tensor *tensor = optimizer->tensor[i];
        bool kept = t->has_file && lk_h5_exists(file, member(average_group, tensor).text);
        LK_TRY(share_array(t, file, member(kept ? average_group : "model", tensor).text,
                           tensor->shape));
        if (status == LK_OK)
            status = lk_optimizer_write_state(optimizer, optimizer->average, i, t->values);
    }
    return lk_comm_agree(t->comm, status);
}

static lk_status read_with(lk_status (*read)(const transfer *, const char *), const char *path,
                           lk_optimizer *optimizer) {
    LK_H5_QUIET;
    transfer t;
    lk_status status = begin_transfer(&t, optimizer);
    return end_transfer(&t, status != LK_OK ? status : read(&t, path));
}

lk_status lk_checkpoint_read_optimizer(const char *path, lk_optimizer *optimizer) {
    return read_with(read_optimizer, path, optimizer);
}

lk_status lk_checkpoint_read_average(const char *path, lk_optimizer *optimizer) {
    return optimizer->average == LK_NONE ? LK_OK : read_with(read_average, path, optimizer);
}
