#include "src/optim/layout.h"

#include "src/optim/optimizer.h"

#include <stdlib.h>

bool lk_is_worth_dividing(const lk_model_entry *entry) {
    enum { LONGEST_WHOLE_VECTOR = 1 << 16 };
    int64_t most = entry->tensor->shape.ndim > 1 ? LK_SEGMENT_ALIGNMENT : LONGEST_WHOLE_VECTOR;
    return !entry->is_statistic && lk_count(entry->tensor) > most;
}

/* A tensor is divided, and the norm added up, in pieces whose length depends on its shape alone. So
 * the norm has the same bits however the tensor is divided. */
static int64_t piece_length(const lk_model_entry *entry) {
    enum { LONGEST = 4096, LEAST_PIECES = 32 };
    if (!lk_is_worth_dividing(entry))
        return LONGEST;
    int64_t length = LK_SEGMENT_ALIGNMENT;
    while (length < LONGEST && 2 * length * LEAST_PIECES <= lk_count(entry->tensor))
        length *= 2;
    return length;
}

static bool is_trained(const lk_model_entry *entry) {
    return entry->is_statistic || entry->tensor->requires_grad;
}

/* They meet for each divided tensor, so it is the mean size of those that counts. */
bool lk_update_is_worth_dividing(const lk_model *model) {
    enum { LEAST_MEAN = 1 << 15 };
    int64_t elements = 0, tensors = 0;
    for (const lk_model_entry *e = model->entry; e < model->entry + model->count; e++)
        if (is_trained(e) && lk_is_worth_dividing(e)) {
            elements += lk_count(e->tensor);
            tensors++;
        }
    return tensors > 0 && elements / tensors >= LEAST_MEAN;
}

static bool is_matrix(const lk_optimizer *optimizer, const lk_model_entry *e) {
    return optimizer->options.kind == LK_MUON && e->tensor->requires_grad && !e->skips_muon &&
           e->tensor->shape.ndim > 1 && lk_count(e->tensor) > 0;
}

size_t *lk_even_bounds(const lk_optimizer *optimizer, int64_t length, int parts) {
    size_t *bounds = lk_allocate((size_t)parts + 1, sizeof *bounds);
    for (int i = 0; bounds && i <= parts; i++)
        bounds[i] = (size_t)(length / LK_SEGMENT_ALIGNMENT * i / parts) * LK_SEGMENT_ALIGNMENT *
                    optimizer->element;
    return bounds;
}

/* Pieces that are left over go to the sharers from the one with the least `load` on. Muon needs a
 * matrix whole, so that is one piece. */
static lk_status divide(const lk_optimizer *optimizer, const lk_model_entry *e, lk_share *share,
                        int64_t *load) {
    int sharers = optimizer->sharers.size, least = 0;
    if (!(share->bounds = lk_allocate((size_t)sharers + 1, sizeof(size_t))))
        return LK_OUT_OF_MEMORY;
    for (int i = 1; i < sharers; i++)
        least = load[i] < load[least] ? i : least;
    int64_t count = lk_count(e->tensor), piece = is_matrix(optimizer, e) ? count : piece_length(e);
    int64_t pieces = lk_divide_up(count, piece), first = 0;
    for (int i = 0; i < sharers; i++) {
        int64_t taken = pieces / sharers + ((i - least + sharers) % sharers < pieces % sharers);
        int64_t end = lk_min64(first + taken * piece, count);
        if (i == optimizer->sharers.index) {
            share->first = end > first ? first : 0;
            share->count = end - first;
        }
        load[i] += end - first;
        share->bounds[i + 1] = (size_t)end * lk_element_size(e->tensor->dtype);
        first = end;
    }
    return LK_OK;
}

static lk_status share_out(lk_optimizer *optimizer) {
    const lk_model *model = optimizer->model;
    int64_t *load = lk_allocate((size_t)optimizer->sharers.size, sizeof *load);
    lk_status status = load ? LK_OK : LK_OUT_OF_MEMORY;
    for (size_t i = 0; status == LK_OK && i < model->count; i++) {
        const lk_model_entry *e = &model->entry[i];
        optimizer->share[i] = (lk_share){e->tensor, .segment = -1, .count = lk_count(e->tensor)};
        if (optimizer->sharers.size > 1 && lk_is_worth_dividing(e) &&
            (optimizer->divides_model || is_trained(e)))
            status = divide(optimizer, e, &optimizer->share[i], load);
    }
    free(load);
    return status;
}

static void add_segment(lk_optimizer *optimizer, const lk_model_entry *e, lk_share *share) {
    const lk_optimizer_options *o = &optimizer->options;
    bool is_whole = !optimizer->divides_model; /* in the weights and the gradients */
    lk_segment segment = {.offset = optimizer->length + (is_whole ? share->first : 0),
                          .count = share->count,
                          .state_offset = optimizer->state_length,
                          .lr_factor = lk_two_floats_of(e->lr_factor),
                          .decay_factor = lk_two_floats_of(e->decay_factor),
                          .statistic_momentum = lk_two_floats_of(e->momentum),
                          .is_statistic = e->is_statistic,
                          .is_matrix = is_matrix(optimizer, e)};
    if (segment.is_matrix) {
        segment.lr_factor = lk_two_floats_of(e->lr_factor * o->muon_lr_factor);
        segment.matrix_scale = lk_two_floats_of(lk_muon_scale(o, e->tensor->shape));
    }
    share->segment = optimizer->segment_count++;
    optimizer->tensor[share->segment] = e->tensor;
    optimizer->segment[share->segment] = segment;
    int64_t held = is_whole ? lk_count(e->tensor) : share->count;
    optimizer->length += lk_round_up(held + e->is_statistic, LK_SEGMENT_ALIGNMENT);
    optimizer->state_length += lk_round_up(share->count + e->is_statistic, LK_SEGMENT_ALIGNMENT);
}

/* What this rank measures of a tensor's gradient. Where the ranks add up their squares, just one of
 * those that hold a piece may measure it. */
static lk_norm_piece measured_part(const lk_optimizer *optimizer, const lk_model_entry *e,
                                   const lk_share *share) {
    const lk_team *sharers = &optimizer->sharers;
    int64_t offset = optimizer->segment[share->segment].offset;
    if (!optimizer->scatters)
        return (lk_norm_piece){offset - share->first, lk_count(e->tensor) + e->is_statistic, 0};
    bool measures = sharers->first == 0 && (share->bounds || sharers->index == 0);
    return (lk_norm_piece){offset, measures ? share->count + e->is_statistic : 0,
                           share->first / piece_length(e)};
}

/* Numbers all ranks' pieces, the parameters' before the statistics', and lists this rank's. */
static lk_status list_pieces(lk_optimizer *optimizer) {
    lk_norm_piece *pieces = NULL;
    size_t count = 0, capacity = 0;
    lk_status status = LK_OK;
    int64_t slots = 0;
    for (int statistics = 0; statistics < 2; statistics++) {
        optimizer->parameter_slots = slots;
        for (size_t i = 0; status == LK_OK && i < optimizer->model->count; i++) {
            const lk_model_entry *e = &optimizer->model->entry[i];
            const lk_share *share = &optimizer->share[i];
            if (share->segment < 0 || e->is_statistic != statistics)
                continue;
            lk_norm_piece part = measured_part(optimizer, e, share);
            int64_t length = piece_length(e), own = lk_round_up(part.count, LK_SEGMENT_ALIGNMENT);
            status =
                lk_reserve(&pieces, &capacity, count + (size_t)(own / length) + 1, sizeof *pieces);
            for (int64_t at = 0; status == LK_OK && at < own; at += length)
                pieces[count++] = (lk_norm_piece){part.offset + at, lk_min64(length, own - at),
                                                  slots + part.slot + at / length};
            slots += lk_divide_up(lk_count(e->tensor) + e->is_statistic, length);
        }
    }
    if (status == LK_OK) {
        optimizer->pieces =
            lk_new_from_host(optimizer->device, LK_SHAPE((int64_t)count, 3), LK_I64, pieces);
        optimizer->squares =
            lk_new_lasting_zeros(optimizer->device, LK_SHAPE(slots), optimizer->dtype);
    }
    free(pieces);
    return optimizer->pieces && optimizer->squares ? LK_OK : lk_error_status();
}

lk_status lk_lay_out(lk_optimizer *optimizer) {
    const lk_model *model = optimizer->model;
    optimizer->share = lk_allocate(model->count, sizeof(lk_share));
    optimizer->segment = lk_allocate(model->count, sizeof(lk_segment));
    optimizer->tensor = lk_allocate(model->count, sizeof(lk_tensor *));
    if (!optimizer->share || !optimizer->segment || !optimizer->tensor)
        return LK_OUT_OF_MEMORY;
    optimizer->share_count = model->count;
    LK_TRY(share_out(optimizer));
    optimizer->length = optimizer->state_length =
        lk_round_up(LK_HEADER_SLOTS + (int64_t)model->count, LK_SEGMENT_ALIGNMENT);
    for (size_t i = 0; optimizer->options.bf16_exchange && i < model->count; i++)
        if (model->entry[i].is_statistic)
            add_segment(optimizer, &model->entry[i], &optimizer->share[i]);
    optimizer->narrow_from = optimizer->options.bf16_exchange ? optimizer->length : 0;
    for (int divided = 0; divided < 2; divided++) {
        optimizer->front = optimizer->length;
        for (size_t i = 0; i < model->count; i++)
            if (is_trained(&model->entry[i]) && optimizer->share[i].segment < 0 &&
                (optimizer->scatters && optimizer->share[i].bounds) == divided)
                add_segment(optimizer, &model->entry[i], &optimizer->share[i]);
    }
    if (optimizer->segment_count == 0)
        return lk_fail(LK_BAD_INPUT, "all of the model's parameters are frozen");
    return list_pieces(optimizer);
}
