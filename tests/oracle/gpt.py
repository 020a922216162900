"""For train_gpt: `make` writes a dataset, and the other commands check runs."""

import json
import sys
from pathlib import Path

import h5py
import numpy as np


def make():
    random = np.random.default_rng(0)
    with h5py.File("tokens.h5", "w") as file:
        for split, count in (("train", 400), ("test", 90)):
            steps = random.choice([1, 2, 5], count)  # so that there is something to learn
            file[f"{split}/tokens"] = (steps.cumsum() % 23).astype("u2")
            file[f"{split}/tokens"].attrs["vocab_size"] = 23


def losses(run):
    lines = map(json.loads, Path(run, "metrics.jsonl").read_text().splitlines())
    return np.array([line["loss"] for line in lines])


def weights(run):
    with h5py.File(Path(run, "latest.h5")) as file:
        return np.concatenate([array[()].ravel() for array in file["model"].values()])


def mixture(one, nine, *runs):
    """One SGD step is linear in the gradient, so losses and weights both mix as 1 to 9."""
    assert abs(losses(one) - losses(nine)) > 0.01
    for run in runs:
        for measure in (losses, weights):
            expected = 0.1 * measure(one) + 0.9 * measure(nine)
            np.testing.assert_allclose(measure(run), expected, 1e-5, 1e-6, err_msg=run)


def near(exact, rounded):
    """The second run has rounded differently, and learnt as much."""
    assert losses(exact)[-1] < losses(exact)[0] - 0.3
    assert np.abs(weights(exact) - weights(rounded)).max() > 1e-4
    np.testing.assert_allclose(losses(rounded), losses(exact), 0.01)


{"make": make, "mixture": mixture, "near": near}[sys.argv[1]](*sys.argv[2:])
