"""Builds graphs: it broadcasts, folds as it goes, and records which sizes must match."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from tensmith import ir
from tensmith.dtypes import INT64, DType, DTypeLike, as_dtype
from tensmith.errors import ArgumentError
from tensmith.graph import ops
from tensmith.graph.dialect import Graph, Require, Return, TensorOp
from tensmith.graph.ops import sources
from tensmith.graph.syntax import operator_named
from tensmith.graph.types import Shape, SizeLike, TensorType, as_shape, dtype_of, shape_of
from tensmith.ir import Value
from tensmith.loops.build import cast, const, equal
from tensmith.loops.expr import FALSE, ONE, TRUE, ZERO, Expr
from tensmith.loops.operators import Operator, Scalar
from tensmith.loops.polynomial import as_index, product
from tensmith.loops.stmt import Requirement

Operand = Value | Scalar


class GraphBuilder(ir.Builder):
    def __init__(self, inputs: Mapping[str, TensorType]) -> None:
        for name, type in inputs.items():
            if not isinstance(type, TensorType):
                raise ArgumentError(f"input {name!r} needs a tensor_type(...), got {type!r}")
        super().__init__(ir.Block(list(inputs.values())))
        self.inputs = dict(zip(inputs, self.block.arguments, strict=True))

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
        return Graph(attributes=attributes, regions=[ir.Region([self.block])])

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

    def require(self, condition: Expr, problem: str) -> None:
        """Refuses the graph if the condition cannot hold, and otherwise any call that breaks it."""
        if condition is FALSE:
            raise self.error(problem)
        if condition is not TRUE:
            message = f"{self.where()}: {problem}"
            self.create(Require, requirement=Requirement(condition, ArgumentError, message))

    def same_size(self, a: Expr, b: Expr) -> Expr:
        """Requires two sizes to be equal, and returns the simpler."""
        self.require(equal(a, b), f"the sizes {a} and {b} must be equal")
        return min(a, b, key=lambda size: size.order)

    def broadcast_shape(self, *shapes: Shape) -> Shape:
        """A size stretches only if it is known to be 1 when compiling."""
        result: list[Expr] = [ONE] * max(map(len, shapes))
        for shape in shapes:
            for axis, size in enumerate(shape, len(result) - len(shape)):
                if size is not ONE:
                    result[axis] = (
                        size if result[axis] is ONE else self.same_size(result[axis], size)
                    )
        return tuple(result)

    def broadcast(self, x: Value, sizes: Sequence[SizeLike]) -> Value:
        """Where a size is only required to equal the new one, the result takes the new one."""
        old, shape = shape_of(x), as_shape(sizes)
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
        return self.emit(ops.Elementwise, *self.broadcast_together(*values), operator=operator)

    def select(self, condition: Value, chosen: Value, otherwise: Value) -> Value:
        return self.emit(ops.Select, *self.broadcast_together(condition, chosen, otherwise))

    def cast(self, x: Value, dtype: DTypeLike) -> Value:
        dtype = as_dtype(dtype)
        return x if dtype_of(x) is dtype else self.emit(ops.Cast, x, dtype=dtype)

    def reshape(self, x: Value, sizes: Sequence[SizeLike]) -> Value:
        old, shape = shape_of(x), as_shape(sizes)
        if old == shape:
            return x
        fits = equal(product(old), product(shape))
        self.require(fits, f"cannot reshape {list(old)} to {list(shape)}")
        return self.emit(ops.Reshape, x, shape=shape)

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        return self.emit(ops.Transpose, x, order=tuple(order))

    def slice(self, x: Value, starts: Sequence[Expr], steps: Sequence[int], shape: Shape) -> Value:
        if shape == shape_of(x) and set(starts) <= {ZERO} and set(steps) <= {1}:
            return x
        return self.emit(ops.Slice, x, starts=tuple(starts), steps=tuple(steps), shape=shape)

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
    ) -> Value:
        sizes: dict[int, Expr] = {}
        for label, size in zip((*a_labels, *b_labels), shape_of(a) + shape_of(b), strict=True):
            sizes[label] = self.same_size(sizes.get(label, size), size)
        a = self._with_shape(a, tuple(sizes[label] for label in a_labels))
        b = self._with_shape(b, tuple(sizes[label] for label in b_labels))
        labels = (tuple(a_labels), tuple(b_labels))
        return self.emit(ops.Contract, a, b, labels=labels, result_labels=tuple(result))

    def _with_shape(self, x: Value, shape: Shape) -> Value:
        """`x` under other names for its sizes, which are required to be equal."""
        for old, new in zip(shape_of(x), shape, strict=True):
            self.same_size(old, new)
        return self.slice(x, (ZERO,) * len(shape), (1,) * len(shape), shape)
