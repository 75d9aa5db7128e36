import numpy as np
import pytest

import tensmith as ts


@pytest.mark.parametrize(
    ("wide", "narrow"), [("int64", "int32"), ("int32", "int16"), ("int16", "int8")]
)
@pytest.mark.parametrize("lanes", [4, 8, 16, 32])
def test_a_last_vector_of_one_element_stores_only_that(wide, narrow, lanes):
    X = ts.placeholder((lanes + 1,), wide, name="X")
    Y = ts.compute(X.shape, lambda i: (X[i] * X[i]).astype(narrow), name="Y")
    s = ts.Schedule([Y])
    outer, inner = s[Y].split(*s[Y].axes, lanes)
    s[Y].unroll(outer)
    s[Y].vectorize(inner)
    x, room = np.arange(lanes + 1, dtype=wide), np.full(lanes + 9, -1, narrow)
    ts.compile([X, Y], schedule=s)(x, out=room[: lanes + 1])
    np.testing.assert_array_equal(room, [*(x * x).astype(narrow), *[-1] * 8])
