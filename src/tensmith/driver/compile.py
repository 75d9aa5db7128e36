"""`ts.compile`: the whole pipeline, in order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tensmith.autoschedule import auto_schedule
from tensmith.driver.build import build
from tensmith.errors import ArgumentError, UnsupportedError
from tensmith.ir.cleanup import merge_common_subexpressions, remove_dead_code
from tensmith.loops.stmt import Function
from tensmith.program.host import lower_graph
from tensmith.runtime.module import Module
from tensmith.runtime.threads import thread_count
from tensmith.schedule import Schedule, lower
from tensmith.target import Target, as_target
from tensmith.te.tensor import Computed, Tensor


def compile(
    source: object,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    outputs: Sequence[str] | None = None,
    schedule: Schedule | None = None,
    target: Target | str = "cpu",
    precision: str = "float32",
    threads: int | None = None,
) -> Module:
    """Compiles an ONNX model (a path or an `onnx.ModelProto`), or a kernel's list of tensors.

    For a model, `shapes` pins the sizes of inputs and `outputs` picks what to compute. For a
    kernel, `schedule` replaces the automatic one.
    """
    target, threads = as_target(target), thread_count(threads)
    if precision != "float32":
        raise UnsupportedError(f"precision {precision!r} is not supported; use 'float32'")
    if isinstance(source, list | tuple):
        if shapes is not None or outputs is not None:
            raise ArgumentError("shapes= and outputs= are for models, not for lists of tensors")
        function = _lower_kernel(source, schedule, target)
    else:
        if schedule is not None:
            raise ArgumentError("schedule= is for lists of tensors, not for models")
        function = _lower_model(source, shapes or {}, outputs, target)
    return build(function, target=target, threads=threads)


def _lower_kernel(tensors: Sequence[Tensor], schedule: Schedule | None, target: Target) -> Function:
    results = [tensor for tensor in tensors if isinstance(tensor, Computed)]
    if not results:
        raise ArgumentError("ts.compile needs at least one tensor from ts.compute in its list")
    return lower(schedule or auto_schedule(results, target), tensors)


def _lower_model(
    source: object,
    shapes: Mapping[str, Sequence[int]],
    outputs: Sequence[str] | None,
    target: Target,
) -> Function:
    from tensmith.frontends import onnx  # noqa: PLC0415 (loads the onnx package)

    graph = onnx.import_model(onnx.read_model(source), shapes, outputs)
    merge_common_subexpressions(graph)
    remove_dead_code(graph)
    return lower_graph(graph, target)
