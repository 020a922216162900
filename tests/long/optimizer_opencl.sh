#!/usr/bin/env bash
# Muon and the average, sharded between two GPUs' worth of ranks, give what the CPU does.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
need_opencl
oracle mlp make

run=(train_mlp --data classes.h5 --hidden '17,9' --steps 6 --batch 32 --optimizer muon --lr 0.02 --ema 0.5
    --eval-every 2 --schedule plateau --plateau-patience 0 --best max:loss --log-every 1)
expect_status 0 "${run[@]}" --out cpu --device cpu
expect_status 0 ranks 2 "${run[@]}" --out gpu --device opencl --shard-optimizer
oracle same_runs 1e-4 cpu gpu
oracle everyday rates gpu $((6 * 410 - 2 * 13 * 17)) # see test_everyday.sh
