"""fields.py [xarray]: train_field's loss, and rollouts of its model file, against NumPy.

The data is a small ocean with land, a wind that forces it, and a temperature on two levels.
"""

import base64
import json
import re
import subprocess
import sys
from xml.etree import ElementTree

import h5py
import numpy as np

STEPS, LEVELS, LAND = 9, [10.0, 50.0], -999.0
FLAGS = (
    "--data sea.h5 --x t@0:2,wind@2,lat --y t@2 --standardize-channels --fill-missing mean "
    "--latitude lat --periodic lon --padding 0.4 --residual --width 3 --layers 2 --modes 2"
)


def run(command, status=0, same_domain=True):
    done = subprocess.run(command.split(), capture_output=True, text=True, timeout=120)
    assert done.returncode == status, (command, done.stdout, done.stderr)
    assert ("in training" not in done.stderr) == same_domain, done.stderr  # as a finer grid is
    return done.stdout if status == 0 else done.stderr


def write_sea(path, rows, columns):
    random = np.random.default_rng(rows)
    t = 280 + random.normal(size=(STEPS, 2, rows, columns)).cumsum(0) + [[[5]], [[0]]]
    t[:, :, 1, :2] = t[:, 1, 2, 3] = np.nan
    sea = {
        "time": 6.0 * np.arange(STEPS),
        "depth": LEVELS,
        "lat": np.linspace(70, -50, rows),
        "lon": np.arange(columns) * 360 / columns,
        "t": t.astype("f4").astype(float),
        "wind": random.normal(size=(STEPS, rows, columns)).astype("f4").astype(float),
    }
    with h5py.File(path, "w") as file:
        for name, values in sea.items():
            file[name] = np.nan_to_num(values, nan=LAND)
        for name, axes in ("t", "time depth lat lon"), ("wind", "time lat lon"):
            for axis, scale in enumerate(axes.split()):
                file[scale].make_scale(scale)
                file[name].dims[axis].attach_scale(file[scale])
        file["t"].attrs.update(_FillValue=LAND, units="K", long_name="temperature <sea>")
        file["time"].attrs["units"] = "hours since 2020-01-01"
        file["lat"].attrs["units"] = "degrees_north"
    return sea


def gelu(x):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


class Model:
    def __init__(self, path):
        with h5py.File(path) as file:
            self.weights = {name: array[:].astype(float) for name, array in file["model"].items()}
            x = json.loads(file["description"][:].tobytes())["fields"][0]
        self.mean, self.deviation = (np.reshape(x[k], (6, 1, 1)) for k in ("mean", "deviation"))

    def pointwise(self, name, x):
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return np.einsum("oi,ixy->oxy", weight, x) + bias[:, None, None]

    def spectral(self, name, x):
        weight = self.weights[f"{name}.weight"]
        rows, columns = x.shape[1:]
        size, kept = (round(1.4 * rows), columns), np.s_[:, [0, 1, -2, -1], :2]
        spectrum = np.fft.rfft2(x, size)
        mixed = np.zeros_like(spectrum)
        mixed[kept] = np.einsum(
            "ixy,xyio->oxy", spectrum[kept], weight[:, :, 0] + 1j * weight[:, :, 1]
        )
        return np.fft.irfft2(mixed, size)[:, :rows]

    def __call__(self, before, now, wind, lat):
        ones = np.ones((1, *wind.shape))
        x = np.concatenate([before, now, wind * ones, lat[:, None] * ones])
        x = np.nan_to_num((x - self.mean) / self.deviation)
        position = (np.arange(len(lat)) / len(lat))[:, None] * ones
        h = self.pointwise("lift", np.concatenate([x, position]))
        for i, activation in enumerate([gelu, np.array]):
            layer = f"layers.{i}"
            h = activation(
                self.pointwise(f"{layer}.pointwise", h) + self.spectral(f"{layer}.spectral", h)
            )
        return now + self.pointwise("head", gelu(self.pointwise("project", h))) * self.deviation[:2]

    def rollouts(self, sea, calls):
        """The predictions and the truth, as [windows, calls, levels, lat, lon]."""
        starts = range(STEPS - 1 - calls)
        series = [list(sea["t"][start : start + 2]) for start in starts]
        for start, t in enumerate(series):
            for call in range(calls):
                t.append(self(t[-2], t[-1], sea["wind"][start + 2 + call], sea["lat"]))
        return np.array(series)[:, 2:], np.array([sea["t"][s + 2 :][:calls] for s in starts])


def squared_norms(field, sea):
    return np.nansum(field**2 * np.cos(np.radians(sea["lat"]))[:, None], (-2, -1))


def relative_l2(guess, truth, sea):
    return np.sqrt(squared_norms(guess - truth, sea) / squared_norms(truth, sea))


def close(actual, expected, tolerance=2e-5):
    np.testing.assert_allclose(actual, expected, rtol=tolerance)


def check_training(sea):
    """With a rate of 0, the first step's loss is that of the saved weights."""
    run(f"train_field {FLAGS} --unroll 3 --lr 0 --steps 1 --batch 5 --log-every 1 --out run")
    model = Model("run/latest.h5")
    close(model.mean[:4].ravel(), np.tile(np.nanmean(sea["t"], (0, 2, 3)), 2), 2e-3)
    guess, truth = (t - model.mean[:2] for t in model.rollouts(sea, 3))
    with open("run/metrics.jsonl") as log:
        close(json.loads(log.readline())["loss"], relative_l2(guess, truth, sea).mean())
    return model


def check_evaluation(model, sea, path):
    found = json.loads(run(f"lockstep evaluate run --data {path} --rollout 3 --batch 2 --json"))
    close(found["relative_l2"], relative_l2(*model.rollouts(sea, 1), sea).mean())
    guess, truth = model.rollouts(sea, 3)
    assert found["rollout"]["windows"] == len(truth)
    area = squared_norms(0 * truth + 1, sea).sum(0)
    for level, depth in enumerate(LEVELS):
        field = found["rollout"]["fields"][f"t[{depth:g}]"]
        assert field["units"] == "K" and field["lead"] == [1, 2, 3]
        for prefix, values in ("", guess), ("persistence_", sea["t"][1:6, None]):
            rmse = np.sqrt(squared_norms(values - truth, sea).sum(0) / area)
            close(field[f"{prefix}rmse"], rmse[:, level])
            close(field[f"{prefix}relative_l2"], relative_l2(values, truth, sea).mean(0)[:, level])


def check_prediction(model, sea, path):
    expected = model.rollouts(sea, 3)[0]
    for output in "out.h5", "out.nc":
        run(f"lockstep predict run --data {path} --rollout 3 --batch 2 -o {output}")
    with h5py.File("out.h5") as plain, h5py.File("out.nc") as file:
        np.testing.assert_allclose(plain["prediction"], expected, atol=1e-4, rtol=0)
        np.testing.assert_array_equal(file["t"], plain["prediction"])
        axes = [axis[0].name for axis in file["t"].dims]
        assert axes == ["/init_time", "/lead", "/depth", "/lat", "/lon"], axes
        for name in "depth", "lat", "lon":
            close(file[name], sea[name])
        close(file["time"], sea["time"][1:6, None] + [6, 12, 18])
        assert file["t"].attrs["long_name"] == b"temperature <sea>"


def check_picture():
    run("lockstep plot run --data sea.h5 --rollout 2 --field t[50] -o fields.svg")
    picture = ElementTree.parse("fields.svg").getroot()
    texts = [text.text for text in picture.findall(".//{*}text")]
    assert [t for t in texts if "lead" in t] == [f"t[50] (K), lead {k}" for k in (1, 2)], texts
    maps = [image.get("href").split(",")[1] for image in picture.findall(".//{*}image")[::2]]
    sizes = [list(np.frombuffer(base64.b64decode(png)[16:24], ">u4")) for png in maps]
    assert sizes == [[6, 5]] * 6, sizes


def check_land_of_targets(sea):
    """The wind has no gaps. One place lacks a temperature only at times, and is no land."""
    write_sea("cloudy.h5", 5, 6)
    with h5py.File("cloudy.h5", "r+") as file:
        file["t"][:-1, 0, 4, 4] = LAND
    flags = "--x wind@0 --y t@0:2 --width 2 --layers 1 --steps 1 --batch 2"
    run(f"train_field --data cloudy.h5 {flags} --out wind")

    def gaps(arguments, same_domain=True):
        run(f"lockstep predict wind --data {arguments} -o wind.h5 --force", 0, same_domain)
        with h5py.File("wind.h5") as file:
            return np.isnan(file["prediction"])

    land = np.isnan(sea["t"][:2]).reshape(4, 5, 6)
    np.testing.assert_array_equal(gaps("sea.h5"), [land] * STEPS)
    assert not gaps("sea.h5 --keep-unseen").any()
    with h5py.File("cloudy.h5", "r+") as file:
        file["lon"][:] += 30
    assert not gaps("cloudy.h5", same_domain=False).any()


def check_xarray(model, sea):
    import xarray

    run("lockstep predict run --data sea.h5 -o next.nc")
    with xarray.open_dataset("next.nc") as predicted:
        hours = (predicted.time - np.datetime64("2020-01-01")) / np.timedelta64(1, "h")
        close(hours, sea["time"][2:])
        close(predicted.t, model.rollouts(sea, 1)[0][:, 0])
        assert predicted.t.dims == ("time", "depth", "lat", "lon") and predicted.t.units == "K"
    with xarray.open_dataset("out.nc") as predicted:
        chosen = predicted.t.sel(init_time="2020-01-01T12", lead=2, depth=50)
        assert chosen.time == np.datetime64("2020-01-02") and chosen.isnull().sum() == 3
        assert predicted.lat.units == "degrees_north"


def check_refusals():
    for flags, message in (
        (FLAGS.replace("t@0:2,", "t@0,t@1,").replace("t@2 ", "t@4 ") + " --unroll 2", "needs t@3"),
        (FLAGS.replace(",lat ", " "), "add lat to --x"),
        (FLAGS.replace("periodic lon", "periodic z"), "no axis 'z'"),
        (FLAGS + " --resized-crops 0.5", "--resized-crops moves only the inputs"),
    ):
        assert re.search(message, run(f"train_field {flags} --out never", 2))
    assert "not to a table" in run("lockstep predict run --data sea.h5 --rollout 2 -o a.csv", 2)


coarse, fine = write_sea("sea.h5", 5, 6), write_sea("fine.h5", 10, 9)
trained = check_training(coarse)
check_evaluation(trained, fine, "fine.h5")
check_prediction(trained, fine, "fine.h5")
check_picture()
check_land_of_targets(coarse)
if sys.argv[1:] == ["xarray"]:
    check_evaluation(trained, coarse, "sea.h5")
    check_xarray(trained, coarse)
    check_refusals()
