import random
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from xdsl.context import Context
from xdsl.parser import Parser

import tensmith as ts
from support import assert_close, normal
from support.graphs import build_graph
from support.models import Model, reference_session
from tensmith import ir
from tensmith.frontends.onnx import import_model
from tensmith.graph import GraphBuilder, TensorDialect, control, ops, scoping, tensor_type
from tensmith.graph.decompose import reductions, sorting
from tensmith.graph.types import dtype_of, shape_of
from tensmith.limits import DEEPEST_REGION
from tensmith.loops import operators
from tensmith.loops.expr import ONE
from tensmith.loops.polynomial import add
from tensmith.te import reduction

CONTEXT = ir.Context(TensorDialect)


def round_trip(graph):
    """The graph read back from its text, in which xDSL must find the same operations and uses."""
    text = ir.to_text(graph, CONTEXT)
    (theirs,) = Parser(Context(allow_unregistered=True), text).parse_module().ops
    assert [
        (x.op_name.data, [len(list(r.uses)) for r in x.results], x.location is not None)
        for x in theirs.walk()
    ] == [(x.name, [len(r.uses) for r in x.results], True) for x in graph.walk()]
    parsed = ir.parse(text, CONTEXT)
    assert ir.to_text(parsed, CONTEXT) == text
    assert [x.location for x in parsed.walk()] == [x.location for x in graph.walk()]
    return parsed


@pytest.mark.parametrize("name", ["resnet50", "squeezenet"])
def test_xdsl_reads_a_real_model(name):
    """These come with the onnx package, as published but for their weights."""
    model = onnx.load(Path(onnx.__file__).parent / f"backend/test/data/light/light_{name}.onnx")
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    for node in model.graph.node:
        if node.op_type == "Dropout":
            node.CopyFrom(onnx.helper.make_node("Identity", node.input, node.output[:1]))
    products = sum(node.op_type in ("Conv", "Gemm") for node in model.graph.node)
    graph = round_trip(import_model(model))
    assert sum(isinstance(x, ops.Contract) for x in graph.body) == products


def many_operators():
    m = Model()
    image, ids = m.input("image", ["n", 2, "h", "w"]), m.input("ids", ["n", "length"], "int64")
    x = m.Conv(image, normal(4, 2, 3, 3), strides=[2, 2], auto_pad="SAME_UPPER")
    x = m.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2], pads=[1] * 4)
    length = m.Gather(m.Shape(ids), 1)
    positions = m.Cast(m.Range(0, length, 1), to=1)
    words = m.Transpose(m.Gather(normal(9, 4), ids), perm=[0, 2, 1])
    words = m.Add(m.Add(words, positions), m.Slice(normal(8), [0], m.Unsqueeze(length, [0])))
    tail = m.Slice(words, m.Sub([2], m.Shape(ids, start=1)), [99], [2])
    both = m.Concat(m.ReduceMean(x, [2]), m.Unsqueeze(tail, [2]), axis=3)
    return m.finish(m.Softmax(m.Where(m.Less(both, np.float32(-1)), np.float32(-np.inf), both)))


def test_a_model_with_symbolic_sizes_compiles_from_its_text():
    model = many_operators()
    graph = round_trip(import_model(model))
    module, session = ts.compile(graph), reference_session(model)
    for n, h, w, length in [(1, 5, 8, 1), (3, 12, 7, 6)]:
        feed = {"image": normal(n, 2, h, w), "ids": np.arange(n * length).reshape(n, -1) % 9}
        assert_close(module(**feed), session.run(None, feed)[0])
    with pytest.raises(ts.ArgumentError, match="Add node"):
        module(normal(1, 2, 4, 4), np.zeros((1, 9), np.int64))


def test_special_values_and_names_survive():
    special = np.array([np.nan, np.inf, -np.inf, -0.0, 1e-45], np.float32)
    name = '"}>\n\\'
    b = GraphBuilder({name: tensor_type([name])})
    outputs = {f"y{i}": b.apply("mul", b.inputs[name], float(x)) for i, x in enumerate(special)}
    graph = round_trip(b.finish("f", {**outputs, "all": b.constant(special)}))
    *each, whole = ts.compile(graph, target="interpreter")(**{name: np.ones(1, np.float32)})
    assert np.concatenate(each).tobytes() == whole.tobytes() == special.tobytes()


def test_damaged_text_is_read_or_refused_but_never_crashes():
    text = ir.to_text(import_model(many_operators()), CONTEXT)
    pieces = re.findall(r'"[^"]*"|[#!%]?[\w.]+|\s+|.', text)
    words = [number for number, piece in enumerate(pieces) if len(piece) > 1 or piece.isdigit()]
    pick, messages = random.Random(0), []
    for _ in range(300):
        damaged = pieces.copy()
        damaged[pick.choice(words)] = pick.choice([pieces[pick.choice(words)], "-1", "[]", "0.5"])
        try:
            ir.verify(ir.parse("".join(damaged), CONTEXT))
        except ts.FormatError as error:
            messages.append(str(error))
    assert len(messages) > 200
    assert all(re.match(r"line \d+, column \d+: ", message) for message in messages)


def every_operator(b, x, n):
    count = b.as_size(add(b.read_size(n), 1))
    rows, whole = b.iota(count), b.cast(x, "int32")
    square = b.contract(x, [0, 1], x, [2, 1], [0, 2])
    unset = b.create(ops.Existing, subject="s", shape=shape_of(x), dtype=dtype_of(x)).result

    def body(step, y):
        (y,) = control.branch(b, b.apply("lt", step, n), lambda: [y], lambda: [b.concat([y, y], 0)])
        return b.apply("lt", step, 3), [y], [step]

    each = b.constant(normal(2, 1))
    factors = (b.constant(np.ones(*kind)) for kind in [((2, 1, 8), "int8"), ((2, 1, 1), "int32")])
    return [
        b.create(ops.BlockProduct, next(factors), each, each, next(factors), each, each).result,
        b.contract(x, [0, 1], x, [2, 1], [0, 2], ops.Transform),
        b.emit(ops.CumulativeAlong, x, reducer=reduction.SUM, axis=1),
        *control.loop(b, count, None, [x], body),
        b.scatter(unset, [rows], b.gather(x, [rows], 0, "x"), 0, None, "s"),
        b.select(b.apply("lt", x, 0), x, b.constant(normal(3))),
        b.emit(ops.Quotient, x, x, operator=operators.DIV),
        b.emit(ops.IntegerPower, whole, b.emit(ops.Bitcast, x, dtype=dtype_of(whole))),
        b.emit(ops.Diagonal, square, kept=0, dropped=1),
        b.emit(ops.Extend, x, before=(ONE, ONE), after=(ONE, count), mode="edge"),
        b.emit(ops.Windows, x, counts=(ONE,), sizes=(2,), strides=(1,), dilations=(2,)),
        b.insert_slice(b.pad(x, (ONE, ONE), (ONE, ONE), np.nan), x, shape_of(x), [-1, -1]),
        b.reshape(b.emit(ops.Entropy), [1]),
        b.emit(ops.TruePositions, b.apply("lt", rows, 1), count=ONE),
        *sorting.sort(b, x, 0, descending=True, count=count),
        reductions.search(b, reduction.ARGMIN, x, 1),
        reductions.reduce(b, reduction.PROD, reductions.cumulative(b, reduction.MAX, x, 1), [0]),
    ]


def test_every_operator_has_a_text_form():
    graph = build_graph(every_operator, x=(["rows", 3], "float32"), n=([], "int64"))
    parsed = round_trip(graph)
    assert {type(x) for x in parsed.walk()} == set(TensorDialect.operations)
    for ours, read in zip(graph.walk(), parsed.walk(), strict=True):
        assert [x.type for x in ours.results] == [x.type for x in read.results]
        assert isinstance(ours, ops.Stored) or ours.attribute_key == read.attribute_key


def nested_branches(depth):
    b = GraphBuilder({"x": tensor_type([2]), "c": tensor_type([], "bool")})
    x, c = b.inputs.values()

    def inside(levels):
        if not levels:
            return [b.apply("neg", x)]
        return control.branch(b, c, lambda: inside(levels - 1), lambda: [x])

    return b.finish("f", {"y": inside(depth)[0]})


def test_the_depth_of_regions(monkeypatch):
    deepest = ir.parse(ir.to_text(nested_branches(DEEPEST_REGION), CONTEXT), CONTEXT)
    assert_close(ts.compile(deepest)(normal(2), True), -normal(2))
    with pytest.raises(ts.VerifyError, match="regions nest more than 64 deep"):
        nested_branches(DEEPEST_REGION + 1)
    with monkeypatch.context() as patch:
        patch.setattr(scoping, "DEEPEST_REGION", 99)
        text = ir.to_text(nested_branches(DEEPEST_REGION + 1), CONTEXT)
    with pytest.raises(ts.FormatError, match="regions nest more than 64 deep"):
        ir.parse(text, CONTEXT)


@pytest.mark.parametrize(
    ("first", "following", "cause"),
    [
        ("[1]", "[#last, #last]", "is a list, so it cannot stand inside"),
        ('#tensor.dim<"n">', "#tensor.polynomial<[1, #last, #last]>", "more than 4,096 parts"),
        ('#tensor.dim<"n">', "#tensor.polynomial<[1, #last, #last], [1]>", "more than 4,096 parts"),
        ("#tensor.const<2>", "#tensor.polynomial<[1, #last, #last]>", "an index is too large"),
        ('#tensor.dim<"n">', '#tensor.apply<"min", #last, "m">', "nests more than 64 deep"),
    ],
)
def test_aliases_that_each_build_on_the_last(first, following, cause):
    lines = [f"#a{n + 1} = {following.replace('last', f'a{n}')}" for n in range(100)]
    with pytest.raises(ts.FormatError, match=cause):
        ir.parse("\n".join([f"#a0 = {first}", *lines]), CONTEXT)


@pytest.mark.parametrize("kind", [ops.Reduce, ops.CumulativeAlong])
def test_only_a_search_takes_argmax(kind):
    b = GraphBuilder({"x": tensor_type([3])})
    place = {"axes": (0,)} if kind is ops.Reduce else {"axis": 0}
    with pytest.raises(ts.VerifyError, match="a search takes argmax"):
        b.emit(kind, b.inputs["x"], reducer=reduction.ARGMAX, **place)


def test_a_graph_with_no_name_is_called():
    b = GraphBuilder({"x": tensor_type([2])})
    assert_close(ts.compile(b.finish("", {"y": b.inputs["x"]}))(normal(2)), normal(2))


def test_a_requirement_names_one_of_our_errors():
    with pytest.raises(ts.FormatError, match="'frame' is not one of"):
        ir.parse('#a = #tensor.requirement<#tensor.const<true, "bool">, "frame", "">', CONTEXT)
