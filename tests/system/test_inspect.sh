#!/usr/bin/env bash
# lockstep inspect describes files, and finds their damage.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"

oracle inspect_files
