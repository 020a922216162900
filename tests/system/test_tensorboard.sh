#!/usr/bin/env bash
# TensorBoard reads our event files, and a resumed run replaces the steps that it repeats.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"

expect_status 1 write_events missing/board 1 1 0
expect_once 'cannot write missing/board/.*No such file'

need_torch
write_events board 1 200 0
write_events board 150 170 1000
LOCKSTEP_PYTHON=$LOCKSTEP_TORCH_PYTHON oracle tensorboard_scalars board train/loss >found
seq 170 | awk '{ printf "%d %.2f\n", $1, $1 / 4 + ($1 >= 150 ? 1000 : 0) }' >expected
diff expected found || fail "TensorBoard shows other values"
