"""For train_gpt: `make` writes a dataset, and the other commands check runs."""

import json
import sys
from pathlib import Path

import h5py
import numpy as np


def make(vocabulary=23):
    random = np.random.default_rng(0)
    with h5py.File("tokens.h5", "w") as file:
        for split, count in (("train", 400), ("test", 90)):
            steps = random.choice([1, 2, 5], count)  # so that there is something to learn
            file[f"{split}/tokens"] = (steps.cumsum() % 23).astype("u2")
            file[f"{split}/tokens"].attrs["vocab_size"] = int(vocabulary)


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


def logits_of(model, tokens):
    """Those of GPT-2 with one block of two heads."""
    rows, time = tokens.shape

    def linear(name, x):
        return x @ model[f"h.0.{name}.weight"].T + model[f"h.0.{name}.bias"]

    def norm(name, x):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * model[f"{name}.weight"] + model[f"{name}.bias"]

    x = model["wte.weight"][tokens].astype(float) + model["wpe.weight"][:time]
    qkv = linear("attn.c_attn", norm("h.0.ln_1", x)).reshape(rows, time, 3, 2, -1)
    q, k, v = qkv.transpose(2, 0, 3, 1, 4)
    shares = np.tril(np.exp(q @ k.swapaxes(2, 3) / np.sqrt(q.shape[3])))
    mixed = shares / shares.sum(-1, keepdims=True) @ v
    x += linear("attn.c_proj", mixed.swapaxes(1, 2).reshape(x.shape))
    h = linear("mlp.c_fc", norm("h.0.ln_2", x))
    x += linear("mlp.c_proj", h / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3))))
    return norm("ln_f", x) @ model["wte.weight"].T


def model_in(path):
    return {name: array[()] for name, array in h5py.File(path)["model"].items()}


def predicted(model_file, data_file, prediction_file):
    logits = h5py.File(prediction_file)["prediction"][()]
    rows, time = logits.shape[:2]
    tokens = h5py.File(data_file)["test/tokens"][: rows * time].reshape(rows, time)
    np.testing.assert_allclose(logits, logits_of(model_in(model_file), tokens), atol=1e-4)


if __name__ == "__main__":
    commands = {"make": make, "mixture": mixture, "near": near, "predicted": predicted}
    commands[sys.argv[1]](*sys.argv[2:])
