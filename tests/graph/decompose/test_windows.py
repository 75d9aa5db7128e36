import numpy as np
import pytest

from support import assert_close, normal
from support.graphs import run_graph
from tensmith.graph.decompose import adjoints, pooling, windows
from tensmith.graph.types import as_shape
from tensmith.te.reduction import SUM


def scattered(x, weights, strides, dilations, groups):
    """A transposed convolution with no padding, one element of the kernel at a time."""
    counts, sizes = np.array(x.shape[2:]), np.array(weights.shape[2:])
    image = (counts - 1) * strides + (sizes - 1) * dilations + 1
    result = np.zeros((len(x), groups, weights.shape[1], *image))
    x = x.reshape(len(x), groups, -1, *counts)
    for tap in np.ndindex(*sizes):
        w = weights[..., *tap].reshape(groups, -1, weights.shape[1])
        starts = np.multiply(tap, dilations)
        places = map(slice, starts, starts + (counts - 1) * strides + 1, strides)
        result[..., *places] += np.einsum("ngc...,gcf->ngf...", x, w)
    return result.reshape(len(x), -1, *image)


@pytest.mark.parametrize(
    ("sizes", "strides", "dilations", "groups"),
    [
        ((4,), (2,), (1,), 2),
        ((2,), (3,), (1,), 1),
        ((3, 2), (1, 2), (2, 1), 1),
        ((3, 3), (2, 3), (1, 2), 3),
        ((2, 3, 1), (2, 2, 1), (2, 1, 1), 1),
    ],
)
@pytest.mark.parametrize("symbolic", [False, True])
def test_transposed_convolution(sizes, strides, dilations, groups, symbolic):
    rank = len(sizes)
    x, weights = normal(2, 6, *(5, 4, 3)[:rank]), normal(6, 3, *sizes)
    window = windows.Window(sizes, strides, dilations, as_shape([1] * rank), as_shape([-2] * rank))
    got = run_graph(
        lambda b, x: adjoints.transposed_convolution(b, x, b.constant(weights), window, groups),
        x,
        shapes=[["n", 6, *"dhw"[:rank]]] * symbolic,
    )
    whole = scattered(x, weights, strides, dilations, groups)
    assert_close(got, np.pad(whole[..., *[slice(1, None)] * rank], [(0, 0)] * 2 + [(0, 2)] * rank))


def test_indices_of_maxima_skip_the_padding_and_find_nan():
    x = np.array([[[-np.inf, 2, 2, np.nan, 5]]], np.float32)
    window = windows.Window((2,), (1,), (1,), as_shape([1]), as_shape([0]))
    values, indices = run_graph(lambda b, x: pooling.max_pool_with_indices(b, x, window), x)
    np.testing.assert_array_equal(values, [[[-np.inf, 2, 2, np.nan, np.nan]]])
    assert indices.tolist() == [[[0, 1, 1, 3, 3]]]


@pytest.mark.parametrize(("size", "count"), [(12, 4), (7, 3), (3, 5)])
def test_adaptive_average_and_its_adjoint(size, count):
    shares = np.zeros((count, size))
    for i, row in enumerate(shares):
        row[i * size // count : -(-(i + 1) * size // count)] = 1
    shares /= shares.sum(1, keepdims=True)
    x, y, (size, count) = normal(2, size, 3), normal(2, count, 3), as_shape([size, count])
    assert_close(run_graph(lambda b, x: pooling.adaptive_average(b, x, 1, count), x), shares @ x)
    assert_close(run_graph(lambda b, y: pooling.adaptive_spread(b, y, 1, size), y), shares.T @ y)


@pytest.mark.parametrize("dilation", [1, 2])
def test_a_pool_that_is_far_larger_than_its_image_visits_only_the_image(dilation):
    x, huge = normal(2, 3, 7, 5), 1 << 40
    padding = as_shape([1, 0]), as_shape([dilation * huge - dilation - 6, 1])
    window = windows.Window((huge, 3), (1, 2), (dilation, 1), *padding)
    got = run_graph(lambda b, x: windows.pool(b, SUM, x, window), x)
    rows = [x[:, :, (start - 1) % dilation :: dilation].sum(2) for start in (0, 1)]
    assert_close(
        got, np.stack([np.stack([y[..., :3].sum(2), y[..., 2:].sum(2)], 2) for y in rows], 2)
    )
