"""What every compile returns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensmith.abi import TensorSpec
from tensmith.errors import ArgumentError
from tensmith.runtime.function import Function
from tensmith.runtime.threads import thread_count

ENTRY = "__tensmith_main__"


class Module:
    """Compiled functions. Calling the module calls its entry; `module[name]` gives any of them."""

    def __init__(
        self, functions: Sequence[Function], entry: str | None, source: str, threads: int | None
    ) -> None:
        self._functions = {f.name: f for f in sorted(functions, key=lambda f: f.name)}
        if entry is not None:
            self._functions[ENTRY] = self[entry]
        self._source = source
        self.threads = thread_count(threads)

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        """Takes the inputs by position or by name, and `out=` for the caller's own arrays.

        One output comes back as an array, several as a tuple.
        """
        return self[ENTRY](*args, **named)

    def __getitem__(self, name: str) -> Function:
        try:
            return self._functions[name]
        except KeyError:
            wanted = "entry" if name == ENTRY else f"function {name!r}"
            raise ArgumentError(
                f"the module has no {wanted}; it has {self.function_names}"
            ) from None

    @property
    def function_names(self) -> list[str]:
        return list(self._functions)

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        return self[ENTRY].inputs

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return self[ENTRY].outputs

    @property
    def threads(self) -> int:
        """The most threads that a call uses. It can be changed at any time."""
        return self._threads

    @threads.setter
    def threads(self, count: int | None) -> None:
        self._threads = thread_count(count)
        for function in self._functions.values():
            function.kernel.set_threads(self._threads)

    def source(self) -> str:
        """The LLVM IR; for the interpreter, the loops."""
        return self._source

    def address(self, name: str) -> int:
        """The C function `int32_t f(tensmith_value *args, int32_t count)`.

        It is valid for as long as the module lives.
        """
        return self[name].kernel.address

    def __repr__(self) -> str:
        return f"<tensmith.Module {', '.join(self.function_names)}>"
