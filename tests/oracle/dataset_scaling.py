"""Prints and checks how reading scales. Needs about 1 GB of disk, and sparse files."""

import os
import subprocess
from pathlib import Path

import h5py
import numpy as np
from dataset_tool import facts, read, refused, run_tests, same

BUDGET = 16 << 20
WIDTH = 256


def make(path, rows, **storage):
    random = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        x = file.create_dataset("train/x", (rows, WIDTH), "f4", **storage)
        step = x.chunks[0] * -(-10000 // x.chunks[0]) if x.chunks else 10000
        for first in range(0, rows, step):
            x[first : first + step] = random.integers(0, 64, (min(step, rows - first), WIDTH)) / 8
        file.create_dataset("train/y", data=np.arange(rows) % 10, compression="gzip")
    return path


def train(path, *flags):
    """CPU seconds and peak MiB of one epoch, from launch to exit."""
    words = f"train_mlp --data {path} --hidden 16 --epochs 1 --threads 1 --quiet".split()
    out = f"run{len(list(Path().glob('run*')))}"
    timer = ["/usr/bin/time", "-f", "%U %S %M", "-o", "usage"]
    subprocess.run([*timer, *words, "--out", out, *flags], check=True)
    user, system, peak = map(float, Path("usage").read_text().split())
    return user + system, peak / 1024


def test_ten_times_the_rows():
    floor = train(make("tiny.h5", 200))[1]
    print(f"  the trainer without data: {floor:.0f} MiB; the budget: {BUDGET >> 20} MiB")
    for name, storage in (
        ("contiguous", {}),
        ("gzip, 256 x 256", {"compression": "gzip", "compression_opts": 1, "chunks": (256, WIDTH)}),
        ("gzip, 1024 x 16", {"compression": "gzip", "compression_opts": 1, "chunks": (1024, 16)}),
    ):
        seconds = []
        for rows in (50_000, 500_000):
            make("t.h5", rows, **storage)
            budget = ("--memory-budget", str(BUDGET))
            time, peak = min(train("t.h5", *budget) for _ in range(2))
            shuffled, ordered = (
                min(
                    facts("t.h5", memory_budget=BUDGET, no_shuffle=in_order).train_seconds
                    for _ in range(2)
                )
                for in_order in (False, True)
            )
            print(
                f"  {name}, {rows * WIDTH * 4 >> 20} MiB: training {time:.2f} s, {peak:.0f} MiB; "
                f"reading an epoch {shuffled:.2f} s shuffled, {ordered:.2f} s in order",
                flush=True,
            )
            assert peak <= floor + (BUDGET >> 20)
            assert not storage or shuffled <= 2 * ordered
            seconds.append(time)
        assert seconds[1] <= 12 * seconds[0]
    os.remove("t.h5")


def test_more_than_four_gibibytes():
    rows, width = 4200, 1 << 20
    with h5py.File("big.h5", "w") as file:
        x = file.create_dataset("x", (rows, width), "u1")
        x[-1, -2:] = [7, 9]
        file["y"] = np.arange(rows) % 100
    assert os.path.getsize("big.h5") > 1 << 32
    for budget in (1 << 28, 1 << 33):  # streamed, then mapped
        options = {"x": "x", "y": "y", "memory_budget": budget, "batch": 4}
        result = read("big.h5", start=rows - 1, **options)
        assert (result.slots > 0) == (budget < 1 << 32)
        same(result.x[0, -3:], [0, 7, 9])
        same(result.y, [(rows - 1) % 100])
    with h5py.File("big.h5", "r+") as file:
        file["x"].attrs["_FillValue"] = 9
    refused("big.h5", f"[{rows - 1}, {width - 1}]", **options)


run_tests(globals())
