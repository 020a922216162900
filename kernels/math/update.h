/* The types of an optimizer step, for all devices. update.inc has its arithmetic, and
 * calls/optimizer.h the layout. */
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

/* A setting, for devices that may have no doubles: its nearest float, and what that leaves. */
typedef struct {
    float high, low;
} lk_two_floats;

typedef struct {
    int32_t kind;
    lk_two_floats lr, momentum, epsilon, weight_decay;
    lk_two_floats rate1, rate2; /* 1 - beta, subtracted in double precision */
    lk_two_floats clip_norm, clip_min, clip_max;
} lk_update_rule;

/* A statistic's gradient is a weighted sum of observations, followed by the sum of the weights. */
typedef struct {
    int64_t offset, count, state_offset;
    lk_two_floats lr_factor, decay_factor;
    lk_two_floats statistic_momentum;
    int32_t is_statistic;
    int32_t is_matrix;          /* Muon updates it, in place of the rule's kind */
    lk_two_floats matrix_scale; /* of its step, for its shape */
} lk_segment;

/* Gradients whose squares are added up together. Offset and count are aligned as segments are. */
typedef struct {
    int64_t offset, count, slot;
} lk_norm_piece;

/* A segment's plan is so many floats of the buffers' dtype; update.inc has the others. */
enum { LK_PLAN_STEP_SIZE = 6, LK_PLAN_SLOTS = 8 };

#endif
