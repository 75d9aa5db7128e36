"""Nests of tuples, lists and dicts."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from typing import Any


def is_nest(value: object) -> bool:
    return issubclass(type(value), tuple | list | dict)


def items_of(nest: Any) -> list[Any]:
    return list(nest.values() if isinstance(nest, dict) else nest)


def with_items(like: Any, items: Iterable[Any]) -> Any:
    """A nest of the same class, with the same keys."""
    if not isinstance(like, dict):
        return like._make(items) if hasattr(like, "_make") else type(like)(items)
    result = copy.copy(like)
    for key, item in zip(like, items, strict=True):
        result[key] = item
    return result


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    if not is_nest(tree):
        return function(tree)
    return with_items(tree, [mapped(function, item) for item in items_of(tree)])


def leaves(tree: Any) -> list[Any]:
    return [x for item in items_of(tree) for x in leaves(item)] if is_nest(tree) else [tree]
