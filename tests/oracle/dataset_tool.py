"""For the dataset tests: writes files with h5py, and reads them through read_dataset."""

import json
import subprocess
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np

CLASSES, VALUES, NONE = 1, 2, 3  # lk_targets


def write(path, attrs=None, storage=None, userblock=None, **arrays):
    """train_x is /train/x. `attrs` and `storage` hold settings by the same names."""
    with h5py.File(path, "w", userblock_size=userblock) as file:
        for name, data in arrays.items():
            settings = (storage or {}).get(name, {})
            made = file.create_dataset(name.replace("_", "/"), data=data, **settings)
            made.attrs.update((attrs or {}).get(name, {}))
    return path


def launch(command, ranks=1, **settings):
    launcher = ["mpirun", "-np", str(ranks)] if ranks > 1 else []
    words = [*launcher, *map(str, command)]
    return subprocess.run(words, capture_output=True, text=True, timeout=300, **settings)


def reader(path, options):
    words = (f"{k}={int(v) if isinstance(v, bool) else v}" for k, v in options.items())
    return ["read_dataset", path, *words]


def facts(path, ranks=1, process=None, **options):
    done = launch(reader(path, options), ranks, **(process or {}))
    assert done.returncode == 0 and not done.stderr, (path, options, done.stderr)
    return SimpleNamespace(**json.loads(done.stdout))


def read(path, shuffle=False, **options):
    """The facts, with the rows: x, y and w of all epochs, and test_x, test_y and test_w."""
    for old in Path().glob("rows.*"):
        old.unlink()
    result = facts(path, out="rows", no_shuffle=not shuffle, **options)
    kinds = {
        "x": (result.x_dtype, result.x_shape),
        "y": (result.y_dtype, result.y_shape),
        "w": ("float32", result.y_shape),
    }
    for split, prefix in (("train", ""), ("test", "test_")):
        for name, (dtype, shape) in kinds.items():
            file = Path(f"rows.{split}.{name}")
            data = np.fromfile(file, dtype) if file.exists() else np.zeros(0, dtype)
            setattr(result, prefix + name, data.reshape(-1, *shape))
    return result


def expect_refusal(done, words):
    assert done.returncode == 2, (done.args, done.returncode, done.stderr)
    for word in words:
        assert done.stderr.count(word) >= 1, (word, done.stderr)


def refused(path, *words, ranks=1, process=None, **options):
    expect_refusal(launch(reader(path, options), ranks, **(process or {})), words)


def same(actual, expected):
    assert np.shape(actual) == np.shape(expected), (np.shape(actual), np.shape(expected))
    np.testing.assert_array_equal(actual, expected)


def run_tests(names):
    for name, test in list(names.items()):
        if name.startswith("test_"):
            print(name, flush=True)
            test()
