"""ONNX Runtime as the oracle of `lockstep export -o MODEL.onnx`.

onnx_export.py make                     writes datasets
onnx_export.py check MODEL:DATA...      compares MODEL.onnx on DATA.h5 with MODEL-DATA.h5
"""

import json
import sys

import h5py
import numpy as np
import onnx
import onnxruntime

TYPES = {"tensor(float)": "f4", "tensor(double)": "f8", "tensor(int64)": "i8"}


def write(name, x, y):
    with h5py.File(f"{name}.h5", "w") as file:
        file["train/x"], file["test/x"] = x[:-3], x[-3:]
        file["train/y"], file["test/y"] = y[:-3], y[-3:]


def make():
    random = np.random.default_rng(0)
    for name, shape in (("grid", (11, 4, 6, 10)), ("finer", (11, 4, 9, 14))):
        x = random.uniform(0.05, 0.95, shape).astype("f4")
        write(name, x, 5 + 3 * x[:, :2])
    for name, grid in (("line", (21,)), ("volume", (6, 9, 7))):
        x = random.normal(size=(11, 3, *grid)).astype("f4")
        write(name, x, x[:, 1:].cumsum(-1))
    x = random.uniform(size=(9, 2)).astype("f4")
    write("points", x, x[:, :1])
    x = (random.normal(size=(40, 3)) * [1, 10, 0] + [0, 5000, 7]).astype("f4")
    x[::2, 0] = np.nan
    write("gaps", x, (x[:, 1:2] * 0.01).astype("f4"))
    x = 1e9 + random.normal(size=(40, 2))
    write("large", x, x[:, :1] - 5e8)


def inputs_in(data, session):
    with h5py.File(f"{data}.h5") as file:
        if "test" not in file:
            return {p.name: file[p.name][()].astype(TYPES[p.type]) for p in session.get_inputs()}
        test = file["test"]
        if "tokens" in test:
            length = 12
            tokens = test["tokens"][: (len(test["tokens"]) - 1) // length * length]
            return {"x": tokens.reshape(-1, length).astype("i8")}
        x = test["x"][()] * test["x"].attrs.get("scale_factor", 1)
    return {"x": x.astype(TYPES[session.get_inputs()[0].type])}


def check(model, data):
    onnx.checker.check_model(f"{model}.onnx", full_check=True)
    session = onnxruntime.InferenceSession(f"{model}.onnx")
    graph = onnx.load(f"{model}.onnx", load_external_data=False).graph
    assert {t.name for t in graph.initializer} <= {i for node in graph.node for i in node.input}
    inputs, worst = inputs_in(data, session), {}
    ports = session.get_outputs()
    assert all(port.shape[0] == "batch" for port in session.get_inputs() + ports)
    with h5py.File(f"{model}-{data}.h5") as file:
        for port, found in zip(ports, session.run(None, inputs)):
            expected = file["prediction" if len(ports) == 1 else f"prediction/{port.name}"][()]
            expected = expected[: len(found)]
            assert found.shape == expected.shape, (port.name, found.shape, expected.shape)
            assert all(isinstance(a, str) or a == b for a, b in zip(port.shape, found.shape))
            worst[port.name] = np.abs(found - expected).max()
    if model in ("gpt", "lora", "llama"):  # the length is free, and no token sees a later one
        (start,) = session.run(None, {"x": inputs["x"][:1, :5]})
        worst["start"] = np.abs(start - expected[:1, :5]).max()
    single = session.run(None, {name: values[:1] for name, values in inputs.items()})
    assert all(len(values) == 1 for values in single)
    print(f"{model} on {data}: {len(ports)} outputs within {max(worst.values()):.2g}")
    assert all(error < 1e-4 for error in worst.values()), {
        n: e for n, e in worst.items() if not e < 1e-4
    }
    if model == "iris":
        names = json.loads(session.get_modelmeta().custom_metadata_map["class_names"])
        assert names == ["setosa", "versicolor", "virginica"], names


if sys.argv[1] == "make":
    make()
for pair in sys.argv[2:]:
    check(*pair.split(":"))
