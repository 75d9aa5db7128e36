"""Applies patterns until none matches, looking again only where something changed."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tensmith.errors import ArgumentError, Error
from tensmith.ir.builder import Builder
from tensmith.ir.cleanup import is_dead
from tensmith.ir.core import Block, Operation, Value
from tensmith.ir.location import located

Rewrite = Callable[[Any, Any], Value | Sequence[Value] | None]

# Patterns that need more steps than these allow are taken to undo each other.
_STEPS_PER_OPERATION = 50
_SPARE_STEPS = 20_000


@dataclass(frozen=True)
class Pattern:
    """`rewrite(operation, builder)` is tried on each `kind`: a class, a trait or an interface.

    It returns the values that replace the results, or None if it does not apply. After changing
    the operation in place, it returns the operation's own `results`.
    """

    kind: type
    rewrite: Rewrite

    @property
    def name(self) -> str:
        return getattr(self.rewrite, "__name__", repr(self.rewrite))


def pattern(kind: type) -> Callable[[Rewrite], Pattern]:
    """Makes a Pattern of the function that it decorates."""
    return lambda rewrite: Pattern(kind, rewrite)


def apply_patterns(
    root: Operation, patterns: Iterable[Pattern], builder: Builder | None = None
) -> int:
    """Rewrites what is inside `root`, removes what that leaves dead, and counts the rewrites.

    Earlier patterns win. Each gets `builder` placed before its operation, with that one's location.
    """
    builder = builder or Builder(Block())
    state = builder.block, builder.before, builder.location, builder.on_insert
    try:
        return _Rewriter(root, list(patterns), builder).run()
    finally:
        builder.block, builder.before, builder.location, builder.on_insert = state


class _Rewriter:
    def __init__(self, root: Operation, patterns: list[Pattern], builder: Builder) -> None:
        for each in patterns:
            if not isinstance(each, Pattern):
                raise ArgumentError(f"a pattern is made with @ir.pattern(kind), got {each!r}")
        self.patterns = patterns
        self.by_kind: dict[type, list[Pattern]] = {}
        self.builder = builder
        builder.on_insert = self._adopt
        self.worklist = deque(root.walk())
        self.worklist.popleft()
        # Whether each live operation inside the root is on the worklist.
        self.waiting = dict.fromkeys(self.worklist, True)

    def run(self) -> int:
        rewrites = 0
        last: tuple[Operation, Pattern] | None = None
        steps_left = _SPARE_STEPS + _STEPS_PER_OPERATION * len(self.worklist)
        while self.worklist:
            operation = self.worklist.popleft()
            if operation.parent is None:
                continue
            self.waiting[operation] = False
            steps_left -= 1
            if steps_left < 0:
                culprit, cause = (last[0], last[1].name) if last else (operation, "none")
                raise culprit.error(f"the patterns never settle (the last to match was {cause})")
            if is_dead(operation):
                self._destroy(operation)
            elif matched := self._rewrite(operation):
                rewrites, last = rewrites + 1, (operation, matched)
        return rewrites

    def _rewrite(self, operation: Operation) -> Pattern | None:
        kind = type(operation)
        if kind not in self.by_kind:
            self.by_kind[kind] = [each for each in self.patterns if issubclass(kind, each.kind)]
        for each in self.by_kind[kind]:
            self.builder.move_before(operation)
            self.builder.location = operation.location
            operands = operation.operands.copy()
            try:
                made = each.rewrite(operation, self.builder)
            except Error as error:
                raise located(error, operation.location) from error
            if made is None:
                continue
            if made is operation.results and made:
                for value in made:
                    self._revisit_users(value)
                self._revisit(operation)
                self._released(operands)
            else:
                self._replace(operation, made if isinstance(made, Sequence) else (made,), each)
            return each
        return None

    def _replace(self, operation: Operation, values: Sequence[Value], cause: Pattern) -> None:
        types = [value.type if isinstance(value, Value) else None for value in values]
        if types != [result.type for result in operation.results]:
            raise operation.error(
                f"the pattern {cause.name} gave {list(values)} for {list(operation.results)}"
            )
        for old, new in zip(operation.results, values, strict=True):
            self._revisit_users(old)
            old.replace_all_uses_with(new)
        self._destroy(operation)

    def _destroy(self, operation: Operation) -> None:
        operands = operation.operands
        if operation.regions:
            operands = [operand for inner in operation.walk() for operand in inner.operands]
        operation.destroy()
        del self.waiting[operation]
        self._released(operands)

    def _released(self, values: Sequence[Value]) -> None:
        """A value with fewer uses may be dead, or may now suit a pattern that wants only one."""
        for value in values:
            if isinstance(value.owner, Operation):
                self._revisit(value.owner)
            if len(value.uses) == 1:
                self._revisit_users(value)

    def _revisit_users(self, value: Value) -> None:
        for user, _ in value.uses:
            self._revisit(user)

    def _revisit(self, operation: Operation) -> None:
        if self.waiting.get(operation) is False:
            self.waiting[operation] = True
            self.worklist.append(operation)

    def _adopt(self, new: Operation) -> None:
        for operation in new.walk() if new.regions else (new,):
            self.waiting.setdefault(operation, False)
            self._revisit(operation)
