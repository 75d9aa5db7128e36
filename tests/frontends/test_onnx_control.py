"""If, Loop, Scan and sequences, against ONNX Runtime."""

import numpy as np
import onnx.parser
import pytest

import tensmith as ts
from support import normal
from support.models import check_model


def parse(text, opset=20):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> {text}')


def check_native(model, *feeds):
    """One graph serves every call."""
    module = check_model(model, *feeds)
    assert "define" in module.source()
    assert not getattr(module, "_variants", None)
    return module


def test_a_branch_on_data_uses_outer_weights_and_gives_sizes_of_its_own():
    model = parse("""
        main (float[n, 2] x) => (float[m, 2] y, float[n, 2] z)
        <float[2, 2] w = {1, 2, 3, 4}, float zero = {0}> {
            total = ReduceSum<keepdims = 0>(x)
            positive = Greater(total, zero)
            y = If(positive) <
                then_branch = a () => (float[?, 2] r) {
                    p = MatMul(x, w)
                    r = Concat<axis = 0>(p, x)
                },
                else_branch = b () => (float[?, 2] r) <float[2] v = {5, 6}> { r = Add(w, v) }>
            z = MatMul(x, w)
        }""")
    check_native(model, *({"x": sign * abs(normal(n, 2))} for sign in (1, -1) for n in (1, 5)))


def test_what_a_branch_requires_holds_only_if_it_is_taken():
    model = parse("""
        main (bool c, float[n] x, float[m] y) => (float[n] z) {
            z = If(c) <
                then_branch = a () => (float[n] r) { r = Add(x, y) },
                else_branch = b () => (float[n] r) { r = Neg(x) }>
        }""")
    calls = [(True, 3, 3), (False, 3, 4)]
    feeds = [{"c": np.array(c), "x": normal(n), "y": normal(m)} for c, n, m in calls]
    module = check_native(model, *feeds)
    with pytest.raises(ts.ArgumentError, match="Add node 0 in If node 0"):
        module(True, normal(3), normal(4))
    np.testing.assert_array_equal(module(True, normal(3), normal(1)), normal(3) + normal(1))


SQUEEZE_IF = """
    main (float[n, m] x, int64[1] wanted) => (float[] y) <int64[1] one = {1}> {
        size = Shape<start = 1>(x)
        is_one = Equal(%s, one)
        t = Tanh(x)
        s = If(is_one) <
            then_branch = a () => (float[] r) { r = Squeeze(t, one) },
            else_branch = b () => (float[] r) { r = Identity(t) }>
        y = Neg(s)
    }"""


@pytest.mark.parametrize(("decider", "variants"), [("size", 2), ("wanted", 3)])
def test_branches_of_different_ranks_are_settled_for_each_kind_of_call(decider, variants):
    shapes = [(3, 1), (2, 4), (5, 1), (3, 7)]
    feeds = [{"x": normal(n, m), "wanted": np.array([m])} for n, m in shapes]
    assert len(check_model(parse(SQUEEZE_IF % decider), *feeds)._variants) == variants


def test_unsupported_operators_in_both_branches_are_listed():
    model = parse("""
        main (bool c, float[2] x) => (float[2] y) {
            y = If(c) <
                then_branch = a () => (float[2] r) { r = own.One(x) },
                else_branch = b () => (float[2] r) { r = own.Two(x) }>
        }""")
    with pytest.raises(ts.UnsupportedError, match=r"(?s)own\.One.*own\.Two"):
        ts.compile(model)
    with pytest.raises(ts.UnsupportedError, match=r"^(?s:(?!One).)*own\.Two"):
        ts.compile(model, constants={"c": False})


@pytest.mark.parametrize("given", ["limit, go", 'limit, ""', '"", go'])
def test_a_loop_carries_grows_stacks_and_stops(given):
    model = parse(f"""
        main (int64 limit, bool go, float[n] x) => (float[n] last, float[?] all, float[?, n] each)
        <float top = {{40}}> {{
            last, all, each = Loop({given}, x, x) <
                body = step (int64 i, bool c, float[n] v, float[?] seen)
                    => (bool more, float[n] next, float[?] longer, float[n] row) {{
                    number = Cast<to = 1>(i)
                    twice = Add(v, v)
                    next = Add(twice, number)
                    longer = Concat<axis = 0>(seen, next)
                    row = Mul(next, x)
                    peak = ReduceMax<keepdims = 0>(next)
                    small = Less(peak, top)
                    more = And(small, c)
                }}>
        }}""")
    calls = [(3, 2), (100, 5), (1, 1)]
    feeds = [{"limit": np.array(k), "go": np.array(True), "x": abs(normal(n))} for k, n in calls]
    module = check_native(model, *feeds)
    last, seen, each = module(0, False, normal(3))
    np.testing.assert_array_equal([last, seen], [normal(3)] * 2)
    assert len(each) == 0


def test_loops_and_branches_nest_and_index_by_the_step():
    model = parse("""
        main (float[t, 3] x) => (float[3] y) <float[3] start = {0, 0, 0}, int64 two = {2}> {
            count = Shape<end = 1>(x)
            y = Loop(count, "", start) <
                body = outer (int64 i, bool c, float[3] sum) => (bool c2, float[3] next) {
                    c2 = Identity(c)
                    row = Gather(x, i)
                    rest = Mod(i, two)
                    odd = Cast<to = 9>(rest)
                    next = If(odd) <
                        then_branch = a () => (float[3] r) { r = Sub(sum, row) },
                        else_branch = b () => (float[3] r) {
                            r = Loop(i, "", sum) <
                                body = inner (int64 j, bool d, float[3] s) => (bool e, float[3] u) {
                                    e = Identity(d)
                                    u = Add(s, row)
                                }>
                        }>
                }>
        }""")
    check_native(model, *({"x": normal(t, 3)} for t in (0, 1, 6)))


def test_a_loop_that_gathers_a_sequence():
    model = parse("""
        main (float[t, 3] x) => (float[3, t] y) {
            count = Shape<end = 1>(x)
            empty = SequenceEmpty()
            full = Loop(count, "", empty) <
                body = step (int64 i, bool c, seq(float) s) => (bool d, seq(float) longer) {
                    d = Identity(c)
                    row = Gather(x, i)
                    squared = Mul(row, row)
                    longer = SequenceInsert(s, squared)
                }>
            y = ConcatFromSequence<axis = 1, new_axis = 1>(full)
        }""")
    check_model(model, {"x": normal(4, 3)}, {"x": normal(1, 3)})


@pytest.mark.parametrize(
    "attributes",
    [
        "",
        ", scan_input_directions = [1, 0], scan_output_directions = [1]",
        ", scan_input_axes = [-1, 0], scan_output_axes = [1]",
    ],
)
def test_scan(attributes):
    model = parse(f"""
        main (float[n] start, float[a, b] x, float[c] scale) => (float[n] last, float[?, ?] each) {{
            last, each = Scan(start, x, scale) <num_scan_inputs = 2 {attributes},
                body = step (float[n] sum, float[n] row, float by) => (float[n] next, float[n] y) {{
                    scaled = Mul(sum, by)
                    next = Add(scaled, row)
                    y = Tanh(next)
                }}>
        }}""")
    order = -1 if "axes" in attributes else 1
    sizes = [(5, 3), (1, 2)]
    feeds = [
        {"start": normal(n), "x": normal(*(t, n)[::order]), "scale": normal(t)} for t, n in sizes
    ]
    check_native(model, *feeds)


def test_scan_with_a_batch_in_opset_8():
    text = """
        main (float[b, 2] start, float[b, t, 2] x) => (float[b, 2] last, float[b, t, 2] each) {
            last, each = Scan("", start, x) <num_scan_inputs = 1, directions = [1],
                body = step (float[2] sum, float[2] row) => (float[2] next, float[2] out) {
                    next = Add(sum, row)
                    out = Neg(next)
                }>
        }"""
    check_native(parse(text, 8), {"start": normal(3, 2), "x": normal(3, 4, 2)})


@pytest.mark.parametrize(
    "split",
    ["<axis = 1, keepdims = 0>(x)", "<axis = 1>(x)", "<axis = -1>(x, two)", "<axis = 1>(x, parts)"],
)
def test_sequences_and_optional_values(split):
    model = parse(f"""
        main (float[n, 5] x) => (float[] y, float[] z, int64 count, bool has)
        <int64 two = {{2}}, int64 zero = {{0}}, int64 back = {{-1}},
         int64[3] parts = {{1, 0, 4}}> {{
            pieces = SplitToSequence{split}
            last = SequenceAt(pieces, back)
            fewer = SequenceErase(pieces)
            turned = SequenceInsert(fewer, last, zero)
            y = ConcatFromSequence<axis = -1>(turned)
            count = SequenceLength(fewer)
            maybe = Optional(last)
            has = OptionalHasElement(maybe)
            z = OptionalGetElement(maybe)
        }}""")
    check_native(model, {"x": normal(3, 5)})


def test_a_sequence_cannot_be_an_output():
    model = parse("main (float[2] x) => (seq(float) y) { y = SequenceConstruct(x, x) }")
    with pytest.raises(ts.UnsupportedError, match="outputs that are not tensors"):
        ts.compile(model)


def test_a_size_of_one_from_a_branch_is_broadcast():
    model = parse("""
        main (bool c, float[3] x, float[1] y) => (float[3] z, float[?] w) {
            v = If(c) <
                then_branch = a () => (float[?] r) { r = Neg(x) },
                else_branch = b () => (float[?] r) { r = Abs(y) }>
            u = If(c) <
                then_branch = a () => (float[?] r) { r = Neg(y) },
                else_branch = b () => (float[?] r) { r = Concat<axis = 0>(x, x) }>
            z = Add(v, x)
            w = Mul(u, v)
        }""")
    check_model(model, *({"c": np.array(c), "x": normal(3), "y": normal(1)} for c in (True, False)))


def test_a_size_of_one_in_and_after_a_loop_is_broadcast():
    model = parse("""
        main (int64 count, float[k] start, float[n] x) => (float[?] last, float[?, ?] sums) {
            last, rows = Loop(count, "", start) <body = step (int64 i, bool go, float[?] v)
                => (bool on, float[?] next, float[n] row) {
                    on = Less(i, count)
                    next = Add(v, x)
                    row = Neg(x)
                }>
            both = Max(rows, last)
            sums = ReduceSum(both, axes)
        }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([0]), "axes"))
    calls = [(2, 3, 3), (2, 1, 3), (1, 1, 4), (3, 4, 1), (1, 4, 1)]
    feeds = [{"count": np.array(c), "start": normal(k), "x": normal(n)} for c, k, n in calls]
    module = check_model(model, *feeds)
    with pytest.raises(ts.ArgumentError):
        module(2, normal(2), normal(3))


def test_a_count_of_one_from_data_is_broadcast():
    model = parse("""
        main (bool[40] mask, float[40] x, float[n] y) => (float[?] z) {
            picked = Compress(x, mask)
            z = Sub(picked, y)
        }""")
    feeds = [
        {"mask": np.arange(40) < count, "x": normal(40), "y": normal(n, seed=1)}
        for count, n in [(3, 3), (1, 3), (5, 1), (0, 1), (1, 0)]
    ]
    check_model(model, *feeds)


@pytest.mark.parametrize("row", ["float[2]", "float[]"])
def test_a_loop_that_builds_a_sequence_and_stacks_may_take_no_steps(row):
    model = parse(f"""
        main (int64 count, float[2] x) => (float[?] joined, float[] rows) {{
            first = SequenceConstruct(x)
            all, rows = Loop(count, "", first) <body = step (int64 i, bool go, seq(float[2]) s)
                => (bool on, seq(float[2]) next, {row} row) {{
                    on = Identity(go)
                    row = Neg(x)
                    next = SequenceInsert(s, row)
                }}>
            joined = ConcatFromSequence<axis = 0>(all)
        }}""")
    check_model(model, *({"count": np.array(count), "x": normal(2)} for count in (0, 2)))
