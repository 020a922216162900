#!/usr/bin/env bash
# Signals and time limits make all ranks save one step and exit 75, and the same command continues.
# shellcheck source=tests/support/survival.sh
source "$LOCKSTEP_SOURCE/tests/support/survival.sh"
unruly+=(--exact --epochs 3)
train 0 1 whole

# stops_at STEP N OUT FLAGS...
stops_at() {
    train 75 "${@:2}"
    expect_once "^Stopped at step $1;"
    expect_link "$3/latest.h5" "$1"
}

# A signal to one rank. In an evaluation, that is dropped and done after the resume.
stops_at 2 3 signals --cue TERM --cue-rank 2 --cue-step 2
stops_at 3 2 signals --cue USR1 --cue-rank 0 --cue-step 3
stops_at 5 3 signals --cue USR1-in-evaluation --cue-rank 1 --cue-step 5
! grep test signals/metrics.jsonl || fail "half an evaluation was logged"
# The last evaluation is owed too: the run has not finished without it.
stops_at 15 2 signals --cue USR1-in-evaluation --cue-rank 1 --cue-step 15
train 0 1 signals

# A time limit that has passed still allows one step, so that a chain of jobs gets on.
stops_at 1 2 timed --time-limit 0.001
SLURM_JOB_END_TIME=$(($(date +%s) + 9)) train 75 1 timed
expect_link timed/latest.h5 2
# One rank's clock decides for all.
# shellcheck disable=SC2016
expect_status 75 ranks 2 sh -c '[ "${OMPI_COMM_WORLD_RANK:-$PMI_RANK}" = 0 ] ||
    export SLURM_JOB_END_TIME=$(($(date +%s) + 9)); exec "$@"' sh "${unruly[@]}" --out timed
expect_link timed/latest.h5 3
SLURM_JOB_END_TIME=$(($(date +%s) + 3600)) train 0 2 timed --time-limit 1h
train 75 2 endless --epochs 100000000 --no-eval --log-every 1000 --time-limit 1
# Saves by the clock are one decision too.
train 0 3 clock --checkpoint-every 0.000001s --keep 4
expect_checkpoints clock 12 13 14 15

# hold OUT: starts two ranks in the background, and returns once they stand before step 8.
hold() {
    rm -f waiting.* pid.* go
    mpirun -np 2 "${unruly[@]}" --out "$1" --checkpoint-every 3 --cue wait --cue-step 8 \
        >held.log 2>&1 &
    held=$!
    wait_until test -e waiting.0
}
trap 'touch go' EXIT

# A second job is refused, and disturbs nothing. mpirun passes SIGUSR1 on.
hold forwarded
before=$(fingerprint forwarded)
refused "forwarded is in use by another job .process $(cat pid.0) on" \
    ranks 2 "${unruly[@]}" --out forwarded --timeout 2
[[ $(fingerprint forwarded) == "$before" ]] || fail "the second job changed the folder"
kill -USR1 $held
expect_status 75 wait $held
expect_link forwarded/latest.h5 8
train 0 1 forwarded

# After SIGTERM, mpirun may kill the ranks before they have saved.
hold terminated
kill -TERM $held
wait $held && fail "mpirun reported success"
expect_ranks_gone
train 0 3 terminated
expect_once 'Continuing from terminated/checkpoint-[68].h5'

oracle same_runs 0 whole signals timed clock forwarded terminated
