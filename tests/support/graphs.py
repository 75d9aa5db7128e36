"""Compiles a function of a GraphBuilder and values, and calls it on arrays."""

import tensmith as ts
from tensmith.graph import GraphBuilder, tensor_type


def run_graph(build, *arrays, shapes=None):
    """`shapes` gives symbolic sizes to the first inputs."""
    shapes = [*(shapes or []), *(x.shape for x in arrays[len(shapes or []) :])]
    types = {f"x{n}": tensor_type(shapes[n], x.dtype) for n, x in enumerate(arrays)}
    b = GraphBuilder(types)
    made = build(b, *b.inputs.values())
    results = made if isinstance(made, list | tuple) else [made]
    return ts.compile(b.finish("f", {f"y{n}": y for n, y in enumerate(results)}))(*arrays)
