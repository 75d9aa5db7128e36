"""Matrix products and other contractions."""

from __future__ import annotations

import itertools
import math
import re
from collections import Counter
from collections.abc import Sequence

from tensmith.graph import ops
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose.reductions import drop_axes, reduce
from tensmith.graph.types import shape_of
from tensmith.ir import Value
from tensmith.loops.estimates import estimate
from tensmith.loops.expr import ONE, ZERO, Expr
from tensmith.te.reduction import SUM

# A tensor, and a label for each of its axes.
_Term = tuple[Value, list[int]]
_SUBSCRIPTS = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")
# Letters are labelled by their codes, and the axes of an ellipsis count down to this.
_ELLIPSIS_END = 1000


def matmul(b: GraphBuilder, x: Value, y: Value) -> Value:
    """As `np.matmul`."""
    left, right = shape_of(x), shape_of(y)
    if not left or not right:
        raise b.error("a matrix product does not take scalars")
    batch = b.broadcast_shape(left[:-2], right[:-2])
    *shared, row, inner, column = range(len(batch) + 3)
    rows, columns = [row] * (len(left) > 1), [column] * (len(right) > 1)
    x, y = b.broadcast(x, batch + left[-2:]), b.broadcast(y, batch + right[-2:])
    return b.contract(
        x, [*shared, *rows, inner], y, [*shared, inner, *columns], shared + rows + columns
    )


def diagonal(b: GraphBuilder, x: Value, kept: int, dropped: int) -> Value:
    """The elements whose indices on two axes are equal, along the earlier axis, `kept`."""
    shape = list(shape_of(x))
    shape[kept] = shape[dropped] = b.same_size(shape[kept], shape[dropped])
    square = b.slice(x, [ZERO] * len(shape), [1] * len(shape), tuple(shape))
    return b.emit(ops.Diagonal, square, kept=kept, dropped=dropped)


def einsum(b: GraphBuilder, equation: str, operands: Sequence[Value]) -> Value:
    """As `np.einsum` on numbers of one type, two operands at a time, the cheapest pair first."""
    labels, output = _parse(b, equation, [len(shape_of(x)) for x in operands])
    sizes: dict[int, Expr] = {}
    for x, own in zip(operands, labels, strict=True):
        for label, size in zip(own, shape_of(x), strict=True):
            (sizes[label],) = b.broadcast_shape((sizes.get(label, ONE),), (size,))
    terms = [_squeezed(b, x, own) for x, own in zip(operands, labels, strict=True)]

    def needed_beside(*numbers: int) -> set[int]:
        return set(output).union(*(own for n, (_, own) in enumerate(terms) if n not in numbers))

    def work(pair: tuple[int, int]) -> int:
        return math.prod(estimate(sizes[x]) for x in {*terms[pair[0]][1], *terms[pair[1]][1]})

    for number, term in enumerate(terms):
        terms[number] = _summed(b, term, needed_beside(number))
    while len(terms) > 1:
        i, j = min(itertools.combinations(range(len(terms)), 2), key=work)
        (x, left), (y, right), needed = terms[i], terms[j], needed_beside(i, j)
        kept = [n for n in dict.fromkeys(output + left + right) if n in needed & {*left, *right}]
        terms[i] = (b.contract(x, left, y, right, kept), kept)
        del terms[j]
    ((result, own),) = terms
    result = b.transpose(result, [own.index(label) for label in output if label in own])
    return b.reshape(result, [sizes[label] for label in output])


def _parse(
    b: GraphBuilder, equation: str, ranks: Sequence[int]
) -> tuple[list[list[int]], list[int]]:
    """The labels of each operand, and of the result."""

    def labels_of(text: str, rank: int | None) -> list[int]:
        if not (match := _SUBSCRIPTS.fullmatch(text)):
            raise b.error(f"{text!r} in {equation!r} is not letters with at most one '...'")
        head, dots, tail = match.groups()
        spare = len(spread) * bool(dots) if rank is None else rank - len(head + tail)
        if spare < 0 or (spare and not dots):
            raise b.error(f"{text!r} in {equation!r} does not suit a tensor of rank {rank}")
        return [*map(ord, head), *range(_ELLIPSIS_END - spare, _ELLIPSIS_END), *map(ord, tail)]

    given, arrow, wanted = "".join(equation.split()).partition("->")
    if len(texts := given.split(",")) != len(ranks):
        raise b.error(f"{equation!r} has {len(texts)} operands, but {len(ranks)} were given")
    labels = list(map(labels_of, texts, ranks))
    counts = Counter(itertools.chain(*labels))
    spread = sorted(label for label in counts if label > ord("z"))
    if not arrow:
        return labels, spread + sorted(x for x, n in counts.items() if n == 1 and x not in spread)
    output = labels_of(wanted, None)
    if len(counts.keys() & output) < len(output):
        raise b.error(f"the result's letters in {equation!r} must differ, and come from operands")
    return labels, output


def _squeezed(b: GraphBuilder, x: Value, labels: Sequence[int]) -> _Term:
    """With each label once, and no axes of size 1, which is how those broadcast."""
    own = list(labels)
    for axis in reversed(range(len(own))):
        if (first := own.index(own[axis])) < axis:
            x = diagonal(b, x, first, axis)
            del own[axis]
    units = [axis for axis, size in enumerate(shape_of(x)) if size is ONE]
    return drop_axes(b, x, units), [label for axis, label in enumerate(own) if axis not in units]


def _summed(b: GraphBuilder, term: _Term, needed: set[int]) -> _Term:
    x, labels = term
    axes = [axis for axis, label in enumerate(labels) if label not in needed]
    return drop_axes(b, reduce(b, SUM, x, axes), axes), [n for n in labels if n in needed]
