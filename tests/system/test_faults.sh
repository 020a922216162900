#!/usr/bin/env bash
# One rank differs, fails or computes NaN: all ranks act alike, and the checkpoints stay good.
# shellcheck source=tests/support/survival.sh
source "$LOCKSTEP_SOURCE/tests/support/survival.sh"
unruly+=(--epochs 2)
host=$(hostname)

# one_differs PATTERN FLAGS...: rank 1 alone gets the flags.
one_differs() {
    refused "$1" ranks 1 mpirun -np 1 "${unruly[@]}" --out never : -np 1 "${unruly[@]}" --out never \
        "${@:2}"
}
one_differs 'differ in their flags.*lr=0.01.*lr=0.02' --lr 0.02
one_differs 'differ in the dataset' --data fewer.h5
train 2 3 never --cue wider --cue-rank 2
expect_once 'differ in the model.*body.weight'
[[ -z $(compgen -G 'never/*') ]] || fail "a refused run wrote: $(ls never)"

# breaks PATTERN CUE RANK FLAGS...: the job ends before step 4, and step 3 is the last one saved.
breaks() {
    ends_job "$1" mpirun -np 2 "${unruly[@]}" --out broken --checkpoint-every 3 \
        --cue "$2" --cue-rank "$3" --cue-step 4 "${@:4}"
    expect_checkpoints broken 3
}
breaks 'rank 1' KILL 1
breaks 'rank 1' exit 1
breaks "rank 1 on $host has kept rank 0 waiting in '.*' for 3 s" STOP 1 --timeout 3
breaks 'the ranks have diverged' finish 1
breaks 'the ranks have diverged' finish 0
breaks 'the ranks have diverged' save 0
ends_job 'nothing has moved for 3 s; the ranks have diverged' \
    mpirun -np 2 "${unruly[@]}" --out never --exact --cue finish --cue-step 4 --timeout 3
train 0 2 broken
train 0 2 whole
oracle same_runs 0 whole broken

# Rank 0 takes longer than the timeout to evaluate, to write and to read back, but gets on.
train 0 2 slow --steps 1 --micro-batch 4 --timeout 2 --cue slow --cue-step 1

# NaN or infinity on rank 2 stops all ranks before the update, and rotates no checkpoint away.
saving=(--checkpoint-every 1 --keep 1 --no-eval)
train 0 3 clean "${saving[@]}" --steps 3
for cue in nan-input infinite-output nan-gradient huge-input; do
    cp -a clean "$cue"
    cued=("${saving[@]}" --cue "$cue" --cue-rank 2 --cue-step 4)
    train 1 3 "$cue" "${cued[@]}"
    expect_once 'step 4: .* is NaN or infinite, so all ranks stopped'
    expect_checkpoints "$cue" 3
    # Skipped, it leaves weights, moments and running statistics as they were.
    train 0 3 "$cue" "${cued[@]}" --steps 4 --skip-nonfinite 1 --shard-optimizer
    expect_once 'step 4: .* all ranks skip the update'
    oracle survival same-model clean/latest.h5 "$cue/checkpoint-4.h5"
done

# Training goes on after a skip, and the count of skips in a row survives a resume.
cued=(--exact --cue nan-input --cue-rank 2 --cue-step 2 --cue-steps 3)
train 0 3 skipping "${cued[@]}" --skip-nonfinite 2 --steps 3
train 1 3 skipping "${cued[@]}" --skip-nonfinite 2
expect_once 'step 4: .* all ranks stopped'
train 0 3 skipping "${cued[@]}" --skip-nonfinite 3
jq -se 'map(select(.skipped).step) == [2, 3, 4] and .[-1].step == 10 and .[-1].loss > 0' \
    skipping/metrics.jsonl >/dev/null || fail "$(cat skipping/metrics.jsonl)"
