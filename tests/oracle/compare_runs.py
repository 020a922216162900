"""Compares made-up runs, whose table can be written down."""

import json

import h5py
from command_checks import expect, lockstep, run_tests, write


def run(name, settings, best_step, evaluations, split="test", extra=""):
    lines = [{"split": "train", "step": 30, "loss": 0.25, "lr": 0.1, "samples_per_second": 9}]
    for step, (loss, accuracy) in enumerate(evaluations, 1):
        lines.append(dict(split=split, step=10 * step, count=8, loss=loss, accuracy=accuracy))
    write(f"{name}/metrics.jsonl", "".join(json.dumps(line) + "\n" for line in lines) + extra)
    if settings:
        with h5py.File(f"{name}/latest.h5", "w") as file:
            text = "\n".join([f"out={name}", "batch=8", *settings.split()])
            file.attrs.update(settings=text, step=20, total_steps=40, best_step=best_step)
    return name


def table(*arguments):
    return [line.split() for line in lockstep("compare", *arguments).splitlines()]


def test_differing_flags_and_best_results():
    a = run("a", "lr=0.1 exact=off", 10, [(1, 0.5), (2, 0.9)])
    b = run("b", "lr=0.2 ema=0.9", 20, [(3, 0.25), (1.5, 0.75)], extra='{"split": "tr')
    head, first, second = table(a, b)
    assert head[:5] == ["run", "--lr", "--ema", "step", "best_step"]
    assert head[5:] == ["best:test/loss", "best:test/accuracy", "last:train/loss"]
    assert first == "a 0.1 - 30 10 1 0.5 0.25".split()
    assert second == "b 0.2 0.9 30 20 1.5 0.75 0.25".split()
    unsaved = run("c", "", -1, [(None, 0.6)])
    for metric, order in [("loss", "abc"), ("accuracy", "bca"), ("min:test/accuracy", "acb")]:
        assert "".join(row[0] for row in table(b, unsaved, a, "--sort", metric)[1:]) == order


def test_validation_picks_and_test_ends():
    test = '{"split": "test", "step": 30, "loss": 4}\n'
    name = run("größe\x1b", "lr=1", 10, [(1, 0.5), (2, 0.9)], "validation", test)
    (result,) = json.loads(lockstep("compare", name, "--json"))
    assert result["run"] == name and result["flags"] == {} and result["total_steps"] == 40
    assert result["best"] == {"validation/loss": 1, "validation/accuracy": 0.5}
    assert result["last"]["test/loss"] == 4 and result["last"]["validation/loss"] == 2
    assert table(name)[1] == "größe? 30 10 1 0.5 0.25 4".split()


def test_an_interval_that_is_not_set():
    rows = table(run("a", "eval-every=0s", -1, []), run("b", "eval-every=5", -1, []))
    assert [row[1] for row in rows] == ["--eval-every", "-", "5"]
    assert "--eval-every" not in table("a", run("c", "lr=1", -1, []))[0]


def test_refusals():
    write("cut/latest.h5", "no HDF5")
    for pattern, arguments in [
        ("missing is no run's folder", ["missing"]),
        ("cut/latest.h5", ["cut"]),
        ("line 2: not JSON", [run("a", "lr=1", -1, [], extra="oops\n")]),
        ("no run has a value of 'f1'", [run("b", "lr=1", -1, []), "--sort", "f1"]),
    ]:
        expect(pattern, lockstep("compare", *arguments, status=2))


run_tests(globals())
