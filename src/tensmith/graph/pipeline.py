"""The tensor dialect as a context sees it, and the passes that come before fusion."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TextIO

from tensmith import ir
from tensmith.graph import ops
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.dialect import Graph, Require, Return
from tensmith.graph.patterns import PATTERNS
from tensmith.graph.scoping import defined_sizes, sizes_in
from tensmith.graph.syntax import ATTRIBUTES
from tensmith.graph.tying import tie_weights
from tensmith.graph.types import TensorType


class TensorDialect(ir.Dialect):
    name = "tensor"
    operations = (Graph, Require, Return, *(getattr(ops, name) for name in ops.__all__))
    types = (TensorType,)
    attributes = ATTRIBUTES
    patterns = PATTERNS


def simplification(
    context: ir.Context,
    patterns: Sequence[ir.Pattern] = (),
    *,
    verify: bool = False,
    print_to: TextIO | None = None,
) -> ir.PassManager:
    """`patterns` are tried before those of the context's dialects. Each gets a GraphBuilder."""

    def canonicalize(root: ir.Operation) -> None:
        given = sizes_in([block.arguments for block in root.blocks])
        builder = GraphBuilder({}, [*given, *defined_sizes(root)])
        ir.canonicalize(root, [*patterns, *context.patterns], builder)

    manager = ir.PassManager(context, verify=verify, print_to=print_to)
    manager.add(ir.remove_dead_code)
    manager.add(tie_weights)
    # Before the patterns, so that they see equal values as one; after, for what they make equal.
    manager.add(ir.merge_common_subexpressions)
    manager.add(canonicalize)
    manager.add(ir.merge_common_subexpressions)
    return manager
