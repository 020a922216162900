#include "comm/shared_graphs.h"

#include "comm/transport_kind.h"

#include <stdlib.h>
#include <xxhash.h>

static size_t count_of(const lk_shared_graphs *graphs) {
    return graphs->made < LK_LENGTH(graphs->table) ? graphs->made : LK_LENGTH(graphs->table);
}

static void unsettle(lk_shared_graphs *graphs) {
    for (size_t i = 0; i < count_of(graphs); i++)
        graphs->table[i].settled = false;
}

lk_shared_graph *lk_settled_graph(lk_shared_graphs *graphs, const lk_transport *transport,
                                  lk_offer offer, int64_t occasion) {
    if (graphs->meetings != transport->comm->started[LK_LANE_DIRECT])
        unsettle(graphs);
    for (size_t i = 0; occasion != 0 && i < count_of(graphs); i++)
        if (graphs->table[i].settled && graphs->table[i].own == offer.own)
            return &graphs->table[i];
    return NULL;
}

static void drop(lk_shared_graph *shared, const lk_transport *transport) {
    if (shared->graph)
        transport->backend->graph_free(transport->state, shared->graph);
    *shared = (lk_shared_graph){0};
}

static lk_shared_graph *choose(lk_shared_graphs *graphs, const lk_transport *transport,
                               const lk_offer *all) {
    const lk_comm *comm = transport->comm;
    bool alike = all[0].order != 0, may_capture = true;
    for (int rank = 0; rank < comm->size; rank++) {
        alike &= all[rank].order == all[0].order;
        may_capture &= all[rank].may_capture != 0;
    }
    uint64_t company = XXH3_64bits(all, (size_t)comm->size * sizeof *all);
    for (size_t i = 0; alike && i < count_of(graphs); i++) {
        lk_shared_graph *known = &graphs->table[i];
        if (known->company == company) {
            known->capture = may_capture;
            known->settled = true;
            return known;
        }
    }
    unsettle(graphs);
    if (!alike)
        return NULL;
    lk_shared_graph *added = &graphs->table[graphs->made++ % LK_LENGTH(graphs->table)];
    drop(added, transport);
    *added = (lk_shared_graph){.company = company, .own = all[comm->rank].own};
    return added;
}

lk_status lk_compare_offers(lk_shared_graphs *graphs, const lk_transport *transport,
                            const char *what, lk_offer offer, lk_shared_graph **shared) {
    lk_comm *comm = transport->comm;
    lk_offer *all = lk_allocate((size_t)comm->size, sizeof *all);
    if (!all)
        return lk_error_status();
    lk_status status = lk_comm_gather_all(comm, what, &offer, sizeof offer, all);
    *shared = status == LK_OK ? choose(graphs, transport, all) : NULL;
    graphs->meetings = comm->started[LK_LANE_DIRECT];
    free(all);
    return status;
}

void lk_shared_graphs_drop(lk_shared_graphs *graphs, const lk_transport *transport) {
    for (size_t i = 0; i < count_of(graphs); i++)
        drop(&graphs->table[i], transport);
}
