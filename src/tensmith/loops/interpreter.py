"""Runs a function one scalar at a time. It is the oracle for the back ends, so it trusts nothing:
an access out of bounds is an AssertionError, and unspecified values are NaN or garbage.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith.abi import bad_index_message
from tensmith.dtypes import INDEX, DType
from tensmith.errors import BoundsError
from tensmith.loops import operators as ops
from tensmith.loops.expr import (
    Apply,
    Bitcast,
    Buffer,
    Cast,
    CheckedIndex,
    Const,
    Dim,
    Expr,
    ExternalCall,
    Load,
    Poly,
    Select,
    Symbol,
    Word,
)
from tensmith.loops.operators import Scalar
from tensmith.loops.stmt import (
    Allocate,
    Bind,
    Block,
    Call,
    Check,
    For,
    Function,
    Growable,
    If,
    Provide,
    Requirement,
    Stmt,
    Store,
    View,
    While,
)
from tensmith.loops.walk import post_order

# An expression's constants; then for each other node, its meaning and its operands' numbers.
_Plan = tuple[list[Scalar], list[tuple[Callable[..., Any], list[int]]]]


def interpret(
    function: Function,
    arrays: list[NDArray[Any]],
    sizes: Mapping[str, int],
    kind: type[Machine] | None = None,
) -> None:
    """Runs `function` on one array for each parameter, and replaces those that it provides."""
    machine = (kind or Machine)({Dim(name): size for name, size in sizes.items()})
    machine.call(function, arrays)
    arrays[:] = [machine.arrays[param] for param in function.params]


@cache
def unspecified(dtype: DType) -> Scalar:
    return math.nan if dtype.is_float else ops.convert(0x5A5A5A5A, dtype)


class Machine:
    def __init__(self, symbols: dict[Symbol, int]) -> None:
        self.symbols = symbols
        self.arrays: dict[Buffer, NDArray[Any]] = {}
        self.plans: dict[Expr, _Plan] = {}

    def call(self, function: Function, arrays: Sequence[NDArray[Any]]) -> None:
        for requirement in function.requirements:
            self.check(requirement)
        self.arrays.update(zip(function.params, arrays, strict=True))
        self.arrays.update(function.constants)
        for buffer in function.temporaries:
            self.allocate(buffer)
        self.run(function.body)

    def check(self, requirement: Requirement) -> None:
        if not self.value(requirement.condition):
            raise requirement.error(requirement.message)

    def shape(self, buffer: Buffer) -> list[int]:
        return [max(int(self.value(dim)), 0) for dim in buffer.dims]

    def allocate(self, buffer: Buffer) -> None:
        dtype = buffer.dtype
        self.arrays[buffer] = np.full(self.shape(buffer), unspecified(dtype), dtype.numpy)

    def view(self, buffer: Buffer, base: Buffer, offset: int) -> None:
        shape = self.shape(buffer)
        end = offset + math.prod(shape)
        if isinstance(base, Growable):
            held = self.arrays.get(base, np.empty(0, base.dtype.numpy))
            more = np.full(max(end - held.size, 0), unspecified(base.dtype), held.dtype)
            self.arrays[base] = np.concatenate([held, more])
        self.arrays[buffer] = self.arrays[base].reshape(-1)[offset:end].reshape(shape)

    def run(self, statement: Stmt) -> None:
        match statement:
            case Block(statements):
                for part in statements:
                    self.run(part)
            case For(var, body):
                for step in range(int(self.value(var.extent))):
                    self.symbols[var] = step
                    self.run(body)
            case If(condition, body) if self.value(condition):
                self.run(body)
            case Allocate(buffer, body):
                self.allocate(buffer)
                self.run(body)
            case Store(buffer, indices, value, predicate) if self.value(predicate):
                position = self.position(buffer, [self.value(index) for index in indices])
                self.arrays[buffer][position] = self.value(value)
            case While(var, condition, body):
                for step in range(int(self.value(var.extent))):
                    self.symbols[var] = step
                    if not self.value(condition):
                        break
                    self.run(body)
            case Bind(size, value):
                self.symbols[size] = int(self.value(value))
                assert self.symbols[size] >= 0, f"{size} is negative"
            case Check(requirement):
                self.check(requirement)
            case View(buffer, base, offset):
                self.view(buffer, base, int(self.value(offset)))
            case Provide(buffer):
                self.allocate(buffer)
            case Call(callee, arguments):
                self.call(callee, [self.arrays[argument] for argument in arguments])

    def position(self, buffer: Buffer, indices: Sequence[Any]) -> tuple[int, ...]:
        for index, size in zip(indices, self.arrays[buffer].shape, strict=True):
            assert 0 <= index < size, f"{indices} is outside {buffer}"
        return tuple(indices)

    def value(self, root: Expr) -> Scalar:
        if root not in self.plans:
            self.plans[root] = self.plan(root)
        known, steps = self.plans[root]
        values = known.copy()
        for meaning, operands in steps:
            values.append(meaning(*[values[number] for number in operands]))
        return values[-1]

    def plan(self, root: Expr) -> _Plan:
        nodes = sorted(post_order(root), key=lambda node: not isinstance(node, Const))
        numbers = {node: number for number, node in enumerate(nodes)}
        known = [node.value for node in nodes if isinstance(node, Const)]
        steps = [(self.meaning(x), [numbers[arg] for arg in x.args]) for x in nodes[len(known) :]]
        return known, steps

    def meaning(self, node: Expr) -> Callable[..., Any]:
        """The node's value, as a function of its operands'."""
        match node:
            case Symbol():
                return partial(self.symbols.__getitem__, node)
            case Poly():
                terms = [(c, list(map(node.args.index, atoms))) for atoms, c in node.terms]
                return partial(_polynomial, terms)
            case Apply(op):
                return partial(op.evaluate, node.args[0].dtype)
            case Load(buffer):
                return partial(self.load, buffer)
            case Select():
                return lambda condition, chosen, otherwise: chosen if condition else otherwise
            case Cast():
                return partial(ops.convert, dtype=node.dtype)
            case Bitcast():
                return partial(ops.reinterpret, source=node.args[0].dtype, dtype=node.dtype)
            case Word():
                return partial(_word, node)
            case ExternalCall():
                call, skipped = node.function.pointer, unspecified(node.dtype)
                return lambda *args: call(*args[:-1]) if args[-1] else skipped
            case CheckedIndex():
                return partial(_checked, node)
        raise TypeError(f"cannot interpret {node}")

    def load(self, buffer: Buffer, *args: Any) -> Any:
        if not args[-1]:
            return unspecified(buffer.dtype)
        return self.arrays[buffer][self.position(buffer, args[:-1])].item()


def _polynomial(terms: list[tuple[int, list[int]]], *atoms: int) -> Scalar:
    total = 0
    for term, factors in terms:
        for number in factors:
            term *= atoms[number]
        total += term
    # Sizes from data can overflow in a check that comes before the one on their size.
    return total if abs(total) < 1 << 63 else ops.convert(total, INDEX)


def _word(node: Word, *values: Scalar) -> int:
    parts = zip(values, node.args, strict=True)
    raw = b"".join(np.array(x, part.dtype.numpy).tobytes() for x, part in parts)
    return int.from_bytes(raw, "little", signed=True)


def _checked(node: CheckedIndex, index: int, extent: int, active: bool) -> int:
    if active and not (-extent if node.wraps else 0) <= index < extent:
        raise BoundsError(bad_index_message(node.subject, index, extent))
    return index % extent if active else 0
