"""Writes the compiler's data as JSON and sections of bytes, and reads it back.

A document is a list of rows, `[kind, field, ...]`, and stands for its last row. A field is a JSON
scalar, or `[n]` for an earlier row. So shared nodes are written once, nothing nests, and equal data
gives equal bytes in every process.
"""

from __future__ import annotations

import builtins
import dataclasses
import json
import struct
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from types import ModuleType
from typing import Any, get_type_hints

import numpy as np

from tensmith import abi, dtypes, errors, ir, target
from tensmith.abi import ExternalFunction
from tensmith.dtypes import BFLOAT16, DType, as_dtype
from tensmith.errors import FormatError, UnsupportedError
from tensmith.graph import Graph, TensorDialect
from tensmith.hints import matcher
from tensmith.loops import dots, expr, instructions, operators, stmt
from tensmith.loops.expr import Buffer, Expr, Var
from tensmith.loops.math import functions
from tensmith.loops.operators import Operator
from tensmith.loops.passes import constants
from tensmith.loops.stmt import Growable
from tensmith.ordering import post_order
from tensmith.runtime.archive import Bytes, as_bytes
from tensmith.runtime.linker import address_of
from tensmith.te.external import declare


def _found_in(kind: type, *modules: ModuleType) -> list[Any]:
    return [x for module in modules for x in vars(module).values() if isinstance(x, kind)]


_CLASSES: Mapping[str, type] = {
    kind.__name__: kind
    for kind in _found_in(type, abi, target, expr, stmt, constants)
    if dataclasses.is_dataclass(kind) or issubclass(kind, Expr | Buffer)
}
# Of each of these there is only one, which is written as its name.
_NAMED: Mapping[str, Mapping[str, Any]] = {
    "dtype": {x.name: x for x in _found_in(DType, dtypes)},
    "operator": {x.name: x for x in _found_in(Operator, operators, functions, instructions, dots)},
    "error": {x.__name__: x for x in _found_in(type, builtins, errors) if issubclass(x, Exception)},
}
_READERS: Mapping[str, Callable[..., Any]] = {
    **_CLASSES,
    **{kind: table.__getitem__ for kind, table in _NAMED.items()},
    "tuple": lambda *items: items,
    "set": lambda *items: frozenset(items),
    "dict": lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
    "float": lambda bits: struct.unpack(">d", bytes.fromhex(bits))[0],
    "numpy": lambda name: _numpy_type(name),
    "bytes": lambda section: section.tobytes(),
    "array": lambda section, dtype, *shape: section.view(dtype).reshape(shape),
    "external": lambda name, result, parameters: _find_external(name, result, parameters),
}
# How those constructors answer to fields that do not suit them.
_REFUSALS = (
    ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError,
    struct.error,
)  # fmt: skip


@dataclasses.dataclass(frozen=True, eq=False)
class _Section:
    data: bytes | np.ndarray[Any, Any]


class Writer:
    """Its documents share `sections`, where each array is kept once."""

    def __init__(self) -> None:
        self.sections: list[Bytes] = []
        self._numbers: dict[int, tuple[int, object]] = {}

    def document(self, root: object) -> Bytes:
        """Raises UnsupportedError for what only this process knows, such as a user's operator."""
        rows: dict[int, tuple[object, str, Sequence[object]]] = {}

        def parts(values: Sequence[object]) -> list[int]:
            compound = [value for value in values if not _is_scalar(value)]
            rows.update({id(x): (x, *_describe(x)) for x in compound if id(x) not in rows})
            return list(map(id, compound))

        def in_order(roots: Sequence[object]) -> list[int]:
            return post_order(parts(roots), lambda key: parts(rows[key][2]))

        # Variables and buffers sort by age, so the reader must make them in the same order.
        everything = [rows[key][0] for key in in_order([root])]
        unique = sorted((x for x in everything if isinstance(x, Var | Buffer)), key=_age)
        lines: list[str] = []
        numbers: dict[int, int] = {}
        by_text: dict[str, int] = {}
        for key in in_order([*unique, root]):
            value, kind, fields = rows[key]
            row: list[Any] = [x if _is_scalar(x) else [numbers[id(x)]] for x in fields]
            if isinstance(value, _Section):
                row = [self._section(value.data)]
            line = json.dumps([kind, *row], separators=(",", ":"), default=lambda x: x.item())
            if line not in by_text or isinstance(value, Var | Buffer):
                by_text[line] = len(lines)
                lines.append(line)
            numbers[key] = by_text[line]
        return as_bytes(("[" + ",\n".join(lines) + "]").encode())

    def _section(self, data: bytes | np.ndarray[Any, Any]) -> int:
        if id(data) not in self._numbers:
            self._numbers[id(data)] = (len(self.sections), data)
            dense = data if isinstance(data, bytes) else np.ascontiguousarray(data).reshape(-1)
            self.sections.append(as_bytes(dense) if isinstance(dense, bytes) else dense.view("B"))
        return self._numbers[id(data)][0]


def read(document: Bytes, sections: Sequence[Bytes], wanted: Any = object) -> Any:
    """What the document stands for, which must suit the hint `wanted`; or else a FormatError.

    Arrays are views of the sections.
    """
    readers: dict[str, Any] = {**_READERS, "section": partial(_section, sections)}
    values: list[Any] = []
    for kind, *fields in _rows(document):
        if kind not in readers:
            raise FormatError(f"row {len(values)} is of an unknown kind, {kind!r}")
        given = [values[x[0]] if type(x) is list else x for x in fields]
        _check_fields(kind, given)
        try:
            values.append(readers[kind](*given))
        except _REFUSALS as error:
            raise FormatError(f"the fields of row {len(values)} make no {kind}: {error}") from error
    if not matcher(wanted)(values[-1]):
        raise FormatError("a document holds something else than it should")
    return values[-1]


def _rows(document: Bytes) -> list[list[Any]]:
    """Each refers only to those before it, and each but the last is referred to."""
    try:
        rows = json.loads(document.tobytes())
    except (ValueError, RecursionError) as error:
        raise FormatError(f"a document is not JSON: {error}") from error
    if type(rows) is not list or not rows:
        raise FormatError("a document is not a list of rows")
    unused = set(range(len(rows) - 1))
    for number, row in enumerate(rows):
        if type(row) is not list or not row or type(row[0]) is not str:
            raise FormatError(f"row {number} does not start with its kind")
        for field in row:
            match field:
                case [int(earlier)] if 0 <= earlier < number:
                    unused.discard(earlier)
                case list() | dict() | float():
                    raise FormatError(f"row {number} has a field that is no scalar or earlier row")
    if unused:
        raise FormatError(f"nothing refers to row {min(unused)}")
    return rows


def _section(sections: Sequence[Bytes], number: object) -> Bytes:
    if type(number) is not int or not 0 <= number < len(sections):
        raise FormatError(f"there is no section {number}")
    return sections[number]


def _check_fields(kind: str, fields: Sequence[object]) -> None:
    for (name, accepts), value in zip(_field_tests(kind), fields, strict=False):
        if not accepts(value):
            raise FormatError(f"the field {name} of a {kind} is of the wrong type")


@cache
def _field_tests(kind: str) -> list[tuple[str, Callable[[object], bool]]]:
    """Only for what the loader reads. Loops are a program, and are trusted as the code is."""
    if kind not in _CLASSES or _CLASSES[kind].__module__ not in (abi.__name__, target.__name__):
        return []
    hints = get_type_hints(_CLASSES[kind])
    return [(x.name, matcher(hints[x.name])) for x in dataclasses.fields(_CLASSES[kind])]


def graph_text(graph: Graph) -> tuple[str, list[Any]]:
    """The text and its arrays. It is refused if it would lean on a user's own code."""
    for operation in graph.walk():
        if type(operation) not in TensorDialect.operations:
            raise UnsupportedError(f"the operation {operation.name} is not built in")
    arrays: list[Any] = []
    return ir.to_text(graph, ir.Context(TensorDialect), data=arrays), arrays


def _is_scalar(value: object) -> bool:
    return value is None or isinstance(value, int | str | np.integer | np.bool_)


def _age(value: Var | Buffer) -> Any:
    return value.order[1] if isinstance(value, Var) else value.serial


def _describe(value: Any) -> tuple[str, Sequence[object]]:
    """A row's kind and its fields."""
    name = type(value).__name__
    match value:
        case Expr() if _CLASSES.get(name) is type(value):
            return name, value.fields
        case tuple() | list():
            return "tuple", value
        case frozenset():
            return "set", sorted(value, key=lambda x: _age(x) if isinstance(x, Buffer) else repr(x))
        case dict():
            return "dict", [part for pair in value.items() for part in pair]
        case float():
            return "float", [struct.pack(">d", value).hex()]
        case Growable():
            return name, [value.name, value.dtype]
        case Buffer():
            return "Buffer", [value.name, value.dims, value.dtype, value.scope]
        case DType():
            return _by_name("dtype", value.name, value)
        case Operator():
            return _by_name("operator", value.name, value)
        case type() if issubclass(value, Exception):
            return _by_name("error", value.__name__, value)
        case np.dtype() if np.dtype(value.name) == value:
            return "numpy", [value.name]
        case bytes():
            return "bytes", [_Section(value)]
        case np.ndarray():
            dense = np.require(value, as_dtype(value.dtype).numpy)
            return "array", [_Section(dense), dense.dtype, *dense.shape]
        case _Section():
            return "section", []
        case ExternalFunction():
            check_named(value)
            return "external", [value.name, value.result, value.parameters]
    if dataclasses.is_dataclass(value) and _CLASSES.get(name) is type(value):
        return name, [getattr(value, field.name) for field in dataclasses.fields(value)]
    raise UnsupportedError(f"a {name} is not built in, so it cannot be written to a file")


def _by_name(kind: str, name: str, value: object) -> tuple[str, Sequence[object]]:
    if _NAMED[kind].get(name) is not value:
        raise UnsupportedError(f"the {kind} {name} is not built in, so it cannot be written")
    return kind, [name]


def check_named(function: ExternalFunction) -> None:
    """Another process has only the name by which to find it."""
    found = _find_external(function.name, function.result, function.parameters)
    if address_of(found) != address_of(function):
        raise UnsupportedError(f"the C function {function.name!r} exists only in this process")


def _numpy_type(name: str) -> np.dtype[Any]:
    # NumPy would parse other text as a description of records.
    if not name.isidentifier():
        raise ValueError(f"{name!r} is not the name of a type")
    return BFLOAT16.numpy if name == BFLOAT16.name else np.dtype(name)


def _find_external(name: str, result: DType, parameters: Sequence[DType]) -> ExternalFunction:
    try:
        return declare(name, result, parameters)
    except errors.ArgumentError:
        raise UnsupportedError(
            f"the module calls the C function {name!r}, which no library in this process exports"
        ) from None
