#!/usr/bin/env bash
# A checkpoint that the first release wrote still predicts, and resumes to the unbroken run.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
cp -r "$LOCKSTEP_SOURCE/tests/data/format-1" old
chmod -R u+w old

expect_status 0 lockstep predict old/checkpoint-7.h5 --data old/rows.h5 -o scores.h5 --device cpu
"${LOCKSTEP_PYTHON:-/usr/bin/python3}" - <<'PYTHON'
import h5py, numpy as np
data, model = h5py.File("old/rows.h5"), h5py.File("old/checkpoint-7.h5")["model"]
x = (data["test/x"] - np.mean(data["train/x"], 0)) / np.std(data["train/x"], 0)
hidden = np.maximum(x @ model["layers.0.weight"][:].T + model["layers.0.bias"], 0)
scores = hidden @ model["layers.1.weight"][:].T + model["layers.1.bias"]
np.testing.assert_allclose(h5py.File("scores.h5")["prediction"], scores, atol=1e-5)
PYTHON

expect_status 0 lockstep predict old/gpt.h5 --data old/tokens.h5 -o logits.h5 --device cpu
oracle gpt predicted old/gpt.h5 old/tokens.h5 logits.h5

run=(train_mlp --data old/rows.h5 --hidden 8 --batch 16 --dropout 0.2 --standardize --lr 0.01
    --schedule cosine --epochs 3 --log-every 1 --device cpu)
expect_status 0 ranks 2 "${run[@]}" --out old --shard-model
expect_once '^Continuing from old/checkpoint-7.h5'
expect_status 0 "${run[@]}" --out new

# So does one of format version 2.
cp -r --no-preserve=mode "$LOCKSTEP_SOURCE/tests/data/checkpoint-format-2" second
expect_status 0 "${run[@]}" --out second
expect_once '^Continuing from second/checkpoint-7.h5'
oracle same_runs 1e-5 old new second

# It has no record of its loss, so it gets the default one, as it did in training.
lockstep evaluate "$LOCKSTEP_SOURCE/tests/data/format-1/checkpoint-7.h5" --data old/rows.h5 --json --device cpu >first.json
"${LOCKSTEP_PYTHON:-/usr/bin/python3}" - <<'PYTHON'
import h5py, json, numpy as np
scores, y = h5py.File("scores.h5")["prediction"][:], h5py.File("old/rows.h5")["test/y"][:]
found = json.load(open("first.json"))
assert abs(found["loss"] - np.mean(np.log(np.exp(scores).sum(1)) - scores[np.arange(len(y)), y])) < 1e-5
assert abs(found["accuracy"] - np.mean(scores.argmax(1) == y)) < 1e-8
PYTHON
