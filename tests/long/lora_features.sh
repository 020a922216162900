#!/usr/bin/env bash
# Adapters on frozen bfloat16 weights give the same bits however a run is divided or interrupted.
# With the argument cuda, on the double.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
device=${1:-cpu}
# shellcheck source=tests/cuda_double/setup.sh
[[ $device == cpu ]] || source "$LOCKSTEP_SOURCE/tests/cuda_double/setup.sh"
oracle gpt make

# The MLPs' matrices are large enough to get their values only when they are divided.
gpt=(train_gpt --data tokens.h5 --context 4 --layers 1 --width 128 --heads 4 --batch 6 --log-every 1)
expect_status 0 "${gpt[@]}" --out base --steps 0 --device cpu
lora=("${gpt[@]}" --init base --lora-rank 4 --lora-alpha 2 --lora-dropout 0.1 --lora-full ln_f
    --frozen-precision bf16 --ema 0.5 --exact --micro-batch 2 --optimizer sgd --momentum 0.5 --lr 0.1)

for precision in fp32 bf16; do
    run=("${lora[@]}" --precision "$precision" --device "$device")
    expect_status 0 "${run[@]}" --out "whole-$precision" --steps 5
    expect_status 0 ranks 2 "${run[@]}" --out "parts-$precision" --steps 2 --shard-model --recompute
    expect_status 0 ranks 2 "${run[@]}" --out "parts-$precision" --steps 3 --shard-optimizer
    expect_status 0 "${run[@]}" --out "parts-$precision" --steps 4 --eager --whole-checkpoints
    expect_status 0 ranks 2 "${run[@]}" --out "parts-$precision" --steps 5 --shard-model
    expect_status 0 lockstep diff {whole,parts}-$precision/latest.h5
    [[ $(echo "parts-$precision"/frozen-*.h5) != *' '* ]] || fail "the frozen weights have two files"
    expect_status 0 lockstep inspect "parts-$precision/latest.h5"
done
expect_status 0 "${lora[@]}" --out host --steps 5 --device cpu
oracle same_runs 1e-5 host whole-fp32

# From a run with adapters, a divided model takes them over, or merges them.
expect_status 0 "${gpt[@]}" --init host --out merged --steps 0 --device "$device"
expect_status 0 ranks 2 "${gpt[@]}" --init host --out divided --steps 0 --device "$device" --shard-model
expect_status 0 lockstep diff {merged,divided}/latest.h5
expect_status 0 ranks 2 "${gpt[@]}" --init host --out kept --steps 0 --device "$device" --shard-model \
    --lora-rank 4 --lora-alpha 2
expect_status 0 lockstep diff {host,kept}/latest.h5 --model-only
