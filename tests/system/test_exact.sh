#!/usr/bin/env bash
# --exact gives the same bits on any number of ranks, and across resumes that change it.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
oracle mlp make

# Eleven micro-batches, the last one short; then an epoch's last batch, with four.
flags=(--data classes.h5 --hidden "33,17" --batch 32 --micro-batch 3 --exact --dropout 0.2
    --clip-norm 0.4 --lr 0.01 --log-every 1 --device cpu)
run() {
    local count=$1 out=$2
    shift 2
    expect_status 0 ranks "$count" train_mlp --out "$out" "${flags[@]}" "$@"
}

run 1 one --epochs 4
run 2 two --epochs 4 --eager
run 3 three --epochs 4 --shard-optimizer
run 5 five --epochs 4
run 5 changing --epochs 1 --shard-optimizer
run 2 changing --epochs 3
run 3 changing --epochs 4 --shard-optimizer
oracle same_runs 0 one two three five changing

refused "this model marks no block" train_mlp --out never "${flags[@]}" --recompute

# The comparison can fail: another seed gives other bits.
run 1 other --epochs 4 --seed 1
expect_status 1 oracle same_runs 0 one other
