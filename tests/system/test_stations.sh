#!/usr/bin/env bash
# Named fields from datasets, through splits, a resume and the model file.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
oracle stations make

run=(train_stations --data train.h5 --validation-data validation.h5 --test-data test.h5
    --standardize --batch 16 --lr 0.01 --exact --log-every 1 --device cpu)
expect_status 0 "${run[@]}" --out whole --epochs 2 --checkpoint-every 7 --keep 9
oracle stations log whole
jq -se 'map(select(.split == "train")) | length == 10 and
    all(.loss - .temperature_mse - 0.5 * (.rain_mae // 0) | . * . < 1e-11)' whole/metrics.jsonl ||
    fail "the terms do not add up: $(cat whole/metrics.jsonl)"

mkdir resumed
cp whole/checkpoint-7.h5 whole/metrics.jsonl resumed
expect_status 0 ranks 3 "${run[@]}" --out resumed --epochs 2
expect_once '^Continuing from resumed/checkpoint-7.h5'
oracle same_runs 0 whole resumed
oracle stations model resumed

refused 'does not fit the fields \(readings, station\)' "${run[@]}" --out bad --x speed=readings
refused 'label-smoothing is for the default loss' "${run[@]}" --out bad --label-smoothing 0.1

# A model file of format 2, which every later version must run.
mkdir old
cp "$LOCKSTEP_SOURCE/tests/data/format-2/checkpoint-7.h5" old/latest.h5
oracle stations model old
