"""The process that runs a job: it checks and times each candidate, and writes a line for each."""

from __future__ import annotations

import copy
import itertools
import json
import math
import pickle
import resource
import signal
import statistics
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith import processors
from tensmith.driver import records
from tensmith.driver.build import make_artifact
from tensmith.driver.weights import make_weights, resident_arrays
from tensmith.dtypes import UINT8, as_dtype
from tensmith.errors import BoundsError, Error
from tensmith.loops.expr import ZERO, Buffer, Dim
from tensmith.loops.passes.constants import hoist_constant_work
from tensmith.loops.sizes import size_at
from tensmith.loops.stmt import Function
from tensmith.runtime import archive
from tensmith.runtime.memory import constant_pool
from tensmith.tuning.jobs import Job, Trial

Array = NDArray[Any]

# Floats with both signs, unless that makes NaN; integers as large as indices allow.
_SAMPLES = ((True, 100), (False, 100), (True, 2), (False, 2), (True, 1), (False, 1))
# Relative errors that another order of summing explains, by the bytes of a float.
_TOLERANCES = {2: 8e-3, 4: 1e-5, 8: 1e-13}
_SAMPLE_SECONDS = 4e-4
# After so many pairs of samples, a candidate is dropped unless it is at least so fast.
_HURDLES = ((1, 0.5), (3, 0.85), (9, 0.98), (21, 1.01))
_MOST_PAIRS = 61
_FEWEST_PAIRS, _TIMING_SECONDS = 9, 0.4
# How many standard deviations of the sign test lie between the median and its bound.
_CERTAINTY = 2.5
# At other sizes than it was tuned for, a win must be at least so fast, over so many pairs.
_LEAST_ELSEWHERE, _PAIRS_ELSEWHERE = 0.85, 5


class Contender:
    """Each call reads the next of many copies of the weights, which have left the cache by then."""

    def __init__(self, function: Function, job: Job, data: dict[int, Array], pool: Array) -> None:
        target = job.machine.target(job.backend)
        given = {function.params[number]: data[number] for number in job.weights}
        params = [param for param in function.params if param not in given]
        bound = replace(function, params=tuple(params), constants={**function.constants, **given})
        staged = hoist_constant_work(bound)
        weights, _ = make_weights([staged], target, job.threads)
        # A size need not follow from this kernel's own operands.
        sizes = [Buffer("size", (Dim(name), ZERO), UINT8) for name in job.sizes]
        main = replace(staged.main, params=(*sizes, *staged.resident, *params), constants={})
        self._module = make_artifact([main], target, job.threads).module(job.threads)

        count = min(pool.size // max(weights.size, 1), 1024) if weights.size else 0
        copies = pool[: count * weights.size].reshape(count, weights.size)
        copies[...] = weights
        self._weights = [resident_arrays(staged, x).values() for x in [*copies] or [weights]]
        own = [(n, x) for n, x in enumerate(function.params) if x not in given]
        self._is_output = {number: param in function.outputs for number, param in own}
        self._take(job.sizes, data)

    def at(self, sizes: Mapping[str, int], data: dict[int, Array]) -> Contender:
        """The same code and weights, on other operands."""
        other = copy.copy(self)
        other._take(sizes, data)
        return other

    def _take(self, sizes: Mapping[str, int], data: dict[int, Array]) -> None:
        empty = [np.empty((size, 0), np.uint8) for size in sizes.values()]
        inputs = [data[n] for n, is_output in self._is_output.items() if not is_output]
        self._outputs = tuple(data[n] for n, is_output in self._is_output.items() if is_output)
        self._arguments = itertools.cycle([(*empty, *x, *inputs) for x in self._weights])

    def results(self) -> list[Array]:
        """What it fails to write shows as 7."""
        for output in self._outputs:
            output[...] = 7
        self.time(1)
        return [output.copy() for output in self._outputs]

    def time(self, calls: int) -> float:
        module, out, start = self._module, self._outputs, time.perf_counter()
        for arguments in itertools.islice(self._arguments, calls):
            module(*arguments, out=out)
        return time.perf_counter() - start


def run_trials(job: Job, deadline: float) -> Iterator[Trial | None]:
    """None comes first, once the automatic function has run."""
    sections = archive.unpack(archive.as_bytes(job.functions), "a job")
    first, *candidates = records.read(sections[-1], sections)
    room = min((job.cold_bytes or 0) // 2, max(processors.host_caches().values(), default=0))
    pools = constant_pool(room), constant_pool(room)
    start = time.process_time()
    automatic, sample, data, expected = _reference(first, job, pools[0])
    automatic.time(3)
    each = min(automatic.time(1) for _ in range(3))
    patience = 3 + 5 * (time.process_time() - start) + 200 * each * job.threads
    yield None
    for function in candidates[job.first :]:
        # This timer counts processor time, and its signal ends the process.
        signal.setitimer(signal.ITIMER_PROF, patience)
        candidate = Contender(function, job, data, pools[1])
        trial = Trial("wrong")
        if all(map(agrees, candidate.results(), expected)):
            trial = race(automatic, candidate, math.ceil(_SAMPLE_SECONDS / each))
        for sizes in job.other_sizes:
            if trial.gains:
                signal.setitimer(signal.ITIMER_PROF, patience)
                other = _data(first, replace(job, sizes=sizes), *sample)
                trial = _setback(automatic.at(sizes, other), candidate.at(sizes, other)) or trial
        yield trial
        if time.monotonic() > deadline:
            break


def _setback(automatic: Contender, candidate: Contender) -> Trial | None:
    """The trial that counts in place of a good one, if here it is wrong or much slower."""
    try:
        expected = automatic.results()
    except Error:
        # The kernel does not take these sizes.
        return None
    if not all(map(agrees, candidate.results(), expected)):
        return Trial("wrong")
    calls = math.ceil(_SAMPLE_SECONDS / automatic.time(1))
    pairs = [(automatic.time(calls), candidate.time(calls)) for _ in range(_PAIRS_ELSEWHERE)]
    theirs, ours = map(min, zip(*pairs, strict=True))
    return Trial("timed", theirs / ours) if theirs / ours < _LEAST_ELSEWHERE else None


def _reference(
    function: Function, job: Job, pool: Array
) -> tuple[Contender, tuple[bool, int], dict[int, Array], list[Array]]:
    """The automatic function; the sample that gives most numbers, its data, and those results."""
    best = None
    for is_signed, limit in _SAMPLES:
        data = _data(function, job, is_signed, limit)
        contender = Contender(function, job, data, pool[:0])
        try:
            results = contender.results()
        except BoundsError:
            continue
        best = (is_signed, limit), data, results
        if not is_signed or all(np.isfinite(x.astype(np.float64)).all() for x in results):
            break
    if best is None:
        sys.exit("no made-up data keeps its indices in bounds")
    return Contender(function, job, best[1], pool) if pool.size else contender, *best


def _data(function: Function, job: Job, is_signed: bool, limit: int) -> dict[int, Array]:
    random = np.random.default_rng(0)
    return {n: _array(x, job, random, is_signed, limit) for n, x in enumerate(function.params)}


def _array(
    buffer: Buffer, job: Job, random: np.random.Generator, is_signed: bool, limit: int
) -> Array:
    """A model's own buffers start on a cache line, and a caller's start wherever NumPy likes."""
    shape, dtype = [size_at(size, job.sizes).high for size in buffer.dims], buffer.dtype.numpy
    values: Array = np.empty(shape, dtype)
    if job.cold_bytes is not None:
        values = np.ndarray(shape, dtype, constant_pool(values.nbytes))
    if buffer.dtype.is_float:
        values[...] = random.random(shape, np.float32) / 2 - is_signed / 4
    else:
        values[...] = random.integers(0, limit if buffer.dtype.is_integer else 2, shape)
    return values


def agrees(got: Array, want: Array) -> bool:
    if np.array_equal(got, want) or not as_dtype(want.dtype).is_float:
        return bool(np.array_equal(got, want))
    tolerance = _TOLERANCES[want.itemsize]
    got, want = got.astype(np.float64), want.astype(np.float64)
    is_number = np.isfinite(want)
    if not np.array_equal(got[~is_number], want[~is_number], equal_nan=True):
        return False
    got, want = got[is_number], want[is_number]
    return bool(np.linalg.norm(got - want) <= tolerance * np.linalg.norm(want))


def race(automatic: Contender, candidate: Contender, calls: int) -> Trial:
    """They take turns, so that whatever else the machine does slows both alike."""
    candidate.time(2)
    ratios, end = list[float](), time.monotonic() + _TIMING_SECONDS
    hurdles = dict(_HURDLES)
    for pairs in range(1, _MOST_PAIRS + 1):
        order = (automatic, candidate)[:: 1 if pairs % 2 else -1]
        times = {contender: contender.time(calls) for contender in order}
        ratios.append(times[automatic] / times[candidate])
        is_long = pairs >= _FEWEST_PAIRS and time.monotonic() > end
        if is_long or statistics.median(ratios) < hurdles.get(pairs, 0):
            break
    return Trial("timed", statistics.median(ratios), least_median(ratios))


def least_median(values: Sequence[float]) -> float:
    """Whatever their distribution, its median is above this about 99 times in 100."""
    place = math.floor((len(values) - _CERTAINTY * math.sqrt(len(values))) / 2)
    return sorted(values)[place] if place >= 0 else 0


def main() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        # Ctrl-C then ends it at once, wherever it is.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    job: Job = pickle.load(sys.stdin.buffer)
    for trial in run_trials(job, time.monotonic() + job.seconds):
        print(json.dumps(trial), flush=True)


if __name__ == "__main__":
    main()
