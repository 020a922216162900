#!/usr/bin/env bash
# train_mlp against the NumPy oracle: every optimizer, schedule and kind of clipping, on several
# rank counts. There are 75 rows, so each epoch ends in a short batch.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
oracle mlp make

runs=0
follows() {
    local count=$1 run=run$((++runs))
    shift
    local flags=(--init init.h5 --hidden "17,9" --no-shuffle --log-every 1 --device cpu "$@")
    expect_status 0 ranks "$count" train_mlp --out "$run" "${flags[@]}"
    oracle mlp check "$run" "${flags[@]}" || fail "on $count ranks: $*"
}

classes=(--data classes.h5 --steps 12 --batch 32)
follows 1 "${classes[@]}" --optimizer sgd --lr 0.1 --eager
follows 2 "${classes[@]}" --optimizer sgd --lr 0.05 --momentum 0.9 --weight-decay 0.01 --clip-value 0.05
follows 3 "${classes[@]}" --optimizer adagrad --lr 0.02 --schedule step --bucket-size 1
follows 1 "${classes[@]}" --optimizer rmsprop --schedule linear --clip-range=-0.01,0.03 --threads 2
follows 2 "${classes[@]}" --optimizer rmsprop --momentum 0.5 --weight-decay 0.1 --eager --bucket-size 1
follows 3 "${classes[@]}" --optimizer adam --lr 0.01 --weight-decay 0.1 --clip-norm 0.3 --shard-optimizer
follows 3 "${classes[@]}" --optimizer adamw --lr 0.01 --weight-decay 0.1 --exact --micro-batch 5
follows 2 --data values.h5 --steps 12 --batch 32 --lr 0.01 --micro-batch 7 --bucket-size 1
follows 3 "${classes[@]}" --optimizer adamw --lr 0.01 --weight-decay 0.1 --clip-norm 0.3 --precision fp64 --shard-model
follows 2 --data values.h5 --steps 12 --batch 32 --lr 0.01 --micro-batch 7 --bucket-size 1 --precision fp64

# Last batches of 10 rows and of 1 row on 4 ranks: empty ranks neither hang nor add weight.
follows 4 --data classes.h5 --steps 5 --batch 65 --optimizer sgd --lr 0.1
follows 4 --data classes.h5 --steps 5 --batch 37 --optimizer sgd --lr 0.1 --bucket-size 1

# A schedule counts optimizer steps, whatever the ranks and the micro-batches.
schedule=(--data classes.h5 --steps 100 --batch 32 --optimizer sgd --lr 0.02 --schedule cosine --warmup 10)
follows 1 "${schedule[@]}"
follows 4 "${schedule[@]}" --micro-batch 3

# Five test rows on four ranks, the first of them wrong. The model predicts its input's larger half.
"${LOCKSTEP_PYTHON:-/usr/bin/python3}" - <<'END'
import h5py, numpy as np
with h5py.File("five.h5", "w") as file:
    file["train/x"] = file["test/x"] = np.eye(2)[[0, 0, 1, 0, 1]]
    file["train/y"] = file["test/y"] = [1, 0, 1, 0, 1]
    file["model/layers.0.weight"], file["model/layers.0.bias"] = np.eye(2), np.zeros(2)
END
expect_status 0 ranks 4 train_mlp --data five.h5 --init five.h5 --hidden none --steps 0 --batch 4 --out five
jq -e '.split == "test" and .count == 5 and .accuracy == 0.8' five/metrics.jsonl >/dev/null ||
    fail "$(cat five/metrics.jsonl)"
