#!/usr/bin/env bash
# From the same weights, each optimizer follows PyTorch's own on 1, 2 and 3 ranks.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
need_torch
oracle mlp make

common="--data classes.h5 --init init.h5 --hidden 17,9 --steps 12 --batch 32 --no-shuffle --log-every 1"
common+=" --weight-decay 0.05 --clip-norm 0.5 --device cpu"
declare -A own=([sgd]="--lr 0.05 --momentum 0.9" [adagrad]="--lr 0.02" [rmsprop]="--momentum 0.5"
    [adam]="--lr 0.01" [adamw]="--lr 0.01")

# One Python for all five, since PyTorch takes seconds to load.
for optimizer in "${!own[@]}"; do
    echo "mlp --out torch-$optimizer --optimizer $optimizer $common ${own[$optimizer]}"
done | PYTHONPATH=$LOCKSTEP_SOURCE/tools/bench timeout 300 "$LOCKSTEP_TORCH_PYTHON" -c '
import sys, torch_trainer
for line in sys.stdin:
    sys.argv[1:] = line.split()
    torch_trainer.main()'

for optimizer in "${!own[@]}"; do
    read -ra flags <<<"--optimizer $optimizer $common ${own[$optimizer]}"
    for count in 1 2 3; do
        expect_status 0 ranks "$count" train_mlp --out "$optimizer-$count" "${flags[@]}"
    done
    oracle same_runs 2e-5 "torch-$optimizer" "$optimizer"-{1,2,3}
done
