/* The ranks that train together. Every rank must make the calls marked collective, in the same
 * order. Without a launcher there is one rank, and MPI is never started. */
#ifndef LOCKSTEP_COMM_H
#define LOCKSTEP_COMM_H

#include "lockstep/base.h"

LK_BEGIN_API

typedef struct lk_comm lk_comm;

/* Collective. All ranks of the launch. Starts MPI if the program has not, and in that case
 * lk_comm_free ends it. */
lk_comm *lk_comm_world(void);
/* This process alone. Never touches MPI. */
lk_comm *lk_comm_self(void);
/* Collective. Duplicates the caller's communicator, given as MPI_Comm_c2f(communicator). */
lk_comm *lk_comm_from_mpi(int fortran_handle);
/* Collective. */
void lk_comm_free(lk_comm *comm);

int lk_comm_rank(const lk_comm *comm);
int lk_comm_size(const lk_comm *comm);

/* How long a rank may keep the others waiting before the job is aborted, with a message that
 * names it. 0, the default, waits for ever. */
lk_status lk_comm_set_timeout(lk_comm *comm, double seconds);
/* Says that this rank is making progress on long work of its own, such as saving, so the others'
 * time limit starts again. Cheap enough for every batch. */
void lk_comm_heartbeat(lk_comm *comm);

/* Collective. LK_OK if every rank passes LK_OK. Otherwise all ranks get the status and the
 * message of the lowest rank that failed. */
lk_status lk_comm_agree(lk_comm *comm, lk_status status);

/* How GPUs exchange data: "nccl", "mpi" (through host memory), or "auto", which is NCCL for CUDA
 * and otherwise MPI. Call it before lk_comm_device, and alike on all ranks. */
lk_status lk_comm_choose_transport(lk_comm *comm, const char *name);

/* Collective. Opens this rank's device: "cpu", "cuda", "opencl", or "auto" for CUDA if every rank
 * has it and otherwise the CPU. The ranks of a node get different GPUs. */
lk_device *lk_comm_device(lk_comm *comm, const char *kind);

/* Collective. A table for people, with each rank's host, cores and device, then the transport and
 * any advice on the launch. Free it with free(). */
char *lk_comm_describe(lk_comm *comm, lk_device *device);

/* Collective, in place, on contiguous tensors. The sum takes float32 or float64. */
lk_status lk_all_reduce(lk_comm *comm, lk_tensor *tensor);
lk_status lk_broadcast(lk_comm *comm, lk_tensor *tensor, int root);

/* Makes this thread's batch norm take its statistics over all ranks of `comm` (NULL: over this
 * rank's rows). Its forward and backward passes are then collective. Returns the old setting. */
lk_comm *lk_share_statistics(lk_comm *comm);

/* This rank's contiguous part of `rows` rows. Parts differ by one row at most, and may be empty. */
void lk_comm_split_rows(const lk_comm *comm, int64_t rows, int64_t *first, int64_t *count);

LK_END_API
#endif
