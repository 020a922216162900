#!/usr/bin/env bash
# Every collective gives what arithmetic says, on rank counts that do and do not divide the data.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"

expect_status 0 collectives
expect_once "right on 1 ranks"
for count in 2 3; do
    expect_status 0 ranks $count collectives
    expect_once "right on $count ranks, over MPI and shared memory$"
done
LOCKSTEP_SHARED_MEMORY=0 expect_status 0 ranks 3 collectives
expect_once "right on 3 ranks, over MPI$"
