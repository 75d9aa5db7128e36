"""Puts the bytes that a product takes four at a time side by side in memory."""

from __future__ import annotations

from collections.abc import Set

from tensmith.loops.bounds import estimate
from tensmith.loops.expr import ONE, Load
from tensmith.loops.index import ravel
from tensmith.loops.instructions import has_byte_dot
from tensmith.loops.polynomial import stride_of
from tensmith.schedule import Schedule
from tensmith.target import Target
from tensmith.te.intrinsics import dot_u8_i8
from tensmith.te.tensor import Placeholder, Tensor


def gather_bytes(schedule: Schedule, target: Target, constants: Set[Tensor]) -> None:
    """Gives an image whose channels lie far apart a copy in which they come last."""
    if not has_byte_dot(target, target.lanes(dot_u8_i8.total)):
        return
    for stage in list(schedule.stages.values()):
        factors = dot_u8_i8.match(stage.reduction) if stage.reduction else None
        if not (stage.reduction and factors and isinstance(read := factors[0], Load)):
            continue
        longest, image = max(stage.reduction.axes, key=lambda x: estimate(x.extent)), read.buffer
        is_together = stride_of(ravel(read.indices, image.dims), longest) is ONE
        if (
            isinstance(image, Placeholder)
            and image not in constants
            and longest in read.indices
            and not is_together
        ):
            last = read.indices.index(longest)
            schedule[image].cache_read(
                "global", [stage], lambda *i, n=last: (*i[:n], *i[n + 1 :], i[n])
            )
