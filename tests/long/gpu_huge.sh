#!/usr/bin/env bash
# The GPU kernels on more than 2^31 elements, on every GPU kind present. Needs a 2.1 GiB buffer.
# Usage: tests/support/run-test.sh bash "$PWD/tests/long/gpu_huge.sh"
set -euo pipefail
LOCKSTEP_TEST_HUGE=1 CK_RUN_CASE=places_past_two_to_the_31 test_gpu_kernels
