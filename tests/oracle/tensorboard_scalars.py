"""Prints "step value" for each scalar that TensorBoard's own readers find: FOLDER TAG."""

import sys

from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator
from tensorboard.util.tensor_util import make_ndarray

folder, tag = sys.argv[1:]
library = event_accumulator.EventAccumulator(folder).Reload()
server = plugin_event_accumulator.EventAccumulator(folder).Reload()
scalars = [(event.step, event.value) for event in library.Scalars(tag)]
assert scalars == [(e.step, float(make_ndarray(e.tensor_proto))) for e in server.Tensors(tag)]
for step, value in scalars:
    print(step, f"{value:.2f}")
