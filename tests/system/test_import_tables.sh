#!/usr/bin/env bash
# Tables, as spreadsheets save them, become the numbers that they show.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"

oracle import_tables
