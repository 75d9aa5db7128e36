"""Changes the bodies of tensors, and makes their readers read the new ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensmith.loops.expr import Buffer, Expr
from tensmith.loops.walk import redirector
from tensmith.te.tensor import Computed, Tensor, reachable


def rewrite_tensors(outputs: Sequence[Tensor], rule: Callable[[Computed], Expr]) -> list[Tensor]:
    """`rule` gives a tensor's new body. It sees producers first, and no stage of several."""
    replaced: dict[Buffer, Tensor] = {}
    for tensor in reachable(outputs):
        if not isinstance(tensor, Computed) or tensor is not tensor.family[0]:
            continue
        reread = redirector(replaced)
        twins = tuple(member.with_body(reread(member.body)) for member in tensor.family)
        for twin in twins:
            twin.family = twins
        if len(twins) == 1:
            twins[0].body = rule(twins[0])
        if any(twin.body is not old.body for twin, old in zip(twins, tensor.family, strict=True)):
            replaced.update(zip(tensor.family, twins, strict=True))
    return [replaced.get(tensor, tensor) for tensor in outputs]
