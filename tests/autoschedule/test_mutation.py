"""Neighbours of automatic schedules are many, and compute the same."""

import contextlib
from random import Random

import numpy as np
import pytest

import tensmith as ts
from fuzz.programs import Program
from support import assert_close, normal
from support.guarded import call_guarded
from support.kernels import matmul
from tensmith.autoschedule import mutation
from tensmith.autoschedule.replanning import replanned
from tensmith.autoschedule.wins import Choice

PROGRAMS = 40


def softmax(rows, columns):
    X, k = ts.placeholder((rows, columns)), ts.reduce_axis(columns)
    E = ts.compute(X.shape, lambda i, j: ts.exp(X[i, j]))
    total = ts.compute((rows,), lambda i: ts.sum(E[i, k], k))
    return X, ts.compute(X.shape, lambda i, j: E[i, j] / total[i])


def test_every_kind_of_change_applies_and_keeps_the_result(monkeypatch):
    a, b, x = normal(50, 1300), normal(1300, 100), normal(300, 90)
    cases = [
        (matmul(ts.dim("n"), 1300, 100), [a, b], a.astype("d") @ b),
        (softmax(300, 90), [x], np.exp(x) / np.exp(x).sum(1, keepdims=True)),
    ]
    for change in list(mutation._CHANGES):
        monkeypatch.setattr(mutation, "_CHANGES", {change: 1})
        found = 0
        for arguments, inputs, expected in cases:
            automatic = ts.auto_schedule(arguments[-1])
            text, random = str(automatic), Random(0)
            for _ in range(30):
                schedule = mutation.mutated(automatic, ts.Target(), {}, random)
                assert str(automatic) == text
                assert str(schedule).count(".accumulate(") == text.count(".accumulate(")
                try:
                    function = ts.lower(schedule, arguments)
                except ts.ScheduleError:
                    continue
                if str(schedule) != text:
                    (got,) = call_guarded(ts.build(function), inputs, [expected.astype("f")], True)
                    assert_close(got, expected)
                    found += 1
                    break
        assert found, change.__name__


def test_neighbours_of_any_program_lower_or_are_refused():
    lowered = 0
    for number in range(PROGRAMS):
        with np.errstate(all="ignore"):
            program = Program(np.random.default_rng(number))
        inputs, outputs = ([x for x, _ in each] for each in (program.inputs, program.outputs))
        schedule = ts.auto_schedule(outputs)
        for seed in range(4):
            schedule = mutation.mutated(schedule, ts.Target(), {}, Random(number + seed))
        with contextlib.suppress(ts.ScheduleError):
            lowered += bool(ts.lower(schedule, [*inputs, *outputs]))
    assert lowered > 0.8 * PROGRAMS


def test_replanning_reaches_other_vector_axes_and_keeps_the_layout():
    arguments, a, b = matmul(96, 64, 96), normal(96, 64), normal(64, 96)
    choice, random = Choice(ts.auto_schedule(arguments[-1]), arguments), Random(0)
    schedules = [replanned(choice, ts.Target(), random) for _ in range(60)]
    by_axis = {s[arguments[-1]].vector_loops()[-1].name[0]: s for s in schedules}
    assert by_axis.keys() >= {"i", "j"}
    for schedule in by_axis.values():
        assert_close(ts.build(choice.lower(schedule))(a, b), a @ b)


def key_of(arguments):
    return Choice(ts.auto_schedule(arguments[-1]), arguments).key()


def test_a_key_ignores_names_and_nothing_else():
    def reduction(size="n", columns=64, dtype="float32", kind=ts.sum, scale=2, name="X"):
        X, k = ts.placeholder((ts.dim(size), columns), dtype, name), ts.reduce_axis(columns, name)
        return X, ts.compute(X.shape[:1], lambda i: kind(X[i, k] + scale, k), name)

    assert key_of(reduction()) == key_of(reduction(size="batch", name="other"))
    changes = [{}, {"columns": 128}, {"dtype": "int32"}, {"kind": ts.max}, {"scale": 3}]
    assert len({key_of(reduction(**change)) for change in changes}) == len(changes)
    X, Y = reduction()
    assert Choice(ts.Schedule([Y]), [X, Y]).key() != key_of([X, Y])


def test_a_candidate_keeps_the_layout_that_other_kernels_read():
    A, B, C = matmul(8, 8, 8)
    turned = ts.Schedule([C])
    turned[C].transform_layout(lambda i, j: (j, i))
    with pytest.raises(ts.ScheduleError, match="layout must stay"):
        Choice(ts.Schedule([C]), [A, B, C]).lower(turned)
