"""Nests of tuples, lists and dicts, and the states of loops, which may have dataclasses too."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

Test = Callable[[Any], bool]


def is_nest(value: object) -> bool:
    return issubclass(type(value), tuple | list | dict)


def is_state(value: object) -> bool:
    return is_nest(value) or hasattr(type(value), "__dataclass_fields__")


def keys_of(branch: Any) -> list[Any]:
    """A tuple or a list has none."""
    if is_nest(branch):
        return list(branch) if isinstance(branch, dict) else []
    fields = [field.name for field in dataclasses.fields(branch)]
    return list(dict.fromkeys([*fields, *getattr(branch, "__dict__", ())]))


def items_of(branch: Any) -> list[Any]:
    if not is_nest(branch):
        return [getattr(branch, name) for name in keys_of(branch)]
    return list(branch.values() if isinstance(branch, dict) else branch)


def with_items(like: Any, items: Iterable[Any]) -> Any:
    """One of the same class, with the same keys."""
    if is_nest(like) and not isinstance(like, dict):
        return like._make(items) if hasattr(like, "_make") else type(like)(items)
    result = copy.copy(like)
    put = type(like).__setitem__ if is_nest(like) else object.__setattr__
    for key, item in zip(keys_of(like), items, strict=True):
        put(result, key, item)
    return result


def mapped(function: Callable[[Any], Any], tree: Any, is_branch: Test = is_nest) -> Any:
    if not is_branch(tree):
        return function(tree)
    return with_items(tree, [mapped(function, item, is_branch) for item in items_of(tree)])


def leaves(tree: Any, is_branch: Test = is_nest) -> list[Any]:
    if not is_branch(tree):
        return [tree]
    return [x for item in items_of(tree) for x in leaves(item, is_branch)]
