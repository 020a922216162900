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

# A busy controller may not answer the first time.
ask() {
    for _ in {1..20}; do "$@" && return; sleep 2; done
    echo "giving up on: $*" >&2 && return 1
}
# A job that was submitted from another has that one's settings too, which srun would take up.
unset "${!SLURM_CPU_BIND@}" "${!SLURM_MEM_PER_@}" "${!SLURM_GPUS@}" SLURM_TRES_PER_TASK
unset "${!SQUEUE_@}" # filters, which may hide this job

# The plain id of an array's last task would name the whole array.
job=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}
# The trainer saves before this time. Slurm sets it only since 23.02.
end=$(SLURM_TIME_FORMAT=%s ask squeue --noheader --jobs="$job" --format=%e)
[[ $end =~ ^[0-9]+$ ]] && export SLURM_JOB_END_TIME=$end

# The site's way to connect ranks holds. If it has none, MPICH needs PMI-2, and Open MPI PMIx.
if [[ -z ${SLURM_MPI_TYPE:-}${I_MPI_PMI_LIBRARY:-} &&
    $(ask scontrol show config) =~ MpiDefault\ +=\ (none|.null.) ]]; then
    [[ $(ldd "$(command -v "$1")" 2>&1) =~ libmpi(ch|\.so\.12) ]] && plugin=pmi2 || plugin=pmix
    [[ $(srun --mpi=list 2>&1) == *$plugin* ]] && export SLURM_MPI_TYPE=$plugin
fi

# The ranks divide the node's cores, and each runs a thread on each of its own.
# --kill-on-bad-exit can hide status 75 behind a signal. MPI or --timeout ends a broken job.
# One CPU a task is what Slurm reports when none were asked for.
((${SLURM_CPUS_PER_TASK:-1} > 1)) || SLURM_CPUS_PER_TASK=$((SLURM_CPUS_ON_NODE / SLURM_NTASKS_PER_NODE))
export SLURM_CPUS_PER_TASK OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK
trap : TERM USR1 # the ranks act on these; this script outlives them
srun --cpus-per-task="$OMP_NUM_THREADS" --cpu-bind=cores --kill-on-bad-exit=0 "$@"
status=$?

# 75 means stopped with a checkpoint. A job that scancel stopped is no longer RUNNING.
if ((status == 75)); then
    state=$(ask squeue --noheader --jobs="$job" --format='%T %r')
    [[ $state == RUNNING* || $state == *TimeLimit ]] && ask scontrol requeue "$job"
fi
exit $status
