#!/usr/bin/env bash
# The job scripts on a real Slurm with two nodes: they survive preemption and requeue themselves,
# end in the unbroken run's bits, and stay ended after scancel or a failure.
# shellcheck source=tests/support/cluster.sh
source "$LOCKSTEP_SOURCE/tests/support/cluster.sh"
unruly+=(--exact --epochs 3)
train 0 1 whole

# Preempted by an urgent job, which shows what the script gives each rank.
hold preempted "$scripts/cpu-nodes.sbatch"
victim=$job
# shellcheck disable=SC2016
submit --partition=urgent --time=10 "$scripts/gpu-nodes.sbatch" sh -c 'echo "$SLURMD_NODENAME" \
    "$SLURM_LOCALID" "$CUDA_VISIBLE_DEVICES" "$OMP_NUM_THREADS" "$SLURM_JOB_END_TIME" "$@"' sh
ends_as COMPLETED 0
end=$(($(date -d "$(field StartTime)" +%s) + 600))
diff <(printf '%s\n' n{1,2}" "{0..3}" 0,1,2,3 4 $end --device cuda") <(grep '^n' last.log | sort)
job=$victim
ends_as COMPLETED 1
expect_once '^Stopped at step 8'
expect_once '^Continuing from preempted/checkpoint-8.h5'
[[ $(grep -c '^rank [0-3] of 4 ' last.log) == 8 ]] || fail "$(log)"

# Signalled, on 8 ranks, it requeues itself, though every other call to the controller fails.
# Arguments stay text.
mkdir flaky
for command in squeue scontrol; do
    printf '#!/bin/sh\nmkdir "$%s" 2>/dev/null && exit 1\nrmdir "$%s"\nexec %q "$@"\n' \
        FAILED FAILED "$(command -v $command)" >flaky/$command
done
chmod +x flaky/*
# shellcheck disable=SC2016
text='a b"c'\''; $(touch injected) `touch injected` *'
FAILED=$PWD/flaky/failed PATH=$PWD/flaky:$PATH SQUEUE_PARTITION=urgent \
    submit "$scripts/gpu-nodes.sbatch" "${unruly[@]}" --out "$text" --cue USR1 --cue-rank 5 --cue-step 4
ends_as COMPLETED 1
expect_once '^Stopped at step 4'
[[ ! -e injected ]] || fail "an argument was run as a command"

# scancel saves and ends the job. One plain process in an allocation of four continues it.
hold cancelled "$scripts/gpu-node.sbatch"
scancel "$job"
ends_as CANCELLED 0
expect_link cancelled/latest.h5 8
submit --ntasks=4 --wrap="${unruly[*]} --out cancelled"
ends_as COMPLETED 0
expect_once '^rank 0 of 1 '

# A real failure is not requeued.
submit "$scripts/cpu-nodes.sbatch" "${unruly[@]}" --out failed --cue nan-input --cue-step 2
ends_as FAILED 0
expect_once 'step 2: the loss is NaN'

# Two rates, and then both again with the next seed. Each task requeues itself once.
submit "$scripts/sweep.sbatch" "${unruly[@]}" --out sweep --cue TERM --cue-step 6 ::: --lr 0.01 0.1
ends_as COMPLETED 1
train 0 1 last --lr 0.1 --seed 1
oracle same_runs 0 last sweep/3
oracle same_runs 0 whole preempted "$text" cancelled sweep/0
[[ $(md5sum sweep/*/latest.h5 | cut -c-32 | sort -u | wc -l) == 4 ]] || fail "$(ls -R sweep)"

# Tasks that MPI does not connect are refused before any write.
expect_status 2 timeout 120 srun --mpi=none --ntasks=4 "${unruly[@]}" --out loners
grep -q 'started 4 tasks, but MPI does not connect them' last.log || fail "$(cat last.log)"
[[ ! -e loners ]] || fail "a refused launch made its folder"

# An interactive shell of two tasks passes its variables on to a plain process, to a step, and to
# jobs. The last takes all 16 cores of each node.
cat >typed <<END
[ \$SLURM_PROCID = 0 ] || exit 0
${unruly[*]} --steps 1 --out plain >plain.log 2>&1
srun --overlap --mpi=none --ntasks=2 env ${unruly[*]} --out loners >step.log 2>&1
sbatch --parsable --wrap='${unruly[*]} --steps 1 --out wrapped' >wrapped.job
sbatch --parsable "$scripts/cpu-nodes.sbatch" sh -c 'echo threads \$OMP_NUM_THREADS' >whole.job
END
timeout 120 script -qec 'srun --pty --ntasks=2 --cpus-per-task=2 --gpus-per-node=1 sh typed' /dev/null </dev/null
grep -q '^rank 0 of 1 ' plain.log || fail "$(cat plain.log)"
grep -q 'started 2 tasks, but MPI does not connect them' step.log || fail "$(cat step.log)"
job=$(<wrapped.job)
ends_as COMPLETED 0
expect_once '^rank 0 of 1 '
job=$(<whole.job)
ends_as COMPLETED 0
[[ $(grep -cx 'threads 8' last.log) == 4 ]] || fail "$(log)"

# The site's default holds. If that is not for this MPI, the message says so.
sed -i 's/^MpiDefault=.*/MpiDefault=pmi2/' "$SLURM_CONF"
scontrol reconfigure
submit "$scripts/cpu-nodes.sbatch" "${unruly[@]}" --steps 1 --out site
if has_open_mpi; then
    ends_as FAILED 0
    expect_once 'started 4 tasks, but MPI does not connect them.* --mpi=pmix'
else
    ends_as COMPLETED 0
    expect_once '^rank 3 of 4 '
fi
