#!/usr/bin/env python3
"""A model of one H100's training step. It measures nothing, and needs no GPU.

The build's own trainers and CUDA module run over stand-ins that log each launch (gpu_trace/). A
launch costs the larger of its arithmetic and its bytes, plus a fixed time. docs/gpu.md has the
method and its limits. It needs a C compiler, and the CUDA headers that the build used.
"""

import argparse
import json
import os
import re
import struct
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

RATES = {"bf16": 620e12, "attention": 350e12, "scalar": 20e12}  # operations a second
BYTES_PER_SECOND = 2.6e12
LAUNCH_SECONDS = 2e-6

ROWS, CONTEXT, WIDTH, VOCABULARY = 64, 1024, 768, 50257
STEPS = {
    "gpt2": (
        "GPT-2 124M, 64 x 1024 tokens, bf16",
        f"train_gpt --data text.h5 --classes {VOCABULARY} --layers 12 --heads 12 --width {WIDTH} "
        f"--context {CONTEXT} --batch {ROWS} --precision bf16 --optimizer adamw --clip-norm 1",
    ),
    "llama": (
        "SmolLM2-135M's Llama, 64 x 1024 tokens, bf16",
        "train_gpt --data text.h5 --classes 49152 --model llama --layers 30 --heads 9 --width 576 "
        f"--key-heads 3 --context {CONTEXT} --batch {ROWS} --precision bf16 --optimizer adamw "
        "--clip-norm 1",
    ),
    "resnet20": (
        "ResNet-20, 128 images of 28 x 28, fp32",
        "train_resnet --data images.h5 --batch 128 --optimizer sgd --momentum 0.9",
    ),
}

# The products that each portable attention kernel makes, and the work of one under a causal mask.
ATTENTION_PRODUCTS = {"attention_forward": 2, "attention_query_grad": 3, "attention_key_grad": 4}
ATTENTION_PRODUCT_FLOPS = ROWS * CONTEXT * CONTEXT * WIDTH
# How many of a call's first arguments are read as well as written.
UPDATED_IN_PLACE = {"layer_norm_grad": 1, "scatter_add": 1, "update": 4}
# The library that each heavy call should reach.
LIBRARIES = {
    "product": "cuBLASLt",
    "matmul": "cuBLASLt",
    "attention": "cuDNN",
    "convolution": "cuDNN",
}
PACK = 8  # elements that a thread moves at once

SOURCE = Path(__file__).resolve().parents[2]
Launch = dict[str, Any]


@dataclass
class Cost:
    launches: int = 0
    flops: float = 0
    bytes: float = 0
    seconds: float = 0


def run(command: list[str], folder: Path, **variables: str) -> str:
    done = subprocess.run(
        command, cwd=folder, env=os.environ | variables, capture_output=True, text=True, check=False
    )
    if done.returncode != 0:
        sys.exit(f"gpu_model.py: {command[0]} failed ({done.returncode}):\n{done.stderr}")
    return done.stderr


def build_tracer(build: Path, folder: Path) -> Path:
    """Makes a folder of modules in which the CUDA one is the tracer, and returns the real one."""
    module = build / "lib/lockstep/liblockstep_cuda.so"
    if not module.exists():
        sys.exit(f"gpu_model.py: there is no {module}; it needs a finished build with CUDA")
    cache = dict(re.findall(r"^(\w+):\w+=(.*)$", (build / "CMakeCache.txt").read_text(), re.M))
    includes = [SOURCE, SOURCE / "include", Path(cache["CUDAToolkit_BIN_DIR"]).parent / "include"]
    includes += [Path(cache.get(f"{name}_INCLUDE_DIR", "")) for name in ("CUDNN", "NCCL")]
    double = ["devices", "streams", "cublas"]
    own = ["trace"]
    if not cache["CUDNN_LIBRARY"].endswith("NOTFOUND"):
        double += ["cudnn_descriptors", "cudnn_engines", "cudnn_frontend"]
        own += ["cudnn"]
    for other in module.parent.glob("liblockstep_cpu_*.so"):
        (folder / other.name).symlink_to(other)
    run(
        [cache["CMAKE_C_COMPILER"], "-shared", "-fPIC", "-D_GNU_SOURCE", "-o", module.name]
        + [f"-I{path}" for path in includes]
        + [str(SOURCE / f"tests/cuda_double/{name}.c") for name in double]
        + [str(SOURCE / f"tools/bench/gpu_trace/{name}.c") for name in own]
        + ["-Wl,--no-as-needed", str(module), "-lm", "-ldl"],
        folder,
    )
    return module


def write_data(build: Path, folder: Path) -> None:
    """Only the sizes matter."""
    images = 1280
    (folder / "images").mkdir()
    (folder / "images/train-images-idx3-ubyte").write_bytes(
        struct.pack(">4i", 0x803, images, 28, 28) + bytes(range(28)) * 28 * images
    )
    (folder / "images/train-labels-idx1-ubyte").write_bytes(
        struct.pack(">2i", 0x801, images) + bytes(i % 10 for i in range(images))
    )
    (folder / "text.txt").write_text("a few b\n" * (ROWS * CONTEXT + 1))
    for source, name in (("images", "images.h5"), ("text.txt", "text.h5")):
        run([str(build / "bin/lockstep"), "import", source, "-o", name], folder)


def trace(
    build: Path, module: Path, folder: Path, name: str, flags: list[str]
) -> tuple[list[Launch], int]:
    """The launches of one replayed step, and the number of fallbacks that the run reported."""
    program, *given = STEPS[name][1].split()
    log = folder / f"{name}.jsonl"
    messages = run(
        [str(build / "bin" / program), *given, *flags, "--device", "cuda", "--steps", "8"]
        + ["--out", name, "--no-eval"],
        folder,
        LOCKSTEP_MODULE_PATH=str(folder),
        GPU_TRACE_MODULE=str(module),
        GPU_TRACE_LOG=str(log),
        CUDA_DOUBLE_GPUS="1",
        CUDA_DOUBLE_MEMORY="81000",
        CUDA_DOUBLE_POISON="0",
        CUDA_VISIBLE_DEVICES="0",
    )
    warnings = re.findall(r"^warning: fallback.*$", messages, re.M)
    print(*warnings, sep="\n", end="\n" * bool(warnings), file=sys.stderr)
    launches = [json.loads(line) for line in log.read_text().splitlines()]
    updates = [i for i, launch in enumerate(launches) if launch["call"] == "update"]
    return launches[updates[-2] + 1 :], len(warnings)


def argument_at(launch: Launch, address: int) -> int | None:
    """Which argument of the call an array lies in; None for scratch memory."""
    inside = [
        (address - start, index)
        for index, (start, span, _) in enumerate(launch["arguments"])
        if start <= address < start + span
    ]
    return min(inside)[1] if inside else None


def add_work(call: list[Launch]) -> None:
    """Gives our own kernels' launches their work; the libraries' come with theirs. Each array is
    moved once. Launches of one kernel share an argument, as slabs do."""
    own = [launch for launch in call if "unit" not in launch]
    sharers = Counter(
        (launch["kernel"], index)
        for launch in own
        for index in {argument_at(launch, address) for address, _ in launch["arrays"]}
    )
    for launch in own:
        kernel, sizes = launch["kernel"], launch["sizes"]
        launch.update(unit="scalar", bytes=0)
        launch["flops"] = ATTENTION_PRODUCTS.get(kernel, 0) * ATTENTION_PRODUCT_FLOPS
        if kernel == "matmul":
            launch["flops"] = 2 * sizes[0] * sizes[1] * sizes[2] * sizes[3]
        for place, (address, element) in enumerate(launch["arrays"]):
            index = argument_at(launch, address)
            if kernel == "repack":
                launch["bytes"] += sizes[3 * place] * sizes[3 * place + 1] * element
            elif index is None:
                launch["bytes"] += launch["threads"] * PACK * element
            else:
                passes = 2 if index < UPDATED_IN_PLACE.get(launch["call"], 0) else 1
                launch["bytes"] += passes * launch["arguments"][index][2] / sharers[kernel, index]


def misses_its_library(call: list[Launch]) -> bool:
    library = LIBRARIES.get(call[0]["call"].split("_")[0])
    return library is not None and all(launch["kernel"] != library for launch in call)


def price(launches: list[Launch]) -> tuple[dict[str, Cost], int]:
    """The cost of each kind of launch, and the number of calls that missed their library."""
    costs: dict[str, Cost] = defaultdict(Cost)
    missed = 0
    for _, members in groupby(launches, lambda launch: launch["number"]):
        call = list(members)
        add_work(call)
        missed += misses_its_library(call)
        for launch in call:
            cost = costs[": ".join(dict.fromkeys((launch["call"], launch["kernel"])))]
            cost.launches += 1
            cost.flops += launch["flops"]
            cost.bytes += launch["bytes"]
            cost.seconds += LAUNCH_SECONDS + max(
                launch["flops"] / RATES[launch["unit"]], launch["bytes"] / BYTES_PER_SECOND
            )
    return costs, missed


def print_table(title: str, costs: dict[str, Cost], total: dict[str, float]) -> None:
    print(f"{title}: {total['ms']} ms by the model, {total['launches']} launches, ", end="")
    print(f"{total['fallbacks']} fallbacks\n")
    print(f"  {'call: kernel':46} {'launches':>8} {'GFLOP':>9} {'GB':>8} {'ms':>8}")
    for name, cost in sorted(costs.items(), key=lambda item: -item[1].seconds):
        print(
            f"  {name:46} {cost.launches:8} {cost.flops / 1e9:9.1f} {cost.bytes / 1e9:8.2f} "
            f"{cost.seconds * 1e3:8.2f}"
        )
    print()


def steps_of(build: Path) -> list[str]:
    """The first release has no Llama."""
    flags = subprocess.check_output([build / "bin/train_gpt", "--help"], text=True)
    return [name for name in STEPS if name != "llama" or "--key-heads" in flags]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=SOURCE / "build", help="of any release")
    parser.add_argument("--json", action="store_true", help="end with the totals, as one line")
    parser.add_argument("--only", choices=STEPS, action="append", help="model these steps alone")
    parser.add_argument("flags", nargs="*", help="after --, more flags for the trainers")
    options = parser.parse_args()
    build = options.build.resolve()
    totals = {}
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        module = build_tracer(build, folder)
        write_data(build, folder)
        for name in options.only or steps_of(build):
            launches, reported = trace(build, module, folder, name, options.flags)
            costs, missed = price(launches)
            totals[name] = {
                "ms": round(1e3 * sum(cost.seconds for cost in costs.values()), 2),
                "launches": len(launches),
                "fallbacks": max(missed, reported),
            }
            print_table(STEPS[name][0], costs, totals[name])
    if options.json:
        print(json.dumps(totals))


if __name__ == "__main__":
    main()
