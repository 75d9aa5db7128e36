"""Quantised models as ONNX Runtime's tools write them, against its own results."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

import tensmith as ts
from support import assert_close, normal
from support.models import Model, check_model, reference_session
from support.narrow import ARM_DOTS, AVX2, X86, run_on_arm

IMAGE = normal(2, 3, 12, 10)
VNNI = ts.Target(X86, "znver4")
QDQ, OPERATORS = quantization.QuantFormat.QDQ, quantization.QuantFormat.QOperator
U8, I8 = quantization.QuantType.QUInt8, quantization.QuantType.QInt8


def network():
    """A residual block, and then two layers."""
    m = Model()
    first = m.Conv(m.input("x", ["n", 3, 12, 10]), normal(18, 3, 3, 3), normal(18), pads=[1] * 4)
    second = m.Conv(m.Relu(first), normal(18, 18, 3, 3) / 9, normal(18), pads=[1] * 4)
    pooled = m.Flatten(m.GlobalAveragePool(m.Relu(m.Add(first, second))))
    hidden = m.Gemm(pooled, normal(40, 18), normal(40), transB=1)
    return typed(m.finish(m.MatMul(hidden, normal(40, 33))))


def typed(model):
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return onnx.shape_inference.infer_shapes(model)


def calibrated(folder, model=None, **options):
    class Reader(quantization.CalibrationDataReader):
        get_next = staticmethod([None, {"x": IMAGE}].pop)

    quantization.quantize_static(model or network(), folder / "model.onnx", Reader(), **options)
    return onnx.load(folder / "model.onnx")


@pytest.mark.parametrize(
    ("form", "activations", "weights", "per_channel"),
    [(QDQ, U8, I8, True), (QDQ, I8, I8, False), (QDQ, U8, U8, False), (OPERATORS, U8, I8, True)],
)
def test_a_calibrated_network(tmp_path, form, activations, weights, per_channel):
    model = calibrated(
        tmp_path,
        quant_format=form,
        activation_type=activations,
        weight_type=weights,
        per_channel=per_channel,
    )
    # One step of one result is about 0.002.
    check_model(model, {"x": IMAGE}, tolerance=5e-3)


def product_types(module):
    return [op.type.dtype.name for op in module.graph().walk() if op.name == "tensor.contract"]


def test_every_product_of_a_qdq_model_is_on_integers(tmp_path):
    model = calibrated(tmp_path, per_channel=True)
    assert product_types(ts.compile(model, target="interpreter")) == ["int32"] * 4


def test_the_dynamic_form(tmp_path):
    quantization.quantize_dynamic(network(), tmp_path / "model.onnx", weight_type=U8)
    check_model(onnx.load(tmp_path / "model.onnx"), {"x": IMAGE}, tolerance=5e-3)


def test_layers_that_differ_only_in_their_scales_share_a_kernel(tmp_path):
    def stack(layers):
        m = Model()
        x = m.input("x", IMAGE.shape)
        for seed in range(layers):
            x = m.MatMul(x, normal(10, 10, seed=seed) * (seed + 1))
        return calibrated(tmp_path, typed(m.finish(x)), activation_type=U8)

    few, many = (check_model(stack(n), {"x": IMAGE}, tolerance=2e-2) for n in (4, 8))
    assert few.source().count("define ") == many.source().count("define ")


def test_a_dynamically_quantised_lstm(tmp_path):
    """ONNX Runtime rounds the states too, so we are nearer to the float model than it is."""
    m, feed = Model(), {"x": normal(5, 2, 20)}
    weights = (normal(2, 64, 20) / 4, normal(2, 64, 16) / 4, normal(2, 128))
    y = m.LSTM(m.input("x", ["s", 2, 20]), *weights, hidden_size=16, direction="bidirectional")
    model, path = typed(m.finish(y)), tmp_path / "model.onnx"
    (exact,) = reference_session(model).run(None, feed)
    for options in ({"per_channel": True}, {"weight_type": U8}):
        quantization.quantize_dynamic(model, path, **options)
        assert "DynamicQuantizeLSTM" in [node.op_type for node in onnx.load(path).graph.node]
        assert_close(ts.compile(path)(**feed), exact, 2e-2)


@pytest.mark.parametrize(("form", "symmetric"), [(QDQ, True), (QDQ, False), (OPERATORS, False)])
def test_weights_and_tables_of_int4_and_uint4(tmp_path, form, symmetric):
    m, feed = Model(21), {"x": np.arange(-7, 7).reshape(2, 7)}
    rows = m.Gather(normal(9, 64), m.input("x", ["n", 7], "int64"))
    quantizer = MatMulNBitsQuantizer(
        typed(m.finish(m.MatMul(rows, normal(64, 33)))),
        block_size=32,
        is_symmetric=symmetric,
        quant_format=form,
        op_types_to_quantize=("MatMul",) if form is QDQ else ("MatMul", "Gather"),
    )
    quantizer.process()
    model, path = quantizer.model.model, tmp_path / "model.onnx"
    assert {onnx.TensorProto.INT4, onnx.TensorProto.UINT4} & {
        x.data_type for x in model.graph.initializer
    }
    want = check_model(model, feed)(**feed)
    onnx.save(model, path, save_as_external_data=True, size_threshold=0)
    np.testing.assert_array_equal(ts.compile(path)(**feed), want)


def test_four_bits_are_widened_in_a_branch_but_never_quantised_to():
    nibbles, branch, m = np.arange(-8, 7).astype(ml_dtypes.int4), Model(21), Model(21)
    m.weights += [onnx.numpy_helper.from_array(nibbles, "nibbles")]
    inner = branch.finish(branch.DequantizeLinear("nibbles", np.float32(0.5))).graph
    y = m.If(m.input("x", [], "bool"), then_branch=inner, else_branch=inner)
    assert_close(ts.compile(m.finish(y))(np.array(True)), np.arange(-8, 7) / 2)
    y = m.QuantizeLinear(m.input("y", [15]), np.ones(15, "f"), "nibbles", axis=0)
    with pytest.raises(ts.UnsupportedError, match="type int4"):
        ts.compile(m.finish(m.DequantizeLinear("nibbles", np.float32(1)), y))


def extreme_product(left, right):
    """Pairs of these products overflow 16 bits."""
    random = np.random.default_rng(0)
    x, w = (
        random.choice([np.iinfo(kind).min, np.iinfo(kind).max], shape).astype(kind)
        for kind, shape in ((left, (9, 70)), (right, (70, 37)))
    )
    m = Model()
    return m.finish(m.MatMulInteger(m.input("x", ["n", 70], left), w)), x, x.astype("i4") @ w


@pytest.mark.parametrize(("left", "right"), [("u1", "i1"), ("i1", "u1")])
def test_avx2_multiplies_in_pairs_and_does_not_saturate(left, right):
    model, x, want = extreme_product(left, right)
    assert "vpdpbusd" in ts.compile(model, target=VNNI).source()
    module = ts.compile(model, target=AVX2)
    assert "pmadd.wd" in module.source()
    if not AVX2.machine.obstacle():
        assert_close(module(x), want)


@pytest.mark.parametrize(
    ("target", "instruction"),
    [(ARM_DOTS, ".usdot"), (ts.Target("aarch64-linux-gnu", "neoverse-n1"), ".sdot")],
)
def test_arm_has_its_own_dot_products(target, instruction, tmp_path):
    model, x, want = extreme_product("u1", "i1")
    module = ts.compile(model, target=target)
    assert instruction in module.source()
    assert_close(run_on_arm(module, [x], tmp_path), want)


@pytest.mark.parametrize("zero", [np.uint8(7), np.int8(-100), np.int8(0)])
def test_quantising_rounds_halves_to_even_and_saturates(zero):
    x = np.float32(
        [*np.arange(-600, 600) / 2, -np.inf, np.inf, -3e7, 3e7, -2e9, 5e9, 4.3e6, -4.3e6]
    )
    m = Model()
    model = m.finish(m.QuantizeLinear(m.input("x", ["n"]), np.float32(1), zero))
    limits = np.iinfo(zero.dtype)
    want = np.clip(np.rint(x) + zero, limits.min, limits.max).astype(zero.dtype)
    np.testing.assert_array_equal(ts.compile(model)(x), want, strict=True)


@pytest.mark.parametrize("x", [normal(3, 5, 37), abs(normal(40)) + 1, -abs(normal(2, 9)), normal()])
def test_dynamic_quantising_is_exact(x):
    m = Model()
    model = m.finish(*m.DynamicQuantizeLinear(m.input("x", x.shape), outputs=3))
    check_model(model, {"x": np.asarray(x)}, tolerance=1e-7)


def test_a_scale_along_the_summed_axis_leaves_the_product_in_floats():
    m, weights = Model(), np.random.default_rng(0).integers(-128, 128, (20, 9), np.int8)
    rows = m.DequantizeLinear(m.input("x", [4, 20], "uint8"), np.float32(0.1), np.uint8(3))
    model = m.finish(m.MatMul(rows, m.DequantizeLinear(weights, abs(normal(20)), axis=0)))
    check_model(model, {"x": np.arange(80, dtype="u1").reshape(4, 20)})


def test_a_difference_that_is_no_byte_leaves_the_product_in_floats():
    m, weights = Model(), bytes_of(24, 9)
    wide = m.Sub(m.Cast(m.input("x", [3, 24], "uint8"), to=onnx.TensorProto.INT32), np.int32(2**30))
    rows = m.Mul(m.Cast(wide, to=onnx.TensorProto.FLOAT), np.float32(1e-9))
    model = m.finish(m.MatMul(rows, m.DequantizeLinear(weights, np.float32(0.2))))
    check_model(model, {"x": bytes_of(3, 24)})


def test_two_inputs_with_zero_points_are_multiplied_as_integers_through_views():
    m = Model()
    x = m.DequantizeLinear(m.input("x", ["n", 7, 24], "int8"), np.float32(0.1), np.int8(3))
    y = m.DequantizeLinear(
        m.input("y", [9, 4, 6], "uint8"), np.float32(0.2), m.input("z", [], "uint8")
    )
    model = m.finish(m.MatMul(x, m.Transpose(m.Reshape(y, np.array([9, 24])))))
    feed = {"x": bytes_of(2, 7, 24).view("i1"), "y": bytes_of(9, 4, 6), "z": np.array(7, "u1")}
    assert product_types(check_model(model, feed)) == ["int32"]


def bytes_of(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


X = ("x", np.float32(0.031), np.uint8(120))
OTHER = (bytes_of(2, 4, 6, 5)[::-1], np.float32(0.017), np.uint8(9))
RESULT = (np.float32(0.043), np.uint8(100))


@pytest.mark.parametrize(
    ("operator", "operands", "attributes"),
    [
        ("QLinearAdd", (*X, *OTHER, *RESULT), {}),
        ("QLinearMul", (*X, *OTHER, *RESULT), {}),
        ("QLinearSigmoid", (*X, np.float32(1 / 256), np.uint8(0)), {}),
        ("QLinearLeakyRelu", (*X, *RESULT), {"alpha": 0.3}),
        ("QLinearAveragePool", (*X, *RESULT), {"kernel_shape": [3, 2], "pads": [1, 0, 1, 0]}),
        ("QLinearGlobalAveragePool", (*X, *RESULT), {"channels_last": 1}),
        ("QLinearSoftmax", (*X, np.float32(1 / 256), np.uint8(0)), {"axis": 2, "opset": 11}),
        ("QLinearConcat", (*RESULT, *X, *OTHER), {"axis": 1}),
        ("QLinearWhere", (bytes_of(6, 5) > 99, *X, *OTHER, *RESULT), {}),
        ("DequantizeLinear", X, {}),
    ],
)
def test_a_qlinear_operator_is_within_a_step(operator, operands, attributes):
    m, feed = Model(), {"x": bytes_of(2, 4, 6, 5)}
    m.input("x", [2, 4, 6, 5], "uint8")
    model = m.finish(getattr(m, operator)(*operands, domain="com.microsoft", **attributes))
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    got, (want,) = ts.compile(model)(**feed), reference_session(model).run(None, feed)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    steps = abs(got.astype(float) - want)
    assert steps.max() <= 1
    assert steps.mean() < 0.02


def four_bit_layer(depth, block, bits, zeros):
    """The model, and the weights that it stands for."""
    columns, blocks, random = 21, -(-depth // block), np.random.default_rng(depth)
    fields = random.integers(0, 2**bits, (columns, blocks, block), np.uint8)
    packed = (fields.reshape(columns, blocks, -1, 8 // bits) << np.arange(0, 8, bits)).sum(-1)
    scales = normal(columns, blocks)
    points = normal(columns, blocks) + 7 if zeros else np.full_like(scales, 2 ** (bits - 1))
    m = Model()
    y = m.MatMulNBits(
        m.input("x", [2, "n", depth]), packed.astype("u1"), scales, *[points] * zeros,
        domain="com.microsoft", K=depth, N=columns, bits=bits, block_size=block, accuracy_level=4,
    )  # fmt: skip
    model = m.finish(y)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model, ((fields - points[..., None]) * scales[..., None]).reshape(columns, -1)[:, :depth]


def whole_numbers(*shape):
    """With 127 in every block, so that quantising them loses nothing."""
    x = np.random.default_rng(0).integers(-127, 128, shape).astype(np.float32)
    x[..., ::16] = 127
    return x


@pytest.mark.parametrize(
    ("depth", "block", "bits", "zeros", "target"),
    [
        (96, 32, 4, False, "cpu"),
        (200, 128, 4, True, "cpu"),
        (40, 16, 2, False, "c"),
        (64, 32, 4, True, AVX2),
        (32, 32, 4, False, "interpreter"),
    ],
)
def test_packed_weights_at_accuracy_level_4(depth, block, bits, zeros, target):
    if target is AVX2 and (obstacle := AVX2.machine.obstacle()):
        pytest.skip(obstacle)
    model, weights = four_bit_layer(depth, block, bits, zeros)
    module = ts.compile(model, target=target)
    for rows in (1, 5):
        x = whole_numbers(2, rows, depth)
        assert_close(module(x), x @ weights.T)
    x = normal(2, 5, depth)
    assert_close(module(x), x @ weights.T, 1e-2)
    assert not module(0 * x).any()


def test_packed_weights_meet_the_dot_products_of_each_processor(tmp_path):
    (model, weights), x = four_bit_layer(64, 32, 4, False), whole_numbers(2, 3, 64)
    assert "vpdpbusd" in ts.compile(model, target=VNNI).source()
    assert "pmadd.ub.sw" in ts.compile(model, target=AVX2).source()
    module = ts.compile(model, target=ARM_DOTS)
    assert ".sdot" in module.source()
    assert_close(run_on_arm(module, [x], tmp_path), x @ weights.T)
