#!/usr/bin/env bash
# The LSTM on series with gaps: the same bits on any ranks, and a model that reads as it was trained.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
oracle rivers make

run=(train_rivers --data basins --x "weather=rain@0:6+heat@0:6,basin=area+slope" --y flow@4:6
    --standardize-channels --skip-gaps --holdout 0.2 --holdout-last --hidden 8 --batch 24
    --micro-batch 8 --lr 0.03 --schedule constant --dropout 0.05 --log-every 1 --exact
    --device cpu)
expect_status 0 "${run[@]}" --out one --epochs 8
expect_status 0 "${run[@]}" --out three --epochs 6
expect_status 0 ranks 3 "${run[@]}" --out three --epochs 8
oracle same_runs 0 one three
oracle rivers model three
