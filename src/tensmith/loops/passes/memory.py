"""Places a function's buffers in one arena.

The arena holds the temporaries, which share space when their lives do not overlap, and then one
scratch area for each thread. Small buffers of constant size stay on the stack.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce

from tensmith.loops.bounds import estimate
from tensmith.loops.expr import ZERO, Buffer, Expr
from tensmith.loops.index import maximum, round_up
from tensmith.loops.polynomial import add, mul, product
from tensmith.loops.stmt import (
    Allocate,
    Block,
    For,
    Function,
    If,
    Stmt,
    free_buffers,
    parts_of,
    walk,
)
from tensmith.target import CACHE_LINE

_LARGEST_ON_STACK = 4096
_MOST_ON_STACK = 32 << 10


@dataclass(frozen=True)
class Layout:
    """Byte offsets into an area of `size` bytes."""

    offsets: dict[Buffer, Expr]
    size: Expr


def size_in_bytes(buffer: Buffer) -> Expr:
    """Rounded up to whole cache lines, so that whatever comes next is aligned too."""
    count = product(maximum(dim, 0) for dim in buffer.dims)
    return round_up(mul(count, buffer.dtype.bytes), CACHE_LINE)


def place_in_sequence(buffers: Iterable[Buffer]) -> Layout:
    offsets = {}
    end: Expr = ZERO
    for buffer in buffers:
        offsets[buffer] = end
        end = add(end, size_in_bytes(buffer))
    return Layout(offsets, end)


def place_temporaries(function: Function) -> Layout:
    """Sizes are symbolic, so buffers share whole slots, each as large as its largest tenant."""
    temporaries = set(function.temporaries)
    steps = [
        [buffer for buffer in free_buffers(statement) if buffer in temporaries]
        for statement in parts_of(function.body)
    ]
    dying = defaultdict(list)
    for buffer, last in {b: step for step, buffers in enumerate(steps) for b in buffers}.items():
        dying[last].append(buffer)

    slot_sizes: list[Expr] = []
    slot_of: dict[Buffer, int] = {}
    free: list[int] = []
    for step, buffers in enumerate(steps):
        for buffer in buffers:
            if buffer in slot_of:
                continue
            size = size_in_bytes(buffer)
            if free:
                # The slot that grows least; of those the latest freed, which is warmest in cache.
                wanted = estimate(size)
                slot = min(reversed(free), key=lambda s: max(wanted - estimate(slot_sizes[s]), 0))
                free.remove(slot)
                slot_sizes[slot] = maximum(slot_sizes[slot], size)
            else:
                slot = len(slot_sizes)
                slot_sizes.append(size)
            slot_of[buffer] = slot
        free.extend(slot_of[buffer] for buffer in dying[step])

    starts: list[Expr] = [ZERO]
    for size in slot_sizes:
        starts.append(add(starts[-1], size))
    return Layout({buffer: starts[slot] for buffer, slot in slot_of.items()}, starts[-1])


def place_scratch(body: Stmt) -> Layout:
    """Allocations nest, so a thread's scratch area is used like a stack.

    The buffers that get no place are those that go on the real stack.
    """
    allocated = dict.fromkeys(part.buffer for part in walk(body) if isinstance(part, Allocate))
    on_stack = set()
    room = _MOST_ON_STACK
    for buffer in sorted(allocated, key=lambda buffer: buffer.scope != "local"):
        if (size := size_in_bytes(buffer).high) <= min(room, _LARGEST_ON_STACK):
            on_stack.add(buffer)
            room -= size
    offsets: dict[Buffer, Expr] = {}
    ends = []

    def visit(statement: Stmt, top: Expr) -> None:
        if isinstance(statement, Allocate) and statement.buffer not in on_stack:
            # Copies of one statement, as partitioning makes, all get the same place.
            offsets[statement.buffer] = top
            top = add(top, size_in_bytes(statement.buffer))
            ends.append(top)
        if isinstance(statement, Block):
            for part in statement.statements:
                visit(part, top)
        elif isinstance(statement, For | If | Allocate):
            visit(statement.body, top)

    visit(body, ZERO)
    return Layout(offsets, largest(ends))


def largest(sizes: Iterable[Expr]) -> Expr:
    return reduce(maximum, dict.fromkeys(sizes), ZERO)
