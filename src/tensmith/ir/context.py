"""Dialects, and the context that knows them by name."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from tensmith.errors import ArgumentError
from tensmith.ir.core import Block, Operation, Region, Value
from tensmith.ir.location import Location
from tensmith.ir.rewriting import Pattern
from tensmith.ir.traits import Interface, Isolated, Trait
from tensmith.ir.uniquing import Type, Uniqued


@dataclass(frozen=True)
class Syntax:
    """Lets instances of an existing class be attributes, written `#name<parameters>`."""

    name: str
    kind: type
    parameters: Callable[[Any], Sequence[object]]
    from_parameters: Callable[..., object]


class Dialect:
    """A subclass lists what it adds. The name of each thing begins with its own and a dot."""

    name: ClassVar[str]
    operations: ClassVar[Sequence[type[Operation]]] = ()
    types: ClassVar[Sequence[type[Type]]] = ()
    attributes: ClassVar[Sequence[type[Uniqued] | Syntax]] = ()
    patterns: ClassVar[Sequence[Pattern]] = ()


class Module(Operation, Isolated):
    """Holds other operations, in one block."""

    name = "builtin.module"
    operand_count = 0
    region_count = 1

    def infer_types(self) -> Sequence[Type]:
        return ()

    def verify(self) -> None:
        self.expect(len(self.blocks) == 1, "expected one block")

    @classmethod
    def empty(cls) -> Module:
        return cls(regions=[Region([Block()])])

    @property
    def body(self) -> Block:
        return self.blocks[0]


class Builtin(Dialect):
    name = "builtin"
    operations = (Module,)


@dataclass(frozen=True)
class OperationInfo:
    """What a context knows of one kind of operation."""

    kind: type[Operation]
    dialect: Dialect

    @property
    def name(self) -> str:
        return self.kind.name

    @property
    def attribute_names(self) -> tuple[str, ...]:
        return self.kind.attribute_names

    def has_trait(self, trait: type) -> bool:
        return issubclass(trait, Trait) and issubclass(self.kind, trait)

    def has_interface(self, interface: type) -> bool:
        return issubclass(interface, Interface) and issubclass(self.kind, interface)

    def create(
        self,
        operands: Sequence[Value] = (),
        result_types: Sequence[Type] | None = None,
        attributes: Mapping[str, Hashable] | None = None,
        regions: Sequence[Region] = (),
        location: Location | None = None,
    ) -> Operation:
        return self.kind(operands, result_types, attributes, regions, location)


SomeDialect = TypeVar("SomeDialect", bound=Dialect)


class Context:
    """The dialects in use. Contexts share nothing, and each starts with `builtin`."""

    def __init__(self, *dialects: type[Dialect]) -> None:
        self.dialects: dict[str, Dialect] = {}
        self._operations: dict[str, OperationInfo] = {}
        # By name in the text, with its `!` or `#`.
        self._readers: dict[str, Callable[..., object]] = {}
        self._syntaxes: dict[type, Syntax] = {}
        self.get_or_register_dialect(Builtin)
        for dialect in dialects:
            self.get_or_register_dialect(dialect)

    def get_or_register_dialect(self, kind: type[SomeDialect]) -> SomeDialect:
        if not (isinstance(kind, type) and issubclass(kind, Dialect) and hasattr(kind, "name")):
            raise ArgumentError(f"a dialect is a named subclass of ir.Dialect, got {kind!r}")
        if kind.name not in self.dialects:
            self._register(kind())
        dialect = self.dialects[kind.name]
        if type(dialect) is not kind:
            raise ArgumentError(f"another dialect is already called {kind.name!r}")
        return dialect

    def operation_info(self, name: str) -> OperationInfo | None:
        return self._operations.get(name)

    def reader(self, name: str) -> Callable[..., object] | None:
        """What makes the `!type` or `#attribute` of that name from its parameters."""
        return self._readers.get(name)

    def syntax_of(self, value: object) -> Syntax | None:
        return next((self._syntaxes[x] for x in type(value).__mro__ if x in self._syntaxes), None)

    @property
    def patterns(self) -> list[Pattern]:
        """Those of the dialect registered last come first."""
        return [each for dialect in reversed(self.dialects.values()) for each in dialect.patterns]

    def _register(self, dialect: Dialect) -> None:
        for members in (dialect.operations, dialect.types, dialect.attributes):
            names: set[str] = set()
            for member in members:
                name = getattr(member, "name", repr(member))
                if not name.startswith(f"{dialect.name}."):
                    raise ArgumentError(f"{name} needs a name that begins with '{dialect.name}.'")
                if name in names:
                    raise ArgumentError(f"the dialect {dialect.name} lists {name} twice")
                names.add(name)
        self.dialects[dialect.name] = dialect
        self._operations.update({x.name: OperationInfo(x, dialect) for x in dialect.operations})
        self._readers.update({f"!{x.name}": x.from_parameters for x in dialect.types})
        self._readers.update({f"#{x.name}": x.from_parameters for x in dialect.attributes})
        self._syntaxes.update({x.kind: x for x in dialect.attributes if isinstance(x, Syntax)})
