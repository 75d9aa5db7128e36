"""Scopes whose lines are LLVM instructions."""

from __future__ import annotations

from collections.abc import Iterator

from tensmith.codegen import scopes

# For a branch whose first way is seldom taken.
RARELY = ', !prof !{!"branch_weights", i32 1, i32 2000}'


class Scope(scopes.Scope):
    def let(self, instruction: str) -> str:
        name = f"%v{next(self.names)}"
        self.lines.append(f"  {name} = {instruction}")
        return name

    def label(self, name: str) -> None:
        self.lines.append(f"{name}:")

    def let_if(
        self,
        condition: str,
        branch: Scope,
        kind: str,
        value: str,
        otherwise: str,
        *,
        rarely: bool = False,
    ) -> str:
        """Runs `branch`, which yields `value`, only if the condition holds."""
        name = self.fresh("maybe")
        self.do(f"br label %{name}.test")
        self.label(f"{name}.test")
        self.do(f"br i1 {condition}, label %{name}, label %{name}.after{RARELY * rarely}")
        self.lines += [f"{name}:", *branch.lines, f"  br label %{name}.end", f"{name}.end:"]
        self.do(f"br label %{name}.after")
        self.label(f"{name}.after")
        return self.let(f"phi {kind} [{value}, %{name}.end], [{otherwise}, %{name}.test]")


class Scopes(scopes.Scopes[Scope]):
    def __init__(self, names: Iterator[int] | None = None) -> None:
        super().__init__(Scope, names)
