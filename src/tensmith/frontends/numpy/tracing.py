"""Runs a function on stand-ins for one call's values, and gives its graph and its recipe."""

from __future__ import annotations

import contextlib
import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tensmith import recipe
from tensmith.errors import ArgumentError, UnsupportedError, VerifyError
from tensmith.frontends.numpy import functions, held, identities, libraries, scopes
from tensmith.frontends.numpy.dispatch import dispatch
from tensmith.frontends.numpy.history import History
from tensmith.frontends.numpy.mirrors import changed_message
from tensmith.frontends.numpy.outside import Lifter, Outside
from tensmith.frontends.numpy.results import TEXT_MESSAGE, Results
from tensmith.frontends.numpy.trace import Trace
from tensmith.graph import Graph
from tensmith.ir.location import Location, calling_line

__all__ = ["functions", "trace_call"]


def trace_call(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    keywords: dict[str, Any],
    history: History,
    lifters: Mapping[type, Lifter],
    *,
    is_watched: bool = False,
) -> tuple[Graph | None, recipe.Recipe]:
    """There is no graph if nothing is left to compute. The call's own values are not changed."""
    t = Trace(recipe.Recorder(args, keywords), dispatch)
    t.compares_identities = is_watched
    libraries.stand_in(t, np)
    try:
        with identities.watched(t) if is_watched else contextlib.nullcontext():
            results = _run(t, Outside(t, history, lifters), function)
    except VerifyError as error:
        # The graph's rules are NumPy's, so what breaks them is the user's shapes.
        raise ArgumentError(str(error)).with_traceback(error.__traceback__) from None
    finally:
        t.has_ended = True
    if identities.needs_watching(t) and not is_watched:
        return trace_call(function, args, keywords, history, lifters, is_watched=True)
    t.pass_remaining_sizes()
    name = re.sub(r"\W", "", getattr(function, "__name__", "")) or "function"
    outputs = {f"result{number}": value for number, value in enumerate(results.outputs)}
    plan = results.recipe()
    t.host.values.clear()
    return (t.b.finish(name, outputs) if outputs else None), plan


def _run(t: Trace, outside: Outside, function: Callable[..., Any]) -> Results:
    host = t.host
    args, keywords = host.values[recipe.ARGS], host.values[recipe.KEYWORDS]
    host.check(recipe.has_length, recipe.ARGS, len(args))
    host.check(recipe.has_length, recipe.KEYWORDS, len(keywords))
    if len(keywords) > 1:
        t.host.pin(host.read(tuple, recipe.KEYWORDS))
    code = function.__code__ if inspect.isfunction(function) else None
    names = code.co_varnames[: code.co_argcount] if code else ()
    given = [
        outside.lift(host.item(recipe.ARGS, n), (*names[n:], f"argument {n}")[0], is_argument=True)
        for n in range(len(args))
    ]
    named = {x: outside.lift(host.item(recipe.KEYWORDS, x), x, is_argument=True) for x in keywords}
    result = outside.lift(host.constant(function), "the function")(*given, **named)
    if t.refusal:
        raise t.refusal
    if t.placeholder_at:
        raise UnsupportedError(f"{t.placeholder_at}: {TEXT_MESSAGE}")
    if changed := t.changed_outside():
        place = Location(code.co_filename, code.co_firstlineno) if code else calling_line()
        raise UnsupportedError(f"{place}: {changed_message(changed)}")
    outside.keep_distinct()
    results = Results(t, result, outside.inputs.arrays)
    held.keep_namespaces(outside)
    scopes.keep_labels(outside)
    if t.has_written and t.has_asked_layout:
        # What a write reaches depends on whether a reshape was a view.
        for source in [x.source for x in outside.inputs.arrays if x.source]:
            t.host.pin(host.attribute(host.attribute(source.place, "flags"), "c_contiguous"))
    return results
