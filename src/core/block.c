#include "src/core/block.h"

#include "src/core/arithmetic.h"
#include "src/core/command.h"
#include "src/core/writes.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    lk_storage *storage; /* pinned; NULL if it is left out */
    lk_view view;        /* its offset is from the storage's base */
} argument;

/* One allocation, with the parameters behind it. */
typedef struct {
    lk_device *device;
    const char *name;
    lk_kernel *kernel;
    lk_call call;
    size_t params_size;
    uint64_t moment;
    bool repeats;
    argument arg[];
} note;

/* A storage that was made within the block points to it, until it is kept or restored. */
typedef struct lk_block {
    lk_program *program; /* being recorded, or NULL */
    size_t first_command;
    bool postponed;
    note **notes;
    size_t count, capacity;
    lk_storage **born; /* pinned */
    size_t born_count, born_capacity;
    size_t held; /* once closed: the dropped storages that tensors hold */
} lk_block;

static _Thread_local lk_block *open_block;

bool lk_block_is_open(void) {
    return open_block;
}

bool lk_block_postpones(void) {
    return open_block && open_block->postponed && open_block->program == lk_recording();
}

bool lk_is_postponed(const lk_tensor *tensor) {
    return tensor && tensor->storage && tensor->storage->block && tensor->storage->block->postponed;
}

lk_status lk_block_open(bool postponed) {
    if (!(open_block = lk_allocate(1, sizeof *open_block)))
        return LK_OUT_OF_MEMORY;
    open_block->program = lk_recording();
    open_block->first_command = lk_recording() ? lk_recording()->count : 0;
    open_block->postponed = postponed;
    return LK_OK;
}

void lk_block_keep(lk_storage *storage) {
    if (storage && storage->block == open_block)
        storage->block = NULL;
}

lk_status lk_block_note_birth(lk_storage *storage) {
    lk_block *block = open_block;
    if (!block || block->program != lk_recording())
        return LK_OK;
    LK_TRY(lk_reserve(&block->born, &block->born_capacity, block->born_count + 1, sizeof storage));
    block->born[block->born_count++] = storage;
    storage->block = block;
    storage->pins++;
    return LK_OK;
}

/* Batch norm must add to its running statistics only once; see kernels/calls/vision.h. */
static bool is_for_first_launch(const char *kernel, int arg) {
    enum { SEEN_MEAN = 2, SEEN_VARIANCE = 3 };
    return (arg == SEEN_MEAN || arg == SEEN_VARIANCE) && strcmp(kernel, "batch_norm_train") == 0;
}

lk_status lk_block_note_call(lk_device *device, const char *name, lk_kernel *kernel,
                             const lk_call *call, size_t params_size, lk_tensor *const *tensors) {
    lk_block *block = open_block;
    if (block->program != lk_recording()) {
        for (int i = 0; i < call->count; i++)
            lk_block_keep(tensors[i]->storage);
        return LK_OK;
    }
    LK_TRY(lk_reserve(&block->notes, &block->capacity, block->count + 1, sizeof(note *)));
    note *n = lk_allocate(1, sizeof *n + (size_t)call->count * sizeof(argument) + params_size);
    if (!n)
        return LK_OUT_OF_MEMORY;
    *n = (note){device, name, kernel, *call, params_size, lk_next_moment(), kernel != NULL};
    if (kernel)
        n->call.params = memcpy(n->arg + call->count, call->params, params_size);
    for (int i = 0; i < call->count; i++) {
        lk_storage *storage = tensors[i]->storage;
        if (!storage || is_for_first_launch(name, i))
            continue;
        n->arg[i] = (argument){storage, kernel ? call->arg[i] : lk_view_of(tensors[i])};
        n->arg[i].view.offset -= storage->base;
        storage->pins++;
        storage->watched = true;
    }
    block->notes[block->count++] = n;
    return LK_OK;
}

static void free_note(note *n) {
    for (int i = 0; i < n->call.count; i++)
        lk_storage_unpin(n->arg[i].storage);
    free(n);
}

static void free_block(lk_block *block) {
    for (size_t i = 0; i < block->born_count; i++) {
        if (block->born[i]->block == block)
            block->born[i]->block = NULL;
        lk_storage_unpin(block->born[i]);
    }
    for (size_t i = 0; i < block->count; i++)
        free_note(block->notes[i]);
    free(block->born);
    free(block->notes);
    free(block);
}

static size_t end_of(const lk_view *view) {
    int64_t last = 0;
    for (int axis = 0; axis < view->ndim; axis++)
        last += (view->shape[axis] - 1) * view->stride[axis];
    return view->offset + (size_t)(last + 1) * lk_element_size(view->dtype);
}

/* Whether a note from `first` on changes for good what `read` is. */
static bool is_overwritten(const lk_block *block, size_t first, const argument *read) {
    for (note *const *n = block->notes + first; n < block->notes + block->count; n++)
        for (const argument *out = (*n)->arg;
             !(*n)->repeats && out < (*n)->arg + (*n)->call.outputs; out++)
            if (out->storage == read->storage && out->view.offset < end_of(&read->view) &&
                read->view.offset < end_of(&out->view))
                return true;
    return false;
}

/* Borrowed memory may be gone by the time of backward. */
static bool can_repeat(const lk_block *block, size_t index) {
    const note *n = block->notes[index];
    for (int i = 0; i < n->call.count; i++) {
        const lk_storage *storage = n->arg[i].storage;
        if (storage && storage->block != block &&
            (i < n->call.outputs || storage->kind == LK_STORAGE_BORROWED ||
             is_overwritten(block, index + 1, &n->arg[i])))
            return false;
    }
    return n->repeats;
}

/* What a note that cannot be repeated writes is kept, which may in turn stop other notes. Single
 * numbers are kept too: they cost nothing, and a metric would bring the whole block back. */
static void choose_what_to_keep(lk_block *block) {
    for (size_t i = 0; i < block->born_count; i++)
        if (block->born[i]->bytes <= sizeof(double) || block->program != lk_recording())
            lk_block_keep(block->born[i]);
    for (bool changed = true; changed;) {
        changed = false;
        for (size_t i = block->count; i-- > 0;) {
            note *n = block->notes[i];
            n->repeats = can_repeat(block, i);
            for (int out = 0; !n->repeats && out < n->call.outputs; out++) {
                changed |= n->arg[out].storage && n->arg[out].storage->block == block;
                lk_block_keep(n->arg[out].storage);
            }
        }
    }
}

static void forget_single_notes(lk_block *block) {
    size_t count = 0;
    for (size_t i = 0; i < block->count; i++)
        if (block->notes[i]->repeats)
            block->notes[count++] = block->notes[i];
        else
            free_note(block->notes[i]);
    block->count = count;
}

/* A twin takes over the storage's memory, or its place in the commands so far, and ends with that.
 * The storage is left without values, as one that has just been planned. */
static lk_status drop(const lk_block *block, lk_storage *storage) {
    lk_storage *twin = lk_storage_planned(storage->device, storage->bytes);
    if (!twin)
        return lk_error_status();
    twin->kind = storage->kind;
    twin->buffer = storage->buffer;
    storage->kind = LK_STORAGE_PLANNED;
    storage->buffer = NULL;
    for (size_t i = block->first_command; block->program && i < block->program->count; i++) {
        command *c = block->program->commands[i];
        for (int arg = 0; arg < c->count; arg++)
            if (c->storage[arg] == storage) {
                c->storage[arg] = twin;
                twin->pins++;
                storage->pins--;
            }
    }
    lk_storage_release(twin);
    return LK_OK;
}

lk_status lk_block_close(void) {
    lk_block *block = open_block;
    if (!block->postponed) {
        choose_what_to_keep(block);
        forget_single_notes(block);
    }
    open_block = NULL;
    lk_status status = LK_OK;
    size_t dropped = 0;
    for (size_t i = 0; i < block->born_count; i++) {
        lk_storage *storage = block->born[i];
        if (storage->block != block) {
            lk_storage_unpin(storage);
            continue;
        }
        block->born[dropped++] = storage;
        block->held += storage->references > 0;
        if (!block->postponed && status == LK_OK)
            status = drop(block, storage);
    }
    block->born_count = dropped;
    if (block->held == 0)
        free_block(block);
    return status;
}

void lk_block_note_unused(lk_storage *storage) {
    lk_block *block = storage->block;
    if (block != open_block && --block->held == 0)
        free_block(block);
}

static void add_references(const note *n, int change) {
    for (int i = 0; n->repeats && i < n->call.count; i++)
        if (n->arg[i].storage)
            n->arg[i].storage->references += change;
}

/* Leaves `repeats` set on the notes whose results tensors hold, or other such notes use. */
static void find_needed(lk_block *block) {
    for (size_t i = block->count; i-- > 0;) {
        note *n = block->notes[i];
        n->repeats = false;
        for (int out = 0; out < n->call.outputs; out++)
            n->repeats |= n->arg[out].storage && n->arg[out].storage->references > 0;
        add_references(n, 1);
    }
    for (size_t i = 0; i < block->count; i++)
        add_references(block->notes[i], -1);
}

static lk_status repeat(const lk_block *block, const note *n) {
    lk_view views[LK_MAX_KERNEL_ARGS] = {0};
    lk_tensor holders[LK_MAX_KERNEL_ARGS], *tensors[LK_MAX_KERNEL_ARGS];
    for (int i = 0; i < n->call.count; i++) {
        lk_storage *storage = holders[i].storage = n->arg[i].storage;
        tensors[i] = &holders[i];
        if (!storage)
            continue;
        LK_TRY(block->program ? LK_OK : lk_storage_make_real(storage));
        views[i] = n->arg[i].view;
        views[i].buffer = storage->buffer;
        views[i].offset += storage->base;
    }
    lk_call call = n->call;
    call.arg = views;
    if (block->postponed && lk_hooks()->flops)
        *lk_hooks()->flops += lk_kernel_flops(n->name, &call);
    if (block->program)
        return lk_program_add_kernel(n->device, n->name, n->kernel, &call, n->params_size, tensors);
    return lk_run_kernel(n->device, n->name, n->kernel, &call);
}

static lk_status check_inputs(const lk_block *block, const note *n) {
    for (const argument *arg = n->arg; arg < n->arg + n->call.count; arg++) {
        if (!arg->storage || arg->storage->block == block || !arg->storage->writes)
            continue;
        lk_view view = arg->view;
        view.offset += arg->storage->base;
        const char *overwriter = lk_overwriter(arg->storage, &view, n->moment);
        if (overwriter)
            return lk_fail(LK_BAD_INPUT,
                           "a block cannot be computed again: %s has since changed what it read",
                           overwriter);
    }
    return LK_OK;
}

lk_status lk_block_restore(const lk_tensor *tensor) {
    lk_block *block = tensor->storage->block;
    if (block == open_block)
        return LK_OK;
    if (block->program && block->program != lk_recording())
        return lk_fail(LK_BAD_INPUT,
                       "a tensor of shape %s belongs to a static graph that does not keep its "
                       "values (see lk_keep)",
                       lk_shape_text(tensor->shape).text);
    find_needed(block);
    for (size_t i = 0; i < block->count; i++)
        LK_TRY(block->notes[i]->repeats ? check_inputs(block, block->notes[i]) : LK_OK);
    for (size_t i = 0; i < block->count; i++)
        LK_TRY(block->notes[i]->repeats ? repeat(block, block->notes[i]) : LK_OK);
    for (size_t i = 0; !block->program && i < block->born_count; i++) /* one without a kernel */
        LK_TRY(block->born[i]->references > 0 ? lk_storage_make_real(block->born[i]) : LK_OK);
    free_block(block);
    return LK_OK;
}
