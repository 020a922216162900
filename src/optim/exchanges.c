/* What the cues of a divided model do when their turn comes. */
#include "src/optim/gathering.h"
#include "src/optim/optimizer.h"
#include "src/parallel/parallel.h"

/* This rank's part of a gradient: where it lies in the whole, and in the optimizer's buffer. */
typedef struct {
    const size_t *bounds;
    int64_t first, count, offset;
} own_part;

static own_part own_part_of(const lk_optimizer *optimizer, int64_t subject) {
    if (subject == LK_THE_FRONT) {
        const size_t *own = optimizer->front_bounds + optimizer->sharers.index;
        int64_t first = (int64_t)(own[0] / optimizer->element);
        return (own_part){optimizer->front_bounds, first,
                          (int64_t)(own[1] / optimizer->element) - first, first};
    }
    const lk_share *share = &optimizer->share[subject];
    return (own_part){share->bounds, share->first, share->count,
                      optimizer->segment[share->segment].offset};
}

int64_t lk_inbox_length(const lk_optimizer *optimizer, int64_t subject) {
    if (optimizer->sharers.is_everyone && !optimizer->exact)
        return -1;
    return own_part_of(optimizer, subject).count * (optimizer->sharers.size - 1);
}

lk_status lk_start_gather(void *context, int64_t subject, lk_tensor *const *tensors) {
    lk_optimizer *optimizer = context;
    const lk_share *share = &optimizer->share[subject];
    LK_TRY(
        lk_copy(lk_strided(tensors[0], share->values->shape, NULL, share->first), share->values));
    return lk_team_gather(&optimizer->sharers, "gathering a weight", lk_span_of(tensors[0]),
                          share->bounds);
}

lk_status lk_start_scatter(void *context, int64_t subject, lk_tensor *const *tensors) {
    const char *what = "the gradient reduce-scatter";
    lk_optimizer *optimizer = context;
    const size_t *bounds = own_part_of(optimizer, subject).bounds;
    lk_span whole = lk_span_of(tensors[0]);
    if (tensors[1] == LK_NONE)
        return lk_transport_reduce_scatter(
            optimizer->transport, what, whole, bounds,
            optimizer->narrow_from && subject != LK_THE_FRONT ? LK_BF16 : optimizer->dtype);
    return lk_team_deal(&optimizer->sharers, what, whole, bounds, lk_span_of(tensors[1]));
}

lk_status lk_join_exchanges(void *context, int64_t unused, lk_tensor *const *in_use) {
    (void)unused, (void)in_use;
    return lk_transport_join(((lk_optimizer *)context)->transport);
}

/* Under --exact the sharers take their micro-batches in turn, so a round's come in order. */
static int64_t exact_in_round(const lk_optimizer *optimizer) {
    return lk_min64(optimizer->sharers.size, lk_exact_sum_left(optimizer->exact));
}

lk_status lk_add_scattered(void *context, int64_t subject, lk_tensor *const *tensors) {
    lk_optimizer *optimizer = context;
    own_part own = own_part_of(optimizer, subject);
    lk_shape shape = LK_SHAPE(own.count);
    lk_tensor *mine = lk_strided(tensors[0], shape, NULL, own.first);
    lk_tensor *total = lk_strided(optimizer->gradients, shape, NULL, own.offset);
    if (tensors[1] == LK_NONE)
        return lk_accumulate(total, mine, 1);
    int index = optimizer->sharers.index;
    int64_t terms = optimizer->exact ? exact_in_round(optimizer) : optimizer->sharers.size;
    for (int64_t i = 0; i < terms; i++) {
        lk_tensor *term =
            i == index ? mine : lk_strided(tensors[1], shape, NULL, (i - (i > index)) * own.count);
        LK_TRY(optimizer->exact ? lk_exact_sum_add(optimizer->exact, i, own.offset, term)
                                : lk_accumulate(total, term, 1));
    }
    return LK_OK;
}

lk_status lk_end_round(void *context, int64_t unused, lk_tensor *const *none) {
    (void)unused, (void)none;
    lk_optimizer *optimizer = context;
    LK_TRY(lk_exact_sum_advance(optimizer->exact, exact_in_round(optimizer)));
    return lk_fill(lk_strided(optimizer->gradients, LK_SHAPE(optimizer->front), NULL, 0), 0);
}
