#!/usr/bin/env bash
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
expect_status 0 ranks 2 shared_steps
