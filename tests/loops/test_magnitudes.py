import math
import random

import pytest

from tensmith.loops import index as ix
from tensmith.loops.build import less, select
from tensmith.loops.expr import Dim, Var
from tensmith.loops.magnitudes import product_of
from tensmith.loops.polynomial import add, as_index, mul, sub
from tensmith.loops.walk import substitute

N, M = Dim("n"), Dim("m")
STEPS = [
    (add, lambda a, b: a + b),
    (sub, lambda a, b: a - b),
    (mul, lambda a, b: a * b),
    (ix.minimum, min),
    (ix.maximum, max),
    (lambda a, b: select(less(a, 5), b, a), lambda a, b: b if a < 5 else a),
    (lambda a, _: ix.floordiv(a, 48), lambda a, _: a // 48),
    (lambda a, b: ix.floordiv(a, ix.maximum(b, 1)), lambda a, b: a // max(b, 1)),
    (lambda a, b: ix.mod(a, ix.maximum(b, 1)), lambda a, b: a % max(b, 1)),
]


def evaluated(magnitude, sizes):
    return sum(
        coefficient * math.prod(max(abs(substitute(x, sizes).high), 1) for x in factors)
        for factors, coefficient in magnitude.items()
    )


@pytest.mark.parametrize("chunk", range(4))
def test_no_index_is_larger_than_its_magnitude(chunk):
    for seed in range(100 * chunk, 100 * chunk + 100):
        draw = random.Random(seed)
        n, m = (draw.choice([1, 2, 47, 49, 1000, 30_001]) for _ in "nm")
        i, j = Var("i", N), Var("j", mul(N, M))
        known = [(N, n), (M, m), (i, draw.choice([0, n - 1])), (j, draw.randrange(n * m))]
        known += [(as_index(x), x) for x in (-7, 2**20)]
        for _ in range(4):
            (a, x), (b, y), (build, compute) = *draw.choices(known, k=2), draw.choice(STEPS)
            index, value = build(a, b), compute(x, y)
            if abs(value) < 2**62:
                known.append((index, value))
                most = evaluated(product_of([index]), {N: as_index(n), M: as_index(m)})
                assert abs(value) <= most * (1 + 1e-9), (seed, index)


def test_rounding_adds_no_factor():
    """Or a loop's tail would seem as long as the loop."""
    assert product_of([sub(ix.ceildiv(N, 16), ix.floordiv(N, 16))]).keys() == {()}
    assert product_of([ix.ceildiv(N, 2**20), as_index(2**20)])[N,] == 1
