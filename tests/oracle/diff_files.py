"""Writes a.h5, and files that each differ from it in one known way."""

import h5py
import numpy as np


def tensors():
    return {
        "model/layer.weight": np.full((3, 3000), 2, np.float32),
        "model/layer.bias": np.array([0, np.nan], np.float32),
        "model/empty": np.zeros((0, 2), np.float32),
        "optimizer/first/layer.weight": np.array([3, 4], np.float32),
        "optimizer/steps": np.int64(2**60),
    }


def write(path, changes, step=5, **storage):
    with h5py.File(path, "w") as file:
        file.attrs["step"] = step
        file["other"] = len(path)
        for name, values in (tensors() | changes).items():
            if values is not None:
                file.create_dataset(name, data=values, **(storage if values.size > 1 else {}))


def weight_with(index, value):
    weight = tensors()["model/layer.weight"]
    weight[index] = value
    return {"model/layer.weight": weight}


write("a.h5", {})
write("repacked.h5", {"model/layer.weight": np.full((3, 3000), 2, ">f4")}, 6, compression="gzip")
write("weight.h5", weight_with((2, 2999), 2.5))
write("last-bit.h5", weight_with((0, 1), np.nextafter(np.float32(2), np.float32(3))))
write("nan.h5", weight_with((1, 0), np.nan))
write("sign.h5", {"model/layer.bias": np.array([-0.0, np.nan], np.float32)})
write("moment.h5", {"optimizer/first/layer.weight": np.array([3, 5], np.float32)})
write("count.h5", {"optimizer/steps": np.int64(2**60 + 1)})
write("shape.h5", {"model/layer.weight": np.full((3000, 3), 2, np.float32)})
write("double.h5", {"model/layer.weight": np.full((3, 3000), 2, np.float64)})
write("renamed.h5", {"model/empty": None, "model/new": np.float32(1)})
write("text.h5", {"model/layer.bias": np.array([b"a", b"b"])})
with h5py.File("dataset.h5", "w") as file:
    file["train/x"] = 1
