"""train_mlp again, in NumPy and double precision, written from the formulas.

mlp.py make                 writes classes.h5, values.h5 and init.h5
mlp.py check RUN FLAGS...   trains with train_mlp's flags, in file order, and compares with RUN
"""

import argparse
import json
import math
import sys
from pathlib import Path

import h5py
import numpy as np

ROWS, TEST_ROWS, INPUTS, HIDDEN, OUTPUTS = 75, 23, 13, (17, 9), 4


def make():
    random = np.random.default_rng(0)
    x = random.normal(size=(ROWS + TEST_ROWS, INPUTS)).astype("f4")
    values = (x @ random.normal(size=(INPUTS, OUTPUTS)) / 3).astype("f4")
    for name, y in (("classes", values.argmax(1).astype("u1")), ("values", values)):
        with h5py.File(f"{name}.h5", "w") as file:
            file["train/x"], file["test/x"] = x[:ROWS], x[ROWS:]
            file["train/y"], file["test/y"] = y[:ROWS], y[ROWS:]
    widths = (INPUTS, *HIDDEN, OUTPUTS)
    with h5py.File("init.h5", "w") as file:
        for i, (inputs, outputs) in enumerate(zip(widths, widths[1:])):
            weight = random.normal(size=(outputs, inputs)) / math.sqrt(inputs)
            file[f"model/layers.{i}.weight"] = weight.astype("f4")
            file[f"model/layers.{i}.bias"] = random.normal(size=outputs).astype("f4") / 10


def loss_and_gradients(weights, x, y):
    layers, activations = len(weights) // 2, [x]
    for i in range(layers):
        z = activations[-1] @ weights[f"layers.{i}.weight"].T + weights[f"layers.{i}.bias"]
        activations.append(np.maximum(z, 0) if i < layers - 1 else z)
    output = activations.pop()
    if y.dtype.kind == "f":
        loss, accuracy, delta = np.mean((output - y) ** 2), None, 2 * (output - y) / y.size
    else:
        odds = np.exp(output - output.max(1, keepdims=True))
        probability = odds / odds.sum(1, keepdims=True)
        loss = -np.log(probability[np.arange(len(y)), y]).mean()
        accuracy = np.mean(output.argmax(1) == y)
        delta = (probability - np.eye(output.shape[1])[y]) / len(y)
    gradients = {}
    for i in reversed(range(layers)):
        gradients[f"layers.{i}.weight"] = delta.T @ activations[i]
        gradients[f"layers.{i}.bias"] = delta.sum(0)
        delta = (delta @ weights[f"layers.{i}.weight"]) * (activations[i] > 0)
    return loss, accuracy, gradients


def learning_rate(flags, step):
    if step <= flags.warmup:
        return flags.lr * step / flags.warmup
    done = (step - 1 - flags.warmup) / (flags.steps - flags.warmup)
    factor = {
        "constant": 1,
        "cosine": (1 + math.cos(math.pi * done)) / 2,
        "linear": 1 - done,
        "step": 0.1 ** ((done >= 0.5) + (done >= 0.75)),
    }
    return flags.lr * factor[flags.schedule]


def updated(flags, step, lr, weight, gradient, state):
    decay = flags.weight_decay if weight.ndim > 1 else 0
    if flags.optimizer == "adamw":
        weight = weight * (1 - lr * decay)
    else:
        gradient = gradient + decay * weight
    if flags.optimizer in ("adam", "adamw"):
        state[0] = 0.9 * state[0] + 0.1 * gradient
        state[1] = 0.999 * state[1] + 0.001 * gradient**2
        spread = np.sqrt(state[1] / (1 - 0.999**step)) + 1e-8
        return weight - lr * state[0] / (1 - 0.9**step) / spread
    if flags.optimizer == "adagrad":
        state[1] = state[1] + gradient**2
        gradient = gradient / (np.sqrt(state[1]) + 1e-10)
    elif flags.optimizer == "rmsprop":
        state[1] = 0.99 * state[1] + 0.01 * gradient**2
        gradient = gradient / (np.sqrt(state[1]) + 1e-8)
    state[0] = flags.momentum * state[0] + gradient
    return weight - lr * state[0]


def train(flags):
    with h5py.File(flags.data) as file:
        x, y, test_x, test_y = (file[n][:] for n in ("train/x", "train/y", "test/x", "test/y"))
    with h5py.File(flags.init) as file:
        weights = {name: value[:].astype("f8") for name, value in file["model"].items()}
    state, lines = {name: [0, 0] for name in weights}, []
    per_epoch = math.ceil(len(x) / flags.batch)
    for step in range(1, flags.steps + 1):
        epoch, place = divmod(step - 1, per_epoch)
        rows = slice(place * flags.batch, (place + 1) * flags.batch)
        loss, _, gradients = loss_and_gradients(weights, x[rows], y[rows])
        norm = math.sqrt(sum((g**2).sum() for g in gradients.values()))
        lr = learning_rate(flags, step)
        lines.append(dict(split="train", step=step, epoch=epoch + 1, loss=loss))
        lines[-1] |= dict(lr=lr, grad_norm=norm)
        for name, gradient in gradients.items():
            gradient = gradient * min(1, flags.clip_norm / (norm + 1e-6))
            gradient = gradient.clip(-flags.clip_value, flags.clip_value)
            gradient = gradient.clip(*map(float, flags.clip_range.split(",")))
            weights[name] = updated(flags, step, lr, weights[name], gradient, state[name])
        if step % per_epoch == 0 or step == flags.steps:
            loss, accuracy, _ = loss_and_gradients(weights, test_x, test_y)
            lines.append(dict(split="test", step=step, count=len(test_x), loss=loss))
            lines[-1] |= {} if accuracy is None else dict(accuracy=accuracy)
    return lines, weights


def check(run, arguments):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    defaults = {
        "data": "", "init": "", "steps": 0, "batch": 128, "optimizer": "adam", "lr": 1e-3,
        "momentum": 0.0, "weight-decay": 0.0, "schedule": "constant", "warmup": 0,
        "clip-norm": math.inf, "clip-value": math.inf, "clip-range": "-inf,inf",
        "precision": "fp32",
    }  # fmt: skip
    for name, value in defaults.items():
        parser.add_argument(f"--{name}", type=type(value), default=value)
    flags = parser.parse_known_args(arguments)[0]
    expected_lines, expected_weights = train(flags)
    dtype, tolerance = ("f8", 1e-12) if flags.precision == "fp64" else ("f4", 1e-5)

    lines = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    assert len(lines) == len(expected_lines), (len(lines), len(expected_lines))
    for line, expected in zip(lines, expected_lines):
        assert line["split"] == expected.pop("split"), (line, expected)
        assert ("accuracy" in line) == ("accuracy" in expected), line
        for key, value in expected.items():
            assert math.isclose(line[key], value, rel_tol=2e-5), (key, line, expected)
    with h5py.File(run / "latest.h5") as file:
        assert file.attrs["step"] == lines[-1]["step"] and file.attrs["format_version"] == 2
        assert set(file["model"]) == set(expected_weights)
        for name, expected in expected_weights.items():
            assert file["model"][name].dtype == dtype
            assert np.abs(file["model"][name][:] - expected).max() <= tolerance, name


if __name__ == "__main__":
    make() if sys.argv[1] == "make" else check(Path(sys.argv[2]), sys.argv[3:])
