#!/usr/bin/env bash
# A small model of each kind in the Llama family comes from transformers, is fine-tuned on two ranks
# as PyTorch would, and goes back.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
# shellcheck source=tests/support/llama_round_trip.sh
source "$LOCKSTEP_SOURCE/tests/support/llama_round_trip.sh"
need_torch

LOCKSTEP_PYTHON=$LOCKSTEP_TORCH_PYTHON oracle llama_transformers tiny
flags=(--context 33 --batch 5 --weight-decay 0.1 --clip-norm 1)
llama_round_trip llama3-trip llama3 mixed.txt 0.05 "${flags[@]}" --optimizer adamw --lr 0.001
follows_pytorch llama3-trip 1e-4
# SGD, since Adam would turn rounding noise in the small gradient of the keys' bias into whole steps.
for kind in biased mistral qwen2 qwen3; do
    llama_round_trip $kind-trip $kind mixed.txt 0.05 "${flags[@]}" --optimizer sgd --lr 0.1
    [[ $kind != qwen* ]] || follows_pytorch $kind-trip 2e-5
done
LOCKSTEP_PYTHON=$LOCKSTEP_TORCH_PYTHON oracle llama_transformers check "${pairs[@]}"
