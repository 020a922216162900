"""Trains the runs of muon_torch.sh with PyTorch's Muon, AdamW, average and schedulers."""

import json
from pathlib import Path
from unittest import mock

import h5py
import torch
import torch.nn.functional as F
from torch.optim import AdamW, Muon, lr_scheduler, swa_utils
from torch_models import Mlp

STEPS, BATCH = 12, 32


def start():
    model = Mlp([13, 17, 9, 4])
    with h5py.File("init.h5") as file:
        model.load_state_dict({name: torch.tensor(v[:]) for name, v in file["model"].items()})
    return model, *([getattr(layer, part) for layer in model.layers] for part in ("weight", "bias"))


def train(out, model, optimizers, after_step, after_evaluation, evaluate_every):
    with h5py.File("classes.h5") as file:
        x, y, test_x, test_y = (
            torch.tensor(file[name][:]) for name in ("train/x", "train/y", "test/x", "test/y")
        )
    average = swa_utils.AveragedModel(model, multi_avg_fn=swa_utils.get_ema_multi_avg_fn(0.7))
    average.update_parameters(model)
    lines = []
    for step in range(1, STEPS + 1):
        rows = slice((step - 1) % 3 * BATCH, ((step - 1) % 3 + 1) * BATCH)
        model.zero_grad()
        loss = F.cross_entropy(model(x[rows]), y[rows].long())
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        lr = optimizers[-1].param_groups[0]["lr"]
        lines.append(dict(split="train", step=step, loss=loss.item(), lr=lr))
        for optimizer in optimizers:
            optimizer.step()
        average.update_parameters(model)
        after_step()
        if step % evaluate_every == 0:
            loss = F.cross_entropy(average(test_x), test_y.long()).item()
            lines.append(dict(split="test", step=step, loss=loss))
            after_evaluation(loss)
    Path(out).mkdir()
    Path(out, "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    with h5py.File(f"{out}/latest.h5", "w") as file:
        file.attrs["step"] = STEPS
        for group, source in (("model", model), ("ema", average.module)):
            for name, value in source.state_dict().items():
                file[f"{group}/{name}"] = value.numpy()


def stable_then_falling(out):
    model, weights, biases = start()
    biases[1].requires_grad_(False)
    halved = [{"params": weights[1:]}, {"params": weights[:1], "lr": 0.01}]
    others = [{"params": biases[2:]}, {"params": biases[:1], "lr": 0.01}]
    optimizers = [Muon(halved, lr=0.02, weight_decay=0.1), AdamW(others, lr=0.02, weight_decay=0)]

    def factor(done):
        return min((done + 1) / 2, 1, 0.25 + 0.75 * (STEPS - done) / 4)

    schedules = [lr_scheduler.LambdaLR(optimizer, factor) for optimizer in optimizers]
    train(out, model, optimizers, lambda: [s.step() for s in schedules], lambda _: None, 3)


def plateau(out):
    """The test loss falls, so wanting it high brings plateaus."""
    model, weights, biases = start()
    others = [{"params": biases, "weight_decay": 0}, {"params": weights[2:]}]
    optimizers = [
        Muon(weights[:2], 0.04, weight_decay=0.1, momentum=0.8, adjust_lr_fn="match_rms_adamw"),
        AdamW(others, lr=0.02, weight_decay=0.1),
    ]
    schedules = [
        lr_scheduler.ReduceLROnPlateau(
            optimizer, "max", 0.5, 1, min_lr=optimizer.defaults["lr"] / 3.2
        )
        for optimizer in optimizers
    ]
    train(out, model, optimizers, lambda: None, lambda loss: [s.step(loss) for s in schedules], 2)
    assert optimizers[1].param_groups[0]["lr"] == 0.02 / 3.2


stable_then_falling("torch-rounded")
# PyTorch orthogonalises in bfloat16, whose rounding would hide small mistakes.
with mock.patch.object(torch.Tensor, "bfloat16", torch.Tensor.clone):
    stable_then_falling("torch-wsd")
    plateau("torch-plateau")
