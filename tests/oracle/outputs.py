"""Without --force, -o replaces only an earlier output of the same kind."""

import json
import struct
import subprocess
from pathlib import Path

import h5py
import numpy as np
from command_checks import expect, lockstep, write

X, Y = np.arange(12.0).reshape(6, 2), np.arange(6) % 2
PREDICT = ("predict", "run", "--data", "new.csv")
COMMANDS = {
    "dataset.h5": ("import", "new.csv"),
    "predictions.h5": PREDICT,
    "predictions.csv": PREDICT,
    "weights.h5": ("export", "run/latest.h5"),
    "weights.safetensors": ("export", "run/latest.h5"),
    "curves.svg": ("plot", "run"),
}


def hdf5(name, **arrays):
    with h5py.File(name, "a") as file:
        file.update({path.replace("_", "/"): array for path, array in arrays.items()})
    return name


def spared(command, output, pattern="--force", *flags):
    before = Path(output).read_bytes()
    expect(pattern, lockstep(*command, "-o", output, *flags, status=2))
    assert Path(output).read_bytes() == before, (command, output)


def users_files(ending):
    if ending == ".h5":
        write("cut.h5", Path("sim.h5").read_bytes()[:900])
        others = [name for name in COMMANDS if name.endswith(".h5")]
        return ["sim.h5", "split.h5", "more.h5", "cut.h5", write("notes.h5", "text"), *others]
    header = json.dumps({"__metadata__": {"format": "pt"}}, separators=",:").encode()
    content = {
        ".csv": "prediction,truth\n1,2\n",
        ".safetensors": struct.pack("<Q", len(header)) + header,
        ".svg": '<svg xmlns="http://www.w3.org/2000/svg"/>',
    }
    return [write("mine" + ending, content[ending])]


hdf5("sim.h5", x=X, y=Y)
hdf5("split.h5", train_x=X, train_y=Y)
hdf5("more.h5", prediction=X, model_w=X, measured=X)
write("new.csv", "a,b\n1,2\n3,4\n")
subprocess.run("train_mlp --data sim.h5 --x x --y y --steps 2 --out run".split(), check=True)

for own, command in COMMANDS.items():
    write(own, "")
    lockstep(*command, "-o", own)
    lockstep(*command, "-o", own)
for own, command in COMMANDS.items():
    for other in users_files(Path(own).suffix):
        if other != own:
            spared(command, other)
    forced = write("forced" + Path(own).suffix, "mine")
    lockstep(*command, "-o", forced, "--force")
    assert Path(forced).stat().st_size == Path(own).stat().st_size

spared(COMMANDS["dataset.h5"], hdf5("dataset.h5", train_notes=Y))
spared(PREDICT, "new.csv", "also an input", "--force")
for data in ["s*.h5", ".", "split.h5,sim.h5"]:
    spared(("predict", "run", "--data", data), "sim.h5", "one of the inputs", "--force")
