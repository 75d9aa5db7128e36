"""Branches, loops, scatters and sizes from data, on graphs that nobody designed.

One seed drives the same choices twice: to build a graph, and to compute with NumPy. Every value is
an int64 vector, and every step suits any length. FUZZ_PROGRAMS="start:stop" picks the seeds,
and FUZZ_TARGET the target.
"""

import os
from random import Random

import numpy as np
import pytest

from support.graphs import assert_equal, compile_graph
from tensmith.dtypes import INT64
from tensmith.graph import control
from tensmith.graph.decompose import indexing, reductions, sorting
from tensmith.graph.types import shape_of
from tensmith.loops.expr import ZERO
from tensmith.loops.index import maximum, minimum
from tensmith.loops.polynomial import product, sub
from tensmith.te.reduction import SUM

START, STOP = map(int, os.environ.get("FUZZ_PROGRAMS", "0:24").split(":"))
TARGET = os.environ.get("FUZZ_TARGET", "cpu")
LONGEST = 45


class InNumPy:
    constant = staticmethod(np.array)

    def mix(self, x, y):
        return (3 * x + y.sum()) % 101

    def product(self, x, y):
        return ((x[:, None] + y) % 7) @ y

    def add(self, x, y):
        return x[: len(y)] + y[: len(x)]

    def reverse(self, x, y):
        return x[::-1]

    def accumulate(self, x, y):
        return np.cumsum(x)

    def join(self, x, y):
        return np.concatenate([x, y])[:LONGEST]

    def evens(self, x, y):
        return x[x % 2 == 0]

    def count(self, x, y):
        return np.arange(x.sum() % 5)

    def smallest(self, x, y):
        return np.sort(x)[: y.sum() % 40]

    def gather(self, x, y):
        return x[y[: len(x)] % max(len(x), 1)]

    def scatter(self, x, y):
        x, y = x.copy(), y[: len(x)]
        np.add.at(x, y % max(len(x), 1), y)
        return x

    def overwrite(self, x, y):
        x = x.copy()
        if len(x):
            x[y.sum() % len(x)] = x[0] + 1
        return x

    def branch(self, x, then, otherwise):
        return then() if x.sum() % 2 else otherwise()

    def loop(self, limit, is_conditional, carried, body):
        rows = []
        for step in range(limit if isinstance(limit, int) else limit.sum() % 5 - 1):
            if is_conditional and carried[0].sum() % 4 == 0:
                break
            carried, row = body(np.array([step]), *carried)
            rows += list(row)
        return [*carried, np.array(rows[:LONGEST], np.int64)]


class InGraph:
    def __init__(self, b):
        self.b, self.constant = b, b.constant

    def total(self, x, modulus=None):
        total = self.b.reshape(reductions.reduce(self.b, SUM, x, [0]), ())
        return self.b.apply("mod", total, modulus) if modulus else total

    def head(self, x, most):
        return self.b.slice(x, [ZERO], [1], (minimum(length(x), most),))

    def wrapped(self, x, y):
        return self.b.apply("mod", y, self.b.sizes([maximum(length(x), 1)]))

    def mix(self, x, y):
        b = self.b
        return b.apply("mod", b.apply("add", b.apply("mul", x, 3), self.total(y)), 101)

    def product(self, x, y):
        b = self.b
        table = b.apply("mod", b.apply("add", b.reshape(x, [length(x), 1]), y), 7)
        return b.contract(table, [0, 1], y, [1], [0])

    def add(self, x, y):
        return self.b.apply("add", self.head(x, length(y)), self.head(y, length(x)))

    def reverse(self, x, y):
        return self.b.slice(x, [sub(length(x), 1)], [-1], shape_of(x))

    def accumulate(self, x, y):
        return reductions.cumulative(self.b, SUM, x, 0)

    def join(self, x, y):
        return self.head(self.b.concat([x, y], 0), LONGEST)

    def evens(self, x, y):
        b = self.b
        is_even = b.apply("eq", b.apply("mod", x, 2), 0)
        return b.gather(x, [indexing.true_positions(b, is_even)], 0, "x")

    def count(self, x, y):
        return self.b.iota(self.b.read_size(self.total(x, 5)))

    def smallest(self, x, y):
        count = minimum(length(x), self.b.read_size(self.total(y, 40)))
        return sorting.sort(self.b, x, 0, count=count)[0]

    def gather(self, x, y):
        return self.b.gather(x, [self.wrapped(x, self.head(y, length(x)))], 0, "x")

    def scatter(self, x, y):
        y = self.head(y, length(x))
        return self.b.scatter(x, [self.wrapped(x, y)], y, 0, SUM, "x")

    def overwrite(self, x, y):
        b, first = self.b, self.head(x, 1)
        place = b.broadcast(self.wrapped(x, self.total(y)), shape_of(first))
        return b.scatter(x, [place], b.apply("add", first, 1), 0, None, "x")

    def branch(self, x, then, otherwise):
        return control.branch(self.b, self.b.apply("eq", self.total(x, 2), 1), then, otherwise)

    def loop(self, limit, is_conditional, carried, body):
        b = self.b

        def proceeds(carried):
            return b.apply("ne", self.total(carried[0], 4), 0) if is_conditional else None

        def one_step(step, *carried):
            carried, row = body(b.reshape(step, [1]), *carried)
            return proceeds(carried), carried, [row]

        if not isinstance(limit, int):
            limit = b.read_size(b.apply("sub", self.total(limit, 5), b.scalar(1, INT64)))
        *carried, rows = control.loop(b, limit, proceeds(carried), carried, one_step)
        return [*carried, self.head(b.reshape(rows, [product(shape_of(rows))]), LONGEST)]


def length(x):
    return shape_of(x)[0]


SAME_LENGTH = ["mix", "product", "reverse", "accumulate", "scatter", "scatter", "overwrite"]
NEW_LENGTH = ["add", "join", "evens", "count", "smallest", "gather"]


def run_block(m, seed, values, depth):
    """The values that were given, and then some new ones."""
    random, values = Random(seed), list(values)
    for _ in range(random.randint(0, 2) if depth else 5):
        x, y, inner = random.choice(values[-3:]), random.choice(values), random.getrandbits(32)
        kind = random.random()
        if kind < (0.45, 0.25, 0)[depth]:
            values += random.choice([run_branch, run_loop, run_loop])(m, inner, values, depth + 1)
        elif kind > 0.9:
            values.append(m.constant(np.arange(random.choice([0, 1, 3, 40])) * 7 % 11))
        else:
            values.append(getattr(m, random.choice(SAME_LENGTH + NEW_LENGTH))(x, y))
    return values


def run_branch(m, seed, values, depth):
    def side(number):
        return lambda: Random(number).choices(run_block(m, number, values, depth)[-3:], k=2)

    return m.branch(Random(seed).choice(values), side(seed + 1), side(seed + 2))


def run_loop(m, seed, values, depth):
    def body(step, *carried):
        random, following = Random(seed + 1), []
        inner = run_block(m, seed + 2, [*values, step, *carried], depth)
        for x in carried:
            if random.random() < 0.4:
                following.append(random.choice(inner[-3:]))
                continue
            for name in random.choices(["scatter", "overwrite", *SAME_LENGTH], k=2):
                inner.append(x := getattr(m, name)(x, random.choice(inner[-5:])))
            following.append(x)
        # A row keeps its length, since that comes from outside the loop.
        row = m.mix(random.choice([step, random.choice(values)]), random.choice(inner[-6:]))
        return following, row

    random = Random(seed)
    limit = random.choice([0, 1, 2, 3, *random.choices(values, k=3)])
    carried = random.choices(values[-4:], k=random.randint(1, 2))
    return m.loop(limit, random.random() < 0.3, carried, body)


@pytest.mark.parametrize("seed", range(START, STOP))
def test_a_random_graph_with_control_flow_matches_numpy(seed):
    def build(b, *inputs):
        return run_block(InGraph(b), seed, inputs, 0)[-4:]

    module = compile_graph(build, TARGET, x=([6], "int64"), y=(["n"], "int64"))
    random = np.random.default_rng(seed)
    for n in (3, 0, 1, 37, 2, 9, 20, 4):
        inputs = [random.integers(-20, 50, size) for size in (6, n)]
        assert_equal(module(*inputs), tuple(run_block(InNumPy(), seed, inputs, 0)[-4:]))
