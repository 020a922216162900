#!/usr/bin/env bash
# The tutorial's commands work, and its surrogate is far better than persistence.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"

python3() { command "${LOCKSTEP_PYTHON:-/usr/bin/python3}" "$@"; }
export -f python3

"$LOCKSTEP_SOURCE/tests/support/tutorial.sh" "$LOCKSTEP_SOURCE/docs/tutorial-surrogate.md"
awk '$1 == 12 { good = $3 < $5 / 20 } END { exit !good }' errors.txt ||
    fail "the surrogate is poor: $(cat errors.txt)"
