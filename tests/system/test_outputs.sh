#!/usr/bin/env bash
# No command's -o destroys a user's file.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"

oracle outputs
