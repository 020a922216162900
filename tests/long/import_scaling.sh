#!/usr/bin/env bash
# Ten times the rows costs import about ten times the CPU time, and no more memory.
# Usage: tests/support/run-test.sh bash "$PWD/tests/long/import_scaling.sh"
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"

oracle import_scaling
