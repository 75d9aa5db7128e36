"""Remembers what functions of indices return. Nodes are interned, so a repeat is found at once."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any, TypeVar, cast

from tensmith.loops.expr import Expr

_MOST_REMEMBERED = 1 << 13

Function = TypeVar("Function", bound=Callable[..., Any])


def remembered(function: Function) -> Function:
    """An index that reads memory is never kept, since it would keep a model's weights alive."""
    cached = lru_cache(_MOST_REMEMBERED)(function)

    @wraps(function)
    def call(*indices: Expr) -> Any:
        for index in indices:
            if index.buffers or index.can_fail:
                return function(*indices)
        return cached(*indices)

    return cast(Function, call)
