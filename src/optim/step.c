/* One optimizer step: backward passes, the sum over ranks, and the update. Each pass
 * differentiates the sum over its targets and counts them in the gradient buffer's header; the
 * update divides by the global count. So parts of any size weigh exactly what they should. */
#include "src/core/writes.h"
#include "src/graph/walk.h"
#include "src/optim/optimizer.h"
#include "src/parallel/parallel.h"

static void overlap_kernel(void *transport, bool before) {
    if (before)
        lk_transport_begin_kernel(transport);
    else
        lk_transport_end_kernel(transport);
}

void lk_optimizer_begin_pass(lk_optimizer *optimizer, bool last) {
    optimizer->weighted = true;
    optimizer->overlapping = last;
}

static lk_status start_buckets(void *context, int64_t buckets, lk_tensor *const *tensors) {
    (void)tensors;
    lk_optimizer *optimizer = context;
    if (!optimizer->overlapping || !lk_reducer_is_alone(&optimizer->reducer))
        return LK_OK;
    lk_hooks()->overlap = overlap_kernel;
    lk_hooks()->overlap_context = optimizer->transport;
    return lk_reducer_start(&optimizer->reducer, (int)buckets);
}

/* The last bucket holds the header, which is complete only in lk_optimizer_reduce. */
static lk_status start_ready_buckets(lk_optimizer *optimizer) {
    int before = optimizer->ready;
    while (optimizer->ready < optimizer->reducer.count - 1 &&
           optimizer->unfinished[optimizer->ready] == 0)
        optimizer->ready++;
    if (optimizer->ready == before)
        return LK_OK;
    return lk_collective_call(lk_transport_call(optimizer->transport, LK_BESIDE_KERNELS),
                              "all-reduce", start_buckets, optimizer, optimizer->ready, 0, NULL);
}

static void count_unfinished(lk_optimizer *optimizer, const lk_tensor *variable, int change) {
    const lk_tensor *grad = variable->grad;
    if (grad && grad->storage == optimizer->gradients->storage)
        optimizer->unfinished[lk_reducer_bucket_at(&optimizer->reducer,
                                                   (size_t)grad->offset * sizeof(float))] += change;
}

static lk_status backward_begins(void *context, lk_tensor *const *variables, size_t count) {
    lk_optimizer *optimizer = context;
    optimizer->ready = 0;
    memset(optimizer->unfinished, 0, (size_t)optimizer->reducer.count * sizeof(int));
    for (size_t i = 0; i < count; i++)
        count_unfinished(optimizer, variables[i], 1);
    return start_ready_buckets(optimizer);
}

static lk_status variable_finished(void *optimizer, lk_tensor *variable) {
    count_unfinished(optimizer, variable, -1);
    return start_ready_buckets(optimizer);
}

lk_status lk_loss_total(lk_tensor *loss, int64_t rows, lk_tensor **total, lk_tensor **targets) {
    LK_TRY(lk_check_values(loss));
    if (lk_count(loss) != 1 || !lk_dtype_is_float(loss->dtype) || rows < 0)
        return lk_fail(
            LK_BAD_INPUT, "a loss is one float, over 0 or more rows; not %s %s over %lld",
            lk_dtype_name(loss->dtype), lk_shape_text(loss->shape).text, (long long)rows);
    *total = lk_new(loss->device, LK_SCALAR, LK_F32);
    *targets = loss->targets ? lk_packed(lk_packed_as(loss->targets, LK_SCALAR), LK_F32)
                             : lk_full_on(loss->device, LK_SCALAR, LK_F32, (double)rows);
    if (rows == 0) /* a mean over no rows may well be NaN */
        return *targets ? lk_fill(*total, 0) : lk_error_status();
    return lk_map((lk_map_params){.formula = LK_FORMULA_mul, .compute = LK_F32}, *total,
                  lk_packed_as(loss, LK_SCALAR), *targets, LK_NONE);
}

static lk_status differentiate(lk_optimizer *optimizer, lk_tensor *loss, int64_t rows) {
    lk_tensor *total, *targets;
    LK_TRY(lk_loss_total(loss, rows, &total, &targets));
    LK_TRY(
        lk_accumulate(lk_strided(optimizer->gradients, LK_SCALAR, NULL, LK_HEADER_LOSS), total, 1));
    LK_TRY(lk_accumulate(optimizer->header_targets, targets, 1));
    if (!loss->requires_grad && rows > 0)
        return lk_fail(LK_BAD_INPUT,
                       "the loss has no gradient, so it would train nothing: it uses only frozen "
                       "weights or none, or reaches them through lk_detach, lk_no_grad_begin or "
                       "an op such as lk_argmax");
    if (!loss->requires_grad)
        return LK_OK;
    lk_backward_observer observer = {backward_begins, variable_finished, optimizer};
    bool overlaps = optimizer->ranks > 1 && !optimizer->exact;
    return lk_backward_observed(loss, lk_packed_as(targets, loss->shape), LK_BACKWARD_RELEASE,
                                overlaps ? &observer : NULL);
}

lk_status lk_optimizer_differentiate(lk_optimizer *optimizer, lk_tensor *loss, int64_t rows) {
    lk_scope scope;
    lk_scope_open(&scope);
    lk_status status = differentiate(optimizer, loss, rows);
    lk_scope_close(&scope, NULL);
    return status;
}

lk_status lk_optimizer_backward(lk_optimizer *optimizer, lk_tensor *loss, int64_t rows, bool last) {
    if (!optimizer)
        return lk_null_argument();
    if (optimizer->overlapping)
        return lk_fail(LK_BAD_INPUT, "lk_optimizer_backward: the step's last micro-batch has "
                                     "already been given; call lk_optimizer_step");
    if (lk_is_eval())
        return lk_fail(LK_BAD_INPUT, "lk_optimizer_backward: called in evaluation mode");
    if (!last || optimizer->ranks > 1)
        lk_warn_unless_one_mean(optimizer, loss);
    lk_optimizer_begin_pass(optimizer, last);
    lk_status status = lk_optimizer_differentiate(optimizer, loss, rows);
    if (optimizer->reducer.started > 0)
        optimizer->gradients->storage->sealed =
            "the gradients have been on their way to the other ranks since lk_optimizer_backward "
            "was told `last`; pass false there, or call lk_optimizer_step first";
    return status;
}

/* Brings control_tensor up to date. It seldom changes, so a steady step uploads nothing. */
static lk_status send_control(lk_optimizer *optimizer, bool *any_used) {
    size_t bytes = (size_t)lk_count(optimizer->control_tensor) * sizeof(float);
    *any_used = false;
    for (int64_t i = 0; i < optimizer->segment_count; i++) {
        *any_used |= optimizer->tensor[i]->has_grad;
        optimizer->control[LK_REQUESTS + i] = optimizer->tensor[i]->has_grad;
        optimizer->tensor[i]->has_grad = false;
    }
    if (memcmp(optimizer->control, optimizer->control_on_device, bytes) == 0)
        return LK_OK;
    memcpy(optimizer->control_on_device, optimizer->control, bytes);
    return lk_write(optimizer->control_tensor, LK_F32, optimizer->control);
}

static lk_status exchanged(lk_optimizer *optimizer, lk_status status) {
    optimizer->cut_short |= status != LK_OK && optimizer->ranks > 1;
    return status;
}

static lk_status reduce(lk_optimizer *optimizer) {
    bool any_used, weighted = optimizer->weighted;
    optimizer->weighted = optimizer->overlapping = false;
    optimizer->gradients->storage->sealed = NULL;
    lk_hooks()->overlap = NULL;
    LK_TRY(send_control(optimizer, &any_used));
    if (optimizer->exact)
        LK_TRY(lk_exact_sum_finish(optimizer->exact));
    else if (!weighted && any_used)
        LK_TRY(lk_fill(optimizer->header_targets, 1));
    LK_TRY(lk_copy(optimizer->header_control, optimizer->control_tensor));
    if (optimizer->ranks == 1)
        return LK_OK;
    if (!optimizer->exact)
        return lk_reducer_finish(&optimizer->reducer);
    /* Small whole numbers, so any order of adding gives the same bits. */
    LK_TRY(lk_transport_sum(optimizer->transport, "the exchange of requests",
                            lk_span_of(optimizer->header_control), LK_F32));
    return lk_transport_join(optimizer->transport);
}

lk_status lk_optimizer_reduce(lk_optimizer *optimizer) {
    return exchanged(optimizer, reduce(optimizer));
}

static lk_status share_weights(lk_optimizer *optimizer) {
    if (!optimizer->options.shard || optimizer->ranks == 1)
        return LK_OK;
    lk_status status =
        lk_transport_gather_all(optimizer->transport, "the exchange of updated weights",
                                lk_span_of(optimizer->weights), optimizer->shard_bounds);
    return exchanged(optimizer, status != LK_OK ? status : lk_transport_join(optimizer->transport));
}

lk_status lk_optimizer_update(lk_optimizer *optimizer, double lr) {
    const lk_optimizer_options *o = &optimizer->options;
    lk_update_params params = {.begin = optimizer->begin, .end = optimizer->end};
    params.rule = (lk_update_rule){.kind = o->kind == LK_MUON ? LK_ADAMW : o->kind,
                                   .lr = lr,
                                   .momentum = o->momentum,
                                   .epsilon = o->epsilon,
                                   .weight_decay = o->weight_decay,
                                   .rate1 = 1 - o->beta1,
                                   .rate2 = 1 - o->beta2,
                                   .clip_norm = o->clip_norm,
                                   .clip_min = o->clip_min,
                                   .clip_max = o->clip_max};
    LK_TRY(lk_begin_write("lk_optimizer_step", optimizer->weights));
    LK_TRY(LK_LAUNCH(plan_update, &params, 3, optimizer->report, optimizer->plans, optimizer->steps,
                     optimizer->gradients, optimizer->table));
    LK_TRY(LK_LAUNCH(update, &params, 4, optimizer->weights, optimizer->gradients, optimizer->first,
                     optimizer->second, optimizer->plans, optimizer->table));
    LK_TRY(optimizer->muon ? lk_muon_apply(optimizer->muon) : LK_OK);
    if (optimizer->average != LK_NONE)
        LK_TRY(lk_map((lk_map_params){LK_FORMULA_towards, LK_F32, 1 - o->ema_decay, 0},
                      optimizer->average, optimizer->average, optimizer->own_weights, LK_NONE));
    return share_weights(optimizer);
}

/* A piece at a time, so that it needs no third copy of the model. */
static lk_status swap_values(lk_tensor *a, lk_tensor *b) {
    enum { PIECE = 1 << 22 };
    lk_tensor *spare = lk_new(a->device, LK_SHAPE(lk_min64(lk_count(a), PIECE)), LK_F32);
    for (int64_t first = 0; first < lk_count(a); first += PIECE) {
        lk_shape piece = LK_SHAPE(lk_min64(lk_count(a) - first, PIECE));
        lk_tensor *from_a = lk_strided(a, piece, NULL, first);
        lk_tensor *from_b = lk_strided(b, piece, NULL, first);
        lk_tensor *held = lk_strided(spare, piece, NULL, 0);
        LK_TRY(lk_copy(held, from_a));
        LK_TRY(lk_copy(from_a, from_b));
        LK_TRY(lk_copy(from_b, held));
    }
    return LK_OK;
}

lk_status lk_optimizer_swap_average(lk_optimizer *optimizer) {
    if (!optimizer)
        return lk_null_argument();
    if (optimizer->average == LK_NONE || optimizer->overlapping)
        return lk_fail(LK_BAD_INPUT, "lk_optimizer_swap_average: %s",
                       optimizer->overlapping ? "call lk_optimizer_step first"
                                              : "there is no average; see ema_decay");
    LK_TRY(lk_begin_write("lk_optimizer_swap_average", optimizer->weights));
    lk_scope scope;
    lk_scope_open(&scope);
    lk_status status = swap_values(optimizer->own_weights, optimizer->average);
    lk_scope_close(&scope, NULL);
    return status != LK_OK ? status : share_weights(optimizer);
}

lk_status lk_optimizer_step(lk_optimizer *optimizer, double lr) {
    if (!optimizer)
        return lk_null_argument();
    if (!(lr >= 0 && isfinite((float)lr)))
        return lk_fail(LK_BAD_INPUT, "lk_optimizer_step: %g is no learning rate", lr);
    LK_TRY(lk_optimizer_reduce(optimizer));
    return lk_optimizer_update(optimizer, lr);
}

lk_step_result lk_step_result_of(const float report[LK_REPORT_SLOTS]) {
    double targets = report[LK_HEADER_TARGETS];
    return (lk_step_result){.loss = targets == 0 ? 0 : report[LK_HEADER_LOSS] / targets,
                            .targets = targets,
                            .grad_norm = report[LK_REPORT_NORM],
                            .skipped = report[LK_REPORT_APPLIED] == 0};
}

const lk_step_result *lk_optimizer_result(lk_optimizer *optimizer) {
    if (!optimizer)
        return lk_null_argument(), NULL;
    float report[LK_REPORT_SLOTS];
    if (lk_read(optimizer->report, LK_F32, report) != LK_OK)
        return NULL;
    optimizer->result = lk_step_result_of(report);
    return &optimizer->result;
}
