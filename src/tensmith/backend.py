"""ONNX's standard `onnx.backend` interface. Pass this module, or its class, where one is wanted."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from tensmith.driver.compile import compile
from tensmith.errors import ArgumentError, UnsupportedError
from tensmith.runtime.module import Module, as_tuple


class Prepared(base.BackendRep):
    def __init__(self, module: Module) -> None:
        self.module = module
        self._results = base.namedtupledict("Outputs", [spec.name for spec in module.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a list, a dict or one array. The results can be read by number or by name."""
        if isinstance(inputs, Mapping):
            results = self.module(**inputs)
        else:
            results = self.module(*(inputs if isinstance(inputs, list | tuple) else [inputs]))
        return self._results(*as_tuple(results))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            cls.prepare(model, device, **kwargs)
        except UnsupportedError:
            return False
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> Prepared:
        """The keywords are those of `ts.compile`."""
        if not cls.supports_device(device):
            raise UnsupportedError(f"the device {device!r} is not supported; use 'CPU'")
        # ONNX's test runner passes each case's tolerances on to the backend.
        options = {name: value for name, value in kwargs.items() if name not in ("rtol", "atol")}
        return Prepared(compile(model, **options))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """`opset_version` is that of the node's domain; by default, ONNX's newest."""
        names = [name for name in node.input if name]
        if not isinstance(inputs, Mapping):
            if len(inputs) != len(names):
                raise ArgumentError(f"the node takes {len(names)} inputs, got {len(inputs)}")
            inputs = dict(zip(names, inputs, strict=True))
        arrays = {name: np.asarray(value) for name, value in inputs.items()}
        declared = [
            onnx.helper.make_tensor_value_info(
                name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
            )
            for name, array in arrays.items()
        ]
        results = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        newest = 1 if node.domain else onnx.defs.onnx_opset_version()
        opset = onnx.helper.make_opsetid(node.domain, kwargs.pop("opset_version", newest))
        graph = onnx.helper.make_graph([node], "node", declared, results)
        model = onnx.helper.make_model(graph, opset_imports=[opset])
        return cls.run_model(model, arrays, device, **kwargs)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run = run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
