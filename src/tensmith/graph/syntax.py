"""The text of the tensor dialect's attributes, whose classes belong to `loops` and `te`."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache, reduce
from types import ModuleType
from typing import Any, TypeVar

from tensmith import errors, ir
from tensmith.dtypes import BOOL, FLOAT64, INDEX, DType
from tensmith.errors import ArgumentError, UnsupportedError
from tensmith.graph.types import abbreviated, as_size_expr, dtype_named
from tensmith.loops import build
from tensmith.loops import operators as ops
from tensmith.loops.expr import ONE, Apply, Bitcast, Cast, Const, Dim, Expr, Poly, Select
from tensmith.loops.math import functions
from tensmith.loops.operators import Operator
from tensmith.loops.polynomial import add, expect_tractable, mul, terms_of
from tensmith.loops.stmt import Requirement
from tensmith.te import reduction
from tensmith.te.reduction import Reducer

T = TypeVar("T")

# Atoms of the normal form. They are read as they stand, since simplifying again could change them.
_INDEX_ATOMS = (ops.FLOORDIV, ops.MOD, ops.MIN, ops.MAX, ops.LT, ops.EQ)
# A product of a few int64s, which a requirement may hold.
_HUGE = 1 << 512


def _defined_in(kind: type[Any], *modules: ModuleType) -> dict[str, Any]:
    return {x.name: x for module in modules for x in vars(module).values() if isinstance(x, kind)}


_OPERATORS: Mapping[str, Operator] = _defined_in(Operator, ops, functions)
_REDUCERS: Mapping[str, Reducer] = _defined_in(Reducer, reduction)
_ERRORS: Mapping[str, type[Exception]] = {
    kind.__name__: kind
    for kind in vars(errors).values()
    if isinstance(kind, type) and issubclass(kind, errors.Error)
}


def _look_up(table: Mapping[str, T], name: str) -> T:
    if name not in table:
        raise ArgumentError(f"{name!r} is not one of {', '.join(table)}")
    return table[name]


def _name_in(table: Mapping[str, T], name: str, value: T) -> str:
    if table.get(name) is not value:
        raise UnsupportedError(f"{name} is not built in, so it has no text")
    return name


def operator_named(name: str) -> Operator:
    return _look_up(_OPERATORS, name)


@cache
def takes(operator: Operator, count: int) -> bool:
    """Whether that many operands suit it, which only its reference function knows."""
    dtype = FLOAT64 if "float" in operator.kinds else dtype_named("int64")
    try:
        operator.evaluate(dtype, *[1] * count)
    except TypeError:
        return False
    return True


def _expect(condition: bool, problem: str) -> None:
    if not condition:
        raise ArgumentError(problem)


def _expr(parameter: Any) -> Expr:
    expr = parameter if isinstance(parameter, Expr) else as_size_expr(parameter)
    if expr.dtype is INDEX:
        expect_tractable(expr)
        _expect(max(map(abs, terms_of(expr).values()), default=0) < _HUGE, "an index is too large")
    return expr


def _read_polynomial(*terms: Any) -> Expr:
    products = (reduce(lambda a, b: _expr(mul(a, b)), map(_index, term), ONE) for term in terms)
    return _expr(add(*products))


def _index(parameter: Any) -> Expr:
    return _expr(as_size_expr(parameter))


def _read_const(value: Any, dtype: str | None = None) -> Expr:
    _expect(isinstance(value, int | float if dtype else int), f"{value!r} is not a constant")
    return build.const(value, dtype_named(dtype)) if dtype else as_size_expr(value)


def _read_dim(name: Any) -> Expr:
    _expect(isinstance(name, str), "a size's name is a string")
    return Dim(name)


def _read_apply(name: str, *parameters: Any) -> Expr:
    operator, args = operator_named(name), tuple(map(_expr, parameters))
    _expect(takes(operator, len(args)), f"{name} does not take {len(args)} operand(s)")
    dtype = args[0].dtype
    suits = build.works_on_indices(operator) if dtype is INDEX else dtype.kind in operator.kinds
    _expect(suits and all(arg.dtype is dtype for arg in args), f"{name} does not take these types")
    is_atom = dtype is INDEX and operator in _INDEX_ATOMS and any(arg.variables for arg in args)
    return Apply(operator, args) if is_atom else build.apply(operator, *args)


def _read_select(*parameters: Any) -> Expr:
    condition, chosen, otherwise = map(_expr, parameters)
    fits = condition.dtype is BOOL and chosen.dtype is otherwise.dtype
    _expect(fits, "a select takes a condition and two sides of one type")
    return build.select(condition, chosen, otherwise)


def _read_bitcast(value: Any, name: str) -> Expr:
    _expect(_expr(value).dtype.bits == dtype_named(name).bits, "a bitcast keeps the width")
    return build.bitcast(_expr(value), dtype_named(name))


def _read_requirement(condition: Any, error: str, message: Any) -> Requirement:
    fits = _expr(condition).dtype is BOOL and isinstance(message, str)
    _expect(fits, "a requirement is a condition, an error's name and a message")
    return Requirement(condition, _look_up(_ERRORS, error), message)


ATTRIBUTES = (
    ir.Syntax("tensor.dtype", DType, lambda x: [x.name], dtype_named),
    ir.Syntax(
        "tensor.operator", Operator, lambda x: [_name_in(_OPERATORS, x.name, x)], operator_named
    ),
    ir.Syntax(
        "tensor.reducer",
        Reducer,
        lambda x: [_name_in(_REDUCERS, x.name, x)],
        lambda name: _look_up(_REDUCERS, name),
    ),
    ir.Syntax(
        "tensor.requirement",
        Requirement,
        lambda x: [x.condition, _name_in(_ERRORS, x.error.__name__, x.error), x.message],
        _read_requirement,
    ),
    ir.Syntax(
        "tensor.const",
        Const,
        lambda x: [x.value] if x.dtype is INDEX else [x.value, x.dtype.name],
        _read_const,
    ),
    ir.Syntax("tensor.dim", Dim, lambda x: [x.name], _read_dim),
    ir.Syntax(
        "tensor.polynomial",
        Poly,
        lambda x: [(factor, *map(abbreviated, atoms)) for atoms, factor in x.terms],
        _read_polynomial,
    ),
    ir.Syntax(
        "tensor.apply",
        Apply,
        lambda x: [_name_in(_OPERATORS, x.op.name, x.op), *map(abbreviated, x.args)],
        _read_apply,
    ),
    ir.Syntax("tensor.select", Select, lambda x: list(map(abbreviated, x.args)), _read_select),
    ir.Syntax(
        "tensor.cast",
        Cast,
        lambda x: [abbreviated(x.value), x.dtype.name],
        lambda value, dtype: build.cast(_expr(value), dtype_named(dtype)),
    ),
    ir.Syntax("tensor.bitcast", Bitcast, lambda x: [x.args[0], x.dtype.name], _read_bitcast),
)
