#!/usr/bin/env bash
# gpu-check.sh fails on a fallback, and its report gives the cause.
# shellcheck source=tests/cuda_double/setup.sh
source "$LOCKSTEP_SOURCE/tests/cuda_double/setup.sh"
check=("$LOCKSTEP_SOURCE/tools/gpu-check.sh" --build "$LOCKSTEP_BUILD")

CUDA_DOUBLE_BLAS=invalid expect_status 1 "${check[@]}" mlp
expect_once "mlp .*FAILED \\(fallback\\)"
grep -q "cuBLASLt refused: an invalid value" gpu-report.md || fail "the report lacks the cause"
