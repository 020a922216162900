/* Puts a sum together from its levels, as a row of stages: scatters within the node, one stage
 * between nodes, and gathers within the node. */
#include "comm/sum_level.h"

#include <stdlib.h>
#include <string.h>

enum { CACHE_LINE = 64 };

typedef struct {
    lk_host_sum base;
    lk_comm *comm;
    int nodes, own_node;
    int *first_of, *ranks; /* node n has ranks[first_of[n]] up to ranks[first_of[n + 1]] */
    int fewest, most;      /* ranks on a node */
    lk_sum_level *node;    /* NULL without shared memory */
    /* The ranks with this one's local rank; NULL on one node, or unless every node has such a one.
     */
    lk_sum_level *across;
    /* All ranks. For all sums without shared memory, and for given parts on unequal nodes. */
    lk_sum_level *flat;

    lk_terms terms;
    int stage;
    lk_sum_level *running; /* or NULL */
} host_sum;

/* The first `sharers` members get equal parts, and the others none. */
static void cut_evenly(lk_sum_level *level, lk_part whole, int sharers) {
    int64_t each = lk_round_up(lk_divide_up((int64_t)whole.bytes, sharers), CACHE_LINE);
    for (int member = 0; member < level->size; member++)
        level->parts[member] = lk_piece_of(whole, (size_t)member, (size_t)each);
}

static lk_part part_of(const host_sum *sum, int rank) {
    const size_t *bounds = sum->terms.bounds;
    return (lk_part){sum->terms.data + bounds[rank], bounds[rank + 1] - bounds[rank]};
}

static void start(host_sum *sum, lk_sum_level *level, lk_sum_verb verb) {
    lk_terms terms = sum->terms;
    terms.verb = verb;
    sum->running = level;
    level->begin(level, terms);
}

static void start_alone(host_sum *sum, lk_sum_level *level) {
    lk_sum_verb verb = sum->terms.verb;
    if (verb == LK_SUM_ALL)
        cut_evenly(level, (lk_part){sum->terms.data, sum->terms.bytes}, level->size);
    for (int rank = 0; verb != LK_SUM_ALL && rank < level->size; rank++)
        level->parts[rank] = part_of(sum, rank);
    start(sum, level, verb == LK_SUM_GATHER_IN_NODE ? LK_SUM_GATHER : verb);
}

static bool start_all_reduce_stage(host_sum *sum, int stage) {
    lk_sum_level *node = sum->node;
    if (stage == 0)
        cut_evenly(node, (lk_part){sum->terms.data, sum->terms.bytes}, sum->fewest);
    if (stage == 1 && sum->across) {
        cut_evenly(sum->across, node->parts[node->me], sum->nodes);
        start(sum, sum->across, LK_SUM_ALL);
    } else if ((stage == 0 || stage == 2) && node->size > 1) {
        start(sum, node, stage == 0 ? LK_SUM_SCATTER : LK_SUM_GATHER);
    }
    return stage <= 2;
}

/* On every node, a rank's part is looked after by the one with its local rank. The node has a stage
 * for each node's parts. */
static bool start_stage_of_parts(host_sum *sum, int stage) {
    if (stage > sum->nodes)
        return false;
    int node = sum->terms.verb == LK_SUM_SCATTER ? stage : sum->nodes - stage;
    lk_sum_level *level = node < sum->nodes ? sum->node : sum->across;
    for (int member = 0; member < level->size; member++) {
        int place = level == sum->node ? sum->first_of[node] + member
                                       : sum->first_of[member] + sum->node->me;
        level->parts[member] = part_of(sum, sum->ranks[place]);
    }
    start(sum, level, sum->terms.verb);
    return true;
}

/* False past the last stage. One in which this rank has nothing to do starts nothing. */
static bool start_stage(host_sum *sum, int stage) {
    bool all = sum->terms.verb == LK_SUM_ALL, in_node = sum->terms.verb == LK_SUM_GATHER_IN_NODE;
    if (sum->node && sum->nodes > 1 && !in_node && (all || !sum->flat))
        return all ? start_all_reduce_stage(sum, stage) : start_stage_of_parts(sum, stage);
    if (stage == 0)
        start_alone(sum, sum->flat ? sum->flat : sum->node);
    return stage == 0;
}

static void begin(lk_host_sum *base, lk_terms terms) {
    host_sum *sum = (host_sum *)base;
    sum->terms = terms;
    sum->stage = 0;
}

static lk_status advance(lk_host_sum *base, uint64_t *steps, bool *done) {
    host_sum *sum = (host_sum *)base;
    *done = true;
    do {
        if (sum->running)
            LK_TRY(sum->running->advance(sum->running, steps, done));
        if (!*done)
            return LK_OK;
        sum->running = NULL;
    } while (start_stage(sum, sum->stage++));
    return LK_OK;
}

static void free_sum(lk_host_sum *base) {
    host_sum *sum = (host_sum *)base;
    lk_sum_level *levels[] = {sum->node, sum->across, sum->flat};
    for (size_t i = 0; i < LK_LENGTH(levels); i++)
        if (levels[i])
            levels[i]->free(levels[i]);
    free(sum->first_of);
    free(sum->ranks);
    free(sum);
}

static lk_status list_nodes(host_sum *sum) {
    const lk_comm *comm = sum->comm;
    sum->first_of = lk_allocate((size_t)comm->size + 1, sizeof(int));
    sum->ranks = lk_allocate((size_t)comm->size, sizeof(int));
    if (!sum->first_of || !sum->ranks)
        return LK_OUT_OF_MEMORY;
    sum->fewest = comm->size;
    for (int lowest = 0, listed = 0; lowest < comm->size; lowest++) {
        if (lk_comm_node(comm, lowest) != lowest)
            continue;
        if (lk_comm_node(comm, comm->rank) == lowest)
            sum->own_node = sum->nodes;
        for (int rank = lowest; rank < comm->size; rank++)
            if (lk_comm_node(comm, rank) == lowest)
                sum->ranks[listed++] = rank;
        int count = listed - sum->first_of[sum->nodes];
        sum->first_of[++sum->nodes] = listed;
        sum->fewest = (int)lk_min64(sum->fewest, count);
        sum->most = (int)lk_max64(sum->most, count);
    }
    return LK_OK;
}

/* What the ranks' environments ask for, summed. */
enum { NO_SHARED_MEMORY, RING, OWN_ALL_REDUCE, WISHES };

static lk_status read_wishes(double wishes[WISHES]) {
    bool shares = true;
    LK_TRY(lk_read_switch("LOCKSTEP_SHARED_MEMORY", &shares));
    const char *way = getenv("LOCKSTEP_ALL_REDUCE");
    wishes[NO_SHARED_MEMORY] = !shares;
    wishes[RING] = way && strcmp(way, "ring") == 0;
    wishes[OWN_ALL_REDUCE] = way && strcmp(way, "mpi") == 0;
    if (way && wishes[RING] + wishes[OWN_ALL_REDUCE] == 0)
        return lk_fail(LK_BAD_INPUT, "LOCKSTEP_ALL_REDUCE must be ring or mpi, not '%s'", way);
    return LK_OK;
}

/* A cluster's MPI knows its network, so the ring is used only where it has been measured to win:
 * below four members, Open MPI sends all the data up a tree and down again. */
static bool prefers_ring(const double wishes[WISHES], int members) {
    int most_for_ring = 0;
#ifdef OPEN_MPI
    most_for_ring = 3;
#endif
    return wishes[RING] > 0 || (wishes[OWN_ALL_REDUCE] == 0 && members <= most_for_ring);
}

/* The ranks that give one colour, ordered by `place`. MPI_UNDEFINED leaves `*level` NULL. */
static lk_status connect_level(lk_comm *comm, lk_lane lane, int colour, int place, bool by_ring,
                               lk_sum_level **level) {
    MPI_Comm members;
    LK_TRY(lk_mpi_check(comm, "connecting the nodes",
                        MPI_Comm_split(comm->lane[lane], colour, place, &members)));
    bool made = colour == MPI_UNDEFINED || (*level = lk_network_level_new(comm, members, by_ring));
    return lk_comm_agree(comm, made ? LK_OK : LK_OUT_OF_MEMORY);
}

static lk_status make_levels(host_sum *sum, lk_lane lane) {
    lk_comm *comm = sum->comm;
    double wishes[WISHES];
    LK_TRY(lk_comm_agree(comm, list_nodes(sum)));
    LK_TRY(lk_comm_agree(comm, read_wishes(wishes)));
    LK_TRY(lk_comm_sum(comm, "choosing the transport", wishes, WISHES));
    if (sum->most > 1 && wishes[NO_SHARED_MEMORY] == 0)
        sum->node = lk_node_level_new(comm, sum->most);
    if (sum->node && sum->nodes > 1)
        LK_TRY(connect_level(comm, lane,
                             comm->local_rank < sum->fewest ? comm->local_rank : MPI_UNDEFINED,
                             sum->own_node, prefers_ring(wishes, sum->nodes), &sum->across));
    if (!sum->node || sum->fewest < sum->most)
        LK_TRY(
            connect_level(comm, lane, 0, comm->rank, prefers_ring(wishes, comm->size), &sum->flat));
    sum->base.node_ranks = sum->flat ? 1 : sum->most;
    sum->base.over_network = !sum->node || sum->nodes > 1;
    sum->base.name = !sum->node        ? "MPI"
                     : sum->nodes == 1 ? "MPI and shared memory"
                                       : "shared memory within nodes and MPI between them";
    return LK_OK;
}

lk_host_sum *lk_host_sum_new(lk_comm *comm, lk_lane lane) {
    host_sum *sum = lk_allocate(1, sizeof *sum);
    if (lk_comm_agree(comm, sum ? LK_OK : LK_OUT_OF_MEMORY) != LK_OK) {
        free(sum);
        return NULL;
    }
    *sum = (host_sum){.base = {.begin = begin, .advance = advance, .free = free_sum}, .comm = comm};
    if (make_levels(sum, lane) == LK_OK)
        return &sum->base;
    free_sum(&sum->base);
    return NULL;
}
