"""ONNX Runtime's wrappers for arrays, and for the arrays that are bound to a session."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tensmith.errors import ArgumentError, UnsupportedError


def type_name(dtype: np.dtype[Any]) -> str:
    return f"tensor({ {'float32': 'float', 'float64': 'double'}.get(dtype.name, dtype.name) })"


class OrtValue:
    """It shares its memory with the array that it is made from."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: NDArray[Any], device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        _check_device(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: DTypeLike,
        device_type: str = "cpu",
        device_id: int = 0,
    ) -> OrtValue:
        return cls.ortvalue_from_numpy(np.zeros(shape, element_type), device_type)

    def numpy(self) -> NDArray[Any]:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return type_name(self._array.dtype)

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return True

    def update_inplace(self, np_arr: NDArray[Any]) -> None:
        self._array[...] = np_arr


@dataclass
class IOBinding:
    """`outputs` has None for one that the session is to allocate."""

    inputs: dict[str, OrtValue] = field(default_factory=dict)
    outputs: dict[str, OrtValue | None] = field(default_factory=dict)
    results: list[OrtValue] | None = None

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self.inputs[name] = OrtValue(arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        _check_device(device_type)
        self.inputs[name] = _at_address(buffer_ptr, shape, element_type)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self.outputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _check_device(device_type)
        if buffer_ptr is None:
            self.outputs[name] = None
        elif element_type is None or shape is None:
            raise ArgumentError(f"{name}: buffer_ptr needs an element_type and a shape")
        else:
            self.outputs[name] = _at_address(buffer_ptr, shape, element_type)

    def get_outputs(self) -> list[OrtValue]:
        if self.results is None:
            raise ArgumentError("the binding has no outputs until run_with_iobinding is called")
        return self.results

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [value.numpy().copy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self.inputs.clear()

    def clear_binding_outputs(self) -> None:
        self.outputs.clear()
        self.results = None

    def synchronize_inputs(self) -> None:
        """The host's memory is always up to date."""

    synchronize_outputs = synchronize_inputs


def _at_address(address: int, shape: Sequence[int], element_type: DTypeLike) -> OrtValue:
    dtype = np.dtype(element_type)
    memory = (ctypes.c_byte * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return OrtValue(np.ndarray(shape, dtype, memoryview(memory)))


def _check_device(device_type: str) -> None:
    if device_type != "cpu":
        raise UnsupportedError(f"the device {device_type!r} is not supported; use 'cpu'")
