#!/usr/bin/env bash
# The published GPT-2 against transformers, before and after fine-tuning on two ranks. Takes a few
# minutes, 6 GB of memory and Debian's bible-kjv. Downloads the model unless given its folder.
# Usage: LOCKSTEP_TORCH_PYTHON=... tests/support/run-test.sh "$PWD/tests/long/published_gpt2.sh" [/FOLDER]
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
# shellcheck source=tests/support/gpt2_round_trip.sh
source "$LOCKSTEP_SOURCE/tests/support/gpt2_round_trip.sh"
need_torch

folder=${1:-gpt2}
(($#)) || "$LOCKSTEP_TORCH_PYTHON" -c '
import huggingface_hub
files = ["config.json", "model.safetensors", "vocab.json", "merges.txt"]
huggingface_hub.snapshot_download("openai-community/gpt2", allow_patterns=files, local_dir="gpt2")'

bible -l100000 gen1:1-gen50:26 >genesis.txt
LOCKSTEP_PYTHON=$LOCKSTEP_TORCH_PYTHON oracle gpt_transformers text
gpt2_round_trip "$folder" genesis.txt 0.01 6 --context 64 --batch 4 --lr 5e-5 --clip-norm 1
tail -n 3 original.txt tuned.txt
