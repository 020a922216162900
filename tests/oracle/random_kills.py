"""Kills a training at random moments, on changing rank counts, and prints the last saved step.

random_kills.py KILLS SEED any|sharded RUN COMMAND...

The seed fixes the rank counts, the victims and what each kill waits for. The command must not end
by itself. With `sharded`, every kill falls while several ranks are saving their parts.
"""

import contextlib
import ctypes
import os
import random
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

PATIENCE = 240  # seconds


def syscall(*arguments):
    """conda-forge's Python is built without the two calls below."""
    result = ctypes.CDLL(None, use_errno=True).syscall(*map(ctypes.c_long, arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def pidfd_open(pid):
    return syscall(434, pid, 0)


def pidfd_send_signal(pidfd, number):
    syscall(424, pidfd, number, 0, 0)


def newest_step(run):
    return max((int(path.stem.split("-")[1]) for path in run.glob("checkpoint-*.h5")), default=0)


def partial_files(run):
    return set(run.glob(".checkpoint-*.partial"))


def wait_until(job, condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert job.poll() is None and time.monotonic() < deadline, Path("job.log").read_text()
        time.sleep(0.0005)


def start(count, command):
    """Returns the launcher, and a descriptor for each rank's process, whose id cannot go stale."""
    pid_files = [Path(f"pid.{rank}") for rank in range(count)]
    for path in pid_files:
        path.write_text("")
    launcher = ["mpirun", "-np", str(count)] if count > 1 else []
    rank = "${OMPI_COMM_WORLD_RANK:-${PMI_RANK:-0}}"
    announce = ["sh", "-c", f'echo $$ >"pid.{rank}" && exec "$@"', "sh"]
    with open("job.log", "w") as log:
        job = subprocess.Popen([*launcher, *announce, *command], stdout=log, stderr=log)
    wait_until(job, lambda: all(path.read_text() for path in pid_files))
    return job, [pidfd_open(int(path.read_text())) for path in pid_files]


def send(ranks, number):
    for rank in ranks:
        with contextlib.suppress(ProcessLookupError):
            pidfd_send_signal(rank, number)


def wait_for_moment(moment, job, ranks, run, generator):
    step, log = newest_step(run), Path("job.log")
    if moment == "start":  # it is about to read the checkpoint, and to cut the log back
        wait_until(job, lambda: "training and" in log.read_text())
    else:
        wait_until(job, lambda: newest_step(run) > step)
    time.sleep(generator.random() / 100)
    while moment == "save":  # holds the ranks still to look, since a save is over in milliseconds
        wait_until(job, lambda: partial_files(run))
        time.sleep(generator.random() ** 2 / 100)
        send(ranks, signal.SIGSTOP)
        time.sleep(0.002)
        if partial_files(run):
            return
        send(ranks, signal.SIGCONT)


def kill_once(run, command, sharded, generator):
    """Returns whether a half-written checkpoint was left."""
    count = generator.choice([2, 2, 3, 4] if sharded else [1, 1, 2, 2, 3, 5])
    moment = "save" if sharded else generator.choice(["start", "any", "any", "save", "save"])
    victim = generator.choice([slice(0, 1), slice(0, count), slice(count - 1, count)])
    command = [*command, "--shard-model"] if sharded and generator.random() < 0.7 else command
    stale = partial_files(run)
    job, ranks = start(count, command)
    try:
        wait_for_moment(moment, job, ranks, run, generator)
        step = newest_step(run)
        send(ranks[victim], signal.SIGKILL)
        send(ranks, signal.SIGCONT)
        assert job.wait(PATIENCE) != 0
        assert all(select.select([rank], [], [], PATIENCE)[0] for rank in ranks), "a rank lives on"
    finally:
        send(ranks, signal.SIGKILL)
        for rank in ranks:
            os.close(rank)
    log = Path("job.log").read_text()
    # A kill damages no checkpoint.
    assert log.count("warning:") == log.count("there is only one rank"), log
    assert newest_step(run) >= step
    return bool(partial_files(run) - stale)


if __name__ == "__main__":
    kills, seed, run = int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[4])
    sharded = sys.argv[3] == "sharded"
    generator = random.Random(seed)
    command = [*sys.argv[5:], "--out", run]
    in_mid_save = sum(kill_once(run, command, sharded, generator) for _ in range(kills))
    print(f"{in_mid_save} of {kills} kills left a half-written checkpoint", file=sys.stderr)
    assert in_mid_save >= kills / 10
    print(newest_step(run))
