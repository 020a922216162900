#!/usr/bin/env bash
# The kernels' CUDA branch, shuffles included, and the calls to cuBLASLt pass the unit tests.
# shellcheck source=tests/cuda_double/setup.sh
source "$LOCKSTEP_SOURCE/tests/cuda_double/setup.sh"

for suite in op_table gpu_kernels linear fused_step graph batch_norm convolution transformer attention \
    recompute layers optimizer grid chain; do
    LOCKSTEP_TEST_DEVICES=cpu,cuda "test_$suite"
done
