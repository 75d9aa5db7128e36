"""Turns what a traced function returned, and wrote, into outputs and the steps that follow them."""

from __future__ import annotations

import enum
import types
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tensmith import recipe
from tensmith.frontends.numpy.array import PLACEHOLDER, Array
from tensmith.frontends.numpy.mirrors import Mirror
from tensmith.frontends.numpy.number import Number
from tensmith.frontends.numpy.operands import as_array
from tensmith.frontends.numpy.storage import Source, Storage
from tensmith.frontends.numpy.trace import Trace
from tensmith.frontends.numpy.trees import is_nest, items_of, leaves, with_items
from tensmith.frontends.numpy.views import Picked, Sliced, View
from tensmith.graph import ops
from tensmith.graph.types import Shape, shape_of
from tensmith.ir import Value
from tensmith.loops.estimates import estimate
from tensmith.loops.expr import Expr
from tensmith.loops.polynomial import product
from tensmith.ordering import post_order
from tensmith.recipe import Step

_CONSTANTS = (type(None), int, float, complex, str, bytes, range, np.generic, np.dtype, enum.Enum)
TEXT_MESSAGE = (
    "the text of a traced value is not known until the compiled code runs; return the value, and "
    "format it outside the compiled function"
)
# Writing back a slice by itself takes about as long as copying this many more elements.
_LEAST_SAVED = 4096


@dataclass(frozen=True, eq=False)
class _Later:
    """A step that needs the kernel's outputs."""

    action: Callable[..., Any]
    parts: Sequence[_Part]


# A place among the steps before the kernel, one of its outputs, or what is made of those.
_Part = int | Value | _Later


class Results:
    def __init__(self, t: Trace, result: Any, arrays: Sequence[Storage]) -> None:
        """`arrays` are the caller's."""
        self.t = t
        self.outputs: dict[Value, None] = {}
        self._parts: dict[int, _Part] = {}
        returned = {id(x): x for x in _arrays_in(result)}
        self._sharers = Counter(x.storage for x in returned.values())
        for storage in arrays:
            storage.check()
        self._writes = [part for x in arrays if x.written for part in self._write_back(x, arrays)]
        self._result = self._part(result)

    def recipe(self) -> recipe.Recipe:
        before, after = list(self.t.host.steps), list[Step]()
        first = recipe.FIRST_PLACE + len(before)
        places = {id(value): first + number for number, value in enumerate(self.outputs)}

        def place_of(part: _Part) -> int:
            return part if isinstance(part, int) else places[id(part)]

        roots = [part for part in (*self._writes, self._result) if isinstance(part, _Later)]
        for part in post_order(roots, lambda x: [y for y in x.parts if isinstance(y, _Later)]):
            places[id(part)] = first + len(self.outputs) + len(after)
            after.append(Step("read", part.action, tuple(map(place_of, part.parts))))
        result = place_of(self._result)
        return recipe.Recipe(before, self.t.input_places, after, result)

    def _output(self, value: Value) -> Value:
        """Each gets memory of its own, even if the graph has one value for two."""
        if value in self.outputs:
            value = self.t.b.create(ops.Reshape, value, shape=shape_of(value)).result
        self.outputs[value] = None
        return value

    def _write_back(self, storage: Storage, arrays: Sequence[Storage]) -> list[_Part]:
        host, source = self.t.host, storage.source
        assert source is not None
        host.check(recipe.is_writable, source.place)
        for other in [x.source for x in arrays if x.source and x is not storage]:
            if not recipe.are_apart(host.values[source.place], host.values[other.place]):
                raise self.t.unsupported(
                    f"the function writes to {source.name}, which overlaps {other.name}; "
                    "pass a copy, or pass the whole array and slice it inside"
                )
            host.relate(recipe.are_apart, source.place, other.place)
        return self._copies(storage, source)

    def _copies(self, storage: Storage, source: Source) -> list[_Part]:
        """They reach only what the function wrote, since other threads may be writing the rest."""
        whole, size = storage.read(), product(storage.shape)
        if any(view and product(view.shape) is size for view in storage.written):
            return [_Later(recipe.copy_into, (source.place, self._output(whole)))]
        slices = [x for x in storage.written if isinstance(x, Sliced) and self._is_plain(x)]
        saved = 2 * _count(storage.shape) - sum(_count(x.shape) for x in slices)
        if len(slices) < len(storage.written) or saved < _LEAST_SAVED * len(slices):
            parts = (source.place, self._as_read(source), self._output(whole))
            return [_Later(recipe.copy_changes, parts)]
        pairs = [
            (self._view(source.place, x), self._output(x.read(self.t.b, whole))) for x in slices
        ]
        return [_Later(np.copyto, pair) for pair in pairs]

    def _as_read(self, source: Source) -> int:
        """The place of exactly what the kernel starts from, which no other thread can change."""
        t = self.t
        if source.fixed is not None:
            return t.host.constant(source.fixed)
        place = t.host.read(recipe.snapshot, source.place)
        t.input_places[:] = [place if x == source.place else x for x in t.input_places]
        return place

    def _is_plain(self, view: View) -> bool:
        return all(map(self.t.is_hosted, view.sizes))

    def _view(self, whole: _Part, view: View) -> _Part:
        return _Later(view.of_array, [whole, *map(self._size, view.sizes)])

    def _size(self, size: Expr) -> _Part:
        if self.t.is_hosted(size):
            return self.t.place_of(size)
        return self._number(self.t.b.reshape(self.t.b.sizes([size]), ()))

    def _number(self, value: Value) -> _Part:
        return _Later(np.ndarray.item, [self._output(value)])

    def _part(self, value: Any) -> _Part:
        if id(value) not in self._parts:
            self._parts[id(value)] = self._new_part(value)
        return self._parts[id(value)]

    def _new_part(self, value: Any) -> _Part:
        if isinstance(value, Number):
            return value.place
        if isinstance(value, Mirror) and value._original.place is not None:
            return value._original.place
        if _is_new_object(value):
            make = partial(_make_object, value.__class__, tuple(vars(value)))
            return _Later(make, list(map(self._part, vars(value).values())))
        if isinstance(value, Array | np.ndarray):
            return self._array(as_array(self.t, value))
        if is_nest(value):
            return self._nest(value, list(map(self._part, items_of(value))))
        if isinstance(value, str) and PLACEHOLDER in value:
            raise self.t.unsupported(TEXT_MESSAGE)
        if isinstance(value, _CONSTANTS) or (type(value) is type):
            return self.t.host.constant(value)
        raise self.t.unsupported(
            f"a compiled function cannot return a {type(value).__name__}; "
            "return arrays and numbers, or tuples, lists and dicts of them"
        )

    def _nest(self, nest: Any, parts: list[_Part]) -> _Part:
        if type(nest) is dict:
            keys = [self._part(x) if _has_stand_in(x) else self.t.host.constant(x) for x in nest]
            pairs = zip(keys, parts, strict=True)
            return _Later(recipe.make_dict, [part for pair in pairs for part in pair])
        if isinstance(nest, dict) and any(map(_has_stand_in, nest)):
            raise self.t.unsupported(
                f"a compiled function cannot return a {type(nest).__name__} with these keys; "
                "return a plain dict"
            )
        items = _Later(recipe.make_tuple, parts)
        if type(nest) in (tuple, list):
            return items if type(nest) is tuple else _Later(list, [items])
        if isinstance(nest, Mirror):
            return _Later(nest.__class__._make, [items])
        return _Later(partial(with_items, with_items(nest, [None] * len(nest))), [items])

    def _array(self, array: Array) -> _Part:
        t, storage = self.t, array.storage
        if array.owner is not t:
            raise t.unsupported("the result was made by a call that has ended")
        if array.weak:
            return self._number(array.read())
        if array.is_scalar:
            return _Later(recipe.as_scalar, [self._output(array.read())])
        if not (storage.source or self._sharers[storage] > 1):
            return self._output(array.read())
        # A view of an argument or of another result is a real view, as it is in NumPy.
        if id(storage) not in self._parts:
            whole = storage.source.place if storage.source else self._output(storage.read())
            self._parts[id(storage)] = whole
        part, shape = self._parts[id(storage)], storage.shape
        for view in array.views:
            if isinstance(view, Picked):
                # By way of a gather, so that the kernel checks each position.
                pairs = zip(shape[view.axis :], view.indices, strict=False)
                positions = [t.b.gather(t.b.iota(n), [x], 0, view.subject) for n, x in pairs]
                part = _Later(view.of_array, [part, *map(self._number, positions)])
            else:
                part = self._view(part, view)
            shape = view.shape
        return part


def _arrays_in(result: Any) -> Iterator[Array]:
    for leaf in leaves(result):
        if isinstance(leaf, Array):
            yield leaf
        elif _is_new_object(leaf):
            yield from _arrays_in(vars(leaf))


def _is_new_object(value: object) -> bool:
    if isinstance(value, Mirror):
        return value._original.place is None and not is_nest(value)
    return type(value) is types.SimpleNamespace


def _has_stand_in(key: Any) -> bool:
    return any(isinstance(x, Array | Number | Mirror | types.FunctionType) for x in leaves(key))


def _count(shape: Shape) -> int:
    return estimate(product(shape))


def _make_object(kind: type, names: Sequence[str], *values: Any) -> Any:
    made: object = kind() if kind is types.SimpleNamespace else object.__new__(kind)
    for name, value in zip(names, values, strict=True):
        object.__setattr__(made, name, value)
    return made
