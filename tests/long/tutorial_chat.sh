#!/usr/bin/env bash
# The tutorial's commands work, and its model answers a request that it has not seen, also without
# the folder that it began from. Downloads SmolLM2-135M-Instruct unless given its folder.
# Usage: LOCKSTEP_TORCH_PYTHON=... tests/support/run-test.sh bash $PWD/tests/long/tutorial_chat.sh [/FOLDER]
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"

if (($#)); then
    ln -s "$1" smollm2
else
    need_torch
    "$LOCKSTEP_TORCH_PYTHON" -c '
from huggingface_hub import snapshot_download
files = ["*.json", "model.safetensors"]
snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files, local_dir="smollm2")'
fi
"$LOCKSTEP_SOURCE/tests/support/tutorial.sh" "$LOCKSTEP_SOURCE/docs/tutorial-chat.md" 3000
[[ $(<answer.txt) == '{"room": 305, "day": "Fri", "hour": 2}' ]] || fail "it said: $(<answer.txt)"

mv smollm2 elsewhere
answer=$(lockstep generate tuned --prompt "Book room 7 on Monday at 11." --temperature 0)
[[ $answer == '{"room": 7, "day": "Mon", "hour": 11}' ]] || fail "it said: $answer"
