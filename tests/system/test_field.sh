#!/usr/bin/env bash
# train_field, and rollouts of its model at another resolution, against NumPy.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"

oracle fields
