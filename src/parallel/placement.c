/* Gives each rank its device. */
#include "src/parallel/parallel.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    char identity[sizeof((lk_device_facts *)0)->identity];
    char nccl_host[64]; /* NCCL takes ranks with different NCCL_HOSTIDs for different nodes */
    int visible;
} placement;

/* Whether the CUDA module is worth its 0.1 s. An empty CUDA_VISIBLE_DEVICES hides every GPU. */
static bool nvidia_gpu_present(void) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible && (!visible[0] || visible[0] == '-' || strcmp(visible, "NoDevFiles") == 0))
        return false;
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);
    if (!driver)
        return false;
    /* A login node may have the driver and no GPU. Any other error is for the module to report. */
    enum { NO_DEVICE = 100, STUB_LIBRARY = 34 };
    int (*initialise)(unsigned) = (int (*)(unsigned))dlsym(driver, "cuInit");
    int result = initialise ? initialise(0) : NO_DEVICE;
    return result != NO_DEVICE && result != STUB_LIBRARY;
}

static lk_status choose_kind(lk_comm *comm, const char **kind) {
    double ranks_with_gpu = nvidia_gpu_present();
    LK_TRY(lk_comm_sum(comm, "choosing the device", &ranks_with_gpu, 1));
    *kind = ranks_with_gpu == lk_comm_size(comm) ? "cuda" : "cpu";
    return LK_OK;
}

/* A rank sees either all GPUs of its node, or only those that the launcher gave it. */
static lk_device *open_local(const lk_comm *comm, const char *kind, int *visible) {
    *visible = lk_device_count(kind);
    return *visible ? lk_device_open(kind, lk_comm_local_rank(comm) % *visible) : NULL;
}

static lk_status check_distinct(const lk_comm *comm, const placement *all) {
    int rank = lk_comm_rank(comm);
    for (int other = 0; other < rank; other++) {
        if (lk_comm_node(comm, other) != lk_comm_node(comm, rank) ||
            strcmp(all[other].identity, all[rank].identity) != 0 ||
            strcmp(all[other].nccl_host, all[rank].nccl_host) != 0)
            continue;
        return lk_fail(LK_BAD_INPUT,
                       "ranks %d and %d on %s would share one GPU, which NCCL cannot do: the node "
                       "has %d ranks, and rank %d sees %d GPU%s. Start one rank per GPU (under "
                       "Slurm, with srun and --gpus-per-node), or use --transport mpi",
                       other, rank, lk_comm_host(comm, rank), lk_comm_local_size(comm), rank,
                       all[rank].visible, all[rank].visible == 1 ? "" : "s");
    }
    return LK_OK;
}

static lk_status refuse_sharing(lk_comm *comm, const lk_device *device, int visible) {
    placement mine = {.visible = visible};
    const char *nccl_host = getenv("NCCL_HOSTID");
    snprintf(mine.identity, sizeof mine.identity, "%s", device->facts.identity);
    snprintf(mine.nccl_host, sizeof mine.nccl_host, "%s", nccl_host ? nccl_host : "");
    placement *all = lk_allocate((size_t)lk_comm_size(comm), sizeof mine);
    lk_status status = lk_comm_agree(comm, all ? LK_OK : LK_OUT_OF_MEMORY);
    if (status == LK_OK)
        status = lk_comm_gather_all(comm, "placing the ranks", &mine, sizeof mine, all);
    if (status == LK_OK)
        status = lk_comm_agree(comm, check_distinct(comm, all));
    free(all);
    return status;
}

static lk_status explain_failure(const lk_comm *comm, bool automatic) {
    int rank = lk_comm_rank(comm);
    lk_status status = lk_error_status() == LK_UNSUPPORTED ? LK_BAD_INPUT : lk_error_status();
    if (automatic)
        lk_fail(status,
                "an NVIDIA GPU is present but cannot be used (to train without it, use "
                "--device cpu): %s",
                lk_error());
    if (lk_comm_size(comm) == 1)
        return lk_fail(status, "%s", lk_error());
    return lk_fail(status, "rank %d on %s: %s", rank, lk_comm_host(comm, rank), lk_error());
}

static lk_status place(lk_comm *comm, const char *kind, lk_device **device) {
    if (!comm || !kind)
        return lk_null_argument();
    LK_TRY(lk_comm_same(comm, "their device", kind));
    LK_TRY(lk_comm_same(comm, "their transport", lk_comm_transport_choice(comm)));
    bool automatic = strcmp(kind, "auto") == 0;
    if (automatic)
        LK_TRY(choose_kind(comm, &kind));
    if (strcmp(lk_comm_transport_choice(comm), "nccl") == 0 && strcmp(kind, "cuda") != 0)
        return lk_fail(LK_BAD_INPUT, "NCCL connects CUDA devices only, and the device is %s", kind);
    int visible;
    *device = open_local(comm, kind, &visible);
    automatic &= strcmp(kind, "cuda") == 0;
    LK_TRY(lk_comm_agree(comm, *device ? LK_OK : explain_failure(comm, automatic)));
    return lk_comm_uses_nccl(comm, kind) ? refuse_sharing(comm, *device, visible) : LK_OK;
}

lk_device *lk_comm_device(lk_comm *comm, const char *kind) {
    lk_device *device = NULL;
    return place(comm, kind, &device) == LK_OK ? device : NULL;
}
