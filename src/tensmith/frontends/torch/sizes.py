"""PyTorch's symbolic numbers, as index expressions and as Python functions."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import sympy
import torch
from torch.utils._sympy import functions
from torch.utils._sympy.printers import PythonPrinter

from tensmith.loops import index
from tensmith.loops.expr import Dim, Expr
from tensmith.loops.polynomial import add, as_index, product, sub

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_REMAINDERS = (functions.Mod, functions.PythonMod)


def formula_of(number: Any) -> sympy.Basic:
    """Unlike int(), this never makes PyTorch specialise on the number."""
    return number.node.expr if isinstance(number, SYMBOLIC) else sympy.sympify(number)


def symbols_in(example: Any) -> set[sympy.Symbol]:
    """Those in a number, in a tensor's shape, or in a list of such."""
    if isinstance(example, torch.Tensor):
        example = example.shape
    if isinstance(example, list | tuple):
        return set().union(*map(symbols_in, example))
    return set(example.node.expr.free_symbols) if isinstance(example, SYMBOLIC) else set()


def evaluator(formulas: Iterable[Any], symbols: Sequence[sympy.Symbol]) -> Callable[..., Any]:
    """A function from the symbols' values to a tuple of the formulas' values."""
    printer = PythonPrinter()
    names = {
        symbol: sympy.Symbol(f"v{n}", **symbol.assumptions0) for n, symbol in enumerate(symbols)
    }
    results = "".join(f"{printer.doprint(formula.xreplace(names))}, " for formula in formulas)
    text = f"lambda {', '.join(map(str, names.values()))}: ({results})"
    function: Callable[..., Any] = eval(text, {"math": math, "torch": torch})
    return function


class Sizes:
    """Translates sizes. What is no polynomial becomes a new size, which the caller works out.

    The symbols in `pinned` are replaced by their values.
    """

    def __init__(self, pinned: Mapping[sympy.Symbol, int]) -> None:
        self.pinned = {symbol: sympy.Integer(value) for symbol, value in pinned.items()}
        self.dims: dict[Dim, sympy.Basic] = {}
        self._known: dict[sympy.Basic, Expr] = {}
        self._facts: Any = None

    def of(self, size: Any) -> Expr:
        if not isinstance(size, torch.SymInt):
            return as_index(size)
        self._facts = size.node.shape_env
        return self._translate(size.node.expr.xreplace(self.pinned))

    def traced_values(self, size: Expr) -> dict[sympy.Symbol, int]:
        """The symbols that a size depends on, with their values in the call that was traced."""
        formulas = [formula for dim, formula in self.dims.items() if dim in size.variables]
        return {s: self._facts.optimization_hint(s) for x in formulas for s in x.free_symbols}

    def _translate(self, formula: sympy.Basic) -> Expr:
        if formula not in self._known:
            self._known[formula] = self._arithmetic(formula) or self._opaque(formula)
        return self._known[formula]

    def _arithmetic(self, formula: sympy.Basic) -> Expr | None:
        def operands() -> list[Expr]:
            return [self._translate(operand) for operand in formula.args]

        if formula.is_Integer:
            return as_index(int(formula))
        if not all(operand.is_integer for operand in formula.args):
            return None
        match formula:
            case sympy.Add():
                return add(*operands())
            case sympy.Mul():
                return product(operands())
            case sympy.Pow(args=(base, sympy.Integer() as count)) if count > 0:
                return product([self._translate(base)] * int(count))
            case functions.FloorDiv() if self._facts.bound_sympy(formula.args[1]).lower > 0:
                return index.floordiv(*operands())
            case _ if isinstance(formula, _REMAINDERS) and formula.args[1].is_positive:
                return index.mod(*operands())
            case functions.Max() | sympy.Max():
                return reduce(index.maximum, operands())
            case functions.Min() | sympy.Min():
                return reduce(index.minimum, operands())
        return None

    def _opaque(self, formula: sympy.Basic) -> Expr:
        if self._facts.bound_sympy(formula).lower >= 0:
            return self._dim(formula)
        # Our sizes are never negative, but the difference of two may be.
        return sub(self._dim(functions.Max(formula, 0)), self._dim(functions.Max(-formula, 0)))

    def _dim(self, formula: sympy.Basic) -> Dim:
        dim = Dim(str(formula))
        self.dims[dim] = formula
        return dim
