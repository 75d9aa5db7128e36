"""Constant folding, for any operation that says how to evaluate itself."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from tensmith.ir.builder import Builder
from tensmith.ir.core import Operation, Value
from tensmith.ir.rewriting import Pattern, apply_patterns
from tensmith.ir.traits import Interface, Varies
from tensmith.ir.uniquing import Type


class Constant(Interface):
    """Its one result is known when compiling."""

    def constant_value(self) -> Any:
        """In whatever form its dialect folds; None if it is not worth folding."""
        raise NotImplementedError


class Foldable(Interface):
    """It can sometimes tell its results without running."""

    def fold(self, constants: Sequence[Any]) -> Sequence[object] | None:
        """For each result, a constant or an existing value. An unknown operand comes as None."""
        raise NotImplementedError

    def materialize(self, builder: Builder, constant: Any, type: Type) -> Value:
        """Makes the operation that holds a constant from `fold`."""
        raise NotImplementedError


def constant_of(value: Value) -> Any:
    return value.owner.constant_value() if isinstance(value.owner, Constant) else None


def fold(operation: Operation, builder: Builder) -> list[Value] | None:
    """Values that can replace the operation's results, if it folds. It is left where it is."""
    if not isinstance(operation, Foldable) or isinstance(operation, Constant | Varies):
        return None
    folded = operation.fold([constant_of(operand) for operand in operation.operands])
    if folded is None:
        return None
    return [
        new if isinstance(new, Value) else operation.materialize(builder, new, old.type)
        for old, new in zip(operation.results, folded, strict=True)
    ]


_FOLD = Pattern(Foldable, fold)


def fold_constants(root: Operation) -> int:
    return apply_patterns(root, [_FOLD])


def canonicalize(
    root: Operation, patterns: Iterable[Pattern], builder: Builder | None = None
) -> int:
    """Folds and rewrites together, since each uncovers work for the other."""
    return apply_patterns(root, [_FOLD, *patterns], builder)
