"""What the GPU's plans ask of a stage, and the steps that they all take."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence, Set
from functools import reduce

from tensmith.autoschedule.accesses import Access, Accesses, Role
from tensmith.gpus import WIDEST_ACCESS
from tensmith.loops.expr import ONE, ZERO, Const, Expr
from tensmith.loops.polynomial import mul, product
from tensmith.schedule import Axis, Stage
from tensmith.target import Target
from tensmith.te.scatter import Scattered
from tensmith.te.tensor import Tensor

_MOST_LANES = 8
# What is assumed of some axes together, if a size among them is known only at the call.
_TYPICAL_COUNT = 256


class Work:
    """`spatial` and `reducing` are in the order that walks memory most nearly in sequence."""

    def __init__(
        self, stage: Stage, target: Target, constants: Set[Tensor], single: Expr | None
    ) -> None:
        self.stage, self.gpu, self.processors = stage, target.device, target.device.processors
        role = Role(lengths={axis: 1 for axis in stage.axes if axis.extent is single})
        is_scatter = isinstance(stage.definition, Scattered)
        self.accesses = accesses = Accesses(stage, target, constants, role, free_layout=is_scatter)
        self.terms = [read for read in accesses.reads if read.in_reduction]
        self.spatial = accesses.by_distance(accesses.spatial, filter(None, [accesses.write]))
        self.is_ordered = any(axis.ordered for axis in stage.reduce_axes)
        self.reducing = list(stage.reduce_axes)
        if not self.is_ordered:
            largest = self.largest([x for x in self.terms if not x.is_constant] or self.terms)
            by_distance = accesses.by_distance(self.reducing, largest)
            self.reducing = sorted(by_distance, key=lambda axis: axis.extent is not ONE)

    @property
    def fixed_terms(self) -> int:
        """Of each result; 0 if that depends on a size."""
        count = product(axis.extent for axis in self.reducing)
        return count.high if isinstance(count, Const) and self.stage.reduction else 0

    def largest(self, reads: Sequence[Access]) -> list[Access]:
        return sorted(reads, key=self.accesses.elements_of, reverse=True)[:1]

    def order_of_reads(self) -> list[Axis]:
        """The spatial axes as the largest operand holds them, if it has them all, evenly spaced."""
        for read in self.largest([x for x in self.accesses.reads if not x.is_constant]):
            if all(read.strides[axis] not in (None, ZERO) for axis in self.spatial):
                return self.accesses.by_distance(self.spatial, [read])
        return []

    def run_of(self, axes: Sequence[Axis]) -> list[Axis]:
        """The last of these axes that every access goes through as if they were one."""
        values, run = self.accesses.used_as_values, list(axes[-1:])
        for outer in reversed(axes[:-1]):
            inner = run[0]
            strides = ((x.strides[outer], x.strides[inner]) for x in self.accesses.all)
            if not all(step and whole is mul(step, inner.extent) for whole, step in strides):
                break
            if not values.isdisjoint(self.stage.variables[axis] for axis in (outer, inner)):
                break
            run.insert(0, outer)
        return run

    def width(self, axes: Sequence[Axis]) -> int:
        """How many steps along the last of these axes a thread takes as one vector."""
        run, write = self.run_of(axes), self.accesses.write
        dense = [x for x in self.accesses.all if run and x.strides[run[-1]] is ONE]
        if not dense or self.stage.body.can_fail or any(axis.ordered for axis in run):
            return 1
        items = [x.load.dtype.bytes if x.load else self.stage.tensor.dtype.bytes for x in dense]
        width, length = WIDEST_ACCESS // min(items), product(axis.extent for axis in run)
        is_whole = len(run) == len(self.spatial) and not self.reducing and write in dense
        if isinstance(length, Const) and not is_whole:
            width = math.gcd(width, length.high)
        return min(width, _MOST_LANES)

    def fuse(self, axes: Sequence[Axis]) -> Axis:
        """One loop in place of these."""
        loops = self.stage.loops
        first = min(map(loops.index, axes))
        self.stage.reorder(*axes, *(axis for axis in loops[first:] if axis not in axes))
        return reduce(self.stage.fuse, axes)

    def in_vectors(self, axes: Sequence[Axis], width: int) -> tuple[Axis, list[Axis]]:
        """One loop over vectors in place of these; and the loop over lanes, if there is one."""
        if width == 1:
            return self.fuse(axes), []
        run = self.run_of(axes)
        vectors, lanes = self.stage.split(self.fuse(run), width)
        return self.fuse([*axes[: -len(run)], vectors]), [lanes]

    def arrange(self, loops: Sequence[Axis], lanes: Sequence[Axis] = ()) -> None:
        """The loops that are left out run once, or are a scan's steps, and so go outermost."""
        named = [*loops, *lanes]
        self.stage.reorder(*(axis for axis in self.stage.loops if axis not in named), *named)
        for axis in lanes:
            self.stage.vectorize(axis)


Survey = Callable[[Stage], Work]


def count_of(axes: Iterable[Axis], typical: int = _TYPICAL_COUNT) -> int:
    """How many steps these loops make together, or are taken to."""
    extents = [axis.extent for axis in axes]
    fixed = math.prod(max(x.high, 1) for x in extents if isinstance(x, Const))
    most = math.prod(max(x.high, 1) for x in extents)
    return fixed if fixed == most else min(max(2 * fixed, typical), most)


def is_fixed(axes: Iterable[Axis]) -> bool:
    return all(isinstance(axis.extent, Const) for axis in axes)


def power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()
