"""One compiled function, loaded and ready to run on well-formed arrays."""

from __future__ import annotations

import array
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith import abi
from tensmith.errors import ArgumentError
from tensmith.runtime.linker import Library, Support, address_of
from tensmith.runtime.memory import adopt

_RECEIPT = np.dtype(np.int64)


def receipt_for(output: abi.TensorSpec) -> NDArray[Any]:
    """Where a kernel puts the address and the shape of an output that it allocates."""
    return np.zeros(1 + len(output.shape), _RECEIPT)


def link(code: abi.NativeCode, support: Support, more: Mapping[str, int]) -> Library:
    names = [name for symbols in code.symbols.values() for name in vars(symbols).values()]
    externals = {symbol: address_of(function) for symbol, function in code.externals.items()}
    return Library(code.object_code, names, support.imports, externals, more)


class NativeKernel:
    def __init__(
        self,
        signature: abi.Signature,
        code: abi.NativeCode,
        library: Library,
        support: Support,
        constants: NDArray[Any],
    ) -> None:
        symbols = code.symbols[signature.name]
        self.address = library[symbols.packed]
        self.with_frame = library[symbols.with_frame]
        self.signature, self.support = signature, support
        # When a route fails, Python runs the kernel again, which a C function would notice.
        self.can_be_routed = not code.externals and support.numpy.is_known
        self._failures = code.failures
        # The code holds only their addresses.
        self._in_use = (constants, code.externals)
        self._state = abi.FunctionState.from_address(library[symbols.state])
        self._state.constants = constants.ctypes.data
        self._state.threads = 1
        self._free = support.free
        specs = enumerate(signature.params)
        self._provided = {n: spec for n, spec in specs if signature.is_provided[n]}
        codes = [
            abi.dtype_code(_RECEIPT if number in self._provided else param.dtype)
            for number, param in enumerate(signature.params)
        ]
        words = array.array("Q", [self.with_frame, *codes])
        self._call = support.python_function(words.tobytes())
        # The finalizer also keeps the library loaded for as long as this kernel lives.
        weakref.finalize(self, _free_arena, support, library, symbols.state).atexit = False

    def set_threads(self, count: int) -> None:
        self._state.threads = count

    def run(self, arrays: list[NDArray[Any]], sizes: Mapping[str, int]) -> None:
        for number, spec in self._provided.items():
            arrays[number] = receipt_for(spec)
        try:
            record = self._call(*arrays)
        finally:
            for number, spec in self._provided.items():
                address, *shape = arrays[number].tolist()
                if address:
                    arrays[number] = adopt(address, tuple(shape), spec.dtype, self._free)
        if record:
            status, value, limit = record
            if status == abi.STATUS_INTERRUPTED:
                # A signal's handler forked, and this is the child.
                self.run(arrays, sizes)
                return
            raise self._error(status, value, limit, sizes)

    def _error(self, status: int, value: int, limit: int, sizes: Mapping[str, int]) -> Exception:
        if status == abi.STATUS_OUT_OF_MEMORY:
            return MemoryError(f"cannot allocate {value} bytes of working memory")
        if status == abi.STATUS_BAD_ARGUMENT:
            return ArgumentError("an argument has the wrong type or shape")
        return self._failures[status - abi.FIRST_FAILURE_STATUS].as_error(value, limit, sizes)


def _free_arena(support: Support, library: Library, state: str) -> None:
    support.replace_arena(library[state], None)
