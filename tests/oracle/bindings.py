"""Whatever loads a model binds its inputs as they were named and prepared in training."""

import csv
import json
from pathlib import Path

import h5py
import numpy as np
from dataset_tool import expect_refusal, launch, run_tests, write

random = np.random.default_rng(5)
TRAIN = "train_mlp --hidden 8 --device cpu --threads 1"


def run(command):
    done = launch(command.split())
    assert done.returncode == 0, (command, done.stderr)
    return done


def refused(command, *words):
    expect_refusal(launch(command.split()), words)


def network(folder, x):
    with h5py.File(f"{folder}/latest.h5") as file:
        w = {name: value[:].astype("f8") for name, value in file["model"].items()}
    hidden = np.maximum(x @ w["layers.0.weight"].T + w["layers.0.bias"], 0)
    return hidden @ w["layers.1.weight"].T + w["layers.1.bias"]


def predicts(flags, expected):
    done = run(f"lockstep predict {flags} -o p.h5")
    with h5py.File("p.h5") as file:
        np.testing.assert_allclose(file["prediction"], expected, atol=1e-5)
    return done.stderr


def write_table(path, columns):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values())])


def test_datasets_in_another_order():
    u, v, y = random.normal(size=(3, 20))
    write("s.h5", u=u, v=v, w=u, y=y, train_x=np.c_[y, y])
    run(f"{TRAIN} --data s.h5 --x u,v --y y --out uv --steps 2")
    assert "warning" not in predicts("uv --data s.h5 --x /v,u", network("uv", np.c_[u, v]))
    predicts("uv --data s.h5", network("uv", np.c_[u, v]))
    assert "order given" in predicts("uv --data s.h5 --x v,w", network("uv", np.c_[v, u]))
    refused(f"{TRAIN} --data s.h5 --x v,u --y y --init uv/latest.h5 --out vu", "'v' was number 2")


def test_columns_that_differ_in_case():
    small, large, y = random.normal(size=(3, 20))
    write_table("t.csv", {"t": small, "T": large, "y": y})
    run("lockstep import t.csv --label y -o t.h5")
    run(f"{TRAIN} --data t.h5 --out tT --steps 2")
    write_table("one.csv", {"T": large, "y": y})
    refused("lockstep predict tT --data one.csv -o p.h5", "both 't' and 'T'")

    write_table("swapped.csv", {"T": large, "t": small, "y": y})
    predicts("tT --data swapped.csv", network("tT", np.c_[small, large]))
    run("lockstep import swapped.csv --label y -o swapped.h5")
    again = f"{TRAIN} --data swapped.h5 --init tT/latest.h5 --out again --steps 0"
    refused(again, "'T' was number 2 in x and is now number 1")
    assert "do not fit" in run(f"{again} --allow-changes").stderr


def test_raw_values_for_a_scaled_model():
    x = random.integers(0, 200, (20, 3), dtype="u1")
    np.save("x.npy", x)
    np.save("y.npy", np.arange(20) % 2)
    run("lockstep import x.npy y.npy --scale 0.01 -o scaled.h5")
    run(f"{TRAIN} --data scaled.h5 --out scaled --steps 2")
    write("raw.h5", test_x=x)
    assert "warning" not in predicts("scaled --data scaled.h5", network("scaled", x / 100))
    assert "warning" not in predicts(
        "scaled --data raw.h5 --scale 0.01", network("scaled", x / 100)
    )
    assert "give --scale 0.01" in run("lockstep predict scaled --data raw.h5 -o p.h5").stderr


def test_statistics_stay_with_the_weights():
    x, other = random.normal(size=(2, 40, 3)) * [1, 0, 2] + [[[0, 7, 0]], [[5, 9, -3]]]
    write("first.h5", train_x=x, train_y=np.arange(40) % 2)
    write("other.h5", train_x=other, train_y=np.arange(40) % 2)
    run(f"{TRAIN} --data first.h5 --out first --steps 2 --standardize")
    standard = (other - x.mean(0)) / np.where(x.std(0) > 0, x.std(0), 1) * [1, 0, 1]
    predicts("first --data other.h5", network("first", standard))  # the constant has no effect

    tune = f"{TRAIN} --data other.h5 --out tuned --standardize --batch 40 --log-every 1"
    run(f"{tune} --init first/latest.h5 --steps 1")
    scores = network("first", standard)
    loss = np.mean(np.log(np.exp(scores).sum(1)) - scores[np.arange(40), np.arange(40) % 2])
    assert abs(json.loads(Path("tuned/metrics.jsonl").read_text())["loss"] - loss) < 1e-5
    run(f"{tune} --steps 2")  # and through a resume without --init
    predicts("tuned --data other.h5", network("tuned", standard))


def test_means_for_gaps_stay_with_the_weights():
    x, other = random.normal(size=(2, 8, 3)) + [[[0]], [[5]]]
    other[::2, 1:] = np.nan
    filled = np.where(np.isnan(other), x.mean(0), other)
    write("first.h5", train_x=x, train_y=np.full(8, 0.5))
    write("other.h5", train_x=other, train_y=np.full(8, 0.5))
    run(f"{TRAIN} --data first.h5 --out gaps --steps 1 --fill-missing mean")
    tune = f"{TRAIN} --data other.h5 --fill-missing mean --log-every 1"
    run(f"mpirun -np 2 {tune} --out refilled --init gaps --steps 1")
    loss = np.mean((network("gaps", filled) - 0.5) ** 2)
    assert abs(json.loads(Path("refilled/metrics.jsonl").read_text())["loss"] - loss) < 1e-5
    run(f"{tune} --out refilled --steps 2")
    predicts("refilled --data other.h5", network("refilled", filled))

    run(f"{TRAIN} --data first.h5 --out zeros --steps 0 --fill-missing 0 --standardize")
    run(f"{tune} --out means --init zeros --steps 0")
    predicts("means --data other.h5", network("means", filled))


def test_a_rare_class_shows():
    x = random.normal(size=(400, 2))
    rare = np.arange(400) % 33 == 0
    columns = {"a": x[:, 0], "b": x[:, 1], "kind": np.where(rare, "sick", "fine")}
    write_table("rare.csv", columns)
    run("lockstep import rare.csv --label kind -o rare.h5")
    done = run(f"{TRAIN} --data rare.h5 --test-data rare.h5 --out rare --steps 30 --lr 0.05")
    assert "accuracy 96.75%  balanced_accuracy 50.00%" in done.stdout, done.stdout
    assert "--test-data names rare.h5, whose rows are trained on too" in done.stderr
    done = run("lockstep import rare.csv --label kind --validation-data ./rare.csv -o both.h5")
    assert "--validation-data names ./rare.csv" in done.stderr
    done = run(f"{TRAIN} --data both.h5 --validation-data both.h5 --out both --steps 0")
    assert "trained on too" not in done.stderr  # it gives its own group

    scores = network("rare", x)
    confusion = np.zeros((2, 2), int)
    np.add.at(confusion, (rare * 1, scores.argmax(1)), 1)
    loss = np.mean(np.log(np.exp(scores).sum(1)) - scores[np.arange(400), rare * 1])
    write_table("turned.csv", dict(reversed(columns.items())))
    before = {path: path.stat().st_mtime_ns for path in Path("rare").iterdir()}
    for data in ("rare.h5", "turned.csv"):
        found = json.loads(run(f"lockstep evaluate rare/latest.h5 --data {data} --json").stdout)
        assert found["confusion"] == confusion.tolist() and found["classes"] == ["fine", "sick"]
        assert found["count"] == 400 and abs(found["loss"] - loss) < 1e-5
        assert found["recall"] == [1, 0] and found["balanced_accuracy"] == 0.5
    assert "0.00%  sick" in run("lockstep evaluate rare --data rare.h5").stdout
    assert before == {path: path.stat().st_mtime_ns for path in Path("rare").iterdir()}

    write_table("odd.csv", {"a": [0, 1], "b": [1, 2], "kind": ["sick", "well"]})
    refused("lockstep evaluate rare --data odd.csv", "line 3", "well")
    run("lockstep import odd.csv --label kind -o odd.h5")
    refused("lockstep evaluate rare --data odd.h5", "other classes")
    for weights, words in (("1,2,3", "3 weights for 2 classes"), ("1,-1", "none negative")):
        refused(f"{TRAIN} --data rare.h5 --out bad --class-weights {weights}", words)


run_tests(globals())
