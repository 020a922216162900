#!/usr/bin/env bash
# Muon, the average, freezing, rates by pattern and the schedules follow PyTorch's, also sharded.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
need_torch
oracle mlp make
PYTHONPATH=$LOCKSTEP_SOURCE/tools/bench LOCKSTEP_PYTHON=$LOCKSTEP_TORCH_PYTHON oracle muon_torch

common=(train_mlp --data classes.h5 --init init.h5 --hidden '17,9' --steps 12 --batch 32 --no-shuffle
    --log-every 1 --device cpu --optimizer muon --lr 0.02 --weight-decay 0.1 --clip-norm 0.5 --ema 0.7)
wsd=(--schedule wsd --warmup 2 --decay-steps 4 --min-lr 0.005 --freeze layers.1.bias
    --lr-scale 'layers.0.*=0.5')
plateau=(--schedule plateau --plateau-patience 1 --plateau-factor 0.5 --min-lr 0.00625 --best max:loss
    --eval-every 2 --momentum 0.8 --muon-lr 0.04 --muon-scale adamw --muon-skip 'layers.2.*')

for count in 1 3; do
    expect_status 0 ranks $count "${common[@]}" "${wsd[@]}" --out "wsd-$count" --shard-optimizer
    expect_status 0 ranks $count "${common[@]}" "${plateau[@]}" --out "plateau-$count" --shard-optimizer
done
oracle same_runs 2e-5 torch-wsd wsd-{1,3}
oracle same_runs 2e-5 torch-plateau plateau-{1,3}
oracle same_runs 1e-2 torch-rounded wsd-1
