#!/usr/bin/env bash
# The steps of GPT-2 124M and ResNet-20, traced at their real sizes, keep within their budgets.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
grep -q "^CUDNN_FRONTEND_INCLUDE_DIR:PATH=/" "$LOCKSTEP_BUILD/CMakeCache.txt" ||
    skip "cuDNN or its frontend was not found"

"${LOCKSTEP_PYTHON:-/usr/bin/python3}" "$LOCKSTEP_SOURCE/tools/bench/gpu_model.py" \
    --build "$LOCKSTEP_BUILD" --only gpt2 --only resnet20 --json | tee model.log
# No step can beat its products: 6 operations for each token and weight, at 620e12 a second.
tail -n 1 model.log | jq -e '.gpt2.ms > 6 * 65536 * 123.5e6 / 620e9 and .gpt2.ms <= 140 and
    .gpt2.launches <= 450 and .resnet20.launches <= 220 and all(.fallbacks == 0)' ||
    fail "a step is over its budget"
[[ $(grep -c "^  cross_entropy" model.log) == 2 ]] || fail "cross-entropy takes two passes"
