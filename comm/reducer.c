#include "comm/reducer.h"

#include "src/core/error.h"

#include <pthread.h>
#include <stdlib.h>

/* Not kept in the communicator, which may be freed before its optimizers. */
static lk_reducer *alive;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

lk_status lk_reducer_init(lk_reducer *reducer, const lk_comm *comm, lk_transport *transport,
                          lk_span gradients, lk_dtype dtype, const size_t *cuts, size_t cut_count,
                          size_t bucket_bytes) {
    *reducer =
        (lk_reducer){.comm = comm, .transport = transport, .gradients = gradients, .dtype = dtype};
    if (!(reducer->begin = lk_allocate(cut_count + 1, sizeof(size_t))))
        return LK_OUT_OF_MEMORY;
    size_t end = gradients.bytes;
    for (size_t i = cut_count; i-- > 1;) /* not at the first cut: the header needs no own bucket */
        if (end - cuts[i] >= bucket_bytes)
            end = reducer->begin[reducer->count++] = cuts[i];
    reducer->begin[reducer->count++] = 0;
    pthread_mutex_lock(&lock);
    reducer->next = alive;
    alive = reducer;
    pthread_mutex_unlock(&lock);
    return LK_OK;
}

void lk_reducer_destroy(lk_reducer *reducer) {
    pthread_mutex_lock(&lock);
    lk_reducer **link = &alive;
    while (*link && *link != reducer)
        link = &(*link)->next;
    if (*link)
        *link = reducer->next;
    pthread_mutex_unlock(&lock);
    free(reducer->begin);
}

static int count_reducers(const lk_comm *comm, int least_started) {
    int count = 0;
    pthread_mutex_lock(&lock);
    for (const lk_reducer *reducer = alive; reducer; reducer = reducer->next)
        count += reducer->comm == comm && reducer->started >= least_started;
    pthread_mutex_unlock(&lock);
    return count;
}

bool lk_reducer_is_alone(const lk_reducer *reducer) {
    return count_reducers(reducer->comm, 0) == 1;
}

bool lk_reducers_under_way(const lk_comm *comm) {
    return count_reducers(comm, 1) > 0;
}

int lk_reducer_bucket_at(const lk_reducer *reducer, size_t offset) {
    int bucket = 0;
    while (reducer->begin[bucket] > offset)
        bucket++;
    return bucket;
}

static lk_span span_at(const lk_reducer *reducer, size_t offset, size_t bytes) {
    return (lk_span){reducer->gradients.buffer, reducer->gradients.offset + offset, bytes};
}

size_t lk_reducer_bucket_end(const lk_reducer *reducer, int bucket) {
    return bucket > 0 ? reducer->begin[bucket - 1] : reducer->gradients.bytes;
}

static lk_status start_bucket(const lk_reducer *reducer, int bucket) {
    size_t begin = reducer->begin[bucket], end = lk_reducer_bucket_end(reducer, bucket);
    for (size_t i = reducer->division_count; i-- > 0 && reducer->division[i].offset >= begin;) {
        lk_division part = reducer->division[i];
        if (part.offset >= end)
            continue;
        LK_TRY(lk_transport_reduce_scatter(reducer->transport, "the gradient reduce-scatter",
                                           span_at(reducer, part.offset, part.bytes), part.bounds,
                                           reducer->narrow_from ? LK_BF16 : reducer->dtype));
        end = part.offset;
    }
    const char *what = "the gradient all-reduce";
    size_t middle = reducer->narrow_from > begin ? reducer->narrow_from : begin;
    if (!reducer->narrow_from || middle > end)
        middle = end;
    LK_TRY(lk_transport_sum(reducer->transport, what, span_at(reducer, middle, end - middle),
                            LK_BF16));
    return lk_transport_sum(reducer->transport, what, span_at(reducer, begin, middle - begin),
                            reducer->dtype);
}

lk_status lk_reducer_start(lk_reducer *reducer, int buckets) {
    while (reducer->started < buckets)
        LK_TRY(start_bucket(reducer, reducer->started++));
    return LK_OK;
}

lk_status lk_reducer_finish(lk_reducer *reducer) {
    LK_TRY(lk_reducer_start(reducer, reducer->count));
    LK_TRY(lk_transport_join(reducer->transport));
    reducer->started = 0;
    return LK_OK;
}
