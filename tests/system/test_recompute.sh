#!/usr/bin/env bash
# With a vocabulary large enough to come in chunks, --recompute gives the plain run's bits.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
oracle gpt make 4100

run() {
    expect_status 0 ranks "$1" train_gpt --data tokens.h5 --context 9 --layers 2 --width 128 --heads 2 \
        --batch 5 --micro-batch 2 --dropout 0.1 --optimizer sgd --lr 0.1 --log-every 1 --device cpu \
        --eval-every 1 --out "$2" "${@:3}"
}
run 1 plain --steps 2 --exact --threads 1
run 1 changing --steps 1 --exact --recompute --threads 3 --eager
run 2 changing --steps 2 --exact --recompute --threads 2 --shard-model
oracle same_runs 0 plain changing

# Here the logits are whole.
run 1 whole --steps 2
oracle same_runs 1e-5 whole plain
