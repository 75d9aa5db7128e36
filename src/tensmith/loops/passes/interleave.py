"""Joins the unrolled vectors of a long formula into one wide vector.

Such a formula is a chain of instructions that each wait for the last, longer than a core can look
ahead. The registers of a wide vector go through it side by side, and share its constants.
"""

from __future__ import annotations

from tensmith.loops.expr import ONE, ZERO, Apply, Const, Load, Var
from tensmith.loops.index import ravel, unravel
from tensmith.loops.math import FUNCTIONS
from tensmith.loops.polynomial import mul, stride_of
from tensmith.loops.stmt import For, Stmt, Store, map_children, substitute_in
from tensmith.loops.walk import find

# LLVM takes a vector apart lane by lane unless its length is a power of two.
_COUNTS = (2, 4)


def interleave(statement: Stmt) -> Stmt:
    match statement:
        case For(vectors, For(lanes, Store() as store, "vectorized"), "unrolled") if (
            isinstance(vectors.extent, Const)
            and vectors.extent.high in _COUNTS
            and store.buffer not in store.value.buffers
            and any(node.op in FUNCTIONS for node in find(store.value, Apply))
        ):
            wide = Var(lanes.name, mul(vectors.extent, lanes.extent))
            places = unravel(wide, (vectors.extent, lanes.extent))
            joined = substitute_in(store, dict(zip((vectors, lanes), places, strict=True)))
            if isinstance(joined, Store) and _is_dense(joined, wide):
                return For(wide, joined, "vectorized")
    return map_children(statement, interleave)


def _is_dense(store: Store, lane: Var) -> bool:
    reads = (stride_of(ravel(x.indices, x.buffer.dims), lane) for x in find(store.value, Load))
    written = stride_of(ravel(store.indices, store.buffer.dims), lane)
    return written is ONE and {*reads} <= {ZERO, ONE} and not store.value.can_fail
