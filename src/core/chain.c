/* Joins recorded maps into chains (kernels/calls/chain.h). A chain starts at a map or at a product,
 * and draws later maps of as many elements forward to itself. Both its length and its reach are
 * bounded, so the time is linear in the program's length. */
#include "kernels/calls/chain.h"
#include "src/core/command.h"

#include <stddef.h>
#include <string.h>

enum {
    MAP_ARGS = 4,
    MOST_OPERANDS = MAP_ARGS * LK_CHAIN_STEPS + 1,
    MOST_PARTNER_ARGS = 6,
    MOST_PASSED = 6, /* kernels that a map may overtake; its result lives that much longer */
    REACH = 64,      /* commands */
};

typedef struct {
    lk_region region; /* simplified */
    int first_step, last_step, uses;
    bool written, read_first;
    int place;
} operand;

typedef struct {
    lk_device *device;
    lk_dtype compute;
    int64_t elements;
    /* The elements within each axis and the faster ones, ascending. Each divides the next. */
    int64_t span[LK_CHAIN_AXES];
    int axes, steps, operand_count;
    const command *map[LK_CHAIN_STEPS], *partner;
    int operand_of[LK_CHAIN_STEPS][MAP_ARGS]; /* or LK_NOWHERE */
    int shared;                               /* the partner's argument that is an operand too */
    operand operand[MOST_OPERANDS];
} chain;

static bool add_span(chain *ch, int64_t span) {
    int at = 0;
    while (ch->span[at] < span)
        at++;
    if (ch->span[at] == span)
        return true;
    if (ch->axes == LK_CHAIN_AXES || ch->span[at] % span != 0 ||
        (at > 0 && span % ch->span[at - 1] != 0))
        return false;
    memmove(ch->span + at + 1, ch->span + at, (size_t)(ch->axes++ - at) * sizeof span);
    ch->span[at] = span;
    return true;
}

/* The operand as the kernel gets it, in the chain's shape. */
static lk_view in_shape_of(const chain *ch, const lk_view *simple) {
    lk_view view = {.offset = simple->offset, .dtype = simple->dtype, .ndim = ch->axes};
    int64_t below = 1, own_below = 1;
    for (int i = 0, own = simple->ndim - 1; i < ch->axes; below = ch->span[i++]) {
        if (own > 0 && below == own_below * simple->shape[own])
            own_below *= simple->shape[own--];
        view.shape[ch->axes - 1 - i] = ch->span[i] / below;
        view.stride[ch->axes - 1 - i] = own < 0 ? 1 : simple->stride[own] * (below / own_below);
    }
    return view;
}

/* Whether the partner, which works in an order of its own, might meet this access. */
static bool disturbs_partner(const chain *ch, const lk_region *region, bool writes) {
    for (int arg = 0; ch->partner && arg < ch->partner->count; arg++) {
        lk_region other = lk_argument_region(ch->partner, arg);
        if (arg != ch->shared && (writes || arg < ch->partner->call.outputs) &&
            lk_regions_meet(region, &other))
            return true;
    }
    return false;
}

/* The number of the operand that the argument is, or LK_NOWHERE if the elements would then depend
 * on each other, or have no shape in common. */
static int add_operand(chain *ch, const command *c, int arg) {
    lk_region region = lk_simplified_region(c, arg);
    bool writes = arg < c->call.outputs;
    int found = ch->operand_count;
    for (int i = 0; i < ch->operand_count; i++)
        if (lk_regions_are_equal(&ch->operand[i].region, &region))
            found = i;
        else if ((writes || ch->operand[i].written) &&
                 lk_regions_meet(&ch->operand[i].region, &region))
            return LK_NOWHERE;
    if (c != ch->partner && disturbs_partner(ch, &region, writes))
        return LK_NOWHERE;
    int64_t span = 1;
    for (int axis = region.view.ndim - 1; axis > 0; axis--)
        if (!add_span(ch, span *= region.view.shape[axis]))
            return LK_NOWHERE;
    operand *o = &ch->operand[found];
    if (found == ch->operand_count)
        ch->operand[ch->operand_count++] = (operand){region, ch->steps, .read_first = !writes};
    o->last_step = ch->steps;
    o->written |= writes;
    o->uses += c != ch->partner; /* so that the partner's pin keeps it in memory */
    return found;
}

/* These two leave the chain unusable if they fail. */
static bool add_map(chain *ch, const command *c) {
    for (int arg = MAP_ARGS - 1; arg >= 0; arg--) {
        int *number = &ch->operand_of[ch->steps][arg];
        *number = c->storage[arg] ? add_operand(ch, c, arg) : LK_NOWHERE;
        if (c->storage[arg] && *number == LK_NOWHERE)
            return false;
    }
    ch->compute = ((const lk_map_params *)c->call.params)->compute;
    ch->map[ch->steps++] = c;
    return true;
}

static bool add_partner(chain *ch, const command *c, int shared) {
    ch->partner = c, ch->shared = shared;
    for (int i = 0; i < ch->operand_count; i++)
        if (disturbs_partner(ch, &ch->operand[i].region, ch->operand[i].written))
            return false;
    return add_operand(ch, c, shared) != LK_NOWHERE;
}

static bool is_float_map(const command *c) {
    if (!lk_is_kernel(c, "map"))
        return false;
    lk_dtype compute = ((const lk_map_params *)c->call.params)->compute;
    return compute == LK_F32 || compute == LK_F64;
}

/* A GPU's products are a library's, and take only what epilogue.c gives them. */
static bool is_leading_product(const command *c) {
    bool linear = lk_is_kernel(c, "linear");
    if (!(linear || lk_is_kernel(c, "matmul")) || !c->device->backend->host_memory)
        return false;
    const lk_view *out = &c->call.arg[0], *a = &c->call.arg[c->call.outputs];
    lk_view simple = lk_simplified_region(c, 0).view;
    if (!lk_is_dense(&simple, a->dtype))
        return false;
    return linear ? out->dtype == LK_F32
                  : (out->dtype == LK_F32 || out->dtype == LK_F64) && out->shape[0] == 1 &&
                        a->shape[2] > 0;
}

static bool uses_storage_of(const chain *ch, const command *c, bool only_written) {
    for (int arg = 0; arg < c->count; arg++)
        for (const operand *o = ch->operand; o < ch->operand + ch->operand_count; o++)
            if (o->region.storage == c->storage[arg] && (o->written || !only_written))
                return true;
    return false;
}

/* A neighbour joins on the chance that a later map uses both. Others must share memory. */
static bool may_follow(const chain *ch, const command *c, bool is_neighbour) {
    if (c->device != ch->device)
        return false;
    if (lk_is_kernel(c, "reduce"))
        return !ch->partner && ((const lk_reduce_params *)c->call.params)->kind == LK_REDUCE_SUM &&
               lk_view_count(&c->call.arg[1]) == ch->elements && uses_storage_of(ch, c, true);
    if (!is_float_map(c) || lk_view_count(c->call.arg) != ch->elements)
        return false;
    if (ch->steps == 0)
        return uses_storage_of(ch, c, true);
    return ((const lk_map_params *)c->call.params)->compute == ch->compute &&
           (is_neighbour || uses_storage_of(ch, c, false));
}

static bool start(chain *ch, const command *c) {
    bool is_map = is_float_map(c);
    if (!is_map && !is_leading_product(c))
        return false;
    memset(ch, 0, offsetof(chain, operand));
    ch->device = c->device;
    ch->span[ch->axes++] = ch->elements = lk_view_count(c->call.arg);
    return is_map ? add_map(ch, c) : add_partner(ch, c, 0);
}

static bool extend(chain *ch, const command *c) {
    return lk_is_kernel(c, "map") ? add_map(ch, c) : add_partner(ch, c, 1);
}

/* The chain of the commands at these places, which have made one before. */
static void rebuild(chain *ch, command *const *commands, const size_t *member, int count) {
    start(ch, commands[member[0]]);
    for (int i = 1; i < count; i++)
        extend(ch, commands[member[i]]);
}

/* Makes the longest chain from member[0] on, and returns how many commands it has. */
static int gather(chain *ch, command *const *commands, size_t end, size_t *member) {
    const command *passed[MOST_PASSED + 1];
    int count = 1, passed_count = 0;
    if (!start(ch, commands[member[0]]))
        return 0;
    for (size_t i = member[0] + 1; i < end && i < member[0] + REACH; i++) {
        const command *c = commands[i];
        if (!c || c->kind == MARK)
            continue;
        if (c->kind == HOST_CALL || ch->steps == LK_CHAIN_STEPS || passed_count > MOST_PASSED)
            break;
        bool joins = may_follow(ch, c, passed_count == 0);
        for (int other = 0; joins && other < passed_count; other++)
            joins = !lk_must_keep_order(passed[other], c);
        if (joins && extend(ch, c)) {
            member[count++] = i;
            if (c == ch->partner)
                break;
            continue;
        }
        if (joins)
            rebuild(ch, commands, member, count);
        passed[passed_count++] = c;
    }
    return count;
}

/* Whether the chain makes these values, and nothing else can ever read them. The last result always
 * stays, so that there is an output. */
static bool is_private(const chain *ch, const operand *o) {
    return lk_has_no_other_reader(o->region.storage, o->uses) && !o->read_first &&
           lk_compute_dtype(o->region.view.dtype) == ch->compute &&
           o != &ch->operand[ch->operand_of[ch->steps - 1][0]];
}

/* A product's result that only the chain reads need not pass through memory of its own. Returns a
 * later result in whose place it can be made, or NULL. */
static operand *host_of_product(chain *ch) {
    const operand *made = &ch->operand[0];
    if (!ch->partner || ch->shared != 0 ||
        !lk_has_no_other_reader(made->region.storage, made->uses + 1))
        return NULL;
    for (operand *o = ch->operand + 1; o < ch->operand + ch->operand_count; o++)
        if (o->place == LK_NOWHERE && !o->read_first && o->first_step >= made->last_step &&
            lk_is_dense(&o->region.view, made->region.view.dtype))
            return o;
    return NULL;
}

/* Returns how many operands are left as arrays, whose place is LK_NOWHERE for now. A GPU's launch
 * counts the partner's arguments among those. */
static int assign_registers(chain *ch) {
    int free_from[LK_CHAIN_REGISTERS] = {0};
    int arrays = ch->partner && !ch->device->backend->host_memory ? ch->partner->count : 0;
    for (operand *o = ch->operand; o < ch->operand + ch->operand_count; o++) {
        int r = is_private(ch, o) ? 0 : LK_CHAIN_REGISTERS;
        while (r < LK_CHAIN_REGISTERS && free_from[r] > o->first_step)
            r++;
        o->place = r < LK_CHAIN_REGISTERS ? LK_FIRST_REGISTER + r : LK_NOWHERE;
        if (r < LK_CHAIN_REGISTERS)
            free_from[r] = o->last_step;
        else
            arrays++;
    }
    return arrays;
}

typedef struct {
    lk_view view[LK_CHAIN_ARRAYS + MOST_PARTNER_ARGS];
    lk_storage *storage[LK_CHAIN_ARRAYS + MOST_PARTNER_ARGS];
    int count;
} arguments;

static int add_argument(arguments *args, lk_storage *storage, lk_view view) {
    view.offset += storage ? storage->base : 0;
    args->view[args->count] = view;
    args->storage[args->count] = storage;
    return args->count++;
}

static void add_arrays(arguments *args, chain *ch, bool written) {
    for (operand *o = ch->operand; o < ch->operand + ch->operand_count; o++)
        if (o->place == LK_NOWHERE && o->written == written)
            o->place = add_argument(args, o->region.storage, in_shape_of(ch, &o->region.view));
}

/* Fills in the partner's part of the parameters, and returns the kernel's name. */
static const char *describe_partner(const command *partner, lk_chain_params *params) {
    if (!partner)
        return "chain";
    params->partner_outputs = partner->call.outputs;
    params->partner_count = partner->count;
    if (lk_is_kernel(partner, "matmul")) {
        params->partner.matmul = *(const lk_matmul_params *)partner->call.params;
        return "matmul_chain";
    }
    if (lk_is_kernel(partner, "linear")) {
        params->partner.linear = *(const lk_linear_params *)partner->call.params;
        return "linear_chain";
    }
    params->partner.reduce = *(const lk_reduce_params *)partner->call.params;
    return "chain_reduce";
}

static command *command_for(chain *ch) {
    lk_chain_params params = {.compute = ch->compute, .steps = ch->steps};
    const char *name = describe_partner(ch->partner, &params);
    arguments args = {.count = 0};
    const operand *host = host_of_product(ch);
    if (host)
        ch->operand[0].place = 0; /* any array's, until the host has one */
    add_arrays(&args, ch, true);
    int outputs = args.count + params.partner_outputs;
    for (int arg = 0; arg < params.partner_count; arg++) {
        lk_region given = lk_argument_region(ch->partner, arg);
        if (host && arg == 0) {
            lk_never_store(given.storage);
            ch->operand[0].place = host->place;
            given.storage = host->region.storage, given.view.offset = host->region.view.offset;
            given.view.buffer = args.view[host->place].buffer;
        }
        add_argument(&args, given.storage, given.view);
    }
    add_arrays(&args, ch, false);
    for (int i = 0; i < ch->steps; i++) {
        const lk_call *call = &ch->map[i]->call;
        const lk_map_params *map = call->params;
        params.step[i] = (lk_chain_step){map->formula, call->arg[0].dtype, {0}, map->p, map->q};
        for (int arg = 0; arg < MAP_ARGS; arg++) {
            int number = ch->operand_of[i][arg];
            params.step[i].place[arg] =
                (int8_t)(number == LK_NOWHERE ? LK_NOWHERE : ch->operand[number].place);
        }
    }
    lk_kernel *kernel = lk_device_kernel(ch->device, name);
    lk_call call = {ch->device->state, &params, args.view, outputs, args.count};
    return kernel ? lk_kernel_command(ch->device, name, kernel, &call, sizeof params, args.storage)
                  : NULL;
}

/* Replaces commands[first] by its chain, if it has one, and the other members by NULL. */
static lk_status join(chain *ch, command **commands, size_t first, size_t end) {
    size_t member[LK_CHAIN_STEPS + 1] = {first};
    int count = gather(ch, commands, end, member);
    while (count > 1 && assign_registers(ch) > LK_CHAIN_ARRAYS)
        rebuild(ch, commands, member, --count);
    if (count < 2)
        return LK_OK;
    command *joined = command_for(ch);
    if (!joined)
        return lk_error_status();
    for (operand *o = ch->operand; o < ch->operand + ch->operand_count; o++)
        if (o->place >= LK_FIRST_REGISTER)
            lk_never_store(o->region.storage);
    for (int i = 0; i < count; i++) {
        lk_command_free(commands[member[i]]);
        commands[member[i]] = i == 0 ? joined : NULL;
    }
    return LK_OK;
}

lk_status lk_program_chain(lk_program *program, int64_t *split, bool exact) {
    bool fuses = true;
    LK_TRY(lk_read_switch("LOCKSTEP_FUSE", &fuses));
    if (!fuses)
        return LK_OK;
    chain ch;
    lk_status status = LK_OK;
    size_t middle = (size_t)*split, kept = 0;
    for (size_t i = 0; i < program->count; i++) {
        size_t end = i < middle ? middle : program->count;
        if (program->commands[i] && status == LK_OK && !exact)
            status = lk_join_epilogue(program->commands + i, end - i);
        if (program->commands[i] && status == LK_OK)
            status = join(&ch, program->commands, i, end);
        if (program->commands[i])
            program->commands[kept++] = program->commands[i];
        if (i < middle)
            *split = (int64_t)kept;
    }
    program->count = kept;
    return status;
}
