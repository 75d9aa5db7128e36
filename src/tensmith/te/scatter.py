"""Tensors that are built by combining values into the elements that their indices pick."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensmith.errors import ArgumentError
from tensmith.loops.build import const
from tensmith.loops.expr import Buffer, Expr, Var
from tensmith.te import reducing, reduction
from tensmith.te.language import Shape, as_dims, stored
from tensmith.te.reduction import Reducer, over_rectangle
from tensmith.te.tensor import Bundle, Computed, Tensor, read, separate_reductions
from tensmith.te.value import ValueLike

_BUILT_IN = {
    reducing.sum: reduction.SUM,
    reducing.prod: reduction.PROD,
    reducing.max: reduction.MAX,
    reducing.min: reduction.MIN,
}


class Scattered(Computed):
    """Starts as the reducer's identity, and takes in one value for each step of `axes`.

    Its body is a bundle of the load from `itself` that picks the element, and the value. If it
    `resumes`, it starts instead from whatever its memory holds, and must be an argument.
    """

    itself: Buffer

    def __init__(
        self,
        itself: Buffer,
        axes: Sequence[Var],
        old: Expr,
        value: Expr,
        reducer: Reducer,
        *,
        resumes: bool = False,
    ) -> None:
        body = separate_reductions(itself.name, Bundle((old, value)))
        super().__init__(itself.name, tuple(axes), body)
        self.dims = itself.dims
        self.itself = itself
        self.reducer = reducer
        self.initial = None if resumes else const(reducer.identity([self.dtype])[0], self.dtype)
        # An axis that is an index all by itself never sends two steps to one element.
        self.apart = {axis for axis in axes if axis in self.body.args[0].args}


def scatter(
    shape: Shape,
    index: ValueLike | tuple[ValueLike, ...],
    value: ValueLike,
    axis: reducing.Axes,
    combine: Any = reducing.sum,
    name: str = "scatter",
) -> Tensor:
    """For each step of the reduction axes, combines `value` into the element at `index`.

    `combine` is `ts.sum`, `ts.prod`, `ts.max`, `ts.min`, or a `ts.reducer` of single values. The
    result has `value`'s type, and an element that nothing reaches has `combine`'s identity.
    """
    is_users = isinstance(combine, reducing.UserReducer) and combine.width == 1
    reducer = combine.reducer if is_users else _BUILT_IN.get(combine)
    if reducer is None:
        raise ArgumentError(f"{name}: combine= takes a reduction of single values, got {combine}")
    term = stored(value)
    if is_users:
        combine.check([term])
    itself = Buffer(name, as_dims(shape, name), term.dtype)
    old = read(itself, index if isinstance(index, tuple) else (index,))
    axes, (old, term, _) = over_rectangle(reducing.variables_of(axis, name), (old, term))
    return Scattered(itself, axes, old, term, reducer)
