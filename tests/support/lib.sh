# shellcheck shell=bash
# For the system tests, which run-test.sh starts in an empty folder with the programs on PATH.
set -euo pipefail

# Open MPI and PoCL never free their memory; the unit tests are the ones that look for leaks.
export ASAN_OPTIONS=$ASAN_OPTIONS:detect_leaks=0

fail() {
    echo "FAIL (${BASH_SOURCE[-1]##*/}:${BASH_LINENO[-2]}): $*" >&2
    exit 1
}

skip() {
    echo "SKIP: $*"
    echo "$*" >>"$LOCKSTEP_SKIP_LOG"
    exit 77
}

# ranks N COMMAND...: under mpirun, or for N = 1 as a plain process.
ranks() {
    local count=$1
    shift
    if ((count == 1)); then
        timeout 300 "$@"
    else
        timeout 300 mpirun -np "$count" "$@"
    fi
}

# Rather than MPICH.
has_open_mpi() {
    [[ $(mpirun --version) == *"Open MPI"* ]]
}

# oracle NAME ARGUMENTS...: runs tests/oracle/NAME.py, with NumPy and h5py.
oracle() {
    local name=$1
    shift
    "${LOCKSTEP_PYTHON:-/usr/bin/python3}" "$LOCKSTEP_SOURCE/tests/oracle/$name.py" "$@"
}

# Tests that compare with PyTorch need LOCKSTEP_TORCH_PYTHON to name a Python that has it.
need_torch() {
    [[ -x ${LOCKSTEP_TORCH_PYTHON:-} ]] || skip "LOCKSTEP_TORCH_PYTHON is not set"
}

need_opencl() {
    lockstep doctor --device opencl >last.log 2>&1 && return
    grep -E "no opencl device|module was not built" last.log || fail "$(cat last.log)"
    skip "there is no OpenCL device"
}

# expect_status STATUS COMMAND...: leaves what it printed in last.log.
expect_status() {
    local expected=$1 status=0
    shift
    "$@" >last.log 2>&1 || status=$?
    ((status == expected)) || fail "exit status $status, not $expected, from: $*"$'\n'"$(cat last.log)"
}

# expect_once PATTERN: exactly one line of last.log matches the extended regular expression.
expect_once() {
    local count
    count=$(grep -cE -- "$1" last.log) || true
    ((count == 1)) || fail "$count lines, not one, match '$1' in:"$'\n'"$(cat last.log)"
}

# refused PATTERN COMMAND...: exit status 2, with one message that matches.
refused() {
    local pattern=$1
    shift
    expect_status 2 "$@"
    expect_once "$pattern"
}

# The processes whose ids are in pid.* end within seconds.
expect_ranks_gone() {
    local file
    for file in pid.*; do
        for _ in {1..200}; do
            grep -qs '^State:.[^Z]' "/proc/$(cat "$file")/status" || continue 2
            sleep 0.1
        done
        fail "the process in $file is still running:"$'\n'"$(cat last.log)"
    done
}

# ends_job PATTERN COMMAND...: it fails by itself, with a message that matches, and leaves no rank.
ends_job() {
    local pattern=$1 status=0
    shift
    rm -f pid.*
    timeout -k 5 60 "$@" >last.log 2>&1 || status=$?
    ((status != 0 && status != 124)) || fail "exit status $status from: $*"$'\n'"$(cat last.log)"
    grep -qE -- "$pattern" last.log || fail "nothing matches '$pattern' in:"$'\n'"$(cat last.log)"
    [[ -e pid.0 ]] || fail "rank 0 never got going:"$'\n'"$(cat last.log)"
    expect_ranks_gone
}
