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

# The plain id of an array's last task would name the whole array.
job=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}
# The trainer saves before this time. Slurm sets it only since 23.02.
end=$(SLURM_TIME_FORMAT=%s squeue --noheader --jobs="$job" --format=%e)
[[ $end =~ ^[0-9]+$ ]] && export SLURM_JOB_END_TIME=$end

# Each rank is bound to its cores, and runs a thread on each.
# --kill-on-bad-exit can hide status 75 behind a signal. PMIx or --timeout ends a broken job.
export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK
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
