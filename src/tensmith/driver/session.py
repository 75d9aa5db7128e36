"""`ts.InferenceSession`: ONNX Runtime's interface to a compiled model."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tensmith.abi import UNKNOWN_RANK, TensorSpec
from tensmith.driver.compile import compile
from tensmith.driver.session_options import CPU_PROVIDER, RunOptions, SessionOptions
from tensmith.driver.session_values import IOBinding, OrtValue, type_name
from tensmith.driver.sources import Source
from tensmith.errors import ArgumentError
from tensmith.runtime.module import as_tuple

if TYPE_CHECKING:
    import onnx

# A name, or a name and its options.
Provider = str | tuple[str, Mapping[str, Any]]


@dataclass
class NodeArg:
    """An input or output. A size is a number, a name, or None if it has neither."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """Takes a path, bytes or a ModelProto. `module` is what `ts.compile` made at `precision`."""

    _pinned: dict[str, list[int | None]]
    _outputs: list[NodeArg]

    def __init__(
        self,
        path_or_bytes: object,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        precision: str = "float32",
        **kwargs: Any,
    ) -> None:
        self._options = options = sess_options or SessionOptions()
        self.set_providers(providers)
        for unmet in ("optimized_model_filepath", "enable_profiling"):
            if getattr(options, unmet):
                warnings.warn(f"Tensmith writes no file for {unmet}", stacklevel=2)
        # ONNX Runtime's own SessionOptions will do, but does not tell which sizes it pins.
        self._describe(Source(path_or_bytes).read(), getattr(options, "pinned_sizes", {}))
        threads = options.intra_op_num_threads or None
        self.module = compile(
            path_or_bytes, shapes=self._pinned, precision=precision, threads=threads
        )
        names: set[object] = {size for each in self._inputs for size in each.shape}
        self._outputs = [
            _completed(*pair, names)
            for pair in zip(self._outputs, self.module.outputs, strict=True)
        ]
        self._places = {output.name: place for place, output in enumerate(self._outputs)}

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[NDArray[Any]]:
        """The outputs that are named, or all of them."""
        inputs = {name: self._input(name, x) for name, x in input_feed.items()}
        results = as_tuple(self.module(**inputs))
        if not output_names:
            return list(results)
        if unknown := [name for name in output_names if name not in self._places]:
            raise ArgumentError(f"{unknown[0]!r} is not among the outputs, {list(self._places)}")
        return [results[self._places[name]] for name in output_names]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values)))

    def io_binding(self) -> IOBinding:
        return IOBinding()

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        results = self.run_with_ort_values(list(iobinding.outputs), iobinding.inputs)
        for place, (name, bound) in enumerate(iobinding.outputs.items()):
            if bound is not None:
                made, given = (f"{x.data_type()}{x.shape()}" for x in (results[place], bound))
                if made != given:
                    raise ArgumentError(f"the output {name} is a {made}, but is bound to a {given}")
                bound.update_inplace(results[place].numpy())
                results[place] = bound
        iobinding.results = results

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._overridable)

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [CPU_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU_PROVIDER: {}}

    def set_providers(
        self,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """Like ONNX Runtime, it warns of a provider that it lacks, and runs on the CPU."""
        for provider in [providers] if isinstance(providers, str) else providers or ():
            name = provider if isinstance(provider, str) else provider[0]
            if name != CPU_PROVIDER:
                warnings.warn(f"{name} is not available; using {CPU_PROVIDER}", stacklevel=2)

    def disable_fallback(self) -> None:
        """There is one provider, so nothing to fall back to."""

    enable_fallback = disable_fallback

    def _describe(self, model: onnx.ModelProto, sizes: Mapping[str, int]) -> None:
        graph = model.graph
        defaults = {tensor.name for tensor in graph.initializer}
        inputs = [_declared(each, sizes) for each in graph.input]
        self._inputs = [each for each in inputs if each.name not in defaults]
        # Before version 4 of the format, every initialiser had to be listed as an input.
        self._overridable = [x for x in inputs if x.name in defaults and model.ir_version >= 4]
        self._outputs = [_declared(each, sizes) for each in graph.output]
        self._types = {each.name: each.type for each in inputs}
        self._pinned = {
            each.name: [sizes.get(size.dim_param) for size in each.type.tensor_type.shape.dim]
            for each in graph.input
            if any(size.dim_param in sizes for size in each.type.tensor_type.shape.dim)
        }
        self._metadata = ModelMetadata(
            model.producer_name,
            graph.name,
            model.domain,
            model.doc_string,
            graph.doc_string,
            model.model_version if model.HasField("model_version") else 2**63 - 1,
            {entry.key: entry.value for entry in model.metadata_props},
        )

    def _input(self, name: str, value: Any) -> Any:
        if name not in self._types:
            raise ArgumentError(
                f"{name!r} is not among the inputs, {[x.name for x in self._inputs]}"
            )
        if isinstance(value, list):
            kind = self._types[name].rpartition("(")[2].rstrip(")")
            try:
                return np.array(value, {"float": "float32"}.get(kind, kind))
            except (OverflowError, TypeError, ValueError) as error:
                raise ArgumentError(
                    f"{name}: the list is no {self._types[name]}: {error}"
                ) from None
        return value.numpy() if isinstance(value, OrtValue) else value


def _declared(value: onnx.ValueInfoProto, sizes: Mapping[str, int]) -> NodeArg:
    from onnx import TensorProto  # noqa: PLC0415 (only a session loads onnx)

    is_optional = value.type.HasField("optional_type")
    tensor = (value.type.optional_type.elem_type if is_optional else value.type).tensor_type
    shape: list[int | str | None] = [
        size.dim_value
        if size.HasField("dim_value") and size.dim_value >= 0
        else sizes.get(size.dim_param, size.dim_param or None)
        for size in tensor.shape.dim
    ]
    kind = f"tensor({TensorProto.DataType.Name(tensor.elem_type).lower()})"
    return NodeArg(value.name, f"optional({kind})" if is_optional else kind, shape)


def _completed(declared: NodeArg, spec: TensorSpec, names: set[object]) -> NodeArg:
    """An output, with what the model leaves out and the compiler has found.

    `names` are the sizes that the inputs name.
    """
    if spec.shape == UNKNOWN_RANK:
        return declared
    given = declared.shape if len(declared.shape) == len(spec.shape) else [None] * len(spec.shape)
    shape: list[Any] = [
        found if isinstance(found, int) else size or (found if found in names else None)
        for size, found in zip(given, spec.shape, strict=True)
    ]
    return NodeArg(declared.name, type_name(spec.dtype), shape)
