"""Calls a compiled region on PyTorch's own memory, and on its threads."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import sympy
import torch
from torch.fx import Node

from tensmith import abi
from tensmith.concurrency import is_forked
from tensmith.driver.loading import support_library
from tensmith.errors import ArgumentError
from tensmith.frontends.torch.call import example_of, name_of
from tensmith.frontends.torch.importer import Translation, input_layout, output_layout
from tensmith.frontends.torch.layout import Layout
from tensmith.frontends.torch.sizes import evaluator, formula_of
from tensmith.runtime.addresses import AddressCall
from tensmith.runtime.cuda.addresses import DeviceCall
from tensmith.runtime.cuda.kernel import GpuKernel
from tensmith.runtime.module import Module

_MOST_PLANS = 256

Sizes = tuple[int, ...]
# A tensor's shape, strides and type.
Form = tuple[Sizes, Sizes, torch.dtype]


@cache
def openmp_team() -> abi.Team | None:
    """From the OpenMP runtime that PyTorch is linked with. Intel's and LLVM's have these names."""
    library = ctypes.CDLL(torch._C.__file__)
    functions = [getattr(library, name, 0) for name in ("GOMP_parallel", "omp_get_thread_num")]
    addresses = [ctypes.cast(function, ctypes.c_void_p) for function in functions]
    return abi.Team(*addresses) if all(addresses) else None


class _Slot:
    """An input or an output. Its `placement` is the storage offset and strides of eager mode."""

    def __init__(self, node: Node, layout: Layout) -> None:
        example = example_of(node)
        self.origin, self.layout, self.dtype = name_of(node), layout, example.dtype
        self.device = example.device
        self.shape = _formulas(example.shape)
        self.placement = _formulas((example.storage_offset(), *example.stride()))

    def form(self, values: dict[Any, int]) -> Form:
        shape = tuple(values.get(size, size) for size in self.shape)
        return shape, self.layout.strides(shape), self.dtype

    def conforming(self, tensor: torch.Tensor, form: Form) -> torch.Tensor:
        """Dynamo checks the graph's inputs, but not gradients or what a custom operator gives."""
        if tensor.is_neg() or tensor._is_zerotensor():
            tensor = tensor.new_empty(tensor.shape).copy_(tensor)
        if (tensor.shape, tensor.stride(), tensor.dtype) == form and tensor.device == self.device:
            return tensor
        if (tensor.shape, tensor.dtype) != form[::2] or tensor.device != self.device:
            raise ArgumentError(
                f"{self.origin} gave {tensor.dtype}{list(tensor.shape)} on {tensor.device}, but "
                f"its fake implementation promised {form[2]}{list(form[0])} on {self.device}"
            )
        return self.layout.stored(tensor)


@dataclass(frozen=True)
class _Plan:
    """What follows from the sizes. `placements` are for outputs that we cannot write in place."""

    call: AddressCall | DeviceCall
    inputs: list[Form]
    outputs: list[Form]
    placements: dict[int, Sizes]


class TensorFunction:
    """Takes the values of `symbols` and tensors for `inputs`, and makes tensors for `outputs`."""

    def __init__(
        self,
        module: Module,
        translation: Translation,
        symbols: Sequence[sympy.Symbol],
        inputs: Sequence[Node],
        outputs: Sequence[Node],
        device: torch.device,
    ) -> None:
        self._device = device
        self._module, self._dims = module, translation.sizes
        self._inputs = [_Slot(node, input_layout(node)) for node in inputs]
        self._outputs = [_Slot(node, output_layout(node)) for node in outputs]
        self._scalars = evaluator(translation.scalars, symbols)
        self._scalar_count, self._empties = len(translation.scalars), [0] * len(self._dims)
        sizes = [size for slot in self._inputs + self._outputs for size in slot.shape]
        sizes += [number for slot in self._outputs for number in slot.placement]
        symbolic = {size for size in (*sizes, *self._dims) if not isinstance(size, int)}
        self._formulas = [size for size in symbolic if size.free_symbols <= {*symbols}]
        self._evaluate = evaluator(self._formulas, symbols)
        self._plans: dict[tuple[int, Sizes], _Plan] = {}

    def __call__(self, numbers: Sequence[Any], tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        key = threading.get_ident(), self._evaluate(*numbers)
        plan = self._plans.get(key) or self._make_plan(key)
        tensors = [
            slot.conforming(x, form)
            for x, form, slot in zip(tensors, plan.inputs, self._inputs, strict=True)
        ]
        results = [
            torch.empty_strided(shape, strides, dtype=dtype, device=self._device)
            for shape, strides, dtype in plan.outputs
        ]
        threads = min(torch.get_num_threads(), abi.MAX_THREADS)
        if self._module.threads != threads:
            self._module.threads = threads
        addresses = [*map(_address, tensors), *self._empties, *map(_address, results)]
        if isinstance(plan.call, AddressCall):
            # In the child of a fork, OpenMP would wait for threads that are gone.
            plan.call(addresses, self._scalars(*numbers), None if is_forked() else openmp_team())
        else:
            stream = torch.cuda.current_stream(self._device).cuda_stream
            plan.call(addresses, self._scalars(*numbers), self._device.index or 0, stream)
        for number, placement in plan.placements.items():
            results[number] = _placed(results[number], *placement)
        return results

    def _make_plan(self, key: tuple[int, Sizes]) -> _Plan:
        values = dict(zip(self._formulas, key[1], strict=True))
        inputs, outputs = (
            [x.form(values) for x in slots] for slots in (self._inputs, self._outputs)
        )

        def stored(slots: Sequence[_Slot], forms: Sequence[Form]) -> list[list[int]]:
            return [x.layout.stored_shape(form[0], 1) for x, form in zip(slots, forms, strict=True)]

        shapes = [
            *stored(self._inputs, inputs),
            *[None] * self._scalar_count,
            *([values[dim], 0] for dim in self._dims),
            *stored(self._outputs, outputs),
        ]
        placements = {}
        for number, (slot, (shape, strides, _)) in enumerate(
            zip(self._outputs, outputs, strict=True)
        ):
            wanted = tuple(values.get(n, n) for n in slot.placement)
            is_known = all(isinstance(n, int) for n in wanted)
            if is_known and wanted != (0, *strides) and not _overlaps(shape, wanted[1:]):
                placements[number] = wanted
        if len(self._plans) >= _MOST_PLANS:
            self._plans = {}
        call = (
            DeviceCall(self._module, shapes)
            if isinstance(self._module[abi.ENTRY].kernel, GpuKernel)
            else AddressCall(self._module, shapes, support_library())
        )
        plan = self._plans[key] = _Plan(call, inputs, outputs, placements)
        return plan


# Unlike `data_ptr`, it leaves a copy-on-write mark as it is. Our results never have one.
_address = torch.Tensor.const_data_ptr


def _formulas(numbers: Iterable[Any]) -> list[Any]:
    """Plain integers where they are fixed."""
    formulas = (n if isinstance(n, int) else formula_of(n) for n in numbers)
    return [int(n) if isinstance(n, sympy.Integer) else n for n in formulas]


def _overlaps(shape: Sizes, strides: Sizes) -> bool:
    reach = 0
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += stride * max(size - 1, 0)
    return False


def _placed(dense: torch.Tensor, offset: int, *strides: int) -> torch.Tensor:
    """Mostly only the strides of axes of size 1 differ, and then nothing is copied."""
    axes = list(zip(dense.shape, dense.stride(), strides, strict=True))
    if not dense.numel() or (not offset and all(size == 1 or a == b for size, a, b in axes)):
        return dense.as_strided_(dense.shape, strides)
    room = dense.new_zeros(offset + 1 + sum((size - 1) * stride for size, _, stride in axes))
    return room.as_strided_(dense.shape, strides, offset).copy_(dense)
