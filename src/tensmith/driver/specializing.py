"""A module for an ONNX model that is compiled again for the calls that one graph cannot serve."""

from __future__ import annotations

import copy
import gc
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from tensmith.abi import TensorSpec
from tensmith.driver.artifact import Lean
from tensmith.driver.model_cache import Outcome, remembered
from tensmith.driver.sources import Source
from tensmith.errors import ArgumentError, FormatError
from tensmith.graph.dialect import Graph, Require
from tensmith.graph.ops import ReadSizes
from tensmith.graph.types import dtype_of, shape_of
from tensmith.runtime.function import as_input, match_names
from tensmith.runtime.module import Module
from tensmith.runtime.threads import thread_count

if TYPE_CHECKING:
    from tensmith.frontends.onnx.importer import Importer

Arrays = Mapping[str, NDArray[Any]]

MOST_VARIANTS = 32
_MOST_REMEMBERED_CALLS = 1024


@dataclass(frozen=True, eq=False)
class _Variant:
    """A module, and the inputs whose values are compiled into it."""

    module: Module
    constants: Mapping[str, Hashable]

    def __call__(self, arrays: Arrays, out: Any) -> Any:
        inputs = [arrays[spec.name] for spec in self.module.inputs]
        return self.module(*inputs) if out is None else self.module(*inputs, out=out)

    def may_take(self, arrays: Arrays) -> bool:
        """Sizes are left to the module, which checks them itself."""
        names = {*self.constants, *(spec.name for spec in self.module.inputs)}
        return names == arrays.keys() and self.constants == _values(arrays, self.constants)


def compile_model(
    source: object,
    build: Callable[[Graph], Module],
    threads: int | None,
    settings: Sequence[object],
    *,
    only_general: bool,
    **options: Any,
) -> Module:
    """`options` are the importer's. `settings` are all that decides the code, but for the model."""
    origin = Source(source)
    reopen = partial(_open, origin, options)
    general, facts = remembered(origin, settings, threads, partial(_compile_general, reopen, build))
    if isinstance(general, Module) and type(general.origin) is Lean:
        # The graph is full of cycles, and until they are found it holds the original weights.
        gc.collect()
    specs, assumed, is_dynamic = facts
    interface = Interface(*specs)
    if isinstance(general, Module) and (only_general or not (is_dynamic or interface.optional)):
        return general
    if only_general:
        raise ArgumentError(f"state= needs one graph for every call, but {general}")
    origin.detach()
    reopen = partial(_open, origin, {name: _detached(x) for name, x in options.items()})
    return Specializing(interface, reopen, build, general, assumed, threads)


def _detached(option: Any) -> Any:
    """A copy for variants to read, by when the caller may have changed its own."""
    if isinstance(option, Mapping):
        return {name: x if callable(x) else copy.deepcopy(x) for name, x in option.items()}
    return None if option is None else list(option)


def _open(source: Source, options: Mapping[str, Any]) -> Importer:
    from tensmith.frontends.onnx.importer import Importer  # noqa: PLC0415 (it loads onnx)

    return Importer(source.read(), source.path, **options)


def _compile_general(reopen: Callable[[], Importer], build: Callable[[Graph], Module]) -> Outcome:
    interface, graph = _general_graph(reopen())
    specs = (interface.inputs, interface.optional, interface.outputs)
    if isinstance(graph, str):
        return graph, (specs, None, True)
    is_dynamic = any(size.variables for x in graph.body.arguments for size in shape_of(x))
    is_dynamic |= any(isinstance(operation, ReadSizes) for operation in graph.walk())
    facts = (specs, _assumptions(graph, {}), is_dynamic)
    return build(graph), facts


def _general_graph(importer: Importer) -> tuple[Interface, Graph | str]:
    """In a function of its own, so that the model is freed before its weights are packed."""
    from tensmith.frontends.onnx.importer import NeedsCall  # noqa: PLC0415 (it loads onnx)

    try:
        return Interface.of(importer), importer.graph()
    except NeedsCall as reason:
        return Interface.of(importer), str(reason)


@dataclass(frozen=True)
class Interface:
    """`optional` are the inputs that a call may leave out, such as initialisers."""

    inputs: tuple[TensorSpec, ...]
    optional: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]

    @classmethod
    def of(cls, importer: Importer) -> Interface:
        return cls(
            tuple(map(importer.input_spec, importer.required)),
            tuple(map(importer.input_spec, importer.optional)),
            tuple(map(importer.output_spec, importer.output_names)),
        )


class Specializing(Module):
    """It stands for its general module, and takes over the calls which that one refuses.

    In place of a general module, `general` may be the reason why there is none.
    """

    def __init__(
        self,
        interface: Interface,
        reopen: Callable[[], Importer],
        build: Callable[[Graph], Module],
        general: Module | str,
        assumed: Hashable,
        threads: int | None,
    ) -> None:
        self.interface, self._reopen, self._build = interface, reopen, build
        self._general, self._assumed = general, assumed
        self._count, self._chosen_threads = thread_count(threads), threads
        self._variants: dict[Hashable, _Variant] = {}
        # For the shapes of recent calls, the variant that last took them.
        self._recent: dict[Hashable, _Variant] = {}
        self._compiling = threading.Lock()

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        refusal = None
        if isinstance(self._general, Module):
            try:
                return self._general(*args, **named)
            except ArgumentError as error:
                refusal = error
        arrays, out = self._bind(args, named)
        if len(arrays) > len(self.interface.inputs):
            refusal = None
        shapes = tuple([(name, array.shape) for name, array in arrays.items()])
        tried: set[_Variant] = set()
        while True:
            variant = self._untried(shapes, arrays, tried)
            if variant is None:
                with self._compiling:
                    # Another thread may have compiled it meanwhile.
                    variant = self._untried(shapes, arrays, tried) or self._compile(arrays, refusal)
            try:
                results = variant(arrays, out)
            except ArgumentError as error:
                refusal = refusal or error
                tried.add(variant)
                continue
            if len(self._recent) >= _MOST_REMEMBERED_CALLS:
                self._recent = {}
            self._recent[shapes] = variant
            return results

    def __getattr__(self, name: str) -> Any:
        """What the methods of Module find in `self`, they find in the general module."""
        if name not in ("origin", "_functions"):
            raise AttributeError(name)
        if isinstance(self._general, str):
            raise ArgumentError(self._general)
        return getattr(self._general, name)

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        return self.interface.inputs

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return (self._general if isinstance(self._general, Module) else self.interface).outputs

    @property
    def threads(self) -> int:
        return self._count

    @threads.setter
    def threads(self, count: int | None) -> None:
        self._count, self._chosen_threads = thread_count(count), count
        for module in (self._general, *(each.module for each in list(self._variants.values()))):
            if isinstance(module, Module):
                module.threads = self._count

    def __reduce__(self) -> tuple[Any, ...]:
        """The model goes along only if there are calls that plainly need it."""
        if isinstance(self._general, Module) and not self.interface.optional:
            return super().__reduce__()
        parts = (self.interface, self._reopen, self._build, self._general)
        return Specializing, (*parts, None, self._chosen_threads)

    def __repr__(self) -> str:
        return "<tensmith.Module model>"

    def _bind(self, args: tuple[Any, ...], named: dict[str, Any]) -> tuple[Arrays, Any]:
        replaced = [spec for spec in self.interface.optional if spec.name in named]
        specs = (*self.interface.inputs, *replaced)
        values, out = match_names("model", specs, args, named)
        return {x.name: as_input(value, x) for value, x in zip(values, specs, strict=True)}, out

    def _untried(self, shapes: Hashable, arrays: Arrays, tried: set[_Variant]) -> _Variant | None:
        variants = (self._recent.get(shapes), *self._variants.values())
        return next((x for x in variants if x and x not in tried and x.may_take(arrays)), None)

    def _compile(self, arrays: Arrays, refusal: ArgumentError | None) -> _Variant:
        """A variant that has not refused this call. If there is none, raises the `refusal`."""
        try:
            importer = self._reopen()
        except FileNotFoundError as error:
            if refusal is None:
                raise
            raise ArgumentError(f"{refusal}; and {error}") from None
        reads = []
        for pin_sizes in (False, True):
            try:
                graph = importer.graph(arrays, pin_sizes=pin_sizes)
            except (ArgumentError, FormatError) as error:
                # The model is sound, or ts.compile would have said so: these values are at fault.
                raise refusal or ArgumentError(str(error)) from None
            constants = _values(arrays, [name for name in arrays if name not in graph.input_names])
            assumed = _assumptions(graph, constants)
            reads.append(sum(isinstance(operation, ReadSizes) for operation in graph.walk()))
            # Pinning gains nothing if the sizes are still read at run time.
            is_new = assumed != self._assumed and assumed not in self._variants
            if not refusal or (is_new and (not pin_sizes or reads[1] < reads[0])):
                break
            if pin_sizes:
                raise refusal
        del importer
        if len(self._variants) >= MOST_VARIANTS:
            del self._variants[next(iter(self._variants))]
            self._recent = {}
        variant = self._variants[assumed] = _Variant(self._build(graph), constants)
        variant.module.threads = self._count
        return variant


def _values(arrays: Arrays, names: Iterable[str]) -> dict[str, Hashable]:
    return {name: (arrays[name].shape, arrays[name].tobytes()) for name in names}


def _assumptions(graph: Graph, constants: Mapping[str, Hashable]) -> Hashable:
    """Equal for two graphs of one model if they take the same calls."""
    conditions = frozenset(
        op.requirement.condition for op in graph.walk() if isinstance(op, Require)
    )
    types = tuple((shape_of(value), dtype_of(value)) for value in graph.body.arguments)
    return graph.input_names, types, conditions, tuple(constants.items())
