"""Schedules that must be refused. The error names the stage, and the schedule stays as it was."""

from types import SimpleNamespace

import numpy as np
import pytest

import tensmith as ts
from support import normal
from support.schedules import check_kernel, state_of

LAST = ts.reducer(lambda a, b: ts.where(b != 0, b, a), 0, name="last")


def pipeline():
    """One stage of each kind, under one schedule."""
    n = ts.dim("n")
    X = ts.placeholder((n, 300), name="X")
    k, r = ts.reduce_axis(300, name="k"), ts.reduce_axis(n, name="r")
    P = ts.compute((n, 300), lambda i, j: X[i, j] + X[i, 299 - j], name="P")
    R = ts.compute((n, 4), lambda i, j: ts.sum(P[i, k] * j, k), name="R")
    T = ts.compute((4,), lambda j: ts.sum(R[r, j], r), name="T")
    Y = ts.compute((n, 4), lambda i, j: R[n - 1 - i, j] + R[i, j] + T[j], name="Y")
    L = ts.compute((), lambda: LAST(X[r, k], (r, k)), name="L")
    S = ts.scan((n, 4), lambda last, t, j: last[3 - j] + X[t, j], np.float32(0), name="S")
    H = ts.scatter((4,), X[r, k].astype("int32") % 4, 1, (r, k), name="H")
    s = ts.Schedule([Y, L, S, H])
    p = SimpleNamespace(s=s, n=n, arguments=[X, Y, L, S, H], X=s[X])
    vars(p).update({tensor.name: s[tensor] for tensor in (P, R, T, Y, L, S, H)})
    p.i, p.j, p.k = p.R.loops
    return p


def case(reason, action, *before):
    return pytest.param(reason, action, before, id=reason)


DOT = ts.intrinsics.dot_u8_i8
AT_ONCE = [
    case("R, axis k: threads would race", lambda p: p.R.parallel(p.k)),
    case("R, axis k: threads would race", lambda p: p.R.bind(p.k, "blockIdx.x")),
    case("R, axis i: it can be bound to one of", lambda p: p.R.bind(p.i, "warp.x")),
    case(
        "another loop is bound",
        lambda p: p.R.bind(p.j, "blockIdx.x"),
        lambda p: p.R.bind(p.i, "blockIdx.x"),
    ),
    case("R, axis i: the factor", lambda p: p.R.split(p.i, 0)),
    case("R, axis i: the factor", lambda p: p.R.split(p.i, 2.0)),
    case("R, axis i: the tail must be", lambda p: p.R.split(p.i, 2, "round")),
    case("R, axis k: a clamped tail", lambda p: p.R.split(p.k, 7, "clamp")),
    case("R, axis j: the factor", lambda p: p.R.tile(p.i, p.j, 4, -1)),
    case(
        "R, axis j: the factor",
        lambda p: p.R.tile(p.i, p.j, 4, -1),
        lambda p: p.P.compute_at(p.R, p.i),
    ),
    case("R, axis 0: name a loop by", lambda p: p.R.vectorize(0, 8)),
    case("named by one tensor", lambda p: p.P.compute_at("R", p.i)),
    case("P, axis i: it is not one of", lambda p: p.P.split(p.i, 2)),
    case("R, axis i: it is not one of", lambda p: p.R.unroll(p.i), lambda p: p.R.split(p.i, 2)),
    case("R, axis i: it is named twice", lambda p: p.R.reorder(p.i, p.j, p.i)),
    case("k is not the next loop", lambda p: p.R.fuse(p.i, p.k)),
    case("R, axis j: only one of it and k", lambda p: p.R.fuse(p.j, p.k)),
    case(
        "cannot be parallel and unrolled",
        lambda p: p.R.fuse(p.i, p.j),
        lambda p: (p.R.parallel(p.i), p.R.unroll(p.j)),
    ),
    case(
        "must stay inside i_outer",
        lambda p: p.R.reorder(*p.R.loops[1::-1]),
        lambda p: p.R.split(p.i, 4, "shorten"),
    ),
    case("R, axis i: its extent is not a constant", lambda p: p.R.vectorize(p.i)),
    case("R, axis i: its extent is not a constant", lambda p: p.R.unroll(p.i)),
    case("at most 256 lanes", lambda p: p.R.vectorize(p.k)),
    case("at most 256 lanes", lambda p: p.R.vectorize(p.k, 512)),
    case("1200 copies", lambda p: p.R.unroll(p.k), lambda p: p.R.unroll(p.j)),
    case("two that do not reduce", lambda p: p.R.vectorize(p.k, 4), lambda p: p.R.vectorize(p.j)),
    case("must stay innermost", lambda p: p.R.reorder(p.j, p.i), lambda p: p.R.vectorize(p.j)),
    case("no longer a loop", lambda p: p.P.compute_at(p.R, p.j), lambda p: p.R.vectorize(p.j)),
    case("other work is placed", lambda p: p.R.vectorize(p.j), lambda p: p.P.compute_at(p.R, p.j)),
    case("L, axis r: the order of steps", lambda p: p.L.reorder(*p.L.loops[::-1])),
    case("L, axis k: its steps must run in order", lambda p: p.L.vectorize(p.L.loops[1], 4)),
    case("L, axis k: the order of terms", lambda p: p.L.rfactor(p.L.loops[1])),
    case("S, axis t: each step of a scan", lambda p: p.S.parallel(p.S.loops[0])),
    case("S, axis j: it must stay inside", lambda p: p.S.reorder(*p.S.loops[::-1])),
    case("H, axis r: threads would race", lambda p: p.H.parallel(p.H.loops[0])),
    case("H, axis k: two lanes could", lambda p: p.H.vectorize(p.H.loops[1], 4)),
    case("R, axis j: it is not a reduction axis", lambda p: p.R.rfactor(p.j)),
    case("which rfactor replaces", lambda p: p.R.rfactor(p.k), lambda p: p.P.compute_at(p.R, p.k)),
    case("R, axis k: dot_u8_i8 takes one reduction loop of 4", lambda p: p.R.tensorize(p.k, DOT)),
    case(
        "sums products of uint8 by int8",
        lambda p: p.R.tensorize(p.R.loops[-1], DOT),
        lambda p: p.R.split(p.k, 4),
    ),
    case("Y: an output cannot be inlined", lambda p: p.Y.inline()),
    case("R: it reduces, and so does T", lambda p: p.R.inline()),
    case("R: other stages are placed", lambda p: p.R.inline(), lambda p: p.P.compute_at(p.R, p.i)),
    case("P: it has been inlined", lambda p: p.P.inline(), lambda p: p.P.inline()),
    case("P: it has been inlined", lambda p: p.P.cache_write("local"), lambda p: p.P.inline()),
    case("does not come after T", lambda p: p.T.compute_at(p.R, p.i)),
    case("Y: an output cannot be computed in part", lambda p: p.Y.compute_at(p.S, p.S.loops[0])),
    case("Y: it does not read P", lambda p: p.Y.reverse_compute_at(p.P, p.P.loops[0])),
    case("the reduction is unfinished", lambda p: p.Y.reverse_compute_at(p.R, p.k)),
    case("R, axis i: Y cannot run here", lambda p: p.Y.reverse_compute_at(p.R, p.i)),
    case("X: the scope is one of", lambda p: p.X.cache_read("texture", [p.P])),
    case("X: cache_read takes some of its readers", lambda p: p.X.cache_read("local", [p.P, p.Y])),
    case("two elements to one place", lambda p: p.X.cache_read("local", [p.P], lambda i, j: i + j)),
    case("X is not computed", lambda p: p.X.inline()),
    case("P: the index map must take 2", lambda p: p.P.transform_layout(lambda i: i)),
    case("never negative", lambda p: p.P.transform_layout(lambda i, j: (i, j - 1))),
    case("two elements to one place", lambda p: p.P.transform_layout(lambda i, j: (i, j // 2))),
    case("R: it can be specialised only on a test of sizes", lambda p: p.R.specialize(p.n + 1)),
    case("R: it does not read X", lambda p: p.R.prefetch(p.X.tensor, p.i, 1)),
    case("H: it does not read H", lambda p: p.H.prefetch(p.H.tensor, p.H.loops[0], 1)),
    case("P: it reads X in several places", lambda p: p.P.pack(p.X.tensor)),
]


@pytest.mark.parametrize(("reason", "action", "before"), AT_ONCE)
def test_a_refused_primitive_changes_nothing(reason, action, before):
    p = pipeline()
    for step in before:
        step(p)
    state, text = state_of(p.s), str(ts.lower(p.s, p.arguments))
    with pytest.raises(ts.ScheduleError, match=reason):
        action(p)
    assert state_of(p.s) == state
    assert str(ts.lower(p.s, p.arguments)) == text


# Later primitives could still make these right, so they are judged when lowering.
WHEN_LOWERED = [
    case("at axis j of T, but read outside", lambda p: p.R.compute_at(p.T, *p.T.axes)),
    case("P: store_at needs compute_at", lambda p: p.P.store_at(p.R, p.i)),
    case(
        "R, axis j: P is stored here, but computed further out",
        lambda p: (p.P.compute_at(p.R, p.i), p.P.store_at(p.R, p.j)),
    ),
    case(
        "P, axis j: a vector has at most 256 lanes",
        lambda p: (p.P.compute_at(p.R, p.i), p.P.vectorize(p.P.axes[1])),
    ),
    case("Y: an argument keeps", lambda p: p.Y.transform_layout(lambda i, j: (j, i))),
]  # fmt: skip


@pytest.mark.parametrize(("reason", "action", "before"), WHEN_LOWERED)
def test_an_unfinished_schedule_is_refused_when_lowered(reason, action, before):
    p = pipeline()
    action(p)
    with pytest.raises(ts.ScheduleError, match=reason):
        ts.lower(p.s, p.arguments)


def test_unrolled_stages_inside_each_other_count_together():
    X = ts.placeholder((200,))
    P = ts.compute((200,), lambda i: X[i] + 1)
    Y = ts.compute((100,), lambda i: P[i] + P[i + 100], name="Y")
    s = ts.Schedule([Y])
    s[P].compute_at(Y, *s[Y].axes)
    for stage in (s[P], s[Y]):
        stage.unroll(*stage.axes)
    with pytest.raises(
        ts.ScheduleError, match="Y: with the stages inside it, unrolling makes 10100"
    ):
        ts.lower(s, [X, Y])


def test_a_copy_is_independent():
    X = ts.placeholder((9, 5))
    P = ts.compute((9, 5), lambda i, j: X[i, j] + 1)
    Y = ts.compute((9, 5), lambda i, j: P[i, j] * 2)
    s = ts.Schedule([Y])
    i, j = s[Y].axes
    s[P].compute_at(Y, i)
    state, twin = state_of(s), s.copy()
    twin[Y].split(i, 4)
    twin[Y].vectorize(j)
    twin[P].cache_write("local")
    assert state_of(s) == state != state_of(twin)
    for schedule in (s, twin):
        check_kernel([X, Y], [normal(9, 5)], (normal(9, 5) + 1) * 2, schedule)
