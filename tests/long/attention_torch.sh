#!/usr/bin/env bash
# Attention gives PyTorch's values and gradients, on the CPU and on each tier of OpenCL.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
need_torch

expect_status 0 attend cpu 100
tiers=(cpu-cpu)
if [[ -e $LOCKSTEP_MODULE_PATH/liblockstep_opencl.so ]]; then
    need_opencl
    expect_status 0 attend opencl 16
    tiers+=(opencl-products opencl-portable)
fi
LOCKSTEP_PYTHON=$LOCKSTEP_TORCH_PYTHON oracle attention "${tiers[@]}"
