"""Files and checks for the tests of stopping and resuming.

survival.py make                     writes rows.h5, and its variants
survival.py seen FIRST OTHER...      checks the rows and masks in folders of seen.RANK files
survival.py same-model A B           the two checkpoints hold the same finite bits
survival.py set FILE NAME INTEGER    changes a root attribute
survival.py nudge FILE DATASET       changes its last element
survival.py checksum FILE            /checksum is what docs/checkpoints.md says
survival.py view FILE COMMAND...     runs COMMAND while FILE is open, and locked, in h5py
survival.py flips RUN N COMMAND...   runs COMMAND --out COPY on N copies of RUN with a flipped bit
"""

import ctypes
import random
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np

ROWS, TEST_ROWS, INPUTS, CLASSES, STEPS_PER_EPOCH = 75, 200, 6, 3, 5


def make():
    generator = np.random.default_rng(6)
    x = generator.normal(size=(ROWS + TEST_ROWS, INPUTS)).astype("f4")
    y = (x @ generator.normal(size=(INPUTS, CLASSES))).argmax(1).astype("u1")
    edited = x.copy()
    edited[40, 3] += 1
    wrong = np.concatenate([y[:ROWS], (y[ROWS:] + 1) % CLASSES])
    variants = {
        "rows": (x, y, ROWS),
        "fewer": (x, y, ROWS - 1),
        "edited": (edited, y, ROWS),
        "misleading": (x, wrong, ROWS),  # the more it learns, the worse its test loss
    }
    for name, (inputs, labels, rows) in variants.items():
        with h5py.File(f"{name}.h5", "w") as file:
            file["train/x"], file["test/x"] = inputs[:rows], inputs[ROWS:]
            file["train/y"], file["test/y"] = labels[:rows], labels[ROWS:]
    with h5py.File("packed.h5", "w") as file:  # cannot be mapped, so it may be streamed
        file.create_dataset("train/x", data=x[:ROWS], chunks=(1, INPUTS), compression="gzip")
        file["train/y"] = y[:ROWS]


def read_seen(folder):
    """For each step, its rows with their masks, in the order of the ranks."""
    steps, weights = {}, {}
    for path in sorted(Path(folder).glob("seen.*")):
        for step, row, mask, weight in map(str.split, path.read_text().splitlines()):
            steps.setdefault(int(step), []).append((float.fromhex(row), mask))
            assert weights.setdefault(step, weight) == weight, f"ranks differ at step {step}"
    return steps


def seen(first, *others):
    steps = read_seen(first)
    masks = [mask for rows in steps.values() for _, mask in rows]
    assert len(set(masks)) == len(masks) > 0, "two rows got one mask"
    with h5py.File("rows.h5") as file:
        every_row = sorted(file["train/x"][:, 0])
    for start in range(1, max(steps), STEPS_PER_EPOCH):
        epoch = [row for step in range(start, start + STEPS_PER_EPOCH) for row, _ in steps[step]]
        assert sorted(epoch) == every_row, f"the epoch from step {start} is not each row once"
    for other in others:
        assert read_seen(other) == steps, other


def contents(path):
    with h5py.File(path) as file:
        names = []
        file.visit(names.append)
        return {n: file[n][()] for n in names if isinstance(file[n], h5py.Dataset)}


def same_model(first, second):
    a, b = contents(first), contents(second)
    assert a.keys() == b.keys() and "model/norm.running_var" in a
    for name in a:
        assert np.isfinite(a[name]).all() and a[name].tobytes() == b[name].tobytes(), name


def set_attribute(path, name, value):
    with h5py.File(path, "r+") as file:
        file.attrs.modify(name, int(value))


def nudge(path, name):
    with h5py.File(path, "r+") as file:
        file[name][(-1,) * file[name].ndim] += 1


def checksum(path):
    xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits_withSeed
    xxh3.argtypes = [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64]
    xxh3.restype = ctypes.c_uint64
    arrays, total, u64 = contents(path), 0, np.uint64
    stored = int(arrays.pop("checksum"))
    for name, array in arrays.items():
        shape = np.array(array.shape, "i8").tobytes()
        seed = xxh3(shape, len(shape), xxh3(name.encode(), len(name.encode()), 0))
        x = array.ravel().view(f"u{array.itemsize}").astype(u64)
        x ^= np.arange(x.size, dtype=u64) * u64(0x9E3779B97F4A7C15) + u64(seed)
        for factor in 0xBF58476D1CE4E5B9, 0x94D049BB133111EB:
            x *= u64(factor)
            x ^= x >> u64(32)
        total += seed + int(x.sum())
    assert (total - stored) % 2**64 == 0


def view(path, *command):
    with h5py.File(path) as file:
        step = file.attrs["step"]
        subprocess.run(command, check=True)
        assert file.attrs["step"] == step and np.isfinite(file["model/head.weight"][:]).all()


def flips(run, count, *command):
    """A flip is either noticed, or fell in padding: both end in the undamaged run's bits."""
    newest = (Path(run) / "latest.h5").resolve()
    original = newest.read_bytes()

    def continue_with(data):
        shutil.rmtree("copy", ignore_errors=True)
        shutil.copytree(run, "copy", symlinks=True)
        Path("copy", newest.name).write_bytes(data)
        result = subprocess.run([*command, "--out", "copy"], capture_output=True, timeout=240)
        assert result.returncode == 0, result
        noticed = b"trying the checkpoint before it" in result.stderr
        assert noticed == Path("copy", f"{newest.name}.damaged").exists(), result
        with h5py.File("copy/latest.h5") as file:
            return noticed, (file.attrs["checksum"], file["checksum"][()])

    with h5py.File(newest) as file:
        steps = file["optimizer/steps/head.weight"]  # lies in its header, after its size of 8
        header = h5py.h5o.get_info(steps.id).addr
        counter = original.index(b"\x08\x00" + steps[()].tobytes(), header) + 2
        weights = file["model/head.weight"].id.get_offset()
        total = file["checksum"].id.get_offset()
    # Most of a small file is padding, so flips are drawn from the bytes that are not 0.
    generator = random.Random(19)
    places = generator.sample([i for i, byte in enumerate(original) if byte], int(count))
    _, expected = continue_with(original)
    for place in [weights, counter, total, original.index(b"lr=0.01"), *places]:
        damaged = bytearray(original)
        damaged[place] ^= 1 << generator.randrange(8)
        noticed, checksum = continue_with(damaged)
        assert checksum == expected, f"a flip in byte {place} changed the run"
        assert noticed or place in places, f"a flip in byte {place} was read as good"


if __name__ == "__main__":
    actions = {"make": make, "seen": seen, "same-model": same_model, "set": set_attribute}
    actions |= {"nudge": nudge, "checksum": checksum, "view": view, "flips": flips}
    actions[sys.argv[1]](*sys.argv[2:])
