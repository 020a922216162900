/* Keeps the ranks of a divided model in step, whichever of them have a pass to run. */
#include "src/optim/gathering.h"
#include "src/optim/optimizer.h"

#include <stdlib.h>
#include <xxhash.h>

/* What a rank brings to the meeting before a round. */
typedef struct {
    uint64_t hash; /* of the script that it is about to run, or else of the one it can follow */
    uint64_t works, cues;
} intent;

typedef struct {
    int leader;     /* the lowest rank that works, or -1 */
    int dissenter;  /* a rank that works to another script, or -1 */
    bool is_new;    /* to a rank that is to follow it */
    intent leaders; /* intent */
} round_plan;

static lk_status meet(lk_comm *comm, intent mine, round_plan *plan) {
    int ranks = lk_comm_size(comm);
    *plan = (round_plan){.leader = -1, .dissenter = -1};
    intent *all = lk_allocate((size_t)ranks, sizeof mine);
    lk_status status =
        all ? lk_comm_gather_all(comm, "a pass of the sharded model", &mine, sizeof mine, all)
            : LK_OUT_OF_MEMORY;
    for (int rank = ranks; status == LK_OK && rank-- > 0;)
        if (all[rank].works)
            *plan = (round_plan){rank, -1, false, all[rank]};
    for (int rank = 0; plan->leader >= 0 && rank < ranks; rank++) {
        bool differs = all[rank].hash != plan->leaders.hash;
        plan->dissenter = differs && all[rank].works ? rank : plan->dissenter;
        plan->is_new |= differs;
    }
    free(all);
    return status;
}

static lk_status learn(lk_optimizer *optimizer, const round_plan *plan, const lk_script *script,
                       lk_company *company, lk_arena *arena) {
    if (company->hash == plan->leaders.hash)
        return LK_OK;
    lk_program_free(company->program);
    *company = (lk_company){.program = lk_program_new()};
    LK_TRY(company->program ? lk_record_script(optimizer, company->program, script)
                            : LK_OUT_OF_MEMORY);
    LK_TRY(lk_program_plan(company->program, arena));
    company->hash = plan->leaders.hash;
    return LK_OK;
}

/* Collective. `company` is NULL on a rank that works, and `own` on one that does not. */
static lk_status pass_on_script(lk_optimizer *optimizer, const round_plan *plan,
                                const lk_script *own, lk_company *company, lk_arena *arena) {
    lk_comm *comm = optimizer->options.comm;
    lk_script script = {.count = plan->leaders.cues};
    script.cue = own ? own->cue : lk_allocate(script.count, sizeof(lk_cue));
    lk_status status = lk_comm_agree(comm, own || script.cue ? LK_OK : LK_OUT_OF_MEMORY);
    if (status == LK_OK)
        status = lk_comm_broadcast(comm, "a pass of the sharded model", script.cue,
                                   script.count * sizeof(lk_cue), plan->leader);
    if (status == LK_OK)
        status = lk_comm_agree(comm, own ? LK_OK : learn(optimizer, plan, &script, company, arena));
    if (!own)
        free(script.cue);
    return status;
}

static lk_status run_to_the_end(lk_optimizer *optimizer, lk_program *program, int64_t first,
                                int64_t end) {
    lk_status own = LK_OK, shared = LK_OK;
    lk_overlap_kernels(optimizer);
    for (int64_t next = first; shared == LK_OK && first < end; first = ++next) {
        while (next < end && !lk_is_exchange(program, next))
            next++;
        if (own == LK_OK && next > first)
            own = lk_program_run(program, first, next);
        if (next < end)
            shared = lk_program_run(program, next, next + 1);
    }
    lk_hooks()->overlap = NULL;
    optimizer->cut_short |= shared != LK_OK;
    return shared != LK_OK ? shared : own;
}

lk_status lk_run_woven(lk_optimizer *optimizer, const lk_script *script, lk_program *program,
                       int64_t first, int64_t end) {
    uint64_t hash = XXH3_64bits(script->cue, script->count * sizeof(lk_cue)) | 1;
    round_plan plan;
    LK_TRY(meet(optimizer->options.comm, (intent){hash, true, script->count}, &plan));
    if (plan.dissenter >= 0)
        return lk_fail(LK_BAD_INPUT,
                       "--shard-model needs the task to use the same weights in the same order on "
                       "all ranks, but ranks %d and %d differ",
                       plan.leader, plan.dissenter);
    LK_TRY(plan.is_new ? pass_on_script(optimizer, &plan, script, NULL, NULL) : LK_OK);
    return run_to_the_end(optimizer, program, first, end);
}

/* A round that cannot begin is for the ranks that wanted it to report. They then come here. */
lk_status lk_keep_company(lk_optimizer *optimizer, lk_company *company, lk_arena *arena) {
    for (;;) {
        round_plan plan;
        LK_TRY(meet(optimizer->options.comm, (intent){.hash = company->hash}, &plan));
        if (plan.leader < 0)
            return LK_OK;
        if (plan.dissenter >= 0 ||
            (plan.is_new && pass_on_script(optimizer, &plan, NULL, company, arena) != LK_OK))
            continue;
        LK_TRY(run_to_the_end(optimizer, company->program, 0, lk_program_length(company->program)));
    }
}
