#!/usr/bin/env bash
# Jobs that cannot fit, files that change under a run, and signals after its end.
# shellcheck source=tests/support/survival.sh
source "$LOCKSTEP_SOURCE/tests/support/survival.sh"
oracle gpt make

# A limit of ten CPU seconds stands for "at once", whatever else the machine is doing.
capped=(prlimit --cpu=10 --stack=$((8 << 20)) --as=$((3 << 30)) env OMP_NUM_THREADS=1)
mlp=(train_mlp --data rows.h5 --out none --device cpu)
refused 'too large for layers.1.weight: .* needs 4 TB of memory[^;]*; [^;]*--shard-model[^;]*$' "${capped[@]}" "${mlp[@]}" --hidden 1000000,1000000
refused 'too large to train: .* need 6.4 GB of memory.*--shard-model' "${capped[@]}" "${mlp[@]}" --hidden 20000,20000
refused 'weights alone need at least [78].. GB.*--shard-model' "${capped[@]}" train_gpt --data tokens.h5 --out none --context 9 \
    --layers 1024 --width 4096 --device cpu
refused 'of 1000 threads could be started' "${capped[@]}" "${mlp[@]}" --threads 1000

# pause OUT: starts a run, and returns once it waits before step 3. resume STATUS lets it end.
pause() {
    rm -f go waiting.0
    timeout 200 "${unruly[@]}" --out "$@" --cue wait --cue-step 3 --checkpoint-every 2 >paused.log 2>&1 &
    paused=$!
    wait_until test -e waiting.0
}
resume() {
    touch go
    expect_status "$1" wait "$paused"
    cp paused.log last.log
}

# The folder gets another name, or none, and another job takes its first.
pause run
mv run moved
train 0 1 run --steps 1
others=$(fingerprint run)
resume 0
expect_once "warning: the run's folder run is now .*/moved"
expect_checkpoints moved 2 4 5
[[ $(fingerprint run) == "$others" ]] || fail "the first job wrote to the second's folder"
pause gone
rm -r gone
train 0 1 gone --steps 1
others=$(fingerprint gone)
resume 1
expect_once 'the folder gone, or its .lock, was removed'
[[ $(fingerprint gone) == "$others" ]] || fail "the first job wrote to the second's folder"

# The newest checkpoint is whole, but the system will not read it.
as_user=(env)
((EUID != 0)) || as_user=(setpriv '--bounding-set=-dac_override,-dac_read_search')
before=$(fingerprint moved)
chmod 0 moved/checkpoint-5.h5
refused 'checkpoint-5.h5: Permission denied. It may be intact' "${as_user[@]}" "${unruly[@]}" --out moved --epochs 2
chmod 644 moved/checkpoint-5.h5
[[ $(fingerprint moved) == "$before" ]] || fail "a refused run changed its folder"

# A mapped dataset is cut short, rewritten, replaced by another file, or only touched.
changes=(': >data.h5' 'tr "\0-\377" "\1" <rows.h5 1<>data.h5' 'cp tokens.h5 new && mv new data.h5' 'touch data.h5')
for i in "${!changes[@]}"; do
    cp rows.h5 data.h5
    pause "change-$i" --data data.h5
    bash -c "${changes[i]}"
    resume $((i < 2))
    ((i >= 2)) || expect_once 'error: data.h5 was overwritten or cut short'
done
expect_once 'warning: data.h5 was written to or touched'
oracle same_runs 0 moved change-2 change-3

# A resume that changes which rows batch norm sees together.
train 0 2 norm --steps 1 --batch-norm local
train 0 1 norm --steps 2 --batch-norm local
expect_once 'warning: the rank count was 2'
train 0 1 norm --steps 3 --batch-norm local --micro-batch 4
expect_once 'warning: --micro-batch is not what it was'

# A signal ends the writing of text, after training and without it. Bash starts a job with SIGINT
# ignored, so env puts that back.
printf 'All work and no play. %.0s' {1..20} >text.txt
expect_status 0 lockstep import text.txt -o text.h5
trained=(--data text.h5 --out writer --context 8 --layers 1 --width 8 --heads 2 --steps 1)
interrupt() {
    : >text.log
    timeout -s KILL 100 env --default-signal train_gpt --device cpu --prompt BEGIN --generate 1000000000 "${@:2}" >text.log &
    wait_until grep -qa BEGIN text.log
    kill "-$1" $!
    expect_status $((128 + $(kill -l "$1"))) wait $!
}
interrupt INT "${trained[@]}"
expect_status 0 lockstep export writer/latest.h5 -o folder
interrupt TERM --init folder
