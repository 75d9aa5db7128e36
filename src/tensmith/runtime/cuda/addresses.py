"""Calls a module on device memory that another library owns, given only the addresses."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensmith.abi import ENTRY
from tensmith.runtime.cuda.kernel import Argument, GpuKernel, Span
from tensmith.runtime.module import Module


class DeviceCall:
    """`shapes` are those of the entry's inputs and then its outputs, with None for a number."""

    def __init__(self, module: Module, shapes: Sequence[Sequence[int] | None]) -> None:
        kernel = module[ENTRY].kernel
        assert isinstance(kernel, GpuKernel)
        self._kernel, params = kernel, kernel.signature.params
        pairs = list(zip(shapes, params, strict=True))
        self._bytes = [math.prod(x) * spec.dtype.itemsize for x, spec in pairs if x is not None]
        self._numbers = [(n, spec.dtype) for n, (x, spec) in enumerate(pairs) if x is None]
        self._sizes = {
            x.name: ((shapes[x.param] or ())[x.axis] - x.offset) // x.scale
            for x in kernel.signature.sizes
        }

    def __call__(
        self, addresses: Sequence[int], numbers: Sequence[float], ordinal: int, stream: int
    ) -> None:
        """Each address holds a dense row-major array."""
        arguments: list[Argument] = list(map(Span, addresses, self._bytes))
        for (place, dtype), number in zip(self._numbers, numbers, strict=True):
            arguments.insert(place, np.array(number, dtype))
        self._kernel.run_on(ordinal, stream, arguments, self._sizes)
