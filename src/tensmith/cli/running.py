"""`tensmith run` and `tensmith compile`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from tensmith.cli import options
from tensmith.cli.arrays import Array, read_inputs, write_outputs
from tensmith.cli.console import print_table, type_text, working
from tensmith.cli.options import Source, values_in
from tensmith.driver.profiling import units
from tensmith.driver.specializing import Specializing
from tensmith.errors import ArgumentError
from tensmith.runtime.module import Module, as_tuple

_FORMS = (".tsm", ".so", ".o", ".obj", ".c")
_MOST_SHOWN = 8


def run(
    model: options.Model,
    input: options.Inputs = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="A .npz, or for one output a .npy."),
    ] = None,
    shape: options.Shapes = None,
    target: options.TargetName = None,
    precision: options.PrecisionName = None,
    threads: options.Threads = None,
) -> None:
    """Run a model on arrays from files.

    It prints a line for each output. An array of another type than the model's is converted,
    with a note, if that does no more than round floats.

    \b
      tensmith run model.onnx --input x=x.npy --input mask=mask.npy -o out.npz
      tensmith run model.onnx --input inputs.npz -o out.npz
      tensmith run model.tsm --input test_data_set_0
    """
    if output:
        check_destination(output, (".npz", ".npy"), model, input)
    module = Source(model, shape, target, precision, threads).module()
    if output and output.suffix == ".npy" and len(module.outputs) != 1:
        raise ArgumentError(f"the model has {len(module.outputs)} outputs, so write a .npz")
    inputs = inputs_for(module, input)
    if missing := [spec for spec in module.inputs if spec.name not in inputs]:
        listed = ", ".join(f"{spec.name} {type_text(spec)}" for spec in missing)
        raise ArgumentError(f"give --input NAME=FILE for {listed}")
    results = call(module, inputs)
    if output:
        write_outputs(output, results)
    print_table((name, type_text(x), _summary(x)) for name, x in results.items())


def compile(
    model: options.Model,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="Its suffix picks the form.")
    ],
    prefix: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="What the names in C start with; by default FILE's."),
    ] = None,
    constant: options.Constants = None,
    shape: options.Shapes = None,
    target: options.TargetName = None,
    precision: options.PrecisionName = None,
    threads: options.Threads = None,
) -> None:
    """Compile a model to a file, for Python or for C.

    A .tsm is for `ts.load` and for the other commands. A .so, .o or .c is for programs with no
    Python, and comes with a .h and a .weights. The default target uses all that this processor
    has, so for other machines name the oldest.

    \b
      tensmith compile model.onnx -o model.tsm
      tensmith compile model.onnx -o model.so --target x86-64-v3 --shape x=1x3x224x224
      tensmith compile model.onnx -o model.o --target aarch64-linux-gnu
    """
    check_destination(output, _FORMS, model, constant)
    source = Source(model, shape, target, precision, threads, constant)
    beside = [output.with_suffix(x) for x in (".h", ".weights") if output.suffix != ".tsm"]
    if prefix is not None and not beside:
        raise ArgumentError("--prefix is for the names in C, and a .tsm has none")
    module = source.module()
    with working(f"Writing {output.name}"):
        if output.suffix == ".tsm":
            module.save(output)
        else:
            module.export(output, prefix=prefix)
    print_table((path, units.size(path.stat().st_size)) for path in (output, *beside))


def check_destination(
    path: Path, suffixes: Sequence[str], model: Path, inputs: Sequence[str] | None = None
) -> None:
    """Before the work, rather than after it."""
    if path.suffix not in suffixes:
        raise ArgumentError(f"-o takes a name that ends in {' or '.join(suffixes)}, got {path}")
    if not path.parent.is_dir():
        raise ArgumentError(f"cannot write {path}: there is no folder {path.parent}")
    if path.is_dir():
        raise ArgumentError(f"cannot write {path}: it is a folder")
    if _is_among(path, [model]):
        raise ArgumentError(f"cannot write {path}: it is the model")
    if _is_among(path, [x for text in inputs or () for x in (text, *values_in(text))]):
        raise ArgumentError(f"cannot write {path}: it is an input")


def _is_among(path: Path, others: Sequence[str | Path]) -> bool:
    files = filter(os.path.exists, map(os.path.expanduser, others))
    return path.exists() and any(map(path.samefile, files))


def inputs_for(module: Module, texts: Sequence[str] | None) -> dict[str, Array]:
    optional = module.interface.optional if isinstance(module, Specializing) else ()
    return read_inputs(texts, module.inputs, optional)


def as_arguments(module: Module, inputs: Mapping[str, Array]) -> tuple[list[Array], dict[str, Any]]:
    """By position, which is the quickest way, but for the optional ones."""
    named = dict(inputs)
    return [named.pop(spec.name) for spec in module.inputs], named


def call(module: Module, inputs: Mapping[str, Array]) -> dict[str, Array]:
    args, named = as_arguments(module, inputs)
    arrays = as_tuple(module(*args, **named))
    return {spec.name: array for spec, array in zip(module.outputs, arrays, strict=True)}


def _summary(array: Array) -> str:
    numbers = array.astype(np.float64)
    if array.size <= _MOST_SHOWN:
        return " ".join(map(str, array.ravel()))
    with np.errstate(all="ignore"):
        return f"min {numbers.min():.6g}, mean {numbers.mean():.6g}, max {numbers.max():.6g}"
