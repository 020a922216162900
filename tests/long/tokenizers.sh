#!/usr/bin/env bash
# Token ids equal transformers' on a megabyte of mixed text, and so do chats and what is learnt of
# them: for SmolLM2, which it downloads, for tokenizers of Llama 3's and Qwen2's kinds, and for any
# further folders.
# Usage: LOCKSTEP_TORCH_PYTHON=... tests/support/run-test.sh bash $PWD/tests/long/tokenizers.sh [/FOLDER]...
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
need_torch

LOCKSTEP_PYTHON=$LOCKSTEP_TORCH_PYTHON oracle tokenizer_ids "$@"
