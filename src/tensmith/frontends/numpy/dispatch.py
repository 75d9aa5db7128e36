"""Finds what does a NumPy call on traced values, and gives its result the form that NumPy's has."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tensmith.errors import Error, UnsupportedError
from tensmith.frontends.numpy import signatures
from tensmith.frontends.numpy.array import Array, fresh, scalar
from tensmith.frontends.numpy.number import Number, Traced
from tensmith.frontends.numpy.operands import (
    as_array,
    assigned,
    constant_array,
    is_row_major,
    traced_in,
)
from tensmith.frontends.numpy.trace import Trace
from tensmith.graph.types import shape_of
from tensmith.ir import Value
from tensmith.ir.location import calling_line

Implementation = TypeVar("Implementation", bound=Callable[..., Any])


class Rule(NamedTuple):
    """`build` takes the trace, then NumPy's arguments. It may return graph values for new arrays.

    One that `aliases` can return a view, so it is used on constants too. NumPy's signature of
    `model` tells the names and the defaults of the arguments.
    """

    build: Callable[..., Any]
    aliases: bool
    model: Any


# Filled as the files of functions are imported. Ufuncs and SciPy's functions go by name.
RULES: dict[object, Rule] = {}

# These change their first argument.
_WRITERS = (operator.setitem, np.copyto, np.ndarray.fill, np.ndarray.sort, np.fill_diagonal,
            np.put_along_axis, np.putmask, np.put, np.ndarray.put)  # fmt: skip


def implements(
    *functions: Any, method: str | None = None, aliases: bool = False
) -> Callable[[Implementation], Implementation]:
    """`method` names a method of arrays that takes the same arguments."""

    def register(build: Implementation) -> Implementation:
        methods = [getattr(np.ndarray, method)] if method else []
        for function in (*functions, *methods):
            model = function if function in functions else (*functions, function)[0]
            RULES[function] = Rule(build, aliases, model)
        return build

    return register


def dispatch(t: Trace, function: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    traced = list(traced_in((args, keywords)))
    if any(x.owner is not t for x in traced) or t.has_ended:
        raise t.unsupported("this value was made by a call that has ended; return it from there")
    rule, ufunc = _rule_for(function)
    arrays = [x for x in traced if isinstance(x, Array)]
    if not (rule and rule.aliases) and all(array.known() is not None for array in arrays):
        written = _written_by(function, args, keywords)
        # A write inside a compiled loop or branch happens when that runs, not now.
        can_write = all(x.storage.block is t.blocks[-1] and not x.storage.source for x in written)
        if can_write and (rule is None or len(arrays) == len(traced)):
            return _on_constants(t, function, args, keywords, arrays, written)
    if rule is None:
        raise t.unsupported(lacking(name_of(function)))
    try:
        result = _build(t, function, rule, ufunc, args, keywords, arrays)
    except UnsupportedError as error:
        if str(error).startswith(str(calling_line())) or error is t.refusal:
            raise
        raise t.unsupported(str(error)) from error
    if isinstance(result, Array) and result.is_scalar and not keywords:
        result.on_host = result.on_host or _host_version(t, function, args)
    return result


def lacking(what: str) -> str:
    return (
        f"{what} cannot be compiled; write it with the functions that ts.jit supports, "
        "or call it outside the compiled function and pass its result in"
    )


def name_of(function: Any) -> str:
    if isinstance(owner := getattr(function, "__self__", None), np.ufunc):
        return f"{name_of(owner)}.{function.__name__}"
    module = getattr(function, "__module__", None)
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", repr(function))
    return f"{module}.{name}".replace("numpy.", "np.") if module else str(name)


def _rule_for(function: Any) -> tuple[Rule | None, tuple[np.ufunc, ...]]:
    """A ufunc's rule takes the ufunc first."""
    if isinstance(function, np.ufunc):
        name, homes = function.__name__, (np, sys.modules.get("scipy.special"))
        is_standard = any(getattr(home, name, None) is function for home in homes)
        return RULES.get(name) if is_standard else None, (function,)
    if isinstance(owner := getattr(function, "__self__", None), np.ufunc):
        return RULES.get(f"ufunc.{function.__name__}"), (owner,)
    if isinstance(function, type) and issubclass(function, np.generic):
        return RULES[np.generic], (function,)  # type: ignore[return-value]
    if str(getattr(function, "__module__", "")).startswith("scipy."):
        return RULES.get(f"{function.__module__.split('.')[1]}.{function.__name__}"), ()
    return RULES.get(function), ()


def _written_by(function: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> list[Array]:
    targets = [keywords.get("out"), signatures.positional_out(function, args)]
    if function in _WRITERS or getattr(function, "__name__", "") == "at":
        targets.append(args[0])
    if isinstance(function, np.ufunc):
        targets += args[function.nin :]
    return [x for x in traced_in(targets) if isinstance(x, Array)]


def _build(
    t: Trace,
    function: Any,
    rule: Rule,
    ufunc: Sequence[np.ufunc],
    args: Sequence[Any],
    keywords: Mapping[str, Any],
    arrays: Sequence[Array],
) -> Any:
    signature = signatures.signature_of(rule.build)
    model = function if ufunc else rule.model
    args, keywords = signatures.suited(signature, model, args, keywords)
    out = None if "out" in signature.parameters else keywords.pop("out", None)
    args = (*ufunc, *args)
    try:
        signature.bind(t, *args, **keywords)
    except TypeError as error:
        raise t.unsupported(f"{name_of(function)} cannot be compiled as it is: {error}") from None
    built = rule.build(t, *args, **keywords)
    result = _for_user(t, built, all(map(is_row_major, arrays)))
    if out is None:
        return result
    target = writable(t, out[0] if isinstance(out, tuple) else out)
    array = as_array(t, result)
    # With any other type, NumPy would do the work itself in that one.
    is_rounded = array.dtype.kind == target.dtype.kind == "f" and array.itemsize > target.itemsize
    if (array.dtype != target.dtype and not is_rounded) or array.ndim != target.ndim:
        raise t.unsupported("out= must have the result's shape and dtype; write out[...] = result")
    target.write(assigned(t, array, target.dims, target.dtype))
    return target


def writable(t: Trace, target: Any) -> Array:
    if not isinstance(target, Array):
        raise t.unsupported(
            f"a traced value cannot be written into this {type(target).__name__}; "
            "wrap it in np.array(...) where it is made"
        )
    return target


def _for_user(t: Trace, built: Any, is_dense: bool) -> Any:
    if isinstance(built, Value):
        return fresh(t, built, is_dense=is_dense) if shape_of(built) else scalar(t, built)
    if type(built) in (tuple, list):
        return type(built)(_for_user(t, item, is_dense) for item in built)
    return built


def _host_version(t: Trace, function: Any, args: Sequence[Any]) -> Callable[[], int] | None:
    def finder(x: Any) -> Callable[[], int] | None:
        if isinstance(x, Traced):
            return x.on_host if isinstance(x, Array) else partial(getattr, x, "place")
        return partial(t.host.constant, x) if np.isscalar(x) else None

    finders = [found for x in args if (found := finder(x))]
    if len(finders) < len(args):
        return None
    return lambda: t.host.compute(function, *(find() for find in finders))


def _on_constants(
    t: Trace,
    function: Any,
    args: Sequence[Any],
    keywords: Mapping[str, Any],
    arrays: Sequence[Array],
    written: Sequence[Array],
) -> Any:
    """Nothing here can differ from one call to the next, so it is done now, once."""
    given: list[tuple[Any, Array]] = []

    def real(value: Any) -> Any:
        if isinstance(value, Array):
            known = value.known()
            assert known is not None
            memory = known.view()
            memory.flags.writeable &= any(value is target for target in written)
            given.append((memory, value))
            return memory[()] if value.is_scalar else memory
        if isinstance(value, Number):
            return value.pinned()
        if isinstance(value, slice):
            return slice(*real((value.start, value.stop, value.step)))
        return type(value)(map(real, value)) if type(value) in (tuple, list) else value

    def traced(value: Any) -> Any:
        if isinstance(value, tuple | list):
            items = list(map(traced, value))
            return value._make(items) if hasattr(value, "_make") else type(value)(items)
        if type(value) is not np.ndarray:
            return value
        if same := [array for memory, array in given if memory is value]:
            return same[0]
        result = constant_array(t, value.copy("K"))
        for memory, array in given:
            if np.may_share_memory(memory, value):
                result.storage.may_be(array.storage)
        return result

    for array in written:
        array.storage.write(array.storage.contents)
    try:
        return traced(function(*real(tuple(args)), **{k: real(x) for k, x in keywords.items()}))
    except ValueError as error:
        if "read-only" in str(error) and not isinstance(error, Error):
            raise t.unsupported(f"{name_of(function)} cannot write to a traced array") from None
        raise
