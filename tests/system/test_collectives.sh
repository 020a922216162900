#!/usr/bin/env bash
# Every collective gives what arithmetic says, on rank counts that do and do not divide the data.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"

for count in 1 2 3; do
    expect_status 0 ranks $count collectives
    expect_once "right on $count ranks"
done
