#!/usr/bin/env python3
"""examples/train_pinn.c in PyTorch, with Adam. Under mpirun, the ranks share the points.

DistributedDataParallel does not see gradients that are taken inside the loss, and torch.compile
cannot differentiate twice. So the ranks sum one flat gradient, and --compile traces torch.func.
"""

import argparse
import json
import math
import os
import time
from pathlib import Path

import h5py
import torch
import torch.distributed as dist
from torch import Tensor, nn


class Pinn(nn.Module):
    def __init__(self, hidden: list[int]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(map(nn.Linear, [2, *hidden], [*hidden, 1]))

    def network(self, h: Tensor) -> Tensor:
        for layer in self.layers[:-1]:
            h = torch.tanh(layer(h))
        return self.layers[-1](h)

    def forward(self, points: Tensor) -> Tensor:
        x, t = points[:, :1], points[:, 1:]
        odd = self.network(points) - self.network(torch.cat([-x, t], 1))
        return t * (x.square() - 1) * odd - torch.sin(math.pi * x)


def loss_from(points: Tensor, u: Tensor, slopes: Tensor, bends: Tensor) -> Tensor:
    residual = slopes[:, 1:] + u * slopes[:, :1] - 0.01 / math.pi * bends[:, :1]
    return ((points[:, :1].square() + 0.001) * residual.square()).sum()


def eager_loss(model: Pinn, points: Tensor) -> Tensor:
    tracked = points.detach().requires_grad_()
    u = model(tracked)
    (slopes,) = torch.autograd.grad(u.sum(), tracked, create_graph=True)
    (bends,) = torch.autograd.grad(slopes[:, 0].sum(), tracked, create_graph=True)
    return loss_from(points, u, slopes, bends)


def functional_loss(model: Pinn, points: Tensor) -> Tensor:
    def first(p: Tensor) -> tuple[Tensor, Tensor]:
        u = model(p)
        return u.sum(), u

    def second(p: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        slopes, u = torch.func.grad(first, has_aux=True)(p)
        return slopes[:, 0].sum(), (u, slopes)

    bends, (u, slopes) = torch.func.grad(second, has_aux=True)(points)
    return loss_from(points, u, slopes, bends)


def training_points(count: int) -> Tensor:
    index = torch.arange(1, count + 1, dtype=torch.float64)
    s, t = index * 0.7548776662466927 % 1, index * 0.5698402909980532 % 1
    return torch.stack([s * (0.1 + 0.9 * s * s), t], 1).float()


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", required=True, type=Path)
    parser.add_argument("--init", required=True)
    parser.add_argument("--optimizer", choices=["adam"])
    parser.add_argument("--device", choices=["cpu"])
    parser.add_argument("--hidden", default="16,16,16,16")
    for name, value in {"steps": 100, "batch": 1024, "threads": 1, "log-every": 10}.items():
        parser.add_argument(f"--{name}", type=int, default=value)
    for name in ("no-eval", "compile"):
        parser.add_argument(f"--{name}", action="store_true")
    return parser.parse_args()


def main() -> None:
    flags = parse_flags()
    rank, ranks = (
        int(os.environ.get(f"OMPI_COMM_WORLD_{k}", v)) for k, v in (("RANK", 0), ("SIZE", 1))
    )
    torch.set_num_threads(flags.threads)
    torch.set_flush_denormal(True)
    flags.out.mkdir(parents=True, exist_ok=True)
    if ranks > 1:
        store = (flags.out / f"rendezvous-{os.getppid()}").resolve().as_uri()
        dist.init_process_group("gloo", store, rank=rank, world_size=ranks)

    model = Pinn([int(width) for width in flags.hidden.split(",")])
    with h5py.File(flags.init) as file:
        model.load_state_dict({k: torch.from_numpy(v[:]) for k, v in file["model"].items()})
    parameters = list(model.parameters())
    flat = torch.zeros(sum(p.numel() for p in parameters) + 1)  # the last is the loss
    for p, part in zip(parameters, flat[:-1].split([p.numel() for p in parameters])):
        p.grad = part.view_as(p)
    optimizer = torch.optim.Adam(parameters, fused=True)
    points = training_points(flags.batch).tensor_split(ranks)[rank]
    total = torch.compile(functional_loss) if flags.compile else eager_loss

    records, start = [], time.perf_counter()
    for step in range(1, flags.steps + 1):
        flat.zero_()
        loss = total(model, points) / flags.batch
        loss.backward(inputs=parameters)
        flat[-1] = loss.detach()
        if ranks > 1:
            dist.all_reduce(flat)
        optimizer.step()
        if step % flags.log_every == 0:
            seconds = time.perf_counter() - start
            records.append({"step": step, "loss": flat[-1].item(), "seconds": seconds})

    if rank == 0:
        (flags.out / "metrics.jsonl").write_text("".join(json.dumps(r) + "\n" for r in records))
    if ranks > 1:
        dist.barrier()
        os._exit(0)  # Tearing the gloo group down can deadlock on the interpreter lock.


if __name__ == "__main__":
    main()
