#!/usr/bin/env bash
# Loss terms and metrics are those of the whole batch; see tests/programs/loss_terms.c.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"

for count in 1 2 3; do
    expect_status 0 ranks "$count" loss_terms cpu
    if grep warning last.log; then fail "an exact loss was warned of"; fi
done

expect_status 0 loss_terms cpu doubtful
expect_once 'warning: .* lk_max of the batch .* depends on how the batch is split'
[[ $(grep -oP '^form \K\d(?=: .*not one mean)' last.log | xargs) == "0 2 3 5" ]] ||
    fail "a loop of one's own is warned of the wrong losses: $(cat last.log)"
[[ $(grep -oP "mixes the batch's rows in lk_\K\w+" last.log | xargs) == "sub sqrt div max_axis matmul" ]] ||
    fail "the wrong ops are said to mix rows: $(cat last.log)"
if grep 'cannot tell where' last.log; then fail "noise with a first axis of rows was warned of"; fi
expect_once 'warning: step 1: .*validation.* the fed y holds NaN in row 7 '
expect_once 'warning: .* lk_sum_axis of the batch'
