#!/usr/bin/env bash
# ResNet-20 reaches 91.5% on Fashion-MNIST in 3 epochs, and bfloat16 is within half a point of it.
# Usage: tests/support/run-test.sh bash $PWD/tests/long/resnet_accuracy.sh [DEVICE [RANKS]]
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
images=${FASHION_MNIST:-/usr/share/datasets/fashion-mnist}
[[ -d $images ]] || skip "$images is missing; Debian's dataset-fashion-mnist has it"

lockstep import "$images" -o fashion.h5
for precision in fp32 bf16; do
    timeout 7200 mpirun -np "${2:-2}" train_resnet --data fashion.h5 --out $precision --epochs 3 \
        --optimizer sgd --lr 0.1 --momentum 0.9 --weight-decay 5e-4 --warmup 100 --schedule cosine \
        --precision $precision --device "${1:-cpu}" --log-every 100
done

accuracy() {
    grep '"test"' "$1/metrics.jsonl" | tail -n 1 | sed -E 's/.*"accuracy": ?([0-9.]+).*/\1/'
}
awk -v fp32="$(accuracy fp32)" -v bf16="$(accuracy bf16)" 'BEGIN {
    printf "fp32 %.2f%%, bf16 %.2f%%\n", 100 * fp32, 100 * bf16
    exit !(fp32 >= 0.915 && bf16 >= fp32 - 0.005)
}' || fail "the accuracy is too low"
