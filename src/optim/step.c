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

void lk_overlap_kernels(const lk_optimizer *optimizer) {
    lk_hooks()->overlap = overlap_kernel;
    lk_hooks()->overlap_context = optimizer->transport;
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
    lk_overlap_kernels(optimizer);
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
        optimizer->unfinished[lk_reducer_bucket_at(
            &optimizer->reducer, (size_t)grad->offset * optimizer->element)] += change;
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

/* The sum that `loss` is the mean of, and the number of its terms. */
static lk_status loss_total(lk_tensor *loss, int64_t rows, lk_dtype dtype, lk_tensor **total,
                            lk_tensor **targets) {
    LK_TRY(lk_check_values(loss));
    if (lk_count(loss) != 1 || !lk_dtype_is_float(loss->dtype) || rows < 0)
        return lk_fail(
            LK_BAD_INPUT, "a loss is one float, over 0 or more rows; not %s %s over %lld",
            lk_dtype_name(loss->dtype), lk_shape_text(loss->shape).text, (long long)rows);
    *total = lk_new(loss->device, LK_SCALAR, dtype);
    *targets = loss->targets ? lk_packed(lk_packed_as(loss->targets, LK_SCALAR), dtype)
                             : lk_full_on(loss->device, LK_SCALAR, dtype, (double)rows);
    if (rows == 0) /* a mean over no rows may well be NaN */
        return *targets ? lk_fill(*total, 0) : lk_error_status();
    return lk_map((lk_map_params){.formula = LK_FORMULA_mul, .compute = dtype}, *total,
                  lk_packed_as(loss, LK_SCALAR), *targets, LK_NONE);
}

static lk_status differentiate(lk_optimizer *optimizer, lk_tensor *loss, int64_t rows) {
    lk_tensor *total = NULL, *targets = NULL;
    LK_TRY(loss_total(loss, rows, optimizer->dtype, &total, &targets));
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
    bool overlaps = optimizer->ranks > 1 && !optimizer->exact && !optimizer->divides_model;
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

static lk_span span_within(const lk_tensor *buffer, size_t offset, size_t bytes) {
    lk_span whole = lk_span_of(buffer);
    return (lk_span){whole.buffer, whole.offset + offset, bytes};
}

static lk_status share_gradients(const lk_optimizer *optimizer, const lk_team *team, int64_t begin,
                                 const size_t *bounds) {
    lk_span span =
        span_within(optimizer->gradients, (size_t)begin * optimizer->element, bounds[team->size]);
    LK_TRY(lk_team_gather(team, "the gradient gather", span, bounds));
    return lk_transport_join(optimizer->transport);
}

static lk_status sum_over_replicas(lk_optimizer *optimizer) {
    LK_TRY(lk_exact_sum_finish(optimizer->sum, optimizer->sum_begin, optimizer->sum_bounds));
    return share_gradients(optimizer, &optimizer->replicas, optimizer->sum_begin,
                           optimizer->sum_bounds);
}

static lk_status finish_exact_sum(lk_optimizer *optimizer) {
    lk_exact_sum *sum = optimizer->exact;
    if (optimizer->divides_model) /* rounds are left only if all ranks with rows have failed */
        LK_TRY(lk_exact_sum_advance(sum, lk_exact_sum_left(sum)));
    for (size_t i = 0; i < optimizer->reducer.division_count; i++)
        LK_TRY(lk_exact_sum_finish(sum,
                                   (int64_t)(optimizer->division[i].offset / optimizer->element),
                                   optimizer->division[i].bounds));
    LK_TRY(sum_over_replicas(optimizer));
    return optimizer->divides_model
               ? share_gradients(optimizer, &optimizer->sharers, 0, optimizer->front_bounds)
               : LK_OK;
}

static lk_status finish_sum(lk_optimizer *optimizer) {
    LK_TRY(lk_reducer_finish(&optimizer->reducer));
    if (!optimizer->sum)
        return LK_OK;
    lk_exact_sum_of_members(optimizer->sum);
    return sum_over_replicas(optimizer);
}

static lk_status reduce(lk_optimizer *optimizer) {
    bool any_used, weighted = optimizer->weighted;
    optimizer->weighted = optimizer->overlapping = false;
    optimizer->gradients->storage->sealed = NULL;
    lk_hooks()->overlap = NULL;
    LK_TRY(send_control(optimizer, &any_used));
    if (optimizer->exact)
        LK_TRY(finish_exact_sum(optimizer));
    else if (!weighted && any_used)
        LK_TRY(lk_fill(optimizer->header_targets, 1));
    LK_TRY(lk_copy(optimizer->header_control, optimizer->control_tensor));
    if (optimizer->ranks == 1)
        return LK_OK;
    if (!optimizer->exact)
        return finish_sum(optimizer);
    /* Small whole numbers, so any order of adding gives the same bits. */
    LK_TRY(lk_transport_sum(optimizer->transport, "the exchange of requests",
                            lk_span_of(optimizer->header_control), optimizer->dtype));
    return lk_transport_join(optimizer->transport);
}

lk_status lk_optimizer_reduce(lk_optimizer *optimizer) {
    return exchanged(optimizer, reduce(optimizer));
}

/* Starts to share the divided tensors that lie in bytes [begin, end) of whole weights. */
static lk_status share_weights(lk_optimizer *optimizer, size_t begin, size_t end) {
    for (size_t i = 0; i < optimizer->division_count; i++) {
        lk_division part = optimizer->division[i];
        if (part.offset >= begin && part.offset < end)
            LK_TRY(lk_team_gather(&optimizer->sharers, "the exchange of updated weights",
                                  span_within(optimizer->weights, part.offset, part.bytes),
                                  part.bounds));
    }
    return LK_OK;
}

static lk_status await_weights(lk_optimizer *optimizer, lk_status status) {
    if (optimizer->division_count == 0)
        return status;
    lk_hooks()->overlap = NULL;
    return exchanged(optimizer, status != LK_OK ? status : lk_transport_join(optimizer->transport));
}

typedef lk_status pair_function(const lk_optimizer *, lk_tensor *average, lk_tensor *weights);

/* On the weights that this rank updates and their average, in as few stretches as possible. */
static lk_status with_average(const lk_optimizer *optimizer, pair_function *function) {
    if (optimizer->average == LK_NONE)
        return LK_OK;
    lk_scope scope;
    lk_scope_open(&scope);
    lk_status status = LK_OK;
    int64_t begin = 0, shift = 0; /* in the state, and from there to the weights */
    for (int64_t i = 0; status == LK_OK && i <= optimizer->segment_count; i++) {
        const lk_segment *next = i < optimizer->segment_count ? &optimizer->segment[i] : NULL;
        if (next && next->offset - next->state_offset == shift)
            continue;
        lk_shape shape = LK_SHAPE((next ? next->state_offset : optimizer->state_length) - begin);
        status = function(optimizer, lk_strided(optimizer->average, shape, NULL, begin),
                          lk_strided(optimizer->weights, shape, NULL, begin + shift));
        begin += shape.size[0];
        shift = next ? next->offset - begin : 0;
    }
    lk_scope_close(&scope, NULL);
    return status;
}

static lk_status copy_values(const lk_optimizer *unused, lk_tensor *average, lk_tensor *weights) {
    (void)unused;
    return lk_copy(average, weights);
}

lk_status lk_optimizer_reset_average(lk_optimizer *optimizer) {
    return with_average(optimizer, copy_values);
}

static lk_status move_average(const lk_optimizer *optimizer, lk_tensor *average,
                              lk_tensor *weights) {
    return lk_map(
        (lk_map_params){LK_FORMULA_towards, optimizer->dtype, 1 - optimizer->options.ema_decay, 0},
        average, average, weights, LK_NONE);
}

/* Scattered gradients have one rank measure each piece, so the sum only moves the squares. */
static lk_status measure_gradients(lk_optimizer *optimizer) {
    LK_TRY(optimizer->scatters ? lk_fill(optimizer->squares, 0) : LK_OK);
    LK_TRY(LK_LAUNCH(sum_squares, LK_NO_PARAMS, 1, optimizer->squares, optimizer->gradients,
                     optimizer->pieces));
    if (!optimizer->scatters)
        return LK_OK;
    lk_status status = lk_transport_sum(optimizer->transport, "the gradient's norm",
                                        lk_span_of(optimizer->squares), optimizer->dtype);
    return exchanged(optimizer, status != LK_OK ? status : lk_transport_join(optimizer->transport));
}

static lk_status update_range(lk_optimizer *optimizer, lk_update_params params, size_t begin,
                              size_t end) {
    params.begin = (int64_t)(begin / optimizer->element);
    params.end = (int64_t)(end / optimizer->element);
    LK_TRY(LK_LAUNCH(update, &params, 4, optimizer->weights, optimizer->gradients, optimizer->first,
                     optimizer->second, optimizer->plans, optimizer->table));
    LK_TRY(optimizer->muon ? lk_muon_apply(optimizer->muon) : LK_OK);
    return share_weights(optimizer, begin, end);
}

/* Where ranks share their new weights, a bucket's travel while the next is updated. */
static lk_status update_all(lk_optimizer *optimizer, lk_update_params params) {
    const lk_reducer *reducer = &optimizer->reducer;
    if (optimizer->division_count == 0 || optimizer->muon)
        return update_range(optimizer, params, 0, (size_t)optimizer->length * optimizer->element);
    lk_overlap_kernels(optimizer);
    for (int bucket = reducer->count; bucket-- > 0;)
        LK_TRY(update_range(optimizer, params, reducer->begin[bucket],
                            lk_reducer_bucket_end(reducer, bucket)));
    return LK_OK;
}

lk_status lk_optimizer_update(lk_optimizer *optimizer, double lr) {
    const lk_optimizer_options *o = &optimizer->options;
    lk_update_params params = {.parameter_slots = optimizer->parameter_slots};
    params.rule = (lk_update_rule){.kind = o->kind >= LK_MUON ? LK_ADAMW : o->kind,
                                   .lr = lk_two_floats_of(lr),
                                   .momentum = lk_two_floats_of(o->momentum),
                                   .epsilon = lk_two_floats_of(o->epsilon),
                                   .weight_decay = lk_two_floats_of(o->weight_decay),
                                   .rate1 = lk_two_floats_of(1 - o->beta1),
                                   .rate2 = lk_two_floats_of(1 - o->beta2),
                                   .clip_norm = lk_two_floats_of(o->clip_norm),
                                   .clip_min = lk_two_floats_of(o->clip_min),
                                   .clip_max = lk_two_floats_of(o->clip_max)};
    LK_TRY(lk_begin_write("lk_optimizer_step", optimizer->weights));
    LK_TRY(measure_gradients(optimizer));
    LK_TRY(LK_LAUNCH(plan_update, &params, 3, optimizer->report, optimizer->plans, optimizer->steps,
                     optimizer->gradients, optimizer->squares, optimizer->table));
    if (optimizer->lbfgs)
        return lk_lbfgs_judge(optimizer->lbfgs);
    LK_TRY(await_weights(optimizer, update_all(optimizer, params)));
    return with_average(optimizer, move_average);
}

/* A piece at a time, so that it needs no third copy of the model. */
static lk_status swap_values(const lk_optimizer *optimizer, lk_tensor *a, lk_tensor *b) {
    enum { PIECE = 1 << 22 };
    lk_tensor *spare =
        lk_new(optimizer->device, LK_SHAPE(lk_min64(lk_count(a), PIECE)), optimizer->dtype);
    for (int64_t first = 0; first < lk_count(a); first += PIECE) {
        lk_shape piece = LK_SHAPE(lk_min64(lk_count(a) - first, PIECE));
        lk_tensor *from_a = lk_strided(a, piece, NULL, first);
        lk_tensor *from_b = lk_strided(b, piece, NULL, first);
        lk_tensor *held = lk_strided(spare, piece, NULL, 0);
        LK_TRY(lk_copy(held, from_a));
        LK_TRY(lk_copy(from_a, from_b));
        LK_TRY(lk_copy(from_b, held));
        lk_free(held);
    }
    lk_free(spare);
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
    LK_TRY(with_average(optimizer, swap_values));
    return await_weights(optimizer, share_weights(optimizer, 0, SIZE_MAX));
}

lk_status lk_optimizer_step(lk_optimizer *optimizer, double lr) {
    if (!optimizer)
        return lk_null_argument();
    if (!(lr >= 0 && isfinite((float)lr)))
        return lk_fail(LK_BAD_INPUT, "lk_optimizer_step: %g is no learning rate", lr);
    LK_TRY(lk_optimizer_reduce(optimizer));
    LK_TRY(lk_optimizer_update(optimizer, lr));
    return optimizer->lbfgs ? lk_lbfgs_try(optimizer->lbfgs, lr) : LK_OK;
}

lk_step_result lk_step_result_of(const double report[LK_REPORT_SLOTS]) {
    double targets = report[LK_HEADER_TARGETS];
    return (lk_step_result){.loss = targets == 0 ? 0 : report[LK_HEADER_LOSS] / targets,
                            .targets = targets,
                            .grad_norm = report[LK_REPORT_NORM],
                            .skipped = report[LK_REPORT_APPLIED] == 0};
}

const lk_step_result *lk_optimizer_result(lk_optimizer *optimizer) {
    if (!optimizer)
        return lk_null_argument(), NULL;
    double report[LK_REPORT_SLOTS];
    if (lk_read(optimizer->report, LK_F64, report) != LK_OK)
        return NULL;
    optimizer->result = lk_step_result_of(report);
    return &optimizer->result;
}
