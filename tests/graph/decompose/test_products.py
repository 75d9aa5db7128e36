import numpy as np
import pytest

import tensmith as ts
from support import assert_close, normal
from support.graphs import run_graph
from tensmith.graph.decompose.products import einsum


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ba", [(2, 3)]),
        ("iji", [(3, 2, 3)]),
        ("...ii -> i...", [(2, 4, 4)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("ij,ij->j", [(3, 1), (3, 4)]),
        ("ij,jk->ik", [(3, 1), (4, 2)]),
        ("i,j,->ij", [(3,), (4,), ()]),
        ("ab,cd,bc,aZ", [(2, 3), (4, 5), (3, 4), (2, 6)]),
        ("ij,jk->ik", [(3, 0), (0, 2)]),
    ],
)
def test_einsum(equation, shapes):
    arrays = [normal(*shape, seed=number) for number, shape in enumerate(shapes)]
    got = run_graph(lambda b, *xs: einsum(b, equation, xs), *arrays)
    assert_close(got, np.einsum(equation, *arrays))


def test_einsum_over_symbolic_sizes():
    x, y = normal(5, 5, 3), normal(3, 7)
    shapes = [["n", "m", "k"], ["k", "p"]]
    got = run_graph(lambda b, *xs: einsum(b, "iik,kp->pi", xs), x, y, shapes=shapes)
    assert_close(got, np.einsum("iik,kp->pi", x, y))


@pytest.mark.parametrize("equation", ["ijk", "i", "ij,j", "ij->k", "ij->ii", "i1", "ii", "...i..."])
def test_an_equation_that_does_not_fit_is_refused(equation):
    with pytest.raises(ts.VerifyError):
        run_graph(lambda b, x: einsum(b, equation, [x]), normal(2, 3))
