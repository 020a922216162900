"""Writes small ONNX files with no ONNX library, and trains one of them with NumPy.

onnx_files.py make              net.onnx, its data, and files that must be refused
onnx_files.py check RUN...      the runs' weights, and the predictions of one and of the files
"""

import struct
import sys
from pathlib import Path

import h5py
import numpy as np

RATE, BATCH, STEPS = 0.3, 8, 4
random = np.random.default_rng(0)
X, Y = random.normal(size=(9, 2, 3)).astype("f4"), np.arange(9) % 3
SHAPES = {"fc.weight": (5, 6), "fc.bias": (5,), "onnx::MatMul_7": (5, 3)}
WEIGHTS = {name: random.normal(size=shape).astype("f4") for name, shape in SHAPES.items()}
HALF = np.float32(0.5)


def varint(value):
    value &= 2**64 - 1
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def message(**fields):
    """The field with number 3 is _3. A list repeats it."""
    encoded = b""
    for name, values in fields.items():
        tag = int(name[1:]) << 3
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, int):
                encoded += varint(tag) + varint(value)
            elif isinstance(value, float):
                encoded += varint(tag | 5) + struct.pack("<f", value)
            else:
                value = value.encode() if isinstance(value, str) else value
                encoded += varint(tag | 2) + varint(len(value)) + value
    return encoded


def tensor(name, values, **external):
    head = message(_1=list(values.shape), _2=1 if values.dtype == "f4" else 7, _8=name)
    entries = [message(_1=key, _2=value) for key, value in external.items()]
    return head + (message(_13=entries, _14=1) if external else message(_9=values.tobytes()))


def node(op, inputs, output, **integers):
    attributes = [message(_1=name, _3=value, _20=2) for name, value in integers.items()]
    return message(_1=inputs.split(), _2=output, _4=op, _5=attributes)


def port(name, *sizes):
    axes = [message(_2=size) if isinstance(size, str) else message(_1=size) for size in sizes]
    return message(_1=name, _2=message(_1=message(_1=1, _2=message(_1=axes))))


def noted_identity(origin):
    """From z to h, as PyTorch's newer exporter writes it."""
    note = message(_1="pkg.torch.onnx.class_hierarchy", _2=f"['{origin}']")
    return node("Identity", "z", "h") + message(_9=note)


def model(
    location="net.data", extra=(), rows="batch", opset=17, activation=None, factor=HALF, listed=None
):
    """With `listed`, it is from PyTorch, whose list has those parameters beside the usual ones."""
    nodes = [
        node("Shape", "image", "rows", end=1),
        node("Concat", "rows rest", "flat", axis=0),
        node("Reshape", "image flat", "x"),
        node("Gemm", "x fc.weight fc.bias", "z", transB=1),
        activation or node("Relu", "z", "h"),
        node("Mul", "h val_3", "half"),
        node("MatMul", "half onnx::MatMul_7", "scores"),
        *extra,
    ]
    arrays = [tensor(name, values) for name, values in WEIGHTS.items() if name != "fc.weight"]
    arrays += [tensor("fc.weight", WEIGHTS["fc.weight"], location=location, offset="8")]
    arrays += [tensor("rest", np.array([-1])), tensor("val_3", np.array(factor))]
    graph = message(_1=nodes, _5=arrays, _11=port("image", rows, 2, 3), _12=port("scores", rows, 3))
    if listed is None:
        return message(_1=8, _7=graph, _8=message(_2=opset))
    lines = "".join(f"p: PARAMETER target='{name}'\n" for name in [*WEIGHTS, *listed])
    graph += message(_16=message(_1="pkg.torch.export.ExportedProgram.graph_signature", _2=lines))
    return message(_1=8, _2="pytorch", _7=graph, _8=message(_2=opset))


def make():
    with h5py.File("data.h5", "w") as file:
        file["train/x"], file["train/y"] = X, Y
    with h5py.File("columns.h5", "w") as file:
        file["u"], file["v"], file["w"] = X[:, 0].T
        file["u"][2] = np.nan
    Path("bad").mkdir()
    Path("net.data").write_bytes(bytes(8) + WEIGHTS["fc.weight"].tobytes())
    Path("bad/net.data").write_bytes(Path("net.data").read_bytes())
    Path("bad/short.data").write_bytes(bytes(100))
    Path("bad/link.data").symlink_to("../net.data")
    deep = b""
    for _ in range(40):
        deep = message(_1=message(_4="If", _5=message(_6=deep)))
    files = {
        "net": model(),
        "single": model(rows=1),
        "renamed": model(opset=18).replace(b"half", b"demi").replace(b"val_3", b"val_4"),
        "tanh": model(activation=node("Tanh", "z", "h")),
        "third": model(factor=np.float32(1 / 3)),
        "detached": model(activation=noted_identity("aten.detach.default"), listed=[]),
        "eval": model(activation=noted_identity("torch.nn.modules.dropout.Dropout"), listed=[]),
        "folded": model(listed=["norm.running_mean"]),
        "dropout": model(activation=node("Dropout", "z", "h")),
        "linear": model(activation=node("Identity", "z", "h")),
        "bad/operators": model(extra=[node(op, "x", op) for op in ("Loop", "TopK", "Loop")]),
        "bad/attribute": model(extra=[node("Add", "x x", "sum", broadcast=1)]),
        "bad/order": model(extra=[node("Neg", "later", "later")]),
        "bad/opset": model(opset=99),
        "bad/fixed": model(rows=2),
        "bad/parent": model("../net.data"),
        "bad/absolute": model(str(Path("net.data").resolve())),
        "bad/link": model("link.data"),
        "bad/short": model("short.data"),
        "bad/cut": model()[:-20],
        "bad/deep": message(_7=deep),
    }
    for name, contents in files.items():
        Path(f"{name}.onnx").write_bytes(contents)


def forward(w, x):
    hidden = np.maximum(x.reshape(len(x), -1) @ w["fc.weight"].T + w["fc.bias"], 0) * HALF
    return hidden, hidden @ w["onnx::MatMul_7"]


def trained():
    w = {name: values.astype("f8") for name, values in WEIGHTS.items()}
    for step in range(STEPS):
        rows = slice(step % 2 * BATCH, (step % 2 + 1) * BATCH)
        x, y = X[rows].reshape(-1, 6), Y[rows]
        hidden, scores = forward(w, x)
        error = (np.exp(scores) / np.exp(scores).sum(1, keepdims=True) - np.eye(3)[y]) / len(y)
        below = error @ w["onnx::MatMul_7"].T * HALF * (hidden > 0)
        for name, gradient in zip(w, (below.T @ x, below.sum(0), hidden.T @ error)):
            w[name] -= RATE * gradient
    return w


def check(*runs):
    w = trained()
    for run in runs:
        with h5py.File(f"{run}/latest.h5") as file:
            assert set(file["model"]) == set(w)
            for name, values in w.items():
                tolerance = 1e-7 if run == "double" else 1e-5
                np.testing.assert_allclose(file["model"][name], values, atol=tolerance)
    for name in "net", "single":
        with h5py.File(f"{name}.h5") as file:
            np.testing.assert_allclose(file["prediction"], forward(WEIGHTS, X)[1], atol=1e-5)
    with h5py.File("detached/latest.h5") as file:
        for name, values in WEIGHTS.items():
            assert np.array_equal(file["model"][name], values) == name.startswith("fc."), name
    with h5py.File("run.h5") as file:
        np.testing.assert_allclose(file["prediction"], forward(w, X)[1], atol=1e-4)
        np.testing.assert_array_equal(file["label"], forward(w, X)[1].argmax(1))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
