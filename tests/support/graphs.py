"""Compiles a function that builds a graph."""

import numpy as np

import tensmith as ts
from tensmith import ir
from tensmith.graph import GraphBuilder, TensorDialect, tensor_type
from tensmith.runtime.module import as_tuple


def build_graph(build, **types):
    """Each type is `(shape, dtype)`. `build` takes the builder and the inputs."""
    b = GraphBuilder({name: tensor_type(*type) for name, type in types.items()})
    results = build(b, *b.inputs.values())
    results = results if isinstance(results, list | tuple) else [results]
    return b.finish("test", {f"y{number}": value for number, value in enumerate(results)})


def compile_graph(build, target="cpu", **types):
    """It goes by way of the text form, so that every operator's is tested too."""
    context = ir.Context(TensorDialect)
    text = ir.to_text(build_graph(build, **types), context)
    return ts.compile(ir.parse(text, context), target=target)


def run_graph(build, *arrays, shapes=None, target="cpu"):
    """`shapes` gives symbolic sizes to the first inputs."""
    shapes = [*(shapes or []), *(x.shape for x in arrays[len(shapes or []) :])]
    types = {f"x{n}": (shapes[n], x.dtype) for n, x in enumerate(arrays)}
    return compile_graph(build, target, **types)(*arrays)


def assert_equal(got, want):
    got, want = as_tuple(got), as_tuple(want)
    for one, other in zip(got, want, strict=True):
        np.testing.assert_array_equal(one, other, strict=True)
