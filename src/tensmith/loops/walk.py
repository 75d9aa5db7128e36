"""Visiting and rewriting expressions. Walks are iterative and see each shared node once."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Mapping
from functools import partial
from typing import Any, TypeVar

from tensmith.loops import operators as ops
from tensmith.loops.build import all_of, apply, load, rebuild, select
from tensmith.loops.expr import TRUE, Buffer, CheckedIndex, Expr, ExternalCall, Load

Rewriter = Callable[[Expr], Expr]
Test = Callable[[Expr], bool]
Node = TypeVar("Node", bound=Expr)


def post_order(root: Expr, enter: Test | None = None) -> Iterator[Expr]:
    """Operands before their users, leaving out each node that `enter` refuses, and all under it."""
    if enter and not enter(root):
        return
    seen = {root}
    stack = [(root, iter(root.args))]
    while stack:
        for arg in stack[-1][1]:
            if arg not in seen and (enter is None or enter(arg)):
                seen.add(arg)
                if arg.args:
                    stack.append((arg, iter(arg.args)))
                    break
                yield arg
        else:
            yield stack.pop()[0]


def find(root: Expr, kind: type[Node]) -> list[Node]:
    return [node for node in post_order(root) if isinstance(node, kind)]


def loads_of(root: Expr, buffer: Buffer) -> list[Load]:
    nodes = post_order(root, lambda node: buffer in node.buffers)
    return [node for node in nodes if isinstance(node, Load) and node.buffer is buffer]


def rewriter(rule: Rewriter, enter: Test | None = None) -> Rewriter:
    """Applies `rule` from the leaves up. The result remembers its work from call to call."""
    return partial(_rewrite, {}, rule, enter)


def replacer(replacements: Mapping[Node, Expr], enter: Test | None = None) -> Rewriter:
    """Replaces whole nodes, all at once, and does not look inside what it puts in."""
    return partial(_rewrite, {**replacements}, None, enter) if replacements else lambda root: root


def _rewrite(done: dict[Any, Expr], rule: Rewriter | None, enter: Test | None, root: Expr) -> Expr:
    if root in done:
        return done[root]
    if enter and not enter(root):
        return root
    stack = [(root, iter(root.args))]
    while stack:
        for arg in stack[-1][1]:
            if arg not in done:
                if enter is None or enter(arg):
                    stack.append((arg, iter(arg.args)))
                    break
                done[arg] = arg
        else:
            node = stack.pop()[0]
            args = tuple(map(done.__getitem__, node.args))
            new = node if args == node.args else rebuild(node, args)
            done[node] = rule(new) if rule else new
    return done[root]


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


def redirector(buffers: Mapping[Any, Buffer]) -> Rewriter:
    """Makes each load from a key read the same place in its value."""
    return load_rewriter(buffers, lambda x: load(buffers[x.buffer], x.indices, x.predicate))


def guard(root: Expr, condition: Expr, enter: Test | None = None) -> Expr:
    """`root`, made safe where `condition` is false: it reads, checks and calls nothing."""

    def restrict(node: Expr) -> Expr:
        if isinstance(node, Load | CheckedIndex | ExternalCall):
            return rebuild(node, (*node.args[:-1], all_of((condition, node.args[-1]))))
        return node

    return root if condition is TRUE else rewriter(restrict, enter)(root)


def where(condition: Expr, chosen: Expr, otherwise: Expr) -> Expr:
    """A select that reads only the side that it picks."""
    return select(condition, guard(chosen, condition), guard(otherwise, apply(ops.NOT, condition)))
