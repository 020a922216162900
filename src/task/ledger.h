/* Adds up the sums of all parts on all ranks, in float64, and makes results of them. */
#ifndef LK_TASK_LEDGER_H
#define LK_TASK_LEDGER_H

#include "lockstep/comm.h"
#include "src/task/batch.h"
#include "src/task/results.h"

/* Zero it first. A rank that has had no part knows no layout, and learns the results from one that
 * does. */
typedef struct {
    lk_tensor *table; /* on the device: a row for each part since the last settling */
    int64_t parts, width;
    /* With a stride, these say where this rank's parts come in the order of all. */
    int64_t first_place, stride;
    uint64_t signature; /* of the layout of all parts so far; 0 before the first */
    bool mixed;         /* parts differed in their layouts, so there are no results */
    int knower;         /* the lowest rank that knows the layout; -1 if none does */
    double *totals;     /* [width], on all ranks */
} lk_ledger;

void lk_ledger_clear(lk_ledger *ledger);
void lk_ledger_free(lk_ledger *ledger);

/* `most` is the number of parts that this rank may add before the next settling. */
lk_status lk_ledger_add(lk_ledger *ledger, lk_tensor *sums, uint64_t signature, int64_t most);

/* Collective. Moves all ranks' parts into the totals: if `in_order`, one by one in the order of
 * the ranks, so that the bits do not depend on who had which. `layout` is the rank's newest.
 * `status` is its own so far, and a failure on any rank is returned on all. `*stop` (which may be
 * NULL) becomes whether any rank set it. */
lk_status lk_ledger_settle(lk_ledger *ledger, lk_comm *comm, const lk_layout *layout, bool in_order,
                           lk_status status, bool *stop);
/* Collective. Without parts, or with mixed ones, there are no results and the loss is NaN. */
lk_status lk_ledger_results(const lk_ledger *ledger, lk_comm *comm, const lk_layout *layout,
                            lk_results *results);

#endif
