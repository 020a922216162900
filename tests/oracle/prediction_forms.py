"""`lockstep predict` prepares inputs as training did. NumPy gives the results, from the weights."""

import csv
import json
import shutil
from pathlib import Path

import h5py
import netCDF4
import numpy as np
from command_checks import run_tests
from command_checks import write as write_text
from dataset_tool import expect_refusal, launch, same, write
from PIL import Image

random = np.random.default_rng(4)


def run(command, ranks=1):
    done = launch(command.split(), ranks)
    assert done.returncode == 0, (command, done.stderr)
    return done


def train(flags):
    """The trained network, as a function of rows."""
    run(f"train_mlp --out run --device cpu --hidden 6 --steps 3 {flags}")
    with h5py.File("run/latest.h5") as file:
        w = {name: value[:].astype("f8") for name, value in file["model"].items()}

    def network(x):
        rows = np.reshape(x, (len(x), -1))
        hidden = np.maximum(rows @ w["layers.0.weight"].T + w["layers.0.bias"], 0)
        return hidden @ w["layers.1.weight"].T + w["layers.1.bias"]

    return network


def predict(flags, ranks=1):
    run(f"lockstep predict run -o out.h5 --device cpu {flags}", ranks)
    with h5py.File("out.h5") as file:
        return {name: value[:] for name, value in file.items()}


def predict_table(flags):
    run(f"lockstep predict run -o out.csv --device cpu {flags}")
    with open("out.csv", newline="") as file:
        return list(csv.reader(file))


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def test_the_model_remembers_how_gaps_were_filled():
    a, b, y = random.normal(size=(3, 30))
    a[::4] = np.nan
    write("t.h5", a=a, b=b, y=y)
    network = train("--data t.h5 --x a,b --y y --fill-missing mean --mark-missing")
    expected = network([[np.nanmean(a), 2, 1, 0], [1, b.mean(), 0, 1]])
    write("new.h5", a=[np.nan, 1], b=[2, np.nan])
    close(predict("--data new.h5")["prediction"], expected)
    write_text("new.dat", "# b a y\n2 nan 0\nNA 1 0\n")
    close(predict("--data new.dat")["prediction"], expected)
    found = json.loads(run("lockstep evaluate run --data new.dat --json").stdout)
    close(found["loss"], np.mean(expected**2))


def test_filled_runs_resume_exactly_on_other_ranks():
    a = random.normal(size=(40, 3))
    a[::3, 1] = np.nan
    np.savez("t.npz", a=a, b=np.eye(3)[np.arange(40) % 3])
    flags = "--data t.npz --x a --y b --fill-missing mean --mark-missing --standardize"
    command = f"train_mlp {flags} --exact --batch 16 --hidden 4 --device cpu --schedule constant"
    run(f"{command} --out whole --steps 4")
    run(f"{command} --out parts --steps 2", ranks=2)
    run(f"{command} --out parts --steps 4")
    run("lockstep diff whole/latest.h5 parts/latest.h5")


def test_gaps_among_scaled_inputs():
    np.savez("t.npz", x=[[np.nan, 20], [30, 40], [50, np.nan]], y=[0.5, 1, 2])
    run("lockstep import t.npz --scale 0.1 --fill-missing mean --mark-missing -o t.h5")
    expected = train("--data t.h5 --fill-missing 0")([[4, 2, 1, 0], [3, 4, 0, 0], [5, 3, 0, 1]])
    close(predict("--data t.h5")["prediction"], expected)
    close(predict("--data t.npz --x x --scale 0.1")["prediction"], expected)
    np.save("new,rows.npy", np.asfortranarray(np.load("t.npz")["x"], ">f4"))
    close(predict("--data new,rows.npy --scale 0.1 --fill-missing mean")["prediction"], expected)
    write_text("new.csv", "a,b\n,20\n30,40\n")
    close(predict("--data new.csv --scale 0.1 --fill-missing 40")["prediction"], expected[:2])
    np.save("y.npy", [0.5, 1, 2])
    Path("new,rows.npy").rename("x.npy")
    done = run("lockstep evaluate run --data x.npy,y.npy --x x --y y --scale 0.1 --json")
    close(json.loads(done.stdout)["loss"], np.mean((expected[:, 0] - [0.5, 1, 2]) ** 2))
    write_text("x.npy", Path("x.npy").read_bytes()[:-1])
    done = launch(["lockstep", "predict", "run", "--data", "x.npy", "-o", "out.h5"])
    expect_refusal(done, ["x.npy", "truncated"])


def test_a_row_with_a_gap():
    rows = [f"{i / 7},{3 + i % 2},{i % 28 + 1}/01/2024,{i / 9}\n" for i in range(30)]
    write_text("t.csv", "a,gear,day,y\n" + "".join(rows))
    run("lockstep import t.csv --label y --categories gear -o t.h5")
    network = train("--data t.h5")
    write_text("new.csv", "a,gear,day\n1,4.0,1/02/2024\n,3,1/02/2024\n2,,1/02/2024\n")
    done = launch(["lockstep", "predict", "run", "--data", "new.csv", "-o", "out.h5"])
    expect_refusal(done, ["line 3, column 'a'", "--skip-incomplete", "--fill-missing", "dmy"])
    expected = network([[1, 0, 1, 45323], [5, 1, 0, 45323], [2, 0, 0, 45323]])
    close(predict("--data new.csv --fill-missing 5")["prediction"], expected)
    found = predict_table("--data new.csv --skip-incomplete")
    close(float(found[1][0]), expected[0, 0])
    assert found[2:] == [[""], [""]]
    write("new.h5", x=[[1, 0, 1, 45323], [np.nan, 1, 0, 45323]])
    found = predict("--data new.h5 --x x --skip-incomplete --batch 1", ranks=2)
    close(found["prediction"], [expected[0], [np.nan]])


def test_only_classes_of_the_data_are_predicted():
    write("t.h5", a=random.normal(size=(30, 2)), b=np.arange(30) % 3 * 2 + 1)
    network = train("--data t.h5 --x a --y b")
    far = 100 * random.normal(size=(200, 2))
    write("new.h5", a=far)
    assert (network(far).argmax(1) % 2 == 0).any()
    same(predict("--data new.h5")["label"], network(far)[:, 1::2].argmax(1) * 2 + 1)


def test_task_settles_whole_floats():
    x, y = random.normal(size=(9, 2)).round(3), np.arange(9.0) % 3
    np.savetxt("t.csv", np.c_[x, y], "%.3f", ",", header="a,b,y")
    np.savez("t.npz", x=x, y=y)
    run("lockstep import t.csv --label y -o classes.h5")
    run("lockstep import t.csv --label y --task regression -o values.h5")
    run("lockstep import t.npz --task classes -o arrays.h5")
    for flags, data, classes in [
        ("values.h5", "t.csv", False),
        ("arrays.h5", "arrays.h5", True),
        ("classes.h5 --task regression", "t.csv", False),
        ("values.h5 --task classes", "t.csv", True),
        ("t.npz --x x --y y --task classes", "t.npz", True),
    ]:
        found = train(f"--data {flags}")(x)
        assert found.shape == (9, 3 if classes else 1), flags
        picked = found[np.arange(9), y.astype(int) * classes]
        losses = np.log(np.exp(found).sum(1)) - picked if classes else (picked - y) ** 2
        done = run(f"lockstep evaluate run --data {data} --json --device cpu")
        close(json.loads(done.stdout)["loss"], losses.mean())
        shutil.rmtree("run")
    write_text("signs.csv", "a,y\n1,-1.0\n2,1.0\n")
    run("lockstep import signs.csv --label y -o signs.h5")
    done = run("train_mlp --data signs.h5 --task regression --out run --steps 0 --device cpu")
    assert "import with --task regression" in done.stderr


def test_several_labels_a_row():
    x = random.normal(size=(20, 3)).round(3)
    np.savetxt("t.csv", np.hstack([x, x > 0]), "%g", ",", header="a,b,c,p,q,r")
    run("lockstep import t.csv --label p,q,r -o t.h5")
    scores = train("--data t.h5")(x).reshape(20, 3, 2)
    header, *rows = predict_table("--data t.csv")
    assert header == [f"{kind}_{name}" for kind in ("predicted", "probability") for name in "pqr"]
    yes = np.exp(scores[..., 1]) / np.exp(scores).sum(2)
    close(np.float64(rows), np.hstack([yes > 0.5, yes]))
    found = json.loads(run("lockstep evaluate run --data t.csv --json").stdout)
    close(found["accuracy"], np.mean((yes > 0.5) == (x > 0)))
    shutil.rmtree("run")
    write("maps.h5", a=x, b=np.arange(80).reshape(20, 2, 2) % 3)
    scores = train("--data maps.h5 --x a --y b --task classes")(x).reshape(20, 2, 2, 3)
    found = predict("--data maps.h5")
    close(found["prediction"], scores)
    same(found["label"], scores.argmax(3))


def test_columns_that_are_known_by_number():
    write_text("t.txt", "# made by hand\n.5 2 .1\n.25 3 .2\n")
    run("lockstep import t.txt --label 3 -o t.h5")
    expected = train("--data t.h5")([[0.5, 2], [0.25, 3]])
    close(predict("--data t.txt")["prediction"], expected)
    write_text("new.csv", ",0,1,2\n0,.5,2,.1\n")
    done = launch(["lockstep", "predict", "run", "--data", "new.csv", "-o", "out.h5"])
    expect_refusal(done, ["new.csv numbers its columns from 0", "--header-line 1"])


def test_the_grid_is_that_of_training():
    u = random.normal(size=(8, 3, 3))

    def grid(lat, axes=("lat", "lon"), units="K"):
        with netCDF4.Dataset("t.nc", "w") as file:
            for name, values in {"time": random.random(8), "lat": lat, "lon": [0, 1, 2]}.items():
                file.createDimension(name, len(values))
                file.createVariable(name, "f8", name)[:] = values
            file.createVariable("u", "f8", ("time", *axes))[:] = u
            file["u"].units = units
        return launch(["lockstep", "predict", "run", "--data", "t.nc", "-o", "out.h5"])

    grid([0.1, 0.2, 0.3])
    train("--data t.nc --x u --y time")
    done = grid(np.float32([0.1, 0.2, 0.3]))
    assert done.returncode == 0 and "warning" not in done.stderr, done.stderr
    expect_refusal(grid([0.3, 0.2, 0.1]), ["lat runs from 0.3 to 0.1 in t.nc", "reverse"])
    done = grid([5, 6, 7], ("lon", "lat"), "degC")
    assert done.returncode == 0
    for words in "from 5 to 7", "another order", "degC":
        assert words in done.stderr, done.stderr


def test_a_number_stays_spread_over_the_grid():
    u, co2 = random.normal(size=(8, 2, 3)), random.normal(size=8)
    write("t.h5", u=u, co2=co2)
    network = train("--data t.h5 --x u,co2@grid --y co2")
    expected = network(np.stack(np.broadcast_arrays(u, co2[:, None, None]), 1))
    close(predict("--data t.h5")["prediction"], expected)


def test_images_are_named():
    pixels = random.integers(0, 256, (5, 4, 6, 3), dtype="u1")
    names = ["pets/cat/0.png", "pets/dog/0.png", "new/1.png", "new/10.png", "new/more/2.png"]
    for name, image in zip(names, pixels):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(name)
    run("lockstep import pets -o pets.h5")
    expected = train("--data pets.h5")(np.moveaxis(pixels[2:], 3, 1) / 255)
    found = predict("--data new --batch 1", ranks=2)
    close(found["prediction"], expected)
    assert [name.decode() for name in found["file"]] == names[2:]
    run("lockstep import new/more -o new.h5")
    for data in "new.h5", names[4]:
        header, row = predict_table(f"--data {data}")
        assert header[0] == "file" and row[:2] == [names[4], ["cat", "dog"][expected[2].argmax()]]


def test_channels_last_stay_last():
    x = random.normal(size=(8, 4, 5, 3))
    np.savez("t.npz", x=x, y=random.normal(size=8))
    run("lockstep import t.npz --channel-axis -1 -o t.h5")
    expected = train("--data t.h5")(np.moveaxis(x, 3, 1))
    close(predict("--data t.npz --x x")["prediction"], expected)
    close(predict("--data t.h5")["prediction"], expected)


run_tests(globals())
