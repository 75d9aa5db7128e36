"""Operators that make constants, work on shapes, or move elements."""

from __future__ import annotations

import numpy as np

from tensmith.dtypes import INT64, UINT64
from tensmith.errors import UnsupportedError, VerifyError
from tensmith.frontends.onnx.deciding import list_length
from tensmith.frontends.onnx.node import Node, axes_in, axis_in, translates
from tensmith.frontends.onnx.reading import read_tensor
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose import reductions
from tensmith.graph.decompose.arithmetic import known_scalar, widen
from tensmith.graph.decompose.terms import Term, counting
from tensmith.graph.folding import known_elements
from tensmith.graph.types import dtype_of, shape_of
from tensmith.ir import Value
from tensmith.limits import MOST_ELEMENTS
from tensmith.loops.build import apply, equal, less, select
from tensmith.loops.expr import FALSE, ONE, TRUE, ZERO, Const, Expr
from tensmith.loops.index import ceildiv, clamp, floordiv, maximum, minimum
from tensmith.loops.math.functions import CEIL
from tensmith.loops.operators import OR
from tensmith.loops.polynomial import add, as_index, mul, product, sub

_CONSTANT_TYPES = {
    "value_float": np.float32, "value_floats": np.float32,
    "value_int": np.int64, "value_ints": np.int64,
}  # fmt: skip
# Exporters write huge numbers for "to the end". No tensor goes past this one.
_FAR = MOST_ELEMENTS
_LONG_SIZE = 64


@translates("Constant")
def _constant(b: GraphBuilder, node: Node) -> Value:
    if len(node.attributes) != 1:
        raise VerifyError("a constant needs exactly one value")
    ((name, value),) = node.attributes.items()
    if name == "value":
        return b.constant(read_tensor(value))
    if name not in _CONSTANT_TYPES:
        raise UnsupportedError(f"Constant with {name}")
    return b.constant(np.array(value, _CONSTANT_TYPES[name]))


@translates("ConstantOfShape")
def _constant_of_shape(b: GraphBuilder, node: Node) -> Value:
    given = node.attributes.get("value")
    value = b.constant(np.zeros((), np.float32) if given is None else read_tensor(given))
    return b.broadcast(b.reshape(value, ()), _checked_shape(b, node.sizes(0)))


@translates("Range")
def _range(b: GraphBuilder, node: Node) -> Value:
    start, limit, step = (Term(b, widen(b, x)).reshape() for x in node.operands)
    known = known_scalar(step.value)
    b.require(less(0, step.differs(0).as_size()), "a step must not be 0")
    if start.dtype.is_float:
        count = ((limit - start) / step).apply(CEIL).at_least(0).as_size()
    elif known is not None and _can_count_in_sizes(start.value, limit.value, int(known)):
        count = b.as_size(_count(b.read_size(node[0]), b.read_size(node[1]), int(known)))
    else:
        count = _count_exactly(*(x.astype(INT64) for x in (start, limit, step))).as_size()
    return (counting(b, count, start.dtype) * step + start).astype(dtype_of(node[0])).value


def _can_count_in_sizes(start: Value, limit: Value, step: int) -> bool:
    """A limit that is clamped as it is read must still give a count that is refused."""
    is_plain = known_scalar(start) in (0, 1) and abs(step) == 1
    return abs(step) <= _FAR and (is_plain or all(map(known_elements, (start, limit))))


def _count_exactly(start: Term, limit: Term, step: Term) -> Term:
    """The distance between two int64s fits only in a uint64."""
    low, high = start.where(step > 0, limit), limit.where(step > 0, start)
    whole = ((high - low).astype(UINT64) - 1) // abs(step).astype(UINT64)
    return (whole.clip(0, _FAR) + 1).where(low < high, 0)


@translates("Identity")
def _identity(b: GraphBuilder, node: Node) -> Value:
    return node[0]


@translates("Shape")
def _shape(b: GraphBuilder, node: Node) -> Value:
    return b.sizes(shape_of(node[0])[node.attributes.get("start") : node.attributes.get("end")])


@translates("Size")
def _size(b: GraphBuilder, node: Node) -> Value:
    return b.reshape(b.sizes([product(shape_of(node[0]))]), ())


@translates("Reshape")
def _reshape(b: GraphBuilder, node: Node) -> Value:
    """A size that follows from other sizes is taken as it stands, even in a call where it is 0."""
    old, shape = shape_of(node[0]), node.sizes(1)
    if not node.attributes.get("allowzero"):
        if ZERO in shape[len(old) :]:
            raise VerifyError(f"the shape {shape} copies a size that {list(old)} does not have")
        for axis, size in enumerate(shape[: len(old)]):
            if size is ZERO or b.is_read(size):
                shape[axis] = select(equal(size, 0), old[axis], size)
    given = zip(shape, node.sizes(1), strict=True)
    is_open = [equal(size, -1) if b.is_read(own) or own.high < 0 else FALSE for size, own in given]
    if is_open.count(TRUE) > 1:
        raise VerifyError(f"only one size may be negative, got {shape}")
    pairs = zip(is_open, shape, strict=True)
    closed = [b.as_size(select(flag, ONE, size)) for flag, size in pairs]
    rest = floordiv(product(old), product(closed))
    sizes = [select(flag, rest, size) for flag, size in zip(is_open, closed, strict=True)]
    return b.reshape(node[0], sizes)


@translates("Flatten")
def _flatten(b: GraphBuilder, node: Node) -> Value:
    shape, axis = shape_of(node[0]), node.attributes.get("axis", 1)
    cut = axis if axis == len(shape) else axis_in(axis, len(shape))
    return b.reshape(node[0], (product(shape[:cut]), product(shape[cut:])))


@translates("Squeeze")
def _squeeze(b: GraphBuilder, node: Node) -> Value:
    shape, axes = shape_of(node[0]), node.integers("axes", 1)
    if axes is None:
        for size in shape:
            if not isinstance(size, Const):
                is_not_one = apply(OR, less(size, 1), less(1, size))
                b.require(is_not_one, f"{size} must not be 1, or the rank would change")
        axes = [axis for axis, size in enumerate(shape) if size is ONE]
    return reductions.drop_axes(b, node[0], axes_in(axes, len(shape)))


@translates("Unsqueeze")
def _unsqueeze(b: GraphBuilder, node: Node) -> Value:
    shape, axes = list(shape_of(node[0])), node.integers("axes", 1) or []
    for axis in sorted(axes_in(axes, len(shape) + len(axes))):
        shape.insert(axis, ONE)
    return b.reshape(node[0], shape)


@translates("Transpose")
def _transpose(b: GraphBuilder, node: Node) -> Value:
    return b.transpose(node[0], node.attributes.get("perm", range(len(shape_of(node[0])))[::-1]))


@translates("Expand")
def _expand(b: GraphBuilder, node: Node) -> Value:
    x, wanted = node[0], node.sizes(1)
    for axis in range(-min(len(shape_of(x)), len(wanted)), 0):
        size, new = shape_of(x)[axis], wanted[axis]
        if size is not ONE and b.is_read(new):
            # Either side may turn out to be 1.
            wanted[axis] = size if size.low > 1 else b.as_size(select(equal(new, 1), size, new))
            fits = apply(OR, apply(OR, equal(size, 1), equal(new, 1)), equal(size, new))
            b.require(fits, f"a size of {size} does not broadcast with the one that is asked for")
            x = node.builder.stretch(x, axis, wanted[axis])
    return b.broadcast(x, b.broadcast_shape(shape_of(x), _checked_shape(b, wanted)))


@translates("Concat")
def _concat(b: GraphBuilder, node: Node) -> Value:
    axis, rank = node.axis(0), len(shape_of(node[0]))
    # As in ONNX Runtime, an operand with nothing to add need not match the others.
    parts = [x for x in node.operands if len(shape_of(x)) != rank or shape_of(x)[axis] is not ZERO]
    same = {dtype_of(x) for x in node.operands} == {dtype_of(node[0])}
    return b.concat(parts if parts and same else node.operands, axis)


@translates("Slice")
def _slice(b: GraphBuilder, node: Node) -> Value:
    shape = list(shape_of(node[0]))
    if node.opset < 10:
        firsts, lasts = (list(map(as_index, node.attributes[name])) for name in ("starts", "ends"))
    else:
        firsts, lasts = node.sizes(1), node.sizes(2)
    axes = axes_in(node.integers("axes", 3) or range(len(firsts)), len(shape))
    strides = node.integers("steps", 4) or [1] * len(axes)
    if not len(firsts) == len(lasts) == len(axes) == len(strides):
        raise VerifyError("starts, ends, axes and steps must have one length")
    starts: list[Expr] = [ZERO] * len(shape)
    steps = [1] * len(shape)
    for axis, first, last, step in zip(axes, firsts, lasts, strides, strict=True):
        size = shape[axis]
        low, high = (0, size) if step > 0 else (-1, sub(size, 1))
        start = clamp(_position(first, size), 0, high)
        if step > 0 and -_FAR < first.low <= first.high < 0:
            # In this form, the length of `x[-1:]` is plainly at most 1, and is scheduled so.
            start = sub(size, minimum(size, sub(0, first)))
        elif step > 0 and 0 < first.low <= first.high < _FAR and size.length > _LONG_SIZE:
            # Past the end it picks nothing anyway, and so the size does not double in length.
            start = first
        shape[axis] = _count(start, clamp(_position(last, size), low, high), step)
        starts[axis], steps[axis] = start, max(-_FAR, min(step, _FAR))
    return b.slice(node[0], starts, steps, tuple(shape))


@translates("Split")
def _split(b: GraphBuilder, node: Node) -> list[Value]:
    shape = list(shape_of(node[0]))
    axis = node.axis(0)
    total, count = shape[axis], node.attributes.get("num_outputs", node.output_count)
    if node.optional(1):
        sizes = node.sizes(1)
    elif "split" in node.attributes:
        sizes = list(map(as_index, node.attributes["split"]))
    else:
        each = ceildiv(total, max(list_length(count, "parts"), 1))
        sizes = [each] * (count - 1) + [sub(total, mul(each, count - 1))]
    b.require(equal(add(*sizes), total), f"the parts {sizes} must add up to {total}")
    starts: list[Expr] = [ZERO] * len(shape)
    parts = []
    for shape[axis] in _checked_shape(b, sizes):
        parts.append(b.slice(node[0], starts, [1] * len(shape), tuple(shape)))
        starts[axis] = add(starts[axis], shape[axis])
    return parts


def _checked_shape(b: GraphBuilder, sizes: list[Expr]) -> tuple[Expr, ...]:
    return tuple(map(b.as_size, sizes))


def _position(index: Expr, size: Expr) -> Expr:
    """A negative index counts from the end."""
    if index.low >= _FAR:
        return size
    if index.high <= -_FAR:
        return as_index(-1)
    return select(less(index, 0), add(index, size), index)


def _count(start: Expr, stop: Expr, step: int) -> Expr:
    if step == 0:
        raise VerifyError("a step must not be 0")
    distance = sub(stop, start) if step > 0 else sub(start, stop)
    return maximum(ceildiv(distance, min(abs(step), _FAR)), 0)
