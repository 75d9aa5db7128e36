"""A tile's long epilogue runs on wide vectors, with the same result."""

import numpy as np
import pytest

import tensmith as ts
from support import assert_close, normal


@pytest.mark.parametrize(("vectors", "joins"), [(2, True), (3, False), (4, True)])
def test_unrolled_vectors_of_a_math_function_are_joined(vectors, joins):
    x = ts.placeholder((3, 8 * vectors), "float32")
    y = ts.compute(x.shape, lambda i, j: ts.exp(x[i, j] - x[i, 0]))
    s = ts.Schedule([y])
    s[y].unroll(s[y].vectorize(s[y].axes[1], 8))
    module, given = ts.compile([x, y], schedule=s), normal(*x.shape)
    assert_close(module(given), np.exp(given - given[:, :1]))
    assert (f"<{8 * vectors} x float>" in module.source()) == joins
