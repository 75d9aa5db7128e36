"""The tiles in shared memory that `share_operands` makes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from tensmith.dtypes import INDEX
from tensmith.gpus import WIDEST_ACCESS
from tensmith.loops.build import all_of, const
from tensmith.loops.estimates import TYPICAL_SIZE
from tensmith.loops.expr import ONE, TRUE, ZERO, Buffer, Const, Dim, Expr, Load, Var
from tensmith.loops.halves import unwidened
from tensmith.loops.index import mod, ravel, unravel
from tensmith.loops.polynomial import add, as_index, constant_of, mul, product, stride_of, sub
from tensmith.loops.stmt import Store, loop
from tensmith.loops.walk import find, substitute, substituter, where
from tensmith.schedule.axes import Axis, Split
from tensmith.schedule.staging import Copy

if TYPE_CHECKING:
    from tensmith.schedule.nest import Nest


def shared_tiles(nest: Nest, axis: Axis) -> list[Copy]:
    """A tile for each term. The nest loses the tests that the tiles' zeros make needless."""
    reduction = nest.stage.reduction
    assert reduction
    inner = {each.var: each.axis for each in nest.inside(axis) if each.var}
    copies, covered = {}, list[list[Expr]]()
    for term in reduction.terms:
        operand = nest.operand(unwidened(term))
        variables, tests = _needs(operand, inner, list(nest.guards))
        if operand.is_pure or operand.dtype is INDEX or not variables:
            covered.append([])
            continue
        for var in inner:
            if not isinstance(var.extent, Const):
                nest.stage.refuse(inner[var], "it must have a constant extent to run over a tile")
        value = where(all_of(tests), operand, const(0, operand.dtype))
        copies[operand] = _tile(operand, value, _sides(nest, {x: inner[x] for x in variables}))
        covered.append(tests)
    for test in list(nest.guards) if reduction.is_sum_of_products else ():
        is_inside = not test.variables.isdisjoint(inner)
        if nest.guards[test] and is_inside and all(test in tests for tests in covered):
            del nest.guards[test]
            nest.branches.pop(test, None)
    return list(copies.values())


def _needs(
    operand: Expr, inner: Mapping[Var, Axis], guards: Sequence[Expr]
) -> tuple[list[Var], list[Expr]]:
    """The loops that the tile spans, and the tests that say which of its elements are real."""
    needed = {var for var in inner if var in operand.variables}
    while True:
        tests = [x for x in guards if x.variables & needed or x.variables.isdisjoint(inner)]
        more = {var for var in inner if any(var in test.variables for test in tests)}
        if more <= needed:
            return [var for var in inner if var in needed], tests
        needed = {*needed, *more}


def _sides(nest: Nest, loops: Mapping[Var, Axis]) -> list[list[Var]]:
    """Groups the loops that were split from one axis, the longest step first."""
    splits = {x: r for r in nest.stage.relations if isinstance(r, Split) for x in r.results}
    sides: dict[Axis, dict[Var, int]] = {}
    for var, axis in loops.items():
        step = 1
        while split := splits.get(axis):
            step, axis = step * (split.factor if axis is split.outer else 1), split.parent
        sides.setdefault(axis, {})[var] = step
    return [sorted(steps, key=steps.__getitem__, reverse=True) for steps in sides.values()]


def _tile(operand: Expr, value: Expr, sides: Sequence[Sequence[Var]]) -> Copy:
    """The side along which the source is nearest to dense comes last, and is copied in vectors."""
    places: dict[Var, Expr] = {}
    for side in sides:
        extents = [var.extent for var in side]
        whole, place = Var(side[0].name, product(extents)), ravel(side, extents)
        joined = substitute(value, {**dict.fromkeys(side, ZERO), side[-1]: whole})
        if substitute(joined, {whole: place}) is not value:
            joined = substitute(value, dict(zip(side, unravel(whole, extents), strict=True)))
        value, places[whole] = joined, place
    *rows, columns = order = sorted(places, key=lambda var: -_distance(value, var))
    # Rows that start 16 bytes apart, modulo 128, keep a warp's reads in different banks.
    padding = WIDEST_ACCESS // value.dtype.bytes if rows else 0
    dims = (*(var.extent for var in rows), add(columns.extent, padding))
    name = (
        min(operand.buffers, key=lambda buffer: buffer.serial).name if operand.buffers else "term"
    )
    tile = Buffer(f"{name}_tile", dims, value.dtype, "shared")

    width = WIDEST_ACCESS // value.dtype.bytes
    while True:
        piece = Var(columns.name, as_index(columns.extent.high // width))
        lane = Var("lane", as_index(width))
        in_vectors = substituter({columns: add(mul(piece, width), lane)})
        if width == 1 or (not columns.extent.high % width and _is_dense(in_vectors(value), lane)):
            break
        width //= 2
    fill = loop(lane, Store(tile, (*rows, in_vectors(columns)), in_vectors(value)), "vectorized")
    for var in reversed([*rows, piece]):
        fill = loop(var, fill, "parallel")
    return Copy(operand, Load(tile, tuple(places[var] for var in order), TRUE), fill)


def _positions(value: Expr) -> list[Expr]:
    return [ravel(read.indices, read.buffer.dims) for read in find(value, Load)]


def _distance(value: Expr, var: Var) -> float:
    """How far apart in memory its first two steps read, for typical sizes."""
    distances = []
    for position in (x for x in _positions(value) if var in x.variables):
        step = sub(substitute(position, {var: ONE}), substitute(position, {var: ZERO}))
        typical = {x: as_index(TYPICAL_SIZE * isinstance(x, Dim)) for x in step.variables}
        distance = constant_of(substitute(step, typical))
        distances.append(float("inf") if distance is None else abs(distance))
    return min(distances, default=float("inf"))


def _is_dense(value: Expr, lane: Var) -> bool:
    """Whether each read is of whole vectors. Where that depends on a size, it is hoped for."""
    for position in (x for x in _positions(value) if lane in x.variables):
        offset = mod(substitute(position, {lane: ZERO}), lane.extent)
        may_align = offset is ZERO or any(isinstance(x, Dim) for x in offset.variables)
        if stride_of(position, lane) is not ONE or not may_align:
            return False
    return True
