"""GPT-2 in the transformers library, as an oracle.

gpt_transformers.py text                  writes mixed.txt
gpt_transformers.py tiny FOLDER           and also a small random model with its own tokenizer
gpt_transformers.py check RUN:FOLDER...   compares what tests/support/gpt2_round_trip.sh left
"""

import json
import random
import sys
from pathlib import Path

import h5py
import numpy as np
import tokenizers
import torch
import transformers

PHRASES = [
    "In the beginning it's 3.14159, and they'll say I'M 1,000 years old.",
    "Größenwahn, naïve café, e\u0301 and ﬁne",
    "Съешь ещё этих булок",
    "Καλημέρα κόσμε",
    "東京は晴れ、カタカナ。",
    "안녕하세요",
    "مرحبا بالعالم ١٢٣",
    "नमस्ते दुनिया",
    "👩\u200d🔬🎉 ½ x² ∑",
    "if (a[i] != '\\0') {\n\treturn  x;   \n}",
    "<|endoftext|>",
]
GAPS = ["", " ", "  ", "\n", "\n\n ", "\t", "\u00a0", "\u3000", "\u0085", "\u180e"]


def text():
    draw = random.Random(0).choice
    mixed = "".join(draw(PHRASES) + draw(GAPS) for _ in range(300))
    Path("mixed.txt").write_text(mixed + "The end.", encoding="utf-8")


def tiny(folder):
    text()
    learner = tokenizers.ByteLevelBPETokenizer()
    learner.train("mixed.txt", 400, show_progress=False, special_tokens=["<|endoftext|>"])
    sizes = {"n_positions": 40, "n_embd": 24, "n_layer": 2, "n_head": 3, "initializer_range": 0.3}
    config = transformers.GPT2Config(vocab_size=400, bos_token_id=0, eos_token_id=0, **sizes)
    torch.manual_seed(0)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)
    learner.save_model(folder)


def check_tokens(tokenizer):
    expected = tokenizer(Path("mixed.txt").read_text(encoding="utf-8"), verbose=False).input_ids
    with h5py.File("mixed.h5") as file:
        assert file["train/tokens"][()].tolist() == expected
    print(f"{len(expected)} token ids agree")


def check_run(run, folder):
    """Returns the run's last test loss."""
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, output_loading_info=True, local_files_only=True
    )
    assert not any(report.values()), report
    assert model.lm_head.weight is model.transformer.wte.weight
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, local_files_only=True)
    check_tokens(tokenizer)

    with h5py.File(f"{run}.h5") as ours, h5py.File("data.h5") as data:
        logits, tokens = ours["prediction"][()], data["test/tokens"][()].astype(np.int64)
    rows, context, _ = logits.shape
    windows = torch.from_numpy(tokens).unfold(0, context + 1, context)
    expected = model(windows[:, :-1]).logits.double()
    error = np.abs(logits[: len(windows)] - expected.numpy()).max()
    loss = torch.nn.functional.cross_entropy(expected.transpose(1, 2), windows[:, 1:]).item()
    reported = json.loads(Path(run, "metrics.jsonl").read_text().splitlines()[-1])
    print(f"{run}: {rows} rows of logits within {error:.2g}; test loss {loss:.4f}")
    assert error < 1e-3
    assert reported["split"] == "test" and abs(reported["loss"] - loss) < 1e-4, reported

    prompt = tokenizer("In the beginning", return_tensors="pt")
    greedy = model.generate(**prompt, do_sample=False, max_new_tokens=12, pad_token_id=0)
    story = tokenizer.decode(greedy[0], skip_special_tokens=True)
    assert f"\n{story}\n" in Path(f"{run}.txt").read_text("utf-8", "replace"), story
    return loss


def check(*pairs):
    with torch.no_grad():
        before, after = (check_run(*pair.split(":")) for pair in pairs)
    assert after < before


transformers.logging.disable_progress_bar()
if __name__ == "__main__":
    {"text": text, "tiny": tiny, "check": check}[sys.argv[1]](*sys.argv[2:])
