"""Runs ONNX's own node tests on the library, and checks the counts in docs/onnx.md.

onnx_nodes.py DEVICE [PATTERN]

Every test whose operators are all listed must pass, but for those that need an element type that
Lockstep lacks, or NumPy's random numbers.
"""

import ctypes as C
import os
import re
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

SOURCE = Path(os.environ["LOCKSTEP_SOURCE"])
TESTS = Path(onnx.__file__).parent / "backend/test/data/node"
DTYPES = "int8 uint8 int16 uint16 int32 uint32 int64 uint64 float32 float64 - bfloat16 float16"
TYPES = {*range(1, 8), *range(9, 14), TensorProto.BFLOAT16}
RANDOM = re.compile("training_dropout(_default)?(_mask)?$")


class Shape(C.Structure):
    _fields_ = [("ndim", C.c_int), ("size", C.c_int64 * 8)]


library = C.CDLL(f"{os.environ['LOCKSTEP_BUILD']}/lib/liblockstep.so")


def call(name, result, *arguments):
    function = getattr(library, f"lk_{name}")
    function.restype = result
    value = function(*arguments)
    return C.c_void_p(value) if result is C.c_void_p else value


def check(good):
    if not good:
        raise RuntimeError(call("error", C.c_char_p).decode())


def dtype_number(dtype):
    return DTYPES.split().index("uint8" if dtype.name == "bool" else dtype.name)


def run(path, inputs, expected):
    graph = call("onnx_load", C.c_void_p, bytes(path), None)
    check(graph.value)
    given, results = (C.c_void_p * 64)(), (C.c_void_p * 64)()
    for i, x in enumerate(inputs):
        shape = Shape(x.ndim, (C.c_int64 * 8)(*x.shape))
        given[i] = call("from_data", C.c_void_p, shape, dtype_number(x.dtype), x.tobytes())
    check(call("onnx_forward", C.c_int, graph, given, results) == 0)
    for result, wanted in zip(map(C.c_void_p, results), expected):
        shape, number = call("shape_of", Shape, result), dtype_number(wanted.dtype)
        assert call("dtype_of", C.c_int, result) == number, "another dtype"
        actual = np.empty(shape.size[: shape.ndim], wanted.dtype)
        check(call("read", C.c_int, result, number, C.c_void_p(actual.ctypes.data)) == 0)
        assert actual.shape == wanted.shape, (actual.shape, wanted.shape)
        if wanted.dtype.kind in "biu":
            np.testing.assert_array_equal(actual, wanted)
        else:  # the tolerances of ONNX's own runner
            tolerance = 2**-6 if wanted.dtype.name == "bfloat16" else 1e-3
            np.testing.assert_allclose(actual.astype("f8"), wanted.astype("f8"), tolerance, 1e-7)
    call("onnx_free", None, graph)


def arrays(folder, kind):
    files = sorted(folder.glob(f"{kind}_*.pb"), key=lambda path: int(path.stem.split("_")[1]))
    return [numpy_helper.to_array(onnx.load_tensor(path)) for path in files]


def verdict(test, listed, passed):
    graph = onnx.load(test / "model.onnx").graph
    operators = {f"{node.domain}{node.op_type}" for node in graph.node}
    if not operators <= listed:
        return "operator"
    if any(port.type.tensor_type.elem_type not in TYPES for port in [*graph.input, *graph.output]):
        return "type"
    if RANDOM.search(test.name):
        return "random"
    try:
        for data in test.glob("test_data_set_*"):
            run(test / "model.onnx", arrays(data, "input"), arrays(data, "output"))
    except (RuntimeError, AssertionError) as error:
        print(test.name, " ".join(str(error).replace(str(test), "").split())[:260])
        return "failed"
    passed |= operators
    return "passed"


def main(device, pattern=""):
    check(call("use_device", C.c_int, call("device_open", C.c_void_p, device.encode(), 0)) == 0)
    table = (SOURCE / "src/onnx/operators.def").read_text()
    listed = set(re.findall(r"^(?:OPERATOR|UNARY|BINARY|REDUCTION)\((\w+)", table, re.M))
    passed = set()
    tests = [test for test in sorted(TESTS.iterdir()) if re.search(pattern, test.name)]
    counts = Counter(verdict(test, listed, passed) for test in tests)
    print(f"onnx {onnx.__version__}, {len(listed)} operators, {len(tests)} tests: {dict(counts)}")
    assert counts["passed"] and not counts["failed"]
    if pattern:
        return
    assert listed - passed == {"SequenceAt", "SplitToSequence"}, listed - passed
    manual = (SOURCE / "docs/onnx.md").read_text()
    rows = manual.split("## Operators")[1].split("\n## ")[0]
    cells = " ".join(row.split("|")[2] for row in rows.splitlines() if row.startswith("| "))
    assert set(re.findall(r"\b[A-Z]\w+", cells)) == listed
    if f"ONNX {onnx.__version__.rsplit('.', 1)[0]}" in manual:
        assert f"{counts['passed']:,} of the {len(tests):,}" in manual


main(*sys.argv[1:])
