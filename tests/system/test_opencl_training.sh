#!/usr/bin/env bash
# train_mlp on two OpenCL ranks follows the CPU to rounding, and with --exact one rank to the bit.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
export POCL_DEVICES="pthread pthread" POCL_MAX_PTHREAD_COUNT=1
need_opencl
oracle mlp make

run() {
    local count=$1 device=$2 out=$3
    shift 3
    expect_status 0 ranks "$count" train_mlp --data classes.h5 --hidden 33,17 --batch 32 --epochs 3 \
        --dropout 0.2 --clip-norm 0.4 --lr 0.01 --log-every 1 --device "$device" --out "$out" "$@"
    [[ $device == cpu ]] || grep -q "opencl:0" last.log || fail "$(cat last.log)"
}

exact=(--exact --micro-batch 5)
run 1 cpu cpu
run 1 opencl exact1 "${exact[@]}"
run 2 opencl exact2 "${exact[@]}" --shard-optimizer
run 2 opencl plain
run 2 opencl sharded --shard-optimizer --bucket-size 1 --eager
oracle same_runs 2e-5 cpu plain sharded exact1
oracle same_runs 0 exact1 exact2

# With SGD, since Adam would magnify bfloat16's rounding of small gradients.
run 1 cpu cpu16 --precision bf16 --optimizer sgd
run 1 opencl opencl16 --precision bf16 --optimizer sgd
oracle same_runs 5e-3 cpu16 opencl16

# Combined terms and every score, as on the CPU.
expect_status 0 ranks 2 loss_terms opencl
