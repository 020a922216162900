#!/usr/bin/env bash
# Every unit suite passes on OpenCL.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
need_opencl

for source in "$LOCKSTEP_SOURCE"/tests/unit/test_*.c; do
    LOCKSTEP_TEST_DEVICES=cpu,opencl "$(basename "$source" .c)"
done
