"""`ts.compile`: the whole pipeline, in order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from tensmith import ir
from tensmith.abi import State
from tensmith.algorithms.precision import Precision, as_precision, at_precision
from tensmith.autoschedule.variants import lower_automatically
from tensmith.driver.artifact import Artifact
from tensmith.driver.build import make_artifact
from tensmith.driver.caching import cached
from tensmith.driver.models import compile_model
from tensmith.driver.wins import with_wins
from tensmith.errors import ArgumentError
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
    module keeps those itself. For tensors, `schedule` replaces the automatic one. `precision` is
    "float32", or "fast", "bfloat16" or "int8" to let contractions trade accuracy for speed.
    """
    target = with_wins(as_target(target))
    # A bad count is refused now, not after all the work.
    thread_count(threads)
    precision = as_precision(precision)
    for_onnx = {
        "shapes": shapes, "constants": constants, "outputs": outputs, "translators": translators,
    }  # fmt: skip
    given = [name for name, option in for_onnx.items() if option is not None]
    if given and isinstance(source, list | tuple | Graph):
        raise ArgumentError(f"{given[0]}= is for models in ONNX")
    if isinstance(source, list | tuple):
        if dialects or patterns or state:
            raise ArgumentError("dialects=, patterns= and state= are for models, not for tensors")
        function = _lower_kernel(source, schedule, target, precision)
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
    finish = partial(_compile_graph, target, precision, threads, *rewrites)
    if isinstance(source, Graph):
        # Copying a graph that uses another's values would add to that one's use lists.
        ir.verify(source)
        return finish(ir.clone(source))
    if state and outputs:
        for_onnx["outputs"] = list(dict.fromkeys([*outputs, *state.values()]))
    settings = (target, precision, dialects, patterns, for_onnx, dict(state or {}))
    options = {**for_onnx, "state": list(state or ())}
    return compile_model(source, finish, threads, settings, options, has_user_code=verify)


def _compile_graph(
    target: Target,
    precision: Precision,
    threads: int | None,
    dialects: Sequence[type[ir.Dialect]],
    patterns: Sequence[ir.Pattern],
    verify: bool,
    state: Mapping[str, str],
    graph: Graph,
    starts: Mapping[str, NDArray[Any]] | None = None,
) -> Module:
    """The passes change the graph."""
    simplification(ir.Context(TensorDialect, *dialects), patterns, verify=verify).run(graph)
    graph, states = keep_state(graph, state, starts or {}) if state else (graph, ())
    # By now, all that a user's patterns and translators did is in the graph, and so in the key.
    return cached(partial(_build_graph, threads), graph, target, precision, states).module(threads)


def _build_graph(
    threads: int | None,
    graph: Graph,
    target: Target,
    precision: Precision,
    states: tuple[State, ...],
) -> Artifact:
    function = lower_graph(graph, target, precision)
    return make_artifact([function], target, threads, graph=graph, states=states).lean()


def _lower_kernel(
    tensors: Sequence[Tensor | Value],
    schedule: Schedule | None,
    target: Target,
    precision: Precision,
) -> Function:
    if not any(isinstance(tensor, Computed) for tensor in tensors):
        raise ArgumentError("ts.compile needs at least one tensor from ts.compute in its list")
    if schedule and precision != "float32":
        raise ArgumentError(
            f"precision={precision!r} rewrites the stages, so it takes no schedule="
        )
    if schedule:
        return lower(schedule, tensors)
    outputs: list[Tensor] = [tensor for tensor in tensors if isinstance(tensor, Computed)]
    changed = dict(zip(outputs, at_precision(outputs, precision, target), strict=True))
    arguments = [changed[x] if isinstance(x, Computed) else x for x in tensors]
    return lower_automatically(arguments, target, "kernel")[0]
