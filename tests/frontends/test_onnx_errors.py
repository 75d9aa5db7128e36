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


@pytest.mark.parametrize("damage", ["delete", "truncate"])
def test_external_data_that_is_missing_or_short(tmp_path, damage):
    onnx.save(linear(), tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    if damage == "delete":
        (tmp_path / "m.data").unlink()
    else:
        (tmp_path / "m.data").write_bytes(b"short")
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
    ],
)
def test_a_node_that_makes_no_sense_is_named(build, cause):
    m = Model()
    with pytest.raises(ts.FormatError, match=f"(?s)node 0: .*{cause}"):
        ts.compile(m.finish(build(m, m.input("x", [2, 3]))))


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


def test_names_from_the_model_stay_text():
    m = Model()
    name = '"}\n; 输入 @main'
    module = ts.compile(m.finish(m.Neg(m.input(name, [name]))))
    np.testing.assert_array_equal(module(**{name: normal(3)}), -normal(3))
