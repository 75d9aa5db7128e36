"""The interpreter and the PTX simulator must each notice a kernel that has been broken."""

from dataclasses import replace

import numpy as np
import pytest

import tensmith as ts
from support import normal
from support.gpu import INTERPRETER
from support.kernels import matmul
from tensmith.loops.gpu import kernel, pipelining, threads
from tensmith.loops.stmt import NOTHING, For, Sync, map_children


def tiled_product(stages=None):
    A, B, C = matmul(7, 32, 8)
    s = ts.Schedule([C])
    _, _, y, x = s[C].tile(*s[C].axes, 8, 8)
    ko, ki = s[C].split(*s[C].reduce_axes, 8)
    s[C].reorder(ko, y, x, ki)
    s[C].bind(y, "threadIdx.y")
    s[C].bind(x, "threadIdx.x")
    s[C].share_operands(ko)
    if stages:
        s[C].pipeline(ko, stages)
    return ts.lower(s, [A, B, C])


def run(function, target=INTERPRETER):
    return ts.build(function, target=target)(normal(7, 32), normal(32, 8))


@pytest.mark.parametrize(
    ("dropped", "problem"),
    [(0, "overwrites what another thread reads"), (1, "reads what another thread writes")],
)
def test_each_barrier_is_needed(monkeypatch, dropped, problem):
    place, seen = kernel.place_barriers, []

    def without_one(statement):
        if isinstance(statement, Sync):
            seen.append(statement)
            return NOTHING if len(seen) == dropped + 1 else statement
        return map_children(statement, without_one)

    monkeypatch.setattr(kernel, "place_barriers", lambda body: without_one(place(body)))
    with pytest.raises(AssertionError, match=rf"thread \d+ {problem}: element \d+ of ._tile"):
        run(tiled_product())
    assert len(seen) == 2


def test_a_copy_that_is_not_waited_for_has_not_been_written(monkeypatch, driver):
    def late(statement):
        if isinstance(statement, Sync) and statement.pending:
            return replace(statement, pending=statement.pending + 1)
        return map_children(statement, late)

    monkeypatch.setattr(kernel, "pipeline", lambda body: late(pipelining.pipeline(body)))
    with pytest.raises(AssertionError, match="reads shared memory that is not written yet"):
        run(tiled_product(3))
    assert np.isnan(run(tiled_product(3), "cuda")).all()


def test_a_barrier_that_some_threads_miss(monkeypatch):
    X = ts.placeholder((5, 64))
    k = ts.reduce_axis(64)
    Y = ts.compute((5,), lambda i: ts.sum(X[i, k], k))
    s = ts.Schedule([Y])
    block, row = s[Y].split(*s[Y].axes, 4)
    s[Y].bind(block, "blockIdx.x")
    s[Y].bind(row, "threadIdx.y")
    s[Y].bind(*s[Y].reduce_axes, "threadIdx.x")
    monkeypatch.setattr(threads, "_converge", lambda statement, *_: statement)
    with pytest.raises(AssertionError, match="only some threads of a block reach a barrier"):
        ts.compile([X, Y], schedule=s, target=INTERPRETER)(normal(5, 64))


@pytest.mark.parametrize("kind", ["blockIdx.x", "threadIdx.x"])
def test_a_race_in_global_memory(kind):
    X = ts.placeholder((8,))
    Y = ts.scan((8,), lambda last, t: last + X[t], np.float32(0))
    function = ts.lower(ts.Schedule([Y]), [X, Y])
    function = replace(function, body=For(function.body.var, function.body.body, kind))
    with pytest.raises(AssertionError, match="another thread"):
        ts.build(function, target=INTERPRETER)(normal(8))
