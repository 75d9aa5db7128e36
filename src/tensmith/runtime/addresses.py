"""Calls a module on memory that another library owns, given only the addresses."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith import abi
from tensmith.abi import ENTRY
from tensmith.dtypes import as_dtype
from tensmith.runtime.linker import Support
from tensmith.runtime.module import Module

_PAYLOADS = {abi.TAG_INTEGER: ctypes.c_int64, abi.TAG_FLOAT: ctypes.c_double}


class AddressCall:
    """The tagged arguments for one set of shapes, to be used by one thread at a time.

    `shapes` are those of the entry's inputs and then its outputs, with None for a number.
    """

    def __init__(
        self, module: Module, shapes: Sequence[Sequence[int] | None], support: Support
    ) -> None:
        self._module, self._shapes, self._run = module, shapes, support.call_on_team
        self._specs = (*module.inputs, *module.outputs)
        self._function = module.address(ENTRY)
        self._tagged = (abi.TaggedValue * len(shapes))()
        self._buffers = (abi.BufferDescriptor * sum(shape is not None for shape in shapes))()
        self._numbers: list[Any] = []
        buffers = iter(self._buffers)
        for value, spec, shape in zip(self._tagged, self._specs, shapes, strict=True):
            if shape is None:
                value.tag = abi.scalar_tag(as_dtype(spec.dtype))
                offset = abi.TaggedValue.payload.offset
                self._numbers.append(_PAYLOADS[value.tag].from_buffer(value, offset))
            else:
                buffer = next(buffers)
                buffer.shape = (ctypes.c_int64 * len(shape))(*shape)
                buffer.rank, buffer.dtype = len(shape), abi.dtype_code(spec.dtype)
                value.tag, value.payload = abi.TAG_BUFFER, ctypes.addressof(buffer)
        words = np.frombuffer(memoryview(self._buffers), np.uint64)
        self._addresses = words[:: ctypes.sizeof(abi.BufferDescriptor) // words.itemsize]

    def __call__(
        self, addresses: Sequence[int], numbers: Sequence[float], team: abi.Team | None
    ) -> None:
        """Each address holds a dense row-major array. No output overlaps anything else."""
        self._addresses[:] = addresses
        for slot, number in zip(self._numbers, numbers, strict=True):
            slot.value = number
        if self._run(team, self._function, self._tagged, len(self._shapes)):
            self._call_with_arrays(addresses, numbers)

    def _call_with_arrays(self, addresses: Sequence[int], numbers: Sequence[float]) -> None:
        """A status says little, so a call that failed is made again in the way that explains."""
        places, given = iter(addresses), iter(numbers)
        arrays = [
            next(given) if shape is None else _array_at(next(places), shape, spec.dtype)
            for shape, spec in zip(self._shapes, self._specs, strict=True)
        ]
        count = len(self._module.inputs)
        self._module(*arrays[:count], out=arrays[count:])


def _array_at(address: int, shape: Sequence[int], dtype: np.dtype[Any]) -> NDArray[Any]:
    memory = (ctypes.c_byte * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return np.ndarray(shape, dtype, memoryview(memory) if address else None)
