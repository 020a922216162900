#!/usr/bin/env bash
# Two nodes, made of network namespaces: the bytes that a step of 4 + 4 ranks puts on the link, and
# the ring beside MPI's own all-reduce on a slowed link. Exits 1 if the bytes are more than 10% above
# the least possible, which is the gradient once in each direction.
#   [LOCKSTEP_BUILD=DIR] tools/bench/two_nodes.sh
if [[ -z ${LOCKSTEP_SOURCE:-} ]]; then
    here=$(cd "$(dirname "$0")" && pwd)
    exec "$here/../../tests/support/run-test.sh" bash "$here/two_nodes.sh"
fi
# shellcheck source=tests/support/two_hosts.sh
source "$LOCKSTEP_SOURCE/tests/support/two_hosts.sh"
export LC_ALL=C

width=512 layers=4 megabits=100
"${LOCKSTEP_PYTHON:-/usr/bin/python3}" -c "import h5py, numpy
with h5py.File('rows.h5', 'w') as file:
    file['train/x'] = file['train/y'] = numpy.random.default_rng(0).random((8, $width), 'f4')"
gradient=$((layers * width * (width + 1) * 4))
train=(train_mlp --data rows.h5 --out run --device cpu --hidden "$width,$width,$width" --batch 8
    --threads 1 --optimizer sgd)
hosts=(timeout 300 mpirun --host "10.9.0.1:4,10.9.0.2:4")

# In both directions, with all headers.
link_bytes() { awk '$1 == "data:" { printf "%.0f", $2 + $10 }' /proc/net/dev; }

# share NAME BYTES-EACH-WAY SHARED-MEMORY FLAGS...: sets `percent`, from the difference of two runs.
share() {
    local name=$1 least=$((2 * $2)) sharing=$3 bytes=0 steps before
    shift 3
    for steps in 1 5; do
        rm -rf run
        before=$(link_bytes)
        expect_status 0 "${hosts[@]}" -np 8 -x "LOCKSTEP_SHARED_MEMORY=$sharing" "${train[@]}" \
            --steps $steps "$@"
        bytes=$(($(link_bytes) - before - bytes))
    done
    percent=$(awk "BEGIN { printf \"%.1f\", 100 * $bytes / 4 / $least }")
    echo "$name: $((bytes / 4)) bytes a step, $percent% of the least possible"
}

share "one ring of all ranks" $gradient 0
for way in "$gradient" "$gradient --shard-optimizer" "$((gradient / 2)) --exchange bf16"; do
    read -r least flags <<<"$way"
    # shellcheck disable=SC2086
    share "two levels $flags" "$least" 1 $flags
    ((${percent%.*} < 110)) || fail "that is more than 10% above it"
done

shape=(tc qdisc replace dev data root tbf rate "${megabits}mbit" burst 64kb latency 100ms)
"${shape[@]}"
nsenter -t "$far" --net "${shape[@]}"
for count in 2 3 4; do # ranks, each as a node of its own
    for way in ring mpi; do
        rm -rf run
        expect_status 0 timeout 300 mpirun --host "10.9.0.1:$((count / 2)),10.9.0.2:$((count - count / 2))" \
            -np $count -x LOCKSTEP_SHARED_MEMORY=0 -x LOCKSTEP_ALL_REDUCE=$way "${train[@]}" \
            --steps 6 --bucket-size 1G --log-every 1
        echo "$count ranks at $megabits Mbit/s, by $way:" \
            "$(jq -s '8000 / (.[2:] | map(.samples_per_second) | add / length) | round' run/metrics.jsonl) ms a step"
    done
done
