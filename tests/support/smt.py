"""Expressions as z3 terms. It reads the nodes alone, and uses none of the compiler's reasoning."""

import z3

from tensmith.dtypes import BOOL, INDEX
from tensmith.loops.expr import Apply, Cast, CheckedIndex, Const, Dim, Lane, Load, Poly, Select, Var

# Counted in solver steps, so that the outcome does not depend on the machine's speed.
_EFFORT = 20_000_000

# z3 floors when the divisor is positive, as an index's always is.
MEANINGS = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "neg": lambda a: -a,
    "abs": lambda a: z3.If(a < 0, -a, a),
    "floordiv": lambda a, b: a / b,
    "mod": lambda a, b: a % b,
    "min": lambda a, b: z3.If(a < b, a, b),
    "max": lambda a, b: z3.If(a < b, b, a),
    "lt": lambda a, b: a < b,
    "le": lambda a, b: a <= b,
    "eq": lambda a, b: a == b,
    "ne": lambda a, b: a != b,
    "and": z3.And,
    "or": z3.Or,
    "xor": z3.Xor,
    "not": z3.Not,
}


def meaning(op, dtype, *terms):
    if dtype.kind == "uint" and op.name in ("lt", "le", "min", "max"):
        a, b = terms
        below = z3.ULT(a, b)
        options = {"lt": below, "le": z3.ULE(a, b), "min": z3.If(below, a, b)}
        return options.get(op.name, z3.If(below, b, a))
    return MEANINGS[op.name](*terms)


class Theory:
    """Translates expressions, and keeps what is known of the symbols in them."""

    def __init__(self):
        self.terms, self.facts = {}, []

    def __call__(self, node):
        if isinstance(node, int):
            return z3.IntVal(node)
        if node not in self.terms:
            self.terms[node] = self._translate(node)
        return self.terms[node]

    def prove(self, claim):
        solver = z3.Solver()
        solver.set(rlimit=_EFFORT)
        outcome = solver.check(*self.facts, z3.Not(claim))
        assert outcome != z3.sat, f"{claim} is false for {solver.model()}"
        assert outcome == z3.unsat, f"z3 cannot decide {claim}"

    def _translate(self, node):
        match node:
            case Const(value) if node.dtype is BOOL:
                return z3.BoolVal(value)
            case Const(value):
                is_index = node.dtype is INDEX
                return z3.IntVal(value) if is_index else z3.BitVecVal(value, node.dtype.bits)
            case Dim():
                return self._unknown(node.name, 2**62 + 1)
            case Lane():
                return self._unknown(node.name, node.lanes)
            case Var() | CheckedIndex():
                return self._unknown(getattr(node, "name", "checked"), self(node.extent))
            case Poly():
                return z3.Sum([z3.Product(self(c), *map(self, atoms)) for atoms, c in node.terms])
            case Apply(op, args):
                return meaning(op, args[0].dtype, *map(self, args))
            case Select(args):
                return z3.If(*map(self, args))
            case Load():
                is_bool = node.dtype is BOOL
                return z3.FreshConst(z3.BoolSort() if is_bool else z3.BitVecSort(node.dtype.bits))
            case Cast(value):
                return self.resize(value, node.dtype.bits)
        raise TypeError(node)

    def resize(self, node, bits):
        extend = z3.SignExt if node.dtype.kind == "int" else z3.ZeroExt
        return z3.Extract(bits - 1, 0, extend(bits, self(node)))

    def _unknown(self, name, limit):
        symbol = z3.FreshInt(name)
        self.facts += [symbol >= 0, symbol < limit]
        return symbol
