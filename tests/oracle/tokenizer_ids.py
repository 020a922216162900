"""Compares what `lockstep import` makes of text and of chats with transformers' tokenizers."""

import json
import os
import random
import sys
import unicodedata
from pathlib import Path

import numpy as np
import tokenizers
from command_checks import imported, same, write
from gpt_transformers import GAPS, PHRASES
from huggingface_hub import snapshot_download
from tokenizers import decoders, normalizers, pre_tokenizers, processors
from transformers import AutoTokenizer, PreTrainedTokenizerFast

WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}%s"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
CHATML = ["<|im_start|>", "<|im_end|>", "<|endoftext|>"]
LLAMA = ["<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]
QWEN_TEMPLATE = r"""{% if messages[0].role != 'system' %}
{{- '<|im_start|>system\nYou are Qwen.<|im_end|>\n' }}{% endif %}{% for m in messages %}
{{- '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}{% endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"""
LLAMA_TEMPLATE = r"""{{ bos_token + '<|start_header_id|>system<|end_header_id|>\n\n' }}
{{- 'Cutting Knowledge Date: December 2023\nToday Date: 26 Jul 2024\n\n' }}
{%- if messages[0].role == 'system' %}{{ messages[0].content | trim }}{% endif %}<|eot_id|>
{%- for m in messages if m.role != 'system' %}
{{- '<|start_header_id|>' + m.role + '<|end_header_id|>\n\n' + m.content | trim }}<|eot_id|>
{%- endfor %}{% if add_generation_prompt %}
{{- '<|start_header_id|>assistant<|end_header_id|>\n\n' }}{% endif %}"""

draw = random.Random(0)
# Libraries differ in which newer characters they know.
CHARACTERS = [
    chr(code)
    for code in range(0x10000)
    if unicodedata.ucd_3_2_0.category(chr(code)) not in ("Cn", "Cs", "Co")
]
MARKS = [c for c in CHARACTERS if unicodedata.combining(c)]


def noise():
    start = draw.randrange(len(CHARACTERS) if draw.random() < 0.2 else 9000)
    word = "".join(draw.choices(CHARACTERS[start : start + 200], k=draw.randint(1, 6)))
    return draw.choice(
        [
            word,
            unicodedata.normalize("NFD", word),
            word + "".join(draw.choices(MARKS, k=3)),
            "".join(draw.choices(CHARACTERS[:128] + [" "] * 40, k=9)),
            str(draw.getrandbits(40)),
        ]
    )


def mixed_text():
    """This project's prose and code, phrases in many scripts, special tokens and noise."""
    root = Path(os.environ["LOCKSTEP_SOURCE"])
    files = sorted(root.glob("docs/*.md")) + sorted(root.glob("src/data/*.c"))
    text = "".join(file.read_text() for file in files)[:500_000]
    parts = PHRASES + CHATML + LLAMA + ["<|im_", "\r\n"]
    for _ in range(30_000):
        text += (draw.choice(parts) if draw.random() < 0.5 else noise()) + draw.choice(GAPS)
    return text


def learn(folder, digits, special, template):
    """The published tokenizer's steps, with a vocabulary of its own."""
    is_llama = special is LLAMA
    made = tokenizers.Tokenizer(tokenizers.models.BPE(ignore_merges=is_llama))
    made.normalizer = None if is_llama else normalizers.NFC()
    made.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(tokenizers.Regex(WORDS % digits), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    made.decoder = decoders.ByteLevel()
    made.train(["mixed.txt"], tokenizers.trainers.BpeTrainer(vocab_size=8000, show_progress=False))
    made.add_special_tokens(special)
    if is_llama:
        begin = [(LLAMA[0], made.token_to_id(LLAMA[0]))]
        made.post_processor = processors.TemplateProcessing(f"{LLAMA[0]} $A", special_tokens=begin)
    ends = {"bos_token": LLAMA[0], "eos_token": LLAMA[3]} if is_llama else {"eos_token": CHATML[1]}
    whole = PreTrainedTokenizerFast(tokenizer_object=made, chat_template=template, **ends)
    whole.save_pretrained(folder)
    return folder


def random_chat():
    roles = ["system"] * draw.randrange(2) + ["user", "assistant"] * draw.randint(1, 3)
    return [
        {"role": role, "content": draw.choice(GAPS) + draw.choice(PHRASES) + draw.choice(GAPS)}
        for role in roles
    ]


def check_chats(folder, tokenizer):
    def ids(turns, **options):
        return tokenizer.apply_chat_template(turns, return_dict=False, **options)

    chats = [random_chat() for _ in range(100)]
    lines = "\n".join(json.dumps({"messages": chat}) for chat in chats)
    found = imported(write("chats.jsonl", lines), "--tokenizer", folder)
    tokens, learnt = [], []
    for chat in chats:
        whole = ids(chat)
        marks = np.zeros(len(whole), "u1")
        for i in (i for i, turn in enumerate(chat) if turn["role"] == "assistant"):
            prompt, answered = ids(chat[:i], add_generation_prompt=True), ids(chat[: i + 1])
            end = len(answered) - answered[::-1].index(tokenizer.eos_token_id)
            marks[len(os.path.commonprefix([prompt, answered])) : end] = 1
        marks[0] = 2
        tokens += whole[:end]
        learnt += list(marks[:end])
    same(found["train/tokens"], tokens)
    same(found["train/marks"], learnt)
    return len(chats)


text = mixed_text()
write("mixed.txt", text)
smol = "HuggingFaceTB/SmolLM2-135M-Instruct"
snapshot_download(smol, allow_patterns=["*.json", "*.txt"], local_dir="SmolLM2")
# Since transformers 5, this puts GPT-2's split in place of the file's, which also parts digits.
AutoTokenizer.from_pretrained("SmolLM2").save_pretrained("SmolLM2-saved-again")
folders = [
    "SmolLM2",
    "SmolLM2-saved-again",
    learn("like-llama3", "{1,3}", LLAMA, LLAMA_TEMPLATE),
    learn("like-qwen2", "", CHATML, QWEN_TEMPLATE),
    *sys.argv[1:],
]
for folder in folders:
    tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)  # which follows the file
    expected = tokenizer(text, verbose=False).input_ids
    same(imported("mixed.txt", "--tokenizer", folder)["train/tokens"], expected)
    chats = check_chats(folder, tokenizer) if tokenizer.chat_template else 0
    size = len(text.encode())
    print(f"{Path(folder).name}: {len(expected)} ids of {size} bytes agree, and {chats} chats")
