"""Builds graphs: it broadcasts and folds as it goes."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from tensmith import ir
from tensmith.dtypes import FLOAT32, INT64, DType, DTypeLike, as_dtype
from tensmith.errors import ArgumentError, BoundsError, UnsupportedError
from tensmith.graph import ops
from tensmith.graph.dialect import Graph, Return, TensorOp
from tensmith.graph.folding import as_size, known_elements
from tensmith.graph.ops import sources
from tensmith.graph.scoping import sizes_in
from tensmith.graph.sizing import SizeTracker
from tensmith.graph.syntax import operator_named
from tensmith.graph.tracing import Source, trace
from tensmith.graph.types import (
    Shape,
    SizeLike,
    TensorType,
    as_size_expr,
    dtype_of,
    shape_of,
)
from tensmith.ir import Value
from tensmith.loops.build import all_of, apply, cast, const, equal, less
from tensmith.loops.expr import ONE, ZERO, Const, Expr, Symbol
from tensmith.loops.index import every_index, maximum
from tensmith.loops.operators import FLOORDIV, OR, TRUNCDIV, Operator, Scalar
from tensmith.loops.polynomial import add, as_index, is_long, mul, product, sub
from tensmith.te.reduction import LAST, Reducer

Operand = Value | Scalar


class GraphBuilder(SizeTracker):
    def __init__(self, inputs: Mapping[str, TensorType], taken: Iterable[Symbol] = ()) -> None:
        """`taken` are sizes that the graph has already, if it is there to be changed."""
        for name, type in inputs.items():
            if not isinstance(type, TensorType):
                raise ArgumentError(f"input {name!r} needs a tensor_type(...), got {type!r}")
        super().__init__(ir.Block(list(inputs.values())), taken)
        self.inputs = dict(zip(inputs, self.block.arguments, strict=True))

    def add_input(self, name: str, type: TensorType) -> Value:
        """One more input, after the others."""
        self.inputs[name] = Value(type, self.block)
        self.block.arguments += (self.inputs[name],)
        self._taken.update(sizes_in(type))
        return self.inputs[name]

    def finish(
        self, name: str, outputs: Mapping[str, Value] | Sequence[tuple[str, Value]]
    ) -> Graph:
        named = list(outputs.items() if isinstance(outputs, Mapping) else outputs)
        self.create(Return, *(value for _, value in named))
        attributes = {
            "symbol": name,
            "input_names": tuple(self.inputs),
            "output_names": tuple(name for name, _ in named),
        }
        regions = [ir.Region([self.block])]
        return Graph(attributes=attributes, regions=regions, location=self.location)

    def emit(self, kind: type[TensorOp], /, *operands: Value, **attributes: Hashable) -> Value:
        """The operator's result; or, if it folds, what it folds to."""
        operation = self.create(kind, *operands, **attributes)
        folded = ir.fold(operation, self)
        if folded is None:
            return operation.result
        operation.destroy()
        return folded[0]

    def constant(self, array: NDArray[Any]) -> Value:
        """The graph refers to the array, so do not change it before compiling."""
        return sources.constant(self, array)

    def scalar(self, value: Scalar, dtype: DType) -> Value:
        return sources.known(self, [const(value, dtype)], (), dtype)

    def sizes(self, sizes: Sequence[Expr]) -> Value:
        """An int64 vector."""
        elements = [cast(size, INT64) for size in sizes]
        return sources.known(self, elements, (as_index(len(sizes)),), INT64)

    def iota(self, length: SizeLike) -> Value:
        return self.emit(ops.Iota, length=self.as_size(as_size_expr(length)))

    def read_size(self, value: Value) -> Expr:
        (size,) = self.read_sizes(self.reshape(value, ()))
        return size

    def read_sizes(self, value: Value) -> list[Expr]:
        """The elements of an integer tensor of fixed shape, as indices that may be negative.

        Those that do not follow from other sizes are read at run time.
        """
        shape = shape_of(value)
        if not (dtype_of(value).is_integer and all(isinstance(size, Const) for size in shape)):
            raise UnsupportedError(f"sizes that come from a tensor of type {value.type}")
        return [self._read_element(trace(value, index)) for index in every_index(shape)]

    def _read_element(self, found: Expr | Source) -> Expr:
        if isinstance(found, Expr) and (size := as_size(found)):
            return size
        if found not in self._late:
            if isinstance(found, Expr):
                element = sources.known(self, [found], (), found.dtype)
            else:
                ones = (ONE,) * len(found.place)
                element = self.reshape(
                    self.slice(found.value, found.place, [1] * len(ones), ones), ()
                )
            above, below = self.new_size(), self.new_size()
            self.create(ops.ReadSizes, self.cast(element, INT64), defines=(above, below))
            self._late[found], self._below[below] = sub(above, below), above
        return self._late[found]

    def with_short_sizes(self, x: Value) -> Value:
        """`x`, with a plain name for each size whose formula has grown long."""
        if not any(map(is_long, shape_of(x))):
            return x
        shape = tuple(
            self.name_size(self.as_size(size)) if is_long(size) else size for size in shape_of(x)
        )
        return self.slice(x, (ZERO,) * len(shape), (1,) * len(shape), shape)

    def broadcast(self, x: Value, sizes: Sequence[SizeLike]) -> Value:
        """Where a size is only required to equal the new one, the result takes the new one."""
        old, shape = shape_of(x), self._named(sizes)
        if len(old) > len(shape):
            raise self.error(f"cannot broadcast {list(old)} to {list(shape)}")
        pairs = zip(old, shape[len(shape) - len(old) :], strict=True)
        x = self._with_shape(x, tuple(ONE if size is ONE else new for size, new in pairs))
        return x if shape_of(x) == shape else self.emit(ops.Broadcast, x, shape=shape)

    def broadcast_together(self, *values: Value) -> list[Value]:
        shape = self.broadcast_shape(*map(shape_of, values))
        return [self.broadcast(value, shape) for value in values]

    def apply(self, operator: Operator | str, *operands: Operand) -> Value:
        """A Python number takes the type of the tensors beside it."""
        operator = operator_named(operator) if isinstance(operator, str) else operator
        dtype = next((dtype_of(x) for x in operands if isinstance(x, Value)), None)
        if dtype is None:
            raise self.error(f"{operator} needs a tensor among its operands")
        values = [x if isinstance(x, Value) else self.scalar(x, dtype) for x in operands]
        if operator is TRUNCDIV and all(map(self._holds_sizes, values)):
            # Sizes are divided by flooring, and only so does the result stay a size.
            operator = FLOORDIV
        return self.emit(ops.Elementwise, *self.broadcast_together(*values), operator=operator)

    def _holds_sizes(self, value: Value) -> bool:
        sizes = [as_size(x) for x in known_elements(value) or ()]
        return bool(sizes) and all(size and self.is_nonnegative(size) for size in sizes)

    def select(self, condition: Value, chosen: Value, otherwise: Value) -> Value:
        return self.emit(ops.Select, *self.broadcast_together(condition, chosen, otherwise))

    def cast(self, x: Value, dtype: DTypeLike) -> Value:
        dtype = as_dtype(dtype)
        return x if dtype_of(x) is dtype else self.emit(ops.Cast, x, dtype=dtype)

    def reshape(self, x: Value, sizes: Sequence[SizeLike]) -> Value:
        old, shape = shape_of(x), self._named(sizes)
        if old == shape:
            return x
        fits = equal(product(old), product(shape))
        if len(doubtful := [size for size in old if size.low < 0]) > 1:
            # Two negative sizes hold nothing, though their product is positive.
            is_real = less(product(doubtful), add(product(maximum(x, 0) for x in doubtful), 1))
            fits = all_of((fits, is_real))
        self.require(fits, f"cannot reshape {list(old)} to {list(shape)}")
        return self.emit(ops.Reshape, x, shape=shape)

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        return self.emit(ops.Transpose, x, order=tuple(order))

    def move_axis(self, x: Value, source: int, destination: int) -> Value:
        order = [axis for axis in range(len(shape_of(x))) if axis != source]
        order.insert(destination, source)
        return self.transpose(x, order)

    def slice(self, x: Value, starts: Sequence[Expr], steps: Sequence[int], shape: Shape) -> Value:
        if shape == shape_of(x) and set(starts) <= {ZERO} and set(steps) <= {1}:
            return x
        shape = self._named(shape)
        axes = zip(starts, steps, shape, shape_of(x), strict=False)
        for axis, (start, step, count, size) in enumerate(axes):
            if not self._from_data.isdisjoint(start.variables):
                # The kernel would find it too, but could name only our own sizes.
                ends = (start, add(start, mul(sub(count, 1), step)))
                holds = all_of(all_of((less(-1, end), less(end, size))) for end in ends)
                for length in shape:
                    holds = apply(OR, less(length, 1), holds)
                problem = f"a slice whose start comes from data reaches outside axis {axis}"
                self.require(holds, problem, BoundsError)
        return self.emit(ops.Slice, x, starts=tuple(starts), steps=tuple(steps), shape=shape)

    def insert_slice(
        self, base: Value, update: Value, starts: Sequence[Expr], steps: Sequence[int]
    ) -> Value:
        """`base`, with `update` in the place that `slice` would read."""
        shape = shape_of(update)
        ends = [sub(size, 1) if step < 0 else ZERO for size, step in zip(shape, steps, strict=True)]
        update = self.slice(update, ends, [-1 if step < 0 else 1 for step in steps], shape)
        lowest = tuple(map(add, starts, map(mul, ends, steps)))
        return self.emit(ops.Insert, base, update, starts=lowest, steps=tuple(map(abs, steps)))

    def gather(
        self, table: Value, indices: Sequence[Value], axis: int, subject: str, *, wraps: bool = True
    ) -> Value:
        """As `table[:, i, j]`, for indices that pick along consecutive axes from `axis`."""
        indices = self.broadcast_together(*indices)
        return self.emit(ops.Gather, table, *indices, axis=axis, subject=subject, wraps=wraps)

    def scatter(
        self,
        table: Value,
        indices: Sequence[Value],
        updates: Value,
        axis: int,
        reducer: Reducer | None,
        subject: str,
        *,
        wraps: bool = True,
    ) -> Value:
        """Combines `updates` into what `gather` would read. With no reducer, the last one wins."""
        indices, shape = self.broadcast_together(*indices), shape_of(table)
        picked = (*shape[:axis], *shape_of(indices[0]), *shape[axis + len(indices) :])
        operands = (table, self.broadcast(updates, picked), *indices)
        return self.emit(
            ops.Scatter, *operands, axis=axis, subject=subject, wraps=wraps, reducer=reducer or LAST
        )

    def pad(self, x: Value, before: Shape, after: Shape, fill: Scalar) -> Value:
        if {*before, *after} <= {ZERO}:
            return x
        return self.emit(ops.Pad, x, before=before, after=after, fill=const(fill, dtype_of(x)))

    def concat(self, values: Sequence[Value], axis: int) -> Value:
        shape = list(shape_of(values[0]))
        matched = []
        for value in values:
            if len(shape_of(value)) != len(shape):
                raise self.error("the operands of a concatenation must have one rank")
            shape[axis] = shape_of(value)[axis]
            matched.append(self._with_shape(value, tuple(shape)))
        return self.emit(ops.Concat, *matched, axis=axis)

    def contract(
        self,
        a: Value,
        a_labels: Sequence[int],
        b: Value,
        b_labels: Sequence[int],
        result: Sequence[int],
        kind: type[ops.Contract] = ops.Contract,
    ) -> Value:
        sizes: dict[int, Expr] = {}
        for label, size in zip((*a_labels, *b_labels), shape_of(a) + shape_of(b), strict=True):
            sizes[label] = self.same_size(sizes.get(label, size), size)
        a = self._with_shape(a, tuple(sizes[label] for label in a_labels))
        b = self._with_shape(b, tuple(sizes[label] for label in b_labels))
        labels = (tuple(a_labels), tuple(b_labels))
        dtype = dtype_of(a)
        if dtype.is_half and dtype is dtype_of(b):
            # An operand that is read many times can then be widened just once.
            a, b = self.cast(a, FLOAT32), self.cast(b, FLOAT32)
        total = self.emit(kind, a, b, labels=labels, result_labels=tuple(result))
        return self.cast(total, dtype)

    def _with_shape(self, x: Value, shape: Shape) -> Value:
        """`x` under other names for its sizes, which are required to be equal."""
        for old, new in zip(shape_of(x), shape, strict=True):
            self.same_size(old, new)
        return self.slice(x, (ZERO,) * len(shape), (1,) * len(shape), shape)
