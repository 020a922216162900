#!/usr/bin/env bash
# The NCCL and staged routes of a sharded run on the CUDA double, with equal parts and unequal ones.
# Usage: tests/support/run-test.sh bash $PWD/tests/long/sharding_cuda.sh
# shellcheck source=tests/cuda_double/setup.sh
source "$LOCKSTEP_SOURCE/tests/cuda_double/setup.sh"
oracle mlp make

task=(awkward_task --data values.h5 --batch 37 --steps 4 --optimizer sgd --momentum 0.9 --lr 0.003
    --clip-norm 0.5 --ema 0.5 --log-every 1 --timeout 100)
seed=0
on_gpus() {
    CUDA_DOUBLE_GPUS=4 CUDA_DOUBLE_SEED=$((seed++)) expect_status 0 ranks "$1" "${task[@]}" --device cuda --out "$2" "${@:3}"
}

expect_status 0 "${task[@]}" --device cpu --out cpu
on_gpus 2 divided --shard-model
on_gpus 2 optimizer --shard-optimizer --bucket-size 1
on_gpus 4 grouped --shard-model --shard-within 2
on_gpus 3 staged --shard-model --transport mpi
oracle same_runs 1e-4 cpu divided optimizer grouped staged

task+=(--exact --micro-batch 8 --root --precision bf16)
on_gpus 1 alone
on_gpus 3 exact --shard-model
oracle same_runs 0 alone exact
