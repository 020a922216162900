#!/usr/bin/env bash
# lockstep compare tabulates what the folders of runs hold.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"

oracle compare_runs
