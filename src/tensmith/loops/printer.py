"""The text of expressions and functions."""

from __future__ import annotations

import math
from collections.abc import Iterator

from tensmith.dtypes import FLOAT32
from tensmith.loops.expr import (
    TRUE,
    Apply,
    Bitcast,
    Cast,
    CheckedIndex,
    Const,
    Expr,
    ExternalCall,
    Load,
    Poly,
    Select,
    Symbol,
)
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
    View,
    While,
)
from tensmith.loops.walk import post_order

# A shared node with longer text is named once, or a chain of reuse would print exponentially.
_LONGEST_REPEAT = 200


def format_expr(root: Expr) -> str:
    nodes = list(post_order(root))
    seen: set[Expr] = set()
    shared: set[Expr] = set()
    for node in nodes:
        for arg in node.args:
            (shared if arg in seen else seen).add(arg)
    text: dict[Expr, str] = {}
    bindings: list[str] = []
    for node in nodes:
        text[node] = _format_node(node, [text[arg] for arg in node.args])
        if node in shared and len(text[node]) > _LONGEST_REPEAT:
            name = f"t{len(bindings)}"
            bindings.append(f"let {name} = {text[node]} in ")
            text[node] = name
    return "".join(bindings) + text[root]


def _format_node(node: Expr, args: list[str]) -> str:
    match node:
        case Const(value) if node.dtype is FLOAT32 and math.isfinite(value):
            return f"{value:#.9g}f"
        case Const(value):
            return str(value).lower()
        case Symbol():
            return node.name
        case Poly():
            return _format_poly(node, dict(zip(node.args, args, strict=True)))
        case Apply(op) if op.symbol:
            return f"({args[0]} {op.symbol} {args[1]})"
        case Apply(op):
            name = op.name
        case Load(buffer, _, predicate):
            element = f"{buffer.name}[{', '.join(args[:-1])}]"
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
    params = ", ".join(f"_{param.name}" for param in function.params)
    return "\n".join(_braced(f"function {function.name} ({params})", function.body))


def _braced(head: str, body: Stmt) -> list[str]:
    return [head, "{", *(f"  {line}" for line in _lines(body)), "}"]


def _lines(statement: Stmt) -> Iterator[str]:
    match statement:
        case Block(statements):
            for part in statements:
                yield from _lines(part)
        case For(var, body, kind):
            yield from _braced(f"{kind} for ({var.name}, 0, {var.extent})", body)
        case If(condition, body):
            yield from _braced(f"if {condition}", body)
        case Allocate(buffer, body):
            yield f"{buffer.scope} {buffer}"
            yield from _lines(body)
        case Store(buffer, indices, value, predicate):
            condition_text = "" if predicate is TRUE else f" if {predicate}"
            yield f"{buffer.name}{list(indices)} = {value}{condition_text}"
        case Prefetch(buffer, position):
            yield f"prefetch({buffer.name}, {position})"
        case While(var, condition, body):
            yield from _braced(f"for ({var.name}, 0, {var.extent}) while {condition}", body)
        case Bind(size, value):
            yield f"size {size} = {value}"
        case Check(requirement):
            yield f"check {requirement.condition}"
        case View(buffer, base, offset):
            yield f"view {buffer} of {base.name} from {offset}"
        case Provide(buffer):
            yield f"provide {buffer}"
        case Call(callee, arguments):
            yield f"{callee.name}({', '.join(argument.name for argument in arguments)})"
