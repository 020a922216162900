#!/usr/bin/env bash
# Batch norm takes its statistics over all ranks, also when one of them has no rows. Or, with
# --batch-norm local, over each.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"

expect_status 0 ranks 3 shared_batch_norm cpu

# With --batch-norm local, a rank's rows are what a micro-batch is to one process. The test loss
# shows that both ranks have the same running statistics.
oracle survival make
train=(unruly_trainer --data rows.h5 --device cpu --batch 16 --optimizer sgd --lr 0.1 --log-every 1)
expect_status 0 "${train[@]}" --steps 4 --out halves --micro-batch 8
expect_status 0 ranks 2 "${train[@]}" --steps 4 --out local --batch-norm local
oracle same_runs 1e-5 halves local

expect_status 0 "${train[@]}" --steps 5 --out local
expect_once "warning: --batch-norm is now global"
expect_status 0 "${train[@]}" --steps 6 --out local
! grep warning last.log || fail "nothing has changed"

# Under --exact the statistics are each micro-batch's alone.
expect_status 0 "${train[@]}" --steps 5 --out exact --exact
expect_status 0 ranks 3 "${train[@]}" --steps 5 --out exact_3 --exact
oracle same_runs 0 exact exact_3
