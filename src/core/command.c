#include "src/core/command.h"

#include "src/core/writes.h"

#include <stdlib.h>
#include <string.h>

command *lk_command_new(command_kind kind, int count, size_t extra_bytes) {
    command *c = lk_allocate(1, sizeof *c + (size_t)count * sizeof(lk_storage *) + extra_bytes);
    if (c)
        *c = (command){.kind = kind, .count = count, .storage = (lk_storage **)(c + 1)};
    return c;
}

command *lk_kernel_command(lk_device *device, const char *name, lk_kernel *kernel,
                           const lk_call *call, size_t params_size, lk_storage *const *storages) {
    size_t count = (size_t)call->count;
    command *c = lk_command_new(KERNEL, call->count,
                                count * (sizeof(lk_view) + sizeof(size_t)) + params_size);
    if (!c)
        return NULL;
    lk_view *views = memcpy(c->storage + count, call->arg, count * sizeof(lk_view));
    c->offset = (size_t *)(views + count);
    for (size_t i = 0; i < count; i++)
        if ((c->storage[i] = storages[i])) {
            storages[i]->pins++;
            c->offset[i] = views[i].offset - storages[i]->base;
        }
    c->device = device;
    c->name = name;
    c->kernel = kernel;
    c->call = *call;
    c->call.arg = views;
    c->call.params = memcpy(c->offset + count, call->params, params_size);
    return c;
}

void lk_command_drop_graph(command *first) {
    if (first->graph)
        first->device->backend->graph_free(first->device->state, first->graph);
    first->graph = NULL;
}

void lk_command_free(command *c) {
    lk_command_drop_graph(c);
    for (int arg = 0; arg < c->count; arg++) {
        lk_storage_unpin(c->storage[arg]);
        if (c->tensor)
            lk_release(c->tensor[arg]);
    }
    free(c);
}

bool lk_is_kernel(const command *c, const char *name) {
    return c->kind == KERNEL && strcmp(c->name, name) == 0;
}

lk_region lk_argument_region(const command *c, int arg) {
    lk_region region = {c->storage[arg], c->call.arg[arg]};
    region.view.offset = c->offset[arg];
    return region;
}

lk_region lk_simplified_region(const command *c, int arg) {
    lk_region given = lk_argument_region(c, arg), simple;
    memset(&simple, 0, sizeof simple);
    lk_view *view = &simple.view;
    simple.storage = given.storage, view->offset = given.view.offset;
    view->dtype = given.view.dtype;
    for (int axis = 0; axis < given.view.ndim; axis++) {
        int64_t size = given.view.shape[axis], stride = given.view.stride[axis];
        if (size == 1)
            continue;
        if (view->ndim == 0 || view->stride[view->ndim - 1] != size * stride)
            view->shape[view->ndim++] = 1;
        view->shape[view->ndim - 1] *= size;
        view->stride[view->ndim - 1] = stride;
    }
    return simple;
}

bool lk_regions_are_equal(const lk_region *a, const lk_region *b) {
    return a->storage == b->storage && memcmp(&a->view, &b->view, sizeof a->view) == 0;
}

bool lk_has_no_other_reader(const lk_storage *storage, int uses) {
    return storage->kind == LK_STORAGE_PLANNED && !storage->stand_in && storage->pins == uses;
}

void lk_never_store(lk_storage *storage) {
    storage->buffer = storage; /* as if planned */
}

/* Borrowed memory may be that of any other storage that has some. */
static bool may_share_memory(const lk_storage *a, const lk_storage *b) {
    if (!a || !b)
        return false;
    return a == b || (a->kind != LK_STORAGE_PLANNED && b->kind != LK_STORAGE_PLANNED &&
                      (a->kind == LK_STORAGE_BORROWED || b->kind == LK_STORAGE_BORROWED));
}

bool lk_regions_meet(const lk_region *a, const lk_region *b) {
    return may_share_memory(a->storage, b->storage) &&
           (a->storage != b->storage || lk_views_may_overlap(&a->view, &b->view));
}

bool lk_must_keep_order(const command *a, const command *b) {
    for (int i = 0; i < a->count; i++)
        for (int j = 0; j < (i < a->call.outputs ? b->count : b->call.outputs); j++) {
            if (!may_share_memory(a->storage[i], b->storage[j]))
                continue;
            lk_region first = lk_argument_region(a, i), second = lk_argument_region(b, j);
            if (lk_regions_meet(&first, &second))
                return true;
        }
    return false;
}
