#!/usr/bin/env python3
"""`lockstep generate --temperature 0 --timing` in transformers, with the same flags and output."""

import argparse
import sys
import time

import torch
import transformers


class Clock(transformers.generation.BaseStreamer):
    """Is given the prompt, and then each new token."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _: torch.Tensor) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    for name in ("prompt", "device", "dtype"):
        parser.add_argument(f"--{name}", required=True)
    for name in ("max-tokens", "threads"):
        parser.add_argument(f"--{name}", type=int, required=True)
    flags = parser.parse_args()
    torch.set_num_threads(flags.threads)
    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(flags.folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(flags.folder, dtype=flags.dtype)
    prompt, clock = tokenizer(flags.prompt, return_tensors="pt").to(flags.device), Clock()
    with torch.inference_mode():
        tokens = model.to(flags.device).generate(
            **prompt, do_sample=False, max_new_tokens=flags.max_tokens, streamer=clock
        )
    print(tokenizer.decode(tokens[0], skip_special_tokens=True), flush=True)
    start, first, *later = clock.times
    print(
        f"{prompt.input_ids.numel()} prompt tokens in {first - start:.4f} s, "
        f"then {len(later)} tokens in {later[-1] - first:.4f} s",
        file=sys.stderr,
    )


if __name__ == "__main__":
    main()
