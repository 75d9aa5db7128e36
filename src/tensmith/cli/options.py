"""The options that commands share, and the module that they describe."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

import tensmith as ts
from tensmith import processors
from tensmith.algorithms.precision import Precision
from tensmith.cli.arrays import read_value
from tensmith.cli.console import working
from tensmith.errors import ArgumentError, UnsupportedError
from tensmith.target import Target, as_target

Shape = tuple[int | str | None, ...]


def _option(*names: str, metavar: str, help: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, show_default=False)


Model = Annotated[Path, typer.Argument(metavar="MODEL", help="An .onnx file, or a saved .tsm.")]
Shapes = Annotated[
    list[str] | None,
    _option(
        "--shape",
        metavar="NAME=1x128",
        help="Compile for only this shape of an input; ? leaves a size open. Can be repeated.",
    ),
]
TargetName = Annotated[
    str | None,
    _option(
        "--target",
        metavar="TARGET",
        help="cpu (this one, the default), c, cuda, cuda:sm_90, a processor such as x86-64-v3 or"
        " neoverse-n1, or a triple such as aarch64-linux-gnu or x86_64-pc-windows-msvc:x86-64-v3.",
    ),
]
PrecisionName = Annotated[
    Precision | None,
    typer.Option("--precision", help="The others trade accuracy for speed.  [default: float32]"),
]
Threads = Annotated[
    int | None, _option("--threads", metavar="N", help="By default, one for each core.")
]
Inputs = Annotated[
    list[str] | None,
    _option(
        "--input",
        "-i",
        metavar="NAME=FILE",
        help="An input from a .npy, .npz or ONNX .pb file, or written out as in k=5 or axes=[0,1]."
        " With no NAME: the arrays of a .npz, or a folder's input_*.pb. Can be repeated.",
    ),
]
Sizes = Annotated[
    list[str] | None,
    _option(
        "--size",
        metavar="NAME=N",
        help="A named size of the made-up inputs; the code stays general. By default the batch"
        " is 1, and the others are 128. Can be repeated.",
    ),
]
Constants = Annotated[
    list[str] | None,
    _option(
        "--constant",
        metavar="NAME=FILE",
        help="Compile an input's value in: a file, or written out as in axes=[0,1].",
    ),
]


@dataclass(frozen=True)
class Source:
    path: Path
    shape: Sequence[str] | None
    target: str | None
    precision: str | None
    threads: int | None
    constant: Sequence[str] | None = None

    @property
    def is_saved(self) -> bool:
        return self.path.suffix.lower() == ".tsm"

    @property
    def shapes(self) -> dict[str, Shape]:
        texts = pairs(self.shape, "--shape", "input_ids=1x128")
        return {name: _parse_shape(name, text) for name, text in texts.items()}

    def options(self) -> dict[str, Any]:
        """For `ts.compile`."""
        constants = pairs(self.constant, "--constant", "axes=[0,1]")
        return {
            "shapes": self.shapes or None,
            "constants": {name: read_value(name, x) for name, x in constants.items()} or None,
            "target": parse_target(self.target or "cpu"),
            "precision": self.precision or "float32",
            "threads": self.threads,
        }

    def module(self, *, makes_inputs: bool = False, **changes: Any) -> ts.Module:
        """For a saved one, a shape can only be that of an input that the command makes up."""
        if not self.is_saved:
            with working(f"Compiling {self.path.name}"):
                return ts.compile(self.path, **{**self.options(), **changes})
        for name in ("target", "precision", "constant", *([] if makes_inputs else ["shape"])):
            if getattr(self, name):
                raise ArgumentError(f"{self.path} is compiled already, so it takes no --{name}")
        return ts.load(self.path, threads=self.threads)


def pairs(texts: Sequence[str] | None, option: str, example: str) -> dict[str, str]:
    found = {}
    for text in texts or ():
        # A name may have an equals sign in it, and so may a file's path.
        files = [x for x in values_in(text) if os.path.isfile(os.path.expanduser(x))]
        value = files[0] if files else text.rpartition("=")[2]
        if not (name := text.removesuffix(value)[:-1]):
            raise ArgumentError(f"{option} takes a name and a value, as in {example}; got {text!r}")
        if name in found:
            raise ArgumentError(f"{option} is given twice for {name!r}")
        found[name] = value
    return found


def values_in(text: str) -> list[str]:
    """What follows each equals sign."""
    return [text[sign.end() :] for sign in re.finditer("=", text)]


def parse_sizes(texts: Sequence[str] | None) -> Mapping[str, int]:
    sizes = pairs(texts, "--size", "sequence_length=64")
    for name, text in sizes.items():
        if not text.strip().isdecimal():
            raise ArgumentError(f"--size: {name} needs a whole number, got {text!r}")
    return {name: int(text) for name, text in sizes.items()}


def _parse_shape(name: str, text: str) -> Shape:
    """As 1x128, or as NumPy prints it."""
    sizes = [x.strip() for x in re.split("[xX\N{MULTIPLICATION SIGN},]", text.strip("()[], "))]
    if not all(size.isdecimal() or size in ("?", "-1") for size in sizes) and sizes != [""]:
        raise ArgumentError(f"--shape: {name} needs sizes as in 1x128 or ?x128, got {text!r}")
    return tuple(int(size) if size.isdecimal() else None for size in sizes if size)


def parse_target(text: str) -> Target:
    for architecture, levels in processors.LEVELS.items():
        if text in levels:
            return Target(f"{architecture}-linux-gnu", text)
    if "-" in text and not text.startswith("x86-64"):
        triple, _, cpu = text.partition(":")
        return Target(triple, cpu or None)
    try:
        return as_target(text)
    except UnsupportedError as error:
        others = "a processor such as x86-64-v3, or a triple"
        raise UnsupportedError(str(error).replace("or a ts.Target", others)) from None
