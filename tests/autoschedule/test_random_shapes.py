"""The benchmark's kernels at random sizes, against guard pages, beside NumPy in float64.

FUZZ_PROGRAMS="start:stop" picks the seeds.
"""

import math
import os
from functools import partial

import numpy as np
import pytest

import tensmith as ts
from benchmarks.formulas import FORMULAS
from benchmarks.kernels import CONTRACTIONS, FUSED
from support import relative_error
from support.guarded import guarded

SEEDS = range(*map(int, os.environ.get("FUZZ_PROGRAMS", "0:30").split(":")))
KERNELS = [x for x in (FUSED | CONTRACTIONS).values() if FORMULAS[x.formula].arrays]
TARGETS = [ts.Target(), ts.Target(), ts.Target(features="-avx512f"), ts.Target(cores=64)]
MOST_WORK = 3e6
# Enough shapes for ts.jit to make the sizes symbolic.
CALLS = 5


def draw_shapes(random, words):
    letters = sorted(set("".join(words)))
    while True:
        sizes = {x: round(math.exp(random.uniform(math.log(5), math.log(3000)))) for x in letters}
        # A letter may stand for two axes, as in a square image or in attention's scores.
        twice = [x for x in letters if any(word.count(x) > 1 for word in words)]
        twice += ["n"] * ("D" in letters)
        if math.prod(sizes[x] for x in (*letters, *twice)) <= MOST_WORK:
            return [[sizes[letter] for letter in word] for word in words]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_kernel_at_random_sizes(seed):
    random = np.random.default_rng(seed)
    kernel, dtype = random.choice(KERNELS), random.choice(["float32", "float32", "float64"])
    function = partial(FORMULAS[kernel.formula].arrays, np, **kernel.options)
    compiled = ts.jit(lambda *x: function(*x), target=random.choice(TARGETS))
    for _ in range(CALLS if seed % 4 == 0 else 1):
        shapes = draw_shapes(random, kernel.axes.split())
        arrays = [random.standard_normal(shape).astype(dtype) for shape in shapes]
        want = function(*(x.astype(np.float64) for x in arrays))
        for at_end in (True, False):
            got = compiled(*(guarded(x, at_end) for x in arrays))
            assert relative_error(got, want) < 1e-5, (kernel, shapes)
