#!/usr/bin/env bash
# --exchange bf16 rounds the gradients, and neither the loss nor batch norm's statistics.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
oracle images grey.h5 14 1 8 8

flags=(train_resnet --data grey.h5 --device cpu --batch 14 --optimizer sgd --lr 0.01 --no-eval)
expect_status 0 "${flags[@]}" --out start --steps 0 --exchange bf16
expect_once 'exchange bf16 changes nothing here'
refused 'exchange bf16 does not go with --exact' "${flags[@]}" --out never --exchange bf16 --exact

export LOCKSTEP_SHARED_MEMORY=0
expect_status 0 ranks 2 "${flags[@]}" --steps 1 --out wide
expect_status 0 ranks 2 "${flags[@]}" --steps 1 --out narrow --exchange bf16
expect_status 0 ranks 2 "${flags[@]}" --steps 1 --out divided --exchange bf16 --shard-model --recompute
oracle narrow_exchange start wide narrow divided
