#!/usr/bin/env bash
# Ten LoRA steps on two ranks follow PEFT, and transformers and PEFT load both exports.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
need_torch
export LOCKSTEP_PYTHON=$LOCKSTEP_TORCH_PYTHON HF_HUB_OFFLINE=1
families=("$@")
((${#families[@]})) || families=(gpt2 llama)

oracle lora_peft make "${families[@]}"
for family in "${families[@]}"; do
    flags=(--init "$family" --data tokens.h5 --context 12 --batch 5 --no-shuffle --no-eval
        --optimizer adamw --lr 0.01 --weight-decay 0.1 --epsilon 1e-6 --clip-norm 1 --log-every 1
        --lora-rank 4 --lora-alpha 8 --device cpu)
    [[ $family == gpt2 ]] || flags+=(--lora-full lm_head)
    expect_status 0 train_gpt "${flags[@]}" --out "$family-start" --steps 0
    expect_status 0 ranks 2 train_gpt "${flags[@]}" --out "$family-run" --steps 10
    expect_status 0 lockstep export "$family-run" -o "$family-merged"
    expect_status 0 lockstep export "$family-run" -o "$family-adapter" --adapter
done

oracle images images.h5 12 3 32 32
resnet=(train_resnet --model resnet18 --data images.h5 --batch 6 --no-eval --device cpu)
expect_status 0 "${resnet[@]}" --out resnet --steps 0
expect_status 0 lockstep export resnet -o resnet.safetensors
expect_status 0 "${resnet[@]}" --out resnet-run --steps 3 --init resnet --lora-rank 2 --lr 0.01
expect_status 0 lockstep export resnet-run -o resnet-adapter --adapter
expect_status 0 lockstep predict resnet-run --data images.h5 -o resnet-run.h5 --device cpu
oracle lora_peft check "${families[@]}"
