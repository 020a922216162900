#!/usr/bin/env bash
# The real cuDNN has an engine on an H100 for each graph of the cases whose names begin with $1.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"

command -v plan_for_h100 >/dev/null || skip "the build has no cuDNN"
status=0
LD_LIBRARY_PATH=$LOCKSTEP_BUILD/tests/cudnn/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} \
    plan_for_h100 "$LOCKSTEP_SOURCE/tests/data/h100.json" "$1" 2>last.log || status=$?
((status != 77)) || skip "cuDNN is older than 9.8, or the build lacks its frontend"
((status == 0)) || fail "exit status $status: $(grep -v '^Could not load symbol' last.log)"
