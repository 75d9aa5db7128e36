"""Products of bytes with zero points are exact, whatever the signs of their types."""

import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import tensmith as ts
from support.models import Model

pytestmark = pytest.mark.parametrize(
    ("left", "right"), list(itertools.product(["u1", "i1"], repeat=2))
)


def random_bytes(dtype, *shape):
    return np.random.default_rng(shape).integers(0, 256, shape, "u1").view(dtype)


def test_a_batched_product_with_a_zero_point_for_each_row_and_column(left, right):
    x, x_zero = random_bytes(left, 2, 7, 70), random_bytes(left, 7)
    w, w_zero = random_bytes(right, 70, 19), random_bytes(right, 19)
    m = Model()
    y = m.MatMulInteger(m.input("x", ["n", 7, 70], left), w, m.input("zero", [7], left), w_zero)
    want = (x.astype("i4") - x_zero[:, None]) @ (w.astype("i4") - w_zero)
    np.testing.assert_array_equal(ts.compile(m.finish(y))(x, x_zero), want, strict=True)


@pytest.mark.parametrize(("groups", "depth"), [(18, 1), (2, 6)])
def test_a_grouped_convolution(left, right, groups, depth):
    x, x_zero = random_bytes(left, 1, groups * depth, 5, 6), random_bytes(left, 1).reshape(())
    w = random_bytes(right, 18, depth, 3, 3)
    m = Model()
    y = m.ConvInteger(m.input("x", x.shape, left), w, x_zero, pads=[1] * 4, group=groups)
    padded = np.pad(x.astype("i4") - x_zero, [(0, 0), (0, 0), (1, 1), (1, 1)])
    patches = sliding_window_view(padded, (3, 3), (2, 3)).reshape(groups, depth, 5, 6, 3, 3)
    want = np.einsum("gchwij,gfcij->gfhw", patches, w.reshape(groups, -1, depth, 3, 3).astype("i4"))
    np.testing.assert_array_equal(
        ts.compile(m.finish(y))(x), want.reshape(1, 18, 5, 6), strict=True
    )


@pytest.mark.parametrize("channels", [3, 18])
def test_a_padded_convolution(left, right, channels):
    x, x_zero = random_bytes(left, 2, channels, 9, 20), random_bytes(left, 1).reshape(())
    w, w_zero = random_bytes(right, 17, channels, 3, 2), random_bytes(right, 17)
    m = Model()
    image = m.input("x", ["n", channels, 9, 20], left)
    y = m.ConvInteger(
        image, w, m.input("zero", [], left), w_zero, pads=[1, 2, 0, 1], strides=[2, 1]
    )
    padded = np.pad(x.astype("i4") - x_zero, [(0, 0), (0, 0), (1, 0), (2, 1)])
    patches = sliding_window_view(padded, (3, 2), (2, 3))[:, :, ::2]
    want = np.einsum("nchwij,fcij->nfhw", patches, w.astype("i4") - w_zero[:, None, None, None])
    np.testing.assert_array_equal(ts.compile(m.finish(y))(x, x_zero), want, strict=True)
