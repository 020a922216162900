"""train_field's models and loss in PyTorch, with the same weight names and an FFT."""

import itertools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def spectral_convolution(x: Tensor, weight: Tensor) -> Tensor:
    """`weight` is complex [modes..., channels, outputs]. Each corner of the spectrum is a block."""
    grid, modes = x.shape[2:], weight.shape[:-2]
    axes = list(range(2, x.ndim))
    spectrum = torch.fft.rfftn(x, dim=axes)
    mixed = spectrum.new_zeros(len(x), weight.shape[-1], *spectrum.shape[2:])
    halves = [(slice(m // 2), slice(-m // 2, None)) for m in modes[:-1]]
    for corner in itertools.product(*halves, [slice(modes[-1])]):
        place = (..., *corner)
        mixed[place] = torch.einsum("bi...,...io->bo...", spectrum[place], weight[corner])
    result: Tensor = torch.fft.irfftn(mixed, s=grid, dim=axes)
    return result


class Spectral(nn.Module):
    """Its weight has the real and imaginary parts last; its state is a view in Lockstep's order."""

    def __init__(self, width: int, modes: list[int]) -> None:
        super().__init__()
        shape = [*(2 * m for m in modes[:-1]), modes[-1], width, width, 2]
        self.weight = nn.Parameter((2 * torch.rand(shape) - 1) / width)

    def forward(self, x: Tensor) -> Tensor:
        return spectral_convolution(x, torch.view_as_complex(self.weight))

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        destination[f"{prefix}weight"] = self.weight.detach().movedim(-1, -3)


class Pointwise(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        y = torch.baddbmm(self.bias[:, None], self.weight.expand(len(x), -1, -1), x.flatten(2))
        return y.view(len(x), -1, *x.shape[2:])


def gelu(x: Tensor) -> Tensor:
    return F.gelu(x, approximate="tanh")


class Fno(nn.Module):
    def __init__(
        self, inputs: int, outputs: int, width: int, layers: int, modes: list[int]
    ) -> None:
        super().__init__()
        self.lift = Pointwise(inputs + len(modes), width)
        self.layers: Any = nn.ModuleList(
            nn.ModuleDict(
                {"spectral": Spectral(width, modes), "pointwise": Pointwise(width, width)}
            )
            for _ in range(layers)
        )
        self.project, self.head = Pointwise(width, 2 * width), Pointwise(2 * width, outputs)

    def forward(self, x: Tensor) -> Tensor:
        lines = [torch.arange(n, device=x.device) / n for n in x.shape[2:]]
        positions = torch.stack(torch.meshgrid(lines, indexing="ij"))
        x = self.lift(torch.cat([x, positions.expand(len(x), *positions.shape)], 1))
        for layer in self.layers:
            x = layer["pointwise"](x) + layer["spectral"](x)
            x = x if layer is self.layers[-1] else gelu(x)
        return self.head(gelu(self.project(x)))


class UnetBlock(nn.Module):
    def __init__(self, axes: int, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        convolution = getattr(nn, f"Conv{axes}d")
        groups = max(g for g in range(1, 9) if width % g == 0 and (g == 1 or width >= 2 * g))
        self.conv0 = convolution(inputs, width, 3, stride, 1, bias=False)
        self.conv1 = convolution(width, width, 3, 1, 1, bias=False)
        self.norm0, self.norm1 = nn.GroupNorm(groups, width), nn.GroupNorm(groups, width)

    def forward(self, x: Tensor) -> Tensor:
        return gelu(self.norm1(self.conv1(gelu(self.norm0(self.conv0(x))))))


class Unet(nn.Module):
    def __init__(self, inputs: int, outputs: int, width: int, levels: int, axes: int) -> None:
        super().__init__()
        widths = [width << level for level in range(levels)]
        transposed = getattr(nn, f"ConvTranspose{axes}d")
        self.down = nn.ModuleList(
            UnetBlock(axes, a, b, 2 if level else 1)
            for level, (a, b) in enumerate(zip([inputs, *widths], widths))
        )
        self.enlarge = nn.ModuleList(transposed(2 * w, w, 2, 2) for w in widths[:-1])
        self.up = nn.ModuleList(UnetBlock(axes, 2 * w, w, 1) for w in widths[:-1])
        self.head = nn.Linear(width, outputs)

    def forward(self, x: Tensor) -> Tensor:
        kept = [x := block(x) for block in self.down]
        for level in reversed(range(len(self.up))):
            x = self.enlarge[level](x)[(..., *map(slice, kept[level].shape[2:]))]
            x = self.up[level](torch.cat([x, kept[level]], 1))
        return self.head(x.movedim(1, -1)).movedim(-1, 1)


def field_model(kind: str, x: Tensor, y: Tensor, width: int, layers: int, modes: int) -> nn.Module:
    if kind == "fno":
        kept = [min(modes, (n + 1) // 2) for n in x.shape[2:]]
        return Fno(x.shape[1], y.shape[1], width, layers, kept)
    model: Any = Unet(x.shape[1], y.shape[1], width, layers, x.ndim - 2)
    return model.to(memory_format=torch.channels_last) if x.ndim == 4 else model


def relative_l2_sum(prediction: Tensor, truth: Tensor) -> Tensor:
    """Over the rows and channels."""
    errors = torch.linalg.vector_norm((prediction - truth).flatten(2), dim=2)
    total: Tensor = (errors / torch.linalg.vector_norm(truth.flatten(2), dim=2)).sum()
    return total
