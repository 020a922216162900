#!/usr/bin/env bash
# GPT trains in bf16 on two ranks through cuBLASLt's fused products, and follows the CPU. Whatever
# the library declines or gets wrong is said once by each rank, and the training stays right.
# shellcheck source=tests/cuda_double/setup.sh
source "$LOCKSTEP_SOURCE/tests/cuda_double/setup.sh"

lockstep import "$LOCKSTEP_SOURCE/docs/architecture.md" -o text.h5 >last.log
gpt=(train_gpt --data text.h5 --classes 259 --context 32 --layers 1 --width 16 --heads 2 --batch 8
    --steps 3 --optimizer sgd --lr 0.5 --precision bf16 --no-eval --log-every 1)
expect_status 0 "${gpt[@]}" --device cpu --out cpu

expect_status 0 ranks 2 "${gpt[@]}" --device cuda --out healthy
! grep fallback last.log || fail "a healthy library was passed over"

# troubled TROUBLE MESSAGE FLAGS...
troubled() {
    CUDA_DOUBLE_BLAS=$1 expect_status 0 "${gpt[@]}" --device cuda --out "$1" "${@:3}"
    expect_once "^warning: fallback on cuda:0: for matrix products, $2.*a slower path takes over"
}
troubled wrong_gelu "cuBLASLt fused gave a wrong result in a small case" --profile
grep -q "product: cuBLASLt fused  " last.log || fail "the other epilogues were given up too"
expect_once "product: cuBLASLt \(fallback\) .* 1\.0$"
troubled wrong "cuBLASLt gave a wrong result in a small case"
troubled invalid "cuBLASLt refused: an invalid value" --profile
expect_once "product: portable \(fallback\)"
troubled unfused "cuBLASLt fused refused: not supported"
troubled late "cuBLASLt refused: not supported"

LOCKSTEP_SKIP_PATHS="cuDNN,cuBLASLt fused" expect_status 0 "${gpt[@]}" --device cuda --out skipped --profile
! grep -E "fallback|fused" last.log || fail "a path that was turned off ran, or counted as a fallback"
LOCKSTEP_SKIP_PATHS=cuDNN,cublas expect_status 1 "${gpt[@]}" --device cuda --out misspelt
expect_once "LOCKSTEP_SKIP_PATHS has 'cublas', which is none of"

for run in healthy wrong_gelu wrong invalid unfused late skipped; do
    lockstep diff cpu/latest.h5 $run/latest.h5 --model-only --tolerance 2e-3 || fail "$run went astray"
done
