#!/usr/bin/env bash
# train_gpt and generate on OpenCL follow the CPU, dropout masks and draws included.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
oracle gpt make

flags=(--data tokens.h5 --context 9 --layers 2 --width 12 --heads 3 --batch 13 --steps 6
    --log-every 1 --dropout 0.1 --optimizer sgd --lr 0.1 --clip-norm 1)
[[ -e $LOCKSTEP_MODULE_PATH/liblockstep_opencl.so ]] || skip "the OpenCL module was not built"
for model in gpt2 llama; do
    for device in cpu opencl; do
        expect_status 0 train_gpt "${flags[@]}" --model $model --out $model-$device --device $device
    done
    oracle same_runs 2e-5 $model-{cpu,opencl}
done

oracle llama make
for device in cpu opencl; do
    lockstep generate llama --prompt "$(<prompt.txt)" --max-tokens 40 --device $device >$device.txt
done
cmp cpu.txt opencl.txt
