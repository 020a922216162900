#!/usr/bin/env bash
# Tensors, reductions and logits of more than 2^31 elements. Needs 5 GiB of memory.
# Usage: tests/support/run-test.sh bash "$PWD/tests/long/large_tensors.sh" [DEVICE]
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"

large_tensors "${1:-cpu}"
large_tensors "${1:-cpu}" logits
