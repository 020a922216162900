#!/usr/bin/env bash
# lockstep export writes what safetensors and transformers load, and spares its inputs.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"

oracle export_files write
mkdir start
echo '{"a": 0}' >start/vocab.json
echo '#version: 0.2' >start/merges.txt

expect_status 0 lockstep export gpt.h5 -o gpt.safetensors
expect_once '^wrote gpt.safetensors: 28 tensors, 1888 values$'
expect_status 0 lockstep export gpt.h5 -o folder
cmp start/merges.txt folder/merges.txt
oracle export_files plain

expect_status 0 lockstep export bare.h5 -o second/ --heads 2
expect_once 'no tokenizer was copied'
cmp folder/model.safetensors second/model.safetensors
expect_status 0 lockstep export mlp.h5 -o mlp.safetensors
expect_once 'standardized values'

refused 'give --heads N' lockstep export bare.h5 -o out
refused 'was trained with 2' lockstep export gpt.h5 -o out --heads 4
refused '3 heads do not divide' lockstep export bare.h5 -o out --heads 3
refused 'cannot write out as GPT-2' lockstep export partial.h5 -o out
refused 'neither tokenizer.json' lockstep export gpt.h5 -o out --tokenizer absent
refused 'name a .safetensors' lockstep export mlp.h5 -o out
refused 'name a .safetensors' lockstep export gpt.h5 -o out.onnx
refused 'does not match its checksum' lockstep export edited.h5 -o out.safetensors
refused 'cannot read absent.h5' lockstep export absent.h5 -o out.safetensors
refused 'is also an input' lockstep export gpt.h5 -o ./gpt.h5
refused 'is also an input' lockstep export gpt.h5 -o start/
! compgen -G 'out*' || fail "a refused export left something behind"

need_torch
LOCKSTEP_PYTHON=$LOCKSTEP_TORCH_PYTHON oracle export_files libraries
expect_status 0 lockstep export theirs.safetensors -o theirs.h5
expect_status 0 lockstep diff gpt.h5 theirs.h5 --model-only
