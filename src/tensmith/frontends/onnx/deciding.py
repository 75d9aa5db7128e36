"""A builder for models, which can settle what only a call tells, and records that it did.

Ranks, lists of axes and which operand stretches must be known when compiling, but ONNX lets them
depend on the inputs. Given the sizes of one call, the builder takes the answer from those and
requires it of every call, so the graph serves all the calls that would have given the same answer.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce

from tensmith import ir
from tensmith.abi import with_sizes
from tensmith.dtypes import BOOL, INDEX
from tensmith.errors import ArgumentError, Error, UnsupportedError
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose.padding import pad
from tensmith.graph.folding import as_size, known_elements
from tensmith.graph.interfaces import InMemory
from tensmith.graph.ops.control import Control, NameSize
from tensmith.graph.types import Shape, SizeLike, TensorType, as_shape, buffers_like, shape_of
from tensmith.ir import Value
from tensmith.limits import LONGEST_LIST
from tensmith.loops.build import apply, equal, select
from tensmith.loops.expr import FALSE, ONE, ZERO, Const, Dim, Expr
from tensmith.loops.operators import NOT, OR, Scalar
from tensmith.loops.polynomial import sub
from tensmith.loops.sizes import naming_sources
from tensmith.loops.stmt import Requirement
from tensmith.loops.walk import substituter
from tensmith.ordering import post_order


class Undecided(Exception):
    """Translation can go on only with the values of these inputs, and of these sizes."""

    def __init__(self, inputs: Iterable[str], sizes: Iterable[Expr]) -> None:
        self.inputs, self.sizes = set(inputs), set(sizes)


class ModelBuilder(GraphBuilder):
    """`sizes` are those of the call that decides, if there is one.

    With `stretches_late`, whether a size that depends on data is a 1 that is broadcast is found at
    run time, at some cost to every read of such a tensor.
    """

    def __init__(
        self,
        inputs: Mapping[str, TensorType],
        sizes: Mapping[Expr, Expr],
        *,
        stretches_late: bool = False,
    ) -> None:
        super().__init__(inputs)
        self._sizes, self._stretches_late = sizes, stretches_late
        self._in_the_call = substituter(sizes)
        self._body = self.block
        self._definers: dict[Expr, Control] = {}
        self._made: list[ir.Operation] = []
        self.on_insert = self._record

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """If it ends in an error, all that was built in it is taken away."""
        start, late = len(self._made), dict(self._late.maps[0])
        try:
            yield
        except Error:
            while len(self._made) > start:
                if (operation := self._made.pop()).parent:
                    operation.destroy()
            self._late.maps[0] = late
            raise

    def sizes_from_data(self) -> list[Undecided]:
        """What it would take to know each size that is read at run time."""
        return [Undecided(self._undecided(size).inputs, ()) for size in self._definers]

    def sizes_up_to(self, most: int) -> set[Expr]:
        return {size for size, value in self._sizes.items() if value.high <= most}

    def read_sizes(self, value: Value) -> list[Expr]:
        shape = [int(self.number(size)) for size in shape_of(value)]
        list_length(math.prod(shape), "sizes")
        return super().read_sizes(self.reshape(value, shape))

    def numbers(self, value: Value) -> list[Scalar]:
        """A tensor's elements, in row-major order."""
        if stored := value.producer(InMemory):
            list_length(stored.array.size, "numbers")
            return list(stored.array.ravel().tolist())
        elements = known_elements(value)
        if elements is None:
            raise self._undecided(value)
        return [self.number(element) for element in elements]

    def number(self, expr: Expr) -> Scalar:
        """A size, or anything else that follows from sizes."""
        result = self._in_the_call(expr)
        if not isinstance(result, Const):
            raise self._undecided(expr)
        if expr.dtype is BOOL:
            self._assume(expr if result.value else apply(NOT, expr))
        else:
            size = expr if expr.dtype is INDEX else as_size(expr)
            for part in [size] if size else sorted(expr.variables, key=lambda x: x.order):
                self._assume(equal(part, self._in_the_call(part)))
        return result.value

    def require(self, condition: Expr, problem: str, error: type[Error] = ArgumentError) -> None:
        super().require(condition, problem, error)
        # Inside a branch or a loop, the call may never get there.
        if self.block is self._body and self._in_the_call(condition) is FALSE:
            sizes = {str(size): value.high for size, value in self._sizes.items()}
            broken = Requirement(condition, error, f"{self.where()}: {problem}")
            message = naming_sources(broken, buffers_like(self.inputs.items())).message
            raise ArgumentError(with_sizes(message, sizes))

    def broadcast_shape(self, *shapes: Shape) -> Shape:
        narrowed = []
        for shape in shapes:
            for other in shapes:
                shape = self._stretching(shape, other)
            narrowed.append(shape)
        for axis in range(-max(map(len, shapes)), 0) if self._stretches_late else ():
            sizes = dict.fromkeys(
                x[axis] for x in narrowed if -axis <= len(x) and x[axis] is not ONE
            )
            if any(map(self._is_late, sizes)):
                common = reduce(self._stretched, sizes)
                narrowed = [_with_size(x, axis, common) for x in narrowed]
        return super().broadcast_shape(*narrowed)

    def broadcast(self, x: Value, sizes: Sequence[SizeLike]) -> Value:
        wanted = as_shape(sizes)
        for axis in range(-min(len(shape_of(x)), len(wanted)), 0) if self._stretches_late else ():
            size, new = shape_of(x)[axis], wanted[axis]
            if size not in (ONE, new) and (self._is_late(size) or self._is_late(new)):
                x = self.stretch(x, axis, new)
        shape = self._stretching(shape_of(x), wanted)
        return super().broadcast(self.slice(x, [ZERO] * len(shape), [1] * len(shape), shape), sizes)

    def stretch(self, x: Value, axis: int, new: Expr) -> Value:
        """Broadcasts an axis that turns out at run time to have the `new` size, or a size of 1."""
        size, none = shape_of(x)[axis], (ZERO,) * len(shape_of(x))
        fits = apply(OR, equal(size, 1), equal(size, new))
        self.require(fits, "a size that comes from data does not broadcast with the other")
        return pad(self, x, none, _with_size(none, axis, sub(new, size)), "edge")

    def _is_late(self, size: Expr) -> bool:
        return not size.variables <= self._sizes.keys()

    def _stretched(self, a: Expr, b: Expr) -> Expr:
        """The size that broadcasting gives, if these two allow it."""
        if isinstance(a, Const) or isinstance(b, Const):
            return a if isinstance(a, Const) else b
        return self.name_size(select(equal(a, 1), b, a))

    def _stretching(self, shape: Shape, other: Shape) -> Shape:
        """`shape`, with a plain 1 for each symbolic size that this call stretches to `other`'s."""
        result = list(shape)
        for axis in range(-min(len(shape), len(other)), 0):
            size, actual, wanted = shape[axis], *map(self._in_the_call, (shape[axis], other[axis]))
            if actual is ONE and wanted is not ONE and isinstance(wanted, Const):
                self._assume(equal(size, ONE))
                result[axis] = ONE
            elif actual.high == 1 < wanted.high and not self._stretches_late:
                # The last element of an axis, `x[-1:]`, is missing only if that axis is empty.
                self.require(equal(size, ONE), f"a size of {size} must be 1, to be broadcast")
                result[axis] = ONE
        return tuple(result)

    def _record(self, operation: ir.Operation) -> None:
        self._made.append(operation)
        if isinstance(operation, Control):
            self._definers.update(dict.fromkeys(operation.defines, operation))

    def _assume(self, condition: Expr) -> None:
        with self.inside(self._body):
            self.require(condition, f"this was compiled for {condition}")

    def _undecided(self, *wanted: Value | Expr) -> Undecided:
        """Traces values and sizes back to the inputs."""

        def sources(x: Value | Expr | ir.Operation) -> Sequence[Value | Expr | ir.Operation]:
            if isinstance(x, Expr):
                return [self._definers[x]] if x in self._definers else list(x.variables)
            if isinstance(x, ir.Operation):
                named = [x.value] if isinstance(x, NameSize) else []
                return [*named, *(operand for inner in x.walk() for operand in inner.operands)]
            owner = [x.owner] if isinstance(x.owner, ir.Operation) else []
            shape = x.type.shape if isinstance(x.type, TensorType) else ()
            return [*owner, *shape, *(known_elements(x) or ())]

        roots: Sequence[Value | Expr | ir.Operation] = wanted
        reached = set(post_order(roots, sources))
        sizes = (x for x in reached if isinstance(x, Dim) and x not in self._definers)
        return Undecided((name for name, x in self.inputs.items() if x in reached), sizes)


def list_length(count: int, what: str) -> int:
    """Of a list that is written out when compiling."""
    if count > LONGEST_LIST:
        raise UnsupportedError(f"a list of more than {LONGEST_LIST:,} {what}")
    return count


def _with_size(shape: Shape, axis: int, size: Expr) -> Shape:
    """`axis` counts from the end, and may lie before the shape's start."""
    return tuple(size if n == axis else old for n, old in enumerate(shape, -len(shape)))
