#!/usr/bin/env bash
# The published ResNet-18 with a new head learns a part of Fashion-MNIST to within a point of
# PyTorch's accuracy. Downloads 47 MB, and takes a few minutes.
# Usage: tests/support/run-test.sh bash $PWD/tests/long/resnet_transfer.sh [DEVICE]
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
need_torch
images=${FASHION_MNIST:-/usr/share/datasets/fashion-mnist}
[[ -d $images ]] || skip "$images is missing; Debian's dataset-fashion-mnist has it"

lockstep import "$images" -o fashion.h5
LOCKSTEP_PYTHON=$LOCKSTEP_TORCH_PYTHON oracle resnet_published transfer "${1:-cpu}"
