#!/usr/bin/env bash
# On the CUDA double, gpu-check.sh reports speeds, passes a fallback that it was told to allow, and
# does not call a check failed because its time ran out.
# shellcheck source=tests/cuda_double/setup.sh
source "$LOCKSTEP_SOURCE/tests/cuda_double/setup.sh"
check=("$LOCKSTEP_SOURCE/tools/gpu-check.sh" --build "$LOCKSTEP_BUILD" --small)

expect_status 0 "${check[@]}" --peak 0.01 gpt2 resnet18
expect_once "^gpt2: [1-9][0-9]* tokens/s, .* TFLOP/s, [0-9.]+% of 0.01$"
expect_once "^resnet18: [0-9]+ samples/s, "

CUDA_DOUBLE_BLAS=invalid expect_status 0 "${check[@]}" --allow-fallback cuBLASLt mlp

expect_status 3 "${check[@]}" --seconds 1 frozen_rank
! grep FAILED last.log || fail "running out of time counted as a failure"
