#!/bin/bash
# Trains on all cores of several whole nodes, and requeues itself until the training ends.
#   sbatch --nodes=8 cpu-nodes.sbatch train_resnet --data images.h5 --out run --epochs 90
# Give each socket or NUMA domain a rank: sbatch --ntasks-per-node=4 cpu-nodes.sbatch ...
#SBATCH --job-name=lockstep
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=4:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -u
(($# > 0)) || { echo "usage: sbatch SCRIPT PROGRAM FLAGS..." >&2 && exit 2; }

# The plain id of an array's last task would name the whole array.
job=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}
# The trainer saves before this time. Slurm sets it only since 23.02.
end=$(SLURM_TIME_FORMAT=%s squeue --noheader --jobs="$job" --format=%e)
[[ $end =~ ^[0-9]+$ ]] && export SLURM_JOB_END_TIME=$end

# The ranks divide the node's cores, and each runs a thread on each of its own.
# --kill-on-bad-exit can hide status 75 behind a signal. PMIx or --timeout ends a broken job.
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-$((SLURM_CPUS_ON_NODE / SLURM_NTASKS_PER_NODE))}
trap : TERM USR1 # the ranks act on these; this script outlives them
srun --mpi="${SLURM_MPI_TYPE:-pmix}" --cpus-per-task="$OMP_NUM_THREADS" --cpu-bind=cores \
    --kill-on-bad-exit=0 "$@"
status=$?

# 75 means stopped with a checkpoint. A job that scancel stopped is no longer RUNNING.
state=$(squeue --noheader --jobs="$job" --format='%T %r')
if ((status == 75)) && [[ $state == RUNNING* || $state == *TimeLimit ]]; then
    scontrol requeue "$job"
fi
exit $status
