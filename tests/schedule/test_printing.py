"""A schedule prints as the Python that rebuilds it, and its steps can be replayed from JSON."""

import json
import re

import numpy as np
import pytest

import tensmith as ts
from fuzz.primitives import random_actions
from fuzz.programs import Program
from support import assert_close, normal
from support.kernels import matmul
from tensmith.schedule.replay import replay


def rebuilt(schedule, text=None):
    """Runs the text, with only `ts` and the outputs defined."""
    text = text or str(schedule)
    names = re.match(r"s = ts.Schedule\(\[(.*)\]\)", text)[1].split(", ")
    scope = {"ts": ts, **dict(zip(names, schedule.outputs, strict=True))}
    exec(text, scope)
    return scope["s"]


def loops_or_refusal(schedule, arguments):
    try:
        return str(ts.lower(schedule, arguments))
    except ts.Error as error:
        return str(error)


def check_round_trips(schedule, arguments):
    steps = json.loads(json.dumps(schedule.trace.steps))
    for twin in (rebuilt(schedule), replay(steps, schedule.outputs)):
        assert str(twin) == str(schedule)
        assert loops_or_refusal(twin, arguments) == loops_or_refusal(schedule, arguments)


def test_the_text_is_what_a_user_would_write():
    A, B, C = matmul(ts.dim("n"), 64, 64)
    s = ts.Schedule([C])
    io, jo, ii, ji = s[C].tile(*s[C].axes, np.int64(4), columns=16)
    s[C].reorder(io, jo, ii, ji)
    s[C].reorder(*s[C].reduce_axes, ii, ji)
    with pytest.raises(ts.ScheduleError):
        s[C].parallel(*s[C].reduce_axes)
    s[s[A].cache_read("local", [s[C]], lambda i, k: (k, i))].compute_at(C, io)
    s[C].pack(B, jo)
    s[C].specialize(ts.dim("n") < 4).split(ii, 2, "shorten")
    assert str(s).splitlines() == [
        "s = ts.Schedule([C])",
        "A, B, *_ = s.tensors",
        "i, j = s[C].axes",
        "i_outer, j_outer, i_inner, j_inner = s[C].tile(i, j, 4, 16)",
        "(k,) = s[C].reduce_axes",
        "s[C].reorder(k, i_inner, j_inner)",
        'A_read_cache = s[A].cache_read("local", [C], index_map=lambda i0, i1: [i1, i0])',
        "s[A_read_cache].compute_at(C, i_outer)",
        "s[C].pack(B, at=j_outer)",
        'special = s[C].specialize(ts.dim("n") < 4)',
        'i_inner_outer, i_inner_inner = special.split(i_inner, 2, tail="shorten")',
    ]
    check_round_trips(s, [A, B, C])


def test_an_automatic_schedule_can_be_edited_as_text():
    A, B, C = matmul(50, 40, 200)
    automatic = ts.auto_schedule([C])
    text, count = re.subn(r"split\(j, \d+", "split(j, 48", str(automatic))
    assert count == 1
    edited = rebuilt(automatic, text)
    assert "48 * j_outer" in str(ts.lower(edited, [A, B, C]))
    a, b = normal(50, 40), normal(40, 200)
    assert_close(ts.compile([A, B, C], schedule=edited)(a, b), a @ b)


@pytest.mark.parametrize(
    ("dtype", "target", "step"),
    [
        ("float16", "cuda:sm_90", "ts.intrinsics.mma_f16"),
        ("float32", "cuda:sm_80", "threadIdx.x"),
    ],
)
def test_schedules_for_gpus_round_trip(dtype, target, step):
    arguments = matmul(256, 256, 256, dtype)
    s = ts.auto_schedule(arguments[-1], target)
    assert step in str(s)
    check_round_trips(s, arguments)


def test_a_copy_has_a_history_of_its_own():
    A, B, C = matmul(ts.dim("n"), 8, 8)
    s = ts.Schedule([C])
    s[C].specialize(ts.dim("n") == 1)
    before, twin = str(s), s.copy()
    twin[C].variants[0].unroll(twin[C].axes[1])
    assert str(s) == before
    assert str(twin).endswith("special.unroll(j)")
    check_round_trips(twin, [A, B, C])


def test_one_of_several_reads_is_named_by_its_place():
    X = ts.placeholder((32, 16), name="X")
    k = ts.reduce_axis(16, name="k")
    G = ts.compute((32, 32), lambda i, j: ts.sum(X[i, k] * X[j, k], k), name="G")
    s = ts.Schedule([G])
    s[G].pack(s[G].reads_of(X)[1])
    assert str(s).endswith("s[G].pack(s[G].reads_of(X)[1])")
    check_round_trips(s, [X, G])


@pytest.mark.parametrize(
    "name", ["s", "ts", "lambda", "__debug__", "", "0", "é", "a.b/c", '"); 1 / 0 #\n']
)
def test_names_stay_text(name):
    size = ts.dim(name + "😀")
    X = ts.placeholder((size, 8), name=name)
    P = ts.compute(X.shape, lambda s, ts: X[s, ts] + 1, name=name)
    Q = ts.compute(X.shape, lambda s, ts: P[s, ts] * 2, name=name)
    s = ts.Schedule([Q])
    s[P].transform_layout(lambda i, j: (size - 1 - i, j // 3, j % 3), pad_value=-np.inf)
    s[Q].specialize(~(size % 4 == 0) & (ts.minimum(size, 9) / 2 > 1.5)).prefetch(P, s[Q].axes[0])
    s[X].cache_read("global", [P])
    check_round_trips(s, [X, Q])


def test_random_schedules_and_automatic_ones_round_trip():
    used = set()
    for number in range(70):
        random = np.random.default_rng(number)
        with np.errstate(all="ignore"):
            program = Program(random)
        inputs, outputs = ([x for x, _ in each] for each in (program.inputs, program.outputs))
        s = ts.auto_schedule(outputs) if number % 3 == 0 else ts.Schedule(outputs)
        for _ in range(12):
            actions = random_actions(random, s)
            try:
                actions[random.choice(list(actions))]()
            except ts.ScheduleError:
                s = s.copy()
        check_round_trips(s, [*inputs, *outputs])
        used.update(step.action for step in s.trace.steps)
    assert len(used) >= 24


@pytest.mark.parametrize(
    "step",
    [
        [["stage", ["tensor", 2]], "__setattr__", ["loops", None], {}, 0],
        [["stage", ["tensor", 2]], "clone", [], {}, 1],
        ["text", "upper", [], {}, 1],
        [["stage", ["tensor", 9]], "inline", [], {}, 0],
        [["stage", ["tensor", 2]], "unroll", [["intrinsic", "apply"]], {}, 0],
        [["stage", ["tensor", 2]], "axes", [], {}, 3],
        ["short"],
    ],
)
def test_replaying_calls_nothing_but_primitives(step):
    with pytest.raises(ts.ScheduleError, match="does not fit"):
        replay([step], [matmul(4, 4, 4)[2]])
