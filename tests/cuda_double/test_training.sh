#!/usr/bin/env bash
# The real CUDA and NCCL host code trains on two ranks and follows the CPU, however the streams are
# scheduled. Without any one of its event waits it does not.
# shellcheck source=tests/cuda_double/setup.sh
source "$LOCKSTEP_SOURCE/tests/cuda_double/setup.sh"
oracle mlp make

flags=(--data classes.h5 --hidden "16,9" --batch 32 --micro-batch 4 --steps 8 --lr 0.01
    --schedule cosine --dropout 0.1 --clip-norm 0.5 --bucket-size 1 --log-every 1 --timeout 60)
expect_status 0 train_mlp --out cpu --device cpu "${flags[@]}"

# on_gpus RUN SEED FLAGS...
on_gpus() {
    CUDA_DOUBLE_SEED=$2 ranks 2 train_mlp --out "$1" --device cuda "${flags[@]}" "${@:3}"
}

expect_status 0 on_gpus lazy 0
expect_once "^rank 1 of 2 on .*cuda:1"
expect_status 0 on_gpus random1 1
expect_status 0 on_gpus random2 2 --eager
expect_status 0 on_gpus sharded 3 --shard-optimizer
expect_status 0 on_gpus staged0 0 --transport mpi
expect_status 0 on_gpus staged4 4 --transport mpi --shard-optimizer
expect_status 0 on_gpus exact 5 --exact
expect_status 0 on_gpus exact-divided 9 --exact --shard-model
expect_status 0 on_gpus divided 8 --shard-model
oracle same_runs 1e-4 cpu lazy random1 random2 sharded divided staged0 staged4
CUDA_DOUBLE_SEED=6 expect_status 0 train_mlp --out alone --device cuda "${flags[@]}" --exact
oracle same_runs 0 alone exact exact-divided
expect_status 0 on_gpus doubles 7 --precision fp64 --shard-optimizer
oracle same_runs 1e-4 cpu doubles

# Batch norm's sums come between the buckets, and in the second step one rank has no rows.
oracle images images.h5 5 1 8 8
resnet=(train_resnet --data images.h5 --batch 4 --steps 2 --optimizer sgd --no-eval --log-every 1)
expect_status 0 "${resnet[@]}" --device cpu --out resnet-cpu
CUDA_DOUBLE_SEED=7 expect_status 0 ranks 2 "${resnet[@]}" --device cuda --out resnet-gpus
oracle same_runs 1e-3 resnet-cpu resnet-gpus

# The streams are 0 compute, 1 copy and 2 comm; "02" lets comm ignore the events of compute.
for wait in 02 20 10 01; do
    for seed in 0 1 2 3 4 5; do
        run=without$wait-$seed
        CUDA_DOUBLE_SKIP_WAIT=$wait on_gpus "$run" $seed >last.log 2>&1 &&
            lockstep diff cpu/latest.h5 "$run/latest.h5" --tolerance 1e-4 >last.log && continue
        echo "without wait $wait, seed $seed: $(grep -m 1 -E 'NaN|differ|outside|out of range' last.log)"
        grep -qE 'NaN|differ|outside|out of range' last.log || fail "it failed for another reason: $(cat last.log)"
        continue 2
    done
    fail "no seed shows that wait $wait is missing"
done
lockstep diff cpu/latest.h5 lazy/latest.h5 --tolerance 1e-4 || fail "that comparison always fails"

CUDA_DOUBLE_MEMORY=48 expect_status 2 train_mlp --out large --device cuda --data classes.h5 --hidden "4096,4096"
expect_once "out of memory.*--shard-model"
