"""What the tests of the lockstep command share. Each runs in the current folder."""

import json
import os
import re
import subprocess
from pathlib import Path

import h5py
import numpy as np

OUTPUT = "out.h5"


def lockstep(*arguments, status=0, **options):
    result = subprocess.run(
        ["lockstep", *map(str, arguments)], capture_output=True, timeout=120, **options
    )
    text = (result.stdout + result.stderr).decode(errors="replace")
    assert result.returncode == status, f"exit status {result.returncode} from {arguments}:\n{text}"
    return text


def expect(pattern, text):
    assert re.search(pattern, text), f"no '{pattern}' in:\n{text}"


def same(found, expected):
    assert np.shape(found) == np.shape(expected), (np.shape(found), np.shape(expected))
    np.testing.assert_array_equal(found, expected)


def write(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def imported(*arguments):
    """The arrays by path, their attributes as 'path@name', 'schema' and the 'report'."""
    found = {"report": lockstep("import", *arguments, "-o", OUTPUT)}
    with h5py.File(OUTPUT) as file:
        found["schema"] = json.loads(file.attrs.get("schema", "null"))
        for array in (array for split in file.values() for array in split.values()):
            found[array.name[1:]] = array[...]
            found.update({f"{array.name[1:]}@{key}": value for key, value in array.attrs.items()})
    return found


def refused(pattern, *arguments, status=2, **options):
    """The import fails with that message, and leaves the folder and the old output as they were."""
    write(OUTPUT, "precious")
    before = sorted(os.listdir())
    flags = ("-o", OUTPUT, "--force")
    expect(pattern, lockstep("import", *arguments, *flags, status=status, **options))
    assert Path(OUTPUT).read_text() == "precious"
    assert sorted(os.listdir()) == before
    os.remove(OUTPUT)


def run_tests(names):
    """Calls every test_ function, each in a folder of its own."""
    for name, test in list(names.items()):
        if name.startswith("test_"):
            os.mkdir(name)
            os.chdir(name)
            test()
            os.chdir("..")
