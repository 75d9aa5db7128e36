"""The work that a call does round its kernel, as a straight list of steps on Python objects.

A recipe finds the inputs, checks that compiled code suits them, and puts the results together.
Python can follow it for any sizes, and `runtime.routes` turns it into a table for native code.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

# Each value has a place. The first two are the call's tuple and dict; each step adds one more.
ARGS, KEYWORDS, FIRST_PLACE = range(3)

# A read may give another value each time; what is computed depends on its operands alone.
Role = Literal["constant", "read", "compute", "check"]


class Step(NamedTuple):
    """`action` is a constant's value, or a function of the values at `places`."""

    role: Role
    action: Any
    places: tuple[int, ...] = ()


class Recipe(NamedTuple):
    """The kernel runs between `before` and `after`, and its outputs take the next places."""

    before: Sequence[Step]
    inputs: Sequence[int]
    after: Sequence[Step]
    result: int


class Recorder:
    """Writes steps down as it does them, on one call's arguments."""

    def __init__(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self.steps: list[Step] = []
        self.values: list[Any] = [args, keywords]
        self._places: dict[object, int] = {}

    def constant(self, value: object) -> int:
        return self._add((id(value),), Step("constant", value), lambda: value)

    def read(self, action: Callable[..., Any], *places: int) -> int:
        return self._do(Step("read", action, places))

    def compute(self, action: Callable[..., Any], *places: int) -> int:
        try:
            return self._do(Step("compute", action, places))
        except Exception:
            # The user's code may catch this, and what it does then holds only for these values.
            for place in places:
                self.pin(place)
            raise

    def pin(self, place: int) -> Any:
        """The value at `place`, which later calls must have too."""
        value = self.values[place]
        if isinstance(value, float | np.floating):
            # By its text, since -0.0 equals 0.0 and NaN does not equal itself.
            self.check(equals, self.compute(repr, place), repr(value))
        else:
            self.check(equals, place, value)
        return value

    def check(self, action: Callable[..., Any], place: int, *expected: object) -> None:
        self.relate(action, place, *map(self.constant, expected))

    def relate(self, action: Callable[..., Any], *places: int) -> None:
        holds = self.values[self._do(Step("check", action, places))]
        assert holds, f"{action} does not hold for the call that is being recorded"

    def attribute(self, place: int, name: str) -> int:
        return self.read(getattr, place, self.constant(name))

    def item(self, place: int, key: object) -> int:
        return self.read(operator.getitem, place, self.constant(key))

    def is_fixed(self, place: int) -> bool:
        """Whether every call has this very object there."""
        constant = self._places.get((id(self.values[place]),), -1)
        return place == constant or Step("check", operator.is_, (place, constant)) in self._places

    def step_at(self, place: int) -> Step:
        return self.steps[place - FIRST_PLACE]

    def _do(self, step: Step) -> int:
        return self._add(step, step, lambda: step.action(*(self.values[p] for p in step.places)))

    def _add(self, key: object, step: Step, value: Callable[[], Any]) -> int:
        if key not in self._places:
            self.values.append(value())
            self.steps.append(step)
            self._places[key] = len(self.values) - 1
        return self._places[key]


class Follower:
    """Does steps in Python. The constants are filled in beforehand, since most steps are those."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self._start = [step.action if step.role == "constant" else None for step in steps]
        # A getter of two or more always gives a tuple, so a lone place is taken as a slice.
        self._work = [
            (number, role == "check", action, operator.itemgetter(*_as_keys(places)))
            for number, (role, action, places) in enumerate(steps, -len(steps))
            if role != "constant"
        ]

    def __call__(self, values: list[Any]) -> bool:
        """Adds each step's value. False as soon as a check does not hold."""
        values += self._start
        for number, is_check, action, operands in self._work:
            values[number] = value = action(*operands(values))
            if is_check and not value:
                return False
        return True


def _as_keys(places: tuple[int, ...]) -> Sequence[Any]:
    return places if len(places) > 1 else [slice(places[0], places[0] + 1) if places else slice(0)]


# The actions below are those that native code knows, with `operator.is_`, `getitem` and `getattr`.


def has_type(value: object, kind: type) -> bool:
    return type(value) is kind


def has_length(value: Any, length: int) -> bool:
    return len(value) == length


def equals(value: object, expected: object) -> bool:
    """Unlike `==`, it tells 1 from 1.0 and from True."""
    return type(value) is type(expected) and value == expected


def is_array(value: object, dtype: np.dtype[Any], rank: int) -> bool:
    return type(value) is np.ndarray and value.dtype == dtype and value.ndim == rank


def is_writable(array: NDArray[Any]) -> bool:
    return array.flags.writeable


def are_apart(a: NDArray[Any], b: NDArray[Any]) -> bool:
    return not np.shares_memory(a, b)


def size_along(array: NDArray[Any], axis: int) -> int:
    size: int = array.shape[axis]
    return size


def is_size(value: int) -> bool:
    """Marks a number that shapes depend on."""
    return value >= 0


def make_tuple(*items: object) -> tuple[object, ...]:
    return items


def make_dict(*keys_and_values: Any) -> dict[Any, Any]:
    return dict(zip(keys_and_values[::2], keys_and_values[1::2], strict=True))


def as_scalar(array: NDArray[Any]) -> Any:
    return array[()]


def copy_into(target: NDArray[Any], source: NDArray[Any]) -> None:
    target[...] = source


def snapshot(array: NDArray[Any]) -> NDArray[Any]:
    return array.astype(array.dtype.newbyteorder("="), "C")


def copy_changes(target: NDArray[Any], old: NDArray[Any], new: NDArray[Any]) -> None:
    """Leaves the other elements alone, since other threads may be writing them."""
    bits = f"u{new.itemsize}"
    np.copyto(target, new, where=old.view(bits) != new.view(bits))


def are_distinct(*objects: object) -> bool:
    return len({*map(id, objects)}) == len(objects)
