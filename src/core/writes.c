#include "src/core/writes.h"

#include <string.h>

enum { REMEMBERED_WRITES = 8 };

/* In bytes within a storage. Axis 0 runs over one element, and axes of size 1 are left out. */
typedef struct {
    int64_t first, axes, size[LK_MAX_AXES + 1], stride[LK_MAX_AXES + 1];
} region;

typedef struct {
    region where;
    uint64_t after; /* the last moment before it */
    const char *call;
} write_note;

struct lk_write_log {
    write_note note[REMEMBERED_WRITES];
    int oldest;
};

static uint64_t last_moment;

uint64_t lk_next_moment(void) {
    return __atomic_add_fetch(&last_moment, 1, __ATOMIC_RELAXED);
}

static region region_of(size_t base, const lk_view *view) {
    int64_t element = (int64_t)lk_element_size(view->dtype);
    region r = {(int64_t)(view->offset - base), 1, {element}, {1}};
    for (int axis = 0; axis < view->ndim; axis++) {
        if (view->shape[axis] == 1)
            continue;
        r.size[r.axes] = view->shape[axis];
        r.stride[r.axes++] = view->stride[axis] * element;
    }
    return r;
}

/* The length of the interval that holds the region, once multiples of `period` are taken from its
 * addresses. A period of 0 takes nothing. */
static int64_t extent(const region *r, int64_t period) {
    int64_t length = 1;
    for (int axis = 0; axis < r->axes; axis++)
        length += (r->size[axis] - 1) * (period ? r->stride[axis] % period : r->stride[axis]);
    return length;
}

/* As two different columns of a matrix are, with the length of its rows as the period. */
static bool apart_within(const region *a, const region *b, int64_t period) {
    if (period == 0)
        return false;
    int64_t lead = ((b->first - a->first) % period + period) % period;
    return lead >= extent(a, period) && lead + extent(b, period) <= period;
}

static bool may_overlap(const region *a, const region *b) {
    if (a->first + extent(a, 0) <= b->first || b->first + extent(b, 0) <= a->first)
        return false;
    for (int axis = 1; axis <= LK_MAX_AXES; axis++)
        if (apart_within(a, b, a->stride[axis]) || apart_within(a, b, b->stride[axis]))
            return false;
    return true;
}

bool lk_views_may_overlap(const lk_view *a, const lk_view *b) {
    region first = region_of(0, a), second = region_of(0, b);
    return lk_view_count(a) > 0 && lk_view_count(b) > 0 && may_overlap(&first, &second);
}

lk_status lk_check_unsealed(const char *call, const lk_storage *storage) {
    return storage && storage->sealed ? lk_fail(LK_BAD_INPUT, "%s: %s", call, storage->sealed)
                                      : LK_OK;
}

lk_status lk_begin_write(const char *call, const lk_tensor *tensor) {
    lk_storage *storage = tensor->storage;
    LK_TRY(lk_check_unsealed(call, storage));
    if (!storage || !storage->watched || lk_count(tensor) == 0)
        return LK_OK;
    if (!storage->writes && !(storage->writes = lk_allocate(1, sizeof *storage->writes)))
        return LK_OUT_OF_MEMORY;
    struct lk_write_log *log = storage->writes;
    lk_view view = lk_view_of(tensor);
    region where = region_of(storage->base, &view);
    int slot = 0;
    while (slot < REMEMBERED_WRITES && memcmp(&log->note[slot].where, &where, sizeof where) != 0)
        slot++;
    if (slot == REMEMBERED_WRITES) {
        slot = log->oldest;
        log->oldest = (slot + 1) % REMEMBERED_WRITES;
    }
    log->note[slot] = (write_note){where, __atomic_load_n(&last_moment, __ATOMIC_RELAXED), call};
    return LK_OK;
}

const char *lk_overwriter(const lk_storage *storage, const lk_view *view, uint64_t moment) {
    for (int slot = 0; storage->writes && slot < REMEMBERED_WRITES; slot++) {
        const write_note *note = &storage->writes->note[slot];
        if (!note->call || note->after < moment || lk_view_count(view) == 0)
            continue;
        region read = region_of(storage->base, view);
        if (may_overlap(&note->where, &read))
            return note->call;
    }
    return NULL;
}

lk_status lk_fail_overwritten(const char *name, lk_shape shape, const char *overwriter) {
    return lk_fail(LK_BAD_INPUT,
                   "backward needs the values that %s of shape %s had in forward, but %s has "
                   "overwritten them; run backward first, or give forward an lk_clone",
                   name ? name : "a tensor", lk_shape_text(shape).text, overwriter);
}
