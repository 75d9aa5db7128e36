"""A batch of candidates, which runs in a process of its own so that a crash costs only one."""

from __future__ import annotations

import json
import os
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from tensmith.errors import UnsupportedError
from tensmith.target import Machine, Target

# Past its own limits, a process must have stopped without using the processor.
_PATIENCE_SECONDS = 120
# Where its memory happens to lie can make a function this much faster for a whole process.
LEAST_GAIN = 1.02

Verdict = Literal["timed", "wrong", "crashed"]


class Children:
    """The processes that one run's jobs have started here. A copy in another process has none."""

    def __init__(self) -> None:
        self._running: set[subprocess.Popen[bytes]] = set()
        self._are_ended = False

    def __reduce__(self) -> tuple[object, ...]:
        return Children, ()

    def end(self) -> None:
        """Kills them, whichever threads they belong to, and any that start later."""
        self._are_ended = True
        for child in list(self._running):
            child.kill()
            child.wait()

    @contextmanager
    def started(self, command: list[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
        """The process is gone by the end of the block."""
        with subprocess.Popen(command, **options) as child:
            try:
                self._running.add(child)
                if self._are_ended:
                    child.kill()
                yield child
            finally:
                child.kill()
                child.wait()
                self._running.discard(child)
        if self._are_ended:
            raise CancelledError


@dataclass(frozen=True)
class Job:
    """`functions` is an archive of the automatic function, and then of `count` candidates.

    The parameters at `weights` are constants. In a model, kernels that read `cold_bytes` of other
    weights come between two runs of this one. No candidate is started after `seconds`. One that
    gains must also hold up at each of `other_sizes`.
    """

    functions: bytes
    count: int
    weights: tuple[int, ...]
    sizes: Mapping[str, int]
    machine: Machine
    backend: str
    threads: int
    cold_bytes: int | None
    seconds: float
    first: int = 0
    other_sizes: tuple[Mapping[str, int], ...] = ()
    children: Children = field(default_factory=Children)


class Trial(NamedTuple):
    """The automatic function's time over a candidate's: the median, and a bound below it."""

    verdict: Verdict
    speedup: float = 0
    least: float = 0

    @property
    def gains(self) -> bool:
        return self.least > 1 and self.speedup >= LEAST_GAIN


@dataclass(frozen=True)
class Outcome:
    """`trials` are for the first candidates. With a `problem`, the kernel cannot be timed."""

    trials: list[Trial]
    seconds: float
    problem: str | None = None


def run_job(job: Job) -> Outcome:
    if job.machine.obstacle() or job.machine.target(job.backend).machine != job.machine:
        problem = job.machine.obstacle() or f"it has {Target().llvm_cpu}, not {job.machine.cpu}"
        raise UnsupportedError(f"a worker cannot time code for the target: {problem}")
    start, trials = time.monotonic(), list[Trial]()
    while len(trials) < job.count and (left := job.seconds - time.monotonic() + start) > 0:
        lines, failure = _run_process(replace(job, first=len(trials), seconds=left))
        # The first line says that the automatic function has run.
        trials += [Trial(*json.loads(line)) for line in lines[1:]]
        if failure and not lines:
            return Outcome(trials, time.monotonic() - start, failure)
        if not failure:
            break
        trials.append(Trial("crashed"))
    return Outcome(trials[: job.count], time.monotonic() - start)


def _run_process(job: Job) -> tuple[list[bytes], str | None]:
    """The lines that it wrote, and why it failed, if it did."""
    # Not multiprocessing: a Dask worker may not have such children, and a script would run again.
    command = [sys.executable, "-P", "-m", "tensmith.tuning.trials"]
    paths = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "OPENBLAS_NUM_THREADS": "1"}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    try:
        with job.children.started(command, env=environment, **pipes) as child:
            output, errors = child.communicate(pickle.dumps(job), job.seconds + _PATIENCE_SECONDS)
    except subprocess.TimeoutExpired as late:
        return (late.stdout or b"").splitlines(), "it took too long"
    failure = None
    if child.returncode == -signal.SIGINT:
        # It is no fault of the candidate's, and only the main thread gets the signal itself.
        raise KeyboardInterrupt
    if child.returncode < 0:
        failure = signal.strsignal(-child.returncode)
    elif child.returncode:
        failure = errors.decode(errors="replace").strip().rpartition("\n")[2] or "it failed"
    return output.splitlines(), failure
