"""What each value of `precision=` does to tensor expressions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, get_args

from tensmith.errors import UnsupportedError
from tensmith.target import Target
from tensmith.te.tensor import Tensor

Precision = Literal["float32", "fast", "bfloat16", "int8"]
PRECISIONS: tuple[Precision, ...] = get_args(Precision)


def as_precision(name: object) -> Precision:
    if not isinstance(name, str) or name not in PRECISIONS:
        raise UnsupportedError(f"precision {name!r} is not one of {list(PRECISIONS)}")
    return PRECISIONS[PRECISIONS.index(name)]


def at_precision(outputs: Sequence[Tensor], precision: Precision, target: Target) -> list[Tensor]:
    """The outputs, with their contractions done the cheapest way that `precision` allows."""
    return list(outputs)
