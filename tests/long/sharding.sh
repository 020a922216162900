#!/usr/bin/env bash
# Under --exact, every way to spread a run gives the plain run's bits, also when they are combined,
# and across changes of the rank count (up to 32) and of the threads.
# Usage: tests/support/run-test.sh bash $PWD/tests/long/sharding.sh
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"

run() {
    expect_status 0 ranks "$1" "${program[@]}" --log-every 1 --device cpu --out "$2" "${@:3}"
}

for _ in {1..40}; do printf 'the quick brown fox jumps. '; done >fox.txt
expect_status 0 lockstep import fox.txt -o fox.h5 --holdout 0.1
gpt=(train_gpt --data fox.h5 --context 8 --layers 2 --width 128 --heads 2 --batch 45 --micro-batch 1
    --exact --dropout 0.1 --clip-norm 0.5 --ema 0.5 --optimizer adamw --eval-every 2 --checkpoint-every 1)
program=("${gpt[@]}")
run 1 whole --steps 8
run 32 changing --steps 2 --shard-model --recompute
run 32 changing --steps 4 --shard-model --shard-within 8
run 3 changing --steps 6 --shard-model --shard-within node --recompute --threads 2
run 5 changing --steps 8 --shard-optimizer --recompute --threads 3
oracle same_runs 0 whole changing

# Backward makes the weights' 16-bit copies again. --init is read a tensor at a time.
program=("${gpt[@]}" --precision bf16 --micro-batch 8 --steps 2 --init whole/latest.h5)
run 1 mixed
run 3 mixed-divided --shard-model --recompute
oracle same_runs 0 mixed mixed-divided
cmp <(lockstep evaluate mixed/latest.h5 --data fox.h5) <(lockstep evaluate mixed-divided/latest.h5 --data fox.h5)

# Without --exact. In the third step, three of four ranks have no rows for batch norm.
oracle images images.h5 17 3 12 12
program=(train_resnet --data images.h5 --batch 8 --optimizer sgd --lr 5e-5 --momentum 0.9)
run 1 start --steps 0
run 1 single --steps 3
run 4 divided --steps 3 --shard-model
run 4 grouped --steps 3 --shard-model --shard-within 2
oracle same_updates 1e-4 0.03 start single divided grouped
