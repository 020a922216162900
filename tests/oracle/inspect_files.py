"""Writes files with h5py, whole and damaged, and checks what lockstep inspect says of them."""

import os
import subprocess
from pathlib import Path

import h5py
import numpy as np
from command_checks import OUTPUT, expect, imported, lockstep, run_tests, write


def faulty(pattern, path):
    expect(f"lockstep: .*{pattern}", lockstep("inspect", path, status=2))


def flip_byte(path, offset):
    content = bytearray(Path(path).read_bytes())
    content[offset] ^= 1
    write(path, content)


def test_any_file():
    field = np.random.default_rng(1).normal(size=(37, 150, 130))
    with h5py.File("a.h5", "w") as file:
        file.attrs["title"] = "run\x1b[2J one"
        file.create_dataset("sim/field", data=field, chunks=(37, 70, 9), compression=1)
        file["sim"].attrs["spacing"] = [0.5, 2]
        file["half"] = np.array([1, np.nan, 4], "f2")
        file["big"] = np.array([-3, 300], ">i2")
        file["mask"] = np.array([True, False, False, False])
        file["names"] = np.array(["a", "bc"], h5py.string_dtype())
        file["records"] = np.zeros(3, [("a", "i4"), ("b", "f8")])
        file["one"] = 2.5
        file["none"] = np.zeros((0, 3))
        file["sim/cycle"] = file["sim"]
        file["soft"] = h5py.SoftLink("/gone")
        file["far"] = h5py.ExternalLink("other.h5", "/x")
        file.create_dataset("vast", (10**8, 10**8), "f4", chunks=(8, 8))[0, 0] = 1
    text = lockstep("inspect", "a.h5")
    summary = f"from {field.min():.6g} to {field.max():.6g}, mean {field.mean():.6g}"
    for pattern in [
        r"title: run\?\[2J one",
        rf"/sim/field +float64 \[37, 150, 130\], chunks \[37, 70, 9\], gzip, {summary}",
        r"spacing: 0.5, 2",
        r"/half +float16 \[3\], from 1 to 4, mean 2.5, 1 NaN",
        r"/big +big-endian int16 \[2\], from -3 to 300",
        r"/mask +bool \[4\], from 0 to 1, mean 0.25",
        r"/names +text \[2\]",
        r"/records +compound \[3\]",
        r"/one +float64 \[\], 2.5",
        r"/soft +link to /gone, which is missing",
        r"/far +link to /x in other.h5, which is missing",
        r"/vast .*never written",
        r"9 arrays and no faults",
    ]:
        expect(pattern, text)


def test_unreadable_files():
    with h5py.File("a.h5", "w") as file:
        array = file.create_dataset("x", data=np.arange(5000.0), compression="gzip", chunks=(5000,))
        offset = array.id.get_chunk_info(0).byte_offset
    write("cut.h5", Path("a.h5").read_bytes()[:-10])
    faulty("cut.h5.*truncated", "cut.h5")
    flip_byte("a.h5", offset + 100)
    faulty("/x: it cannot be read", "a.h5")
    expect("nothing is verified", lockstep("inspect", "a.h5", "--quick"))
    with h5py.File("a.h5", "w") as file:
        layout = h5py.VirtualLayout((4,), "f4")
        layout[:] = h5py.VirtualSource("gone.h5", "x", (4,))
        file.create_virtual_dataset("x", layout)
    faulty("gone.h5.*missing", "a.h5")
    with h5py.File("a.h5", "w") as file:
        file.create_group("g/" * 100)
    faulty("deeper than the limit of 64", "a.h5")
    faulty("as an HDF5 file", write("a.txt", "some text"))
    os.mkfifo("pipe")
    faulty("it is a pipe", "pipe")


def test_imported_dataset():
    rows = "".join(f"{i},{'abb'[i % 3]}\n" for i in range(30))
    imported(write("t.csv", "size,kind\n" + rows), "--label", "kind")
    text = lockstep("inspect", OUTPUT)
    expect(r"inputs \(1\): size\n.*targets \(1\): kind\n.*classes \(2\): a, b", text)
    expect("rows of each class: 10 20\n", text)
    expect("30 training and 0 test rows in 2 classes.*matches its checksums", text)
    with h5py.File(OUTPUT) as file:
        offset = file["train/x"].id.get_offset()
    flip_byte(OUTPUT, offset + 9)
    faulty("/train/x: .*does not match the checksum", OUTPUT)
    imported(write("a.txt", "some text"))
    expect("text, with a vocabulary of 256", lockstep("inspect", OUTPUT))


def test_dataset_that_a_trainer_would_refuse():
    for pattern, x, y in [
        ("100.*99", np.zeros((100, 2)), np.zeros(99, int)),
        ("(?i:nan)", np.array([[0], [np.nan]]), np.zeros(2, int)),
        ("-7", np.zeros((2, 1)), np.array([0, -7])),
    ]:
        with h5py.File("a.h5", "w") as file:
            file["train/x"], file["train/y"] = x, y
        faulty(pattern, "a.h5")


def test_checkpoint():
    imported(write("t.csv", "a,b,y\n1,2,0\n3,4,1\n"), "--label", "y")
    train = f"train_mlp --data {OUTPUT} --out run --steps 3 --hidden 50 --threads 1"
    subprocess.run(train.split(), check=True, capture_output=True, timeout=120)
    parameters = (2 + 1) * 50 + (50 + 1) * 2
    expect(f"checkpoint of step 3 with {parameters} values", lockstep("inspect", "run/latest.h5"))
    whole = Path("run/latest.h5").read_bytes()
    with h5py.File(write("a.h5", whole), "r+") as file:
        offset = file["model/layers.0.weight"].id.get_offset()
        file["model/layers.1.bias"][0] += 1
    faulty("does not match its checksum", "a.h5")
    flip_byte(write("a.h5", whole), offset)
    faulty("does not match its checksum", "a.h5")
    with h5py.File(write("a.h5", whole), "r+") as file:
        del file.attrs["checksum"]
    faulty("lacks format_version or checksum", "a.h5")


run_tests(globals())
