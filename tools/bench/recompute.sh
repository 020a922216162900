#!/usr/bin/env bash
# What --recompute saves and costs in a GPT of 12 layers, with a small and a large vocabulary. Exits 1
# unless activations fall fourfold for at most 35% more time. Run it on an idle machine:
#   [LOCKSTEP_BUILD=DIR] tools/bench/recompute.sh
# With MEASURE=instructions it counts those instead, under Valgrind and on a narrower model.
if [[ -z ${LOCKSTEP_SOURCE:-} ]]; then
    here=$(cd "$(dirname "$0")" && pwd)
    exec "$here/../../tests/support/run-test.sh" bash "$here/recompute.sh"
fi
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
export LC_ALL=C

measure=${MEASURE:-seconds} width=256 context=256 batch=4 rounds=3
[[ $measure == seconds ]] || width=64 context=32 batch=2 rounds=1

train=(train_gpt --data tokens.h5 --out run --layers 12 --width "$width" --heads 4 --batch "$batch"
    --context "$context" --device cpu --threads 1 --no-eval --log-every 1)
median() { sort -g | awk '{ sorted[NR] = $1 } END { print sorted[int((NR + 1) / 2)] }'; }

activations() {
    expect_status 0 "${train[@]}" --dry-run "$@"
    awk '/^activations/ { print $2 * ($3 == "GB" ? 1e3 : $3 == "MB" ? 1 : 1e-3) }' last.log
}

seconds() {
    expect_status 0 "${train[@]}" --steps 4 "$@"
    jq 'select(.step > 1) | 1 / .samples_per_second' run/metrics.jsonl | median
}

# Of forward and backward alone.
instructions() {
    expect_status 0 timeout 600 valgrind --tool=callgrind --toggle-collect=lk_program_run \
        "${train[@]}" --steps 1 "$@"
    awk '/Collected/ { print $NF }' last.log
}

met=true
for vocabulary in 256 $((64 * width)); do # the second is in GPT-2's proportion
    "${LOCKSTEP_PYTHON:-/usr/bin/python3}" -c "import h5py, numpy
with h5py.File('tokens.h5', 'w') as file:
    file['train/tokens'] = numpy.random.default_rng(0).integers(0, $vocabulary, 9999, 'u2')
    file['train/tokens'].attrs['vocab_size'] = $vocabulary"
    whole=$(activations) less=$(activations --recompute)
    for _ in $(seq $rounds); do
        plain=$($measure) && rm -r run
        again=$($measure --recompute) && rm -r run
        awk "BEGIN { print 100 * ($again / $plain - 1) }"
    done >costs
    awk -v cost="$(median <costs)" -v whole="$whole" -v less="$less" "BEGIN {
        printf \"$vocabulary tokens: activations %g MB, recomputed %g MB (%.1fx), for %.0f%% more $measure\n\",
            whole, less, whole / less, cost
        exit whole < 4 * less || cost > 35 }" || met=false
done
$met
