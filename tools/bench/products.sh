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

while read -r variant feature limit; do
    grep -qw "$feature" /proc/cpuinfo || continue
    printf '\n### %s: GFLOP/s (share of oneDNN)\n\n' "$variant"
    LOCKSTEP_CPU=$variant ONEDNN_MAX_CPU_ISA=$limit OMP_NUM_THREADS=1 "$program"
done <<END
avx512 avx512bw ALL
avx2 avx2 AVX2
END
