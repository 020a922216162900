"""For examples/train_stations.c: `make` writes data. `log RUN` compares what a run has logged with
NumPy, and `model RUN` what its file predicts and evaluates."""

import csv
import json
import sys
from pathlib import Path

import h5py
import numpy as np
from dataset_tool import launch, write

TARGETS = ("temperature", "rain")


def make(path, rows, seed):
    random = np.random.default_rng(seed)
    readings = random.normal(size=(rows, 3)) * [1, 5, 0.1] + [0, 1000, 0]
    station = np.arange(rows) % 4
    temperature = 280 + 3 * readings[:, 0] + station + random.normal(size=rows)
    rain = np.abs(readings[:, 1] - 1000) + station
    # In file order, some ranks and micro-batches then have no rain at all.
    temperature[random.random(rows) < 0.3] = np.nan
    rain[np.arange(rows) % 16 < 11] = np.nan
    gaps = dict.fromkeys(TARGETS, {"_FillValue": np.nan})
    write(path, gaps, readings=readings, station=station, temperature=temperature, rain=rain)


def load(path, group="/"):
    with h5py.File(path) as file:
        return {name: value[:] for name, value in file[group].items()}


def forward(run, trained_on, data):
    w = load(f"{run}/latest.h5", "model")
    x = (data["readings"] - trained_on["readings"].mean(0)) / trained_on["readings"].std(0)
    hidden = x @ w["readings.weight"].T + w["readings.bias"] + w["station.weight"][data["station"]]
    return {
        name: (np.tanh(hidden) @ w[f"{name}.weight"][0] + w[f"{name}.bias"])
        * np.nanstd(trained_on[name])
        + np.nanmean(trained_on[name])
        for name in TARGETS
    }


def measure(predicted, trained_on, data):
    error = {name: predicted[name] - data[name] for name in TARGETS}
    squared = np.nanmean(error["temperature"] ** 2)
    found = {
        "count": len(data["rain"]),
        "temperature_mse": squared / np.nanvar(trained_on["temperature"]),
        "rain_mae": np.nanmean(np.abs(error["rain"])) / np.nanstd(trained_on["rain"]),
        "temperature_r2": 1 - squared / np.nanvar(data["temperature"]),
    }
    return found | {"loss": found["temperature_mse"] + 0.5 * found["rain_mae"]}


def command(words, ranks=1):
    done = launch(["lockstep", *words.split()], ranks)
    assert done.returncode == 0 and not done.stderr, (words, done.stderr)
    return done.stdout


def close(found, expected):
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, rtol=2e-5, atol=2e-5, err_msg=name)


def check_log(run, trained_on):
    lines = [json.loads(line) for line in Path(run, "metrics.jsonl").read_text().splitlines()]
    assert [line["split"] for line in lines if line["split"] != "train"] == [
        "validation",
        "validation",
        "test",
    ]
    for line in lines[-2:]:
        data = load(f"{line['split']}.h5")
        close(line, measure(forward(run, trained_on, data), trained_on, data))


def check_model(run, trained_on):
    data = load("test.h5")
    predicted = forward(run, trained_on, data)
    found = json.loads(command(f"evaluate {run}/latest.h5 --data test.h5 --json --batch 5", 2))
    close(found, measure(predicted, trained_on, data))
    close(found, {"rain.rmse": np.nanmean((predicted["rain"] - data["rain"]) ** 2) ** 0.5})

    write("inputs.h5", station=data["station"], other=data["readings"])
    command(f"predict {run}/latest.h5 --data inputs.h5 --x readings=other -o p.h5")
    close(load("p.h5", "prediction"), {name: y[:, None] for name, y in predicted.items()})
    command(f"predict {run}/latest.h5 --data test.h5 --x station,readings -o p.csv")
    rows = list(csv.DictReader(Path("p.csv").read_text().splitlines()))
    close({name: [float(row[f"predicted_{name}"]) for row in rows] for name in TARGETS}, predicted)


if __name__ == "__main__":
    if sys.argv[1] == "make":
        make("train.h5", 75, 0)
        make("validation.h5", 29, 1)
        make("test.h5", 37, 2)
    elif sys.argv[1] == "log":
        check_log(sys.argv[2], load("train.h5"))
    else:
        check_model(sys.argv[2], load("train.h5"))
