"""Python's built-in functions that would see a stand-in as it is, or need its elements."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tensmith.frontends.numpy.array import Array, scalar
from tensmith.frontends.numpy.number import Number, Traced, on_host
from tensmith.frontends.numpy.operands import as_type, common_dtype
from tensmith.frontends.numpy.operators import is_python_number
from tensmith.frontends.numpy.trace import Trace
from tensmith.ir.location import calling_line
from tensmith.loops.expr import ZERO


def _length(t: Trace, value: Any, /) -> Any:
    return value.shape[0] if isinstance(value, Array) and value.dims else len(value)


def _print(t: Trace, /, *args: Any, **keywords: Any) -> None:
    place, t.placeholder_at = calling_line(), None
    message = "print in a compiled function runs while it is traced, and not at each call"
    warnings.warn_explicit(message, RuntimeWarning, place.name, place.line)
    print(*(x.example if isinstance(x, Number) else x for x in args), **keywords)


def _specimen(value: Any) -> Any:
    """A real value of the class that a stand-in stands for."""
    if not isinstance(value, Traced):
        return value
    kind: Any = value.__class__
    return np.zeros((1, 1)) if kind is np.ndarray else kind(0)


def _has_attribute(t: Trace, value: Any, name: str, /) -> bool:
    return hasattr(_specimen(value), name)


def _get_attribute(t: Trace, value: Any, name: str, /, *default: Any) -> Any:
    if isinstance(value, Traced) and not _has_attribute(t, value, name):
        value = _specimen(value)
    return getattr(value, name, *default)


def _is_instance(t: Trace, value: Any, kinds: Any, /) -> bool:
    return isinstance(_specimen(value), kinds)


def _is(t: Trace, a: Any, b: Any, /) -> Any:
    """Equal bools of one class are one object."""
    t.compares_identities = True
    if a.__class__ is b.__class__ and a.__class__ in (bool, np.bool_):
        return t.call(bool, a == b)
    return a is b


def _is_not(t: Trace, a: Any, b: Any, /) -> Any:
    return operator.eq(_is(t, a, b), False)


def _is_data(value: Any) -> bool:
    return isinstance(value, Array) and not value.on_host and value.known() is None


def _is_long(value: Any) -> bool:
    """Whether a loop over it is better done as a reduction."""
    return _is_data(value) and bool(value.dims) and value.dims[0] is not ZERO


def _sum(t: Trace, items: Any, /, start: Any = 0) -> Any:
    if not _is_long(items):
        return sum(items, start)
    return start + items.sum(0, common_dtype(t, items, start))


def _quantified(function: Any, reduction: Any, t: Trace, items: Any, /) -> Any:
    is_vector = _is_long(items) and items.ndim == 1
    return t.call(bool, t.call(reduction, items)) if is_vector else function(items)


def _extreme(function: Any, beats: Any, t: Trace, /, *args: Any, **options: Any) -> Any:
    """Where data decides which number wins, it comes in their common type."""
    if len(args) == 1 and _is_long(args[0]) and args[0].ndim == 1 and not options:
        # Nothing beats a NaN, which beats nothing.
        args = args[0][0], t.call(np.nanmax if function is max else np.nanmin, args[0])
    items = list(args[0] if len(args) == 1 else args)
    kinds = {x.__class__ if type(x) in (float, Number) else None for x in items}
    if kinds == {float} and any(type(x) is Number for x in items) and not options:
        # One more, since a lone argument would be taken for a sequence.
        return on_host(t, function, *items, items[0])
    are_numbers = all(isinstance(x, int | float | np.number | np.bool_) for x in items)
    if not (are_numbers and any(map(_is_data, items))) or "key" in options:
        return function(items, **options)
    best, dtype = items[0], common_dtype(t, *items)
    for item in items[1:]:
        sides = (as_type(t, x, dtype) for x in (item, best))
        chosen = t.b.select(as_type(t, beats(item, best), bool), *sides)
        best = scalar(t, chosen, weak=all(map(is_python_number, items)))
    return best


# Each takes the trace first.
BUILT_INS: dict[object, Callable[..., Any]] = {
    len: _length, print: _print, hasattr: _has_attribute, getattr: _get_attribute,
    isinstance: _is_instance, operator.is_: _is, operator.is_not: _is_not, sum: _sum,
    max: partial(_extreme, max, operator.gt), min: partial(_extreme, min, operator.lt),
    any: partial(_quantified, any, np.any), all: partial(_quantified, all, np.all),
}  # fmt: skip
