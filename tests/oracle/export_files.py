"""For lockstep export: `write` makes checkpoints, and the other commands check the results."""

import json
import pathlib
import sys

import h5py
import numpy as np

WIDTH, HEADS, TOKENS = 8, 2, [3, 1, 4, 1, 5]


def gpt2_weights():
    layers = {"ln_f": (WIDTH,)}
    for block in ("h.0", "h.1"):
        layers |= {
            f"{block}.ln_1": (WIDTH,),
            f"{block}.attn.c_attn": (3 * WIDTH, WIDTH),
            f"{block}.attn.c_proj": (WIDTH, WIDTH),
            f"{block}.ln_2": (WIDTH,),
            f"{block}.mlp.c_fc": (4 * WIDTH, WIDTH),
            f"{block}.mlp.c_proj": (WIDTH, 4 * WIDTH),
        }
    shapes = {"wte.weight": (11, WIDTH), "wpe.weight": (len(TOKENS), WIDTH)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    random = np.random.default_rng(0)
    return {name: random.normal(0, 0.5, shape).astype("f4") for name, shape in shapes.items()}


def write_checkpoint(path, weights, **attributes):
    with h5py.File(path, "w") as file:
        file.attrs.update(attributes)
        file["optimizer/steps"] = np.float32(1)
        for name, values in weights.items():
            file[f"model/{name}"] = values


def write():
    weights = gpt2_weights()
    write_checkpoint("gpt.h5", weights, settings=f"overheads=7\nheads={HEADS}\ninit=start\n")
    write_checkpoint("bare.h5", weights)
    write_checkpoint("edited.h5", weights, format_version=1, checksum=1)
    write_checkpoint("mlp.h5", {"w": np.ones((2, 3))}, settings="standardize=on\n")
    del weights["h.1.ln_2.bias"]
    write_checkpoint("partial.h5", weights, settings=f"heads={HEADS}")


def assert_weights(found):
    expected = gpt2_weights()
    assert found.keys() == expected.keys()
    assert all(np.array_equal(found[name], expected[name]) for name in expected)


def plain():
    data = pathlib.Path("gpt.safetensors").read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    del header["__metadata__"]
    found = {}
    for name, entry in header.items():
        values = data[start:][slice(*entry["data_offsets"])]
        found[name] = np.frombuffer(values, "<f4").reshape(entry["shape"])
    assert_weights(found)
    assert json.loads(pathlib.Path("folder/config.json").read_text())["n_head"] == HEADS


def reference_logits():
    weights = gpt2_weights()

    def linear(name, x):
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def norm(name, x):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    x = (weights["wte.weight"][TOKENS] + weights["wpe.weight"]).astype("f8")
    for block in ("h.0", "h.1"):
        packed = linear(f"{block}.attn.c_attn", norm(f"{block}.ln_1", x))
        q, k, v = packed.reshape(len(x), 3, HEADS, -1).transpose(1, 2, 0, 3)
        scores = np.tril(np.exp(q @ k.swapaxes(1, 2) / np.sqrt(WIDTH / HEADS)))
        mixed = (scores / scores.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(x.shape)
        x = x + linear(f"{block}.attn.c_proj", mixed)
        h = linear(f"{block}.mlp.c_fc", norm(f"{block}.ln_2", x))
        h = h / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3)))
        x = x + linear(f"{block}.mlp.c_proj", h)
    return norm("ln_f", x) @ weights["wte.weight"].T


def libraries():
    import safetensors.numpy
    import torch
    import transformers

    assert_weights(safetensors.numpy.load_file("gpt.safetensors"))
    safetensors.numpy.save_file(gpt2_weights(), "theirs.safetensors")
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        "folder", output_loading_info=True, local_files_only=True
    )
    assert not any(report.values()), report
    assert model.lm_head.weight is model.transformer.wte.weight
    logits = model(torch.tensor([TOKENS])).logits[0].detach().numpy()
    np.testing.assert_allclose(logits, reference_logits(), atol=1e-4)


def same(first, second):
    with h5py.File(first) as a, h5py.File(second) as b:
        np.testing.assert_allclose(b["prediction"], a["prediction"], atol=1e-5)


{"write": write, "plain": plain, "libraries": libraries, "same": same}[sys.argv[1]](*sys.argv[2:])
