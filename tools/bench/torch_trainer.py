#!/usr/bin/env python3
"""The example trainers in PyTorch: the oracle for their numbers and the peer for their speed.

Takes their flags and datasets, always in file order.
One process: torch_trainer.py mlp --data D.h5 --out DIR --steps 100
Several:     mpirun -np 2 torch_trainer.py ...   (DistributedDataParallel, gloo or NCCL;
             with --shard-model, FSDP2)
"""

import argparse
import json
import os
import time
from pathlib import Path

import h5py
import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch_fields import field_model, relative_l2_sum
from torch_models import Gpt, GptBlock, Mlp, Published, ResNet20, resnet18, tiny_vit


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("kind", choices=["mlp", "resnet", "gpt", "field", "onnx"])
    parser.add_argument("--data", required=True)
    parser.add_argument("--out", required=True, type=Path)
    parser.add_argument("--init")
    defaults = {
        "steps": 100, "batch": 128, "seed": 0, "threads": 1, "device": "cpu", "precision": "fp32",
        "optimizer": "adam", "lr": 1e-3, "momentum": 0.0, "weight-decay": 0.0, "clip-norm": 0.0,
        "log-every": 10, "hidden": "512,512", "context": 128, "layers": 4, "width": 256, "heads": 4,
        "model": "resnet20", "key-heads": 0, "lora-rank": 0, "modes": 12,
    }  # fmt: skip
    for name, value in defaults.items():
        parser.add_argument(f"--{name}", type=type(value), default=value)
    for name in ("no-shuffle", "no-eval", "compile", "shard-model"):
        parser.add_argument(f"--{name}", action="store_true")
    return parser.parse_args()


def is_published(flags: argparse.Namespace) -> bool:
    return bool(flags.init) and Path(flags.init, "config.json").exists()


def load_task(flags: argparse.Namespace) -> tuple[nn.Module, Tensor, Tensor]:
    with h5py.File(flags.data) as file:
        if flags.kind == "gpt":
            source = file["train/tokens"]
            tokens = torch.from_numpy(source[:].astype(np.int64))
            windows = tokens.unfold(0, flags.context + 1, flags.context)
            sizes = flags.context, flags.layers, flags.width, flags.heads
            model = (
                Published(flags.init, flags.lora_rank)
                if is_published(flags)
                else Gpt(int(source.attrs["vocab_size"]), *sizes)
            )
            return model, windows[:, :-1].contiguous(), windows[:, 1:].contiguous()
        if flags.kind == "field":
            x, y = (torch.from_numpy(file[f"train/{name}"][:]) for name in "xy")
            return field_model(flags.model, x, y, flags.width, flags.layers, flags.modes), x, y
        source = file["train/x"]
        x = torch.from_numpy(source[:].astype(np.float32)) * float(
            source.attrs.get("scale_factor", 1)
        )
        y = torch.from_numpy(file["train/y"][:].astype(np.int64))
    classes = int(y.max()) + 1
    if flags.kind == "mlp":
        return Mlp([x[0].numel(), *map(int, flags.hidden.split(",")), classes]), x, y
    x = x if x.ndim == 4 else x[:, None]
    if flags.kind == "onnx":
        return tiny_vit(), x, y
    network = resnet18 if flags.model == "resnet18" else ResNet20
    return network(x.shape[1], classes).to(memory_format=torch.channels_last), x, y


def make_optimizer(flags: argparse.Namespace, model: nn.Module) -> torch.optim.Optimizer:
    kind, options = {
        "sgd": (torch.optim.SGD, {"momentum": flags.momentum, "fused": True}),
        "adagrad": (torch.optim.Adagrad, {}),
        "rmsprop": (torch.optim.RMSprop, {"momentum": flags.momentum}),
        "adam": (torch.optim.Adam, {"fused": True}),
        "adamw": (torch.optim.AdamW, {"fused": True}),
    }[flags.optimizer]
    groups = [
        {
            "params": [p for p in model.parameters() if p.ndim > 1],
            "weight_decay": flags.weight_decay,
        },
        {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0.0},
    ]
    return kind(groups, lr=flags.lr, **options)


def shard(model: nn.Module, device: str, ranks: int) -> None:
    """FSDP2, with a unit for each transformer block."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh(device, (ranks,))
    for unit in (*(m for m in model.modules() if isinstance(m, GptBlock)), model):
        fully_shard(unit, mesh=mesh)


def main() -> None:
    flags = parse_flags()
    rank, ranks = (
        int(os.environ.get(f"OMPI_COMM_WORLD_{k}", v)) for k, v in (("RANK", 0), ("SIZE", 1))
    )
    torch.set_num_threads(flags.threads)
    torch.set_flush_denormal(True)
    torch.manual_seed(flags.seed)
    flags.out.mkdir(parents=True, exist_ok=True)
    if flags.device == "cuda":
        torch.cuda.set_device(rank % torch.cuda.device_count())

    model, x, y = load_task(flags)
    if flags.init and not is_published(flags):
        with h5py.File(flags.init) as file:
            for name, value in model.state_dict().items():
                if value.is_floating_point():
                    value.copy_(torch.from_numpy(file["model"][name][:]))
    model, x, y = (item.to(flags.device) for item in (model, x, y))
    forward = model
    if ranks > 1:
        store = (flags.out / f"rendezvous-{os.getppid()}").resolve().as_uri()
        dist.init_process_group(
            "nccl" if flags.device == "cuda" else "gloo", store, rank=rank, world_size=ranks
        )
    if ranks > 1 and flags.shard_model:
        shard(model, flags.device, ranks)
    elif ranks > 1:
        forward = nn.parallel.DistributedDataParallel(
            model, gradient_as_bucket_view=True, static_graph=not flags.compile
        )
    optimizer = make_optimizer(flags, model)
    if flags.compile:
        forward = torch.compile(forward, mode="reduce-overhead" if flags.device == "cuda" else None)

    records, start, batches = [], time.perf_counter(), -(-len(x) // flags.batch)
    for step in range(1, flags.steps + 1):
        first = (step - 1) % batches * flags.batch
        inputs, targets = x[first : first + flags.batch], y[first : first + flags.batch]
        with torch.autocast(flags.device, torch.bfloat16, enabled=flags.precision == "bf16"):
            output = forward(inputs.tensor_split(ranks)[rank])
            own = targets.tensor_split(ranks)[rank]
            if flags.kind == "field":
                total, count = relative_l2_sum(output, own), targets.shape[:2].numel()
            else:
                total = F.cross_entropy(output, own.flatten(), reduction="sum")
                count = targets.numel()
        loss = total * (ranks / count)
        optimizer.zero_grad()
        loss.backward()
        if flags.clip_norm:
            nn.utils.clip_grad_norm_(model.parameters(), flags.clip_norm, foreach=True)
        optimizer.step()
        if step % flags.log_every == 0:
            mean = loss.detach() / ranks
            if ranks > 1:
                dist.all_reduce(mean)
            record = {"split": "train", "step": step, "loss": mean.item()}
            records.append(record | {"seconds": time.perf_counter() - start})

    if rank == 0:
        (flags.out / "metrics.jsonl").write_text(
            "".join(json.dumps(record) + "\n" for record in records)
        )
    if rank == 0 and not flags.shard_model:
        weights = model.trained_weights() if isinstance(model, Published) else model.state_dict()
        with h5py.File(flags.out / "latest.h5", "w") as file:
            file.attrs["step"] = flags.steps
            for name, value in weights.items():
                if value.is_floating_point():
                    file[f"model/{name}"] = value.cpu().contiguous().numpy()
    if ranks > 1:
        dist.barrier()
        os._exit(0)  # Tearing the gloo group down can deadlock on the interpreter lock.


if __name__ == "__main__":
    main()
