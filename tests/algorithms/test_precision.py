"""Each mode stays within its error, however a contraction is written or compiled."""

import pickle

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import tensmith as ts
from support import assert_close, normal, relative_error
from support.models import Model, check_model, reference_session
from support.narrow import ARM_DOTS, AVX2, ZEN, ZEN_HERE, inner_loop, run_on_arm

# An error under the first figure would mean that the mode had not been applied.
ERRORS = {"bfloat16": (5e-4, 4e-3), "int8": (2e-3, 2e-2)}
narrow = pytest.mark.parametrize("precision", ERRORS)
WEIGHTS, ROWS = normal(50, 21), normal(7, 50)


def check_error(got, want, precision):
    least, most = ERRORS[precision]
    assert got.shape == want.shape
    assert got.dtype == np.float32
    assert least < relative_error(got, want) < most


def layer(weights=WEIGHTS, rows="n"):
    m = Model()
    return m.finish(m.MatMul(m.input("x", [rows, len(weights)]), weights))


def rounded(x):
    return x.astype(ml_dtypes.bfloat16).astype(np.float64)


@narrow
@pytest.mark.parametrize("target", ["cpu", "c", "interpreter", AVX2])
def test_each_back_end(precision, target):
    if target is AVX2 and (obstacle := AVX2.machine.obstacle()):
        pytest.skip(obstacle)
    module = ts.compile(layer(), precision=precision, target=target)
    check_error(module(ROWS), ROWS @ WEIGHTS, precision)
    assert module(ROWS[:0]).shape == (0, 21)


@narrow
def test_each_interface(precision):
    weights, k = ts.constant(WEIGHTS), ts.reduce_axis(50)
    x = ts.placeholder((ts.dim("n"), 50), "float32")
    y = ts.compute((x.shape[0], 21), lambda i, j: ts.sum(weights[k, j] * x[i, k], k))
    session = ts.InferenceSession(layer(), precision=precision)
    for result in (
        ts.compile([x, y], precision=precision)(ROWS),
        ts.compile(ts.compile(layer()).graph(), precision=precision)(ROWS),
        session.run(None, {"x": ROWS})[0],
        ts.compile(layer(rows=1), precision=precision)(ROWS[:1]),
    ):
        check_error(result, (ROWS @ WEIGHTS)[: len(result)], precision)


@narrow
def test_a_numpy_function_whose_factors_are_both_arguments(precision):
    x, y = normal(512, 128), normal(512, 128, seed=1)
    product = ts.jit(precision=precision)(lambda x, y: np.einsum("ik,jk", x, y))
    check_error(product(x, y), x @ y.T, precision)


@narrow
def test_a_saved_module_keeps_its_precision_and_its_graph_has_none(precision, tmp_path):
    module = ts.compile(layer(), precision=precision)
    module.save(tmp_path / "m.tsm")
    for twin in (ts.load(tmp_path / "m.tsm"), pickle.loads(pickle.dumps(module))):
        np.testing.assert_array_equal(twin(ROWS), module(ROWS))
    assert_close(ts.compile(twin.graph())(ROWS), ROWS @ WEIGHTS)


def test_the_cache_tells_the_modes_apart(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSMITH_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TENSMITH_CACHE_MB", "100")
    assert_close(ts.compile(layer())(ROWS), ROWS @ WEIGHTS)
    for precision in ERRORS:
        check_error(ts.compile(layer(), precision=precision)(ROWS), ROWS @ WEIGHTS, precision)


def test_what_is_refused():
    x = ts.placeholder((4,), "float32")
    y = ts.compute((4,), lambda i: x[i] + 1)
    with pytest.raises(ts.ArgumentError, match="takes no schedule"):
        ts.compile([x, y], schedule=ts.Schedule([y]), precision="fast")
    for attempt in (
        lambda: ts.jit(precision="half"),
        lambda: ts.compile([x, y], precision=["int8"]),
    ):
        with pytest.raises(ts.UnsupportedError, match=r"is not one of .*'bfloat16'"):
            attempt()


@narrow
@pytest.mark.parametrize(
    ("filters", "options"),
    [
        ((20, 6, 3, 3), {"pads": [1, 0, 2, 1]}),
        ((20, 3, 5, 3), {"strides": [2, 1], "dilations": [1, 2], "group": 2}),
        ((20, 6, 2, 2), {"strides": [2, 3]}),
    ],
)
def test_a_convolution(precision, filters, options):
    m, feed = Model(), {"x": normal(2, 6, 9, 11) * np.float32([1, 300])[:, None, None, None]}
    model = m.finish(m.Conv(m.input("x", ["n", 6, "h", 11]), normal(*filters), **options))
    got, (want,) = (
        ts.compile(model, precision=precision)(**feed),
        reference_session(model).run(None, feed),
    )
    for image in range(2):
        check_error(got[image], want[image], precision)


def live_product(depth):
    """Both factors are inputs, the second transposed, and the sum has a sibling that reads it."""
    a, b = ts.placeholder((130, depth), "float32"), ts.placeholder((140, depth), "float32")
    k = ts.reduce_axis(depth)
    c = ts.compute((130, 140), lambda i, j: ts.sum(a[i, k] * b[j, k], k))
    return [a, b, *ts.compute(c.shape, lambda i, j: (c[i, j] + 1, c[i, j] * 2))[1:]]


def test_int8_on_factors_that_are_both_inputs():
    a, b = normal(130, 131), normal(140, 131)
    check_error(ts.compile(live_product(131), precision="int8")(a, b), 2 * a @ b.T, "int8")


def test_int8_scales_each_row_and_column_by_itself():
    scales = np.float32([1e-20, 1, 1e20, 0, 1, 1, 1])[:, None]
    x, weights = ROWS * scales, WEIGHTS * np.logspace(-8, 8, 21, dtype="f")
    x[1], x[4, 3], x[5, 9], x[6] = abs(x[1]), np.nan, -np.inf, -abs(x[6])
    got, want = (
        ts.compile(layer(weights), precision="int8")(x),
        x[[0, 1, 2, 6]].astype(float) @ weights,
    )
    sizes = np.outer(
        np.linalg.norm(x[[0, 1, 2, 6]].astype(float), axis=1), np.linalg.norm(weights, axis=0)
    )
    assert (abs(got[[0, 1, 2, 6]] - want) < 0.01 * sizes).all()
    assert (got[3] == 0).all()
    assert not np.isfinite(got[4:6]).any()


def test_other_types_and_other_sums_are_left_alone():
    def untouched(x, y):
        return x.astype(np.float64) @ WEIGHTS, (x * y).sum(1), np.exp(x).sum(0)

    for got, want in zip(
        ts.jit(precision="int8")(untouched)(ROWS, -ROWS), untouched(ROWS, -ROWS), strict=True
    ):
        assert_close(got, want)


def two_layers():
    m = Model()
    hidden = m.Relu(m.MatMul(m.input("x", ["n", 50]), WEIGHTS))
    return m.finish(m.Add(m.MatMul(hidden, normal(21, 21)), hidden))


def two_layers_in_bfloat16(x):
    hidden = np.maximum(rounded(x) @ rounded(WEIGHTS), 0).astype(np.float32)
    return rounded(hidden) @ rounded(normal(21, 21)) + hidden


def test_with_the_instruction_only_the_factors_are_rounded(tmp_path):
    want = two_layers_in_bfloat16(ROWS)
    oracle = ts.Target(ZEN.triple, ZEN.cpu, backend="interpreter")
    assert_close(ts.compile(two_layers(), precision="bfloat16", target=oracle)(ROWS), want)
    module = ts.compile(two_layers(), precision="bfloat16", target=ARM_DOTS)
    assert ".bfdot" in module.source()
    assert_close(run_on_arm(module, [ROWS], tmp_path), want)


@pytest.mark.parametrize(
    ("shape", "build"),
    [
        # The angles of rotary embeddings: bfloat16 cannot count past 256.
        ((1, 1, 20), lambda m, x: m.MatMul(normal(1, 16, 1), x)),
        ((20, 3), lambda m, x: m.MatMul(x, normal(3, 16))),
        ((9, 20), lambda m, x: m.MatMul(normal(9), x)),
        ((1, 2, 5, 5), lambda m, x: m.Conv(x, normal(4, 1, 3, 3), group=2)),
    ],
)
def test_what_stays_in_float32_does_so_with_the_instruction_too(shape, build):
    m, oracle = Model(), ts.Target(ZEN.triple, ZEN.cpu, backend="interpreter")
    model = m.finish(build(m, m.input("x", shape)))
    check_model(model, {"x": normal(*shape)}, precision="bfloat16", target=oracle)


def test_int8_takes_a_row_whose_range_is_more_than_the_largest_float():
    x, weights = ROWS / abs(ROWS).max() * np.float32(3e38), WEIGHTS * np.float32(1e-30)
    check_error(ts.compile(layer(weights), precision="int8")(x), x.astype(float) @ weights, "int8")


def test_the_instruction_takes_inputs_of_any_depth(tmp_path):
    a, b = normal(130, 131), normal(140, 131)
    module = ts.compile(live_product(ts.dim("depth")), precision="bfloat16", target=ARM_DOTS)
    assert_close(run_on_arm(module, [a, b], tmp_path), 2 * rounded(a) @ rounded(b).T)


@pytest.mark.parametrize(
    ("precision", "target", "wanted"),
    [
        ("bfloat16", ZEN, {"vdpbf16ps": 1}),
        ("int8", ZEN, {"vpdpbusd": 1}),
        ("int8", AVX2, {"vpmaddwd": 1, "vpaddd": 1}),
        ("fast", ZEN, {"vfmadd231ps": 2, "vaddps": 2}),
    ],
)
def test_the_inner_loop_is_the_instruction_on_a_tile_in_registers(
    precision, target, wanted, tmp_path
):
    module = ts.compile(layer(normal(384, 384)), precision=precision, target=target)
    lines = inner_loop(module, next(iter(wanted)), tmp_path)
    names = [line.split()[0] for line in lines]
    tile = names.count(next(iter(wanted))) // next(iter(wanted.values()))
    assert tile >= target.vector_registers // 2
    assert {name: names.count(name) / tile for name in wanted} == wanted
    assert not [
        line for line in lines if line.startswith("v") and ("(%rsp)" in line or line.endswith(")"))
    ]
    assert sum(name.startswith("v") for name in names) < (sum(wanted.values()) + 2) * tile


def test_intel_is_quicker_without_its_bfloat16_instruction():
    module = ts.compile(
        layer(), precision="bfloat16", target=ts.Target(ZEN.triple, "sapphirerapids")
    )
    assert "dpbf16ps" not in module.source()


def zen_here():
    if obstacle := ZEN_HERE.machine.obstacle():
        pytest.skip(obstacle)
    return ZEN_HERE


@pytest.mark.parametrize("depth", [96, 97, 200])
def test_pairing_is_as_accurate_as_the_plain_sum_whatever_the_scales(depth):
    x = abs(normal(23, depth)) * np.logspace(-15, 15, 23, dtype="f")[:, None]
    weights = normal(depth, 130) * np.logspace(-9, 9, 130, dtype="f")
    module = ts.compile(layer(weights), precision="fast", target=zen_here())
    got, want = module(x), x.astype(float) @ weights
    sizes = np.outer(
        np.linalg.norm(x.astype(float), axis=1), np.linalg.norm(weights.astype(float), axis=0)
    )
    assert (abs(got - want) < 1e-6 * sizes).all()
    assert not np.array_equal(got, ts.compile(layer(weights), target=ZEN_HERE)(x))
    assert abs(module(0 * x)).max() < 1e-30


def test_pairing_takes_inputs_of_any_depth():
    n = ts.dim("n")
    a, b, k = (
        ts.placeholder((200, n), "float32"),
        ts.placeholder((n, 210), "float32"),
        ts.reduce_axis(n),
    )
    c = ts.compute((200, 210), lambda i, j: ts.sum(a[i, k] * b[k, j], k))
    module = ts.compile([a, b, c], precision="fast", target=zen_here())
    for depth in (0, 1, 2, 49, 1700):
        x, y = normal(200, depth), normal(depth, 210)
        assert_close(module(x, y), x.astype(float) @ y, 2e-6)


def test_pairing_is_only_for_processors_with_idle_adders():
    model, target = layer(normal(200, 130)), ts.Target(ZEN.triple, "sapphirerapids")
    plain, fast = (ts.compile(model, target=target, precision=x) for x in ("float32", "fast"))
    assert plain.source() == fast.source()


@pytest.mark.parametrize(("shape", "filters"), [((2, 64, 27, 30), 70), ((1, 128, 9, 10), 128)])
@pytest.mark.parametrize("pairs", [False, True])
def test_winograd_on_a_model(shape, filters, pairs):
    m, feed = Model(), {"x": normal(*shape)}
    image = m.input("x", ["n", *shape[1:]])
    y = m.Conv(image, normal(filters, shape[1], 3, 3), normal(filters), pads=[1] * 4)
    model, target = m.finish(m.Relu(y)), zen_here() if pairs else "cpu"
    assert "_filtering" in ts.compile(model, precision="fast", target="interpreter").source()
    got = ts.compile(model, precision="fast", target=target)(**feed)
    assert_close(got, reference_session(model).run(None, feed)[0])


def test_winograd_on_a_convolution_that_tests_its_own_borders():
    h, w = ts.dim("h"), ts.dim("w")
    image, weights = ts.placeholder((h, w, 64), "float32"), normal(3, 3, 64, 64)
    taps, (i, j, c) = ts.constant(weights), map(ts.reduce_axis, (3, 3, 64))

    def element(y, x, f):
        inside = (y + i >= 1) & (y + i <= h) & (x + j >= 1) & (x + j <= w)
        pixel = ts.where(inside, image[y + i - 1, x + j - 1, c], 0)
        return ts.sum(pixel * taps[i, j, c, f], [i, j, c])

    tensors = [image, ts.compute((h, w, 64), element)]
    assert "_tiles" in ts.compile(tensors, precision="fast", target="interpreter").source()
    module = ts.compile(tensors, precision="fast")
    for x in (normal(1, 1, 64), normal(9, 14, 64)):
        patches = sliding_window_view(np.pad(x, [(1, 1), (1, 1), (0, 0)]), (3, 3), (0, 1))
        assert_close(module(x), np.einsum("yxcij,ijcf->yxf", patches, weights))
    assert module(normal(0, 5, 64)).shape == (0, 5, 64)


@pytest.mark.parametrize(("channels", "stride"), [(3, 1), (64, 2)])
def test_winograd_is_not_used_where_it_loses(channels, stride):
    m = Model()
    y = m.Conv(
        m.input("x", [1, channels, 20, 20]), normal(32, channels, 3, 3), strides=[stride] * 2
    )
    module = ts.compile(m.finish(y), precision="fast", target="interpreter")
    assert "_filtering" not in module.source()


@narrow
def test_torch_compile(precision):
    import torch

    torch.manual_seed(0)
    net, x = torch.nn.Linear(50, 21).eval(), torch.from_numpy(ROWS)
    options = {"precision": precision, "freeze": True}
    with torch.no_grad():
        got = torch.compile(net, backend="tensmith", options=options)(x)
        check_error(got.numpy(), net(x).numpy(), precision)


@narrow
def test_a_gpu_schedule(precision):
    target = ts.Target(backend="interpreter", gpu="sm_90")
    module = ts.compile(layer(rows=7), precision=precision, target=target)
    check_error(module(ROWS), ROWS @ WEIGHTS, precision)
    assert ".entry" in ts.compile(layer(), precision=precision, target="cuda:sm_90").source()


def test_a_fourier_transform_has_no_weights_to_narrow():
    m, x = Model(), normal(3, 48, 1)
    model = m.finish(m.DFT(m.input("x", x.shape)))
    np.testing.assert_array_equal(ts.compile(model, precision="int8")(x), ts.compile(model)(x))


def test_attention_of_any_length_stays_in_float32():
    m, queries, keys = Model(), normal(2, 3, 128), normal(2, 128, 5)
    model = m.finish(m.MatMul(m.input("q", [2, "m", 128]), m.input("k", [2, 128, "n"])))
    assert_close(ts.compile(model, precision="int8")(queries, keys), queries @ keys)
