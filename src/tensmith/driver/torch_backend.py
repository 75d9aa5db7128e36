"""`torch.compile(net, backend="tensmith")`: Dynamo and AOTAutograd trace, and we compile."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import sympy
import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import GraphModule, Node

from tensmith.driver.torch_region import CompiledRegion, Options
from tensmith.frontends.torch.call import complete_examples, example_of, name_of
from tensmith.frontends.torch.decompositions import decompositions
from tensmith.frontends.torch.leftovers import computes_something
from tensmith.frontends.torch.partition import Partition, Region, Role
from tensmith.frontends.torch.sizes import evaluator, formula_of, symbols_in


class FallbackWarning(UserWarning):
    """An operator runs in PyTorch, because Tensmith cannot compile it."""


def backend(
    module: GraphModule,
    inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Any:
    """`mode` says how hard Inductor should try, and changes nothing here."""
    compile_graph = partial(_compile_graph, Options.of(options or {}))
    return aot_autograd(
        inference_compiler=partial(compile_graph, is_inference=True),
        fw_compiler=compile_graph,
        decompositions=decompositions(),
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )(module, inputs)


def _compile_graph(
    options: Options, module: GraphModule, inputs: Sequence[Any], *, is_inference: bool = False
) -> Any:
    complete_examples(module.graph, inputs)
    refused: dict[Node, str] = {}
    while True:
        partition = Partition(module.graph, refused)
        # A GPU reads its weights where they are, so there is nothing to pack.
        freezes = options.freeze and is_inference and partition.device.type == "cpu"
        frozen = _parameters(module) if freezes else set()
        regions = [step for step in partition.steps if isinstance(step, Region)]
        compiled = {
            region: CompiledRegion(region, frozen, options, partition.device) for region in regions
        }
        more = {node: why for each in compiled.values() for node, why in each.refused.items()}
        if not more:
            break
        refused.update(more)
    for node, role in partition.roles.items():
        if role is Role.PYTORCH and computes_something(node):
            _warn_once(f"{name_of(node)} {partition.refused.get(node, '')}".strip())
    return make_boxed_func(_assemble(module, partition, compiled).forward)


def _parameters(module: GraphModule) -> set[Node]:
    """The inputs that are parameters or buffers, and that the graph does not write to."""
    facts = torch._guards.TracingContext.get().fw_metadata
    inputs = module.graph.find_nodes(op="placeholder")
    written = {n for n, info in enumerate(facts.input_info, len(facts.tokens)) if info.mutates_data}
    return {inputs[number] for number in facts.static_input_indices if number not in written}


@cache
def _warn_once(name: str) -> None:
    """Python's own memory of warnings is lost each time that PyTorch changes the filters."""
    message = f"Tensmith cannot compile {name}, so it runs in PyTorch"
    warnings.warn(message, FallbackWarning, stacklevel=1)


# torch.compiler.reset() calls this.
backend.reset = _warn_once.cache_clear  # type: ignore[attr-defined]


def _assemble(
    module: GraphModule, partition: Partition, compiled: Mapping[Region, CompiledRegion]
) -> GraphModule:
    """The graph, with one call in place of each region."""
    graph = torch.fx.Graph()
    new: dict[Node, Node] = {}

    def value_of(symbol: sympy.Symbol) -> Node:
        source = partition.sources[symbol]
        if source.method is None:
            return new[source.node]
        return graph.call_method(source.method, (new[source.node], source.axis))

    def call(function: Callable[..., Any], *arguments: Any) -> Node:
        def run(*values: Any) -> Any:
            return function(*values)

        return graph.call_function(run, arguments)

    for step in partition.steps:
        if isinstance(step, Region):
            numbers = tuple(map(value_of, compiled[step].symbols))
            results = call(compiled[step], numbers, [new[node] for node in step.inputs])
            for number, node in enumerate(step.outputs):
                new[node] = graph.call_function(operator.getitem, (results, number))
        elif partition.roles[step] is Role.NUMBER:
            symbols = list(symbols_in(example_of(step)))
            formula = evaluator([formula_of(example_of(step))], symbols)
            new[step] = graph.call_function(
                operator.getitem, (call(formula, *map(value_of, symbols)), 0)
            )
        else:
            new[step] = graph.node_copy(step, new.__getitem__)
    return GraphModule(module, graph)
