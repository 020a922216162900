"""The rows that are read from simulation data are the windows that NumPy cuts from it."""

import json
import os

import h5py
import numpy as np
import trajectory_files as files
from dataset_tool import NONE, facts, read, refused, run_tests, same, write


def cut(data, names, starts, steps, time_stride=1, space_stride=1):
    """Rows of [channels, grid...]; `starts` has a trajectory and a kept step for each."""
    grid = data.variables[data.targets[0]].shape[3:]
    points = (..., *[slice(None, None, space_stride)] * len(grid))

    def channels(name, trajectory, start):
        values = data.variables[name][trajectory % len(data.variables[name]), ::time_stride]
        values = values[[start + step for step in steps]] if len(values) > 1 else values
        return np.broadcast_to(values, values.shape[:2] + grid)[points].reshape(-1, *kept)

    kept = np.zeros(grid)[points].shape
    rows = [np.concatenate([channels(name, *start) for name in names]) for start in starts]
    return np.array(rows, "f4")


def starts_of(trajectories, steps, reach=3, stride=1):
    return [(b, t) for b in trajectories for t in range(0, steps - reach + 1, stride)]


def expect_rows(x, y, data, starts, later=0, **strides):
    inputs = cut(data, data.inputs, starts, [later, later + 1], **strides)
    same(x, np.nan_to_num(inputs, nan=data.options.get("fill_missing", 0)))
    same(y, np.nan_to_num(cut(data, data.targets, starts, [later + 2], **strides)))


def on_grid(data, **options):
    return read(data.path, **{"on_grid": True, **data.options, **options})


def test_every_layout():
    for make in files.GRIDDED:
        data = make()
        count, steps = data.variables[data.targets[0]].shape[:2]
        trained = range(6 if make is files.well else count)
        for time, space in (1, 1), (2, 3):
            strides = {"time_stride": time, "space_stride": space}
            result = on_grid(data, times=4, **strides)
            starts = starts_of(trained, -(-steps // time))
            expect_rows(result.x, result.y, data, starts, **strides)
            assert not result.warning, result.warning
            assert [(n, v) for n, _, v in result.grid] == [
                (n, list(v[::space])) for n, v in data.grid
            ]
            windows = [window for window in result.windows if window[0] == 0]
            same([w[1] for w in windows], [b for b, _ in starts])
            spacing = data.times[1] - data.times[0]
            times = [data.times[t * time] + spacing * time * np.arange(4) for _, t in starts]
            np.testing.assert_allclose([w[3] for w in windows], times, atol=1e-6)
        # A model's schema is enough to read the same inputs again.
        schema = result.schema | ({"split": "train"} if make is files.well else {})
        again = read(data.path, x=data.options["x"], targets=NONE, schema=json.dumps(schema))
        starts = starts_of(trained, -(-steps // time), reach=2)
        same(again.x, np.nan_to_num(cut(data, data.inputs, starts, [0, 1], **strides), nan=280))


def test_as_many_steps_as_levels():
    data = files.reanalysis("short", months=(3, 3, 1, 1))
    result = on_grid(data)
    expect_rows(result.x, result.y, data, starts_of([0], 8))


def test_a_label_for_each_trajectory():
    u, kind = files.waves(0, 6, 4, 1, 5)[:, :, 0], np.arange(6) % 3
    result = read(write("t.h5", u=u, kind=kind), x="u@0:3", y="kind", time_axis=1)
    same(result.y, np.repeat(kind, 2))
    assert result.classes == 3 and result.y_dtype == "int32" and not result.warning


def test_darcy_has_no_time():
    data = files.darcy()
    result = on_grid(data)
    same(result.x, data.variables["nu"][:, 0])
    same(result.y, data.variables["tensor"][:, 0])


def test_the_well_has_splits_and_describes_itself():
    data = files.well()
    result = read(
        data.path, times=1, **data.options | {"x": "t1_fields/velocity@0:2,scalars/viscosity"}
    )
    data.inputs = ["t1_fields/velocity", "scalars/viscosity"]
    expect_rows(result.test_x, result.test_y, data, starts_of([6, 7], 8))
    assert sum(window[0] == 2 for window in result.windows) == 12
    described = [(c["step"], c["component"], c["place"], c["static"]) for c in result.channels]
    assert described == [(i // 2 % 2, i % 2, 64 * i, i == 4) for i in range(5)], described
    refused(data.path, "test rows of its own", holdout=0.2, **data.options)
    refused(data.path, "axes stxycc", "--time-axis 0", time_axis=0, **data.options)
    refused(data.path, "does not change", x="scalars/viscosity@0:2", y="t0_fields/density@2")


def test_storage_and_streaming_change_no_row():
    random = np.random.default_rng(0)
    storages = [{}, {"chunks": (4, 3, 8), "compression": "gzip"}, {"chunks": (1, 5, 16)}]
    for case in range(6):
        count, steps = random.integers(5, 40, 2) + [0, 15]
        data = files.burgers(trajectories=count, steps=steps, **storages[case % 3])
        time, window, ahead = random.integers(1, 4, 3)
        options = {"time_stride": time, "window_stride": window, "ahead": ahead}
        budget = [0, 6000, 0, 5000, 16000, 3000][case]
        result = on_grid(data, memory_budget=budget, **options)
        assert (result.slots > 0) == (budget > 0), case
        starts = starts_of(range(count), -(-steps // time), 3 + ahead, window)
        expect_rows(result.x, result.y, data, starts, later=ahead, time_stride=time)
    data = files.burgers()
    result = on_grid(data, unroll=3)
    expect_rows(result.x, result.y, data, starts_of(range(8), 7, 5), later=2)
    # Time last and samples in the middle, in steps too large for one tile.
    u = files.waves(0, 3, 5, 1, 130, 120)
    write("t.h5", u=u[:, :, 0].transpose(2, 0, 3, 1))
    result = read("t.h5", x="u@0:2", y="u@2", sample_axis=1, time_axis=-1, space_stride=2)
    same(result.y, u[:, 2:, 0, ::2, ::2].reshape(-1, 65, 60))


def held_out(data, trained, **options):
    """What `--split test` reads for the model of `trained`."""
    names = {name: data.options[name] for name in "xy"}
    schema = json.dumps(trained.schema | {"split": "test"})
    return read(data.path, schema=schema, **names, **options)


def test_holdouts_do_not_leak():
    data = files.burgers(trajectories=20, steps=12)
    result = on_grid(data, holdout=0.25, times=1)
    held = sorted({window[1] for window in result.windows if window[0] == 1})
    assert len(held) == 5
    expect_rows(result.test_x, result.test_y, data, starts_of(held, 12))
    again = held_out(data, result, ahead=4, window_stride=2, memory_budget=8000)
    expect_rows(again.x, again.y, data, starts_of(held, 12, 7, 2), later=4)
    trained = starts_of([b for b in range(20) if b not in held], 12)
    expect_rows(result.x, result.y, data, trained)
    streamed = on_grid(data, holdout=0.25, shuffle=True, ranks=3, memory_budget=8000)
    assert streamed.slots > 0 and streamed.y.tolist() != result.y.tolist()
    assert sorted(streamed.y.tolist()) == sorted(result.y.tolist())
    result = on_grid(data, holdout=0.3, holdout_last=True)
    expect_rows(result.x, result.y, data, [(b, t) for b in range(20) for t in range(5)])
    expect_rows(result.test_x, result.test_y, data, [(b, t) for b in range(20) for t in (7, 8, 9)])
    again = held_out(data, result, ahead=1)
    expect_rows(again.x, again.y, data, [(b, t) for b in range(20) for t in (7, 8)], later=1)
    schema = json.dumps(result.schema | {"split": "test"})
    refused(files.burgers().path, "had 200 windows", schema=schema, **data.options)
    u = np.random.default_rng(0).normal(size=(6, 4, 70))
    names = {"x": "u@0", "y": "u@1"}
    for name, values in ("runs.h5", u), ("copy.h5", u), ("reordered.h5", u[::-1]):
        write(name, u=values)
    result = read("runs.h5", time_axis=1, space_stride=2, holdout=0.3, **names)
    schema = json.dumps(result.schema | {"split": "test"})
    same(read("copy.h5", schema=schema, space_stride=1, **names).y[..., ::2], result.test_y)
    refused("reordered.h5", "u in reordered.h5 has other values", schema=schema, **names)
    data = files.reanalysis()
    again = held_out(data, on_grid(data, holdout=0.4), ahead=2)
    expect_rows(again.x, again.y, data, [(0, t) for t in range(8, 12)], later=2)
    data = files.reaction()
    result = on_grid(data, holdout=0.2, times=1)
    held = sorted({window[1] for window in result.windows if window[0] == 1})
    assert len(held) == 2
    expect_rows(result.test_x, result.test_y, data, starts_of(held, 6))
    again = held_out(data, result, ahead=1)
    expect_rows(again.x, again.y, data, starts_of(held, 6, 4), later=1)
    refused(data.path, "two files", holdout=0.2, holdout_by_file=True, **data.options)


def test_one_statistic_for_each_variable():
    data = files.reanalysis("era3", form="NETCDF3_CLASSIC")
    options = {"holdout": 0.25, "standardize_channels": True, "fill_missing": "mean", "times": 1}
    result = on_grid(data, **options)
    assert result.rows == [8, 4]  # steps 0 to 9, and 10 to 15
    seen = {name: values[0, :10].astype("f8") for name, values in data.variables.items()}
    for name, statistic in ("mean", np.nanmean), ("deviation", np.nanstd):
        of = {key: statistic(values, axis=(0, 2, 3)) for key, values in seen.items()}
        inputs = [of["z"], of["z"], of["sst"], of["sst"], of["orography"], of["lat"]]
        for field, expected in ("x", inputs), ("y", [of["z"], of["sst"]]):
            actual = getattr(result, f"{field}_{name}")
            np.testing.assert_allclose(actual, np.repeat(np.concatenate(expected), 96), atol=1e-9)
    np.testing.assert_allclose(result.x[:, 8].std(), 1, rtol=1e-5)  # orography survives
    same(result.x[:, 6, :2, :3], np.zeros((8, 2, 3)))
    same(result.w, ~np.isnan(cut(data, data.targets, starts_of([0], 10), [2])))
    assert "orography is the same" in on_grid(data, standardize=True).warning
    assert len(result.schema["fill"]) == 10
    assert result.channels[1]["axis"] == ["level", "hPa", [850, 500, 250]]
    assert result.time[:2] == ["time", "hours since 2020-01-01 00:00:00"]
    assert [channel["units"] for channel in result.channels[5:]] == [
        "m",
        "K",
        "K",
        "m",
        "degrees_north",
    ]
    data = files.burgers(trajectories=30, steps=20)
    one, three = (
        on_grid(data, standardize_channels=True, memory_budget=9000, ranks=n) for n in (1, 3)
    )
    assert (one.x_mean, one.x_deviation, one.identity) == (
        three.x_mean,
        three.x_deviation,
        three.identity,
    )
    np.testing.assert_allclose(one.y_deviation, data.variables["tensor"].astype("f8").std())


def test_a_break_between_files():
    data = files.reanalysis("broken")
    for name in "z", "sst":
        os.remove(f"broken/{name}_11.nc")
    result = on_grid(data)
    expect_rows(result.x, result.y, data, [(0, t) for t in [*range(4), *range(10, 14)]])
    assert "z_10.nc ends at the time 120" in result.warning, result.warning
    refused(files.burgers().path, "--join-files", join_files=True, **files.burgers().options)


def test_gaps_are_skipped():
    written = files.basins()
    options = {"x": "weather=rain@0:6+heat@0:6,area", "y": "flow@5"}
    options |= {"input_fields": "weather,area", "target_fields": "flow"}
    refused("basins", "/basin", "NaN", **options)
    assert "jumps" in facts("basins", fill_missing=0, **options).warning
    x, y = [], []
    for basin in written:
        for t in range(len(basin["date"]) - 5):
            weather = np.stack([basin["rain"][t : t + 6], basin["heat"][t : t + 6]])
            whole = basin["date"][t + 5] - basin["date"][t] == 5
            if whole and np.isfinite(weather.sum() + basin["flow"][t + 5]):
                x.append(weather)
                y.append([basin["flow"][t + 5]])
    for more in {}, {"ranks": 3, "memory_budget": 3000}:
        result = read("basins", skip_gaps=True, **options, **more)
        same(result.x, x)
        same(result.y, y)
        assert f"{450 - len(x)} of the 450 rows have gaps" in result.warning, result.warning
    # Land is filled in, and a step that is missing altogether is a gap.
    u = files.waves(0, 2, 9, 1, 4)[:, :, 0]
    u[..., 0] = u[1, 4] = np.nan
    options = {"x": "u@0:2", "y": "u@2", "time_axis": 1, "skip_gaps": True}
    refused(write("t.h5", u=u), "leaves none", "--fill-missing", **options)
    kept = [*u[0, 2:], *u[1, [2, 3, 7, 8]]]
    same(read("t.h5", fill_missing=0, **options).y, np.nan_to_num(kept))


def test_windows_across_trajectories_are_doubted():
    windows = {"x": "tensor@0:2", "y": "tensor@2"}
    data = files.burgers(trajectories=40, steps=21, points=64)
    assert "40 trajectories" in facts(data.path, **windows).warning
    u = data.variables["tensor"][:, :, 0]
    assert "--time-axis 1" in facts(write("t.h5", tensor=u), **windows).warning
    assert not facts("t.h5", time_axis=0, **windows).warning
    series = files.waves(0, 1, 40, 1, 16, 64)[0, :, 0]
    assert not facts(write("t.h5", tensor=series), **windows).warning


def test_axes_that_sizes_leave_open():
    u, nu = files.waves(0, 5, 5, 1, 4)[:, :, 0], np.arange(5, dtype="f4")
    options = {"y": "u@1", "time_axis": 1}
    refused(write("t.h5", u=u, nu=nu, odd=np.ones(7)), "s or t", "@axes:", x="u@0,nu", **options)
    refused("t.h5", "/odd, of shape [7], does not fit", x="u@0,odd", **options)
    refused("t.h5", "@axes: takes", x="u@0,nu@axes:ss", **options)
    refused("t.h5", "/u, of shape [5, 5, 4], does not have the axes st", x="u@0@axes:st", y="u@1")
    refused("t.h5", "--time-axis 3", x="u@0", y="u@1", time_axis=3)
    result = read("t.h5", x="u@0,nu@axes:s", **options)
    same(result.x[:, 1], np.repeat(nu, 16).reshape(20, 4))
    write("one.h5", u=u[3], nu=nu[3])
    single = read("one.h5", x="u@0,nu", y="u@1", schema=json.dumps(result.schema))
    same(single.x, result.x[12:16])
    with h5py.File("t.h5", "r+") as file:
        file["u"][3, 4, 2] = np.inf
    refused("t.h5", "/u, at [3, 4, 2]", x="u@0", space_stride=2, time_stride=2, **options)


def write_named(path, axes, step=6, units="hours", lat=(9, 3, -3)):
    at = {"member": [1, 2], "time": step * np.arange(4), "lat": lat}
    shape = [len(at[name]) for name in axes]
    with h5py.File(write(path, u=np.ones(shape), v=np.ones(shape), **at), "r+") as file:
        file["time"].attrs["units"] = f"{units} since 2020-01-01"
        for axis, name in enumerate(axes):
            file[name].make_scale(name)
            for variable in "uv":
                file[variable].dims[axis].attach_scale(file[name])
    return path


def test_time_and_grid_are_as_in_training():
    usual, swapped = ("member", "time", "lat"), ("time", "member", "lat")
    windows = {"x": "u@0", "y": "v@1", "time_axis": 1}
    trained = facts(write_named("a.h5", usual), **windows)
    model = {"x": "u@0", "targets": NONE, "schema": json.dumps(trained.schema)}
    assert not facts(write_named("b.h5", usual, 0.25, "days"), **model).warning
    assert "time is 3, but 6 in training" in facts(write_named("b.h5", usual, 3), **model).warning
    assert not facts("b.h5", time_stride=2, **model).warning
    assert "time is 3, but 6 in a.h5" in facts("a.h5,b.h5", **windows).warning
    refused(write_named("b.h5", swapped), "time as its axis 0", "in training", **model)
    assert facts("b.h5", time_axis=0, sample_axis=1, **model).rows[0] == 8
    refused("a.h5,b.h5", "time as its axis 0", "in a.h5", **windows)
    refused(write_named("b.h5", usual, lat=(-3, 3, 9)), "reverse it", **model)


run_tests(globals())
