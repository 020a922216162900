/* Rewrites a recorded pass for a divided model; gathering.h has the idea. */
#include "src/core/command.h"
#include "src/ops/batch_norm.h"
#include "src/optim/gathering.h"
#include "src/optim/optimizer.h"
#include "src/parallel/parallel.h"

#include <stdlib.h>
#include <string.h>

/* A weight is still at hand if it is among the last so many that were gathered. */
enum { WEIGHTS_AT_HAND = 2 };

/* An element-wise function of one weight, such as its bfloat16 copy. Backward makes it again: the
 * copies that forward saves would together be the whole model. */
typedef struct {
    const command *maker;
    lk_storage *recorded; /* what the recording calls it; pinned */
    lk_storage *fresh;    /* where it is, if that was made from the weight at hand */
    int64_t tensor;
} conversion;

typedef struct {
    lk_tensor *weight, *gradient; /* the temporaries at hand, or NULL */
    int64_t last_gradient_use;
    bool scattered;
} tensor_state;

typedef struct {
    int64_t tensor, before; /* the command that needs it */
} need;

typedef struct {
    lk_cue cue;
    lk_tensor *whole, *inbox;
} transfer;

typedef struct {
    lk_optimizer *optimizer;
    lk_program *program;
    lk_script *script; /* NULL if one is being followed */
    command **old;     /* those that have not moved into `program` yet; the others are NULL */
    tensor_state *state;
    conversion *conversions;
    size_t conversion_count, conversion_capacity;
    need *needs;
    size_t need_count, need_capacity;
    transfer *under_way;
    size_t under_way_count, under_way_capacity;
} loom;

/* The number of the tensor whose weight or gradient a storage stands for, or -1. */
static int64_t stands_for(const lk_storage *storage, bool gradient) {
    int64_t code = storage ? storage->stand_in - 1 : -1;
    return code >= 0 && code % 2 == gradient ? code / 2 : -1;
}

bool lk_is_exchange(const lk_program *program, int64_t index) {
    const command *c = program->commands[index];
    return c->kind == HOST_CALL && c->collective.transport;
}

static lk_status call(const loom *l, lk_host_function *function, int64_t subject, int count,
                      lk_tensor *const *tensors) {
    lk_collective exchange = {.transport = l->optimizer->transport};
    return lk_collective_call(exchange, "exchange", function, l->optimizer, subject, count,
                              tensors);
}

static lk_tensor *new_whole(const loom *l, int64_t tensor) {
    const lk_tensor *like = l->optimizer->share[tensor].tensor;
    return lk_new(like->device, LK_SHAPE(lk_count(like)), like->dtype);
}

static lk_tensor *whole_gradient(loom *l, int64_t tensor) {
    if (tensor == LK_THE_FRONT)
        return lk_strided(l->optimizer->gradients, LK_SHAPE(l->optimizer->front), NULL, 0);
    lk_tensor **gradient = &l->state[tensor].gradient;
    if (!*gradient && lk_fill(*gradient = new_whole(l, tensor), 0) != LK_OK)
        return NULL;
    return *gradient;
}

static lk_status start(loom *l, lk_cue cue) {
    LK_TRY(lk_reserve(&l->under_way, &l->under_way_capacity, l->under_way_count + 1,
                      sizeof(transfer)));
    bool gathers = cue.verb == LK_CUE_GATHER;
    int64_t length = gathers ? -1 : lk_inbox_length(l->optimizer, cue.subject);
    transfer t = {cue, gathers ? new_whole(l, cue.subject) : whole_gradient(l, cue.subject),
                  length < 0 ? LK_NONE
                             : lk_new(l->optimizer->device, LK_SHAPE(length), l->optimizer->dtype)};
    l->under_way[l->under_way_count++] = t;
    return call(l, gathers ? lk_start_gather : lk_start_scatter, cue.subject,
                LK_TENSORS(t.whole, t.inbox));
}

static void receive_weight(loom *l, int64_t tensor, lk_tensor *weight) {
    l->state[tensor].weight = weight;
    for (size_t i = 0; i < l->conversion_count; i++)
        if (l->conversions[i].tensor == tensor)
            l->conversions[i].fresh = NULL;
}

/* The join names the weight that is under way, if any, so that its memory lasts until then. */
static lk_status join(loom *l) {
    lk_tensor *weight = LK_NONE;
    const transfer *end = l->under_way + l->under_way_count;
    for (const transfer *t = l->under_way; t < end; t++)
        if (t->cue.verb == LK_CUE_GATHER)
            receive_weight(l, t->cue.subject, weight = t->whole);
    LK_TRY(call(l, lk_join_exchanges, 0, 1, &weight));
    for (const transfer *t = l->under_way; t < end; t++)
        if (t->cue.verb == LK_CUE_SCATTER)
            LK_TRY(call(l, lk_add_scattered, t->cue.subject, LK_TENSORS(t->whole, t->inbox)));
    l->under_way_count = 0;
    return LK_OK;
}

static lk_status note(loom *l, lk_cue cue) {
    lk_script *script = l->script;
    LK_TRY(lk_reserve(&script->cue, &script->capacity, script->count + 1, sizeof cue));
    script->cue[script->count++] = cue;
    return LK_OK;
}

/* The other ranks have other commands around it, so no transport may run it with those. */
static void isolate(command *collective) {
    collective->collective.run = NULL;
}

static lk_status sum_no_statistics(const loom *l, lk_cue cue) {
    lk_comm *outer = lk_share_statistics(l->optimizer->options.comm);
    lk_status status = lk_statistics_group()->sum(
        l->optimizer->options.comm,
        lk_full_on(l->optimizer->device, LK_SHAPE(cue.subject), cue.dtype, 0));
    lk_share_statistics(outer);
    if (status == LK_OK)
        isolate(l->program->commands[l->program->count - 1]);
    return status;
}

static lk_status follow(loom *l, lk_cue cue) {
    switch (cue.verb) {
    case LK_CUE_JOIN:
        return join(l);
    case LK_CUE_STATISTICS:
        return sum_no_statistics(l, cue);
    case LK_CUE_END_ROUND:
        return call(l, lk_end_round, 0, 0, NULL);
    default:
        return start(l, cue);
    }
}

static lk_status add_cue(loom *l, lk_cue_verb verb, int64_t subject) {
    lk_cue cue = {verb, .subject = subject};
    LK_TRY(note(l, cue));
    return follow(l, cue);
}

static bool writes(const command *c, int arg) {
    return c->kind != KERNEL || arg < c->call.outputs;
}

static bool is_conversion(command *const *commands, size_t count, size_t index) {
    const command *c = commands[index];
    if (c->kind != KERNEL || strcmp(c->name, "map") != 0 || stands_for(c->storage[1], false) < 0 ||
        c->storage[2] || c->storage[3] || c->storage[0]->kind != LK_STORAGE_PLANNED ||
        c->storage[0]->stand_in)
        return false;
    for (size_t other = 0; other < count; other++)
        for (int arg = 0; other != index && arg < commands[other]->count; arg++)
            if (commands[other]->storage[arg] == c->storage[0] && writes(commands[other], arg))
                return false;
    return true;
}

static lk_status find_conversions(loom *l, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (!is_conversion(l->old, count, i))
            continue;
        const command *c = l->old[i];
        LK_TRY(lk_reserve(&l->conversions, &l->conversion_capacity, l->conversion_count + 1,
                          sizeof(conversion)));
        c->storage[0]->pins++;
        l->conversions[l->conversion_count++] =
            (conversion){c, c->storage[0], NULL, stands_for(c->storage[1], false)};
    }
    return LK_OK;
}

static conversion *conversion_in(const loom *l, const lk_storage *storage) {
    for (size_t i = 0; i < l->conversion_count; i++)
        if (l->conversions[i].recorded == storage)
            return &l->conversions[i];
    return NULL;
}

static lk_status note_need(loom *l, int64_t tensor, int64_t before) {
    for (size_t back = 1; back <= WEIGHTS_AT_HAND && back <= l->need_count; back++)
        if (l->needs[l->need_count - back].tensor == tensor)
            return LK_OK;
    LK_TRY(lk_reserve(&l->needs, &l->need_capacity, l->need_count + 1, sizeof(need)));
    l->needs[l->need_count++] = (need){tensor, before};
    return LK_OK;
}

static lk_status find_uses(loom *l, int64_t first, int64_t end) {
    l->need_count = 0;
    for (size_t i = 0; i < l->optimizer->share_count; i++)
        l->state[i] = (tensor_state){0};
    for (int64_t i = first; i < end; i++) {
        const command *c = l->old[i];
        for (int arg = 0; arg < c->count; arg++) {
            const conversion *made = conversion_in(l, c->storage[arg]);
            int64_t weight = made ? made->tensor : stands_for(c->storage[arg], false);
            int64_t gradient = stands_for(c->storage[arg], true);
            if (weight >= 0 && !made && c->kind == KERNEL && writes(c, arg))
                return lk_fail(LK_BAD_INPUT, "under --shard-model, a task cannot write to %s",
                               l->optimizer->share[weight].tensor->name);
            LK_TRY(weight >= 0 ? note_need(l, weight, i) : LK_OK);
            if (gradient >= 0)
                l->state[gradient].last_gradient_use = i;
        }
    }
    return LK_OK;
}

static lk_status scatter_finished(loom *l, int64_t before) {
    for (size_t i = l->optimizer->share_count; i-- > 0;) {
        tensor_state *state = &l->state[i];
        if (!state->gradient || state->scattered || state->last_gradient_use >= before)
            continue;
        state->scattered = true;
        LK_TRY(add_cue(l, LK_CUE_SCATTER, (int64_t)i));
    }
    return LK_OK;
}

/* A join waits for everything, so all that is to run beside the coming kernels starts just after
 * one: the next weight, and the gradients that are complete. */
static lk_status meet_need(loom *l, size_t index) {
    if (index == 0)
        LK_TRY(add_cue(l, LK_CUE_GATHER, l->needs[0].tensor));
    LK_TRY(add_cue(l, LK_CUE_JOIN, 0));
    if (index + 1 < l->need_count)
        LK_TRY(add_cue(l, LK_CUE_GATHER, l->needs[index + 1].tensor));
    return scatter_finished(l, l->needs[index].before);
}

static void redirect(command *c, int arg, lk_storage *storage) {
    storage->pins++;
    lk_storage_unpin(c->storage[arg]);
    c->storage[arg] = storage;
    if (c->kind == HOST_CALL) {
        storage->references++;
        lk_storage_release(c->tensor[arg]->storage);
        c->tensor[arg]->storage = storage;
    }
}

static lk_status convert_again(loom *l, conversion *made) {
    const command *c = made->maker;
    lk_tensor *out = lk_new(c->device, LK_SHAPE((int64_t)made->recorded->bytes), LK_U8);
    LK_TRY(lk_check_values(out));
    made->fresh = out->storage;
    lk_tensor *tensors[] = {out, l->state[made->tensor].weight, LK_NONE, LK_NONE};
    return lk_program_add_kernel(c->device, c->name, c->kernel, &c->call, sizeof(lk_map_params),
                                 tensors);
}

static lk_status redirect_argument(loom *l, command *c, int arg) {
    int64_t weight = stands_for(c->storage[arg], false);
    int64_t gradient = stands_for(c->storage[arg], true);
    conversion *made = conversion_in(l, c->storage[arg]);
    if (weight >= 0) {
        redirect(c, arg, l->state[weight].weight->storage);
    } else if (gradient >= 0) {
        LK_TRY(lk_check_values(whole_gradient(l, gradient)));
        redirect(c, arg, l->state[gradient].gradient->storage);
    } else if (made && made->maker == c) {
        made->fresh = made->recorded;
    } else if (made) {
        LK_TRY(made->fresh ? LK_OK : convert_again(l, made));
        redirect(c, arg, made->fresh);
    }
    return LK_OK;
}

static lk_status move_command(loom *l, int64_t index) {
    command *c = l->old[index];
    for (int arg = 0; arg < c->count; arg++)
        LK_TRY(redirect_argument(l, c, arg));
    if (c->kind == HOST_CALL && c->collective.place == LK_IN_LINE) {
        isolate(c);
        LK_TRY(note(l, (lk_cue){LK_CUE_STATISTICS, c->tensor[0]->dtype, lk_count(c->tensor[0])}));
    }
    lk_program *program = l->program;
    LK_TRY(lk_reserve(&program->commands, &program->capacity, program->count + 1, sizeof c));
    program->commands[program->count++] = c;
    l->old[index] = NULL;
    return LK_OK;
}

/* An exact sum needs every element of every micro-batch, zeros too. */
static lk_status end_exact_round(loom *l) {
    for (size_t i = 0; i < l->optimizer->share_count; i++) {
        const lk_share *share = &l->optimizer->share[i];
        if (!share->bounds || share->segment < 0 || l->state[i].scattered)
            continue;
        LK_TRY(add_cue(l, LK_CUE_SCATTER, (int64_t)i));
        LK_TRY(add_cue(l, LK_CUE_JOIN, 0));
    }
    LK_TRY(add_cue(l, LK_CUE_SCATTER, LK_THE_FRONT));
    LK_TRY(add_cue(l, LK_CUE_JOIN, 0));
    return add_cue(l, LK_CUE_END_ROUND, 0);
}

static lk_status weave_part(loom *l, int64_t first, int64_t end, lk_script *script) {
    l->script = script;
    script->count = 0;
    LK_TRY(find_uses(l, first, end));
    size_t met = 0;
    for (int64_t i = first; i < end; i++) {
        while (met < l->need_count && l->needs[met].before == i)
            LK_TRY(meet_need(l, met++));
        LK_TRY(move_command(l, i));
    }
    LK_TRY(scatter_finished(l, end));
    return l->under_way_count > 0 ? add_cue(l, LK_CUE_JOIN, 0) : LK_OK;
}

static lk_status weave(loom *l, int64_t count, int64_t *split, lk_script scripts[2]) {
    int64_t middle = *split;
    LK_TRY(find_conversions(l, (size_t)count));
    LK_TRY(weave_part(l, 0, middle, &scripts[0]));
    *split = lk_program_length(l->program);
    LK_TRY(weave_part(l, middle, count, &scripts[1]));
    return middle < count && l->optimizer->exact ? end_exact_round(l) : LK_OK;
}

static lk_status open_loom(loom *l, lk_scope *scope, lk_optimizer *optimizer, lk_program *program) {
    *l = (loom){optimizer, program,
                .state = lk_allocate(optimizer->share_count, sizeof(tensor_state))};
    lk_scope_open(scope);
    lk_record_into(program);
    return l->state ? LK_OK : LK_OUT_OF_MEMORY;
}

static lk_status close_loom(loom *l, lk_scope *scope, lk_status status) {
    lk_record_into(NULL);
    lk_scope_close(scope, NULL);
    for (size_t i = 0; i < l->conversion_count; i++)
        lk_storage_unpin(l->conversions[i].recorded);
    free(l->conversions);
    free(l->needs);
    free(l->under_way);
    free(l->state);
    return status;
}

lk_status lk_weave(lk_optimizer *optimizer, lk_program *program, int64_t *split,
                   lk_script scripts[2]) {
    loom l;
    lk_scope scope;
    lk_status status = open_loom(&l, &scope, optimizer, program);
    size_t count = program->count;
    l.old = program->commands;
    program->commands = NULL;
    program->count = program->capacity = 0;
    if (status == LK_OK)
        status = weave(&l, (int64_t)count, split, scripts);
    for (size_t i = 0; i < count; i++)
        if (l.old[i])
            lk_command_free(l.old[i]);
    free(l.old);
    return close_loom(&l, &scope, status);
}

lk_status lk_record_script(lk_optimizer *optimizer, lk_program *program, const lk_script *script) {
    loom l;
    lk_scope scope;
    lk_status status = open_loom(&l, &scope, optimizer, program);
    for (size_t i = 0; status == LK_OK && i < script->count; i++)
        status = follow(&l, script->cue[i]);
    return close_loom(&l, &scope, status);
}
