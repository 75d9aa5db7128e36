"""How the nodes of a graph are joined: what each reads, and in which order they can run."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import onnx

from tensmith.ordering import post_order


def initializers_of(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto | onnx.SparseTensorProto]:
    dense = {tensor.name: tensor for tensor in graph.initializer}
    return {**dense, **{tensor.values.name: tensor for tensor in graph.sparse_initializer}}


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [each.g for each in node.attribute if each.type == each.GRAPH]


def free_names(graph: onnx.GraphProto) -> list[str]:
    """The values that a graph takes from those round it."""
    own = {"", *initializers_of(graph), *(each.name for each in graph.input)}
    own.update(name for node in graph.node for name in node.output)
    reads = [
        *(name for node in graph.node for name in _reads(node)),
        *(x.name for x in graph.output),
    ]
    return [name for name in dict.fromkeys(reads) if name not in own]


def needed(nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]) -> list[int]:
    """The numbers of nodes, each after those that it reads, even if they are not listed so."""
    producers = {name: number for number, node in enumerate(nodes) for name in node.output if name}

    def makers(names: Iterable[str]) -> list[int]:
        return sorted(producers[name] for name in names if name in producers)

    return post_order(makers(outputs), lambda number: makers(_reads(nodes[number])))


def _reads(node: onnx.NodeProto) -> list[str]:
    return [*node.input, *(name for graph in subgraphs(node) for name in free_names(graph))]
