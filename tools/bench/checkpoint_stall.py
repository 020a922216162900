#!/usr/bin/env python3
"""Measures how long a checkpoint stalls training, in this build and in another, such as a release.

Start it with a Python that has h5py, on an idle machine. It prints Markdown, and exits with status
1 if a stall is more than a fifth of the other build's.
"""

import argparse
import json
import shutil
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from runs import Contender, Runner
from workloads import ADAMW, Workload

MOST_SHARE = 0.2
WARM_UP_STEPS = 3


@dataclass(frozen=True)
class Cost:
    """Seconds for a checkpoint, beyond what the steps take before the first one."""

    stall: float  # the median, in the step that follows it
    first_stall: float  # which also allocates the snapshot
    in_all: float  # the median, over all steps until the next: a CPU also does the writing
    megabytes: float


def measure(runner: Runner, workload: Workload, contender: Contender, every: int) -> Cost:
    out = runner.folder / "run"
    shutil.rmtree(out, ignore_errors=True)
    plan = f"--steps {workload.steps} --checkpoint-every {every} --keep 1 --log-every 1"
    runner.launch([*runner.program(workload, contender), "--out", str(out), *plan.split()], {})
    lines = (out / "metrics.jsonl").read_text().splitlines()
    ends = [0.0] + [json.loads(line)["seconds"] for line in lines]
    times = [after - before for before, after in zip(ends, ends[1:])]
    usual = statistics.median(times[WARM_UP_STEPS:every])
    saves = range(every, workload.steps, every)
    stalls = [times[step] - usual for step in saves]
    totals = [sum(times[step : step + every]) - every * usual for step in saves]
    size = (out / "latest.h5").stat().st_size / 1e6
    return Cost(statistics.median(stalls), stalls[0], statistics.median(totals), size)


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the build folder to compare with")
    parser.add_argument("--build", type=Path, default=Path(__file__).parents[2] / "build")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--cores", type=int, default=2, help="threads, or ranks")
    parser.add_argument("--model", default="--layers 8 --width 512 --heads 8", help="of the GPT")
    parser.add_argument("--every", type=int, default=100, help="steps; must outlast the writing")
    parser.add_argument("--checkpoints", type=int, default=3)
    parser.add_argument("--folder", type=Path, help="on the file system to measure")
    return parser.parse_args()


def main() -> int:
    flags = parse_flags()
    n, steps = flags.cores, flags.every * (flags.checkpoints + 1)
    workload = Workload(
        "GPT", "gpt", "bytes", f"{flags.model} --context 32 --batch {n} {ADAMW}", steps, 0
    )
    field = [
        Contender(f"{n} threads", False, threads=n),
        Contender(f"{n} ranks, --shard-optimizer", False, ranks=n, flags="--shard-optimizer"),
    ]
    print("| run | MB | other's stall, ms | stall | share | first | other's, in all | in all |")
    print("|---|---|---|---|---|---|---|---|")
    worst = 0.0
    with tempfile.TemporaryDirectory(dir=flags.folder) as name:
        for contender in field:
            theirs, ours = (
                measure(
                    Runner(build.resolve(), flags.device, Path(name), time_limit=900),
                    workload,
                    contender,
                    flags.every,
                )
                for build in (flags.other, flags.build)
            )
            share = ours.stall / theirs.stall
            worst = max(worst, share)
            print(
                f"| {contender.name} | {ours.megabytes:.0f} | {1e3 * theirs.stall:.0f} "
                f"| {1e3 * ours.stall:.0f} | {share:.2f} | {1e3 * ours.first_stall:.0f} "
                f"| {1e3 * theirs.in_all:.0f} | {1e3 * ours.in_all:.0f} |",
                flush=True,
            )
    return int(worst > MOST_SHARE)


if __name__ == "__main__":
    sys.exit(main())
