/* Some ranks of a transport, evenly spaced, and what they can do without the others. */
#ifndef LK_COMM_TEAM_H
#define LK_COMM_TEAM_H

#include "comm/transport.h"

typedef struct {
    lk_transport *transport;
    int size, index;   /* this rank is member `index` */
    int first, stride; /* member i is rank first + i * stride */
    bool is_everyone;
    bool is_node; /* one of several. Its ranks may be spaced in any way, and can only gather */
} lk_team;

static inline int lk_team_rank(const lk_team *team, int member) {
    return team->first + member * team->stride;
}

/* As lk_transport_gather_all, with a part for each member. */
lk_status lk_team_gather(const lk_team *team, const char *what, lk_span span, const size_t *bounds);
/* Sends each other member its part of `span`. Their versions of this rank's part arrive in `inbox`,
 * one behind the other. Queued, like lk_transport_exchange. */
lk_status lk_team_deal(const lk_team *team, const char *what, lk_span span, const size_t *bounds,
                       lk_span inbox);

#endif
