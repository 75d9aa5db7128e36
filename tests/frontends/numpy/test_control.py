"""`ts.fori_loop`, `ts.while_loop` and `ts.cond`, against the same code run by Python."""

import dataclasses
import re
import typing

import numpy as np
import pytest

import tensmith as ts
from support import normal
from support.jit import check, check_call


def diffuse(u, steps, rate):
    def step(_, u):
        u[1:-1] += rate * (u[2:] - 2 * u[1:-1] + u[:-2])
        return u

    return ts.fori_loop(0, steps, step, u)


def test_outside_jit_they_are_plain_python():
    u = np.array([0.0, 4, 0, 0])
    np.testing.assert_array_equal(diffuse(u, 1, 0.25), [0, 2, 1, 0])
    np.testing.assert_array_equal(u, [0, 4, 0, 0])
    assert ts.while_loop(lambda n: n < 100, lambda n: n * 3, 1) == 243
    assert ts.cond(False, min, max, 1, 2) == 2


def test_the_length_of_a_loop_stops_recompiling():
    compiled = ts.jit(diffuse)
    for steps in (3, 10, 0, 1, 1000, -4, 7, 7, 7):
        check_call(compiled, normal(20, dtype=float), steps, 0.1 + steps / 1e4)
    assert compiled.compilations == 3


def swaps(x):
    return ts.fori_loop(2, 7, lambda i, s: {"a": s["b"], "b": s["a"] + i}, {"a": x, "b": -x})


def python_numbers(x):
    return ts.fori_loop(0, len(x), lambda i, s: (s[0] + x[i], s[1] + i, s[2] * 0.5), (0, 0, 1))


def fills_an_outer_array(x):
    out = np.zeros((4, 6))

    def body(i, total):
        out[i] = total
        x[i] = 0
        return total + x

    return ts.fori_loop(0, 4, body, x), out


def keeps_a_history(x):
    def step(i, history):
        history[i, 1:] = history[i - 1, :-1] * 2
        history[i, 0] = history[i - 1].sum()
        return history

    return ts.fori_loop(1, 8, step, np.tile(x, (8, 1)))


def reads_before_it_writes(x):
    def step(i, state):
        rows, total, _ = state
        old, before = rows[i].copy(), rows * 1
        rows[i] = rows[i, ::-1]
        return rows, total + old, before

    rows = np.outer(x, x + 1)
    return ts.fori_loop(0, 6, step, (rows, x, rows))


def returns_one_array_twice(x):
    def step(i, state):
        state[1][i] += state[0][i - 1]
        return state[1], state[1]

    return ts.fori_loop(0, 6, step, (x, x * 2))


def slides(x):
    return ts.fori_loop(0, 4, lambda i, s: s + x[i : i + 3] * x[-i:].sum(), np.zeros(3, x.dtype))


def grows(x):
    return ts.fori_loop(0, 3, lambda i, s: np.concatenate([s, x[:i]]), x)


def newton(x):
    a = abs(x) + 1
    return ts.while_loop(
        lambda s: abs(s[0] ** 2 - a).max() > 1e-4,
        lambda s: ((s[0] + a / s[0]) / 2, s[1] + 1),
        (a, 0),
    )


def never_starts(x):
    return ts.while_loop(lambda s: s.sum() > 1e9, lambda s: s * 2, x)


def branches(x):
    return [
        ts.cond(sign * x[0] > 0, lambda v: (v * 2, 1), lambda v: (-v, v[0]), x)[0]
        for sign in (1, -1)
    ]


def writes_in_one_branch(x):
    def clear(v):
        v[:2] = 0

    for sign in (1, -1):
        ts.cond(sign * x[3] > 0, clear, lambda v: None, x[::sign])
    ts.cond(True, clear, lambda v: None, x[1:])


def nested(x):
    counts = np.zeros(2, int)

    def count(side):
        counts[side] += 1

    def row(i, total):
        def cell(j, total):
            ts.cond(x[i] < x[j], lambda: count(0), lambda: count(1))
            return total + x[i] * x[j]

        return ts.fori_loop(i, 6, cell, total)

    return ts.fori_loop(0, 6, row, 0.0), counts


def fills_a_table(x):
    table = np.zeros((6, 6))

    def fill(i, j):
        table[i, j] = max(table[i - 1, j], table[i, j - 1]) + x[i] * x[j]

    def row(i, _):
        table[i, 0] = x[i]
        ts.fori_loop(1, 6, lambda j, _: ts.cond(x[i] > x[j], fill, lambda *_: None, i, j), None)

    ts.fori_loop(0, 6, row, None)
    return table


@dataclasses.dataclass(frozen=True)
class Motion:
    place: np.ndarray
    speed: float


class Pair(typing.NamedTuple):
    a: np.ndarray
    b: float = 2.0

    def swapped(self):
        return Pair(self.a * self.b, self.a[0])


def carries_records(x):
    def step(i, state):
        motion, pair = state
        motion.place[i] += motion.speed
        return Motion(motion.place, motion.speed * 2), pair.swapped()

    motion, pair = ts.fori_loop(0, 3, step, (Motion(x, 1.0), Pair(x)))
    return dataclasses.asdict(motion), pair


@pytest.mark.parametrize(
    "function",
    [swaps, python_numbers, fills_an_outer_array, slides, grows, newton, never_starts, branches,
     writes_in_one_branch, nested, keeps_a_history, reads_before_it_writes,
     returns_one_array_twice, carries_records, fills_a_table],
)  # fmt: skip
def test_matches_python(function):
    check(function, normal(6))


@pytest.mark.parametrize("function", [keeps_a_history, fills_a_table])
def test_a_loop_that_fills_an_array_copies_nothing_at_each_step(function):
    source = ts.jit(function, target="interpreter").module_for(normal(6)).source()
    body = re.search(r"while.*?\n  }", source, re.DOTALL)[0]
    assert "scatter" in body
    assert "copy" not in body


def changes_type(x):
    return ts.fori_loop(0, 3, lambda i, s: s + np.ones(6), x)


def changes_structure(x):
    return ts.cond(x[0] > 0, lambda: (x, x), lambda: x)


def appends(x):
    seen = []
    return ts.fori_loop(0, 3, lambda i, s: seen.append(s) or s, x)


def counts_in_python(x):
    total = 0

    def body(i, s):
        nonlocal total
        total += 1
        return s

    return ts.fori_loop(0, 3, body, x) + total


def counts_in_a_class(x):
    class Steps:
        count = 0

    def body(i, s):
        Steps.count += 1
        return s

    return ts.fori_loop(0, 3, body, x) + Steps.count


def advances(x):
    steps = iter([1, 2, 3])
    return ts.fori_loop(0, 3, lambda i, s: s + next(steps), x)


def asks_many(x):
    return ts.while_loop(lambda s: s > 0, lambda s: s - 1, x)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (changes_type, "both a float32 array with 1 axes and a float64 .*astype"),
        (changes_structure, r"different structures, \(_, _\) and _"),
        (appends, "changes a variable or a list outside itself"),
        (counts_in_python, "return the value as part of the state"),
        (counts_in_a_class, "return the value as part of the state"),
        (advances, "can reach an iterator"),
        (asks_many, r"use \.any\(\) or \.all\(\)"),
    ],
)
def test_misuse(function, message):
    with pytest.raises(ts.Error, match=rf"test_control.py:\d+: .*{message}"):
        ts.jit(function)(normal(6))
