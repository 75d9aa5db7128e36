"""The random programs, under random schedules for a GPU.

The interpreter, which reports races, the PTX, the same loops on the CPU, and NumPy must all agree.
FUZZ_PROGRAMS="start:stop" picks the programs.
"""

import os
from collections import Counter

import numpy as np
import pytest

import tensmith as ts
from fuzz import picker, programs
from fuzz.expressions import DTYPES
from fuzz.primitives import random_actions
from fuzz.test_random_programs import assert_identical, random_elementwise, random_schedule
from support.gpu import INTERPRETER, any_gpu, assemble

CHUNK = 60
START, STOP = map(int, os.environ.get("FUZZ_PROGRAMS", f"0:{CHUNK}").split(":"))
THREADS = ["threadIdx.x", "threadIdx.x", "threadIdx.y", "threadIdx.z"]
FAVOURED = ["grid", "grid", "threads", "threads", "sum by threads", "shared cache", "in block"] * 2
FAVOURED += ["tiles", "tiles", "tiles", "tensor cores", "tensor cores", "pipeline", "vectorize"]
FEATURES = {
    "barriers": "bar.sync",
    "shuffles": "shfl.sync",
    "deferred copies": "cp.async.c",
    "matrix products": "mma.sync",
    "matrix loads": "ldmatrix",
    "vectors": "st.global.v",
}


class Program(programs.Program):
    def end_with_halves(self):
        self.outputs[0] = self.halves(*self.stages[-1])

    def halves(self, X, x):
        """A product, on numbers so small that its float32 sum is exact."""
        dtype = self.pick([each for each in DTYPES if each.name.endswith("float16")])
        W, w = self.input((X.shape[1], x.shape[1]), self.pick(self.sizes), np.dtype("int8"))
        k = ts.reduce_axis(X.shape[1])

        def element(i, j):
            a, b = ((factor % 7).astype(dtype).astype("float32") for factor in (X[i, k], W[k, j]))
            return ts.sum(a * b, k).astype("int32")

        return self.compute((X.shape[0], W.shape[1]), element), x % 7 @ (w % 7)


def gpu_actions(random, schedule):
    pick = picker(random)
    stages = list(schedule.stages.values())
    stage = pick(stages)
    summing = pick([x for x in stages if x.reduction and len(x.axes) == 2][-1:] * 3 + [stage])
    spatial = [axis for axis in stage.loops if not axis.reduces]
    axis, factor = pick(spatial), pick([2, 3, 4, 4, 8, 32, 40])
    term = pick([x for x in stage.loops if x.reduces])
    read = pick(sorted(stage.body.buffers - {stage.definition.itself}, key=lambda x: x.serial))

    def grid():
        outer, inner = stage.split(axis, factor, pick(["guard", "guard", "clamp", "shorten"]))
        stage.reorder(outer, *(x for x in stage.loops if x is not outer))
        stage.bind(outer, pick(["blockIdx.x", "blockIdx.y"]))
        stage.bind(inner, pick(THREADS))

    def in_block():
        bound = [(x, loop) for x in stages for loop, kind in x.kinds.items() if "Idx" in kind]
        stage.compute_at(*pick(bound) or (stage, axis))

    def shared_cache():
        place = pick([term, pick(stage.loops)])
        schedule[schedule[read].cache_read("shared", [stage])].compute_at(stage, place)
        if pick([0, 1]):
            stage.pipeline(place, pick([2, 3]))

    def tiled(rows, columns, depth):
        if summing.loops != [*summing.axes, *summing.reduce_axes] or len(summing.loops) != 3:
            raise ts.ScheduleError("it is no plain product")
        by, bx, i, j = summing.tile(*summing.axes, rows, columns)
        ko, ki = summing.split(*summing.reduce_axes, depth)
        summing.reorder(ko, i, j, ki)
        summing.bind(by, "blockIdx.y")
        summing.bind(bx, "blockIdx.x")
        if pick([0, 1, 1]):
            summing.share_operands(ko)
            if count := pick([0, 2, 3, 4]):
                summing.pipeline(ko, count)
        return i, j

    def tiles():
        for each, to in zip(
            tiled(pick([2, 8]), pick([4, 5]), pick([2, 4])), THREADS[2::-2], strict=True
        ):
            summing.bind(each, to)

    def tensor_cores():
        i, _ = tiled(16, 8, 16)
        names = {term.args[0].dtype.name for term in summing.reduction.terms if term.args}
        summing.tensorize(
            i, ts.intrinsics.mma_f16 if "float16" in names else ts.intrinsics.mma_bf16
        )

    return random_actions(random, schedule) | {
        "grid": grid,
        "threads": lambda: stage.bind(pick([axis, stage.split(axis, factor)[1]]), pick(THREADS)),
        "sum by threads": lambda: stage.bind(stage.split(term, factor)[1], pick(THREADS)),
        "in block": in_block,
        "shared cache": shared_cache,
        "pipeline": lambda: stage.pipeline(pick(stage.loops), pick([2, 3])),
        "share_operands": lambda: stage.share_operands(term),
        "tiles": tiles,
        "tensor cores": tensor_cores,
    }


def run_program(number, used):
    random = np.random.default_rng(number)
    with np.errstate(all="ignore"):
        if number % 5:
            program = Program(random)
            if number % 5 == 1:
                program.end_with_halves()
            inputs, given = zip(*program.inputs, strict=True)
            outputs, expected = zip(*program.outputs, strict=True)
        else:
            inputs, given, outputs, expected = random_elementwise(random)
    arguments = [*inputs, *outputs]
    favoured = FAVOURED + ["tensor cores"] * 60 * (number % 5 == 1)
    schedule = random_schedule(random, outputs, arguments, used, gpu_actions, favoured, INTERPRETER)
    function = ts.lower(schedule, arguments)
    for target in (INTERPRETER, "cuda", *["cpu"] * (number % 3 == 0)):
        try:
            module = ts.build(function, target=target)
        except ts.ScheduleError as error:
            assert "a block" in str(error)  # noqa: PT017
            return
        results = module(*given)
        assert_identical(results if len(expected) > 1 else [results], expected, target, function)
        if target == "cuda":
            used.update(name for name, text in FEATURES.items() if text in module.source())
            assemble(module.source(), "sm_90")


@pytest.mark.gpu
@pytest.mark.parametrize("start", range(START, STOP, CHUNK))
def test_random_programs_under_random_schedules(start):
    used = Counter()
    with any_gpu():
        for number in range(start, min(start + CHUNK, STOP)):
            print(number, end=" ", flush=True)
            run_program(number, used)
    print(f"\nused: {dict(sorted(used.items()))}")
    if start == 0 and STOP >= CHUNK:
        assert [name for name in FEATURES if not used[name]] == []
