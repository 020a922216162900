#!/usr/bin/env bash
# On Debian or Ubuntu: installs the packages, builds and runs all tests. Arguments go to CMake.
# The comparisons with PyTorch run if LOCKSTEP_TORCH_PYTHON names a Python that has it.
# TESTS, a regular expression, picks some by name.
set -euo pipefail
cd "$(dirname "$0")/.."

tools/install-packages.sh build cuda opencl test
cmake -S . -B build "$@"
cmake --build build -j "$(nproc)"
ctest --test-dir build -j "$(nproc)" --output-on-failure -R "${TESTS:-.}"
