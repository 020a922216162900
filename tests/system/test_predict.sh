#!/usr/bin/env bash
# lockstep predict, against NumPy.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"

oracle predictions
