#!/usr/bin/env bash
# cuDNN serves when it is healthy. Whatever is wrong with it is caught at first use and said once for
# each kernel, and the results stay right.
# shellcheck source=tests/cuda_double/setup.sh
source "$LOCKSTEP_SOURCE/tests/cuda_double/setup.sh"
has_cudnn convolution || skip "the build has no cuDNN"
export LOCKSTEP_TEST_DEVICES=cpu,cuda

# expect_fallbacks PATTERN KERNEL...: the only warnings are one for each kernel.
expect_fallbacks() {
    local kernel
    for kernel in "${@:2}"; do
        expect_once "^warning: fallback on cuda:0: for $kernel, cuDNN $1.*a slower path takes over$"
    done
    (($(grep -c warning last.log) == $# - 1)) || fail "other warnings in: $(cat last.log)"
}

# The kernel's line in the profile that a run printed.
expect_path() {
    expect_once "^ +$1: $2 +[0-9]"
}

convolutions=(convolution convolution_input_grad convolution_weight_grad)
while read -r trouble reason; do
    CUDA_DOUBLE_CUDNN=$trouble CK_RUN_CASE=tiny_windows expect_status 0 test_convolution
    expect_fallbacks "refused: $reason" "${convolutions[@]}"
done <<'END'
closed it cannot start: CUDNN_STATUS_NOT_INITIALIZED
invalid CUDNN_STATUS_BAD_PARAM as planted in the double
refuse it has no engine that is deterministic
fail CUDNN_STATUS_NOT_SUPPORTED
END

oracle images images.h5 6 1 8 8
resnet=(train_resnet --data images.h5 --batch 3 --steps 2 --optimizer sgd --lr 0.001 --no-eval
    --log-every 1)
expect_status 0 "${resnet[@]}" --device cpu --out resnet-cpu
expect_status 0 "${resnet[@]}" --device cuda --out resnet-healthy --profile
expect_fallbacks ""
for kernel in "${convolutions[@]}"; do expect_path "$kernel" cuDNN; done
CUDA_DOUBLE_CUDNN=wrong expect_status 0 "${resnet[@]}" --device cuda --out resnet-wrong --profile
expect_fallbacks "gave a wrong result" "${convolutions[@]}"
for kernel in "${convolutions[@]}"; do expect_path "$kernel" "patches \(fallback\)"; done
oracle same_runs 1e-3 resnet-cpu resnet-healthy resnet-wrong

has_cudnn attention || skip "the build has no frontend"
oracle gpt make
gpt=(train_gpt --data tokens.h5 --context 9 --layers 2 --width 16 --heads 2 --batch 6 --steps 4
    --optimizer sgd --lr 0.1 --precision bf16 --no-eval --log-every 1)
expect_status 0 "${gpt[@]}" --device cpu --out gpt-cpu
expect_status 0 "${gpt[@]}" --device cuda --out gpt-healthy --profile
expect_fallbacks ""
for kernel in attention attention_grad; do expect_path "$kernel" cuDNN; done
# As CUDA graphs, on two ranks.
CUDA_DOUBLE_SEED=1 expect_status 0 ranks 2 "${gpt[@]}" --device cuda --out gpt-ranks
expect_fallbacks ""
oracle same_runs 1e-2 gpt-cpu gpt-healthy gpt-ranks
for count in 1 2; do
    expect_status 0 ranks $count "${gpt[@]}" --device cuda --out exact$count --exact --micro-batch 2
done
oracle same_runs 0 exact1 exact2

LOCKSTEP_SKIP_PATHS=cuDNN expect_status 0 "${gpt[@]}" --device cuda --out gpt-without
while read -r trouble reason; do
    CUDA_DOUBLE_CUDNN=$trouble expect_status 0 "${gpt[@]}" --device cuda --out "gpt-$trouble"
    expect_fallbacks "$reason" attention attention_grad
done <<'END'
wrong gave a wrong result
refuse-large refused
fail refused
END
oracle same_runs 0 gpt-without gpt-wrong gpt-refuse-large gpt-fail
