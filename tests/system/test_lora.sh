#!/usr/bin/env bash
# Adapters learn as the formulas say, and a run's frozen weights are stored once and guarded.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
oracle lora make
mlp=(train_mlp --data classes.h5 --hidden '17,9' --batch 25 --no-shuffle --device cpu --exact
    --optimizer sgd --lr 0.2 --log-every 1 --no-eval)
lora=("${mlp[@]}" --lora-rank 2 --lora-alpha 6 --lora-full layers.2 --ema 0.5)

expect_status 0 "${lora[@]}" --init init.h5 --out start --steps 0
expect_status 0 "${lora[@]}" --init init.h5 --out whole --steps 6 --checkpoint-every 2
expect_once '^Adapters of rank 2 on 2 layers$'
frozen=$(basename whole/frozen-*.h5)

# The same values, held in bfloat16 and divided, give the same bits. A lost file is made again.
expect_status 0 "${lora[@]}" --init narrow.safetensors --out parts --steps 3
expect_once 'whose weights are bfloat16'
rm "parts/$frozen"
refused "parts/$frozen is missing" lockstep predict parts --data classes.h5 -o p.h5
refused "$frozen is missing.*not the same ones" "${lora[@]}" --out parts --steps 6
expect_status 0 ranks 2 "${lora[@]}" --init init.h5 --out parts --steps 6 --shard-model
expect_once 'takes the same weights from init.h5'
expect_status 0 lockstep diff whole/latest.h5 parts/latest.h5

expect_status 0 "${lora[@]}" --init whole --out again --steps 0 --whole-checkpoints
expect_once 'adapters go on learning'
! compgen -G 'again/frozen-*' || fail "--whole-checkpoints left a file of frozen weights"
expect_status 0 "${mlp[@]}" --init whole --out full --steps 0
expect_once 'adapters are merged'
expect_status 0 lockstep export whole -o merged.h5
expect_status 0 lockstep export whole -o adapter --adapter
expect_status 0 lockstep predict whole --data classes.h5 -o p.h5 --device cpu
oracle lora check
advice='adapter holds a PEFT adapter.*merge_and_unload'
refused "$advice" "${mlp[@]}" --init adapter --out no
refused "$advice" train_gpt --init adapter --prompt a
refused "$advice" lockstep generate adapter --prompt a

expect_status 0 "${mlp[@]}" --lora-rank 2 --out other --steps 0
cp other/frozen-*.h5 "parts/$frozen"
refused "$frozen has been replaced" lockstep export parts -o w.h5
printf 'oops' | dd of="whole/$frozen" bs=1 seek=$(($(stat -c %s "whole/$frozen") - 99)) conv=notrunc status=none
refused "$frozen is damaged" lockstep export whole -o w.h5
refused 'has no adapters' lockstep export full -o none --adapter
refused 'with another --lora-rank' "${mlp[@]}" --out whole --allow-changes
refused "no linear layer matches 'q_proj'" "${lora[@]}" --out no --lora-targets '0, q_proj'
refused 'no linear or embedding layer is frozen' "${mlp[@]}" --out no --frozen-precision bf16
