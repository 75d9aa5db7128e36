"""Checks that the parts of an executable that was read from a file agree with each other.

Whether they are true of its object code cannot be checked.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from tensmith import abi
from tensmith.dtypes import STORABLE
from tensmith.errors import FormatError
from tensmith.gpus import GPUS
from tensmith.hints import matcher
from tensmith.target import CACHE_LINE

_CODE = {
    "llvm": abi.NativeCode,
    "c": abi.NativeCode,
    "cuda": abi.DeviceCode,
    "interpreter": type(None),
}

# ELF, Mach-O, and COFF for each architecture.
_OBJECT_MARKS = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\x64\x86", b"\x64\xaa")
# A model's required inputs, its optional ones, and its outputs.
Specs = tuple[tuple[abi.TensorSpec, ...], tuple[abi.TensorSpec, ...], tuple[abi.TensorSpec, ...]]
# The name, the shape and the bytes of each input that is compiled in.
_Constants = tuple[tuple[str, tuple[tuple[int, ...], bytes]], ...]
_Assumed = tuple[tuple[str, ...], tuple[str, ...], frozenset[str], _Constants]
# The last is the variant's own file.
_Variant = tuple[_Assumed, _Constants, np.ndarray[Any, Any]]


def check_executable(executable: abi.Executable) -> None:
    backend, code, weights = executable.backend, executable.code, executable.weights
    _expect(
        type(code) is _CODE.get(backend) and (backend == "c") == bool(executable.c_source),
        "its code is not its back end's",
    )
    _expect(
        executable.gpu in GPUS or not (executable.gpu or backend == "cuda"), "its GPU is unknown"
    )
    names = [signature.name for signature in executable.signatures]
    _expect(0 < len(names) == len(set(names)), "its functions need a name each")
    _expect(executable.entry in (None, *names), "its entry is none of its functions")
    if isinstance(code, abi.NativeCode):
        _expect(code.object_code.startswith(_OBJECT_MARKS), "its code is not an object file")
        _expect(code.symbols.keys() == set(names), "its symbols are not its functions'")
        _expect(
            all(x == abi.Symbols.of(x.with_frame) for x in code.symbols.values()),
            "a symbol is misnamed",
        )
    offsets = list(executable.weight_offsets)
    _expect(weights.dtype == np.uint8 and weights.ndim == 1, "its weights are not bytes")
    _expect(
        len(offsets) == len(names)
        and offsets == sorted(offsets)
        and offsets[0] == 0
        and offsets[-1] <= weights.size
        and not any(offset % CACHE_LINE for offset in offsets),
        "its functions' weights are misplaced",
    )
    for signature in executable.signatures:
        _check_signature(signature)
    if executable.states:
        _check_states(executable.states, executable.signatures[0])
    if executable.variants:
        specs, *programs = executable.variants
        fits = matcher(Specs)(specs) and all(map(matcher(_Variant), programs))
        _expect(fits, "its variants are not programs")


def _check_signature(signature: abi.Signature) -> None:
    params, title = signature.params, f"the function {signature.name!r}"
    _expect(
        len(params) == len(signature.is_output) == len(signature.is_provided),
        f"{title} does not give each parameter a role",
    )
    for source in signature.sizes:
        _expect(
            0 <= source.param < len(params)
            and not signature.is_output[source.param]
            and 0 <= source.axis < len(params[source.param].shape)
            and source.scale > 0,
            f"{title} takes the size {source.name!r} from no axis of an input",
        )
    known = {source.name for source in signature.sizes}
    for param, is_output, is_provided in zip(
        params, signature.is_output, signature.is_provided, strict=True
    ):
        _expect(is_output or not is_provided, f"{title} allocates an input")
        _expect(any(param.dtype == x.numpy for x in STORABLE), f"{title} takes {param.dtype}")
        _check_sizes([x for x in param.shape if isinstance(x, int) or not is_provided], known)


def _check_states(states: Collection[abi.State], signature: abi.Signature) -> None:
    """The state comes last among the inputs, and last among the outputs."""
    inputs, outputs = signature.is_output.count(False), signature.is_output.count(True)
    _expect(
        len(states) <= inputs
        and sum(len(state.names) for state in states) <= outputs
        and all(state.names for state in states),
        "its state is not among its inputs and outputs",
    )
    for state in states:
        grows = state.axis in range(len(state.spec.shape)) and state.grown is not None
        _expect(grows or state.axis is None, f"the state {state.spec.name!r} has no axis to grow")
        _expect(
            any(state.spec.dtype == x.dtype for x in signature.params), "its state has a wrong type"
        )
        specs = (*signature.params[: inputs - len(states)], state.spec)
        known = {size for spec in specs for size in spec.shape if isinstance(size, str)}
        _check_sizes([state.grown or 0], known)
        _check_sizes(state.spec.shape, known | {source.name for source in signature.sizes})


def _check_sizes(sizes: Iterable[abi.Size], known: Collection[str]) -> None:
    for size in sizes:
        _expect(
            not isinstance(size, int) or (type(size) is int and size >= 0), f"{size} is no size"
        )
        try:
            abi.evaluate_size(size, dict.fromkeys(known, 1))
        except (KeyError, TypeError, ValueError) as error:
            raise FormatError(f"the size {size} does not follow from its inputs") from error


def _expect(condition: bool, problem: str) -> None:
    if not condition:
        raise FormatError(problem)
