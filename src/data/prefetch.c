#include "src/data/prefetch.h"

#include "src/core/thread.h"

#include <stdlib.h>
#include <string.h>

struct lk_prefetcher {
    lk_cache *cache;
    pthread_t thread;
    bool has_thread;
    pthread_mutex_t lock; /* over the fields below */
    pthread_cond_t asked;
    bool ending;
    int64_t next, count;
    int32_t wanted[];
};

static void *fetch_wanted(void *context) {
    lk_prefetcher *prefetcher = context;
    const lk_blocks *blocks = prefetcher->cache->blocks;
    lk_block_reader reader = {0};
    pthread_mutex_lock(&prefetcher->lock);
    while (!prefetcher->ending) {
        if (prefetcher->next == prefetcher->count) {
            pthread_cond_wait(&prefetcher->asked, &prefetcher->lock);
            continue;
        }
        const lk_block *block = &blocks->block[prefetcher->wanted[prefetcher->next++]];
        pthread_mutex_unlock(&prefetcher->lock);
        /* After a failure, the rank that reads the block tries again and reports it. */
        lk_cache_fetch(prefetcher->cache, &reader, block);
        pthread_mutex_lock(&prefetcher->lock);
    }
    pthread_mutex_unlock(&prefetcher->lock);
    lk_block_reader_close(&reader, blocks);
    return NULL;
}

lk_prefetcher *lk_prefetcher_new(lk_cache *cache) {
    lk_prefetcher *prefetcher =
        lk_allocate(1, sizeof *prefetcher + (size_t)cache->blocks->slots * sizeof(int32_t));
    if (!prefetcher)
        return NULL;
    prefetcher->cache = cache;
    pthread_mutex_init(&prefetcher->lock, NULL);
    pthread_cond_init(&prefetcher->asked, NULL);
    hbool_t safe = false;
    H5is_library_threadsafe(&safe);
    prefetcher->has_thread =
        safe && lk_start_thread(&prefetcher->thread, fetch_wanted, prefetcher) == 0;
    return prefetcher;
}

void lk_prefetcher_free(lk_prefetcher *prefetcher) {
    if (!prefetcher)
        return;
    pthread_mutex_lock(&prefetcher->lock);
    prefetcher->ending = true;
    pthread_cond_signal(&prefetcher->asked);
    pthread_mutex_unlock(&prefetcher->lock);
    if (prefetcher->has_thread)
        pthread_join(prefetcher->thread, NULL);
    free(prefetcher);
}

void lk_prefetch(lk_prefetcher *prefetcher, const int32_t *blocks, int64_t count) {
    lk_cache_keep(prefetcher->cache, blocks, count);
    pthread_mutex_lock(&prefetcher->lock);
    memcpy(prefetcher->wanted, blocks, (size_t)count * sizeof *blocks);
    prefetcher->next = 0;
    prefetcher->count = count;
    pthread_cond_signal(&prefetcher->asked);
    pthread_mutex_unlock(&prefetcher->lock);
}
