/* The float arrays of a checkpoint, in one order on all ranks, and each rank's part of them. */
#ifndef LK_TRAIN_STATE_ARRAYS_H
#define LK_TRAIN_STATE_ARRAYS_H

#include "src/optim/held.h"

typedef struct {
    const lk_tensor *tensor; /* gives the name and the shape */
    lk_state_kind kind;
    bool repeats_weights; /* a frozen weight is its own average, so that /ema is a whole model */
    lk_held held;
    lk_dtype dtype; /* in the file */
} lk_state_array;

static inline size_t lk_state_bytes(const lk_state_array *array, int64_t count) {
    return (size_t)count * lk_dtype_size(array->dtype);
}

typedef struct {
    lk_state_array *array; /* from malloc */
    size_t count;
} lk_state_arrays;

/* A file of frozen weights holds no averages, and the rest of the state links to it for both. */
typedef enum { LK_ALL_STATE, LK_ALL_BUT_FROZEN, LK_ONLY_FROZEN } lk_state_part;
lk_status lk_list_state_arrays(const lk_optimizer *optimizer, lk_state_part part,
                               lk_state_arrays *arrays);

typedef struct {
    char text[1024];
} lk_stored_name;
/* Without the leading slash. */
lk_stored_name lk_state_name(lk_state_kind kind, const lk_tensor *tensor);
lk_stored_name lk_steps_name(const lk_tensor *tensor);

/* Of a flattened array. */
typedef struct {
    int64_t first, count;
} lk_elements;

bool lk_ranks_share_saving(const lk_optimizer *optimizer);
/* What this rank saves of array `index`. Of ranks that hold the same elements, the first saves them
 * all, unless they are to `spread` the work. */
lk_elements lk_saved_elements(const lk_state_arrays *arrays, size_t index, bool spread);
/* For elements that this rank holds. */
lk_status lk_get_elements(const lk_state_array *array, lk_elements elements, void *values);
/* Takes those that this rank holds, and ignores the rest. */
lk_status lk_put_elements(const lk_state_array *array, lk_elements elements, const void *values);

#endif
