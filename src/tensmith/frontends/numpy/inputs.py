"""The numbers and arrays from outside: which become inputs of the graph, and which constants."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith import recipe
from tensmith.frontends.numpy.array import Array, scalar
from tensmith.frontends.numpy.history import History
from tensmith.frontends.numpy.number import Number
from tensmith.frontends.numpy.storage import Source, Storage
from tensmith.frontends.numpy.trace import Trace
from tensmith.loops.expr import Expr
from tensmith.loops.polynomial import as_index

# A global array of at most so many integers, such as a stencil's offsets, starts as a constant.
_MOST_OFFSETS = 64
# And up to so many elements of any type are made constant if the trace fails otherwise.
_MOST_FIXED_ELEMENTS = 1 << 16


class Inputs:
    """`arrays` are all the caller's that the function can reach."""

    def __init__(self, trace: Trace, history: History) -> None:
        self.trace, self.host, self._history = trace, trace.host, history
        self.arrays: list[Storage] = []

    def number(self, place: int, name: str) -> Any:
        t, value = self.trace, self.host.values[place]
        if type(value) is int and not (symbol := self._history.symbol_for(name, value)):
            return t.host.pin(place)
        self.host.check(recipe.has_type, place, type(value))
        if type(value) is int and symbol:
            return Number(t, place, t.dim(symbol, place) if value >= 0 else None)
        if type(value) is float:
            return Number(t, place)
        if value.dtype.kind not in "biuf":
            return t.host.pin(place)
        result = scalar(t, t.scalar_input(place, value.dtype))
        result.storage.block, result.on_host = t.blocks[0], lambda: place
        return result

    def array(self, place: int, name: str, is_argument: bool) -> Array:
        value = self.host.values[place]
        self.host.check(recipe.is_array, place, value.dtype, value.ndim)
        shape = tuple(self._size(place, axis, name) for axis in range(value.ndim))
        dtype = value.dtype.newbyteorder("=")
        source = Source(name, place)
        storage = Storage(self.trace, source, shape, dtype, value.flags.c_contiguous)
        if not is_argument and not any(x.variables for x in shape) and self._is_fixed(name, value):
            contents = self.host.read(np.ndarray.tobytes, place)
            # From the bytes that are checked, since another thread may be writing the array.
            seen = np.frombuffer(self.host.pin(contents), value.dtype).reshape(value.shape)
            storage.contents = source.fixed = seen.astype(dtype)
        self.arrays.append(storage)
        return Array(storage)

    def _is_fixed(self, name: str, value: NDArray[Any]) -> bool:
        if value.size > _MOST_FIXED_ELEMENTS or value.dtype.hasobject:
            return False
        is_offsets = value.dtype.kind in "iu" and value.size <= _MOST_OFFSETS
        if is_offsets and not self._history.has_changed(name, value.tobytes()):
            return True
        return not self._history.leaves_open("arrays")

    def _size(self, place: int, axis: int, name: str) -> Expr:
        at = self.host.read(recipe.size_along, place, self.host.constant(axis))
        size = self.host.values[at]
        if (symbol := self._history.symbol_for(f"{name}.shape[{axis}]", size)) and size > 1:
            return self.trace.settle(self.trace.dim(symbol, at, is_axis=True))
        return as_index(self.host.pin(at))
