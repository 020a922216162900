#!/usr/bin/env bash
# The graph network: the same bits on any ranks and threads, and padding that changes nothing.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
oracle meshes make

run=(train_mesh --data train.h5 --batch 12 --micro-batch 4 --steps 40 --lr 0.005 --exact
    --validation-data new.h5 --device cpu)
expect_status 0 "${run[@]}" --out one --threads 3
expect_status 0 ranks 3 "${run[@]}" --out three --threads 1
oracle same_runs 0 one three
oracle meshes model three
