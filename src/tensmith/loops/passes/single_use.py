"""Makes a function that runs only once quicker to compile."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from tensmith.loops.polynomial import product
from tensmith.loops.stmt import Call, For, Function, Stmt, map_children, walk

# About so many elements are copied one at a time while one transposing tile is compiled.
_WORTH_A_TILE = 1 << 23


def for_single_use(function: Function, calls: int = 1) -> Function:
    """Only large copies keep their transposes in registers."""
    counts = Counter(part.callee for part in walk(function.body) if isinstance(part, Call))
    callees = {callee: for_single_use(callee, count) for callee, count in counts.items()}
    is_small = calls * sum(product(x.dims).high for x in function.outputs) < _WORTH_A_TILE

    def rewrite(part: Stmt) -> Stmt:
        match part:
            case Call(callee, arguments):
                return Call(callees[callee], arguments)
            case For(rows, For(columns, body, "vectorized"), "vectorized") if is_small:
                return For(rows, For(columns, body))
        return map_children(part, rewrite)

    return replace(function, body=rewrite(function.body))
