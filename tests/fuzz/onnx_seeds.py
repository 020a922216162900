"""Writes ONNX's node tests to a folder, with all inputs but the first as initializers."""

import sys
from pathlib import Path

import onnx

for test in (Path(onnx.__file__).parent / "backend/test/data/node").iterdir():
    model = onnx.load(test / "model.onnx")
    for index, port in enumerate(model.graph.input):
        if index > 0 and port.type.HasField("tensor_type"):
            values = onnx.load_tensor(test / f"test_data_set_0/input_{index}.pb")
            values.name = port.name
            model.graph.initializer.append(values)
    if model.ByteSize() < 4096:
        Path(sys.argv[1], test.name).write_bytes(model.SerializeToString())
