"""Reads a model's inputs from the files that users have, and writes its outputs."""

from __future__ import annotations

import io
import json
import os
import re
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith.abi import TensorSpec
from tensmith.cli.console import say, type_text
from tensmith.driver.samples import sample_input, sample_sizes
from tensmith.dtypes import as_dtype
from tensmith.errors import ArgumentError, FormatError
from tensmith.runtime import archive

Array = NDArray[Any]

_LITERAL = re.compile(r"\[.*|-?[0-9.]+([eE][-+]?[0-9]+)?|true|false", re.DOTALL)
# What np.savez calls the arrays that it is given no names for.
_UNNAMED = re.compile(r"(arr_[0-9]+)?")


def read_inputs(
    texts: Sequence[str] | None, specs: Sequence[TensorSpec], optional: Sequence[TensorSpec] = ()
) -> dict[str, Array]:
    """Arrays with no name go, in order, to the inputs that are left."""
    by_name = {spec.name: spec for spec in (*specs, *optional)}
    takes = f"the model takes {', '.join(f'{x.name} {type_text(x)}' for x in specs) or 'no inputs'}"
    named, unnamed = dict[str, Array](), list[Array]()
    for text in texts or ():
        name = max((x for x in by_name if text.startswith(f"{x}=")), key=len, default=None)
        if name is not None:
            found = [(name, read_value(name, text[len(name) + 1 :]))]
        elif "=" in text and not os.path.exists(os.path.expanduser(text)):
            raise ArgumentError(f"no input is called {text.partition('=')[0]!r}; {takes}")
        else:
            found = _read_file(Path(os.path.expanduser(text)))
        strays = [x for x, _ in found if x not in by_name and not _UNNAMED.fullmatch(x)]
        if strays and len(strays) == len(found) and len(found) * len(specs) != 1:
            raise ArgumentError(f"{text} holds {', '.join(strays)}, but {takes}")
        for name, array in found:
            if name in named:
                raise ArgumentError(f"the input {name!r} is given twice")
            if name in by_name:
                named[name] = array
            elif name not in strays or len(found) == 1:
                unnamed.append(array)
    free = [spec.name for spec in specs if spec.name not in named]
    if len(unnamed) > len(free):
        raise ArgumentError(f"got {len(named) + len(unnamed)} arrays, but {takes}")
    named.update(zip(free, unnamed, strict=False))
    return {name: _converted(array, by_name[name]) for name, array in named.items()}


def completed(
    given: Mapping[str, Array],
    specs: Sequence[TensorSpec],
    shapes: Mapping[str, Sequence[object]],
    chosen: Mapping[str, int],
) -> dict[str, Array]:
    """With made-up arrays for the inputs that are missing, in sizes that agree with the others."""
    known = {**shapes, **{name: array.shape for name, array in given.items()}}
    if strays := [x for x in shapes if x not in given and x not in [spec.name for spec in specs]]:
        raise ArgumentError(f"--shape: no input is called {strays[0]!r}")
    implied = {
        name: size
        for spec in specs
        for name, size in zip(spec.shape, known.get(spec.name, ()), strict=False)
        if isinstance(name, str) and isinstance(size, int) and name.strip(".")
    }
    sizes = sample_sizes(specs, {**implied, **chosen}, has_batch=True)
    missing = [(seed, spec) for seed, spec in enumerate(specs) if spec.name not in given]
    made = {spec.name: sample_input(spec, sizes, seed) for seed, spec in missing}
    for name, array in {**given, **made}.items():
        wanted = shapes.get(name, array.shape)
        differ = (x not in (None, size) for x, size in zip(wanted, array.shape, strict=False))
        if len(wanted) != array.ndim or any(differ):
            raise ArgumentError(f"--shape does not fit {name}, which is {type_text(array)}")
    if made:
        say(f"Made-up inputs: {', '.join(f'{name} {type_text(x)}' for name, x in made.items())}")
    return {**given, **made}


def read_value(name: str, text: str) -> Array:
    """The one array that `text` stands for."""
    path = Path(os.path.expanduser(text))
    if _LITERAL.fullmatch(text) and not os.path.exists(path):
        try:
            return np.array(json.loads(text))
        except ValueError:
            raise ArgumentError(f"{name}: {text!r} is not a number or a list of them") from None
    found = dict(_read_file(path))
    if name not in found and len(found) != 1:
        raise ArgumentError(f"{text} has no array called {name!r}; it has {', '.join(found)}")
    return found[name] if name in found else next(iter(found.values()))


def _read_file(path: Path) -> list[tuple[str, Array]]:
    """The arrays, each with the name that the file gives it, or with an empty one."""
    if path.is_dir():
        files = sorted(path.glob("input_*.pb"), key=lambda file: (len(file.name), file.name))
        if not files:
            raise FormatError(f"{path} is a folder, and has no files named input_*.pb")
        return [each for file in files for each in _read_file(file)]
    if path.suffix.lower() == ".pb":
        return [_read_tensor(path)]
    # A pipe will do, though NumPy seeks.
    with io.BytesIO(path.read_bytes()) as file:
        try:
            loaded = np.load(file)
            return [("", loaded)] if isinstance(loaded, np.ndarray) else list(loaded.items())
        except (EOFError, ValueError, zipfile.BadZipFile) as error:
            # NumPy takes whatever it does not know for a pickle, and advises loading it.
            reason = "" if "pickle" in str(error) else f": {error}"
            raise FormatError(f"{path} is not a .npy or .npz file of numbers{reason}") from None


def _read_tensor(path: Path) -> tuple[str, Array]:
    import onnx  # noqa: PLC0415 (a saved module needs no onnx)
    from google.protobuf.message import DecodeError  # noqa: PLC0415

    try:
        tensor = onnx.load_tensor(path, "protobuf")
        return tensor.name, onnx.numpy_helper.to_array(tensor, str(path.parent))
    except (DecodeError, KeyError, TypeError, ValueError) as error:
        raise FormatError(f"{path} is not an ONNX tensor: {error}") from None


def _converted(array: Array, spec: TensorSpec) -> Array:
    """To the input's type, if that does no more than round floats to floats."""
    if not isinstance(array, np.ndarray):
        raise FormatError(f"{spec.name}: what the file holds is not an array")
    if array.dtype.name == spec.dtype.name:
        return array
    if array.dtype == np.dtype("V2") and spec.dtype.name == "bfloat16":
        # That is all that np.save keeps of the type.
        return array.view(spec.dtype)
    if array.dtype.name == "bfloat16":
        return _converted(array.astype(np.float32), spec)
    if array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            converted = array.astype(spec.dtype)
            rounds = array.dtype.kind == "f" and as_dtype(spec.dtype).is_float
            if (np.isinf(converted) == np.isinf(array) if rounds else converted == array).all():
                say(f"note: {spec.name} is converted from {array.dtype.name} to {spec.dtype}")
                return converted
    problem = f"the model takes {spec.dtype}, which cannot hold these {array.dtype.name} values"
    raise ArgumentError(f"{spec.name}: {problem}")


def write_outputs(path: Path, outputs: Mapping[str, Array]) -> None:
    """NumPy's files have no bfloat16, so that becomes float32, which holds it exactly."""
    arrays = {n: x.astype(np.float32) if x.dtype.kind == "V" else x for n, x in outputs.items()}
    file = io.BytesIO()
    if path.suffix == ".npy":
        np.save(file, next(iter(arrays.values())))
    else:
        # np.savez would mistake an output that is called "file" for its own argument.
        with zipfile.ZipFile(file, "w") as bundle:
            for name, array in arrays.items():
                with bundle.open(f"{name}.npy", "w", force_zip64=True) as entry:
                    np.save(entry, array)
    archive.write(path, [archive.as_bytes(file.getvalue())])
