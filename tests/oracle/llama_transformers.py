"""The Llama family in the transformers library, as an oracle.

llama_transformers.py tiny                  writes mixed.txt, and a random model of each kind
llama_transformers.py check RUN:FOLDER...   compares what tests/support/llama_round_trip.sh left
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

SIZES = {
    "vocab_size": 320, "max_position_embeddings": 256, "num_hidden_layers": 2, "hidden_size": 48,
    "num_attention_heads": 6, "num_key_value_heads": 2, "intermediate_size": 80,
    "initializer_range": 0.2, "bos_token_id": 0, "eos_token_id": 0,
}  # fmt: skip
LLAMA3 = {
    "rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "low_freq_factor": 1.0,
    "high_freq_factor": 4.0, "original_max_position_embeddings": 64,
}  # fmt: skip
KINDS = {
    "llama3": ("llama", {"rope_parameters": LLAMA3, "tie_word_embeddings": True, "head_dim": 16}),
    "biased": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "mistral": ("mistral", {"sliding_window": None}),
    "qwen2": ("qwen2", {"vocab_size": 336}),  # more entries than the tokenizer has tokens
    "qwen3": ("qwen3", {"head_dim": 16}),
}


def tiny():
    draw = random.Random(0).choice
    words = "in the beginning was a word and it went on for ever without end".split()
    Path("mixed.txt").write_text(" ".join(draw(words) + draw(words)[:2] for _ in range(1500)))
    learner = tokenizers.ByteLevelBPETokenizer()
    learner.train("mixed.txt", 320, show_progress=False, special_tokens=["<|endoftext|>"])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=learner._tokenizer, eos_token="<|endoftext|>"
    )
    torch.manual_seed(0)
    for folder, (family, settings) in KINDS.items():
        config = transformers.AutoConfig.for_model(family, **SIZES | settings)
        model = transformers.AutoModelForCausalLM.from_config(config)
        for vector in (p for p in model.parameters() if p.ndim == 1):
            vector.data += 0.2 * torch.randn_like(vector)
        model.to(torch.bfloat16).save_pretrained(folder, max_shard_size="40KB")
        tokenizer.save_pretrained(folder)


def check_run(run, folder):
    """The run's last test loss, on RUN's data, and RUN.txt, its greedy text."""
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, output_loading_info=True, local_files_only=True, dtype="float32"
    )
    assert not any(report.values()), report
    with h5py.File(Path(run).parent / "data.h5") as data, h5py.File(f"{run}/latest.h5") as file:
        tokens = torch.from_numpy(data["test/tokens"][()].astype(np.int64))
        context = int(file.attrs["settings"].split(b"context=")[1].split()[0])
    windows = tokens.unfold(0, context + 1, context)
    loss = model(windows, labels=windows).loss.item()
    reported = json.loads(Path(run, "metrics.jsonl").read_text().splitlines()[-1])
    print(f"{run}: test loss {reported['loss']:.6f}, and in transformers {loss:.6f}")
    assert reported["split"] == "test" and abs(reported["loss"] - loss) < 1e-4, reported

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, local_files_only=True)
    prompt = tokenizer("In the beginning", return_tensors="pt").input_ids
    spare = list(range(len(tokenizer), model.config.vocab_size)) or None
    greedy = model.generate(
        prompt, do_sample=False, max_new_tokens=50, pad_token_id=0, suppress_tokens=spare
    )
    story = tokenizer.decode(greedy[0], skip_special_tokens=True)
    assert Path(f"{run}.txt").read_bytes().decode("utf-8", "replace") == story + "\n", story
    print(f"{run}: {greedy.numel() - prompt.numel()} greedy tokens agree")


def check(*pairs):
    with torch.no_grad():
        for pair in pairs:
            check_run(*pair.split(":"))


transformers.logging.disable_progress_bar()
{"tiny": tiny, "check": check}[sys.argv[1]](*sys.argv[2:])
