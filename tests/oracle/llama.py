"""The Llama family in NumPy. `make` writes small Hugging Face folders whose tokens are bytes, and
the other commands check what the trainer and the command made of them."""

import json
import sys
from pathlib import Path

import h5py
import numpy as np

SIZES = {
    "vocab_size": 256, "max_position_embeddings": 160, "num_hidden_layers": 2, "hidden_size": 70,
    "num_attention_heads": 6, "num_key_value_heads": 2, "head_dim": 12, "intermediate_size": 40,
    "rms_norm_eps": 0.01,
}  # fmt: skip
LLAMA3 = {
    "rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4,
    "original_max_position_embeddings": 64,
}  # fmt: skip
CONFIGS = {
    "llama": {"rope_theta": 500, "rope_scaling": LLAMA3, "tie_word_embeddings": True},
    "qwen2": {"rope_parameters": {"rope_type": "linear", "factor": 2, "rope_theta": 100}},
    "qwen3": {},
}
PROMPT = b"In the beginning " * 8  # longer than one pass of generation takes
SHORT = np.frombuffer(PROMPT[:14], "u1").reshape(2, 7)


def weights_of(family):
    """Values that bfloat16 holds exactly."""
    shapes = {"model.embed_tokens.weight": (256, 70), "model.norm.weight": (70,)}
    if family != "llama":
        shapes["lm_head.weight"] = (256, 70)
    block = {"input_layernorm.weight": (70,), "post_attention_layernorm.weight": (70,)}
    for name, rows in (("q", 72), ("k", 24), ("v", 24)):
        block[f"self_attn.{name}_proj.weight"] = (rows, 70)
        if family == "qwen2":
            block[f"self_attn.{name}_proj.bias"] = (rows,)
        if family == "qwen3" and name != "v":
            block[f"self_attn.{name}_norm.weight"] = (12,)
    block |= {"self_attn.o_proj.weight": (70, 72), "mlp.down_proj.weight": (70, 40)}
    block |= {f"mlp.{name}_proj.weight": (40, 70) for name in ("gate", "up")}
    shapes |= {f"model.layers.{i}.{name}": shape for i in (0, 1) for name, shape in block.items()}
    random = np.random.default_rng(0)
    return {
        name: random.integers(-32, 33, shape) / (32 if len(shape) == 1 else 128)
        for name, shape in shapes.items()
    }


def write_safetensors(path, weights, narrow):
    header, data = {}, b""
    for name, values in weights.items():
        words = values.astype("<f4")
        raw = (words.view("<u2")[..., 1::2] if narrow else words).tobytes()
        span = [len(data), len(data) + len(raw)]
        header[name] = {
            "dtype": ["F32", "BF16"][narrow],
            "shape": words.shape,
            "data_offsets": span,
        }
        data += raw
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def make():
    """The Llama is in bfloat16 and in two shards."""
    for family, config in CONFIGS.items():
        folder, weights = Path(family), weights_of(family)
        folder.mkdir()
        (folder / "config.json").write_text(json.dumps({"model_type": family} | SIZES | config))
        if family != "llama":
            write_safetensors(folder / "model.safetensors", weights, False)
            continue
        shards = {name: f"part-{i % 2}" for i, name in enumerate(weights)}
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
        for shard in set(shards.values()):
            part = {name: values for name, values in weights.items() if shards[name] == shard}
            write_safetensors(folder / shard, part, True)
    Path("prompt.txt").write_bytes(PROMPT)
    np.save("text.npy", SHORT.ravel())
    with h5py.File("short.h5", "w") as file:
        file["test/tokens"], file["text"] = SHORT, SHORT.ravel()[:9]


def frequencies_of(family):
    theta = {"llama": 500, "qwen2": 100, "qwen3": 10000}[family]
    plain = float(theta) ** (-np.arange(6) / 6)
    if family != "llama":
        return plain / (2 if family == "qwen2" else 1)
    wavelength = 2 * np.pi / plain
    share = (64 / wavelength - 1) / 3
    between = (1 - share) * plain / 8 + share * plain
    return np.select([wavelength < 16, wavelength > 64], [plain, plain / 8], between)


def logits_of(family, tokens):
    weights = weights_of(family)
    turn = np.exp(1j * np.arange(len(tokens))[:, None] * frequencies_of(family))

    def linear(name, x):
        return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)

    def norm(name, x):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.01) * weights[f"{name}.weight"]

    def heads(name, x):
        x = linear(f"{name}_proj", x).reshape(len(x), -1, 12).swapaxes(0, 1)
        x = norm(f"{name}_norm", x) if f"{name}_norm.weight" in weights else x
        return x.repeat(6 // len(x), 0)

    x = weights["model.embed_tokens.weight"][list(tokens)]
    for layer in ("model.layers.0", "model.layers.1"):
        normed = norm(f"{layer}.input_layernorm", x)
        q, k, v = (heads(f"{layer}.self_attn.{name}", normed) for name in "qkv")
        q, k = ((z[..., :6] + 1j * z[..., 6:]) * turn for z in (q, k))
        shares = np.tril(np.exp((q @ k.conj().swapaxes(1, 2)).real / np.sqrt(12)))
        mixed = (shares / shares.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(len(x), -1)
        x = x + linear(f"{layer}.self_attn.o_proj", mixed)
        normed = norm(f"{layer}.post_attention_layernorm", x)
        gate, up = (linear(f"{layer}.mlp.{name}_proj", normed) for name in ("gate", "up"))
        x = x + linear(f"{layer}.mlp.down_proj", gate / (1 + np.exp(-gate)) * up)
    return linear("model.embed_tokens" if family == "llama" else "lm_head", norm("model.norm", x))


def check(*families):
    """FAMILY.h5 has the logits of SHORT, and FAMILY.txt the greedy text."""
    np.testing.assert_array_equal(*(h5py.File(f)["prediction"] for f in ("cut.h5", "llama.h5")))
    for family in families:
        expected = [logits_of(family, row) for row in SHORT]
        np.testing.assert_allclose(h5py.File(f"{family}.h5")["prediction"], expected, atol=1e-4)
        text = Path(f"{family}.txt").read_bytes()
        assert text.startswith(PROMPT) and len(text) == len(PROMPT) + 13, text
        likeliest = logits_of(family, text[:-2]).argmax(1)[len(PROMPT) - 1 :]
        assert list(text[len(PROMPT) : -1]) == list(likeliest), family


def sampled(path, temperature, top_k, top_p):
    """Each token is among those that may be drawn, and their ranks are as likely as they should be:
    the sum of the ranks is within four deviations of its mean."""
    text = Path(path).read_bytes()[:-1]
    excess = variance = 0
    for scores, token in zip(logits_of("llama", text[:-1]), text[1:]):
        order = np.argsort(-scores)[: int(top_k) or None]
        chances = np.exp(scores[order] / float(temperature))
        chances = chances[chances.cumsum() - chances < float(top_p) * chances.sum()]
        chances /= chances.sum()
        ranks = np.arange(len(chances))
        rank, mean = list(order[: len(chances)]).index(token), ranks @ chances
        excess, variance = excess + rank - mean, variance + (ranks - mean) ** 2 @ chances
    assert len(text) > 100 and abs(excess) < 4 * np.sqrt(variance), (excess, variance)


def replaced(drawn, printed):
    text = Path(drawn).read_bytes().decode("utf-8", "replace")
    assert {"é", "\ufffd"} <= set(text) and Path(printed).read_bytes() == text.encode()


commands = {"make": make, "check": check, "sampled": sampled, "replaced": replaced}
commands[sys.argv[1]](*sys.argv[2:])
