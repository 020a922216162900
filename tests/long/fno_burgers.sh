#!/usr/bin/env bash
# An FNO learns the Burgers problem of its paper, which reports 0.0149, and keeps its error on a grid
# 4 times as fine.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"

oracle burgers 256.h5 256
oracle burgers 1024.h5 1024
train_field --data 256.h5 --periodic all --standardize-channels --batch 20 --epochs 100 \
    --lr 0.003 --schedule cosine --log-every 500 --eval-every 1000 --out run
for points in 256 1024; do
    error=$(lockstep evaluate run --data $points.h5 | awk '$1 == "relative_l2" { print $2 }')
    echo "$points points: relative L2 error $error"
    awk "BEGIN { exit !($error < 0.002) }" || fail "that is not below 0.002"
done
