"""z3 proves what the simplifier's own functions return, for all values of the variables.

The last test traces these proofs, and fails if any line of the simplifier took no part in them.
"""

import dis
import inspect
import itertools
import sys

import numpy as np
import pytest
import z3

import tensmith as ts
from support.smt import Theory, meaning
from tensmith.dtypes import BOOL, INDEX, INT64, STORABLE
from tensmith.loops import bounds, build, index, polynomial, prove
from tensmith.loops import operators as ops
from tensmith.loops.expr import (
    FALSE,
    TRUE,
    ZERO,
    Apply,
    Buffer,
    CheckedIndex,
    Dim,
    Lane,
    Select,
    Var,
)
from tensmith.loops.polynomial import add, as_index, mul, sub
from tensmith.loops.walk import substitute

n, m = Dim("n"), Dim("m")
x, y, big = Var("x", as_index(4)), Var("y", as_index(6)), Var("big", as_index(1000))
i, j, lane = Var("i", n), Var("j", m), Lane(8)
tile, below = Var("tile", index.ceildiv(n, 8)), Var("below", i)
INTEGERS = [dtype for dtype in STORABLE if dtype.is_integer]


def data(dtype):
    return build.load(Buffer("data", (), dtype), ())


picked = CheckedIndex(data(INTEGERS[0]), n, TRUE, False, "")
either = Select(data(BOOL), x, add(y, 2))
div, mod, low, high = index.floordiv, index.mod, index.minimum, index.maximum


def check_apply(op, *args):
    """The simplified node has the operator's meaning, and lies in the interval that it claims."""
    args = list(map(as_index, args))
    theory, result = Theory(), build.apply(op, *args)
    if op in (ops.FLOORDIV, ops.MOD):
        theory.facts.append(theory(args[1]) > 0)
    theory.prove(theory(result) == meaning(op, args[0].dtype, *map(theory, args)))
    if result.dtype is INDEX:
        theory.prove(z3.And(result.low <= theory(result), theory(result) <= result.high))
    return result


def check_bounds(expr, *varies):
    theory = Theory()
    least, most = bounds.lower_bound(expr, *varies), bounds.upper_bound(expr, *varies)
    left = least.variables | most.variables
    assert not any(map(*varies, left)) if varies else left <= {n, m}
    theory.prove(z3.And(theory(least) <= theory(expr), theory(expr) <= theory(most)))


def is_proved(goal):
    terms = polynomial.terms_of(goal)
    return prove._Proof(terms).holds(terms)


def check_sign(goal):
    theory, holds = Theory(), prove.is_nonnegative(goal)
    if holds:
        theory.prove(theory(goal) >= 0)
    return holds


# A dividend, a divisor, and the quotient and remainder that the rule gives.
DIVISIONS = {
    "within the divisor": (x, 4, 0, x),
    "multiples come out": (add(mul(i, 8), x, 19), 4, add(mul(i, 2), div(add(x, 3), 4), 4), None),
    "negative constants": (sub(x, 8), 4, -2, x),
    "multiples of a size": (add(mul(i, m), j), m, i, j),
    "multiples of a sum": (add(mul(i, add(m, 2)), j), add(m, 2), i, j),
    "nothing to take": (mul(i, m), add(m, n, 1), None, None),
    "a low part cannot carry": (add(mul(big, 4), x), 12, div(big, 3), add(mul(mod(big, 3), 4), x)),
    "a low part can carry": (add(mul(big, 4), y), 12, None, None),
    "quotient of a quotient": (add(div(big, 5), 2), 3, div(add(big, 10), 15), None),
    "quotient of a remainder": (mod(big, 12), 4, mod(div(big, 4), 3), mod(big, 4)),
    "remainders that do not nest": (mod(big, 10), 4, None, None),
    "parts are joined again": (add(mul(div(big, 7), 7), mod(big, 7)), 5, div(big, 5), mod(big, 5)),
    "parts that would cancel": (add(div(big, 4), mul(mod(big, 4), 1000)), 1000, mod(big, 4), None),
    "parts that do not join": (add(div(big, 7), mod(i, 7)), 5, None, None),
    "a vector that wraps": (add(mul(big, 50), lane), 20, None, None),
    "a stride above the divisor": (add(mul(n, 320), 255), 256, None, None),
    "an empty loop's divisor": (i, 0, 0, 0),
}


def test_each_rule_of_division():
    for name, (a, divisor, *wanted) in DIVISIONS.items():
        for op, want in zip((ops.FLOORDIV, ops.MOD), wanted, strict=True):
            result = check_apply(op, a, divisor)
            assert want is None or result is as_index(want), name


def test_the_range_of_a_strided_remainder_is_63_to_255():
    remainder = mod(add(mul(n, 320), 255), 256)
    assert (remainder.low, remainder.high) == (63, 255)
    for stride, offset, divisor in itertools.product([320, -64, 96], [255, -1, 70], [256, 160]):
        check_bounds(check_apply(ops.MOD, add(mul(big, stride), offset), divisor))


def test_a_comparison_allows_for_negative_terms():
    for scale, shift, limit in itertools.product([2, -2], [0, -5], [8, 0]):
        check_apply(ops.LT, add(mul(big, scale), y, shift), limit)
    assert build.less(add(mul(add(x, 4), 2), y, -5), 8) not in (TRUE, FALSE)


def test_each_operator_on_indices():
    operands = [add(i, 1), n, sub(x, 2), as_index(1), mul(i, j)]
    for op in (ops.ADD, ops.SUB, ops.MUL, ops.MIN, ops.MAX, ops.LT, ops.LE, ops.EQ, ops.NE):
        assert build.works_on_indices(op)
        for a, b in itertools.product(operands, operands[:4]):
            check_apply(op, a, b)
    for op, a in itertools.product((ops.NEG, ops.ABS), operands):
        check_apply(op, a)
    assert check_apply(ops.MAX, sub(high(sub(n, 2), 0), 1), 0) is high(sub(n, 3), 0)
    check_apply(ops.MAX, add(high(sub(n, 2), 3), 1), 9)
    check_apply(ops.MAX, add(high(sub(n, 2), 3), 1), m)


def test_rounding_clamping_and_addresses():
    t, dims = Theory(), [n, as_index(1), m, as_index(4)]
    t.prove(z3.And(t(index.round_up(n, 8)) % 8 == 0, t(sub(index.round_up(n, 8), n)) / 8 == 0))
    clamped = z3.If(t(big) < 3, 3, z3.If(t(big) > 9, 9, t(big)))
    t.prove(t(index.clamp(big, 3, 9)) == clamped)
    position = index.ravel([i, ZERO, j, x], dims)
    t.prove(t(position) == (t(i) * t(m) + t(j)) * 4 + t(x))
    assert index.unravel(position, dims) == (i, ZERO, j, x)
    dims = list(map(as_index, (10, 20, 5)))
    a, b, c = map(t, index.unravel(big, dims))
    t.prove(z3.And(a * 100 + b * 5 + c == t(big), b / 20 == 0, c / 5 == 0))
    assert index.ravel(index.unravel(big, dims), dims) is big
    t.prove(t(polynomial.product([n, add(m, 1), 3])) == t(n) * (t(m) + 1) * 3)
    t.prove(t(index.exact_quotient(mul(add(n, 1), m), m)) * t(m) == (t(n) + 1) * t(m))
    assert index.exact_quotient(n, ZERO) is index.exact_quotient(n, m) is None
    t.prove(t(mul(polynomial.stride_of(position, i), i)) == t(position) - 4 * t(j) - t(x))
    assert polynomial.stride_of(mul(i, i), i) is polynomial.stride_of(div(i, 2), i) is None
    assert polynomial.stride_of(position, y) is polynomial.factor_out(position, y)[0] is ZERO
    with pytest.raises(ts.UnsupportedError, match="parts"):
        polynomial.product(add(Dim(f"n{axis}"), 1) for axis in range(13))
    t.prove(t(mul(add(n, m), sub(n, m))) == t(n) * t(n) - t(m) * t(m))
    t.prove(t(polynomial.replace_atoms(position, {i: x})) == (t(x) * t(m) + t(j)) * 4 + t(x))


PROVABLE = [
    sub(n, i, -1),
    sub(i, below, -1),
    sub(mul(n, m), add(mul(i, m), j), -1),
    sub(mul(add(i, 1), m), j, -1),
    sub(n, mul(tile, 8), -1),
    sub(big, mul(div(big, 7), 7)),
    sub(mul(div(big, 7), 7), big, 6),
    sub(i, div(i, add(m, 1))),
    sub(m, mod(big, add(m, 1))),
    sub(n, low(add(i, 5), n)),
    sub(high(i, j), i),
    sub(add(i, j), high(i, j)),
    sub(n, picked, -1),
    sub(add(x, y, 2), either),
    add(mul(sub(x, 2), sub(i, n)), n),
]
UNPROVABLE = [
    sub(n, i, -2),
    sub(i, j),
    sub(big, mul(div(big, 7), 7), -1),
    sub(mul(x, x), mul(x, 2)),
]


def test_each_rule_of_the_prover():
    assert [goal for goal in PROVABLE if not check_sign(goal)] == []
    assert not any(map(check_sign, UNPROVABLE))
    assert not any(map(is_proved, UNPROVABLE))
    # Without the search for counterexamples, which would hide a rule that proves too much.
    for goal in PROVABLE:
        for weaker in (sub(goal, step) for step in (1, 2, x, i)):
            if is_proved(weaker):
                theory = Theory()
                theory.prove(theory(weaker) >= 0)
    t, shifted, facts = Theory(), sub(big, 3), [sub(big, 3), sub(n, big, 2)]
    assert prove.is_within(shifted, n, facts)
    assert not prove.is_within(shifted, n, facts[:1])
    t.facts += [t(fact) >= 0 for fact in facts]
    t.prove(z3.And(t(shifted) >= 0, t(shifted) < t(n)))


def test_each_rule_of_bounds():
    vectors = index.ceildiv(sub(low(add(mul(tile, 8), 8), n), mul(tile, 8)), 4)
    assert bounds.upper_bound(vectors).high == 2
    for expr in (
        add(mul(i, m), j),
        mul(x, sub(x, 3)),
        mul(sub(x, 2), y),
        sub(low(add(i, 7), n), i),
        sub(j, high(i, x)),
        sub(div(add(i, x), 3), mod(j, 5)),
        div(big, add(x, 1)),
        sub(below, picked),
        add(either, lane),
        sub(big, div(add(big, x), 3)),
        vectors,
    ):
        check_bounds(expr)
        check_bounds(expr, {x, j, below}.__contains__)


def random_index(random, depth):
    def pick(options):
        return options[random.integers(len(options))]

    if depth == 0:
        return add(
            mul(pick([x, y, big, i, n, tile, lane]), pick([1, 1, -1, 2, 4, 6])), pick([0, -3, 5])
        )
    a, op = random_index(random, depth - 1), pick([ops.ADD, ops.SUB, ops.MIN, ops.MAX, None, None])
    if op:
        return check_apply(op, a, random_index(random, random.integers(depth)))
    return check_apply(pick([ops.FLOORDIV, ops.MOD]), a, pick([2, 3, 4, 8, 12]))


def test_random_indices():
    random = np.random.default_rng(0)
    for _ in range(120):
        expr = random_index(random, 3)
        check_bounds(expr)
        for goal in (expr, sub(bounds.upper_bound(expr), expr), sub(expr, random_index(random, 1))):
            if is_proved(goal):
                theory = Theory()
                theory.prove(theory(goal) >= 0)
        theory, value = Theory(), add(mul(x, 8), lane)
        theory.prove(
            z3.Implies(
                theory(big) == theory(value), theory(substitute(expr, {big: value})) == theory(expr)
            )
        )


def test_each_rule_on_truth_values():
    p, q = data(BOOL), data(BOOL)
    values = [TRUE, FALSE, p, q, Apply(ops.NOT, (p,)), Apply(ops.OR, (p, q)), build.less(i, j)]
    for a in values:
        check_apply(ops.NOT, a)
        for b in values:
            for op in (ops.AND, ops.OR, ops.XOR):
                check_apply(op, a, b)
            t = Theory()
            t.prove(t(build.all_of([build.all_of([a, b]), a])) == z3.And(t(a), t(b)))
        for chosen, otherwise in ((i, j), (i, i)):
            t.prove(t(build.select(a, chosen, otherwise)) == z3.If(t(a), t(chosen), t(otherwise)))
        if (slack := build.slack_of(a)) is not None:
            t.prove(t(a) == (t(slack) >= 0))


def test_each_rule_on_integers_that_wrap():
    for dtype in INTEGERS:
        limits, value = np.iinfo(dtype.numpy), data(dtype)
        numbers = [build.const(c, dtype) for c in (1, 2, 100, -1, limits.min, limits.max)]
        for op, c in itertools.product((ops.ADD, ops.MUL, ops.MIN, ops.MAX), numbers):
            check_apply(op, numbers[-1], c)
            first = check_apply(op, value, c)
            for d in numbers if op is ops.ADD else ():
                check_apply(op, first, d)
        assert check_apply(ops.ADD, check_apply(ops.ADD, value, numbers[0]), numbers[0]).height == 2


def test_comparisons_of_unlike_integers_are_exact():
    for a, b in itertools.product(map(ts.scalar, INTEGERS), repeat=2):
        t = Theory()
        left, right = t.resize(a.expr, 65), t.resize(b.expr, 65)
        t.prove(z3.And(t((a < b).expr) == (left < right), t((a == b).expr) == (left == right)))


def test_a_check_is_dropped_only_for_an_index_in_range():
    values = [i, sub(i, n), sub(i, 1), n, build.const(-1, INTEGERS[0])]
    values += [build.cast(value, INT64) for value in values[:4]]
    dropped = 0
    for value, extent, wraps in itertools.product(values, [n, add(n, 1)], [False, True]):
        result = build.checked_index(value, extent, wraps=wraps, subject="")
        if not isinstance(result, CheckedIndex):
            t, dropped = Theory(), dropped + 1
            given = t(value if value.dtype is INDEX else value.value)
            t.prove(t(result) == z3.If(z3.And(wraps, given < 0), given + t(extent), given))
            t.prove(z3.And(t(result) >= 0, t(result) < t(extent)))
    assert dropped == 17


def test_a_wrong_rule_is_caught(monkeypatch):
    """Here a low part is assumed never to carry."""
    monkeypatch.setattr(index, "is_within", lambda part, size: size.high == 4)
    with pytest.raises(AssertionError, match="is false for"):
        test_each_rule_of_division()


# These hold no rule on integers: they are for floats or for limits, or only make a node.
NO_INTEGER_RULE = {
    "is_long",
    "is_size",
    "every_index",
    "expect_tractable",
    "_constant",
    "cast",
    "bitcast",
    "load",
    "rebuild",
}


def lines_in(code):
    own = {(code.co_filename, line) for _, line in dis.findlinestarts(code) if line}
    inner = [lines_in(part) for part in code.co_consts if inspect.iscode(part)]
    return set().union(own - {(code.co_filename, code.co_firstlineno)}, *inner)


def test_every_rule_took_part_in_a_proof():
    functions = [*vars(prove._Proof).values()]
    for module in (bounds, build, index, polynomial, prove):
        members = vars(module).values()
        functions += [f for f in members if getattr(f, "__module__", "") == module.__name__]
    codes = [f.__code__ for f in map(inspect.unwrap, functions) if inspect.isfunction(f)]
    unseen = set().union(*(lines_in(code) for code in codes if code.co_name not in NO_INTEGER_RULE))
    files = {file for file, _ in unseen}

    def trace(frame, event, _):
        unseen.discard((frame.f_code.co_filename, frame.f_lineno))
        return trace if frame.f_code.co_filename in files else None

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        for name, test in globals().items():
            if name.startswith(("test_each_", "test_rounding", "test_a_check")):
                test()
    finally:
        sys.settrace(before)
    source, first = inspect.getsourcelines(build._simplify_arithmetic)
    on_floats = first + next(at for at, line in enumerate(source) if "ops.DIV" in line)
    assert sorted(unseen) == [(build.__file__, on_floats + step) for step in (1, 2)]
