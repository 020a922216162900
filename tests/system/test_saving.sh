#!/usr/bin/env bash
# Checkpoints are written behind the training, and by every rank that holds a part of the state.
# shellcheck source=tests/support/survival.sh
source "$LOCKSTEP_SOURCE/tests/support/survival.sh"
unruly+=(--data "$PWD/rows.h5" --exact --ema 0.9 --no-eval --steps 8 --checkpoint-every 4)
train 0 1 whole --blocking-checkpoints

# Rank 1's disk moves only when step 8 begins, yet the checkpoint is that of step 4.
train 0 3 behind --shard-model --replay --cue stuck-disk --cue-rank 1 --cue-step 4 --cue-steps 4
oracle survival same-model whole/checkpoint-4.h5 behind/checkpoint-4.h5

# One rank's disk fails, in the background or in the last save. The checkpoint before it stays.
for failure in 'full-disk 2 No space left' 'lying-disk 100 does not read back'; do
    read -r cue every message <<<"$failure"
    cp -a behind "$cue"
    train 1 2 "$cue" --shard-optimizer --steps 12 --checkpoint-every "$every" --cue "$cue" --cue-rank 1
    expect_once "error: rank 1.*$message"
    expect_checkpoints "$cue" 4 8
done

# The path leads each rank to another folder, as on nodes that share no disk.
mkdir elsewhere
own=("${unruly[@]}" --out /proc/self/cwd/local --shard-optimizer)
expect_status 0 ranks 2 "${own[@]}" : -np 1 -wdir "$PWD/elsewhere" "${own[@]}"
expect_once 'warning: rank 2 on .* cannot write in'
oracle same_runs 0 whole behind local

# Arrays of several blocks, which three ranks divide within rows, and two ranks then load.
large=(train_mlp --data rows.h5 --hidden '1100,1000' --batch 2 --exact --no-eval --device cpu --log-every 1)
expect_status 0 ranks 3 "${large[@]}" --out large --steps 1 --shard-model
oracle survival checksum large/latest.h5
expect_status 0 ranks 2 "${large[@]}" --out large --steps 2 --shard-optimizer
expect_status 0 "${large[@]}" --out unbroken --steps 2 --checkpoint-every 1
oracle same_runs 0 unbroken large

# Changed weights are refused, until the file says that it was edited.
oracle survival nudge large/latest.h5 model/layers.1.weight
expect_status 2 "${large[@]}" --out edited --steps 0 --init large
expect_once 'does not match its checksum. If it was edited on purpose'
"${LOCKSTEP_PYTHON:-/usr/bin/python3}" -c "import h5py; del h5py.File('large/latest.h5', 'r+').attrs['checksum']"
expect_status 0 "${large[@]}" --out edited --steps 0 --init large
expect_status 0 lockstep export large -o weights.h5
expect_status 0 lockstep export edited -o taken.h5
expect_status 0 lockstep diff weights.h5 taken.h5
