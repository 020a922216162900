/* The arithmetic of an optimizer step, for all devices. The includer defines `real`, the buffers'
 * type, and TYPED(name). */
#define VALUE(setting)                                                                             \
    (sizeof(real) == 4 ? (real)(setting).high : (real)(setting).high + (setting).low)

typedef struct {
    real active, is_statistic, is_matrix; /* 1 or 0 */
    real scale, lr, decay;
    real step_size, second_scale; /* with Adam's bias corrections, or a matrix's scale */
} TYPED(lk_segment_plan);

typedef struct {
    real norm, scale;
    int32_t applied;
} TYPED(lk_step_report);

/* The two sums of squares are of the summed gradients, before any scaling. */
LK_FUNCTION TYPED(lk_step_report)
    TYPED(lk_report_step)(lk_update_rule rule, real parameter_squares, real statistic_squares,
                          real loss, real targets, real failed) {
    TYPED(lk_step_report) report;
    report.scale = targets > 0 ? 1 / targets : (real)0;
    report.norm = sqrt(parameter_squares) * report.scale;
    report.applied = isfinite(parameter_squares) && isfinite(statistic_squares) && isfinite(loss) &&
                     targets > 0 && failed == 0;
    real clip = VALUE(rule.clip_norm) / (report.norm + (real)1e-6);
    if (VALUE(rule.clip_norm) > 0 && clip < 1)
        report.scale *= clip;
    return report;
}

/* `used` is the segment's header flag, or for a statistic its sum of weights. `steps` counts the
 * segment's earlier updates: add `active` to it afterwards. */
LK_FUNCTION TYPED(lk_segment_plan)
    TYPED(lk_plan_segment)(lk_update_rule rule, TYPED(lk_step_report) report, lk_segment segment,
                           real used, int64_t steps) {
    TYPED(lk_segment_plan) plan;
    plan.active = report.applied && used > 0;
    plan.is_statistic = segment.is_statistic;
    plan.is_matrix = segment.is_matrix;
    plan.scale = segment.is_statistic && plan.active != 0 ? 1 / used : report.scale;
    plan.lr = segment.is_statistic ? VALUE(segment.statistic_momentum)
                                   : VALUE(rule.lr) * VALUE(segment.lr_factor);
    plan.decay = VALUE(rule.weight_decay) * VALUE(segment.decay_factor);
    plan.step_size = plan.lr;
    plan.second_scale = 1;
    if (segment.is_matrix) {
        plan.step_size = plan.active != 0 ? plan.lr * VALUE(segment.matrix_scale) : (real)0;
    } else if (rule.kind >= LK_RULE_ADAM) {
        plan.step_size = plan.lr / -expm1((real)(steps + 1) * log1p(-VALUE(rule.rate1)));
        plan.second_scale = 1 / sqrt(-expm1((real)(steps + 1) * log1p(-VALUE(rule.rate2))));
    }
    return plan;
}

/* `first` is the momentum, and `second` the sum or the mean of squares. A matrix is only decayed
 * here: `second` receives its direction, which src/optim/muon.c orthogonalises and applies. All
 * three point to the caller's local variables. */
LK_FUNCTION void TYPED(lk_update_element)(lk_update_rule rule, TYPED(lk_segment_plan) plan,
                                          real summed_gradient, real *weight, real *first,
                                          real *second) {
    real g = summed_gradient * plan.scale;
    if (plan.is_statistic != 0) {
        *weight += plan.lr * (g - *weight);
        return;
    }
    g = g < VALUE(rule.clip_min) ? VALUE(rule.clip_min) : g;
    g = g > VALUE(rule.clip_max) ? VALUE(rule.clip_max) : g;
    if (rule.kind == LK_RULE_ADAMW)
        *weight *= 1 - plan.lr * plan.decay;
    else
        g += plan.decay * *weight;

    if (plan.is_matrix != 0) {
        *first += (1 - VALUE(rule.momentum)) * (g - *first);
        *second = g + VALUE(rule.momentum) * (*first - g);
        return;
    }
    if (rule.kind == LK_RULE_ADAGRAD)
        *second += g * g;
    else if (rule.kind != LK_RULE_SGD)
        *second += VALUE(rule.rate2) * (g * g - *second);

    if (rule.kind >= LK_RULE_ADAM) {
        *first += VALUE(rule.rate1) * (g - *first);
        *weight -=
            plan.step_size * *first / (sqrt(*second) * plan.second_scale + VALUE(rule.epsilon));
        return;
    }
    if (rule.kind != LK_RULE_SGD)
        g /= sqrt(*second) + VALUE(rule.epsilon);
    *first = VALUE(rule.momentum) * *first + g;
    *weight -= plan.lr * *first;
}

#undef VALUE
