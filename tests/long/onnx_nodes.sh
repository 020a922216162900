#!/usr/bin/env bash
# ONNX's own node tests, for every operator that the manual lists.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
need_torch

LOCKSTEP_PYTHON=$LOCKSTEP_TORCH_PYTHON oracle onnx_nodes "${1:-cpu}" "${2:-}"
