"""A builder for models, which can settle what only a call tells, and records that it did.

Ranks, lists of axes and which operand stretches must be known when compiling, but ONNX lets them
depend on the inputs. Given the sizes of one call, the builder takes the answer from those and
requires it of every call, so the graph serves all the calls that would have given the same answer.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from tensmith import ir
from tensmith.abi import with_sizes
from tensmith.dtypes import BOOL, INDEX
from tensmith.errors import ArgumentError
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.folding import as_size, known_elements
from tensmith.graph.interfaces import InMemory
from tensmith.graph.types import Shape, SizeLike, TensorType, as_shape, shape_of
from tensmith.ir import Value
from tensmith.loops.build import apply, equal
from tensmith.loops.expr import FALSE, ONE, ZERO, Const, Expr
from tensmith.loops.operators import NOT, Scalar
from tensmith.loops.walk import substituter
from tensmith.ordering import post_order


class Undecided(Exception):
    """Translation can go on only with the values of these inputs, and of these sizes."""

    def __init__(self, inputs: Iterable[str], sizes: Iterable[Expr]) -> None:
        self.inputs, self.sizes = set(inputs), set(sizes)


class ModelBuilder(GraphBuilder):
    """`sizes` are those of the call that decides, if there is one."""

    def __init__(self, inputs: Mapping[str, TensorType], sizes: Mapping[Expr, Expr]) -> None:
        super().__init__(inputs)
        self._sizes = sizes
        self._in_the_call = substituter(sizes)
        self._body = self.block

    def numbers(self, value: Value) -> list[Scalar]:
        """A tensor's elements, in row-major order."""
        if stored := value.producer(InMemory):
            return list(stored.array.ravel().tolist())
        elements = known_elements(value)
        if elements is None:
            raise self._undecided([value])
        return [self.number(element) for element in elements]

    def number(self, expr: Expr) -> Scalar:
        """A size, or anything else that follows from sizes."""
        result = self._in_the_call(expr)
        if not isinstance(result, Const):
            raise self._undecided([], expr)
        if expr.dtype is BOOL:
            self._assume(expr if result.value else apply(NOT, expr))
        else:
            size = expr if expr.dtype is INDEX else as_size(expr)
            for part in [size] if size else sorted(expr.variables, key=lambda x: x.order):
                self._assume(equal(part, self._in_the_call(part)))
        return result.value

    def require(self, condition: Expr, problem: str) -> None:
        super().require(condition, problem)
        # Inside a branch or a loop, the call may never get there.
        if self.block is self._body and self._in_the_call(condition) is FALSE:
            sizes = {str(size): value.high for size, value in self._sizes.items()}
            raise ArgumentError(with_sizes(f"{self.where()}: {problem}", sizes))

    def broadcast_shape(self, *shapes: Shape) -> Shape:
        narrowed = []
        for shape in shapes:
            for other in shapes:
                shape = self._stretching(shape, other)
            narrowed.append(shape)
        return super().broadcast_shape(*narrowed)

    def broadcast(self, x: Value, sizes: Sequence[SizeLike]) -> Value:
        shape = self._stretching(shape_of(x), as_shape(sizes))
        return super().broadcast(self.slice(x, [ZERO] * len(shape), [1] * len(shape), shape), sizes)

    def _stretching(self, shape: Shape, other: Shape) -> Shape:
        """`shape`, with a plain 1 for each symbolic size that this call stretches to `other`'s."""
        result = list(shape)
        for axis in range(-min(len(shape), len(other)), 0) if self._sizes else ():
            size, wanted = shape[axis], self._in_the_call(other[axis])
            if self._in_the_call(size) is ONE and wanted is not ONE and isinstance(wanted, Const):
                self._assume(equal(size, ONE))
                result[axis] = ONE
        return tuple(result)

    def _assume(self, condition: Expr) -> None:
        with self.inside(self._body):
            self.require(condition, f"this was compiled for {condition}")

    def _undecided(self, values: Sequence[Value], *exprs: Expr) -> Undecided:
        """Traces values and sizes back to the inputs."""
        sizes = {size for expr in exprs for size in expr.variables}

        def sources(value: Value) -> Sequence[Value]:
            parts = (*shape_of(value), *(known_elements(value) or ()))
            sizes.update(size for part in parts for size in part.variables)
            return value.owner.operands if isinstance(value.owner, ir.Operation) else ()

        reached = set(post_order(values, sources))
        return Undecided((name for name, x in self.inputs.items() if x in reached), sizes)
