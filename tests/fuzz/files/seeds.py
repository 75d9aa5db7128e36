"""Small valid models, each with inputs, for the fuzzers to change."""

from dataclasses import replace

import numpy as np
import onnx.parser
from onnx import helper, numpy_helper

from support import microsoft_cases, normal
from support.microsoft_cases import Fed, grouped_feed, one_node, packed
from support.nodes import case
from support.operator_cases import FAMILIES, OLD_OPSETS

SIZES = {"n": 2, "c": 2, "d": 3, "h": 4, "w": 5}
HEAD = '<ir_version: 10, opset_import: ["" : 20, "own" : 1]>'
FUNCTION = '<domain: "own", opset_import: ["" : 20, "own" : 1]>'
TEXTS = [
    """(float[2, 3] x) => (float[2, 3] y) <float[3] w = {1, 2, 3}, float zero = {0}> {
        total = ReduceSum<keepdims = 0>(x)
        positive = Greater(total, zero)
        y = If(positive) <
            then_branch = a () => (float[2, 3] r) { r = Mul(x, w) },
            else_branch = b () => (float[2, 3] s) <float[3] v = {5, 6, 7}> { s = Add(x, v) }>
    }""",
    """(int64 count, float[3] x) => (float[3] last, float[?] all, float[?, 3] each) {
        last, all, each = Loop(count, "", x, x) <
            body = step (int64 i, bool c, float[3] v, float[?] seen)
                => (bool more, float[3] next, float[?] longer, float[3] row) {
                more = Identity(c)
                next = Add(v, x)
                longer = Concat<axis = 0>(seen, next)
                row = Neg(v)
            }>
    }""",
    """(float[2] start, float[3, 2] x) => (float[2] last, float[3, 2] each) {
        last, each = Scan(start, x) <num_scan_inputs = 1, scan_input_directions = [1],
            body = step (float[2] sum, float[2] row) => (float[2] next, float[2] y) {
                next = Add(sum, row)
                y = Neg(next)
            }>
    }""",
    """(float[2, 3] x) => (float[3, 2] y) {
        count = Shape<end = 1>(x)
        empty = SequenceEmpty()
        full = Loop(count, "", empty) <
            body = step (int64 i, bool c, seq(float) s) => (bool d, seq(float) longer) {
                d = Identity(c)
                row = Gather(x, i)
                longer = SequenceInsert(s, row)
            }>
        y = ConcatFromSequence<axis = 1, new_axis = 1>(full)
    }""",
    """(float[2, 5] x) => (float[] y, float[] z, int64 count, bool has)
    <int64 two = {2}, int64 zero = {0}, int64 back = {-1}> {
        pieces = SplitToSequence<axis = 1>(x, two)
        last = SequenceAt(pieces, back)
        fewer = SequenceErase(pieces)
        turned = SequenceInsert(fewer, last, zero)
        y = ConcatFromSequence<axis = -1>(turned)
        count = SequenceLength(fewer)
        maybe = Optional(last)
        has = OptionalHasElement(maybe)
        z = OptionalGetElement(maybe)
    }""",
    f"""(float[2, 3] x) => (float[2, 3] y, float[2, 3] z) {{
        top = Constant<value_float = 0.25>()
        y = own.Outer<by = 3.0>(x, top)
        z = own.Scale<factor = 2.0>(x)
    }}
    {FUNCTION} Outer <by: float = 0.5> (x, top) => (y) {{
        scaled = own.Scale<factor: float = @by>(x)
        y = Min(scaled, top)
    }}
    {FUNCTION} Scale <factor> (x) => (y) {{
        scale = Constant<value_float: float = @factor>()
        y = Mul(x, scale)
    }}""",
    """(float[n, 6] x) => (float[] y) <int64[2] rest = {2, -1}, int64[1] one = {1}> {
        rows = Shape<end = 1>(x)
        shape = Concat<axis = 0>(rows, rest)
        cube = Reshape(x, shape)
        tail = Slice(cube, one, rows)
        y = Transpose<perm = [2, 0, 1]>(tail)
    }""",
    """(float[3] x) => (float[] y) <int64[2] shape = {12, 3}, int64 a = {0}, int64 b = {3},
                                 int64 c = {1}, int64[2] repeats = {2, 1}, int64[1] axes = {0}> {
        ones = ConstantOfShape<value = float[1] {1.5}>(shape)
        steps = Range(a, b, c)
        real = Cast<to = 1>(steps)
        wide = Expand(real, shape)
        sum = Add(ones, wide)
        tall = Tile(sum, repeats)
        total = ReduceSum(tall, axes)
        y = Mul(total, x)
    }""",
    """(float[2, 2] x, float[2] bias) => (float[2, 2] y) <float[2] bias = {1, 2}> {
        w = Constant<value = float[2, 2] {1, 2, 3, 4}>()
        axes = Constant<value_ints = [0]>()
        product = MatMul(x, w)
        row = Unsqueeze(bias, axes)
        y = Sub(product, row)
    }""",
]


def _written(text):
    model = onnx.parser.parse_model(f"{HEAD} main {text}")
    feeds = {}
    for x in model.graph.input[: 1 if "bias" in text else None]:
        shape = [size.dim_value or 3 for size in x.type.tensor_type.shape.dim]
        feeds[x.name] = np.array(3) if x.name == "count" else np.asarray(normal(*shape))
    return model, feeds


def _sparse():
    model, feeds = _written("(float[2, 3] x) => (float[2, 3] y) { y = Add(x, w) }")
    parts = numpy_helper.from_array(normal(2), "w"), numpy_helper.from_array(np.array([1, 5]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
    return model, feeds


def _of_case(each, *, is_pinned):
    """Fixed sizes compile faster."""
    each = replace(each, sizes=(SIZES,))
    return (each.pinned() if is_pinned else each).model(), each.feeds(SIZES)


def _recurrent():
    for kind, gates in {"RNN": 1, "GRU": 3, "LSTM": 4}.items():
        weights = normal(1, 2 * gates, 3), normal(1, 2 * gates, 2), normal(1, 4 * gates)
        yield case(kind, "2 2 3", *weights, np.int32([2, 1]), hidden_size=2, outputs=2)


def _foreign():
    for each in (*microsoft_cases.FUSED, *microsoft_cases.ATTENTION):
        yield one_node(*each.values[0], **each.values[1])
    operands = grouped_feed(1, 3, [2], is_packed=False)
    yield one_node("GroupQueryAttention", *operands, num_heads=4, kv_num_heads=2, outputs=(0, 1, 2))
    x, result = (Fed(packed(1, 2, 3, 3)), np.float32(0.03), np.uint8(9)), (np.float32(0.05), None)
    yield one_node("QLinearAdd", *x, *x, *result)
    yield one_node("QLinearAveragePool", *x, *result, kernel_shape=[2, 2])
    yield one_node("QLinearConcat", np.float32(0.05), np.uint8(0), *x, *x, axis=1)
    image = Fed(normal(1, 2, 2, 4))
    yield one_node("GroupNorm", image, normal(4), normal(4), groups=2, activation=0)


CASES = [*(x for family in FAMILIES.values() for x in family), *OLD_OPSETS, *_recurrent()]
# Those with long transforms take a second to compile.
CASES = [x for x in CASES if x.operator != "DFT" or "w" in x.operands[0].shape]
SINGLE = [_of_case(each, is_pinned=True) for each in CASES]
SYMBOLIC = [_of_case(each, is_pinned=False) for each in CASES]
FOREIGN = list(_foreign())
COMPOUND = [*map(_written, TEXTS), _sparse()]


def pick(random):
    """A copy of a model, and its inputs."""
    (group,) = random.choices([SINGLE, SYMBOLIC, FOREIGN, COMPOUND], [52, 10, 8, 30])
    model, feeds = random.choice(group)
    return onnx.ModelProto.FromString(model.SerializeToString()), feeds
