"""Assignment, and views that alias as NumPy's do."""

import ctypes

import numpy as np
import pytest

import tensmith as ts
from support import normal
from support.jit import check, check_call

# Each ends with the arguments compared too. x and y are matrices, k positions and m a mask.
PROGRAMS = """
x[1:] = x[:-1].copy()
x[1:] = x[:-1]; y[:, ::-1] = y
x[1:] += x[:-1]; y.T[1] *= 2
v = x[1:]; v += 1; r = v.sum()
v = x.T[::-2]; x *= 2; r = v + 0
v = x[0]; w = x[:, 1]; v[:] = 7; r = w.copy(); w -= y[0, 0]
s = x[0, 0]; x[0, 0] = 9; s += 1; r = s
v = x[0, 0, ...]; x[0, 0] = 9; v += 1; r = v
v = x.reshape(-1); v[::5] = 0; w = y.ravel(); w[3] = v[1]
v = x.T.reshape(-1); v[0] = 5; w = y[:, :2].ravel(); w += 1; r = v, w
v = x[::2, :].reshape(2, 2, 2); v[1] = 3; w = y[:, ::2].reshape(-1); w[:] = 1
v = x.flatten(); v[0] = 5; w = y[k]; w += 1; r = v, w
v = np.asarray(x); v[0] = 1; w = np.array(y); w[0] = 1; r = w
v = x.astype(np.float32, copy=False); v[0] = 1; w = y.astype(np.float32); w[0] = 1; r = w
a, b = np.split(x, 2, 1); a += b; np.flip(y, 0)[0] = 4; np.moveaxis(y, 0, 1)[1] = 5
for row in x: row -= row.mean()
x[m] = 0; y[~m] = y.sum()
x[m] *= 2; y[m] = x[m]
x[m] = np.where(x[m] > 1, y[m] * y[0, 0], 2); y[m[:, 0]] += x[0]; y[:, m[1]] -= x[:, m[1]]
x[m] = x[m][::-1]; y[m] += y[m].sum(); y[m] += x[m].cumsum(); x[m] = y[m[::-1]]
n = m.copy(); a = x[n]; n[:] = n[::-1]; y[n] = a; x[:, :3][m[:, :3]] = y[:, 1:][m[:, :3]]
x[x < 0] = -x[x < 0]; y[m[:, 0]] = x[0]; y[:, m[0]] = x[:, :1]
x[k] = y; y[k, k] = [1, 2, 3]; y[:, k[:2]] += 1
x[[0, 0, 1]] += y; y[[1, 1]] = x[:2]
x[k[0]] = 3; y[k[1]][1:] += x[0, 1:]; v = y[:, k[0]]; v *= 2
x[k[0] :] = 0; y[:, : k[0]] = x[:, :1]
np.add.at(x, [0, 0, 2], y); np.add.at(y, (k, k), 1); np.maximum.at(x, (k * 0, k), y[0, :3])
c = np.zeros(3, int); np.add.at(c, k, 1); np.subtract.at(x[0], k * 0, 2); r = c
k[:] = x[0, :3] * 3; m[0] = x[1]; x[0] = k[0]
np.multiply(x, 2, out=y); np.exp(x, x, where=m); np.sum(x, 0, out=y[0]); x.clip(0, 1, out=x)
x.fill(2); np.copyto(y, x, where=m); np.fill_diagonal(y, 9); y.sort(0)
x += y.astype(float); k //= 2; m |= x > 0; y[:, :3] @= x[:, 1:]
acc = np.zeros((3, 4)); acc[:] = abs(x); acc[0] += 1; r = acc
acc = np.zeros(4); v = acc[1:]; acc[0] = 1; v[0] = 2; acc += x[0]; r = v * 1
w = np.eye(3); w[0, 1] = 2; a = w @ x; w[0, 1] = 3; r = a, w @ x, w
a = x * 2; r = a, a[0], a.T, a, a + 0, x[1:], y
a = x * 2; r = a.copy(), a.copy(), x.copy()
x[:0] = 1; x[...] = y[None, None, 0]; r = x
np.put_along_axis(x, x.argmax(1, keepdims=True), 0, 1)
""".strip().splitlines()


def arguments():
    x = normal(3, 4)
    return x, normal(3, 4, seed=1), np.array([2, 0, -2]), x > 0


def define(text):
    scope = {"np": np}
    exec(f"def f(x, y, k, m):\n r = None\n {text}\n return r", scope)
    return scope["f"]


@pytest.mark.parametrize("text", PROGRAMS)
def test_matches_numpy(text):
    check(define(text), *arguments())


def test_results_that_are_views_stay_views():
    def f(x):
        x += 1
        doubled = x * 2
        return x, x[::-1, 1], doubled, doubled.T

    x = normal(3, 4)
    compiled = ts.jit(f)
    for _ in range(3):
        same, column, doubled, turned = compiled(x)
        assert same is x
        column[0], turned[1, 0] = 70, 80
        assert (x[2, 1], doubled[0, 1]) == (70, 80)


def test_small_writes_to_a_large_array():
    def f(u, edge):
        u[0], u[:, -1] = edge, u[:, 0]
        u[2:4, ::-2] += u[0, 0]
        return u.sum()

    compiled, u = ts.jit(f), normal(300, 400)
    for _ in range(3):
        check_call(compiled, u, 2.0)
    sizes = [spec.shape for spec in compiled.module_for(u, 2.0).outputs]
    assert sizes == [(1, 400), (300, 1), (2, 200), ()]


PARTIAL_WRITES = """
x[1] = 7
x[k[0]] += 7
x[k, 1:] = 7
x[m] = 7
x[:2][m[:2]] = 7
x.T[1:][k] = 7
x.flat[5] = 7
np.add.at(x, k, 7)
np.add(x, 7, out=x, where=m)
np.copyto(x, 7, where=m)
np.putmask(x, m, 7)
np.fill_diagonal(x, 7)
ts.fori_loop(0, 2, lambda i, _: x[i].fill(7), None)
ts.cond(k[0] < 0, lambda: x.fill(7), lambda: None)
""".strip().splitlines()


@pytest.mark.parametrize(
    ("text", "dtype", "columns"),
    [
        *((text, "f4", 4) for text in PARTIAL_WRITES),
        *(("x[m] = 7", dtype, 4) for dtype in ("i1", "f2", "f8", ">f8")),
        *((text, "f4", 5000) for text in ("x[1] = 7", "x[:2][m[:2]] = 7")),
    ],
)
def test_only_the_elements_that_were_written_are_written_back(text, dtype, columns):
    """Another thread may write the others while the kernel runs. Here the kernel itself does."""
    x, k = np.zeros((4, columns), dtype), np.array([2, 0])
    m = np.arange(x.size).reshape(x.shape) % 3 == 0
    meanwhile = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(lambda _: x.fill(1) or 0)
    call, Total = ts.external(meanwhile, "float64", ["float64"]), ts.placeholder((), "float64")
    Done = ts.compute((), lambda: call(Total[()]))
    interfere = ts.compile([Total, Done], schedule=ts.Schedule([Done]))
    scope = {"np": np, "ts": ts, "interfere": interfere}
    exec(f"def f(x, k, m):\n {text}\n return interfere(x.sum(dtype=float))", scope)
    want, compiled = np.zeros_like(x), ts.jit(scope["f"])
    scope["f"](want, k, m)
    for _ in range(3):
        x.fill(0)
        compiled(x, k, m)
        assert (x[want == 0] == 1).all()
        assert (x[want == 7] == 7).all()


def test_writes_reach_a_strided_argument():
    @ts.jit
    def f(x):
        x[0] += 1

    for _ in range(3):
        whole = np.zeros((4, 6))
        f(whole[::2, ::-3].T)
        want = np.zeros((4, 6))
        want[::2, 5] = 1
        np.testing.assert_array_equal(whole, want)


def shift(a, b):
    a += 1
    return b * 2


def test_one_array_passed_twice():
    compiled, x = ts.jit(shift), normal(5)
    for _ in range(3):
        check_call(compiled, x, x.copy())
    for _ in range(3):
        check_call(compiled, x, x)
    check_call(compiled, x, x.copy())


def test_overlapping_arguments_are_refused_if_one_is_written():
    compiled, x = ts.jit(shift), np.zeros(8)
    for _ in range(3):
        compiled(x[:4], x[4:])
        compiled(x[::2], x[1::2])
    before = x.copy()
    with pytest.raises(ts.UnsupportedError, match="writes to a, which overlaps b"):
        compiled(x[:4], x[2:6])
    np.testing.assert_array_equal(x, before)


def test_a_read_only_argument_is_not_written():
    compiled, x = ts.jit(shift), np.zeros(4)
    for _ in range(3):
        compiled(x, np.ones(4))
    x.flags.writeable = False
    with pytest.raises(ts.ArgumentError, match="a is read-only"):
        compiled(x, np.ones(4))


def test_a_reshape_whose_aliasing_depends_on_layout_is_never_guessed():
    @ts.jit
    def f(x):
        x.reshape(-1)[0] = 5

    for _ in range(3):
        check_call(f, np.zeros((2, 3)))
    with pytest.raises(ts.UnsupportedError, match=r"may be a view or a copy; call \.copy\(\)"):
        f(np.zeros((2, 3), order="F"))


def test_a_failed_call_leaves_its_arguments_alone():
    @ts.jit
    def f(x, k):
        x += 1
        x[k] = 0

    x = np.zeros(3)
    for _ in range(3):
        f(x, np.array([1]))
    with pytest.raises(ts.BoundsError, match=r"index 3 is outside.*test_writes.py"):
        f(x, np.array([3]))
    np.testing.assert_array_equal(x, [3, 0, 3])


def test_each_view_of_an_argument_is_returned_as_a_view():
    def views(x, k):
        windows = np.lib.stride_tricks.sliding_window_view(x, 2, 0)
        return x[k[0], 1:], x[:, k[1] :], x.diagonal(), np.broadcast_to(x[0], (2, 3)), windows

    compiled, x = ts.jit(views), np.zeros((3, 3))
    for k in np.array([[0, 1], [-1, 2], [1, 0]]):
        got, want = compiled(x, k), views(x, k)
        x += np.arange(9).reshape(3, 3)
        np.testing.assert_equal(got, want)
        assert [view.flags.writeable for view in got] == [view.flags.writeable for view in want]
    with pytest.raises(ts.BoundsError, match="index 3"):
        compiled(x, np.array([3, 0]))
