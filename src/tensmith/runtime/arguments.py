"""Turns what users pass into arrays that a kernel can take."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith.abi import (
    TensorSpec,
)
from tensmith.errors import ArgumentError
from tensmith.gpus import why_not_on_host

Array = NDArray[Any]


def match_names(
    title: str, inputs: Sequence[TensorSpec], args: tuple[Any, ...], named: dict[str, Any]
) -> tuple[Any, Any]:
    """The arguments in the order of `inputs`, and `out`."""
    names = [spec.name for spec in inputs]
    rest = names[len(args) :]
    out = None if "out" in rest else named.pop("out", None)
    takes = f"{title} takes {len(names)} inputs ({', '.join(names)})"
    if len(args) > len(names):
        raise ArgumentError(f"{takes}, got {len(args)}")
    for name in named:
        if name not in rest:
            problem = "was given twice" if name in names else "is not one of them"
            raise ArgumentError(f"{takes}; {name!r} {problem}")
        if rest.count(name) > 1:
            raise ArgumentError(f"{takes}; several are named {name!r}, so pass them in order")
    if missing := [name for name in rest if name not in named]:
        raise ArgumentError(f"{takes}; missing {', '.join(missing)}")
    return (*args, *(named[name] for name in rest)), out


def as_input(value: Any, spec: TensorSpec) -> Array:
    if type(value) is np.ndarray and value.dtype is spec.dtype:
        flags = value.flags
        if flags.c_contiguous and flags.aligned:
            return value
    elif type(value) in (bool, int, float) and not spec.shape:
        return _from_number(value, spec)
    return np.require(as_array(value, spec.name, spec.dtype), spec.dtype, ("C", "A"))


def _from_number(value: float, spec: TensorSpec) -> Array:
    """A Python number takes the input's type, if NumPy's promotion would give it that type."""
    if isinstance(value, {"b": bool, "i": int, "u": int}.get(spec.dtype.kind, object)):
        with contextlib.suppress(OverflowError):
            return np.array(value, spec.dtype)
    raise ArgumentError(f"{spec.name}: expected dtype {spec.dtype}, which cannot hold {value}")


def as_array(value: Any, name: str, dtype: np.dtype[Any]) -> Array:
    """A view of the caller's memory, with the right type in either byte order."""
    if isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
    elif hasattr(value, "__dlpack__"):
        try:
            array = np.from_dlpack(value)
        except (BufferError, RuntimeError, TypeError) as error:
            raise ArgumentError(f"{name}: {why_not_on_host(value, error)}") from error
    else:
        raise ArgumentError(f"{name}: expected a {dtype} array, got {type(value).__name__}")
    if array.dtype.name != dtype.name:
        raise ArgumentError(f"{name}: expected dtype {dtype}, got {array.dtype}")
    return array
