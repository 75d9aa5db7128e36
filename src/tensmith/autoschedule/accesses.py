"""What a stage reads and writes, as strides along each of its axes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field

from tensmith.concurrency import cached_property
from tensmith.dtypes import INDEX
from tensmith.loops.estimates import estimate, modest_estimate, steps
from tensmith.loops.expr import ONE, ZERO, Apply, Const, Dim, Expr, Load, Var
from tensmith.loops.index import ravel
from tensmith.loops.math import FUNCTIONS
from tensmith.loops.operators import DIV, SQRT
from tensmith.loops.polynomial import mul, product, stride_of
from tensmith.loops.walk import find, post_order, substitute
from tensmith.schedule import Axis, Stage
from tensmith.target import Target
from tensmith.te.tensor import Tensor

_LARGE_ITEM = 256
_LONG_OPERATION = 16
_ASSUMED_LENGTH = 1024
LONGEST_MERGED_ROW = 100


@dataclass(frozen=True)
class Access:
    """`strides` count elements in memory, and are None where steps are uneven."""

    load: Load | None
    strides: dict[Axis, Expr | None]
    in_reduction: bool = False
    is_constant: bool = False

    def varies_with(self, axis: Axis) -> bool:
        return self.strides[axis] is not ZERO

    def is_scattered_along(self, axis: Axis) -> bool:
        return self.strides[axis] not in (ZERO, ONE)

    def distance(self, axis: Axis) -> float:
        stride = self.strides[axis]
        return math.inf if stride is None else abs(estimate(stride))


@dataclass
class Role:
    """A stage's part in a nest. It runs in `host`'s loops, and has guests in its own `rows`.

    The last of `rows` is taken a `block` at a time. `lengths` are the steps left inside a block.
    """

    host: Tensor | None = None
    rows: list[Axis] = field(default_factory=list)
    block: int = 1
    lengths: dict[Axis, int] = field(default_factory=dict)
    # A host that slides takes a block's rows one by one, and its guests keep those still needed.
    slides: bool = False
    # How many blocks one thread takes in turn, so that their panels are packed only once.
    group: int = 1
    is_grouped: bool = False
    # In a nest over large data, a guest with long arithmetic fetches for all the others.
    fetches_ahead: bool = False
    is_fetched: bool = False


class Accesses:
    def __init__(
        self,
        stage: Stage,
        target: Target,
        constants: Set[Tensor],
        role: Role | None = None,
        *,
        free_layout: bool,
    ) -> None:
        self.stage = stage
        self.target = target
        self.role = role or Role()
        # A scan's steps are left out, and so stay outermost.
        self.spatial = [axis for axis in stage.axes if axis.extent is not ONE and not axis.ordered]
        self.spatial = [axis for axis in self.spatial if self.role.lengths.get(axis) != 1]
        self.reducing = [axis for axis in stage.reduce_axes if axis.extent is not ONE]
        inside = set(find(stage.reduction, Load) if stage.reduction else ())
        # The vector instructions for each term, or for each element if there are no terms.
        self.operations = count_instructions(stage.reduction or stage.body) + bool(stage.reduction)
        self.is_heavy = self.operations >= _LONG_OPERATION
        self.reads = [
            Access(
                load, self._strides(self._position(load)), load in inside, load.buffers <= constants
            )
            for load in find(stage.body, Load)
        ]
        # None if the layout is still to be chosen, and so will suit any plan.
        self.write: Access | None = None
        if not free_layout:
            self.write = Access(None, self._strides(_stored_at(stage, stage.definition.axes)))

    @property
    def all(self) -> list[Access]:
        return [*self.reads, self.write] if self.write else self.reads

    def steps(self, axes: Iterable[Axis]) -> int:
        """A typical number of steps through these loops together, within one block."""
        cut = self.role.lengths
        return math.prod(
            min(cut[x], max(x.extent.high, 1)) if x in cut else steps([x]) for x in axes
        )

    def elements_of(self, access: Access) -> int:
        return self.steps(filter(access.varies_with, self.stage.variables))

    @cached_property
    def batches(self) -> set[Expr]:
        """The symbolic counts of large items, of which there is often one."""
        inputs = self.stage.schedule.input_shapes
        large = (x for x in inputs if len(x) > 2 and estimate(product(x[1:])) > _LARGE_ITEM)
        # A size that two axes share, as in attention's scores, is a length.
        return {x[0] for x in large if isinstance(x[0], Dim) and x[0] not in x[1:]}

    def is_batch(self, axes: Sequence[Axis]) -> bool:
        return product(axis.extent for axis in axes) in self.batches

    def sure_steps(self, axes: Iterable[Axis]) -> int:
        """How many steps the threads can count on."""
        count = product(axis.extent for axis in axes)
        return modest_estimate(substitute(count, dict.fromkeys(self.batches, ONE)))

    def lanes(self, axis: Axis) -> int:
        """How many of the widest values that vary along `axis` fill a register."""
        var = self.stage.variables[axis]
        nodes = [
            n for n in post_order(self.stage.body) if var in n.variables and n.dtype is not INDEX
        ]
        dtypes = [self.stage.tensor.dtype, *(node.dtype for node in nodes)]
        return min(map(self.target.lanes, dtypes))

    @cached_property
    def used_as_values(self) -> set[Var]:
        """The variables that matter other than through where loads read."""
        found: set[Var] = set()
        for node in post_order(self.stage.body):
            if node.dtype is not INDEX:
                operands = node.args[-1:] if isinstance(node, Load) else node.args
                found |= {
                    v
                    for x in operands
                    if x.dtype is INDEX
                    for v in x.variables
                    if isinstance(v, Var)
                }
        return found

    def adjoining(
        self, axis: Axis, among: Sequence[Axis], accesses: Sequence[Access] = ()
    ) -> list[Axis]:
        """`axis`, after those that carry on where it ends in every access, outermost first."""
        tested, variables, cut = self.used_as_values, self.stage.variables, self.role.lengths
        run = [axis]

        def continues(other: Axis) -> bool:
            # Merged with long rows, a block's bounds would be too intricate to follow.
            is_barred = other in cut and product(x.extent for x in run).high > LONGEST_MERGED_ROW
            return not is_barred and all(
                (stride := access.strides[run[0]])
                and access.strides[other] is mul(stride, run[0].extent)
                for access in accesses or self.all
            )

        while variables[axis] not in tested and run[0] not in cut:
            free = (x for x in reversed(among) if x not in run and variables[x] not in tested)
            if (following := next(filter(continues, free), None)) is None:
                break
            run.insert(0, following)
        return run

    def by_distance(self, axes: Iterable[Axis], accesses: Iterable[Access]) -> list[Axis]:
        """The order of loops that walks these accesses most nearly in sequence."""
        axes = list(axes)
        if any(axis.ordered for axis in axes):
            return axes
        moving = [access for access in accesses if not access.is_constant]
        return sorted(axes, key=lambda axis: -sum(access.distance(axis) for access in moving))

    def _position(self, load: Load) -> Expr:
        producer = self.stage.schedule.stage_of(load.buffer)
        if producer is None:
            return ravel(load.indices, load.buffer.dims)
        return _stored_at(producer, load.indices)

    def _strides(self, position: Expr) -> dict[Axis, Expr | None]:
        return {axis: stride_of(position, var) for axis, var in self.stage.variables.items()}


def count_instructions(expr: Expr) -> int:
    return sum(map(_instructions, post_order(expr, lambda node: node.dtype is not INDEX)))


def _instructions(node: Expr) -> int:
    if not isinstance(node, Apply) or node.args[0].dtype is INDEX:
        return 0
    return _LONG_OPERATION if node.op in (DIV, SQRT, *FUNCTIONS) else 1


def _stored_at(stage: Stage, indices: Sequence[Expr]) -> Expr:
    return ravel(stage.layout.place(indices), stage.layout.stored_dims(stage.tensor.dims))


def assumed_length(extent: Expr) -> int:
    """For cache blocking, which loses more by guessing too little than too much."""
    return max(estimate(extent), 1 if isinstance(extent, Const) else _ASSUMED_LENGTH)
