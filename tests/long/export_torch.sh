#!/usr/bin/env bash
# The safetensors and transformers packages load what lockstep export writes, with the right logits.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"

need_torch
oracle export_files write
expect_status 0 lockstep export gpt.h5 -o gpt.safetensors
expect_status 0 lockstep export gpt.h5 -o folder
LOCKSTEP_PYTHON=$LOCKSTEP_TORCH_PYTHON oracle export_files libraries
expect_status 0 lockstep export theirs.safetensors -o theirs.h5
expect_status 0 lockstep diff gpt.h5 theirs.h5 --model-only
