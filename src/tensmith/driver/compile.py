"""`ts.compile`: the whole pipeline, in order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from tensmith import ir
from tensmith.autoschedule import auto_schedule
from tensmith.driver.build import build
from tensmith.errors import ArgumentError, UnsupportedError
from tensmith.graph import Graph, TensorDialect, simplification
from tensmith.loops.stmt import Function
from tensmith.program.host import lower_graph
from tensmith.runtime.module import Module
from tensmith.runtime.threads import thread_count
from tensmith.schedule import Schedule, lower
from tensmith.target import Target, as_target
from tensmith.te.tensor import Computed, Tensor
from tensmith.te.value import Value

if TYPE_CHECKING:
    from tensmith.frontends.onnx.node import Translator


def compile(
    source: object,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    outputs: Sequence[str] | None = None,
    schedule: Schedule | None = None,
    target: Target | str = "cpu",
    precision: str = "float32",
    threads: int | None = None,
    dialects: Sequence[type[ir.Dialect]] = (),
    patterns: Sequence[ir.Pattern] = (),
    translators: Mapping[str, Translator] | None = None,
) -> Module:
    """Compiles an ONNX model (a path or an `onnx.ModelProto`), a Graph, or a list of tensors.

    For a model, `shapes` pins the sizes of inputs, `outputs` picks what to compute, and
    `translators` maps "domain.Type" to a function that builds such a node. A model or a Graph is
    rewritten by `patterns` and by those of `dialects`; the caller's Graph is left as it was. For
    tensors, `schedule` replaces the automatic one.
    """
    target, threads = as_target(target), thread_count(threads)
    if precision != "float32":
        raise UnsupportedError(f"precision {precision!r} is not supported; use 'float32'")
    is_kernel = isinstance(source, list | tuple)
    if (is_kernel or isinstance(source, Graph)) and (shapes, outputs, translators) != (None,) * 3:
        raise ArgumentError("shapes=, outputs= and translators= are for models in ONNX")
    if isinstance(source, list | tuple):
        if dialects or patterns:
            raise ArgumentError("dialects= and patterns= are for models, not for lists of tensors")
        function = _lower_kernel(source, schedule, target)
    else:
        if schedule is not None:
            raise ArgumentError("schedule= is for lists of tensors, not for models")
        if not (isinstance(dialects, Sequence) and isinstance(patterns, Sequence)):
            raise ArgumentError("dialects= and patterns= take lists")
        context = ir.Context(TensorDialect, *dialects)
        graph = _own_graph(source, shapes, outputs, translators)
        # Operations are checked as they are made, so only a user's code can break a graph.
        verify = isinstance(source, Graph) or bool(dialects or patterns or translators)
        simplification(context, patterns, verify=verify).run(graph)
        function = lower_graph(graph, target)
    return build(function, target=target, threads=threads)


def _lower_kernel(
    tensors: Sequence[Tensor | Value], schedule: Schedule | None, target: Target
) -> Function:
    results = [tensor for tensor in tensors if isinstance(tensor, Computed)]
    if not results:
        raise ArgumentError("ts.compile needs at least one tensor from ts.compute in its list")
    return lower(schedule or auto_schedule(results, target), tensors)


def _own_graph(
    source: object,
    shapes: Mapping[str, Sequence[int]] | None,
    outputs: Sequence[str] | None,
    translators: Mapping[str, Translator] | None,
) -> Graph:
    """A graph that the passes are free to change."""
    if isinstance(source, Graph):
        # Copying a graph that uses another's values would add to that one's use lists.
        ir.verify(source)
        return ir.clone(source)
    from tensmith.frontends import onnx  # noqa: PLC0415 (loads the onnx package)

    return onnx.import_model(onnx.read_model(source), shapes, outputs, translators)
