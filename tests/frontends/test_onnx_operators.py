"""What ONNX's own cases leave out: symbolic sizes, old opsets, and sizes that need many tiles."""

import numpy as np
import onnx
import pytest

import tensmith as ts
from support import normal
from support.models import Model, check_model

INT_MAX = 2**63 - 1


@pytest.mark.parametrize(
    ("image", "kernel", "attributes"),
    [
        ((1, 3, 33, 31), (20, 3, 7, 7), {"strides": [2, 2], "pads": [3, 3, 3, 3]}),
        ((2, 17, 14, 14), (70, 17, 3, 3), {"pads": [1, 1, 1, 1]}),
        ((1, 130, 7, 7), (33, 130, 3, 3), {"pads": [0, 1, 2, 0]}),
        ((3, 24, 9, 11), (48, 24, 1, 1), {"strides": [2, 2]}),
        ((1, 8, 20, 20), (8, 8, 3, 3), {"dilations": [2, 3]}),
        ((2, 40, 12, 13), (40, 1, 3, 3), {"group": 40, "pads": [1, 1, 1, 1]}),
        ((1, 32, 9, 9), (64, 8, 3, 3), {"group": 4, "auto_pad": "SAME_LOWER", "strides": [2, 2]}),
        ((2, 5, 101), (19, 5, 4), {"strides": [3]}),
        ((1, 4, 5, 6, 7), (18, 4, 2, 3, 2), {"auto_pad": "SAME_UPPER"}),
    ],
)
@pytest.mark.parametrize("symbolic", [False, True])
def test_convolution(image, kernel, attributes, symbolic):
    m = Model()
    x = m.input("x", ["n", image[1], *"dhw"[: len(image) - 2]] if symbolic else image)
    y = m.Conv(x, normal(*kernel), normal(kernel[0]), **attributes)
    check_model(m.finish(m.Relu(y)), {"x": normal(*image)})


@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize("ceil_mode", [0, 1])
def test_pooling_over_symbolic_sizes(operator, ceil_mode):
    m = Model()
    x = m.input("x", ["n", 5, "h", "w"])
    window = {"kernel_shape": [2, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]}
    y = getattr(m, operator)(x, ceil_mode=ceil_mode, **window)
    check_model(m.finish(y), *({"x": normal(2, 5, h, w)} for h, w in [(17, 17), (4, 40), (1, 2)]))


@pytest.mark.parametrize(
    ("left", "right"),
    [((5,), (5,)), ((7,), (7, 40)), ((40, 7), (7,)), ((3, 1, 9, 5), (4, 5, 33)), ((9, 0), (0, 4))],
)
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_matmul_broadcasts_like_numpy(left, right, dtype):
    m = Model()
    model = m.finish(m.MatMul(m.input("a", left, dtype), m.input("b", right, dtype)))
    a, b = ((10 * normal(*shape)).astype(dtype) for shape in (left, right))
    np.testing.assert_allclose(ts.compile(model)(a, b), a @ b, 1e-5, 1e-3, strict=True)


@pytest.mark.parametrize("opset", [11, 13])
def test_softmax_keeps_its_opsets_meaning(opset):
    m = Model(opset)
    model = m.finish(m.Softmax(m.input("x", ["a", "b", "c"]), axis=1))
    check_model(model, {"x": normal(3, 4, 37)}, {"x": 50 * normal(1, 70, 1)})


@pytest.mark.parametrize(
    ("start", "end", "step"),
    [(1, INT_MAX, 1), (-3, -1, 1), (2, 6, 3), (-1, -INT_MAX, -2), (0, 5, -1), (4, 1, -1)],
)
def test_slice_of_a_symbolic_axis(start, end, step):
    m = Model()
    module = ts.compile(m.finish(m.Slice(m.input("x", ["n", 2]), [start], [end], [0], [step])))
    for n in (0, 1, 2, 5, 40):
        x = normal(n, 2)
        np.testing.assert_array_equal(module(x), x[start:end:step], strict=True)


def test_shape_arithmetic_becomes_sizes():
    m = Model()
    x = m.input("x", ["n", "length", 12])
    n, length = (m.Gather(m.Shape(x), [axis]) for axis in (0, 1))
    rows = m.Reshape(x, m.Concat(m.Mul(n, length), m.Div([12], [4]), [-1], axis=0))
    wanted = m.Concat(n, [-1], axis=0)
    filled = m.Where(m.Equal(wanted, [-1]), m.ConstantOfShape([2], value=_one()), wanted)
    positions = m.Expand(m.Range(np.int64(0), m.Squeeze(length), np.int64(1)), filled)
    scale = m.Sqrt(m.Cast(m.ReduceProd(m.Shape(x)), to=1))
    model = m.finish(m.Mul(m.Transpose(rows), scale), positions, m.Shape(rows))
    check_model(model, {"x": normal(2, 5, 12)}, {"x": normal(1, 1, 12)})


def _one():
    return onnx.numpy_helper.from_array(np.array([1]))


def test_gather_counts_from_the_end_and_checks_its_indices():
    m = Model()
    module = ts.compile(m.finish(m.Gather(np.arange(1, 6), m.input("i", ["n"], "int64"))))
    assert module(np.array([-1, -3, 0])).tolist() == [5, 3, 1]
    for bad in (5, -6, 2**40):
        with pytest.raises(ts.BoundsError, match=f"index {bad} is outside axis 0 of 'w0'"):
            module(np.array([0] * 40 + [bad]))
    assert module(np.array([4])).tolist() == [5]


def test_concat_and_split_along_symbolic_axes():
    m = Model()
    joined = m.Concat(m.input("a", ["n", "p"]), m.input("b", ["n", 3]), "a", axis=1)
    halves = m.Split(joined, outputs=2, num_outputs=2, axis=1)
    feeds = ({"a": normal(n, p), "b": normal(n, 3)} for n, p in [(2, 1), (3, 50), (1, 0)])
    check_model(m.finish(*halves), *feeds)


def test_outputs_that_are_inputs_constants_or_repeats_are_copies():
    m = Model()
    x = m.input("x", [3])
    y = m.Neg(x)
    module = ts.compile(m.finish(x, np.arange(40.0), y, m.Identity(y)))
    given = normal(3)
    results = module(given)
    for got, want in zip(results, [given, np.arange(40.0), -given, -given], strict=True):
        np.testing.assert_array_equal(got, want)
    assert not np.shares_memory(results[0], given)


def test_only_the_named_outputs_are_compiled():
    m = Model()
    x = m.input("x", [3])
    wanted = m.Neg(x)
    module = ts.compile(m.finish(m.StringSplit(x), wanted), outputs=[wanted])
    assert [spec.name for spec in module.outputs] == [wanted]
    np.testing.assert_array_equal(module(normal(3)), -normal(3))


def test_pinning_a_named_size_pins_it_everywhere():
    m = Model()
    model = m.finish(m.Add(m.input("a", ["n", 2]), m.input("b", ["n", None])))
    assert [spec.shape for spec in ts.compile(model).inputs] == [("n", 2), ("n", "b.shape[1]")]
    module = ts.compile(model, shapes={"b": (4, 1)})
    assert [spec.shape for spec in (*module.inputs, *module.outputs)] == [(4, 2), (4, 1), (4, 2)]


def test_external_data_and_nodes_out_of_order(tmp_path):
    m = Model()
    weights = normal(40, 40)
    m.Relu(m.MatMul(m.input("x", [2, 40]), weights))
    m.nodes.reverse()
    onnx.save(m.finish(m.nodes[0].output[0]), tmp_path / "m.onnx", save_as_external_data=True)
    x = normal(2, 40)
    np.testing.assert_allclose(
        ts.compile(tmp_path / "m.onnx")(x), np.maximum(x @ weights, 0), atol=1e-4
    )
