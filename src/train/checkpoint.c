#include "src/train/checkpoint.h"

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
    LATER(validated_step), LATER(validation_loss), LATER(best_score), LATER(batch_norm_ranks), LATER(frozen_bf16),
    LATER(graph_identity),
    NAMED("plateau_cuts", plateau.cuts, true), NAMED("plateau_best", plateau.best, true),
    NAMED("plateau_waited", plateau.waited, true),
};
// clang-format on

static void *field_of(const lk_run_state *state, state_field field) {
    return (char *)state + field.offset;
}

static void write_steps(lk_checkpoint_writer *writer, const lk_optimizer *optimizer) {
    int64_t *steps = lk_allocate((size_t)optimizer->segment_count, sizeof *steps);
    if (writer->status == LK_OK)
        writer->status = steps ? lk_read(optimizer->steps, LK_I64, steps) : LK_OUT_OF_MEMORY;
    for (int64_t i = 0; steps && i < optimizer->segment_count; i++) {
        lk_comm_heartbeat(optimizer->options.comm);
        if (!optimizer->segment[i].is_statistic)
            lk_checkpoint_array(writer, lk_steps_name(optimizer->tensor[i]).text, LK_SCALAR, LK_I64,
                                &steps[i]);
    }
    free(steps);
}

static void write_links(lk_checkpoint_writer *writer, const lk_checkpoint_contents *c) {
    lk_checkpoint_text(writer, LK_FROZEN_ATTRIBUTE, c->frozen);
    const lk_share *share = c->optimizer->share, *end = share + c->optimizer->share_count;
    for (; share < end; share++) {
        if (share->segment >= 0)
            continue;
        lk_stored_name target = lk_state_name(LK_STATE_WEIGHTS, share->tensor);
        lk_checkpoint_link(writer, target.text, c->frozen, target.text);
        if (c->optimizer->average != LK_NONE)
            lk_checkpoint_link(writer, lk_state_name(LK_STATE_AVERAGE, share->tensor).text,
                               c->frozen, target.text);
    }
}

static void write_run(lk_checkpoint_writer *writer, const lk_checkpoint_contents *c) {
    for (const state_field *f = fields; f < fields + LK_LENGTH(fields); f++)
        if (f->is_integer)
            lk_checkpoint_integer(writer, f->name, *(int64_t *)field_of(c->state, *f));
        else
            lk_checkpoint_number(writer, f->name, *(double *)field_of(c->state, *f));
    lk_checkpoint_text(writer, "settings", c->settings);
    if (c->description)
        lk_checkpoint_array(writer, LK_DESCRIPTION_DATASET,
                            LK_SHAPE((int64_t)strlen(c->description)), LK_U8, c->description);
    if (c->optimizer->model->lora_alpha > 0)
        lk_checkpoint_number(writer, LK_ALPHA_ATTRIBUTE, c->optimizer->model->lora_alpha);
    write_steps(writer, c->optimizer);
}

lk_status lk_checkpoint_lay_out(lk_checkpoint_writer *writer, const char *path,
                                const lk_checkpoint_contents *c, const lk_state_arrays *arrays,
                                lk_reserved *reserved) {
    LK_H5_QUIET;
    lk_checkpoint_begin(writer, path);
    if (c->part != LK_ONLY_FROZEN)
        write_run(writer, c);
    if (c->part == LK_ALL_BUT_FROZEN)
        write_links(writer, c);
    for (size_t i = 0; i < arrays->count; i++) {
        const lk_state_array *a = &arrays->array[i];
        reserved[i] = lk_checkpoint_reserve(writer, lk_state_name(a->kind, a->tensor).text,
                                            a->tensor->shape, a->dtype);
    }
    return lk_checkpoint_close(writer);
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

static const char reading[] = "reading the checkpoint";

typedef struct {
    lk_optimizer *optimizer;
    lk_comm *comm;
    bool with_moments, with_frozen;
    const char *path; /* on rank 0, as is the file */
    hid_t file;
    lk_state_arrays arrays;
    bool *wanted; /* of each array */
    int64_t *steps;
    double *block; /* of any dtype */
} loader;

static lk_stored_name source_of(const loader *l, const lk_state_array *a) {
    lk_stored_name name = lk_state_name(a->kind, a->tensor);
    return a->kind != LK_STATE_AVERAGE || lk_h5_exists(l->file, name.text)
               ? name
               : lk_state_name(LK_STATE_WEIGHTS, a->tensor);
}

static lk_status check_shape(const loader *l, const char *name, lk_shape wanted) {
    LK_H5_SCOPED dataset = H5Dopen2(l->file, name, H5P_DEFAULT);
    lk_shape found;
    if (dataset < 0 || lk_h5_shape(dataset, &found) != LK_OK)
        return lk_fail(LK_BAD_INPUT, "%s: /%s cannot be read", l->path, name);
    if (!lk_shape_equal(found, wanted))
        return lk_fail(LK_BAD_INPUT, "%s: /%s has shape %s, but the model needs %s", l->path, name,
                       lk_shape_text(found).text, lk_shape_text(wanted).text);
    return LK_OK;
}

static lk_status read_steps(const loader *l, const char *name, int64_t *steps) {
    if (!lk_h5_exists(l->file, name))
        return LK_OK;
    LK_TRY(check_shape(l, name, LK_SCALAR));
    LK_H5_SCOPED dataset = H5Dopen2(l->file, name, H5P_DEFAULT);
    if (lk_h5_read_block(dataset, LK_SCALAR, 0, H5T_NATIVE_INT64, steps) < 0)
        return lk_h5_fail(LK_BAD_INPUT, "%s: /%s cannot be read", l->path, name);
    return LK_OK;
}

static bool is_link(const loader *l, const char *name) {
    H5L_info_t link;
    return H5Lget_info(l->file, name, &link, H5P_DEFAULT) >= 0 && link.type == H5L_TYPE_EXTERNAL;
}

/* On rank 0: finds out what the file has, and whether that fits. */
static lk_status survey(loader *l) {
    if ((l->file = lk_h5_open(l->path)) < 0)
        return LK_BAD_INPUT;
    for (size_t i = 0; i < l->arrays.count; i++) {
        lk_comm_heartbeat(l->comm);
        const lk_state_array *a = &l->arrays.array[i];
        lk_stored_name name = source_of(l, a);
        bool is_moment = a->kind != LK_STATE_WEIGHTS && a->kind != LK_STATE_AVERAGE;
        bool exists = lk_h5_exists(l->file, name.text);
        if (!exists && !is_moment)
            return lk_fail(LK_BAD_INPUT, "%s has no weight named %s", l->path, a->tensor->name);
        l->wanted[i] = exists && !a->repeats_weights && (l->with_moments || !is_moment) &&
                       (l->with_frozen || !is_link(l, name.text));
        if (l->wanted[i])
            LK_TRY(check_shape(l, name.text, a->tensor->shape));
    }
    for (int64_t i = 0; l->with_moments && i < l->optimizer->segment_count; i++)
        LK_TRY(read_steps(l, lk_steps_name(l->optimizer->tensor[i]).text, &l->steps[i]));
    return LK_OK;
}

/* Collective. A block at a time, so that no rank holds more than its part and one block. */
static lk_status load_array(const loader *l, const lk_state_array *a) {
    lk_shape shape = a->tensor->shape;
    lk_stored_name name = l->file >= 0 ? source_of(l, a) : (lk_stored_name){""};
    LK_H5_SCOPED dataset = l->file >= 0 ? H5Dopen2(l->file, name.text, H5P_DEFAULT) : -1;
    lk_status status = LK_OK;
    for (lk_elements e = {0}; e.first < lk_shape_count(shape); e.first += e.count) {
        e.count = lk_h5_block_length(shape, e.first);
        if (status == LK_OK && l->file >= 0 &&
            lk_h5_read_block(dataset, shape, e.first, lk_h5_type(a->dtype), l->block) < 0)
            status = lk_h5_fail(LK_BAD_INPUT, "%s: /%s cannot be read", l->path, name.text);
        LK_TRY(lk_comm_broadcast(l->comm, reading, l->block, lk_state_bytes(a, e.count), 0));
        if (status == LK_OK)
            status = lk_put_elements(a, e, l->block);
    }
    return lk_comm_agree(l->comm, status);
}

static lk_status load(loader *l) {
    size_t segments = (size_t)l->optimizer->segment_count;
    lk_status status = lk_list_state_arrays(l->optimizer, LK_ALL_STATE, &l->arrays);
    l->wanted = lk_allocate(l->arrays.count, sizeof *l->wanted);
    l->steps = lk_allocate(segments, sizeof *l->steps);
    l->block = lk_allocate(LK_H5_BLOCK, sizeof *l->block);
    if (!l->wanted || !l->steps || !l->block)
        status = LK_OUT_OF_MEMORY;
    if (status == LK_OK && lk_comm_rank(l->comm) == 0)
        status = survey(l);
    LK_TRY(lk_comm_agree(l->comm, status));
    LK_TRY(lk_comm_broadcast(l->comm, reading, l->wanted, l->arrays.count * sizeof *l->wanted, 0));
    LK_TRY(lk_comm_broadcast(l->comm, reading, l->steps, segments * sizeof *l->steps, 0));
    for (size_t i = 0; l->wanted && i < l->arrays.count; i++)
        LK_TRY(l->wanted[i] ? load_array(l, &l->arrays.array[i]) : LK_OK);
    return lk_comm_agree(l->comm, lk_write(l->optimizer->steps, LK_I64, l->steps));
}

lk_status lk_checkpoint_load(const char *path, lk_optimizer *optimizer, bool with_moments,
                             bool with_frozen) {
    LK_H5_QUIET;
    loader l = {optimizer, optimizer->options.comm, with_moments, with_frozen,
                path,      .file = H5I_INVALID_HID};
    lk_status status = load(&l);
    lk_h5_close(&l.file);
    free(l.arrays.array);
    free(l.wanted);
    free(l.steps);
    free(l.block);
    return status;
}
