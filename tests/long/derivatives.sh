#!/usr/bin/env bash
# Second gradients match PyTorch's, and train_pinn's defaults reach their error.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
need_torch
LOCKSTEP_PYTHON=$LOCKSTEP_TORCH_PYTHON oracle derivatives_torch "$LOCKSTEP_BUILD/lib/liblockstep.so"

expect_status 0 ranks 2 train_pinn --out burgers --device cpu
oracle pinn burgers
tail -n 1 burgers/metrics.jsonl | jq -e 'select(.relative_l2 < 2e-3)' || fail "$(cat last.log)"
