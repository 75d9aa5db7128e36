"""Emits expressions. A value gets a name if it is shared, long, or fixed while a loop runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from functools import partial
from typing import Protocol

from tensmith.abi import ExternalFunction, Failure
from tensmith.codegen.c import arithmetic
from tensmith.codegen.c.access import Access, load_adjacent
from tensmith.codegen.c.helpers import Kind
from tensmith.codegen.c.text import bare, call, constant
from tensmith.codegen.lanes import as_narrow_test, as_one_load
from tensmith.codegen.scopes import (
    Operand,
    Scope,
    Scopes,
    is_always_positive,
    shared_with_rare_side,
)
from tensmith.dtypes import BOOL, INDEX, INT32, INT64
from tensmith.errors import BoundsError
from tensmith.loops import operators as ops
from tensmith.loops.build import cast
from tensmith.loops.dots import joined_by_shifts
from tensmith.loops.expr import (
    TRUE,
    Apply,
    Bitcast,
    Cast,
    CheckedIndex,
    Const,
    Expr,
    ExternalCall,
    Lane,
    Load,
    Monomial,
    Poly,
    RareSelect,
    Select,
    Shuffle,
    Symbol,
    Word,
)
from tensmith.ordering import post_order

_LONGEST_UNNAMED = 72


class Surroundings(Protocol):
    """What an expression needs of the function that it is in."""

    def failing(self, failure: Failure, value: str, limit: str) -> str: ...
    def external(self, function: ExternalFunction) -> str: ...


def shared_among(roots: Iterable[Expr]) -> set[Expr]:
    uses = Counter(roots)
    for node in post_order(list(uses), lambda node: node.args):
        uses.update(node.args)
    return {node for node, count in uses.items() if count > 1}


class Values:
    def __init__(
        self, scopes: Scopes[Scope], access: Access, shared: set[Expr], surroundings: Surroundings
    ) -> None:
        self.scopes = scopes
        self.access = access
        self.shared = shared
        self.surroundings = surroundings

    def of(self, node: Expr, lanes: int = 1, *, within: Scope | None = None) -> str:
        """The C for `node`, as a vector of `lanes` if it is a scalar, to be used in `within`."""
        kind = self._kind(node, lanes)
        if isinstance(node, Const):
            return kind.constant(node.value)
        if isinstance(node, Lane):
            return kind.counting()
        scope = self.scopes.home(node)
        if isinstance(node, Symbol) and node not in scope.known:
            scope.remember(node, self.scopes.lookup(node))
        if node not in scope.known:
            for part in self.scopes.pending(node, (Word,)):
                self._evaluate(part)
        is_hoisted = scope is not (within or self.scopes.current)
        text = self._name(node, scope) if is_hoisted and _is_work(node) else scope.known[node]
        return kind.splat(text) if lanes > node.lanes else text

    def named(self, node: Expr, lanes: int = 1, *, within: Scope | None = None) -> str:
        """As `of`, but cheap to repeat."""
        text = self.of(node, lanes, within=within)
        if text.isidentifier() or (isinstance(node, Const) and lanes == 1):
            return text
        return declare(within or self.scopes.current, self._kind(node, lanes), text)

    def _kind(self, node: Expr, lanes: int = 1) -> Kind:
        return self.access.helpers.kind(node.dtype, max(lanes, node.lanes))

    def _evaluate(self, node: Expr) -> None:
        scope = self.scopes.home(node)
        text = scope.remember(node, self._emit(node, scope), node.buffers)
        if (node in self.shared and _is_work(node)) or len(text) > _LONGEST_UNNAMED:
            self._name(node, scope)

    def _name(self, node: Expr, scope: Scope) -> str:
        if not scope.known[node].isidentifier():
            scope.known[node] = declare(scope, self._kind(node), scope.known[node])
        return scope.known[node]

    def _emit(self, node: Expr, scope: Scope) -> str:
        operand, kind = partial(self.of, within=scope), self._kind(node)
        match node:
            case Poly():
                return self._polynomial(node, operand)
            case Load():
                return self.access.load(node, operand, partial(self._any_lane, scope))
            case CheckedIndex():
                return self._checked(node, scope)
            case Word() if place := as_one_load(node):
                first = f"&{self.access.arrays[place[0]]}[{bare(operand(place[1]))}]"
                return call(load_adjacent(kind), first)
            case Word():
                return operand(joined_by_shifts(node))
            case ExternalCall():
                return self._external_call(node, scope)
            case RareSelect():
                return self._rare_select(node, scope)
            case Apply(ops.LT) if test := as_narrow_test(node):
                narrow = kind.of(INT32)
                limit = narrow.splat(f"(int32_t){operand(test[0])}")
                return arithmetic.apply(ops.LE, narrow, [narrow.counting(test[1]), limit])
            case Apply(ops.FLOORDIV | ops.MOD, (a, b)) if a.low >= 0 and is_always_positive(b):
                symbol = "%" if node.op is ops.MOD else "/"
                return f"({operand(a, node.lanes)} {symbol} {operand(b, node.lanes)})"
        args = [operand(arg, node.lanes) for arg in node.args]
        source = kind.of(node.args[-1].dtype)
        match node:
            case Apply(op):
                return arithmetic.apply(op, source, args)
            case Select():
                return arithmetic.select(kind, *args)
            case Shuffle():
                return arithmetic.shuffle(kind, args[0], args[1], node.picks)
            case Cast():
                return arithmetic.convert(source, args[0], node.dtype)
        assert isinstance(node, Bitcast), node
        return arithmetic.bitcast(source, args[0], node.dtype)

    def _any_lane(self, user: Scope, mask: Expr) -> str:
        if mask.lanes == 1:
            return self.of(mask, within=user)
        scope, kind = self.scopes.home(mask), self._kind(mask)
        if ("any", mask) not in scope.known:
            test = arithmetic.any_lane(kind, self.of(mask, within=scope))
            scope.remember(("any", mask), declare(scope, kind.scalar, test), mask.buffers)
        return scope.known["any", mask]

    def _polynomial(self, node: Poly, operand: Operand) -> str:
        """What belongs to outer loops comes first, so that the compiler can hoist its sum."""

        def depth(atoms: Monomial) -> tuple[bool, int]:
            return not atoms, max((self.scopes.home(atom).depth for atom in atoms), default=0)

        text = ""
        for atoms, coefficient in sorted(node.terms, key=lambda term: depth(term[0])):
            factors = [operand(atom) for atom in sorted(atoms, key=lambda x: depth((x,)))]
            if abs(coefficient) != 1 or not atoms:
                factors.insert(0, constant(abs(coefficient), INDEX))
            text += f" {'-' if coefficient < 0 else '+'} {' * '.join(factors)}"
        return f"({text.removeprefix(' + ').replace(' - ', '-', text.startswith(' - '))})"

    def _rare_select(self, node: RareSelect, scope: Scope) -> str:
        """Branches round the rare side unless some lane needs it."""
        (condition, rare, usual), kind = node.args, self._kind(node)
        mask = self.named(condition, node.lanes, within=scope)
        result = scope.fresh("v")
        scope.do(f"{kind} {result} = {bare(self.of(usual, node.lanes, within=scope))};")
        # The branch has scopes of its own, so that nothing is hoisted out of it.
        branch = Values(Scopes(Scope, scope.names), self.access, self.shared, self.surroundings)
        for part in shared_with_rare_side(node):
            branch.scopes.top.remember(part, self.of(part, within=scope))
        picked = arithmetic.select(kind, mask, branch.of(rare, node.lanes), result)
        branch.scopes.top.do(f"{result} = {picked};")
        enclose(scope, f"if ({arithmetic.any_lane(kind.mask, mask)})", branch.scopes.top)
        return result

    def _by_lane(self, node: Expr, scope: Scope, operands: Iterable[Expr]) -> tuple[str, ...]:
        """Declares the result. Gives it, a loop's head, then one lane of it and of each operand."""
        result, lanes = scope.fresh("v"), node.lanes
        names = [self.named(x, within=scope) + "[l]" * (x.lanes > 1) for x in operands]
        scope.do(f"{self._kind(node)} {result} = {'{0}' if lanes > 1 else '0'};")
        loop = f"for (int l = 0; l < {lanes}; l++) " * (lanes > 1)
        return result, loop, result + "[l]" * (lanes > 1), *names

    def _external_call(self, node: ExternalCall, scope: Scope) -> str:
        result, loop, one, *args, active = self._by_lane(node, scope, node.args)
        value = call(self.surroundings.external(node.function), *args)
        sign = "-" * (node.dtype is BOOL and node.lanes > 1)
        scope.do(f"{loop}{f'if ({active}) ' * (node.args[-1] is not TRUE)}{one} = {sign}{value};")
        return result

    def _checked(self, node: CheckedIndex, scope: Scope) -> str:
        value, extent, predicate = node.args
        operands = (cast(value, INT64), extent, predicate)
        result, loop, one, given, size, active = self._by_lane(node, scope, operands)
        wraps = node.wraps and value.dtype.kind != "uint"
        failure = Failure(BoundsError, node.subject, is_bad_index=True)
        check = Scope(scope.names, scope.depth)
        check.do(f"{one} = {given}{f' + ({given} < 0 ? {size} : 0)' * wraps};")
        check.do(
            f"if ({one} < 0 || {one} >= {size}) {self.surroundings.failing(failure, given, size)}"
        )
        if loop or predicate is not TRUE:
            enclose(scope, f"{loop}{f'if ({active})' * (predicate is not TRUE)}".strip(), check)
        else:
            scope.lines += check.lines
        return result


def _is_work(node: Expr) -> bool:
    """A compiler shares and hoists scalar sums of indices well enough by itself."""
    return not (isinstance(node, Poly) and node.lanes == 1)


def declare(scope: Scope, kind: Kind, value: str) -> str:
    name = scope.fresh("v")
    scope.do(f"const {kind} {name} = {bare(value)};")
    return name


def enclose(outer: Scope, head: str, inner: Scope) -> None:
    outer.do(f"{head} {{".lstrip())
    outer.lines += [f"  {line}" for line in inner.lines]
    outer.do("}")
