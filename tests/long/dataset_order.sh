#!/usr/bin/env bash
# The order, the split and the scaling of a dataset's rows, against NumPy.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"

oracle dataset_order
