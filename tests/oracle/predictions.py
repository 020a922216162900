"""`lockstep predict` gives what NumPy computes from the checkpoint's weights."""

import csv
from pathlib import Path

import h5py
import numpy as np
from dataset_tool import expect_refusal, launch, run_tests, same, write

random = np.random.default_rng(2)


def run(command, ranks=1):
    done = launch(command.split(), ranks)
    assert done.returncode == 0, (command, done.stderr)
    return done


def refused(command, *words, ranks=1):
    expect_refusal(launch(command.split(), ranks), words)


def network(folder, x):
    with h5py.File(f"{folder}/latest.h5") as file:
        w = {name: value[:].astype("f8") for name, value in file["model"].items()}
    hidden = np.maximum(x @ w["layers.0.weight"].T + w["layers.0.bias"], 0)
    return hidden @ w["layers.1.weight"].T + w["layers.1.bias"]


def load(path, name="prediction"):
    with h5py.File(path) as file:
        return file[name][:]


def read_table(path, **format):
    with open(path, newline="") as file:
        return list(csv.reader(file, **format))


def write_table(path, rows, **format):
    with open(path, "w", newline="") as file:
        csv.writer(file, **format).writerows(rows)


def test_eleven_rows_on_four_ranks():
    x, test_x = random.integers(0, 255, (2, 11, 3, 2), dtype="u1")
    scale, y = {"scale_factor": 1 / 255}, np.arange(11) % 4
    write(
        "d.h5", {"train_x": scale, "test_x": scale}, train_x=x, train_y=y, test_x=test_x, test_y=y
    )
    run("train_mlp --data d.h5 --out classes --hidden 8 --steps 3 --dropout 0.5")
    expected = network("classes", test_x.reshape(11, 6) / 255)
    for flags, ranks in (("", 1), ("", 4), ("--batch 2", 4)):
        run(f"lockstep predict classes/latest.h5 --data d.h5 -o p.h5 {flags}", ranks)
        np.testing.assert_allclose(load("p.h5"), expected, atol=1e-6)
        same(load("p.h5", "label"), expected.argmax(1))
    run("lockstep predict classes --data d.h5 --x /train/x -o p.h5")
    np.testing.assert_allclose(load("p.h5"), network("classes", x.reshape(11, 6) / 255), atol=1e-6)


def test_refusals_leave_files_alone():
    kept = {path: Path(path).read_bytes() for path in ("p.h5", "d.h5", "classes/latest.h5")}
    write("turned.h5", test_x=np.zeros((4, 2, 3)))
    refused("lockstep predict classes --data turned.h5 -o p.h5", "[2, 3]", "[3, 2]", ranks=2)
    refused("lockstep predict classes --data d.h5 --x no -o p.h5", "no dataset /no")
    refused("lockstep predict d.h5 --data d.h5 -o p.h5", "no checkpoint")
    refused("lockstep predict classes --data d.h5 -o d.h5", "also an input")
    refused("lockstep predict classes --data d*.h5 -o d.h5", "one of the inputs")
    refused("lockstep predict classes --data d.h5 -o classes/latest.h5", "also an input")
    Path("edited.h5").write_bytes(kept["classes/latest.h5"])
    with h5py.File("edited.h5", "r+") as file:
        file["description"][30] ^= 1
    refused("lockstep predict edited.h5 --data d.h5 -o p.h5", "edited.h5", "checksum")
    assert all(Path(path).read_bytes() == content for path, content in kept.items())
    assert not list(Path().glob(".*partial"))


def test_physical_units_from_named_fields():
    x = random.normal(size=(40, 2)) * [1, 300] + [1e8, 0]
    y = random.normal(size=(40, 2)) * [0.5, 20] + [-1e9, 280]
    write("s.h5", a=x[None, :, 0], b=x[None, :, 1], c=y[None, :, 0], d=y[None, :, 1])
    flags = "--x a,b --y c,d --sample-axis 1 --standardize --hidden 8 --steps 3"
    run(f"train_mlp --data s.h5 --out values {flags}")
    expected = network("values", (x - x.mean(0)) / x.std(0)) * y.std(0) + y.mean(0)
    run("lockstep predict values --data s.h5 -o p.h5")
    np.testing.assert_allclose(load("p.h5"), expected, rtol=0, atol=1e-4)
    write_table("s.csv", [["b", "note", "a"]] + [[b, "-", a] for a, b in x.tolist()])
    run("lockstep predict values --data s.csv -o p.tsv")
    header, *rows = read_table("p.tsv", delimiter="\t")
    assert header == ["predicted_c", "predicted_d"]
    np.testing.assert_allclose(np.array(rows, float), expected, rtol=0, atol=1e-4)


def test_tables_in_and_out():
    names = ["=1+1", 'big, "red"', "ok"]
    notes = ["@SUM(A1)", "+cmd|x", "-1.5e3", "a\nb", "-1+1", "plain"]
    rows = [[notes[i % 6], i / 8, ["red", "blue"][i % 2], names[i % 3]] for i in range(30)]
    header = ["=id", "size", "colour", "kind"]
    write_table("t.csv", [header[1:]] + [row[1:] for row in rows])
    run("lockstep import t.csv --label kind -o t.h5")
    run("train_mlp --data t.h5 --out table --hidden 8 --steps 3")
    write_table("new.csv", [header[2::-1]] + [row[2::-1] for row in rows], delimiter=";")
    run("lockstep predict table --data new.csv --keep =id -o p.csv --batch 4", 3)

    scores = np.exp(network("table", load("t.h5", "train/x")))
    classes = [names[i] for i in np.argsort(load("t.h5", "train/y")[:3])]
    head, *found = read_table("p.csv")
    assert head == ["'=id", "predicted_kind"] + [f"probability_{name}" for name in classes]
    safe = ["'@SUM(A1)", "'+cmd|x", "-1.5e3", "a\nb", "'-1+1", "plain"]
    assert [row[0] for row in found] == safe * 5
    assert [row[1] for row in found] == [classes[i].replace("=", "'=") for i in scores.argmax(1)]
    probabilities = np.array([row[2:] for row in found], float)
    np.testing.assert_allclose(probabilities, scores / scores.sum(1, keepdims=True), atol=1e-6)

    before = Path("p.csv").read_bytes()
    write_table("odd.csv", [header[1:3]] + [[1, "red"]] * 5 + [[1, "green"]])
    refused("lockstep predict table --data odd.csv -o p.csv --batch 4", "line 7", "green", ranks=2)
    assert Path("p.csv").read_bytes() == before
    write_table("t2.csv", [header[1:], [1, "red", "a"], [2, "green", "b"]])
    run("lockstep import t2.csv --label kind -o t2.h5")
    refused("lockstep predict table --data t2.h5 --x /train/x -o p.csv", "categories")


run_tests(globals())
