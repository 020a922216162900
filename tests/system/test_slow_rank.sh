#!/usr/bin/env bash
# A rank that sleeps before each step is named, with the time that this costs.
# shellcheck source=tests/support/survival.sh
source "$LOCKSTEP_SOURCE/tests/support/survival.sh"

# It sleeps for 0.3 s, which a busy machine may stretch. The first step does not count.
train 0 3 run --steps 7 --compare-ranks-every 0.8 --cue dawdle --cue-rank 1 --cue-steps 100
grep -qE "^rank 1 on $(hostname) is slow: it works .* of steps 2 to " last.log || fail "$(cat last.log)"
! grep -E '^rank [02] .* is slow' last.log || fail "the wrong rank was named"
lost=$(sed -n 's/^Slow ranks have cost this job \(.*\) s\.$/\1/p' last.log)
jq -se --argjson lost "$lost" '0.5 <= $lost and $lost <= map(.seconds // 0 | numbers)[-1] + 0.1' \
    <(grep '"train"' run/metrics.jsonl) >/dev/null || fail "$(cat last.log)"
