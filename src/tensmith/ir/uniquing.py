"""Types and attribute values, of which equal ones are one object."""

from __future__ import annotations

import struct
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self, dataclass_transform

import numpy as np
from numpy.typing import NDArray

from tensmith.dtypes import DType
from tensmith.interning import canonical

_DEEPEST_SHOWN = 3


def identity_of(value: object) -> Hashable:
    """Equal for interchangeable values: NaN matches itself, but 0.0 not -0.0, nor 1 True."""
    if isinstance(value, tuple):
        return tuple(map(identity_of, value))
    if isinstance(value, float):
        return struct.pack("d", value)
    # An array may be huge, so it is never read. Whoever keeps the key keeps the array alive.
    return type(value), id(value) if isinstance(value, np.ndarray) else value


@dataclass_transform(eq_default=False, frozen_default=True)
class _Interned(type):
    def __init__(cls, *definition: Any) -> None:
        super().__init__(*definition)
        frozen: Any = dataclass(frozen=True, eq=False, repr=False)(cls)
        cls._fields = tuple(field.name for field in fields(frozen))

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        new = super().__call__(*args, **kwargs)
        return canonical((cls, *[identity_of(getattr(new, name)) for name in cls._fields]), new)


class Uniqued(metaclass=_Interned):
    """The base of a dialect's attribute values. A subclass is a frozen dataclass."""

    name: ClassVar[str]

    def parameters(self) -> Sequence[object]:
        """What the text form holds between `<` and `>`."""
        return [getattr(self, name) for name in type(self)._fields]

    @classmethod
    def from_parameters(cls, *parameters: Any) -> Self:
        return cls(*parameters)

    def __repr__(self) -> str:
        return _shown(self, _DEEPEST_SHOWN)

    # A copy would equal nothing.
    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self


def _shown(value: object, levels: int) -> str:
    """Values share their parts, so in full one may be exponentially long."""
    if isinstance(value, tuple):
        return f"({', '.join(_shown(x, levels) for x in value)}{',' * (len(value) == 1)})"
    if not isinstance(value, Uniqued) or type(value).__repr__ is not Uniqued.__repr__:
        return repr(value)
    parts = (f"{x}={_shown(getattr(value, x), levels - 1)}" for x in type(value)._fields)
    return f"{type(value).__qualname__}({', '.join(parts) if levels else '...'})"


class Type(Uniqued):
    """The base of a dialect's types."""


class ScalarType(Type):
    """One number, spelled as MLIR does: `f32`, `ui8`, `i1`."""

    dtype: DType

    def __str__(self) -> str:
        dtype = self.dtype
        if dtype.kind in ("bool", "index"):
            return "i1" if dtype.kind == "bool" else "index"
        return dtype.name.replace("float", "f").replace("int", "i")


class Data(Uniqued):
    """An array as an attribute. It is not copied, and two are equal only over the same object."""

    array: NDArray[Any]

    def __repr__(self) -> str:
        return f"<{self.array.nbytes} bytes>"
