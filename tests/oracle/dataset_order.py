"""Shuffling, holdouts, streaming, windows, standardizing and augmenting."""

import itertools
import shutil

import numpy as np
from dataset_tool import NONE, facts, read, refused, run_tests, same, write

random = np.random.default_rng(1)
NAMED = {"x": "a", "y": "b"}


def numbered(path, rows, width=16, chunk=None, start=0):
    """Every value of a row is its number."""
    numbers = np.arange(start, start + rows, dtype="f4")
    storage = {"a": {"compression": "gzip", "chunks": (min(chunk, rows), width)}} if chunk else {}
    return write(path, storage=storage, a=np.repeat(numbers[:, None], width, 1), b=numbers)


def test_each_row_comes_once_an_epoch_whatever_the_layout():
    for case in range(24):
        lengths = random.integers(2, 700, random.integers(1, 4))
        chunk = [None, 1, 13, 200][case % 4]
        starts = np.cumsum(lengths) - lengths
        files = [numbered(f"{s}.h5", n, chunk=chunk, start=s) for s, n in zip(starts, lengths)]
        options = NAMED | {"holdout": random.choice([0, 0.1, 0.37, 0.9]), "seed": case}
        budget = random.choice([0, 500, 4000, 30000])
        plain = read(",".join(files), **options)
        batch = random.integers(1, 200)
        result = read(",".join(files), True, epochs=2, batch=batch, memory_budget=budget, **options)

        rows, share = lengths.sum(), options["holdout"]
        assert abs(len(plain.test_y) - share * rows) <= 1
        assert (np.diff(plain.y[:, 0]) > 0).all() and (np.diff(plain.test_y[:, 0]) > 0).all()
        same(np.sort(np.vstack([plain.y, plain.test_y]), 0)[:, 0], np.arange(rows))
        same(result.test_x, plain.test_x)
        same(result.x, np.repeat(result.y, 16, 1))
        for epoch in np.split(result.y, 2):
            same(np.sort(epoch, 0), plain.y)
        assert not budget or result.shared_bytes <= budget


def test_seed_and_epoch_choose_the_order():
    numbered("t.h5", 3000, chunk=10)
    for budget in (0, 60_000):
        options = NAMED | {"shuffle": True, "epochs": 2, "memory_budget": budget}
        first, second = np.split(read("t.h5", **options).y[:, 0], 2)
        other = read("t.h5", seed=1, **options).y[:3000, 0]
        for a, b in itertools.combinations([first, second, other, np.arange(3000)], 2):
            assert (a == b).mean() < 0.02 and abs(np.corrcoef(a, b)[0, 1]) < 0.2
        assert (np.abs(np.diff(first)) < 10).mean() < 0.06  # neighbours are parted
    held = [set(read("t.h5", holdout=0.1, seed=seed, **NAMED).test_y[:, 0]) for seed in (0, 1)]
    assert len(held[0] & held[1]) < 60
    assert len({row % 10 for row in held[0]}) == 10


def test_all_orders_are_equally_likely():
    orders = read(numbered("t.h5", 4, 1), True, epochs=2400, **NAMED).y.reshape(-1, 4)
    counts = np.unique(orders, axis=0, return_counts=True)[1]
    assert len(counts) == 24 and ((counts - 100) ** 2 / 100).sum() < 49.7  # chi-square, p = 0.001


def test_the_rank_count_changes_nothing():
    images = random.normal(5, 2, (3001, 1, 8, 16))
    storage = {"a": {"compression": "gzip", "chunks": (10, 1, 8, 16)}}
    write("t.h5", storage=storage, a=images, b=random.normal(size=3001))
    for budget, ranks in ((0, 3), (800_000, 2), (800_000, 4)):
        options = NAMED | {"shuffle": True, "epochs": 2, "holdout": 0.2, "memory_budget": budget}
        options |= {"standardize": True, "augment": True}
        one, many = (
            read("t.h5", batch=77, **options),
            read("t.h5", ranks=ranks, batch=10, **options),
        )
        for name in ("x", "y", "test_x", "test_y", "x_mean", "y_deviation", "identity"):
            same(getattr(many, name), getattr(one, name))
        assert many.loads <= (2.1 * many.blocks if budget else 0), (many.loads, many.blocks)


def test_chunks_are_inflated_once_an_epoch_or_a_warning_says_why_not():
    result = facts(numbered("t.h5", 20000, chunk=500), memory_budget=400_000, epochs=3, **NAMED)
    assert result.blocks == 40 and result.slots == 8 and result.loads <= 120 and not result.warning
    numbered("t.h5", 20000, chunk=20000)
    assert facts("t.h5", **NAMED).blocks == 1
    result = read("t.h5", True, memory_budget=400_000, **NAMED)
    assert "h5repack -l /a:CHUNK=1024x16" in result.warning, result.warning
    same(np.sort(result.x[:, 0]), np.arange(20000))
    labels = {"b": {"compression": "gzip", "chunks": (2000,)}}  # cheap to inflate many times
    write("t.h5", storage=labels, a=np.ones((4000, 256), "f4"), b=np.zeros(4000, "u1"))
    result = facts("t.h5", memory_budget=2e6, **NAMED)
    assert result.slots > 32 and not result.warning


def test_windows_stay_within_a_simulation():
    runs = [1000 * run + np.arange(steps, dtype="f4") for run, steps in enumerate([9, 3, 300, 7])]
    storage = {"u": {"compression": "gzip", "chunks": (3, 2)}}
    for run, steps in enumerate(runs):
        write(f"sim{run}.h5", storage=storage, u=np.stack([steps, -steps], 1))
    starts = np.concatenate([steps[:-4] for steps in runs])
    for budget in (0, 600):
        result = read("sim?.h5", x="u@0:3", y="u@4", memory_budget=budget)
        same(result.x[:, :, 0], starts[:, None] + np.arange(3))
        same(result.y, np.stack([starts + 4, -starts - 4], 1))
    result = read("sim?.h5", x="u@0:3", y="u@4", holdout=0.3)
    train, test = (set(y[:, 0] // 1000) for y in (result.y, result.test_y))
    assert len(train) == 2 and len(test) == 1 and not train & test
    refused("sim0.h5", "no window", x="u@3:3", y="u")
    refused("sim0.h5", "two files", x="u", y="u@1", holdout=0.3, holdout_by_file=True)


def test_standardizing_is_accurate_and_fitted_on_training_rows():
    x = random.normal(size=(50000, 4)) * [1, 1, 0, 1e-9] + [0, 1e8, 0.1, 0]
    y = random.normal(-3e9, 50, (50000, 1))
    write("t.h5", train_x=x, train_y=y, test_x=x[:9] + 100, test_y=y[:9])
    result = read("t.h5", standardize=True)
    exact = x.astype(np.longdouble)
    mean, deviation = exact.mean(0), np.where([1, 1, 0, 1], exact.std(0), 1)
    np.testing.assert_allclose(result.x_deviation, deviation.astype("f8"), rtol=1e-7)
    np.testing.assert_allclose(result.x, ((x - mean) / deviation).astype("f8"), atol=1e-6)
    np.testing.assert_allclose(result.test_x[:, 1], x[:9, 1] + 100 - float(mean[1]), rtol=0.02)
    np.testing.assert_allclose(result.y, (y - y.mean()) / y.std(), atol=1e-6)
    result = read(numbered("t.h5", 99), standardize=True, holdout=0.4, **NAMED)
    np.testing.assert_allclose([result.x.mean(), result.x.std()], [0, 1], atol=1e-6)


def test_augmenting_shifts_and_mirrors_training_images():
    image = 1 + np.arange(2 * 16 * 8, dtype="f4").reshape(2, 16, 8)
    many, labels = np.repeat(image[None], 300, 0), np.zeros(300, "u1")
    write("t.h5", train_x=many, train_y=labels, test_x=many[:5], test_y=labels[:5])
    result = read("t.h5", augment=True, epochs=2)
    padded = np.pad(image, [(0, 0), (2, 2), (1, 1)])
    crops = [padded[:, top : top + 16, left : left + 8] for top in range(5) for left in range(3)]
    allowed = {crop.tobytes() for crop in crops} | {crop[..., ::-1].tobytes() for crop in crops}
    assert {row.tobytes() for row in result.x} == allowed
    assert (result.x[:300] == result.x[300:]).all((1, 2, 3)).mean() < 0.1
    same(result.test_x, many[:5])
    refused(numbered("t.h5", 9), "needs images", augment=True, **NAMED)


def test_resized_crops_enlarge_a_part_of_each_image():
    """The channels are the coordinates, so each result shows which pixels it came from."""
    sides = np.array([30, 260])
    many, labels = np.repeat(np.indices(sides, "f4")[None], 100, 0), np.zeros(100, "u1")
    write("t.h5", train_x=many, train_y=labels, test_x=many[:2], test_y=labels[:2])
    result = read("t.h5", least_crop=0.25, augment=True)
    mirrored = result.x[:, 1, 0, 0] > result.x[:, 1, 0, -1]
    first = result.x.min((2, 3))
    counts = result.x.max((2, 3)) - first + 1
    for image, mirror, start, count in zip(result.x, mirrored, first, counts, strict=True):
        centres = (np.indices(sides).T + 0.5) * count / sides - 0.5
        expected = (start + centres.clip(0, count - 1)).T
        np.testing.assert_allclose(image, expected[..., ::-1] if mirror else expected, atol=1e-4)
    shares = counts / sides
    areas, stretches = shares.prod(1), shares[:, 1] / shares[:, 0]
    assert 0.24 < areas.min() < 0.3 and areas.max() > 0.85 and 30 < mirrored.sum() < 70
    assert 0.72 < stretches.min() < 0.8 and 1.25 < stretches.max() < 1.38
    same(result.test_x, many[:2])


def test_identity_follows_the_data_and_its_order():
    x = random.integers(0, 255, (3000, 700), dtype="u1")
    options = {"x": "a", "targets": NONE, "epochs": 0}
    identity = facts(write("t.h5", a=x), **options).identity
    shutil.copy("t.h5", "moved.h5")
    write("packed.h5", storage={"a": {"compression": "gzip"}}, a=x)
    write("half1.h5", a=x[:1000])
    write("half2.h5", a=x[1000:])
    for path in ("moved.h5", "packed.h5", "half?.h5"):
        assert facts(path, **options).identity == identity
    one_bit = x.copy()
    one_bit[2345, 678] ^= 1
    others = [
        facts(write("other.h5", a=one_bit), **options),
        facts(write("other.h5", {"a": {"scale_factor": 2}}, a=x), **options),
        facts("half2.h5,half1.h5", **options),
        facts("t.h5", seed=1, **options),
        facts("t.h5", holdout=0.1, **options),
        facts("t.h5", memory_budget=1e6, **options),
    ]
    assert len({identity} | {other.identity for other in others}) == 7


run_tests(globals())
