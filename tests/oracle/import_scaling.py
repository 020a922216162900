"""Measures the CPU time and peak memory of imports at two sizes."""

import os
import subprocess
from pathlib import Path

import numpy as np
from command_checks import write
from PIL import Image

RANDOM = np.random.default_rng(0)


def table(rows):
    block = "".join(
        ";".join(f"{v:.4f}".replace(".", ",") for v in RANDOM.normal(size=8))
        + f";c{i % 5};k{i % 3}\n"
        for i in range(1000)
    )
    return write("t.csv", "a;b;c;d;e;f;g;h;kind;y\n" + block * (rows // 1000)), "--label", "y"


def array(rows):
    np.save("x.npy", np.ones((rows, 64), "f4"))
    return ("x.npy",)


def text(rows):
    return (write("a.txt", "0123456789" * (rows // 10)),)


def images(rows):
    Image.fromarray(RANDOM.integers(0, 256, (64, 64, 3), dtype=np.uint8)).save(f"{rows}.png")
    for row in range(rows):
        folder = Path(f"images{rows}/{row % 10}")
        folder.mkdir(parents=True, exist_ok=True)
        os.link(f"{rows}.png", folder / f"{row}.png")
    return (f"images{rows}",)


def measure(arguments):
    """Least CPU seconds and peak MiB of three runs. GNU time keeps Python's memory out of it."""
    command = ["time", "-f", "%U %S %M", "lockstep", "import", *arguments, "--holdout", "0.1"]
    runs = []
    for _ in range(3):
        result = subprocess.run([*command, "-o", "out.h5"], capture_output=True, check=True)
        user, system, kilobytes = map(float, result.stderr.splitlines()[-1].split())
        runs.append((user + system, kilobytes / 1024))
    return np.min(runs, axis=0)


for make, rows in [(table, 200_000), (array, 200_000), (text, 30_000_000), (images, 2000)]:
    (time, memory), (time10, memory10) = measure(make(rows)), measure(make(10 * rows))
    print(
        f"{make.__name__}: {rows} rows {time:.2f} s {memory:.1f} MiB; "
        f"{10 * rows} rows {time10:.2f} s {memory10:.1f} MiB",
        flush=True,
    )
    assert time10 < 13 * time and memory10 < memory + 3
