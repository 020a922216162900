"""Published ResNets in torchvision, as an oracle.

resnet_published.py logits DEVICE     compares the logits of ResNet-18, 34 and 50
resnet_published.py transfer DEVICE   fine-tunes ResNet-18 on a part of fashion.h5, on both sides
"""

import json
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import torch
import torchvision
from dataset_tool import write
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file

DEVICE = "--device", sys.argv[2]
normalize = torchvision.transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])


def run(*words):
    subprocess.run([*map(str, words), *DEVICE], check=True, timeout=3000)


def published(name):
    files = ["config.json", "model.safetensors"]
    snapshot_download(f"timm/{name}.a1_in1k", allow_patterns=files, local_dir=name)
    model = torchvision.models.get_model(name)
    model.load_state_dict(load_file(f"{name}/model.safetensors"))
    return name, model


def logits():
    torch.manual_seed(0)
    blobs = torch.nn.functional.interpolate(torch.rand(4, 3, 9, 9), size=224, mode="bicubic")
    pixels = (255 * (blobs + 0.05 * torch.randn_like(blobs)).clip(0, 1)).byte()
    x, y = pixels.numpy(), np.arange(0, 1000, 10)  # a model predicts only classes that it has seen
    write("images.h5", train_x=x.repeat(25, 0), train_y=y, test_x=x, test_y=y[: len(x)])
    # As torchvision's weights come, without a config.json.
    bare = torchvision.models.resnet34()
    bare(normalize(pixels / 255))
    save_file(bare.state_dict(), "bare.safetensors")
    for init, model in (published("resnet18"), published("resnet50"), ("bare.safetensors", bare)):
        out, flags = f"run-{init}", ("--classes", 1000, "--steps", 0, "--optimizer", "sgd")
        run("train_resnet", "--data", "images.h5", "--init", init, "--out", out, *flags)
        run("lockstep", "predict", out, "--data", "images.h5", "-o", "prediction.h5")
        with h5py.File("prediction.h5") as file, torch.no_grad():
            ours, theirs = file["prediction"][:], model.eval()(normalize(pixels / 255)).numpy()
        error = np.abs(ours - theirs)[:, y].max()
        print(f"{init}: logits from {theirs.min():.1f} to {theirs.max():.1f} differ by {error:.1e}")
        assert ours.shape == theirs.shape and error < 1e-3


def transfer():
    """Both sides take the rows in one order, and start from one random head."""
    rows, batch, rate = {"train": 3200, "test": 4000}, 32, 1e-3
    with h5py.File("fashion.h5") as file:
        data = {f"{s}_{n}": file[f"{s}/{n}"][:count] for s, count in rows.items() for n in "xy"}
    for name in ("train_x", "test_x"):
        data[name] = data[name].repeat(2, 1).repeat(2, 2)  # grey, 56 x 56
    init, model = published("resnet18")
    command = ["train_resnet", "--data", write("part.h5", **data), "--init", init, "--no-shuffle"]
    command += ["--batch", batch, "--lr", rate, "--schedule", "cosine"]
    run(*command, "--out", "start", "--steps", 0, "--no-eval")
    run(*command, "--out", "tuned", "--epochs", 1)
    ours = json.loads(Path("tuned/metrics.jsonl").read_text().splitlines()[-1])["accuracy"]

    def batches(split, size):
        x, y = (torch.from_numpy(data[f"{split}_{name}"]) for name in "xy")
        for images, labels in zip(x.split(size), y.long().split(size), strict=True):
            yield normalize(images[:, None].expand(-1, 3, -1, -1) / 255), labels

    model.fc = torch.nn.Linear(512, 10)
    with h5py.File("start/latest.h5") as file:
        model.fc.load_state_dict(
            {n: torch.tensor(file[f"model/fc.{n}"][:]) for n in ("weight", "bias")}
        )
    optimizer = torch.optim.Adam(model.parameters(), rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, rows["train"] // batch)
    for x, y in batches("train", batch):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        right = sum((model.eval()(x).argmax(1) == y).sum().item() for x, y in batches("test", 200))
    theirs = right / rows["test"]
    print(f"accuracy: Lockstep {ours:.2%}, PyTorch {theirs:.2%}")
    assert theirs > 0.75 and abs(ours - theirs) <= 0.01


{"logits": logits, "transfer": transfer}[sys.argv[1]]()
