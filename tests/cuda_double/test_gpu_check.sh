#!/usr/bin/env bash
# gpu-check.sh reports GPT's speed, fails on a fallback that it was not told to allow, and does not
# call a check failed because its time ran out.
# shellcheck source=tests/cuda_double/setup.sh
source "$LOCKSTEP_SOURCE/tests/cuda_double/setup.sh"
check=("$LOCKSTEP_SOURCE/tools/gpu-check.sh" --build "$LOCKSTEP_BUILD" --small)

expect_status 0 "${check[@]}" --peak 0.01 gpt2
expect_once "^gpt2: [1-9][0-9]* tokens/s, .* TFLOP/s, [0-9.]+% of 0.01$"

CUDA_DOUBLE_BLAS=invalid expect_status 1 "${check[@]}" mlp
expect_once "mlp .*FAILED \\(fallback\\)"
grep -q "cuBLASLt refused: an invalid value" gpu-report.md || fail "the report lacks the cause"
CUDA_DOUBLE_BLAS=invalid expect_status 0 "${check[@]}" --allow-fallback cuBLASLt mlp

expect_status 3 "${check[@]}" --seconds 1 frozen_rank
! grep FAILED last.log || fail "running out of time counted as a failure"
