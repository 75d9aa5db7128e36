"""Branches, loops and sizes from data, against the same steps in NumPy."""

import numpy as np
import pytest

import tensmith as ts
from support import assert_close, normal
from support.compilers import C
from support.graphs import assert_equal, compile_graph
from tensmith.dtypes import INT64
from tensmith.graph import control
from tensmith.graph.decompose import indexing, norms, products, reductions
from tensmith.graph.types import shape_of
from tensmith.loops.expr import ZERO
from tensmith.loops.polynomial import as_index, product, sub
from tensmith.te.reduction import SUM

pytestmark = pytest.mark.parametrize("target", ["cpu", "interpreter", C])
VECTOR, NUMBER = (["n"], "int64"), ([], "int64")


def ints(*values):
    return np.array(values, np.int64)


def test_a_size_from_data_shapes_an_output(target):
    module = compile_graph(lambda b, n: b.iota(b.read_size(n)), target, n=NUMBER)
    kept = [module(n) for n in (5, 0, 300, 2)]
    assert_equal(tuple(kept), tuple(map(np.arange, (5, 0, 300, 2))))
    out = np.zeros(3, np.int64)
    assert module(3, out=out) is out
    assert_equal(out, np.arange(3))
    with pytest.raises(ts.ArgumentError, match=r"expected shape \(4,\)"):
        module(4, out=out)
    with pytest.raises(ts.ArgumentError, match="must not be negative"):
        module(-1)


def test_sizes_whose_product_overflows_are_refused(target):
    def build(b, x, shape):
        return reductions.reduce(b, SUM, b.reshape(x, b.read_sizes(shape)), [0, 1])

    module = compile_graph(build, target, x=VECTOR, shape=([2], "int64"))
    assert module(ints(1, 2, 3, 4), ints(2, 2)) == 10
    with pytest.raises((MemoryError, ts.ArgumentError)):
        module(ints(), ints(2**32, 2**32))
    with pytest.raises(ts.ArgumentError, match="cannot reshape"):
        module(ints(1, 2, 3, 4), ints(2, 3))


def test_the_known_parts_of_a_shape_stay_known(target):
    def build(b, x, n):
        shape = b.concat([b.sizes(shape_of(x)), b.reshape(n, [1]), b.constant(ints(3))], 0)
        return b.broadcast(
            b.reshape(x, [*shape_of(x), 1, 1]), b.read_sizes(b.apply("add", shape, 0))
        )

    module = compile_graph(build, target, x=VECTOR, count=NUMBER)
    assert module.outputs[0].shape[::2] == ("n", 3)
    assert_equal(module(ints(7, 8), 4), np.broadcast_to(ints(7, 8)[:, None, None], (2, 4, 3)))


def test_kernels_get_scratch_memory_for_sizes_from_data(target):
    def build(b, x, length):
        rows = b.slice(x, [ZERO] * 2, [1, 1], (shape_of(x)[0], b.read_size(length)))
        return norms.softmax(b, rows, [1])

    module = compile_graph(build, target, x=([3, "n"], "float32"), length=NUMBER)
    x = normal(3, 20_000 if target == "cpu" else 20)
    for length in (5, x.shape[1], 7):
        weights = np.exp(x[:, :length].astype(np.float64))
        assert_close(module(x, length), weights / weights.sum(1, keepdims=True))
    with pytest.raises(ts.BoundsError):
        module(x, x.shape[1] + 1)


def branching(b, x, flag):
    def then():
        return [b.apply("mul", x, 2), b.concat([x, x], 0), x]

    def otherwise():
        positive = indexing.true_positions(b, b.apply("lt", 0, x))
        return [x, positive, b.apply("add", x, b.gather(x, [b.scalar(2, INT64)], 0, "x"))]

    return control.branch(b, flag, then, otherwise)


def test_only_the_branch_that_is_taken_runs(target):
    module = compile_graph(branching, target, x=VECTOR, flag=([], "bool"))
    x = ints(3, -1, 4, 0)
    assert_equal(module(x, True), (2 * x, np.tile(x, 2), x))
    assert_equal(module(x, False), (x, ints(0, 2), x + 4))
    assert_equal(module(x[:1], True), (ints(6), ints(3, 3), ints(3)))
    with pytest.raises(ts.BoundsError):
        module(x[:1], False)


def test_carried_values_can_change_places(target):
    def build(b, x, y, n):
        def body(step, x, y):
            return None, [y, b.apply("add", x, y)], [x, step]

        return control.loop(b, b.read_size(n), None, [x, y], body)

    module = compile_graph(build, target, x=VECTOR, y=VECTOR, steps=NUMBER)
    for steps in (0, 1, 6, 7, -2):
        x, y, rows = ints(0, 5, 1), ints(1, 2, 1), []
        got = module(x, y, steps)
        for _ in range(steps):
            x, y, rows = y, x + y, [*rows, x]
        assert_equal(got, (x, y, ints(*rows).reshape(-1, 3), np.arange(steps)))


def collatz(b, start):
    def body(step, n, seen):
        is_odd = b.apply("eq", b.apply("mod", n, 2), 1)
        (n,) = control.branch(
            b,
            is_odd,
            lambda: [b.apply("add", b.apply("mul", n, 3), 1)],
            lambda: [b.apply("floordiv", n, 2)],
        )
        return b.apply("ne", n, 1), [n, b.concat([b.reshape(n, [1]), seen], 0)], [n]

    return control.loop(b, None, b.apply("ne", start, 1), [start, b.constant(ints())], body)


def test_a_loop_runs_until_its_condition_fails_and_its_values_grow(target):
    module = compile_graph(collatz, target, start=NUMBER)
    for start in (6, 1, 27, 2):
        path = [start]
        while path[-1] != 1:
            path.append(3 * path[-1] + 1 if path[-1] % 2 else path[-1] // 2)
        assert_equal(module(start), (np.int64(1), ints(*path[:0:-1]), ints(*path[1:])))


def test_a_stacked_value_must_keep_its_shape(target):
    def build(b, lengths):
        def body(step):
            return None, [], [b.iota(b.read_size(b.gather(lengths, [step], 0, "lengths")))]

        return control.loop(b, shape_of(lengths)[0], None, [], body)

    module = compile_graph(build, target, lengths=VECTOR)
    assert_equal(module(ints(2, 2, 2)), np.tile(np.arange(2), (3, 1)))
    with pytest.raises(ts.ArgumentError, match="keep its shape"):
        module(ints(2, 3))


def test_nested_loops_with_weights_and_temporaries(target):
    w = normal(9, 9) / 3

    def build(b, x):
        weights = b.transpose(b.constant(w), [1, 0])

        def inner(step, h):
            hidden = b.apply("tanh", products.matmul(b, h, weights))
            return None, [b.apply("add", products.matmul(b, hidden, weights), x)], []

        def outer(step, h):
            (h,) = control.loop(b, b.read_size(step), None, [b.apply("neg", h)], inner)
            return None, [h], [products.matmul(b, h, weights)]

        return control.loop(b, 4, None, [x], outer)

    h = x = normal(2, 9)
    stack = []
    for step in range(4):
        h = -h
        for _ in range(step):
            h = np.tanh(h @ w.T) @ w.T + x
        stack.append(h @ w.T)
    last, stacked = compile_graph(build, target, x=(["n", 9], "float32"))(x)
    assert_close(last, h)
    assert_close(stacked, np.stack(stack))


def test_constant_work_that_would_fail_waits_for_its_branch(target):
    def build(b, flag):
        table, beyond = b.constant(np.arange(50)), b.constant(np.arange(1, 51))
        return control.branch(b, flag, lambda: [b.gather(table, [beyond], 0, "t")], lambda: [table])

    module = compile_graph(build, target, flag=([], "bool"))
    assert_equal(module(False), np.arange(50))
    with pytest.raises(ts.BoundsError):
        module(True)


def test_a_branch_that_is_not_taken_needs_no_memory(target):
    def build(b, x, is_small):
        def through_a_table():
            (n,) = shape_of(x)
            table = reductions.cumulative(b, SUM, b.broadcast(x, [n, n, n, n]), 0)
            return [reductions.reduce(b, SUM, table, [0, 1, 2, 3])]

        return control.branch(b, is_small, through_a_table, lambda: [b.constant(ints([[[-1]]]))])

    module = compile_graph(build, target, x=VECTOR, is_small=([], "bool"))
    assert module(ints(1, 2), True).item() == 3 * 4 * (1 + 2)
    assert module(np.arange(10_000), False).item() == -1


@pytest.mark.parametrize("is_fixed", [False, True])
def test_a_stack_whose_size_would_overflow_is_refused(target, is_fixed):
    def build(b, x, n):
        limit = 2**60 if is_fixed else b.read_size(n)
        (rows,) = control.loop(b, limit, None, [], lambda step: (None, [], [x]))
        return b.gather(rows, [n], 0, "rows")

    with pytest.raises(MemoryError):
        compile_graph(build, target, x=([2], "int64"), steps=NUMBER)(ints(1, 2), 2**62)


def test_two_negative_sizes_do_not_flatten_to_a_positive_one(target):
    def build(b, x):
        inner = tuple(sub(size, 4) for size in shape_of(x))
        return b.reshape(b.slice(x, [ZERO] * 2, [1, 1], inner), [product(inner)])

    module = compile_graph(build, target, x=(["h", "w"], "int64"))
    assert_equal(module(np.arange(30).reshape(5, 6)), ints(0, 1))
    with pytest.raises(ts.ArgumentError, match="cannot reshape"):
        module(np.ones((2, 2), np.int64))


@pytest.mark.parametrize("is_named", [False, True])
def test_a_slice_whose_start_from_data_is_out_of_range_is_refused_in_plain_words(target, is_named):
    def build(b, x, start):
        place = b.read_size(start)
        return b.slice(x, [b.name_size(place) if is_named else place], [-2], (as_index(2),))

    module = compile_graph(build, target, x=VECTOR, start=NUMBER)
    assert_equal(module(ints(5, 6, 7, 8), 3), ints(8, 6))
    for start in (1, 4, -1):
        with pytest.raises(ts.BoundsError, match=r"^[^?]*start comes from data .* axis 0[^?]*$"):
            module(ints(5, 6, 7, 8), start)
