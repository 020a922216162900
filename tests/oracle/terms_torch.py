"""PyTorch's weights after the runs of stations_torch.sh, from their first checkpoints."""

from pathlib import Path

import h5py
import numpy as np
import torch
from torch.nn import functional


def read(path, group="/"):
    with h5py.File(path) as file:
        return {name: value[:] for name, value in file[group].items()}


def train(start, data, loss_of, runs):
    w = {k: torch.tensor(v, requires_grad=True) for k, v in read(start, "model").items()}
    optimizer = torch.optim.SGD(w.values(), lr=0.05, momentum=0.9)
    rows = len(next(iter(data.values())))
    for first in [*range(0, rows, 16)] * 2:
        optimizer.zero_grad()
        loss_of(w, {k: torch.tensor(v[first : first + 16]) for k, v in data.items()}).backward()
        optimizer.step()
    assert runs
    for run in runs:
        for name, value in read(run / "latest.h5", "model").items():
            np.testing.assert_allclose(value, w[name].detach(), atol=2e-5, err_msg=f"{run} {name}")


def linear(w, name, x):
    return functional.linear(x, w[f"{name}.weight"], w[f"{name}.bias"])


def station_loss(w, batch):
    station = w["station.weight"][batch["station"]]
    hidden = torch.tanh(linear(w, "readings", batch["readings"]) + station)
    loss = 0
    for name, term, weight in (
        ("temperature", functional.mse_loss, 1),
        ("rain", functional.l1_loss, 0.5),
    ):
        known = ~batch[name].isnan()
        total = term(linear(w, name, hidden)[known, 0], batch[name][known], reduction="sum")
        loss = loss + weight * total / known.sum().clamp(min=1)
    return loss


def class_loss(weights, smoothing):
    def loss_of(w, batch):
        scores = linear(w, "layers.1", linear(w, "layers.0", batch["readings"]).relu())
        weight = torch.tensor(weights, dtype=torch.float32)
        return functional.cross_entropy(scores, batch["station"], weight, label_smoothing=smoothing)

    return loss_of


data = read("train.h5")
for name in ("readings", "temperature", "rain"):
    data[name] = ((data[name] - np.nanmean(data[name], 0)) / np.nanstd(data[name], 0)).astype("f4")
train("start/latest.h5", data, station_loss, [*Path().glob("stations-*")])
balanced = len(data["station"]) / (4 * np.bincount(data["station"]))
train("classes/latest.h5", data, class_loss(balanced, 0), [Path("balanced")])
train("classes/latest.h5", data, class_loss([0, 1, 2.5, 0.5], 0.2), [Path("smoothed")])
