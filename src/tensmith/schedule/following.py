"""Which part of a stage can run after one step of another stage's loop."""

from __future__ import annotations

from collections.abc import Sequence

from tensmith.loops.expr import Var
from tensmith.loops.walk import loads_of
from tensmith.schedule.axes import Axis, Binding, Span
from tensmith.schedule.binding import Loop, spans_within
from tensmith.schedule.looping import Loops
from tensmith.te.scatter import Scattered


def shared_spans(
    follower: Loops, host: Loops, loops: Sequence[Loop], binding: Binding, axis: Axis
) -> tuple[list[Span], dict[int, int]]:
    """The box of the host's tensor that one step of `axis` finishes; and for each of the
    follower's axes that is cut with it, the number of the host's axis.
    """
    name = follower.tensor.name
    if follower.definition.itself or isinstance(host.definition, Scattered):
        host.refuse(axis, f"{name} cannot run here: a scan or a scatter is not made box by box")
    if any(other.reduces for other in host.loops[: host.loops.index(axis) + 1]):
        host.refuse(axis, f"{name} cannot run here, where the reduction is unfinished")
    spans = spans_within(loops, binding, host.relations, axis)
    if spans is None:
        host.refuse(axis, f"{name} cannot run here, because one step does not finish a box")
    box = [spans[own] for own in host.axes]
    reads = [read for member in host.tensor.family for read in loads_of(follower.body, member)]
    axes = follower.definition.axes
    matched: dict[int, int] = {}
    for number, span in enumerate(box):
        # A host that follows another stage is cut even along axes that its own loops leave whole.
        if span.kind == "all" and span.extent is host.tensor.dims[number]:
            continue
        first, *others = (
            {read.indices[number] for read in reads} or axes[number : number + 1] or [None]
        )
        fits = isinstance(first, Var) and first in axes and first.extent is host.tensor.dims[number]
        if others or not fits or matched.setdefault(axes.index(first), number) != number:
            host.refuse(axis, f"{name} cannot run here: no axis of it matches {host.axes[number]}")
    return box, matched
