"""Compares runs with the first one: their losses, and how far their tensors have moved.

same_updates.py LOSS_TOLERANCE UPDATE_TOLERANCE START FIRST OTHER...

In a deep ReLU network, one rounding can tip an activation over zero, which changes a gradient by up
to a percent or so. So updates are compared by norm, over each kind of tensor.
"""

import sys
from collections import defaultdict
from pathlib import Path

import h5py
import numpy as np
from same_runs import metrics


def losses(run):
    return [line["loss"] for line in metrics(run) if line["split"] == "train"]


def tensors_by_kind(run):
    kinds = defaultdict(list)
    with h5py.File(run / "latest.h5") as file:
        for name, tensor in sorted(file["model"].items()):
            kinds[name.split(".")[-1], tensor.ndim].append(tensor[:].astype("f8").ravel())
    return {kind: np.concatenate(tensors) for kind, tensors in kinds.items()}


loss_tolerance, update_tolerance = map(float, sys.argv[1:3])
start, first, *others = map(Path, sys.argv[3:])
initial, expected = tensors_by_kind(start), tensors_by_kind(first)
assert others and losses(first)
for other in others:
    np.testing.assert_allclose(losses(other), losses(first), loss_tolerance, err_msg=str(other))
    actual = tensors_by_kind(other)
    for kind, values in expected.items():
        error = np.linalg.norm(actual[kind] - values) / np.linalg.norm(values - initial[kind])
        assert error <= update_tolerance, (other, kind, error)
