"""For examples/train_rivers.c: `make` writes data, and `model RUN` compares what the run's file
predicts with an LSTM in NumPy, on windows that NumPy cuts."""

import json
import sys
from pathlib import Path

import h5py
import numpy as np
from dataset_tool import launch
from trajectory_files import basins


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def lstm(weights, x):
    """From [rows, days, features] to a value for each of the last two days."""
    hidden = cell = np.zeros((len(x), weights["lstm.weight_hh_l0"].shape[1]))
    results = []
    for day in x.transpose(1, 0, 2):
        gates = day @ weights["lstm.weight_ih_l0"].T + hidden @ weights["lstm.weight_hh_l0"].T
        gates = gates + weights["lstm.bias_ih_l0"] + weights["lstm.bias_hh_l0"]
        enter, forget, new, leave = np.split(gates, 4, axis=1)
        cell = sigmoid(forget) * cell + sigmoid(enter) * np.tanh(new)
        hidden = sigmoid(leave) * np.tanh(cell)
        results.append(hidden @ weights["head.weight"][0] + weights["head.bias"])
    return np.stack(results[-2:], axis=1)


def lockstep(*words):
    done = launch(["lockstep", *words, "--device", "cpu"])
    assert done.returncode == 0, done.stderr
    return done.stdout


def check_model(run):
    basin = basins("again")[0]
    with h5py.File(
        max(Path(run).glob("checkpoint-*"), key=lambda path: int(path.stem[11:]))
    ) as file:
        weights = {name: values[...] for name, values in file["model"].items()}
        description = file["description"][()]
    fields = json.loads(bytes(description))["fields"]
    mean, deviation = (np.concatenate([f[key] for f in fields]) for key in ("mean", "deviation"))
    days = np.stack(np.broadcast_arrays(*(basin[k] for k in ("rain", "heat", "area", "slope"))), 1)
    windows = np.stack([days[t : t + 6] for t in range(len(days) - 5)])
    expected = lstm(weights, (windows - mean[:4]) / deviation[:4]) * deviation[4] + mean[4]
    assert np.isnan(expected).any()

    # A window with a gap gets no prediction, and is not evaluated.
    lockstep("predict", run, "--data", "again/basin0.nc", "-o", "flow.h5")
    whole = np.isfinite(expected).all(axis=1, keepdims=True)
    with h5py.File("flow.h5") as file:
        np.testing.assert_allclose(file["prediction"], np.where(whole, expected, np.nan), atol=1e-4)
    truth = np.stack([basin["flow"][4:-1], basin["flow"][5:]], 1)
    counted = whole & np.isfinite(truth)
    result = json.loads(lockstep("evaluate", run, "--data", "again/basin0.nc", "--json"))
    error = np.mean((expected - truth)[counted] ** 2)
    np.testing.assert_allclose(result["loss"], error / deviation[4] ** 2, rtol=1e-4)
    assert error < 0.2 * truth[counted].var(), "it has not learnt"


if sys.argv[1] == "make":
    basins()
else:
    check_model(sys.argv[2])
