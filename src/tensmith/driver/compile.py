"""`ts.compile`: the whole pipeline, in order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from tensmith import ir
from tensmith.abi import State
from tensmith.autoschedule.variants import lower_automatically
from tensmith.driver.artifact import Artifact
from tensmith.driver.build import make_artifact
from tensmith.driver.caching import cached
from tensmith.driver.specializing import compile_model
from tensmith.errors import ArgumentError, UnsupportedError
from tensmith.graph import Graph, TensorDialect, simplification
from tensmith.graph.state import keep_state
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
    shapes: Mapping[str, Sequence[int | str | None]] | None = None,
    constants: Mapping[str, object] | None = None,
    outputs: Sequence[str] | None = None,
    state: Mapping[str, str] | None = None,
    schedule: Schedule | None = None,
    target: Target | str = "cpu",
    precision: str = "float32",
    threads: int | None = None,
    dialects: Sequence[type[ir.Dialect]] = (),
    patterns: Sequence[ir.Pattern] = (),
    translators: Mapping[str, Translator] | None = None,
) -> Module:
    """Compiles an ONNX model (a path, bytes or a ModelProto), a Graph, or a list of tensors.

    For a model, `shapes` pins the sizes of inputs and `constants` their values, `outputs` picks
    what to compute, and `translators` maps "domain.Type" to a function that builds such a node. A
    model or a Graph is rewritten by `patterns` and by those of `dialects`; the caller's Graph is
    left as it was. `state` maps inputs to the outputs that feed them at the next call, and the
    module keeps those itself. For tensors, `schedule` replaces the automatic one.
    """
    target = as_target(target)
    # A bad count is refused now, not after all the work.
    thread_count(threads)
    if precision != "float32":
        raise UnsupportedError(f"precision {precision!r} is not supported; use 'float32'")
    for_onnx = {
        "shapes": shapes, "constants": constants, "outputs": outputs, "translators": translators,
    }  # fmt: skip
    given = [name for name, option in for_onnx.items() if option is not None]
    if given and isinstance(source, list | tuple | Graph):
        raise ArgumentError(f"{given[0]}= is for models in ONNX")
    if isinstance(source, list | tuple):
        if dialects or patterns or state:
            raise ArgumentError("dialects=, patterns= and state= are for models, not for tensors")
        function = _lower_kernel(source, schedule, target)
        module = cached(partial(make_artifact, threads=threads), [function], target).module(threads)
        module.tensors = tuple(source) if schedule is None else ()
        return module
    if schedule is not None:
        raise ArgumentError("schedule= is for lists of tensors, not for models")
    if not (isinstance(dialects, Sequence) and isinstance(patterns, Sequence)):
        raise ArgumentError("dialects= and patterns= take lists")
    # Operations are checked as they are made, so only a user's code can break a graph.
    verify = isinstance(source, Graph) or bool(dialects or patterns or translators)
    if not isinstance(state, Mapping | None):
        raise ArgumentError(f"state= maps inputs to the outputs that feed them, got {state!r}")
    rewrites = (tuple(dialects), tuple(patterns), verify, dict(state or {}))
    finish = partial(_compile_graph, target, threads, *rewrites)
    if isinstance(source, Graph):
        # Copying a graph that uses another's values would add to that one's use lists.
        ir.verify(source)
        return finish(ir.clone(source))
    if state and outputs:
        for_onnx["outputs"] = list(dict.fromkeys([*outputs, *state.values()]))
    settings = (target, precision, dialects, patterns, for_onnx, dict(state or {}))
    return compile_model(source, finish, threads, settings, only_general=bool(state), **for_onnx)


def _compile_graph(
    target: Target,
    threads: int | None,
    dialects: Sequence[type[ir.Dialect]],
    patterns: Sequence[ir.Pattern],
    verify: bool,
    state: Mapping[str, str],
    graph: Graph,
) -> Module:
    """The passes change the graph."""
    simplification(ir.Context(TensorDialect, *dialects), patterns, verify=verify).run(graph)
    graph, states = keep_state(graph, state) if state else (graph, ())
    # By now, all that a user's patterns and translators did is in the graph, and so in the key.
    return cached(partial(_build_graph, threads), graph, target, states).module(threads)


def _build_graph(
    threads: int | None, graph: Graph, target: Target, states: tuple[State, ...]
) -> Artifact:
    function = lower_graph(graph, target)
    return make_artifact([function], target, threads, graph=graph, states=states).lean()


def _lower_kernel(
    tensors: Sequence[Tensor | Value], schedule: Schedule | None, target: Target
) -> Function:
    if not any(isinstance(tensor, Computed) for tensor in tensors):
        raise ArgumentError("ts.compile needs at least one tensor from ts.compute in its list")
    return (
        lower(schedule, tensors) if schedule else lower_automatically(tensors, target, "kernel")[0]
    )
