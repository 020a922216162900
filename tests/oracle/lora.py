"""LoRA in NumPy, by the chain rule through the merged weights of mlp.py.

lora.py make    writes mlp.py's files, and narrow.safetensors: its weights in bfloat16
lora.py check   compares what tests/system/test_lora.sh left
"""

import json
import sys
from pathlib import Path

import h5py
import mlp
import numpy as np

SCALE, RATE, BATCH, STEPS, ADAPTED = 3, 0.2, 25, 6, ("layers.0", "layers.1")


def weights_in(path, group="model"):
    with h5py.File(path) as file:
        return {name: array[()].astype("f8") for name, array in file[group].items()}


def make():
    mlp.make()
    header, data = {}, b""
    with h5py.File("init.h5", "r+") as file:
        for name, array in file["model"].items():
            halves = (array[()].view("u4") >> 16).astype("u2")
            array[()] = (halves.astype("u4") << 16).view("f4")
            offsets = [len(data), len(data) + halves.nbytes]
            header[name] = {"dtype": "BF16", "shape": array.shape, "data_offsets": offsets}
            data += halves.tobytes()
    text = json.dumps(header).encode()
    Path("narrow.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)


def merged(weights):
    whole = {name: values for name, values in weights.items() if "lora" not in name}
    for layer in ADAPTED:
        change = weights[f"{layer}.lora_B.weight"] @ weights[f"{layer}.lora_A.weight"]
        whole[f"{layer}.weight"] = whole[f"{layer}.weight"] + SCALE * change
    return whole


def train(weights, x, y):
    for step in range(STEPS):
        rows = slice(step * BATCH % len(x), step * BATCH % len(x) + BATCH)
        _, _, whole = mlp.loss_and_gradients(merged(weights), x[rows], y[rows])
        gradients = {name: whole[name] for name in whole if name.startswith("layers.2")}
        for layer in ADAPTED:
            a, b, both = (
                f"{layer}.lora_A.weight",
                f"{layer}.lora_B.weight",
                whole[f"{layer}.weight"],
            )
            gradients[a], gradients[b] = SCALE * weights[b].T @ both, SCALE * both @ weights[a].T
        weights = {name: w - RATE * gradients.get(name, 0) for name, w in weights.items()}
    return weights


def assert_close(found, expected):
    assert set(found) == set(expected), (set(found), set(expected))
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, atol=1e-5, err_msg=name)


def check_adapter(average):
    config = json.loads(Path("adapter/adapter_config.json").read_text())
    assert config["lora_alpha"] / config["r"] == SCALE
    assert config["target_modules"] == [*ADAPTED] and config["modules_to_save"] == ["layers.2"]
    data = Path("adapter/adapter_model.safetensors").read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    found = {
        name: np.frombuffer(data[start:][slice(*e["data_offsets"])], "f4").reshape(e["shape"])
        for name, e in json.loads(data[8:start]).items()
        if "shape" in e
    }
    learnt = [name for name in average if "lora" in name or name.startswith("layers.2")]
    assert_close(found, {f"base_model.model.{name}": average[name] for name in learnt})


def check():
    with h5py.File("classes.h5") as file:
        x, y, test = file["train/x"][()], file["train/y"][()], file["test/x"][()]
    start, end = weights_in("start/latest.h5"), weights_in("whole/latest.h5")
    assert_close(merged(start), weights_in("init.h5"))
    assert_close(end, train(start, x, y))
    assert np.abs(end["layers.0.lora_B.weight"]).max() > 1e-3
    assert_close(weights_in("again/latest.h5"), end)
    assert_close(weights_in("full/latest.h5"), merged(end))

    with h5py.File("whole/latest.h5") as file:
        own = []
        file.visit(own.append)  # which passes over links
    assert not [name for name in own if name.endswith(("0.weight", "0.bias", "1.weight"))], own

    average = weights_in("whole/latest.h5", "ema")
    assert_close(weights_in("merged.h5"), merged(average))
    check_adapter(average)
    for i, weights in enumerate([merged(average)] * 3):
        test = np.maximum(test, 0) if i else test
        test = test @ weights[f"layers.{i}.weight"].T + weights[f"layers.{i}.bias"]
    with h5py.File("p.h5") as file:
        assert (file["label"][()] == test.argmax(1)).all()


{"make": make, "check": check}[sys.argv[1]]()
