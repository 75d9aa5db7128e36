"""Operators that make a tensor from nothing."""

from __future__ import annotations

from typing import Any

from tensmith.dtypes import FLOAT64, INT64
from tensmith.frontends.torch.call import Call, translates
from tensmith.graph.builder import Operand
from tensmith.graph.decompose.terms import Term
from tensmith.ir import Value
from tensmith.loops.index import floordiv, maximum
from tensmith.loops.math.functions import POWER
from tensmith.loops.operators import ADD, MUL
from tensmith.loops.polynomial import Index, as_index, sub


@translates("empty.memory_format empty_strided empty_permuted", weightless=True)
def _empty(c: Call, *_: Any) -> Value:
    return c.filled(0)


@translates("full full_like fill.Scalar fill.Tensor")
def _full(c: Call, _shape: Any, value: Operand, *_: Any) -> Value:
    return c.filled(value)


@translates("scalar_tensor")
def _scalar_tensor(c: Call, value: Operand, *_: Any) -> Value:
    return c.typed(value)


@translates("arange.start_step")
def _arange(c: Call, start: Operand, _end: Operand, step: Operand, *_: Any) -> Value:
    dtype = FLOAT64 if c.dtype.is_float else INT64
    steps = c.b.apply(MUL, c.typed(c.b.iota(c.shape[0]), dtype), c.typed(step, dtype))
    return c.b.apply(ADD, steps, c.typed(start, dtype))


@translates("prims::iota")
def _iota(c: Call, _length: Index, start: Index, step: Index, *_: Any) -> Value:
    first, each = (c.b.sizes([as_index(n)]) for n in (start, step))
    return _arange(c, first, 0, each)


@translates("linspace linspace.Scalar_Tensor linspace.Tensor_Scalar linspace.Tensor_Tensor")
def _linspace(c: Call, start: Operand, end: Operand, *_: Any) -> Value:
    """The ends take the result's type first. Each half counts from its own end, to hit it."""
    b, (count,) = c.b, c.shape
    first, last = (Term(b, c.typed(c.typed(x), FLOAT64)) for x in (start, end))
    gaps, half = (
        Term(b, b.sizes([maximum(n, 1)])).astype(FLOAT64)
        for n in (sub(count, 1), floordiv(count, 2))
    )
    step, steps = (last - first) / gaps, Term(b, b.iota(count)).astype(FLOAT64)
    return (first + step * steps).where(steps < half, last - step * (gaps - steps)).value


@translates("logspace logspace.Scalar_Tensor logspace.Tensor_Scalar logspace.Tensor_Tensor")
def _logspace(
    c: Call, start: Operand, end: Operand, _count: Index, base: Operand, *_: Any
) -> Value:
    return c.b.apply(POWER, base, _linspace(c, start, end))
