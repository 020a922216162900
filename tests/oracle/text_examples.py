"""Imports JSON records as bytes, and follows them into packed rows and into train_gpt's loss."""

import json
import random
from pathlib import Path

import h5py
import numpy as np
from command_checks import expect, imported, lockstep, refused, run_tests, same, write
from dataset_tool import expect_refusal, launch, read, reader
from gpt import logits_of, model_in

USER, ASSISTANT = {"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}


def lines(*records, name="a.jsonl"):
    return write(name, "".join(json.dumps(record) + "\r\n" for record in records))


def shown(found, split="train"):
    """The examples, with what is learnt in capitals and $ for the end token."""
    text = found[f"{split}/tokens"].tobytes().decode().replace("\0", "$")
    marked = zip(text, found[f"{split}/marks"], strict=True)
    return "".join([c, c.upper(), "|" + c][mark] for c, mark in marked).split("|")[1:]


def test_forms_of_records():
    forms = [
        ({"id": 7, "text": 'a "b"\nc'}, 'a "B"\nC$'),
        ("bare", "bARE$"),
        ({"Prompt": "one ", "completion": "two"}, "one TWO$"),
        ({"question": "sum", "answer": 42}, "sum42$"),
        ({"instruction": "do", "input": "this", "output": "so"}, "do\nthisSO$"),
        ({"messages": [USER, ASSISTANT], "text": "x"}, "user:\nq$assistant:\nA$"),
        ([USER, {**ASSISTANT, "content": [{"text": "b"}]}, USER], "user:\nq$assistant:\nB$"),
        ([{**ASSISTANT, "weight": 0}, ASSISTANT], "assistant:\na$assistant:\nA$"),
        ({"prompt": [ASSISTANT], "completion": [ASSISTANT]}, "assistant:\na$assistant:\nA$"),
        (
            {"system": "s", "conversations": [{"from": "gpt", "value": "a"}]},
            "system:\ns$assistant:\nA$",
        ),
    ]
    empty = {"prompt": "q", "completion": None}, {"messages": [USER]}
    found = imported(lines(*(record for record, _ in forms), *empty))
    assert shown(found) == [expected for _, expected in forms]
    assert found["schema"] == {"chat": True}
    expect("2 records have nothing to learn", found["report"])
    expect("(?s)schema: bytes, for chats.*fit for training", lockstep("inspect", "out.h5"))

    pair = {"id": "7", "q": "x", "a": "y"}
    assert shown(imported(write("a.json", json.dumps([pair] * 2, indent=1)))) == ["x\nY$"] * 2
    flags = "--prompt-field", "q", "--text-field", "a"
    assert shown(imported(lines(pair), *flags, "--chat")) == ["user:\nx$assistant:\nY$"]
    assert shown(imported(lines(pair), write("b.txt", "cd"), "--format", "text")) == ["x\nY$", "cD"]


def test_faulty_records():
    good = {"prompt": "q", "completion": "a"}
    refused("line 3, .*begins on line 2", write("a.jsonl", '"a"\n{"text": "a"\n{"text": "b"}\n'))
    refused("line 2: .*--text-field", lines({"text": "a"}, {"body": "b"}))
    refused("line 2: .*no text under .?completion", lines(good, {"prompt": "q", "reply": "a"}))
    refused("line 1: the role 'tool'", lines([USER, {"role": "tool", "content": "x"}]))
    refused("'tool_calls' is not", lines([USER, {**ASSISTANT, "tool_calls": [{}]}]))
    refused("record 2 of the list.*'completion' holds", lines([good, {**good, "completion": 1.5}]))
    refused("too few", lines(good), "--holdout", 0.5)


def pairs(count, longest):
    draw = random.Random(count)

    def word():
        return "".join(draw.choices("abcdefgh", k=draw.randint(1, longest)))

    return [{"prompt": word() + "?", "completion": word()} for _ in range(count)]


def targets_of(record, context):
    """Each target that fits, with all that it may see."""
    text = (record["prompt"] + record["completion"] + "\0").encode()[: context + 1]
    return [text[: end + 1] for end in range(len(record["prompt"]), len(text))]


def test_rows_hold_each_answer_once():
    records = pairs(3000, 12)
    found = imported(lines(*records), "--holdout", 0.1)
    assert len(shown(found, "test")) == 300
    for context, options in (
        (64, {"pack": 1, "memory_budget": 200_000}),
        (9, {"pack": 1}),
        (30, {}),
    ):
        rows = read("out.h5", context=context, **options)
        x, y, w = (np.concatenate([getattr(rows, n), getattr(rows, "test_" + n)]) for n in "xyw")
        seen = []
        for row, place in zip(*np.nonzero(w), strict=True):
            before = x[row, : place + 1].astype("u1").tobytes()
            ends = np.nonzero(y[row, :place] + (w[row, :place] == 0) == 0)[0]
            seen.append(before[ends[-1] + 1 if len(ends) else 0 :] + bytes([y[row, place]]))
        expected = [target for record in records for target in targets_of(record, context)]
        if context == 9:  # a cut example has no end token to find it by
            assert sorted(t[-2:] for t in seen) == sorted(t[-2:] for t in expected)
            expect("examples are cut short after 9 tokens.*--context 25", rows.warning)
        else:
            assert sorted(seen) == sorted(expected)
            assert (x > 0).mean() > 0.95 if options else len(x) == len(records)
    expect_refusal(launch(reader("out.h5", {"context": 1})), ["no answer begins within 1 tokens"])

    imported(lines({"text": "abcdefgh"}, {"text": "x"}))
    rows = read("out.h5", context=3, pack=1)
    same(rows.x.astype("u1").tobytes(), b"abcdefghx")
    same(rows.y.astype("u1").tobytes(), b"bcdefgh\0\0")
    lockstep("import", write("a.txt", "plain text"), "-o", "plain.h5")
    expect_refusal(launch(reader("plain.h5,out.h5", {"context": 3})), ["made of examples"])


def test_packed_examples_do_not_see_each_other():
    tested = pairs(9, 5)
    imported(lines(*pairs(40, 5)), "--test-data", lines(*tested, name="b.jsonl"))
    flags = "--context 32 --layers 1 --width 8 --heads 2 --batch 5 --steps 6 --lr 0.1 --exact"
    command = ["train_gpt", "--data", "out.h5", "--micro-batch", 1, *flags.split()]
    for ranks, more in ((1, []), (2, ["--recompute", "--shard-optimizer"])):
        done = launch([*command, "--out", f"run{ranks}", *more], ranks)
        assert done.returncode == 0, done.stderr
    model, other = model_in("run1/latest.h5"), model_in("run2/latest.h5")
    for name, weights in model.items():
        same(other[name], weights)

    losses = []
    for target in (target for record in tested for target in targets_of(record, 32)):
        logits = logits_of(model, np.array([list(target[:-1])]))[0, -1]
        losses.append(np.log(np.exp(logits).sum()) - logits[target[-1]])
    packed = json.loads(Path("run1/metrics.jsonl").read_text().splitlines()[-1])
    apart = json.loads(
        lockstep("evaluate", "run1/latest.h5", "--data", "out.h5", "--json").splitlines()[0]
    )
    np.testing.assert_allclose([packed["loss"], apart["loss"]], np.mean(losses), 1e-5)
    with h5py.File("out.h5", "a") as file:
        file["train/marks"][3] = 7
    expect_refusal(launch([*command, "--out", "bad"]), ["/train/tokens: mark 3 is 7"])


run_tests(globals())
