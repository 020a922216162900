#include "comm/host_sum.h"

#include <stdlib.h>
#include <string.h>

lk_host_sum *lk_host_sum_new(lk_comm *comm, lk_lane lane) {
    const char *setting = getenv("LOCKSTEP_SHARED_MEMORY");
    double against = comm->local_size < comm->size || (setting && strcmp(setting, "0") == 0);
    if (lk_comm_sum(comm, "choosing the transport", &against, 1) != LK_OK)
        return NULL;
    lk_host_sum *sum = against > 0 ? NULL : lk_node_sum_new(comm);
    return sum ? sum : lk_ring_sum_new(comm, lane);
}

#ifdef __x86_64__
#define WIDE_VECTORS __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define WIDE_VECTORS
#endif

/* Static, because gcc exports a function that has clones whatever its visibility. */
WIDE_VECTORS static void add(void *out, const void *a, const void *b, size_t bytes,
                             lk_dtype dtype) {
    if (dtype == LK_F64) {
#pragma GCC ivdep
        for (size_t i = 0; i < bytes / sizeof(double); i++)
            ((double *)out)[i] = ((const double *)a)[i] + ((const double *)b)[i];
    } else {
#pragma GCC ivdep
        for (size_t i = 0; i < bytes / sizeof(float); i++)
            ((float *)out)[i] = ((const float *)a)[i] + ((const float *)b)[i];
    }
}

void lk_add_floats(void *out, const void *a, const void *b, size_t bytes, lk_dtype dtype) {
    add(out, a, b, bytes, dtype);
}
