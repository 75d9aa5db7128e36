"""The contract between generated code and whatever loads it.

A compiled function is `int32_t f(tensmith_value *args, int32_t count)`. It returns 0, or a status
that indexes its module's table of failures.
"""

from __future__ import annotations

import ctypes
import math
import operator
from collections.abc import Callable, Collection, Iterable, Mapping, Set
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith.dtypes import STORABLE, DType, as_dtype
from tensmith.limits import MOST_ELEMENTS
from tensmith.target import Machine

TAG_INTEGER = 1
TAG_FLOAT = 2
TAG_BUFFER = 3

# Only in a call from Python, which then has an exception to raise, unless it has forked.
STATUS_INTERRUPTED = -1
STATUS_BAD_ARGUMENT = 1
STATUS_OUT_OF_MEMORY = 2
FIRST_FAILURE_STATUS = 3

MAX_THREADS = 256

ENTRY = "__tensmith_main__"

# Symbols of the support library, which every module in a process shares.
CALL_ON_TEAM = "tensmith_call_on_team"
PARALLEL_FOR = "tensmith_parallel_for"
PARALLEL_UNTIL_FAILURE = "tensmith_parallel_until_failure"
POLL = "tensmith_poll"
RESET = "tensmith_reset"
AFTER_FORK = "tensmith_after_fork"
ACQUIRE_ARENA = "tensmith_acquire_arena"
RELEASE_ARENA = "tensmith_release_arena"
REPLACE_ARENA = "tensmith_replace_arena"
GROW = "tensmith_grow"
ALLOCATE = "tensmith_allocate"
FREE = "tensmith_free"
CHECK_ARGUMENTS = "tensmith_check_arguments"
CALL_FROM_PYTHON = "tensmith_call_from_python"
FOLLOW_ROUTES = "tensmith_follow_routes"
RECYCLER = "tensmith_recycler"
MODULE_IMPORTS = (
    PARALLEL_FOR, PARALLEL_UNTIL_FAILURE, POLL, ACQUIRE_ARENA, RELEASE_ARENA, GROW, ALLOCATE,
    CHECK_ARGUMENTS,
)  # fmt: skip

# In C that has a loop to poll, a pointer which the loader sets to `POLL`.
POLL_POINTER = "tensmith_poll_pointer"

# What a step of a route can do; see `runtime.routes`.
ROUTE_STEPS = (
    "adopt", "apart", "array", "attribute", "call", "changes", "copy", "dict", "empty", "equal",
    "is", "item", "length", "owner", "recycled", "run", "scalar", "true", "tuple", "type",
)  # fmt: skip
MOST_ROUTE_OPERANDS = 256
ROUTE_BUCKETS, ROUTE_MIXER = 251, 31


def route_bucket(args: tuple[object, ...]) -> int:
    """Where the routes for a call are kept, by the shapes of the arrays given by position."""
    total = 0
    for size in [size for x in args if type(x) is np.ndarray for size in x.shape]:
        total = (total * ROUTE_MIXER + size) % 2**64
    return total % ROUTE_BUCKETS


def route_step(name: str) -> str:
    return f"tensmith_route_{name}"


class BufferDescriptor(ctypes.Structure):
    """A dense row-major array, aligned to its element size. `dtype` is a `dtype_code`."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("rank", ctypes.c_int32),
        ("dtype", ctypes.c_int32),
    )


class TaggedValue(ctypes.Structure):
    """`tensmith_value`. The payload is an int64, a double or a descriptor's address, by tag."""

    _fields_ = (("tag", ctypes.c_int64), ("payload", ctypes.c_void_p))


class Frame(ctypes.Structure):
    """One call's state. It starts with the error record: a status and two numbers about it."""

    _fields_ = (
        ("status", ctypes.c_int64),
        ("value", ctypes.c_int64),
        ("limit", ctypes.c_int64),
        ("threads", ctypes.c_int64),
        ("arena", ctypes.c_void_p),
        ("scratch", ctypes.c_void_p),
        ("scratch_stride", ctypes.c_int64),
    )


class FunctionState(ctypes.Structure):
    """What the loader gives each function. `arena` keeps the last call's memory for the next."""

    _fields_ = (
        ("constants", ctypes.c_void_p),
        ("threads", ctypes.c_int64),
        ("arena", ctypes.c_void_p),
    )


class Context(ctypes.Structure):
    """What a C program gives a typed function; see `codegen.interface`."""

    _fields_ = (
        ("weights", ctypes.c_void_p),
        ("weights_bytes", ctypes.c_uint64),
        ("arena", ctypes.c_void_p),
        ("arena_bytes", ctypes.c_uint64),
        ("threads", ctypes.c_int64),
        ("bad_index", ctypes.c_int64),
        ("extent", ctypes.c_int64),
    )


class Team(ctypes.Structure):
    """Another library's threads, as OpenMP's `GOMP_parallel` and `omp_get_thread_num`."""

    _fields_ = (("run_on_each", ctypes.c_void_p), ("thread_number", ctypes.c_void_p))


def scalar_tag(dtype: DType) -> int:
    """An input with no axes may be passed as a scalar with this tag, in place of a buffer."""
    return TAG_FLOAT if dtype.is_float else TAG_INTEGER


@dataclass(frozen=True, eq=False)
class ExternalFunction:
    """A C function that kernels may call. `pointer` is a typed ctypes function."""

    name: str
    pointer: Any
    result: DType
    parameters: tuple[DType, ...]


def dtype_code(dtype: np.dtype[Any]) -> int:
    return STORABLE.index(as_dtype(dtype))


@dataclass(frozen=True)
class Formula:
    """A size that is computed from named sizes."""

    operation: str
    operands: tuple[Size, ...]
    text: str

    def __repr__(self) -> str:
        return self.text


Size = int | str | Formula
# The shape of an input or output whose rank only a call tells.
UNKNOWN_RANK = ("...",)

_OPERATIONS: dict[str, Callable[..., int]] = {
    "add": lambda *terms: sum(terms),
    "mul": lambda *factors: math.prod(factors),
    "floordiv": lambda a, b: a // max(b, 1),
    "mod": lambda a, b: a % max(b, 1),
    "min": min,
    "max": max,
    "lt": operator.lt,
    "eq": operator.eq,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.not_,
    "select": lambda condition, a, b: a if condition else b,
}


def evaluate_size(size: Size, sizes: Mapping[str, int]) -> int:
    if isinstance(size, Formula):
        return _OPERATIONS[size.operation](*(evaluate_size(s, sizes) for s in size.operands))
    return sizes[size] if isinstance(size, str) else size


def names_in(sizes: Collection[Size]) -> set[str]:
    inner = (names_in(size.operands) for size in sizes if isinstance(size, Formula))
    return {size for size in sizes if isinstance(size, str)}.union(*inner)


@dataclass(frozen=True)
class TensorSpec:
    """An input or output. A size is a number, a name, or a formula over names."""

    name: str
    shape: tuple[Size, ...]
    dtype: np.dtype[Any]


@dataclass(frozen=True)
class State:
    """Inputs that the last call's outputs feed. There are several only if they grow together.

    If a call only appends to them, along `axis`, then `grown` is their size there afterwards.
    `start` is the value that a lone input has at first, if that is not zeros.
    """

    names: tuple[str, ...]
    spec: TensorSpec
    axis: int | None
    grown: Size | None
    start: NDArray[Any] | None = None


@dataclass(frozen=True)
class SizeSource:
    """Parameter number `param` has `scale * size + offset` elements along `axis`."""

    name: str
    param: int
    axis: int
    scale: int
    offset: int


@dataclass(frozen=True)
class Signature:
    """The function allocates each output that `is_provided`, because its size depends on data.

    The caller passes an int64 vector in its place, which receives its address and then its sizes.
    Unless that address is 0, the caller frees it, even after a failure.
    """

    name: str
    params: tuple[TensorSpec, ...]
    is_output: tuple[bool, ...]
    is_provided: tuple[bool, ...]
    sizes: tuple[SizeSource, ...]


@dataclass(frozen=True)
class Failure:
    """What a status means. For a bad index, `message` names what was indexed."""

    error: type[Exception]
    message: str
    is_bad_index: bool = False

    def as_error(self, value: int, limit: int, sizes: Mapping[str, int]) -> Exception:
        if self.is_bad_index:
            return self.error(bad_index_message(self.message, value, limit))
        return self.error(with_sizes(self.message, sizes))


def bad_index_message(subject: str, index: int, extent: int) -> str:
    return f"index {index} is outside {subject}, which has size {extent}"


def is_storable(shape: Iterable[int]) -> bool:
    """As in NumPy, an axis of size 0 does not make up for the others."""
    return math.prod(max(abs(size), 1) for size in shape) <= MOST_ELEMENTS


def too_large(name: str, shape: Iterable[object]) -> str:
    return f"{name}, of shape {list(shape)}, is too large to store"


def with_sources(message: str, names: Set[str], inputs: Iterable[TensorSpec]) -> str:
    """`message`, followed by the first input that has each of these sizes."""
    sources: dict[str, str] = {}
    for spec in inputs:
        for axis, size in enumerate(spec.shape):
            for name in sorted(names & names_in([size])):
                sources.setdefault(name, f"{name} comes from axis {axis} of {spec.name}")
    return f"{message}; {', and '.join(sources.values())}" if sources else message


def with_sizes(message: str, sizes: Mapping[str, int]) -> str:
    """`message`, followed by the value of each size that it mentions."""
    values = ", ".join(f"{name} = {size}" for name, size in sizes.items() if name in message)
    return f"{message} ({values})" if values else message


@dataclass(frozen=True)
class Symbols:
    """Where to find a function. `with_frame` is `packed` with a third parameter, the frame."""

    packed: str
    with_frame: str
    state: str

    @classmethod
    def of(cls, function: str) -> Symbols:
        return cls(f"{function}_packed", function, f"{function}_state")


@dataclass(frozen=True)
class NativeCode:
    """A compiled module. `failures` starts at `FIRST_FAILURE_STATUS`."""

    object_code: bytes
    source: str
    symbols: Mapping[str, Symbols]
    failures: tuple[Failure, ...]
    externals: Mapping[str, ExternalFunction]


@dataclass(frozen=True)
class Launch:
    """How to start a GPU's kernel. `blocks` is an expression in `loops`, and `sizes` its symbols.

    The kernel takes its buffers; then, if it can fail, the error record; and then the sizes.
    """

    symbol: str
    blocks: Any
    threads: int
    shared_bytes: int
    sizes: tuple[Any, ...]
    can_fail: bool


@dataclass(frozen=True)
class DeviceCode:
    """A module's PTX. Each function has its host's part, in `loops`, and its resident buffers.

    A call to a function that is named in `launches` starts a kernel.
    """

    source: str
    hosts: tuple[Any, ...]
    resident: tuple[tuple[Any, ...], ...]
    launches: Mapping[str, Launch]
    failures: tuple[Failure, ...]


@dataclass(frozen=True)
class CSource:
    """A module in C. `externals` are pointers in it, which the loader sets.

    `library` is the source as a shared library, if that has been built.
    """

    text: str
    flags: tuple[str, ...]
    symbols: tuple[str, ...]
    failures: tuple[Failure, ...]
    externals: Mapping[str, ExternalFunction]
    library: bytes | None = None


@dataclass(frozen=True, eq=False)
class Executable:
    """All that it takes to run a module. Each function's constants start at its offset.

    With `c_source`, the `code` only unpacks arguments and calls that.
    """

    backend: str
    machine: Machine
    entry: str | None
    signatures: tuple[Signature, ...]
    code: NativeCode | DeviceCode | None
    weights: NDArray[np.uint8]
    weight_offsets: tuple[int, ...]
    c_source: CSource | None = None
    states: tuple[State, ...] = ()
    # Only in a saved file: the other programs that a model was compiled to, for some of its calls.
    variants: tuple[Any, ...] = ()
    gpu: str | None = None
