"""Recurrences: tensors whose every row follows from the row before."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from tensmith.dtypes import DType, DTypeLike, as_dtype
from tensmith.errors import ArgumentError
from tensmith.loops.build import less, load
from tensmith.loops.expr import Buffer, Expr, Var
from tensmith.loops.walk import loads_of, where
from tensmith.te.language import Shape, as_dims, axes_for
from tensmith.te.reducing import of_type, total_type
from tensmith.te.tensor import Computed, Tensor, read
from tensmith.te.value import Value, ValueLike, as_value


class Scanned(Computed):
    """Its body reads `itself` one step back along the axis `along`."""

    itself: Buffer

    def __init__(
        self, name: str, axes: tuple[Var, ...], body: Expr, itself: Buffer, along: int = 0
    ) -> None:
        super().__init__(name, axes, body)
        self.itself, self.along = itself, along
        # Whether an element needs other elements of the last row than the one above it.
        self.mixes = any(
            load.indices[n] is not axis
            for load in loads_of(self.body, itself)
            for n, axis in enumerate(axes)
            if n != along
        )


class Previous:
    """The row before the one that a scan is computing."""

    __iter__ = None

    def __init__(self, itself: Buffer, step: Var, initial: Tensor | ValueLike) -> None:
        self._itself, self._step, self._initial = itself, step, initial

    def __getitem__(self, key: ValueLike | tuple[ValueLike, ...]) -> Value:
        itself, initial = self._itself, self._initial
        indices = key if isinstance(key, tuple) else (key,)
        first = of_type(
            initial[indices] if isinstance(initial, Tensor) else initial, itself.dtype, itself.name
        )
        earlier = read(itself, (Value(self._step) - 1, *indices))
        return Value(where(less(0, self._step), earlier, first))


class _WeakRow:
    """Stands for the last row while a step is tried, to find its type."""

    __iter__ = None

    def __init__(self, dtype: DType) -> None:
        self._element = Value(load(Buffer("previous", (), dtype), ()), weak=True)

    def __getitem__(self, key: object) -> Value:
        return self._element


def scan(
    shape: Shape,
    step: Callable[..., ValueLike],
    initial: Tensor | ValueLike = 0,
    dtype: DTypeLike | None = None,
    name: str = "scan",
) -> Tensor:
    """The tensor whose element `(t, *rest)` is `step(previous, t, *rest)`.

    `previous[rest]` reads row `t - 1`, which for the first row is `initial`: a number, or a tensor
    shaped like a row. With one axis, `previous` is the value. The default type is `initial`'s;
    for a Python number, it is the one that `ts.sum` would give a step.
    """
    dims = as_dims(shape, name)
    if not dims:
        raise ArgumentError(f"{name}: a scan needs at least one axis")
    given = initial if isinstance(initial, Tensor) else as_value(initial)
    axes = axes_for(partial(step, None), dims, name)
    if dtype is None and isinstance(given, Value) and given.weak:
        row = _WeakRow(given.dtype)
        tried = as_value(step(row if axes[1:] else row[()], *map(Value, axes)))
        dtype = total_type(tried.dtype)
    itself = Buffer(name, dims, given.dtype if dtype is None else as_dtype(dtype))
    previous = Previous(itself, axes[0], initial)
    result = step(previous if axes[1:] else previous[()], *map(Value, axes))
    return Scanned(name, axes, of_type(result, itself.dtype, name), itself)
