#!/usr/bin/env bash
# train_gpt on OpenCL follows the CPU, dropout masks included.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
oracle gpt make

flags=(--data tokens.h5 --context 9 --layers 2 --width 12 --heads 3 --batch 13 --steps 6
    --log-every 1 --dropout 0.1 --optimizer sgd --lr 0.1 --clip-norm 1)
[[ -e $LOCKSTEP_MODULE_PATH/liblockstep_opencl.so ]] || skip "the OpenCL module was not built"
for device in cpu opencl; do
    expect_status 0 train_gpt "${flags[@]}" --out "$device" --device "$device"
done
oracle same_runs 2e-5 cpu opencl
