"""A compiled module as data: what a saved file, a pickle and an entry of the cache all hold."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tensmith import abi, ir
from tensmith.concurrency import cached_property
from tensmith.driver import records
from tensmith.driver.consistency import check_executable
from tensmith.driver.export import export
from tensmith.driver.loading import interpreted, native_kernels, shared_library
from tensmith.driver.weights import recover, recoverable
from tensmith.errors import FormatError, UnsupportedError
from tensmith.graph import Graph, TensorDialect, ops
from tensmith.graph.borrowing import owned
from tensmith.loops.expr import Buffer
from tensmith.loops.passes.constants import Staged
from tensmith.runtime import archive
from tensmith.runtime.archive import Bytes
from tensmith.runtime.function import Caller, Function, Kernel
from tensmith.runtime.memory import aligned_copy
from tensmith.runtime.module import FilePath, Module, as_path
from tensmith.runtime.state import Stateful
from tensmith.runtime.toolchain import has_compiler

LEAST_LEAN_BYTES = 16 << 20

# The stages, the graph's text, and for each of its arrays, itself or the buffer for it.
Recipe = tuple[tuple[Staged, ...], str | None, tuple[np.ndarray[Any, Any] | Buffer, ...]]


def read_saved(path: FilePath) -> Stored:
    path = as_path(path)
    if path.is_dir():
        raise FormatError(f"{path} is a folder, not a saved Tensmith module")
    artifact = Stored(archive.mapped(path), str(path))
    is_native = isinstance(artifact.executable.code, abi.NativeCode)
    if is_native and (obstacle := artifact.executable.machine.obstacle()):
        raise UnsupportedError(f"{path} cannot run here: {obstacle}")
    return artifact


def unpickle(data: bytes, threads: int | None) -> Module:
    return Stored(aligned_copy(archive.as_bytes(data)), "the pickled module").module(threads)


class Artifact:
    """`executable` is enough to run. Exporting needs the loops, and `ts.jit` the graph."""

    # Its name in the cache, if it has one.
    key: str | None = None

    def __init__(
        self, executable: abi.Executable, stages: Sequence[Staged], graph: Graph | None
    ) -> None:
        self.executable = executable
        self._stages = stages
        self._graph = graph

    def stages(self) -> Sequence[Staged]:
        return self._stages

    def graph(self) -> Graph | None:
        return self._graph

    def module(self, threads: int | None) -> Module:
        executable = self.executable
        kernels: Sequence[Kernel]
        caller: type[Caller] = Caller
        if isinstance(executable.code, abi.DeviceCode):
            from tensmith.driver import gpu_host  # noqa: PLC0415 (seldom needed)

            kernels, caller = gpu_host.gpu_kernels(executable), gpu_host.GpuCaller
        elif executable.code:
            kernels = native_kernels(executable)
        else:
            kernels = [interpreted(staged.main, executable.gpu) for staged in self.stages()]
        if executable.states:
            return Stateful(executable.signatures[0], kernels[0], executable.states, self, threads)
        functions = list(map(partial(Function, kind=caller), executable.signatures, kernels))
        return Module(functions, executable.entry, self, threads)

    def source(self) -> str:
        code, c_source = self.executable.code, self.executable.c_source
        if c_source:
            return c_source.text
        return code.source if code else "\n\n".join(str(x.main) for x in self.stages())

    def save(self, path: Path) -> None:
        archive.write(path, self._with_library().pieces())

    def with_variants(self, variants: tuple[Any, ...]) -> Artifact:
        return Lean(replace(self.executable, variants=variants), self._recipe())

    def as_saved(self) -> Bytes:
        return np.concatenate(self._with_library().pieces())

    def export(self, path: Path, prefix: str | None) -> None:
        export(self.executable, self.stages(), path, prefix)

    def profile(self, module: Module, args: Sequence[Any], named: Mapping[str, Any]) -> Any:
        from tensmith.driver.profiling.profile import profile  # noqa: PLC0415 (it loads jinja2)

        return profile(module, args, named)

    def reduce(self, threads: int | None) -> tuple[Any, ...]:
        pieces = self._with_library().pieces()
        return unpickle, (b"".join(piece.data for piece in pieces), threads)

    def pieces(self) -> list[Bytes]:
        """The bytes of a saved file."""
        writer = records.Writer()
        documents = [writer.document(self.executable), writer.document(self._recipe())]
        return archive.pack([*writer.sections, *documents])

    def lean(self) -> Artifact:
        """Without the originals of large weights, if the graph can be had back from its text."""
        if self.executable.weights.nbytes >= LEAST_LEAN_BYTES:
            stages, text, arrays = self._recipe()
            if text is not None:
                kept = tuple(x if isinstance(x, Buffer) else owned(x) for x in arrays)
                return Lean(self.executable, (stages, text, kept))
        self._own_weights()
        return self

    def _own_weights(self) -> None:
        assert self._graph
        (staged,), stored = self._stages, [x for x in self._graph.walk() if type(x) is ops.Stored]
        originals = {id(x.array): x.array for x in stored}
        copies = {key: owned(array) for key, array in originals.items()}
        for operation in stored:
            operation.attributes["data"] = ir.Data(copies[id(operation.array)])
        constants = {x: copies.get(id(old), old) for x, old in staged.main.constants.items()}
        self._stages = [replace(staged, main=replace(staged.main, constants=constants))]

    def _with_library(self) -> Artifact:
        """If C can be compiled here, then whoever gets the module will need no compiler."""
        source = self.executable.c_source
        if not source or source.library or self.executable.machine.obstacle() or not has_compiler():
            return self
        built = replace(self.executable, c_source=replace(source, library=shared_library(source)))
        return Lean(built, self._recipe())

    def _recipe(self) -> Recipe:
        stages, graph = self.stages(), self.graph()
        try:
            text, arrays = records.graph_text(graph) if graph else (None, [])
        except UnsupportedError:
            text, arrays = None, []
        if not self.executable.code:
            return tuple(stages), text, tuple(arrays)
        constants = stages[0].main.constants
        held = {id(constants[x]): x for x in constants.keys() & recoverable(stages[0])}
        bare = [replace(x, main=replace(x.main, constants={})) for x in stages]
        return tuple(bare), text, tuple(held.get(id(array), array) for array in arrays)


class Lean(Artifact):
    """It holds each weight only as the code reads it, and gets the graph back when asked for it."""

    def __init__(self, executable: abi.Executable, recipe: Recipe) -> None:
        self.executable = executable
        self._kept_recipe = recipe

    def stages(self) -> Sequence[Staged]:
        return self._recipe()[0]

    def graph(self) -> Graph | None:
        return self._recovered_graph

    def _recipe(self) -> Recipe:
        return self._kept_recipe

    @cached_property
    def _recovered_graph(self) -> Graph | None:
        stages, text, arrays = self._recipe()
        if text is None:
            return None
        held = recover(stages[0], self.executable.weights) if self.executable.code else {}
        data = [held[x] if isinstance(x, Buffer) else np.asarray(x) for x in arrays]
        graph = ir.parse(text, ir.Context(TensorDialect), data)
        if not isinstance(graph, Graph):
            raise FormatError(f"the module's text holds a {graph.name}, and not its graph")
        return graph


class Stored(Lean):
    """Read from the bytes of a file. What running does not need is read only when asked for."""

    def __init__(self, data: Bytes, name: str) -> None:
        self._data = data
        self._name = name
        self._sections = archive.unpack(data, name)
        with self._reading():
            if len(self._sections) < 2:
                raise FormatError("it lacks a document")
            self.executable = records.read(self._sections[-2], self._sections, abi.Executable)
            check_executable(self.executable)

    def pieces(self) -> list[Bytes]:
        return [self._data]

    def _recipe(self) -> Any:
        return self._stored_recipe

    @cached_property
    def _stored_recipe(self) -> Any:
        with self._reading():
            return records.read(self._sections[-1], self._sections, Recipe)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except FormatError as error:
            raise FormatError(f"{self._name} cannot be read by this Tensmith: {error}") from error
