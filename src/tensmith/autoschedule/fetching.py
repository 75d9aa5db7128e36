"""Asks for what a streaming stage will need, since a core's own prefetching stops at each page."""

from __future__ import annotations

from collections.abc import Sequence

from tensmith.autoschedule.accesses import Access, Accesses, assumed_length
from tensmith.loops.bounds import lower_bound
from tensmith.loops.estimates import estimate
from tensmith.loops.expr import ONE, Buffer, Load
from tensmith.loops.index import ravel
from tensmith.loops.polynomial import product
from tensmith.schedule import Axis

_BYTES_AHEAD = 2048


def fetch_ahead(accesses: Accesses, along: Axis, loop: Axis, width: int) -> None:
    """Each step of `loop` takes `width` elements that lie together `along` an axis."""
    stage = accesses.stage
    for read in _leading_reads(accesses, along):
        stage.prefetch(read, loop, max(_BYTES_AHEAD // (width * read.dtype.bytes), 1))
    if not stage.reduction and (accesses.write is None or accesses.write.strides[along] is ONE):
        fetch_result(accesses, loop, max(_BYTES_AHEAD // (width * stage.tensor.dtype.bytes), 1))


def fetch_result(accesses: Accesses, loop: Axis, distance: int) -> None:
    """Stores to lines that are still far away would hold up all that follows them."""
    stage = accesses.stage
    if stage.tensor in stage.schedule.outputs and _is_large(accesses, stage.tensor):
        stage.prefetch(stage.tensor, loop, distance)


def fetch_next_block(accesses: Accesses, vector: Sequence[Axis], loop: Axis, width: int) -> None:
    """For the guest with long arithmetic, which hides the wait for the whole nest's memory."""
    stage, row = accesses.stage, product(axis.extent for axis in vector)
    length = accesses.steps([*accesses.spatial, *accesses.reducing])
    ahead = length * assumed_length(row) // max(estimate(row), 1)
    for read in _leading_reads(accesses, vector[-1]):
        stage.prefetch(read, loop, -(-ahead // width))
    if (host := accesses.role.host) and host in stage.schedule.outputs:
        stage.prefetch(host, loop, 0)


def _leading_reads(accesses: Accesses, along: Axis) -> list[Load]:
    """Of a stencil's reads, only the one furthest on comes to new lines."""

    def start(read: Access) -> int:
        assert read.load
        return estimate(lower_bound(ravel(read.load.indices, read.load.buffer.dims)))

    reads = [x for x in accesses.reads if x.strides[along] is ONE and not x.is_constant]
    loads = [x.load for x in sorted(reads, key=start) if x.load and not x.load.can_fail]
    last = {x.buffer: x for x in loads if x.buffer is not accesses.stage.definition.itself}
    return [read for buffer, read in last.items() if _is_large(accesses, buffer)]


def _is_large(accesses: Accesses, buffer: Buffer) -> bool:
    return product(buffer.dims).high * buffer.dtype.bytes > 4 * accesses.target.cache_bytes(1)
