#!/usr/bin/env bash
# train_resnet gives one result on any number of ranks, and nearly that in bfloat16.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
oracle images colour.h5 30 3 12 12

run() {
    local count=$1 out=$2
    shift 2
    expect_status 0 ranks "$count" train_resnet --data colour.h5 --out "$out" --device cpu \
        --batch 14 --optimizer sgd --lr 5e-5 --momentum 0.9 --log-every 1 "$@"
}

# Four micro-batches, and one at the end of an epoch. The last run is resumed on other ranks.
exact=(--exact --micro-batch 4 --augment --dropout 0.1)
run 1 one "${exact[@]}" --steps 5
run 2 two "${exact[@]}" --steps 5 --eager --recompute --threads 3
run 3 three "${exact[@]}" --steps 5 --shard-optimizer
run 5 five "${exact[@]}" --steps 5
run 1 resumed "${exact[@]}" --steps 3
run 2 resumed "${exact[@]}" --steps 5 --recompute --threads 2
oracle same_runs 0 one two three five resumed

# At these random weights, PyTorch's own bfloat16 gradient is a third off its float32 one.
run 1 start --steps 0
run 1 single --steps 2
run 2 threads --steps 2 --threads 2 --recompute
run 2 mixed --steps 2 --precision bf16
oracle same_updates 1e-4 0.03 start single threads
oracle same_updates 0.03 0.6 start single mixed
expect_status 1 oracle same_runs 1e-5 single mixed

# Ranks with 5, 5 and 4 rows: the last has none for the third pass, but joins its batch norms.
run 3 uneven --steps 1 --micro-batch 2 --timeout 60

refused "must be resnet20 or resnet18" ranks 2 train_resnet --data colour.h5 --out no --model vgg
oracle mlp make
refused "an image is" train_resnet --data classes.h5 --out no
