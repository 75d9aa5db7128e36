"""Random contractions under every rewrite, with the tests of whether it would pay switched off."""

import os
import random

import numpy as np
import pytest

import tensmith as ts
from support.narrow import AVX2
from tensmith.algorithms import precision, winograd
from tensmith.te.intrinsics import DotIntrinsic, dot_bf16

SEEDS = range(int(os.environ.get("TENSMITH_PRODUCT_SEEDS", "24")))
# As a share of the largest element of each factor, for each term.
ERRORS = {"float32": 0, "fast": 3e-5, "bfloat16": 8e-3, "int8": 1.6e-2}


@pytest.fixture
def _always(monkeypatch):
    is_fast = DotIntrinsic.is_fast_on
    monkeypatch.setattr(
        DotIntrinsic, "is_fast_on", lambda x, *args: x is dot_bf16 or is_fast(x, *args)
    )
    monkeypatch.setattr(precision, "_narrowing_pays", lambda _: True)
    monkeypatch.setattr(precision, "pairing_pays", lambda whole, _: len(whole.summed) == 1)
    monkeypatch.setattr(
        winograd, "_cycles", lambda x, way, *_: way.size * (-1) ** x.depth.extent.high if way else 9
    )


class Case:
    """Each axis of a factor is a list of `(letter, step)`, which add up to its index."""

    def __init__(self, seed, dtypes):
        rng = random.Random(seed)
        self.sizes = {x: rng.choice([1, 2, 3, 5, 9, 18, 37]) for x in "bijkl"}
        left = [[(x, 1)] for x in "bikl" if x == "k" or rng.random() < 0.6]
        right = [[("j", 1)], *(axis for axis in left if axis[0][0] in "kl")]
        right += [[("b", 1)]] * (rng.random() < 0.3)
        for position, tap in ["yu", "xv"][: rng.choice([0, 0, 1, 2, 2])]:
            self.sizes |= {position: rng.randint(1, 9), tap: rng.choice([1, 2, 3, 3, 3, 3]), "b": 2}
            left.append(
                [(position, rng.choice([1, 1, 1, 1, 2])), (tap, rng.choice([1, 1, 1, 1, 2]))]
            )
            right.append([(tap, 1)])
        self.factors = [rng.sample(axes, len(axes)) for axes in (left, right)]
        letters = sorted({x for axes in self.factors for axis in axes for x, _ in axis})
        self.summed = [x for x in letters if x in "kluv"]
        self.kept = rng.sample(kept := [x for x in letters if x not in "kluv"], len(kept))
        self.is_constant = rng.random() < 0.6
        fixed = {x for axis in right for x, _ in axis} if self.is_constant else set()
        self.symbolic = {x for x in "bijk" if x not in fixed and rng.random() < 0.3}
        self.swaps, values = rng.random() < 0.5, np.random.default_rng(seed)
        self.arrays = [
            values.integers(0, 256, shape, "u1").view(dtype)
            if dtype != "f4"
            else values.standard_normal(shape, "f")
            for shape, dtype in zip(self.shapes(self.sizes), dtypes, strict=True)
        ]

    def shapes(self, sizes):
        return [
            [sum((sizes[x] - 1) * step for x, step in axis) + 1 for axis in axes]
            for axes in self.factors
        ]

    def tensors(self, total):
        sizes = self.sizes | {x: ts.dim(x) for x in self.symbolic}
        a, b = (
            ts.placeholder(s, x.dtype) for s, x in zip(self.shapes(sizes), self.arrays, strict=True)
        )
        inputs = [a] if self.is_constant else [a, b]
        b = ts.constant(self.arrays[1]) if self.is_constant else b
        summed = {x: ts.reduce_axis(sizes[x]) for x in self.summed}

        def element(*index):
            at = summed | dict(zip(self.kept, index, strict=True))
            p, q = (
                x[tuple(sum(at[n] * step for n, step in axis) for axis in axes)].astype(total)
                for x, axes in zip((a, b), self.factors, strict=True)
            )
            return ts.sum(q * p if self.swaps else p * q, list(summed.values()), total)

        return [*inputs, ts.compute([sizes[x] for x in self.kept], element)]

    def expected(self):
        views = []
        for array, axes in zip(self.arrays, self.factors, strict=True):
            wide = array.astype(float)
            steps = {x: n * s for axis, s in zip(axes, wide.strides, strict=True) for x, n in axis}
            view = np.lib.stride_tricks.as_strided(
                wide, [self.sizes[x] for x in steps], steps.values()
            )
            views += [view, list(map(ord, steps))]
        letters = [
            [x - ord("a") for x in each] if isinstance(each, list) else each for each in views
        ]
        return np.einsum(*letters, [ord(x) - ord("a") for x in self.kept])


@pytest.mark.usefixtures("_always")
@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_product(seed):
    mode = list(ERRORS)[seed % 4]
    dtypes = random.Random(seed).choices(["u1", "i1"], k=2) if mode == "float32" else ["f4"] * 2
    case = Case(seed, dtypes)
    tensors = case.tensors("int32" if mode == "float32" else "float32")
    target = AVX2 if seed % 3 == 0 and not AVX2.machine.obstacle() else "cpu"
    got = ts.compile(tensors, precision=mode, target=target)(*case.arrays[: len(tensors) - 1])
    terms = np.prod([case.sizes[x] for x in case.summed])
    size = np.prod([abs(x.astype(float)).max() for x in case.arrays])
    np.testing.assert_allclose(got, case.expected(), 0, ERRORS[mode] * size * terms**0.5)
