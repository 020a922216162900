"""Checks for test_everyday.sh, in NumPy."""

import json
import sys
from pathlib import Path

import h5py
import numpy as np


def lines(run, split):
    found = map(json.loads, Path(run, "metrics.jsonl").read_text().splitlines())
    return [line for line in found if line["split"] == split]


def make():
    """Test rows on which a network overflows."""
    with h5py.File("classes.h5") as source, h5py.File("extreme.h5", "w") as file:
        for name in ("train/x", "train/y", "test/y"):
            file[name] = source[name][:]
        file["test/x"] = np.sign(source["test/x"]) * np.float32(3e38)


def predicts(checkpoint, group, output):
    with h5py.File(checkpoint) as file, h5py.File("classes.h5") as data:
        x = data["test/x"][:]
        for i in range(3):
            x = x @ file[f"{group}/layers.{i}.weight"][:].T + file[f"{group}/layers.{i}.bias"]
            x = np.maximum(x, 0) if i < 2 else x
    np.testing.assert_allclose(h5py.File(output)["prediction"], x, atol=1e-5)


def holds(first, second):
    """FILE/GROUP has the same arrays as another."""
    a, b = (h5py.File(path)[group] for path, group in (p.rsplit("/", 1) for p in (first, second)))
    assert set(a) == set(b) and all(np.array_equal(a[name], b[name]) for name in a)


def frozen(run, *names):
    with h5py.File(f"{run}/latest.h5") as file, h5py.File("init.h5") as start:
        for name, before in start["model"].items():
            for group in ("model", "ema"):
                assert np.array_equal(file[group][name], before) == (name in names), name
            assert (name in file["optimizer/first_moment"]) == (name not in names), name


def best(run, metric):
    evaluations = lines(run, "test")
    step = max(evaluations, key=lambda line: line[metric])["step"]
    assert step != min(evaluations, key=lambda line: line["loss"])["step"], "the case shows nothing"
    assert h5py.File(f"{run}/best.h5").attrs["step"] == step


def rates(run, flops, tokens="0"):
    """Those of one row."""
    for line in lines(run, "train"):
        for key, expected in (("flops_per_second", flops), ("tokens_per_second", tokens)):
            found = line.get(key, 0) / line["samples_per_second"]
            np.testing.assert_allclose(found, int(expected), rtol=1e-7, err_msg=key)


globals()[sys.argv[1]](*sys.argv[2:])
