#!/usr/bin/env bash
# train_resnet from other weights: their scaling, grey images and a new head.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"

oracle transfer
