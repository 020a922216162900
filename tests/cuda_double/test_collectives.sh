#!/usr/bin/env bash
# Both transports give the right sums on a GPU whose streams run late, and a stuck GPU ends the job.
# shellcheck source=tests/cuda_double/setup.sh
source "$LOCKSTEP_SOURCE/tests/cuda_double/setup.sh"
export CUDA_DOUBLE_GPUS=3

CUDA_DOUBLE_SEED=0 expect_status 0 ranks 2 collectives cuda nccl
expect_once "right on 2 ranks, over NCCL"
CUDA_DOUBLE_SEED=1 expect_status 0 ranks 3 collectives cuda auto
expect_once "right on 3 ranks, over NCCL"
CUDA_DOUBLE_SEED=0 expect_status 0 ranks 2 collectives cuda mpi
expect_once "right on 2 ranks, over MPI"

gradients="'the gradient all-reduce'"
ends_job "rank 1 on .* has kept rank 0 waiting in $gradients" \
    mpirun -np 2 misbehave freeze 1 1 cuda
CUDA_DOUBLE_STUCK=1 ends_job "diverged: rank 0 on .* is in 'saving', but rank 1 on .* is in $gradients" \
    mpirun -np 2 misbehave save 0 2 cuda
CUDA_DOUBLE_NCCL=error ends_job "NCCL failed in $gradients on rank 1 on .*: remote process exited" \
    mpirun -np 2 misbehave none 0 0 cuda
CUDA_DOUBLE_NCCL=hang ends_job "are in $gradients, but nothing has moved for 1 s" \
    mpirun -np 2 misbehave none 0 1 cuda
