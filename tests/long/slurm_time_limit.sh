#!/usr/bin/env bash
# Jobs that reach Slurm's time limit requeue themselves. Its shortest limit is a minute.
# Usage: tests/support/run-test.sh bash $PWD/tests/long/slurm_time_limit.sh
# shellcheck source=tests/support/cluster.sh
source "$LOCKSTEP_SOURCE/tests/support/cluster.sh"
small=(--time=1 --nodes=1 --ntasks-per-node=1 "$scripts/cpu-nodes.sbatch")
is_requeued() { [[ $(field JobState) != RUNNING && $(field Restarts) == 1 ]]; }

# This one overruns the limit in one long step, so Slurm signals it.
unruly+=(--epochs 2)
hold late "${small[@]}"
late=$job

# This one watches the clock, and stops by itself.
submit "${small[@]}" "${unruly[@]}" --out punctual --epochs 1000000000 --no-eval --log-every 100000
wait_until is_requeued
log >last.log
scancel "$job"
expect_once '^Stopped at step'
! grep 'DUE TO TIME LIMIT' last.log || fail "the trainer missed the job's end"

job=$late
ends_as COMPLETED 1
grep -q 'DUE TO TIME LIMIT' last.log || fail "$(log)"
expect_once '^Continuing from late/checkpoint-8.h5'
