/* The arithmetic of an optimizer step, for all devices. calls/optimizer.h has the layout. */
#ifndef LK_MATH_UPDATE_H
#define LK_MATH_UPDATE_H

#include "kernels/math/portable.h"

enum { LK_SEGMENT_ALIGNMENT = 64 };

/* Summed over ranks with the gradients, so that all ranks decide alike at no extra latency. */
enum lk_header_slot {
    LK_HEADER_LOSS,    /* the sum over targets */
    LK_HEADER_TARGETS, /* what the loss and the gradients are to be divided by */
    LK_HEADER_STOP,    /* this and the rest count the ranks that ask */
    LK_HEADER_SAVE,
    LK_HEADER_FAILED,
    LK_HEADER_EVALUATE,
    LK_HEADER_COMPARE, /* the ranks' paces */
    LK_HEADER_SLOTS
};

/* The report starts with a copy of the header's slots. */
enum lk_report_slot {
    LK_REPORT_NORM = LK_HEADER_SLOTS, /* of the mean gradient, before clipping */
    LK_REPORT_SCALE,                  /* turns the summed gradient into the clipped mean */
    LK_REPORT_APPLIED,                /* 1, or 0 if the step is skipped */
    LK_REPORT_SLOTS
};

enum lk_rule_kind { LK_RULE_SGD, LK_RULE_ADAGRAD, LK_RULE_RMSPROP, LK_RULE_ADAM, LK_RULE_ADAMW };

typedef struct {
    int32_t kind;
    float lr, momentum, epsilon, weight_decay;
    float rate1, rate2; /* 1 - beta, subtracted in double precision */
    float clip_norm, clip_min, clip_max;
} lk_update_rule;

/* A statistic's gradient is a weighted sum of observations, followed by the sum of the weights. */
typedef struct {
    int64_t offset, count, state_offset;
    float lr_factor, decay_factor;
    float statistic_momentum;
    int32_t is_statistic;
    int32_t is_matrix;  /* Muon updates it, in place of the rule's kind */
    float matrix_scale; /* of its step, for its shape */
} lk_segment;

/* Gradients whose squares are added up together. Offset and count are aligned as segments are. */
typedef struct {
    int64_t offset, count, slot;
} lk_norm_piece;

typedef struct {
    int32_t active, is_statistic, is_matrix;
    float scale, lr, decay;
    float step_size, second_scale; /* with Adam's bias corrections, or a matrix's scale */
} lk_segment_plan;

typedef struct {
    float norm, scale;
    int32_t applied;
} lk_step_report;

/* The two sums of squares are of the summed gradients, before any scaling. */
LK_FUNCTION lk_step_report lk_report_step(lk_update_rule rule, float parameter_squares,
                                          float statistic_squares, float loss, float targets,
                                          float failed) {
    lk_step_report report;
    report.scale = targets > 0 ? 1 / targets : 0.0f;
    report.norm = sqrt(parameter_squares) * report.scale;
    report.applied = isfinite(parameter_squares) && isfinite(statistic_squares) && isfinite(loss) &&
                     targets > 0 && failed == 0;
    float clip = rule.clip_norm / (report.norm + 1e-6f);
    if (rule.clip_norm > 0 && clip < 1)
        report.scale *= clip;
    return report;
}

/* `used` is the segment's header flag, or for a statistic its sum of weights. `steps` counts the
 * segment's earlier updates: add `active` to it afterwards. */
LK_FUNCTION lk_segment_plan lk_plan_segment(lk_update_rule rule, lk_step_report report,
                                            lk_segment segment, float used, int64_t steps) {
    lk_segment_plan plan;
    plan.active = report.applied && used > 0;
    plan.is_statistic = segment.is_statistic;
    plan.is_matrix = segment.is_matrix;
    plan.scale = segment.is_statistic && plan.active ? 1 / used : report.scale;
    plan.lr = segment.is_statistic ? segment.statistic_momentum : rule.lr * segment.lr_factor;
    plan.decay = rule.weight_decay * segment.decay_factor;
    plan.step_size = plan.lr;
    plan.second_scale = 1;
    if (segment.is_matrix) {
        plan.step_size = plan.active ? plan.lr * segment.matrix_scale : 0.0f;
    } else if (rule.kind >= LK_RULE_ADAM) {
        plan.step_size = plan.lr / -expm1((float)(steps + 1) * log1p(-rule.rate1));
        plan.second_scale = 1 / sqrt(-expm1((float)(steps + 1) * log1p(-rule.rate2)));
    }
    return plan;
}

/* `first` is the momentum, and `second` the sum or the mean of squares. A matrix is only decayed
 * here: `second` receives its direction, which src/optim/muon.c orthogonalises and applies. All
 * three point to the caller's local variables. */
LK_FUNCTION void lk_update_element(lk_update_rule rule, lk_segment_plan plan, float summed_gradient,
                                   float *weight, float *first, float *second) {
    float g = summed_gradient * plan.scale;
    if (plan.is_statistic) {
        *weight += plan.lr * (g - *weight);
        return;
    }
    g = g < rule.clip_min ? rule.clip_min : g;
    g = g > rule.clip_max ? rule.clip_max : g;
    if (rule.kind == LK_RULE_ADAMW)
        *weight *= 1 - plan.lr * plan.decay;
    else
        g += plan.decay * *weight;

    if (plan.is_matrix) {
        *first += (1 - rule.momentum) * (g - *first);
        *second = g + rule.momentum * (*first - g);
        return;
    }
    if (rule.kind == LK_RULE_ADAGRAD)
        *second += g * g;
    else if (rule.kind != LK_RULE_SGD)
        *second += rule.rate2 * (g * g - *second);

    if (rule.kind >= LK_RULE_ADAM) {
        *first += rule.rate1 * (g - *first);
        *weight -= plan.step_size * *first / (sqrt(*second) * plan.second_scale + rule.epsilon);
        return;
    }
    if (rule.kind != LK_RULE_SGD)
        g /= sqrt(*second) + rule.epsilon;
    *first = rule.momentum * *first + g;
    *weight -= plan.lr * *first;
}

#endif
