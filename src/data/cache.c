#include "src/data/cache.h"

#include "comm/comm.h"

#include <pthread.h>

typedef struct lk_cache_head {
    pthread_mutex_t lock; /* over all but the data */
    pthread_cond_t changed;
    int64_t clock, loads;
} head;

typedef struct lk_cache_slot {
    int64_t wanted_at; /* 0 if it is empty */
    int32_t block, pins;
    bool loading;
} slot;

static void share_lock(head *shared) {
    pthread_mutexattr_t lock;
    pthread_mutexattr_init(&lock);
    pthread_mutexattr_setpshared(&lock, PTHREAD_PROCESS_SHARED);
    pthread_mutex_init(&shared->lock, &lock);
    pthread_condattr_t condition;
    pthread_condattr_init(&condition);
    pthread_condattr_setpshared(&condition, PTHREAD_PROCESS_SHARED);
    pthread_cond_init(&shared->changed, &condition);
}

lk_status lk_cache_open(lk_cache *cache, lk_comm *comm, const lk_blocks *blocks) {
    size_t slots = (size_t)(blocks->slots ? blocks->slots : blocks->count);
    size_t tables = sizeof(head) + slots * sizeof(slot) + (size_t)blocks->count * sizeof(int32_t);
    tables = (size_t)lk_round_up((int64_t)tables, 64);
    void *memory;
    if (lk_comm_share_memory(comm, tables + blocks->bytes, &memory) != LK_OK)
        return lk_fail(lk_error_status(), "%s; lower --memory-budget", lk_error());
    *cache = (lk_cache){.blocks = blocks, .comm = comm, .head = memory};
    cache->slot = (slot *)(cache->head + 1);
    cache->slot_of = (int32_t *)(cache->slot + slots);
    cache->data = (char *)memory + tables;
    if (lk_comm_local_rank(comm) == 0)
        share_lock(cache->head);
    return lk_comm_agree(comm, LK_OK);
}

void lk_cache_close(lk_cache *cache) {
    if (cache->head)
        lk_comm_unshare_memory(cache->comm, cache->head);
}

static slot *slot_holding(const lk_cache *cache, int64_t block) {
    return cache->slot_of[block] ? &cache->slot[cache->slot_of[block] - 1] : NULL;
}

static char *memory_of(const lk_cache *cache, const slot *place) {
    const lk_blocks *blocks = cache->blocks;
    return cache->data + (blocks->slots ? (size_t)(place - cache->slot) * blocks->slot_bytes
                                        : blocks->block[place->block].offset);
}

/* NULL if every slot is in use. */
static slot *find_room(const lk_cache *cache, int64_t block) {
    if (!cache->blocks->slots)
        return &cache->slot[block];
    slot *oldest = NULL;
    for (slot *place = cache->slot; place < cache->slot + cache->blocks->slots; place++)
        if (!place->pins && !place->loading && (!oldest || place->wanted_at < oldest->wanted_at))
            oldest = place;
    return oldest;
}

/* Call with the lock held; it is let go during the read. */
static lk_status load(lk_cache *cache, lk_block_reader *reader, int64_t block, slot *place) {
    head *shared = cache->head;
    if (place->wanted_at)
        cache->slot_of[place->block] = 0;
    *place = (slot){.wanted_at = ++shared->clock, .block = (int32_t)block, .loading = true};
    cache->slot_of[block] = (int32_t)(place - cache->slot) + 1;
    shared->loads++;
    pthread_mutex_unlock(&shared->lock);
    lk_status status =
        lk_block_load(reader, cache->blocks, &cache->blocks->block[block], memory_of(cache, place));
    pthread_mutex_lock(&shared->lock);
    place->loading = false;
    if (status != LK_OK)
        place->wanted_at = cache->slot_of[block] = 0;
    pthread_cond_broadcast(&shared->changed);
    return status;
}

lk_status lk_cache_pin(lk_cache *cache, lk_block_reader *reader, const lk_block *block,
                       const char **memory) {
    int64_t index = block - cache->blocks->block;
    lk_status status = LK_OK;
    slot *place;
    pthread_mutex_lock(&cache->head->lock);
    while (status == LK_OK && (!(place = slot_holding(cache, index)) || place->loading)) {
        slot *room = place ? NULL : find_room(cache, index);
        if (room)
            status = load(cache, reader, index, room);
        else
            pthread_cond_wait(&cache->head->changed, &cache->head->lock);
    }
    if (status == LK_OK) {
        place->pins++;
        *memory = memory_of(cache, place);
    }
    pthread_mutex_unlock(&cache->head->lock);
    return status;
}

void lk_cache_unpin(lk_cache *cache, const lk_block *block) {
    pthread_mutex_lock(&cache->head->lock);
    if (--slot_holding(cache, block - cache->blocks->block)->pins == 0)
        pthread_cond_broadcast(&cache->head->changed);
    pthread_mutex_unlock(&cache->head->lock);
}

lk_status lk_cache_fetch(lk_cache *cache, lk_block_reader *reader, const lk_block *block) {
    int64_t index = block - cache->blocks->block;
    pthread_mutex_lock(&cache->head->lock);
    slot *room = slot_holding(cache, index) ? NULL : find_room(cache, index);
    lk_status status = room ? load(cache, reader, index, room) : LK_OK;
    pthread_mutex_unlock(&cache->head->lock);
    return status;
}

void lk_cache_keep(lk_cache *cache, const int32_t *blocks, int64_t count) {
    pthread_mutex_lock(&cache->head->lock);
    for (int64_t i = 0; i < count; i++) {
        slot *place = slot_holding(cache, blocks[i]);
        if (place)
            place->wanted_at = ++cache->head->clock;
    }
    pthread_mutex_unlock(&cache->head->lock);
}

int64_t lk_cache_loads(lk_cache *cache) {
    pthread_mutex_lock(&cache->head->lock);
    int64_t loads = cache->head->loads;
    pthread_mutex_unlock(&cache->head->lock);
    return loads;
}
