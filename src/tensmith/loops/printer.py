"""The text of expressions and functions."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator

from tensmith.dtypes import FLOAT32
from tensmith.loops.expr import (
    TRUE,
    Apply,
    Bitcast,
    Buffer,
    Cast,
    CheckedIndex,
    Const,
    Expr,
    ExternalCall,
    Load,
    Poly,
    Select,
    Symbol,
    Var,
)
from tensmith.loops.names import Names
from tensmith.loops.stmt import (
    Allocate,
    Bind,
    Block,
    Call,
    Check,
    For,
    Function,
    If,
    Prefetch,
    Provide,
    Stmt,
    Store,
    Sync,
    View,
    While,
    free_symbols,
)
from tensmith.loops.walk import post_order

# A shared node with longer text is named once, or a chain of reuse would print exponentially.
_LONGEST_REPEAT = 200
# So is any node with longer text than this, or each link of a chain would hold a copy of it.
_LONGEST_PART = 2000


Namer = Callable[[Buffer | Symbol], str]


def format_expr(root: Expr, name_of: Namer = lambda thing: thing.name) -> str:
    nodes = list(post_order(root))
    seen: set[Expr] = set()
    shared: set[Expr] = set()
    for node in nodes:
        for arg in node.args:
            (shared if arg in seen else seen).add(arg)
    text: dict[Expr, str] = {}
    bindings: list[str] = []
    for node in nodes:
        text[node] = _format_node(node, [text[arg] for arg in node.args], name_of)
        if node is not root and len(text[node]) > (
            _LONGEST_REPEAT if node in shared else _LONGEST_PART
        ):
            name = f"t{len(bindings)}"
            bindings.append(f"let {name} = {text[node]} in ")
            text[node] = name
    return "".join(bindings) + text[root]


def _format_node(node: Expr, args: list[str], name_of: Namer) -> str:
    match node:
        case Const(value) if node.dtype is FLOAT32 and math.isfinite(value):
            return f"{value:#.9g}f"
        case Const(value):
            return str(value).lower()
        case Symbol():
            return name_of(node)
        case Poly():
            return _format_poly(node, dict(zip(node.args, args, strict=True)))
        case Apply(op) if op.symbol:
            return f"({args[0]} {op.symbol} {args[1]})"
        case Apply(op):
            name = op.name
        case Load(buffer, _, predicate):
            element = f"{name_of(buffer)}[{', '.join(args[:-1])}]"
            return element if predicate is TRUE else f"({element} if {args[-1]})"
        case Cast():
            name = node.dtype.name
        case Bitcast():
            name = f"bitcast<{node.dtype}>"
        case CheckedIndex():
            name, args = "checked", args[:2]
        case ExternalCall():
            name, args = node.function.name, args[:-1]
        case Select():
            name = "select"
        case _:
            name = type(node).__name__.lower()
    return f"{name}({', '.join(args)})"


def _format_poly(poly: Poly, text: dict[Expr, str]) -> str:
    result = ""
    for atoms, coefficient in sorted(poly.terms, key=lambda term: term[1] < 0):
        factors = [text[atom] for atom in atoms]
        if abs(coefficient) != 1 or not atoms:
            factors.insert(0, str(abs(coefficient)))
        result += (" - " if coefficient < 0 else " + ") + " * ".join(factors)
    return f"({result[3:]})" if result[1] == "+" else f"(-{result[3:]})"


def format_function(function: Function) -> str:
    printer = _Printer(symbol.name for symbol in free_symbols(function.body))
    params = ", ".join(f"_{printer.name(param)}" for param in function.params)
    return "\n".join(printer.braced(f"function {function.name} ({params})", function.body))


class _Printer:
    """Numbers a name that another buffer has, or a size, or a loop further out."""

    def __init__(self, sizes: Iterable[str]) -> None:
        self.names: dict[Buffer | Symbol, str] = {}
        self.taken = Names(sizes)

    def name(self, thing: Buffer | Symbol) -> str:
        if isinstance(thing, Buffer | Var) and thing not in self.names:
            self.names[thing] = self.taken.fresh(thing.name)
        return self.names.get(thing, thing.name)

    def text(self, *exprs: Expr) -> str:
        return ", ".join(format_expr(expr, self.name) for expr in exprs)

    def declared(self, buffer: Buffer) -> str:
        return f"{self.name(buffer)}: {buffer.dtype}[{self.text(*buffer.dims)}]"

    def braced(self, head: str, body: Stmt) -> list[str]:
        return [head, "{", *(f"  {line}" for line in self.lines(body)), "}"]

    def loop(self, kind: str, var: Var, body: Stmt, condition: str = "") -> Iterator[str]:
        head = f"{kind}for ({self.name(var)}, 0, {self.text(var.extent)}){condition}"
        yield from self.braced(head, body)
        self.taken.release(self.names.pop(var))

    def lines(self, statement: Stmt) -> Iterator[str]:
        name, text = self.name, self.text
        match statement:
            case Block(statements):
                for part in statements:
                    yield from self.lines(part)
            case For(var, body, kind):
                yield from self.loop(f"{kind} ", var, body)
            case If(condition, body):
                yield from self.braced(f"if {text(condition)}", body)
            case Allocate(buffer, body):
                yield f"{buffer.scope} {self.declared(buffer)}"
                yield from self.lines(body)
            case Store(buffer, indices, value, predicate):
                condition_text = "" if predicate is TRUE else f" if {text(predicate)}"
                yield f"{name(buffer)}[{text(*indices)}] = {text(value)}{condition_text}"
            case Prefetch(buffer, position):
                yield f"prefetch({name(buffer)}, {text(position)})"
            case While(var, condition, body):
                yield from self.loop("", var, body, f" while {text(condition)}")
            case Bind(size, value):
                yield f"size {size} = {text(value)}"
            case Check(requirement):
                yield f"check {text(requirement.condition)}"
            case View(buffer, base, offset):
                yield f"view {self.declared(buffer)} of {name(base)} from {text(offset)}"
            case Provide(buffer):
                yield f"provide {self.declared(buffer)}"
            case Sync(kind, pending):
                yield f"{kind}({pending if kind == 'wait' else ''})"
            case Call(callee, arguments):
                yield f"{callee.name}({', '.join(map(name, arguments))})"
