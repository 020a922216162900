#!/usr/bin/env bash
# Second derivatives, L-BFGS and float64 through ranks, a resume and the model file.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"

run=(train_pinn --hidden '5,4' --batch 450 --micro-batch 100 --precision fp64 --exact --log-every 1 --steps 30
    --lbfgs-history 6 --device cpu)
expect_status 0 "${run[@]}" --out whole --checkpoint-every 13 --keep 9
! grep -i warning last.log || fail "it warned"
mkdir resumed
cp whole/checkpoint-13.h5 whole/metrics.jsonl resumed
expect_status 0 ranks 3 "${run[@]}" --out resumed --eager
expect_once '^Continuing from resumed/checkpoint-13.h5'
oracle same_runs 0 whole resumed
oracle pinn resumed
[[ $(head -1 u.csv) == predicted_u ]] || fail "the output lacks its name"
refused 'in --x a,b,c: it gives 3, and a row of x has 2 values' "${run[@]}" --out three --x a,b,c

refused 'L-BFGS does not go with sharding' "${run[@]}" --out bad --shard-optimizer
