# shellcheck shell=bash
# For the tests of stopping and resuming, which train programs/unruly_trainer.c.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
oracle survival make

# An epoch has five steps, the last one short.
flags=(--data rows.h5 --batch 16 --dropout 0.2 --lr 0.01 --log-every 1)
unruly=(unruly_trainer "${flags[@]}" --device cpu)

# all_ranks STATUS N COMMAND...: each of N ranks exits with STATUS.
all_ranks() {
    local expected=$1 count=$2
    shift 2
    ((count > 1)) || { expect_status "$expected" ranks 1 "$@" && return; }
    rm -f status.*
    # shellcheck disable=SC2016
    expect_status 0 ranks "$count" sh -c '"$@"; echo $? >"status.${OMPI_COMM_WORLD_RANK:-$PMI_RANK}"' sh "$@"
    [[ $(cat status.* | grep -cx "$expected") == "$count" ]] ||
        fail "exit statuses $(cat status.* | xargs), not $expected, from: $*"$'\n'"$(cat last.log)"
}

# train STATUS N OUT FLAGS...
train() {
    all_ranks "$1" "$2" "${unruly[@]}" --out "$3" "${@:4}"
}

# expect_checkpoints OUT STEP...: the folder holds just these, and the last is latest.h5.
expect_checkpoints() {
    local out=$1 found
    shift
    found=$(find "$out" -name '*checkpoint-*' -printf '%f\n' | sed 's/^checkpoint-\(.*\).h5$/\1/' |
        sort -n | xargs)
    [[ $found == "$*" ]] || fail "$out holds the checkpoints '$found', not '$*'"
    expect_link "$out/latest.h5" "${!#}"
}

# expect_link LINK STEP
expect_link() {
    [[ $(readlink "$1") == "checkpoint-$2.h5" ]] || fail "$1 is '$(readlink "$1")', not step $2"
}

# The names and contents of a folder's files, to show that a command changed nothing.
fingerprint() {
    find "$1" \( -type l -printf '%p %l\n' \) -o \( -type f ! -name .lock -exec md5sum {} + \) | sort
}

# wait_until COMMAND...
wait_until() {
    local deadline=$((SECONDS + 240))
    until "$@"; do
        ((SECONDS < deadline)) || fail "gave up waiting until: $*"
        sleep 0.1
    done
}
