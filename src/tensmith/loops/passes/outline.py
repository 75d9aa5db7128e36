"""Cuts a very long formula into functions, since compilers take quadratic time over one.

The values that later pieces need pass through small buffers, which are used again once read.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace

from tensmith.dtypes import INDEX, DType
from tensmith.loops.expr import TRUE, ZERO, Buffer, Expr, Lane, Load, RareSelect
from tensmith.loops.polynomial import as_index
from tensmith.loops.stmt import (
    Allocate,
    Call,
    Function,
    Stmt,
    Store,
    block,
    free_buffers,
    map_children,
    when,
)
from tensmith.loops.walk import replacer
from tensmith.ordering import post_order

# A formula that is not this deep is not worth counting.
_SHALLOW = 32
_LONGEST = 1024
_PIECE = 256


def outline_long_formulas(statement: Stmt) -> Stmt:
    if not isinstance(statement, Store):
        return map_children(statement, outline_long_formulas)
    if statement.value.height <= _SHALLOW:
        return statement
    steps = [x for x in post_order([statement.value], _usual_operands) if _is_step(x)]
    if len(steps) <= _LONGEST:
        return statement
    # Under a scalar predicate, a store's value is worked out only if it is stored.
    runs = statement.predicate if statement.predicate.lanes == 1 else TRUE
    return when(runs, _in_pieces(statement, steps))


def _usual_operands(node: Expr) -> tuple[Expr, ...]:
    """The rare side of a select stays with it."""
    return node.args[::2] if isinstance(node, RareSelect) else node.args


def _is_step(node: Expr) -> bool:
    """Indices, short tests of them and plain loads are repeated in each piece that needs them."""
    is_leaf = (
        not node.can_fail if isinstance(node, Load) else node.is_pure and node.height < _SHALLOW
    )
    return not (is_leaf or node.dtype is INDEX)


def _in_pieces(store: Store, steps: list[Expr]) -> Stmt:
    pieces = [steps[start : start + _PIECE] for start in range(0, len(steps), _PIECE)]
    earlier, needs = set[Expr](), []
    for piece in (*pieces, [store.value]):
        reached = post_order(piece, lambda x: () if x in earlier else x.args)
        needs.append([x for x in reached if x in earlier])
        earlier.update(piece)
    kept = _places(pieces, needs)
    *rewrites, finish = (replacer({value: kept[value] for value in values}) for values in needs)
    calls = [
        _call({kept[step]: with_loads(step) for step in piece if step in kept})
        for piece, with_loads in zip(pieces, rewrites, strict=True)
    ]
    whole = block([*calls, replace(store, value=finish(store.value))])
    for buffer in dict.fromkeys(place.buffer for place in kept.values()):
        whole = Allocate(buffer, whole)
    return whole


def _call(results: Mapping[Load, Expr]) -> Call:
    """It never writes a row that it reads, so it can take each buffer again as its output."""
    written = dict.fromkeys(place.buffer for place in results)
    outputs = {x: Buffer("result", x.dims, x.dtype) for x in written}
    body = block(Store(outputs[x.buffer], x.indices, value) for x, value in results.items())
    inputs = [x for x in free_buffers(body) if x not in outputs.values()]
    callee = Function("piece", (*inputs, *outputs.values()), frozenset(outputs.values()), body)
    return Call(callee, (*inputs, *outputs))


def _places(pieces: list[list[Expr]], needs: list[list[Expr]]) -> dict[Expr, Load]:
    """A row of a buffer for each value that outlives its piece."""
    last_use = {value: number for number, values in enumerate(needs) for value in values}
    rows: dict[Expr, int] = {}
    counts: Counter[tuple[DType, int]] = Counter()
    free: dict[tuple[DType, int], list[int]] = defaultdict(list)
    for number, piece in enumerate(pieces):
        for value in filter(last_use.__contains__, piece):
            kind = value.dtype, value.lanes
            if not free[kind]:
                free[kind].append(counts[kind])
                counts[kind] += 1
            rows[value] = free[kind].pop()
        for value in (x for x in needs[number] if last_use[x] == number):
            free[value.dtype, value.lanes].append(rows[value])
    buffers = {
        (dtype, lanes): Buffer("kept", (as_index(count), as_index(lanes)), dtype, "local")
        for (dtype, lanes), count in counts.items()
    }
    return {
        x: Load(buffers[x.dtype, x.lanes], (as_index(row), _each_of(x.lanes)), TRUE)
        for x, row in rows.items()
    }


def _each_of(lanes: int) -> Expr:
    return Lane(lanes) if lanes > 1 else ZERO
