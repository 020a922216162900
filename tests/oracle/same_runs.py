"""Compares runs' folders with the first one: their metrics, and their latest checkpoints' arrays.

same_runs.py TOLERANCE FIRST OTHER...

A tolerance of 0 asks for the same bits. What the first run lacks, as PyTorch's does, is skipped.
"""

import json
import math
import sys
from pathlib import Path

import h5py
import numpy as np


def metrics(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def compare_metrics(first, other, tolerance):
    expected_lines = metrics(first)
    splits = {line["split"] for line in expected_lines}
    lines = [line for line in metrics(other) if line["split"] in splits]
    assert len(lines) == len(expected_lines) > 0, (other, len(lines), len(expected_lines))
    for line, expected in zip(lines, expected_lines):
        for key in (key for key in expected if "second" not in key):
            same = line[key] == expected[key] or (
                isinstance(expected[key], float)
                and math.isclose(line[key], expected[key], rel_tol=tolerance, abs_tol=tolerance)
            )
            assert same, (other, key, line, expected)


def compare_arrays(first, other, tolerance):
    with h5py.File(first / "latest.h5") as expected, h5py.File(other / "latest.h5") as file:
        assert file.attrs["step"] == expected.attrs["step"], other
        names = []
        expected.visit(names.append)
        names = [n for n in names if "/" in n and isinstance(expected[n], h5py.Dataset)]
        assert names
        for name in names:
            a, b = file[name][()], expected[name][()]
            if tolerance == 0:
                assert a.tobytes() == b.tobytes(), (other, name)
            else:
                np.testing.assert_allclose(a, b, tolerance, tolerance, err_msg=f"{other} {name}")


if __name__ == "__main__":
    tolerance, (first, *others) = float(sys.argv[1]), map(Path, sys.argv[2:])
    assert others
    for other in others:
        compare_metrics(first, other, tolerance)
        compare_arrays(first, other, tolerance)
