#!/usr/bin/env bash
# On OpenCL, batch norm spans the ranks and train_resnet follows the CPU.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
need_opencl
export POCL_DEVICES="pthread pthread pthread" POCL_MAX_PTHREAD_COUNT=1

oracle images grey.h5 11 10 10
flags=(--data grey.h5 --batch 6 --optimizer sgd --lr 5e-5 --momentum 0.9 --log-every 1 --augment)
expect_status 0 train_resnet "${flags[@]}" --device cpu --out start --steps 0
for device in cpu opencl; do
    expect_status 0 ranks 1 train_resnet "${flags[@]}" --device $device --out $device --steps 3
done
grep -q "opencl:0" last.log || fail "$(cat last.log)"
oracle same_updates 1e-3 0.05 start cpu opencl

expect_status 0 ranks 3 shared_batch_norm opencl
