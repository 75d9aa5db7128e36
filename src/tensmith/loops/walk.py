"""Visiting and rewriting expressions. Walks are iterative and see each shared node once."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Mapping
from typing import TypeVar

from tensmith.loops import operators as ops
from tensmith.loops.build import all_of, apply, rebuild, select
from tensmith.loops.expr import TRUE, Buffer, CheckedIndex, Expr, ExternalCall, Load

Rewriter = Callable[[Expr], Expr]
Node = TypeVar("Node", bound=Expr)


def post_order(root: Expr, enter: Callable[[Expr], bool] = lambda _: True) -> Iterator[Expr]:
    """Operands before their users, leaving out each node that `enter` refuses, and all under it."""
    seen = set()
    stack = [(root, False)]
    while stack:
        node, finished = stack.pop()
        if finished:
            yield node
        elif node not in seen and enter(node):
            seen.add(node)
            stack.append((node, True))
            stack.extend((arg, False) for arg in reversed(node.args))


def find(root: Expr, kind: type[Node]) -> list[Node]:
    return [node for node in post_order(root) if isinstance(node, kind)]


def loads_of(root: Expr, buffer: Buffer) -> list[Load]:
    nodes = post_order(root, lambda node: buffer in node.buffers)
    return [node for node in nodes if isinstance(node, Load) and node.buffer is buffer]


def rewriter(rule: Rewriter, enter: Callable[[Expr], bool] = lambda _: True) -> Rewriter:
    """Applies `rule` from the leaves up. The result remembers its work from call to call."""
    done: dict[Expr, Expr] = {}

    def rewrite(root: Expr) -> Expr:
        for node in post_order(root, lambda node: node not in done and enter(node)):
            done[node] = rule(rebuild(node, tuple([done.get(arg, arg) for arg in node.args])))
        return done.get(root, root)

    return rewrite


def replacer(
    replacements: Mapping[Node, Expr], enter: Callable[[Expr], bool] = lambda _: True
) -> Rewriter:
    """Replaces whole nodes, all at once, and does not look inside what it puts in."""
    done: dict[Expr, Expr] = dict(replacements.items())

    def rewrite(root: Expr) -> Expr:
        for node in post_order(root, lambda node: node not in done and enter(node)):
            done[node] = rebuild(node, tuple([done.get(arg, arg) for arg in node.args]))
        return done.get(root, root)

    return rewrite if replacements else lambda root: root


def substituter(values: Mapping[Node, Expr]) -> Rewriter:
    """Replaces variables."""
    variables = frozenset(values)
    return replacer(values, lambda node: not variables.isdisjoint(node.variables))


def substitute(root: Expr, values: Mapping[Node, Expr]) -> Expr:
    return substituter(values)(root)


def load_rewriter(buffers: Container[Buffer], rule: Callable[[Load], Expr]) -> Rewriter:
    """Applies `rule` to every load from `buffers`."""
    return rewriter(
        lambda node: rule(node) if isinstance(node, Load) and node.buffer in buffers else node,
        lambda node: any(buffer in buffers for buffer in node.buffers),
    )


def guard(root: Expr, condition: Expr) -> Expr:
    """`root`, made safe where `condition` is false: it reads, checks and calls nothing."""

    def restrict(node: Expr) -> Expr:
        if isinstance(node, Load | CheckedIndex | ExternalCall):
            return rebuild(node, (*node.args[:-1], all_of((condition, node.args[-1]))))
        return node

    return root if condition is TRUE else rewriter(restrict)(root)


def where(condition: Expr, chosen: Expr, otherwise: Expr) -> Expr:
    """A select that reads only the side that it picks."""
    return select(condition, guard(chosen, condition), guard(otherwise, apply(ops.NOT, condition)))
