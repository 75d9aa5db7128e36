"""Has look-ups in a constant table read its packed copy, so that the table itself is not kept.

A language model ties its embeddings to its last product, which packs them. A look-up reads so few
elements that their order in memory hardly matters.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

from tensmith.loops.build import all_of, conjuncts, less, load
from tensmith.loops.expr import ONE, TRUE, ZERO, Buffer, Expr, Load
from tensmith.loops.index import floordiv, mod
from tensmith.loops.passes.constants import Staged
from tensmith.loops.passes.unpacking import copied_by
from tensmith.loops.polynomial import add, constant_of, mul, stride_of
from tensmith.loops.stmt import (
    Block,
    Call,
    For,
    Function,
    If,
    Stmt,
    Store,
    buffers_written,
    expressions_in,
    free_buffers,
    map_children,
    map_expressions,
    parts_of,
    walk,
)
from tensmith.loops.walk import load_rewriter, loads_of


@dataclass(frozen=True)
class _Digit:
    """One step along an axis of the copy is `step` steps along this `axis` of the table."""

    axis: int
    step: int


def share_packed_tables(staged: Staged) -> Staged:
    steps = parts_of(staged.setup.body)
    writers = Counter(buffer for step in steps for buffer in buffers_written(step))
    for step in steps:
        if isinstance(step, Call) and len(step.arguments) == 2 and len(step.callee.outputs) == 1:
            (copy,) = buffers_written(step)
            (table,) = set(step.arguments) - {copy}
            if {table, copy} <= set(staged.resident) and (writers[table], writers[copy]) == (0, 1):
                digits = _digits(step.callee)
                staged = _without(staged, table, copy, digits) if digits else staged
    return staged


def _without(staged: Staged, table: Buffer, copy: Buffer, digits: Sequence[_Digit]) -> Staged:
    """`staged` as it was, if the table is read in any other way than by look-ups."""

    @cache
    def redirected(callee: Function, param: Buffer) -> Function | None:
        reads = [x for expr in expressions_in(callee.body) for x in loads_of(expr, param)]
        if any(all(index.is_pure for index in read.indices) for read in reads):
            return None
        packed = Buffer(copy.name, copy.dims, copy.dtype)

        def read_packed(read: Load) -> Expr:
            pairs = zip(digits, copy.dims, strict=True)
            place = [mod(floordiv(read.indices[x.axis], x.step), size) for x, size in pairs]
            return load(packed, place, read.predicate)

        body = map_expressions(callee.body, load_rewriter({param}, read_packed))
        params = tuple(packed if each is param else each for each in callee.params)
        return None if param in free_buffers(body) else replace(callee, params=params, body=body)

    def rewrite(part: Stmt) -> Stmt:
        if isinstance(part, Call) and table in part.arguments and copy not in part.arguments:
            place = part.arguments.index(table)
            if callee := redirected(part.callee, part.callee.params[place]):
                arguments = (*part.arguments[:place], copy, *part.arguments[place + 1 :])
                return Call(callee, arguments, part.site)
        return map_children(part, rewrite)

    body = rewrite(staged.main.body)
    if table in free_buffers(body):
        return staged
    resident = tuple(buffer for buffer in staged.resident if buffer is not table)
    return replace(staged, main=replace(staged.main, body=body), resident=resident)


def _digits(packing: Function) -> list[_Digit] | None:
    """If the function only splits and reorders the axes of a whole table, how it does so."""
    leaves = [part for part in walk(packing.body) if not isinstance(part, For | If | Block)]
    tests = [part for part in walk(packing.body) if isinstance(part, If)]
    copies = [(x, read) for x in leaves if isinstance(x, Store) and (read := _source_of(x, tests))]
    if not copies or len(copies) < len(leaves):
        return None
    copy, table = copies[0][0].buffer, copies[0][1].buffer
    digits = [_Digit(0, 1)] * len(copy.dims)
    for store, read in copies:
        for place, index in enumerate(store.indices):
            for var in (x for x in index.variables if stride_of(index, x) is ONE):
                for axis, source in enumerate(read.indices):
                    if step := constant_of(stride_of(source, var) or ZERO):
                        digits[place] = _Digit(axis, step)
    for axis, size in enumerate(table.dims):
        own = [n for n, x in enumerate(digits) if x.axis == axis and copy.dims[n] is not ONE]
        covered = 1
        for place in sorted(own, key=lambda n: digits[n].step):
            covered = covered * copy.dims[place].high if digits[place].step == covered else 0
        if covered < size.high or any(
            read.indices[axis] is not add(ZERO, *(mul(x.indices[n], digits[n].step) for n in own))
            for x, read in copies
        ):
            return None
    return digits


def _source_of(store: Store, tests: Sequence[If]) -> Load | None:
    """What it copies, if it leaves out only what lies beyond the table or the copy."""
    read, condition = copied_by(store)
    if read is None:
        return None
    around = [test.condition for test in tests if store in walk(test)]
    guards = set(conjuncts(all_of([condition, read.predicate, store.predicate, *around])))
    inside = {TRUE, *map(less, read.indices + store.indices, read.buffer.dims + store.buffer.dims)}
    return read if guards <= inside else None
