#include "comm/team.h"

#include "src/core/error.h"

#include <stdlib.h>

static lk_span part_of(lk_span span, const size_t *bounds, int member) {
    return (lk_span){span.buffer, span.offset + bounds[member],
                     bounds[member + 1] - bounds[member]};
}

/* Without an inbox it gathers, and with one it deals. */
static lk_status exchange(const lk_team *team, const char *what, lk_span span, const size_t *bounds,
                          const lk_span *inbox) {
    lk_parcel *messages = lk_allocate(2 * (size_t)team->size, sizeof *messages);
    if (!messages)
        return LK_OUT_OF_MEMORY;
    lk_span own = part_of(span, bounds, team->index);
    int count = 0;
    for (int member = 0; member < team->size; member++) {
        if (member == team->index)
            continue;
        lk_span out = own, in = part_of(span, bounds, member);
        if (inbox) {
            size_t row = (size_t)(member - (member > team->index));
            out = in;
            in = (lk_span){inbox->buffer, inbox->offset + row * own.bytes, own.bytes};
        }
        if (in.bytes > 0)
            messages[count++] = (lk_parcel){in, lk_team_rank(team, member), false};
        if (out.bytes > 0)
            messages[count++] = (lk_parcel){out, lk_team_rank(team, member), true};
    }
    lk_status status = lk_transport_exchange(team->transport, what, messages, count);
    free(messages);
    return status;
}

lk_status lk_team_gather(const lk_team *team, const char *what, lk_span span,
                         const size_t *bounds) {
    if (team->is_node)
        return lk_transport_gather_in_node(team->transport, what, span, bounds);
    return team->is_everyone ? lk_transport_gather_all(team->transport, what, span, bounds)
                             : exchange(team, what, span, bounds, NULL);
}

lk_status lk_team_deal(const lk_team *team, const char *what, lk_span span, const size_t *bounds,
                       lk_span inbox) {
    return exchange(team, what, span, bounds, &inbox);
}
