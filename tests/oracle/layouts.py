"""layouts.py [NAME...]: each layout of trajectory_files.py, from train_field to xarray."""

import json
import sys
import warnings

import h5py
import numpy as np
import trajectory_files as files
import xarray
from dataset_tool import launch

CALLS = 3
warnings.simplefilter("ignore", RuntimeWarning)  # for means over land


def run(*words, ranks=1):
    done = launch([*words, "--device", "cpu"], ranks)
    assert done.returncode == 0, (words, done.stderr)
    return done


def flags_of(options):
    words = [[f"--{key.replace('_', '-')}", value] for key, value in options.items()]
    return [word for pair in words for word in pair if word is not True]


def train(data, out, *more, ranks=1):
    small = "--width 16 --layers 2 --batch 6 --lr 0.02 --standardize-channels".split()
    held = [] if data.path == "well" else ["--holdout", 0.25]
    words = ["--data", data.path, *flags_of(data.options), *small, *held, "--out", out, *more]
    assert "warning" not in run("train_field", *words, ranks=ranks).stderr


def weights(run_folder, step):
    with h5py.File(f"{run_folder}/checkpoint-{step}.h5") as file:
        return {name: values[...].tobytes() for name, values in file["model"].items()}


def rmse(a, b):
    """Of [windows, leads, components, grid...], by component and lead."""
    return np.sqrt(np.nanmean((a - b) ** 2, axis=(0, *range(3, a.ndim)), dtype="f8")).T


def check_rollout(data, model, stride):
    """Returns the mean ratio of the model's error to that of persistence. So few trajectories
    show no skill on others, so those of training count."""
    trajectories = list(range(6)) if data.path == "well" else None
    words = [model, "--data", data.path, "--rollout", CALLS, "--space-stride", stride]
    words += ["--split", "train"] if trajectories else []
    run("lockstep", "predict", *words, "-o", "out.nc", "--force", ranks=2)
    run("lockstep", "predict", *words, "-o", "out.h5", "--force")
    report = json.loads(run("lockstep", "evaluate", *words, "--json").stdout)["rollout"]
    reported, ratios, joined = iter(report["fields"].values()), [], []
    with xarray.open_dataset("out.nc", decode_times=False) as out:
        for name, values in data.grid:
            np.testing.assert_array_equal(out[name], values[::stride])
        time = next(out[name].values for name in ("time", "t") if name in out.coords)
        spacing = data.times[1] - data.times[0]
        last = np.rint(out.init_time.values / spacing).astype(int)
        steps = last[:, None] + np.arange(1, CALLS + 1)
        np.testing.assert_allclose(time, steps * spacing, rtol=1e-6)
        which = out.trajectory.values if "trajectory" in out.coords else 0 * last
        for name in data.targets:
            truth = data.variables[name][trajectories or slice(None)]
            truth = truth[(..., *[slice(None, None, stride)] * len(data.grid))]
            variable = out[name.split("/")[-1]]
            assert variable.dims[-len(data.grid) :] == tuple(axis for axis, _ in data.grid)
            predicted = variable.values.reshape(len(last), CALLS, *truth.shape[2:])
            joined.append(predicted)
            assert (np.isnan(predicted) == np.isnan(truth[0, 0])).all(), name
            known = steps[:, -1] < truth.shape[1]
            assert known.sum() == report["windows"] == len(truth) * (truth.shape[1] - 1 - CALLS)
            future = truth[which[known, None], steps[known]]
            present = truth[which[known], last[known]][:, None]
            for error, still in zip(rmse(predicted[known], future), rmse(present, future)):
                field = next(reported)
                np.testing.assert_allclose(field["rmse"], error, rtol=2e-3)
                np.testing.assert_allclose(field["persistence_rmse"], still, rtol=1e-4)
                ratios.append(error / still)
    with h5py.File("out.h5") as file:
        np.testing.assert_allclose(file["prediction"], np.concatenate(joined, 2), atol=1e-4)
    return np.mean(ratios)


def check_gridded(make):
    data = make()
    name = f"{make.__name__}-run"
    train(data, name, "--steps", 200, "--modes", 3, "--periodic", "all", "--residual")
    ratio = check_rollout(data, name, 1)
    print(f"{name}: the rollout's error is {ratio:.3f} of persistence's", flush=True)
    assert ratio < 0.5
    # What the run held out has the loss that the run reported for it.
    with open(f"{name}/metrics.jsonl") as log:
        tested = [line for line in map(json.loads, log) if line.get("split") == "test"][-1]
    words = [name, "--data", data.path, "--split", "test", "--json"]
    report = json.loads(run("lockstep", "evaluate", *words).stdout)
    np.testing.assert_allclose(report["loss"], tested["loss"], rtol=1e-4)
    report = json.loads(run("lockstep", "evaluate", *words, "--rollout", 2).stdout)
    assert 0 < report["rollout"]["windows"] < tested["count"]
    # A U-Net on every other point, trained through two calls, then run on all points too.
    coarse = "--model unet --steps 3 --space-stride 2 --unroll 2 --exact --micro-batch 2".split()
    train(data, f"{name}-1", *coarse)
    train(data, f"{name}-3", *coarse, ranks=3)
    assert weights(f"{name}-1", 3) == weights(f"{name}-3", 3)
    for stride in 2, 1:
        check_rollout(data, f"{name}-3", stride)


def check_reanalysis_metadata():
    run("lockstep", "predict", "reanalysis-run", "--data", "era", "--rollout", 2, "-o", "era.nc")
    with xarray.open_dataset("era.nc") as out:
        assert (out.z.units, out.sst.units, out.level.units) == ("m", "K", "hPa")
        assert out.z.dims == ("init_time", "lead", "level", "lat", "lon")
        assert list(out.level.values) == [850, 500, 250]
        assert out.time.sel(init_time="2020-01-06", lead=2) == np.datetime64("2020-01-08")


def check_darcy():
    data = files.darcy()
    train(data, "darcy", "--steps", 20)
    run("lockstep", "predict", "darcy", "--data", data.path, "-o", "darcy.nc")
    report = json.loads(run("lockstep", "evaluate", "darcy", "--data", data.path, "--json").stdout)
    truth = data.variables["tensor"][:, 0, 0]
    with xarray.open_dataset("darcy.nc") as out:
        np.testing.assert_array_equal(out.y, data.grid[1][1])
        errors = np.linalg.norm(out.tensor.values - truth, axis=(1, 2))
    errors /= np.linalg.norm(truth, axis=(1, 2))
    np.testing.assert_allclose(report["relative_l2"], errors.mean(), rtol=1e-4)


def check_basins():
    """A grid of no axes, so the model is train_mlp's. The rain is forcing."""
    basin = files.basins()[0]
    words = "--x flow@0:2,rain@2,area,slope --y flow@2 --skip-gaps --standardize-channels".split()
    run(
        "train_mlp",
        "--data",
        "basins",
        *words,
        "--hidden",
        16,
        "--lr",
        0.02,
        "--steps",
        300,
        "--out",
        "flow",
    )
    words = ["flow", "--data", "basins/basin0.nc", "--rollout", CALLS]
    run("lockstep", "predict", *words, "-o", "flow.nc")
    field = json.loads(run("lockstep", "evaluate", *words, "--json").stdout)["rollout"]["fields"][
        "flow"
    ]
    with xarray.open_dataset("flow.nc") as out:
        days = (out.date.values - np.datetime64("1990-01-01")) // np.timedelta64(1, "D")
        predicted = out.flow.values
    windows = np.stack([basin["flow"][t : t + 2 + CALLS] for t in range(len(days))])
    np.testing.assert_array_equal(days[:, 0], np.arange(len(days)) + 2)
    assert (np.isnan(predicted[:, 0]) == np.isnan(windows[:, :2]).any(axis=1)).all()
    whole = np.isfinite(windows[:, :-1]).all(axis=1)
    errors = np.sqrt(np.nanmean((predicted - windows[:, 2:])[whole] ** 2, axis=0))
    np.testing.assert_allclose(field["rmse"], errors, rtol=1e-4)
    assert (errors < 0.5 * np.array(field["persistence_rmse"])).all()


wanted = sys.argv[1:] or [make.__name__ for make in files.GRIDDED] + ["darcy", "basins"]
for make in files.GRIDDED:
    if make.__name__ in wanted:
        check_gridded(make)
for name, check in (
    ("reanalysis", check_reanalysis_metadata),
    ("darcy", check_darcy),
    ("basins", check_basins),
):
    if name in wanted:
        check()
