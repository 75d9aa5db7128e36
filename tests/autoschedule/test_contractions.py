import numpy as np
import pytest

import tensmith as ts
from support import assert_close, normal, relative_error
from support.guarded import call_guarded
from support.kernels import matmul

LEVELS = ["", "-avx512f", "-avx"]


def check_product(module, rows, depth, columns, dtype=np.float32):
    a, b = ((4 * normal(*shape)).astype(dtype) for shape in [(rows, depth), (depth, columns)])
    want = a.astype(np.float64) @ b
    for at_end in (True, False):
        (got,) = call_guarded(module, [a, b], [want.astype(module.outputs[0].dtype)], at_end)
        assert_close(got, want, 1e-6)


@pytest.mark.parametrize("features", LEVELS)
@pytest.mark.parametrize(
    "sizes",
    [(1, 1, 1), (1, 300, 67), (67, 300, 1), (7, 5, 15), (9, 17, 33), (127, 1025, 193), (0, 3, 4)],
)
def test_constant_sizes_that_no_tile_divides(sizes, features):
    check_product(ts.compile(matmul(*sizes), target=ts.Target(features=features)), *sizes)


@pytest.mark.parametrize("features", LEVELS)
def test_symbolic_sizes_just_under_at_and_over_each_block(features):
    tensors = matmul(ts.dim("m"), ts.dim("k"), ts.dim("n"))
    module = ts.compile(tensors, target=ts.Target(features=features))
    edges = [0, 1, 3, 4, 5, 6, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129]
    for size in edges:
        check_product(module, size, 19, 37)
        check_product(module, 11, 19, size)
    for depth in (0, 1, 511, 512, 513, 1025):
        check_product(module, 11, depth, 37)


@pytest.mark.parametrize("dtype", ["float64", "int32"])
def test_other_types(dtype):
    check_product(ts.compile(matmul(ts.dim("n"), 50, 70, dtype)), 23, 50, 70, dtype)


def test_a_depth_whose_panels_outgrow_the_cache():
    check_product(ts.compile(matmul(30, 40_000, 70)), 30, 40_000, 70)


@pytest.mark.parametrize("features", LEVELS)
def test_the_tile_is_as_wide_as_the_registers(features):
    target = ts.Target(features=features)
    source = ts.compile(matmul(1024, 1024, 1024), target=target).source()
    assert source.count(f"call <{target.vector_bytes // 4} x float> @llvm.fmuladd") >= 8


def test_a_constant_operand_is_packed_when_compiling():
    b = normal(70, 50)
    A, B, k = ts.placeholder((ts.dim("n"), 50)), ts.constant(b), ts.reduce_axis(50)
    C = ts.compute((A.shape[0], 70), lambda i, j: ts.maximum(ts.sum(A[i, k] * B[j, k], k), 0))
    module = ts.compile([A, C])
    a = normal(13, 50)
    assert_close(module(a), np.maximum(a @ b.T, 0))
    assert module.source().count("call void @tensmith_parallel_") == 1


def test_pairwise_distances_get_a_register_tile_too():
    X, Y, k = ts.placeholder((100, 24)), ts.placeholder((90, 24)), ts.reduce_axis(24)
    D = ts.compute((100, 90), lambda i, j: ts.sum(abs(X[i, k] - Y[j, k]), k))
    assert ts.auto_schedule([D])[D].packs
    x, y = normal(100, 24), normal(90, 24)
    assert_close(ts.compile([X, Y, D])(x, y), abs(x[:, None] - y).sum(-1))


@pytest.mark.parametrize("length", [3_000_017, ts.dim("n")])
def test_a_long_sum_is_about_as_accurate_as_numpys(length):
    X, k = ts.placeholder((length,)), ts.reduce_axis(length)
    module = ts.compile([X, ts.compute((), lambda: ts.sum(X[k], k))])
    x = np.full(3_000_017, 0.1, np.float32)
    assert relative_error(module(x), x.sum(dtype=np.float64)) < 5e-7


@pytest.mark.parametrize("target", [ts.Target(), ts.Target(features="-avx512f")])
@pytest.mark.parametrize(("depth", "columns"), [(3, 5), (64, 64), (131, 70)])
def test_a_product_of_bytes_is_exact(target, depth, columns):
    n, k = ts.dim("n"), ts.reduce_axis(depth)
    A, B = ts.placeholder((n, depth), "uint8"), ts.placeholder((depth, columns), "int8")
    C = ts.compute(
        (n, columns), lambda i, j: ts.sum(A[i, k].astype("i4") * B[k, j].astype("i4"), k, "i4")
    )
    module, random = ts.compile([A, B, C], target=target), np.random.default_rng(0)
    for rows in (1, 7, 300):
        a = random.integers(0, 256, (rows, depth), "u1")
        b = random.integers(-128, 128, (depth, columns), "i1")
        want = a.astype("i4") @ b
        np.testing.assert_array_equal(call_guarded(module, [a, b], [want])[0], want)


def test_stages_of_fixed_size_after_a_product_follow_the_schedule_for_one_row():
    A, B, C = matmul(n := ts.dim("n"), 64, 64)
    row = ts.reduce_axis(n)
    highest = ts.compute((64,), lambda j: ts.max(C[row, j], row))
    module = ts.compile([A, B, ts.compute((64,), lambda j: highest[j] + highest[63 - j])])
    for rows in (3, 1):
        a, b = normal(rows, 64) * rows, normal(64, 64)
        want = (a @ b).max(0)
        assert_close(module(a, b), want + want[::-1])
