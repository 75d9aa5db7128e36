"""Builds one stage's loop nest.

A reduction accumulates in a buffer that is indexed by the loops inside it, not by the tensor's
axes. A register tile is therefore dense and of constant shape however its axes were fused or
split, and steps past a tail may run unchecked, because only the final store is guarded.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tensmith.loops.build import all_of, load, select
from tensmith.loops.expr import TRUE, ZERO, Buffer, Expr, Load, Var
from tensmith.loops.passes.partition import partition
from tensmith.loops.polynomial import add, as_index
from tensmith.loops.stmt import Allocate, For, Stmt, Store, block, loop, when
from tensmith.loops.walk import Rewriter, guard, rewriter, substituter
from tensmith.schedule import staging
from tensmith.schedule.axes import Axis
from tensmith.schedule.binding import Loop, bind_loops
from tensmith.schedule.stage import Stage
from tensmith.te.reduction import Reduce


@dataclass(frozen=True)
class Region:
    """The part of a tensor to compute, and the buffer that holds it from its `origin` on."""

    buffer: Buffer
    origin: tuple[Expr, ...]
    extents: tuple[Expr, ...]


# Takes the body of one of a stage's loops, and adds the stages that are computed there.
Attach = Callable[[Axis, Stmt], Stmt]


class Nest:
    def __init__(self, stage: Stage, region: Region, resolve: Rewriter, attach: Attach) -> None:
        """`resolve` turns reads of tensors into reads of the buffers that hold them."""
        self.stage = stage
        self.region = region
        self.attach = attach
        extents = {axis: axis.extent for axis in stage.reduce_axes}
        extents.update(zip(stage.axes, region.extents, strict=True))
        self.loops, binding = bind_loops(extents, stage.relations, stage.loops, stage.kinds)
        self.guards = binding.guards
        self.branches = self._place_guards()
        self.position = tuple(binding.values[stage.axes[axis]] for axis in stage.layout)

        values = {stage.variables[axis]: binding.values[axis] for axis in stage.reduce_axes}
        for axis, start in zip(stage.axes, region.origin, strict=True):
            values[stage.variables[axis]] = add(start, binding.values[axis])
        in_loops = substituter(values)
        self.translate: Rewriter = lambda expr: in_loops(resolve(expr))
        self.copies = self._make_copies()
        self.prefetches = self._make_prefetches()

    def build(self) -> tuple[list[Buffer], Stmt]:
        """The nest, and the packed copies that it makes before its loops, which need a home."""
        outside = [copy for at, copy in self.copies if at is None]
        if self.stage.reduction is None:
            body = self._around(self.loops, self._finish(self._operand(self.stage.body)))
        else:
            first = next(i for i, each in enumerate(self.loops) if each.axis.reduces)
            inner = self._accumulate(self.stage.reduction, self.loops[first:], None)
            body = self._around(self.loops[:first], inner)
        return [c.packed.buffer for c in outside], block([*(c.fill for c in outside), body])

    def _place_guards(self) -> dict[Expr, Axis]:
        """The guards that can skip whole inner loops, each with the loop that decides it."""
        placed = {}
        for axis, condition in self.guards:
            deciding = [i for i, each in enumerate(self.loops) if each.var in condition.variables]
            outside = self.loops[: max(deciding, default=0) + 1]
            # Otherwise it would skip either an element's start and finish, or its place in a tile.
            if (
                axis.reduces == any(each.axis.reduces for each in outside)
                and outside[-1].kind != "vectorized"
            ):
                placed[condition] = outside[-1].axis
        return placed

    def _make_copies(self) -> list[tuple[Axis | None, staging.Copy]]:
        copies = []
        guards = [condition for _, condition in self.guards]
        for pack in self.stage.packs:
            read = self.translate(pack.read)
            if isinstance(read, Load):
                parallel = pack.at is None and "parallel" in self.stage.kinds.values()
                copies.append(
                    (pack.at, staging.pack(read, self._inside(pack.at), guards, parallel))
                )
        return copies

    def _make_prefetches(self) -> dict[Axis, list[Stmt]]:
        placed: dict[Axis, list[Stmt]] = {}
        for ahead in self.stage.prefetches:
            read, inner = self._operand(ahead.read), self._inside(ahead.axis)
            # A buffer that is made inside the nest is in cache already.
            local = {copy.packed.buffer for at, copy in self.copies if at is not None}
            stages = self.stage.schedule.stages
            local |= {tensor for tensor, stage in stages.items() if stage.attachment}
            if isinstance(read, Load) and local.isdisjoint(read.buffers):
                this = self.loops[-len(inner) - 1]
                serial = [each.axis for each in inner if each.kind in ("serial", "parallel")]
                hint = staging.prefetch(read, this, ahead.distance, inner)
                placed.setdefault(serial[-1] if serial else ahead.axis, []).append(hint)
        return placed

    def _inside(self, axis: Axis | None) -> list[Loop]:
        return self.loops[self.stage.loops.index(axis) + 1 :] if axis else self.loops

    def _operand(self, expr: Expr, ended: Sequence[Axis] = ()) -> Expr:
        """`expr` in terms of this nest's loops, and of the copies that outlive the `ended` ones."""
        live: dict[Expr, Expr] = {c.original: c.packed for at, c in self.copies if at not in ended}
        return rewriter(lambda node: live.get(node, node))(self.translate(expr))

    def _conditions(self, *, reduces: bool) -> list[Expr]:
        return [c for axis, c in self.guards if axis.reduces == reduces and c not in self.branches]

    def _finish(self, value: Expr) -> Stmt:
        store = Store(self.region.buffer, self.position, value)
        return when(all_of(self._conditions(reduces=False)), store)

    def _finish_with(self, total: Expr, ended: Sequence[Loop]) -> Stmt:
        body = rewriter(lambda node: total if isinstance(node, Reduce) else node)(self.stage.body)
        return self._finish(self._operand(body, [each.axis for each in ended]))

    def _accumulate(self, reduction: Reduce, loops: Sequence[Loop], outer: Load | None) -> Stmt:
        """Reduces over `loops` into a new accumulator, to merge into `outer` or to finish with."""
        spatial = [each for each in loops if not each.axis.reduces]
        marked = [i for i, each in enumerate(loops) if i and each.axis in self.stage.accumulating]
        lanes = [each for each in loops if each.axis.reduces and each.kind == "vectorized"]
        held = [each for each in spatial + lanes if each.var]
        dims = tuple(each.largest_extent for each in held)
        buffer = Buffer(f"{self.stage.tensor.name}_acc", dims, reduction.dtype, "local")
        position = tuple(each.value for each in held)
        total = Load(buffer, position, TRUE)

        if marked:
            inner = self._accumulate(reduction, loops[marked[0] :], total)
            update = self._around(loops[: marked[0]], inner)
        else:
            update = self._around(loops, self._update(reduction, total))

        if outer:
            merged = reduction.reducer.combine(outer, total)
            result = _plain(lanes, Store(outer.buffer, outer.indices, merged))
        elif lanes and lanes[0].var:
            folded = _fold_lanes(reduction, buffer, position[:-1])
            result = block((folded, self._finish_with(load(buffer, (*position[:-1], ZERO)), loops)))
        else:
            result = self._finish_with(total, loops)
        start = _plain(spatial + lanes, Store(buffer, position, reduction.initial))
        return Allocate(buffer, block((start, update, _plain(spatial, result))))

    def _update(self, reduction: Reduce, total: Load) -> Stmt:
        vector = {each.var for each in self.loops if each.kind == "vectorized"}
        conditions = self._conditions(reduces=True)
        by_lane = all_of(c for c in conditions if not vector.isdisjoint(c.variables))
        readable = all_of((by_lane, *self._conditions(reduces=False)))
        factors = tuple(guard(self._operand(factor), readable) for factor in reduction.args)
        # A select, not a masked store, which would keep the accumulator out of registers.
        updated = select(by_lane, reduction.step(total, factors), total)
        store = Store(total.buffer, total.indices, updated)
        return when(all_of(c for c in conditions if vector.isdisjoint(c.variables)), store)

    def _around(self, loops: Sequence[Loop], body: Stmt) -> Stmt:
        """Wraps `body` in `loops`, with all that the schedule places in each."""
        for each in reversed(loops):
            body = block((*self.prefetches.get(each.axis, ()), body))
            for at, copy in self.copies:
                if at is each.axis:
                    body = Allocate(copy.packed.buffer, block((copy.fill, body)))
            runs = all_of(condition for condition, at in self.branches.items() if at is each.axis)
            body = _plain([each], when(runs, self.attach(each.axis, body)))
            if each.axis in self.stage.partitioned and each.kind != "vectorized":
                body = partition(body) if isinstance(body, For) and body.var is each.var else body
        return body


def _plain(loops: Sequence[Loop], body: Stmt) -> Stmt:
    for each in reversed(loops):
        body = loop(each.var, body, each.kind) if each.var else body
    return body


def _fold_lanes(reduction: Reduce, buffer: Buffer, position: tuple[Expr, ...]) -> Stmt:
    """Halves the accumulator's last axis again and again, leaving the result in lane 0."""
    steps = []
    width = buffer.dims[-1].high
    while width > 1:
        kept = (width + 1) // 2
        lane = Var("lane", as_index(width - kept))
        low, high = (load(buffer, (*position, add(lane, offset))) for offset in (0, kept))
        store = Store(buffer, (*position, lane), reduction.reducer.combine(low, high))
        steps.append(loop(lane, store, "vectorized"))
        width = kept
    return block(steps)
