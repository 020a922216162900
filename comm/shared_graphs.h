/* Decides when the ranks replay a graph with collectives in it. NCCL wants all ranks to capture at
 * once, and each to replay only what it captured in that same company. But ranks have different
 * programs when their rows differ, and some may have none.
 *
 * So they compare what they are about to run, and keep a graph for each combination. Every rank's
 * table changes at the same meetings, and so stays in step. No meeting is needed for an occasion
 * that came before, until a new combination or any collective of the hosts comes between: only then
 * can some rank have recorded or moved a program. */
#ifndef LK_COMM_SHARED_GRAPHS_H
#define LK_COMM_SHARED_GRAPHS_H

#include "comm/transport.h"

/* What a rank is about to run, as hashes. All zeros if it has no stretch. */
typedef struct {
    uint64_t order; /* of its collectives, which must be the same on all ranks */
    uint64_t own;   /* of the stretch, its occasion and the collectives' addresses */
    uint64_t may_capture;
} lk_offer;

typedef struct {
    uint64_t company, own; /* hashes of all ranks' offers, and this rank's */
    void *graph;           /* or NULL */
    bool capture;          /* all ranks have run it before, and may capture it */
    bool settled;          /* needs no meeting */
} lk_shared_graph;

/* Zero it first. */
typedef struct {
    lk_shared_graph table[256]; /* the oldest makes way */
    size_t made;
    int64_t meetings; /* the hosts' collectives so far, when the ranks last compared */
} lk_shared_graphs;

/* The graph that all ranks will replay without meeting; NULL on all if there is none. */
lk_shared_graph *lk_settled_graph(lk_shared_graphs *graphs, const lk_transport *transport,
                                  lk_offer offer, int64_t occasion);
/* Collective. `*shared` is NULL unless all ranks offer the same order. */
lk_status lk_compare_offers(lk_shared_graphs *graphs, const lk_transport *transport,
                            const char *what, lk_offer offer, lk_shared_graph **shared);
/* NCCL cannot close or abort a communicator that a graph still refers to. */
void lk_shared_graphs_drop(lk_shared_graphs *graphs, const lk_transport *transport);

#endif
