#!/usr/bin/env bash
# Checks that the library, the CPU kernels, the command and the examples compile for 64-bit Arm.
# Needs gcc-aarch64-linux-gnu. Other libraries' headers are this machine's, so nothing is linked.
set -euo pipefail
cd "$(dirname "$0")/../.."

read -ra includes < <(pkg-config --cflags-only-I hdf5 ompi-c stb)
git ls-files 'src/*.c' 'comm/*.c' 'kernels/cpu/*.c' 'tools/lockstep/*.c' 'examples/*.c' |
    grep -vE '^comm/nccl/|^src/compat/iris' |
    xargs -n 20 -P "$(nproc)" aarch64-linux-gnu-gcc -fsyntax-only -std=gnu11 -fopenmp -Wall -Wextra \
        -Werror -D_GNU_SOURCE -DLK_VERSION='""' -DLK_MODULE_VERSION='""' -DLK_CPU_VARIANT='""' \
        -I. -Iinclude -Iexamples -Iinclude/lockstep/compat "${includes[@]/#-I/-isystem}"
echo "all compile"
