"""Calls a function for a GPU with tensors that are there already."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from tensmith.abi import TensorSpec
from tensmith.errors import ArgumentError
from tensmith.gpus import gpu_of
from tensmith.runtime.arguments import Array, as_input, match_names
from tensmith.runtime.cuda.device import open_device
from tensmith.runtime.cuda.dlpack import SAME_STREAM, borrow
from tensmith.runtime.cuda.kernel import Argument, GpuKernel, Shape, Span
from tensmith.runtime.cuda.libraries import Library, library_of
from tensmith.runtime.function import Caller


class GpuCaller(Caller):
    """The first of PyTorch and CuPy that has a tensor there gives the stream and the results."""

    kernel: GpuKernel

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        given, out = match_names(self.name, self.inputs, args, dict(named))
        targets = () if out is None else tuple(out) if isinstance(out, tuple | list) else (out,)
        there = [(x, gpu) for x in (*given, *targets) if (gpu := gpu_of(x)) is not None]
        if not there:
            return super().__call__(*args, **named)
        if len(ordinals := sorted({gpu for _, gpu in there})) > 1:
            raise ArgumentError(f"{self.name}: its tensors are on several GPUs, {ordinals}")
        if out is not None and len(targets) != len(self.outputs):
            raise ArgumentError(
                f"out: {self.name} has {len(self.outputs)} outputs, got {len(targets)}"
            )
        libraries = {x.kind: x for x in (library_of(tensor) for tensor, _ in there)}
        library = min(libraries.values(), key=lambda x: not x.kind)
        # Another library knows nothing of this stream, and would read or reuse its memory too soon.
        waits = len(libraries) > 1 or not library.kind
        with ExitStack() as stack:
            for each in libraries.values():
                stack.enter_context(each.on(ordinals[0]))
            results = self._call_on(ordinals[0], library, given, targets, waits=waits)
        return results[0] if len(results) == 1 else tuple(results)

    def _call_on(
        self,
        ordinal: int,
        library: Library,
        given: Sequence[Any],
        targets: Sequence[Any],
        *,
        waits: bool,
    ) -> list[Any]:
        stream = library.stream()

        def take(value: Any, spec: TensorSpec, name: str) -> tuple[Argument, Shape]:
            is_own = isinstance(value, library.kind)
            return _take(value, SAME_STREAM if is_own else stream, spec, name)

        def take_input(value: Any, spec: TensorSpec) -> tuple[Argument, Shape]:
            if gpu_of(value) is not None:
                return take(library_of(value).dense(value), spec, spec.name)
            array = as_input(value, spec)
            return array, array.shape

        results: list[Any] = list(targets) or [None] * len(self.outputs)

        def take_output(number: int, shape: Shape) -> Argument:
            spec = self.outputs[number]
            if not targets:
                results[number] = library.empty(shape, spec.dtype)
                if isinstance(array := results[number], np.ndarray):
                    return array
            elif gpu_of(results[number]) is None:
                raise ArgumentError(f"out for {spec.name}: it must be on the GPU, as others are")
            span, found = take(results[number], spec, f"out for {spec.name}")
            self.check_out(spec, found, shape, plan)
            return span

        inputs = list(map(take_input, given, self.inputs))
        plan = self.plan_for(tuple(shape for _, shape in inputs))
        arguments = [argument for argument, _ in inputs]
        for number, (_, shape, dtype) in enumerate(plan.outputs):
            is_later = self._is_provided[number]
            arguments.append(np.empty(0, dtype) if is_later else take_output(number, shape))
        self.kernel.run_on(
            ordinal,
            stream,
            [arguments[place] for place in self._places],
            plan.sizes,
            lambda param, shape: take_output(self._places[param] - len(inputs), shape),
            waits=waits,
        )
        return results


class OnGpu:
    """An input on a GPU, with as much of an array's interface as choosing a model's variant needs.

    Its elements come to the host only if they are asked for.
    """

    def __init__(self, tensor: Any, ordinal: int, spec: TensorSpec) -> None:
        self._library, self._ordinal, self._spec = library_of(tensor), ordinal, spec
        with self._library.on(ordinal):
            self.tensor = self._library.dense(tensor)
            _, self.shape = _take(self.tensor, SAME_STREAM, spec, spec.name)
        self.size = math.prod(self.shape)

    def copy(self) -> Array:
        array, device = np.empty(self.shape, self._spec.dtype), open_device(self._ordinal)
        with self._library.on(self._ordinal), device:
            device.refuse_capture(self._library.stream())
            span, _ = _take(self.tensor, 0, self._spec, self._spec.name)
            device.download(array, span.address, 0)
        return array

    def tobytes(self) -> bytes:
        return self.copy().tobytes()


def _take(value: Any, stream: int, spec: TensorSpec, name: str) -> tuple[Span, Shape]:
    tensor = borrow(value, stream, name)
    if tensor.dtype != spec.dtype.name:
        raise ArgumentError(f"{name}: expected dtype {spec.dtype}, got {tensor.dtype}")
    if not tensor.is_dense:
        raise ArgumentError(f"{name}: on a GPU it must be contiguous")
    return tensor.span, tensor.shape
