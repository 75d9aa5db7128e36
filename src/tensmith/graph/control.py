"""Builds branches and loops from functions that build their bodies."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensmith import ir
from tensmith.dtypes import INT64
from tensmith.errors import UnsupportedError
from tensmith.graph import ops
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.dialect import Return
from tensmith.graph.folding import known_elements
from tensmith.graph.ops.control import CONDITION, LARGEST_SIZE, Control
from tensmith.graph.types import SizeLike, TensorType, as_size_expr, type_of
from tensmith.ir import Value
from tensmith.loops.expr import FALSE, TRUE, Dim, Expr
from tensmith.loops.index import maximum

Body = Callable[..., tuple[Value | None, Sequence[Value], Sequence[Value]]]


def branch(
    b: GraphBuilder,
    condition: Value,
    then: Callable[[], Sequence[Value]],
    otherwise: Callable[[], Sequence[Value]],
) -> list[Value]:
    """If the condition is known, only the side that it picks is built."""
    condition = b.reshape(condition, ())
    if (known := _known(condition)) in (TRUE, FALSE):
        return list(then() if known is TRUE else otherwise())
    blocks, sides = [ir.Block(), ir.Block()], []
    for block, build in zip(blocks, (then, otherwise), strict=True):
        with b.inside(block):
            sides.append(b.create(Return, *build()).operands)
    _expect_count(b, sides[1], len(sides[0]))
    defined: list[Dim] = []
    types = [_join(b, type_of(x), type_of(y), defined) for x, y in zip(*sides, strict=True)]
    regions = [ir.Region([block]) for block in blocks]
    made = ops.Branch([condition], types, {"defines": tuple(defined)}, regions, b.where())
    return list(b.insert(made).results)


def loop(
    b: GraphBuilder,
    limit: SizeLike | None,
    proceed: Value | None,
    carried: Sequence[Value],
    body: Body,
) -> list[Value]:
    """The last carried values, and then each stacked one with the steps along a new first axis.

    `body(step, *carried)` returns `(proceed, carried, stacked)`. The loop ends after `limit` steps,
    or once `proceed` is false; None stands for no limit, or for true. If a carried value changes
    its size, the body is built again, with that size left open.
    """
    steps = maximum(as_size_expr(LARGEST_SIZE if limit is None else limit), 0)
    conditional = limit is None or _known(proceed) is not TRUE
    types = list(map(type_of, carried))
    defined: list[Dim] = []
    while True:
        block = ir.Block([TensorType((), INT64), *[CONDITION] * conditional, *types])
        with b.inside(block):
            step, *arguments = block.arguments
            goes_on, following, stacked = body(step, *arguments[conditional:])
            _expect_count(b, following, len(carried))
            tests = [_as_condition(b, goes_on)] if conditional else []
            b.create(Return, *tests, *following, *stacked)
        pairs = zip(types, following, strict=True)
        wider = [_join(b, old, type_of(new), defined) for old, new in pairs]
        if wider == types and (conditional or _known(goes_on) is TRUE):
            break
        types, conditional = wider, conditional or _known(goes_on) is not TRUE
        for operation in reversed(list(block)):
            operation.destroy()

    inside = [x for op in block if isinstance(op, Control) for x in op.defines]
    local = frozenset((*defined, *inside))

    def outside(type: TensorType) -> TensorType:
        shape = [x if local.isdisjoint(x.variables) else _define(b, defined) for x in type.shape]
        return TensorType(tuple(shape), type.dtype)

    if stacked and not conditional and b.is_read(steps):
        # Views would give it a name anyway, and then differ from the stack itself.
        steps = b.name_size(steps)
    count = _define(b, defined) if conditional and stacked else steps
    results = [outside(type_of(x)) for x in arguments]
    results += [outside(TensorType((count, *t.shape), t.dtype)) for t in map(type_of, stacked)]
    operands = [_as_condition(b, proceed)] if conditional else []
    attributes = {"defines": tuple(defined), "limit": steps, "conditional": conditional}
    made = ops.Loop([*operands, *carried], results, attributes, [ir.Region([block])], b.where())
    return list(b.insert(made).results[conditional:])


def _known(condition: Value | None) -> Expr | None:
    elements = [TRUE] if condition is None else known_elements(condition)
    return elements[0] if elements else None


def _as_condition(b: GraphBuilder, given: Value | None) -> Value:
    return b.scalar(True, CONDITION.dtype) if given is None else b.reshape(given, ())


def _expect_count(b: GraphBuilder, values: Sequence[Value], count: int) -> None:
    if len(values) != count:
        raise b.error(f"expected {count} value(s), got {len(values)}")


def _define(b: GraphBuilder, defined: list[Dim]) -> Dim:
    defined.append(b.new_size())
    return defined[-1]


def _join(b: GraphBuilder, one: TensorType, other: TensorType, defined: list[Dim]) -> TensorType:
    """A type for both, with a new size wherever they differ."""
    if one.dtype is not other.dtype or len(one.shape) != len(other.shape):
        raise UnsupportedError(f"a value that is sometimes {one} and sometimes {other}")
    pairs = zip(one.shape, other.shape, strict=True)
    shape = [x if x is y or x in defined else _define(b, defined) for x, y in pairs]
    return TensorType(tuple(shape), one.dtype)
