#!/usr/bin/env bash
# Lockstep's float32 product beside oneDNN's, on each instruction set of this x86 processor.
# Usage: tools/bench/products.sh [BUILD]
set -euo pipefail
top=$(cd "$(dirname "$0")/../.." && pwd)
library=$(realpath "${1:-$top/build}")/lib
program=$(mktemp)
trap 'rm -f "$program"' EXIT
cc -O2 "$top/tools/bench/products.c" -I"$top/include" -L"$library" -Wl,-rpath,"$library" \
    -llockstep -ldnnl -lm -o "$program"

while read -r title feature settings; do
    grep -qw "$feature" /proc/cpuinfo || continue
    printf '\n### %s: GFLOP/s (share of oneDNN)\n\n' "$title"
    # shellcheck disable=SC2086
    env $settings OMP_NUM_THREADS=1 "$program"
done <<END
AMX amx_bf16 -u LOCKSTEP_CPU
AVX-512 avx512bw LOCKSTEP_CPU=avx512
AVX2 avx2 LOCKSTEP_CPU=avx2 ONEDNN_MAX_CPU_ISA=AVX2
END
