#!/usr/bin/env bash
# Two masked loss terms, class weights and label smoothing train as in PyTorch.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
need_torch
oracle stations make

common=(--data train.h5 --standardize --no-shuffle --batch 16 --optimizer sgd --lr 0.05
    --momentum 0.9 --device cpu)
expect_status 0 train_stations "${common[@]}" --out start --steps 0
for count in 1 2 3; do
    expect_status 0 ranks "$count" train_stations "${common[@]}" --epochs 2 --out "stations-$count"
done
expect_status 0 ranks 2 train_stations "${common[@]}" --epochs 2 --out stations-micro --micro-batch 3

mlp=(train_mlp "${common[@]}" --x readings --y station --hidden 8)
expect_status 0 "${mlp[@]}" --out classes --steps 0
expect_status 0 ranks 2 "${mlp[@]}" --epochs 2 --out balanced --class-weights balanced
expect_status 0 "${mlp[@]}" --epochs 2 --out smoothed --class-weights 0,1,2.5,0.5 \
    --label-smoothing 0.2 --micro-batch 5
LOCKSTEP_PYTHON=$LOCKSTEP_TORCH_PYTHON oracle terms_torch
