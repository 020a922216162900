#!/usr/bin/env bash
# On the CUDA double, a GPU with more work is named, although all hosts wait alike. The steps that
# time it, and checkpoints from the GPUs' parts of the model, leave the training as it was.
# Usage: tests/support/run-test.sh bash $PWD/tests/long/slow_gpu.sh
# shellcheck source=tests/cuda_double/setup.sh
source "$LOCKSTEP_SOURCE/tests/cuda_double/setup.sh"
oracle survival make
export CUDA_DOUBLE_GPUS=3

# An epoch's last step has one row, so two ranks have none.
train=(unruly_trainer --data rows.h5 --batch 37 --bucket-size 1 --log-every 1 --no-eval --steps 14
    --device cuda --replay --timeout 60)
for sharding in --shard-optimizer --shard-model; do
    expect_status 0 ranks 3 "${train[@]}" $sharding --out "plain$sharding" --compare-ranks-every 0
    expect_status 0 ranks 3 "${train[@]}" $sharding --out "often$sharding" --compare-ranks-every 0.001 \
        --checkpoint-every 5
    oracle same_runs 0 "plain$sharding" "often$sharding"
done

expect_status 0 ranks 2 "${train[@]}" --out laden --batch 25 --compare-ranks-every 1 \
    --cue laden --cue-rank 1
grep -E '^rank 1 on .* is slow: its GPU works' last.log || fail "$(cat last.log)"
! grep '^rank 0 .* is slow' last.log || fail "the wrong rank was named"
