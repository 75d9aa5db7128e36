import numpy as np
import onnx
import pytest

import tensmith as ts
from support import normal
from support.models import Model


def linear():
    m = Model()
    return m.finish(m.MatMul(m.input("x", ["n", 40]), normal(40, 40)))


def test_a_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError):
        ts.compile(tmp_path / "absent.onnx")


@pytest.mark.parametrize("name", ["model.onnx", "model.json"])
@pytest.mark.parametrize(
    "content",
    [b"", b"hello, world\n", b"PK\x03\x04" + bytes(99), linear().SerializeToString()[:999]],
)
def test_a_file_that_is_not_onnx(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ts.FormatError, match=f"{name} is not an ONNX model"):
        ts.compile(str(tmp_path / name))


@pytest.mark.parametrize("damage", ["delete", "truncate", "link to itself"])
def test_external_data_that_is_missing_or_short(tmp_path, damage):
    onnx.save(linear(), tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    (tmp_path / "m.data").unlink()
    if damage == "truncate":
        (tmp_path / "m.data").write_bytes(b"short")
    elif damage == "link to itself":
        (tmp_path / "m.data").symlink_to("m.data")
    with pytest.raises(ts.FormatError, match="external data"):
        ts.compile(tmp_path / "m.onnx")


def test_all_that_is_unsupported_is_listed_at_once():
    m = Model()
    x = m.input("x", [2, 2])
    chain = m.Frobnicate(m.Relu(m.StringSplit(x, name="first")), domain="com.example")
    model = m.finish(chain, m.Identity(m.input("words", [2], object)))
    with pytest.raises(ts.UnsupportedError) as caught:
        ts.compile(model)
    for part in ("StringSplit node 'first'", "com.example.Frobnicate", "type string"):
        assert part in str(caught.value)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda m, x: m.Add(x, normal(5)), "sizes 3 and 5"),
        (lambda m, x: m.Add(x, np.arange(3)), "one type"),
        (lambda m, x: m.Add(x), "input size"),
        (lambda m, x: m.Add(x, "ghost"), "nothing defines 'ghost'"),
        (lambda m, x: m.Add(x, "Add0_0"), "nothing defines 'Add0_0'"),
        (lambda m, x: m.MatMul(x, normal(4, 2)), "sizes 3 and 4"),
        (lambda m, x: m.Reshape(x, [4, -1]), "cannot reshape"),
        (lambda m, x: m.Reshape(x, [-1, -1]), "negative"),
        (lambda m, x: m.Softmax(x, axis=2), "axis 2"),
        (lambda m, x: m.Transpose(x, perm=[0, 0]), "permute"),
        (lambda m, x: m.Conv(x, normal(2, 3, 1, 1)), "kernel"),
        (lambda m, x: m.Slice(x, [0], [1], [0], [0]), "step"),
        (lambda m, x: m.Cast(x, to=999), "element type"),
        (lambda m, x: m.Sigmoid(m.Cast(x, to=6)), "input 0 must be floats, and is int32"),
        (lambda m, x: m.Relu(m.SequenceConstruct(x)), "input 0 must be .* and is a sequence"),
        (lambda m, x: m.ReduceMax(x, keepdims=2), "keepdims must be 0 or 1"),
        (lambda m, x: m.Constant(value="text"), "value needs tensor, not string"),
        (lambda m, x: m.Gelu(x, approximate=""), "approximate must be one of"),
        (lambda m, x: m.BitCast(x), "'to' is missing"),
        (lambda m, x: m.SequenceAt(m.SequenceConstruct(x), [0, 0]), "cannot reshape"),
        (lambda m, x: m.QuickGelu(x, domain="com.microsoft", alpha=[1]), "needs float, not ints"),
        (lambda m, x: m.Gelu(x, x, domain="com.microsoft"), "at most 1 inputs"),
        (lambda m, x: m.GroupNorm(x, x, x, domain="com.microsoft", node=1), "groups"),
    ],
)
def test_a_node_that_makes_no_sense_is_named(build, cause):
    m = Model()
    with pytest.raises(ts.FormatError, match=f"(?s)node [01]: .*{cause}"):
        ts.compile(m.finish(build(m, m.input("x", [2, 3]))))


def sparse(model, places):
    parts = map(onnx.numpy_helper.from_array, (normal(2), np.array(places)), ("w0", ""))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [40, 40]))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda m: m.graph.node.append(m.graph.node[0]), "'MatMul0_0' is defined more than once"),
        (lambda m: m.graph.input.append(m.graph.input[0]), "'x' is defined more than once"),
        (lambda m: m.graph.node[0].output.append("w0"), "'w0' is defined more than once"),
        (lambda m: m.graph.initializer[0].dims.__setitem__(0, -1), "negative size"),
        (lambda m: m.graph.initializer[0].dims.append(2), "'w0' is damaged"),
        (lambda m: setattr(m.graph.output[0].type.tensor_type, "elem_type", 99), "99 is not"),
        (lambda m: m.graph.node[0].attribute.extend([onnx.AttributeProto()] * 2), "two attributes"),
        (lambda m: sparse(m, [3, -1]), "its indices do not fit"),
        (lambda m: sparse(m, [[3, 1], [40, 0]]), "its indices do not fit"),
        (lambda m: sparse(m, [3]), "its indices do not fit"),
    ],
)
def test_a_model_that_contradicts_itself(change, cause):
    change(model := linear())
    with pytest.raises(ts.FormatError, match=cause):
        ts.compile(model)


@pytest.mark.parametrize("name", [b"Softmax", b"image", b"rows", b"axis"])
def test_a_name_that_is_not_text(name):
    m = Model()
    m.Softmax(m.input("image", ["rows"]), axis=0)
    m.nodes[0].output[0] = "y"
    with pytest.raises(ts.FormatError, match="is not UTF-8 text"):
        ts.compile(m.finish("y").SerializeToString().replace(name, b"\xff" + name[1:]))


def test_a_factor_that_is_not_finite():
    m = Model()
    with pytest.raises(ts.UnsupportedError, match="Celu with alpha = -inf"):
        ts.compile(m.finish(m.Celu(m.input("x", [3]), alpha=-np.inf)))


def test_any_byte_but_0_is_true():
    m = Model()
    model = m.finish(m.Cast(m.And(m.input("x", [40], "bool"), np.ones(40, bool)), to=6))
    model.graph.initializer[0].raw_data = bytes(range(40))
    assert ts.compile(model)(np.ones(40, bool)).tolist() == [0] + [1] * 39


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"shapes": {"y": (1, 40)}}, ts.ArgumentError, "the inputs are"),
        ({"shapes": {"x": (1, 41)}}, ts.ArgumentError, r"\[n, 40\], got \(1, 41\)"),
        ({"shapes": {"x": (-1, 40)}}, ts.ArgumentError, "got"),
        ({"shapes": {"x": (1.5, 40)}}, ts.ArgumentError, "whole numbers"),
        ({"outputs": ["z"]}, ts.ArgumentError, "outputs="),
        ({"threads": 0}, ts.ArgumentError, "threads"),
        ({"target": "abacus"}, ts.UnsupportedError, "abacus"),
        ({"precision": "int3"}, ts.UnsupportedError, "int3"),
    ],
)
def test_bad_options(options, error, cause):
    with pytest.raises(error, match=cause):
        ts.compile(linear(), **options)


def test_sizes_that_the_graph_cannot_take_are_refused_at_the_call():
    m = Model()
    x = m.input("x", ["length"])
    table = m.Slice(normal(8), [0], m.Shape(x))
    module = ts.compile(m.finish(m.Add(x, table, name="positions")))
    with pytest.raises(ts.ArgumentError, match=r"Add node 'positions'.*\(length = 9\)"):
        module(normal(9))
    np.testing.assert_array_equal(module(normal(8)), 2 * normal(8))


def test_a_size_from_data_is_called_so():
    m = Model()
    module = ts.compile(m.finish(m.Reshape(m.input("x", [6]), m.input("shape", [2], "int64"))))
    with pytest.raises(ts.ArgumentError, match=r"reshape \[6\] to \[<from data>, <from data>\]"):
        module(normal(6), np.array([5, 1]))


def test_names_from_the_model_stay_text():
    m = Model()
    name = '"}\n; 输入 @main'
    module = ts.compile(m.finish(m.Neg(m.input(name, [name]))))
    np.testing.assert_array_equal(module(**{name: normal(3)}), -normal(3))
