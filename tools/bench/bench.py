#!/usr/bin/env python3
"""Runs Lockstep and PyTorch in turn, from the same weights on the same data, and compares them.

Start it with a Python that has PyTorch and h5py, on an idle machine. It prints Markdown, and exits
with status 1 if a run fails or the losses disagree.
"""

import argparse
import os
import re
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from runs import HELD_TO_AVX2, Contender, Measurement, RunFailed, Runner, fma_peak_gflops
from workloads import CPU_WORKLOADS, GPU_WORKLOADS, SHARDED_GPT, Workload

Results = dict[Contender, list[Measurement]]
Comparison = Callable[[argparse.Namespace, Runner, Workload, float], None]
LOSS_TOLERANCE = 0.15  # of how far the loss has fallen; rounding differences grow with training


def contenders(flags: argparse.Namespace, workload: Workload) -> list[Contender]:
    n = flags.cores if flags.device == "cpu" else 1
    threads = f", {n} threads" if n > 1 else ""
    field = [
        Contender(f"Lockstep{threads}", False, threads=n),
        Contender(f"PyTorch{threads}", True, threads=n),
    ]
    if workload.published:
        return field
    if not flags.no_compile:
        field.append(Contender(f"PyTorch{threads}, compiled", True, threads=n, flags="--compile"))
    if n > 1:
        field.append(Contender(f"Lockstep, {n} ranks", False, ranks=n))
        field.append(Contender(f"PyTorch DDP, {n} ranks", True, ranks=n))
        field.append(Contender("Lockstep, 1 thread", False))
    if n > 1 and workload.kind in ("mlp", "pinn"):  # a small model may be fastest on one thread
        field.append(Contender("PyTorch, 1 thread", True))
    return field


def alternate(
    field: list[Contender], rounds: int, run: Callable[[Contender], Measurement]
) -> Results:
    results: Results = {contender: [] for contender in field}
    for _ in range(rounds):
        for contender in field:
            results[contender].append(run(contender))
    return results


def step_ms(measurements: list[Measurement]) -> float:
    return statistics.median(m.step_ms for m in measurements)


def peak_mb(measurements: list[Measurement]) -> float:
    return statistics.median(m.peak_mb for m in measurements)


def late_loss(results: Results, contender: Contender) -> float:
    """The mean over the later half of the steps that every contender logged."""
    steps = sorted(set.intersection(*(set(runs[0].losses) for runs in results.values())))
    return statistics.mean(results[contender][0].losses[s] for s in steps[len(steps) // 2 :])


def print_table(title: str, results: Results, flops: float, peak_gflops: float) -> None:
    print(f"\n### {title}\n\n| run | ms a step | spread | of FMA peak | peak MB | loss |")
    print("|---|---|---|---|---|---|")
    for contender, runs in results.items():
        times, median = [m.step_ms for m in runs], step_ms(runs)
        cores = contender.ranks * contender.threads
        share = f"{flops / median / 1e6 / (peak_gflops * cores):.0%}" if flops * peak_gflops else ""
        print(
            f"| {contender.name} | {median:.4g} | {(max(times) - min(times)) / median:.0%} "
            f"| {share} | {peak_mb(runs):.0f} | {late_loss(results, contender):.4f} |"
        )
    print()


def print_ratios(results: Results) -> None:
    time = {contender: step_ms(runs) for contender, runs in results.items()}
    ours, theirs = ([c for c in time if c.is_pytorch == side] for side in (False, True))
    best, their_best = (min(side, key=time.__getitem__) for side in (ours, theirs))
    print(f"- Best against best: {time[their_best] / time[best]:.2f}x")
    print(f"- Against eager PyTorch in one process: {time[theirs[0]] / time[best]:.2f}x")
    share = peak_mb(results[ours[0]]) / peak_mb(results[theirs[0]])
    print(f"- Peak host memory in one process: {share:.2f} of PyTorch's")
    for parallel, ddp in zip(*([c for c in side if c.ranks > 1] for side in (ours, theirs))):
        print(f"- {parallel.ranks} ranks against DDP: {time[ddp] / time[parallel]:.2f}x")
        print(f"- {parallel.ranks} ranks against 1 thread: {time[ours[-1]] / time[parallel]:.2f}x")


def check_losses(results: Results) -> None:
    """DDP's batch norm takes each rank's own rows, so its loss is close but not the same."""
    losses = [late_loss(results, contender) for contender in results]
    first_loss = next(iter(next(iter(results.values()))[0].losses.values()))
    if not max(losses) - min(losses) < LOSS_TOLERANCE * (first_loss - max(losses)):
        raise RunFailed(f"from {first_loss}, the losses did not fall alike: {losses}")


def check_same_losses(results: Results) -> None:
    """For runs too short for the loss to fall."""
    losses = [late_loss(results, contender) for contender in results]
    if max(losses) - min(losses) > 0.01 * min(losses):
        raise RunFailed(f"the losses differ: {losses}")


def compare_steps(
    flags: argparse.Namespace, runner: Runner, workload: Workload, peak: float
) -> None:
    results = alternate(
        contenders(flags, workload), flags.rounds, lambda c: runner.run(workload, c)
    )
    print_table(workload.title, results, workload.flops, peak)
    print_ratios(results)
    (check_same_losses if workload.published else check_losses)(results)


def compare_exact(
    flags: argparse.Namespace, runner: Runner, workload: Workload, peak: float
) -> None:
    micro_batch = f"--micro-batch {16 if workload.kind == 'resnet' else 2}"
    field = [
        Contender(f"Lockstep, {flags.cores} ranks, {extra}", False, flags.cores, flags=extra)
        for extra in (micro_batch, f"{micro_batch} --exact")
    ]
    results = alternate(field, flags.rounds, lambda c: runner.run(workload, c))
    print_table(f"{workload.title}, --exact", results, workload.flops, peak)
    print(f"- --exact costs {step_ms(results[field[1]]) / step_ms(results[field[0]]) - 1:+.1%}")


def compare_sharding(
    flags: argparse.Namespace, runner: Runner, workload: Workload, _: float
) -> None:
    plain, sharded, fsdp = field = [
        Contender("Lockstep, 4 ranks", False, 4),
        Contender("Lockstep, 4 ranks, --shard-model", False, 4, flags="--shard-model"),
        Contender("PyTorch FSDP2, 4 ranks", True, 4, flags="--shard-model"),
    ]
    results = alternate(field, flags.rounds, lambda c: runner.run(workload, c))
    print_table(workload.title, results, 0, 0)
    share = peak_mb(results[sharded]) / peak_mb(results[plain])
    print(f"- Peak memory of a rank: {share:.2f} of the plain run's")
    print(f"- Against FSDP2: {step_ms(results[fsdp]) / step_ms(results[sharded]):.2f}x")
    check_same_losses(results)


def compare_launch(flags: argparse.Namespace, runner: Runner, workload: Workload, _: float) -> None:
    field = contenders(flags, workload)[:2]
    results = alternate(field, flags.rounds, lambda c: runner.run(workload, c, one_step=True))
    print(f"\n### {workload.title}, one step from launch to exit\n")
    ours, theirs = (statistics.median(m.launch_to_exit for m in results[c]) for c in field)
    print(f"- {ours:.3f} s against {theirs:.2f} s: {theirs / ours:.1f}x")
    ours, theirs = (peak_mb(results[c]) for c in field)
    print(f"- {ours:.0f} MB against {theirs:.0f} MB: {ours / theirs:.2f} of PyTorch's")


def compare_generation(flags: argparse.Namespace, runner: Runner, _: Workload, __: float) -> None:
    """Lockstep reads bfloat16 weights and computes in float32, so it must write float32's text."""
    ours, wide, narrow = field = [
        Contender("Lockstep", False, threads=flags.cores),
        *(
            Contender(f"transformers, {dtype}", True, threads=flags.cores, flags=f"--dtype {dtype}")
            for dtype in ("float32", "bfloat16")
        ),
    ]
    texts = {}

    def run(contender: Contender) -> Measurement:
        measurement, texts[contender] = runner.generate(contender)
        return measurement

    results = alternate(field, flags.rounds, run)
    print(
        "\n### SmolLM2-135M, 64 greedy tokens\n\n| run | ms a token | launch to exit, s | peak MB |"
    )
    print("|---|---|---|---|")
    for contender, runs in results.items():
        whole = statistics.median(m.launch_to_exit for m in runs)
        print(f"| {contender.name} | {step_ms(runs):.4g} | {whole:.2f} | {peak_mb(runs):.0f} |")
    best = min(step_ms(results[wide]), step_ms(results[narrow]))
    print(f"\n- Against transformers' best: {best / step_ms(results[ours]):.2f}x")
    if texts[ours] != texts[wide]:
        raise RunFailed(f"the texts differ:\n{texts[ours]}\n{texts[wide]}")


def describe_processor(flags: argparse.Namespace, cpuinfo: str, folder: Path) -> float:
    """Returns a core's peak. What bare arithmetic gains from all cores bounds what ranks can."""
    peak, alone = fma_peak_gflops(1, folder, flags.avx2)
    _, together = fma_peak_gflops(flags.cores, folder, flags.avx2)
    model = re.findall(r"model name\s*: (.*)", cpuinfo) or ["unknown processor"]
    print(f"{model[0]}, float32 FMA peak {peak:.0f} GFLOP/s a core")
    print(
        f"\n- FMAs alone on {flags.cores} cores: {together / flags.cores / peak:.0%} of the peak "
        f"on average, and {together / alone:.2f}x one core"
    )
    return peak


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="such as mlp512, gpt-exact or launch; default all")
    parser.add_argument("--build", type=Path, default=Path(__file__).parents[2] / "build")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--cores", type=int, default=2, help="threads, or ranks, on the CPU")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--avx2", action="store_true", help="hold both sides to AVX2")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    parser.add_argument("--time-limit", type=int, default=900, help="seconds for one run")
    parser.add_argument("--smollm2", type=Path, help="its folder, instead of a download")
    return parser.parse_args()


def main() -> int:
    flags = parse_flags()
    on_cpu = flags.device == "cpu"
    workloads = CPU_WORKLOADS if on_cpu else GPU_WORKLOADS
    cases: dict[str, tuple[Comparison, Workload]]
    cases = {name: (compare_steps, workload) for name, workload in workloads.items()}
    cases["generate"] = (compare_generation, workloads["smollm2"])
    if on_cpu:
        cases |= {f"{name}-exact": (compare_exact, workloads[name]) for name in ("resnet", "gpt")}
        cases["shard"] = (compare_sharding, SHARDED_GPT)
        cases["launch"] = (compare_launch, workloads["mlp512"])
    if unknown := set(flags.cases) - set(cases):
        sys.exit(f"there is no case {unknown.pop()}; choose from {', '.join(cases)}")
    processor = Path("/proc/cpuinfo").read_text()
    if flags.avx2:
        os.environ.update(HELD_TO_AVX2)
    if on_cpu and (flags.avx2 or "bf16" not in processor):
        del cases["gpt-bf16"]

    failed = False
    with tempfile.TemporaryDirectory() as name:
        runner = Runner(
            flags.build.resolve(), flags.device, Path(name), flags.time_limit, flags.smollm2
        )
        peak = describe_processor(flags, processor, Path(name)) if on_cpu else 0
        for case, (compare, workload) in cases.items():
            try:
                if case in flags.cases or not flags.cases:
                    compare(flags, runner, workload, peak)
            except RunFailed as failure:
                print(f"\nFAILED {case}: {failure}")
                failed = True
            sys.stdout.flush()
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
