#!/usr/bin/env bash
# Runs tests/long/NAME.sh for each NAME, on a finished build, after installing what they need.
# Usage: [LOCKSTEP_BUILD=DIR] tools/test-long.sh NAME...
# PyTorch and the other peers come from micromamba, unless LOCKSTEP_TORCH_PYTHON names a Python.
set -euo pipefail
cd "$(dirname "$0")/.."
(($#)) || { echo "Name some of:" && basename -s .sh tests/long/*.sh && exit 2; } >&2

tools/install-packages.sh long
peers=$PWD/build-tools/peers
export LOCKSTEP_TORCH_PYTHON=${LOCKSTEP_TORCH_PYTHON:-$peers/bin/python}
[[ -x $LOCKSTEP_TORCH_PYTHON ]] || micromamba create -qy -p "$peers" -c conda-forge \
    --file tools/packages/conda-peer.txt --file tools/packages/conda-long.txt

status=0
for name; do
    SECONDS=0
    tests/support/run-test.sh bash "$PWD/tests/long/$name.sh" && result=passed || result=$?
    case $result in
    passed) ;;
    77) result=skipped ;;
    *) result=FAILED status=1 ;;
    esac
    echo "$name: $result, in $SECONDS s"
done
exit $status
