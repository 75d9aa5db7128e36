"""Each way of scheduling a product or a stencil, at sizes that call for it, beside NumPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import tensmith as ts
from support import assert_close, normal
from support.guarded import call_guarded
from support.models import Model, check_model, reference_session

TARGETS = [ts.Target(), ts.Target(features="-avx512f")]


def check(tensors, inputs, want, target):
    module = ts.compile(tensors, target=target)
    for at_end in (True, False):
        assert_close(*call_guarded(module, inputs, [want.astype(np.float32)], at_end), want)


def loops_of(tensors, target):
    return str(ts.lower(ts.auto_schedule(tensors[-1], target), tensors))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("rows", "depth", "columns"), [(203, 1030, 1), (50, 9000, 7)])
def test_a_thin_product_reads_the_large_operand_where_it_lies(rows, depth, columns, target):
    A, B = ts.placeholder((rows, depth), name="A"), ts.placeholder((depth, columns), name="B")
    k = ts.reduce_axis(depth)
    C = ts.compute((rows, columns), lambda i, j: ts.sum(A[i, k] * B[k, j], k))
    assert "A_packed" not in loops_of([A, B, C], target)
    a, b = normal(rows, depth), normal(depth, columns)
    check([A, B, C], [a, b], a.astype(np.float64) @ b, target)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("side", "taps"), [(7, 3), (13, 1), (ts.dim("side"), 3)])
def test_a_convolution_whose_result_keeps_its_channels_first(side, taps, target):
    w = normal(37, 19, taps, taps)
    X, W = ts.placeholder((2, 19, side + taps - 1, side + taps - 1)), ts.constant(w)
    R = ts.placeholder((2, 37, side, side))
    c, r, s = map(ts.reduce_axis, w.shape[1:])
    Y = ts.compute(
        R.shape,
        lambda n, f, y, x: ts.sum(X[n, c, y + r, x + s] * W[f, c, r, s], [c, r, s]) + R[n, f, y, x],
    )
    for size in [side] if isinstance(side, int) else [1, 11]:
        x, added = normal(2, 19, size + taps - 1, size + taps - 1), normal(2, 37, size, size)
        patches = sliding_window_view(x.astype(np.float64), (taps, taps), (2, 3))
        check([X, R, Y], [x, added], np.einsum("ncyxrs,fcrs->nfyx", patches, w) + added, target)


def attention(q, k, v):
    scores = q @ k.swapaxes(-1, -2)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


@pytest.mark.parametrize("target", TARGETS)
def test_attention_over_several_groups_of_blocks(target):
    compiled = ts.jit(attention, target=target)
    # After a few shapes the sizes are symbolic.
    for queries, keys in [(901, 130), (5, 1), (49, 700), (433, 17), (1, 65)]:
        q, k, v = normal(3, queries, 24), normal(3, keys, 24), normal(3, keys, 40)
        assert_close(compiled(q, k, v), attention(*(x.astype(np.float64) for x in (q, k, v))))


def test_weights_that_may_be_huge_are_divided_before_the_product():
    def mix(x, v):
        weights = np.exp(x)
        return weights / weights.sum(-1, keepdims=True) @ v

    x, v = np.full((8, 8), 80, np.float32), np.full((8, 8), 1e10, np.float32)
    assert_close(ts.jit(mix)(x, v), v)


def test_a_copy_is_made_once_for_all_the_blocks_that_share_it():
    A, B = ts.placeholder((40, 8), name="A"), ts.placeholder((8, 16), name="B")
    k = ts.reduce_axis(8)
    C = ts.compute((40, 16), lambda i, j: ts.sum(A[i, k] * B[k, j], k), name="C")
    D = ts.compute((40, 16), lambda i, j: C[i, j] + 1, name="D")
    s = ts.Schedule([D])
    _, row = s[D].split(s[D].axes[0], 10)
    s[C].compute_at(D, row)
    s[C].pack(B)
    text = str(function := ts.lower(s, [A, B, D]))
    assert text.index("B_packed") < text.index("for (i_inner")
    a, b = normal(40, 8), normal(8, 16)
    assert_close(ts.build(function)(a, b), a @ b + 1)


def smooth(x):
    for _ in range(3):
        across = np.sqrt(abs(x[:, :-2] + x[:, 2:]))
        x = across[:-2] - across[1:-1] + across[2:]
    return x


def test_a_chain_of_stencils_slides_over_long_rows():
    compiled = ts.jit(smooth)
    for shape in [(150, 700), (7, 300), (55, 9), (6, 400), (0, 3), (103, 1031)]:
        x = normal(*shape)
        np.testing.assert_array_equal(compiled(x), smooth(x))


@pytest.mark.parametrize("keys", [300, 2266, ts.dim("n")])
@pytest.mark.parametrize("width", [16, 32, 128])
def test_attention_never_stores_all_its_scores(keys, width):
    Q, K, V = (ts.placeholder((8, keys, width)) for _ in range(3))
    d, j, square = ts.reduce_axis(width), ts.reduce_axis(keys), (8, keys, keys)
    S = ts.compute(square, lambda h, a, b: ts.sum(Q[h, a, d] * K[h, b, d], d))
    top = ts.compute(square[:2], lambda h, a: ts.max(S[h, a, j], j))
    E = ts.compute(square, lambda h, a, b: ts.exp(S[h, a, b] - top[h, a]))
    Y = ts.compute(Q.shape, lambda h, a, c: ts.sum(E[h, a, j] * V[h, j, c], j))
    assert ts.lower(ts.auto_schedule([Y]), [Q, K, V, Y]).temporaries == ()


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("side", "taps", "stride"), [(12, 3, 1), (10, 5, 1), (9, 3, 2), (19, 3, 1)]
)
def test_overlapping_windows_side_by_side(side, taps, stride, target):
    size = (side - 1) * stride + taps
    X, W = ts.placeholder((40, size, size)), ts.placeholder((40, taps, taps))
    r, s = ts.reduce_axis(taps), ts.reduce_axis(taps)
    Y = ts.compute(
        (40, side, side),
        lambda c, y, x: ts.sum(X[c, y * stride + r, x * stride + s] * W[c, r, s], [r, s]),
    )
    x, w = normal(40, size, size), normal(40, taps, taps)
    patches = sliding_window_view(x.astype(np.float64), (taps, taps), (1, 2))
    check([X, W, Y], [x, w], np.einsum("cyxrs,crs->cyx", patches[:, ::stride, ::stride], w), target)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(("side", "taps", "stride"), [(19, 7, 1), (7, 5, 2), ("side", 5, 1)])
def test_large_depthwise_windows(side, taps, stride, channels_last, target):
    m, weights = Model(), normal(21, 1, taps, taps)
    x = m.input("x", [2, 9, side, 21] if channels_last else [2, 21, 9, side])
    x = m.Transpose(x, perm=[0, 3, 1, 2]) if channels_last else x
    y = m.Conv(x, weights, group=21, pads=[taps // 2] * 4, strides=[stride] * 2)
    model = m.finish(m.Transpose(y, perm=[0, 2, 3, 1]) if channels_last else y)
    module, reference = ts.compile(model, target=target), reference_session(model)
    for width in [side] if isinstance(side, int) else [1, 8, 9, 35]:
        x = normal(2, 9, width, 21) if channels_last else normal(2, 21, 9, width)
        (want,) = reference.run(None, {"x": x})
        for at_end in (True, False):
            assert_close(*call_guarded(module, [x], [want], at_end), want)


def test_rows_that_are_left_by_strides_get_a_tile_as_tall_as_any():
    def product_over(rows):
        A, B, k = ts.placeholder((rows, 96)), ts.constant(normal(96, 384)), ts.reduce_axis(96)
        return ts.compute((rows, 384), lambda i, j: ts.sum(A[i, k] * B[k, j], k))

    def sums_in_a_tile(rows):
        C = product_over(rows)
        loops = ts.auto_schedule([C])[C].loops
        return np.prod([axis.extent.high for axis in loops[-3:-1]])

    pixels, frames = (ts.dim("h") // 4) * (ts.dim("w") // 4), ts.dim("samples") // 320
    assert sums_in_a_tile(pixels) == sums_in_a_tile(frames) == sums_in_a_tile(ts.dim("n")) >= 8


def test_a_convolution_keeps_the_order_in_which_a_group_norm_reads_it():
    m = Model()
    x = m.Transpose(m.input("x", ["batch", 14, 14, 64]), perm=[0, 3, 1, 2])
    groups = m.Reshape(m.Conv(x, normal(128, 64, 1, 1)), np.array([0, 2, -1]))
    model = m.finish(m.InstanceNormalization(groups, normal(2), normal(2, seed=1)))
    module = check_model(model, *({"x": normal(n, 14, 14, 64)} for n in (1, 3)))
    assert "gather" not in module.source()


def test_a_bias_for_each_pair_of_positions_does_not_make_the_length_a_batch():
    batch, n, k = ts.dim("batch"), ts.dim("n"), ts.reduce_axis(64)
    Q, K = (ts.placeholder((batch, 12, n, 64)) for _ in "QK")
    bias = ts.placeholder((n, n, 12))
    scores = ts.compute(
        (batch, 12, n, n),
        lambda b, h, i, j: ts.sum(Q[b, h, i, k] * K[b, h, j, k], k) + bias[i, j, h],
    )
    assert not ts.auto_schedule([scores])[scores].loops[-1].reduces
