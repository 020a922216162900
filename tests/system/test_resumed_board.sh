#!/usr/bin/env bash
# After stops and kills, TensorBoard shows each step once, with the unbroken run's value.
# shellcheck source=tests/support/survival.sh
source "$LOCKSTEP_SOURCE/tests/support/survival.sh"
need_torch
unruly+=(--data misleading.h5 --lr 0.05 --exact --epochs 4)

train 0 1 whole
train 75 1 run --cue USR1-in-evaluation --cue-step 10
# The evaluations at 10 and 15 are logged but not saved, so they are repeated.
expect_status 137 "${unruly[@]}" --out run --cue KILL --cue-step 17
expect_link run/latest.h5 10
train 0 2 run
train 0 1 run

LOCKSTEP_PYTHON=$LOCKSTEP_TORCH_PYTHON oracle same_board run whole/metrics.jsonl
