"""Checks values against type hints, for data that comes from text or from a file."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin


def matcher(hint: Any) -> Callable[[object], bool]:
    origin, parts = get_origin(hint), get_args(hint)
    if origin is Literal:
        return lambda value: value in parts
    if origin is tuple and parts[-1:] == (...,):
        each = matcher(parts[0])
        return lambda value: isinstance(value, tuple) and all(map(each, value))
    if hasattr(origin, "__value__"):
        # An alias from a `type` statement, as NumPy's NDArray may be.
        return matcher(origin.__value__)
    tests = list(map(matcher, parts)) if origin in (Mapping, tuple, Union, UnionType) else []
    if origin is Mapping:
        keys, values = tests
        return lambda value: (
            isinstance(value, Mapping)
            and all(map(keys, value))
            and all(map(values, value.values()))
        )
    if origin is tuple:
        return lambda value: (
            isinstance(value, tuple)
            and len(value) == len(tests)
            and all(test(part) for test, part in zip(tests, value, strict=True))
        )
    if origin in (Union, UnionType):
        return lambda value: any(test(value) for test in tests)
    kind = {Any: object, float: int | float}.get(hint, origin or hint)
    return lambda value: isinstance(value, kind)
