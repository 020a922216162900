#!/usr/bin/env bash
# The commands of docs/tutorial-table.md work, and predict what the cantilever's formula gives.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"

OMP_NUM_THREADS=1 "$LOCKSTEP_SOURCE/tests/support/tutorial.sh" "$LOCKSTEP_SOURCE/docs/tutorial-table.md"

awk -F, '
    BEGIN { exact["N1"] = 4 * 400 * 1.5 ^ 3 / 200; exact["N2"] = 4 * 350 * 1.8 ^ 3 / 70 }
    $1 in exact && ($2 / exact[$1] - 1) ^ 2 < 0.05 ^ 2 { close_enough++ }
    END { exit close_enough != 2 }
' sag.csv || fail "the sags are off by more than 5%"
[[ $(tail -n +2 verdict.csv | cut -d, -f1,2 | xargs) == "N1,pass N2,fail" ]] || fail "wrong verdicts"
