"""Schedules written by hand."""

import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tensmith as ts
from support import assert_close, normal
from support.gpu import INTERPRETER, assemble, check_on_gpu, launches_of
from support.kernels import matmul
from tensmith.codegen.llvm.gpu import module as emitter

either_size = pytest.mark.parametrize("symbolic", [False, True], ids=["fixed", "symbolic"])


def sizes(symbolic, *values):
    return [ts.dim(name) for name in "mkn"[: len(values)]] if symbolic else values


def check(arguments, schedule, *cases, tolerance=1e-5):
    """The same loops must do on the CPU too. Returns the PTX."""
    function = ts.lower(schedule, arguments)
    got = ts.build(function)(*cases[0][0])
    assert_close(got.astype(cases[0][1].dtype), cases[0][1], tolerance)
    return check_on_gpu(lambda target: ts.build(function, target=target), cases, tolerance).source()


def product(rows, depth, columns, dtype=np.float32):
    a, b = normal(rows, depth, dtype=dtype), normal(depth, columns, seed=1, dtype=dtype)
    return (a, b), a.astype("float32") @ b.astype("float32")


def over_blocks(stage, rows, columns):
    by, bx, i, j = stage.tile(*stage.axes, rows, columns)
    stage.bind(by, "blockIdx.y")
    stage.bind(bx, "blockIdx.x")
    return i, j


@either_size
@pytest.mark.parametrize("stages", [None, 3])
def test_shared_caches_inside_the_threads_are_filled_by_all_of_them(gpu, symbolic, stages):
    A, B, C = matmul(*sizes(symbolic, 37, 20, 44))
    s = ts.Schedule([C])
    shared = [s[X].cache_read("shared", [C]) for X in (A, B)]
    registers = [s[X].cache_read("local", [C]) for X in shared]
    total = s[C].cache_write("local")
    ty, tx, _, _ = s[C].tile(*over_blocks(s[C], 32, 32), 4, 4)
    s[C].bind(ty, "threadIdx.y")
    s[C].bind(tx, "threadIdx.x")
    s[total].compute_at(C, tx)
    ko, ki = s[total].split(*s[total].reduce_axes, 8)
    s[total].reorder(ko, ki, *s[total].axes)
    for cache in shared:
        s[cache].compute_at(total, ko)
    for cache in registers:
        s[cache].compute_at(total, ki)
    if stages:
        s[total].pipeline(ko, stages)
    source = check([A, B, C], s, product(37, 20, 44))
    (launch,) = launches_of(ts.compile([A, B, C], schedule=s, target="cuda"))
    assert (launch.threads, launch.shared_bytes) == (64, 2 * 32 * 8 * 4 * (stages or 1))
    assert "bar.sync" in source
    assert ("cp.async.ca" in source) == bool(stages)


@either_size
@pytest.mark.parametrize("stages", [2, 4])
def test_a_register_tile_over_pipelined_tiles(gpu, symbolic, stages):
    A, B, C = matmul(*sizes(symbolic, 33, 40, 36))
    s = ts.Schedule([C])
    ty, tx, i, j = s[C].tile(*over_blocks(s[C], 16, 32), 2, 4)
    ko, ki = s[C].split(*s[C].reduce_axes, 8)
    s[C].reorder(ko, ty, tx, ki, i, j)
    s[C].bind(ty, "threadIdx.y")
    s[C].bind(tx, "threadIdx.x")
    s[C].unroll(i)
    s[C].vectorize(j)
    s[C].share_operands(ko)
    s[C].pipeline(ko, stages)
    more = [product(1, 3, 5), product(17, 9, 33), product(4, 0, 4)] if symbolic else []
    source = check([A, B, C], s, product(33, 40, 36), *more)
    assert "cp.async.cg" in source
    assert re.search(rf"cp.async.wait_group\s+{stages - 2}", source)
    assert re.search(r"ld.shared.v4", source)
    assert [kernel["stack"] for kernel in assemble(source, "sm_90").values()] == [0]


@pytest.mark.parametrize("way", ["AB", "AtB", "ABt", "AtBt", "from global memory"])
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_tensor_cores_take_operands_that_lie_either_way(gpu, dtype, way):
    turn_a, turn_b = way.startswith("At"), way.endswith("Bt")
    (a, b), expected = product(40, 56, 24, dtype)
    a, b = a.T.copy() if turn_a else a, b.T.copy() if turn_b else b
    A, B, k = ts.placeholder(a.shape, dtype), ts.placeholder(b.shape, dtype), ts.reduce_axis(56)

    def element(i, j):
        x, y = A[(k, i) if turn_a else (i, k)], B[(j, k) if turn_b else (k, j)]
        return ts.sum(y.astype("float32") * x.astype("float32"), k)

    C = ts.compute((40, 24), element)
    s = ts.Schedule([C])
    warp, across, m, n = s[C].tile(*over_blocks(s[C], 32, 16), 16, 8)
    ko, ki = s[C].split(*s[C].reduce_axes, 16)
    s[C].reorder(ko, warp, across, m, n, ki)
    s[C].bind(warp, "threadIdx.y")
    s[C].unroll(across)
    s[C].tensorize(m, ts.intrinsics.mma_f16 if dtype is np.float16 else ts.intrinsics.mma_bf16)
    if "B" in way:
        s[C].share_operands(ko)
    source = check([A, B, C], s, ((a, b), expected))
    assert source.count("mma.sync") == 2
    assert ("ldmatrix" in source) == ("B" in way)
    assert "fma." not in source


@either_size
@pytest.mark.parametrize(
    ("threads", "shuffles", "barriers"), [(8, 3, 0), (32, 5, 0), (96, 5, 1), (7, 0, 1)]
)
def test_threads_share_a_reduction(gpu, symbolic, threads, shuffles, barriers):
    X = ts.placeholder(sizes(symbolic, 5, 150))
    k = ts.reduce_axis(X.shape[1])
    Y = ts.compute(X.shape[:1], lambda i: ts.sum(X[i, k], k))
    s = ts.Schedule([Y])
    block, row = s[Y].split(*s[Y].axes, 2)
    s[Y].bind(block, "blockIdx.x")
    s[Y].bind(row, "threadIdx.y")
    s[Y].bind(s[Y].split(*s[Y].reduce_axes, threads)[1], "threadIdx.x")
    arrays = [normal(5, 150), *[normal(3, 2), normal(1, 0)] * symbolic]
    source = check([X, Y], s, *(([x], x.sum(1)) for x in arrays))
    assert (source.count("shfl.sync"), source.count("bar.sync")) == (shuffles, barriers)


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "int64", "float64"])
def test_shuffles_carry_every_type_and_tuples(gpu, dtype):
    x = (normal(3, 70) * 40).astype(dtype)
    x[1, 40:] = x[1].max()
    X, k = ts.placeholder(x.shape, dtype), ts.reduce_axis(70)
    Y = ts.compute((3,), lambda i: ts.argmax(X[i, k], k))
    s = ts.Schedule([Y])
    s[Y].bind(*s[Y].axes, "blockIdx.x")
    s[Y].bind(s[Y].split(*s[Y].reduce_axes, 64)[1], "threadIdx.x")
    assert "shfl.sync" in check([X, Y], s, ([x], x.argmax(1)))


def test_llvm_is_not_told_that_memory_written_round_a_barrier_is_one_threads_own(monkeypatch):
    monkeypatch.setattr(emitter, "compile_to_assembly", lambda text, target: text)
    arguments, s = staged_rows(300)
    source = ts.compile(arguments, schedule=s, target="cuda:sm_90").source()
    assert "barrier" in source
    assert re.findall(r"noalias \S+", source) == ["noalias readonly"]


def test_a_vector_is_one_access_only_where_it_is_aligned(gpu):
    X = ts.placeholder((ts.dim("m"), ts.dim("n")))
    Y = ts.compute(X.shape, lambda i, j: X[i, j] + 1)
    s = ts.Schedule([Y])
    s[Y].bind(s[Y].axes[0], "blockIdx.x")
    s[Y].bind(s[Y].split(s[Y].vectorize(s[Y].axes[1], 4), 32)[1], "threadIdx.x")
    source = check([X, Y], s, *(([normal(5, n)], normal(5, n) + 1) for n in (8, 9, 130, 1)))
    assert "ld.global.nc.v4" in source
    assert "st.global.v4" in source


def test_a_schedule_for_the_cpu_still_runs(gpu):
    # One thread does all of the first, which is slow to simulate.
    A, B, C = matmul(3, 7, 5)
    check([A, B, C], ts.Schedule([C]), product(3, 7, 5))
    A, B, C = matmul(20, 11, 40)
    s = ts.Schedule([C])
    s[C].vectorize(s[C].axes[1], 16)
    s[C].pack(B)
    s[C].parallel(s[C].axes[0])
    check([A, B, C], s, product(20, 11, 40))


def bound_copy(shape, *axes):
    X = ts.placeholder(shape)
    Y = ts.compute(X.shape, lambda i, j: X[i, j])
    s = ts.Schedule([Y])
    for axis, to in zip(s[Y].axes, axes, strict=True):
        s[Y].bind(axis, to)
    return X, Y, s


@pytest.mark.parametrize("target", ["cuda:sm_80", INTERPRETER])
@pytest.mark.parametrize(
    ("shape", "axes", "problem"),
    [
        (
            (33, 32),
            ["threadIdx.y", "threadIdx.x"],
            r"i \(threadIdx.y\), j .* 1056 threads; .* 1024",
        ),
        ((4, ts.dim("n")), ["blockIdx.x", "threadIdx.x"], "threads that depends on sizes"),
        ((1 << 16, 1 << 16), ["blockIdx.y", "blockIdx.x"], "4294967296 blocks"),
    ],
)
def test_too_many_threads_or_blocks_are_refused(target, shape, axes, problem):
    X, Y, s = bound_copy(shape, *axes)
    with pytest.raises(ts.ScheduleError, match=problem):
        ts.compile([X, Y], schedule=s, target=target)


def staged_rows(length):
    X = ts.placeholder((2, length), name="X")
    Y = ts.compute(X.shape, lambda i, j: X[i, length - 1 - j])
    s = ts.Schedule([Y])
    s[Y].bind(s[Y].axes[0], "blockIdx.x")
    s[Y].bind(s[Y].split(s[Y].axes[1], 256)[1], "threadIdx.x")
    s[s[X].cache_read("shared", [Y])].compute_at(Y, s[Y].axes[0])
    return [X, Y], s


def test_shared_memory_is_held_to_the_architectures_limit(gpu):
    arguments, s = staged_rows(50_000)
    ts.compile(arguments, schedule=s, target="cuda:sm_90")
    with pytest.raises(
        ts.ScheduleError, match=r"X_read_cache comes to 200000 bytes.* sm_80 has 166912"
    ):
        ts.compile(arguments, schedule=s, target="cuda:sm_80")
    arguments, s = staged_rows(ts.dim("n"))
    with pytest.raises(ts.ScheduleError, match="depends on sizes"):
        ts.compile(arguments, schedule=s, target="cuda:sm_90")
    arguments, s = staged_rows(20_000)
    x = normal(2, 20_000)
    assert_close(ts.compile(arguments, schedule=s, target="cuda")(x), x[:, ::-1], 0)


def test_what_would_change_the_result_is_refused():
    A, _, C = matmul(32, 32, ts.dim("n"), "float16")
    s = ts.Schedule([C])
    stage, mma = s[C], ts.intrinsics.mma_f16
    _, _, m, n = stage.tile(*stage.axes, 16, 8)
    ko, k = stage.split(*stage.reduce_axes, 16)

    def refused(problem, primitive, *arguments):
        with pytest.raises(ts.ScheduleError, match=problem):
            primitive(*arguments)

    refused("threads would race", stage.bind, ko, "blockIdx.x")
    refused("not the axis of a reduction", stage.share_operands, m)
    refused("stages is one of", stage.pipeline, ko, 1)
    refused("three innermost loops", stage.tensorize, m, mma)
    stage.reorder(ko, m, n, k)
    refused("products of bfloat16", stage.tensorize, m, ts.intrinsics.mma_bf16)
    stage.tensorize(m, mma)
    refused("tensorized", stage.split, n, 2)
    refused("tensorized", stage.bind, m, "threadIdx.x")
    refused("must stay innermost", stage.reorder, k, ko)
    refused("before tensorize", stage.cache_write, "local")
    stage.share_operands(ko)
    refused("already shares", stage.pack, A)


def test_only_one_loop_of_a_commuting_reduction_is_bound():
    X, k = ts.placeholder((64,)), ts.reduce_axis(64)
    last = ts.reducer(lambda a, b: b, 0.0, name="last")
    total, ordered = (ts.compute((1,), lambda i, f=f: f(X[k], k)) for f in (ts.sum, last))
    s = ts.Schedule([total, ordered])
    with pytest.raises(ts.ScheduleError, match="must run in order"):
        s[ordered].bind(*s[ordered].reduce_axes, "threadIdx.x")
    outer, inner = s[total].split(*s[total].reduce_axes, 8)
    s[total].bind(inner, "threadIdx.x")
    with pytest.raises(ts.ScheduleError, match="fuse the two"):
        s[total].bind(outer, "threadIdx.y")


def test_a_printed_schedule_for_a_gpu_rebuilds_itself():
    A, B, C = matmul(256, 256, 256, "float16")
    schedule, names = ts.auto_schedule([C], "cuda:sm_90"), {"ts": ts, "A": A, "B": B, "C": C}
    exec(str(schedule), names)
    assert "ts.intrinsics.mma_f16" in str(schedule)
    assert str(ts.lower(names["s"], [A, B, C])) == str(ts.lower(schedule, [A, B, C]))


def test_the_schedule_in_the_manual(gpu):
    page = (Path(__file__).parents[2] / "docs/cuda.md").read_text()
    names = {"ts": ts}
    code = re.findall(r"```python\n(.*?)```", page, re.DOTALL)[1]
    # Sizes that the stand-in runs quickly, and that no tile divides.
    for large, small in (("(1024, 512)", "(130, 72)"), ("(512, 1024)", "(72, 40)")):
        code = code.replace(large, small)
    exec(code.replace("(512)", "(72)").replace("(1024, 1024)", "(130, 40)"), names)
    inputs, expected = product(130, 72, 40, np.float16)
    module = ts.compile([names[x] for x in "ABC"], schedule=names["s"], target="cuda")
    assert_close(module(*inputs).astype("float32"), expected, 1e-3)
    assert module.source().count("mma.sync") == 64
