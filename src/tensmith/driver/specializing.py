"""A module for an ONNX model that is compiled again for the calls that one graph cannot serve."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tensmith.abi import TensorSpec
from tensmith.concurrency import process_lock
from tensmith.driver.artifact import Artifact, Stored, read_saved
from tensmith.errors import ArgumentError, FormatError, SizeError
from tensmith.gpus import gpu_of
from tensmith.graph.dialect import Graph, Require
from tensmith.graph.ops import ReadSizes
from tensmith.runtime.arguments import as_input, match_names
from tensmith.runtime.module import FilePath, Module, as_path
from tensmith.runtime.threads import thread_count

if TYPE_CHECKING:
    from tensmith.frontends.onnx.importer import Importer

# Each is a NumPy array, or an `OnGpu`.
Arrays = Mapping[str, Any]

MOST_VARIANTS = 32
_MOST_REMEMBERED_CALLS = 1024


@dataclass(frozen=True, eq=False)
class Variant:
    """A module, and the inputs whose values are compiled into it."""

    module: Module
    constants: Mapping[str, Hashable]

    def __call__(self, arrays: Arrays, out: Any) -> Any:
        given = (arrays[spec.name] for spec in self.module.inputs)
        inputs = [x if isinstance(x, np.ndarray) else x.tensor for x in given]
        return self.module(*inputs) if out is None else self.module(*inputs, out=out)

    def may_take(self, arrays: Arrays) -> bool:
        """Sizes are left to the module, which checks them itself."""
        names = {*self.constants, *(spec.name for spec in self.module.inputs)}
        return names == arrays.keys() and self.constants == _values(arrays, self.constants)


@dataclass(frozen=True)
class Compiler:
    """What it takes to compile a model again. `travels` says whether a pickle takes it along."""

    reopen: Callable[[], Importer]
    build: Callable[[Graph], Module]
    travels: bool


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
        compiler: Compiler | None,
        general: Module | str,
        assumed: Hashable,
        threads: int | None,
        variants: Iterable[tuple[Hashable, Variant]] = (),
    ) -> None:
        self.interface, self._compiler = interface, compiler
        self._general, self._assumed = general, assumed
        self._count, self._chosen_threads = thread_count(threads), threads
        self._variants: dict[Hashable, Variant] = dict(variants)
        # For the shapes of recent calls, the variant that last took them.
        self._recent: dict[Hashable, Variant] = {}
        self._compiling = process_lock()

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        refusal = None
        if isinstance(self._general, Module):
            try:
                return self._general(*args, **named)
            except SizeError:
                raise
            except ArgumentError as error:
                refusal = error
        arrays, out = self._bind(args, named)
        if len(arrays) > len(self.interface.inputs):
            refusal = None
        shapes = tuple([(name, array.shape) for name, array in arrays.items()])
        tried: set[Variant] = set()
        while True:
            variant = self._untried(shapes, arrays, tried)
            if variant is None:
                with self._compiling():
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

    def profile(self, /, *args: Any, **named: Any) -> Any:
        """Of the code that takes this call."""
        if isinstance(self._general, Module):
            with contextlib.suppress(ArgumentError):
                self._general(*args, **named)
                return self._general.profile(*args, **named)
        self(*args, **named)
        arrays, _ = self._bind(args, named)
        module = self._recent[tuple([(name, x.shape) for name, x in arrays.items()])].module
        return module.profile(*[arrays[spec.name] for spec in module.inputs])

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

    def save(self, path: FilePath) -> None:
        """The variants that have been compiled so far go along."""
        saved = [
            (assumed, tuple(each.constants.items()), _artifact(each.module).as_saved())
            for assumed, each in list(self._variants.items())
        ]
        if not saved:
            return super().save(path)
        specs = (self.interface.inputs, self.interface.optional, self.interface.outputs)
        return _artifact(self).with_variants((specs, *saved)).save(as_path(path))

    def __reduce__(self) -> tuple[Any, ...]:
        compiler = self._compiler if self._compiler and self._compiler.travels else None
        parts = (self.interface, compiler, self._general, self._assumed, self._chosen_threads)
        return Specializing, (*parts, list(self._variants.items()))

    def programs(self) -> Iterator[Variant]:
        """The general one first, if there is one."""
        if isinstance(self._general, Module):
            yield Variant(self._general, {})
        yield from list(self._variants.values())

    def add_variant(self, arrays: Arrays, refusal: ArgumentError | None) -> Variant:
        """For a call that all the programs so far would refuse."""
        with self._compiling():
            return self._compile(arrays, refusal)

    def specs_for(self, named: Mapping[str, Any]) -> tuple[TensorSpec, ...]:
        """The inputs of a call that gives these by name."""
        return *self.interface.inputs, *(x for x in self.interface.optional if x.name in named)

    def __repr__(self) -> str:
        return "<tensmith.Module model>"

    def _bind(self, args: tuple[Any, ...], named: dict[str, Any]) -> tuple[Arrays, Any]:
        specs = self.specs_for(named)
        values, out = match_names("model", specs, args, named)
        return {x.name: self._input(value, x) for value, x in zip(values, specs, strict=True)}, out

    def _input(self, value: Any, spec: TensorSpec) -> Any:
        ordinal, general = gpu_of(value), self._general
        if ordinal is None or not (isinstance(general, str) or _artifact(general).executable.gpu):
            return as_input(value, spec)
        from tensmith.runtime.cuda.calls import OnGpu  # noqa: PLC0415 (seldom needed)

        return OnGpu(value, ordinal, spec)

    def _untried(self, shapes: Hashable, arrays: Arrays, tried: set[Variant]) -> Variant | None:
        variants = (self._recent.get(shapes), *self._variants.values())
        return next((x for x in variants if x and x not in tried and x.may_take(arrays)), None)

    def _compile(self, arrays: Arrays, refusal: ArgumentError | None) -> Variant:
        """A variant that has not refused this call. If there is none, raises the `refusal`."""
        if self._compiler is None:
            problem = refusal or "the module has no program for these inputs"
            advice = (
                "if the model allows such a call, make one before saving or pickling the module"
            )
            raise ArgumentError(f"{problem}; {advice}")
        try:
            importer = self._compiler.reopen()
        except FileNotFoundError as error:
            if refusal is None:
                raise
            raise ArgumentError(f"{refusal}; and {error}") from None
        reads = {}
        for ones in ("declared", "pinned", "any"):
            try:
                graph = importer.graph(arrays, ones)
            except (ArgumentError, FormatError) as error:
                # The model is sound, or ts.compile would have said so: these values are at fault.
                raise refusal or ArgumentError(str(error)) from None
            constants = _values(arrays, [name for name in arrays if name not in graph.input_names])
            assumed = assumptions(graph, constants)
            reads[ones] = sum(isinstance(operation, ReadSizes) for operation in graph.walk())
            # Pinning gains nothing if the sizes are still read at run time.
            gains = ones != "pinned" or reads[ones] < reads["declared"]
            if not refusal or (
                gains and assumed != self._assumed and assumed not in self._variants
            ):
                break
            if ones == "any":
                raise refusal
        del importer
        if len(self._variants) >= MOST_VARIANTS:
            del self._variants[next(iter(self._variants))]
            self._recent = {}
        variant = self._variants[assumed] = Variant(self._compiler.build(graph), constants)
        variant.module.threads = self._count
        return variant


def _values(arrays: Arrays, names: Iterable[str]) -> dict[str, Hashable]:
    return {name: (arrays[name].shape, arrays[name].tobytes()) for name in names}


def assumptions(graph: Graph, constants: Mapping[str, Hashable]) -> Hashable:
    """Equal for two graphs of one model if they take the same calls. Files and pickles hold it."""
    conditions = {op.requirement.condition for op in graph.walk() if isinstance(op, Require)}
    types = tuple(str(value.type) for value in graph.body.arguments)
    return graph.input_names, types, frozenset(map(str, conditions)), tuple(constants.items())


def _artifact(module: Module) -> Artifact:
    assert isinstance(module.origin, Artifact)
    return module.origin


def load(path: FilePath, *, threads: int | None = None) -> Module:
    """Reads what `module.save` wrote. The file holds native code: trust it as you would a library.

    The weights stay in the file, so while the module lives, replace the file but do not edit it.
    """
    artifact = read_saved(path)
    if not artifact.executable.variants:
        return artifact.module(threads)
    specs, *saved = artifact.executable.variants
    variants = [
        (assumed, Variant(Stored(data, str(path)).module(threads), dict(constants)))
        for assumed, constants, data in saved
    ]
    general = artifact.with_variants(()).module(threads)
    return Specializing(Interface(*specs), None, general, None, threads, variants)
