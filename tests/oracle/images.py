"""Writes a small dataset of images whose class decides how bright each channel is.

images.py OUT.h5 ROWS SIZE...    the sizes are those of one image
"""

import sys

import h5py
import numpy as np

CLASSES, TEST_ROWS = 4, 7

rows, *shape = map(int, sys.argv[2:])
random = np.random.default_rng(0)
y = random.permutation(rows + TEST_ROWS) % CLASSES
brightness = random.uniform(0, 128, size=(CLASSES, *shape[:-2], 1, 1))
x = (brightness[y] + random.uniform(0, 128, size=(len(y), *shape))).astype("u1")
with h5py.File(sys.argv[1], "w") as file:
    for split, part in (("train", slice(rows)), ("test", slice(rows, None))):
        file[f"{split}/x"], file[f"{split}/y"] = x[part], y[part].astype("u1")
        file[f"{split}/x"].attrs["scale_factor"] = 1 / 255
