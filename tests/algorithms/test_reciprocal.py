"""A model's division by a constant stays a division, except on the way into softmax or erf."""

import numpy as np
import pytest

import tensmith as ts
from support import normal
from support.models import Model, check_model

X, DIVISOR = normal(5, 40), np.float32(41)


@pytest.mark.parametrize(
    "finish", [lambda m, x: m.Softmax(m.Add(x, X)), lambda m, x: m.Erf(x)], ids=["softmax", "erf"]
)
def test_scores_and_the_operand_of_erf_are_multiplied(finish):
    m = Model()
    module = check_model(m.finish(finish(m, m.Div(m.input("x", X.shape), DIVISOR))), {"x": X})
    assert "0x4044800000000000" not in module.source(), "the bits of 41.0"


def test_a_quotient_that_is_also_used_otherwise_is_exact():
    m, x = Model(), np.float32([41, 82, 3])
    quotient = m.Div(m.input("x", [3]), DIVISOR)
    model = m.finish(m.Add(m.Mul(m.Erf(quotient), np.float32(0)), quotient))
    np.testing.assert_array_equal(ts.compile(model)(x), x / DIVISOR)
