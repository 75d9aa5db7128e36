"""Reads operations in MLIR's generic syntax."""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import Any

from tensmith.errors import ArgumentError, Error
from tensmith.ir.context import Context
from tensmith.ir.core import Block, Operation, Region, Value
from tensmith.ir.literals import SCALAR_TYPES, Resources, array_type, read_array, read_number
from tensmith.ir.location import Location
from tensmith.ir.tokens import Tokens
from tensmith.ir.traits import Isolated, Terminator
from tensmith.ir.uniquing import Data, Type
from tensmith.limits import DEEPEST_ATTRIBUTE

_KEYWORDS = {"true": True, "false": False, "unit": None}

# Reads one operation. It yields for each operation inside it, and is sent that one.
_Reading = Generator[None, Operation, Operation]


def parse(text: str, context: Context, data: Resources | None = None) -> Operation:
    """The one operation that the text holds, verified. Any fault is a FormatError.

    `data` is the list that `to_text` filled, if it was given one.
    """
    if not isinstance(text, str):
        raise ArgumentError(f"ir.parse takes a str, got {type(text).__name__}")
    return _Parser(text, context, data or []).run()


class _Parser:
    def __init__(self, text: str, context: Context, data: Resources) -> None:
        self.context = context
        self.resources = {f"array{number}": array for number, array in enumerate(data)}
        self.tokens = Tokens(text)
        self.aliases: dict[str, object] = {}
        # The values in reach. `%x:2` defines a name for two.
        self.values: dict[str, tuple[Value, ...]] = {}
        self.depth = 0

    def run(self) -> Operation:
        self._aliases()
        # A stack of generators, so that regions may nest to any depth.
        stack = [self._operation()]
        finished: Any = None
        while stack:
            try:
                stack[-1].send(finished)
                stack.append(self._operation())
                finished = None
            except StopIteration as stop:
                stack.pop()
                finished = stop.value
        if self.tokens.current:
            raise self.tokens.unexpected("the end of the text")
        assert isinstance(finished, Operation)
        return finished

    def _aliases(self) -> None:
        tokens = self.tokens
        while tokens.current.startswith(("#", "!")):
            if "." in tokens.current or tokens.current in self.aliases:
                raise tokens.unexpected("a new alias, with no dot in its name")
            name = tokens.take()
            tokens.expect("=")
            self.aliases[name] = self._type() if name[0] == "!" else self._attribute()

    def _operation(self) -> _Reading:
        tokens, start = self.tokens, self.tokens.position
        names = tokens.list_until("=", self._result) if tokens.current[:1] == "%" else []
        name = tokens.string("an operation's name in quotes")
        info = self.context.operation_info(name)
        if info is None:
            raise tokens.error(f"no dialect in the context has {name!r}", tokens.position - 1)
        tokens.expect("(")
        operands = tokens.list_until(")", self._operand)
        attributes: dict[str, Any] = {}
        if tokens.accept("<"):
            self._dictionary(attributes)
            tokens.expect(">")
        regions: list[Region] = []
        if tokens.accept("("):
            outer = self.values
            self.values = {} if issubclass(info.kind, Isolated) else outer
            while not regions or tokens.accept(","):
                regions.append((yield from self._region()))
            self.values = outer
            tokens.expect(")")
        if tokens.current == "{":
            self._dictionary(attributes)
        result_types = self._signature(operands)
        location = self._location() or Location("<text>", *tokens.line_and_column(start))
        try:
            operation = info.create(operands, result_types, attributes, regions, location)
        except Error as error:
            problem = str(error).removeprefix(f"{location}: ")
            raise tokens.error(problem, start) from error
        if names and sum(count for _, count, _ in names) != len(result_types):
            raise tokens.error(f"{name} has {len(result_types)} result(s) to name", start)
        first = 0
        for result, count, position in names:
            self._define(result, operation.results[first : first + count], position)
            first += count
        return operation

    def _result(self) -> tuple[str, int, int]:
        position = self.tokens.position
        name = self.tokens.starting("%", "a result's name")
        return name, self.tokens.count() if self.tokens.accept(":") else 1, position

    def _define(self, name: str, values: tuple[Value, ...], position: int) -> None:
        if name in self.values:
            raise self.tokens.error(f"{name} is already defined", position)
        self.values[name] = values

    def _operand(self) -> Value:
        token = self.tokens.starting("%", "an operand")
        name, _, number = token.partition("#")
        try:
            return self.values[name][int(number or 0)]
        except (LookupError, ValueError):
            raise self.tokens.error(
                f"{token} is not defined here", self.tokens.position - 1
            ) from None

    def _region(self) -> Generator[None, Operation, Region]:
        tokens, region = self.tokens, Region()
        tokens.expect("{")
        while not tokens.accept("}"):
            outer_count = len(self.values)
            block = self._block_header() if tokens.current[:1] == "^" else Block()
            region.append(block)
            while tokens.current[:1] not in ("^", "}"):
                if isinstance(block.last, Terminator):
                    raise tokens.unexpected("the end of the block, after its terminator")
                block.insert((yield))
            while len(self.values) > outer_count:
                self.values.popitem()
        return region

    def _block_header(self) -> Block:
        tokens = self.tokens

        def argument() -> tuple[int, str, Type]:
            position, name = tokens.position, tokens.starting("%", "an argument's name")
            tokens.expect(":")
            type = self._type()
            self._location()
            return position, name, type

        tokens.starting("^", "a block's label")
        arguments = tokens.list_until(")", argument) if tokens.accept("(") else []
        tokens.expect(":")
        block = Block([type for _, _, type in arguments])
        for (position, name, _), value in zip(arguments, block.arguments, strict=True):
            self._define(name, (value,), position)
        return block

    def _signature(self, operands: list[Value]) -> list[Type]:
        tokens = self.tokens
        tokens.expect(":")
        start = tokens.position
        tokens.expect("(")
        types = [operand.type for operand in operands]
        if tokens.list_until(")", self._type) != types:
            raise tokens.error(f"the operands' types are ({', '.join(map(str, types))})", start)
        tokens.expect("->")
        return tokens.list_until(")", self._type) if tokens.accept("(") else [self._type()]

    def _location(self) -> Location | None:
        tokens = self.tokens
        if not tokens.accept("loc"):
            return None
        tokens.expect("(")
        location = None
        if not tokens.accept("unknown"):
            name, line, column = tokens.string("a location"), 0, 0
            if tokens.accept(":"):
                line = tokens.count()
                tokens.expect(":")
                column = tokens.count()
            location = Location(name, line, column)
        tokens.expect(")")
        return location

    def _dictionary(self, attributes: dict[str, Any]) -> None:
        tokens = self.tokens

        def entry() -> None:
            position = tokens.position
            is_bare = tokens.current.isidentifier()
            name = tokens.take() if is_bare else tokens.string("an attribute's name")
            if name in attributes:
                raise tokens.error(f"the attribute {name} is given twice", position)
            attributes[name] = self._attribute() if tokens.accept("=") else None

        tokens.expect("{")
        tokens.list_until("}", entry)

    def _type(self) -> Type:
        tokens = self.tokens
        if tokens.current in SCALAR_TYPES:
            return SCALAR_TYPES[tokens.take()]
        if tokens.current[:1] != "!":
            raise tokens.unexpected("a type")
        type = self._attribute()
        assert isinstance(type, Type)
        return type

    def _attribute(self) -> object:
        tokens, start = self.tokens, self.tokens.position
        token = tokens.current
        if token[:1] == '"':
            return tokens.string()
        if self.depth and isinstance(self.aliases.get(token), tuple):
            # Such lists could nest to any depth, and double in length at each.
            raise tokens.error(f"{token} is a list, so it cannot stand inside another attribute")
        for table in (self.aliases, SCALAR_TYPES, _KEYWORDS):
            if token in table:
                return table[tokens.take()]
        if tokens.accept("["):
            return tuple(self._nested("]"))
        if token.lstrip("-")[:1].isdigit():
            tokens.take()
            type = tokens.take() if tokens.accept(":") else None
            return self._read(start, read_number, token, type)
        if tokens.accept("dense"):
            tokens.expect("<")
            raw = '"0x"' if tokens.current == ">" else tokens.starting('"', "an array's bytes")
            tokens.expect(">")
            tokens.expect(":")
            return Data(self._read(start, read_array, raw, tokens.take()))
        if tokens.accept("dense_resource"):
            tokens.expect("<")
            if tokens.current not in self.resources:
                raise tokens.error("this array was left out when the text was printed", start)
            array = self.resources[tokens.take()]
            for expected in (">", ":", array_type(array)):
                tokens.expect(expected)
            return Data(array)
        if token[:1] not in ("#", "!"):
            raise tokens.unexpected("an attribute")
        reader = self.context.reader(tokens.take())
        if reader is None:
            raise tokens.error(f"{token} is no alias, and no dialect in the context has it", start)
        return self._read(start, reader, *(self._nested(">") if tokens.accept("<") else ()))

    def _nested(self, closing: str) -> list[object]:
        self.depth += 1
        if self.depth > DEEPEST_ATTRIBUTE:
            raise self.tokens.error(f"attributes nest more than {DEEPEST_ATTRIBUTE} deep")
        items = self.tokens.list_until(closing, self._attribute)
        self.depth -= 1
        return items

    def _read(self, start: int, reader: Callable[..., Any], *parts: object) -> Any:
        try:
            return reader(*parts)
        except (Error, TypeError, ValueError, LookupError, OverflowError) as error:
            raise self.tokens.error(str(error), start) from error
