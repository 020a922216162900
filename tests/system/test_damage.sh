#!/usr/bin/env bash
# Damaged files and a full disk lose no good checkpoint, and are never read as good.
# shellcheck source=tests/support/survival.sh
source "$LOCKSTEP_SOURCE/tests/support/survival.sh"
unruly+=(--exact --epochs 2 --checkpoint-every 2)
train 0 1 whole
train 75 1 start --cue TERM --cue-step 4
expect_checkpoints start 2 4

cp -a start cut
truncate -s -1 cut/checkpoint-4.h5
train 0 2 cut
expect_once 'warning: .*checkpoint-4.h5.*trying the checkpoint before it'
expect_once 'Continuing from cut/checkpoint-2.h5'
[[ -e cut/checkpoint-4.h5.damaged ]] || fail "the damaged file was not kept"

oracle survival flips start 40 "${unruly[@]}" --steps 5

# is_refused PATTERN OUT: and the folder stays as it was.
is_refused() {
    local before
    before=$(fingerprint "$2")
    train 2 2 "$2"
    expect_once "$1"
    [[ $(fingerprint "$2") == "$before" ]] || fail "a refused run changed $2"
}
cp -a start ruined
truncate -s 0 ruined/checkpoint-4.h5
oracle survival set ruined/checkpoint-2.h5 row 0
is_refused 'checkpoint-2.h5 is damaged or was edited.*no older checkpoint is left' ruined
rm ruined/checkpoint-*
is_refused 'holds latest.h5 but no checkpoint' ruined
cp -a start future
oracle survival set future/checkpoint-4.h5 format_version 3
is_refused 'has format version 3, and this Lockstep reads up to 2' future

# What a crash or a full disk leaves at the end of the log.
tails=('{"split": "train", "st' '\0\0\0\0\n' '{"split": "tr{"split": "train", "step": 6}\n')
for i in "${!tails[@]}"; do
    cp -a start "log-$i"
    printf '%b' "${tails[i]}" >>"log-$i/metrics.jsonl"
    train 0 1 "log-$i"
done

# A viewer has the checkpoint open, while that is replaced with the evaluated one and then removed.
train 75 1 viewed --cue USR1-in-evaluation --cue-step 5
expect_status 0 oracle survival view viewed/latest.h5 "${unruly[@]}" --out viewed --keep 1
expect_checkpoints viewed 10

# The disk fills at several places in a checkpoint. A limit on the size of files does the same.
size=$(stat -c %s start/checkpoint-4.h5)
private=(unshare --mount)
((EUID == 0)) || private+=(--map-root-user)
fails_to_save() {
    all_ranks 1 2 "$@" "${unruly[@]}" --out "$out"
    expect_once 'error: .*(No space left|disk full|File too large)'
    expect_checkpoints "$out" 2 4
    cmp start/checkpoint-4.h5 "$out/checkpoint-4.h5"
}
cp -a start limited
out=limited
for bytes in 2000 $((size / 2)) $((size - 1)); do
    OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=lo LOCKSTEP_SHARED_MEMORY=0 \
        fails_to_save prlimit --fsize="$bytes"
done
train 0 1 limited
finished=(cut log-* viewed limited)

mkdir disk
if "${private[@]}" mount -t tmpfs tmpfs disk 2>/dev/null; then
    # The small disk exists only in the namespace of this process, which ends with the test.
    "${private[@]}" sh -c "mount -t tmpfs -o size=1m tmpfs disk && touch mounted &&
        exec tail --pid=$$ -f /dev/null" >/dev/null 2>&1 &
    owner=$!
    wait_until test -e mounted
    out=/proc/$owner/cwd/disk/run
    cp -a start "$out"
    for pages in $(seq 0 2 $((size / 4096))); do
        cat /dev/zero >"$out.filler" 2>/dev/null || true
        truncate -s "-$((pages * 4096))" "$out.filler"
        fails_to_save env
        AS_GUEST=1 train 1 1 "$out" # which goes on to HDF5's clean-up at exit
    done
    rm "$out.filler"
    train 0 3 "$out"
    cp -a "$out" filled
    kill $owner
    finished+=(filled)
fi

oracle same_runs 0 whole "${finished[@]}"
