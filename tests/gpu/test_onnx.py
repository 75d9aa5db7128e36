"""Operators, math functions and control flow. `make conformance` runs every one of ONNX's cases."""

import numpy as np
import onnx.parser
import pytest

import tensmith as ts
from fuzz.graphs.checking import check
from support import normal
from support.gpu import ARCHITECTURES, INTERPRETER, check_assembles, has_gpu
from support.models import check_model
from tools.conformance import outcome, plain_cases

# Those that are no plain tensor expression, or that the host has a part in.
UNUSUAL = "top_k unique nonmaxsuppression scatternd cumsum lstm mod bernoulli compress scan9 det"


@pytest.mark.parametrize("every", [None, pytest.param(1, marks=pytest.mark.exhaustive)])
def test_onnx_cases(gpu, every):
    cases = [case for case in plain_cases() if "expanded" not in case.name]
    firsts = [
        next(x for x in cases if x.name.startswith(f"test_{name}")) for name in UNUSUAL.split()
    ]
    for case in cases if every else [*firsts, *cases[::150]]:
        try:
            assert (found := outcome(case, "cuda")) in ("passed", "random") or found == outcome(
                case
            )
        except Exception as error:
            error.add_note(case.name)
            raise


@pytest.mark.parametrize("seed", range(300 if has_gpu() else 6))
def test_a_random_graph(gpu, seed):
    check(seed, target="cuda")


LOOP = """<ir_version: 10, opset_import: ["" : 20]>
main (int64 limit, float[n, 3] x) => (float[m, 3] grown, float[k, n, 3] rows, float[j, 3] chosen)
<bool go = {1}, float bound = {40}, float zero = {0}> {
    grown, last, rows = Loop(limit, go, x, x) <body = step (int64 i, bool c, float[a, 3] all,
            float[n, 3] y) => (bool more, float[b, 3] longer, float[n, 3] next, float[n, 3] row) {
        next = Add(y, y)
        row = Neg(next)
        longer = Concat<axis = 0>(all, next)
        largest = ReduceMax<keepdims = 0>(next)
        more = Less(largest, bound)
    }>
    total = ReduceSum<keepdims = 0>(x)
    positive = Greater(total, zero)
    chosen = If(positive) <
        then_branch = a () => (float[?, 3] r) { r = Concat<axis = 0>(last, x) },
        else_branch = b () => (float[?, 3] r) { r = Abs(last) }>
}"""


def test_loops_branches_and_sizes_from_data(gpu):
    """The stacked rows are 12 or 60 bytes long, so most are not aligned."""
    model = onnx.parser.parse_model(LOOP)
    feeds = [
        {"limit": np.array(limit), "x": sign * abs(normal(n, 3))}
        for limit, sign, n in ((9, 1, 5), (3, -1, 1), (1, 1, 4))
    ]
    for target in (INTERPRETER, "cuda"):
        check_model(model, *feeds, target=target)
    for architecture in ARCHITECTURES:
        check_assembles(ts.compile(model, target=f"cuda:{architecture}"))


FUNCTIONS = """arccos arccosh arcsin arcsinh arctan arctanh cbrt ceil cos cosh exp exp2 expm1 floor
log log1p log2 log10 rint sin sinh sqrt tan tanh trunc arctan2 hypot power fmod copysign""".split()  # noqa: SIM905


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_math_functions_are_within_4_ulp_over_the_whole_range(gpu, dtype):
    random, info = np.random.default_rng(0), np.finfo(dtype)
    special = np.array(
        [0, -0.0, 1, np.inf, -np.inf, np.nan, info.smallest_subnormal, info.max], dtype
    )
    x = np.concatenate(
        [special, normal(20, dtype=dtype), np.frombuffer(random.bytes(36 * info.bits // 8), dtype)]
    )
    y = np.roll(x, 3)
    X, Y = (ts.placeholder(x.shape, dtype) for _ in "xy")
    arity = {name: getattr(np, name).nin for name in FUNCTIONS}
    outputs = [
        ts.compute(x.shape, lambda i, name=name: getattr(ts, name)(*(X[i], Y[i])[: arity[name]]))
        for name in FUNCTIONS
    ]
    module = ts.compile([X, Y, *outputs], target="cuda")
    check_assembles(module)
    for name, got in zip(FUNCTIONS, module(x, y), strict=True):
        with np.errstate(all="ignore"):
            want = getattr(np, name)(
                *(z.astype(np.longdouble) for z in (x, y)[: arity[name]])
            ).astype(dtype)
        is_finite = np.isfinite(want)
        np.testing.assert_array_equal(got[~is_finite], want[~is_finite], name)
        np.testing.assert_array_max_ulp(got[is_finite], want[is_finite], 0 if name == "fmod" else 4)
