/* Runs recorded passes on a model that the ranks divide.
 *
 * A divided weight and its gradient are stand-ins without memory. Once a pass is recorded, each run
 * of uses of a weight gets a temporary of its own, with a gather that starts one weight ahead. A
 * gradient gets one that is scattered to its owners after its last use. Planning then packs these
 * into the arena like any activation, which is all the releasing there is.
 *
 * Every rank must take part in those exchanges, rows or none. So the ranks meet before each pass,
 * and those with nothing to compute follow the others' script. */
#ifndef LK_OPTIM_GATHERING_H
#define LK_OPTIM_GATHERING_H

#include "src/core/program.h"
#include "src/optim/layout.h"

typedef enum {
    LK_CUE_GATHER,     /* subject: the number of a tensor of the model */
    LK_CUE_SCATTER,    /* likewise, or LK_THE_FRONT */
    LK_CUE_JOIN,       /* waits for both, and adds the gradients that have come */
    LK_CUE_STATISTICS, /* batch norm's sum; subject: its number of elements */
    LK_CUE_END_ROUND,  /* of exact sums */
} lk_cue_verb;
enum { LK_THE_FRONT = -1 };

typedef struct {
    lk_cue_verb verb;
    lk_dtype dtype;
    int64_t subject;
} lk_cue;

/* The exchanges of a part of a program, which do not depend on its number of rows. Zero it first.
 */
typedef struct {
    lk_cue *cue; /* from malloc */
    size_t count, capacity;
} lk_script;

/* What a rank without work runs. Zero it first. */
typedef struct {
    lk_program *program;
    uint64_t hash; /* of its script */
} lk_company;

/* For lk_storage's `stand_in`. */
static inline int64_t lk_stand_in_for(size_t tensor, bool gradient) {
    return 1 + 2 * (int64_t)tensor + gradient;
}

/* weave.c. Puts the exchanges into a program that is yet to be planned. Commands before and from
 * `*split`, which is moved along, get a script each, and nothing is under way between the two. The
 * second part holds backward, unless it is empty. */
lk_status lk_weave(lk_optimizer *optimizer, lk_program *program, int64_t *split,
                   lk_script scripts[2]);
/* Records the exchanges of a script into an empty program, with zeros for all it contributes. */
lk_status lk_record_script(lk_optimizer *optimizer, lk_program *program, const lk_script *script);
bool lk_is_exchange(const lk_program *program, int64_t command);

/* rounds.c. Runs commands `first` to `end` of a woven program, while each other rank is in this
 * call or the next. After a kernel fails, it still finishes the exchanges. */
lk_status lk_run_woven(lk_optimizer *optimizer, const lk_script *script, lk_program *program,
                       int64_t first, int64_t end);
/* Serves the others until all are in this call. That overwrites what is in `arena`. */
lk_status lk_keep_company(lk_optimizer *optimizer, lk_company *company, lk_arena *arena);

/* exchanges.c: the host calls, whose context is the optimizer and whose word is a cue's subject. */
lk_host_function lk_start_gather;  /* tensors: the whole weight */
lk_host_function lk_start_scatter; /* tensors: the whole gradient, and an inbox or LK_NONE */
lk_host_function lk_join_exchanges;
lk_host_function lk_add_scattered; /* as for lk_start_scatter */
lk_host_function lk_end_round;
/* The elements of a scatter's inbox, or -1 if the transport adds up the gradients itself. */
int64_t lk_inbox_length(const lk_optimizer *optimizer, int64_t subject);

#endif
