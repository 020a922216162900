#!/usr/bin/env bash
# On Debian or Ubuntu: installs the packages, builds and runs all tests. Arguments go to CMake.
# The comparisons with PyTorch run if LOCKSTEP_TORCH_PYTHON names a Python that has it.
# TESTS, a regular expression, picks some by name.
set -euo pipefail
cd "$(dirname "$0")/.."

tools/install-packages.sh build opencl test
if PATH=$PATH:${CUDAToolkit_ROOT:-/usr/local/cuda}/bin command -v nvcc >/dev/null; then
    tools/install-packages.sh cuda
fi
cmake -S . -B build "$@"
cmake --build build -j "$(nproc)"
ctest --test-dir build -j "$(nproc)" --output-on-failure -R "${TESTS:-.}"
