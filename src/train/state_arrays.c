#include "src/train/state_arrays.h"

#include "src/optim/optimizer.h"

#include <stdio.h>

static int64_t segment_of(const lk_optimizer *optimizer, const lk_tensor *tensor) {
    int64_t segment = optimizer->segment_count - 1;
    while (segment >= 0 && optimizer->tensor[segment] != tensor)
        segment--;
    return segment;
}

static bool has_state(const lk_optimizer *optimizer, int64_t segment, lk_state_kind kind) {
    if (kind == LK_STATE_WEIGHTS || kind == LK_STATE_AVERAGE)
        return kind == LK_STATE_WEIGHTS || optimizer->average != LK_NONE;
    if (segment < 0 || optimizer->segment[segment].is_statistic)
        return false;
    if (kind == LK_STATE_FIRST)
        return optimizer->first != LK_NONE;
    return optimizer->second != LK_NONE && !optimizer->segment[segment].is_matrix;
}

lk_status lk_list_state_arrays(const lk_optimizer *optimizer, lk_state_part part,
                               lk_state_arrays *arrays) {
    const lk_model *model = optimizer->model;
    *arrays = (lk_state_arrays){
        .array = lk_allocate(model->count * (LK_STATE_AVERAGE + 1) + LK_LBFGS_ARRAYS,
                             sizeof *arrays->array)};
    if (!arrays->array)
        return LK_OUT_OF_MEMORY;
    for (const lk_model_entry *e = model->entry; e < model->entry + model->count; e++) {
        int64_t segment = segment_of(optimizer, e->tensor);
        for (lk_state_kind kind = 0; kind <= LK_STATE_AVERAGE; kind++) {
            bool frozen = segment < 0, repeats = kind == LK_STATE_AVERAGE && frozen;
            if (!has_state(optimizer, segment, kind) || (part == LK_ALL_BUT_FROZEN && frozen) ||
                (part == LK_ONLY_FROZEN && (!frozen || repeats)))
                continue;
            arrays->array[arrays->count++] = (lk_state_array){
                e->tensor, kind, repeats,
                lk_optimizer_held(optimizer, e->tensor, segment, repeats ? LK_STATE_WEIGHTS : kind),
                optimizer->dtype};
        }
    }
    for (int i = 0; optimizer->lbfgs && part != LK_ONLY_FROZEN && i < LK_LBFGS_ARRAYS; i++) {
        lk_tensor *array = lk_lbfgs_array(optimizer->lbfgs, i);
        lk_held whole = {
            array, 0, 0, lk_count(array), lk_comm_rank(optimizer->options.comm), optimizer->ranks};
        arrays->array[arrays->count++] =
            (lk_state_array){array, LK_STATE_LBFGS, false, whole, LK_F64};
    }
    return LK_OK;
}

static lk_stored_name name_in(const char *group, const lk_tensor *tensor) {
    lk_stored_name name;
    snprintf(name.text, sizeof name.text, "%s/%s", group, tensor->name);
    return name;
}

lk_stored_name lk_state_name(lk_state_kind kind, const lk_tensor *tensor) {
    static const char *const groups[] = {[LK_STATE_WEIGHTS] = "model",
                                         [LK_STATE_FIRST] = "optimizer/first_moment",
                                         [LK_STATE_SECOND] = "optimizer/second_moment",
                                         [LK_STATE_AVERAGE] = "ema",
                                         [LK_STATE_LBFGS] = "optimizer/lbfgs"};
    return name_in(groups[kind], tensor);
}

lk_stored_name lk_steps_name(const lk_tensor *tensor) {
    return name_in("optimizer/steps", tensor);
}

bool lk_ranks_share_saving(const lk_optimizer *optimizer) {
    return optimizer->sharers.size > 1 || (optimizer->options.shard && optimizer->ranks > 1);
}

/* In whole units, so that no write is needlessly small; the ranks take turns at small arrays. */
lk_elements lk_saved_elements(const lk_state_arrays *arrays, size_t index, bool spread) {
    enum { UNIT = 1 << 18 };
    lk_held held = arrays->array[index].held;
    if (!spread || held.copy < 0)
        return (lk_elements){held.first, held.copy == 0 ? held.count : 0};
    int64_t units = lk_divide_up(held.count, UNIT);
    int64_t turn = (held.copy + (int64_t)index) % held.copies;
    int64_t begin = units * turn / held.copies * UNIT;
    int64_t end = lk_min64(units * (turn + 1) / held.copies * UNIT, held.count);
    return (lk_elements){held.first + begin, end - begin};
}

static lk_tensor *view_of(lk_held held, lk_elements elements) {
    return lk_strided(held.buffer, LK_SHAPE(elements.count), NULL,
                      held.offset + elements.first - held.first);
}

lk_status lk_get_elements(const lk_state_array *array, lk_elements elements, void *values) {
    lk_tensor *view = view_of(array->held, elements);
    lk_status status = lk_read(view, array->dtype, values);
    lk_free(view);
    return status;
}

lk_status lk_put_elements(const lk_state_array *array, lk_elements elements, const void *values) {
    lk_held held = array->held;
    int64_t first = lk_max64(elements.first, held.first);
    int64_t end = lk_min64(elements.first + elements.count, held.first + held.count);
    if (end <= first)
        return LK_OK;
    lk_tensor *view = view_of(held, (lk_elements){first, end - first});
    lk_status status = lk_write(
        view, array->dtype, (const char *)values + lk_state_bytes(array, first - elements.first));
    lk_free(view);
    return status;
}
