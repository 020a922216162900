/* The optimizer's two passes over the flat buffers. */
#include "kernels/calls/optimizer.h"
#include "kernels/cpu/cpu.h"

/* The weights of a small model are best left in one core's cache, so both passes understate their
 * work by SOLO_FACTOR. */
enum { SOLO_FACTOR = 8 };

typedef struct {
    const lk_call *call;
    const lk_segment *segments;
    int64_t segment_count;
    float *gradients;
} job;

static job job_for(const lk_call *call, const lk_view *gradients) {
    const lk_view *table = &call->arg[call->count - 1];
    int64_t bytes = lk_view_count(table) * (int64_t)lk_element_size(table->dtype);
    return (job){.call = call,
                 .segments = lk_address(table),
                 .segment_count = bytes / (int64_t)sizeof(lk_segment),
                 .gradients = lk_address(gradients)};
}

/* Working on a parameter's padding too leaves loops no remainder. */
static int64_t segment_end(lk_segment segment) {
    int64_t runs = (segment.count + LK_SEGMENT_ALIGNMENT - 1) / LK_SEGMENT_ALIGNMENT;
    return segment.offset + (segment.is_statistic ? segment.count : runs * LK_SEGMENT_ALIGNMENT);
}

static float sum_of_squares(const float *values, int64_t count) {
    float lanes[LK_SEGMENT_ALIGNMENT] = {0}, total = 0;
    for (int64_t i = 0; i < count; i += LK_SEGMENT_ALIGNMENT)
        for (int lane = 0; lane < LK_SEGMENT_ALIGNMENT; lane++)
            lanes[lane] += values[i + lane] * values[i + lane];
#pragma omp simd reduction(+ : total)
    for (int lane = 0; lane < LK_SEGMENT_ALIGNMENT; lane++)
        total += lanes[lane];
    return total;
}

static void measure_pieces(void *context, int64_t begin, int64_t end) {
    const lk_call *call = context;
    float *squares = lk_address(&call->arg[0]);
    const float *gradients = lk_address(&call->arg[1]);
    const lk_norm_piece *pieces = lk_address(&call->arg[2]);
    for (const lk_norm_piece *piece = pieces + begin; piece < pieces + end; piece++)
        squares[piece->slot] = sum_of_squares(gradients + piece->offset, piece->count);
}

LK_EXPORT lk_fault lk_kernel_sum_squares(const lk_call *call) {
    int64_t pieces = call->arg[2].shape[0];
    if (pieces > 0)
        lk_cpu_parallel(pieces, lk_view_count(&call->arg[1]) / pieces / SOLO_FACTOR + 1,
                        measure_pieces, (void *)call);
    return NULL;
}

LK_EXPORT lk_fault lk_kernel_plan_update(const lk_call *call) {
    const lk_update_params *params = call->params;
    lk_update_rule rule = params->rule;
    job j = job_for(call, &call->arg[3]);
    const float *slots = lk_address(&call->arg[4]);
    double squares[2] = {0};
    for (int64_t slot = 0; slot < params->parameter_slots; slot++)
        squares[0] += slots[slot];
    for (int64_t slot = params->parameter_slots; slot < call->arg[4].shape[0]; slot++)
        squares[1] += slots[slot];

    const float *header = j.gradients;
    lk_step_report step =
        lk_report_step(rule, (float)squares[0], (float)squares[1], header[LK_HEADER_LOSS],
                       header[LK_HEADER_TARGETS], header[LK_HEADER_FAILED]);
    float *report = memcpy(lk_address(&call->arg[0]), header, LK_HEADER_SLOTS * sizeof(float));
    report[LK_REPORT_NORM] = step.norm;
    report[LK_REPORT_SCALE] = step.scale;
    report[LK_REPORT_APPLIED] = (float)step.applied;

    lk_segment_plan *plans = lk_address(&call->arg[1]);
    int64_t *steps = lk_address(&call->arg[2]);
    for (int64_t s = 0; s < j.segment_count; s++) {
        lk_segment segment = j.segments[s];
        float used = j.gradients[segment.is_statistic ? segment.offset + segment.count
                                                      : LK_HEADER_SLOTS + s];
        plans[s] = lk_plan_segment(rule, step, segment, used, steps[s]);
        steps[s] += plans[s].active;
    }
    return NULL;
}

typedef struct {
    float *weights, *gradients, *first, *second;
    int64_t count;
} stretch;

typedef enum { PARAMETER, STATISTIC, MATRIX } segment_role;

/* Inlined with constant choices, so that each loop is straight vector code. */
LK_FUNCTION void update_as(int kind, bool has_first, segment_role role, lk_update_rule rule,
                           lk_segment_plan plan, stretch s) {
    rule.kind = kind;
    plan.is_statistic = role == STATISTIC;
    plan.is_matrix = role == MATRIX;
#pragma omp simd
    for (int64_t i = 0; i < s.count; i++) {
        float weight = s.weights[i], first = has_first ? s.first[i] : 0;
        float second = kind != LK_RULE_SGD ? s.second[i] : 0;
        lk_update_element(rule, plan, s.gradients[i], &weight, &first, &second);
        s.weights[i] = weight;
        s.gradients[i] = 0;
        if (has_first)
            s.first[i] = first;
        if (kind != LK_RULE_SGD)
            s.second[i] = second;
    }
}

static void update_stretch(lk_update_rule rule, lk_segment_plan plan, stretch s) {
    if (plan.is_statistic)
        update_as(LK_RULE_SGD, false, STATISTIC, rule, plan, s);
    else if (plan.is_matrix)
        update_as(LK_RULE_ADAMW, true, MATRIX, rule, plan, s);
    else if (rule.kind == LK_RULE_ADAM)
        update_as(LK_RULE_ADAM, true, PARAMETER, rule, plan, s);
    else if (rule.kind == LK_RULE_ADAMW)
        update_as(LK_RULE_ADAMW, true, PARAMETER, rule, plan, s);
    else if (rule.kind == LK_RULE_ADAGRAD)
        update_as(LK_RULE_ADAGRAD, false, PARAMETER, rule, plan, s);
    else if (rule.kind == LK_RULE_RMSPROP && s.first)
        update_as(LK_RULE_RMSPROP, true, PARAMETER, rule, plan, s);
    else if (rule.kind == LK_RULE_RMSPROP)
        update_as(LK_RULE_RMSPROP, false, PARAMETER, rule, plan, s);
    else if (s.first)
        update_as(LK_RULE_SGD, true, PARAMETER, rule, plan, s);
    else
        update_as(LK_RULE_SGD, false, PARAMETER, rule, plan, s);
}

static void zero(float *gradients, int64_t begin, int64_t end) {
    if (begin < end)
        memset(gradients + begin, 0, (size_t)(end - begin) * sizeof(float));
}

/* Items are runs of LK_SEGMENT_ALIGNMENT elements. */
static void update_runs(void *context, int64_t begin, int64_t end) {
    const job *j = context;
    const lk_update_params *params = j->call->params;
    float *weights = lk_address(&j->call->arg[0]);
    float *first = lk_address(&j->call->arg[2]), *second = lk_address(&j->call->arg[3]);
    const lk_segment_plan *plans = lk_address(&j->call->arg[4]);
    int64_t done = params->begin + begin * LK_SEGMENT_ALIGNMENT;
    int64_t high = params->begin + end * LK_SEGMENT_ALIGNMENT;
    for (int64_t s = 0; s < j->segment_count && j->segments[s].offset < high; s++) {
        int64_t from = j->segments[s].offset > done ? j->segments[s].offset : done;
        int64_t to = lk_least(segment_end(j->segments[s]), high);
        if (!plans[s].active || from >= to)
            continue;
        zero(j->gradients, done, from);
        int64_t own = from - j->segments[s].offset + j->segments[s].state_offset;
        update_stretch(params->rule, plans[s],
                       (stretch){weights + from, j->gradients + from, first ? first + own : NULL,
                                 second ? second + own : NULL, to - from});
        done = to;
    }
    zero(j->gradients, done, high);
}

LK_EXPORT lk_fault lk_kernel_update(const lk_call *call) {
    const lk_update_params *params = call->params;
    job j = job_for(call, &call->arg[1]);
    lk_cpu_parallel((params->end - params->begin) / LK_SEGMENT_ALIGNMENT,
                    LK_SEGMENT_ALIGNMENT / SOLO_FACTOR, update_runs, &j);
    return NULL;
}
