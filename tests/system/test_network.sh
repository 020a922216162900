#!/usr/bin/env bash
# Two hosts, made of namespaces and virtual cables, work over TCP. Cutting a cable ends the ranks on
# both.
# shellcheck source=tests/support/two_hosts.sh
source "$LOCKSTEP_SOURCE/tests/support/two_hosts.sh"
# shellcheck source=tests/support/survival.sh
source "$LOCKSTEP_SOURCE/tests/support/survival.sh"

expect_status 0 timeout 120 "${two_hosts[@]}" collectives
expect_once "right on 2 ranks, over MPI$"

# Each host checks a part of a dataset and then loads the rest, or streams it.
"${LOCKSTEP_PYTHON:-/usr/bin/python3}" -c "import h5py, numpy
h5py.File('d.h5', 'w').create_dataset('a', data=numpy.random.rand(4000, 128), compression='gzip')"
for budget in 0 3e6; do
    rows=(read_dataset d.h5 x=a y=a standardize=1 "memory_budget=$budget")
    expect_status 0 "${rows[@]}" out=one
    expect_status 0 timeout 120 "${two_hosts[@]}" "${rows[@]}" out=two
    cmp one.train.x two.train.x
done

# A host has its own copy of the data, in which one value differs.
refused 'differ in the dataset' timeout 120 mpirun -np 1 --host 10.9.0.1 "${unruly[@]}" --out never \
    : -np 1 --host 10.9.0.2 "${unruly[@]}" --out never --data edited.h5

# A trainer loses its link before step 8. Started again, it ends in the bits of one process.
unruly+=(--exact --epochs 3 --checkpoint-every 3)
{ wait_until test -e waiting.1 && ip link set data down && touch go; } &
ends_job "rank (1 on far has kept rank 0|0 on near has kept rank 1) waiting in '.*' for 3 s" \
    "${two_hosts[@]}" "${unruly[@]}" --out cut --timeout 3 --cue wait --cue-rank 1 --cue-step 8
ip link set data up
expect_status 0 timeout 120 "${two_hosts[@]}" "${unruly[@]}" --out cut
expect_once '^rank 1 of 2 on far'
expect_once '^Continuing from cut/checkpoint-6.h5'
train 0 1 whole
oracle same_runs 0 whole cut
rm pid.*

cut_once_running() {
    for _ in {1..600}; do [[ -s pid.0 && -s pid.1 ]] || sleep 0.1; done
    for cable in "$@"; do ip link set "$cable" down; done
}
verdict="rank (1 on far has kept rank 0|0 on near has kept rank 1) waiting in 'the gradient all-reduce'"
cut_once_running data &
ends_job "$verdict" "${two_hosts[@]}" misbehave endless 0 1

# Cut off from the far host, mpirun lingers until TCP gives up. The ranks end all the same.
ip link set data up
rm pid.*
"${two_hosts[@]}" misbehave endless 0 1 >last.log 2>&1 &
cut_once_running data control
expect_ranks_gone
expect_once "$verdict"
