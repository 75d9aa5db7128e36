"""Ufuncs. NumPy says which types a call works in, and the kernel language says what it computes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensmith import ir
from tensmith.dtypes import BOOL
from tensmith.frontends.numpy.array import Array, fresh
from tensmith.frontends.numpy.dispatch import implements, writable
from tensmith.frontends.numpy.operands import (
    DType,
    as_array,
    as_mask,
    as_type,
    assigned,
    broadcastable,
    common_dtype,
    dtype_for,
    is_row_major,
    read,
    traced_in,
)
from tensmith.frontends.numpy.operators import is_python_number
from tensmith.frontends.numpy.trace import Trace
from tensmith.graph import GraphBuilder
from tensmith.graph.decompose import activations, arithmetic
from tensmith.graph.ops import Quotient
from tensmith.graph.types import dtype_of, shape_of
from tensmith.loops import operators
from tensmith.loops.build import load
from tensmith.loops.expr import Apply, Buffer, Cast, Const, Expr, Load, Select
from tensmith.loops.walk import post_order
from tensmith.te import language as te
from tensmith.te import math as te_math
from tensmith.te.value import Value

_COMPARISONS = {
    "less": operator.lt, "less_equal": operator.le, "greater": operator.gt,
    "greater_equal": operator.ge, "equal": operator.eq, "not_equal": operator.ne,
}  # fmt: skip


def _ignoring_nan(pick: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    return lambda x, y: te.where(te_math.isnan(x), y, te.where(te_math.isnan(y), x, pick(x, y)))


def _logaddexp(x: Value, y: Value) -> Value:
    # The difference of equal infinities would be NaN.
    gap = te.where(x == y, 0, -abs(x - y))
    return te.maximum(x, y) + te_math.log1p(te_math.exp(gap))


# By the ufunc's name, for operands that already have the types of NumPy's loop.
_ON_ELEMENTS: dict[str, Callable[..., Any]] = {
    **{name: getattr(te_math, name) for name in te_math.__all__ if name != "power"},
    **_COMPARISONS,
    "add": operator.add, "subtract": operator.sub, "multiply": operator.mul,
    "divide": operator.truediv, "floor_divide": operator.floordiv, "remainder": operator.mod,
    "negative": operator.neg, "positive": operator.pos, "conjugate": operator.pos,
    "absolute": abs, "fabs": abs, "sqrt": te.sqrt, "fmod": te.fmod,
    "bitwise_and": operator.and_, "bitwise_or": operator.or_, "bitwise_xor": operator.xor,
    "invert": operator.invert, "left_shift": operator.lshift, "right_shift": operator.rshift,
    "logical_and": te.logical_and, "logical_or": te.logical_or, "logical_not": te.logical_not,
    "logical_xor": lambda x, y: x.astype(BOOL) ^ y.astype(BOOL),
    "maximum": te.maximum, "minimum": te.minimum,
    "fmax": _ignoring_nan(te.maximum), "fmin": _ignoring_nan(te.minimum),
    "deg2rad": lambda x: x * (math.pi / 180), "radians": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi), "degrees": lambda x: x * (180 / math.pi),
    "heaviside": lambda x, half: te.where(x == 0, half, te.maximum(te_math.sign(x), 0)),
    "logaddexp": _logaddexp,
}  # fmt: skip
_ON_TENSORS: dict[str, Callable[..., ir.Value]] = {
    "power": arithmetic.power,
    "float_power": arithmetic.power,
    "expit": activations.sigmoid,
}


@implements(*_ON_ELEMENTS, *_ON_TENSORS)
def call_ufunc(
    t: Trace,
    ufunc: np.ufunc,
    /,
    *args: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: str = "same_kind",
) -> ir.Value | Array:
    operands, given = args[: ufunc.nin], args[ufunc.nin :] or out
    given = given[0] if isinstance(given, tuple) else given
    target = None if given is None else writable(t, given)
    types = loop_types(t, ufunc, operands, target, dtype, casting)
    values = [as_type(t, x, own) for x, own in zip(operands, types, strict=False)]
    values = broadcastable(t, values)
    shape = t.b.broadcast_shape(*map(shape_of, values))
    result = t.b.broadcast(_apply(t, ufunc.__name__, values), shape)
    if target is None:
        if where is not True:
            raise t.unsupported("where= leaves elements undefined without out=; write np.where")
        return result
    if len(shape) > target.ndim:
        raise t.invalid(f"an output of shape {target.dims} cannot take the shape {shape}")
    result = assigned(t, fresh(t, result), target.dims, target.dtype)
    target.write_where(as_mask(t, where, target.dims), result)
    return target


def loop_types(
    t: Trace,
    ufunc: np.ufunc,
    operands: Sequence[Any],
    target: Array | None = None,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> tuple[DType, ...]:
    def given(x: Any) -> Any:
        return x.__class__ if is_python_number(x) and x.__class__ is not bool else dtype_for(t, x)

    kinds = tuple(map(given, operands))
    if ufunc.__name__ in _COMPARISONS and int in [kind for kind in kinds if type(kind) is type]:
        # Any Python int can be compared with any integer, so only one that fits is narrowed.
        own = [dtype_for(t, x) for x in operands]
        if all(x.kind in "iu" for x in own) and not _fit(operands, common_dtype(t, *operands)):
            return tuple(own)
    signature = (*[None] * len(kinds), None if dtype is None else np.dtype(dtype))
    try:
        output = None if target is None else target.dtype
        return ufunc.resolve_dtypes((*kinds, output), signature=signature, casting=casting)
    except TypeError as error:
        raise t.invalid(str(error)) from None


def _fit(operands: Sequence[Any], dtype: DType) -> bool:
    limits = np.iinfo(dtype)
    numbers = [x for x in operands if is_python_number(x)]
    return all(type(x) is int and limits.min <= x <= limits.max for x in numbers)


def _apply(t: Trace, name: str, values: Sequence[ir.Value]) -> ir.Value:
    if name == "power" and dtype_of(values[1]).kind == "int":
        negative = t.b.apply("lt", values[1], 0)
        t.refuse_any(negative, "integers to negative integer powers are not allowed")
    if name in _ON_TENSORS:
        return _ON_TENSORS[name](t.b, *values)
    return on_elements(t.b, _ON_ELEMENTS[name], *values)


def on_elements(b: GraphBuilder, function: Callable[..., Value], *operands: ir.Value) -> ir.Value:
    """Builds what a function of the kernel language does to one element of each operand."""
    given = {Buffer("operand", (), dtype_of(x)): x for x in operands}
    result = te.stored(function(*(Value(load(buffer, ())) for buffer in given)))
    built: dict[Expr, ir.Value] = {}
    for node in post_order(result):
        args = [built[arg] for arg in node.args]
        match node:
            case Load(buffer):
                built[node] = given[buffer]
            case Const(value):
                built[node] = b.scalar(value, node.dtype)
            case Cast():
                built[node] = b.cast(args[0], node.dtype)
            case Select():
                built[node] = b.select(*args)
            case Apply(operators.DIV):
                built[node] = b.emit(Quotient, *b.broadcast_together(*args), operator=node.op)
            case _:
                assert isinstance(node, Apply)
                built[node] = b.apply(node.op, *args)
    return built[result]


@implements("divmod")
def _divmod(t: Trace, ufunc: np.ufunc, x: Any, y: Any, /) -> tuple[Any, Any]:
    return t.call(np.floor_divide, x, y), t.call(np.remainder, x, y)


@implements("ufunc.outer")
def _outer(t: Trace, ufunc: np.ufunc, x: Any, y: Any, /, **options: Any) -> Any:
    x, y = t.call(np.asarray, x), t.call(np.asarray, y)
    return t.call(ufunc, x[(..., *[None] * y.ndim)], y, **options)


@implements(np.where)
def _where(t: Trace, condition: Any, /, *sides: Any) -> Any:
    if not sides:
        return t.call(np.nonzero, condition)
    dtype = common_dtype(t, *sides)
    # Here alone, NumPy lets a Python int wrap.
    wide = [fresh(t, read(t, x)) if dtype.kind in "iu" else x for x in sides]
    values = [as_type(t, condition, bool), *(as_type(t, x, dtype) for x in wide)]
    values = broadcastable(t, values)
    arrays = [x for x in traced_in((condition, sides)) if isinstance(x, Array)]
    return fresh(t, t.b.select(*values), is_dense=all(map(is_row_major, arrays)))


@implements(np.select)
def _select(t: Trace, condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    result = fresh(t, as_type(t, default, common_dtype(t, *choicelist, default)))
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        result = _where(t, condition, choice, result)
    return result


@implements(np.clip, method="clip")
def _clip(
    t: Trace, a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> ir.Value:
    a = t.call(np.asarray, a)
    low, high = (min if a_min is None else a_min), (max if a_max is None else a_max)
    if a.dtype.kind in "iu":
        low = None if type(low) is int and low <= np.iinfo(a.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(a.dtype).max else high
    dtype = common_dtype(t, *(x for x in (a, low, high) if x is not None))
    result = as_type(t, a, dtype)
    for limit, function in ((low, te.maximum), (high, te.minimum)):
        if limit is not None:
            pair = broadcastable(t, [result, as_type(t, limit, dtype)])
            result = on_elements(t.b, function, *pair)
    return result


@implements(np.round, np.around, method="round")
def _round(t: Trace, a: Any, decimals: Any = 0) -> Any:
    a, decimals = t.call(np.asarray, a), operator.index(decimals)
    if a.dtype.kind in "iu" and decimals >= 0:
        return a.read()
    scale = 10.0 ** abs(decimals)
    if decimals > 0:
        return t.call(np.rint, a * scale) / scale
    rounded = t.call(np.rint, a / scale) * scale if decimals else t.call(np.rint, a)
    return as_type(t, rounded, a.dtype) if a.dtype.kind in "iu" else rounded


@implements(np.isclose)
def _isclose(
    t: Trace, a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False
) -> Any:
    if not is_python_number(b):
        b = fresh(t, as_type(t, b, common_dtype(t, b, 1.0)))
    near = t.call(np.absolute, t.call(np.subtract, a, b)) <= atol + rtol * abs(b)
    close = near & t.call(np.isfinite, b) | t.call(np.equal, a, b)
    return close | t.call(np.isnan, a) & t.call(np.isnan, b) if equal_nan else close


@implements(np.allclose)
def _allclose(t: Trace, *args: Any, **options: Any) -> Any:
    return t.call(bool, t.call(np.all, t.call(np.isclose, *args, **options)))


@implements(np.nan_to_num)
def _nan_to_num(
    t: Trace, x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> ir.Value:
    array = as_array(t, x)
    if array.dtype.kind != "f":
        return array.read()
    largest = float(np.finfo(array.dtype).max)
    fills = (nan, largest if posinf is None else posinf, -largest if neginf is None else neginf)

    def replaced(x: Value, nan: Value, high: Value, low: Value) -> Value:
        finite = te.where(x == math.inf, high, te.where(x == -math.inf, low, x))
        return te.where(te_math.isnan(x), nan, finite)

    return on_elements(t.b, replaced, array.read(), *(as_type(t, x, array.dtype) for x in fills))


@implements(np.real, np.ndarray.conj, np.ndarray.conjugate)
def _real(t: Trace, val: Any) -> Array:
    return as_array(t, val)


@implements(np.imag)
def _imag(t: Trace, val: Any) -> Any:
    return t.call(np.zeros_like, val).read()
