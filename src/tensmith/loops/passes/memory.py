"""Places a function's buffers in one arena.

The arena holds the temporaries, which share space when their lives do not overlap, and then one
scratch area for each thread. Small buffers of constant size stay on the stack, and growable
memory comes in blocks that the arena points to.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import reduce

from tensmith.loops.estimates import estimate
from tensmith.loops.expr import ZERO, Buffer, Expr
from tensmith.loops.index import maximum, round_up
from tensmith.loops.polynomial import add, mul, product
from tensmith.loops.stmt import (
    Allocate,
    Bind,
    Block,
    For,
    Function,
    Growable,
    If,
    Stmt,
    View,
    While,
    free_buffers,
    walk,
)
from tensmith.target import CACHE_LINE

_POINTER_BYTES = 8
_LARGEST_ON_STACK = 4096
_MOST_ON_STACK = 32 << 10
_MOST_CHOICES = 64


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


@dataclass(frozen=True)
class Plan:
    """The arena starts with a pointer for each of `slot_count` blocks, which `slots` hands out.

    If a size comes from data, the last block is for the scratch memory that depends on such sizes.
    """

    temporaries: Layout
    slots: dict[Buffer, int]
    slot_count: int
    lives: Mapping[Buffer, range]


def plan_memory(function: Function) -> Plan:
    """Sizes are symbolic, so buffers share whole slots, each as large as its largest tenant."""
    lives = _lives(function.body)
    fixed = {x: size_in_bytes(x) for x in function.temporaries}
    slots, blocks = _share(lives, {x: ZERO for x in lives if isinstance(x, Growable)})
    places, sizes = _share(lives, fixed)
    count = len(blocks) + any(isinstance(part, Bind) for part in walk(function.body))
    starts = [round_up(count * _POINTER_BYTES, CACHE_LINE)]
    for size in sizes:
        starts.append(add(starts[-1], size))
    layout = Layout({buffer: starts[slot] for buffer, slot in places.items()}, starts[-1])
    return Plan(layout, slots, count, lives)


def _lives(body: Stmt) -> dict[Buffer, range]:
    """The steps, counted through branches and loops, for which each buffer must keep its memory."""
    lives: dict[Buffer, range] = {}
    owners: dict[Buffer, Buffer] = {}
    used: list[list[Buffer]] = []
    loops: list[range] = []

    def use(buffers: Iterable[Buffer]) -> int:
        step = len(used)
        used.append([owners.get(buffer, buffer) for buffer in buffers])
        for owner in used[step]:
            lives[owner] = range(lives[owner].start if owner in lives else step, step + 1)
        return step

    def visit(statement: Stmt) -> None:
        match statement:
            case Block(statements):
                for part in statements:
                    visit(part)
            case If(condition, inner) | While(_, condition, inner):
                tested = sorted(condition.buffers, key=lambda buffer: buffer.serial)
                start = use(tested)
                visit(inner)
                if isinstance(statement, While):
                    loops.append(range(start, use(tested) + 1))
            case View(buffer, base):
                owners[buffer] = owners.get(base, base)
                use([base])
            case _:
                use(free_buffers(statement))

    visit(body)
    # What enters or leaves a loop is needed in all its steps.
    for loop in loops:
        for buffer in {buffer for step in loop for buffer in used[step]}:
            life = lives[buffer]
            if (life[0] in loop) != (life[-1] in loop):
                lives[buffer] = range(min(life.start, loop.start), max(life.stop, loop.stop))
    return lives


def _share(
    lives: Mapping[Buffer, range], sizes: Mapping[Buffer, Expr]
) -> tuple[dict[Buffer, int], list[Expr]]:
    """The slot of each buffer in `sizes`, and the size of each slot."""
    slot_of: dict[Buffer, int] = {}
    slot_sizes: list[Expr] = []
    typical: dict[int, int] = {}
    free: list[int] = []
    taken: list[tuple[int, int]] = []
    for buffer in sorted((x for x in lives if x in sizes), key=lambda x: lives[x].start):
        while taken and taken[0][0] <= lives[buffer].start:
            free.append(heapq.heappop(taken)[1])
        size, wanted = sizes[buffer], estimate(sizes[buffer])
        if free:
            # The slot that grows least; of those the latest freed, which is warmest in cache.
            recent = range(len(free) - 1, -1, -1)[:_MOST_CHOICES]
            slot = free.pop(min(recent, key=lambda n: max(wanted - typical[free[n]], 0)))
            slot_sizes[slot] = maximum(slot_sizes[slot], size)
        else:
            slot = len(slot_sizes)
            slot_sizes.append(size)
        slot_of[buffer], typical[slot] = slot, max(wanted, typical.get(slot, 0))
        heapq.heappush(taken, (lives[buffer].stop, slot))
    return slot_of, slot_sizes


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
        elif isinstance(statement, For | If | Allocate | While):
            visit(statement.body, top)

    visit(body, ZERO)
    return Layout(offsets, largest(ends))


def largest(sizes: Iterable[Expr]) -> Expr:
    return reduce(maximum, dict.fromkeys(sizes), ZERO)
