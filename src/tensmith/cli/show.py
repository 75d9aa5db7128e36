"""`tensmith show`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Annotated, Literal

import typer
from rich.console import Console
from rich.syntax import Syntax

from tensmith import ir
from tensmith.cli import options
from tensmith.cli.console import plain, plain_lines, print_lines, say
from tensmith.cli.options import Source, parse_target
from tensmith.driver.artifact import Artifact
from tensmith.driver.profiling.listing import Listing, as_calls, kernels_in, map_calls, places_of
from tensmith.errors import ArgumentError, UnsupportedError
from tensmith.graph import TensorDialect
from tensmith.target import Target

Stage = Literal["graph", "fused", "schedule", "loops", "llvm", "asm", "c", "ptx"]

# For the stages that only one back end has: that back end, and the language to colour them as.
_BACKENDS = {"llvm": "llvm", "asm": "llvm", "c": "c", "ptx": "cuda"}
_USUAL_GPU = "cuda:sm_80"
_LANGUAGES = {"schedule": "python", "llvm": "llvm", "asm": "gas", "c": "c", "ptx": "ptx"}


def show(
    model: options.Model,
    stage: Annotated[Stage, typer.Option(help="What to print.")] = "fused",
    kernel: Annotated[
        int | None,
        typer.Option(metavar="N", help="Only this kernel, by its number under --stage fused."),
    ] = None,
    constant: options.Constants = None,
    shape: options.Shapes = None,
    target: options.TargetName = None,
    precision: options.PrecisionName = None,
    threads: options.Threads = None,
) -> None:
    """Print the model at one stage of the compiler.

    \b
      graph         the primitive operators, after simplifying
      fused         the kernels, each with the nodes that it stands for
      schedule      each kernel's schedule, as the Python calls that make it
      loops         the host function, and each kernel's loops
      llvm, c, ptx  the code that each back end emits
      asm           each kernel's machine code

    \b
      tensmith show model.onnx --stage fused
      tensmith show model.onnx --stage asm --kernel 3 --target x86-64-v3
    """
    if kernel is not None and stage not in _BY_KERNEL:
        raise ArgumentError(f"--kernel is for the stages {', '.join(_BY_KERNEL)}")
    source = Source(model, shape, target, precision, threads, constant)
    artifact = source.module(target=None if source.is_saved else _target_for(stage, target)).origin
    assert isinstance(artifact, Artifact)
    text = _text(artifact, stage, kernel)
    if sys.stdout.isatty() and stage in _LANGUAGES:
        lines = plain_lines(text)
        Console().print(
            Syntax(lines, _LANGUAGES[stage], theme="ansi_dark").highlight(lines), soft_wrap=True
        )
    else:
        print_lines(text)


def _target_for(stage: Stage, name: str | None) -> Target:
    """The stage picks the back end, and --target the machine."""
    backend = _BACKENDS.get(stage)
    if backend == "cuda" and name is None:
        try:
            return parse_target("cuda")
        except UnsupportedError:
            say(f"note: no GPU was found, so this is for --target {_USUAL_GPU}")
            name = _USUAL_GPU
    target = parse_target(name or "cpu")
    return (
        replace(target, backend=backend)
        if backend and {backend, target.backend} <= {"llvm", "c"}
        else target
    )


def _text(artifact: Artifact, stage: Stage, number: int | None) -> str:
    executable = artifact.executable
    if _BACKENDS.get(stage, executable.backend) != executable.backend:
        raise ArgumentError(f"code for the {executable.backend} back end has no stage {stage}")
    if stage == "graph":
        if (graph := artifact.graph()) is None:
            raise UnsupportedError("the module was not compiled from a graph, or saved without it")
        return ir.to_text(graph, ir.Context(TensorDialect), data=False)
    if stage not in _BY_KERNEL:
        return artifact.source()
    mains = [as_calls(staged.main) for staged in artifact.stages()]
    kernels = list(enumerate((x for main in mains for x in kernels_in(main)), 1))
    if number is not None and not 1 <= number <= len(kernels):
        raise ArgumentError(f"--kernel takes a number from 1 to {len(kernels)}, got {number}")
    target = executable.machine.target("llvm")
    parts = []
    if stage == "loops":
        # Different kernels may have one name, and the host's calls must tell them apart.
        named = {
            step: replace(step, name=f"kernel{n}" + f"_part{part}" * (len(x.steps) > 1))
            for n, x in kernels
            for part, step in enumerate(x.steps, 1)
        }
        kernels = [(n, replace(x, steps=tuple(named[s] for s in x.steps))) for n, x in kernels]
        hosts = (map_calls(x, lambda call: replace(call, callee=named[call.callee])) for x in mains)
        parts += [] if number else list(map(str, hosts))
    parts += [
        f"# Kernel {n}: {plain(x.title)} -> {x.result_type({})}\n{_BY_KERNEL[stage](x, target)}"
        for n, x in kernels
        if number in (None, n)
    ]
    return "\n\n".join(parts)


def _fused(kernel: Listing, _: Target) -> str:
    runs = ("\n".join(f"  {place}" for place in places_of(site)) for site in kernel.sites)
    return "\nand again for\n".join(run or "  (a copy)" for run in runs)


_BY_KERNEL: Mapping[str, Callable[[Listing, Target], str]] = {
    "fused": _fused,
    "schedule": lambda kernel, _: kernel.schedule or "# It is written directly as loops.",
    "loops": lambda kernel, _: kernel.loops(),
    "asm": Listing.assembly,
}
