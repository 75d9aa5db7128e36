"""Writes operations in MLIR's generic syntax."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Sequence

from tensmith.errors import Error, UnsupportedError
from tensmith.ir.context import Context
from tensmith.ir.core import Operation, Value
from tensmith.ir.literals import (
    Resources,
    format_array,
    format_float,
    format_integer,
    format_string,
)
from tensmith.ir.location import Location, located
from tensmith.ir.uniquing import Data, ScalarType, Type, Uniqued, identity_of

# Longer text is given an alias, which keeps shared and deeply nested attributes linear in size.
_LONGEST_INLINE = 80
_DEEPEST_INDENT = 80
_BARE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_PLAIN = (str, int, float, type(None))


def to_text(root: Operation, context: Context, *, data: bool | Resources = True) -> str:
    """Text that `parse` reads back. Without `data`, arrays are left out, and it is for people.

    If `data` is a list, the arrays are added to it, and the text has only their numbers.
    """
    return _Printer(context, data).run(root)


class _Printer:
    def __init__(self, context: Context, data: bool | Resources) -> None:
        self.attributes = _Attributes(context, data)
        self.lines: list[str] = []
        self.names: dict[Value, str] = {}
        self.types: dict[Type, str] = {}
        self.locations: dict[Location, str] = {}

    def run(self, root: Operation) -> str:
        stack: list[Iterator[Operation]] = [iter((root,))]
        while stack:
            indent = " " * min(2 * len(stack) - 2, _DEEPEST_INDENT)
            for operation in stack[-1]:
                if operation.regions:
                    stack.append(self._with_regions(operation, indent))
                    break
                self.lines.append(f"{indent}{self._head(operation)}{self._tail(operation)}")
            else:
                stack.pop()
        return "\n".join([*self.attributes.aliases, *self.lines, ""])

    def _with_regions(self, operation: Operation, indent: str) -> Iterator[Operation]:
        """Writes the lines round the operations inside, and yields those in their turn."""
        opening = f"{self._head(operation)} ({{"
        for region in operation.regions:
            self.lines.append(indent + opening)
            opening = "}, {"
            for number, block in enumerate(region.blocks):
                if number or block.arguments or not block.first:
                    typed = [f"{self._name(x)}: {self._type(x)}" for x in block.arguments]
                    arguments = f"({', '.join(typed)})" if typed else ""
                    self.lines.append(f"{indent}^bb{number}{arguments}:")
                yield from block
        self.lines.append(f"{indent}}}){self._tail(operation)}")

    def _head(self, operation: Operation) -> str:
        call = f'"{operation.name}"({", ".join(map(self._name, operation.operands))})'
        if not operation.results:
            return call
        return f"{', '.join(map(self._name, operation.results))} = {call}"

    def _tail(self, operation: Operation) -> str:
        try:
            attributes = ""
            if operation.attributes:
                pairs = [
                    f"{_key(name)} = {self.attributes.format(value)}"
                    for name, value in operation.attributes.items()
                ]
                attributes = f" {{{', '.join(pairs)}}}"
            operands = ", ".join(map(self._type, operation.operands))
            results = ", ".join(map(self._type, operation.results))
        except Error as error:
            raise located(error, operation.location) from error
        if len(operation.results) != 1:
            results = f"({results})"
        return f"{attributes} : ({operands}) -> {results} {self._location(operation.location)}"

    def _name(self, value: Value) -> str:
        name = self.names.get(value)
        if name is None:
            name = self.names[value] = f"%{len(self.names)}"
        return name

    def _type(self, value: Value) -> str:
        text = self.types.get(value.type)
        if text is None:
            text = self.types[value.type] = self.attributes.format(value.type)
        return text

    def _location(self, location: Location) -> str:
        text = self.locations.get(location)
        if text is None:
            position = f":{location.line}:{location.column}" if location.line else ""
            text = self.locations[location] = f"loc({format_string(location.name)}{position})"
        return text


def _key(name: str) -> str:
    return name if _BARE_NAME.fullmatch(name) else format_string(name)


class _Attributes:
    """The text of attribute values and types, each worked out once."""

    def __init__(self, context: Context, data: bool | Resources) -> None:
        self.context = context
        self.data = data
        self.aliases: list[str] = []
        self.known: dict[Hashable, str] = {}

    def format(self, value: object) -> str:
        match value:
            case bool():
                return "true" if value else "false"
            case int():
                return format_integer(value)
            case float():
                return format_float(value)
            case str():
                return format_string(value)
            case tuple():
                return f"[{', '.join(map(self.format, value))}]"
            case None:
                return "unit"
            case ScalarType():
                return str(value)
        key = identity_of(value)
        if key not in self.known:
            self._learn(value)
        return self.known[key]

    def _learn(self, root: object) -> None:
        """Innermost first and without recursion, since a size can nest as deep as its graph."""
        stack: list[tuple[object, tuple[str, Sequence[object]] | None]] = [(root, None)]
        while stack:
            value, parts = stack.pop()
            if isinstance(value, tuple):
                stack += [(part, None) for part in reversed(value)]
            elif isinstance(value, (*_PLAIN, ScalarType)) or identity_of(value) in self.known:
                continue
            elif isinstance(value, Data):
                self._remember(value, format_array(value.array, self.data))
            elif parts:
                name, parameters = parts
                inner = ", ".join(map(self.format, parameters))
                self._remember(value, f"{name}<{inner}>" if parameters else name)
            else:
                parts = self._parts(value)
                stack += [(value, parts), (tuple(parts[1]), None)]

    def _parts(self, value: object) -> tuple[str, Sequence[object]]:
        if isinstance(value, Uniqued):
            return _sigil(value) + value.name, value.parameters()
        if syntax := self.context.syntax_of(value):
            return f"#{syntax.name}", syntax.parameters(value)
        raise UnsupportedError(f"no dialect in the context can write a {type(value).__name__}")

    def _remember(self, value: object, text: str) -> None:
        if len(text) > _LONGEST_INLINE:
            alias = f"{_sigil(value)}a{len(self.aliases)}"
            self.aliases.append(f"{alias} = {text}")
            text = alias
        self.known[identity_of(value)] = text


def _sigil(value: object) -> str:
    return "!" if isinstance(value, Type) else "#"
