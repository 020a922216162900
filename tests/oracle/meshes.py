"""For examples/train_mesh.c: `make` writes data, and `model RUN` compares what the run's file
predicts with NumPy, which takes each mesh by itself and without padding."""

import sys

import h5py
import numpy as np
from dataset_tool import launch, write

MOST_NODES, NEIGHBOURS = 40, 4


def make(path, rows, largest, seed):
    """Scattered points, each joined to its nearest. A source spreads along the edges twice."""
    random = np.random.default_rng(seed)
    nodes, solution = np.full((rows, 3, MOST_NODES), np.nan), np.full((rows, 1, MOST_NODES), np.nan)
    senders, receivers = np.full((2, rows, MOST_NODES * NEIGHBOURS), -1, "i4")
    for row in range(rows):
        count = random.integers(8, largest) if row else largest
        points, source = random.random((count, 2)), random.normal(size=count)
        nearest = np.linalg.norm(points[:, None] - points, axis=2).argsort(1)[:, 1 : 1 + NEIGHBOURS]
        order = random.permutation(nearest.size)
        senders[row, : nearest.size], receivers[row, : nearest.size] = (
            nearest.ravel()[order],
            order // NEIGHBOURS,
        )
        nodes[row, :, :count] = [*points.T, source]
        solution[row, 0, :count] = 3 * source[nearest].mean(1)[nearest].mean(1)
    fills = {"nodes": np.nan, "solution": np.nan, "senders": -1, "receivers": -1}
    attributes = {name: {"_FillValue": fill} for name, fill in fills.items()}
    for name in "senders", "receivers":
        attributes[name]["classes"] = MOST_NODES
    write(path, attributes, nodes=nodes, solution=solution, senders=senders, receivers=receivers)


def network(w, nodes, senders, receivers):
    def linear(name, x):
        return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]

    def perceive(name, *parts):
        z = linear(f"{name}.0", np.hstack(parts))
        gate = (1 + np.tanh(np.sqrt(2 / np.pi) * (z + 0.044715 * z**3))) / 2
        return linear(f"{name}.1", z * gate)

    state = linear("encode", nodes)
    for step in range(4):
        here = state[receivers]
        messages = perceive(f"message.{step}", here, state[senders] - here)
        heard = np.stack([messages[receivers == node].mean(0) for node in range(len(nodes))])
        state = state + perceive(f"update.{step}", state, heard)
    return linear("decode", state)


def check_model(run):
    done = launch(f"lockstep predict {run} --data new.h5 -o p.h5".split())
    assert done.returncode == 0, done.stderr
    with h5py.File(f"{run}/latest.h5") as model, h5py.File("new.h5") as data:
        w = {name: value[:].astype("f8") for name, value in model["model"].items()}
        meshes = zip(*(data[name][:] for name in ("nodes", "senders", "receivers", "solution")))
    with h5py.File("p.h5") as file:
        predictions = next(iter(file.values()))[:]
    errors, truths = [], []
    for (nodes, senders, receivers, truth), predicted in zip(meshes, predictions, strict=True):
        real, joined = ~np.isnan(truth[0]), senders >= 0
        expected = network(w, nodes[:, real].T, senders[joined], receivers[joined]).T
        np.testing.assert_allclose(predicted[:, real], expected, atol=1e-4)
        errors.extend(expected[0] - truth[0, real])
        truths.extend(truth[0, real])
    assert np.mean(np.square(errors)) < 0.5 * np.var(truths), "it has not learnt"


if sys.argv[1] == "make":
    make("train.h5", 60, MOST_NODES - 5, 1)
    make("new.h5", 7, MOST_NODES, 2)
else:
    check_model(sys.argv[2])
