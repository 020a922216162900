"""Compares what TensorBoard's server reads in RUN with a log: same_board.py RUN METRICS.jsonl"""

import json
import math
import sys
from pathlib import Path

from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data
from tensorboard.util.tensor_util import make_ndarray

run, log = map(Path, sys.argv[1:])
board = EventAccumulator(str(run / "tensorboard"), size_guidance={"tensors": 0}).Reload()
lines = [json.loads(line) for line in log.read_text().splitlines()]
others = {"split", "step", "epoch", "count", "seconds", "samples_per_second", "flops_per_second"}
tags = {
    f"{line['split']}/{k}"
    for line in lines
    for k, v in line.items()
    if k not in others and not isinstance(v, list)
}
assert {"train/loss", "train/grad_norm", "test/accuracy"} < tags
for tag in tags:
    split, key = tag.split("/")
    expected = [line for line in lines if line["split"] == split]
    events = board.Tensors(tag)
    steps = [event.step for event in events]
    assert steps == [line["step"] for line in expected], (tag, steps)
    for event, line in zip(events, expected):
        assert math.isclose(make_ndarray(event.tensor_proto), line[key], rel_tol=1e-6), (tag, line)

assert "    --batch=16\n" in make_ndarray(board.Tensors("flags")[-1].tensor_proto).item().decode()
(content,) = board.PluginTagToContent("hparams").values()
flags = parse_session_start_info_plugin_data(content).hparams
assert flags["batch"].number_value == 16 and flags["optimizer"].string_value == "adam"
