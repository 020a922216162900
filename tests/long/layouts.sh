#!/usr/bin/env bash
# Files in each layout of simulation data train and roll out as they lie, and xarray opens the result.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
need_torch

LOCKSTEP_PYTHON=$LOCKSTEP_TORCH_PYTHON oracle layouts "$@"
