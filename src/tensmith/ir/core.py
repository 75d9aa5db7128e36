"""The mutable structure of the IR, which keeps its use lists true through every change."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

from tensmith.errors import VerifyError
from tensmith.ir.attributes import Attribute
from tensmith.ir.location import Location, calling_line
from tensmith.ir.traits import Trait
from tensmith.ir.uniquing import Type, identity_of

if TYPE_CHECKING:
    from tensmith.ir.builder import Builder

T = TypeVar("T")


class Value:
    """An operation's result, or a block's argument."""

    __slots__ = ("owner", "type", "uses")

    def __init__(self, type: Type, owner: Operation | Block) -> None:
        self.type = type
        self.owner = owner
        # An ordered set of (user, operand number).
        self.uses: dict[tuple[Operation, int], None] = {}

    @property
    def users(self) -> list[Operation]:
        return list(dict.fromkeys(user for user, _ in self.uses))

    def producer(self, kind: Callable[..., T]) -> T | None:
        """The operation that makes this value, if it is a `kind`."""
        return self.owner.cast(kind) if isinstance(self.owner, Operation) else None

    def replace_all_uses_with(self, other: Value) -> None:
        if other is not self:
            for user, number in self.uses:
                user.operands[number] = other
            other.uses.update(self.uses)
            self.uses.clear()

    def __repr__(self) -> str:
        return f"<value of type {self.type}>"


class Operation:
    """A subclass declares one kind of operation. Its traits and interfaces are its other bases.

    An operation is checked as it is made. With no `location`, it takes the caller's line.
    """

    __slots__ = (
        "attributes", "location", "next", "operands", "parent", "previous", "regions", "results",
    )  # fmt: skip

    name: ClassVar[str]
    # None allows any number.
    operand_count: ClassVar[int | None] = None
    region_count: ClassVar[int | None] = 0
    attribute_names: ClassVar[tuple[str, ...]] = ()
    _declared: ClassVar[tuple[Attribute[Any], ...]] = ()
    _trait_checks: ClassVar[tuple[Callable[[Operation], None], ...]] = ()

    def __init_subclass__(cls) -> None:
        members = {name: x for base in reversed(cls.__mro__) for name, x in vars(base).items()}
        cls._declared = tuple(x for x in members.values() if isinstance(x, Attribute))
        cls.attribute_names = tuple(attribute.name for attribute in cls._declared)
        for name in cls.attribute_names:
            if name == "name" or hasattr(Operation, name):
                raise TypeError(f"{cls.__name__}: an attribute cannot be called {name!r}")
        traits = [base for base in cls.__mro__ if issubclass(base, Trait) and base is not Trait]
        cls._trait_checks = tuple(x.verify_trait for x in traits if "verify_trait" in vars(x))

    def __init__(
        self,
        operands: Sequence[Value] = (),
        result_types: Sequence[Type] | None = None,
        attributes: Mapping[str, Hashable] | None = None,
        regions: Sequence[Region] = (),
        location: Location | None = None,
    ) -> None:
        self.operands = list(operands)
        self.attributes: dict[str, Any] = dict(attributes) if attributes else {}
        self.regions = tuple(regions)
        self.location = location or calling_line()
        self.parent: Block | None = None
        self.previous: Operation | None = None
        self.next: Operation | None = None
        self.results = tuple([Value(type, self) for type in self._checked_types(result_types)])
        self._check_rules()
        # Nothing else is touched until the checks have passed.
        for region in self.regions:
            self.expect(region.parent is None, "its region belongs to another operation")
        for region in self.regions:
            region.parent = self
        for number, operand in enumerate(self.operands):
            operand.uses[self, number] = None

    @classmethod
    def build(cls, builder: Builder, /, *operands: Any, **attributes: Any) -> Self:
        """A hook: makes the operation from whatever arguments suit it, for `Builder.build`."""
        return builder.create(cls, *operands, **attributes)

    def infer_types(self) -> Sequence[Type] | None:
        """A hook: the result types, from the operands and attributes. None leaves them free."""
        return None

    def verify(self) -> None:
        """A hook: raises `self.error(...)` if the operation breaks a rule of its own."""

    def check(self) -> None:
        """Holds it to its declaration, its traits and its hooks, as when it was made."""
        self._checked_types([result.type for result in self.results])
        self._check_rules()

    def _checked_types(self, given: Sequence[Type] | None) -> Sequence[Type]:
        for operand in self.operands:
            if not isinstance(operand, Value):
                raise self.error(f"an operand must be a value, not {type(operand).__name__}")
        if self.operand_count not in (None, len(self.operands)):
            raise self.error(f"expected {self.operand_count} operand(s)")
        if self.region_count not in (None, len(self.regions)):
            raise self.error(f"expected {self.region_count} region(s), got {len(self.regions)}")
        if tuple(self.attributes) != self.attribute_names:
            if set(self.attributes) != set(self.attribute_names):
                raise self.error(f"expected the attributes {list(self.attribute_names)}")
            self.attributes = {name: self.attributes[name] for name in self.attribute_names}
        for attribute in self._declared:
            if not attribute.accepts(self.attributes[attribute.name]):
                raise self.error(f"the attribute {attribute.name} must be {attribute.expected}")
        types = self.infer_types()
        if types is None:
            types = given or ()
        elif given is not None and tuple(given) != tuple(types):
            raise self.error(f"the results must be ({_listed(types)}), not ({_listed(given)})")
        for each in types:
            if not isinstance(each, Type):
                raise self.error(f"a result's type must be an ir.Type, not {each!r}")
        return types

    def _check_rules(self) -> None:
        for check in self._trait_checks:
            check(self)
        self.verify()

    @property
    def result(self) -> Value:
        if len(self.results) != 1:
            raise self.error(f"it has {len(self.results)} results, not one")
        return self.results[0]

    @property
    def parent_operation(self) -> Operation | None:
        return self.parent.parent.parent if self.parent and self.parent.parent else None

    @property
    def attribute_key(self) -> Hashable:
        """Equal for two operations of one kind whose attributes are interchangeable."""
        return tuple([identity_of(self.attributes[name]) for name in self.attribute_names])

    # Typed as a callable, because type checkers refuse an abstract class for `type[T]`.
    def cast(self, kind: Callable[..., T]) -> T | None:
        """This operation as a trait, an interface or a class of operation; None if it is not."""
        return self if isinstance(self, kind) else None  # type: ignore[arg-type,return-value]

    def set_operand(self, number: int, value: Value) -> None:
        number = range(len(self.operands))[number]
        del self.operands[number].uses[self, number]
        self.operands[number] = value
        value.uses[self, number] = None

    def destroy(self) -> None:
        """Takes it out of its block and drops its uses, with all that is inside it."""
        for result in self.results:
            if result.uses:
                raise self.error(f"it cannot be destroyed while {result.users[0].name} uses it")
        for operation in self.walk() if self.regions else (self,):
            for number, operand in enumerate(operation.operands):
                del operand.uses[operation, number]
            operation.operands = []
            if operation.parent:
                operation.parent.remove(operation)

    def walk(self) -> Iterator[Operation]:
        """This operation, then all those inside it in order. The current one may be destroyed."""
        stack = [self]
        while stack:
            operation = stack.pop()
            yield operation
            if operation.regions:
                stack += reversed([inner for block in operation.blocks for inner in block])

    @property
    def blocks(self) -> list[Block]:
        return [block for region in self.regions for block in region.blocks]

    def expect(self, condition: bool, problem: str) -> None:
        if not condition:
            raise self.error(problem)

    def error(self, problem: str) -> VerifyError:
        return VerifyError(f"{self.location}: {problem}, in {self!r}")

    def __repr__(self) -> str:
        operands = _listed([getattr(operand, "type", operand) for operand in self.operands])
        return f"{self.name}({operands})" + (f" {self.attributes}" if self.attributes else "")


def _listed(items: Sequence[object]) -> str:
    return ", ".join(map(str, items))


class Block:
    """A list of operations. Iterating is safe while the current one is destroyed."""

    def __init__(self, argument_types: Sequence[Type] = ()) -> None:
        self.arguments = tuple(Value(type, self) for type in argument_types)
        self.parent: Region | None = None
        self.first: Operation | None = None
        self.last: Operation | None = None

    def __iter__(self) -> Iterator[Operation]:
        operation = self.first
        while operation:
            following = operation.next
            yield operation
            operation = following

    def insert(self, operation: Operation, before: Operation | None = None) -> None:
        """By default, at the end. An operation that is already in a block is moved."""
        if before and before.parent is not self:
            raise before.error("it is not in the block, so nothing can go before it")
        if operation is not before:
            if operation.parent:
                operation.parent.remove(operation)
            operation.parent = self
            self._link(before.previous if before else self.last, operation)
            self._link(operation, before)

    def remove(self, operation: Operation) -> None:
        """Detaches it, and leaves its uses as they are."""
        operation.expect(operation.parent is self, "it is not in the block")
        self._link(operation.previous, operation.next)
        operation.parent = operation.previous = operation.next = None

    def _link(self, earlier: Operation | None, later: Operation | None) -> None:
        if earlier:
            earlier.next = later
        else:
            self.first = later
        if later:
            later.previous = earlier
        else:
            self.last = earlier


class Region:
    """Blocks that an operation owns. Each sees the values round it, but not another's."""

    def __init__(self, blocks: Sequence[Block] = ()) -> None:
        self.parent: Operation | None = None
        self.blocks: list[Block] = []
        for block in blocks:
            self.append(block)

    def append(self, block: Block) -> None:
        if block.parent and block.parent.parent:
            raise block.parent.parent.error("its block cannot be in a second region")
        block.parent = self
        self.blocks.append(block)
