"""Runs the stages that share rows as one kernel, so that each row is read from memory once.

That makes one kernel of a softmax or a norm. If the last stage is a contraction, and another makes
the rows that it reads, a block takes several rows through them all: that is attention.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tensmith.autoschedule.gpu import contraction
from tensmith.autoschedule.gpu.streaming import (
    RowShape,
    along_row,
    is_along_rows,
    open_rows,
    row_shape,
)
from tensmith.autoschedule.gpu.work import Survey, Work, count_of, is_fixed
from tensmith.gpus import WARP
from tensmith.loops.expr import ONE, Load
from tensmith.loops.walk import loads_of
from tensmith.schedule import Axis, Stage
from tensmith.te.tensor import tensors_read

# The most elements of a row that a thread keeps in registers, for each stage.
_MOST_HELD = 32
# A longer row is better shared by many blocks, unless there are rows enough for the processors.
_LONGEST_ROW = 1 << 16
_MOST_ATTENTION_COLUMNS = 128
_ATTENTION_WARPS = 4


@dataclass(frozen=True)
class _Member:
    """`rows` are its axes that stand for the host's, in order."""

    work: Work
    rows: Sequence[Axis]

    @property
    def columns(self) -> list[Axis]:
        return [axis for axis in self.work.spatial if axis not in self.rows]

    @property
    def along(self) -> list[Axis]:
        return self.work.reducing or self.columns


_Nest = dict[Stage, _Member]


def nest_rows(host: Work, survey: Survey) -> list[Stage]:
    """Schedules the host with the producers that can join it. Returns them all, or none."""
    stage = host.stage
    if stage.definition.itself:
        return []
    if sides := contraction.sides_of(host):
        return _attention(host, sides, survey)
    if host.reducing and not is_along_rows(host):
        return []
    counts = [len(host.spatial)] if host.reducing else range(len(host.spatial), -1, -1)
    nests = (_gather(_Member(host, host.spatial[:count]), survey) for count in counts)
    nest = max(nests, key=lambda nest: sum(bool(x.work.reducing) for x in nest.values()))
    rows, guests = nest[stage].rows, list(nest.values())[1:]
    lone = [axis for axis in stage.axes if axis not in host.spatial]
    if not (any(guest.work.reducing for guest in guests) and (rows or lone)):
        return []
    longest = max((x.along for x in nest.values()), key=count_of)
    if count_of(longest) > _LONGEST_ROW and count_of(rows) < host.processors:
        return []

    width = min(x.work.width(x.along) for x in nest.values() if x.along)
    shape = row_shape(host, rows, longest, width)
    if is_fixed(longest) and count_of(longest) <= _MOST_HELD * shape.threads:
        _hold_inputs(nest, survey)
    else:
        _recompute_rows(nest)
    outer = open_rows(host, rows, shape)
    for member in nest.values():
        along_row(member.work, outer if member.work is host else [], member.along, shape)
    return _attach(nest, (outer or lone)[-1])


def _attention(host: Work, sides: contraction.Sides, survey: Survey) -> list[Stage]:
    if len(sides.rows) > 1 or count_of(sides.columns) > _MOST_ATTENTION_COLUMNS:
        return []
    nest = _gather(_Member(host, [*sides.batch, *sides.rows]), survey, with_products=True)
    products = {stage: x for stage, member in nest.items() if (x := _as_product(member))}
    tile = contraction.ROW_TILE
    held = [nest[stage] for stage in products if stage is not host.stage]
    sizes = [tile.rows * count_of(x.columns) * 4 * is_fixed(x.columns) for x in held]
    if len(products) != 2 or sum(sizes) > host.gpu.shared_bytes // 3:
        return []

    _recompute_rows(nest)
    anchor = None
    for stage, member in nest.items():
        work = member.work
        if stage in products:
            own = contraction.ROW_TILE_ON_CORES if contraction.intrinsic_for(work) else tile
            rows, columns, inner = contraction.cut_tiles(work, products[stage], own)
            if work is host:
                anchor = rows = work.fuse([*sides.batch, rows])
                stage.bind(anchor, "blockIdx.x")
            room = host.gpu.shared_bytes // 2
            contraction.fill_tile(work, products[stage], own, [rows, columns], inner, room)
        else:
            turn, row = stage.split(member.rows[-1], _ATTENTION_WARPS)
            shape = RowShape(_ATTENTION_WARPS, WARP, 1)
            along_row(work, [turn, row], member.along, shape)
            stage.bind(row, "threadIdx.y")
    assert anchor
    return _attach(nest, anchor)


def _attach(nest: _Nest, anchor: Axis) -> list[Stage]:
    host, *guests = nest
    for guest in guests:
        guest.compute_at(host, anchor)
    return list(nest)


def _as_product(member: _Member) -> contraction.Sides | None:
    """Its sides, if the block's rows are one of them."""
    sides = contraction.sides_of(member.work)
    for each in (sides, sides.turned()) if sides else ():
        if each.rows == list(member.rows[-1:]) and each.columns == member.columns:
            return each
    return None


def _gather(host: _Member, survey: Survey, *, with_products: bool = False) -> _Nest:
    """The host, and then each producer that only these read, and only in the same rows."""
    schedule, nest = host.work.stage.schedule, {host.work.stage: host}
    for stage in reversed(schedule.stages.values()):
        is_inner = set(stage.tensor.family).isdisjoint(schedule.outputs) and stage not in nest
        if is_inner and not stage.definition.itself and (member := _join(stage, nest, survey)):
            is_row = not member.work.reducing or (is_along_rows(member.work) and not member.columns)
            if is_row or (with_products and _as_product(member)):
                nest[stage] = member
    return nest


def _join(stage: Stage, nest: _Nest, survey: Survey) -> _Member | None:
    readers = stage.schedule.consumers(stage.tensor)
    if not readers or any(reader not in nest for reader in readers):
        return None
    sites = [
        (reader, read)
        for reader in readers
        for tensor in stage.tensor.family
        for read in loads_of(reader.body, tensor)
    ]

    def is_row(reader: Stage, read: Load, number: int, place: int) -> bool:
        row = nest[reader].rows[place]
        return (
            read.indices[number] is reader.variables[row]
            and row.extent is stage.axes[number].extent
        )

    rows = []
    for place in range(len(nest[readers[0]].rows)):
        numbers = range(len(stage.axes))
        found = [n for n in numbers if all(is_row(*site, n, place) for site in sites)]
        if len(found) != 1:
            return None
        rows.append(stage.axes[found[0]])
    return _Member(survey(stage), rows)


def _hold_inputs(nest: _Nest, survey: Survey) -> None:
    """What several stages read of each row is loaded once, into registers."""
    schedule = next(iter(nest)).schedule
    for tensor in dict.fromkeys(x for stage in nest for x in tensors_read(stage.body)):
        readers, source = [x for x in nest if tensor in x.body.buffers], schedule.stage_of(tensor)
        if len(readers) > 1 and not (source and (source in nest or len(source.tensor.family) > 1)):
            copy = schedule[schedule[tensor].cache_read("local", readers)]
            member = _join(copy, nest, survey)
            if member and all(_is_same_row(member, nest[reader]) for reader in readers):
                nest[copy] = member
            else:
                copy.inline()


def _is_same_row(copy: _Member, reader: _Member) -> bool:
    columns, (read,) = copy.columns, copy.work.accesses.reads
    is_dense = bool(columns) and read.strides[columns[-1]] is ONE
    return is_dense and is_fixed(columns) and count_of(columns) == count_of(reader.along)


def _recompute_rows(nest: _Nest) -> None:
    """A row that no registers can hold is quicker to work out again than to store."""
    for stage, member in list(nest.items())[1:]:
        if member.columns and not member.work.reducing and len(stage.tensor.family) == 1:
            stage.inline()
            del nest[stage]
