#!/usr/bin/env bash
# The trainer inside a host program that owns MPI; see tests/programs/guest.c.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"

all_end() {
    expect_status 0 ranks "$@"
    (($(grep -c 'the host reached its end' last.log) == $1)) || fail "a rank left early: $(cat last.log)"
}

all_end 5 guest pairs
(($(wc -l <last.log) == 5)) || fail "a quiet guest printed: $(cat last.log)"

localedef -i de_DE -f ISO-8859-1 ./comma || skip "the locales package is not installed"
"${LOCKSTEP_PYTHON:-/usr/bin/python3}" - <<'END'
import h5py, numpy
x = numpy.random.default_rng(0).normal(size=(64, 3, 12, 12))
x[:, 0] = 1  # a constant input has no deviation
with h5py.File("images.h5", "w") as file:
    file["train/x"], file["train/y"] = x, numpy.arange(64) % 4
END
all_end 2 env LOCPATH="$PWD" LC_ALL=comma guest manners images.h5
jq -se 'map(select(.split == "train").step) == [1, 2, 3, 4] and .[0].lr < 0.0011' file/metrics.jsonl ||
    fail "the locale reached the log: $(cat file/metrics.jsonl)"
jq empty file/*.json
