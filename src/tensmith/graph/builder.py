"""Builds graphs: it broadcasts, folds as it goes, and records which sizes must match."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith import ir
from tensmith.dtypes import INT64, DType, as_dtype
from tensmith.errors import ArgumentError, VerifyError
from tensmith.graph import folding, ops
from tensmith.graph.dialect import (
    Graph,
    Require,
    Return,
    Shape,
    TensorOp,
    TensorType,
    dtype_of,
    shape_of,
)
from tensmith.ir import Value
from tensmith.loops.build import cast, const, equal
from tensmith.loops.expr import FALSE, ONE, TRUE, ZERO, Const, Expr
from tensmith.loops.operators import Operator, Scalar
from tensmith.loops.polynomial import as_index, product
from tensmith.loops.stmt import Requirement

Operand = Value | Scalar


class GraphBuilder(ir.Builder):
    def __init__(self, inputs: Mapping[str, TensorType]) -> None:
        super().__init__(ir.Block(list(inputs.values())))
        self.inputs = dict(zip(inputs, self.block.arguments, strict=True))

    def finish(self, name: str, outputs: Sequence[tuple[str, Value]]) -> Graph:
        self.create(Return, *(value for _, value in outputs))
        attributes = {
            "symbol": name,
            "input_names": tuple(self.inputs),
            "output_names": tuple(name for name, _ in outputs),
        }
        return Graph((), attributes, [ir.Region([self.block])])

    def emit(self, kind: type[TensorOp], /, *operands: Value, **attributes: Hashable) -> Value:
        operation = self.create(kind, *operands, **attributes)
        elements = folding.evaluate(operation)
        if elements is None:
            return operation.result
        operation.erase()
        return self._known(elements, shape_of(operation.result), dtype_of(operation.result))

    def constant(self, array: NDArray[Any]) -> Value:
        dtype = as_dtype(array.dtype)
        if array.size == 1:
            return self._known([const(array.item(), dtype)], (ONE,) * array.ndim, dtype)
        return self.create(
            ops.Stored, data=ops.Data(np.require(array, dtype.numpy, ("C", "A")))
        ).results[0]

    def scalar(self, value: Scalar, dtype: DType) -> Value:
        return self._known([const(value, dtype)], (), dtype)

    def sizes(self, sizes: Sequence[Expr]) -> Value:
        """An int64 vector."""
        return self._known([cast(size, INT64) for size in sizes], (as_index(len(sizes)),), INT64)

    def _known(self, elements: Sequence[Expr], shape: Shape, dtype: DType) -> Value:
        values = [element.value for element in elements if isinstance(element, Const)]
        if len(values) == len(elements) != 1:
            return self.constant(
                np.array(values, dtype.numpy).reshape([size.high for size in shape])
            )
        return self.create(ops.Elements, values=tuple(elements), shape=shape, dtype=dtype).result

    def require(self, condition: Expr, problem: str) -> None:
        """Refuses the graph if the condition cannot hold, and otherwise any call that breaks it."""
        if condition is FALSE:
            raise VerifyError(problem)
        if condition is not TRUE:
            message = f"{self.location}: {problem}"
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

    def broadcast(self, x: Value, shape: Shape) -> Value:
        """Where a size is only required to equal the new one, the result takes the new one."""
        old = shape_of(x)
        if len(old) > len(shape):
            raise VerifyError(f"cannot broadcast {list(old)} to {list(shape)}")
        pairs = zip(old, shape[len(shape) - len(old) :], strict=True)
        x = self._with_shape(x, tuple(ONE if size is ONE else new for size, new in pairs))
        return x if shape_of(x) == shape else self.emit(ops.Broadcast, x, shape=shape)

    def broadcast_together(self, *values: Value) -> list[Value]:
        shape = self.broadcast_shape(*map(shape_of, values))
        return [self.broadcast(value, shape) for value in values]

    def apply(self, operator: Operator, *operands: Operand) -> Value:
        """A Python number takes the type of the tensors beside it."""
        dtype = next(dtype_of(x) for x in operands if isinstance(x, Value))
        values = [x if isinstance(x, Value) else self.scalar(x, dtype) for x in operands]
        return self.emit(ops.Elementwise, *self.broadcast_together(*values), operator=operator)

    def select(self, condition: Value, chosen: Value, otherwise: Value) -> Value:
        return self.emit(ops.Select, *self.broadcast_together(condition, chosen, otherwise))

    def cast(self, x: Value, dtype: DType) -> Value:
        return x if dtype_of(x) is dtype else self.emit(ops.Cast, x, dtype=dtype)

    def reshape(self, x: Value, shape: Sequence[Expr]) -> Value:
        old = shape_of(x)
        if old == tuple(shape):
            return x
        fits = equal(product(old), product(shape))
        self.require(fits, f"cannot reshape {list(old)} to {list(shape)}")
        return self.emit(ops.Reshape, x, shape=tuple(shape))

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        if list(order) == list(range(len(shape_of(x)))):
            return x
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
                raise VerifyError("the operands of a concatenation must have one rank")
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
