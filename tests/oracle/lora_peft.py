"""PEFT as the oracle of LoRA.

lora_peft.py make FAMILY...   writes tokens.h5, and a small random model in a folder for each family
lora_peft.py check FAMILY...  repeats what tests/long/lora_peft.sh trained, and loads its exports
"""

import json
import sys
from pathlib import Path

import gpt
import h5py
import numpy as np
import peft
import safetensors.torch
import timm
import torch
import transformers

CONTEXT, BATCH, STEPS = 12, 5, 10
TOKENS = {"vocab_size": 23, "bos_token_id": 0, "eos_token_id": 0, "initializer_range": 0.2}
LLAMA = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, **TOKENS}
CONFIGS = {
    "gpt2": transformers.GPT2Config(n_positions=16, n_embd=24, n_layer=2, n_head=3, **TOKENS),
    "llama": transformers.LlamaConfig(
        num_hidden_layers=2, num_key_value_heads=2, tie_word_embeddings=False, **LLAMA
    ),
}
# What the script's flags ask for. The Llama is stored in bfloat16.
CHOICES = {
    "gpt2": {"target_modules": ["c_attn", "c_proj", "c_fc"], "fan_in_fan_out": True},
    "llama": {"target_modules": "all-linear", "modules_to_save": ["lm_head"]},
}


def make(*families):
    gpt.make()
    torch.manual_seed(0)
    for family in families:
        model = transformers.AutoModelForCausalLM.from_config(CONFIGS[family])
        model.to(torch.bfloat16 if family == "llama" else torch.float32).save_pretrained(family)


def load(folder):
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True, local_files_only=True
    )
    assert not any(report.values()), report
    return model.eval()


def our_name(name):
    for part in ("base_model.model.", "transformer.", "modules_to_save.", "default."):
        name = name.replace(part, "")
    return name


def train(family, rows):
    config = peft.LoraConfig(r=4, lora_alpha=8, **CHOICES[family])
    model = peft.get_peft_model(load(family), config).eval()  # without dropout
    learnt = {our_name(name): p for name, p in model.named_parameters() if p.requires_grad}
    with h5py.File(f"{family}-start/latest.h5") as file:
        assert set(learnt) == set(file["optimizer/steps"])
        for name, parameter in learnt.items():
            if "lora_A" in name:
                parameter.data = torch.from_numpy(file["model"][name][()])
    optimizer, losses = torch.optim.AdamW(learnt.values(), 0.01, weight_decay=0.1, eps=1e-6), []
    for batch in (rows.split(BATCH) * STEPS)[:STEPS]:
        logits = model(batch[:, :-1]).logits
        loss = torch.nn.functional.cross_entropy(logits.transpose(1, 2), batch[:, 1:])
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(learnt.values(), 1)
        optimizer.step()
        losses.append(loss.item())
    return model, learnt, losses


def check_family(family):
    with h5py.File("tokens.h5") as file:
        tokens = torch.from_numpy(file["train/tokens"][()].astype(np.int64))
    rows = tokens.unfold(0, CONTEXT + 1, CONTEXT)
    model, learnt, losses = train(family, rows)
    lines = Path(f"{family}-run/metrics.jsonl").read_text().splitlines()
    errors = {"losses": np.abs([json.loads(line)["loss"] for line in lines] - np.array(losses))}
    with h5py.File(f"{family}-run/latest.h5") as file, torch.no_grad():
        errors["weights"] = [np.abs(file["model"][n] - p.numpy()).max() for n, p in learnt.items()]
        expected = model(rows[:, :-1]).logits
        assert (load(family)(rows[:, :-1]).logits - expected).abs().max() > 0.1
        adapted = peft.PeftModel.from_pretrained(load(family), f"{family}-adapter")
        alone = peft.AutoPeftModelForCausalLM.from_pretrained(
            f"{family}-adapter", dtype=torch.float32
        )
        exports = {"merged": load(f"{family}-merged"), "adapter": adapted, "by its base": alone}
        for name, export in exports.items():
            errors[name] = (export(rows[:, :-1]).logits - expected).abs().numpy()
    print(family, *(f"{name} within {np.max(error):.2g};" for name, error in errors.items()))
    assert all(np.max(error) < 1e-4 for error in errors.values())


def check_resnet():
    """An adapter that carries batch norm's statistics."""
    model = timm.create_model("resnet18", num_classes=4)
    model.load_state_dict(safetensors.torch.load_file("resnet.safetensors"), strict=False)
    model = peft.PeftModel.from_pretrained(model, "resnet-adapter").eval()
    with h5py.File("images.h5") as data, h5py.File("resnet-run.h5") as ours, torch.no_grad():
        logits = model(torch.from_numpy(data["test/x"][()]) / 255).numpy()
        error = np.abs(logits - ours["prediction"][()]).max()
    print(f"resnet logits within {error:.2g}")
    assert error < 1e-4


def check(*families):
    for family in families:
        check_family(family)
    check_resnet()


transformers.logging.disable_progress_bar()
{"make": make, "check": check}[sys.argv[1]](*sys.argv[2:])
