"""Calls a kernel with what users pass: it checks their shapes, and makes the results."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, cast

import numpy as np

from tensmith.abi import (
    Signature,
    TensorSpec,
    evaluate_size,
    is_storable,
    names_in,
    too_large,
    with_sizes,
    with_sources,
)
from tensmith.errors import ArgumentError, SizeError
from tensmith.runtime.arguments import Array, as_array, as_input, match_names
from tensmith.runtime.memory import LEAST_RECYCLED_BYTES
from tensmith.runtime.native import NativeKernel
from tensmith.runtime.plain_calls import form_of, is_plain, route_for
from tensmith.runtime.routes import Routes

Shape = tuple[int, ...]

_MOST_REMEMBERED_SHAPES = 1024


class Kernel(Protocol):
    """Runs on one array for each parameter: contiguous, aligned, of the right type and shape.

    It puts each output that it provides into the list, in place of what was there.
    """

    @property
    def address(self) -> int: ...
    def set_threads(self, count: int) -> None: ...
    def run(self, arrays: list[Array], sizes: Mapping[str, int]) -> None: ...


@dataclass(frozen=True, slots=True)
class _Plan:
    """What follows from the shapes of the inputs. For each output: how to make it, and as what."""

    sizes: dict[str, int]
    outputs: list[tuple[Callable[[Shape, np.dtype[Any]], Array], Shape, np.dtype[Any]]]


class Function:
    """One function of a module.

    A call takes the inputs by position or by name, and `out=` for the caller's own arrays.
    """

    # Python finds a built-in function here, and so runs no Python on the way to it.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., Any]

    def __init__(
        self, signature: Signature, kernel: Kernel, kind: type[Caller] | None = None
    ) -> None:
        caller = (kind or Caller)(signature, kernel)
        self.name, self.kernel = signature.name, kernel
        self.inputs, self.outputs = caller.inputs, caller.outputs
        native = caller.native
        self.__call__ = native.support.router(caller.routes.holder, caller) if native else caller


class Caller:
    """Takes every call that native code does not recognise."""

    def __init__(self, signature: Signature, kernel: Kernel) -> None:
        self.name = signature.name
        self.kernel = kernel
        # Routes go by the kernel's own signature, which a module with state departs from.
        is_native = isinstance(kernel, NativeKernel) and kernel.signature == signature
        self.native = cast(NativeKernel, kernel) if is_native else None
        self.routes = Routes()
        self._signature = signature
        roles = list(zip(signature.params, signature.is_output, strict=True))
        self.inputs = tuple(param for param, is_output in roles if not is_output)
        self.outputs = tuple(param for param, is_output in roles if is_output)
        self._names = [spec.name for spec in self.inputs]
        # Where each parameter stands among the inputs followed by the outputs.
        by_role = sorted(range(len(roles)), key=signature.is_output.__getitem__)
        self._is_provided = [signature.is_provided[place] for place in by_role[len(self.inputs) :]]
        self._by_role = by_role
        self._places = [by_role.index(position) for position in range(len(roles))]
        self._inputs_first = by_role == sorted(by_role)
        self._plans: dict[tuple[Shape, ...], _Plan] = {}

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        given, out = args, None
        if named or len(args) != len(self.inputs):
            given, out = match_names(self.name, self.inputs, args, dict(named))
        arrays = list(map(as_input, given, self.inputs))
        shapes = tuple([array.shape for array in arrays])
        plan = self.plan_for(shapes)
        if out is None:
            empty = [make(shape, dtype) for make, shape, dtype in plan.outputs]
            results = self._run(arrays, empty, plan)
        else:
            results = self._call_into(arrays, plan, out)
        native = self.native
        if native and native.can_be_routed and is_plain(given, () if out is None else results):
            key: Any = (shapes, tuple(map(form_of, given)), type(out), *named)
            self.routes.offer(
                args, key, partial(route_for, native, self._names, args, named, results)
            )
        return results[0] if len(results) == 1 else tuple(results)

    def plan_for(self, shapes: tuple[Shape, ...]) -> _Plan:
        return self._plans.get(shapes) or self._make_plan(shapes)

    def mismatch(self, problem: str, spec: TensorSpec, sizes: Mapping[str, int]) -> ArgumentError:
        """For an argument of the wrong shape. It names those that it does not agree with."""
        used = {name: size for name, size in sizes.items() if name in names_in(spec.shape)}
        return ArgumentError(with_sizes(with_sources(problem, used.keys(), self.inputs), used))

    def check_out(self, spec: TensorSpec, given: Shape, wanted: Shape, plan: _Plan) -> None:
        if given != wanted:
            problem = f"out for {spec.name}: expected shape {wanted}, got {given}"
            raise self.mismatch(problem, spec, plan.sizes)

    def _run(self, inputs: list[Array], results: list[Array], plan: _Plan) -> list[Array]:
        arrays = inputs + results
        ordered = arrays if self._inputs_first else [arrays[place] for place in self._places]
        self.kernel.run(ordered, plan.sizes)
        return [ordered[place] for place in self._by_role[len(inputs) :]]

    def _make_plan(self, shapes: tuple[Shape, ...]) -> _Plan:
        for spec, shape in zip(self.inputs, shapes, strict=True):
            if len(shape) != len(spec.shape):
                raise ArgumentError(f"{spec.name}: expected shape {_text(spec)}, got {shape}")
        sizes = {}
        for source in self._signature.sizes:
            given = shapes[self._places[source.param]][source.axis]
            sizes[source.name] = max((given - source.offset) // source.scale, 0)
        for spec, shape in zip(self.inputs, shapes, strict=True):
            if shape != _shape_of(spec, sizes):
                problem = f"{spec.name}: expected shape {_text(spec)}, got {shape}"
                raise self.mismatch(problem, spec, sizes)
        plan = _Plan(sizes, [])
        for spec, is_provided in zip(self.outputs, self._is_provided, strict=True):
            # The kernel says which requirement is broken if a size comes out negative.
            shape = () if is_provided else tuple(max(size, 0) for size in _shape_of(spec, sizes))
            if not is_storable(shape):
                raise SizeError(too_large(spec.name, shape))
            large = math.prod(shape) * spec.dtype.itemsize >= LEAST_RECYCLED_BYTES
            make = self.native.support.numpy.recycled_empty if large and self.native else np.empty
            plan.outputs.append((make, shape, spec.dtype))
        if len(self._plans) >= _MOST_REMEMBERED_SHAPES:
            self._plans = {}
        self._plans[shapes] = plan
        return plan

    def _call_into(self, inputs: list[Array], plan: _Plan, out: Any) -> list[Any]:
        given = tuple(out) if isinstance(out, tuple | list) else (out,)
        if len(given) != len(self.outputs):
            raise ArgumentError(
                f"out: {self.name} has {len(self.outputs)} outputs, got {len(given)}"
            )
        targets: list[Array] = []
        results = []
        for value, spec, (make, shape, dtype), is_provided in zip(
            given, self.outputs, plan.outputs, self._is_provided, strict=True
        ):
            target = as_array(value, f"out for {spec.name}", dtype)
            if not is_provided:
                self.check_out(spec, target.shape, shape, plan)
            if not target.flags.writeable or isinstance(value, np.generic):
                raise ArgumentError(f"out for {spec.name}: the array is read-only")
            overlaps = any(np.may_share_memory(target, other) for other in inputs + targets)
            usable = target.flags.carray and target.dtype == dtype and not overlaps
            targets.append(target)
            results.append(target if usable else make(shape, dtype))
        results = self._run(inputs, results, plan)
        for spec, target, result in zip(self.outputs, targets, results, strict=True):
            self.check_out(spec, target.shape, result.shape, plan)
        for target, result in zip(targets, results, strict=True):
            if result is not target:
                target[...] = result
        return list(given)


def _shape_of(spec: TensorSpec, sizes: Mapping[str, int]) -> Shape:
    return tuple(evaluate_size(size, sizes) for size in spec.shape)


def _text(spec: TensorSpec) -> str:
    return f"({', '.join(map(str, spec.shape))}{',' * (len(spec.shape) == 1)})"
