#!/usr/bin/env bash
# The ops of grids, meshes and sequences give PyTorch's values, gradients and second gradients.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
need_torch
LOCKSTEP_PYTHON=$LOCKSTEP_TORCH_PYTHON oracle layers_torch "$LOCKSTEP_BUILD/lib/liblockstep.so"
