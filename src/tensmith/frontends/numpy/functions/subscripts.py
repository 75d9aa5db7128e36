"""What a subscript selects: integers, slices, `None`, `...`, arrays of positions, and masks."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tensmith.dtypes import INT64
from tensmith.errors import BoundsError
from tensmith.frontends.numpy import masks
from tensmith.frontends.numpy.array import Array
from tensmith.frontends.numpy.functions.shapes import reshaped, transposed
from tensmith.frontends.numpy.number import Number
from tensmith.frontends.numpy.operands import (
    as_array,
    broadcastable,
    hosted_index,
    is_integer,
)
from tensmith.frontends.numpy.trace import Trace
from tensmith.frontends.numpy.views import Picked, Sliced
from tensmith.graph.types import Shape
from tensmith.ir import Value
from tensmith.ir.location import calling_line
from tensmith.loops import index as ix
from tensmith.loops.build import all_of, equal, less, select
from tensmith.loops.expr import ONE, ZERO, Expr
from tensmith.loops.polynomial import add, as_index, product, sub

SUBJECT = "the array"


@dataclass(frozen=True)
class Selection:
    """A view, and the arrays that pick along its axes from `axis`. Each mask has one axis."""

    view: Array
    pickers: Sequence[Array]
    axis: int

    def indices(self, t: Trace) -> list[Value]:
        values = [x.read() if x.dtype.kind != "b" else _positions(t, x) for x in self.pickers]
        return t.b.broadcast_together(*broadcastable(t, values))

    def shape(self, picked: Shape) -> Shape:
        dims = self.view.dims
        return (*dims[: self.axis], *picked, *dims[self.axis + len(self.pickers) :])


def _positions(t: Trace, mask: Array) -> Value:
    known = mask.known()
    return masks.positions(t, mask.read()) if known is None else t.constant(np.flatnonzero(known))


def parts_of(t: Trace, key: Any) -> list[Any]:
    """Each is None, `...`, a slice, an integer or an Array."""

    def part(given: Any) -> Any:
        if given is None or given is ... or isinstance(given, slice) or is_integer(given):
            return given
        is_empty_list = isinstance(given, list | tuple) and not given
        array = as_array(t, np.zeros(0, int) if is_empty_list else given)
        if array.dtype.kind not in "biu":
            raise t.invalid(f"an index must be an integer or a mask, not {array.dtype}")
        # A single bool is a mask too, over a new axis.
        return t.call(np.asarray, array)

    return [part(given) for given in (key if isinstance(key, tuple) else (key,))]


def _is_picker(part: Any) -> bool:
    return isinstance(part, Array) and not part.is_scalar


def _width(part: Any) -> int:
    """How many of the array's axes it takes."""
    if part is None or part is ...:
        return 0
    return int(part.ndim) if _is_picker(part) and part.dtype.kind == "b" else 1


def selected(t: Trace, array: Array, parts: list[Any]) -> Selection:
    spare = array.ndim - sum(map(_width, parts))
    ellipses = [n for n, part in enumerate(parts) if part is ...] or [len(parts)]
    if spare < 0 or len(ellipses) > 1:
        raise t.invalid(f"too many indices for an array of dimension {array.ndim}")
    # Integers count as arrays when NumPy decides where the picked axes go.
    picking = [n for n, part in enumerate(parts) if is_integer(part) or _is_picker(part)]
    are_adjacent = not picking or picking[-1] - picking[0] < len(picking)
    has_pickers = any(map(_is_picker, parts))
    parts = [*parts[: ellipses[0]], *[slice(None)] * spare, *parts[ellipses[0] + 1 :]]

    if not has_pickers:
        array, parts = _picked(t, array, parts)

    ranges: list[tuple[Expr, int, Expr]] = []
    shape: list[Expr] = []
    pickers: dict[int, Array] = {}
    for part in parts:
        sizes = array.dims[len(ranges) :][: _width(part)]
        if part is None:
            shape.append(ONE)
        elif isinstance(part, slice):
            ranges.append(_range_of(t, part, sizes[0]))
            shape.append(ranges[-1][2])
        elif is_integer(part) and not _is_data(t, part, sizes[0]):
            ranges.append((_fixed_position(t, part, sizes[0], len(ranges)), 1, ONE))
        else:
            pickers[len(shape)] = _picker(t, part, sizes)
            ranges += [(ZERO, 1, size) for size in sizes]
            shape.append(product(sizes))
    starts, steps, counts = zip(*ranges, strict=True) if ranges else ((), (), ())
    view = reshaped(array.viewed(Sliced(counts, starts, steps)), tuple(shape))
    if not has_pickers:
        return Selection(view, (), 0)
    if are_adjacent:
        return Selection(view, list(pickers.values()), min(pickers))
    order = [*pickers, *(axis for axis in range(len(shape)) if axis not in pickers)]
    return Selection(transposed(view, order), list(pickers.values()), 0)


def _picked(t: Trace, array: Array, parts: list[Any]) -> tuple[Array, list[Any]]:
    """Takes the integers that come from data first, each with those that stand beside it, so that
    a write touches only what they pick.
    """
    rest: list[Any] = []
    for are_integers, group in itertools.groupby(parts, is_integer):
        run, axis, dims = list(group), sum(map(_width, rest)), array.dims
        if are_integers and any(map(partial(_is_data, t), run, dims[axis:])):
            shape = (*dims[:axis], *dims[axis + len(run) :])
            indices = tuple(as_array(t, part).read() for part in run)
            array = array.viewed(Picked(shape, axis, indices, SUBJECT))
        else:
            rest += run
    return array, rest


def _is_data(t: Trace, part: Any, size: Expr) -> bool:
    """A number that changes from call to call counts as data, unless shapes alone decide it."""
    changes = isinstance(part, Number) and not t.is_made_of_shapes(part.expr)
    return changes or isinstance(part, Array) or not t.is_hosted(size)


def _fixed_position(t: Trace, part: Any, size: Expr, axis: int) -> Expr:
    index = hosted_index(t, part)
    assert index is not None
    position = add(index, size) if t.decide(less(index, 0)) else index
    if not t.decide(all_of((less(-1, position), less(position, size)))):
        problem = f"index {int(part)} is outside axis {axis}, which has size {t.fixed(size, '')}"
        raise BoundsError(f"{calling_line()}: {problem}")
    return position


def _picker(t: Trace, part: Any, sizes: Shape) -> Array:
    array = as_array(t, part)
    if array.dtype.kind != "b":
        return array
    for own, size in zip(array.dims, sizes, strict=True):
        # NumPy lets an empty axis of a mask pick nothing from one of any size.
        if own is not ZERO:
            problem = f"a mask of size {own} does not match an axis of size {size}"
            t.b.require(equal(own, size), problem)
    if ZERO in array.dims:
        return as_array(t, np.zeros(0, int))
    return reshaped(array, (product(sizes),))


def _range_of(t: Trace, part: slice, size: Expr) -> tuple[Expr, int, Expr]:
    """The start, the step and the count, by Python's rules."""
    step = 1 if part.step is None else operator.index(part.step)
    if step == 0:
        raise t.invalid("a slice's step cannot be zero")
    low, high = (ZERO, size) if step > 0 else (as_index(-1), sub(size, 1))

    def larger(a: Expr, b: Expr) -> Expr:
        test = less(a, b)
        return (b if t.decide(test) else a) if t.is_hosted(test) else ix.maximum(a, b)

    def smaller(a: Expr, b: Expr) -> Expr:
        test = less(b, a)
        return (b if t.decide(test) else a) if t.is_hosted(test) else ix.minimum(a, b)

    def bound(given: Any, default: Expr) -> Expr:
        if given is None:
            return default
        index = hosted_index(t, given) or t.b.read_size(t.b.cast(given.read(), INT64))
        wraps = less(index, 0)
        if not t.is_hosted(wraps):
            return ix.clamp(select(wraps, add(index, size), index), low, high)
        return larger(add(index, size), low) if t.decide(wraps) else smaller(index, high)

    start = bound(part.start, low if step > 0 else high)
    stop = bound(part.stop, high if step > 0 else low)
    span = larger(sub(stop, start) if step > 0 else sub(start, stop), ZERO)
    count = t.settle(ix.ceildiv(span, abs(step)))
    return (ZERO if count is ZERO else start), (1 if count in (ZERO, ONE) else step), count
