import numpy as np
import pytest

import tensmith as ts
from support import normal
from support.graphs import assert_equal, run_graph
from tensmith.graph import ops
from tensmith.graph.decompose.padding import pad
from tensmith.graph.types import shape_of
from tensmith.loops.expr import Dim


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric", "wrap"])
@pytest.mark.parametrize("shape", [[3, 40], ["n", "m"]])
def test_pad_crops_and_then_pads(mode, shape):
    x = normal(3, 40)
    got = run_graph(lambda b, x: pad(b, x, [7, -3], [2, 5], mode), x, shapes=[shape])
    np.testing.assert_array_equal(got, np.pad(x[:, 3:], [(7, 2), (0, 5)], mode))


@pytest.mark.parametrize("mode", ["reflect", "symmetric", "wrap"])
def test_borders_shorter_than_their_axes(mode):
    x = normal(3, 40)
    got = run_graph(lambda b, x: pad(b, x, [2, 0], [1, 39], mode), x)
    np.testing.assert_array_equal(got, np.pad(x, [(2, 1), (0, 39)], mode))


def test_amounts_from_data_leave_one_name_for_each_size():
    """With sums for sizes, a stored result of this rank took minutes to compile."""

    def build(b, x, amounts):
        sizes = b.read_sizes(amounts)
        padded = pad(b, x, sizes[:5], sizes[5:])
        assert all(isinstance(size, Dim) for size in shape_of(padded))
        assert padded.producer(ops.Pad)
        return b.apply("abs", padded), b.apply("neg", padded)

    x, amounts = normal(2, 3, 1, 4, 5), np.array([1, 0, 2, -1, 0, 0, -1, 1, 2, 3])
    want = np.pad(x[:, :-1, :, 1:], [(1, 0), (0, 0), (2, 1), (0, 2), (0, 3)])
    assert_equal(run_graph(build, x, amounts, shapes=["abcde"]), (abs(want), -want))


def test_the_fill_may_be_data():
    x, fill = normal(5), np.array(np.inf, np.float32)
    got = run_graph(lambda b, x, fill: pad(b, x, [2], [-1], fill=fill), x, fill)
    np.testing.assert_array_equal(got, np.pad(x[:-1], (2, 0), constant_values=fill))


@pytest.mark.parametrize(
    ("mode", "before", "cause"), [("wrap", 1, "empty"), ("constant", -1, "more")]
)
def test_an_empty_axis_has_nothing_to_give(mode, before, cause):
    with pytest.raises(ts.ArgumentError, match=cause):
        run_graph(lambda b, x: pad(b, x, [before], [0], mode), normal(0), shapes=[["n"]])
