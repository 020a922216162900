#!/bin/bash
# A job array with one training a task, in OUT/TASK. Each requeues itself until its training ends.
#   sbatch --array=0-5 sweep.sbatch train_mlp --data table.h5 --out runs \
#       ::: --lr 0.01 0.001 0.0001 ::: --hidden 64 256,256
# The tasks go through all combinations of the values after each `::: FLAG`, and then through them
# again with seed 1, 2 and so on. For a GPU a task: sbatch --gpus-per-node=1 sweep.sbatch ...
#SBATCH --job-name=lockstep-sweep
#SBATCH --array=0-3
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --time=4:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -u
(($# > 0)) || { echo "usage: sbatch SCRIPT PROGRAM FLAGS..." >&2 && exit 2; }
refuse() { echo "sweep: $*" >&2 && exit 2; }

command=()
while (($# > 0)) && [[ $1 != ::: ]]; do
    command+=("$1")
    shift
done
# The first flag changes fastest. `round` ends as the number of times through all combinations.
round=$SLURM_ARRAY_TASK_ID combinations=1
while (($# > 0)); do
    [[ ${2:-} == --* && ${3:-:::} != ::: ]] || refuse "::: needs a flag and then its values"
    flag=$2 values=()
    shift 2
    while (($# > 0)) && [[ $1 != ::: ]]; do
        values+=("$1")
        shift
    done
    command+=("$flag=${values[round % ${#values[@]}]}")
    round=$((round / ${#values[@]})) combinations=$((combinations * ${#values[@]}))
done

out='' seed=0 previous=''
for word in "${command[@]}"; do
    [[ $previous == --out || $word == --out=* ]] && out=${word#--out=}
    [[ $previous == --seed || $word == --seed=* ]] && seed=${word#--seed=}
    previous=$word
done
[[ -n $out ]] || refuse "--out must name the folder for the runs"
[[ $seed =~ ^[0-9]{1,18}$ ]] || refuse "--seed needs a whole number, not '$seed'"
set -- "${command[@]}" --seed=$((10#$seed + round)) --out="$out/$SLURM_ARRAY_TASK_ID"
echo "Task $SLURM_ARRAY_TASK_ID (--array=0-$((combinations - 1)) has each combination once): $*"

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

# Each rank is bound to its cores, and runs a thread on each.
# --kill-on-bad-exit can hide status 75 behind a signal. MPI or --timeout ends a broken job.
export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK
trap : TERM USR1 # the ranks act on these; this script outlives them
srun --cpus-per-task="$OMP_NUM_THREADS" --cpu-bind=cores --kill-on-bad-exit=0 "$@"
status=$?

# 75 means stopped with a checkpoint. A job that scancel stopped is no longer RUNNING.
if ((status == 75)); then
    state=$(ask squeue --noheader --jobs="$job" --format='%T %r')
    [[ $state == RUNNING* || $state == *TimeLimit ]] && ask scontrol requeue "$job"
fi
exit $status
