#!/usr/bin/env bash
# Unit tests named tiny_* run on Oclgrind's simulated GPU, with no race or overrun reported.
# Usage: oclgrind.sh [PREFIX [SUITES]], where PREFIX replaces "tiny".
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
[[ -e $LOCKSTEP_MODULE_PATH/liblockstep_opencl.so ]] || skip "the OpenCL module was not built"
command -v oclgrind >/dev/null || skip "Oclgrind is not installed"

# An overrun shows only where each tensor has a buffer of its own, of its exact size.
export LOCKSTEP_TEST_DEVICES=opencl LOCKSTEP_NO_CACHE=1 CK_FORK=no

# simulate PROGRAM TEST [COMPILER OPTION]: Oclgrind's reports go to reports.log, and do not change
# the exit status. It cannot run what LLVM makes of an inlined function that returns a struct.
simulate() {
    rm -f reports.log
    CK_RUN_CASE=$2 timeout 300 oclgrind --data-races --uniform-writes --check-api --num-threads 1 \
        --max-errors 3 --build-options "-cl-opt-disable -Dalways_inline=unused ${3:-}" \
        --log reports.log "$1" >last.log 2>&1
}

clean=0 failed=()
while read -r program name; do
    if simulate "$program" "$name" && grep -q "Checks: 1, Failures: 0" last.log &&
        [[ -e reports.log && ! -s reports.log ]]; then
        ((++clean))
    else
        cat last.log reports.log || true
        failed+=("$name")
    fi
done < <(cd "$LOCKSTEP_SOURCE/tests/unit" && grep -oE "^START_TEST\(${1:-tiny}_\w+" test_*.c |
    grep -E "^test_(${2:-\w+})\.c" |
    sed 's/\.c:START_TEST(/ /')
((clean > 0 && ${#failed[@]} == 0)) || fail "$clean tests are clean, and these are not: ${failed[*]}"

# The check can fail: without their barriers, the kernels race.
simulate test_gpu_kernels tiny_product_of_several_tiles -Dbarrier=mem_fence || true
grep -q "data race" reports.log || fail "missing barriers went unnoticed:"$'\n'"$(cat last.log)"
