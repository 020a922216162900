#include "src/core/command.h"
#include "src/core/random.h"

#include <stdlib.h>

static _Thread_local lk_program *recording;
static _Thread_local int host_calls_replaying;

lk_program *lk_program_new(void) {
    return lk_allocate(1, sizeof(lk_program));
}

void lk_program_free(lk_program *program) {
    if (!program)
        return;
    for (size_t i = 0; i < program->count; i++)
        lk_command_free(program->commands[i]);
    lk_release(program->random_key);
    free(program->commands);
    free(program->planned);
    free(program);
}

lk_program *lk_record_into(lk_program *program) {
    lk_program *old = recording;
    recording = program;
    return old;
}

lk_program *lk_recording(void) {
    return recording;
}

int64_t lk_program_length(const lk_program *program) {
    return (int64_t)program->count;
}

bool lk_program_touched_host(const lk_program *program) {
    return program->touched_host;
}

void lk_program_note_host_access(void) {
    if (recording)
        recording->touched_host = true;
}

bool lk_replaying_host_call(void) {
    return host_calls_replaying > 0;
}

static lk_status make_room(void) {
    return lk_reserve(&recording->commands, &recording->capacity, recording->count + 1,
                      sizeof(command *));
}

/* Appends a host call or a mark, with room for its tensors. */
static command *append(command_kind kind, int count, lk_tensor *const *tensors) {
    command *c = make_room() ? NULL : lk_command_new(kind, count, count * sizeof(lk_tensor *));
    if (!c)
        return NULL;
    c->tensor = (lk_tensor **)(c->storage + count);
    for (int i = 0; kind != MARK && i < count; i++)
        if ((c->storage[i] = tensors[i]->storage))
            c->storage[i]->pins++;
    return recording->commands[recording->count++] = c;
}

lk_status lk_program_add_kernel(lk_device *device, const char *name, lk_kernel *kernel,
                                const lk_call *call, size_t params_size,
                                lk_tensor *const *tensors) {
    LK_TRY(make_room());
    lk_storage *storages[LK_MAX_KERNEL_ARGS];
    for (int i = 0; i < call->count; i++)
        storages[i] = tensors[i]->storage;
    command *c = lk_kernel_command(device, name, kernel, call, params_size, storages);
    if (!c)
        return lk_error_status();
    recording->commands[recording->count++] = c;
    return LK_OK;
}

lk_status lk_program_add_host(lk_collective collective, lk_device *device,
                              lk_host_function *function, void *context, int64_t word, int count,
                              lk_tensor *const *tensors) {
    command *c = append(HOST_CALL, count, tensors);
    if (!c)
        return lk_error_status();
    c->collective = collective;
    c->device = device;
    c->function = function;
    c->context = context;
    c->word = word;
    for (int i = 0; i < count; i++) {
        /* An alias, because backward may release the handle's values. */
        c->tensor[i] = tensors[i] == LK_NONE ? LK_NONE : lk_retain(lk_alias(tensors[i]));
        if (!c->tensor[i])
            return lk_error_status();
        lk_free(c->tensor[i]);
    }
    return LK_OK;
}

lk_status lk_mark_has_grad(lk_tensor *tensor) {
    if (!recording) {
        tensor->has_grad = true;
        return LK_OK;
    }
    command *c = append(MARK, 1, &tensor);
    if (!c)
        return lk_error_status();
    c->tensor[0] = lk_retain(tensor);
    return LK_OK;
}

lk_tensor *lk_program_random_key(lk_device *device, uint64_t *draw) {
    *draw = recording->draws++;
    if (!recording->random_key)
        recording->random_key = lk_retain(lk_new_lasting_zeros(device, LK_SHAPE(4), LK_I64));
    return recording->random_key;
}

void lk_arena_free(lk_arena *arena) {
    lk_storage_release(arena->storage);
    arena->storage = NULL;
}

static lk_status grow_arena(lk_arena *arena, lk_device *device, size_t bytes) {
    if (arena->storage && arena->storage->bytes >= bytes)
        return LK_OK;
    if (arena->storage) {
        lk_arena_free(arena);
        lk_storage_trim(device);
    }
    arena->generation++;
    arena->storage = lk_storage_new(device, bytes);
    return arena->storage ? LK_OK : lk_error_status();
}

static void bind_to_arena(lk_program *program) {
    static uint64_t identities;
    for (size_t i = 0; i < program->planned_count; i++) {
        lk_storage *storage = program->planned[i];
        storage->buffer = program->arena->storage->buffer;
        storage->base = storage->arena_offset;
    }
    for (size_t i = 0; i < program->count; i++) {
        command *c = program->commands[i];
        lk_command_drop_graph(c);
        c->identity = __atomic_add_fetch(&identities, 1, __ATOMIC_RELAXED);
        for (int arg = 0; c->kind == KERNEL && arg < c->count; arg++) {
            lk_view *view = (lk_view *)&c->call.arg[arg];
            view->buffer = c->storage[arg] ? c->storage[arg]->buffer : NULL;
            view->offset = c->storage[arg] ? c->storage[arg]->base + c->offset[arg] : 0;
        }
    }
    program->generation = program->arena->generation;
}

static lk_status find_lifetimes(lk_program *program) {
    for (size_t i = 0; i < program->count; i++) {
        const command *c = program->commands[i];
        LK_TRY(lk_reserve(&program->planned, &program->planned_capacity,
                          program->planned_count + (size_t)c->count, sizeof(lk_storage *)));
        for (int arg = 0; arg < c->count; arg++) {
            lk_storage *storage = c->storage[arg];
            if (!storage || storage->kind != LK_STORAGE_PLANNED)
                continue;
            LK_TRY(lk_storage_check_whole(storage));
            if (storage->first_use < 0) {
                storage->first_use = (int64_t)i;
                program->planned[program->planned_count++] = storage;
            }
            storage->last_use = (int64_t)i;
        }
    }
    return LK_OK;
}

lk_status lk_program_plan(lk_program *program, lk_arena *arena) {
    LK_TRY(find_lifetimes(program));
    /* The arena is on one device; the odd temporary on another gets memory of its own. */
    lk_device *device = arena->storage ? arena->storage->device : NULL;
    size_t shared = 0, bytes = 0;
    for (size_t i = 0; i < program->planned_count; i++) {
        lk_storage *storage = program->planned[i];
        device = device ? device : storage->device;
        if (storage->device != device || !lk_storage_caching())
            LK_TRY(lk_storage_make_real(storage));
        if (storage->kind == LK_STORAGE_PLANNED)
            program->planned[shared++] = storage;
    }
    program->planned_count = shared;
    LK_TRY(lk_plan_offsets(program->planned, shared, &bytes));
    if (shared > 0)
        LK_TRY(grow_arena(arena, device, bytes));
    program->arena = arena;
    bind_to_arena(program);
    return LK_OK;
}

static lk_status run_kernels(command *const *commands, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        const command *c = commands[i];
        if (c->kind == KERNEL)
            LK_TRY(lk_run_kernel(c->device, c->name, c->kernel, &c->call));
    }
    return LK_OK;
}

static lk_status capture(command *const *commands, int64_t count) {
    lk_device *device = commands[0]->device;
    lk_launch_hooks hooks = *lk_hooks();
    LK_TRY(lk_device_check(device, device->backend->capture_begin(device->state)));
    *lk_hooks() = (lk_launch_hooks){0};
    lk_status status = run_kernels(commands, count);
    *lk_hooks() = hooks;
    lk_fault fault = device->backend->capture_end(device->state, &commands[0]->graph);
    if (status != LK_OK)
        lk_command_drop_graph(commands[0]);
    return status != LK_OK ? status : lk_device_check(device, fault);
}

/* Kernels of one device, and marks. The first time they run one by one, which warms them up. */
static lk_status run_as_graph(command *const *commands, int64_t count) {
    command *first = commands[0];
    lk_device *device = first->device;
    bool as_graph = device->backend->capture_begin && first->has_run && !lk_hooks()->timed;
    first->has_run = true;
    if (!as_graph)
        return run_kernels(commands, count);
    if (!first->graph)
        LK_TRY(capture(commands, count));
    return lk_device_check(device, device->backend->graph_launch(device->state, first->graph));
}

static lk_status run_host_call(const command *c) {
    host_calls_replaying++;
    lk_status status = lk_run_host(c->function, c->context, c->word, c->tensor);
    host_calls_replaying--;
    return status;
}

lk_status lk_stretch_run_call(const lk_stretch *stretch, int64_t index) {
    const command *c = stretch->commands[index];
    return c->kind == HOST_CALL ? run_host_call(c) : LK_OK;
}

lk_status lk_stretch_run_kernel(const lk_stretch *stretch, int64_t index) {
    return run_kernels(stretch->commands + index, 1);
}

/* How many commands from the first on are marks, kernels of its device, or calls of `transport`. */
static int64_t length_of_run(command *const *commands, int64_t count, const void *transport) {
    for (int64_t i = 0; i < count; i++) {
        const command *c = commands[i];
        if (c->kind == KERNEL && c->device != commands[0]->device)
            return i;
        if (c->kind == HOST_CALL && !(c->collective.run && c->collective.transport == transport))
            return i;
    }
    return count;
}

/* Runs as many commands as can go together, from a kernel or a host call on, and counts them. */
static lk_status run_some(const lk_program *program, command *const *commands, int64_t *count) {
    int64_t kernels = length_of_run(commands, *count, NULL);
    const command *next = commands[kernels < *count ? kernels : 0];
    lk_collective collective = next->collective;
    if (collective.run && collective.place == LK_IN_LINE && next->device == commands[0]->device) {
        *count = length_of_run(commands, *count, collective.transport);
        lk_stretch stretch = {commands, *count, commands[0]->identity, program->occasion,
                              .may_capture = !lk_hooks()->timed};
        return collective.run(collective.transport, &stretch);
    }
    *count = kernels > 0 ? kernels : 1;
    return kernels > 0 ? run_as_graph(commands, kernels) : run_host_call(commands[0]);
}

void lk_program_set_occasion(lk_program *program, int64_t occasion) {
    program->occasion = occasion;
}

lk_status lk_program_run(lk_program *program, int64_t first, int64_t end) {
    if (recording)
        return lk_fail(LK_BAD_INPUT, "a static graph cannot run while another is being recorded");
    if (program->planned_count > 0 && !program->arena->storage)
        return lk_fail(LK_OUT_OF_MEMORY, "the memory of a static graph could not be allocated");
    if (program->generation != program->arena->generation)
        bind_to_arena(program);
    if (first == 0 && program->random_key) {
        lk_random_key key = lk_random_take(program->draws);
        LK_TRY(lk_store(program->random_key, &key));
    }
    command *const *commands = program->commands;
    for (int64_t i = first, done = first; i < end; i++) {
        if (commands[i]->kind == MARK) {
            commands[i]->tensor[0]->has_grad = true;
        } else if (i >= done) {
            int64_t count = end - i;
            LK_TRY(run_some(program, commands + i, &count));
            done = i + count;
        }
    }
    return LK_OK;
}
