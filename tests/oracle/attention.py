"""attention.py TIER...: compares the calls that tests/programs/attend.c wrote to this folder with
PyTorch's scaled_dot_product_attention, values and gradients. Each TIER, such as cuda-products,
must be among them."""

import collections
import math
import pathlib
import sys

import numpy as np
import torch
from torch.nn.functional import scaled_dot_product_attention


def visible_pairs(call, causal):
    """[batch, 1, queries, keys]"""
    batch, queries = call["q"].shape[:2]
    keys = call["k"].shape[1]
    key = torch.arange(keys)
    position = call.get("offset", torch.zeros(batch)).long()[:, None] + torch.arange(queries)
    visible = torch.ones(batch, queries, keys, dtype=torch.bool)
    if causal:
        visible &= key <= position[..., None]
    if "lengths" in call:
        visible &= key < call["lengths"][:, None, None]
    if "documents" in call:
        runs = (call["documents"].diff(prepend=call["documents"][:, :1]) != 0).cumsum(1)
        own = runs.gather(1, position.clamp(max=keys - 1))
        visible &= (own[..., None] == runs[:, None]) & (position < keys)[..., None]
    return visible[:, None]


def attend(call, causal, scale):
    q, k, v = (call[name].transpose(1, 2) for name in "qkv")
    mask = torch.where(visible_pairs(call, causal), call.get("mask", q.new_zeros(())), -math.inf)
    options = {"attn_mask": mask, "scale": scale or None, "enable_gqa": True}
    if "kept" not in call:
        return scaled_dot_product_attention(q, k, v, **options).transpose(1, 2)
    # PyTorch cannot be told what to drop, but an identity for the values gives its weights.
    identity = torch.eye(k.shape[2], dtype=q.dtype).expand(*k.shape[:2], -1, -1)
    weights = scaled_dot_product_attention(q, k, identity, **options) * call["kept"]
    return (weights @ v.repeat_interleave(q.shape[1] // v.shape[1], 1)).transpose(1, 2)


def check(stem):
    files = pathlib.Path().glob(f"{stem}.*.npy")
    call = {path.name.split(".")[1]: torch.from_numpy(np.load(path)) for path in files}
    causal, scale, tolerance = call["settings"].tolist()
    learnt = [name for name in ("q", "k", "v", "mask") if f"d{name}" in call]
    for name in learnt:
        call[name].requires_grad_()
    out = attend(call, causal, scale)
    out.backward(call["dout"])
    expected = {"out": out.detach()} | {f"d{name}": call[name].grad for name in learnt}
    for name, values in expected.items():
        np.testing.assert_allclose(
            call[name], values, tolerance, tolerance, equal_nan=False, err_msg=f"{name} of {stem}"
        )


def main():
    torch.set_num_threads(1)
    checked = collections.Counter()
    for path in sorted(pathlib.Path().glob("*.settings.npy")):
        stem = path.name.split(".")[0]
        check(stem)
        device, _, tier = stem.split("-")
        checked[f"{device}-{tier}"] += 1
    print(dict(checked))
    missing = [tier for tier in sys.argv[1:] if not checked[tier]]
    assert not missing, f"no call took {missing}"


main()
