"""Exports models from PyTorch with both exporters, and trains them there.

onnx_torch.py FOLDER MODEL...

Writes MODEL.h5, MODEL-old.onnx, MODEL-new.onnx, and the run MODEL-torch.
"""

import json
import os
import sys
import warnings
from pathlib import Path

import h5py
import torch
import torch.nn.functional as F
from torch import nn

sys.path.append(f"{os.environ['LOCKSTEP_SOURCE']}/tools/bench")
from torch_models import BasicBlock, Vit  # noqa: E402

# The last batch of an epoch has two rows, so one of three ranks has none.
ROWS, BATCH, STEPS, RATE, MOMENTUM = 14, 6, 6, 0.05, 0.9


class UNet(nn.Module):
    def __init__(self):
        super().__init__()

        def stage(inputs, outputs):
            convolution = nn.Conv2d(inputs, outputs, 3, padding=1)
            return nn.Sequential(convolution, nn.GroupNorm(2, outputs), nn.SiLU())

        self.down = nn.ModuleList([stage(2, 4), stage(4, 8), stage(8, 8)])
        self.up = nn.ModuleList([stage(16, 8), stage(8, 4)])
        self.widen, self.head = nn.ConvTranspose2d(8, 4, 2, 2), nn.Conv2d(4, 3, 1)

    def forward(self, x):
        fine = self.down[0](x)
        middle = self.down[1](F.max_pool2d(fine, 2))
        coarse = self.down[2](F.avg_pool2d(middle, 2))
        x = F.interpolate(coarse, scale_factor=2, mode="bilinear")
        x = self.widen(self.up[0](torch.cat([x, middle], 1)))
        return self.head(self.up[1](torch.cat([x, fine], 1)))


class Lstm(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(3, 6, 2, batch_first=True), nn.Linear(6, 2)

    def forward(self, x):
        return self.head(self.lstm(x)[0][:, -1])


class Bert(nn.Module):
    def __init__(self, dropout):
        import transformers

        super().__init__()
        config = transformers.BertConfig(
            vocab_size=30, hidden_size=16, num_hidden_layers=2, num_attention_heads=2,
            intermediate_size=32, max_position_embeddings=16, num_labels=3, initializer_range=0.2,
            hidden_dropout_prob=dropout, attention_probs_dropout_prob=dropout, pad_token_id=None,
        )  # fmt: skip
        self.net = transformers.BertForSequenceClassification(config)

    def forward(self, ids, mask):
        return self.net(input_ids=ids, attention_mask=mask).logits


class OwnLoss(nn.Module):
    """PyTorch's own encoder, which keeps time before the batch, and a loss within the graph."""

    def __init__(self):
        super().__init__()
        self.layer, self.head = nn.TransformerEncoderLayer(8, 2, 16, dropout=0), nn.Linear(8, 3)
        self.register_buffer("scale", torch.rand(8) + 0.5, persistent=False)

    def forward(self, x, labels):
        scores = self.head(self.layer((x * self.scale).transpose(0, 1)).mean(0))
        return scores, F.cross_entropy(scores, labels, weight=torch.tensor([1.0, 2.0, 0.5]))


def task(name):
    """A model, and its fields with the target last."""
    images, labels = torch.randn(ROWS, 2, 8, 8), torch.arange(ROWS) % 3
    if name == "mlp":
        layers = [nn.Linear(128, 9), nn.GELU("tanh"), nn.Linear(9, 9), nn.LayerNorm(9), nn.ReLU()]
        return nn.Sequential(nn.Flatten(), *layers, nn.Linear(9, 3)), {"x": images, "y": labels}
    if name == "cnn":
        stem = [nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4, momentum=0.3), nn.ReLU(), BasicBlock(4, 8, 2)]
        head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3)]
        return nn.Sequential(*stem, *head), {"x": images, "y": labels}
    if name == "unet":
        return UNet(), {"x": images, "y": torch.randint(3, (ROWS, 8, 8))}
    if name == "lstm":
        return Lstm(), {"x": torch.randn(ROWS, 4, 3), "y": torch.randn(ROWS, 2)}
    if name == "vit":
        return Vit(2, 8, 3, 2, 16, 2), {"x": images, "y": labels}
    if name == "loss":
        return OwnLoss(), {"x": torch.randn(ROWS, 5, 8), "y": labels}
    mask = (torch.arange(7) < torch.randint(2, 8, (ROWS, 1))).long()
    fields = {"ids": torch.randint(30, (ROWS, 7)), "mask": mask, "logits": labels}
    return Bert(0.2 if name == "dropout" else 0), fields


def export(model, inputs, stem):
    """As docs/onnx.md says. The older exporter goes first, since it moves running statistics."""
    example, names = tuple(values[:2] for values in inputs.values()), list(inputs)
    torch.onnx.export(
        model, example, f"{stem}-old.onnx", input_names=names, output_names=["logits"],
        dynamo=False, training=torch.onnx.TrainingMode.TRAINING, do_constant_folding=False,
        dynamic_axes={name: {0: "batch"} for name in names}, opset_version=14,
    )  # fmt: skip
    for module in model.modules():
        module.training = not isinstance(module, nn.modules.batchnorm._BatchNorm)
    torch.onnx.export(
        model, example, f"{stem}-new.onnx", input_names=names, output_names=["logits"],
        optimize=False, dynamic_shapes=[{0: "batch"}] * len(names), verbose=False,
    )  # fmt: skip
    model.train()


def train(model, inputs, target, run):
    optimizer = torch.optim.SGD(model.parameters(), RATE, MOMENTUM)
    lines = []
    for step in range(STEPS):
        first = step % -(-ROWS // BATCH) * BATCH
        result = model(*(values[first : first + BATCH] for values in inputs.values()))
        compare = F.mse_loss if target.is_floating_point() else F.cross_entropy
        is_own = isinstance(result, tuple)
        loss = result[1] if is_own else compare(result, target[first : first + BATCH])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        lines.append(json.dumps({"split": "train", "step": step + 1, "loss": loss.item()}))
    run.mkdir(exist_ok=True)
    (run / "metrics.jsonl").write_text("\n".join(lines))
    result = model.eval()(*inputs.values())
    with h5py.File(run / "latest.h5", "w") as file:
        file.attrs["step"] = STEPS
        file["outputs"] = (result[0] if is_own else result).detach()
        for name, values in model.state_dict().items():
            if values.is_floating_point():
                file[f"model/{name}"] = values


def main(folder, *names):
    warnings.simplefilter("ignore")
    for name in names:
        torch.manual_seed(0)
        model, fields = task(name)
        with h5py.File(f"{folder}/{name}.h5", "w") as file:
            file.update({f"train/{key}": values.numpy() for key, values in fields.items()})
        *inputs, (_, target) = fields.items()
        inputs = fields if name == "loss" else dict(inputs)
        export(model, inputs, f"{folder}/{name}")
        train(model, inputs, target, Path(f"{folder}/{name}-torch"))


main(*sys.argv[1:])
