"""The reductions that users write."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensmith.dtypes import BOOL, INDEX, INT64, UINT64, DType, DTypeLike
from tensmith.errors import ArgumentError
from tensmith.loops.build import cast, load
from tensmith.loops.expr import ZERO, Const, Expr, Var
from tensmith.loops.index import maximum, ravel
from tensmith.loops.operators import Scalar
from tensmith.loops.polynomial import add, sub
from tensmith.te import reduction
from tensmith.te.language import as_index_of, stored
from tensmith.te.reduction import Exprs, Reducer
from tensmith.te.tensor import Placeholder
from tensmith.te.value import Value, ValueLike, as_value, convert

Axes = Value | Sequence[Value]


class ReduceAxis(Value):
    """A loop variable for reductions to run over."""

    __slots__ = ("var",)

    def __init__(self, var: Var, start: Expr) -> None:
        super().__init__(add(start, var))
        self.var = var


def reduce_axis(extent: ValueLike | tuple[ValueLike, ValueLike], name: str = "k") -> Value:
    """Runs through `range(extent)`, or `range(start, stop)`. These may depend on outer axes."""
    start, stop = map(as_index_of, extent if isinstance(extent, tuple) else (0, extent))
    if not (start.dtype is stop.dtype is INDEX and start.is_pure and stop.is_pure):
        raise ArgumentError(
            f"{name}: a bound is made of whole numbers, sizes and axes, got {extent}"
        )
    length = sub(stop, start)
    return ReduceAxis(Var(name, length if length.high > 0 else ZERO), start)


def variables_of(axis: Axes, user: str) -> tuple[Var, ...]:
    variables: list[Var] = []
    for given in axis if isinstance(axis, Sequence) else [axis]:
        if not isinstance(given, ReduceAxis):
            raise ArgumentError(f"{user} runs over a ts.reduce_axis, got {given}")
        if given.var in variables:
            raise ArgumentError(f"{user} got the axis {given.var} twice")
        variables.append(given.var)
    return tuple(variables)


class UserReducer:
    """Call it like `ts.sum`: with a term or a tuple of terms, and the axes."""

    def __init__(self, reducer: Reducer, width: int) -> None:
        self.reducer = reducer
        self.width = width

    def check(self, terms: Exprs) -> None:
        """Brings any error in the user's function to the user's line."""
        stand_ins = [load(Placeholder("term", (), term.dtype), ()) for term in terms]
        for result in self.reducer.combine(stand_ins, stand_ins):
            used = [x.name for x in result.buffers if x.dims or not isinstance(x, Placeholder)]
            if used := sorted(used + [x.name for x in result.variables if isinstance(x, Var)]):
                name = self.reducer.name
                raise ArgumentError(f"{name} uses {used[0]}; pass that to it as another term")

    def __call__(self, terms: Any, axis: Axes) -> Any:
        name, parts = self.reducer.name, _as_tuple(terms)
        if len(parts) != self.width:
            raise ArgumentError(f"{name} takes {self.width} terms, got {len(parts)}")
        exprs, variables = list(map(stored, parts)), variables_of(axis, name)
        self.check(exprs)
        results = reduction.reduce_tuples(self.reducer, variables, exprs) if variables else exprs
        return tuple(map(Value, results)) if isinstance(terms, tuple) else Value(results[0])


def reducer(
    combine: Callable[[Any, Any], Any],
    identity: Scalar | tuple[Scalar, ...],
    *,
    commutes: bool = False,
    name: str = "reducer",
) -> UserReducer:
    """A reduction by an associative function of an earlier and a later value, or tuple of values.

    Unless it `commutes`, no schedule will change the order of its terms.
    """
    given = [as_value(part).expr for part in _as_tuple(identity)]
    starts = [part.value for part in given if isinstance(part, Const)]
    if len(starts) < len(given):
        raise ArgumentError(f"the identity of {name} is made of numbers, got {identity}")

    def on_exprs(a: Exprs, b: Exprs) -> Exprs:
        sides = [tuple(map(Value, side)) for side in (a, b)]
        results = _as_tuple(combine(*(x if isinstance(identity, tuple) else x[0] for x in sides)))
        if len(results) != len(starts):
            raise ArgumentError(f"{name} must return {len(starts)} values, got {len(results)}")
        return [of_type(result, old.dtype, name) for result, old in zip(results, a, strict=True)]

    return UserReducer(Reducer(name, lambda _: starts, on_exprs, commutes), len(starts))


def of_type(result: ValueLike, dtype: DType, owner: str) -> Expr:
    """A value that is carried from step to step cannot change its type."""
    value = as_value(result)
    if value.dtype is not dtype and not (value.weak and (dtype.is_float or value.dtype is INT64)):
        raise ArgumentError(f"{owner} carries {dtype}, but a step gives {value.dtype}; use .astype")
    return convert(value, dtype)


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def sum(term: ValueLike, axis: Axes, dtype: DTypeLike | None = None) -> Value:
    """Accumulates in `dtype`. By default integers widen to 64 bits."""
    return _reduce(reduction.SUM, _widened(term, dtype), axis)


def prod(term: ValueLike, axis: Axes, dtype: DTypeLike | None = None) -> Value:
    return _reduce(reduction.PROD, _widened(term, dtype), axis)


def max(term: ValueLike, axis: Axes) -> Value:
    return _reduce(reduction.MAX, term, axis)


def min(term: ValueLike, axis: Axes) -> Value:
    return _reduce(reduction.MIN, term, axis)


def all(term: ValueLike, axis: Axes) -> Value:
    return min(as_value(term).astype(BOOL), axis)


def any(term: ValueLike, axis: Axes) -> Value:
    return max(as_value(term).astype(BOOL), axis)


def argmax(term: ValueLike, axis: Axes) -> Value:
    """The axis's value at the first largest term. Over several axes, the row-major position."""
    return _search(reduction.ARGMAX, term, axis)


def argmin(term: ValueLike, axis: Axes) -> Value:
    return _search(reduction.ARGMIN, term, axis)


def _search(reducer: Reducer, term: ValueLike, axis: Axes) -> Value:
    variables = variables_of(axis, f"ts.{reducer.name}")
    position = ravel(variables, [maximum(var.extent, 0) for var in variables])
    if not variables:
        return as_value(0).astype(INT64)
    _, found = reduction.reduce_tuples(reducer, variables, [stored(term), cast(position, INT64)])
    first = axis[0] if isinstance(axis, Sequence) else axis
    start = sub(first.expr, variables[0]) if len(variables) == 1 else ZERO
    return Value(found) if start is ZERO else Value(found) + Value(start)


def _widened(term: ValueLike, dtype: DTypeLike | None) -> Value:
    value = as_value(term)
    return value.astype(total_type(value.dtype) if dtype is None else dtype)


def total_type(dtype: DType) -> DType:
    return {"float": dtype, "uint": UINT64}.get(dtype.kind, INT64)


def _reduce(reducer: Reducer, term: ValueLike, axis: Axes) -> Value:
    return Value(reduction.reduce(reducer, variables_of(axis, f"ts.{reducer.name}"), stored(term)))
