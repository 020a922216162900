"""Files from netCDF4, SciPy, NumPy and h5py give the values that those libraries read back."""

import json
import os
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import scipy.io
from dataset_tool import CLASSES, NONE, VALUES, facts, launch, read, refused, run_tests, same, write

random = np.random.default_rng(0)
U, V = random.normal(size=(2, 24, 4, 5)).astype("f4")
X = random.normal(size=(60, 2)).astype("f4")
Y = np.arange(60) % 3
GRID = ("time", "lat", "lon")
NAMED = {"x": "a", "y": "b"}


def netcdf(path, form="NETCDF4", filling=True, **variables):
    """Each variable is its values, which lie on the last axes of GRID, or (values, axes, attrs)."""
    with netCDF4.Dataset(path, "w", format=form) as file:
        file.set_auto_maskandscale(False)
        if not filling:
            file.set_fill_off()
        for name, given in variables.items():
            last_axes = None if isinstance(given, tuple) else GRID[3 - np.ndim(given) :]
            values, axes, attrs = given if last_axes is None else (given, last_axes, {})
            for axis, size in zip(axes, np.shape(values)):
                if axis not in file.dimensions:
                    file.createDimension(axis, size)
            made = file.createVariable(name, np.asarray(values).dtype, axes)
            made.set_auto_maskandscale(False)
            made.setncatts(attrs)
            made[...] = values
    return path


def changed(array, place, value):
    copy = array.copy()
    copy[place] = value
    return copy


def test_default_fills_and_valid_ranges():
    kinds = ["i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"]
    plain = np.arange(24 * 20).reshape(U.shape)
    fields = {k: changed(plain.astype(k), (23, 3, 4), netCDF4.default_fillvals[k]) for k in kinds}
    packed = {"scale_factor": -0.5, "add_offset": 100.0}
    for name, attrs in {
        "range": {"valid_range": np.int16([0, 478])},
        "max": {"valid_max": np.int16(478), "valid_min": np.int16(0), **packed},
        "unpacked": {"valid_min": 100 - 478 / 2, **packed},
    }.items():
        fields[name] = (plain.astype("i2"), GRID, attrs)
    for form, filling in [("NETCDF4", True), ("NETCDF4", False), ("NETCDF3_64BIT_DATA", False)]:
        netcdf("t.nc", form, filling, u=U, byte=np.full(U.shape, 255, "u1"), **fields)
        result = read("t.nc", x="u,byte", y=",".join(fields))
        same(result.w, np.stack([plain != 479] * len(fields), 1))
        assert "/byte holds 255" in result.warning
    refused("t.nc", "/f4, row 23, at [23, 3, 4]", "--fill-missing", x="f4", y="u")
    for attrs in {"valid_min": "0"}, {"valid_range": [0, 1, 2]}, {"valid_range": [1, -1]}:
        result = read(netcdf("t.nc", u=(U, GRID, attrs), v=V), x="u", y="v")
        same(result.x, U)
        assert "/u: its valid_range" in result.warning


def test_filling_inputs():
    gaps = changed(random.random(U.shape) < 0.2, (slice(None), 0, 0), True)
    netcdf("t.nc", u=changed(U, gaps, np.nan), v=V)
    refused("t.nc", "NaN", "--fill-missing", x="u", y="v")
    same(read("t.nc", x="u", y="v", fill_missing=-3).x, changed(U, gaps, -3))
    options = {"x": "u,v", "y": "u", "fill_missing": "mean", "mark_missing": True, "holdout": 0.25}
    result = read("t.nc", **options)
    trained = np.isin(V[:, 1, 1], result.x[:, 1, 1, 1])
    known = np.ma.array(U.astype("f8"), mask=gaps)[trained]
    mean = known.mean(0).filled(known.mean())
    expected = np.stack([np.where(gaps, mean, U), V, gaps, 0 * V], 1)
    np.testing.assert_allclose(result.x, expected[trained], atol=1e-6)
    np.testing.assert_allclose(result.test_x, expected[~trained], atol=1e-6)
    same(result.w, ~gaps[trained])
    standardized = read("t.nc", standardize=True, ranks=3, memory_budget=4000, **options)
    assert standardized.slots > 0
    same(standardized.x[:, 2], gaps[trained])
    np.testing.assert_allclose(standardized.x[:, 0][gaps[trained]], 0, atol=1e-6)
    for_model = read("t.nc", x="u,v", targets=NONE, schema=json.dumps(result.schema))
    np.testing.assert_allclose(for_model.x, expected, atol=1e-6)


def test_what_was_never_written():
    def half_written(**settings):
        with h5py.File("t.h5", "w") as file:
            file.create_dataset("a", X.shape, "f4", **settings)[:30] = X[:30]
            file["b"] = Y
        return "t.h5"

    refused(half_written(chunks=(10, 1)), "/a: rows 30 to 59 were never written", **NAMED)
    assert "30 to 59" in facts("t.h5", fill_missing=0, **NAMED).warning
    assert "30 to 59" in facts(half_written(chunks=(10, 2), fillvalue=1), **NAMED).warning
    assert "30 to 59, hold only zeros" in facts(half_written(), **NAMED).warning
    refused(half_written(chunks=(10, 2), fillvalue=np.nan), "row 30", "missing", **NAMED)


def virtual(path, source, taken=slice(None), place=slice(None), rows=60):
    layout = h5py.VirtualLayout(X.shape, X.dtype)
    layout[place] = h5py.VirtualSource(source, "a", (rows, 2))[taken]
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("a", layout)
        file["b"] = Y
    return path


def test_virtual_sources():
    write("s.h5", a=X)
    refused(virtual("t.h5", "s.h5", slice(60, 120), rows=120), "rows 60 to 119", **NAMED)
    refused(virtual("t.h5", "s.h5", slice(40), slice(40)), "40 to 59 have no virtual", **NAMED)
    os.makedirs("real/parts")
    write("real/near.h5", a=X)
    write("real/parts/100%.h5", a=X)
    os.symlink(virtual("real/t.h5", "near.h5"), "link.h5")
    same(read("link.h5", **NAMED).x, X)
    virtual("real/t.h5", "100%%.h5")
    for prefix in "${ORIGIN}/parts", "absent:real/parts":
        process = {"env": os.environ | {"HDF5_VDS_PREFIX": prefix}}
        same(read("real/t.h5", process=process, **NAMED).x, X)


def test_kinds_of_label():
    def labelled(labels, **options):
        return read(write("t.h5", a=X, b=labels), **NAMED, **options)

    for dtype in "?", "i8", "f4":
        result = labelled(np.eye(3, dtype=dtype)[Y])
        same(result.y, Y)
        assert result.classes == 3
        result = labelled((X > 0).astype(dtype))
        same(result.y, X > 0)
        assert (result.classes, result.y_dtype) == (2, "int32")
    result = labelled(np.where(Y, 1, -1)[:, None])
    same(result.y, Y > 0)
    assert result.schema["classes"] == ["-1", "1"] and not result.warning
    same(labelled(Y - 1.0, targets=CLASSES).y, Y)
    for labels, classes in [(25 + np.arange(60) * 5, 0), (Y * 1.0, 0), (Y * 10, 21)]:
        result = labelled(labels)
        assert result.classes == classes and "--task" in result.warning
    in_order = np.arange(200_000) // 200
    result = facts(write("t.h5", a=np.ones(200_000, "u1"), b=in_order), epochs=0, **NAMED)
    assert result.classes == 1000 and not result.warning
    assert not labelled(Y * 1.0, targets=VALUES).warning
    assert labelled(2 * Y + 1, ranks=2).schema["absent_classes"] == [0, 2, 4]


def test_static_fields_and_levels():
    levels = random.normal(size=(24, 3, 4, 5)).astype("f4")
    fields = {
        "u": U,
        "t": (levels, ("time", "level", "lat", "lon"), {}),
        "orog": V[0],
        "mask": (V[1:2], ("once", "lat", "lon"), {}),
        "lat": (np.float32([1, 2, 3, 4]), ("lat",), {}),
        "area": np.float32(7),
        "rain": (U[:, 0, 0], ("time",), {}),
    }
    channels = [V[0], U[:23], *np.moveaxis(levels[:23], 1, 0), V[1], np.c_[1:5], 7]
    expected = np.stack(np.broadcast_arrays(*channels), 1)
    for form, budget in [("NETCDF4", 0), ("NETCDF3_CLASSIC", 8000)]:
        netcdf("t.nc", form, **fields)
        result = read("t.nc", x="orog,u@0,t,mask,lat,area", y="u@1", memory_budget=budget)
        same(result.x, expected)
        same(result.y, U[1:])
    same(
        read("t.nc", x="rain@0:2,area", targets=NONE).x, np.c_[U[:-1, 0, 0], U[1:, 0, 0], [7] * 23]
    )
    netcdf("t.nc", u=U[:4], orog=V[0])  # as many times as latitudes
    same(read("t.nc", x="u,orog", targets=NONE).x[:, 1], [V[0]] * 4)
    same(read(write("t.h5", u=U, z=V[0]), x="u,z", targets=NONE).x[:, 1], [V[0]] * 24)


def test_a_number_for_each_row():
    co2, zonal = V[:, 0, 0], V[:, :, 1]
    spread = np.broadcast_to(co2[:, None, None], U.shape)
    netcdf("t.nc", u=U, co2=(co2, ("time",), {}), zonal=(zonal, ("time", "lat"), {}))
    result = read("t.nc", x="u,co2", targets=NONE)
    same(result.x, np.c_[U.reshape(24, -1), co2])
    assert "add @grid" in result.warning
    result = read("t.nc", x="co2@0:2@grid,u@1,zonal@grid", y="co2@2", memory_budget=4000)
    same(
        result.x, np.stack([spread[:22], spread[1:23], U[1:23], zonal[:22, :, None] + 0 * U[2:]], 1)
    )
    same(result.y, co2[2:, None])
    assert result.slots > 0 and not result.warning
    write("t.h5", u=U, co2=co2[:, None], rgb=np.stack([U, V], 3))
    same(read("t.h5", x="u,co2@grid", targets=NONE).x, np.stack([U, spread], 1))
    result = read("t.h5", x="rgb,co2@grid", targets=NONE, channel_axis=-1)
    same(result.x, np.stack([U, V, spread], 1))
    refused("t.h5", "co2@grid has rows of", x="co2@grid", targets=NONE)
    refused("t.h5", "@grid is for inputs", x="u", y="co2@grid")


def test_one_variable_a_file():
    def times(first, units):
        return (np.arange(12.0) + first, ("time",), {"units": units})

    os.mkdir("years")
    for year in range(2):
        rows = slice(12 * year, 12 * year + 12)
        netcdf(f"years/u{year}.nc", u=U[rows], time=times(12 * year, "days since 2000-01-01"))
        netcdf(f"years/v{year}.nc", v=V[rows], time=times(0, f"days since 2000-01-{12 * year + 1}"))
    netcdf("years/orog.nc", "NETCDF3_CLASSIC", orog=V[0])
    result = read("years", x="u,orog", y="v", ranks=2)
    same(result.x, np.stack([U, [V[0]] * 24], 1))
    same(result.y, V)
    assert not result.warning
    assert "time differs" in facts("years/u0.nc,years/v1.nc", x="u", y="v").warning
    os.remove("years/v1.nc")
    refused("years", "u is in 2 of the files", "v0.nc", x="u", y="v")


def test_files_with_other_coordinates():
    def grid(path, lat, units="K", name="u"):
        return netcdf(path, **{name: (U, GRID, {"units": units})}, lat=(lat, ("lat",), {}))

    window = {"x": "u@0", "y": "u@1"}
    lat = np.arange(4) / 10
    grid("g1.nc", lat)
    assert not facts("g1.nc," + grid("g2.nc", np.float32(lat)), **window).warning
    refused("g1.nc," + grid("g2.nc", lat[::-1]), "lat differs", "0.3 to 0 in g2.nc", **window)
    refused("g1.nc," + grid("g2.nc", lat[::-1], name="v"), "lat differs", x="u", y="v")
    warning = facts("g1.nc," + grid("g2.nc", lat + 5, "degC"), **window).warning
    assert "lat differs" in warning and "degC in g2.nc" in warning
    curved = (U, GRID, {"coordinates": "height nav_lat"})
    netcdf("g1.nc", u=curved, nav_lat=V[0])
    netcdf("g2.nc", "NETCDF3_CLASSIC", u=curved, nav_lat=np.float64(V[0]))
    assert not facts("g1.nc,g2.nc", **window).warning
    netcdf("g2.nc", "NETCDF3_CLASSIC", v=curved, nav_lat=changed(V[0], (3, 4), 9))
    assert "nav_lat is" in facts("g1.nc,g2.nc", x="u", y="v").warning
    netcdf("g2.nc", u=curved, nav_lat=changed(V[0], (3, 0), 9))
    assert "but 9 in g2.nc" in facts("g1.nc,g2.nc", **window).warning
    netcdf("t.nc", u=U, lat=(V[:, 0, 0], ("time",), {}))
    same(read("t.nc", x="u", y="lat").y, V[:, 0, :1])


def test_channels_last():
    images = random.normal(size=(24, 4, 5, 3)).astype("f4")
    write("t.h5", a=images, b=Y[:24], u=U)
    same(read("t.h5", channel_axis=-1, **NAMED).x, np.moveaxis(images, 3, 1))
    result = read("t.h5", x="a,u", y="a", channel_axis=3)
    same(result.x, np.concatenate([np.moveaxis(images, 3, 1), U[:, None]], 1))
    same(result.y, np.moveaxis(images, 3, 1))
    refused("t.h5", "--channel-axis 4", channel_axis=4, **NAMED)
    write("t.h5", a=changed(images, (7, 1, 2, 0), np.inf), b=Y[:24])
    refused("t.h5", "at [7, 1, 2, 0]", channel_axis=-1, **NAMED)


def test_windows_are_held_out_by_time():
    result = read(write("t.h5", a=np.arange(43.0)), x="a@0:3", y="a@3", holdout=0.25)
    same(result.test_y[:, 0], np.arange(33, 43))
    same(result.y[:, 0], np.arange(3, 30))
    assert result.test_x.min() == 30 and "by time" in result.warning
    write("t.h5", train_tokens=Y, test_tokens=Y[:5])
    assert "no test row" in facts("t.h5", context=8).warning


def test_other_formats():
    for form in "NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA":
        netcdf("t.nc", form, u=U, v=(np.int16(V * 99), GRID, {"scale_factor": 0.5}))
        result = read("t.nc", x="u", y="v", sample_axis=1)
        same(result.x, np.moveaxis(U, 1, 0))
        same(result.y, np.moveaxis(np.int16(V * 99) / 2, 1, 0))
    for compress in False, True:
        contents = {"s": {"a": X}, "b": Y + 1.0, "c": X.T, "u": U, "name": "text", "z": X * 1j}
        scipy.io.savemat("t.mat", contents, do_compression=compress)
        for name in "s/a", "c":
            result = read("t.mat", x=name, y="b", targets=CLASSES)
            same(result.x, X)
            same(result.y, Y + 1)
    same(read("t.mat", x="u", targets=NONE).x, U.transpose(0, 2, 1))
    refused("t.mat", "/z", "complex", x="z", y="b")
    np.savez_compressed("t.npz", b=Y, name=np.array(["a"]), a=np.asfortranarray(X.astype(">f8")))
    write("t.h5", storage={"a": {"compression": "lzf", "shuffle": True}}, a=X.round(), b=Y)
    same(read("t.h5", **NAMED).x, X.round())
    for budget in 0, 1000:
        same(read("t.npz", memory_budget=budget, **NAMED).x, X)
    scipy.io.savemat("t.mat", {"b": Y, "a": X})
    for path, values in ("t.nc", U), ("t.mat", X), ("t.npz", X):
        done = launch(["lockstep", "inspect", path])
        summary = f"from {values.min():.6g} to {values.max():.6g}"
        assert done.returncode == 0 and summary in done.stdout, done
        Path(path).write_bytes(Path(path).read_bytes()[:-8])
        refused(path, path, "truncated", **NAMED)


run_tests(globals())
