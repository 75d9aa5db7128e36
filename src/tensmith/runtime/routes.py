"""Routes: recipes for arrays of one exact shape, as tables that native code follows.

A call that no route takes goes to Python, which can do all that a route does and explains errors.
Python then offers a route for calls like it. `codegen.llvm.support.routes` describes the tables.
"""

from __future__ import annotations

import array
import ctypes
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from tensmith import abi, recipe
from tensmith.recipe import Recipe, Step
from tensmith.runtime.memory import LEAST_RECYCLED_BYTES
from tensmith.runtime.native import NativeKernel, receipt_for
from tensmith.runtime.numpy_api import ALIGNED, C_CONTIGUOUS, WRITEABLE

# Those in one bucket are tried in turn, the newest first.
_MOST_ROUTES = 12
_MOST_REMEMBERED = 2048
# A route's registers are on the stack.
_MOST_STEPS = 4096

_HANDLERS: dict[object, str] = {
    operator.getitem: "item", getattr: "attribute", operator.is_: "is", recipe.has_type: "type",
    recipe.equals: "equal", recipe.make_tuple: "tuple", recipe.make_dict: "dict",
}  # fmt: skip

# A register: one of the call's two, a constant's number, or a step's number.
_Register = tuple[str, int]


class Route(bytes):
    """`kept` has every object whose address is in the table."""

    kept: Sequence[object]


class Routes:
    """Those of one callable."""

    def __init__(self) -> None:
        # Native code reads it.
        self.holder: list[tuple[Route, ...]] = [()] * abi.ROUTE_BUCKETS
        self._made: dict[Hashable, Route | bool] = {}

    def offer(self, args: tuple[Any, ...], key: Hashable, make: Callable[[], Route | None]) -> None:
        """Calls that have one key take one route, which is made at the second of them."""
        route = self._made.get(key)
        if route is None:
            if len(self._made) >= _MOST_REMEMBERED:
                self._made = {}
            self._made[key] = True
            return
        if route is True:
            route = self._made[key] = make() or False
        others = self.holder[bucket := abi.route_bucket(args)]
        if isinstance(route, Route) and not any(route is other for other in others):
            self.holder[bucket] = (route, *others[: _MOST_ROUTES - 1])


def layout_of(array: Any) -> int:
    """The flags that a route is particular to."""
    flags: int = array.flags.num
    return flags & (C_CONTIGUOUS | ALIGNED)


def is_ordinary(array: Any) -> bool:
    """Whether a kernel can take it with no copy."""
    return layout_of(array) == C_CONTIGUOUS | ALIGNED and array.dtype.isnative


def make_route(
    kernel: NativeKernel, plan: Recipe, values: Sequence[Any], targets: Sequence[int] = ()
) -> Route | None:
    """`values` are those of a call that succeeded. The outputs are made, or else at `targets`."""
    steps = (*plan.before, *plan.after)
    widest = max(len(kernel.signature.params), *(len(step.places) + 1 for step in steps))
    if len(steps) > _MOST_STEPS or widest > abi.MOST_ROUTE_OPERANDS:
        return None
    builder = _Builder(kernel, values)
    sizes = {step.places[0] for step in plan.before if step.action is recipe.is_size}
    for step in plan.before:
        builder.add(step, is_size=len(builder.registers) in sizes)
    if not builder.run(plan.inputs, targets):
        return None
    for step in plan.after:
        builder.add(step)
    return builder.finish(plan.result)


class _Builder:
    def __init__(self, kernel: NativeKernel, values: Sequence[Any]) -> None:
        self.kernel, self.values, self.numpy = kernel, values, kernel.support.numpy
        self.registers: list[_Register] = [("given", recipe.ARGS), ("given", recipe.KEYWORDS)]
        self.constants: list[object] = []
        self.kept: list[object] = [kernel]
        self.steps: list[tuple[str, Sequence[_Register], Sequence[int]]] = []
        self.committed = 0

    def add(self, step: Step, *, is_size: bool = False) -> None:
        """Shapes are exact here, so all that follows from them and from constants is a constant."""
        value = self.values[len(self.registers)]
        operands = [self.registers[place] for place in step.places]
        is_fixed = step.role != "read" and all(kind == "constant" for kind, _ in operands)
        if is_fixed or step.action is recipe.size_along:
            self.registers.append(self.constant(value))
            return
        self.registers.append(self._step(step, operands))
        if is_size:
            self.emit("equal", [self.registers[-1], self.constant(value)])
            self.registers[-1] = self.constant(value)

    def _step(self, step: Step, operands: list[_Register]) -> _Register:
        given = [self.values[place] for place in step.places]
        match step.action:
            case recipe.is_array:
                return self._check_array(operands[0], given[0], 0)
            case recipe.is_writable:
                return self._check_array(operands[0], given[0], WRITEABLE)
            case recipe.has_length:
                return self.emit("length", operands[:1], given[1])
            case recipe.are_apart if all(map(is_ordinary, given)):
                return self.emit("apart", operands, given[0].nbytes, given[1].nbytes)
            case recipe.copy_into if is_ordinary(given[0]):
                return self.emit("copy", operands, given[0].nbytes)
            case recipe.snapshot if is_ordinary(given[0]):
                copy = self._new_array(given[0])
                self.emit("copy", [copy, *operands], given[0].nbytes)
                return copy
            case recipe.copy_changes if is_ordinary(given[0]):
                return self.emit("changes", operands, given[0].size, given[0].itemsize)
            case recipe.as_scalar:
                return self.emit("scalar", operands, self.numpy.scalar)
        if step.action in _HANDLERS:
            return self.emit(_HANDLERS[step.action], operands)
        result = self.emit("call", [self.constant(step.action), *operands])
        return self.emit("true", [result]) if step.role == "check" else result

    def _check_array(self, register: _Register, like: Any, flags: int) -> _Register:
        ndarray, dtype, *shape = self._describe(like)
        bits = (C_CONTIGUOUS | ALIGNED | flags, layout_of(like) | flags)
        equivalent = self.numpy.equivalent_types
        return self.emit("array", [register], ndarray, dtype, equivalent, *bits, *shape)

    def _passed(self, place: int, dtype: np.dtype[Any]) -> _Register:
        value, register = self.values[place], self.registers[place]
        if type(value) is not np.ndarray or is_ordinary(value):
            return register
        copy, *options = map(self.constant, (np.ndarray.astype, dtype, "C"))
        return self.emit("call", [copy, register, *options])

    def _describe(self, like: Any) -> list[int]:
        self.kept.append(like.dtype)
        return [id(np.ndarray), id(like.dtype), like.ndim, self._address(like.shape)]

    def _address(self, words: Sequence[int]) -> int:
        self.kept.append(table := array.array("q", words))
        return table.buffer_info()[0]

    def _new_array(self, like: Any) -> _Register:
        ndarray, dtype, *shape = self._describe(like)
        data = (ndarray, dtype, self.numpy.new_array, *shape)
        if like.nbytes < LEAST_RECYCLED_BYTES:
            return self.emit("empty", [], *data)
        allocator = self.constant(self.numpy.allocator)
        return self.emit("recycled", [allocator], *data, self.numpy.set_allocator)

    def run(self, inputs: Sequence[int], targets: Sequence[int]) -> bool:
        signature, given, out = self.kernel.signature, iter(inputs), iter(targets)
        descriptors = (abi.BufferDescriptor * len(signature.params))()
        tags, operands, receipts = [], [], []
        for number, spec in enumerate(signature.params):
            if signature.is_provided[number]:
                value, dtype = (receipt := receipt_for(spec)), receipt.dtype
                operand = self._new_array(receipt)
                receipts.append((len(self.registers), operand, self.emit("owner", [operand])))
            elif signature.is_output[number]:
                value, dtype = self.values[len(self.registers)], spec.dtype
                operand = self.registers[next(out)] if targets else self._new_array(value)
            else:
                value, dtype = self.values[place := next(given)], spec.dtype
                operand = self._passed(place, dtype)
            self.registers += [operand] * signature.is_output[number]
            operands.append(operand)
            tags.append(_tag(value, dtype))
            shape = ctypes.cast(self._address(np.shape(value)), ctypes.POINTER(ctypes.c_int64))
            descriptors[number].shape, descriptors[number].rank = shape, np.ndim(value)
            descriptors[number].dtype = abi.dtype_code(dtype)
        if not all(tags) or (targets and receipts):
            return False
        self.kept.append(descriptors)
        data = (self.kernel.with_frame, self._address(tags), ctypes.addressof(descriptors))
        self.committed = len(self.steps)
        self.emit("run", operands, *data)
        for place, *parts in receipts:
            ndarray, own, rank, _ = self._describe(self.values[place])
            adoption = (ndarray, own, self.numpy.new_array, rank, self.numpy.set_base)
            self.registers[place] = self.emit("adopt", parts, *adoption)
        return True

    def constant(self, value: object) -> _Register:
        self.constants.append(value)
        return "constant", len(self.constants) - 1

    def emit(self, handler: str, operands: Sequence[_Register], *data: int) -> _Register:
        self.steps.append((handler, operands, data))
        return "step", len(self.steps) - 1

    def finish(self, result: int) -> Route:
        answer = self.registers[result]
        used = {answer, *(register for _, operands, _ in self.steps for register in operands)}
        order = [("given", recipe.ARGS), ("given", recipe.KEYWORDS)]
        order += sorted(register for register in used if register[0] == "constant")
        constants = [self.constants[number] for _, number in order[2:]]
        order += [("step", number) for number in range(len(self.steps))]
        numbers = {register: number for number, register in enumerate(order)}
        words = [len(constants), len(self.steps), self.committed, numbers[answer], id(Exception)]
        words += map(id, constants)
        for handler, operands, data in self.steps:
            rest = [len(operands), *map(numbers.__getitem__, operands), *data]
            words += [self.kernel.support.route_steps[handler], 2 + len(rest), *rest]
        route = Route(array.array("Q", words).tobytes())
        route.kept = (constants, self.kept)
        return route


def _tag(value: Any, dtype: np.dtype[Any]) -> int:
    """How native code can pass it, or 0. A Python int goes only where no value is out of range."""
    if type(value) is np.ndarray:
        return abi.TAG_BUFFER
    if dtype.kind == "f":
        return abi.TAG_FLOAT
    fits = isinstance(value, bool | np.integer) or (type(value) is int and dtype == np.int64)
    return abi.TAG_INTEGER if fits else 0
