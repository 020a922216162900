#!/usr/bin/env bash
# A transformer block written from plain ops, beside the one that is fused by hand.
# Usage: tools/bench/fusion.sh [BUILD]
set -euo pipefail
top=$(cd "$(dirname "$0")/../.." && pwd)
library=$(realpath "${1:-$top/build}")/lib
program=$(mktemp)
trap 'rm -f "$program"' EXIT
cc -O2 "$top/tools/bench/fusion.c" -I"$top/include" -L"$library" -Wl,-rpath,"$library" \
    -llockstep -o "$program"
OMP_NUM_THREADS=1 "$program"
