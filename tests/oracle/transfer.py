"""A ResNet-20 poses as published weights. Scaling by the model must equal scaling by NumPy."""

import json
from pathlib import Path

import h5py
import numpy as np
from command_checks import expect, lockstep, same
from dataset_tool import expect_refusal, launch, write

MEAN, DEVIATION = np.float32([0.5, 0.25, 0.125]), np.float32([0.25, 0.5, 0.125])
GREY = np.random.default_rng(0).integers(0, 256, (8, 8, 8), "u1")
FLAGS = "--device cpu --batch 4 --exact --micro-batch 2 --optimizer sgd --lr 0.01".split()


def images(path, x, classes):
    y = np.arange(len(x), dtype="u1") % len(classes)
    with h5py.File(write(path, train_x=x, train_y=y, test_x=x, test_y=y), "a") as file:
        file.attrs["schema"] = json.dumps({"classes": classes})
    return path


def train(out, data, *flags, ranks=1):
    done = launch(["train_resnet", "--out", out, "--data", data, *FLAGS, *flags], ranks)
    assert done.returncode == 0, done.stderr
    with h5py.File(f"{out}/latest.h5") as file:
        return done.stdout + done.stderr, {name: w[()] for name, w in file["model"].items()}


def publish(architecture):
    settings = {"mean": MEAN.tolist(), "std": DEVIATION.tolist()}
    config = {"architecture": architecture, "pretrained_cfg": settings}
    Path("published/config.json").write_text(json.dumps(config))


mean, deviation = 255 * MEAN[:, None, None], 255 * DEVIATION[:, None, None]
scaled = images("scaled.h5", (GREY[:, None] - mean) / deviation, ["cat", "dog"])
grey = images("grey.h5", GREY, ["cat", "dog"])
train("source", scaled, "--classes", 5, "--seed", 1, "--steps", 0)
Path("published").mkdir()
lockstep("export", "source", "-o", "published/model.safetensors")
publish("resnet20")

said, expected = train("by-hand", scaled, "--init", "published/model.safetensors", "--steps", 2)
expect("taken as scaled", said)
said, _ = train("tuned", grey, "--init", "published", "--steps", 1, ranks=2)
expect("(?s)Scaling pixels from 0 to 255.*The head fc is new: .* 5 classes, and the data 2", said)
_, tuned = train("tuned", grey, "--steps", 2)  # the checkpoint alone knows all that
same(tuned.pop("input_scaling.mean"), mean)
same(tuned.pop("input_scaling.deviation"), deviation)
assert tuned.keys() == expected.keys()
for name, weights in expected.items():
    same(tuned[name], weights)

found = json.loads(lockstep("evaluate", "tuned/latest.h5", "--data", grey, "--json"))
logged = json.loads(Path("by-hand/metrics.jsonl").read_text().splitlines()[-1])
np.testing.assert_allclose(found["loss"], logged["loss"], 1e-5)

said, again = train("again", images("b.h5", GREY, ["ant", "cat"]), "--init", "tuned", "--steps", 0)
expect("has 2 other classes", said)
same(again["input_scaling.mean"], mean)
same(again["conv1.weight"], tuned["conv1.weight"])
assert np.abs(again["fc.weight"] - tuned["fc.weight"]).max() > 0

publish("resnetblur20")
command = ["train_resnet", "--out", "no", "--data", grey]
expect_refusal(launch([*command, "--init", "published"]), ["architecture is resnetblur20"])
expect_refusal(launch([*command, "--input-scaling", "0.5/0"]), ["--input-scaling takes"])
