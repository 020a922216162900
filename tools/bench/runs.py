"""Launches one training run of either framework, and measures it."""

import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from workloads import SMOLLM2, Workload, dataset

HERE = Path(__file__).resolve().parent
INTERVALS = 10  # a run is timed in this many parts
WARM_UP_INTERVALS = 2
PROMPT = "The history of numerical weather prediction begins"
# PyTorch is much faster when malloc keeps freed memory.
TUNED_MALLOC = {"MALLOC_TRIM_THRESHOLD_": str(1 << 32), "MALLOC_MMAP_THRESHOLD_": str(1 << 30)}
HELD_TO_AVX2 = {
    "LOCKSTEP_CPU": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


@dataclass(frozen=True)
class Contender:
    name: str
    is_pytorch: bool
    ranks: int = 1
    threads: int = 1
    flags: str = ""


@dataclass(frozen=True)
class Measurement:
    step_ms: float  # the median part, after warming up
    launch_to_exit: float
    peak_mb: float  # resident, of the largest process
    losses: dict[int, float]  # by step


class RunFailed(Exception):
    pass


@dataclass(frozen=True)
class Runner:
    build: Path
    device: str
    folder: Path
    time_limit: int
    smollm2: Path | None = None  # None: it is downloaded

    def program(self, workload: Workload, contender: Contender) -> list[str]:
        launcher = ["mpirun", "-np", str(contender.ranks)] if contender.ranks > 1 else []
        if contender.ranks > len(os.sched_getaffinity(0)):
            launcher += ["--oversubscribe", "--bind-to", "none"]
        trainer = [str(self.build / "bin" / f"train_{workload.kind}")]
        if contender.is_pytorch:
            trainer = [sys.executable, str(HERE / "torch_trainer.py"), workload.kind]
        elif workload.kind == "onnx":
            trainer += ["--model", str(self.exported())]
        if contender.is_pytorch and workload.peer:
            trainer = [sys.executable, str(HERE / workload.peer)]
        if workload.data:
            trainer += ["--data", str(dataset(workload.data, self.folder)), "--no-shuffle"]
        return [
            *launcher, *trainer, *workload.flags.split(), *contender.flags.split(),
            "--device", self.device, "--threads", str(contender.threads), "--no-eval",
        ]  # fmt: skip

    def launch(self, command: list[str], environment: dict[str, str]) -> tuple[float, float, str]:
        """Seconds, peak megabytes and output. GNU time measures, since a child of ours would count
        our memory."""
        with tempfile.NamedTemporaryFile("r") as usage:
            limited = ["timeout", str(self.time_limit), "time", "-f", "%M", "-o", usage.name]
            start = time.perf_counter()
            result = subprocess.run(
                [*limited, *command],
                env=os.environ | AS_ROOT | environment,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
            )
            seconds = time.perf_counter() - start
            if result.returncode != 0:
                raise RunFailed(
                    f"{' '.join(command)}: {result.returncode}\n{result.stdout[-2000:]}"
                )
            return seconds, int(usage.read()) / 1024, result.stdout

    def exported(self) -> Path:
        path = self.folder / "vit.onnx"
        if not path.exists():
            from torch_models import export_tiny_vit

            export_tiny_vit(path)
        return path

    def published(self) -> Path:
        if self.smollm2:
            return self.smollm2
        from huggingface_hub import snapshot_download

        return Path(snapshot_download(SMOLLM2, allow_patterns=["*.json", "*.safetensors"]))

    def first_weights(self, workload: Workload) -> Path:
        """A Llama's are a folder, so that the peer is transformers' own model."""
        if workload.published:
            return self.published()
        out = self.folder / f"init {workload.title}"
        if not out.exists():
            program = self.program(workload, Contender("", is_pytorch=False))
            self.launch([*program, "--out", str(out), "--steps", "0"], {})
        if "--model llama" not in workload.flags:
            return out / "latest.h5"
        self.launch([str(self.build / "bin/lockstep"), "export", str(out), "-o", f"{out}.hf"], {})
        return Path(f"{out}.hf")

    def generate(self, contender: Contender) -> tuple[Measurement, str]:
        """Greedy text from SmolLM2, and what was written. A step is one token after the first."""
        program = [str(self.build / "bin/lockstep"), "generate", "--temperature", "0", "--timing"]
        if contender.is_pytorch:
            program = [sys.executable, str(HERE / "torch_generate.py")]
        command = [
            *program, str(self.published()), *contender.flags.split(), "--prompt", PROMPT,
            "--max-tokens", "64", "--device", self.device, "--threads", str(contender.threads),
        ]  # fmt: skip
        seconds, peak_mb, output = self.launch(
            command, TUNED_MALLOC if contender.is_pytorch else {}
        )
        found = re.search(f"({PROMPT}.*)\n.*?then (\\d+) tokens in (\\S+) s", output, re.S)
        if not found:
            raise RunFailed(f"{contender.name} wrote no text and time:\n{output[-2000:]}")
        return Measurement(1000 * float(found[3]) / int(found[2]), seconds, peak_mb, {}), found[1]

    def run(self, workload: Workload, contender: Contender, one_step: bool = False) -> Measurement:
        out = self.folder / "run"
        shutil.rmtree(out, ignore_errors=True)
        shorter = workload.pytorch_steps or workload.steps
        steps = 1 if one_step else shorter if contender.is_pytorch else workload.steps
        command = [*self.program(workload, contender), "--out", str(out), "--steps", str(steps)]
        command += ["--log-every", str(1 if one_step else max(shorter // INTERVALS, 1))]
        if not one_step:
            command += ["--init", str(self.first_weights(workload))]
        seconds, peak_mb, _ = self.launch(command, TUNED_MALLOC if contender.is_pytorch else {})
        lines = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
        timed = lines[WARM_UP_INTERVALS - 1 :]
        parts = [
            (after["seconds"] - before["seconds"]) / (after["step"] - before["step"])
            for before, after in zip(timed, timed[1:])
        ]
        step_ms = 1000 * statistics.median(parts or [lines[0]["seconds"]])
        return Measurement(step_ms, seconds, peak_mb, {n["step"]: n["loss"] for n in lines})


def fma_peak_gflops(threads: int, folder: Path, avx2: bool) -> tuple[float, float]:
    """All threads' best rate, and their mean over some seconds."""
    program = folder / "fma_peak"
    flags = ["-O2", "-march=haswell" if avx2 else "-march=native", "-ffp-contract=fast", "-fopenmp"]
    subprocess.run(["cc", *flags, HERE / "fma_peak.c", "-o", program], check=True)
    environment = os.environ | {"OMP_NUM_THREADS": str(threads), "OMP_PLACES": "cores"}
    best, mean = subprocess.check_output([program], env=environment).split()
    return float(best), float(mean)
