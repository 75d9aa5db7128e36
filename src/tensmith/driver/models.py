"""Compiles the general program of an ONNX model, and decides whether it needs variants."""

from __future__ import annotations

import copy
import gc
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from tensmith.driver.artifact import Lean
from tensmith.driver.model_cache import Outcome, remembered
from tensmith.driver.sources import Source
from tensmith.driver.specializing import Arrays, Compiler, Interface, Specializing, assumptions
from tensmith.errors import ArgumentError
from tensmith.graph.dialect import Graph
from tensmith.graph.ops.control import Control
from tensmith.graph.types import shape_of
from tensmith.runtime.module import Module

if TYPE_CHECKING:
    from tensmith.frontends.onnx.importer import Importer


def compile_model(
    source: object,
    build: Callable[..., Module],
    threads: int | None,
    settings: Sequence[object],
    options: Mapping[str, Any],
    *,
    has_user_code: bool,
) -> Module:
    """`options` are the importer's. `settings` are all that decides the code, but for the model."""
    origin, has_state = Source(source), bool(options["state"])
    make = partial(_compile_general, origin, options, build)
    general, (specs, assumed, is_dynamic) = remembered(origin, settings, threads, make)
    if isinstance(general, Module) and type(general.origin) is Lean:
        # The graph is full of cycles, and until they are found it holds the original weights.
        gc.collect()
    interface = Interface(*specs)
    if isinstance(general, Module) and (has_state or not (is_dynamic or interface.optional)):
        return general
    if has_state:
        raise ArgumentError(f"state= needs one graph for every call, but {general}")
    origin.detach()
    reopen = partial(_open, origin, {name: _detached(x) for name, x in options.items()})
    is_needed = isinstance(general, str) or bool(interface.optional)
    compiler = Compiler(reopen, build, is_needed or (origin.is_light and not has_user_code))
    return Specializing(interface, compiler, general, assumed, threads)


def _detached(option: Any) -> Any:
    """A copy for variants to read, by when the caller may have changed its own."""
    if isinstance(option, Mapping):
        return {name: x if callable(x) else copy.deepcopy(x) for name, x in option.items()}
    return None if option is None else list(option)


def _open(source: Source, options: Mapping[str, Any]) -> Importer:
    from tensmith.frontends.onnx.importer import Importer  # noqa: PLC0415 (it loads onnx)

    return Importer(source.read(), source.path, **options)


def _compile_general(
    source: Source, options: Mapping[str, Any], build: Callable[..., Module]
) -> Outcome:
    interface, graph, starts = _general_graph(_open(source, options), options["state"])
    specs = (interface.inputs, interface.optional, interface.outputs)
    if isinstance(graph, str):
        return graph, (specs, None, True)
    is_dynamic = any(size.variables for x in graph.body.arguments for size in shape_of(x))
    is_dynamic |= any(isinstance(x, Control) and bool(x.defines) for x in graph.walk())
    facts = (specs, assumptions(graph, {}), is_dynamic)
    return build(graph, starts) if starts else build(graph), facts


def _general_graph(
    importer: Importer, state: Sequence[str]
) -> tuple[Interface, Graph | str, Arrays]:
    """In a function of its own, so that the model is freed before its weights are packed."""
    from tensmith.frontends.onnx.importer import NeedsCall  # noqa: PLC0415 (it loads onnx)

    starts = {name: x for name in state if (x := importer.default(name)) is not None}
    try:
        return Interface.of(importer), importer.graph(), starts
    except NeedsCall as reason:
        return Interface.of(importer), str(reason), starts
