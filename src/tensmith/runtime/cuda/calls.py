"""Calls a function for a GPU with tensors that are there already."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensmith.abi import TensorSpec
from tensmith.errors import ArgumentError
from tensmith.runtime.cuda.dlpack import SAME_STREAM, borrow, gpu_of
from tensmith.runtime.cuda.kernel import Argument, GpuKernel, Shape
from tensmith.runtime.cuda.libraries import Library, library_of
from tensmith.runtime.function import Caller, as_input, match_names


class GpuCaller(Caller):
    """Results are tensors of the library that the first tensor on the GPU belongs to."""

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
        library = library_of(there[0][0])
        with library.on(ordinals[0]):
            results = self._call_on(ordinals[0], library, given, targets)
        return results[0] if len(results) == 1 else tuple(results)

    def _call_on(
        self, ordinal: int, library: Library, given: Sequence[Any], targets: Sequence[Any]
    ) -> list[Any]:
        stream = library.stream()

        def take(value: Any, spec: TensorSpec, name: str) -> tuple[Argument, Shape]:
            tensor = borrow(value, SAME_STREAM if isinstance(value, library.kind) else stream, name)
            if tensor.dtype != spec.dtype.name:
                raise ArgumentError(f"{name}: expected dtype {spec.dtype}, got {tensor.dtype}")
            if not tensor.is_dense:
                raise ArgumentError(f"{name}: on a GPU it must be contiguous")
            return tensor.span, tensor.shape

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
            if found != shape:
                raise ArgumentError(f"out for {spec.name}: expected shape {shape}, got {found}")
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
        )
        return results
