"""Orders: depth first without recursion, for graphs of any depth; and of axes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")


def post_order(roots: Iterable[T], sources: Callable[[T], Sequence[T]]) -> list[T]:
    """The roots and all that they reach, each once and after its sources."""
    order = []
    seen = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, finished = stack.pop()
        if finished:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack.extend((source, False) for source in reversed(sources(node)))
    return order


def inverse(order: Sequence[int]) -> list[int]:
    """The permutation that undoes `order`."""
    return [order.index(axis) for axis in range(len(order))]
