"""Inputs to time a module with, when the user gives none."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith.abi import UNKNOWN_RANK, Formula, Size, TensorSpec, evaluate_size
from tensmith.dtypes import as_dtype
from tensmith.errors import ArgumentError
from tensmith.loops.estimates import TYPICAL_SIZE


def sample_sizes(
    specs: Sequence[TensorSpec], chosen: Mapping[str, int], *, has_batch: bool
) -> dict[str, int]:
    """A value for each named size. If the inputs have a batch, it is the first one's first axis."""
    names = [name for spec in specs for size in spec.shape for name in _names_in(size)]
    sizes = dict.fromkeys((name for name in names if (name,) != UNKNOWN_RANK), TYPICAL_SIZE)
    for name, size in chosen.items():
        if name not in sizes:
            raise ArgumentError(f"no size is called {name!r}; the inputs have {list(sizes)}")
        if not (isinstance(size, int | np.integer) and size >= 0):
            raise ArgumentError(f"the size {name!r} must be a whole number, got {size!r}")
    leading = [spec.shape[0] for spec in specs if len(spec.shape) > 1 and has_batch]
    batches = [name for name in leading[:1] if isinstance(name, str)]
    # An exporter that names no sizes leaves each input with a batch of its own.
    batches += [name for name in leading if isinstance(name, str) and name.endswith(".shape[0]")]
    return {**sizes, **dict.fromkeys(batches, 1), **chosen}


def sample_input(spec: TensorSpec, sizes: Mapping[str, int], seed: int) -> NDArray[Any]:
    """Floats are normal. All else is 1, which suits a token, a mask and a count alike."""
    if spec.shape == UNKNOWN_RANK:
        raise ArgumentError(f"the model does not declare the rank of {spec.name}: give its shape")
    shape = [evaluate_size(size, sizes) for size in spec.shape]
    if 8 * math.prod(max(size, 1) for size in shape) > sys.maxsize:
        raise ArgumentError(f"{spec.name}, of shape {shape}, is too large to store")
    if as_dtype(spec.dtype).is_float:
        return np.asarray(np.random.default_rng(seed).standard_normal(shape), spec.dtype)
    return np.ones(shape, spec.dtype)


def _names_in(size: Size) -> Iterator[str]:
    if isinstance(size, Formula):
        yield from (name for operand in size.operands for name in _names_in(operand))
    elif isinstance(size, str):
        yield size
