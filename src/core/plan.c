/* Packs a program's temporaries into one arena: a best-fit allocator, run over their lifetimes. */
#include "src/core/program.h"

#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 256 };

typedef struct {
    size_t begin, end;
} gap;

/* The gaps are sorted, and never touch each other. */
typedef struct {
    gap *gaps;
    size_t count, top;
} arena_map;

static size_t padded_size(const lk_storage *storage) {
    return (size_t)lk_round_up(lk_max64((int64_t)storage->bytes, 1), ALIGNMENT);
}

static void remove_gap(arena_map *map, size_t index) {
    memmove(map->gaps + index, map->gaps + index + 1, (--map->count - index) * sizeof(gap));
}

static size_t take(arena_map *map, size_t bytes) {
    size_t best = map->count, best_size = SIZE_MAX;
    for (size_t i = 0; i < map->count && best_size != bytes; i++) {
        size_t size = map->gaps[i].end - map->gaps[i].begin;
        if (size >= bytes && size < best_size) {
            best = i;
            best_size = size;
        }
    }
    if (best == map->count) {
        bool gap_at_top = map->count > 0 && map->gaps[map->count - 1].end == map->top;
        size_t begin = gap_at_top ? map->gaps[--map->count].begin : map->top;
        map->top = begin + bytes;
        return begin;
    }
    size_t begin = map->gaps[best].begin;
    map->gaps[best].begin += bytes;
    if (best_size == bytes)
        remove_gap(map, best);
    return begin;
}

static void give_back(arena_map *map, gap freed) {
    size_t at = map->count;
    while (at > 0 && map->gaps[at - 1].begin > freed.begin)
        at--;
    if (at < map->count && map->gaps[at].begin == freed.end) {
        freed.end = map->gaps[at].end;
        remove_gap(map, at);
    }
    if (at > 0 && map->gaps[at - 1].end == freed.begin) {
        map->gaps[at - 1].end = freed.end;
        return;
    }
    memmove(map->gaps + at + 1, map->gaps + at, (map->count++ - at) * sizeof(gap));
    map->gaps[at] = freed;
}

static int by_last_use(const void *a, const void *b) {
    const lk_storage *left = *(lk_storage *const *)a, *right = *(lk_storage *const *)b;
    return (left->last_use > right->last_use) - (left->last_use < right->last_use);
}

lk_status lk_plan_offsets(lk_storage *const *storages, size_t count, size_t *arena_bytes) {
    lk_storage **dying = lk_allocate(count, sizeof *dying);
    arena_map map = {.gaps = lk_allocate(count, sizeof(gap))};
    lk_status status = dying && map.gaps ? LK_OK : LK_OUT_OF_MEMORY;
    if (status == LK_OK && count > 0) {
        memcpy(dying, storages, count * sizeof *dying);
        qsort(dying, count, sizeof *dying, by_last_use);
        for (size_t born = 0, dead = 0; born < count; born++) {
            for (; dying[dead]->last_use < storages[born]->first_use; dead++) {
                size_t begin = dying[dead]->arena_offset;
                give_back(&map, (gap){begin, begin + padded_size(dying[dead])});
            }
            storages[born]->arena_offset = take(&map, padded_size(storages[born]));
        }
    }
    *arena_bytes = map.top;
    free(dying);
    free(map.gaps);
    return status;
}
