#!/usr/bin/env bash
# Bad flags and inputs give one message and exit status 2, and leave the run's folder as it was.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
oracle mlp make

expect_status 0 ranks 2 train_mlp --help
expect_once '^Usage: '
expect_once '--hidden .*\(512,512\)'

good=(train_mlp --data classes.h5 --out run --hidden 8 --batch 32 --device cpu)
expect_status 0 "${good[@]}" --epochs 2
grep -q $'\r' last.log && fail "a log holds a progress bar"
expect_once '^step 6/6 .*loss .*rows/s'
state() { find run -type f ! -name .lock -exec md5sum {} + | sort; }
before=$(state)

refused 'no flag --batch-size' ranks 2 "${good[@]}" --batch-size 4
refused "'extra' is not a flag" "${good[@]}" extra
refused '--lr needs a value' "${good[@]}" --lr
refused "--lr needs a number .* not '1,5'" "${good[@]}" --lr 1,5
refused "--lr needs a number .* not 'nan'" "${good[@]}" --lr nan
refused "--batch needs a whole number from 1 .* not '0'" "${good[@]}" --batch 0
refused "--steps needs .* not '99999999999999999999'" "${good[@]}" --steps 99999999999999999999
refused "--optimizer needs sgd.adagrad" "${good[@]}" --optimizer lion
refused "--hidden needs" "${good[@]}" --hidden 8,,8
refused "--time-limit needs a time" "${good[@]}" --time-limit soon
refused '--momentum is for' "${good[@]}" --momentum 0.9
refused '--out must' train_mlp --data classes.h5
refused '--data must' train_mlp --out run
refused 'absent.h5' ranks 3 "${good[@]}" --data absent.h5
head -c 3000 classes.h5 >cut.h5
refused 'cut.h5' ranks 2 "${good[@]}" --data cut.h5
refused 'classes.h5: Not a directory' "${good[@]}" --out classes.h5
refused 'layers.0.weight' ranks 2 "${good[@]}" --out fresh --init init.h5
[[ $(state) == "$before" ]] || fail "a refused command changed the run's folder"

# On a terminal there is a bar, also through mpirun; mpirun into a file gives plain lines.
TERM=xterm timeout 60 script -qec "mpirun -np 2 ${good[*]} --out bar" /dev/null >bar.log </dev/null
grep -qE $'\r''\[[#-]+\] step 1/3 .*loss .* left' bar.log || fail "no bar in: $(cat -v bar.log)"
TERM=xterm expect_status 0 ranks 2 "${good[@]}" --out plain --profile
grep -q '\[-' last.log && fail "a log holds a progress bar"

# --profile has each rank's phases and kernels, and a trace in Chrome's format.
[[ $(grep -c 'exposed communication' plain/profile.txt) == 2 ]] || fail "$(cat plain/profile.txt)"
jq -e '[.traceEvents[] | select(.name == "update" and .dur > 0) | .pid] == [0, 0, 1, 1]' \
    plain/trace.json >/dev/null || fail "the trace lacks each rank's two timed updates"
