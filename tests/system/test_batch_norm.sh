#!/usr/bin/env bash
# Batch norm takes its statistics over all ranks, also when one of them has no rows.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"

expect_status 0 ranks 3 shared_batch_norm cpu
