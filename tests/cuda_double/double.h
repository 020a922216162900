/* A stand-in for the CUDA driver and runtime, cuBLASLt, cuDNN and NCCL that runs on the CPU. It is
 * as unhelpful as their manuals allow: new memory holds NaNs, and streams run late and in any order
 * that events permit. It encodes our reading of the manuals, and says nothing about hardware.
 *
 * CUDA_DOUBLE_SEED       0: work runs only when the host needs it; otherwise at seeded moments
 * CUDA_DOUBLE_GPUS       GPUs of the host (2), of which CUDA_VISIBLE_DEVICES picks
 * CUDA_DOUBLE_MEMORY     MiB that each has (1024)
 * CUDA_DOUBLE_POISON     the byte that new memory starts with (255)
 * CUDA_DOUBLE_FAIL       CALL=N: that call, if it asks double_failure, returns error number N
 * CUDA_DOUBLE_DRIVER     the driver's version, such as 12020
 * CUDA_DOUBLE_SKIP_WAIT  two digits: the second stream ignores the first one's events. Streams are
 *                        numbered as they are created
 * CUDA_DOUBLE_BLAS       what cuBLASLt does: "invalid" declines all, "unfused" every epilogue, and
 *                        "late" wide results, at the launch; "wrong" drops a term of each sum, and
 *                        "wrong_gelu" leaves GELU out of its gradient
 * CUDA_DOUBLE_COUNTS     NAME: each rank leaves `double_counts` in the file NAME.RANK
 * CUDA_DOUBLE_CUDNN      what is wrong with cuDNN: "closed", it cannot start; "invalid", it
 *                        rejects graphs; "refuse", it has no deterministic engine; "refuse-large",
 *                        none for more rows than a proof has; "fail", to execute; "wrong" results
 * CUDA_DOUBLE_STUCK      1: ncclCommAbort never returns, as when it waits for a frozen rank
 * CUDA_DOUBLE_NCCL       what goes wrong on rank 1: "connect"; or later, "error" or "hang"
 * CUDA_DOUBLE_NCCL_AFTER how much later, in groups of collectives (5) */
#ifndef LK_TESTS_CUDA_DOUBLE_H
#define LK_TESTS_CUDA_DOUBLE_H

#pragma GCC visibility push(default)
#include <cublasLt.h>
#include <cuda_runtime_api.h>
#include <nccl.h>
#pragma GCC visibility pop

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* Ends the process: the caller has broken a rule of the API. */
#define DEMAND(condition) ((condition) ? (void)0 : double_violation(__func__, #condition))
_Noreturn void double_violation(const char *call, const char *rule);

long double_setting(const char *name, long otherwise);
int double_failure(const char *call); /* 0, or the planted error */
unsigned double_random(unsigned below);
void *double_allocate(size_t bytes); /* zeroed */

/* Returns false if it cannot finish yet, and is then called again. */
typedef bool double_work(void *arguments);
/* Copies the arguments. The stream must be on the current device. */
void double_enqueue(cudaStream_t stream, double_work *work, const void *arguments, size_t bytes);
/* Runs the stream's next piece of work and what that waits for, if it can. */
void double_nudge(cudaStream_t stream);
/* Blocks until all streams are idle. */
void double_finish_all(void);
bool double_capturing(void);
/* Whether any graph still holds work of a second stream, as NCCL's is. */
bool double_has_branched_graphs(void);

extern struct double_counts {
    long graph_launches;
    long kernels_beside; /* in graphs, and free to run while a collective does */
    long groups_issued;  /* by the host, to run or to be captured */
    long groups_run;
    long meetings; /* of the hosts; seen only if this library is in LD_PRELOAD */
} double_counts;

int double_current_device(void);
/* Whether the bytes lie within one allocation of the current device. */
bool double_on_device(const void *start, size_t bytes);

#endif
