"""HDF5 files as other programs write them give the values that h5py shows, or a clear refusal."""

import fcntl
import os
import resource
from pathlib import Path

import h5py
import numpy as np
from dataset_tool import CLASSES, NONE, VALUES, facts, read, refused, run_tests, same, write

random = np.random.default_rng(0)
X = random.normal(size=(100, 3)).astype("f4")
Y = np.arange(100) % 10
NAMED = {"x": "a", "y": "b"}


def changed(array, place, value, dtype=None):
    copy = array.astype(dtype or array.dtype)
    copy[place] = value
    return copy


def test_every_numeric_type_and_storage():
    storages = [
        {},
        {"chunks": (7, 2)},
        {"compression": "gzip", "shuffle": True, "fletcher32": True},
    ]
    kinds = ["?", "i1", "u1", "g"] + [o + k + n for o in "<>" for k in "iuf" for n in "248"]
    for index, kind in enumerate(kinds):
        dtype = np.dtype(kind)
        if dtype.kind in "iu":
            data = random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (50, 5), kind[-2:])
        else:
            data = random.normal(size=(50, 5)) * (random.random((50, 5)) < 0.7)
        data = data.astype(dtype)
        storage = {"a": storages[index % 3]}
        write("t.h5", storage=storage, a=data, b=data)
        result = read("t.h5", targets=VALUES, **NAMED)
        same(result.x, data.astype("f8").astype("f4"))
        same(result.y, result.x)
    labels = Y.astype(h5py.enum_dtype({str(i): i for i in range(10)}, basetype=">i2"))
    same(read(write("t.h5", a=X, b=labels), **NAMED).y, Y)


def test_every_float16():
    data = np.arange(1 << 16, dtype="u2").view("f2")
    data = data[np.isfinite(data)].reshape(-1, 64)
    same(read(write("t.h5", a=data), x="a", targets=NONE).x, data.astype("f4"))


def test_what_is_no_number_is_refused_by_name():
    for data, word in (
        (np.array([b"x"] * 100), "strings"),
        (np.array(["x"] * 100, h5py.string_dtype()), "strings"),
        (np.zeros(100, "f4,i4"), "compound"),
        (np.zeros(100, "c8"), "compound"),
        (1.5, "one number"),
    ):
        refused(write("t.h5", a=data, b=Y), "t.h5", "/a", word, **NAMED)
    write("t.h5", {"a": {"MATLAB_class": np.bytes_("char")}}, a=X.astype("u2"), b=Y)
    refused("t.h5", "/a", "strings", **NAMED)
    refused(write("t.h5", g_a=X, b=Y), "/g is a group", x="g", y="b")
    refused("t.h5", "no dataset /train/x", "/b, /g/a", "--x")
    refused("t.h5", "both", x="b")


def test_files_that_cannot_be_read():
    refused("absent.h5", "absent.h5", "No such file")
    refused("absent*.h5", "no file matches")
    whole = Path(write("t.h5", train_x=X, train_y=Y)).read_bytes()
    for content, word in ((whole[:-100], "truncated"), (b"", "empty"), (b"CDF\7" * 9, "NetCDF-3")):
        Path("bad.h5").write_bytes(content)
        refused("bad.h5", "bad.h5", word)
    refused("t.h5,./t.h5", "twice")
    with h5py.File("bad.h5", "w") as file:
        file.create_dataset("a", (100, 3), "f4")
        file["b"] = Y
    refused("bad.h5", "/a", "never written", **NAMED)


def test_a_damaged_chunk():
    write("t.h5", storage={"a": {"compression": "gzip", "chunks": (50, 3)}}, a=X, b=Y)
    with h5py.File("t.h5") as file:
        offset = file["a"].id.get_chunk_info(1).byte_offset
    with open("t.h5", "r+b") as file:
        file.seek(offset + 20)
        file.write(b"damage")
    refused("t.h5", "t.h5: /a, rows", "damaged", **NAMED)


def test_a_missing_filter_is_named():
    with h5py.File("t.h5", "w") as file:
        unknown = {"compression": 32999, "allow_unknown_filter": True, "chunks": X.shape}
        file.create_dataset("a", X.shape, X.dtype, **unknown).id.write_direct_chunk((0, 0), b"?")
        file["b"] = Y
    no_plugins = {"env": os.environ | {"HDF5_PLUGIN_PRELOAD": "::"}}
    refused("t.h5", "/a", "filter 32999", process=no_plugins, **NAMED)


def test_a_locked_file_in_a_read_only_folder():
    os.mkdir("kept")
    write("kept/t.h5", train_x=X, train_y=Y)
    os.chmod("kept/t.h5", 0o444)
    os.chmod("kept", 0o555)
    with open("kept/t.h5") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        same(read("kept/t.h5").x, X)
    os.chmod("kept", 0o755)


def test_matlab_and_fortran_axes():
    images = random.normal(size=(100, 5, 1, 4))
    for labels, axis in ((Y[None], -1), (Y[:, None], 3), (Y, 3)):
        write("t.mat", userblock=512, a=np.moveaxis(images, 0, -1), b=labels.astype("f8"))
        result = read("t.mat", sample_axis=axis, targets=CLASSES, **NAMED)
        same(result.x, images.astype("f4"))
        same(result.y, Y)
    refused("t.mat", "5 rows", "[5, 1, 4, 100] and [100]", "--sample-axis", **NAMED)
    refused("t.mat", "no sample axis 4", sample_axis=4, **NAMED)
    same(read(write("t.mat", userblock=512, a=X, b=Y), **NAMED).x, X)

    large = random.integers(0, 9999, (50, 900, 7), dtype="i2")
    write("t.h5", storage={"a": {"compression": "gzip", "chunks": (3, 500, 4)}}, a=large)
    for budget in (0, 400_000):
        result = read("t.h5", x="a", targets=NONE, sample_axis=1, memory_budget=budget)
        same(result.x, np.moveaxis(large, 1, 0))


def test_packing_may_differ_between_files():
    stored = np.full((4, 2), 1000, "i2")
    for name, scale in (("p1.nc", 0.01), ("p2.nc", 0.02)):
        packing = {"scale_factor": [scale], "add_offset": [273.15]}
        write(name, {"a": packing, "b": packing}, a=stored, b=stored)
    result = read("p?.nc", **NAMED)
    same(result.x[:, 0], np.repeat(np.float32([283.15, 293.15]), 4))
    same(result.y, result.x)
    for text in ("true", np.bytes_("true")):
        write("t.nc", {"a": {"_Unsigned": text}}, a=np.int8([-1, 1]))
        same(read("t.nc", x="a", targets=NONE).x, [[255], [1]])
    refused(write("t.nc", {"a": {"scale_factor": "half"}}, a=X, b=Y), "scale_factor", **NAMED)


def test_fill_values_never_count():
    gaps = random.random(X.shape) < 0.2
    netcdf_default = 9.969209968386869e36
    for fill, attrs, storage in (
        (-999.9, {"_FillValue": -999.9}, {}),
        (np.nan, {"_FillValue": np.float32("nan")}, {}),
        (-2, {"missing_value": [-1, -2]}, {}),
        (netcdf_default, {}, {"fillvalue": netcdf_default}),
    ):
        write("t.nc", {"b": attrs}, {"b": storage}, a=X, b=changed(X, gaps, fill))
        result = read("t.nc", **NAMED)
        same(result.w, ~gaps)
        same(result.y, changed(X, gaps, 0))
        row, column = np.argwhere(gaps)[0]
        refused("t.nc", f"/b, row {row}, at [{row}, {column}]", "fill value", x="b", y="a")
    result = read("t.nc", standardize=True, **NAMED)
    present = np.ma.array(X.astype("f8"), mask=gaps)
    np.testing.assert_allclose(result.y_mean, present.mean(0), rtol=1e-12)
    np.testing.assert_allclose(result.y, ((present - present.mean(0)) / present.std(0)).filled(0))
    assert not facts(write("t.nc", {"b": {"_FillValue": -999}}, a=X, b=X), **NAMED).masked
    result = read(write("t.h5", a=X, b=changed(Y, 7, -100)), **NAMED)
    same(result.w, np.arange(100) != 7)


def test_virtual_datasets_and_links():
    os.mkdir("v")
    layout = h5py.VirtualLayout(X.shape, X.dtype)
    for half in range(2):
        write(f"v/s{half}.h5", a=X[50 * half : 50 * half + 50], b=Y)
        layout[50 * half : 50 * half + 50] = h5py.VirtualSource(f"s{half}.h5", "a", (50, 3))
    with h5py.File("v/all.h5", "w") as file:
        file.create_virtual_dataset("a", layout)
        file["padding"] = np.zeros(5000)
        file["b"] = h5py.ExternalLink("s0.h5", "b")
    result = read("v/all.h5", **NAMED)
    same(result.x, X)
    same(result.y, Y)
    write("v/s1.h5", other=X)
    refused("v/all.h5", "s1.h5", "dataset is missing", **NAMED)
    os.remove("v/s1.h5")
    refused("v/all.h5", "s1.h5", "file is missing", **NAMED)


def test_several_fields():
    u, v = random.normal(size=(2, 100, 4, 6)).astype("f4")
    write("t.h5", u=u, v=v.astype("f8"), p=Y, q=X[:, 0])
    result = read("t.h5", x="u, /v", y="p,q")
    same(result.x, np.stack([u, v], 1))
    same(result.y, np.stack([Y, X[:, 0]], 1))
    assert result.schema["targets"] == [{"name": "p"}, {"name": "q"}]
    same(read("t.h5", x="q,u", y="v").x, np.hstack([X[:, :1], u.reshape(100, -1)]))
    refused("t.h5", "one dataset", x="u", y="p,q", targets=CLASSES)


def test_bad_values_are_refused_with_their_place():
    refused(write("t.h5", train_x=X, train_y=Y[:99]), "/train/x has 100 rows but /train/y has 99")
    refused(write("t.h5", train_x=X[:0], train_y=Y[:0]), "t.h5 has no rows")
    for value, word in ((np.nan, "NaN"), (-np.inf, "infinite"), (1e300, "1e+300")):
        write("t.h5", train_x=X, train_y=Y, test_x=changed(X, (41, 2), value, "f8"), test_y=Y)
        refused("t.h5", "t.h5: /test/x, row 41, at [41, 2]", word)
    refused("t.h5", "/test/x, row 41", ranks=3)
    refused(write("t.h5", a=changed(X, (41, 2), np.nan).T, b=Y), "[2, 41]", sample_axis=1, **NAMED)


def test_labels():
    assert facts(write("t.h5", train_x=X, train_y=Y + 1)).classes == 11
    refused("t.h5", "t.h5: /train/y, row 9: the label 10", classes=10)
    refused(write("t.h5", {"train_y": {"classes": 10}}, train_x=X, train_y=Y + 1), "label 10")
    write("t.h5", train_x=X, train_y=Y, test_x=X, test_y=changed(Y, 5, 12))
    refused("t.h5", "/test/y, row 5: the label 12")
    refused("t.h5", "test rows of its own", holdout=0.1)
    refused(write("t.h5", train_x=X, train_y=changed(Y, 3, -1)), "row 3: the label -1")
    refused(write("t.h5", train_x=X, train_y=changed(Y, 3, 2**40)), "label 1099511627776")
    refused(write("t.h5", train_x=X, train_y=Y + 0.5), "0.5 is not a whole", targets=CLASSES)


def test_tokens():
    tokens = changed(random.integers(0, 50257, 100), 64, 50256, "u2")
    write("t.h5", {"train_tokens": {"vocab_size": 50257}}, train_tokens=tokens, test_tokens=Y[:9])
    result = read("t.h5", context=8)
    same(result.x, tokens[:96].reshape(12, 8))
    same(result.y, tokens[1:97].reshape(12, 8))
    same(result.test_y, Y[None, 1:9])
    assert result.classes == 50257
    refused("t.h5", "/train/tokens, row 64: the token 50256", context=8, classes=50256)
    refused("t.h5", "needs 101 tokens", context=100)


def test_two_thousand_files_and_few_descriptors():
    os.mkdir("many")
    lengths = random.integers(1, 9, 2000)
    starts = np.cumsum(lengths) - lengths
    for index in random.permutation(2000):
        write(f"many/run{index}.h5", a=starts[index] + np.arange(lengths[index]))
    Path("many/notes.txt").write_text("passed over")
    few = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))}
    options = {"x": "a", "targets": NONE, "process": few}
    same(read("many", **options).x[:, 0], np.arange(lengths.sum()))
    options |= {"holdout": 0.1, "holdout_by_file": True, "memory_budget": 20_000}
    result = read("many/*.h5", shuffle=True, **options)
    assert result.slots > 0
    same(np.sort(np.vstack([result.x, result.test_x])[:, 0]), np.arange(lengths.sum()))
    held = np.unique(np.searchsorted(starts, result.test_x[:, 0], "right") - 1)
    assert len(held) == 200 and lengths[held].sum() == len(result.test_x)


def test_files_must_agree():
    write("m1.h5", train_x=X, train_y=Y)
    write("m2.h5", train_x=X[:, :2], train_y=Y)
    refused("m1.h5,m2.h5", "m2.h5", "[2]", "m1.h5", "[3]")
    with h5py.File(write("m2.h5", train_x=X, train_y=Y), "r+") as file:
        file.attrs["schema"] = '{"classes": ["b", "a"]}'
    refused("m1.h5,m2.h5", "categories or classes")
    assert facts("m2.h5").schema == {"classes": ["b", "a"]}


def test_input_past_the_limits_is_refused_at_once():
    for shape, word in (((2, 1 << 27), "values in a row"), ((1 << 41, 1), "2^40")):
        with h5py.File("t.h5", "w") as file:
            file.create_dataset("a", shape, "u1", chunks=(1, 1))[0, 0] = 1
        refused("t.h5", word, x="a", targets=NONE)
    refused(write("t.h5", a=X), "1024", x=",".join(["a"] * 1025), targets=NONE)
    refused("t.h5", "--memory-budget", x="a", targets=NONE, memory_budget=20)


run_tests(globals())
