"""Compiles one region of a PyTorch graph, and again if what it took as constant changes."""

from __future__ import annotations

import ctypes
import dataclasses
import warnings
import weakref
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

import numpy as np
import sympy
import torch
from numpy.typing import NDArray
from torch.fx import Node

from tensmith.algorithms.precision import as_precision
from tensmith.concurrency import process_lock
from tensmith.driver.compile import compile
from tensmith.driver.torch_call import TensorFunction
from tensmith.driver.torch_stamps import Stamp, stamp_of
from tensmith.errors import ArgumentError
from tensmith.frontends.torch.call import DTYPES, example_of
from tensmith.frontends.torch.importer import input_layout, translate
from tensmith.frontends.torch.partition import Region
from tensmith.frontends.torch.sizes import symbols_in
from tensmith.gpus import found_architecture

_MOST_VERSIONS = 16
_NOT_FROZEN = (
    "Tensmith leaves {} weights unfrozen: a file, an array, a view or another process shares their "
    "memory, and a write from there could go unseen; `p.data = p.data.clone()` gives one its own"
)


@dataclasses.dataclass(frozen=True)
class Options:
    """`freeze` packs parameters once, in graphs that need no gradient."""

    freeze: bool = False
    precision: str = "float32"

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        defaults = vars(cls())
        for name, value in given.items():
            if name not in defaults:
                raise ArgumentError(f"Tensmith has no option {name!r}; it has {list(defaults)}")
            if not isinstance(value, kind := type(defaults[name])):
                raise ArgumentError(f"the option {name!r} takes a {kind.__name__}, got {value!r}")
        as_precision(given.get("precision", cls.precision))
        return cls(**given)


class CompiledRegion:
    """Call it with the values of `symbols`, and the region's inputs. It compiles at the first call.

    Dynamo runs one graph for all modules of a class, so `frozen` inputs are told apart by identity.
    """

    def __init__(
        self, region: Region, frozen: Collection[Node], options: Options, device: torch.device
    ) -> None:
        self._region, self._options, self._device = region, options, device
        self.symbols = region.symbols
        is_frozen = [x in frozen and not symbols_in(example_of(x)) for x in region.inputs]
        self._frozen = [number for number, flag in enumerate(is_frozen) if flag]

        pinned: dict[sympy.Symbol, int] = {}
        while (translation := translate(region, pinned, {})).to_pin:
            pinned.update(translation.to_pin)
        self.refused = translation.refused
        self._pinned = [number for number, symbol in enumerate(self.symbols) if symbol in pinned]
        self._ready = None if pinned or self._frozen else translation
        self._versions: dict[tuple[int, ...], _Version] = {}
        self._compiling = process_lock()

    def __call__(self, numbers: tuple[Any, ...], tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        weights = [tensors[number] for number in self._frozen]
        key = (*[numbers[number] for number in self._pinned], *map(id, weights))
        version, stamps = self._versions.get(key), list(map(stamp_of, weights))
        if version is None or version.stamps != stamps:
            with self._compiling():
                version = self._versions.get(key)
                if version is None or version.stamps != stamps:
                    version = self._add_version(key, numbers, weights, stamps)
        return version.function(numbers, [tensors[n] for n in version.live] if weights else tensors)

    def _add_version(
        self,
        key: tuple[int, ...],
        numbers: Sequence[Any],
        weights: Sequence[torch.Tensor],
        stamps: list[Stamp | None],
    ) -> _Version:
        region, versions = self._region, self._versions
        versions.pop(key, None)
        # Only the pinned numbers can keep changing: each set of weights goes with its module.
        alike = [x for x in list(versions) if x[len(self._pinned) :] == key[len(self._pinned) :]]
        if len(alike) >= _MOST_VERSIONS:
            versions.pop(alike[0], None)
        pinned = {self.symbols[number]: numbers[number] for number in self._pinned}
        nodes = [region.inputs[number] for number in self._frozen]
        constants = {
            node: _as_array(node, weight)
            for node, weight, stamp in zip(nodes, weights, stamps, strict=True)
            if stamp
        }
        if len(constants) < len(weights):
            warnings.warn(_NOT_FROZEN.format(len(weights) - len(constants)), stacklevel=1)
        translation, self._ready = self._ready or translate(region, pinned, constants), None
        assert not {*translation.refused, *translation.to_pin}, "the first translation found these"
        module = compile(
            translation.graph, target=target_for(self._device), precision=self._options.precision
        )
        live = [number for number, node in enumerate(region.inputs) if node not in constants]
        inputs = [region.inputs[number] for number in live]
        function = TensorFunction(
            module, translation, self.symbols, inputs, region.outputs, self._device
        )
        watches = [weakref.ref(weight, lambda _: versions.pop(key, None)) for weight in weights]
        versions[key] = version = _Version(function, live, stamps, watches)
        return version


@dataclasses.dataclass(frozen=True)
class _Version:
    """`watches` drop it when one of its weights is freed, before another can get the same id."""

    function: TensorFunction
    live: list[int]
    stamps: list[Stamp | None]
    watches: list[weakref.ref[torch.Tensor]]


def target_for(device: torch.device) -> str:
    return "cpu" if device.type == "cpu" else f"cuda:{found_architecture(device.index)}"


def _as_array(node: Node, tensor: torch.Tensor) -> NDArray[Any]:
    """A view as it is stored. It is made from the address, since an export counts as a write."""
    stored = input_layout(node).stored(tensor.detach())
    memory: Any = (ctypes.c_char * stored.nbytes).from_address(stored.const_data_ptr())
    # To hold a view would make the weight look shared.
    memory.owner = stored.untyped_storage()
    return np.frombuffer(memory, DTYPES[tensor.dtype].numpy).reshape(stored.shape)
