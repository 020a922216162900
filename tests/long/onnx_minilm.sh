#!/usr/bin/env bash
# The ONNX file of Xenova/all-MiniLM-L6-v2 gives ONNX Runtime's embeddings. Downloads the model
# unless given its folder.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
need_torch

folder=${1:-minilm}
(($#)) || "$LOCKSTEP_TORCH_PYTHON" -c '
import huggingface_hub
files = ["onnx/model.onnx", "tokenizer.json"]
huggingface_hub.snapshot_download("Xenova/all-MiniLM-L6-v2", allow_patterns=files, local_dir="minilm")'

LOCKSTEP_PYTHON=$LOCKSTEP_TORCH_PYTHON oracle onnx_outputs sentences "$folder"
expect_status 0 lockstep inspect "$folder/onnx/model.onnx"
expect_once '^recognised: layer norm 13, attention 6, GELU 6$'
expect_status 0 lockstep predict "$folder/onnx/model.onnx" --data sentences.h5 -o ours.h5 --batch 2
oracle onnx_outputs runtime ours.h5
