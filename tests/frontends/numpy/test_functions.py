"""Each supported function against NumPy: values, dtype, shape, and array or scalar."""

import math

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import tensmith as ts
from support import normal
from support.jit import check, check_call

NAMES = {"np": np, "math": math, "windows": sliding_window_view}

# In each line, x and y are float matrices, t is a cube, v a vector, i ints, u bytes, m a mask,
# k positions, z a 0-d array and e an empty one.
CASES = """
x + y, x - 1, 2 * x, x / y, x // 0.3, x % 0.3, -x, +x, abs(x), x < y, x >= 0, x != y, 1 - x
i + u, i // 3, i % -3, i / 2, i << 2, u >> 1, ~i, i & u, i | 4, 6 ^ u, u + 200, u * 1.5, divmod(i, 4)
u < 300, u > -1, u == 256, i < u, i.astype(np.uint64) < i, m + m, m * m, ~m, m ^ m, m + 1, m / m
x ** 2, abs(x) ** 0.5, abs(x) ** -1.5, abs(x) ** y, x ** -1, x ** 3, 2 ** x, i ** 2, 2 ** abs(i), u ** u
np.exp(x), np.log(abs(x)), np.sin(x), np.tanh(x), np.sqrt(u), np.arctan2(x, y), np.hypot(x, 1), np.exp(i)
np.floor(x), np.ceil(i), np.rint(x), np.sign(x), np.isnan(x), np.isfinite(i), np.square(u), np.signbit(x)
np.maximum(x, 0), np.fmin(x, np.nan), np.logical_and(x, i), np.logical_xor(m, i), np.logical_not(x)
np.logaddexp(x, y), np.heaviside(i, 0.5), np.deg2rad(x), np.float_power(u, 2), np.add(u, u, dtype=np.int32)
np.multiply.outer(v, k), np.subtract.outer(k, x), np.maximum.reduce(x), np.maximum.accumulate(v)
x + np.float64(1), x * np.float32(2), u + np.int64(1), x + [1, 2, 3, 4], np.ones(4) + x, x + z, u + True
np.where(m, x, 0), np.where(i, 1, 2.5), np.where(z > 0, z, 1), np.select([m, x > y], [x, y], 7)
x.clip(0, 1), np.clip(i, -2, None), np.clip(u, -5, 300), np.clip(x, y, 2), i.clip(max=1.5), np.clip(z, 0, 1)
x.round(), x.round(1), np.round(i * 7, -1), np.isclose(x, y, atol=1), np.allclose(x, x), np.nan_to_num(x / i)
x.astype(np.int32), i.astype(bool), m.astype("f2"), u.astype(np.int8), z.astype(float), x.sum().astype(int)
x.sum(), x.sum(0), np.sum(t, (0, -1), keepdims=True), u.sum(1), m.sum(), i.prod(1), u.sum(dtype=np.uint8)
x.mean(), i.mean(1), np.mean(t, (1, 2)), x.var(), np.var(i, 0, ddof=1), t.std(-1, keepdims=True), m.mean()
x.max(), x.min(1), np.amax(t, (0, 1)), np.amin(u, 0, keepdims=True), m.max(), np.ptp(i, 1), x.max(initial=9)
x.argmax(), x.argmin(0), np.argmax(t, -1, keepdims=True), m.argmax(1), t.argmin(keepdims=True)
m.any(), m.all(0), np.any(x > 9, 1, keepdims=True), i.all(), np.count_nonzero(i, 1), x.sum(where=m)
x.cumsum(), x.cumsum(1), np.cumsum(u, 0), m.cumsum(), np.cumprod(v), z.cumsum(), np.diff(x), np.diff(i, 2, 0)
np.nansum(x / i * 0), np.nanmean(np.log(x), 1), np.nanmax(np.log(x), 0), np.average(x, 1, v * v), np.median(t, 1)
z.sum(), z.mean(), z.max(), z.argmin(), z + 1, z[()], z[...], z[None], z.T, z.copy(), np.sum(z, axis=0), z.any()
e.sum(), e.sum(0), e.sum(1), e.prod(0), e.all(), e.any(0), e.max(1), e.mean(0), e + v, e.cumsum(0), e.T @ e
e.reshape(2, 0, 7), e[::-1], np.concatenate([e, x]), np.sort(e, 0), e.argmax(1), x[:0], x[[]], np.roll(e, 1, 0)
x @ y.T, x @ v, v @ v, t @ v, t @ x.T, i @ i.T, m @ m.T, u @ v, x.dot(v), np.dot(t, x.T), np.dot(2, x), np.dot(v, v)
np.tensordot(t, x), np.tensordot(t, y, ([2, 1], [1, 0])), np.tensordot(v, v, 0), np.tensordot(v, v, 1)
np.einsum("ij,kj->ik", x, y), np.einsum("...j,j", t, v), np.einsum("ij->", x), np.einsum("ii", x[:, 1:])
np.einsum("bij,ij,j->b", t, x, v, optimize=True), np.einsum(x, [0, 1], v, [1], [0]), np.einsum("ij->ji", i)
np.outer(v, k), np.inner(x, y), np.vdot(x, y), np.vecdot(x, y), np.trace(i, 1), np.cross(x[:, 1:], y[:, :3])
np.convolve(x.ravel(), v), np.convolve(x.ravel(), v, "same"), np.convolve(v, x.ravel(), "valid")
np.linalg.norm(x), np.linalg.norm(i, axis=1), np.linalg.norm(t, axis=-1, keepdims=True), np.linalg.norm(v, 1)
np.linalg.norm(v, np.inf), np.linalg.norm(x, 1), np.linalg.norm(x, "fro"), np.linalg.norm(v, 3), np.linalg.norm(v, 0)
x.reshape(4, 3), x.reshape((2, -1)), np.reshape(t, -1), x.T.reshape(6, 2), x.reshape(2, 6, order="F"), x.flatten()
t.transpose(1, 0, 2), t.transpose(), np.transpose(t, (2, 0, 1)), t.swapaxes(0, -1), t.T, t.mT, np.moveaxis(t, 0, 2)
x[None].squeeze(), np.expand_dims(x, (0, -1)), np.atleast_2d(v), np.atleast_3d(x), np.broadcast_to(v, (2, 4)) + 0
x[1], x[-1, 2], x[1:], x[::-1], x[:, ::2], x[-2::-2, 3:0:-1], x[5:], x[:-9], t[..., 1], t[:, None, 1, ..., None]
x[k], x[:, k], x[k, k], t[:, k, k], t[1, :, k], t[k[:2] % 2, :, k[:2]], x[k[:, None], k], x[[0, -1]], v[i % 4]
x[k[0]], x[k[1], k[2]], t[:, k[0], 1:], t[0, k, None, k], x[k, ..., k], x[k[0] :], x[:, : k[2]], v[k[0] :: -1]
x[m], x[m[:, 0]], t[:, m], x[:, m[0]], x[m].sum(), x[m].mean(), len(x[m]), x[np.array([True, False, True])]
np.take(x, k), x.take(k, 1), np.take(v, i, mode="wrap"), np.take(v, i, mode="clip"), np.take(v, 2), x.take(k[0], 0)
np.take_along_axis(x, x.argsort(1), 1), np.nonzero(m), np.flatnonzero(i), np.argwhere(m), np.where(m)
np.unravel_index(x.argmax(), x.shape), np.searchsorted(np.sort(v), x), np.sort(i[0]).searchsorted(i, "right")
np.concatenate([x, i]), np.concatenate((x, y), -1), np.concatenate([x, v], None), np.stack([x, y], 1), np.stack(x)
np.hstack([v, k]), np.vstack([x, v]), np.dstack([x, y]), np.column_stack([v, x.T]), np.append(v, 1)
np.split(x, 2, 1), np.split(v, [1, 3]), np.array_split(t, 3, -1), np.hsplit(x, [1]), np.vsplit(x, 3)
np.pad(x, 1), np.pad(i, ((1, 0), (0, 2)), constant_values=7), np.pad(v, (2, 5), "reflect"), np.pad(x, 2, "edge")
np.pad(x, (1, 2), "wrap"), np.pad(v, 3, "symmetric"), np.pad(x, 1, constant_values=((1, 2), (3, 4)))
np.roll(x, 1), np.roll(x, -1, 0), np.roll(t, (1, 7), (1, 2)), np.roll(v, k[0]), np.flip(x), np.flip(t, 1), np.fliplr(x)
np.sort(x), np.sort(i, 0), np.sort(t, None), np.sort(np.log(v)), x.argsort(0), np.argsort(i, kind="stable")
np.tile(x, 2), np.tile(v, (2, 3)), x.repeat(2), np.repeat(x, 3, 0), np.repeat(v, [1, 0, 2, 1]), np.tril(x), np.triu(t, 1)
windows(v, 2) + 0, windows(x, (2, 3)).mean((2, 3)), windows(t, 2, 1) * 1, x.diagonal(1) + 0, np.diag(v, -1)
np.bincount(u.ravel() % 7), np.bincount(abs(k), v[:3], 9), np.bincount(k[:0]), np.bincount(m[0], minlength=2)
np.zeros_like(x), np.ones_like(i, bool), np.full_like(u, 3), np.full((2, 3), z), np.zeros(x.shape) + x, np.eye(4) @ v
np.arange(k[0]), np.arange(1, k[2] + 9, 2), np.linspace(z, 2, 5), np.meshgrid(v, k), np.zeros(k[0]), np.hanning(4) * v
np.asarray(x), np.array(x), np.array([z, 1]), np.array([x, y]), np.array([[z, 1], [0, v[0]]]), np.asarray(i, float)
float(z), int(k[0]), z.item(), float(z) * u, int(k[0]) + u, np.float32(k[0]), math.sqrt(abs(z)), round(z * 9), v.tolist()
x.shape, x.ndim, x.size, x.dtype, len(x), np.shape(v), np.ndim(z), np.result_type(u, 1), np.isscalar(x.sum())
isinstance(x, np.ndarray), isinstance(x.sum(), np.floating), type(x) is np.ndarray, x.dtype.type is np.float32
""".strip().splitlines()


def arguments():
    i = np.array([[3, -1, 0, 5], [-4, 2, 2, -7], [1, 6, -2, 0]], np.int32)
    return {
        "x": normal(3, 4), "y": normal(3, 4, seed=1), "t": normal(2, 3, 4, dtype=float),
        "v": normal(4), "i": i, "u": (i * 37).astype(np.uint8), "m": i > 0,
        "k": np.array([2, 0, -1]), "z": np.array(0.75, np.float32), "e": np.zeros((0, 4), np.float32),
    }  # fmt: skip


@pytest.mark.parametrize("text", CASES)
def test_matches_numpy(text):
    given = arguments()
    check(eval(f"lambda {', '.join(given)}: ({text})", dict(NAMES)), **given)


@pytest.mark.parametrize("text", CASES)
def test_matches_numpy_once_sizes_are_symbolic(text):
    given = arguments()
    compiled = ts.jit(eval(f"lambda {', '.join(given)}: ({text})", dict(NAMES)))
    for extra in (1, 2):
        compiled._history.start(generalizes=True)
        for name, array in given.items():
            for axis, size in enumerate(array.shape):
                compiled._history.has_changed(f"{name}.shape[{axis}]", size + extra)
        compiled._history.keep()
    check_call(compiled, **given)


def test_argmin_of_a_transposed_array_is_the_logical_index():
    x = np.array([[5.0, 4, 3], [0, 2, 1]])
    assert check(lambda x: (x.T + 0.5).argmin(), x) == 1


@pytest.mark.parametrize("dtype", ["f2", "f8", "i1", "u8", "?", ">f4"])
def test_other_types(dtype):
    x = (normal(5, 6) * 4).clip(0).astype(dtype)
    check(lambda x: (x * x, x.sum(0), x.mean(), x.max(1), x.cumsum(1), np.sqrt(x), x @ x.T), x)


def test_scipy_special_functions():
    special = pytest.importorskip("scipy.special")
    check(lambda x: (special.erf(x), special.expit(x), special.erfc(x)), normal(9))
