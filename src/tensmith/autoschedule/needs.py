"""What one step of a contraction is made of, where it is more than a multiply-add."""

from __future__ import annotations

from tensmith.autoschedule.accesses import Access, Accesses
from tensmith.autoschedule.dots import dot_for
from tensmith.autoschedule.tiles import Needs
from tensmith.loops.dots import FACTORS, instruction_for
from tensmith.loops.expr import Apply
from tensmith.loops.walk import find
from tensmith.schedule import Stage


def has_dots(stage: Stage) -> bool:
    """Whether each term is itself a run of dot products, as over a block of packed weights."""
    return bool(stage.reduction) and any(x.op in FACTORS for x in find(stage.body, Apply))


def needs_of(accesses: Accesses, panels: list[Access], lanes: int) -> Needs:
    stage, target = accesses.stage, accesses.target
    if has_dots(stage):
        # Each word of weights is unpacked into two, which every row of the tile uses.
        return Needs(per_vector=2 * len(panels) - 2, spare=6, most_vectors=1, most_row_pointers=4)
    if len(panels) > 2:
        # So many loads to a step want a narrow and tall tile.
        return Needs(per_vector=len(panels), spare=5, most_vectors=2, most_row_pointers=10)
    dot = dot_for(stage, target, lanes)
    if dot and instruction_for(dot.operator, target, lanes) == "pmaddwd":
        # It adds in a second instruction, and widening a vector of the panel takes a third.
        return Needs(spare=2, most_vectors=2)
    return Needs()
