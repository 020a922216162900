/* Makes an optimizer: lays the model out in flat buffers, and splits the state among the ranks. */
#include "src/optim/optimizer.h"

#include "lockstep/autograd.h"
#include "src/core/generate.h"
#include "src/core/host.h"
#include "src/core/launch.h"
#include "src/optim/gathering.h"
#include "src/parallel/parallel.h"

#include <stdio.h>
#include <stdlib.h>

static lk_status check_options(const lk_optimizer_options *o) {
    const struct {
        const char *name, *range;
        double value;
        bool valid;
    } checks[] = {
        {"kind", "an lk_optimizer_kind", o->kind, (unsigned)o->kind <= LK_LBFGS},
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
        {"lbfgs_history", "from 1 to 10000", (double)o->lbfgs_history,
         o->kind != LK_LBFGS || (o->lbfgs_history >= 1 && o->lbfgs_history <= 10000)},
        {"bucket_bytes", "at least 0", (double)o->bucket_bytes, o->bucket_bytes >= 0},
    };
    for (size_t i = 0; i < LK_LENGTH(checks); i++)
        if (!checks[i].valid)
            return lk_fail(LK_BAD_INPUT, "the optimizer's %s must be %s, not %g", checks[i].name,
                           checks[i].range, checks[i].value);
    return LK_OK;
}

/* A line search needs the loss's own gradient, and one function from step to step. */
static lk_status check_combination(const lk_model *model, const lk_optimizer_options *o) {
    if (o->bf16_exchange && model->dtype == LK_F64)
        return lk_fail(LK_BAD_INPUT, "a float64 model does not go with an exchange in bfloat16");
    if (o->kind != LK_LBFGS)
        return LK_OK;
    const char *other = o->shard || model->sharers > 0 ? "sharding"
                        : o->bf16_exchange             ? "an exchange in bfloat16"
                        : o->ema_decay > 0             ? "a moving average"
                        : o->clip_norm > 0 || isfinite(o->clip_min) || isfinite(o->clip_max)
                            ? "clipping"
                            : NULL;
    for (size_t i = 0; i < model->count; i++)
        other = model->entry[i].is_statistic ? "running statistics, such as batch norm's" : other;
    return other ? lk_fail(LK_BAD_INPUT, "L-BFGS does not go with %s", other) : LK_OK;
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
        fprintf(lines, "optimizer %d %g %g %g %g %g %g %g %g %lld %d %.17g %g %d %d %lld %d\n",
                o->kind, o->momentum, o->beta1, o->beta2, o->epsilon, o->weight_decay, o->clip_norm,
                o->clip_min, o->clip_max, (long long)o->bucket_bytes, o->shard, o->ema_decay,
                o->muon_lr_factor, o->muon_matches_adamw, o->bf16_exchange,
                (long long)o->lbfgs_history, optimizer->dtype);
        fclose(lines);
    }
    lk_status status = lk_comm_same(o->comm, "the model", text ? text : "");
    free(text);
    return status;
}

/* Of a tensor that lies whole in the buffers. */
static int64_t offset_of(const lk_optimizer *optimizer, const lk_share *share) {
    return optimizer->segment[share->segment].offset - share->first;
}

static lk_status move_into_buffers(lk_optimizer *optimizer, const lk_share *share) {
    lk_tensor *tensor = share->tensor;
    int64_t offset = offset_of(optimizer, share);
    lk_tensor *values = lk_strided(optimizer->weights, tensor->shape, NULL, offset);
    LK_TRY(lk_copy(values, tensor));
    LK_TRY(lk_move_handle(tensor, values));

    bool is_statistic = optimizer->segment[share->segment].is_statistic;
    lk_shape shape = is_statistic ? LK_SHAPE(lk_count(tensor) + 1) : tensor->shape;
    lk_tensor *gradient = lk_strided(optimizer->gradients, shape, NULL, offset);
    lk_hold(is_statistic ? &tensor->observed : &tensor->grad, gradient);
    tensor->has_grad = false;
    return gradient ? LK_OK : lk_error_status();
}

static lk_status make_room_for_part(lk_optimizer *optimizer, lk_share *share) {
    lk_shape shape = LK_SHAPE(share->count);
    share->values = share->segment < 0 ? lk_new(optimizer->device, shape, share->tensor->dtype)
                                       : lk_strided(optimizer->weights, shape, NULL,
                                                    optimizer->segment[share->segment].offset);
    return share->values ? LK_OK : lk_error_status();
}

static lk_tensor *new_stand_in(const lk_tensor *tensor, size_t index, bool gradient) {
    lk_tensor *stand_in = lk_new_planned(tensor->device, tensor->shape, tensor->dtype);
    if (stand_in)
        stand_in->storage->stand_in = lk_stand_in_for(index, gradient);
    return stand_in;
}

static lk_status keep_own_part(const lk_share *share, size_t index, lk_tensor *whole) {
    lk_tensor *tensor = share->tensor;
    LK_TRY(lk_copy(share->values, lk_strided(whole, share->values->shape, NULL, share->first)));
    if (share->segment >= 0) {
        lk_hold(&tensor->grad, new_stand_in(tensor, index, true));
        LK_TRY(lk_check_handle(tensor->grad));
    }
    tensor->has_grad = false;
    return lk_move_handle(tensor, new_stand_in(tensor, index, false));
}

/* Only rank 0 works out the values of a deferred tensor, since it is about to send them. */
static lk_status realize_for_broadcast(const lk_comm *comm, const lk_tensor *tensor) {
    return tensor->storage->deferred ? lk_realize(tensor, lk_comm_rank(comm) == 0) : LK_OK;
}

/* Collective. A deferred tensor gets its values only now, so one at a time is whole. */
static lk_status divide_tensor(lk_optimizer *optimizer, size_t index) {
    lk_comm *comm = optimizer->options.comm;
    const lk_share *share = &optimizer->share[index];
    lk_tensor *tensor = share->tensor;
    lk_status status = realize_for_broadcast(comm, tensor);
    lk_scope scope;
    lk_scope_open(&scope);
    lk_tensor *whole = status == LK_OK ? lk_packed(tensor, tensor->dtype) : NULL;
    status = lk_comm_agree(comm, whole ? LK_OK : lk_error_status());
    if (status == LK_OK)
        status = lk_broadcast(comm, whole, 0);
    if (status == LK_OK)
        status = lk_comm_agree(comm, keep_own_part(share, index, whole));
    lk_scope_close(&scope, NULL);
    lk_storage_trim(optimizer->device);
    lk_storage_trim(lk_cpu());
    return status;
}

static bool has_first(const lk_optimizer_options *o) {
    return (o->kind >= LK_ADAM && o->kind != LK_LBFGS) || o->momentum > 0;
}

static bool has_second(const lk_optimizer_options *o) {
    return o->kind != LK_SGD && o->kind != LK_LBFGS;
}

static lk_status make_state(lk_optimizer *optimizer) {
    const lk_optimizer_options *o = &optimizer->options;
    lk_device *device = optimizer->device;
    lk_shape shape = LK_SHAPE(optimizer->state_length);
    optimizer->first =
        has_first(o) ? lk_new_lasting_zeros(device, shape, optimizer->dtype) : LK_NONE;
    optimizer->second =
        has_second(o) ? lk_new_lasting_zeros(device, shape, optimizer->dtype) : LK_NONE;
    optimizer->average =
        o->ema_decay > 0 ? lk_new_lasting_zeros(device, shape, optimizer->dtype) : LK_NONE;

    int64_t count = optimizer->segment_count;
    optimizer->table = lk_new_from_host(device, LK_SHAPE(count * (int64_t)sizeof(lk_segment)),
                                        LK_U8, optimizer->segment);
    optimizer->plans =
        lk_new_lasting_zeros(device, LK_SHAPE(count * LK_PLAN_SLOTS), optimizer->dtype);
    optimizer->steps = lk_new_lasting_zeros(device, LK_SHAPE(count), LK_I64);
    optimizer->report = lk_new_lasting_zeros(device, LK_SHAPE(LK_REPORT_SLOTS), optimizer->dtype);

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
                    optimizer->header_control && optimizer->header_targets && optimizer->average;
    return complete ? LK_OK : lk_error_status();
}

/* Enough buckets that only a small last one is exposed, but none so small that latency rules. */
static size_t automatic_bucket_bytes(size_t total) {
    return (size_t)lk_min64(lk_max64((int64_t)total / 16, 64 << 10), 25 << 20);
}

/* It sums the tensors whose gradients lie whole in the buffer. */
static lk_status make_reducer(lk_optimizer *optimizer) {
    size_t most = (size_t)optimizer->segment_count, *cuts = lk_allocate(most, sizeof *cuts);
    optimizer->unfinished = lk_allocate(most + 1, sizeof(int));
    optimizer->division = lk_allocate(most, sizeof(lk_division));
    if (!cuts || !optimizer->unfinished || !optimizer->division) {
        free(cuts);
        return LK_OUT_OF_MEMORY;
    }
    size_t count = 0;
    for (size_t i = 0; i < optimizer->share_count; i++) {
        const lk_share *share = &optimizer->share[i];
        if (share->segment < 0 || share->values)
            continue;
        size_t offset = cuts[share->segment] =
            (size_t)offset_of(optimizer, share) * optimizer->element;
        count++;
        if (share->bounds)
            optimizer->division[optimizer->division_count++] =
                (lk_division){offset, share->bounds[optimizer->sharers.size], share->bounds};
    }
    lk_span span = lk_span_of(optimizer->gradients);
    if (optimizer->divides_model)
        span.bytes = (size_t)optimizer->front * optimizer->element;
    size_t asked = (size_t)optimizer->options.bucket_bytes;
    lk_status status = lk_reducer_init(&optimizer->reducer, optimizer->options.comm,
                                       optimizer->transport, span, optimizer->dtype, cuts, count,
                                       asked ? asked : automatic_bucket_bytes(span.bytes));
    optimizer->reducer.division = optimizer->division;
    optimizer->reducer.division_count = optimizer->scatters ? optimizer->division_count : 0;
    optimizer->reducer.narrow_from = (size_t)optimizer->narrow_from * optimizer->element;
    free(cuts);
    return status;
}

static lk_status make_sum(lk_optimizer *optimizer, int64_t begin) {
    int64_t end = optimizer->divides_model ? optimizer->length : optimizer->front;
    free(optimizer->sum_bounds);
    optimizer->sum_begin = begin;
    optimizer->sum_bounds = lk_even_bounds(optimizer, end - begin, optimizer->replicas.size);
    if (!optimizer->sum)
        optimizer->sum = lk_exact_sum_new(optimizer->replicas, optimizer->gradients);
    return optimizer->sum && optimizer->sum_bounds ? LK_OK : LK_OUT_OF_MEMORY;
}

lk_status lk_optimizer_make_exact(lk_optimizer *optimizer) {
    LK_TRY(make_sum(optimizer, 0));
    optimizer->exact = optimizer->sum;
    return LK_OK;
}

/* Unless sharding is asked for, they are the ranks of a node. */
static int count_sharers(const lk_model *model, const lk_optimizer_options *o) {
    if (model->sharers > 0 || o->shard)
        return model->sharers > 0 ? model->sharers : lk_comm_size(o->comm);
    if (o->kind == LK_LBFGS || !lk_update_is_worth_dividing(model))
        return 1;
    return lk_transport_node_ranks(lk_transport_for(o->comm, model->entry[0].tensor->device));
}

static void form_teams(lk_optimizer *optimizer) {
    const lk_comm *comm = optimizer->options.comm;
    int rank = lk_comm_rank(comm), ranks = optimizer->ranks;
    int sharers = count_sharers(optimizer->model, &optimizer->options);
    optimizer->divides_model = optimizer->model->sharers > 1;
    optimizer->sharers = (lk_team){optimizer->transport,  sharers,     rank % sharers,
                                   rank - rank % sharers, .stride = 1, sharers == ranks};
    if (!optimizer->divides_model && sharers > 1 && sharers < ranks)
        optimizer->sharers = (lk_team){optimizer->transport, sharers, lk_comm_local_rank(comm),
                                       lk_comm_node(comm, rank), .is_node = true};
    optimizer->scatters = sharers > 1 && !optimizer->sharers.is_node;
    int apart = optimizer->divides_model ? sharers : 1;
    optimizer->replicas = (lk_team){optimizer->transport, ranks / apart, rank / apart,
                                    rank % apart,         apart,         .is_everyone = apart == 1};
}

lk_optimizer_memory lk_optimizer_memory_for(const lk_model *model, const lk_optimizer_options *o) {
    int sharers = count_sharers(model, o);
    lk_optimizer_memory memory = {.is_divided = sharers > 1};
    for (const lk_model_entry *e = model->entry; e < model->entry + model->count; e++) {
        double whole = (double)lk_count(e->tensor) * (double)lk_element_size(e->tensor->dtype);
        double part = lk_is_worth_dividing(e) ? whole / sharers : whole;
        bool trained = e->is_statistic || e->tensor->requires_grad;
        memory.weights += model->sharers > 1 ? part : whole;
        memory.gradients += !trained ? 0 : model->sharers > 1 ? part : whole;
        memory.state += trained ? part * (has_first(o) + has_second(o) + (o->ema_decay > 0)) : 0;
        if (trained && o->kind == LK_LBFGS) /* the pairs, and five more vectors */
            memory.state +=
                (double)lk_count(e->tensor) * sizeof(double) * (2 * (double)o->lbfgs_history + 5);
    }
    return memory;
}

/* The host promises memory that it does not have, and kills the process once that is used. */
static lk_status check_fits(const lk_model *model, const lk_optimizer_options *o) {
    lk_optimizer_memory memory = lk_optimizer_memory_for(model, o);
    double needed = memory.weights + memory.gradients + memory.state;
    double most = lk_host_memory(lk_comm_local_size(o->comm));
    if (!model->entry[0].tensor->device->backend->host_memory || needed <= most)
        return LK_OK;
    lk_fail(LK_BAD_INPUT,
            "the model is too large to train: its weights, gradients and optimizer state "
            "need %s of memory, and each of this node's ranks can have %s",
            lk_amount_text(needed, "B").text, lk_amount_text(most, "B").text);
    return lk_model_too_large(model);
}

static lk_status build(lk_optimizer *optimizer) {
    form_teams(optimizer);
    LK_TRY(lk_lay_out(optimizer));
    lk_shape shape = LK_SHAPE(optimizer->length);
    optimizer->weights = lk_new_lasting_zeros(optimizer->device, shape, optimizer->dtype);
    optimizer->gradients = lk_new_lasting_zeros(optimizer->device, shape, optimizer->dtype);
    optimizer->front_bounds = lk_even_bounds(optimizer, optimizer->front, optimizer->sharers.size);
    if (!optimizer->weights || !optimizer->gradients || !optimizer->front_bounds)
        return lk_error_status();
    for (size_t i = 0; i < optimizer->share_count; i++) {
        lk_share *share = &optimizer->share[i];
        if (optimizer->divides_model && share->bounds)
            LK_TRY(make_room_for_part(optimizer, share));
        else if (share->segment >= 0)
            LK_TRY(move_into_buffers(optimizer, share));
    }
    LK_TRY(make_state(optimizer));
    if (optimizer->options.kind == LK_MUON && !(optimizer->muon = lk_muon_new(optimizer)))
        return lk_error_status();
    if (optimizer->options.kind == LK_LBFGS && !(optimizer->lbfgs = lk_lbfgs_new(optimizer)))
        return lk_error_status();
    if (optimizer->divides_model && optimizer->replicas.size > 1)
        LK_TRY(make_sum(optimizer, optimizer->front));
    return make_reducer(optimizer);
}

static lk_status start_from_rank_zero(lk_optimizer *optimizer) {
    lk_comm *comm = optimizer->options.comm;
    lk_shape shared = LK_SHAPE(optimizer->divides_model ? optimizer->front : optimizer->length);
    lk_tensor *weights = lk_strided(optimizer->weights, shared, NULL, 0);
    lk_status status = lk_broadcast(comm, weights, 0);
    lk_free(weights);
    LK_TRY(status);
    for (size_t i = 0; i < optimizer->share_count; i++) {
        const lk_share *share = &optimizer->share[i];
        if (share->values) {
            LK_TRY(divide_tensor(optimizer, i));
        } else if (share->segment < 0) {
            LK_TRY(lk_comm_agree(comm, realize_for_broadcast(comm, share->tensor)));
            LK_TRY(lk_broadcast(comm, share->tensor, 0));
        }
    }
    return lk_optimizer_reset_average(optimizer);
}

static lk_status set_up(lk_optimizer *optimizer, lk_model *model) {
    lk_comm *comm = optimizer->options.comm;
    lk_status status = check_model(model);
    status = status != LK_OK ? status : check_combination(model, &optimizer->options);
    if (lk_reducers_under_way(comm))
        status = lk_fail(LK_BAD_INPUT, "lk_optimizer_new: another optimizer's gradients are on "
                                       "their way; call lk_optimizer_step on it first");
    LK_TRY(lk_comm_agree(comm, status != LK_OK ? status : check_options(&optimizer->options)));
    optimizer->model = model;
    optimizer->device = model->entry[0].tensor->device;
    optimizer->ranks = lk_comm_size(comm);
    optimizer->dtype = model->dtype;
    optimizer->element = lk_element_size(model->dtype);
    LK_TRY(check_same_on_all_ranks(optimizer));
    if (!(optimizer->transport = lk_transport_for(comm, optimizer->device)))
        return lk_error_status();
    LK_TRY(lk_comm_agree(comm, check_fits(model, &optimizer->options)));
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
    bool under_way = optimizer->reducer.started > 0 || optimizer->cut_short;
    if (under_way) { /* MPI may still use them */
        lk_retain(optimizer->gradients)->storage->sealed = NULL;
        lk_retain(optimizer->weights);
    } else {
        lk_exact_sum_free(optimizer->sum);
        free(optimizer->sum_bounds);
        free(optimizer->front_bounds);
    }
    lk_muon_free(optimizer->muon);
    lk_lbfgs_free(optimizer->lbfgs);
    lk_reducer_destroy(&optimizer->reducer);
    lk_pool_clear(&optimizer->pool);
    if (optimizer->own_comm)
        lk_comm_free(optimizer->own_comm);
    free(optimizer->segment);
    free(optimizer->tensor);
    for (size_t i = 0; i < optimizer->share_count && !under_way; i++)
        free(optimizer->share[i].bounds);
    free(optimizer->share);
    free(optimizer->division);
    free(optimizer->control);
    free(optimizer->control_on_device);
    free(optimizer->unfinished);
    free(optimizer);
}
