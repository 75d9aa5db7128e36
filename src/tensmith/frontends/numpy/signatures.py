"""Fits a call as NumPy takes it to a rule, which has only the parameters that matter here."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

# They are about other kinds of array, and about other devices.
_IDLE = ("subok", "like", "device")


@lru_cache(maxsize=1024)
def signature_of(function: Any) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        return inspect.Signature()


def _positional_names(function: Any) -> list[str]:
    parameters = signature_of(function).parameters.values()
    return [x.name for x in parameters if x.kind <= x.POSITIONAL_OR_KEYWORD]


def positional_out(function: Any, args: Sequence[Any]) -> Any:
    return dict(zip(_positional_names(function), args, strict=False)).get("out")


def suited(
    rule: inspect.Signature, model: Any, args: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[Sequence[Any], dict[str, Any]]:
    """Arguments from `out` on go by name. Those that the rule lacks go if they change nothing."""
    names, parameters = _positional_names(model), signature_of(model).parameters
    named = dict(keywords)
    if "out" in names[: len(args)] and len(args) <= len(names):
        first = names.index("out")
        args, named = args[:first], dict(zip(names[first:], args[first:], strict=False)) | named

    def is_idle(name: str, value: Any) -> bool:
        default = parameters[name].default if name in parameters else inspect.Parameter.empty
        is_default = value is default or (type(value) is type(default) is str and value == default)
        return name in _IDLE or is_default

    return args, {k: x for k, x in named.items() if k in rule.parameters or not is_idle(k, x)}
