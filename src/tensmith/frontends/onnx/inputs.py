"""The types of a model's inputs: as declared, as the user pins them, and as a call has them."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from tensmith.dtypes import DType
from tensmith.errors import ArgumentError
from tensmith.frontends.onnx.fields import as_text
from tensmith.graph.types import Shape
from tensmith.loops.expr import Dim, Expr
from tensmith.loops.polynomial import as_index

# A size is a number, or a name or None for one that stays dynamic.
Shapes = Mapping[str, Sequence[int | str | None]]
# Exporters write these for sizes that have nothing to do with each other.
_NOT_NAMES = ("", "?", "None", "-1")


def declared_shape(value: onnx.ValueInfoProto) -> Shape | None:
    """None if not even the rank is declared."""
    if not value.type.tensor_type.HasField("shape"):
        return None
    shape: list[Expr] = []
    for axis, size in enumerate(value.type.tensor_type.shape.dim):
        if size.HasField("dim_value") and size.dim_value >= 0:
            shape.append(as_index(size.dim_value))
        else:
            name = as_text(size.dim_param, "the name of a size")
            shape.append(Dim(name) if name not in _NOT_NAMES else _own_size(value.name, axis))
    return tuple(shape)


def without_optional(value: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
    """An input of an optional type, as it is when it is given."""
    if not value.type.HasField("optional_type"):
        return value
    return onnx.ValueInfoProto(name=value.name, type=value.type.optional_type.elem_type)


def pinned_shapes(declared: Mapping[str, Shape | None], shapes: Shapes) -> dict[str, Shape | None]:
    """Pinning a named size pins it in the inputs that `shapes` leaves out, too."""
    pinned: dict[Expr, Expr] = {}
    given = {name: _pin(name, declared[name], shape, pinned) for name, shape in shapes.items()}
    return {
        name: given.get(name, shape and tuple(pinned.get(size, size) for size in shape))
        for name, shape in declared.items()
    }


def fit_shape(
    name: str, shape: Shape | None, given: Sequence[int], sizes: dict[Expr, Expr]
) -> Shape:
    """The shape that an input needs to take a call's array. Adds the call's sizes to `sizes`."""
    if shape is None:
        shape = tuple(_own_size(name, axis) for axis in range(len(given)))
    if not _fits(shape, list(map(as_index, given))):
        raise ArgumentError(f"{name}: expected shape {list(shape)}, got {tuple(given)}")
    result = list(shape)
    for axis, (size, value) in enumerate(zip(shape, map(as_index, given), strict=True)):
        # One name may stand for sizes that differ.
        while isinstance(size, Dim) and sizes.setdefault(size, value) is not value:
            size = result[axis] = Dim(f"{size.name}'")
    return tuple(result)


def as_constant(name: str, value: Any, shape: Shape | None, dtype: DType) -> NDArray[Any]:
    """A copy of what the user gave for an input, which must be of its shape and kind."""
    try:
        array = np.array(value)
        if array.size and isinstance(value, np.ndarray | np.generic):
            array = array.astype(dtype.numpy, casting="same_kind")
        converted = array.astype(dtype.numpy)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"constants=: {name} needs {dtype} values: {error}") from error
    if not dtype.is_float and not np.array_equal(converted, value):
        raise ArgumentError(f"constants=: {name} has type {dtype}, which cannot hold {value}")
    fit_shape(f"constants=: {name}", shape, converted.shape, {})
    return converted


def _own_size(name: str, axis: int) -> Dim:
    return Dim(f"{name}.shape[{axis}]")


def _fits(declared: Shape, given: Sequence[Expr]) -> bool:
    return len(declared) == len(given) and all(
        new.low >= 0 and (isinstance(old, Dim) or new is old)
        for old, new in zip(declared, given, strict=True)
    )


def _pin(name: str, declared: Shape | None, shape: Any, pinned: dict[Expr, Expr]) -> Shape:
    try:
        old = declared or tuple(_own_size(name, axis) for axis in range(len(shape)))
        sizes = [
            old[axis] if size is None and axis < len(old) else _as_size(size)
            for axis, size in enumerate(shape)
        ]
    except TypeError:
        problem = f"shapes=: {name} needs whole numbers, names or None, got {shape!r}"
        raise ArgumentError(problem) from None
    if not _fits(old if declared is None else declared, sizes):
        raise ArgumentError(f"shapes=: {name} has shape {list(declared or ())}, got {tuple(shape)}")
    for before, after in zip(old, sizes, strict=True):
        pinned.setdefault(before, after)
    return tuple(sizes)


def _as_size(size: Any) -> Expr:
    return Dim(size) if isinstance(size, str) else as_index(operator.index(size))
