#include "src/data/stream.h"

#include "comm/comm.h"

#include <stdlib.h>

enum { MAX_LOOK_AHEAD = 16 };

/* The training rows that come before a block's row `index` in file order. */
static int64_t rows_before(const lk_stream_order *stream, const lk_block *block, int64_t index) {
    return lk_train_rows_before(stream->holdout, block->part->first_row + block->first + index);
}

lk_status lk_stream_open(lk_stream_order *stream, lk_cache *cache, const lk_holdout *holdout,
                         uint64_t seed) {
    const lk_blocks *blocks = cache->blocks;
    *stream = (lk_stream_order){.blocks = blocks, .holdout = holdout, .seed = seed, .epoch = -1};
    if (!(stream->candidate = lk_allocate((size_t)blocks->count, sizeof(int32_t))))
        return lk_error_status();
    for (int32_t i = 0; i < blocks->count; i++) {
        const lk_block *block = &blocks->block[i];
        if (holdout->listed
                ? rows_before(stream, block, block->rows) > rows_before(stream, block, 0)
                : block->part->split == LK_TRAIN)
            stream->candidate[stream->count++] = i;
    }
    stream->windows = lk_divide_up(stream->count, blocks->slots / 2);
    /* One for each of the node's threads, and few enough that ranks far apart all have room. */
    int64_t ranks = lk_comm_local_size(cache->comm);
    stream->look_ahead = lk_min64(lk_min64(ranks + 1, MAX_LOOK_AHEAD), blocks->slots / 2 / ranks);
    if (!(stream->sequence = lk_allocate((size_t)stream->count, sizeof(int32_t))) ||
        !(stream->before = lk_allocate((size_t)stream->count + 1, sizeof(int64_t))) ||
        !(stream->prefetcher = lk_prefetcher_new(cache)))
        return lk_error_status();
    return LK_OK;
}

void lk_stream_close(lk_stream_order *stream) {
    lk_prefetcher_free(stream->prefetcher);
    free(stream->candidate);
    free(stream->sequence);
    free(stream->before);
}

static void shuffle_blocks(lk_stream_order *stream, int64_t epoch) {
    uint64_t key = lk_order_key(stream->seed, LK_DRAW_BLOCKS, epoch, 0);
    for (int64_t i = 0; i < stream->count; i++) {
        stream->sequence[i] = stream->candidate[lk_permuted(key, stream->count, i)];
        const lk_block *block = &stream->blocks->block[stream->sequence[i]];
        stream->before[i + 1] = stream->before[i] + rows_before(stream, block, block->rows) -
                                rows_before(stream, block, 0);
    }
    stream->epoch = epoch;
    stream->window.first = stream->window.end = stream->asked_count = 0;
}

/* The last entry of the sequence, from `first` on, that starts at or before `place`. */
static int64_t entry_holding(const lk_stream_order *stream, int64_t first, int64_t end,
                             int64_t place) {
    for (int64_t count = end - first; count > 1; count -= count / 2)
        first += stream->before[first + count / 2] <= place ? count / 2 : 0;
    return first;
}

static int64_t window_start(const lk_stream_order *stream, int64_t window) {
    return lk_min64(window, stream->windows) * stream->count / stream->windows;
}

static void enter_window(lk_stream_order *stream, int64_t place) {
    int64_t entry = entry_holding(stream, 0, stream->count, place);
    int64_t index = ((entry + 1) * stream->windows - 1) / stream->count;
    stream->window.index = index;
    stream->window.first = window_start(stream, index);
    stream->window.end = window_start(stream, index + 1);
    stream->window.key = lk_order_key(stream->seed, LK_DRAW_ROWS, stream->epoch, index);
}

static void prefetch_until(lk_stream_order *stream, int64_t end) {
    int64_t first = stream->window.first;
    if (stream->asked_first == first && stream->asked_count >= end - first)
        return;
    stream->asked_first = first;
    stream->asked_count = end - first;
    stream->asked_after = NULL;
    lk_prefetch(stream->prefetcher, stream->sequence + first, end - first);
}

int64_t lk_stream_shuffled(lk_stream_order *stream, int64_t epoch, int64_t place) {
    if (epoch != stream->epoch)
        shuffle_blocks(stream, epoch);
    if (place < stream->before[stream->window.first] || place >= stream->before[stream->window.end])
        enter_window(stream, place);
    int64_t start = stream->before[stream->window.first];
    int64_t rows = stream->before[stream->window.end] - start;
    /* The next window replaces the last one, which other ranks may need for a batch more. */
    bool well_inside = place - start >= rows / 4;
    prefetch_until(stream, window_start(stream, stream->window.index + 1 + well_inside));

    int64_t drawn = start + lk_permuted(stream->window.key, rows, place - start);
    int64_t entry = entry_holding(stream, stream->window.first, stream->window.end, drawn);
    const lk_block *block = &stream->blocks->block[stream->sequence[entry]];
    return rows_before(stream, block, 0) + drawn - stream->before[entry];
}

void lk_stream_reached(lk_stream_order *stream, const lk_block *block) {
    if (stream->asked_after == block)
        return;
    stream->asked_after = block;
    stream->asked_count = 0;
    int32_t wanted[MAX_LOOK_AHEAD + 1];
    int64_t index = block - stream->blocks->block;
    int64_t count = lk_min64(stream->look_ahead + 1, stream->blocks->count - index);
    for (int64_t i = 0; i < count; i++)
        wanted[i] = (int32_t)(index + i);
    lk_prefetch(stream->prefetcher, wanted, count);
}
