"""What fusion and the host ask of an operator, beyond its expression and its fusion kind."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

from tensmith import ir
from tensmith.loops.expr import Dim
from tensmith.loops.stmt import Requirement


class Permutes(ir.Trait):
    """A view that only reorders its one operand's axes."""


class InPlace(ir.Trait):
    """Its result's memory starts out holding its first operand, which it changes only in part."""


class Repeats(ir.Trait):
    """It may run its regions many times."""


class Regroups(ir.Interface):
    """A view that splits or merges axes."""

    @property
    def merges_axes(self) -> bool:
        """If so, it is cheap only on an operand that is stored in row-major order."""
        raise NotImplementedError


class InMemory(ir.Interface):
    """Its result is an array that exists when compiling. Kernels take it as an argument."""

    @property
    def array(self) -> NDArray[Any]:
        raise NotImplementedError


class Defines(ir.Interface):
    """It gives values to symbolic sizes, for the rest of its block and its regions' arguments."""

    defines: tuple[Dim, ...]


class Constrains(ir.Interface):
    """It limits the sizes that the graph may be called with."""

    def requirements(self) -> list[Requirement]:
        raise NotImplementedError
