#!/usr/bin/env bash
# SmolLM2-135M against transformers, before and after ten steps on two ranks. Takes a few minutes,
# 6 GB of memory and Debian's bible-kjv. Downloads the model unless given its folder.
# Usage: LOCKSTEP_TORCH_PYTHON=... tests/support/run-test.sh "$PWD/tests/long/published_smollm2.sh" [/FOLDER]
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
# shellcheck source=tests/support/llama_round_trip.sh
source "$LOCKSTEP_SOURCE/tests/support/llama_round_trip.sh"
need_torch

folder=${1:-SmolLM2-135M}
(($#)) || "$LOCKSTEP_TORCH_PYTHON" -c '
import huggingface_hub
huggingface_hub.snapshot_download("HuggingFaceTB/SmolLM2-135M",
    allow_patterns=["*.json", "*.safetensors"], local_dir="SmolLM2-135M")'

bible -l100000 gen1:1-gen50:26 >genesis.txt
llama_round_trip trip "$folder" genesis.txt 0.005 --context 32 --batch 2 --clip-norm 1 \
    --optimizer sgd --lr 0.01
follows_pytorch trip 1e-4
LOCKSTEP_PYTHON=$LOCKSTEP_TORCH_PYTHON oracle llama_transformers check "${pairs[@]}"
tail -n 3 trip/*.txt
