"""Tensors of no elements, with a fixed 0 and with a size that is 0 at the call."""

import pickle
import warnings

import numpy as np
import pytest

import tensmith as ts
from support import normal
from support.compilers import CHECKING, C, built_with, call_from_c
from support.guarded import guarded
from support.jit import assert_same
from support.models import Model
from support.packed import call_packed

# Far more steps than a loop could take.
FAR = 2**40

# Each takes an array of three axes.
EXPRESSIONS = """
np.tanh(x) * 2 + x[:, :, ::-1]
np.where(x > 0, x, 1).astype(np.int8) ** 3
x.transpose(2, 0, 1) + 1
x.transpose(1, 0, 2).reshape(len(x) * x.shape[1], x.shape[2]) * 2
np.broadcast_to(x[:, :, None], (*x.shape[:2], 3, x.shape[2])) + 1
x[1:, ::2, :-1] * 2
x.sum()
x.sum(0)
x.sum((0, 2))
x.mean(-1)
x.var(1)
x.prod(1)
(x > 0).all(0)
x.max()
x.max(-1)
x.min(1, initial=5)
x.argmax(-1)
x.argmin(0)
x.cumsum(0)
x.cumsum(-1)
np.sort(x, -1)
np.argsort(x, 0, kind="stable")
np.exp(x) / np.exp(x).sum(-1, keepdims=True)
x @ x.transpose(0, 2, 1)
x.transpose(0, 2, 1) @ x
np.einsum("abc,ac->ab", x, x.sum(1))
np.einsum("abc,abd->cd", x, x)
np.diagonal(x, 0, 1, 2) + 1
np.concatenate([x, x[:, :1], x], 1)
np.pad(x, 1)
np.pad(x, [(0, 0), (2, 1), (0, 0)], "edge")
np.pad(x, [(0, 0), (0, 0), (2, 1)], "wrap")
np.tile(x, (2, 1, 2))
np.roll(x, 1, 2)
np.diff(x, axis=1)
np.lib.stride_tricks.sliding_window_view(np.pad(x, 1), 2, 2).sum(-1)
x + np.arange(x.shape[2], dtype=np.float32)
np.pad(x, [(1, 0), (0, 0), (1, 0)])[:, [0, 0]]
np.take_along_axis(x, (x > 0).astype(int), -1)
x[x > 0]
np.nonzero(x > 0)
np.unique(x)
np.bincount((x > 0).ravel().astype(int), minlength=2)
""".strip().splitlines()
SHAPES = [(0, 20, 33), (18, 0, 33), (18, 20, 0), (0, 0, 0)]


def sample(values, every):
    slow = pytest.mark.exhaustive
    return [pytest.param(x, marks=[slow] * bool(n % every)) for n, x in enumerate(values)]


@pytest.mark.parametrize("expression", sample(EXPRESSIONS, 3))
def test_numpy_code(expression):
    function = eval(f"lambda x: {expression}", {"np": np})
    compiled = ts.jit(function)
    for x in (guarded(normal(*shape)) for shape in SHAPES * 3):
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            try:
                want = function(x)
            except (ValueError, IndexError):
                with pytest.raises(ts.Error):
                    compiled(x)
                continue
        assert_same(compiled(x), want)


def einsum(equation):
    return lambda m, x: m.Einsum(x, x, equation=equation), lambda x: np.einsum(equation, x, x)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


# Between them they take each kind of plan, and nest one stage in another.
MODELS = {
    "streaming": (lambda m, x: m.Add(x, m.Tanh(x)), lambda x: x + np.tanh(x)),
    "contraction": einsum("abc,adc->abd"),
    "turned": einsum("abc,abd->adc"),
    "transposing": (lambda m, x: m.Transpose(x, perm=[0, 2, 1]), lambda x: x.transpose(0, 2, 1)),
    "rows": (lambda m, x: m.Softmax(x), softmax),
    "factored": (lambda m, x: m.ReduceSum(x, keepdims=0), lambda x: np.asarray(x.sum())),
    "two axes": (
        lambda m, x: m.ReduceMax(x, [0, 2], keepdims=0),
        lambda x: x.max((0, 2), initial=-np.inf),
    ),
    "inner products": (
        lambda m, x: m.Einsum(x, m.ReduceSum(x, [0, 1], keepdims=0), equation="abc,c->ab"),
        lambda x: x @ x.sum((0, 1)),
    ),
    "short rows": (
        lambda m, x: m.ReduceSum(m.Mul(m.Unsqueeze(x, [3]), np.arange(9, dtype="f")), [3]),
        lambda x: 36 * x[..., None],
    ),
    "scan": (lambda m, x: m.CumSum(x, 1), lambda x: x.cumsum(1)),
    "sort": (
        lambda m, x: m.TopK(x, m.Shape(x, start=2), largest=0, outputs=2)[0],
        lambda x: np.sort(x, -1),
    ),
    "scatter": (
        lambda m, x: m.ScatterElements(x, m.Cast(m.Greater(x, np.float32(9)), to=7), x, axis=2),
        lambda x: np.concatenate([x[..., -1:], x[..., 1:]], -1),
    ),
    "late size": (lambda m, x: m.NonZero(x), lambda x: np.array(x.nonzero())),
}


def compiled(name, shape=("a", "b", "c"), **options):
    m = Model()
    return ts.compile(m.finish(MODELS[name][0](m, m.input("x", shape))), **options)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("target", sample(["cpu", "c", "interpreter"], 3))
def test_a_symbolic_size_of_zero(name, target):
    module = compiled(name, target=target)
    module = built_with(CHECKING["gcc"], module) if target == "c" else module
    for shape in [*SHAPES * 3, (2, 3, 4)]:
        x = guarded(normal(*shape))
        assert_same(module(x), MODELS[name][1](x))


@pytest.mark.parametrize("name", MODELS)
def test_a_fixed_size_of_zero(name):
    for x in (normal(*shape) for shape in SHAPES):
        assert_same(compiled(name, x.shape)(x), MODELS[name][1](x))


@pytest.mark.parametrize(
    ("name", "shape", "result"),
    [
        ("streaming", (FAR, 3, 0), (FAR, 3, 0)),
        ("transposing", (FAR, 0, 40), (FAR, 40, 0)),
        ("contraction", (FAR, 0, 3), (FAR, 0, 0)),
        ("two axes", (FAR, 3, 0), (3,)),
        ("scan", (3, FAR, 0), (3, FAR, 0)),
        ("sort", (FAR, 3, 0), (FAR, 3, 0)),
        ("scatter", (FAR, 3, 0), (FAR, 3, 0)),
        ("late size", (FAR, 3, 0), (3, 0)),
    ],
)
def test_the_other_axes_of_an_empty_tensor_cost_no_time(name, shape, result):
    x = np.empty(shape, np.float32)
    assert compiled(name)(x).shape == compiled(name, shape)(x).shape == result


def test_stages_inside_the_loops_of_an_empty_result_are_skipped_too():
    assert compiled("rows")(np.empty((FAR, 3, 0), np.float32)).shape == (FAR, 3, 0)


def test_a_loop_over_empty_rows_takes_no_steps():
    m = Model()
    weights = [normal(1, 4, size) for size in (3, 4)]
    _, last = m.RNN(m.input("x", ["steps", "n", 3]), *weights, hidden_size=4, outputs=2)
    assert ts.compile(m.finish(last))(np.empty((FAR, 0, 3), np.float32)).shape == (1, 0, 4)


def test_a_small_empty_constant_may_have_a_long_axis():
    m = Model()
    total = m.ReduceSum(m.Neg(m.ConstantOfShape([FAR, 0])), keepdims=0)
    assert ts.compile(m.finish(m.Add(m.input("x", []), total)))(2.0) == 2


def test_an_index_into_an_empty_table_is_an_error():
    n, places = ts.dim("n"), ts.placeholder((2,), "int32")
    X, k = ts.placeholder((n,)), ts.reduce_axis(2)
    for result in (ts.compute((2,), lambda i: X[places[i]]), ts.scatter((n,), places[k], 1.0, k)):
        with pytest.raises(ts.BoundsError, match="size 0"):
            ts.compile([X, places, result])(normal(0), np.zeros(2, np.int32))


@pytest.mark.parametrize("target", ["cpu", C])
def test_every_way_to_call(target, tmp_path):
    m, x, want = Model(), normal(3, 0), np.zeros((3, 1), np.float32)
    given = m.input("x", ["n", "k"])
    model = m.finish(m.ReduceSum(given, [1]), m.Neg(given))
    module = ts.compile(model, target=target)
    module.save(tmp_path / "m.tsm")
    out = (np.ones_like(want), np.empty_like(x))
    for call in (module, ts.load(tmp_path / "m.tsm"), pickle.loads(pickle.dumps(module))):
        for _ in range(3):
            assert_same((call(x), call(x, out=out)), ((want, x), (want, x)))
    assert_same(ts.InferenceSession(model).run(None, {"x": x}), [want, x])
    out[0].fill(1)
    assert call_packed(module.address(module.function_names[0]), x, *out) == 0
    assert_same(out, (want, x))
    suffix = ".c" if target == "c" else ".o"
    assert_same(call_from_c(module, [x], tmp_path, "gcc", suffix), (want, x))
