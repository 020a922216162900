#!/usr/bin/env bash
# How much of the gradient all-reduce hides behind backward, between two network namespaces. The
# link is slowed until the all-reduce takes half as long as backward. Exits 1 below 70%.
# Run it on an idle machine with two cores or more: [LOCKSTEP_BUILD=DIR] tools/bench/overlap.sh
if [[ -z ${LOCKSTEP_SOURCE:-} ]]; then
    here=$(cd "$(dirname "$0")" && pwd)
    exec "$here/../../tests/support/run-test.sh" bash "$here/overlap.sh"
fi
# shellcheck source=tests/support/two_hosts.sh
source "$LOCKSTEP_SOURCE/tests/support/two_hosts.sh"
export LC_ALL=C

width=512 layers=16 batch=4096 steps=8 repeats=5
"${LOCKSTEP_PYTHON:-/usr/bin/python3}" -c "import h5py, numpy
with h5py.File('rows.h5', 'w') as file:
    file['train/x'] = file['train/y'] = numpy.random.default_rng(0).random(($batch, $width), 'f4')"
hidden=$(seq $((layers - 1)) | sed "s/.*/$width/" | paste -sd,)
megabits=$((layers * width * (width + 1) * 32 / 1000000))

calculate() { awk "BEGIN { printf \"%.1f\", $1 }"; }
median() { sort -g | awk '{ sorted[NR] = $1 } END { print sorted[int((NR + 1) / 2)] }'; }

# limit MEGABITS-PER-SECOND
limit() {
    local shape=(tc qdisc replace dev data root tbf rate "$1mbit" burst 256kb latency 100ms)
    "${shape[@]}"
    nsenter -t "$far" --net "${shape[@]}"
}

# measure FLAGS...: sets backward, exposed and step to their medians in ms. The rank that arrives
# first also waits for the other, so each step counts with the lower of the two exposed times.
measure() {
    rm -rf run
    expect_status 0 timeout 600 "${two_hosts[@]}" train_mlp --data rows.h5 --out run --device cpu \
        --hidden "$hidden" --batch $batch --steps $steps --threads 1 --optimizer sgd --profile "$@"
    read -r backward exposed step < <(jq -r '
        def median: sort | .[length / 2 | floor] / 100 | round / 10;
        def ends($name): map(select(.name == $name) | .ts + .dur);
        .traceEvents | group_by(.pid) | . as $ranks | .[0] as $events
        | ($events | ends("optimizer")) as $updates
        | ($events | ends("linear")) as $forward
        | [($events | map(select(.name == "exposed communication").ts)
            | map(. as $finish | $finish - ($forward | map(select(. < $finish)) | max))),
           ($ranks | map(map(select(.name == "exposed communication").dur)) | transpose | map(min)),
           [range(1; $updates | length) | $updates[.] - $updates[. - 1]]]
        | map(median) | @tsv' run/trace.json)
}
in_one_piece=(--bucket-size 1G) # which leaves only when backward has ended

measure "${in_one_piece[@]}"
echo "gradient $((megabits / 8)) MB; unlimited link: backward $backward ms, all-reduce $exposed ms"
rate=$(calculate "$megabits * 2000 / $backward")
for _ in 1 2 3 4; do
    limit "$rate"
    measure "${in_one_piece[@]}"
    share=$(calculate "100 * $exposed / $backward")
    echo "$rate Mbit/s: backward $backward ms, all-reduce $exposed ms, which is $share% of it"
    ((${share%.*} >= 47 && ${share%.*} < 55)) && break
    rate=$(calculate "$rate * $share / 50")
done
((${share%.*} >= 47 && ${share%.*} < 55)) || echo "The rate has not settled; is the machine idle?"

# By whole steps, so that what communication costs backward counts against it.
for _ in $(seq $repeats); do
    measure "${in_one_piece[@]}"
    all_reduce=$exposed serial=$step
    measure
    saved=$(calculate "100 * ($serial - $step) / $all_reduce")
    echo "all-reduce $all_reduce ms; step $serial ms after backward, $step ms overlapped" \
        "($exposed ms exposed): $saved% hidden"
    echo "$saved" >>shares
done
saved=$(median <shares)
echo "Overlap hides $saved% of the all-reduce (median of $repeats; the target is 70%)."
((${saved%.*} >= 70))
