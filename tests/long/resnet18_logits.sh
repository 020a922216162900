#!/usr/bin/env bash
# With the weights of timm/resnet18.a1_in1k, ResNet-18 gives PyTorch's logits. Downloads 47 MB.
# Usage: tests/support/run-test.sh bash $PWD/tests/long/resnet18_logits.sh [DEVICE]
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
need_torch

LOCKSTEP_PYTHON=$LOCKSTEP_TORCH_PYTHON oracle resnet18_logits make
expect_status 0 train_resnet --model resnet18 --data images.h5 --classes 1000 --out run --steps 0 \
    --init weights.safetensors --optimizer sgd --device cpu
expect_status 0 lockstep predict run/latest.h5 --data images.h5 -o prediction.h5 --device "${1:-cpu}"
oracle resnet18_logits check
