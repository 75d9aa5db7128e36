"""What every compile returns."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from tensmith.abi import ENTRY, TensorSpec
from tensmith.errors import ArgumentError
from tensmith.runtime.function import Function
from tensmith.runtime.threads import thread_count

FilePath = str | os.PathLike[str]


class Origin(Protocol):
    """What a module was made from, which the compiler keeps for it."""

    def source(self) -> str: ...
    def graph(self) -> Any: ...
    def save(self, path: Path) -> None: ...
    def export(self, path: Path, prefix: str | None) -> None: ...
    def reduce(self, threads: int | None) -> tuple[Any, ...]: ...
    def profile(self, module: Module, args: Sequence[Any], named: Mapping[str, Any]) -> Any: ...


def as_tuple(results: Any) -> tuple[Any, ...]:
    """What a call gave, whether it has one output or several."""
    return results if isinstance(results, tuple) else (results,)


def as_path(path: FilePath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"expected a file's path, got {type(path).__name__}")
    return Path(path)


class Module:
    """Compiled functions. Calling the module calls its entry; `module[name]` gives any of them.

    A call takes the inputs by position or by name, and `out=` for the caller's own arrays. One
    output comes back as an array, several as a tuple.
    """

    # Python finds a built-in function here, and so runs no Python on the way to it.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., Any]
    # The list that it was compiled from, if that had no schedule. `ts.jit` fuses with them.
    tensors: Sequence[Any] = ()

    def __init__(
        self, functions: Sequence[Function], entry: str | None, origin: Origin, threads: int | None
    ) -> None:
        self._functions = {f.name: f for f in sorted(functions, key=lambda f: f.name)}
        if entry is not None:
            self._functions[ENTRY] = self[entry]
        self.__call__ = (lambda *_, **__: self[ENTRY]) if entry is None else self[ENTRY].__call__
        self.origin = origin
        self.threads = threads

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
        self._threads, self._chosen_threads = thread_count(count), count
        for function in self._functions.values():
            function.kernel.set_threads(self._threads)

    def source(self) -> str:
        """The LLVM IR, the C or the PTX, by target; for the interpreter, the loops."""
        return self.origin.source()

    def graph(self) -> Any:
        """The Graph that was compiled, if there was one. Clone it before changing it."""
        return self.origin.graph()

    def profile(self, /, *args: Any, **named: Any) -> Any:
        """Times each kernel in calls with these inputs. In a notebook, it shows as a report."""
        return self.origin.profile(self, args, named)

    def save(self, path: FilePath) -> None:
        """Writes one file, which `ts.load` reads."""
        self.origin.save(as_path(path))

    def export(self, path: FilePath, *, prefix: str | None = None) -> None:
        """Writes a `.so`, `.o` or `.c` for C programs, and beside it a `.h` and a `.weights`.

        Every name in them starts with `prefix`, by default the file's own name.
        """
        self.origin.export(as_path(path), prefix)

    def __reduce__(self) -> tuple[Any, ...]:
        # A count that nobody chose is left for the receiving machine to choose.
        return self.origin.reduce(self._chosen_threads)

    def address(self, name: str) -> int:
        """The C function `int32_t f(tensmith_value *args, int32_t count)`.

        It is valid for as long as the module lives.
        """
        return self[name].kernel.address

    def __repr__(self) -> str:
        return f"<tensmith.Module {', '.join(self.function_names)}>"
