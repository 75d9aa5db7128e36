"""LLVM, the interpreter and NumPy must agree, with guard pages round the buffers.

RANDOM_PROGRAMS sets how many programs are run; `make fuzz` runs 20,000.
"""

import os

import numpy as np
import pytest

import tensmith as ts
from fuzz.expressions import DTYPES, awkward_values, is_float, random_expression
from fuzz.primitives import apply_random_primitive
from fuzz.programs import Program
from support.guarded import call_guarded
from tensmith.loops.sizes import signature_of

COUNT = int(os.environ.get("RANDOM_PROGRAMS", "300"))
# The second has neither half-precision instructions nor masked loads.
TARGETS = [ts.Target(), ts.Target(features="-avx"), ts.Target(features="-avx512f")]


def random_schedule(random, outputs, arguments):
    schedule = ts.auto_schedule(outputs) if random.random() < 0.15 else ts.Schedule(outputs)
    for _ in range(random.integers(4, 30)):
        trial = schedule.copy()
        try:
            apply_random_primitive(random, trial)
            # A test of a size that no input has is refused here.
            signature_of(ts.lower(trial, arguments))
        except (ts.ScheduleError, ts.ArgumentError):
            continue
        schedule = trial
    return ts.lower(schedule, arguments)


def check(function, seed, inputs, expected):
    for target in (ts.Target(backend="interpreter"), TARGETS[seed % len(TARGETS)]):
        results = call_guarded(ts.build(function, target=target), inputs, expected, seed % 2)
        for got, want in zip(results, expected, strict=True):
            if is_float(want.dtype):
                got, want = got.astype(np.float64), want.astype(np.float64)
                assert (np.signbit(got) == np.signbit(want))[~np.isnan(want)].all(), str(function)
            np.testing.assert_array_equal(got, want, f"{target}\n{function}", strict=True)


@pytest.mark.parametrize("seed", range(COUNT))
def test_a_random_pipeline_under_a_random_schedule(seed):
    random = np.random.default_rng(seed)
    program = Program(random)
    (inputs, given), (outputs, expected) = (
        zip(*program.inputs, strict=True),
        zip(*program.outputs, strict=True),
    )
    check(random_schedule(random, outputs, [*inputs, *outputs]), seed, given, expected)


@pytest.mark.parametrize("seed", range(COUNT // 2))
def test_a_random_expression_on_any_types(seed):
    random = np.random.default_rng([seed, 1])
    dtypes = [DTYPES[number] for number in random.choice(len(DTYPES), 2)]
    given = [awkward_values(random, dtype, 37) for dtype in (*dtypes, dtypes[1])]
    inputs = [ts.placeholder((37,), array.dtype) for array in given]
    expected = []

    def element(i):
        leaves = [(tensor[i], array) for tensor, array in zip(inputs, given, strict=True)]
        value, array = random_expression(random, leaves, random.integers(1, 5))
        expected.append(array)
        return value

    with np.errstate(all="ignore"):
        output = ts.compute((37,), element)
        check(random_schedule(random, [output], [*inputs, output]), seed, given, expected)
