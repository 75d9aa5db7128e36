"""Compiling takes work in proportion to the program. Work is counted in Python's calls."""

import cProfile
import pickle
import pstats
import re
from functools import partial

import numpy as np
import pytest

import tensmith as ts
from benchmarks import scaling
from support import assert_close
from support.compilers import need
from support.models import Model, check_model
from tensmith.limits import DEEPEST_STATEMENT, LONGEST_INDEX, MOST_TENSORS_READ
from tensmith.loops.passes import outline

X = ts.placeholder((8, 32), name="X")
COLUMNS = np.arange(32)


def uniform(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)


def calls_in(work):
    with cProfile.Profile() as profile:
        work()
    return pstats.Stats(profile).total_calls


def expect_linear(check, short, long):
    """`check(length)` compiles and runs a program. A quadratic part of a tenth would show."""
    check(5)
    few, many = (calls_in(partial(check, length)) for length in (short, long))
    assert many / long < 1.25 * few / short


def check_program(interface, program, length, rows=8, target="cpu"):
    whole = program(length)
    module = interface(whole, rows)(target=target)
    assert scaling.is_right(module(scaling.example()), whole)
    return module


@pytest.mark.parametrize(
    ("interface", "program", "short", "long"),
    [
        (scaling.onnx_model, scaling.graph, 150, 600),
        (scaling.computes, scaling.graph, 30, 120),
        (scaling.graph_builder, scaling.chain, 64, 256),
        (scaling.one_compute, scaling.chain, 300, 1200),
        (scaling.jit, scaling.reuse, 30, 60),
        (scaling.one_compute, scaling.reuse, 15, 60),
    ],
)
def test_the_benchmarks_programs(interface, program, short, long):
    expect_linear(partial(check_program, interface, program), short, long)


@pytest.mark.parametrize("target", ["cpu", "c", "interpreter"])
@pytest.mark.parametrize(
    ("interface", "program", "length"),
    [
        (scaling.computes, scaling.reuse, 60),
        (scaling.one_compute, scaling.reuse, 60),
        (scaling.onnx_model, scaling.reuse, 60),
    ],
)
def test_deep_programs_print_and_travel(interface, program, length, target):
    if target == "c":
        need("cc")
    module = check_program(interface, program, length, "rows", target)
    assert len(module.source()) < 5000 * length
    twin = pickle.loads(pickle.dumps(module))
    assert scaling.is_right(twin(scaling.example()), program(length))


def test_llvm_is_given_no_long_block():
    source = check_program(scaling.graph_builder, scaling.graph, 2000).source()
    assert source.count("\n") > 2100
    assert max(block.count("\n") for block in re.split(r":\n", source)) < 2100


def join_and_read(m, x, n):
    """Each view has a reader, which would repeat all the views before it."""
    firsts = []
    for _ in range(n):
        x = m.Pad(m.Slice(x, [1], [99], [1]), [0, 0, 0, 1], mode="wrap")
        firsts.append(m.Slice(x, [0], [1], [1]))
    return m.Sum(*firsts)


def shuffles(m, x, n):
    for _ in range(n):
        x = m.Reshape(m.Transpose(x), [-1, 20])
    return x


def cuts_at_both_ends(m, x, n):
    x = m.Tile(x, [60, 1])
    for _ in range(n):
        x = m.Slice(m.Slice(x, [1], [999], [0]), [0], [-1], [0])
    return x


def uneven_cuts(m, x, n):
    """No rule shortens this size, so it gets a name now and then."""
    for _ in range(n):
        x = m.Concat(m.Slice(x, [1], [999], [0], [2]), m.Slice(x, [0], [4], [0]), axis=0)
    return x


def shape_arithmetic(m, x, n):
    shape = m.Shape(x)
    for _ in range(n):
        shape = m.Add(m.Div(shape, [2, 2]), m.Mod(shape, [5, 5]))
    return m.Expand(m.ReduceMax(x), shape)


def wide_concatenation(m, x, n):
    return m.Concat(*(m.Add(x, uniform(n + 1, 20)[row]) for row in range(n)), axis=1)


def long_lives(m, x, n):
    kept = [x := m.MatMul(x, uniform(20, 20) / 4) for _ in range(n)]
    for each in reversed(kept):
        x = m.MatMul(m.Add(x, each), uniform(20, 20) / 4)
    return x


@pytest.mark.parametrize(
    ("family", "short", "long"),
    [
        (join_and_read, 40, 120),
        (shuffles, 20, 60),
        (cuts_at_both_ends, 20, 60),
        (uneven_cuts, 6, 18),
        (shape_arithmetic, 20, 80),
        (wide_concatenation, 70, 210),
        (long_lives, 20, 80),
    ],
)
def test_models_of_other_shapes(family, short, long):
    def check(length):
        m = Model()
        model = m.finish(family(m, m.input("x", ["rows", 20]), length))
        check_model(model, {"x": uniform(6, 20)}, tolerance=1e-4)

    expect_linear(check, short, long)


@pytest.mark.parametrize(
    "source",
    [
        lambda j, xp: j % 4 * 8 + j // 4,
        lambda j, xp: (j * j + j // 3 + 1) % 32,
        lambda j, xp: xp.minimum(j // 2 + j % 3 * 7, 31),
    ],
    ids=["shuffle", "scramble", "clamp"],
)
def test_a_chain_of_views_keeps_its_indices_small(source):
    """The shuffle's composed index had terms that cancel, and that grew until they overflowed."""
    Y, want = X, uniform(8, 32)
    for _ in range(60):
        Y = ts.compute(X.shape, lambda i, j: Y[i, source(j, ts)])  # noqa: B023
        want = want[:, source(COLUMNS, np)]
    np.testing.assert_array_equal(ts.compile([X, Y])(uniform(8, 32)), want)


def piecewise(read, j, n, xp):
    result = read(j)
    for step in range(n):
        result = xp.where(read(j) < 1 - 2 * step / n, read(j) * step, result)
    return result


def steps_after_a_gather(read, j, n, xp):
    """The read needs a guard, and both the test and the two sides have it."""
    x = read((read(j) * 15 + 16).astype("int32"))
    for _ in range(n):
        x = xp.where(x > 0, x - 0.125, x + 0.25)
    return x


def none_of(read, j, n, xp):
    found = read(j) > 2
    for step in range(n):
        found = found | (found | (j == 3 * step))
    return xp.where(~found, read(j), 0)


def long_index(read, j, n, xp):
    for step in range(n):
        j = (j * 3 + j // 5 + step) % 32
    return read(j)


def pointer_chase(read, j, n, xp):
    for _ in range(n):
        j = (read(j) * 15 + 16).astype("int32")
    return read(j)


@pytest.mark.parametrize(
    ("formula", "long"),
    [
        (piecewise, 200),
        (steps_after_a_gather, 400),
        (none_of, 600),
        (long_index, 120),
        (pointer_chase, 160),
    ],
)
def test_deep_expressions(formula, long):
    x = uniform(32).round(1)

    def check(length):
        V = ts.placeholder((32,))
        Y = ts.compute((32,), lambda j: formula(V.__getitem__, j, length, ts))
        assert_close(ts.compile([V, Y])(x), formula(x.__getitem__, COLUMNS, length, np))

    expect_linear(check, long // 4, long)


def registers(read, j, xp):
    """Values of several types stay alive from piece to piece, and a sine has a rare side."""
    kept = [read((j + step) % 32) for step in range(8)]
    flag, count = kept[0] > 0, (kept[1] > 0).astype("int8")
    for _ in range(7):
        picked = xp.where(flag, xp.sin(kept[0]), kept[3] * 0.5)
        kept = [*kept[1:], picked + (kept[5].astype("float16") > 9)]
        flag, count = flag ^ (kept[2] > 2), count + count
    return kept[0] + kept[-1] + count


@pytest.mark.parametrize("target", ["cpu", "c"])
def test_a_long_formula_is_cut_into_functions(target, monkeypatch):
    monkeypatch.setattr(outline, "_LONGEST", 60)
    monkeypatch.setattr(outline, "_PIECE", 23)
    if target == "c":
        need("cc")
    V, x = ts.placeholder((32,)), (uniform(32) * 10 ** (COLUMNS % 7)).astype(np.float32)
    Y = ts.compute((29,), lambda j: registers(V.__getitem__, j, ts))
    s = ts.Schedule(Y)
    s[Y].vectorize(*s[Y].axes, 8)
    module = ts.compile([V, Y], schedule=s, target=target)
    assert "ts_piece" in module.source()
    with np.errstate(over="ignore", invalid="ignore"):
        assert_close(module(x), registers(x.__getitem__, COLUMNS[:29], np), 1e-4)


def test_a_bad_index_deep_in_a_long_formula():
    V = ts.placeholder((32,))
    Y = ts.compute((32,), lambda j: scaling.chain(2100)(V[V[j].astype("int32")]))
    module = ts.compile([V, Y])
    with pytest.raises(ts.BoundsError, match="index 40"):
        module(np.full(32, 40, np.float32))


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_hundreds_of_masked_accesses_share_their_expansion(dtype):
    M = ts.placeholder((70, ts.dim("n")), dtype)
    Y = ts.compute(M.shape, lambda i, j: M[i, j] + M[i, j // 2] + M[i, j // 3])
    s = ts.Schedule(Y)
    s[Y].unroll(s[Y].axes[0])
    s[Y].reorder(s[Y].vectorize(s[Y].axes[1], 4), s[Y].axes[0])
    features = "-avx" if ts.Target().is_x86 else ""
    module = ts.compile([M, Y], schedule=s, target=ts.Target(features=features))
    assert "call void @tensmith_masked_store" in module.source()
    m, j = (uniform(70, 7) * 40).astype(dtype), np.arange(7)
    np.testing.assert_array_equal(module(m), m + m[:, j // 2] + m[:, j // 3])


def walks_along(x, n):
    total = x[0]
    for _ in range(n):
        x = x[1:]
        total = total + x[0]
    return total


def turns(x, n):
    for _ in range(n):
        x = x[::-1].T
    return x


@pytest.mark.parametrize(("function", "short", "long"), [(walks_along, 30, 90), (turns, 300, 1201)])
def test_views_of_views_in_a_jitted_function(function, short, long):
    def check(length):
        x = uniform(170, 3)
        assert_close(ts.jit(lambda x: function(x, length))(x), function(x, length))

    expect_linear(check, short, long)


def test_an_expression_may_not_read_thousands_of_tensors():
    with pytest.raises(ts.UnsupportedError, match=f"more than {MOST_TENSORS_READ:,} tensors"):
        sum(ts.scalar() for _ in range(MOST_TENSORS_READ + 1))


def test_one_stage_that_reads_hundreds():
    parts = [ts.compute(X.shape, lambda i, j: X[i, j] * step) for step in range(260)]  # noqa: B023
    Y = ts.compute(X.shape, lambda i, j: sum(part[i, j] for part in parts))
    assert_close(ts.compile([X, Y])(uniform(8, 32)), uniform(8, 32) * sum(range(260)), 1e-4)


def test_a_size_may_not_be_a_long_formula():
    size = ts.dim("n")
    for _ in range(10):
        size = size // 2 + size % 5
    with pytest.raises(ts.ArgumentError, match=f"at most {LONGEST_INDEX} parts"):
        ts.placeholder((size,))


def placed_chain(length, *, is_nested):
    tensors = [X]
    for _ in range(length):
        tensors.append(ts.compute(X.shape, lambda i, j: tensors[-1][i, j] + 1))
    s = ts.Schedule(tensors[-1])
    for number in range(1, length):
        host = tensors[number + 1 if is_nested else -1]
        s[tensors[number]].compute_at(host, s[host].axes[0])
    return s, [X, tensors[-1]]


@pytest.mark.parametrize("is_nested", [False, True])
def test_stages_nest_up_to_the_limit(is_nested):
    length = DEEPEST_STATEMENT // (3 if is_nested else 2) - 4
    s, arguments = placed_chain(length, is_nested=is_nested)
    assert str(ts.lower(s, arguments)).count("for (j") == length
    module = pickle.loads(pickle.dumps(ts.compile(arguments, schedule=s)))
    assert_close(module(uniform(8, 32)), uniform(8, 32) + length)
    s, arguments = placed_chain(1000, is_nested=is_nested)
    with pytest.raises(ts.ScheduleError, match=f"nest more than {DEEPEST_STATEMENT} deep"):
        ts.lower(s, arguments)
