"""The published ResNet-18 of timm, in PyTorch.

resnet18_logits.py make    fetches weights.safetensors, and writes images.h5 with PyTorch's logits
resnet18_logits.py check   compares prediction.h5 with them
"""

import shutil
import sys

import h5py
import numpy as np


def make():
    import torch
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file
    from torchvision.models import resnet18

    weights = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    model = resnet18().eval()
    model.load_state_dict(load_file(shutil.copy(weights, "weights.safetensors")))
    torch.manual_seed(0)
    blobs = torch.nn.functional.interpolate(torch.randn(6, 3, 9, 9), size=224, mode="bicubic")
    x = blobs + 0.2 * torch.randn_like(blobs)
    with h5py.File("images.h5", "w") as file, torch.no_grad():
        for split in ("train", "test"):
            file[f"{split}/x"], file[f"{split}/y"] = x.numpy(), np.arange(len(x))
        file["logits"] = model(x).numpy()


def check():
    with h5py.File("images.h5") as expected, h5py.File("prediction.h5") as file:
        ours, theirs = file["prediction"][:], expected["logits"][:]
    assert ours.shape == theirs.shape
    error = np.abs(ours - theirs).max()
    print(f"logits from {theirs.min():.1f} to {theirs.max():.1f} differ by at most {error:.1e}")
    assert error < 1e-3


{"make": make, "check": check}[sys.argv[1]]()
