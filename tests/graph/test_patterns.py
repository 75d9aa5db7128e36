import itertools

import numpy as np
import pytest

import tensmith as ts
from support import normal
from tensmith import ir
from tensmith.graph import GraphBuilder, TensorDialect, ops, simplification, tensor_type

X = normal(2, 3, 4)


def simplified(build):
    b = GraphBuilder({"x": tensor_type(["n", 3, 4])})
    graph = b.finish("f", {"y": build(b, b.inputs["x"])})
    simplification(ir.Context(TensorDialect), verify=True).run(graph)
    return [x.name.removeprefix("tensor.") for x in graph.body][:-1], graph


def run(graph):
    return ts.compile(graph, target="interpreter")(X)


@pytest.mark.parametrize("first", list(itertools.permutations(range(3))))
def test_transposes_merge(first):
    names, graph = simplified(lambda b, x: b.transpose(b.transpose(x, first), (1, 2, 0)))
    want = X.transpose(first).transpose(1, 2, 0)
    assert names == ([] if want.shape == X.shape else ["transpose"])
    np.testing.assert_array_equal(run(graph), want)


@pytest.mark.parametrize(("sizes", "left"), [((3, 4), []), ((4, 3), ["reshape"])])
def test_reshapes_merge(sizes, left):
    names, graph = simplified(
        lambda b, x: b.reshape(b.reshape(x, [ts.dim("n") * 12]), ["n", *sizes])
    )
    assert names == left
    np.testing.assert_array_equal(run(graph), X.reshape(2, *sizes))


def test_broadcasts_merge_and_keep_the_outer_location():
    def build(b, x):
        x = b.broadcast(x, [1, "n", 3, 4])
        b.location = ir.Location("outer")
        return b.broadcast(x, [2, 5, "n", 3, 4])

    names, graph = simplified(build)
    assert (names, str(graph.body.first.location)) == (["broadcast"], "outer")
    np.testing.assert_array_equal(run(graph), np.broadcast_to(X, (2, 5, *X.shape)))


def test_the_pass_folds_what_the_builder_was_not_asked_to():
    def build(b, x):
        return b.create(ops.Transpose, b.constant(X), order=(2, 0, 1)).result

    names, graph = simplified(build)
    assert names == ["stored"]
    np.testing.assert_array_equal(run(graph), X.transpose(2, 0, 1))
