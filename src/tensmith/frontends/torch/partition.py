"""Cuts an ATen graph into regions that we compile and nodes that PyTorch runs between them.

Each node gets a level. PyTorch runs the even ones, and each odd one is a region. A view belongs
to no level: each region that reads it repeats it, and PyTorch makes it for anyone else, from its
real base. That is what keeps aliasing, strides and storage offsets as they are in eager mode.
"""

from __future__ import annotations

import enum
import operator
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import sympy
import torch
from torch.fx import Node

from tensmith.frontends.torch.call import DTYPES, TRANSLATORS, WEIGHTLESS, example_of, name_of
from tensmith.frontends.torch.sizes import SYMBOLIC, formula_of, symbols_in


class Role(enum.Enum):
    COMPILED = "belongs to one region"
    WEIGHTLESS = "is repeated wherever it is read"
    NUMBER = "follows from the symbols"
    PYTORCH = "is an input, the output, or an operator that PyTorch runs"


@dataclass(frozen=True)
class Source:
    """Where a symbol's value is: in a node, or in what `getattr(node, method)(axis)` gives."""

    node: Node
    method: str | None = None
    axis: int = 0


@dataclass(eq=False)
class Region:
    """`nodes` are in order. They read the tensors `inputs`, and others read `outputs`."""

    nodes: list[Node]
    inputs: list[Node]
    outputs: list[Node]
    symbols: list[sympy.Symbol]


class Partition:
    """`steps` are in the order to run them. `refused` has nodes that we leave to PyTorch in spite
    of their translators, each with the circumstance.
    """

    def __init__(self, graph: torch.fx.Graph, refused: Mapping[Node, str]) -> None:
        self.device = _device_of(graph)
        self.refused = dict(refused)
        self.sources: dict[sympy.Symbol, Source] = {}
        self.roles: dict[Node, Role] = {}
        self._levels: dict[Node, int] = {}
        nodes = list(graph.nodes)
        self._place_early(nodes)
        self._postpone(nodes)
        self.steps = self._steps(nodes)

    def reads(self, node: Node) -> list[Node]:
        """A number needs only the symbols in it, wherever PyTorch happened to take it from."""
        if self.roles[node] is Role.NUMBER:
            return [self.sources[symbol].node for symbol in symbols_in(example_of(node))]
        return list(node.all_input_nodes)

    def _role(self, node: Node) -> Role:
        if node.op != "call_function" or node in self.refused:
            return Role.PYTORCH
        if node.target is operator.getitem and not isinstance(example_of(node), SYMBOLIC):
            return self.roles[node.args[0]]
        if isinstance(example_of(node), SYMBOLIC):
            is_known = self.sources.keys() >= symbols_in(example_of(node))
            return Role.NUMBER if is_known else Role.PYTORCH
        if name_of(node) not in TRANSLATORS:
            return Role.PYTORCH
        examples = example_of([node, *node.all_input_nodes])
        obstacle = _obstacle(examples, self.device)
        if obstacle or not self.sources.keys() >= symbols_in(examples):
            self.refused[node] = obstacle or "where a size depends on data"
            return Role.PYTORCH
        return Role.WEIGHTLESS if name_of(node) in WEIGHTLESS else Role.COMPILED

    def _place_early(self, nodes: Sequence[Node]) -> None:
        """Nothing crosses a write, and other effects (random numbers) keep their order."""
        last_write = last_effect = highest = 0
        for node in nodes:
            role = self.roles[node] = self._role(node)
            level = max([last_write, *(self._levels[x] for x in self.reads(node))])
            if role is Role.COMPILED:
                level |= 1
            elif role is Role.PYTORCH:
                if has_effect := node.op != "placeholder" and node.is_impure():
                    level = highest if _writes(node) else max(level, last_effect)
                level += level % 2
                last_effect = level if has_effect else last_effect
                last_write = level if _writes(node) else last_write
                for symbol, source in _symbols_given_by(node):
                    self.sources.setdefault(symbol, source)
            self._levels[node], highest = level, max(highest, level)

    def _postpone(self, nodes: Sequence[Node]) -> None:
        """Moves work to the first region that needs it, so that it fuses with its readers."""
        needed_by: dict[Node, int] = {}
        next_write = 0
        for node in reversed(nodes):
            role = self.roles[node]
            next_write = self._levels[node] if _writes(node) else next_write
            if role is Role.NUMBER or node.op == "output":
                continue
            if role is Role.PYTORCH:
                level = self._levels[node] - 1
            elif node in needed_by:
                level = min(needed_by[node], next_write - 1)
            else:
                level = self._levels[node] | 1
            if role is Role.COMPILED:
                level = self._levels[node] = max(level, self._levels[node])
            for operand in node.all_input_nodes:
                needed_by[operand] = min(needed_by.get(operand, level), level)
        for node in nodes:
            if self.roles[node] is Role.WEIGHTLESS or node.target is operator.getitem:
                levels = [self._levels[x] for x in self.reads(node)]
                is_part = self.roles[node] is Role.COMPILED
                self._levels[node] = levels[0] if is_part else max([self._levels[node], *levels])

    def _steps(self, nodes: Sequence[Node]) -> list[Node | Region]:
        # For each node, the levels that read it. 0 stands for all of PyTorch's.
        readers: dict[Node, set[int]] = {node: set() for node in nodes}
        homes: dict[Node, set[int]] = {}
        for node in reversed(nodes):
            homes[node] = {
                Role.COMPILED: {self._levels[node]},
                Role.WEIGHTLESS: readers[node],
                Role.NUMBER: readers[node] & {0},
                Role.PYTORCH: {0},
            }[self.roles[node]]
            for operand in self.reads(node):
                readers[operand] |= homes[node]

        regions: dict[int, Region] = defaultdict(lambda: Region([], [], [], []))
        steps: list[tuple[int, Node | Region]] = []
        for node in nodes:
            for home in homes[node] - {0}:
                region = regions[home]
                region.nodes.append(node)
                if readers[node] - homes[node]:
                    region.outputs.append(node)
            for reader in readers[node] - homes[node] - {0}:
                if isinstance(example_of(node), torch.Tensor):
                    regions[reader].inputs.append(node)
            if 0 in homes[node]:
                steps.append((self._levels[node] + self._levels[node] % 2, node))
        for region in regions.values():
            region.symbols = self._symbols_of(region)
        steps += [(level, region) for level, region in regions.items() if region.outputs]
        return [step for _, step in sorted(steps, key=operator.itemgetter(0))]

    def _symbols_of(self, region: Region) -> list[sympy.Symbol]:
        examples = example_of([[node, *node.all_input_nodes] for node in region.nodes])
        placements = [(x.storage_offset(), x.stride()) for x in example_of(region.outputs)]
        return sorted(self.sources.keys() & symbols_in([examples, placements]), key=str)


def _writes(node: Node) -> bool:
    """Whether it needs all that comes before it to be done, as a write to an input does."""
    is_operator = isinstance(node.target, torch._ops.OpOverload)
    return bool(node.op == "output" or (is_operator and node.target._schema.is_mutable))


def _device_of(graph: torch.fx.Graph) -> torch.device:
    """The first NVIDIA GPU that it uses, or else the CPU. Work elsewhere is left to PyTorch."""
    examples = (node.meta.get("val") for node in graph.nodes if not torch.version.hip)
    on_gpus = (x.device for x in examples if isinstance(x, torch.Tensor) and x.is_cuda)
    return next(on_gpus, torch.device("cpu"))


def _obstacle(example: object, device: torch.device) -> str | None:
    """What keeps a tensor from being plain real numbers in the device's memory."""
    if isinstance(example, list | tuple):
        return next(filter(None, (_obstacle(x, device) for x in example)), None)
    if not isinstance(example, torch.Tensor):
        return None
    obstacles = {
        example.device.type: example.device != device,
        str(example.layout): example.layout is not torch.strided,
        str(example.dtype): example.dtype not in DTYPES,
        "a nested tensor": example.is_nested,
        "a lazily negated or zero tensor": example.is_neg() or example._is_zerotensor(),
    }
    return next((f"on {text}" for text, applies in obstacles.items() if applies), None)


def _symbols_given_by(node: Node) -> Iterator[tuple[sympy.Symbol, Source]]:
    example = example_of(node)
    places = []
    if isinstance(example, SYMBOLIC):
        places = [(example, Source(node))]
    elif isinstance(example, torch.Tensor) and example.layout is torch.strided:
        for method in ("size", "stride"):
            numbers = enumerate(getattr(example, method)())
            places += [(number, Source(node, method, axis)) for axis, number in numbers]
    for number, source in places:
        if isinstance(number, SYMBOLIC) and formula_of(number).is_Symbol:
            yield formula_of(number), source
