"""Imports IDX and .npy files, images and text, and compares what h5py reads with the source."""

import gzip
import io
import json
import os
import resource
import struct
from pathlib import Path

import numpy as np
from command_checks import expect, imported, lockstep, refused, run_tests, same, write
from PIL import Image, ImageOps

RANDOM = np.random.default_rng(3)


def idx(array):
    code = {"u1": 8, "i1": 9, "i2": 11, "i4": 12, "f4": 13, "f8": 14}[array.dtype.str[1:]]
    header = struct.pack(f">xxBB{array.ndim}I", code, array.ndim, *array.shape)
    return header + array.astype(array.dtype.newbyteorder(">")).tobytes()


def npy(name, array):
    np.save(name, array)
    return name


def pixels(*shape):
    return RANDOM.integers(0, 256, shape, dtype=np.uint8)


def picture(name, array, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(array).save(name, **options)
    return array


def test_folder_of_idx_files():
    arrays = {
        "train/x": ("train-images-idx3-ubyte.gz", pixels(1500, 28, 28)),
        "train/y": ("train-labels-idx1-ubyte", pixels(1500) % 10),
        "test/x": ("t10k-images-idx3-ubyte", pixels(7, 28, 28)),
        "test/y": ("t10k-labels-idx1-ubyte.gz", pixels(7) % 10),
    }
    for name, array in arrays.values():
        write(f"mnist/{name}", gzip.compress(idx(array), 1) if ".gz" in name else idx(array))
    write("mnist/README.txt", "not data")
    found = imported("mnist")
    for path, (_, array) in arrays.items():
        same(found[path], array)
    assert found["train/x@scale_factor"] == found["test/x@scale_factor"] == 1 / 255
    assert found["train/y@classes"] == 10
    os.remove("mnist/t10k-labels-idx1-ubyte.gz")
    refused("no file holds the test labels", "mnist")


def test_idx_types_and_faults():
    for dtype in ["i1", "i2", "i4", "f4", "f8"]:
        array = RANDOM.normal(0, 30, (4, 3)).astype(dtype)
        same(imported(write("a", idx(array)))["train/x"], array)
    good = idx(pixels(10, 50))
    refused("truncated: it holds 9 of 10 rows", write("a", good[:-1]))
    refused("truncated inside its header", write("a", good[:6]))
    refused("goes on after the 10 rows", write("a", good + b"x"))
    refused("gzip data is truncated", write("a.gz", gzip.compress(good)[:-9]))
    refused("10 rows, but b has 9", write("a", good), write("b", idx(pixels(9))))
    refused("limit", write("a", b"\0\0\x08\x03" + b"\xff" * 12))


def test_npy():
    for dtype in ["?", "u2", ">i4", "i8", "f2", ">f4", "f8"]:
        array = RANDOM.uniform(0, 100, (5, 2, 3)).astype(dtype)
        same(imported(npy("a.npy", array))["train/x"], array)
    x, y = RANDOM.normal(size=(9, 4, 3)), RANDOM.normal(size=(9, 2))
    found = imported(npy("y.npy", np.asfortranarray(y)), npy("x.npy", np.asfortranarray(x)))
    same(found["train/x"], x)
    same(found["train/y"], y)
    same(imported(write("z.npy.gz", zipped(x)))["train/x"], x)

    npy("y.npy", np.arange(9))
    assert imported("x.npy", "y.npy")["train/y@classes"] == 9
    found = imported("x.npy", "y.npy", "--task", "regression", "--scale", 0.5)
    assert found["train/y"].dtype == np.float32 and found["train/x@scale_factor"] == 0.5
    refused("row 0 .* label 0.5", "x.npy", npy("y.npy", np.arange(9) + 0.5), "--task", "classes")
    x[6, 1, 2] = np.nan
    refused("row 6, element 5 is nan", npy("x.npy", x))
    refused("the type '<U1'", npy("a.npy", np.array(["a"])))
    refused("--label does not apply", "y.npy", "--label", "y")


def zipped(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return gzip.compress(stream.getvalue())


def test_holdout_is_seeded_and_even():
    rows = np.arange(4000.0)
    inputs = npy("x.npy", rows), npy("y.npy", -rows), "--holdout", 0.25
    first, again, other = (imported(*inputs, "--seed", seed) for seed in (1, 1, 2))
    same(np.sort(np.concatenate([first["train/x"], first["test/x"]])), rows)
    same(first["test/y"], -first["test/x"])
    same(first["test/x"], again["test/x"])
    assert len(first["test/x"]) == 1000 and (first["test/x"] != other["test/x"]).any()
    per_quarter = np.bincount(first["test/x"].astype(int) // 1000)
    assert np.abs(per_quarter - 250).max() < 60  # five standard deviations


def test_failures_lose_nothing():
    def full_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    source = npy("x.npy", pixels(3000, 100))
    refused("out.h5.*File too large", source, status=1, preexec_fn=full_disk)
    refused("missing.npy: No such file", "missing.npy")
    refused("cannot be imported together", source, write("t.csv", "a\n1\n"))
    expect("also an input", lockstep("import", source, "-o", "./x.npy", status=2))
    expect("exists and is no HDF5 file", lockstep("import", source, "-o", "t.csv", status=2))
    expect("cannot write no/out.h5", lockstep("import", source, "-o", "no/out.h5", status=2))


def test_images_by_class():
    grey = picture("pets/cat/b.png", pixels(6, 5))
    nested = picture("pets/cat/more/a.BMP", pixels(6, 5, 3))
    other = picture("pets/Dog/a.png", pixels(6, 5, 3))
    write("pets/cat/Thumbs.db", "x")
    write("pets/cat/.hidden.png", "x")
    found = imported("pets")
    colour = [array.transpose(2, 0, 1) for array in (nested, other)]
    same(found["train/x"], [[grey] * 3, *colour])
    same(found["train/y"], [0, 0, 1])
    assert found["schema"] == {"classes": ["cat", "Dog"]}
    assert found["train/x@scale_factor"] == 1 / 255
    assert len(imported("pets", "--holdout", 0.3)["test/y"]) == 1

    picture("pets/Dog/b.png", pixels(5, 5))
    refused("b.png is 5x5 pixels, but .* is 6x5; give --size", "pets")
    os.remove("pets/Dog/b.png")
    for name in ["pets/Dog/c.png", "pets/Dog/c.bmp", "pets/Dog/c.jpg"]:
        picture(name, pixels(6, 5, 3))
        write(name, Path(name).read_bytes()[:-25])
        refused(f"cannot read {name}", "pets")
        os.remove(name)
    os.symlink("..", "pets/cat/more/loop")
    refused("limit of 16 folders deep", "pets")


def test_images_with_a_test_set_and_16_bits():
    deep = RANDOM.integers(0, 65536, (3, 4, 4), dtype=np.uint16)
    for name, array in zip(["train/9", "train/10", "val/10"], deep):
        picture(f"scans/{name}/a.png", array)
    found = imported("scans")
    same(found["train/x"], deep[:2])
    same(found["test/x"], deep[2:])
    same(found["test/y"], [1])
    assert found["train/x@scale_factor"] == 1 / 65535
    picture("scans/val/11/a.png", deep[0])
    refused("val/11 is not one of the training classes", "scans")


def test_images_are_scaled_as_pillow_does():
    picture("photos/a.png", pixels(40, 70, 3))
    picture("photos/b.png", pixels(9, 5, 3))
    picture("photos/c.jpg", pixels(32, 32, 3), subsampling=0)
    found = imported("photos", "--size", 16)
    assert "train/y" not in found
    for name, row in zip(sorted(os.listdir("photos")), found["train/x"]):
        image = Image.open(f"photos/{name}")
        side = min(image.size)
        left, top = (image.width - side) / 2, (image.height - side) / 2
        scaled = image.resize((16, 16), Image.BILINEAR, (left, top, left + side, top + side))
        assert np.abs(row.transpose(1, 2, 0) - np.asarray(scaled, float)).max() <= 2, name


def test_images_are_what_a_viewer_shows():
    for orientation in range(1, 9):
        tags = Image.Exif()
        tags[274] = orientation
        shape = (6, 4) if orientation > 4 else (4, 6)
        picture(f"turned/{orientation}.png", pixels(*shape, 3), exif=tags)
        picture(f"turned/{orientation}.jpg", pixels(*shape, 3), exif=tags, subsampling=0)
    found = imported("turned")
    assert len(found["train/file"]) == 16
    for name, row in zip(found["train/file"], found["train/x"]):
        upright = np.asarray(ImageOps.exif_transpose(Image.open(name.decode())), int)
        assert np.abs(row.transpose(1, 2, 0) - upright).max() <= 2, name

    picture("clear/a.png", pixels(5, 5, 4))
    picture("clear/b.png", pixels(5, 5, 2))
    picture("clear/c.png", pixels(5, 5) % 3, transparency=1)
    Image.fromarray(pixels(5, 5, 3)).quantize(4).save("clear/d.png", transparency=2)
    for shade, flags in [("white", ()), ("black", ("--background", "black"))]:
        found = imported("clear", *flags)
        for name, row in zip(found["train/file"], found["train/x"]):
            shown = Image.new("RGBA", (5, 5), shade)
            shown.alpha_composite(Image.open(name.decode()).convert("RGBA"))
            assert np.abs(row.transpose(1, 2, 0) - np.asarray(shown, int)[..., :3]).max() <= 1, name


def test_validation_beside_test():
    splits = ["train", "validation", "test"]
    images = [picture(f"all/{name}/cat/a.png", pixels(3, 3)) for name in ["train", "val", "test"]]
    by_flag = "all/train", "--validation-data", "all/val", "--test-data", "all/test"
    for found in imported("all"), imported(*by_flag):
        same([found[f"{split}/x"][0] for split in splits], images)

    arrays = {f"{kind}_{split}": RANDOM.normal(size=(4, 2)) for kind in "xy" for split in splits}
    np.savez_compressed("all.npz", names=np.array(["a"]), **arrays)
    for found in imported("all.npz"), imported(*(npy(f"{n}.npy", a) for n, a in arrays.items())):
        for name, array in arrays.items():
            same(found[f"{name[2:]}/{name[0]}"], array)
    found = imported("x_train.npy", "y_train.npy", "--validation-data", "?_test.npy")
    same(found["validation/y"], arrays["y_test"])

    rows = npy("x.npy", np.arange(100.0))
    found = imported(rows, "--holdout", 0.2, "--validation", 0.1)
    assert [len(found[f"{split}/x"]) for split in splits] == [70, 10, 20]
    same(np.sort(np.concatenate([found[f"{split}/x"] for split in splits])), np.arange(100))
    same(found["test/x"], imported(rows, "--holdout", 0.2)["test/x"])
    found = imported(write("a.txt", "0123456789"), "--holdout", 0.2, "--validation", 0.3)
    assert [found[f"{split}/tokens"].tobytes() for split in splits] == [b"01234", b"567", b"89"]
    refused("no rows for training", rows, "--holdout", 0.5, "--validation", 0.5)
    refused("validation set of its own", "all", "--validation", 0.5)


def test_npz():
    x, y = np.asfortranarray(RANDOM.normal(size=(5, 2, 3))), np.arange(5)
    np.savez("ordered.npz", x, y)
    np.savez("named.npz", rain=y, wind=x, lat=np.arange(3))
    for found in imported("ordered.npz"), imported("named.npz", "--x", "wind", "--y", "rain"):
        same(found["train/x"], x)
        same(found["train/y"], y)
    refused("give --x and --y, from: rain, wind, lat", "named.npz")
    whole = Path("ordered.npz").read_bytes()
    refused("truncated", write("a.npz", whole[:-30]))
    refused("arr_0.npy in a.npz: CRC", write("a.npz", whole[:250] + b"????" + whole[254:]))


def test_channels_last():
    x = pixels(3, 6, 5, 3)
    expect("--channel-axis -1", imported(npy("x.npy", x))["report"])
    for axis in -1, 2, 3:
        same(imported("x.npy", "--channel-axis", axis)["train/x"], np.moveaxis(x, axis, 1))
    refused("no axis", "x.npy", "--channel-axis", 4)


def test_gaps_in_arrays():
    x = RANDOM.normal(size=(40, 3))
    x[::3, 1] = np.nan
    refused("row 0, element 1 is nan.*--fill-missing", npy("x.npy", x))
    same(imported("x.npy", "--fill-missing", -7)["train/x"], np.nan_to_num(x, nan=-7))
    found = imported("x.npy", "--fill-missing", "mean", "--mark-missing", "--holdout", 0.3)
    trained = x[np.isin(x[:, 0], found["train/x"][:, 0])]
    mean = np.nanmean(trained, axis=0)
    np.testing.assert_allclose(found["schema"]["fill"], mean)
    filled = np.where(np.isnan(trained), mean, trained)
    np.testing.assert_allclose(found["train/x"], np.hstack([filled, np.isnan(trained)]))


def test_text_as_bytes():
    text = "\ufeffGrüße,\r\nWelt\n".encode() * 10_000 + b"\xff"
    found = imported(write("a.txt", text), "--holdout", 0.1)
    assert found["train/tokens"].tobytes() + found["test/tokens"].tobytes() == text
    assert len(found["test/tokens"]) == round(0.1 * len(text))
    assert found["train/tokens@vocab_size"] == found["test/tokens@vocab_size"] == 256
    found = imported(write("valid.txt", "xyz"), write("b.txt", "ab"), write("c.md", "c"))
    assert (found["train/tokens"].tobytes(), found["test/tokens"].tobytes()) == (b"abc", b"xyz")
    refused("is empty", write("empty.txt", ""))
    refused("no table, text", write("a.bin", b"\1\0\0\0"))


def test_text_with_a_tokenizer():
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in visible]
    vocabulary = {chr(b if b in visible else 256 + others.index(b)): b for b in range(256)}
    vocabulary.update({"ab": 256, "Ġab": 257, "<|endoftext|>": 50256})
    vocabulary.update({f"unused{token}": token for token in range(258, 50256)})
    write("gpt2/vocab.json", json.dumps(vocabulary))
    write("gpt2/merges.txt", "#version: 0.2\na b\nĠ ab\n")
    inputs = write("a.txt", "\ufeffab" + " ab" * 50_000), write("b.txt", "é".encode("utf-16"))
    found = imported(*inputs, "--tokenizer", "gpt2")
    same(found["train/tokens"], [256, *[257] * 50_000, 50256, 0xC3, 0xA9])
    assert found["train/tokens"].dtype == np.uint16 and found["train/tokens@vocab_size"] == 50257
    documents = write("a.jsonl", '{"text": "ab"}\n{"text": "ab ab"}\n')
    same(imported(documents, "--tokenizer", "gpt2")["train/tokens"], [256, 50256, 256, 257, 50256])
    refused("a.txt, line 2: the byte 0xE9", write("a.txt", b"ab\n\xe9 b"), "--tokenizer", "gpt2")


run_tests(globals())
