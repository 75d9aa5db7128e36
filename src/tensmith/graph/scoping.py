"""Where the symbolic sizes of a graph are defined, and where they may be used."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from tensmith import ir
from tensmith.graph.interfaces import Defines
from tensmith.graph.types import TensorType
from tensmith.limits import DEEPEST_REGION
from tensmith.loops.expr import Dim, Expr, Symbol
from tensmith.loops.stmt import Requirement


def defined_sizes(root: ir.Operation) -> list[Dim]:
    return [size for x in root.walk() if isinstance(x, Defines) for size in x.defines]


def sizes_in(thing: object) -> Iterator[Symbol]:
    """Of a value, a type or an attribute, or a sequence of those."""
    match thing:
        case Expr():
            yield from thing.variables
        case ir.Value(type=inner) | TensorType(shape=inner) | Requirement(condition=inner):
            yield from sizes_in(inner)
        case tuple() | list():
            for part in thing:
                yield from sizes_in(part)


def verify_depth(body: ir.Block) -> None:
    """The passes that follow recurse on regions."""
    blocks = [(body, 0)]
    for block, depth in blocks:
        for operation in (x for x in block if x.regions):
            operation.expect(
                depth < DEEPEST_REGION, f"regions nest more than {DEEPEST_REGION} deep"
            )
            blocks += [(inner, depth + 1) for inner in operation.blocks]


def verify_sizes(body: ir.Block) -> None:
    """A size that an operation defines has no other source, and is not used out of its reach."""
    hidden: set[Symbol] = {size for operation in body for size in defined_sizes(operation)}
    taken = set(sizes_in(body.arguments))

    def visit(block: ir.Block, given: Iterable[Dim]) -> None:
        shown = list(given)
        hidden.difference_update(shown)
        for operation in block:
            own = operation.defines if isinstance(operation, Defines) else ()
            for size in own:
                operation.expect(size not in taken, f"the size {size} is defined twice")
                taken.add(size)
            for inner in operation.blocks:
                visit(inner, set(own).intersection(sizes_in(inner.arguments)))
            hidden.difference_update(own)
            shown += own
            for used in sizes_in([*operation.results, *operation.attributes.values()]):
                if used in hidden:
                    raise operation.error(f"the size {used} is not known here")
        hidden.update(shown)

    if hidden:
        visit(body, ())
