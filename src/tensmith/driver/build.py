"""From `loops` functions to a module that can be called."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tensmith import abi
from tensmith.codegen.c.module import emit_module
from tensmith.codegen.interface import interface_of
from tensmith.codegen.llvm.bridge import compile_bridge
from tensmith.codegen.llvm.module import compile_module
from tensmith.codegen.unit import Entry
from tensmith.driver.artifact import Artifact
from tensmith.driver.weights import start_weights
from tensmith.errors import ArgumentError
from tensmith.graph import Graph
from tensmith.loops.passes.constants import Staged, hoist_constant_work
from tensmith.loops.passes.empty import skip_empty_work
from tensmith.loops.passes.overflow import refuse_overflow
from tensmith.loops.passes.sharing import share_packed_tables
from tensmith.loops.sizes import signature_of, with_sources_named
from tensmith.loops.stmt import NOTHING, Function
from tensmith.runtime.module import Module
from tensmith.runtime.threads import thread_count
from tensmith.target import Target, as_target

_NO_SETUP = Function("setup", (), frozenset(), NOTHING)


def build(
    *functions: Function,
    target: Target | str = "cpu",
    entry: str | None = None,
    threads: int | None = None,
) -> Module:
    """Compiles functions from `ts.lower` into one module. A lone function is its entry."""
    return make_artifact(functions, as_target(target), threads, entry=entry).module(threads)


def make_artifact(
    functions: Sequence[Function],
    target: Target,
    threads: int | None,
    *,
    entry: str | None = None,
    graph: Graph | None = None,
    states: tuple[abi.State, ...] = (),
) -> Artifact:
    """`graph` is what the functions came from, if anything."""
    threads = thread_count(threads)
    if not functions or not all(isinstance(function, Function) for function in functions):
        raise ArgumentError("ts.build takes one or more functions from ts.lower")
    ordered = sorted(functions, key=lambda function: function.name)
    names = [function.name for function in ordered]
    if len({*names, abi.ENTRY}) <= len(names):
        raise ArgumentError(f"names must differ from each other and {abi.ENTRY}, got {names}")
    if entry is None and len(names) == 1:
        entry = names[0]
    if entry is not None and entry not in names:
        raise ArgumentError(f"the module has no function {entry!r} for its entry; it has {names}")
    signatures = tuple(map(signature_of, ordered))

    safe = [refuse_overflow(skip_empty_work(with_sources_named(x))) for x in ordered]
    if target.backend == "interpreter":
        stages = [Staged(function, _NO_SETUP, ()) for function in safe]
    else:
        stages = [share_packed_tables(hoist_constant_work(function)) for function in safe]
    finish_weights = start_weights(stages, target, threads)
    entries = [(staged.main, staged.resident) for staged in stages]
    code, c_source = generate_code(entries, target, entry)
    weights, offsets = finish_weights()
    executable = abi.Executable(
        target.backend, target.machine, entry, signatures, code, weights, offsets, c_source, states
    )
    return Artifact(replace(executable, gpu=target.gpu), stages, graph)


def generate_code(
    entries: Sequence[Entry], target: Target, entry: str | None
) -> tuple[abi.NativeCode | abi.DeviceCode | None, abi.CSource | None]:
    if target.backend == "cuda":
        from tensmith.codegen.llvm.gpu import module  # noqa: PLC0415 (seldom needed)

        return module.compile_for_gpu(entries, target), None
    if target.backend == "c":
        interface = interface_of(entries, "tensmith", entry, alias=abi.ENTRY)
        c_source = emit_module(interface, target, linked=False)
        return compile_bridge(interface, c_source, target), c_source
    return None if target.backend == "interpreter" else compile_module(entries, target, entry), None
