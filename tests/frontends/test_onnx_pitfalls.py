"""Kinds of mistake that are easy to make in an importer, each tried on all that it could affect."""

import itertools

import numpy as np
import pytest

import tensmith as ts
from support import normal
from support.models import Model, check_model
from support.nodes import Input, case, fed
from tensmith import ir
from tensmith.graph import TensorDialect

FIVE = np.arange(1, 6, dtype=np.float32)


def compiled(*arguments, **options):
    return ts.compile(case(*arguments, **options).model())


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("operator", ["Gather", "GatherElements", "GatherND"])
def test_reads_count_from_the_end_and_stop_at_it(operator, dtype):
    shape = "n 1" if operator == "GatherND" else "n"
    module = compiled(operator, FIVE, Input(shape, dtype), opset=29)

    def read(*indices):
        return module(np.array(indices, dtype).reshape(-1, *[1] * (operator == "GatherND")))

    assert read(-1, -3, 0).tolist() == [5, 3, 1]
    for bad in (5, -6, np.iinfo(dtype).max, np.iinfo(dtype).min):
        with pytest.raises(ts.BoundsError, match=f"index {bad} is outside axis 0"):
            read(*[0] * 40, bad)


@pytest.mark.parametrize("operator", ["ScatterElements", "ScatterND"])
def test_writes_count_from_the_end_and_stop_at_it(operator):
    shape = (2, 1) if operator == "ScatterND" else (2,)
    module = compiled(operator, "5", fed(np.zeros(shape)), np.float32([8, 9]))
    table = FIVE.copy()
    assert module(table, np.reshape([-1, -5], shape)).tolist() == [9, 2, 3, 4, 8]
    for bad in (5, -6):
        with pytest.raises(ts.BoundsError, match=f"index {bad} "):
            module(table, np.reshape([0, bad], shape))
    np.testing.assert_array_equal(table, FIVE)


@pytest.mark.parametrize(
    "node",
    [
        case("Gather", "5", [5]),
        case("GatherElements", "2 3", fed(np.zeros((3, 3))), axis=1),
        case("Compress", "2", fed([0, 0, 1], "bool")),
        case("ReverseSequence", "3 1", fed([4])),
        case("MaxUnpool", "1 1 1", fed([[[2]]]), kernel_shape=[2]),
        case("MaxUnpool", "1 1 1", fed([[[-1]]]), kernel_shape=[2]),
        case("TensorScatter", "1 4 2", "1 2 2", fed([3]), opset=24),
        case("RoiAlign", "1 1 4 4", np.float32([[0, 0, 2, 2]]), fed([1]), sampling_ratio=1),
        case("NegativeLogLikelihoodLoss", "1 3", fed([3])),
    ],
    ids=str,
)
def test_any_other_index_past_the_end_is_a_bounds_error(node):
    with pytest.raises(ts.BoundsError):
        ts.compile(node.model())(**node.feeds({}))


def test_a_last_window_that_starts_in_the_padding_is_dropped():
    window = {"kernel_shape": [2, 2], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}
    ones = np.ones((1, 1, 17, 17), np.float32)
    result = compiled("AveragePool", "1 1 17 17", **window)(ones)
    np.testing.assert_array_equal(result, ones[..., :9, :9], strict=True)


@pytest.mark.parametrize(
    ("operator", "options", "pooled"),
    [
        ("MaxPool", {}, lambda inside, _: inside.max()),
        ("LpPool", {}, lambda inside, _: np.linalg.norm(inside)),
        ("AveragePool", {}, lambda inside, _: inside.mean()),
        ("AveragePool", {"count_include_pad": 1}, lambda inside, padded: inside.sum() / padded),
    ],
)
@pytest.mark.parametrize(("size", "stride", "pad"), [(2, 2, 1), (3, 2, 0), (2, 3, 1), (4, 3, 2)])
def test_ceil_mode_at_every_length(operator, options, pooled, size, stride, pad):
    window = {"kernel_shape": [size], "strides": [stride], "pads": [pad, pad], "ceil_mode": 1}
    module = compiled(operator, "1 1 n", **window, **options)
    for length in range(size, 19):
        x, end = normal(length), length + pad
        starts = range(-pad, min(length, end - size + stride), stride)
        want = [pooled(x[max(at, 0) : at + size], min(size, end - at)) for at in starts]
        np.testing.assert_allclose(module(x[None, None])[0, 0], want, atol=1e-6)


@pytest.mark.parametrize("step", [1, 3, -1, -2])
def test_slice_from_anywhere_to_anywhere(step):
    module = compiled("Slice", Input("n", "int64"), fed([0]), fed([0]), [0], [step])
    places = [-(2**63), *range(-7, 8), 2**63 - 1]
    for length, start, end in itertools.product([0, 1, 5], places, places):
        x = np.arange(length)
        # Going backwards from before the first element, ONNX takes that one and Python does not.
        want = x[max(start, -length) : end : step]
        np.testing.assert_array_equal(module(x, np.array([start]), np.array([end])), want)


def test_a_slice_that_steps_away_from_its_end_is_empty():
    assert compiled("Slice", "5", [0], [5], [0], [-1])(FIVE).shape == (0,)


def test_float64_convolution_and_bfloat16_products():
    x, kernel = normal(40, dtype=np.float64), normal(3, dtype=np.float64)
    module = compiled("Conv", Input("1 1 40", "float64"), kernel[None, None])
    np.testing.assert_allclose(module(x[None, None])[0, 0], np.correlate(x, kernel), atol=1e-14)
    # Summed in bfloat16, ones would stop at 256.
    ones = np.ones((17, 1024), "bfloat16")
    product = compiled("MatMul", Input("17 1024", "bfloat16"), ones.T)(ones)
    np.testing.assert_array_equal(product, np.full((17, 17), 1024, "bfloat16"), strict=True)


def test_nan_passes_through_wherever_it_stands():
    m = Model()
    x, zero, last = m.input("x", ["n", "n"]), np.float32(0), {"axis": 1, "keepdims": 0}
    names = [
        "Relu",
        "LeakyRelu",
        "Elu",
        "Selu",
        "Sigmoid",
        "HardSigmoid",
        "Softplus",
        "Mish",
        "Sign",
    ]
    each = [getattr(m, name)(x) for name in names]
    each += [m.Clip(x, zero, np.float32(1)), m.Max(zero, x), m.Min(x, zero)]
    each.append(
        m.ScatterElements(m.Abs(x), np.zeros((1, 1), int), zero[None, None], reduction="max")
    )
    rows = [m.ReduceMax(x, [1]), m.ReduceMin(x, [1]), m.TopK(x, [1], outputs=2)[0]]
    rows.append(m.MaxPool(m.Unsqueeze(x, [1]), kernel_shape=[37]))
    module = ts.compile(m.finish(m.ArgMax(x, **last), m.ArgMin(x, **last), *each, *rows))
    is_nan = np.eye(37, dtype=bool)
    largest, smallest, *results = module(np.where(is_nan, np.nan, normal(37, 37)))
    assert largest.tolist() == smallest.tolist() == list(range(37))
    for result in results[: len(each)]:
        np.testing.assert_array_equal(np.isnan(result), is_nan)
    assert all(np.isnan(result).all() for result in results[len(each) :])


def test_unique_counts_nan_once_as_numpy_does():
    x = np.float32([np.nan, 2, -0.0, np.nan, 0, -np.inf, 2])
    results = compiled("Unique", "n", outputs=4)(x)
    for got, want in zip(results, np.unique(x, True, True, True), strict=True):
        np.testing.assert_array_equal(got, want)


def test_an_axis_that_keeps_its_size_at_the_call_does_not_spread_nan():
    x = np.float32([[1, 2], [np.nan, np.nan]])
    result = compiled("Resize", "2 2", None, fed([1, 2], "float32"), mode="linear")
    np.testing.assert_array_equal(result(x, np.float32([1, 2]))[0], [1, 1.25, 1.75, 2])


def test_what_lies_outside_an_image_is_zero_even_beside_infinity():
    grid = np.float32([[[[-9, 0], [np.inf, 0]]]])
    module = compiled("GridSample", "1 1 2 2", grid, mode="nearest")
    assert module(np.full((1, 1, 2, 2), np.inf, np.float32)).ravel().tolist() == [0, 0]


def test_large_values_do_not_overflow_on_the_way():
    m = Model()
    x = m.input("x", [3])
    module = ts.compile(m.finish(m.Softplus(x), m.Mish(x), m.ReduceLogSumExp(x), m.LogSoftmax(x)))
    results = module(np.float32([-200, 200, 1e30]))
    wanted = [0, 200, 1e30], [0, 200, 1e30], [1e30], [-1e30, -1e30, 0]
    for got, want in zip(results, wanted, strict=True):
        np.testing.assert_allclose(got, want, 1e-6, 1e-30)


def test_an_integer_to_a_whole_float_power_is_exact():
    bases, exponents = np.arange(-30, 31)[:, None], np.arange(9)
    module = compiled("Pow", Input("61 1", "int64"), "9")
    np.testing.assert_array_equal(module(bases, exponents.astype(np.float32)), bases**exponents)


def test_quantising_rounds_halves_to_even_and_saturates():
    x = np.float32([0.5, 1.5, 2.5, -0.5, -1.5, 1e9, -np.inf]) * 3
    result = compiled("QuantizeLinear", "7", np.float32(3), np.int8(1))(x)
    assert result.tolist() == [1, 3, 3, 1, -1, 127, -128]


def test_integer_products_are_exact_past_what_a_float_holds():
    x = np.full((3, 2001), 255, np.uint8)
    result = compiled("MatMulInteger", Input("3 2001", "uint8"), x.T)(x)
    assert result.tolist() == [[255 * 255 * 2001] * 3] * 3


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        (case("Reshape", "6", fed([4, -1])), "cannot reshape"),
        (case("Reshape", "6", fed([-1, -1])), "cannot reshape"),
        (case("Expand", "3", fed([2])), "does not broadcast"),
        (case("Tile", "3", fed([-1])), "negative"),
        (case("Pad", "3", fed([-2, -2])), "more than 3"),
        (case("TopK", "3", fed([4]), outputs=2), "cannot take"),
        (case("Split", "3", fed([1, 1]), outputs=2), "add up"),
        (case("Resize", "3", None, fed([-1], "float32")), "negative"),
        (case("Range", fed(0), fed(5), fed(0)), "step"),
        (case("Range", *(fed(x, "float32") for x in (0, 5, 0))), "step"),
        (case("STFT", "1 8 1", fed(0), "4"), "frame_step"),
    ],
    ids=str,
)
def test_sizes_from_data_that_make_no_sense_are_refused_at_the_call(node, cause):
    module = ts.compile(node.model())
    with pytest.raises(ts.ArgumentError, match=cause):
        module(**node.feeds({}))


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        (case("Resize", "2 3", None, np.float32([2])), "as many scales"),
        (case("Resize", "2", None, np.float32([0])), "positive"),
        (case("Resize", "2"), "scales or sizes"),
        (case("Resize", "2", None, np.float32([2]), mode="lanczos"), "mode must be"),
        (case("Pad", "2 3", [1, 1]), "4 pads"),
        (case("Det", "2 3"), "2 and 3"),
        (case("DFT", "1 4 3"), "1 or 2 parts"),
        (case("GridSample", "1 1 2 2", "1 2 2"), "grid"),
        (case("GridSample", "1 1 2 2", "1 2 2 1"), "grid"),
        (case("ConvTranspose", "1 3 4", "3 2 2", group=2), "groups"),
        (case("DepthToSpace", "1 6 2 2", blocksize=2), "reshape"),
        (case("GatherND", "2", np.zeros((1, 2), int)), "axis"),
        (case("TopK", "3", [1, 1], outputs=2), "reshape"),
        (case("Trilu", "3"), "axis"),
    ],
    ids=str,
)
def test_a_node_that_breaks_its_operators_rules_is_named(node, cause):
    with pytest.raises(ts.FormatError, match=f"(?s){node.operator} node 0: .*{cause}"):
        ts.compile(node.model())


def test_a_size_that_a_window_keeps_positive_is_divided_when_compiling():
    m = Model()
    x = m.input("x", [1, 1, "n"])
    pooled = m.MaxPool(x, kernel_shape=[3], strides=[2])
    count = m.Add(m.Div(m.Sub(m.Shape(x, start=2), [3]), [2]), [1])
    feeds = [{"x": normal(1, 1, n)} for n in (3, 4, 9)]
    module = check_model(m.finish(m.Reshape(pooled, count)), *feeds)
    assert "read_sizes" not in ir.to_text(module.graph(), ir.Context(TensorDialect))


def test_a_size_that_may_be_negative_is_divided_towards_zero():
    m = Model()
    quotient = m.Div(m.Sub(m.Shape(m.input("x", ["n"])), [4]), [2])
    check_model(m.finish(quotient), *({"x": normal(n)} for n in (1, 3, 7)))


def test_a_large_determinant_keeps_its_sign_as_it_drops_columns():
    m, x = Model(), normal(3, 101, 101).astype(np.float64)
    module = ts.compile(m.finish(m.Det(m.input("x", x.shape, "float64"))))
    np.testing.assert_allclose(module(x), np.linalg.det(x), 1e-10)


def test_a_float16_softmax_whose_total_is_too_large_for_float16():
    m, x = Model(), np.zeros(2**17, np.float16)
    module = ts.compile(m.finish(m.Softmax(m.input("x", x.shape, "float16"))))
    np.testing.assert_array_equal(module(x), np.float16(2**-17))


def test_an_old_clip_stops_at_the_largest_float32():
    m = Model(10)
    model = m.finish(m.Clip(m.input("x", [3]), min=-1.0))
    got = ts.compile(model)(np.float32([np.inf, -np.inf, 1]))
    assert got.tolist() == [np.finfo(np.float32).max, -1, 1]
