#include "src/data/file_maps.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
#include <xxhash.h>

typedef struct lk_file_map {
    const lk_data_file *file;
    char *pages;
    size_t bytes;
    uint64_t sample;
} file_map;

static lk_file_maps *in_use;
static bool locked; /* a spin lock, since the handler takes it too */
static struct sigaction earlier;

static void lock(void) {
    while (__atomic_test_and_set(&locked, __ATOMIC_ACQUIRE)) {
    }
}

static void unlock(void) {
    __atomic_clear(&locked, __ATOMIC_RELEASE);
}

static bool replace_with_zeros(const char *address) {
    for (lk_file_maps *maps = in_use; maps; maps = maps->next)
        for (const file_map *map = maps->map; map < maps->map + maps->count; map++)
            if ((uintptr_t)address - (uintptr_t)map->pages < map->bytes) {
                maps->cut = map->file;
                return mmap(map->pages, map->bytes, PROT_READ,
                            MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED;
            }
    return false;
}

static void on_bus_error(int number, siginfo_t *info, void *context) {
    (void)context;
    bool is_fault = info->si_code == BUS_ADRERR, handled = false;
    if (is_fault) {
        lock();
        handled = replace_with_zeros(info->si_addr);
        unlock();
    }
    if (handled)
        return;
    sigaction(number, &earlier, NULL);
    if (!is_fault) /* a fault comes again by itself */
        raise(number);
}

static void take_bus_errors(void) {
    sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO},
              &earlier);
}

static uint64_t sample_of(const file_map *map) {
    enum { PIECES = 8, PIECE_BYTES = 4096 };
    size_t piece = map->bytes < PIECE_BYTES ? map->bytes : PIECE_BYTES;
    uint64_t hash = 0;
    for (size_t i = 0; i <= PIECES; i++)
        hash = XXH3_64bits_withSeed(map->pages + (map->bytes - piece) * i / PIECES, piece, hash);
    return hash;
}

const char *lk_file_maps_add(lk_file_maps *maps, const lk_data_file *file, int descriptor,
                             int64_t offset, size_t bytes) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int64_t before = offset % sysconf(_SC_PAGESIZE);
    file_map map = {file, .bytes = (size_t)before + bytes};
    map.pages = mmap(NULL, map.bytes, PROT_READ, MAP_SHARED, descriptor, offset - before);
    if (map.pages == MAP_FAILED)
        return NULL;
    pthread_once(&once, take_bus_errors);
    lock();
    bool noted = lk_reserve(&maps->map, &maps->capacity, maps->count + 1, sizeof map) == LK_OK;
    if (noted && maps->count == 0) {
        maps->next = in_use;
        in_use = maps;
    }
    if (noted)
        maps->map[maps->count++] = map;
    unlock();
    if (!noted)
        return munmap(map.pages, map.bytes), NULL;
    maps->map[maps->count - 1].sample = sample_of(&map);
    return map.pages + before;
}

void lk_file_maps_free(lk_file_maps *maps) {
    lock();
    for (lk_file_maps **link = &in_use; *link; link = &(*link)->next)
        if (*link == maps) {
            *link = maps->next;
            break;
        }
    unlock();
    for (size_t i = 0; i < maps->count; i++)
        munmap(maps->map[i].pages, maps->map[i].bytes);
    free(maps->map);
}

/* A file that was replaced by another lives on in the map. One that was only touched, as people do
 * to keep files on a scratch disk, has the same contents. */
static bool was_rewritten(const file_map *map) {
    static bool warned;
    const struct stat *then = &map->file->facts;
    struct stat now;
    if (sample_of(map) != map->sample)
        return true;
    bool same_file = stat(map->file->path, &now) == 0 && now.st_ino == then->st_ino &&
                     now.st_dev == then->st_dev;
    if (same_file && (now.st_mtim.tv_sec != then->st_mtim.tv_sec ||
                      now.st_mtim.tv_nsec != then->st_mtim.tv_nsec))
        lk_warn_once(&warned,
                     "%s was written to or touched while in use. A sample of its rows is "
                     "unchanged, so reading goes on",
                     map->file->path);
    return false;
}

lk_status lk_file_maps_check(lk_file_maps *maps) {
    const double seconds_between_checks = 0.01;
    if (maps->count > 0 && !maps->cut && lk_now() - maps->checked_at > seconds_between_checks) {
        const file_map *map = &maps->map[maps->next_checked++ % maps->count];
        if (was_rewritten(map))
            maps->cut = map->file;
        maps->checked_at = lk_now();
    }
    if (!maps->cut)
        return LK_OK;
    return lk_fail(LK_FAILED,
                   "%s was overwritten or cut short while in use, or its disk failed. To change a "
                   "dataset during a run, write a new file and rename it",
                   maps->cut->path);
}
