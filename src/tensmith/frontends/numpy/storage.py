"""The memory behind an array and its views. A write replaces the graph's value for all of it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith.frontends.numpy.trace import Trace
from tensmith.frontends.numpy.views import View
from tensmith.graph.types import Shape
from tensmith.ir import Value


@dataclass(eq=False)
class Source:
    """An array of the caller's. It becomes an input of the graph when it is first read.

    One whose contents are compiled in never does, and has them as `fixed`.
    """

    name: str
    place: int
    fixed: NDArray[Any] | None = None
    value: Value | None = None


# A real array is a constant: it depends on nothing that can change between calls.
Contents = Value | NDArray[Any] | Source


class Storage:
    """Its `twins` may or may not be the same memory in NumPy, depending on layouts."""

    def __init__(
        self, trace: Trace, contents: Contents, shape: Shape, dtype: np.dtype[Any], is_dense: bool
    ) -> None:
        self.trace = trace
        self.contents = contents
        self.shape = shape
        self.dtype = dtype
        self.is_dense = is_dense or not shape
        self.source = contents if isinstance(contents, Source) else None
        self.block = trace.blocks[0 if self.source else -1]
        self.twins = [self]
        # For each write, a view of exactly the elements that it reached, or None.
        self.written: dict[View | None, None] = {}
        self._is_in_doubt = False

    def read(self) -> Value:
        self.check()
        contents = self.contents
        if isinstance(contents, np.ndarray):
            return self.trace.constant(contents)
        if isinstance(contents, Source):
            name, place = contents.name, contents.place
            contents.value = contents.value or self.trace.add_input(
                name, place, self.shape, self.dtype
            )
            return contents.value
        return contents

    def write(self, contents: Contents, through: View | None = None) -> None:
        if self.source and not self.trace.host.values[self.source.place].flags.writeable:
            raise self.trace.invalid(f"{self.source.name} is read-only")
        if self.block is not self.trace.blocks[-1]:
            self.trace.journals[-1].setdefault(self, self.contents)
            # That loop or branch may never run.
            through = None
        for twin in self.twins:
            twin._is_in_doubt |= twin is not self
        self.contents = contents
        self.written[through] = None
        self.trace.has_written = True

    def may_be(self, other: Storage) -> None:
        self.twins = other.twins
        self.twins.append(self)

    def check(self) -> None:
        if self.block not in self.trace.blocks:
            raise self.trace.unsupported(
                "this array was made inside a compiled loop, branch or call that has ended; "
                "return it from there"
            )
        if self._is_in_doubt:
            name = self.source.name if self.source else "this array"
            raise self.trace.unsupported(
                f"whether an earlier write changed {name} depends on how NumPy lays out memory, "
                "since a reshape of it may be a view or a copy; call .copy() before the reshape "
                "or after it"
            )
