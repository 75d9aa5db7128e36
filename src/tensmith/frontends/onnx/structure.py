"""What is checked of a whole model before any of it is translated: its names, and its size."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import onnx

from tensmith.errors import FormatError, UnsupportedError
from tensmith.frontends.onnx.fields import as_text
from tensmith.frontends.onnx.functions import FunctionKey
from tensmith.frontends.onnx.wiring import initializers_of, subgraphs
from tensmith.limits import DEEPEST_SUBGRAPH, MOST_NODES
from tensmith.ordering import post_order

Functions = Mapping[FunctionKey, onnx.FunctionProto]


@dataclass
class _Tally:
    """Of a graph or a function, with its subgraphs."""

    nodes: int
    calls: Counter[FunctionKey]


def checked_node_count(model: onnx.ModelProto, functions: Functions) -> int:
    """With each call of a function expanded. That may be exponential, so it is only counted."""
    for value in (*model.graph.input, *model.graph.output):
        as_text(value.name, "the name of an input or output")
    tallies: dict[FunctionKey | None, _Tally] = {None: _tally(model.graph, functions)}

    def callees(key: FunctionKey | None) -> list[FunctionKey | None]:
        if key:
            tallies[key] = _tally(functions[key], functions)
        return list(tallies[key].calls)

    counts: dict[FunctionKey | None, int] = {}
    for key in post_order([None], callees):
        calls = tallies[key].calls
        if again := [callee.name for callee in calls if callee not in counts]:
            raise FormatError(f"the function {again[0]} calls itself")
        counts[key] = tallies[key].nodes + sum(counts[x] * times for x, times in calls.items())
        _expect_few(counts[key])
    return counts[None]


def _tally(root: onnx.GraphProto | onnx.FunctionProto, functions: Functions) -> _Tally:
    tally, pending = _Tally(0, Counter()), [(root, 0)]
    if isinstance(root, onnx.FunctionProto):
        pending += [(x.g, 1) for x in root.attribute_proto if x.type == x.GRAPH]
    for body, depth in pending:
        if depth > DEEPEST_SUBGRAPH:
            raise UnsupportedError(f"subgraphs nest more than {DEEPEST_SUBGRAPH} deep")
        tally.nodes += len(body.node)
        _expect_few(tally.nodes)
        if isinstance(body, onnx.GraphProto):
            given = [each.name for each in body.input]
            # An initialiser that is also an input is that input's default.
            names = [*given, *initializers_of(body).keys() - given]
        else:
            names = list(body.input)
        for node in body.node:
            names += node.output
            pending += [(graph, depth + 1) for graph in subgraphs(node)]
            if functions and (key := FunctionKey.of(node)) in functions:
                tally.calls[key] += 1
        _expect_distinct(filter(None, names))
    return tally


def _expect_few(nodes: int) -> None:
    if nodes > MOST_NODES:
        raise UnsupportedError(
            f"the model has more than {MOST_NODES:,} nodes, counting those of each function call"
        )


def _expect_distinct(names: Iterable[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise FormatError(f"the value {repeated[0]!r} is defined more than once")
