#!/usr/bin/env bash
# Each tier of attention on CUDA gives PyTorch's values and gradients.
# shellcheck source=tests/cuda_double/setup.sh
source "$LOCKSTEP_SOURCE/tests/cuda_double/setup.sh"
need_torch

expect_status 0 attend cuda 16
tiers=(cuda-products cuda-portable)
if has_cudnn attention; then tiers+=(cuda-cuDNN); fi
LOCKSTEP_PYTHON=$LOCKSTEP_TORCH_PYTHON oracle attention "${tiers[@]}"
