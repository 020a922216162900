"""Small datasets for test_mishaps.sh."""

import h5py
import numpy as np

random = np.random.default_rng(0)
labels = np.arange(6) % 2
files = {
    "rows": {"x": random.normal(size=(6, 3)), "y": labels},
    "one_class": {"x": random.normal(size=(6, 3)), "y": labels * 0},
    "channels_last": {"x": random.normal(size=(6, 8, 8, 1)), "y": labels},
    "text": {"tokens": np.arange(40) % 7},
}
for name, arrays in files.items():
    with h5py.File(f"{name}.h5", "w") as file:
        for key, values in arrays.items():
            file[f"train/{key}"] = values
