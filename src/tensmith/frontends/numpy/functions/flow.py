"""`ts.fori_loop`, `ts.while_loop` and `ts.cond` as loops and branches of the graph."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensmith.frontends.numpy import control
from tensmith.frontends.numpy.array import LONGEST, fresh, scalar
from tensmith.frontends.numpy.dispatch import implements
from tensmith.frontends.numpy.functions.python import limit_of
from tensmith.frontends.numpy.number import Traced
from tensmith.frontends.numpy.operands import DType, as_type, dtype_for, is_integer
from tensmith.frontends.numpy.operators import is_python_number
from tensmith.frontends.numpy.reach import Reach
from tensmith.frontends.numpy.storage import Storage
from tensmith.frontends.numpy.trace import Trace
from tensmith.frontends.numpy.trees import is_state, items_of, keys_of, leaves, mapped
from tensmith.graph.control import branch, loop
from tensmith.graph.types import shape_of
from tensmith.ir import Block, Value
from tensmith.loops.expr import ONE


class _Form(NamedTuple):
    """What one leaf of a state is like, but for its sizes."""

    dtype: DType
    rank: int
    is_scalar: bool
    weak: bool

    def __str__(self) -> str:
        return f"a {self.dtype} " + (f"array with {self.rank} axes" if self.rank else "number")


class _Again(Exception):
    """More has been learned about the state, so the bodies must be traced again."""


class _Flow:
    """The values that pass through a loop or a branch: its state, then the outer arrays written."""

    def __init__(self, t: Trace, name: str) -> None:
        self.t, self.name = t, name
        self.outline: Any = None
        self.forms: list[_Form] | None = None
        self.written: list[Storage] = []
        self._blocks: list[Block] = []

    def build(self, make: Callable[[], Sequence[Value]]) -> Any:
        while True:
            with contextlib.suppress(_Again):
                values = make()
                break
            for block in reversed(self._blocks):
                for operation in reversed(list(block)):
                    operation.destroy()
        for storage, value in zip(self.written, self._held(values), strict=True):
            storage.write(self.t.b.broadcast(value, storage.shape))
        return self.state(values)

    def run(self, function: Callable[[], Any], carried: Sequence[Value] = ()) -> Any:
        """Runs the user's code in the block that is being built, and then undoes its writes."""
        t, block = self.t, self.t.b.block
        self._blocks.append(block)
        journal = {storage: storage.contents for storage in self.written}
        for storage, value in zip(self.written, self._held(carried), strict=False):
            storage.contents = value
        t.blocks.append(block)
        t.journals.append(journal)
        try:
            result = function()
        finally:
            del t.blocks[-1], t.journals[-1]
            for storage, contents in journal.items():
                storage.contents = contents
        if len(journal) > len(self.written):
            self.written = list(journal)
            raise _Again
        return result

    def values(self, state: Any) -> list[Value]:
        outline = mapped(_blank, state, is_state)
        given = [x for x in leaves(state, is_state) if _is_carried(x)]
        forms = [self._form(x) for x in given]
        if self.forms is None:
            self.outline, self.forms = outline, forms
        if _described(outline) != _described(self.outline):
            shown = f"{_described(self.outline)} and {_described(outline)}"
            raise self.t.invalid(f"{self.name} got states with different structures, {shown}")
        if (joined := list(map(self._joined, self.forms, forms))) != self.forms:
            self.forms = joined
            raise _Again
        values = [as_type(self.t, x, form.dtype) for x, form in zip(given, joined, strict=True)]
        return values + [storage.read() for storage in self.written]

    def state(self, values: Sequence[Value]) -> Any:
        pairs = zip(values, self.forms or (), strict=False)

        def leaf(blank: Any) -> Any:
            if blank is not ...:
                return blank
            value, form = next(pairs)
            return scalar(self.t, value, weak=form.weak) if form.is_scalar else fresh(self.t, value)

        return mapped(leaf, self.outline, is_state)

    def _held(self, values: Sequence[Value]) -> Sequence[Value]:
        return values[len(self.forms or ()) :]

    def _form(self, x: Any) -> _Form:
        if not isinstance(x, Traced | np.ndarray | np.generic | int | float):
            raise self.t.unsupported(
                f"{self.name} cannot carry a {x.__class__.__name__}; use arrays and numbers, "
                "in tuples, dicts or dataclasses"
            )
        rank = x.ndim if isinstance(x, np.ndarray) else 0
        return _Form(dtype_for(self.t, x), rank, not isinstance(x, np.ndarray), is_python_number(x))

    def _joined(self, a: _Form, b: _Form) -> _Form:
        """A Python number takes the type of what it turns into."""
        dtype = np.result_type(*(x.dtype.type(0).item() if x.weak else x.dtype for x in (a, b)))
        if a.rank != b.rank or any(x.dtype != dtype and not x.weak for x in (a, b)):
            raise self.t.invalid(
                f"in {self.name}, one value is both {a} and {b}; "
                "give it one type and shape, with .astype or np.zeros_like"
            )
        return _Form(dtype, a.rank, a.is_scalar or b.is_scalar, a.weak and b.weak)

    def call(self, function: Any, *args: Any) -> Any:
        """The body runs once however often the loop does, so it must leave Python's state alone."""
        before = Reach(function)
        if before.has_iterator:
            raise self.t.unsupported(
                f"a function given to {self.name} can reach an iterator, which it would advance "
                "only once; index an array in its place"
            )
        result = function(*args)
        if Reach(function) != before or self.t.changed_outside():
            raise self.t.unsupported(
                f"a function given to {self.name} changes a variable or a list outside itself; "
                "return the value as part of the state, or write into an array"
            )
        return result


def _is_carried(leaf: Any) -> bool:
    return leaf is not None and type(leaf) is not str


def _blank(leaf: Any) -> Any:
    return ... if _is_carried(leaf) else leaf


def _described(outline: Any) -> str:
    if not is_state(outline):
        return "_" if outline is ... else repr(outline)
    items, kind = map(_described, items_of(outline)), outline.__class__
    if keys := keys_of(outline):
        items = map("{!r}: {}".format, keys, items)
    return f"{'' if kind is tuple else kind.__name__}({', '.join(items)})"


def _truth(t: Trace, test: Any) -> Value:
    value = as_type(t, test, bool)
    if any(size is not ONE for size in shape_of(value)):
        shape = shape_of(value)
        raise t.invalid(f"a test must be one value, not of shape {shape}; use .any() or .all()")
    return value


@implements(control.fori_loop, aliases=True)
def _fori_loop(t: Trace, start: Any, stop: Any, body: Any, state: Any) -> Any:
    if not (is_integer(start) and is_integer(stop)):
        raise t.invalid("the start and the stop of ts.fori_loop must be integers")
    flow = _Flow(t, "ts.fori_loop")
    first, end = as_type(t, start, np.int64), as_type(t, stop, np.int64)
    count, limit = t.b.read_size(t.b.apply("sub", end, first)), limit_of(t, start) + LONGEST

    def step(number: Value, *carried: Value) -> tuple[None, list[Value], tuple[()]]:
        def inside() -> list[Value]:
            i = scalar(t, t.b.apply("add", number, first), weak=True, limit=limit)
            return flow.values(flow.call(body, i, flow.state(carried)))

        return None, flow.run(inside, carried), ()

    return flow.build(lambda: loop(t.b, count, None, flow.values(state), step))


@implements(control.while_loop, aliases=True)
def _while_loop(t: Trace, test: Any, body: Any, state: Any) -> Any:
    flow = _Flow(t, "ts.while_loop")

    def tested(values: Sequence[Value]) -> tuple[Value, list[Value]]:
        own = flow.state(values)
        return _truth(t, flow.call(test, own)), flow.values(own)

    def step(_: Value, *carried: Value) -> tuple[Value, list[Value], tuple[()]]:
        def inside() -> tuple[Value, list[Value]]:
            return tested(flow.values(flow.call(body, flow.state(carried))))

        proceed, following = flow.run(inside, carried)
        return proceed, following, ()

    proceed, _ = tested(flow.values(state))
    return flow.build(lambda: loop(t.b, None, proceed, flow.values(state), step))


@implements(control.cond, aliases=True)
def _cond(t: Trace, test: Any, if_true: Any, if_false: Any, *operands: Any) -> Any:
    flow, condition = _Flow(t, "ts.cond"), _truth(t, test)

    def side(function: Any) -> Callable[[], list[Value]]:
        def inside() -> list[Value]:
            return flow.values(flow.call(function, *operands))

        # A known test leaves no branch in the graph, and so no block to keep writes in.
        return lambda: inside() if t.b.block is t.blocks[-1] else flow.run(inside)

    return flow.build(lambda: branch(t.b, condition, side(if_true), side(if_false)))
