"""Starts kernels: one by one, or all of a call's at once as a CUDA graph."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensmith import abi
from tensmith.errors import ArgumentError
from tensmith.gpus import MOST_BLOCKS
from tensmith.runtime.cuda.device import Device

# So many bytes into an area of device memory. Where the area is can change from call to call.
Place = tuple[Hashable, int]
Areas = Mapping[Hashable, int]

# A graph of fewer kernels is no quicker to start than they are.
_LEAST_IN_GRAPH = 3


@dataclass(frozen=True)
class Step:
    """One launch, with all its arguments."""

    name: str
    launch: abi.Launch
    blocks: int
    places: Sequence[Place]
    sizes: Sequence[int]


class Prepared:
    """A step, with its arguments laid out as the driver reads them: each behind a pointer."""

    def __init__(self, device: Device, function: Any, step: Step) -> None:
        if step.blocks > MOST_BLOCKS:
            raise ArgumentError(f"these sizes need {step.blocks} blocks; a grid has {MOST_BLOCKS}")
        self._driver, self._function, self.step = device.driver, function, step
        self._values = np.array([*(0 for _ in step.places), *step.sizes], np.int64)
        self._pointers = self._values.ctypes.data + 8 * np.arange(len(self._values))
        self._params = self._pointers.ctypes.data
        self._shape = (step.blocks, 1, 1, step.launch.threads, 1, 1, step.launch.shared_bytes)

    def aim(self, areas: Areas) -> None:
        places = self.step.places
        self._values[: len(places)] = [areas[area] + offset for area, offset in places]

    def start(self, stream: int) -> None:
        self._driver.cuLaunchKernel(self._function, *self._shape, stream, self._params, 0)

    def as_node(self) -> Any:
        node = self._driver.bindings.CUDA_KERNEL_NODE_PARAMS()
        node.func, node.kernelParams = self._function, self._params
        node.gridDimX, node.gridDimY, node.gridDimZ = self._shape[:3]
        node.blockDimX, node.blockDimY, node.blockDimZ, node.sharedMemBytes = self._shape[3:]
        return node


class Replay:
    """All the launches for one set of sizes, and the least size of each area that they use.

    From the second call on they are a graph. Only the nodes whose memory has moved are changed.
    """

    def __init__(self, device: Device, steps: Sequence[Prepared], needs: Areas) -> None:
        self._device, self._steps, self.needs = device, steps, needs
        self._users: dict[Hashable, set[int]] = defaultdict(set)
        for number, prepared in enumerate(steps):
            for area, _ in prepared.step.places:
                self._users[area].add(number)
        self._aimed: dict[Hashable, int] = {}
        self._nodes: list[Any] = []
        self._graph: Any = None
        self._has_run = False

    def uses(self, area: Hashable) -> bool:
        return area in self._users

    def run(self, areas: Areas, stream: int) -> None:
        driver, aimed = self._device.driver, self._aimed
        moved = [area for area in self._users if aimed.get(area) != areas[area]]
        for area in moved:
            # If this call is cut short, only some of its users will have followed it.
            aimed.pop(area, None)
        for number in {number for area in moved for number in self._users[area]}:
            self._steps[number].aim(areas)
            if self._graph is not None:
                node = self._steps[number].as_node()
                driver.cuGraphExecKernelNodeSetParams(self._graph, self._nodes[number], node)
        aimed.update((area, areas[area]) for area in moved)
        if self._graph is None and self._has_run and len(self._steps) >= _LEAST_IN_GRAPH:
            self._make_graph()
        self._has_run = True
        if self._graph is not None:
            driver.cuGraphLaunch(self._graph, stream)
        else:
            for prepared in self._steps:
                prepared.start(stream)

    def _make_graph(self) -> None:
        device, driver, nodes = self._device, self._device.driver, list[Any]()
        graph = device.release_with(self, "cuGraphDestroy", driver.cuGraphCreate(0))
        for prepared in self._steps:
            last = nodes[-1:]
            nodes.append(driver.cuGraphAddKernelNode(graph, last, len(last), prepared.as_node()))
        ready = driver.cuGraphInstantiate(graph, 0)
        self._nodes, self._graph = nodes, device.release_with(self, "cuGraphExecDestroy", ready)
