#!/usr/bin/env bash
# Packed examples, and a ResNet with a new head and scaled pixels, give the same bits however a run
# is divided or interrupted, and on another device nearly the CPU's.
# Usage: tests/support/run-test.sh bash $PWD/tests/long/tuning_features.sh [DEVICE]
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
device=${1:-cpu}

divide() {
    local name=$1
    shift
    local run=("$@" --exact --micro-batch 2 --batch 6 --optimizer sgd --momentum 0.5 --ema 0.5
        --log-every 1)
    expect_status 0 "${run[@]}" --out "$name-host" --steps 3 --device cpu
    run+=(--device "$device")
    expect_status 0 "${run[@]}" --out "$name-whole" --steps 3
    expect_status 0 ranks 2 "${run[@]}" --out "$name-parts" --steps 1 --shard-model --recompute
    expect_status 0 "${run[@]}" --out "$name-parts" --steps 2 --eager
    expect_status 0 ranks 3 "${run[@]}" --out "$name-parts" --steps 3 --shard-optimizer
    expect_status 0 lockstep diff "$name"-{whole,parts}/latest.h5
    oracle same_runs 1e-4 "$name"-{host,whole}
    expect_status 0 "${run[@]}" --out "$name-narrow" --steps 1 --precision bf16
}

for i in {1..200}; do
    echo "{\"prompt\": \"$i squared is \", \"completion\": \"$((i * i))\"}"
done >squares.jsonl
lockstep import squares.jsonl --holdout 0.1 --validation 0.1 -o squares.h5
for model in gpt2 llama; do
    divide "$model" train_gpt --data squares.h5 --model "$model" --context 48 --layers 1 --width 16 \
        --heads 2 --dropout 0.1 --lr 0.1
done

oracle images colour.h5 30 3 12 12
oracle images grey.h5 30 12 12
expect_status 0 train_resnet --data colour.h5 --out source --classes 9 --steps 0 --device cpu \
    --input-scaling 0.5,0.25,0.125/0.25,0.5,0.25
tune=(train_resnet --data grey.h5 --init source --lr 1e-4)
divide resnet "${tune[@]}" --resized-crops 0.3 --augment
divide head "${tune[@]}" --freeze 'conv1.*,bn1.*,layer*'
expect_status 0 "${tune[@]}" --out double --steps 1 --precision fp64 --device cpu
