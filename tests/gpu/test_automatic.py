"""Automatic schedules: their results, their kernels, and what their accesses would cost."""

from collections import Counter
from functools import partial

import ml_dtypes
import numpy as np
import pytest

import tensmith as ts
from support import normal
from support.gpu import ARCHITECTURES, assemble, check_on_gpu, launches_of
from support.kernels import matmul
from support.models import Model, reference_session
from tensmith.autoschedule.gpu import contraction


def softmax(m, x):
    return m.Softmax(x, axis=-1)


def layer_norm(m, x):
    return m.LayerNormalization(x, normal(72), normal(72, seed=1))


def attention(m, q, k, v):
    scores = m.Mul(m.MatMul(q, m.Transpose(k, perm=[0, 2, 1])), np.float32(0.25))
    return m.MatMul(m.Softmax(scores, axis=-1), v)


def convolutions(m, x):
    y = m.Relu(m.Conv(x, normal(16, 3, 3, 3), normal(16), pads=[1] * 4, strides=[2, 2]))
    y = m.Conv(y, normal(24, 8, 3, 3), group=2, dilations=[1, 2], pads=[1, 2, 1, 2])
    return m.MaxPool(m.Conv(y, normal(24, 1, 3, 3), group=24), kernel_shape=[2, 2])


def reduction(name, *axes):
    return lambda m, x: getattr(m, name)(x, np.array(axes), keepdims=0)


# Each has its inputs' shapes, and the most kernels that it may take when they are fixed.
SIZES = {"b": 3, "m": 37, "n": 72, "k": 44, "l": 1100, "h": 13, "x": 270_001}
CASES = {
    "chain": (lambda m, x, y: m.Mul(m.Tanh(m.Add(x, y)), x), ["m n", "n"], 1),
    "transpose": (lambda m, x: m.Transpose(x, perm=[0, 2, 1]), ["b m n"], 1),
    "softmax": (softmax, ["b m n"], 1),
    "long softmax": (softmax, ["b l"], 1),
    "short softmax": (softmax, ["m 5"], 1),
    "softmax of columns": (lambda m, x: m.Softmax(x, axis=0), ["n m"], 4),
    "layer norm": (layer_norm, ["b m 72"], 1),
    "instance norm": (
        lambda m, x: m.InstanceNormalization(x, normal(3), normal(3)),
        ["b 3 h h"],
        2,
    ),
    "row sums": (reduction("ReduceSum", 1), ["m l"], 1),
    "column maxima": (reduction("ReduceMax", 0), ["l n"], 2),
    "channel means": (reduction("ReduceMean", 0, 2), ["b m n"], 1),
    "one long sum": (reduction("ReduceSumSquare", 0), ["x"], 2),
    "argmax": (lambda m, x: m.ArgMax(x, axis=1), ["b l"], 1),
    "matmul": (lambda m, x, y: m.MatMul(x, y), ["m k", "k n"], 1),
    "batched": (lambda m, x, y: m.MatMul(x, m.Transpose(y, perm=[0, 2, 1])), ["b m k", "b n k"], 1),
    "linear": (lambda m, x: m.Relu(m.Gemm(x, normal(72, 44), normal(72), transB=1)), ["m 44"], 1),
    "deep": (lambda m, x: m.MatMul(x, normal(1100, 20)), ["h 1100"], 2),
    "matrix by vector": (lambda m, x, y: m.MatMul(x, y), ["m l", "l"], 1),
    "attention": (attention, ["b m 16"] * 3, 2),
    "convolutions": (convolutions, ["b 3 h h"], 7),
    "cumulative sum": (lambda m, x: m.CumSum(x, np.array(1)), ["b m n"], 2),
}


def model_of(build, shapes, sizes, dtype="float32"):
    m = Model()
    shapes = [
        [int(x) if x.isdigit() else sizes.get(x, x) for x in shape.split()] for shape in shapes
    ]
    return m.finish(build(m, *(m.input(f"x{n}", x, dtype) for n, x in enumerate(shapes))))


def inputs_of(model, sizes):
    shapes = (
        [x.dim_value or sizes[x.dim_param] for x in value.type.tensor_type.shape.dim]
        for value in model.graph.input
    )
    return [normal(*shape, seed=n) for n, shape in enumerate(shapes)]


def case_of(model, sizes):
    inputs = inputs_of(model, sizes)
    return inputs, reference_session(model).run(None, {f"x{n}": x for n, x in enumerate(inputs)})[0]


@pytest.mark.parametrize("name", CASES)
def test_fixed_sizes(gpu, name):
    build, shapes, kernels = CASES[name]
    model = model_of(build, shapes, SIZES)
    module = check_on_gpu(lambda target: ts.compile(model, target=target), [case_of(model, SIZES)])
    assert len(launches_of(module)) <= kernels


@pytest.mark.parametrize("name", CASES)
def test_symbolic_sizes(gpu, name):
    model = model_of(*CASES[name][:2], {})
    least = dict.fromkeys(SIZES, 1) | {"h": 7 if name == "convolutions" else 1}
    cases = [case_of(model, sizes) for sizes in (SIZES | {"b": 2, "x": 70_001}, least)]
    check_on_gpu(lambda target: ts.compile(model, target=target), cases)


def force(monkeypatch, tile):
    monkeypatch.setattr(contraction, "best_tile", lambda *_: tile)


ALL_TILES = [
    *(("float32", tile) for tile in contraction._TILES),
    *(("bfloat16", tile) for tile in contraction._TILES_ON_CORES),
]


def name_of(value):
    return value if isinstance(value, str) else f"{value.rows}x{value.columns}"


@pytest.mark.parametrize(("dtype", "tile"), ALL_TILES, ids=name_of)
def test_every_tile_is_right_past_its_edges(monkeypatch, gpu, dtype, tile):
    force(monkeypatch, tile)
    m, k, n = tile.rows + 1, 200 if dtype == "bfloat16" else 52, tile.columns - 8
    dtype = np.dtype(getattr(ml_dtypes, dtype, dtype))
    a, b = (np.round(2 * normal(*shape)).astype(dtype) for shape in ((m, k), (k, n)))
    expected = (a.astype("float32") @ b.astype("float32")).astype(dtype).astype("float32")
    got = ts.compile(list(matmul(m, k, n, dtype)), target="cuda")(a, b)
    np.testing.assert_array_equal(got.astype("float32"), expected)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize(("dtype", "tile"), ALL_TILES, ids=name_of)
def test_no_tile_spills(monkeypatch, architecture, dtype, tile):
    """With an epilogue, and rows that end anywhere."""
    force(monkeypatch, tile)
    X, W = ts.placeholder((2, ts.dim("m"), 2048), dtype), ts.placeholder((8192, 2048), dtype)
    bias, k = ts.placeholder((8192,), dtype), ts.reduce_axis(2048)
    Y = ts.compute(
        (*X.shape[:2], 8192),
        lambda b, i, j: ts.maximum(ts.sum(X[b, i, k] * W[j, k], k) + bias[j], 0),
    )
    source = ts.compile([X, W, bias, Y], target=f"cuda:{architecture}").source()
    assert [x["stack"] for x in assemble(source, architecture).values()] == [0]
    assert ("mma.sync" in source) == (dtype == "bfloat16")


@pytest.mark.parametrize("dtype", ["float64", "int32", "int8"])
def test_products_of_other_types(gpu, dtype):
    a, b = ((20 * normal(*shape)).astype(dtype) for shape in ((20, 24), (24, 30)))
    A, B, k = ts.placeholder(a.shape, dtype), ts.placeholder(b.shape, dtype), ts.reduce_axis(24)
    C = ts.compute((20, 30), lambda i, j: ts.sum(A[i, k] * B[k, j], k, dtype))
    check_on_gpu(lambda target: ts.compile([A, B, C], target=target), [((a, b), a @ b)], 1e-14)


def test_fast_precision_changes_nothing():
    make = partial(ts.compile, model_of(*CASES["convolutions"][:2], SIZES), target="cuda:sm_90")
    assert make(precision="fast").source() == make().source()


@pytest.mark.parametrize(("precision", "tolerance"), [("bfloat16", 1e-2), ("int8", 4e-2)])
def test_precision(gpu, precision, tolerance):
    model = model_of(*CASES["convolutions"][:2], SIZES)
    make = partial(ts.compile, model, precision=precision)
    module = check_on_gpu(lambda target: make(target=target), [case_of(model, SIZES)], tolerance)
    assert ("mma.sync" in module.source()) == (precision == "bfloat16")


def traffic_of(driver, module, *inputs):
    driver.traffic = Counter()
    module(*inputs)
    return driver.traffic


@pytest.mark.parametrize("name", ["chain", "softmax", "layer norm"])
def test_rows_and_chains_move_each_byte_once_in_whole_vectors(driver, name):
    build, shapes, _ = CASES[name]
    if name == "layer norm":
        build, shapes = lambda m, x: m.LayerNormalization(x, normal(1024), normal(1024)), ["b m n"]
    sizes = {"b": 1, "m": 72, "n": 1024}
    model = model_of(build, shapes, sizes)
    inputs = inputs_of(model, sizes)
    traffic = traffic_of(driver, ts.compile(model, target="cuda"), *inputs)
    # Besides the rows, in and out, each row reads the vectors that all rows share.
    passes = 2 + {"chain": 1, "softmax": 0, "layer norm": 2}[name]
    assert traffic["global bytes moved"] == passes * inputs[0].nbytes
    assert 16 * traffic["global accesses of 16"] == passes * inputs[0].nbytes


@pytest.mark.parametrize("is_turned", [False, True])
@pytest.mark.parametrize(("dtype", "tile"), [ALL_TILES[0], ALL_TILES[5], ALL_TILES[6]], ids=name_of)
def test_large_tiles_keep_clear_of_bank_conflicts(monkeypatch, driver, dtype, tile, is_turned):
    force(monkeypatch, tile)
    dtype, depth = np.dtype(getattr(ml_dtypes, dtype, dtype)), 64
    a, b = np.ones((tile.rows, depth), dtype), np.ones((depth, tile.columns), dtype)
    module = ts.jit(lambda a, b: a @ (b.T if is_turned else b), target="cuda")
    traffic = traffic_of(driver, module, a, b.T.copy() if is_turned else b)
    assert traffic["shared passes"] <= 1.1 * traffic["least shared passes"]
    assert 16 * traffic["global accesses of 16"] >= a.nbytes + b.nbytes
