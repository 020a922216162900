"""Plots made-up runs, and reads the values back from the picture by its own axes."""

import json
import os
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from command_checks import expect, lockstep, run_tests, write


def run(name, losses, extra=""):
    lines = [
        json.dumps({"split": "train", "step": step, "loss": loss, "seconds": step / 2})
        for step, loss in enumerate(losses, 1)
    ]
    write(f"{name}/metrics.jsonl", "\n".join(lines) + "\n" + extra)
    return name


def plot(*arguments):
    lockstep("plot", *arguments, "-o", "out.svg")
    return ElementTree.parse("out.svg").getroot()


def curves(picture, title):
    """For each run, its x and y values in the panel with that title."""
    panel = next(g for g in picture.findall("{*}g") if g.find("{*}text").text.startswith(title))
    log = "log" in panel.find("{*}text").text

    def values(axis, places, log):
        ticks = panel.findall(f"{{*}}text[@class='{axis}']")
        labels = [float(tick.text.replace("k", "e3")) for tick in ticks]
        line = np.polyfit([float(t.get(axis)) for t in ticks], np.log(labels) if log else labels, 1)
        return np.exp(np.polyval(line, places)) if log else np.polyval(line, places)

    for line in panel.findall("{*}polyline"):
        x, y = np.array(line.get("points").replace(",", " ").split(), float).reshape(-1, 2).T
        yield values("x", x, False), values("y", y, log)


def test_values_lie_where_the_axes_say():
    evaluation = '{"split": "test", "step": 3, "loss": 1.5, "accuracy": 0.75}\n'
    runs = run("a", [4, 2, 1], evaluation + '{"split": "tr'), run("b", [3, 2.5])
    picture = plot(*runs)
    first, second = curves(picture, "Training loss")
    np.testing.assert_allclose(first, [[1, 2, 3], [4, 2, 1]], atol=0.01)
    np.testing.assert_allclose(second, [[1, 2], [3, 2.5]], atol=0.01)
    np.testing.assert_allclose(next(curves(picture, "Test accuracy")), [[3], [0.75]], atol=0.01)
    by_time = next(curves(plot(*runs, "--by-time"), "Test loss"))
    np.testing.assert_allclose(by_time, [[1.5], [1.5]], atol=0.01)


def test_any_metric():
    line = {"split": "validation", "count": 9, "loss": 1, "<f1>": 0.5, "recall": [1, 0]}
    lines = "".join(json.dumps(line | {"step": s, "mae": s / 4}) + "\n" for s in (1, 2))

    def titles(*flags):
        return [g.find("{*}text").text for g in plot("a", *flags).findall("{*}g")]

    run("a", [2, 1], lines)
    assert titles() == ["Training loss", "Validation loss", "Validation <f1>", "Validation mae"]
    assert titles("--metric", "mae,train/l*") == ["Validation mae", "Training loss"]
    mae = next(curves(plot("a", "--metric", "mae"), "Validation mae"))
    np.testing.assert_allclose(mae, [[1, 2], [0.25, 0.5]], atol=0.01)
    for pattern, name in [("no run has a metric 'f2'", "f2"), ("no number for recall", "recall")]:
        expect(pattern, lockstep("plot", "a", "--metric", name, "-o", "out.svg", status=2))


def test_long_run_on_a_log_scale():
    picture = plot(run("a", np.exp(-np.arange(1, 30_001) / 3000).tolist()))
    x, y = next(curves(picture, "Training loss (log scale)"))
    np.testing.assert_allclose(y, np.exp(-x / 3000), rtol=0.01)
    assert x[-1] > 29_900 and os.path.getsize("out.svg") < 40_000


def test_odd_values_give_finite_coordinates():
    for losses in [[1, None], [None], [0, 0], [-2, 5], [1e-45, 3e38], [7]]:
        picture = plot(run("a", losses))
        text = Path("out.svg").read_text()
        assert "nan" not in text and "inf" not in text, losses
        assert ("NaN" in [t.text for t in picture.findall(".//{*}text")]) == (None in losses)


def test_names_stay_text():
    names = ["<script>alert(1)<", 'a&b "größe" \']]>', os.fsdecode(b"bad\xff\x01")]
    picture = plot(*(run(name, [1, 2]) for name in names))
    legend = [text.text for text in picture.findall("{*}text[@class='run']")]
    assert legend == [*names[:2], "bad\ufffd\ufffd"]


def test_refusals():
    write("out.svg", "precious")
    write("empty/metrics.jsonl", "")
    for pattern, name in [
        ("a/metrics.jsonl, line 2: not JSON", run("a", [1], "oops\n")),
        ("line 1: there is no number for loss", run("b", ["low"])),
        ("line 2: .*limit of 64 KiB", run("c", [1], " " * 70_000 + "\n")),
        ("line 2: split is neither", run("d", [1], '{"split": "Test", "step": 1}\n')),
        ("no metrics yet", "empty"),
        ("missing: No such file", "missing"),
    ]:
        expect(pattern, lockstep("plot", name, "-o", "out.svg", status=2))
    assert Path("out.svg").read_text() == "precious"


run_tests(globals())
