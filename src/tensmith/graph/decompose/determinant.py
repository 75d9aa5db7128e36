"""The determinant, by Gaussian elimination with partial pivoting."""

from __future__ import annotations

from tensmith.dtypes import BOOL, FLOAT64, INT32
from tensmith.graph import control, ops
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose.indexing import take_along
from tensmith.graph.decompose.terms import Term, as_real, counting, number
from tensmith.graph.types import dtype_of, shape_of
from tensmith.ir import Value
from tensmith.loops.index import floordiv
from tensmith.loops.polynomial import constant_of, product, sub
from tensmith.te.reduction import ARGMAX, SUM

_FEWEST_COLUMNS = 32
_MOST_STAGES = 4


def determinant(b: GraphBuilder, x: Value) -> Value:
    """Of the last two axes. The matrices are eliminated together, one to each lane."""
    if len(shape_of(x)) < 2:
        raise b.error(f"a determinant needs a square matrix, got {x.type}")
    *outer, height, width = shape_of(x)
    size, count = b.same_size(height, width), product(outer)
    rows = counting(b, size).along(0, 2)

    def eliminate(step: Value, *carried: Value) -> tuple[None, list[Value], list[Value]]:
        # Rows stay where they are. Each that is passed over would have cost one exchange.
        matrix, unused, result = (Term(b, value) for value in carried)
        column = matrix.take(Term(b, step), 1)
        best = b.emit(ops.Search, abs(column).where(unused, -1).value, reducer=ARGMAX, axes=(0,))
        pivot = Term(b, take_along(b, column.value, best, 0, "the matrix"))
        chosen = Term(b, best).broadcast(1, matrix.shape[1], count)
        row = take_along(b, matrix.value, chosen.value, 0, "the matrix")
        passed = (unused & (rows < best)).astype(INT32).reduce(SUM, 0, keep=True)
        result = result * pivot.where((passed & 1).equals(0), -pivot).astype(FLOAT64)
        unused = unused & rows.differs(best)
        factors = (column / pivot).where(unused & pivot.differs(0), 0).reshape(size, 1, count)
        return None, [(matrix - factors * row).value, unused.value, result.value], []

    start = (
        as_real(b, x).reshape(count, size, size).transpose(1, 2, 0),
        number(b, True, BOOL).broadcast(size, count),
        number(b, 1, FLOAT64).broadcast(1, count),
    )
    state, left = [term.value for term in start], size
    # A large matrix drops the columns that are done, a few times on the way.
    stages = min((constant_of(size) or 0) // _FEWEST_COLUMNS, _MOST_STAGES)
    for stage in range(stages, 1, -1):
        done = floordiv(left, stage)
        state, left = control.loop(b, done, None, state, eliminate), sub(left, done)
        state[0] = Term(b, state[0]).part(1, done, left).value
    *_, result = control.loop(b, left, None, state, eliminate)
    return b.cast(b.reshape(result, outer), dtype_of(x))
