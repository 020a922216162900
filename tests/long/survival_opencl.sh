#!/usr/bin/env bash
# On a GPU the host runs a step ahead of the results. Stops, resumes and NaN are as safe there.
# Usage: tests/support/run-test.sh bash $PWD/tests/long/survival_opencl.sh
# shellcheck source=tests/support/survival.sh
source "$LOCKSTEP_SOURCE/tests/support/survival.sh"
need_opencl
unruly+=(--device opencl --exact --micro-batch 16 --epochs 2)

train 0 1 whole
train 75 2 run --cue TERM --cue-rank 1 --cue-step 2 --shard-optimizer
expect_checkpoints run 3
train 1 1 run --cue nan-gradient --cue-step 7
expect_once 'step 7: .* is NaN or infinite'
expect_checkpoints run 3 5
train 0 1 run
oracle same_runs 0 whole run
