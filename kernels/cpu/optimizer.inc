/* The optimizer's kernels for one type of buffer. */
#include "kernels/math/update.inc"

static real TYPED(sum_of_squares)(const real *values, int64_t count) {
    real lanes[LK_SEGMENT_ALIGNMENT] = {0}, total = 0;
    for (int64_t i = 0; i < count; i += LK_SEGMENT_ALIGNMENT)
        for (int lane = 0; lane < LK_SEGMENT_ALIGNMENT; lane++)
            lanes[lane] += values[i + lane] * values[i + lane];
#pragma omp simd reduction(+ : total)
    for (int lane = 0; lane < LK_SEGMENT_ALIGNMENT; lane++)
        total += lanes[lane];
    return total;
}

/* A run of pieces of one length is taken for a tensor. */
static void TYPED(measure_shares)(void *context, int64_t begin, int64_t end) {
    const job *j = context;
    real *squares = lk_address(&j->call->arg[0]);
    const real *gradients = j->gradients;
    const lk_norm_piece *pieces = lk_address(&j->call->arg[2]);
    int64_t count = j->call->arg[2].shape[0];
    for (lk_span run = {0, 0}; run.first < count; run = (lk_span){run.first + run.count, 0}) {
        while (run.first + run.count < count &&
               pieces[run.first + run.count].count == pieces[run.first].count)
            run.count++;
        lk_span own = lk_shares_of(run, 1, begin, end, j->shares);
        for (const lk_norm_piece *p = pieces + own.first; p < pieces + own.first + own.count; p++)
            squares[p->slot] = TYPED(sum_of_squares)(gradients + p->offset, p->count);
    }
}

static lk_fault TYPED(plan_update)(const lk_call *call) {
    const lk_update_params *params = call->params;
    lk_update_rule rule = params->rule;
    job j = job_for(call, &call->arg[3]);
    const real *slots = lk_address(&call->arg[4]);
    double squares[2] = {0};
    for (int64_t slot = 0; slot < params->parameter_slots; slot++)
        squares[0] += slots[slot];
    for (int64_t slot = params->parameter_slots; slot < call->arg[4].shape[0]; slot++)
        squares[1] += slots[slot];

    const real *header = j.gradients;
    TYPED(lk_step_report)
    step = TYPED(lk_report_step)(rule, (real)squares[0], (real)squares[1], header[LK_HEADER_LOSS],
                                 header[LK_HEADER_TARGETS], header[LK_HEADER_FAILED]);
    real *report = memcpy(lk_address(&call->arg[0]), header, LK_HEADER_SLOTS * sizeof(real));
    report[LK_REPORT_NORM] = step.norm;
    report[LK_REPORT_SCALE] = step.scale;
    report[LK_REPORT_APPLIED] = (real)step.applied;

    TYPED(lk_segment_plan) *plans = lk_address(&call->arg[1]);
    int64_t *steps = lk_address(&call->arg[2]);
    for (int64_t s = 0; s < j.segment_count; s++) {
        lk_segment segment = j.segments[s];
        real used =
            header[segment.is_statistic ? segment.offset + segment.count : LK_HEADER_SLOTS + s];
        plans[s] = TYPED(lk_plan_segment)(rule, step, segment, used, steps[s]);
        steps[s] += plans[s].active != 0;
    }
    return NULL;
}

typedef struct {
    real *weights, *gradients, *first, *second;
    int64_t count;
} TYPED(stretch);

/* Inlined with constant choices, so that each loop is straight vector code. */
LK_FUNCTION void TYPED(update_as)(int kind, bool has_first, segment_role role, lk_update_rule rule,
                                  TYPED(lk_segment_plan) plan, TYPED(stretch) s) {
    rule.kind = kind;
    plan.is_statistic = role == STATISTIC;
    plan.is_matrix = role == MATRIX;
#pragma omp simd
    for (int64_t i = 0; i < s.count; i++) {
        real weight = s.weights[i], first = has_first ? s.first[i] : 0;
        real second = kind != LK_RULE_SGD ? s.second[i] : 0;
        TYPED(lk_update_element)(rule, plan, s.gradients[i], &weight, &first, &second);
        s.weights[i] = weight;
        s.gradients[i] = 0;
        if (has_first)
            s.first[i] = first;
        if (kind != LK_RULE_SGD)
            s.second[i] = second;
    }
}

static void TYPED(update_stretch)(lk_update_rule rule, TYPED(lk_segment_plan) plan,
                                  TYPED(stretch) s) {
    if (plan.is_statistic != 0)
        TYPED(update_as)(LK_RULE_SGD, false, STATISTIC, rule, plan, s);
    else if (plan.is_matrix != 0)
        TYPED(update_as)(LK_RULE_ADAMW, true, MATRIX, rule, plan, s);
    else if (rule.kind == LK_RULE_ADAM)
        TYPED(update_as)(LK_RULE_ADAM, true, PARAMETER, rule, plan, s);
    else if (rule.kind == LK_RULE_ADAMW)
        TYPED(update_as)(LK_RULE_ADAMW, true, PARAMETER, rule, plan, s);
    else if (rule.kind == LK_RULE_ADAGRAD)
        TYPED(update_as)(LK_RULE_ADAGRAD, false, PARAMETER, rule, plan, s);
    else if (rule.kind == LK_RULE_RMSPROP && s.first)
        TYPED(update_as)(LK_RULE_RMSPROP, true, PARAMETER, rule, plan, s);
    else if (rule.kind == LK_RULE_RMSPROP)
        TYPED(update_as)(LK_RULE_RMSPROP, false, PARAMETER, rule, plan, s);
    else if (s.first)
        TYPED(update_as)(LK_RULE_SGD, true, PARAMETER, rule, plan, s);
    else
        TYPED(update_as)(LK_RULE_SGD, false, PARAMETER, rule, plan, s);
}

/* Updates what segment `s` has in `part`, and zeroes all the part's gradients. */
static void TYPED(update_part)(const job *j, int64_t s, lk_span part) {
    const lk_update_params *params = j->call->params;
    real *weights = lk_address(&j->call->arg[0]), *gradients = j->gradients;
    real *first = lk_address(&j->call->arg[2]), *second = lk_address(&j->call->arg[3]);
    const TYPED(lk_segment_plan) *plans = lk_address(&j->call->arg[4]);
    int64_t end = part.first + part.count, to = part.first;
    if (s >= 0 && plans[s].active != 0 && segment_end(j->segments[s]) > part.first) {
        int64_t own = part.first - j->segments[s].offset + j->segments[s].state_offset;
        to = lk_least(segment_end(j->segments[s]), end);
        TYPED(update_stretch)
        (params->rule, plans[s],
         (TYPED(stretch)){weights + part.first, gradients + part.first, first ? first + own : NULL,
                          second ? second + own : NULL, to - part.first});
    }
    memset(gradients + to, 0, (size_t)(end - to) * sizeof(real));
}

/* Segment -1 is the header. What lies after a segment is shared out apart from it. */
static void TYPED(update_shares)(void *context, int64_t begin, int64_t end) {
    const job *j = context;
    const lk_update_params *params = j->call->params;
    int64_t done = params->begin;
    for (int64_t s = -1; done < params->end; s++) {
        int64_t next = s + 1 < j->segment_count ? j->segments[s + 1].offset : params->end;
        int64_t edges[2] = {s < 0 ? 0 : padded(segment_end(j->segments[s])), next};
        for (int i = 0; i < 2; i++) {
            lk_span whole = {done, lk_least(edges[i], params->end) - done};
            if (whole.count <= 0)
                continue;
            TYPED(update_part)
            (j, s, lk_shares_of(whole, LK_SEGMENT_ALIGNMENT, begin, end, j->shares));
            done += whole.count;
        }
    }
}
