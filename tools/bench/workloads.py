"""What is benchmarked: models, their seeded data, and the arithmetic in a step."""

from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np


@dataclass(frozen=True)
class Workload:
    title: str
    kind: str  # train_KIND
    data: str  # a key of IMAGES, TEXTS or FIELDS; empty if the trainer makes its own
    flags: str  # for both frameworks
    steps: int
    flops: float  # of a step's products; 0 where the share of peak means nothing
    pytorch_steps: int = 0  # fewer, where it would take much longer
    published: bool = False  # it starts from SmolLM2, which is run in one process alone
    peer: str = ""  # the PyTorch script, if not torch_trainer.py


def mlp_flops(widths: list[int], batch: int) -> float:
    """Forward and two gradients for each layer, but no gradient for the first one's input."""
    products = [a * b for a, b in zip(widths, widths[1:])]
    return 2.0 * batch * (3 * sum(products) - products[0])


def resnet20_flops(side: int, batch: int) -> float:
    stem, total = side * side * 9 * 16, 64 * 10
    for stage, channels in enumerate((16, 32, 64)):
        pixels = (side >> stage) ** 2
        total += 6 * pixels * 9 * channels * channels
        if stage > 0:  # the first convolution takes half the channels, as does the shortcut
            total -= pixels * (9 - 1) * channels * channels // 2
    return 2.0 * batch * (3 * total + 2 * stem)


def gpt_flops(vocab: int, context: int, layers: int, width: int, batch: int) -> float:
    """Causal attention counts as half of the full square."""
    per_token = layers * (12 * width * width + context * width) + vocab * width
    return 6.0 * batch * context * per_token


def vit_flops(tokens: int, layers: int, width: int, batch: int) -> float:
    return 6.0 * batch * tokens * layers * width * (12 * width + 2 * tokens)


def llama_flops(
    vocab: int, context: int, layers: int, width: int, keys: int, hidden: int, batch: int
) -> float:
    block = width * (2 * width + 2 * keys + 3 * hidden + context)
    return 6.0 * batch * context * (layers * block + vocab * width)


ADAM = "--optimizer adam --clip-norm 1"
SGD = "--optimizer sgd --lr 0.02 --momentum 0.9 --weight-decay 0.0005"
ADAMW = "--optimizer adamw --lr 0.0003 --weight-decay 0.1 --clip-norm 1"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M"
FIELD = "--width 32 --layers 4 --batch 16 --optimizer adam --lr 0.002"
GPT2 = "--context 1024 --layers 12 --width 768 --heads 12 --batch 16 --precision bf16"

# fmt: off
CPU_WORKLOADS = {
    "mlp64": Workload("MLP 64,64, batch 32", "mlp", "images", f"--hidden 64,64 --batch 32 {ADAM}",
                      10000, mlp_flops([784, 64, 64, 10], 32), pytorch_steps=1000),
    "mlp512": Workload("MLP 512,512, batch 128", "mlp", "images", f"--batch 128 {ADAM}",
                       1000, mlp_flops([784, 512, 512, 10], 128), pytorch_steps=400),
    "pinn": Workload("Burgers PINN 16,16,16,16, 1024 points", "pinn", "", "--optimizer adam",
                     1000, 0, pytorch_steps=200, peer="torch_pinn.py"),
    "resnet": Workload("ResNet-20, batch 128", "resnet", "images", f"--batch 128 {SGD}",
                       30, resnet20_flops(28, 128)),
    "fno": Workload("FNO, 64x64, batch 16", "field", "flows", f"--model fno --modes 12 {FIELD}",
                    20, 0),
    "unet": Workload("U-Net, 64x64, batch 16", "field", "flows", f"--model unet {FIELD}", 10, 0),
    "gpt": Workload("GPT, batch 16", "gpt", "bytes", f"--batch 16 {ADAMW}",
                    20, gpt_flops(256, 128, 4, 256, 16)),
    "vit": Workload("Vision transformer from ONNX, batch 64", "onnx", "images",
                    f"--batch 64 {ADAMW}", 10, vit_flops(50, 6, 192, 64)),
    "gpt-bf16": Workload("GPT, batch 16, bf16", "gpt", "bytes",
                         f"--batch 16 --precision bf16 {ADAMW}", 20, 0),
    "llama": Workload("Llama, batch 16", "gpt", "bytes",
                      f"--model llama --key-heads 2 --batch 16 {ADAMW}",
                      20, llama_flops(256, 128, 4, 256, 128, 704, 16)),
    "smollm2": Workload("SmolLM2-135M, 2 x 256 tokens", "gpt", "smollm2",
                        f"--context 256 --batch 2 {ADAMW}",
                        4, llama_flops(49152, 256, 30, 576, 192, 1536, 2), published=True),
    "smollm2-lora": Workload("SmolLM2-135M, LoRA of rank 8, 2 x 256 tokens", "gpt", "smollm2",
                             f"--context 256 --batch 2 --lora-rank 8 {ADAMW}", 4, 0,
                             published=True),
}
SHARDED_GPT = Workload("GPT of 100 million parameters, batch 4", "gpt", "bytes",
                       f"--layers 14 --width 768 --heads 12 --context 64 --batch 4 {ADAMW}", 4, 0)
GPU_WORKLOADS = {
    "mlp512": Workload("MLP 512,512, batch 128", "mlp", "images", f"--batch 128 {ADAM}", 400, 0),
    "resnet18": Workload("ResNet-18, 224x224, batch 128, bf16", "resnet", "photos",
                         f"--model resnet18 --batch 128 --precision bf16 {SGD}", 40, 0),
    "gpt2": Workload("GPT-2 124M, batch 16, bf16", "gpt", "tokens", f"{GPT2} {ADAMW}", 20, 0),
    "smollm2": Workload("SmolLM2-135M, 16 x 1024 tokens, bf16", "gpt", "smollm2",
                        f"--context 1024 --batch 16 --precision bf16 {ADAMW}", 20, 0,
                        published=True),
}
# fmt: on


def write_images(file: h5py.File, rows: int, shape: tuple[int, ...], classes: int) -> None:
    """Each class has a faint pattern and a brightness, so that all models learn within seconds."""
    random = np.random.default_rng(0)
    labels = (random.permutation(rows) % classes).astype("u2")
    patterns = random.integers(0, 24, (classes, *shape), "u1")
    patterns += (np.arange(classes) % 10 * 8).astype("u1").reshape(-1, *[1] * len(shape))
    file["train/x"] = patterns[labels] + random.integers(0, 160, (rows, *shape), "u1")
    file["train/x"].attrs["scale_factor"] = 1 / 255
    file["train/y"] = labels


def write_tokens(file: h5py.File, count: int, vocab: int) -> None:
    """A random walk over the vocabulary."""
    strides = np.random.default_rng(0).integers(1, 9, count + 1)
    file["train/tokens"] = (strides.cumsum() % vocab).astype("u2")
    file["train/tokens"].attrs["vocab_size"] = vocab


def write_fields(file: h5py.File, rows: int, history: int, side: int) -> None:
    """Smooth random fields that drift and spread: some steps, and the one after them."""
    k = np.fft.fftfreq(side, 1 / side)
    squared = k[:, None] ** 2 + k**2
    start = np.fft.fft2(np.random.default_rng(0).normal(size=(rows, 1, side, side))) / (9 + squared)
    change = np.exp(-0.1j * k - 0.005 * squared) ** np.arange(history + 1)[:, None, None]
    steps = np.fft.ifft2(start * change).real
    steps = (steps / steps.std()).astype("f4")
    file["train/x"], file["train/y"] = steps[:, :history], steps[:, history:]


FIELDS = {"flows": (320, 4, 64)}
IMAGES = {"images": (60032, (28, 28), 10), "photos": (1024, (3, 224, 224), 1000)}
TEXTS = {"bytes": (1 << 20, 256), "tokens": (1 << 20, 50257), "smollm2": (1 << 20, 49152)}


def dataset(name: str, folder: Path) -> Path:
    path = folder / f"{name}.h5"
    if not path.exists():
        with h5py.File(path, "w") as file:
            if name in IMAGES:
                write_images(file, *IMAGES[name])
            elif name in FIELDS:
                write_fields(file, *FIELDS[name])
            else:
                write_tokens(file, *TEXTS[name])
    return path
