"""A stand-in for NVIDIA's driver, on host memory, and one for CuPy.

The types are those of the real bindings, which also get to check each kind of call's arguments.
Work stays in its stream until something waits for it, so a missing wait gives a wrong result.
"""

import contextlib
import ctypes
import functools
import itertools
import threading
import types
from collections import Counter, defaultdict, deque

import numpy as np
import pytest

from support import ptx

real = pytest.importorskip("cuda.bindings.driver", reason="NVIDIA has no bindings for this system")

_ATTRIBUTES = {
    80: {"MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 163 << 10},
    86: {"MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 99 << 10},
    90: {"MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 227 << 10},
}
_NEED_NO_CONTEXT = ("cuInit", "cuDevice", "cuCtxPushCurrent")
_MOST_BYTES = 1 << 30
_checked_forms = set()


class DriverError(Exception):
    """Carries the name of a status."""


def host_bytes(address, size):
    return np.frombuffer((ctypes.c_char * size).from_address(address), np.uint8)


class StandIn:
    """`module` takes the place of `cuda.bindings.driver`. `calls` counts the calls, by name."""

    # Then any address will do, and a call's work is done as it returns, for the host to read.
    shares_host_memory = False
    room = _MOST_BYTES

    def __init__(self, capability=90):
        self.capability, self.calls, self.traffic = capability, Counter(), None
        self.allocations, self.objects, self.numbers = {}, {}, itertools.count(0x1000)
        self.queues, self.local, self.lock = (
            defaultdict(deque),
            threading.local(),
            threading.RLock(),
        )
        self.capturing = set()
        self.module = types.ModuleType(real.__name__)
        vars(self.module).update({x: y for x, y in vars(real).items() if x.startswith("CU")})
        for name in (name for name in dir(self) if name.startswith("cu")):
            setattr(self.module, name, self.binding(name))

    def binding(self, name):
        def call(*arguments):
            form = (name, *map(type, arguments))
            if form not in _checked_forms and not has_gpu():
                # The bindings convert the arguments, and only then find that there is no driver.
                with contextlib.suppress(RuntimeError):
                    getattr(real, name)(*arguments)
                _checked_forms.add(form)
            assert name.startswith(_NEED_NO_CONTEXT) or self.contexts, f"{name} needs a context"
            with self.lock:
                self.calls[name] += 1
                try:
                    result = getattr(self, name)(*arguments)
                except DriverError as error:
                    return getattr(real.CUresult, f"CUDA_ERROR_{error}"), None
            return real.CUresult.CUDA_SUCCESS, *[result] * (result is not None)

        return call

    @property
    def contexts(self):
        return vars(self.local).setdefault("contexts", [])

    def new(self, kind, value):
        self.objects[number := next(self.numbers)] = value
        return kind(number)

    def allocate(self, size):
        memory = np.full(size + 256, 0xFF, np.uint8)
        return self.lend(memory[-memory.ctypes.data % 256 :][:size])

    def lend(self, memory):
        """Makes these bytes count as device memory."""
        self.allocations[memory.ctypes.data] = memory
        return memory.ctypes.data

    def find_memory(self, address):
        for start, memory in list(self.allocations.items()):
            if start <= address < start + len(memory):
                return start, memory
        assert self.shares_host_memory, f"{address:#x} is not in device memory"
        return address - _MOST_BYTES, host_bytes(address - _MOST_BYTES, 2 * _MOST_BYTES)

    def device_bytes(self, address, size):
        start, memory = self.find_memory(int(address))
        assert int(address) + size <= start + len(memory), "a copy overruns its allocation"
        return memory[int(address) - start :][:size]

    def drain(self, stream, until=None):
        queue = self.queues[stream]
        while queue and (until is None or until in queue):
            try:
                queue.popleft()()
            except BaseException:
                # What is left may be copies to host memory that is about to be freed.
                self.queues.clear()
                raise

    def cuInit(self, flags):
        assert flags == 0

    def cuDeviceGet(self, ordinal):
        if ordinal > 1:
            raise DriverError("INVALID_DEVICE")
        return real.CUdevice(ordinal)

    def cuDeviceGetAttribute(self, attribute, device):
        major, minor = divmod(self.capability, 10)
        known = {"COMPUTE_CAPABILITY_MAJOR": major, "COMPUTE_CAPABILITY_MINOR": minor}
        known |= _ATTRIBUTES.get(self.capability, {})
        return known[attribute.name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    def cuDevicePrimaryCtxRetain(self, device):
        return real.CUcontext(1 + int(device))

    def cuCtxPushCurrent(self, context):
        self.contexts.append(context)

    def cuCtxPopCurrent(self):
        if self.shares_host_memory:
            self.cuCtxSynchronize()
        return self.contexts.pop()

    def cuCtxSynchronize(self):
        for stream in list(self.queues):
            self.drain(stream)

    def cuStreamSynchronize(self, stream):
        self.drain(stream)

    def cuStreamIsCapturing(self, stream):
        return real.CUstreamCaptureStatus(int(stream in self.capturing))

    def cuEventCreate(self, flags):
        return self.new(real.CUevent, (0, ()))

    def cuEventRecord(self, event, stream):
        self.queues[stream].append(mark := lambda: None)
        self.objects[int(event)] = (stream, mark)

    def cuStreamWaitEvent(self, stream, event, flags):
        place = self.objects[int(event)]
        self.queues[stream].append(lambda: self.drain(*place))

    def cuMemAlloc(self, size):
        if not 0 < size <= self.room - sum(map(len, self.allocations.values())):
            raise DriverError("OUT_OF_MEMORY" if size else "INVALID_VALUE")
        return real.CUdeviceptr(self.allocate(size))

    def cuMemFree(self, address):
        del self.allocations[int(address)]

    def cuMemcpyHtoD(self, to, source, size):
        self.cuMemcpyHtoDAsync(to, source, size, 0)

    def cuMemcpyHtoDAsync(self, to, source, size, stream):
        staged = host_bytes(source, size).copy()
        self.queues[stream].append(lambda: np.copyto(self.device_bytes(to, size), staged))

    def cuMemcpyDtoHAsync(self, to, source, size, stream):
        self.queues[stream].append(
            lambda: np.copyto(host_bytes(to, size), self.device_bytes(source, size))
        )

    def cuMemcpyDtoDAsync(self, to, source, size, stream):
        self.queues[stream].append(
            lambda: np.copyto(*(self.device_bytes(x, size) for x in (to, source)))
        )

    def cuMemsetD8Async(self, to, value, size, stream):
        self.queues[stream].append(lambda: self.device_bytes(to, size).fill(value))

    def cuModuleLoadData(self, image):
        assert image.endswith(b"\0")
        if int(image.split(b".target sm_")[1].split()[0]) > self.capability:
            raise DriverError("INVALID_PTX")
        return self.new(real.CUmodule, ptx.parse(image.decode()))

    def cuModuleGetFunction(self, module, name):
        return self.new(real.CUfunction, [self.objects[int(module)][name.decode()], 48 << 10])

    def cuFuncSetAttribute(self, function, attribute, value):
        assert attribute.name == "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES"
        if value > _ATTRIBUTES[self.capability]["MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"]:
            raise DriverError("INVALID_VALUE")
        self.objects[int(function)][1] = value

    def work(self, function, grid, block, shared_bytes, pointers):
        """A launch. Its arguments are copied now."""
        entry, most_shared = self.objects[int(function)]
        fits = 0 < grid[0] < 2**31 and 0 < block[0] <= 1024 and shared_bytes <= most_shared
        if not fits or (*grid[1:], *block[1:]) != (1, 1, 1, 1):
            raise DriverError("INVALID_VALUE")
        places = (ctypes.c_void_p * len(entry.parameters)).from_address(pointers)
        values = [ctypes.c_uint64.from_address(place).value for place in places]
        return lambda: ptx.launch(
            entry, grid[0], block[0], shared_bytes, values, self.find_memory, self.traffic
        )

    def node(self, x):
        grid, block = (x.gridDimX, x.gridDimY, x.gridDimZ), (x.blockDimX, x.blockDimY, x.blockDimZ)
        return self.work(x.func, grid, block, x.sharedMemBytes, x.kernelParams)

    def cuLaunchKernel(self, function, *arguments):
        *shape, shared_bytes, stream, pointers, extra = arguments
        assert extra == 0
        self.queues[stream].append(
            self.work(function, shape[:3], shape[3:], shared_bytes, pointers)
        )

    def cuGraphCreate(self, flags):
        return self.new(real.CUgraph, {})

    def cuGraphAddKernelNode(self, graph, dependencies, count, parameters):
        nodes = self.objects[int(graph)]
        assert list(map(int, dependencies[:count])) == list(nodes)[-1:], "the nodes make a chain"
        nodes[number := next(self.numbers)] = self.node(parameters)
        return real.CUgraphNode(number)

    def cuGraphInstantiate(self, graph, flags):
        return self.new(real.CUgraphExec, (int(graph), dict(self.objects[int(graph)])))

    def cuGraphExecKernelNodeSetParams(self, ready, node, parameters):
        graph, nodes = self.objects[int(ready)]
        assert int(node) in self.objects[graph]
        nodes[int(node)] = self.node(parameters)

    def cuGraphLaunch(self, ready, stream):
        self.queues[stream].extend(self.objects[int(ready)][1].values())

    def destroy(self, handle):
        del self.objects[int(handle)]

    cuEventDestroy = cuModuleUnload = cuGraphDestroy = cuGraphExecDestroy = destroy


@functools.cache
def has_gpu():
    try:
        return not real.cuInit(0)[0]
    except RuntimeError:
        return False


def as_if_on_gpu(capsule, ordinal=0):
    """Sets the device in a DLPack capsule, which follows the pointer to the data."""
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    tensor = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    (ctypes.c_int32 * 2).from_address(tensor + 8)[:] = 2, ordinal
    return capsule


def stand_in_for_cupy(driver):
    """As much of CuPy as the tests use."""
    streams, devices = [types.SimpleNamespace(ptr=0)], [0]

    class ndarray:
        def __init__(self, view, ordinal):
            self.view, self.ordinal, self.flags = view, ordinal, view.flags
            self.shape, self.dtype = view.shape, view.dtype
            self.data = types.SimpleNamespace(ptr=view.ctypes.data)

        def __getitem__(self, key):
            return ndarray(self.view[key], self.ordinal)

        def __dlpack_device__(self):
            return 2, self.ordinal

        def __dlpack__(self, *, stream=None, **_):
            stream = 1 if stream is None else stream
            assert stream != 0, "DLPack does not allow the stream 0"
            if stream != -1:
                own = streams[-1].ptr
                driver.queues[own].append(mark := lambda: None)
                driver.queues[0 if stream == 1 else stream].append(lambda: driver.drain(own, mark))
            return as_if_on_gpu(self.view.__dlpack__(), self.ordinal)

        def set(self, array):
            driver.queues[streams[-1].ptr].append(lambda: np.copyto(self.view, array))

        def copy(self, order):
            (other := empty(self.shape, self.dtype)).set(self.view)
            return other

        def get(self):
            driver.drain(streams[-1].ptr)
            return self.view.copy()

    def empty(shape, dtype):
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        memory = driver.device_bytes(driver.allocate(max(size, 1)), size)
        return ndarray(memory.view(dtype).reshape(shape), devices[-1])

    def asarray(array):
        (made := empty(array.shape, array.dtype)).set(array.copy())
        return made

    def current(stack, make):
        class Current:
            def __init__(self, *arguments, **_):
                self.value = make(*arguments)

            def __enter__(self):
                stack.append(self.value)

            def __exit__(self, *_):
                stack.pop()

        return Current

    cuda = types.SimpleNamespace(
        Device=current(devices, int),
        Stream=current(streams, lambda: types.SimpleNamespace(ptr=next(driver.numbers))),
        get_current_stream=lambda: streams[-1],
    )
    return types.SimpleNamespace(ndarray=ndarray, empty=empty, asarray=asarray, cuda=cuda)
