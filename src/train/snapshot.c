#include "src/train/snapshot.h"

#include "comm/comm.h"
#include "src/core/error.h"
#include "src/core/host.h"
#include "src/core/thread.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

/* Without the pages of mapped files, which the system can drop. */
static double bytes_in_use(void) {
    double resident = 0, of_files = 0;
    FILE *file = fopen("/proc/self/statm", "re");
    bool known = file && fscanf(file, "%*f %lf %lf", &resident, &of_files) == 2;
    if (file)
        fclose(file);
    return known ? (resident - of_files) * (double)sysconf(_SC_PAGESIZE) : 0;
}

static void *touch_pages(void *context) {
    const lk_snapshot *snapshot = context;
    for (size_t i = 0, page = (size_t)sysconf(_SC_PAGESIZE); i < snapshot->bytes; i += page)
        ((volatile char *)snapshot->values)[i] = 0;
    return NULL;
}

void lk_snapshot_touch(lk_snapshot *snapshot) {
    snapshot->touching = lk_start_thread(&snapshot->toucher, touch_pages, snapshot) == 0;
}

static void await_touching(lk_snapshot *snapshot) {
    if (snapshot->touching)
        pthread_join(snapshot->toucher, NULL);
    snapshot->touching = false;
}

void *lk_snapshot_room(lk_snapshot *snapshot, size_t bytes, const lk_comm *comm, bool sharded) {
    await_touching(snapshot);
    int local_ranks = lk_comm_local_size(comm), savers = sharded ? local_ranks : 1;
    const double usable_share = 0.9;
    if (bytes <= snapshot->bytes)
        return snapshot->values;
    lk_snapshot_free(snapshot);
    bool fits = bytes_in_use() + (double)bytes * savers / local_ranks <=
                usable_share * lk_host_memory(local_ranks);
    void *memory =
        fits ? mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
             : MAP_FAILED;
    if (memory == MAP_FAILED) {
        lk_warn_once(&snapshot->warned,
                     "there is no room for a copy of %s of the run's state, so training waits "
                     "while checkpoints are written, as with --blocking-checkpoints",
                     lk_amount_text((double)bytes, "B").text);
        return NULL;
    }
    madvise(memory, bytes, MADV_HUGEPAGE);
    snapshot->bytes = bytes;
    return snapshot->values = memory;
}

void lk_snapshot_free(lk_snapshot *snapshot) {
    await_touching(snapshot);
    if (snapshot->values)
        munmap(snapshot->values, snapshot->bytes);
    *snapshot = (lk_snapshot){.warned = snapshot->warned};
}
