#!/usr/bin/env bash
# Random SIGKILLs on changing rank counts end in the unbroken run's bits, with each step logged once.
# Usage: test_kills.sh [KILLS [SEED [any|sharded]]]
# shellcheck source=tests/support/survival.sh
source "$LOCKSTEP_SOURCE/tests/support/survival.sh"
export TMPDIR=$PWD # for what killed ranks leave behind
# The warm-up never ends, so each step has a learning rate of its own.
unruly+=(--exact --clip-norm 1 --warmup 100000 --lr 10)

saved=$(oracle random_kills "${1:-20}" "${2:-1}" "${3:-any}" killed "${unruly[@]}" \
    --steps 1000000000 --checkpoint-every 3 --keep 2 --shard-optimizer \
    --time-limit 10m) # in case the killer fails
train 0 2 killed --steps $((saved + 7))
expect_once "Continuing from killed/checkpoint-$saved.h5"
[[ -z $(find killed -name '*.partial' -o -name '*.damaged') ]] || fail "$(ls -A killed)"
train 0 1 whole --steps $((saved + 7))
oracle same_runs 0 whole killed
[[ $(readlink killed/best.h5) == $(readlink whole/best.h5) ]] || fail "best.h5 differs"
expect_status 0 lockstep diff killed/best.h5 whole/best.h5
