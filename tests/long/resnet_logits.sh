#!/usr/bin/env bash
# Published ResNets give PyTorch's logits from raw pixels, through their model files. Downloads 150 MB.
# Usage: tests/support/run-test.sh bash $PWD/tests/long/resnet_logits.sh [DEVICE]
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
need_torch

LOCKSTEP_PYTHON=$LOCKSTEP_TORCH_PYTHON oracle resnet_published logits "${1:-cpu}"
