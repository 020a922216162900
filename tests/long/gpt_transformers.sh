#!/usr/bin/env bash
# A small GPT-2 from transformers is fine-tuned and goes back, with its embeddings still tied.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
# shellcheck source=tests/support/gpt2_round_trip.sh
source "$LOCKSTEP_SOURCE/tests/support/gpt2_round_trip.sh"
need_torch

LOCKSTEP_PYTHON=$LOCKSTEP_TORCH_PYTHON oracle gpt_transformers tiny tiny
gpt2_round_trip tiny mixed.txt 0.05 10 --context 33 --batch 8 --lr 0.01
