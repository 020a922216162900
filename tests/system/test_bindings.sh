#!/usr/bin/env bash
# predict, evaluate and --init bind inputs by the model file's record.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"

oracle bindings
