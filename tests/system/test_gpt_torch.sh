#!/usr/bin/env bash
# From the same weights, train_gpt follows PyTorch on any ranks, sharded or in micro-batches.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
need_torch
oracle gpt make

model=(--data tokens.h5 --context 35 --layers 2 --width 24 --heads 3 --device cpu)
expect_status 0 train_gpt "${model[@]}" --out start --steps 0

# Eleven rows, so every third batch has one. SGD, because the keys' bias has no true gradient and
# Adam would turn its rounding noise into whole steps.
flags=("${model[@]}" --init start/latest.h5 --steps 8 --batch 5 --no-shuffle --log-every 1
    --optimizer sgd --lr 0.1 --momentum 0.9 --weight-decay 0.01 --clip-norm 1.5)
expect_status 0 "$LOCKSTEP_TORCH_PYTHON" "$LOCKSTEP_SOURCE/tools/bench/torch_trainer.py" gpt \
    --out torch "${flags[@]}"
for count in 1 2 3; do
    expect_status 0 ranks "$count" train_gpt "${flags[@]}" --out "plain-$count"
    expect_status 0 ranks "$count" train_gpt "${flags[@]}" --out "sharded-$count" --shard-optimizer
    expect_status 0 ranks "$count" train_gpt "${flags[@]}" --out "micro-$count" --micro-batch 2
done
oracle same_runs 2e-5 torch {plain,sharded,micro}-{1,2,3}
