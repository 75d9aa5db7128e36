"""Schedules as people write them by hand. Each must be accepted, and give NumPy's answer."""

import ctypes
import itertools
import subprocess
import sys

import numpy as np
import pytest

import tensmith as ts
from support import normal
from support.kernels import matmul
from support.schedules import check_kernel, loops_of, scratch_of

either_size = pytest.mark.parametrize("symbolic", [False, True], ids=["constant", "symbolic"])


def sizes(symbolic, *numbers):
    return [ts.dim(name) if symbolic else n for name, n in zip("mnp", numbers, strict=False)]


@either_size
@pytest.mark.parametrize("shape", [(9, 6, 19), (64, 32, 1024)])
def test_a_blocked_matmul_with_packed_weights_and_a_write_cache(symbolic, shape):
    A, B, C = matmul(*sizes(symbolic, *shape))
    s = ts.Schedule([C])
    packed = s[B].cache_read("global", [C], lambda k, j: (j // 16, k, j % 16))
    tile = s[C].cache_write("local")
    io, jo, _, ji = s[C].tile(*s[C].axes, 4, 16)
    s[tile].compute_at(C, jo)
    i, j = s[tile].axes
    ko, ki = s[tile].split(*s[tile].reduce_axes, 4)
    s[tile].reorder(ko, i, ki, j)
    s[tile].unroll(ki)
    s[tile].unroll(i)
    s[tile].vectorize(j)
    s[C].vectorize(ji)
    s[C].parallel(s[C].fuse(io, jo))
    s[packed].parallel(s[packed].axes[0])
    s[packed].vectorize(s[packed].axes[1], 16)
    a, b = normal(*shape[:2]), normal(*shape[1:])
    targets = ["cpu"] if shape[0] > 9 else ["interpreter", "cpu"]
    module = check_kernel([A, B, C], [a, b], a @ b, s, targets)
    assert "<16 x float> @llvm.fmuladd" in module.source()
    assert scratch_of(ts.lower(s, [A, B, C]))["C_write_cache"] == [4, 16]


@either_size
def test_a_matmul_for_a_grid_with_shared_tiles_and_registers(symbolic):
    A, B, C = matmul(*sizes(symbolic, 11, 10, 13))
    s = ts.Schedule([C])
    shared = [s[X].cache_read("shared", [C]) for X in (A, B)]
    registers = [s[X].cache_read("local", [C]) for X in shared]
    total = s[C].cache_write("local")
    by, bx, i, j = s[C].tile(*s[C].axes, 8, 8)
    ty, tx, _, _ = s[C].tile(i, j, 2, 2)
    grid = {by: "blockIdx.y", bx: "blockIdx.x", ty: "threadIdx.y", tx: "threadIdx.x"}
    for axis, to in grid.items():
        s[C].bind(axis, to)
    s[total].compute_at(C, tx)
    ko, ki = s[total].split(*s[total].reduce_axes, 4)
    s[total].reorder(ko, ki, *s[total].axes)
    for cache in shared:
        s[cache].compute_at(total, ko)
        s[cache].bind(s[cache].split(s[cache].fuse(*s[cache].axes), 4)[1], "threadIdx.x")
    for cache in registers:
        s[cache].compute_at(total, ki)
    a, b = normal(11, 10), normal(10, 13)
    module = check_kernel([A, B, C], [a, b], a @ b, s)
    text = str(ts.lower(s, [A, B, C]))
    assert "blockIdx.y for" in text
    assert "shared A_read_cache: float32[8, 4]" in text
    assert "local A_read_cache_read_cache: float32[2, 1]" in text
    assert "call void @tensmith_parallel_" in module.source()


@either_size
@pytest.mark.parametrize("place", ["tile", "fused tile"])
def test_an_epilogue_inside_its_producers_tile(symbolic, place):
    A, B, C = matmul(*sizes(symbolic, 9, 5, 19))
    D = ts.compute(C.shape, lambda i, j: ts.maximum(C[i, j], 0), name="D")
    s = ts.Schedule([D])
    io, jo, ii, ji = s[C].tile(*s[C].axes, 4, 8)
    s[C].reorder(*s[C].reduce_axes, ii, ji)
    s[C].vectorize(ji)
    s[D].reverse_compute_at(C, jo)
    s[D].vectorize(s[D].axes[1])
    s[C].parallel(io if place == "tile" else s[C].fuse(io, jo))
    a, b = normal(9, 5), normal(5, 19)
    check_kernel([A, B, D], [a, b], np.maximum(a @ b, 0), s)
    assert scratch_of(ts.lower(s, [A, B, D]))["C"] == [4, 8]


def counted_blur(rows, columns):
    """A separable blur whose first stage counts the elements that it computes."""
    calls = []
    callback = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)(lambda x: calls.append(x) or x)
    count = ts.external(callback, "float32", ["float32"])
    X = ts.placeholder((rows + 2, columns + 2), name="X")
    P = ts.compute(X.shape, lambda y, x: count(X[y, x]), name="P")
    Y = ts.compute(
        (rows, columns), lambda y, x: P[y, x] + P[y + 1, x + 2] + P[y + 2, x + 1], name="Y"
    )
    return X, P, Y, calls


def recompute(s, P, Y, y, x):
    s[P].compute_at(Y, y)


def slide_rows(s, P, Y, y, x):
    s[P].store_root()
    s[P].compute_at(Y, y)
    s[P].vectorize(s[P].axes[1], 4)


def slide_both_ways(s, P, Y, y, x):
    s[P].compute_at(Y, x)
    s[P].store_root()


def slide_along_rows(s, P, Y, y, x):
    s[P].compute_at(Y, x)
    s[P].store_at(Y, y)


def slide_in_strips(s, P, Y, y, x):
    strips, y = s[Y].split(y, 8)
    s[Y].parallel(strips)
    s[Y].vectorize(x, 4)
    s[P].store_at(Y, strips)
    s[P].compute_at(Y, y)


def slide_through_split_rows(s, P, Y, y, x):
    s[P].compute_at(Y, s[Y].split(y, 8)[1])
    s[P].store_root()


def slide_vectors(s, P, Y, y, x):
    s[P].compute_at(Y, s[Y].vectorize(x, 4))
    s[P].store_root()


def tiles(s, P, Y, y, x):
    s[P].compute_at(Y, s[Y].tile(y, x, 8, 5)[1])


@either_size
@pytest.mark.parametrize(
    ("recipe", "work", "rows_kept"),
    [
        (recompute, 20 * 3 * 12, 3),
        (slide_rows, 22 * 12, 4),
        (slide_both_ways, 22 * 12, 4),
        (slide_along_rows, 20 * 3 * 12, 3),
        (slide_in_strips, (10 + 10 + 6) * 12, 4),
        (slide_through_split_rows, 22 * 12, 4),
        (slide_vectors, 22 * 12, 4),
        (tiles, (10 + 10 + 6) * (7 + 7), 10),
    ],
)
def test_where_a_producer_is_stored_decides_how_much_it_computes(symbolic, recipe, work, rows_kept):
    X, P, Y, calls = counted_blur(*sizes(symbolic, 20, 10))
    s = ts.Schedule([Y])
    recipe(s, P, Y, *s[Y].axes)
    x = normal(22, 12)
    module = check_kernel([X, Y], [x], x[:-2, :-2] + x[1:-1, 2:] + x[2:, 1:-1], s)
    calls.clear()
    module(x)
    assert len(calls) == work
    assert scratch_of(ts.lower(s, [X, Y]))["P"][0] == rows_kept


@either_size
def test_a_chain_of_stencils_slides_at_every_level(symbolic):
    X, P, Y, calls = counted_blur(*sizes(symbolic, 20, 10))
    Z = ts.compute((Y.shape[0] - 1, Y.shape[1]), lambda y, x: Y[y, x] - Y[y + 1, x], name="Z")
    s = ts.Schedule([Z])
    for producer in (P, Y):
        s[producer].compute_at(Z, s[Z].axes[0])
        s[producer].store_root()
    x = normal(22, 12)
    y = x[:-2, :-2] + x[1:-1, 2:] + x[2:, 1:-1]
    module = check_kernel([X, Z], [x], y[:-1] - y[1:], s)
    calls.clear()
    module(x)
    assert len(calls) == x.size


@either_size
def test_a_long_sum_in_threads_and_vectors(symbolic):
    X = ts.placeholder(sizes(symbolic, 300_001), "int32")
    k = ts.reduce_axis(X.shape[0])
    total = ts.compute((), lambda: ts.sum(X[k], k), name="total")
    s = ts.Schedule([total])
    pieces, _ = s[total].split(*s[total].reduce_axes, 4096)
    partial = s[total].rfactor(pieces)
    s[partial].parallel(s[partial].axes[0])
    s[partial].vectorize(*s[partial].reduce_axes, 16)
    x = np.random.default_rng(0).integers(-(2**31), 2**31, 300_001, np.int32)
    check_kernel([X, total], [x], x.sum(), s, ["cpu"])
    assert loops_of(ts.lower(s, [X, total]))[0] == ("parallel", "k_outer")


@either_size
def test_row_sums_factored_across_a_blocks_threads(symbolic):
    X = ts.placeholder(sizes(symbolic, 5, 37))
    k = ts.reduce_axis(X.shape[1])
    Y = ts.compute(X.shape[:1], lambda i: ts.sum(X[i, k], k), name="Y")
    s = ts.Schedule([Y])
    partial = s[Y].rfactor(s[Y].split(*s[Y].reduce_axes, 16)[1])
    s[Y].bind(s[Y].axes[0], "blockIdx.x")
    s[partial].compute_at(Y, s[Y].axes[0])
    s[partial].bind(s[partial].axes[0], "threadIdx.x")
    check_kernel([X, Y], [normal(5, 37)], normal(5, 37).sum(1), s)


@either_size
def test_softmax_with_every_stage_in_the_row_loop(symbolic):
    X = ts.placeholder(sizes(symbolic, 3, 21))
    k = ts.reduce_axis(X.shape[1])
    top = ts.compute(X.shape[:1], lambda i: ts.max(X[i, k], k))
    E = ts.compute(X.shape, lambda i, j: ts.exp(X[i, j] - top[i]))
    total = ts.compute(X.shape[:1], lambda i: ts.sum(E[i, k], k))
    Y = ts.compute(X.shape, lambda i, j: E[i, j] / total[i])
    s = ts.Schedule([Y])
    for stage in (top, E, total, Y):
        s[stage].vectorize(s[stage].loops[-1], 8)
    for stage in (top, E, total):
        s[stage].compute_at(Y, s[Y].axes[0])
    s[Y].parallel(s[Y].axes[0])
    e = np.exp(normal(3, 21))
    check_kernel([X, Y], [normal(3, 21)], e / e.sum(1, keepdims=True), s)


@either_size
def test_two_outputs_share_one_loop(symbolic):
    X = ts.placeholder(sizes(symbolic, 5, 7))
    k = ts.reduce_axis(X.shape[1])
    Y = ts.compute(X.shape, lambda i, j: X[i, j] * 2)
    Z = ts.compute(X.shape[:1], lambda i: ts.max(X[i, k], k))
    s = ts.Schedule([Y, Z])
    s[Z].compute_with(Y, s[Y].axes[0])
    x = normal(5, 7)
    check_kernel([X, Y, Z], [x], (x * 2, x.max(1)), s)
    assert [name for _, name in loops_of(ts.lower(s, [X, Y, Z]))] == ["i", "j", "k"]


@either_size
def test_a_transpose_in_registers(symbolic):
    X = ts.placeholder(sizes(symbolic, 19, 13))
    Y = ts.compute(X.shape[::-1], lambda i, j: X[j, i])
    s = ts.Schedule([Y])
    _, jo, ii, ji = s[Y].tile(*s[Y].axes, 8, 8)
    s[Y].vectorize(ii)
    s[Y].vectorize(ji)
    s[Y].partition(jo)
    source = check_kernel([X, Y], [normal(19, 13)], normal(19, 13).T, s).source()
    assert "<i32 0, i32 8, i32 2, i32 10," in source
    assert "gather" not in source


@either_size
@pytest.mark.parametrize("features", ["", "-avx512f", "-avx"])
def test_tensorize_gives_the_exact_sum_with_or_without_the_instruction(symbolic, features):
    m, depth, n = sizes(symbolic, 3, 10, 21)
    A, B = ts.placeholder((m, depth), "uint8"), ts.placeholder((depth, n), "int8")
    k = ts.reduce_axis(depth)
    C = ts.compute(
        (m, n), lambda i, j: ts.sum(A[i, k].astype("int32") * B[k, j].astype("int32"), k, "int32")
    )
    s = ts.Schedule([C])
    s[C].tensorize(s[C].split(*s[C].reduce_axes, 4)[1], ts.intrinsics.dot_u8_i8)
    s[C].vectorize(s[C].axes[1], 16)
    random, target = np.random.default_rng(0), ts.Target(features=features)
    a, b = random.integers(200, 256, (3, 10), np.uint8), random.integers(-128, 128, (10, 21), "i1")
    module = check_kernel([A, B, C], [a, b], a.astype("int32") @ b, s, ["interpreter", target])
    assert ("vpdpbusd" in module.source()) == target.has("avx512vnni")


@pytest.mark.parametrize("rows", [0, 1, 2, 9])
def test_each_specialisation_serves_its_own_sizes(rows):
    A, B, C = matmul(ts.dim("m"), 6, 16)
    s = ts.Schedule([C])
    i, j = s[C].axes
    s[C].specialize(ts.dim("m") == 1).vectorize(j)
    s[C].specialize(ts.dim("m") < 4).unroll(*s[C].reduce_axes)
    s[C].parallel(i)
    check_kernel([A, B, C], [normal(rows, 6), normal(6, 16)], normal(rows, 6) @ normal(6, 16), s)
    kinds = [kind for kind, _ in loops_of(ts.lower(s, [A, B, C])) if kind != "serial"]
    assert list(dict.fromkeys(kinds)) == ["vectorized", "unrolled", "parallel"]


@pytest.mark.parametrize("last", ["cache_read", "cache_write", "rfactor"])
def test_caches_and_factors_may_follow_a_prefetch_and_a_specialisation(last):
    A, B, C = matmul(ts.dim("m"), 6, 16)
    s = ts.Schedule([C])
    (k,) = s[C].reduce_axes
    s[C].prefetch(B, k, 2)
    one_row = s[C].specialize(ts.dim("m") == 1)
    one_row.unroll(k)
    one_row.vectorize(s[C].axes[1])
    if last == "cache_read":
        s[A].cache_read("local", [C])
    else:
        getattr(s[C], last)(k if last == "rfactor" else "local")
    text = str(ts.lower(s, [A, B, C]))
    assert "vectorized for (j" in text
    assert ("unrolled for (k" in text) == ("prefetch(B" in text) == (last != "rfactor")
    for a in (normal(1, 6), normal(3, 6)):
        check_kernel([A, B, C], [a, normal(6, 16)], a @ normal(6, 16), s)


def test_partition_leaves_an_interior_without_tests():
    X = ts.placeholder((ts.dim("n"),), name="X")
    P = ts.pad(X, 1)
    Y = ts.compute(X.shape, lambda i: P[i] + P[i + 2], name="Y")
    s = ts.Schedule([Y])
    s[P].inline()
    s[Y].partition(s[Y].axes[0])
    s[Y].prefetch(X, s[Y].axes[0], 64)
    stores = [line for line in str(ts.lower(s, [X, Y])).splitlines() if "Y[" in line]
    assert ["select" in line for line in stores[:2]] == [True, False]
    for n in (0, 1, 2, 9):
        padded = np.pad(normal(n), 1)
        check_kernel([X, Y], [normal(n)], padded[:-2] + padded[2:], s)


STEPS = {
    "parallel": lambda s, P, Y: s[Y].parallel(s[Y].loops[0]),
    "split": lambda s, P, Y: s[Y].split(s[Y].loops[0], 3),
    "vectorize": lambda s, P, Y: s[Y].vectorize(s[Y].axes[1], 4),
    "compute_at": lambda s, P, Y: s[P].compute_at(Y, s[Y].loops[0]),
    "partition": lambda s, P, Y: s[Y].partition(s[Y].loops[0]),
}


def test_the_order_of_primitives_does_not_matter():
    X = ts.placeholder((7, 6))
    P = ts.compute((7, 6), lambda i, j: X[i, j] * 2, name="P")
    Y = ts.compute((7, 6), lambda i, j: P[i, j] + 1, name="Y")
    texts = set()
    for order in itertools.permutations(STEPS.values()):
        s = ts.Schedule([Y])
        for step in order:
            step(s, P, Y)
        texts.add(str(ts.lower(s, [X, Y])))
    assert len(texts) == 1
    check_kernel([X, Y], [normal(7, 6)], normal(7, 6) * 2 + 1, s)


@pytest.mark.parametrize(
    ("first", "kinds"),
    [
        ("parallel", ["parallel", "serial"]),
        ("unroll", ["unrolled", "unrolled"]),
        ("vectorize", ["serial", "vectorized"]),
    ],
)
def test_a_split_passes_on_the_kind_of_its_loop(first, kinds):
    X = ts.placeholder((10,))
    Y = ts.compute((10,), lambda i: X[i] + 1)
    s = ts.Schedule([Y])
    getattr(s[Y], first)(*s[Y].axes)
    s[Y].split(*s[Y].axes, 4)
    assert [kind for kind, _ in loops_of(ts.lower(s, [X, Y]))] == kinds
    check_kernel([X, Y], [normal(10)], normal(10) + 1, s)


def test_a_loop_cut_to_one_step_does_not_partition_the_loop_inside_it():
    X = ts.placeholder((ts.dim("n"), 4))
    Y = ts.compute(X.shape, lambda i, j: X[i, j] + 1)
    for inner in ("vectorize", "unroll"):
        s = ts.Schedule([Y])
        (io, ii), (jo, j) = s[Y].split(s[Y].axes[0], 4), s[Y].split(s[Y].axes[1], 32)
        once, ji = s[Y].split(j, 4)
        s[Y].reorder(io, jo, once, ii, ji)
        s[Y].partition(once)
        getattr(s[Y], inner)(ii)
        s[Y].vectorize(ji)
        check_kernel([X, Y], [normal(7, 4)], normal(7, 4) + 1, s)


ON_A_SMALL_STACK = """
import threading, numpy as np, tensmith as ts
X = ts.placeholder((4, 3_000_000))
stages = [X]
for size in [3_000_000] + [1000] * 100:
    last = stages[-1]
    stages.append(ts.compute((4, size), lambda i, j: last[i, j] * last[i, size - 1 - j]))
first, last = stages[1], stages[-1]
Y = ts.compute((4, 1000), lambda i, j: last[i, j] + first[i, 2_999_999 - j] + first[i, j])
modules = []
for scope in ("local", "shared"):
    s = ts.Schedule([Y])
    for stage in [*stages[1:], s[X].cache_read(scope, [stages[1]])]:
        s[stage].compute_at(Y, s[Y].axes[0])
    s[Y].parallel(s[Y].axes[0])
    modules.append(ts.compile([X, Y], schedule=s, threads=2))
def run():
    print([bool((module(np.ones(X.shape, "f")) == 3).all()) for module in modules])
threading.stack_size(128 << 10)
threading.Thread(target=run).start()
"""


def test_large_or_many_scratch_buffers_fit_a_thread_with_a_small_stack():
    result = subprocess.run(
        [sys.executable, "-c", ON_A_SMALL_STACK], capture_output=True, text=True
    )
    assert (result.returncode, result.stdout.strip()) == (0, "[True, True]"), result.stderr


def test_partition_takes_the_clamps_of_an_edge_border_out_of_the_interior():
    X = ts.placeholder((ts.dim("n"),), name="X")
    P = ts.pad(X, 2, "edge")
    Y = ts.compute(X.shape, lambda i: P[i] - P[i + 4], name="Y")
    s = ts.Schedule([Y])
    s[P].inline()
    s[Y].partition(s[Y].vectorize(*s[Y].axes, 4))
    stores = [line for line in str(ts.lower(s, [X, Y])).splitlines() if "Y[" in line]
    assert stores[1].count("X[") == 2
    assert "X[min(" in stores[0] or "X[max(" in stores[0]
    assert "X[m" not in stores[1]
    for n in (1, 5, 6, 23):
        padded = np.pad(normal(n), 2, "edge")
        check_kernel([X, Y], [normal(n)], padded[:-4] - padded[4:], s)


@pytest.mark.parametrize("target", ["cpu", "c"])
def test_a_turned_tile_whose_first_row_is_padding(target):
    x = ts.placeholder((7, 8), "float32")
    y = ts.compute((8, 8), lambda i, j: ts.where(j >= 1, x[j - 1, i], 0))
    schedule, values = ts.Schedule([y]), np.arange(1, 57, dtype="f").reshape(7, 8)
    for axis in schedule[y].axes:
        schedule[y].vectorize(axis)
    module = ts.compile([x, y], schedule=schedule, target=target)
    np.testing.assert_array_equal(module(values), np.pad(values.T, [(0, 0), (1, 0)]))


def test_a_turned_tile_past_a_tail_reads_nothing():
    A, B, R = (ts.placeholder(shape, "float32") for shape in ((3, 8, 5), (5, 8), (3, 8, 8)))
    k = ts.reduce_axis(5)
    C = ts.compute((3, 8, 8), lambda b, j, i: ts.sum(A[b, i, k] * B[k, j], axis=k) + R[b, i, j])
    s = ts.Schedule([C])
    batch, j, i = s[C].axes
    pairs, batch = s[C].split(batch, 2)
    s[C].reorder(pairs, *s[C].reduce_axes, batch, i, j)
    s[C].unroll(batch)
    s[C].unroll(i)
    s[C].vectorize(j)
    a, b, r = normal(3, 8, 5), normal(5, 8), normal(3, 8, 8)
    check_kernel([A, B, R, C], [a, b, r], (a @ b + r).transpose(0, 2, 1), s)
