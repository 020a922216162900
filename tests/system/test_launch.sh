#!/usr/bin/env bash
# Launches that would train wrongly are refused; the others get their share of the node.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
doctor=(lockstep doctor --device cpu --megabytes 1)

# What srun without --mpi=pmix gives a task, and what another MPI's launcher does.
refused "started 4 tasks, but MPI does not connect them" \
    env SLURM_STEP_NUM_TASKS=4 SLURM_NTASKS=4 SLURM_PROCID=0 "${doctor[@]}"
refused "started 4 tasks, but MPI does not connect them" env PMI_SIZE=4 PMI_RANK=0 "${doctor[@]}"
refused "started 4 tasks" env MV2_COMM_WORLD_SIZE=4 MV2_COMM_WORLD_RANK=0 "${doctor[@]}"
expect_status 2 env ALPS_APP_PE=1 "${doctor[@]}"
expect_status 2 env SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=3 "${doctor[@]}"
[[ ! -s last.log ]] || fail "a second task repeats the message: $(cat last.log)"
refused "started 4 tasks" env SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=0 train_mlp --data none.h5 --out run
[[ ! -e run ]] || fail "a refused launch made its folder"
# A plain process in a batch script.
expect_status 0 env SLURM_JOB_ID=7 SLURM_NTASKS=4 SLURM_PROCID=0 "${doctor[@]}"
expect_once "^ +[0-9]+ +$(hostname) "

# Launchers that do not say how many tasks there are, here inside a Slurm step of one task.
if has_open_mpi; then
    refused "MPI does not connect them" env PMI_ID=0 "${doctor[@]}"
    reticent=(mpirun -np 2 env -u OMPI_COMM_WORLD_RANK -u OMPI_COMM_WORLD_SIZE)
else
    reticent=(mpirun -pmi-port -np 2)
fi
expect_status 0 timeout 300 "${reticent[@]}" env SLURM_STEP_NUM_TASKS=1 "${doctor[@]}"
expect_once "^ +1 +$(hostname) .* cpu "

expect_status 0 ranks 2 "${doctor[@]}"
expect_once "^ +1 +$(hostname) .* cpu "
expect_once "^ +1048576 +[0-9.]+ +[0-9.]+$"
expect_once "All sums are right"
threads=$(awk '$5 == "cpu" {sum += $4} END {print sum}' last.log)
((threads >= 2 && (threads == 2 || threads <= $(nproc)))) || fail "$threads threads on $(nproc) cores"

expect_status 0 "${doctor[@]}"
if has_open_mpi && (($(awk '$5 == "cpu" {print $4}' last.log) > 1)); then
    expect_status 0 mpirun -np 1 --bind-to core "${doctor[@]}"
    expect_once "^ +0 +[^ ]+ +[^ ]+ +1 +cpu "
    expect_once "note: mpirun has bound the ranks to 1 of .* --bind-to none"
fi

# A GPU that was asked for is never replaced, and looking for one loads nothing.
export CUDA_VISIBLE_DEVICES=
refused "rank 0 on .*cuda" ranks 2 lockstep doctor --device cuda
refused "rank 0 on .*cuda" ranks 2 train_mlp --device cuda --data none.h5 --out run
refused "NCCL connects CUDA devices only" lockstep doctor --transport nccl
refused "differ in their device" mpirun -np 1 "${doctor[@]}" : -np 1 lockstep doctor --device opencl
LD_DEBUG=files expect_status 0 lockstep doctor --megabytes 1
expect_once "^ +0 .* cpu "
! grep -E 'file=.*(lib|_)(cuda|nccl|cublas)[^/]*$' last.log || fail "--device auto loaded a CUDA library"

expect_status 0 ranks 5 host_owns_mpi
