"""START WIDE NARROW...: after one SGD step, each narrow run's update is the wide one's, rounded."""

import json
import sys
from pathlib import Path

import h5py
import numpy as np


def values(run, statistics):
    with h5py.File(Path(run, "latest.h5")) as file:
        arrays = [
            a[()].ravel() for name, a in file["model"].items() if ("running" in name) == statistics
        ]
    return np.concatenate(arrays).astype("f8")


def loss(run):
    return json.loads(Path(run, "metrics.jsonl").read_text().splitlines()[0])["loss"]


start, wide, *narrow_runs = sys.argv[1:]
update = np.linalg.norm(values(wide, False) - values(start, False))
for run in narrow_runs:
    error = np.linalg.norm(values(run, False) - values(wide, False)) / update
    assert 2**-12 < error < 2**-7, (run, error)
    np.testing.assert_allclose(values(run, True), values(wide, True), 1e-6, 1e-7, err_msg=run)
    np.testing.assert_allclose(loss(run), loss(wide), 1e-6, err_msg=run)
