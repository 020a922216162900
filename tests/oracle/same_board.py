"""Compares what TensorBoard's server reads in RUN with a log: same_board.py RUN METRICS.jsonl"""

import json
import math
import sys
from pathlib import Path

from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

run, log = map(Path, sys.argv[1:])
board = EventAccumulator(str(run / "tensorboard"), size_guidance={"tensors": 0}).Reload()
lines = [json.loads(line) for line in log.read_text().splitlines()]
for tag in ("train/loss", "train/lr", "train/grad_norm", "test/loss", "test/accuracy"):
    split, key = tag.split("/")
    expected = [line for line in lines if line["split"] == split]
    events = board.Tensors(tag)
    steps = [event.step for event in events]
    assert steps == [line["step"] for line in expected], (tag, steps)
    for event, line in zip(events, expected):
        assert math.isclose(make_ndarray(event.tensor_proto), line[key], rel_tol=1e-6), (tag, line)
