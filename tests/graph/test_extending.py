import inspect
import runpy
from pathlib import Path

import numpy as np
import pytest

import tensmith as ts
from support import assert_close, normal
from support.compilers import C
from support.graphs import build_graph
from support.models import Model
from tensmith import ir
from tensmith.frontends.onnx import import_model
from tensmith.graph import (
    Fusion,
    GraphBuilder,
    TensorDialect,
    TensorOp,
    control,
    ops,
    simplification,
    tensor_type,
)
from tensmith.graph.decompose import reductions
from tensmith.graph.fusion import fuse
from tensmith.loops.expr import ONE
from tensmith.te.reduction import SUM

EXAMPLES = Path(__file__).parents[2] / "examples"
TARGETS = ["cpu", "interpreter", C]


@pytest.mark.parametrize("name", ["custom_op", "build_graph"])
def test_the_example_runs(name, capsys):
    runpy.run_path(EXAMPLES / f"{name}.py", run_name="__main__")
    assert "NumPy" in capsys.readouterr().out


@pytest.mark.parametrize("target", TARGETS)
def test_the_examples_operator_runs_on_every_target(target):
    example, x, w = runpy.run_path(EXAMPLES / "custom_op.py"), normal(5, 64), normal(64, 32) / 8
    module = ts.compile(example["MODEL"], target=target, **example["EXTENSION"])
    assert_close(module(x, w), np.tanh(x @ w / (1 + np.exp(-1.5 * (x @ w))) / 2))


def test_the_examples_operator_is_rewritten_printed_and_fused():
    example = runpy.run_path(EXAMPLES / "custom_op.py")
    context = ir.Context(TensorDialect, example["Demo"])
    graph = import_model(example["MODEL"], translators=example["EXTENSION"]["translators"])
    graph = ir.parse(ir.to_text(graph, context), context)
    simplification(context).run(graph)
    (group,) = fuse(graph)
    working = [(x.label, str(x.location)) for x in group.operations if x.fusion is not Fusion.VIEW]
    assert working == [
        ("contract", "MatMul node 0"),
        ("swish", "Swish node 1"),
        ("mul", "Swish node 2"),
        ("tanh", "Tanh node 3"),
    ]
    with pytest.raises(ts.UnsupportedError, match=r"com\.example\.Swish"):
        ts.compile(example["MODEL"])


class Distances(TensorOp):
    name, fusion = "user.distances", Fusion.CONTRACTION

    def infer(self, x, y):
        return tensor_type([x.sizes[0], y.sizes[0]], x.dtype)

    def compute(self, index, x, y):
        (i, j), k = index, ts.reduce_axis(x.shape[1])
        return ts.sum(abs(x[i, k] - y[j, k]), axis=k)


class Differences(TensorOp):
    name = "user.differences"
    step = ir.Attribute[int]()

    def infer(self, x):
        return tensor_type([x.sizes[0] - 1, x.sizes[1]], x.dtype)

    def compute(self, index, x):
        i, j = index
        return x[i + self.step, j] - x[i, j]


class Scale(TensorOp):
    name = "user.scale"
    factor = ir.Attribute[float]()

    def infer(self, x):
        return x

    def compute(self, index, x):
        return x[index] * self.factor


@pytest.mark.parametrize("target", TARGETS)
def test_a_users_contraction_and_stencil(target):
    b = GraphBuilder({"x": tensor_type(["n", 8])})
    rows = b.emit(Differences, b.apply("tanh", b.inputs["x"]), step=1)
    y = b.apply("sqrt", b.emit(Distances, rows, b.constant(normal(5, 8))))
    module = ts.compile(b.finish("f", {"y": y}), target=target)
    for x in (normal(2, 8), normal(7, 8)):
        gaps = np.diff(np.tanh(x), axis=0)[:, None] - normal(5, 8)
        assert_close(module(x), np.sqrt(np.abs(gaps).sum(-1)))


class Smooth(TensorOp):
    name = "user.smooth"

    def infer(self, x):
        return x

    def compute(self, index, x):
        (i,), (n,) = index, x.shape
        padded = ts.compute([n + 2], lambda j: ts.where((j >= 1) & (j <= n), x[j - 1], 0))
        taps, k = ts.constant(np.float32([1, 2, 1])), ts.reduce_axis(3)
        return ts.sum(padded[i + k] * taps[k], axis=k)


@pytest.mark.parametrize("target", TARGETS)
def test_an_expression_with_stages_and_tables_of_its_own(target):
    x, b = normal(9), GraphBuilder({"x": tensor_type(["n"])})
    sources = {"a": b.inputs["x"], "b": b.inputs["x"], "c": b.constant(x)}
    outputs = {name: b.emit(Smooth, source) for name, source in sources.items()}
    for got in ts.compile(b.finish("f", outputs), target=target)(x):
        assert_close(got, np.convolve(x, [1, 2, 1], "same"))


class ThirdRow(TensorOp):
    name = "user.third_row"

    def infer(self, x):
        return tensor_type(x.sizes[1:], x.dtype)

    def compute(self, index, x):
        return x[2, *index]


def test_a_read_that_is_checked_at_the_call_names_the_node():
    module = ts.compile(custom_model(("n", 3)), **translated_to(ThirdRow))
    np.testing.assert_array_equal(module(normal(4, 3)), normal(4, 3)[2])
    with pytest.raises(ts.BoundsError, match="Mine node 'mine'"):
        module(normal(2, 3))


def test_a_users_operator_folds_on_constants():
    x, b = normal(3, 4), GraphBuilder({})
    folded = b.emit(Distances, b.constant(x), b.constant(x)).producer(ops.Stored)
    assert_close(folded.array, np.abs(x[:, None] - x).sum(-1))


def test_kernels_that_differ_in_the_sign_of_a_zero_are_not_shared():
    b = GraphBuilder({"x": tensor_type([4])})
    outputs = {str(zero): b.emit(Scale, b.inputs["x"], factor=zero) for zero in (0.0, -0.0)}
    results = ts.compile(b.finish("f", outputs))(np.ones(4, np.float32))
    assert [np.signbit(y[0]) for y in results] == [False, True]


def test_compiling_leaves_the_callers_graph_alone():
    b = GraphBuilder({"x": tensor_type([2, 3])})
    b.apply("exp", x := b.inputs["x"])
    graph = b.finish("f", {"same": b.transpose(b.transpose(x, (1, 0)), (1, 0)), "again": x})
    context = ir.Context(TensorDialect)
    text = ir.to_text(graph, context)
    np.testing.assert_array_equal(ts.compile(graph)(normal(2, 3)), [normal(2, 3)] * 2)
    assert ir.to_text(graph, context) == text
    with pytest.raises(ts.ArgumentError, match="for models in ONNX"):
        ts.compile(graph, shapes={"x": (2, 3)})


def test_a_long_graph_compiles():
    b = GraphBuilder({"x": tensor_type([2, 3], "int32")})
    y = x = b.inputs["x"]
    for _ in range(2000):
        y = b.apply("add", b.transpose(b.transpose(y, (1, 0)), (1, 0)), x)
    ones = np.ones((2, 3), np.int32)
    np.testing.assert_array_equal(ts.compile(b.finish("f", {"y": y}))(ones), 2001 * ones)


def custom_model(shape=(4, 3), dtype="float32"):
    m = Model()
    return m.finish(m.Mine(m.input("x", list(shape), dtype), domain="user", name="mine"))


class Opaque(ir.Operation, ir.Pure):
    name = "user.opaque"

    def infer_types(self):
        return [self.operands[0].type]


def test_an_operation_with_no_expression_needs_a_rewrite():
    translators = {"user.Mine": lambda b, node: b.create(Opaque, node[0]).results}
    with pytest.raises(ts.UnsupportedError, match=r"user.opaque \(first at Mine node 'mine'\)"):
        ts.compile(custom_model(), translators=translators)
    negate = ir.Pattern(Opaque, lambda op, b: b.apply("neg", *op.operands))
    module = ts.compile(custom_model(), translators=translators, patterns=[negate])
    np.testing.assert_array_equal(module(normal(4, 3)), -normal(4, 3))


def test_a_translator_replaces_a_built_in_one_for_one_compile():
    m = Model()
    model, x = m.finish(m.Relu(m.input("x", [5]))), normal(5)
    leaky = {"Relu": lambda b, node: b.apply("max", node[0], b.apply("mul", node[0], 0.5))}
    np.testing.assert_array_equal(ts.compile(model, translators=leaky)(x), np.maximum(x, x / 2))
    np.testing.assert_array_equal(ts.compile(model)(x), np.maximum(x, 0))


def replaced_by(kind, **attributes):
    """Options that bring the operator in through a rewrite, which must keep the node's name."""
    return {
        "translators": {"user.Mine": lambda b, node: b.create(Opaque, node[0]).result},
        "patterns": [ir.Pattern(Opaque, lambda op, b: b.emit(kind, *op.operands, **attributes))],
    }


def translated_to(kind, **attributes):
    return {"translators": {"user.Mine": lambda b, node: b.emit(kind, node[0], **attributes)}}


@pytest.mark.parametrize(
    ("dtype", "options", "error", "problem"),
    [
        ("float32", translated_to(Differences, step=2), ts.BoundsError, "axis 0"),
        ("float32", translated_to(Scale, factor="2"), ts.FormatError, "factor must be float"),
        ("int32", replaced_by(Scale, factor=0.5), ts.VerifyError, "compute gives float64"),
        ("float32", replaced_by(Differences, step=1), ts.VerifyError, "the pattern"),
        ("float32", {"translators": {"user.Mine": lambda *_: None}}, ts.ArgumentError, "return"),
    ],
)
def test_an_error_names_the_node(dtype, options, error, problem):
    with pytest.raises(error, match=f"^Mine node 'mine': (?!Mine).*{problem}"):
        ts.compile(custom_model(dtype=dtype), **options)


@pytest.mark.parametrize(
    "options", [{"dialects": [Scale]}, {"dialects": TensorDialect}, {"patterns": [print]}]
)
def test_bad_extensions_are_refused(options):
    with pytest.raises(ts.ArgumentError, match=r"dialect|pattern"):
        ts.compile(custom_model(), **options, **translated_to(Scale, factor=1.0))


@pytest.mark.parametrize("target", TARGETS)
def test_of_two_equal_kernels_the_failing_one_is_named(target):
    m = Model()
    table = m.input("table", [5])
    gathers = [m.Gather(table, m.input(x, [2], "int64"), name=x) for x in ("first", "second")]
    module = ts.compile(m.finish(*gathers), target=target)
    with pytest.raises(ts.BoundsError, match="Gather node 'second'"):
        module(normal(5), np.array([0, 1]), np.array([0, 9]))


def test_errors_name_the_python_line():
    b = GraphBuilder(
        {name: tensor_type([size]) for name, size in zip("xyz", (3, 4, "n"), strict=True)}
    )
    x, y, z = b.inputs.values()
    line = inspect.currentframe().f_lineno
    module = ts.compile(b.finish("f", {"sum": b.apply("add", x, z)}))
    with pytest.raises(ts.ArgumentError, match=f"test_extending.py:{line + 1}: the sizes"):
        module(normal(3), normal(4), normal(5))
    with pytest.raises(ts.VerifyError, match=f"test_extending.py:{line + 5}: the sizes 3 and 4"):
        b.apply("add", x, y)


def test_a_negative_read_of_a_constant_is_not_folded_away():
    b = GraphBuilder({})
    graph = b.finish("f", {"y": b.emit(Differences, b.constant(normal(3, 2)), step=-1)})
    with pytest.raises(ts.BoundsError, match="test_extending"):
        ts.compile(graph)


def test_sizes_that_a_rewrite_reads_are_its_own():
    def total(op, b):
        return reductions.reduce(b, SUM, b.iota(b.read_size(op.operands[0])), [0])

    b = GraphBuilder({name: tensor_type([1], "int64") for name in "nm"})
    n, m = b.inputs.values()
    positions = b.iota(b.read_size(n))
    # The first rewrite happens where the second cannot see what it read.
    sides = [lambda: [b.create(Opaque, m).result], lambda: [n]]
    (first,) = control.branch(b, b.apply("lt", n, m), *sides)
    y = b.apply("add", b.apply("add", positions, first), b.create(Opaque, m).result)
    module = ts.compile(b.finish("f", {"y": y}), patterns=[ir.Pattern(Opaque, total)])
    np.testing.assert_array_equal(module(np.array([3]), np.array([5])), [20, 21, 22])


def test_a_size_has_one_definition_and_stays_in_its_block():
    def escaping(b, flag, n):
        sizes = []
        control.branch(b, flag, lambda: sizes.append(b.read_size(n)) or [], list)
        return b.sizes(sizes)

    def repeated(b, flag, n):
        b.create(ops.NameSize, defines=(b.as_size(b.read_size(n)),), value=ONE)
        return n

    for build, problem in [(escaping, "is not known here"), (repeated, "is defined twice")]:
        with pytest.raises(ts.VerifyError, match=f"test_extending.py.*{problem}"):
            build_graph(build, flag=([], "bool"), n=([], "int64"))


class Normalize(TensorOp):
    name = "user.normalize"

    def infer(self, x, norm):
        return x

    def compute(self, index, x, norm):
        return x[index] / norm[index[0]]


def test_a_users_division_is_not_done_with_a_reciprocal():
    x = np.full((2, 64), 41, np.float32)
    b = GraphBuilder({"x": tensor_type(x.shape), "squares": tensor_type([2])})
    y = b.emit(Normalize, b.inputs["x"], b.apply("sqrt", b.inputs["squares"]))
    np.testing.assert_array_equal(ts.compile(b.finish("f", {"y": y}))(x, x[:, 0] ** 2), 1)
