"""LLVM, C, the interpreter and NumPy must agree, with guard pages round the buffers.

Programs are numbered, and run in chunks. FUZZ_PROGRAMS="start:stop" picks them; `make fuzz` runs
20,000. With `-s`, each number is shown before its program runs, which finds a crash.
"""

import contextlib
import os
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import tensmith as ts
from fuzz.expressions import DTYPES, awkward_values, is_float, random_expression
from fuzz.primitives import FAVOURED, RECIPES, random_actions
from fuzz.programs import SIZES, Program
from support.compilers import CHECKING, built_with, is_installed
from support.guarded import call_guarded
from support.schedules import state_of
from tensmith.loops.expr import Var
from tensmith.loops.passes.unroll import most_copies
from tensmith.loops.passes.work import instruction_count
from tensmith.loops.polynomial import as_index, sub
from tensmith.loops.sizes import signature_of
from tensmith.loops.stmt import For, map_children, substitute_in
from tensmith.loops.walk import substitute
from tensmith.schedule import placement

CHUNK = 240
START, STOP = map(int, os.environ.get("FUZZ_PROGRAMS", f"0:{CHUNK}").split(":"))
# A C compiler takes far longer than all the rest.
C_EVERY = int(os.environ.get("FUZZ_C_EVERY", "13"))
# Under the sanitiser, a few long programs would take minutes each.
LONGEST_C = 50_000
# The second has neither half-precision instructions nor masked loads.
TARGETS = [ts.Target(), ts.Target(features="-avx"), ts.Target(features="-avx512f")]
# Recomputing and unrolling multiply, and a few programs would take all the time.
MOST_WORK, MOST_COPIES = 150_000, 48


def random_pipeline(random):
    program = Program(random)
    return (*zip(*program.inputs, strict=True), *zip(*program.outputs, strict=True))


def random_elementwise(random):
    dtypes = [DTYPES[number] for number in random.choice(len(DTYPES), 2)]
    given = [awkward_values(random, dtype, 37) for dtype in (*dtypes, dtypes[1])]
    inputs = [ts.placeholder((37,), array.dtype) for array in given]
    expected = []

    def element(i):
        leaves = [(tensor[i], array) for tensor, array in zip(inputs, given, strict=True)]
        value, array = random_expression(random, leaves, random.integers(1, 5))
        expected.append(array)
        return value

    return inputs, given, [ts.compute((37,), element)], expected


def is_affordable(function):
    work = instruction_count(function.body)
    most = substitute(work, dict.fromkeys(work.variables, as_index(max(SIZES)))).high
    return most <= MOST_WORK and most_copies(function.body) <= MOST_COPIES


def can_run(schedule, arguments):
    try:
        function = ts.lower(schedule, arguments)
        # A test of a size that no input has is refused here.
        signature_of(function)
    except (ts.ScheduleError, ts.ArgumentError):
        return False
    return is_affordable(function)


def random_schedule(
    random, outputs, arguments, used, offer=random_actions, favoured=FAVOURED, target="cpu"
):
    schedule = ts.auto_schedule(outputs, target) if random.random() < 0.15 else None
    if not (schedule and is_affordable(ts.lower(schedule, arguments))):
        schedule = ts.Schedule(outputs)
    # Lowering is slow, so it checks a few primitives at a time, and drops the last until they pass.
    for _ in range(random.integers(1, 5)):
        trials = [(schedule, None)]
        for _ in range(7):
            trial = trials[-1][0].copy()
            actions, before = offer(random, trial), state_of(trial)
            name = str(random.choice([*actions, *favoured]))
            try:
                actions[name]()
            except ts.ScheduleError:
                is_recipe = name in RECIPES or offer is not random_actions
                assert is_recipe or state_of(trial) == before, f"a refused {name} left a mark"
            else:
                trials.append((trial, name))
        while trials[1:] and not can_run(trials[-1][0], arguments):
            trials.pop()
        schedule = trials[-1][0]
        used.update(name for _, name in trials[1:])
    return schedule


def backwards(statement):
    """Reverses each loop that claims to have independent steps, to show any that does not."""
    statement = map_children(statement, backwards)
    if not isinstance(statement, For) or statement.kind in ("serial", "unrolled"):
        return statement
    var = Var(statement.var.name, statement.var.extent)
    return For(var, substitute_in(statement.body, {statement.var: sub(var.extent, var, -1)}))


def run_program(number, used):
    random = np.random.default_rng(number)
    with np.errstate(all="ignore"):
        make = random_pipeline if number % 4 else random_elementwise
        inputs, given, outputs, expected = make(random)
    schedule = random_schedule(random, outputs, [*inputs, *outputs], used)

    def counted_slide(*args, slide=placement.slide):
        if (window := slide(*args)) and window.fresh != window.stored:
            used.update(["sliding window"] + ["folded storage"] * bool(window.folded))
        return window

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(placement, "slide", counted_slide)
        function = ts.lower(schedule, [*inputs, *outputs])
    native = ts.build(function, target=TARGETS[number % len(TARGETS)])
    # Of all shuffles, only a transpose's first round has this pattern.
    used["register transpose"] += "<i32 0, i32 4, i32 2, i32 6>" in native.source()
    oracle = ts.build(replace(function, body=backwards(function.body)), target="interpreter")
    modules = {"the interpreter": oracle, "LLVM": native}
    if "Idx" in str(function):
        # A block may be asked for more threads or shared memory than it has.
        with contextlib.suppress(ts.ScheduleError):
            modules["the GPU's interpreter"] = ts.build(function, target="interpreter:sm_90")
    compiler = list(CHECKING.values())[number // C_EVERY // len(TARGETS) % len(CHECKING)]
    if number % C_EVERY == 0 and is_installed(compiler):
        target = replace(TARGETS[number % len(TARGETS)], backend="c")
        if len((module := ts.build(function, target=target)).source()) <= LONGEST_C:
            modules[compiler] = built_with(compiler, module)
    for where, module in modules.items():
        results = call_guarded(module, given, expected, random.integers(2))
        assert_identical(results, expected, where, function)


def assert_identical(results, expected, where, function):
    for got, want in zip(results, expected, strict=True):
        if is_float(want.dtype):
            with np.errstate(all="ignore"):
                got, want = got.astype(np.float64), want.astype(np.float64)
            assert (np.signbit(got) == np.signbit(want))[~np.isnan(want)].all(), str(function)
        if not np.array_equal(got, want, equal_nan=True):
            pytest.fail(f"{where} gives\n{got}\nand NumPy\n{want}\nfor\n{function}")


@pytest.mark.parametrize("number", [2162, 8099])
def test_programs_whose_masked_loads_llvm_would_widen(number):
    run_program(number, Counter())


@pytest.mark.parametrize("start", range(START, STOP, CHUNK))
def test_random_programs_under_random_schedules(start):
    used = Counter()
    for number in range(start, min(start + CHUNK, STOP)):
        print(number, end=" ", flush=True)
        run_program(number, used)
    print(f"\nused: {dict(sorted(used.items()))}")
    if start == 0 and STOP >= CHUNK:
        primitives = random_actions(
            np.random.default_rng(0), ts.Schedule(ts.compute(1, lambda i: i))
        )
        wanted = [*primitives, "sliding window", "folded storage", "register transpose"]
        assert [name for name in wanted if used[name] < 2] == []
