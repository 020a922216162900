#!/usr/bin/env bash
# How CPU time and peak memory grow with the data, and a file of more than 4 GiB.
# Usage: tests/support/run-test.sh bash "$PWD/tests/long/dataset_scaling.sh"
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"

oracle dataset_scaling
