#!/usr/bin/env bash
# Each tier of attention on CUDA gives PyTorch's values and gradients.
# shellcheck source=tests/cuda_double/setup.sh
source "$LOCKSTEP_SOURCE/tests/cuda_double/setup.sh"
need_torch

expect_status 0 attend cuda 16
LOCKSTEP_PYTHON=$LOCKSTEP_TORCH_PYTHON oracle attention cuda-products cuda-portable
