#!/usr/bin/env bash
# The Iris example learns, alike on one rank and on ranks with unequal shares of the rows.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"

ranks 1 iris "$LOCKSTEP_SOURCE/examples/iris.csv" >alone
grep -qE '^(28|29|30) of 30 test flowers' alone || fail "it did not learn: $(cat alone)"

# 116 training rows on 3 ranks.
head -n -5 "$LOCKSTEP_SOURCE/examples/iris.csv" >fewer.csv
ranks 1 iris fewer.csv >one
ranks 3 iris fewer.csv >three
paste one three | awk '/^step/ { n++; bad += ($4 - $8) ^ 2 > 4e-8 } END { exit bad || n != 4 }' ||
    fail "the losses differ: $(paste one three)"

refused 'iris: cannot read absent.csv' ranks 2 iris absent.csv
