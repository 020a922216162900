#include "src/optim/muon.h"

#include "src/core/program.h"
#include "src/graph/op.h"
#include "src/optim/optimizer.h"

#include <stdlib.h>

struct lk_muon {
    lk_program *program;
    lk_arena arena;
};

static lk_shape as_matrix(lk_shape shape) {
    return LK_SHAPE(shape.size[0], lk_shape_count(shape) / shape.size[0]);
}

double lk_muon_scale(const lk_optimizer_options *options, lk_shape shape) {
    double rows = (double)as_matrix(shape).size[0], columns = (double)as_matrix(shape).size[1];
    return options->muon_matches_adamw ? 0.2 * sqrt(fmax(rows, columns))
                                       : sqrt(fmax(1.0, rows / columns));
}

static lk_tensor *operand(lk_tensor *matrix) {
    return matrix ? lk_cast(matrix, lk_product_dtype(matrix)) : NULL;
}

/* In the weights' dtype, from two operands. */
static lk_tensor *product(lk_tensor *a, lk_tensor *b) {
    if (!a || !b)
        return NULL;
    lk_tensor *out =
        lk_new(a->device, LK_SHAPE(lk_size(a, 0), lk_size(b, 1)), lk_compute_dtype(a->dtype));
    lk_matmul_params params = {.tf32 = lk_current_precision() == LK_PRECISION_TF32};
    lk_status status = LK_LAUNCH(matmul, &params, 1, lk_unsqueeze(out, 0), lk_unsqueeze(a, 0),
                                 lk_unsqueeze(b, 0), LK_NONE);
    return status == LK_OK ? out : NULL;
}

static lk_status scale_and_shift(lk_tensor *x, double scale, double shift) {
    return lk_map((lk_map_params){LK_FORMULA_affine, lk_dtype_of(x), scale, shift}, x, x, LK_NONE,
                  LK_NONE);
}

/* Maps each singular value s of `x` to a s + b s^3 + c s^5, by way of the smaller Gram matrix. */
static lk_tensor *newton_schulz_step(lk_tensor *x) {
    const double a = 3.4445, b = -4.7750, c = 2.0315;
    bool tall = lk_size(x, 0) > lk_size(x, 1);
    x = operand(x);
    lk_tensor *flipped = lk_transpose(x, 0, 1);
    lk_tensor *gram = tall ? product(flipped, x) : product(x, flipped), *rounded = operand(gram);
    lk_tensor *polynomial = product(rounded, rounded);
    if (!polynomial)
        return NULL;
    int64_t side = lk_size(gram, 0);
    lk_tensor *diagonal = lk_strided(polynomial, LK_SHAPE(side), (int64_t[]){side + 1}, 0);
    if (scale_and_shift(polynomial, c, 0) || lk_accumulate(polynomial, gram, b) ||
        scale_and_shift(diagonal, 1, a))
        return NULL;
    return tall ? product(x, operand(polynomial)) : product(operand(polynomial), x);
}

static lk_status update_matrix(const lk_optimizer *optimizer, int64_t index) {
    enum { NEWTON_SCHULZ_STEPS = 5 };
    const double least_norm = 1e-7;
    int64_t offset = optimizer->segment[index].offset;
    lk_shape shape = as_matrix(optimizer->tensor[index]->shape);
    lk_tensor *x =
        lk_strided(optimizer->second, shape, NULL, optimizer->segment[index].state_offset);
    x = lk_div(x, lk_clamp(lk_sqrt(lk_sum(lk_square(x))), least_norm, INFINITY));
    for (int step = 0; step < NEWTON_SCHULZ_STEPS; step++)
        x = newton_schulz_step(x);
    /* 0 in a step that is skipped, or that has not used the matrix. */
    lk_tensor *step_size =
        lk_strided(optimizer->plans, LK_SCALAR, NULL, index * LK_PLAN_SLOTS + LK_PLAN_STEP_SIZE);
    return lk_accumulate(lk_strided(optimizer->weights, shape, NULL, offset), lk_mul(x, step_size),
                         -1);
}

static lk_status record(lk_muon *muon, const lk_optimizer *optimizer) {
    lk_program *outer = lk_record_into(muon->program);
    lk_status status = LK_OK;
    for (int64_t i = 0; status == LK_OK && i < optimizer->segment_count; i++) {
        lk_segment segment = optimizer->segment[i];
        if (!segment.is_matrix || segment.count == 0)
            continue;
        lk_scope scope;
        lk_scope_open(&scope);
        status = update_matrix(optimizer, i);
        lk_scope_close(&scope, NULL);
    }
    lk_record_into(outer);
    return status != LK_OK ? status : lk_program_plan(muon->program, &muon->arena);
}

lk_muon *lk_muon_new(const lk_optimizer *optimizer) {
    lk_muon *muon = lk_allocate(1, sizeof *muon);
    if (muon && (muon->program = lk_program_new()) && record(muon, optimizer) == LK_OK)
        return muon;
    lk_muon_free(muon);
    return NULL;
}

void lk_muon_free(lk_muon *muon) {
    if (!muon)
        return;
    lk_program_free(muon->program);
    lk_arena_free(&muon->arena);
    free(muon);
}

lk_status lk_muon_apply(lk_muon *muon) {
    return lk_program_run(muon->program, 0, lk_program_length(muon->program));
}
