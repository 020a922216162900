#!/usr/bin/env bash
# A resumed run is the unbroken one: its rows, masks, weights, log, best checkpoint and patience.
# shellcheck source=tests/support/survival.sh
source "$LOCKSTEP_SOURCE/tests/support/survival.sh"
plan=(--epochs 4 --schedule cosine --warmup 3)

# Without --exact: the same bits on the same count, stopped in mid-epoch and at an epoch's end.
train 0 4 whole "${plan[@]}"
train 75 4 same "${plan[@]}" --cue TERM --cue-rank 3 --cue-step 7
cp -a same on-3
cp -a same on-1
train 75 4 same "${plan[@]}" --cue INT --cue-rank 1 --cue-step 10
train 0 4 same "${plan[@]}"
expect_once 'Continuing from same/checkpoint-10.h5'
oracle same_runs 0 whole same
# Equal to rounding on another count, moments and learning rates included.
train 0 3 on-3 "${plan[@]}" --shard-optimizer
train 0 1 on-1 "${plan[@]}"
oracle same_runs 1e-5 whole on-3 on-1

# What the ranks really see: each row once an epoch, under a mask of its own.
mkdir seen-whole seen-resumed
train 0 1 shown --epochs 2 --cue show
mv seen.* seen-whole
train 0 2 shown-resumed --steps 3 --cue show
train 0 3 shown-resumed --epochs 2 --cue show
mv seen.* seen-resumed
oracle survival seen seen-whole seen-resumed

# A finished run trains no further.
before=$(fingerprint same | grep -v tensorboard)
train 0 2 same "${plan[@]}"
expect_once '^Finished at step 20'
[[ $(fingerprint same | grep -v tensorboard) == "$before" ]] || fail "a finished run has changed"

# Changes are refused unless they are asked for.
train 75 1 run "${plan[@]}" --cue TERM --cue-step 7
before=$(fingerprint run)
again=("${unruly[@]}" --out run "${plan[@]}")
refused "--batch was '16' and is now '8'.*--allow-changes" ranks 2 "${again[@]}" --batch 8
refused "--optimizer was 'adam' and is now 'sgd'" "${again[@]}" --optimizer sgd
refused 'schedule was 20 steps long and would now be 25' "${again[@]}" --epochs 5
refused 'had 75 training rows and now has 74' "${again[@]}" --data fewer.h5
refused 'edited.h5 is not what it was trained on' "${again[@]}" --data edited.h5
refused 'body.weight has shape' "${again[@]}" --cue wider --allow-changes
[[ $(fingerprint run) == "$before" ]] || fail "a refused command changed the run's folder"
# 32 rows of the second epoch are used, so 42 are left for 6 steps; then two epochs of 10.
cp -a run changed
train 0 2 changed "${plan[@]}" --allow-changes --batch 8 --data fewer.h5 --optimizer adamw
jq -se 'map(select(.split == "train").step) == [range(1; 34)]' changed/metrics.jsonl >/dev/null ||
    fail "$(cat changed/metrics.jsonl)"
# A dataset and a run may move.
mv run moved
cp rows.h5 renamed.h5
train 0 1 moved "${plan[@]}" --data renamed.h5
expect_once 'Continuing from moved/checkpoint-7.h5'
# Weights alone start at step 0.
train 0 1 tuned --init moved/latest.h5 --steps 2
expect_checkpoints tuned 2

# The test loss is lowest after the first epoch. That checkpoint outlives --keep, and a resume
# forgets neither it nor the evaluations since.
worsening=(--data misleading.h5 --lr 0.05 --epochs 20 --patience 3 --keep 2 --checkpoint-every 3)
train 0 2 patient "${worsening[@]}"
jq -se 'map(select(.split == "test").loss) | length == 4 and min == .[0]' patient/metrics.jsonl \
    >/dev/null || fail "$(grep test patient/metrics.jsonl)"
train 75 2 impatient "${worsening[@]}" --cue USR1 --cue-step 13
expect_checkpoints impatient 5 12 13
for _ in finishes 'stays finished'; do
    train 0 2 impatient "${worsening[@]}"
    expect_once 'not improved since step 5'
    expect_checkpoints impatient 5 18 20
    expect_link impatient/best.h5 5
done
oracle same_runs 0 patient impatient
train 0 1 seldom "${worsening[@]}" --log-every 1000
jq -se 'map(select(.split == "train").step) == [20]' seldom/metrics.jsonl >/dev/null ||
    fail "the last step is not logged: $(cat seldom/metrics.jsonl)"
