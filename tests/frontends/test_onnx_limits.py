"""Models just under and just over each limit, and small ones that ask for exponential work."""

import resource
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import tensmith as ts
from support import assert_close, normal
from support.models import Model, check_model
from tensmith import limits
from tensmith.frontends.onnx import import_model, importer
from tensmith.loops.passes import constants

X = normal(2)


@pytest.fixture(autouse=True)
def memory_cap():
    """A test may take only so much more address space than the process has."""
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    old = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + (1536 << 20), old[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, old)


def node(operator, inputs, output, **attributes):
    return helper.make_node(operator, inputs.split(","), [output], **attributes)


def graph(nodes, inputs="", outputs="y"):
    names = [[onnx.ValueInfoProto(name=x) for x in each.split()] for each in (inputs, outputs)]
    return helper.make_graph(nodes, "graph", *names)


def model(nodes, functions=()):
    """It takes `x` and a condition `c`, and gives `y`."""
    m = Model()
    m.input("x", [2]), m.input("c", [], "bool")
    m.nodes += nodes
    made = m.finish("y")
    made.opset_import.append(helper.make_opsetid("own", 1))
    made.functions.extend(functions)
    return made


def function(number, nodes):
    return helper.make_function("own", f"f{number}", ["x"], ["y"], nodes, [])


def call(number, x="x", y="y"):
    return node(f"f{number}", x, y, domain="own")


def calls(depth, times):
    """Each function calls the one before it so many times, and the first negates."""
    names = ["x", *(f"v{n}" for n in range(1, times)), "y"]
    bodies = [[call(n, *names[k : k + 2]) for k in range(times)] for n in range(depth - 1)]
    return list(map(function, range(depth), [[node("Neg", "x", "y")], *bodies]))


@pytest.mark.parametrize("extra", [0, 1])
def test_the_number_of_nodes_with_functions_expanded(extra):
    """A call of `f1` counts as 1,999 nodes, though no output needs it."""
    many, rest = divmod(limits.MOST_NODES + extra - 1, 1999)
    nodes = [call(1, y=f"a{n}") for n in range(many)]
    nodes += [node("Abs", "x", f"b{n}") for n in range(rest)]
    made = model([*nodes, node("Neg", "x", "y")], calls(2, 999))
    if extra:
        with pytest.raises(ts.UnsupportedError, match="more than 1,000,000 nodes"):
            ts.compile(made)
    else:
        assert_close(ts.compile(made)(X, True), -X)


def test_functions_that_double_at_each_level_are_not_expanded():
    with pytest.raises(ts.UnsupportedError, match="more than 1,000,000 nodes"):
        ts.compile(model([call(59)], calls(60, 2)))


def test_the_depth_of_calls():
    depth = limits.DEEPEST_NESTING
    assert_close(ts.compile(model([call(depth - 1)], calls(depth, 1)))(X, True), -X)
    for deeper in (depth + 1, 3000):
        with pytest.raises(ts.UnsupportedError, match="nest more than 64 deep"):
            ts.compile(model([call(deeper - 1)], calls(deeper, 1)))


def test_functions_that_call_each_other():
    with pytest.raises(ts.FormatError, match="calls itself"):
        ts.compile(model([call(0)], [function(0, [call(1)]), function(1, [call(0)])]))


def branches(depth, innermost):
    """Built from the outside in, since protobuf copies no message that is nested too deeply."""
    made = model([])
    body = made.graph
    for _ in range(depth):
        sides = {"then_branch": graph([]), "else_branch": graph([node("Abs", "x", "y")])}
        body.node.append(node("If", "c", "y", **sides))
        body = next(x.g for x in body.node[0].attribute if x.name == "then_branch")
    body.node.append(innermost)
    return made


def test_the_depth_of_subgraphs():
    negate = node("Neg", "x", "y")
    module = ts.compile(branches(limits.DEEPEST_SUBGRAPH, negate).SerializeToString())
    assert_close(np.array([module(X, True), module(X, False)]), np.array([-X, abs(X)]))
    for deeper in (limits.DEEPEST_SUBGRAPH + 1, 2000):
        with pytest.raises(ts.UnsupportedError, match="subgraphs nest more than 30 deep"):
            ts.compile(branches(deeper, negate))


def unrolled(*counts):
    """Nested loops, each step of which adds an axis and the next takes it away."""
    nodes = [node("Neg", "v0", "y")]
    for level, count in enumerate(counts):
        inner = [
            *nodes,
            node("SequenceConstruct", "y", "next"),
            node("Identity", "go", "on"),
        ]
        first = [
            node("SequenceAt", "held,zero", f"v{level}"),
            node("Constant", "", "zero", value_int=0),
        ]
        del first[1].input[:]
        body = graph([*first, *inner], "step go held", "on next")
        given = "x" if level == len(counts) - 1 else f"v{level + 1}"
        nodes = [
            helper.make_node("Constant", [], ["count"], value_int=count),
            helper.make_node("Constant", [], ["last"], value_int=-1),
            node("SequenceConstruct", given, "start"),
            node("Loop", "count,,start", "end", body=body),
            node("SequenceAt", "end,last", "y"),
        ]
    return model(nodes)


def test_the_steps_of_a_loop_that_must_be_unrolled():
    assert_close(ts.compile(unrolled(limits.MOST_UNROLLED_STEPS))(X, True), X)
    with pytest.raises(ts.UnsupportedError, match="over 512 steps"):
        ts.compile(unrolled(limits.MOST_UNROLLED_STEPS + 1))


def test_the_number_of_nodes_that_are_translated(monkeypatch):
    """The model has 10 nodes, and each step translates 5 of them."""
    monkeypatch.setattr(importer, "MOST_EXTRA_NODES", 100)
    steps = (limits.MOST_TRANSLATIONS * 10 + 100 - 5) // 5
    import_model(unrolled(steps))
    for counts in ([steps + 1], [500, 500, 500]):
        with pytest.raises(ts.UnsupportedError, match="unfold into too many nodes"):
            import_model(unrolled(*counts))


@pytest.mark.parametrize(
    "build",
    [
        lambda m, rank: m.Neg(m.input("z", [1] * (rank - 1) + [2])),
        lambda m, rank: m.Reshape(m.Neg(m.input("z", [2])), [1] * (rank - 1) + [2]),
        lambda m, rank: m.Expand(m.Neg(m.input("z", [2])), [1] * rank),
    ],
)
def test_the_rank(build):
    m, rank = Model(), limits.MOST_AXES
    (output,) = import_model(m.finish(build(m, rank))).outputs
    assert len(output.type.shape) == rank
    m = Model()
    with pytest.raises(ts.UnsupportedError, match="more than 64 axes"):
        ts.compile(m.finish(build(m, rank + 1)))


def test_a_tensor_of_the_highest_rank_is_computed():
    m, x = Model(), X.reshape([1] * (limits.MOST_AXES - 1) + [2])
    assert_close(ts.compile(m.finish(m.Neg(m.input("x", x.shape))))(x), -x)


def test_the_length_of_a_list():
    def counting(length):
        m = Model()
        return m.finish(m.SequenceLength(m.SplitToSequence(m.input("x", [length]))))

    length = limits.LONGEST_LIST
    assert ts.compile(counting(length))(np.zeros(length, "f")) == length
    for longer in (length + 1, 2**40):
        with pytest.raises(ts.UnsupportedError, match="more than 16,384 parts"):
            ts.compile(counting(longer))
    m = Model()
    with pytest.raises(ts.UnsupportedError, match="more than 16,384 sizes"):
        ts.compile(m.finish(m.ConstantOfShape(m.input("shape", [2**40], "int64"))))


def test_the_size_of_a_sparse_tensor():
    def shape_of_sparse(length):
        m = Model()
        made = m.finish(m.Shape("w"))
        parts = numpy_helper.from_array(X, "w"), numpy_helper.from_array(np.array([1, 5]))
        made.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [length]))
        return made

    length = limits.MOST_FOLDED_BYTES // 4
    assert ts.compile(shape_of_sparse(length))() == length
    with pytest.raises(ts.UnsupportedError, match="sparse tensor that stands for over"):
        ts.compile(shape_of_sparse(length + 1))


CONSTANTS = {
    "ConstantOfShape": lambda m, n: m.ConstantOfShape([n], value=numpy_helper.from_array(X[:1])),
    "Range": lambda m, n: m.Cast(m.Range(0, n, 1), to=TensorProto.FLOAT),
    "Expand": lambda m, n: m.Expand(X[:1], [n]),
    "Tile": lambda m, n: m.Tile(X, [n // 2]),
    "Pad": lambda m, n: m.Pad(X, [0, n - 2]),
}


def running_total(name, length):
    """The total is a constant that must be in memory for the lookup."""
    m = Model()
    return m.finish(m.Gather(m.CumSum(CONSTANTS[name](m, length), 0), m.input("i", [], "int64")))


def folded_bytes(module):
    return module.origin.executable.weights.nbytes


@pytest.mark.parametrize("name", CONSTANTS)
def test_a_constant_too_large_to_fold_is_left_to_the_call(name):
    module = ts.compile(running_total(name, 2**36))
    assert folded_bytes(module) < 1000
    with pytest.raises(MemoryError):
        module(5)


def test_the_bytes_of_folded_constants(monkeypatch):
    monkeypatch.setattr(constants, "MOST_FOLDED_BYTES", 4000)
    for length, is_folded in [(1000, True), (1001, False)]:
        module = check_model(running_total("Range", length), {"i": np.array(-1)})
        assert (folded_bytes(module) >= 4000) == is_folded


def test_weights_raise_the_allowance_for_folding(monkeypatch):
    monkeypatch.setattr(constants, "MOST_FOLDED_BYTES", 0)
    monkeypatch.setattr(constants, "MOST_FOLDED_STEPS", 2**20)
    for copies in (limits.FOLDED_PER_WEIGHT_BYTE, limits.FOLDED_PER_WEIGHT_BYTE + 1):
        m = Model()
        made = m.finish(m.Gather(m.CumSum(m.Tile(normal(50), [copies]), 0), m.input("i", [], "i8")))
        module = check_model(made, {"i": np.array(7)})
        assert (folded_bytes(module) > 1000) == (copies == limits.FOLDED_PER_WEIGHT_BYTE)


def test_constant_work_that_would_take_too_long_is_left_to_the_call():
    def has_setup(length):
        m = Model()
        total = m.ReduceSum(m.Sqrt(CONSTANTS["Range"](m, length)))
        module = ts.compile(
            m.finish(m.Gather(m.CumSum(m.Add(total, X), 0), m.input("i", [], "i8")))
        )
        return bool(module.origin.stages()[0].setup.outputs)

    assert has_setup(2**20)
    assert not has_setup(2**44)


def test_a_size_that_is_squared_again_and_again():
    m = Model()
    size = m.Add(m.Shape(m.input("x", ["n"])), [1])
    for _ in range(60):
        size = m.Add(m.Mul(size, size), [1])
    check_model(m.finish(size), {"x": X})


def test_a_product_of_many_sums_of_sizes():
    m = Model()
    padded = m.Pad(m.input("x", [f"n{axis}" for axis in range(16)]), [1] * 32)
    with pytest.raises(ts.UnsupportedError, match="formula has more than 4,096 parts"):
        ts.compile(m.finish(m.Flatten(padded)))


def lengthen(m, x):
    return m.Concat(m.Slice(x, [1], [-1], [2], [2]), x, axis=2)


def deepen(m, x):
    return m.MaxPool(m.Tile(x, [1, 1, 3]), kernel_shape=[2], strides=[2])


@pytest.mark.parametrize(("step", "count"), [(lengthen, 8), (deepen, 36)])
def test_sizes_that_each_follow_from_the_last_get_names(step, count):
    m = Model()
    x = m.input("x", [1, 1, "n"])
    for _ in range(count):
        x = step(m, x)
    check_model(m.finish(x), {"x": normal(1, 1, 2)})
