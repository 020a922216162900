#!/usr/bin/env bash
# The unit tests meet only the best CPU module, and AMX where there is that. This repeats the kernels'
# suites on each other way that this processor has.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"

declare -A needs=([generic]=processor [avx2]=avx2 [avx512]=avx512bw)
best=$(lockstep doctor)
for variant in generic avx2 avx512; do
    if [[ ! -e $LOCKSTEP_MODULE_PATH/liblockstep_cpu_$variant.so || $best == *"($variant kernels)"* ]] ||
        ! grep -qw "${needs[$variant]}" /proc/cpuinfo; then
        continue
    fi
    export LOCKSTEP_CPU=$variant LOCKSTEP_TEST_DEVICES=cpu
    [[ $(lockstep doctor) == *"($variant kernels)"* ]] || fail "$variant was not chosen"
    for suite in op_table ops linear fused_step batch_norm convolution transformer attention layers \
        optimizer grid chain thread_order; do
        "test_$suite"
    done
done
