#!/usr/bin/env bash
# Attention on many more random cases, in float64 on OpenCL too, and on larger ones under Oclgrind.
# Usage: tests/support/run-test.sh bash $PWD/tests/long/attention.sh
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
need_opencl

LOCKSTEP_TEST_CASES=500 LOCKSTEP_TEST_FLOAT64=1 test_attention
bash "$LOCKSTEP_SOURCE/tests/long/oclgrind.sh" smallish attention
