"""A module that keeps some of its outputs, and feeds them to its next call."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensmith.abi import (
    ENTRY,
    Signature,
    State,
    TensorSpec,
    evaluate_size,
    is_storable,
    names_in,
    too_large,
    with_sources,
)
from tensmith.concurrency import Lock, process_lock
from tensmith.errors import ArgumentError, SizeError, UnsupportedError
from tensmith.runtime.arguments import Array, as_input, match_names
from tensmith.runtime.function import Function, Kernel
from tensmith.runtime.memory import constant_pool
from tensmith.runtime.module import Module, Origin, as_tuple

_LEAST_ROOM = 64


@dataclass(frozen=True)
class _Held:
    """For each of a state's names, its value is the corner of a buffer that has this shape."""

    buffers: Sequence[Array]
    shape: tuple[int, ...]

    @property
    def values(self) -> list[Array]:
        corner: Any = (..., *map(slice, self.shape))
        return [buffer[corner] for buffer in self.buffers]


class Stateful(Module):
    """The state's inputs and outputs are left out of its own. Calls take turns."""

    def __init__(
        self,
        signature: Signature,
        kernel: Kernel,
        states: Sequence[State],
        origin: Origin,
        threads: int | None,
    ) -> None:
        # The code writes to a buffer that grows, but here it is passed in like an input.
        kept = [state.axis is None for state in states for _ in state.names]
        roles = [*signature.is_output[: -len(kept)], *kept]
        function = Function(replace(signature, is_output=tuple(roles)), kernel)
        super().__init__([function], signature.name, origin, threads)
        # Module's short cut to its entry would go round the state.
        del self.__call__
        self._signature, self._states = signature, states
        self._inputs = function.inputs[: signature.is_output.index(True) - len(states)]
        self._outputs = function.outputs[: len(function.outputs) - sum(kept)]
        self._held: dict[str, _Held] = {}
        self._room = _LEAST_ROOM
        self._turn = process_lock()
        # The lock under which a call is running. In the child of a fork, it is another's.
        self._calling: Lock | None = None

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        """A call that fails leaves the state as it was."""
        values, out = match_names(self._signature.name, self._inputs, args, named)
        if out is not None:
            raise ArgumentError("a module with state does not take out=")
        arrays = list(map(as_input, values, self._inputs))
        pairs = zip(self._inputs, arrays, strict=True)
        sizes = {size: n for spec, x in pairs for size, n in _named_sizes(spec, x.shape).items()}
        with (turn := self._turn()):
            if self._calling is turn:
                raise UnsupportedError("a module with state cannot be called during its own call")
            try:
                self._calling, before = turn, self._held
                results, following = self._step(arrays, sizes, before)
                # Unless a signal's handler has reset it meanwhile.
                if self._held is before:
                    self._held = following
            finally:
                self._calling = None
        return results[0] if len(self._outputs) == 1 else results

    def _step(
        self, arrays: list[Array], sizes: Mapping[str, int], before: Mapping[str, _Held]
    ) -> tuple[tuple[Array, ...], dict[str, _Held]]:
        """The outputs, and the next state. No value of the one `before` is changed."""
        following, buffers = {}, list[Array]()
        for state in self._states:
            held = self._current(state, before.get(state.spec.name), sizes)
            if state.axis is None:
                arrays += held.buffers
                continue
            grown = following[state.spec.name] = self._grown(state, held, sizes)
            arrays.append(
                np.empty((*held.shape, grown.buffers[0].shape[state.axis], 0), state.spec.dtype)
            )
            buffers += grown.buffers
        results = as_tuple(self[ENTRY](*arrays, *buffers))
        names = (state.spec.name for state in self._states if state.axis is None)
        for name, array in zip(names, results[len(self._outputs) :], strict=True):
            following[name] = _Held([array], array.shape)
        return results[: len(self._outputs)], following

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        return self._inputs

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return self._outputs

    @property
    def state(self) -> dict[str, Array]:
        """Copies, by the names of the inputs. It is empty until the first call."""
        with self._turn():
            return {
                name: value.copy()
                for state in self._states
                if (held := self._held.get(state.spec.name))
                for name, value in zip(state.names, held.values, strict=True)
            }

    @property
    def in_place(self) -> list[str]:
        """The names of the state that is appended to where it lies."""
        return [name for state in self._states if state.axis is not None for name in state.names]

    def reset(self, state: Mapping[str, Any] | None = None, *, room: int | None = None) -> None:
        """Starts again, from copies of `state`; what that leaves out starts as it first did.

        What grows gets `room` for so many entries, and doubles it whenever it runs out.
        """
        specs = {name: replace(x.spec, name=name) for x in self._states for name in x.names}
        if unknown := [name for name in state or () if name not in specs]:
            raise ArgumentError(f"{unknown[0]!r} is not state; the module keeps {list(specs)}")
        if room is not None and not (isinstance(room, int | np.integer) and room > 0):
            raise ArgumentError(f"room must be a positive whole number, got {room!r}")
        arrays = {
            name: as_input(value, specs[name]).copy() for name, value in (state or {}).items()
        }
        held = {}
        for each in self._states:
            if given := [arrays[name] for name in each.names if name in arrays]:
                self._check_shape(each.spec, given[0].shape, {})
                if [x.shape for x in given] != [given[0].shape] * len(each.names):
                    raise ArgumentError(f"give all or none of {list(each.names)}, in one shape")
                held[each.spec.name] = _Held(given, given[0].shape)
        with self._turn():
            self._held = held
            self._room = self._room if room is None else operator.index(room)

    def fork(self) -> Stateful:
        """A module that shares this one's code, weights and threads, with a copy of its state."""
        kernel, threads = self[ENTRY].kernel, self._chosen_threads
        other = Stateful(self._signature, kernel, self._states, self.origin, threads)
        other.reset(self.state, room=self._room)
        return other

    def graph(self) -> Any:
        raise UnsupportedError("a module with state cannot be made part of another program")

    def __reduce__(self) -> tuple[Any, ...]:
        return *super().__reduce__(), (self.state, self._room)

    def __setstate__(self, pickled: tuple[Mapping[str, Array], int]) -> None:
        self.reset(pickled[0], room=pickled[1])

    def _current(self, state: State, held: _Held | None, sizes: Mapping[str, int]) -> _Held:
        if held is None and state.start is not None:
            held = _Held([state.start.copy()], state.start.shape)
        if held:
            self._check_shape(state.spec, held.shape, sizes)
            return held
        unknown = dict.fromkeys(_named_sizes(state.spec, state.spec.shape), 0)
        shape = tuple(evaluate_size(size, {**unknown, **sizes}) for size in state.spec.shape)
        if not is_storable(shape):
            raise SizeError(too_large(state.spec.name, shape))
        return _Held([np.zeros(shape, state.spec.dtype) for _ in state.names], shape)

    def _check_shape(
        self, spec: TensorSpec, shape: tuple[int, ...], sizes: Mapping[str, int]
    ) -> None:
        wanted = [sizes.get(size, size) if isinstance(size, str) else size for size in spec.shape]
        if len(shape) != len(wanted) or any(
            isinstance(size, int) and size != n for size, n in zip(wanted, shape, strict=True)
        ):
            needed = ", ".join(map(str, wanted))
            problem = f"the state {spec.name} must have shape ({needed}), but has {shape}"
            problem = with_sources(problem, sizes.keys() & names_in(spec.shape), self._inputs)
            raise ArgumentError(f"{problem}; reset() starts it again")

    def _grown(self, state: State, held: _Held, sizes: Mapping[str, int]) -> _Held:
        """As it will be after the call, in other memory if its own is too small."""
        assert state.axis is not None
        assert state.grown is not None
        length = evaluate_size(state.grown, {**sizes, **_named_sizes(state.spec, held.shape)})
        shape, buffers, dtype = list(held.shape), held.buffers, state.spec.dtype
        if length > buffers[0].shape[state.axis]:
            shape[state.axis] = self._room if length <= self._room else 2 * length
            size = math.prod(shape) * dtype.itemsize
            buffers = [np.ndarray(shape, dtype, constant_pool(size)) for _ in state.names]
            for new, old in zip(_Held(buffers, held.shape).values, held.values, strict=True):
                new[...] = old
        shape[state.axis] = length
        return _Held(buffers, tuple(shape))


def _named_sizes(spec: TensorSpec, shape: Sequence[Any]) -> dict[str, Any]:
    return {size: n for size, n in zip(spec.shape, shape, strict=False) if isinstance(size, str)}
