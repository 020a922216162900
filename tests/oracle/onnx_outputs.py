"""Compares predictions with those of another framework.

onnx_outputs.py torch RUN FILE...     with the outputs that onnx_torch.py left in RUN
onnx_outputs.py sentences FOLDER      writes sentences.h5 for the model in FOLDER, and runtime.h5
onnx_outputs.py runtime FILE          with the embeddings in runtime.h5
"""

import sys

import h5py
import numpy as np

SENTENCES = ["The cat sat.", "A kitten rests on the mat all day.", "Quarterly profits fell by 3%."]


def torch(run, *paths):
    with h5py.File(f"{run}/latest.h5") as file:
        expected = file["outputs"][:]
    for path in paths:
        with h5py.File(path) as file:
            np.testing.assert_allclose(file["prediction"], np.moveaxis(expected, 1, -1), atol=2e-4)


def sentences(folder):
    import onnxruntime
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")
    tokenizer.enable_padding()
    rows = tokenizer.encode_batch(SENTENCES)
    parts = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    inputs = {name: np.array([getattr(row, part) for row in rows]) for name, part in parts.items()}
    with h5py.File("sentences.h5", "w") as file:
        file.update(inputs)
    with h5py.File("runtime.h5", "w") as file:
        file["states"] = onnxruntime.InferenceSession(f"{folder}/onnx/model.onnx").run(
            None, inputs
        )[0]


def runtime(path):
    with h5py.File(path) as ours, h5py.File("runtime.h5") as theirs:
        actual, expected = ours["prediction"][:], theirs["states"][:]
    print(f"{actual.shape}: at most {abs(actual - expected).max():.2g} from ONNX Runtime's")
    np.testing.assert_allclose(actual, expected, atol=1e-4)


globals()[sys.argv[1]](*sys.argv[2:])
