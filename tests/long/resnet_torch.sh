#!/usr/bin/env bash
# From the same weights, train_resnet follows one PyTorch process on any number of ranks.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
need_torch

# The third batch has two rows, which leaves one of three ranks empty.
oracle images resnet20.h5 26 16 15
oracle images resnet18.h5 16 3 40 36
common="--no-shuffle --no-eval --log-every 1 --device cpu --optimizer sgd --lr 5e-5 --momentum 0.9"
common+=" --weight-decay 0.5"
declare -A own=([resnet20]="--batch 12 --steps 4" [resnet18]="--batch 8 --steps 2")

flags_for() {
    echo "--model $1 --data $1.h5 --init init-$1/latest.h5 $common ${own[$1]}"
}

for model in "${!own[@]}"; do
    expect_status 0 train_resnet --model "$model" --data "$model.h5" --out "init-$model" --steps 0 \
        --no-eval --device cpu --optimizer sgd
    echo "resnet --out torch-$model $(flags_for "$model")" >>commands
done
# One Python for both, since PyTorch takes seconds to load.
PYTHONPATH=$LOCKSTEP_SOURCE/tools/bench timeout 300 "$LOCKSTEP_TORCH_PYTHON" -c '
import sys, torch_trainer
for line in sys.stdin:
    sys.argv[1:] = line.split()
    torch_trainer.main()' <commands

read -ra flags <<<"$(flags_for resnet20)"
for count in 1 2 3; do
    expect_status 0 ranks $count train_resnet --out "whole-$count" "${flags[@]}"
    expect_status 0 ranks $count train_resnet --out "sharded-$count" "${flags[@]}" --shard-optimizer
done
oracle same_updates 1e-4 0.03 init-resnet20 torch-resnet20 whole-{1,2,3} sharded-{1,2,3}

read -ra flags <<<"$(flags_for resnet18)"
expect_status 0 ranks 2 train_resnet --out large "${flags[@]}" --shard-optimizer
oracle same_updates 1e-3 0.05 init-resnet18 torch-resnet18 large
