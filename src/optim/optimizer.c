/* Makes an optimizer: lays the model out in flat buffers, and splits the state among the ranks. */
#include "src/optim/optimizer.h"

#include "lockstep/autograd.h"
#include "src/core/host.h"
#include "src/core/launch.h"
#include "src/parallel/parallel.h"

#include <stdio.h>
#include <stdlib.h>

static lk_status check_options(const lk_optimizer_options *o) {
    const struct {
        const char *name, *range;
        double value;
        bool valid;
    } checks[] = {
        {"kind", "an lk_optimizer_kind", o->kind, (unsigned)o->kind <= LK_MUON},
        {"momentum", "at least 0", o->momentum, o->momentum >= 0 && isfinite(o->momentum)},
        {"momentum", "0, except for SGD, RMSProp and Muon", o->momentum,
         o->momentum == 0 || o->kind == LK_SGD || o->kind == LK_RMSPROP || o->kind == LK_MUON},
        {"momentum", "below 1 for Muon", o->momentum, o->kind != LK_MUON || o->momentum < 1},
        {"ema_decay", "in [0, 1)", o->ema_decay, o->ema_decay >= 0 && o->ema_decay < 1},
        {"muon_lr_factor", "at least 0", o->muon_lr_factor,
         o->muon_lr_factor >= 0 && isfinite((float)o->muon_lr_factor)},
        {"beta1", "in [0, 1)", o->beta1, o->beta1 >= 0 && o->beta1 < 1},
        {"beta2", "in [0, 1)", o->beta2, o->beta2 >= 0 && o->beta2 < 1},
        {"epsilon", "at least 1e-37", o->epsilon, o->epsilon >= 1e-37},
        {"weight_decay", "at least 0", o->weight_decay, o->weight_decay >= 0},
        {"clip_norm", "at least 0", o->clip_norm, o->clip_norm >= 0},
        {"clip_min", "at most clip_max", o->clip_min, o->clip_min <= o->clip_max},
        {"bucket_bytes", "at least 0", (double)o->bucket_bytes, o->bucket_bytes >= 0},
    };
    for (size_t i = 0; i < LK_LENGTH(checks); i++)
        if (!checks[i].valid)
            return lk_fail(LK_BAD_INPUT, "the optimizer's %s must be %s, not %g", checks[i].name,
                           checks[i].range, checks[i].value);
    return LK_OK;
}

static lk_status check_model(const lk_model *model) {
    if (!model || model->broken)
        return lk_null_argument();
    if (model->in_optimizer)
        return lk_fail(LK_BAD_INPUT, "the model already has an optimizer");
    if (model->count == 0)
        return lk_fail(LK_BAD_INPUT, "the model has no parameters");
    const lk_tensor *first = model->entry[0].tensor;
    for (size_t i = 1; i < model->count; i++) {
        const lk_tensor *tensor = model->entry[i].tensor;
        if (tensor->device != first->device)
            return lk_fail(LK_BAD_INPUT, "%s is on %s, but %s is on %s", first->name,
                           first->device->name, tensor->name, tensor->device->name);
    }
    return LK_OK;
}

static lk_status check_same_on_all_ranks(const lk_optimizer *optimizer) {
    const lk_optimizer_options *o = &optimizer->options;
    char *text = NULL;
    size_t length;
    FILE *lines = open_memstream(&text, &length);
    for (size_t i = 0; lines && i < optimizer->model->count; i++) {
        const lk_model_entry *e = &optimizer->model->entry[i];
        fprintf(lines, "%s %s%s%s, factors %g and %g\n", e->tensor->name,
                lk_shape_text(e->tensor->shape).text,
                e->is_statistic || e->tensor->requires_grad ? "" : " frozen",
                e->skips_muon ? " without Muon" : "", e->lr_factor, e->decay_factor);
    }
    if (lines) {
        fprintf(lines, "optimizer %d %g %g %g %g %g %g %g %g %lld %d %.17g %g %d\n", o->kind,
                o->momentum, o->beta1, o->beta2, o->epsilon, o->weight_decay, o->clip_norm,
                o->clip_min, o->clip_max, (long long)o->bucket_bytes, o->shard, o->ema_decay,
                o->muon_lr_factor, o->muon_matches_adamw);
        fclose(lines);
    }
    lk_status status = lk_comm_same(o->comm, "the model", text ? text : "");
    free(text);
    return status;
}

static lk_segment segment_for(const lk_optimizer_options *o, const lk_model_entry *e,
                              int64_t offset) {
    lk_segment segment = {offset,          lk_count(e->tensor), e->lr_factor,
                          e->decay_factor, e->momentum,         .is_statistic = e->is_statistic};
    segment.is_matrix = o->kind == LK_MUON && !e->is_statistic && !e->skips_muon &&
                        e->tensor->shape.ndim > 1 && segment.count > 0;
    if (segment.is_matrix) {
        segment.lr_factor = e->lr_factor * o->muon_lr_factor;
        segment.matrix_scale = lk_muon_scale(o, e->tensor->shape);
    }
    return segment;
}

/* Returns the length of the flat buffers, or -1. */
static int64_t lay_out(lk_optimizer *optimizer) {
    const lk_model *model = optimizer->model;
    optimizer->segment = lk_allocate(model->count, sizeof(lk_segment));
    optimizer->tensor = lk_allocate(model->count, sizeof(lk_tensor *));
    if (!optimizer->segment || !optimizer->tensor)
        return -1;
    int64_t length = lk_round_up(LK_HEADER_SLOTS + (int64_t)model->count, LK_SEGMENT_ALIGNMENT);
    for (size_t i = 0; i < model->count; i++) {
        const lk_model_entry *e = &model->entry[i];
        if (!e->is_statistic && !e->tensor->requires_grad)
            continue;
        int64_t count = lk_count(e->tensor);
        optimizer->tensor[optimizer->segment_count] = e->tensor;
        optimizer->segment[optimizer->segment_count++] =
            segment_for(&optimizer->options, e, length);
        length += lk_round_up(count + e->is_statistic, LK_SEGMENT_ALIGNMENT);
    }
    if (optimizer->segment_count == 0)
        return lk_fail(LK_BAD_INPUT, "all of the model's parameters are frozen"), -1;
    return length;
}

static lk_status move_into_buffers(lk_optimizer *optimizer, lk_tensor *tensor, lk_segment segment) {
    lk_tensor *values = lk_strided(optimizer->weights, tensor->shape, NULL, segment.offset);
    LK_TRY(lk_copy(values, tensor));
    lk_storage *old = tensor->storage;
    tensor->storage = values->storage;
    values->storage = old;
    tensor->offset = values->offset;
    memcpy(tensor->stride, values->stride, sizeof tensor->stride);
    lk_free(values);
    lk_storage_trim(optimizer->device); /* or the cache would keep a second copy of the model */

    lk_shape shape = segment.is_statistic ? LK_SHAPE(segment.count + 1) : tensor->shape;
    lk_tensor *gradient = lk_strided(optimizer->gradients, shape, NULL, segment.offset);
    lk_hold(segment.is_statistic ? &tensor->observed : &tensor->grad, gradient);
    tensor->has_grad = false;
    return gradient ? LK_OK : lk_error_status();
}

/* Muon needs a matrix's state on one rank, so a bound within one moves to its nearer end. */
static int64_t outside_matrices(const lk_optimizer *optimizer, int64_t bound) {
    for (int64_t i = 0; i < optimizer->segment_count; i++) {
        lk_segment segment = optimizer->segment[i];
        int64_t end = segment.offset + lk_round_up(segment.count, LK_SEGMENT_ALIGNMENT);
        if (segment.is_matrix && segment.offset < bound && bound < end)
            return bound - segment.offset < end - bound ? segment.offset : end;
    }
    return bound;
}

static bool has_first(const lk_optimizer_options *o) {
    return o->kind >= LK_ADAM || o->momentum > 0;
}

static bool has_second(const lk_optimizer_options *o) {
    return o->kind != LK_SGD;
}

static lk_status make_state(lk_optimizer *optimizer, int64_t length) {
    const lk_optimizer_options *o = &optimizer->options;
    if (!(optimizer->shard_bounds = lk_allocate((size_t)optimizer->ranks + 1, sizeof(size_t))))
        return LK_OUT_OF_MEMORY;
    for (int rank = 0; rank <= optimizer->ranks; rank++) {
        int64_t bound =
            length / LK_SEGMENT_ALIGNMENT * rank / optimizer->ranks * LK_SEGMENT_ALIGNMENT;
        bound = o->shard ? outside_matrices(optimizer, bound) : bound;
        optimizer->shard_bounds[rank] = (size_t)bound * sizeof(float);
    }
    const size_t *own = optimizer->shard_bounds + lk_comm_rank(o->comm);
    optimizer->begin = o->shard ? (int64_t)(own[0] / sizeof(float)) : 0;
    optimizer->end = o->shard ? (int64_t)(own[1] / sizeof(float)) : length;

    lk_device *device = optimizer->device;
    lk_shape shape = LK_SHAPE(optimizer->end - optimizer->begin);
    optimizer->first = has_first(o) ? lk_new_lasting_zeros(device, shape, LK_F32) : LK_NONE;
    optimizer->second = has_second(o) ? lk_new_lasting_zeros(device, shape, LK_F32) : LK_NONE;
    optimizer->average = o->ema_decay > 0 ? lk_new_lasting_zeros(device, shape, LK_F32) : LK_NONE;
    optimizer->own_weights = lk_strided(optimizer->weights, shape, NULL, optimizer->begin);

    int64_t count = optimizer->segment_count;
    optimizer->table = lk_new_from_host(device, LK_SHAPE(count * (int64_t)sizeof(lk_segment)),
                                        LK_U8, optimizer->segment);
    optimizer->plans = lk_new_lasting_zeros(
        device, LK_SHAPE(count * (int64_t)(sizeof(lk_segment_plan) / sizeof(float))), LK_F32);
    optimizer->steps = lk_new_lasting_zeros(device, LK_SHAPE(count), LK_I64);
    optimizer->report = lk_new_lasting_zeros(device, LK_SHAPE(LK_REPORT_SLOTS), LK_F32);

    lk_shape control = LK_SHAPE(LK_REQUESTS + count);
    optimizer->control = lk_allocate((size_t)control.size[0], sizeof(float));
    optimizer->control_on_device = lk_allocate((size_t)control.size[0], sizeof(float));
    optimizer->control_tensor = lk_new_lasting_zeros(device, control, LK_F32);
    optimizer->header_control = lk_strided(optimizer->gradients, control, NULL, LK_HEADER_STOP);
    optimizer->header_targets =
        lk_strided(optimizer->gradients, LK_SCALAR, NULL, LK_HEADER_TARGETS);
    bool complete = optimizer->first && optimizer->second && optimizer->table && optimizer->plans &&
                    optimizer->steps && optimizer->report && optimizer->control &&
                    optimizer->control_on_device && optimizer->control_tensor &&
                    optimizer->header_control && optimizer->header_targets && optimizer->average &&
                    optimizer->own_weights;
    return complete ? LK_OK : lk_error_status();
}

/* Enough buckets that only a small last one is exposed, but none so small that latency rules. */
static size_t automatic_bucket_bytes(size_t total) {
    return (size_t)lk_min64(lk_max64((int64_t)total / 16, 64 << 10), 25 << 20);
}

static lk_status make_reducer(lk_optimizer *optimizer) {
    size_t count = (size_t)optimizer->segment_count, *cuts = lk_allocate(count, sizeof *cuts);
    if (!cuts || !(optimizer->unfinished = lk_allocate(count + 1, sizeof(int)))) {
        free(cuts);
        return LK_OUT_OF_MEMORY;
    }
    for (size_t i = 0; i < count; i++)
        cuts[i] = (size_t)optimizer->segment[i].offset * sizeof(float);
    lk_span span = lk_span_of(optimizer->gradients);
    size_t asked = (size_t)optimizer->options.bucket_bytes;
    lk_status status =
        lk_reducer_init(&optimizer->reducer, optimizer->options.comm, optimizer->transport, span,
                        cuts, count, asked ? asked : automatic_bucket_bytes(span.bytes));
    free(cuts);
    return status;
}

lk_optimizer_memory lk_optimizer_memory_for(const lk_model *model, const lk_optimizer_options *o) {
    lk_optimizer_memory memory = {0};
    for (const lk_model_entry *e = model->entry; e < model->entry + model->count; e++) {
        double bytes = (double)lk_count(e->tensor) * sizeof(float);
        memory.weights += bytes;
        memory.gradients += e->is_statistic || e->tensor->requires_grad ? bytes : 0;
    }
    memory.state = memory.gradients * (has_first(o) + has_second(o) + (o->ema_decay > 0));
    memory.state /= o->shard ? lk_comm_size(o->comm) : 1;
    return memory;
}

/* The host promises memory that it does not have, and kills the process once that is used. */
static lk_status check_fits(const lk_model *model, const lk_optimizer_options *o) {
    lk_optimizer_memory memory = lk_optimizer_memory_for(model, o);
    double needed = memory.weights + memory.gradients + memory.state;
    double most = lk_host_memory(lk_comm_local_size(o->comm));
    if (!model->entry[0].tensor->device->backend->host_memory || needed <= most)
        return LK_OK;
    return lk_fail(LK_BAD_INPUT,
                   "the model is too large to train: its weights, gradients and optimizer state "
                   "need %s of memory, and each of this node's ranks can have %s",
                   lk_amount_text(needed, "B").text, lk_amount_text(most, "B").text);
}

static lk_status build(lk_optimizer *optimizer) {
    int64_t length = lay_out(optimizer);
    if (length < 0)
        return lk_error_status();
    optimizer->weights = lk_new_lasting_zeros(optimizer->device, LK_SHAPE(length), LK_F32);
    optimizer->gradients = lk_new_lasting_zeros(optimizer->device, LK_SHAPE(length), LK_F32);
    for (int64_t i = 0; i < optimizer->segment_count; i++)
        LK_TRY(move_into_buffers(optimizer, optimizer->tensor[i], optimizer->segment[i]));
    LK_TRY(make_state(optimizer, length));
    if (optimizer->options.kind == LK_MUON && !(optimizer->muon = lk_muon_new(optimizer)))
        return lk_error_status();
    return make_reducer(optimizer);
}

static lk_status start_from_rank_zero(lk_optimizer *optimizer) {
    lk_comm *comm = optimizer->options.comm;
    LK_TRY(lk_broadcast(comm, optimizer->weights, 0));
    for (size_t i = 0; i < optimizer->model->count; i++) {
        lk_tensor *frozen = optimizer->model->entry[i].tensor;
        if (frozen->storage != optimizer->weights->storage)
            LK_TRY(lk_broadcast(comm, frozen, 0));
    }
    return optimizer->average == LK_NONE ? LK_OK
                                         : lk_copy(optimizer->average, optimizer->own_weights);
}

static lk_status set_up(lk_optimizer *optimizer, lk_model *model) {
    lk_comm *comm = optimizer->options.comm;
    lk_status status = check_model(model);
    status = status != LK_OK ? status : check_fits(model, &optimizer->options);
    if (lk_reducers_under_way(comm))
        status = lk_fail(LK_BAD_INPUT, "lk_optimizer_new: another optimizer's gradients are on "
                                       "their way; call lk_optimizer_step on it first");
    LK_TRY(lk_comm_agree(comm, status != LK_OK ? status : check_options(&optimizer->options)));
    optimizer->model = model;
    optimizer->device = model->entry[0].tensor->device;
    optimizer->ranks = lk_comm_size(comm);
    LK_TRY(check_same_on_all_ranks(optimizer));
    if (!(optimizer->transport = lk_transport_for(comm, optimizer->device)))
        return lk_error_status();
    LK_TRY(lk_pool_enter(&optimizer->pool));
    status = build(optimizer);
    lk_pool_leave();
    LK_TRY(lk_comm_agree(comm, status));
    model->in_optimizer = true;
    return start_from_rank_zero(optimizer);
}

lk_optimizer *lk_optimizer_new(lk_model *model, const lk_optimizer_options *options) {
    lk_optimizer *optimizer = lk_allocate(1, sizeof *optimizer);
    if (!optimizer)
        return NULL;
    lk_optimizer_options *o = &optimizer->options;
    *o = LK_OPTIMIZER_OPTIONS(LK_ADAM);
    lk_status status = lk_read_options("lk_optimizer_new", o, sizeof *o, options);
    if (!o->comm)
        o->comm = optimizer->own_comm = lk_comm_self();
    if (status == LK_OK && o->comm && set_up(optimizer, model) == LK_OK)
        return optimizer;
    lk_optimizer_free(optimizer);
    return NULL;
}

void lk_optimizer_free(lk_optimizer *optimizer) {
    if (!optimizer)
        return;
    if (optimizer->model)
        optimizer->model->in_optimizer = false;
    if (lk_hooks()->overlap_context == optimizer->transport)
        lk_hooks()->overlap = NULL;
    for (int64_t i = 0; i < optimizer->segment_count; i++)
        lk_hold(&optimizer->tensor[i]->observed, NULL);
    if (optimizer->reducer.started > 0 || optimizer->cut_short) { /* MPI may still use them */
        lk_retain(optimizer->gradients)->storage->sealed = NULL;
        lk_retain(optimizer->weights);
    } else {
        lk_exact_sum_free(optimizer->exact);
    }
    lk_muon_free(optimizer->muon);
    lk_reducer_destroy(&optimizer->reducer);
    lk_pool_clear(&optimizer->pool);
    if (optimizer->own_comm)
        lk_comm_free(optimizer->own_comm);
    free(optimizer->segment);
    free(optimizer->tensor);
    free(optimizer->shard_bounds);
    free(optimizer->control);
    free(optimizer->control_on_device);
    free(optimizer->unfinished);
    free(optimizer);
}

/* The part of a segment that lies in elements [begin, end) of the layout. */
static int64_t overlap(lk_segment segment, int64_t begin, int64_t end, int64_t *first) {
    *first = lk_max64(segment.offset, begin);
    return lk_max64(lk_min64(segment.offset + segment.count, end) - *first, 0);
}

static lk_status copy_own_part(lk_optimizer *optimizer, lk_tensor *state, lk_segment segment,
                               float *values, lk_direction direction) {
    int64_t first, count = overlap(segment, optimizer->begin, optimizer->end, &first);
    if (count == 0)
        return LK_OK;
    lk_tensor *part = lk_strided(state, LK_SHAPE(count), NULL, first - optimizer->begin);
    values += first - segment.offset;
    lk_status status =
        direction == LK_TO_HOST ? lk_read(part, LK_F32, values) : lk_write(part, LK_F32, values);
    lk_free(part);
    return status;
}

lk_status lk_optimizer_read_state(lk_optimizer *optimizer, lk_tensor *state, int64_t index,
                                  float *values) {
    lk_comm *comm = optimizer->options.comm;
    lk_segment segment = optimizer->segment[index];
    if (!optimizer->options.shard)
        return lk_comm_rank(comm) ? LK_OK
                                  : copy_own_part(optimizer, state, segment, values, LK_TO_HOST);
    lk_status status = copy_own_part(optimizer, state, segment, values, LK_TO_HOST);
    for (int rank = 1; rank < optimizer->ranks; rank++) {
        const size_t *bounds = optimizer->shard_bounds + rank;
        int64_t first, count = overlap(segment, (int64_t)(bounds[0] / sizeof(float)),
                                       (int64_t)(bounds[1] / sizeof(float)), &first);
        if (count > 0)
            LK_TRY(lk_comm_broadcast(comm, "gathering the optimizer's state",
                                     values + (first - segment.offset),
                                     (size_t)count * sizeof(float), rank));
    }
    return status;
}

lk_status lk_optimizer_write_state(lk_optimizer *optimizer, lk_tensor *state, int64_t index,
                                   const float *values) {
    return copy_own_part(optimizer, state, optimizer->segment[index], (float *)values,
                         LK_TO_DEVICE);
}
