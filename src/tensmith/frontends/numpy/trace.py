"""The state of one run of a user's function: the graph so far, and what it takes for granted."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith import abi, ir, recipe
from tensmith.dtypes import BOOL, INT64, as_dtype
from tensmith.errors import ArgumentError, Error, UnsupportedError
from tensmith.graph import GraphBuilder, TensorType
from tensmith.graph.decompose.reductions import reduce
from tensmith.graph.types import Shape, shape_of
from tensmith.ir.location import Location, calling_line
from tensmith.loops.build import equal, less
from tensmith.loops.expr import FALSE, TRUE, ZERO, Const, Dim, Expr
from tensmith.loops.polynomial import as_index
from tensmith.loops.sizes import portable_size
from tensmith.te.reduction import MAX

Dispatch = Callable[["Trace", Any, Sequence[Any], Mapping[str, Any]], Any]


class Trace:
    """A size is *hosted* if Python can work it out before the kernel runs.

    Whatever is decided about a hosted size becomes a check, so the graph holds no case for it.
    """

    def __init__(self, recorder: recipe.Recorder, dispatch: Dispatch) -> None:
        self.b = GraphBuilder({})
        self.host = recorder
        self.input_places: list[int] = []
        # The function's own block, then each loop or branch that is being traced inside it.
        self.blocks = [self.b.block]
        # For each of those loops and branches: the outer storage that it wrote, and what that held.
        self.journals: list[dict[Any, Any]] = []
        self.has_ended = self.has_written = False
        self.has_asked_layout = False
        # The positions that masks have been turned into, each with its mask.
        self.masks: dict[ir.Value, ir.Value] = {}
        # Kept so that an `except` in the user's code cannot turn it into a different result.
        self.refusal: Error | None = None
        # Those of libraries' modules and functions.
        self.stand_ins: dict[object, Any] = {}
        # Code that uses `is` needs real bools, not Numbers.
        self.compares_identities = self.has_open_bool = False
        # The user's code that runs with its real globals, by `id`; and why it must not, if so.
        self.held_code: dict[int, str | None] = {}
        # The traced bool scalars that something still holds, by `id`.
        self.bools: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        # Where the user's code took the text of a traced value, unless it has printed since.
        self.placeholder_at: Location | None = None
        # Each gives the name of what the user's code has changed outside itself, or None.
        self.watchers: list[Callable[[], str | None]] = []
        self._dispatch = dispatch
        self._dim_places: dict[Expr, int] = {}
        self._axis_dims: set[Expr] = set()
        self._needed_dims: dict[Expr, None] = {}
        self._scalar_inputs: dict[tuple[int, np.dtype[Any]], ir.Value] = {}
        self._constants: dict[object, NDArray[Any]] = {}

    def call(self, function: Any, /, *args: Any, **keywords: Any) -> Any:
        """Does what a NumPy function does, on traced values."""
        return self._dispatch(self, function, args, keywords)

    def unsupported(self, problem: str) -> UnsupportedError:
        error = UnsupportedError(f"{calling_line()}: {problem}")
        self.refusal = self.refusal or error
        return error

    def changed_outside(self) -> str | None:
        return next(filter(None, map(operator.call, self.watchers)), None)

    def invalid(self, problem: str) -> ArgumentError:
        """For what NumPy refuses too."""
        return ArgumentError(f"{calling_line()}: {problem}")

    def refuse_any(self, is_wrong: ir.Value, problem: str) -> None:
        """Ends a call in which any element of a bool tensor holds."""
        found = reduce(self.b, MAX, is_wrong, range(len(shape_of(is_wrong))))
        self.b.require(equal(self.b.read_size(self.b.cast(found, INT64)), 0), problem)

    def add_input(self, name: str, place: int, shape: Shape, dtype: np.dtype[Any]) -> ir.Value:
        block = self.blocks[0]
        value = ir.Value(TensorType(shape, as_dtype(dtype)), block)
        block.arguments += (value,)
        inputs = self.b.inputs
        inputs[f"{name}#{len(inputs)}" if name in inputs else name] = value
        self.input_places.append(place)
        return value

    def scalar_input(self, place: int, dtype: np.dtype[Any]) -> ir.Value:
        if (place, dtype) not in self._scalar_inputs:
            self.host.check(recipe.has_type, place, type(self.host.values[place]))
            self._scalar_inputs[place, dtype] = self.add_input("number", place, (), dtype)
        return self._scalar_inputs[place, dtype]

    def constant(self, array: NDArray[Any]) -> ir.Value:
        """A snapshot. One that holds a single number, as `np.zeros` does, takes no memory."""
        bits = np.ascontiguousarray(array).reshape(-1).view(f"u{as_dtype(array.dtype).bytes}")
        if bits.size and bits.min() == bits.max():
            fill = self.b.constant(np.array(array.flat[0]))
            return self.b.broadcast(fill, array.shape)
        data = bits.tobytes()
        snapshot = np.frombuffer(data, array.dtype).reshape(array.shape)
        key = (data, array.dtype, array.shape)
        return self.b.constant(self._constants.setdefault(key, snapshot))

    def dim(self, name: str, place: int, *, is_axis: bool = False) -> Expr:
        """A size for the number at `place`. Numbers that are given one name must stay equal."""
        dim = Dim(name)
        if is_axis:
            self._axis_dims.add(dim)
        if self._dim_places.setdefault(dim, place) != place:
            self.host.relate(operator.eq, place, self._dim_places[dim])
        return dim

    def is_hosted(self, expr: Expr) -> bool:
        return all(variable in self._dim_places for variable in expr.variables)

    def is_made_of_shapes(self, expr: Expr | None) -> bool:
        return expr is not None and self._axis_dims >= expr.variables

    def place_of(self, expr: Expr) -> int:
        """Where the recipe has the value of a hosted size, or of a condition on such sizes."""
        if isinstance(expr, Const):
            return self.host.constant(expr.value)
        if expr in self._dim_places:
            return self._dim_places[expr]
        dims = sorted(expr.variables, key=lambda dim: dim.name)
        evaluate = partial(_evaluate, portable_size(expr), [dim.name for dim in dims])
        return self.host.compute(evaluate, *(self._dim_places[dim] for dim in dims))

    def decide(self, condition: Expr) -> bool:
        """For a condition on sizes from data, the answer is no unless it can be proved."""
        assert condition.dtype is BOOL
        if condition in (TRUE, FALSE) or not self.is_hosted(condition):
            return condition is TRUE
        return bool(self.host.pin(self.place_of(condition)))

    def fixed(self, size: Expr, purpose: str) -> int:
        if isinstance(size, Const):
            return int(size.value)
        if not self.is_hosted(size):
            raise self.unsupported(
                f"{purpose} needs a size that is known before the call, but this one depends on "
                "data; use np.where in place of a mask, to keep the shape"
            )
        return int(self.host.pin(self.place_of(size)))

    def use(self, index: Expr) -> Expr:
        """Lets the graph mention an index that the user's code worked out."""
        for dim in sorted(index.variables, key=lambda dim: dim.name):
            if dim in self._dim_places:
                self._needed_dims[dim] = None
                if self.host.step_at(self._dim_places[dim]).action is not recipe.size_along:
                    self.host.check(recipe.is_size, self._dim_places[dim])
        return index

    def settle(self, size: Expr) -> Expr:
        """A hosted size is either a constant or at least 2, since 0 and 1 have their own rules."""
        if not self.is_hosted(size):
            return self.b.as_size(size)
        if self.decide(less(size, 2)):
            return as_index(self.fixed(size, "an axis"))
        return self.use(size)

    def pass_remaining_sizes(self) -> None:
        """A size that no input has travels as the length of an array with no elements."""
        given = {size for value in self.b.inputs.values() for size in shape_of(value)}
        for dim in self._needed_dims:
            if dim not in given:
                place = self.host.compute(_carrier, self._dim_places[dim])
                self.add_input(str(dim), place, (dim, ZERO), BOOL.numpy)


def _evaluate(size: abi.Size, names: Sequence[str], *values: int) -> int:
    return abi.evaluate_size(size, dict(zip(names, values, strict=True)))


def _carrier(size: int) -> NDArray[np.bool_]:
    return np.empty((size, 0), bool)
