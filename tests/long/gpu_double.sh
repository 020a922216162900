#!/usr/bin/env bash
# On two ranks of the CUDA double, GPT in bf16 on the King James Bible and ResNet-20 on
# Fashion-MNIST take the tuned paths, and their losses follow the CPU's step by step.
# shellcheck source=tests/cuda_double/setup.sh
source "$LOCKSTEP_SOURCE/tests/cuda_double/setup.sh"
images=/usr/share/datasets/fashion-mnist
[[ -d $images ]] || skip "$images is missing; Debian's dataset-fashion-mnist has it"
command -v bible >/dev/null || skip "bible is missing; Debian's bible-kjv has it"

# follows NAME TOLERANCE PATHS COMMAND...: PATHS are the profile's rows, between commas.
follows() {
    local name=$1 tolerance=$2 path paths
    IFS=, read -ra paths <<<"$3"
    set -- "${@:4}" --no-eval --log-every 1
    expect_status 0 "$@" --device cpu --out "$name-cpu"
    expect_status 0 ranks 2 "$@" --device cuda --out "$name-gpus"
    ! grep fallback last.log || fail "$name left a tuned path"
    expect_status 0 "$@" --device cuda --out "$name-profile" --steps 4 --profile
    for path in "${paths[@]}"; do expect_once "^ *$path  "; done
    jq -nec --slurpfile cpu "$name-cpu/metrics.jsonl" --slurpfile gpus "$name-gpus/metrics.jsonl" \
        --argjson most "$tolerance" '[$cpu, $gpus | map(.loss)] as $losses | $losses[],
        ($losses | transpose | map(.[0] - .[1] | fabs) | max | ., . <= $most and $losses[1][-1] < $losses[1][0])' ||
        fail "$name does not follow the CPU, or does not learn"
}

bible -l80 gen1:1-gen50:26 >genesis.txt
lockstep import genesis.txt -o text.h5
# As with GPT-2's own vocabulary, 259 is odd.
follows gpt 0.02 "product: cuBLASLt fused,attention: cuDNN,attention_grad: cuDNN" \
    train_gpt --data text.h5 --classes 259 --layers 2 --width 64 --heads 2 --context 64 --batch 8 \
    --steps 30 --lr 0.003 --precision bf16

lockstep import $images -o fashion.h5
# At a higher rate, rounding soon tips a ReLU, and two runs on the CPU part as well.
follows resnet 0.005 "convolution: cuDNN,convolution_input_grad: cuDNN,convolution_weight_grad: cuDNN" \
    train_resnet --data fashion.h5 --batch 8 --steps 5 --optimizer sgd --lr 0.002
