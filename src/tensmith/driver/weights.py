"""Lays out a module's constants in one block, and gets the originals back from it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith.concurrency import in_background
from tensmith.driver.loading import run_once
from tensmith.loops.expr import Buffer
from tensmith.loops.passes.constants import Staged
from tensmith.loops.passes.memory import place_in_sequence
from tensmith.loops.passes.unpacking import unpacking
from tensmith.runtime.memory import constant_pool
from tensmith.runtime.threads import thread_count
from tensmith.target import Target

Arrays = dict[Buffer, NDArray[Any]]
# The block, and where each function's part starts.
Weights = tuple[NDArray[np.uint8], tuple[int, ...]]

_LEAST_FOR_A_THREAD = 16 << 20


def start_weights(stages: Sequence[Staged], target: Target, threads: int) -> Callable[[], Weights]:
    """Large weights are packed on another thread, while this one emits the code."""
    size = sum(array.nbytes for staged in stages for array in staged.main.constants.values())
    work = partial(make_weights, stages, target, threads)
    return work if threads == 1 or size < _LEAST_FOR_A_THREAD else in_background(work)


def make_weights(stages: Sequence[Staged], target: Target, threads: int) -> Weights:
    """Copies in the constants that are read as they are, and runs each setup for the others."""
    sizes = [place_in_sequence(staged.resident).size.high for staged in stages]
    *offsets, total = itertools.accumulate(sizes, initial=0)
    weights = constant_pool(total)
    for staged, offset in zip(stages, offsets, strict=True):
        given, resident = staged.main.constants, resident_arrays(staged, weights[offset:])
        # The setup goes first: after each copy, this thread may have to wait for Python's lock.
        if staged.setup.outputs:
            run_once(staged.setup, {**resident, **given}, threads, target)
        for buffer in resident.keys() & given.keys():
            resident[buffer][...] = given[buffer]
    return weights, tuple(offsets)


def recoverable(staged: Staged) -> set[Buffer]:
    """The constants that `recover` can give."""
    return {*staged.resident, *unpacking(staged).outputs}


def recover(staged: Staged, weights: NDArray[np.uint8]) -> Arrays:
    unpack, arrays = unpacking(staged), resident_arrays(staged, weights)
    arrays |= {x: np.zeros(_shape(x), x.dtype.numpy) for x in unpack.outputs}
    if unpack.outputs:
        run_once(unpack, arrays, thread_count(None), Target())
    return arrays


def resident_arrays(staged: Staged, weights: NDArray[np.uint8]) -> Arrays:
    return {
        buffer: np.ndarray(_shape(buffer), buffer.dtype.numpy, weights, offset.high)
        for buffer, offset in place_in_sequence(staged.resident).offsets.items()
    }


def _shape(buffer: Buffer) -> list[int]:
    return [dim.high for dim in buffer.dims]
